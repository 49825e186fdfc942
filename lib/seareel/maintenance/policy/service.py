"""The public interface to the retention policy, `Archive.retention`."""

import os
import time
from collections.abc import Callable
from copy import replace
from typing import Unpack

from seareel.catalog.catalog import Catalog
from seareel.catalog.retention_rows import (
    PolicySettings,
    StoredPolicies,
    delete_policies,
    read_policies,
    update_policies,
)
from seareel.core.errors import InputError
from seareel.core.files.filesystems import is_local_path
from seareel.maintenance.policy.report import ActionCallback, RetentionReport
from seareel.maintenance.policy.settings import (
    PolicyChanges,
    RetentionPolicy,
    describe_suspension,
    get_real_directory,
    parse_changes,
    resolve_policy,
    with_camera_settings,
)
from seareel.maintenance.policy.storage import StorageReport, measure_storage
lazy from seareel.maintenance.policy.application import apply_stored_policies
lazy from seareel.maintenance.policy.run import PolicyRun


class Retention:
    """Sets and applies the retention policy, and measures storage."""

    def __init__(self, open_catalog: Callable[..., Catalog]) -> None:
        self._open_catalog = open_catalog

    def get_policy(self, camera: str | None = None) -> RetentionPolicy | None:
        """Return the policy that applies to `camera`, or the archive's. Return None if there is none."""
        catalog = self._open_catalog()
        if camera is not None:
            catalog.cameras.select_cameras(camera)
        return resolve_policy(read_policies(catalog), camera)

    def list_cameras(self) -> dict[str, PolicySettings]:
        """Map each camera that has settings of its own to those settings."""
        return read_policies(self._open_catalog()).cameras

    def may_lose_video(self) -> bool:
        """Return whether the policy of the archive, or of any camera, reduces or deletes video."""
        return any(policy.is_lossy for policy in _list_policies(read_policies(self._open_catalog())))

    def describe_suspension(self) -> str:
        """Return why the policy is not applied here, or "". It is suspended if the directory was copied or moved."""
        catalog = self._open_catalog()
        return describe_suspension(catalog, read_policies(catalog))

    def set_policy(
        self,
        camera: str | None = None,
        *,
        confirm: Callable[[RetentionReport], object] | None = None,
        **changes: Unpack[PolicyChanges],
    ) -> RetentionPolicy:
        """Change settings of the archive, or override them for `camera`, and return the result. None disables one.

        If applying the result now would reduce or delete video, `confirm` gets that dry run first, and may raise.
        """
        if not changes and not self.describe_suspension():
            raise InputError("no setting was given; `seareel retention set --help` lists them")
        catalog = self._open_catalog(create=camera is None)
        if camera is not None:
            catalog.cameras.select_cameras(camera)
        settings = parse_changes(changes, catalog.location)
        relocated_urls: set[str] = set()
        if location := settings.get("move_to"):
            old_urls = catalog.tiers.list_urls()
            with catalog.allow_reserve_space(tuple):
                settings["move_to"] = catalog.tiers.register_tier(str(location))
            relocated_urls = set(old_urls) - set(catalog.tiers.list_urls())

        def redirect_tier(old_settings: PolicySettings) -> PolicySettings:
            is_relocated = old_settings.get("move_to") in relocated_urls
            return old_settings | {"move_to": settings["move_to"]} if is_relocated else old_settings

        def apply(old: StoredPolicies) -> StoredPolicies:
            cameras = {name: redirect_tier(own_settings) for name, own_settings in old.cameras.items()}
            new = StoredPolicies(get_real_directory(catalog), redirect_tier(old.archive), cameras)
            if camera is None:
                return replace(new, archive=new.archive | settings)
            return with_camera_settings(new, camera, new.cameras.get(camera, {}) | settings)

        proposed = apply(read_policies(catalog))
        if (
            settings.get("move_after_days") is not None
            and not (resolve_policy(proposed, camera) or RetentionPolicy()).move_to
        ):
            raise InputError("--move-after-days: the policy has no tier to move to; give --move-to too")
        self._validate_policies(proposed, confirm)
        return resolve_policy(update_policies(catalog, apply), camera) or RetentionPolicy()

    def clear_policy(
        self, camera: str | None = None, *, confirm: Callable[[RetentionReport], object] | None = None
    ) -> None:
        """Remove every policy, or only the settings of `camera`, which then follows the archive's. No video changes.

        `confirm` is as for `set_policy`.
        """
        catalog = self._open_catalog()
        if camera is None:
            return delete_policies(catalog)
        if camera not in (policies := read_policies(catalog)).cameras:
            catalog.cameras.select_cameras(camera)
        self._validate_policies(with_camera_settings(policies, camera, None), confirm)
        update_policies(catalog, lambda current: with_camera_settings(current, camera, None))
        return None

    def _validate_policies(self, proposed: StoredPolicies, confirm: Callable[[RetentionReport], object] | None) -> None:
        catalog = self._open_catalog()
        policies = _list_policies(proposed)
        for policy in policies:
            if policy.min_free and policy.move_to and _is_on_same_disk(policy.move_to, catalog.location):
                raise InputError(
                    f"{policy.move_to}: this tier is on the archive's file system, so it cannot meet --min-free; "
                    "give a tier on another disk, or use --quota"
                )
        if confirm and any(policy.is_lossy for policy in policies):
            report = PolicyRun(catalog, proposed, _get_current_time_us(), dry_run=True).apply_policies()
            if report.is_lossy:
                confirm(report)

    def apply_policy(
        self,
        *,
        dry_run: bool = False,
        on_action: ActionCallback | None = None,
        on_wait: Callable[[], object] | None = None,
    ) -> RetentionReport:
        """Move, reduce and delete video as the policy says. With no policy, do nothing.

        `on_action` receives each action when it is done, or would be. If another run is active, `on_wait` is called,
        and this one waits for it.
        """
        return apply_stored_policies(
            self._open_catalog(), _get_current_time_us(), dry_run=dry_run, on_action=on_action, on_wait=on_wait
        )

    def measure_storage(self) -> StorageReport:
        """Return the size of the local video and of each tier, and the days until the disk is full."""
        return measure_storage(self._open_catalog(), _get_current_time_us())


def _list_policies(stored: StoredPolicies) -> list[RetentionPolicy]:
    return [policy for name in (None, *stored.cameras) if (policy := resolve_policy(stored, name))]


def _is_on_same_disk(tier_url: str, archive_location: str) -> bool:
    path = tier_url.removeprefix("file://")
    if path == tier_url or not (is_local_path(archive_location) and os.path.exists(path)):
        return False
    return os.stat(path).st_dev == os.stat(archive_location).st_dev


def _get_current_time_us() -> int:
    return time.time_ns() // 1000
