"""Copy one archive into another, which is how an archive is backed up."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from functools import partial
from itertools import batched
from operator import itemgetter

from seareel.catalog.cameras import Camera
from seareel.catalog.catalog import Catalog
from seareel.catalog.copy_state import CopyLink
from seareel.catalog.corrections import check_no_unfinished_correction
from seareel.catalog.labels.rows import Label
from seareel.catalog.live_rows import CameraState, Firing, Grace
from seareel.catalog.records import RecordingManifest, RecordingRef, SourceRecord
from seareel.catalog.stills.rows import Still
from seareel.catalog.tracks.table import TRACKS_TABLE
from seareel.core.coalescing import map_coalesced
from seareel.core.jobs import JobRunner
from seareel.maintenance.backup.annotations import AnnotationCopier
from seareel.maintenance.backup.camera_settings import copy_camera_settings
from seareel.maintenance.backup.corrections import Corrections, RecordingIndex
from seareel.maintenance.backup.recording_copier import (
    BatchResult,
    CopyParameters,
    CopyReport,
    CopyTask,
    RecordingCopier,
)
from seareel.maintenance.backup.sensors import add_missing_readings
from seareel.maintenance.backup.versions import (
    is_redundant,
    read_version,
)
from seareel.maintenance.backup.writer import get_primary_ref
from seareel.maintenance.findings import describe_offline_tiers
from seareel.maintenance.recording_jobs import iter_job_results, iter_recording_batches
from seareel.maintenance.segment_copy import mark_renamed_if_empty
from seareel.maintenance.selection import Selection
from seareel.maintenance.stills import copy_stills
from seareel.orm.stores import BUILTIN_TABLES

_SOURCE_RECORD_BATCH_SIZE = 1000
# These hold runtime state and a cache, so they are always mirrored.
_TRANSIENT_TABLES = frozenset({CameraState.__table__, Grace.__table__, "phrases", "embeddings"})

type _PlannedCopy = tuple[RecordingManifest, CopyTask]


class ArchiveCopier:
    """Merges `source` into `target`. Only `mirror` discards anything, and never footage whose label stays.

    Labels are written before their footage and deleted after it, and each recording is committed after its segments,
    so an interrupted copy is consistent.
    """

    def __init__(self, source: Catalog, target: Catalog, runner: JobRunner, *, mirror: bool = False) -> None:
        check_no_unfinished_correction(
            target, [camera.name for camera in target.cameras.list_cameras(include_renamed=True)]
        )
        self._source, self._target, self._runner, self._mirror = source, target, runner, mirror
        self._link = CopyLink(source, target)
        self._tables = self._link.tables
        self._source_index, self._target_index = RecordingIndex(source), RecordingIndex(target)
        self._source_corrections = Corrections(self._target_index, self._source_index, wins_ties=True)
        self._target_corrections = Corrections(self._source_index, self._target_index, wins_ties=False)
        self._parameters = CopyParameters(os.fsencode(target.location), mirror, frozenset())
        self._offline_counts = Counter[str]()
        self.report = CopyReport(problems=[str(source.load_error)] if source.load_error else [])

    def copy_selection(self, selection: Selection, progress: Callable[[CopyReport], object] | None) -> CopyReport:
        source, target, report, mirror = self._source, self._target, self.report, self._mirror
        labels = AnnotationCopier(Label, self._source_index, self._target_index, self._tables, selection)
        firings = AnnotationCopier(Firing, self._source_index, self._target_index, self._tables, selection)
        for copier in (labels, firings):
            copier.write_rows(self._source_corrections, self._target_corrections, mirror=mirror)
        self._parameters = replace(self._parameters, expiring_label_keys=frozenset(labels.removed_keys))
        if selection.is_all:
            self._copy_other_tables()
        self._copy_recordings(selection, progress)
        unmoved = self._finish_moves()
        report.kept_labels = labels.delete_rows(unmoved, mirror=mirror)
        report.kept_rows += firings.delete_rows(unmoved, mirror=mirror)
        if selection.is_all:
            self._revoke_replaced_recordings()
            self._copy_camera_renames()
        self._copy_source_records(selection)
        stills = copy_stills(source, target, None if selection.is_all else selection.contains_still, overwrite=mirror)
        report.stills = stills.copied
        report.bytes += stills.bytes
        report.rows = self._tables.changed_count
        report.rows += 0 if selection.is_all else add_missing_readings(source, target, selection)
        report.problems += stills.problems
        report.problems += [
            f"{row}: this row differs in the two archives, so the copy keeps its value; save the same value in both"
            for row in self._tables.conflicts
            # A label's key is a hash of its content, so two copies of one differ only in their creation time.
            if not row.startswith(f"{Label.__table__}/")
        ]
        target.reclaim_space()
        return report

    def _copy_other_tables(self) -> None:
        copied_elsewhere = {*BUILTIN_TABLES, Label.__table__, Firing.__table__, Still.__table__, TRACKS_TABLE}
        for table in sorted({*self._source.list_tables(), *self._target.list_tables()} - copied_elsewhere):
            is_mirrored = self._mirror or table in _TRANSIENT_TABLES
            self._tables.copy_rows(table, self._tables.scan_source_keys(table), overwrite=is_mirrored)
            removed_keys = list(self._tables.scan_removed_keys(table))
            if is_mirrored:
                self._tables.delete_rows(table, removed_keys)
            else:
                self.report.kept_rows += self._tables.count_target_rows(table, removed_keys)

    def _copy_settings(self, camera: Camera) -> None:
        # Writing the settings of a camera that the target has renamed would list it again.
        if self._target_corrections.resolve_camera(camera.name) == camera.name:
            self.report.problems += copy_camera_settings(self._link, camera, overwrite=self._mirror)

    def _copy_camera_renames(self) -> None:
        target = self._target
        for camera in self._source.cameras.list_cameras(include_renamed=True):
            if not camera.renamed_to:
                continue
            is_reversed = target.cameras.get_camera(camera.renamed_to).renamed_to == camera.name
            if target.cameras.get_camera(camera.name).renamed_to != camera.renamed_to and not is_reversed:
                target.cameras.inherit_settings(camera.name, camera)
                mark_renamed_if_empty(target, camera.name, camera.renamed_to)

    def _revoke_replaced_recordings(self) -> None:
        """Revoke the recordings that the source has revoked without a successor, if that discards nothing required."""
        target = self._target
        is_required = RecordingCopier(self._source, target, self._parameters).is_required
        for ref in self._source_index.revoked.keys() & self._target_index.digests.keys():
            manifest = target.recordings.read_manifest(ref)
            if (
                ref in self._source_corrections.successors
                or self._source_index.revoked[ref].moved_to
                or not manifest.committed
            ):
                continue
            version = read_version(target, manifest)
            if is_redundant(version, target, partial(is_required, ref=ref)):
                target.revoke_recording(ref)
            else:
                self.report.kept_bytes += sum(segment.byte_count for segment in version.segments)

    def _finish_moves(self) -> list[tuple[RecordingRef, int]]:
        """Copy the pointers of revoked manifests. Return the moved recordings that remain, each with its end."""
        recordings = self._target.recordings
        for ref, manifest in self._source_index.revoked.items():
            existing = recordings.read_manifest(ref)
            if existing.committed or not manifest.moved_to or existing.moved_to == manifest.moved_to:
                continue
            successor = recordings.read_manifest(self._source.recordings.resolve_moved_manifest(ref).ref)
            if successor.committed and not recordings.resolve_moved_manifest(ref).committed:
                self._target.revoke_recording(ref, moved_to=successor.ref)
        # An interrupted run may have revoked a manifest without deleting its rows.
        for manifest in self._target_index.revoked.values():
            if manifest.has_stale_rows:
                self._target.delete_stale_rows(recordings.read_manifest(manifest.ref))
        manifests = recordings.read_manifests(self._source_corrections.successors).values()
        return [
            (manifest.ref, manifest.ref.start_us + manifest.committed.duration_us)
            for manifest in manifests
            if manifest.committed
        ]

    def _copy_recordings(self, selection: Selection, progress: Callable[[CopyReport], object] | None) -> None:
        """Copy the selected recordings with jobs. Those that merge into one target recording go to different jobs."""
        later_passes: dict[int, list[_PlannedCopy]] = defaultdict(list)
        merge_counts = Counter[RecordingRef]()

        def iter_first_pass() -> Iterator[_PlannedCopy]:
            for manifest, task in self._iter_planned_copies(selection):
                if task.target_ref == task.source_ref and not task.source_ref.is_supplement:
                    yield manifest, task
                else:
                    merge_counts[primary_ref := get_primary_ref(task.target_ref)] += 1
                    later_passes[merge_counts[primary_ref]].append((manifest, task))

        self._run_copy_jobs(iter_first_pass(), progress)
        for planned_copies in later_passes.values():
            self._run_copy_jobs(planned_copies, progress)
        self.report.problems += describe_offline_tiers(self._offline_counts, "copied")
        self._target.refresh_store()

    def _iter_planned_copies(self, selection: Selection) -> Iterator[_PlannedCopy]:
        predecessors: dict[RecordingRef, list[RecordingRef]] = defaultdict(list)
        for ref, successor in self._source_corrections.successors.items():
            predecessors[successor].append(ref)
        for camera in self._source.cameras.list_cameras():
            if selection.camera in (None, camera.name):
                self._copy_settings(camera)
                for manifest in selection.iter_manifests(self._source, camera.name):
                    target_ref = self._target_corrections.successors.get(manifest.ref, manifest.ref)
                    yield manifest, CopyTask(manifest.ref, target_ref, tuple(predecessors.get(manifest.ref, ())))

    def _run_copy_jobs(
        self, planned_copies: Iterable[_PlannedCopy], progress: Callable[[CopyReport], object] | None
    ) -> None:
        def report_progress(job_bytes: int, _: int) -> None:
            if progress:
                progress(replace(self.report, bytes=self.report.bytes + job_bytes))

        batches = (
            (source_bytes, [task for _, task in batch])
            for source_bytes, batch in iter_recording_batches(planned_copies, itemgetter(0))
        )
        for result in iter_job_results(
            self._runner,
            "copy_recordings",
            self._source.location,
            batches,
            BatchResult,
            parameters=self._parameters,
            progress=report_progress if progress else None,
        ):
            self.report.add_report(result.report)
            self._offline_counts.update(result.offline_counts)
        report_progress(0, 0)

    def _copy_source_records(self, selection: Selection) -> None:
        recordings = self._target.open_coalescing_view().recordings

        def copy_record(key: bytes, record: SourceRecord) -> None:
            if selection.is_all or recordings.resolve_moved_manifest(record.recording).committed:
                recordings.write_source_record_by_key(key, record)

        new_records = set(self._source.recordings.iter_source_records()) - set(recordings.iter_source_records())
        for batch in batched(new_records, _SOURCE_RECORD_BATCH_SIZE, strict=False):
            map_coalesced(lambda item: copy_record(*item), batch)
