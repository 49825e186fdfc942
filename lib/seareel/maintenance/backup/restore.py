"""Recovers from a copy the footage, labels, stills and rows that have been deleted or reduced."""

from collections import Counter
from dataclasses import dataclass, field

from seareel.catalog.catalog import Catalog
from seareel.catalog.copy_state import CopyLink
from seareel.catalog.corrections import check_no_unfinished_correction
from seareel.catalog.labels.history import restore_labels
from seareel.catalog.labels.rows import Label
from seareel.catalog.records import RecordingRef
from seareel.catalog.tracks.transfer import LineageRows
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.timestamps import US_PER_SECOND
from seareel.maintenance.backup.annotations import scan_destinations
from seareel.maintenance.backup.corrections import Corrections, RecordingIndex
from seareel.maintenance.backup.sensors import add_missing_readings
from seareel.maintenance.backup.versions import VersionSegment, merge_versions, read_version
from seareel.maintenance.backup.writer import MergeWriter, get_primary_ref, scan_supplements
from seareel.maintenance.findings import describe_offline_tiers
from seareel.maintenance.selection import Selection
from seareel.maintenance.stills import restore_stills
from seareel.maintenance.tracks import restore_tracks
from seareel.orm.rows import USER_TABLE_PREFIX


@dataclass
class RestoreReport:
    """The counts and errors of `Archive.restore`."""

    segments: int = 0
    seconds: float = 0.0
    stills: int = 0
    foreign: int = 0
    """The number of the backup's recordings that this archive has never had. Only `copy` transfers those."""
    problems: list[str] = field(default_factory=list)
    labels: int = 0
    tracks: int = 0
    rows: int = 0
    """Rows of the user's own tables, and of sensor readings."""
    supplements: list[str] = field(default_factory=list)
    """The keys of the overlapping recordings that were written because two versions could not be merged into one."""


def restore_from_backup(catalog: Catalog, backup: Catalog, selection: Selection) -> RestoreReport:
    """Restore `selection`, which is in the cameras and times of `catalog`, including corrections since the backup."""
    check_no_unfinished_correction(
        catalog, [camera.name for camera in catalog.cameras.list_cameras(include_renamed=True)]
    )
    return _Restorer(catalog.open_coalescing_view(), backup.open_coalescing_view(), selection).restore_all()


class _Restorer:
    """The state of one restore operation."""

    def __init__(self, catalog: Catalog, backup: Catalog, selection: Selection) -> None:
        self._catalog, self._backup, self._selection = catalog, backup, selection
        self._index, self._backup_index = RecordingIndex(catalog), RecordingIndex(backup)
        self._corrections = Corrections(self._backup_index, self._index, wins_ties=True)
        # The copy has corrections of its own if it also receives those of a clone.
        self._backup_corrections = Corrections(self._index, self._backup_index, wins_ties=False)
        self._predecessors = {new: old for old, new in self._backup_corrections.successors.items()}
        self._writer = MergeWriter(catalog)
        self._report = RestoreReport()

    def restore_all(self) -> RestoreReport:
        catalog, selection, report = self._catalog, self._selection, self._report
        stills = restore_stills(self._backup, catalog, selection.contains_still)
        report.stills, report.problems = stills.copied, stills.problems
        report.problems += [str(self._backup.load_error)] if self._backup.load_error else []
        # Labels precede footage, so that a `shrink` cannot reduce it again in between.
        report.labels = restore_labels(catalog, self._backup, self._list_removed_labels())
        if not stills.copied + stills.unchanged + report.labels:
            catalog.cameras.select_cameras(selection.camera)
        offline_counts = Counter[str]()
        for backup_ref, end_us in self._backup_index.ends_us.items():
            ref = self._find_local_ref(backup_ref)
            camera, start_us = (ref or backup_ref).camera, (ref or backup_ref).start_us
            if selection.includes(camera, (start_us, start_us + end_us - backup_ref.start_us)):
                report.foreign += ref is None
                try:
                    if ref:
                        self._restore_recording(backup_ref, ref)
                except TierOfflineError as error:
                    offline_counts[str(error)] += 1
                except DamageError as error:
                    report.problems.append(str(error))
        report.problems += describe_offline_tiers(offline_counts, "restored")
        if selection.is_all:
            self._restore_user_rows()
        report.rows += add_missing_readings(self._backup, catalog, selection)
        catalog.reclaim_space()
        return report

    def _find_local_ref(self, backup_ref: RecordingRef) -> RecordingRef | None:
        for ref in (backup_ref, get_primary_ref(backup_ref)):
            if ref in self._index.digests:
                return ref
            if local_ref := self._corrections.successors.get(ref) or self._predecessors.get(ref):
                return local_ref
        return None

    def _list_removed_labels(self) -> list[Label]:
        """Return the selected labels that only the backup has, unless their footage or camera was never here."""
        labels = []
        for label, destinations in scan_destinations(Label, self._backup, self._index, self._corrections):
            if refs := self._backup_index.list_overlapping(label.camera, label.interval):
                is_local = any(self._find_local_ref(ref) and ref not in self._predecessors for ref in refs)
            else:
                is_local = (
                    label.camera in self._index.camera_names or label.camera not in self._backup_index.camera_names
                )
            labels += [moved_label for moved_label, _ in destinations] if is_local else []
        return [label for label in labels if self._selection.includes(label.camera, label.interval)]

    def _restore_recording(self, backup_ref: RecordingRef, ref: RecordingRef) -> None:
        catalog, report = self._catalog, self._report
        manifest = catalog.recordings.read_manifest(ref)
        backup_manifest = self._backup.recordings.read_manifest(backup_ref)
        if not (manifest.committed and backup_manifest.committed):
            return
        catalog.delete_stale_rows(manifest)
        local, backup = read_version(catalog, manifest), read_version(self._backup, backup_manifest)
        supplements = [read_version(catalog, supplement) for supplement in scan_supplements(catalog, ref)]
        supplement_payloads = [segment.row.payloads for version in supplements for segment in version.segments]

        def is_required(segment: VersionSegment) -> bool:
            start_us, end_us = (ref.start_us + offset_us for offset_us in segment.span)
            return segment.row.payloads not in supplement_payloads and self._selection.overlaps(start_us, end_us)

        result = merge_versions(local, [backup], is_required)
        writes = []
        for remainder in result.remainders:
            supplement_ref, write = self._writer.write_supplement(ref, remainder)
            report.supplements += [supplement_ref.key.decode()] if write.is_changed else []
            writes.append(write)
        if result.merged.segments != local.segments:
            writes.append(self._writer.write_version(manifest, result.merged, backup, may_share_number=False))
        if not backup_ref.is_supplement and (recording := catalog.recordings.read_manifest(ref).committed):
            backup_rows, rows = (
                LineageRows(self._backup.tracks, backup.recording),
                LineageRows(catalog.tracks, recording),
            )
            report.tracks += restore_tracks(backup_rows, rows, self._selection.start_us, self._selection.end_us)
        restored = [segment for write in writes for segment in write.transferred]
        report.segments += len(restored)
        report.seconds += sum(segment.row.duration_us for segment in restored) / US_PER_SECOND

    def _restore_user_rows(self) -> None:
        """Restore the rows of user tables that this archive copied to the backup and has since removed."""
        copier = CopyLink(self._backup, self._catalog).tables
        backup_copier = CopyLink(self._catalog, self._backup).tables
        for table in self._backup.list_tables():
            if table.startswith(USER_TABLE_PREFIX):
                copier.copy_rows(table, backup_copier.scan_removed_keys(table), overwrite=False)
        self._report.rows = copier.changed_count
