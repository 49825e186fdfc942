"""Applies the stored policies under a lease, and cleans up after a run that was interrupted."""

import time
from collections.abc import Callable
from contextlib import suppress

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.camera_aliases import resolve_label_aliases
from seareel.catalog.retention_rows import RetentionLease, StoredPolicies, has_unfinished_run, read_policies
from seareel.catalog.rollups.reader import refresh_rollups
from seareel.catalog.segments import StoredSegment
from seareel.catalog.superseding import recover_supersessions
from seareel.core.errors import InputError, SeareelError
from seareel.maintenance.policy.executor import Executor
from seareel.maintenance.policy.report import ActionCallback, RetentionReport
from seareel.maintenance.policy.run import PolicyRun
from seareel.maintenance.policy.settings import describe_suspension
from seareel.orm.stores import DiskFullError

_POLL_SECONDS = 0.2


def apply_stored_policies(
    catalog: Catalog,
    now_us: int,
    *,
    dry_run: bool = False,
    on_action: ActionCallback | None = None,
    on_wait: Callable[[], object] | None = None,
) -> RetentionReport:
    """Apply the policies, if there are any. If another run is active, call `on_wait` and wait for that run."""
    policies = _read_active_policies(catalog)
    if not (policies.archive or policies.cameras):
        if not dry_run:
            recover_interrupted_run(catalog)
        return RetentionReport()
    if dry_run:
        return PolicyRun(catalog, policies, now_us, dry_run=True, on_action=on_action).apply_policies()
    with RetentionLease(catalog) as lease:
        if not _try_acquire(lease) and on_wait:
            on_wait()
        while not _try_acquire(lease):
            time.sleep(_POLL_SECONDS)
        report = _run_with_lease(catalog, lease, now_us, on_action)
    # The next reader refreshes these too, and reports any failure.
    with suppress(SeareelError):
        if report.has_actions:
            refresh_rollups(catalog, None)
        if report.is_lossy:
            catalog.db.refresh(StoredSegment)
    return report


def recover_interrupted_run(catalog: Catalog) -> None:
    """Clean up after a run that has died, whose version reservation would block a correction."""
    if has_unfinished_run(catalog):
        with RetentionLease(catalog) as lease, catalog.allow_reserve_space(tuple):
            if lease.acquire():
                _finish_interrupted_changes(catalog)


def _read_active_policies(catalog: Catalog) -> StoredPolicies:
    policies = read_policies(catalog)
    if suspension := describe_suspension(catalog, policies):
        raise InputError(suspension)
    return policies


def _try_acquire(lease: RetentionLease) -> bool:
    """Take or renew `lease`. If it is free but the disk is too full to write it, the run proceeds without it."""
    try:
        return lease.acquire()
    except DiskFullError:
        return True


def _run_with_lease(
    catalog: Catalog, lease: RetentionLease, now_us: int, on_action: ActionCallback | None
) -> RetentionReport:
    policies = _read_active_policies(catalog)

    def check_still_valid() -> None:
        if not _try_acquire(lease):
            raise InputError(f"{catalog.location}: another process has taken over applying its policy; let that finish")
        if read_policies(catalog) != policies:
            raise InputError(f"{catalog.location}: its retention policy was changed meanwhile; run again")

    with catalog.allow_reserve_space(tuple):
        recover_supersessions(catalog)
        resolve_label_aliases(catalog)
        if lease.follows_interrupted_run:
            _finish_interrupted_changes(catalog)
        catalog.tiers.collect_garbage()
    run = PolicyRun(catalog, policies, now_us, dry_run=False, on_action=on_action, before_action=check_still_valid)
    return run.apply_policies()


def _finish_interrupted_changes(catalog: Catalog) -> None:
    """Settle and delete the rows that a dead run has hidden, which no rollup leads to. This reads every manifest."""
    executor = Executor(catalog)
    for camera in catalog.cameras.list_cameras():
        for manifest in catalog.recordings.iter_manifests(camera.name, on_corruption=lambda _: None):
            executor.finish_interrupted_change(manifest)
    catalog.reclaim_space()
