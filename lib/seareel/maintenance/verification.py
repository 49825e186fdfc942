"""Verify the archive's stored data against its own checksums and manifests."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from seareel import orm
from seareel.catalog import live_rows
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.history import ChangePart
from seareel.catalog.labels.rows import Label
from seareel.catalog.records import RecordingRef
from seareel.catalog.sensors.rows import SeriesBlock
from seareel.catalog.tiers.directory import get_display_url
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.jobs import JobRunner
from seareel.maintenance.findings import BACKUP_REPAIR_COMMAND, Finding, build_error_finding
from seareel.maintenance.range_verification import RangeReport, TimeRange, verify_range
from seareel.maintenance.recording_jobs import iter_job_results, iter_recording_batches
from seareel.orm.rows import DamagedRowError

SMALL_ROW_TYPES: tuple[type[orm.Row], ...] = (
    Label,
    live_rows.Firing,
    live_rows.Reading,
    live_rows.Grace,
    SeriesBlock,
    ChangePart,
)
"""The row types that only a backup can repair."""


def select_camera_names(
    catalog: Catalog, camera: str | None, on_corruption: Callable[[DamagedRowError], object]
) -> list[str]:
    """Return the name of `camera`, or for None those of all cameras, including any whose row is corrupt."""
    if camera is None:
        return catalog.cameras.list_names(on_corruption)
    return [catalog.cameras.select_cameras(camera)[0].name]


def verify_footage(
    catalog: Catalog, runner: JobRunner, camera: str | None, corrupt_refs: set[RecordingRef]
) -> Iterator[Finding]:
    """Read every stored byte, and yield each error and a total per camera. Add corrupt recordings to `corrupt_refs`."""
    errors: list[DamagedRowError] = []
    camera_names = select_camera_names(catalog, camera, errors.append)
    yield from (
        build_error_finding(row_error, f"use {BACKUP_REPAIR_COMMAND}, or ingest to have it rebuilt from its recordings")
        for row_error in errors
    )
    reports = iter_job_results(runner, "verify", catalog.location, _iter_ranges(catalog, camera_names), RangeReport)
    offline_counts = Counter[str]()
    for camera_name, camera_reports in groupby(reports, lambda report: report.camera):
        yield from _merge_reports(camera_name, camera_reports, corrupt_refs, offline_counts)
    yield from _verify_tiers(catalog, offline_counts, with_audit=camera is None)


def _verify_tiers(catalog: Catalog, offline_counts: Counter[str], *, with_audit: bool) -> Iterator[Finding]:
    """Yield one finding for each tier that segments could not be read from, and the audit of the other tiers."""
    for url, segment_count in offline_counts.items():
        cause = "a task could not reach this tier; run again when every node can"
        try:
            catalog.tiers.check_online(url)
        except TierOfflineError as error:
            cause = str(error).removeprefix(f"{get_display_url(url)}: ")
        yield Finding(
            get_display_url(url), False, f"{_format_segment_count(segment_count)} could not be checked: {cause}", True
        )
    reported_subjects = set(map(get_display_url, offline_counts))
    tier_subjects = set(map(get_display_url, catalog.tiers.list_urls()))
    for subject, ok, message in catalog.tiers.audit_objects() if with_audit else ():
        if subject not in reported_subjects:
            # The audit fails a whole tier only if it cannot list it.
            yield Finding(subject, ok, message, offline=not ok and subject in tier_subjects)


def _format_segment_count(segment_count: int) -> str:
    return f"{segment_count:,} {'segment' if segment_count == 1 else 'segments'}"


def find_corrupt_recordings(catalog: Catalog) -> set[RecordingRef]:
    """Return the recordings that `verify_footage` would find corrupt, without running a job."""
    time_ranges = (time_range for _, time_range in _iter_ranges(catalog, catalog.cameras.list_names(lambda _: None)))
    return {ref for time_range in time_ranges for ref in verify_range(catalog, time_range).corrupt_refs}


def _iter_ranges(catalog: Catalog, camera_names: Iterable[str]) -> Iterator[tuple[int, TimeRange]]:
    """Yield (source bytes, range) for consecutive ranges that cover all time of each camera."""
    for camera in camera_names:
        start_us, previous_bytes = None, None
        # The task of the last range meets the same error, and reports it.
        with suppress(DamageError):
            manifests = catalog.recordings.iter_manifests(camera, on_corruption=lambda _: None)
            for source_bytes, batch in iter_recording_batches(manifests, lambda manifest: manifest):
                if previous_bytes is not None:
                    yield previous_bytes, TimeRange(camera, start_us, start_us := batch[0].ref.start_us)
                previous_bytes = source_bytes
        yield previous_bytes or 0, TimeRange(camera, start_us, None)


def _merge_reports(
    camera: str, reports: Iterable[RangeReport], corrupt_refs: set[RecordingRef], offline_counts: Counter[str]
) -> Iterator[Finding]:
    segment_count, caveat_counts, reported_subjects = 0, Counter[str](), set[str]()
    for report in reports:
        segment_count += report.segment_count
        caveat_counts.update(report.caveat_counts)
        offline_counts.update(report.offline_counts)
        corrupt_refs.update(report.corrupt_refs)
        # A segment's recording is in the same range as the segment, or in an earlier one.
        reported_subjects.update(finding.subject for finding in report.findings)
        yield from report.findings
        yield from (finding for finding in report.unreadable_rows if finding.subject not in reported_subjects)
        reported_subjects.update(finding.subject for finding in report.unreadable_rows)
    yield from (Finding(camera, True, f"{count} of its recordings {caveat}") for caveat, count in caveat_counts.items())
    if not reported_subjects:
        yield Finding(camera, True, f"{_format_segment_count(segment_count)} passed verification")


def verify_rows(catalog: Catalog) -> Iterator[Finding]:
    for row_type in SMALL_ROW_TYPES:
        remedy = f"use {BACKUP_REPAIR_COMMAND}{', or add or remove it' * (row_type is Label)}"
        for row in catalog.db.scan_with_damage(row_type):
            if isinstance(row, DamageError):
                yield build_error_finding(row, f"it is one of the {row_type.__table__}: {remedy}")
