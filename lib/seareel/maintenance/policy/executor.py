"""Carries out a policy's actions, or simulates them so that later steps of a dry run see their effect."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import replace

from seareel.catalog.catalog import Catalog
from seareel.catalog.deletions import with_deleted_rows
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.label_guard import list_protected_intervals
from seareel.catalog.records import RecordingManifest, Rollback, Segment, SegmentRow
from seareel.catalog.retention_rows import mark_day_moved
from seareel.catalog.version_writer import VersionWriter
from seareel.core.intervals import merge_intervals, overlaps_any
from seareel.maintenance.retention import list_video_cells
from seareel.orm.stores import CellAddress, DiskFullError
lazy from seareel.maintenance.policy.reduction import REQUEST_PREFIX, Reduction, write_reductions


class Executor:
    """Changes the archive. Each method leaves alone a recording that another command has changed meanwhile."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def update_segments(self, segments: Sequence[Segment]) -> list[Segment]:
        """Return the stored `segments` as this run has left them."""
        return list(segments)

    def find_moved_keys(self, segments: Sequence[Segment]) -> set[bytes]:
        return set(self._catalog.tiers.locate_video(segment.row for segment in segments))

    def move_segments(self, segments: Sequence[Segment], url: str, report_problem: Callable[[str], object]) -> None:
        """Move the video of `segments`. Raise `TierOfflineError` if the tier fails, when some may have moved."""
        try:
            for problem in self._catalog.tiers.move_segments((segment.row for segment in segments), url).problems:
                report_problem(problem)
        finally:
            with suppress(DiskFullError), self._catalog.allow_reserve_space(tuple):
                for camera, day in {(segment.camera, day) for segment in segments for day in _list_days(segment.row)}:
                    mark_day_moved(self._catalog, camera, day)

    def reduce_segments(self, segment: Segment, reductions: Sequence[Reduction]) -> bool:
        """Store `reductions`, which belong to the recording of `segment`, and return whether that took effect."""
        manifest = self._read_idle_manifest(segment)
        return manifest is not None and write_reductions(self._catalog, manifest, reductions)

    def delete_segments(self, segments: Sequence[Segment]) -> bool:
        """Delete `segments`, which belong to one recording, and return whether that took effect."""
        catalog, recording, rows = self._catalog, segments[0].recording, [segment.row for segment in segments]
        intervals = tuple(merge_intervals((row.start_us, row.end_us) for row in rows))

        def list_discardable() -> Iterator[CellAddress]:
            # On a completely full disk these cells are destroyed before the manifest can be written.
            protected = list_protected_intervals(catalog, recording.ref.camera, (intervals[0][0], intervals[-1][1]))
            if not any(overlaps_any(interval, protected) for interval in intervals):
                yield from (cell for row in rows for cell in list_video_cells(row))

        with catalog.allow_reserve_space(list_discardable):
            if not (observed := self._read_idle_manifest(segments[0])):
                return False
            marked = replace(
                with_deleted_rows(observed, rows), rollback=Rollback(recording.version, recording, intervals)
            )
            current = catalog.recordings.update_manifest(
                recording.ref, lambda manifest: marked if manifest == observed else manifest
            )
            catalog.delete_stale_rows(current)
        return current == marked and catalog.recordings.read_manifest(recording.ref).deleted == marked.deleted

    def _read_idle_manifest(self, segment: Segment) -> RecordingManifest | None:
        """Return the manifest of `segment`, unless its recording has been replaced or is being written."""
        manifest = self._catalog.recordings.read_manifest(segment.row.recording)
        if manifest.pending or manifest.has_stale_rows or manifest.rollback:
            self.finish_interrupted_change(manifest)
            manifest = self._catalog.recordings.read_manifest(manifest.ref)
        is_current = manifest.committed == segment.recording and manifest.is_visible(
            segment.row.version, segment.row.start_us
        )
        return manifest if is_current and not manifest.pending else None

    def finish_interrupted_change(self, manifest: RecordingManifest) -> None:
        if manifest.pending and manifest.pending.request.startswith(REQUEST_PREFIX):
            VersionWriter(self._catalog).revoke_reservation(manifest.ref, manifest.pending.version)
        else:
            self._catalog.delete_stale_rows(manifest)


class DryRunExecutor(Executor):
    """Records the actions in memory, and writes nothing."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._moved_keys: set[bytes] = set()
        self._replaced_rows: dict[bytes, SegmentRow | None] = {}

    def update_segments(self, segments: Sequence[Segment]) -> list[Segment]:
        rows = (self._replaced_rows.get(segment.row.key, segment.row) for segment in segments)
        return [Segment(row, segment.recording) for segment, row in zip(segments, rows, strict=True) if row]

    def find_moved_keys(self, segments: Sequence[Segment]) -> set[bytes]:
        return super().find_moved_keys(segments) | self._moved_keys.intersection(
            segment.row.key for segment in segments
        )

    def move_segments(self, segments: Sequence[Segment], url: str, report_problem: Callable[[str], object]) -> None:
        self._catalog.tiers.check_online(url)
        self._moved_keys.update(segment.row.key for segment in segments)

    def reduce_segments(self, segment: Segment, reductions: Sequence[Reduction]) -> bool:
        self._replaced_rows |= {reduction.old_row.key: reduction.row for reduction in reductions}
        return True

    def delete_segments(self, segments: Sequence[Segment]) -> bool:
        keys = {segment.row.key for segment in segments}
        # A reduced row has another key than the stored one.
        keys |= {replace(segment.row, dense=True).key for segment in segments}
        self._replaced_rows |= dict.fromkeys(keys)
        return True


def _list_days(row: SegmentRow) -> range:
    return range(row.start_us // US_PER_DAY, (row.end_us - 1) // US_PER_DAY + 1)
