"""Merges recordings of one archive into another. This is the work of the copy job."""

from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field, fields
from functools import partial

from seareel.catalog.catalog import Catalog
from seareel.catalog.consistency import iter_coverage_errors
from seareel.catalog.labels.rows import iter_overlapping_labels
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef
from seareel.catalog.tracks.transfer import LineageRows
from seareel.core.coalescing import map_coalesced
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.intervals import overlaps_any
from seareel.maintenance.backup.versions import (
    MergeResult,
    Version,
    VersionSegment,
    is_redundant,
    merge_versions,
    read_version,
)
from seareel.maintenance.backup.writer import MergeWriter, scan_supplements
from seareel.maintenance.tracks import copy_tracks

# A recording that is replaced or shrunk while it is being copied is copied again.
_MAX_ATTEMPTS = 3


@dataclass
class CopyReport:
    """The counts and errors of `Archive.copy`."""

    copied: int = 0
    unchanged: int = 0
    """`copied` and `unchanged` count recordings."""
    stills: int = 0
    rows: int = 0
    """Labels, and the rows of every other table, that were written or removed."""
    bytes: int = 0
    kept_bytes: int = 0
    """The footage that the copy retains because the original has deleted or reduced it."""
    kept_labels: int = 0
    kept_rows: int = 0
    """The labels, and the rows of other tables, that the original has removed and the copy retains."""
    supplements: list[str] = field(default_factory=list)
    """The keys of the overlapping recordings that were written because two versions could not be merged into one."""
    problems: list[str] = field(default_factory=list)
    """What was left unchanged in the copy, each with the reason."""

    def add_report(self, other: CopyReport) -> None:
        for name in (report_field.name for report_field in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass(frozen=True)
class CopyParameters:
    """What every task of one copy needs."""

    target_location: bytes
    """Encoded, since a path need not be valid Unicode."""
    mirror: bool
    expiring_label_keys: frozenset[str]
    """The labels of the target that the source has removed, which protect no footage from `mirror`."""


@dataclass(frozen=True)
class CopyTask:
    """One recording of the source, and what corrections in either archive imply for it."""

    source_ref: RecordingRef
    target_ref: RecordingRef
    predecessors: tuple[RecordingRef, ...]
    """The refs under which the target has this footage from before a correction in the source."""


@dataclass(frozen=True)
class BatchResult:
    """The result of copying one batch of recordings."""

    report: CopyReport
    offline_counts: dict[str, int]
    """The number of recordings that were not copied, by the message of their `TierOfflineError`."""


class RecordingCopier:
    """Merges one batch of recordings of `source` into `target`."""

    def __init__(self, source: Catalog, target: Catalog, parameters: CopyParameters) -> None:
        self._source, self._target = source, target
        self._mirror, self._expiring_label_keys = parameters.mirror, parameters.expiring_label_keys
        self._writer = MergeWriter(target)
        self._report, self._offline_counts = CopyReport(), Counter[str]()

    def copy_recordings(self, tasks: Sequence[CopyTask]) -> BatchResult:
        """Copy the recordings concurrently. No two of `tasks` may write to the same recording or its supplements."""
        map_coalesced(self._copy_with_retries, tasks)
        return BatchResult(self._report, dict(self._offline_counts))

    def _copy_with_retries(self, task: CopyTask) -> None:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                if (manifest := self._source.recordings.read_manifest(task.source_ref)).committed:
                    self._copy_recording(manifest, task)
                return
            except TierOfflineError as error:
                self._offline_counts[str(error)] += 1
                return
            except DamageError as error:
                if attempt == _MAX_ATTEMPTS:
                    self._report.problems.append(str(error))

    def _copy_recording(self, manifest: RecordingManifest, task: CopyTask) -> None:
        target, report, ref = self._target, self._report, task.target_ref
        source_version = read_version(self._source, manifest)
        spans = [(segment.row.start_us, segment.row.end_us) for segment in source_version.segments]
        for error in iter_coverage_errors(manifest, source_version.recording, spans):
            raise error
        existing = target.recordings.read_manifest(ref)
        was_replaced = existing.version_count and not (existing.committed or existing.pending or existing.moved_to)
        if was_replaced and is_redundant(source_version, target):
            report.unchanged += 1
            return
        superseded = self._list_superseded_manifests(task)
        preferred, others = self._order_versions(source_version, existing)
        others += [read_version(target, old_manifest) for old_manifest in superseded]
        result = merge_versions(preferred, others, partial(self.is_required, ref=ref))
        # Remainders first, since committing the merged version deletes the rows that they are read from.
        supplements = dict(self._writer.write_supplement(ref, remainder) for remainder in result.remainders)
        written = self._writer.write_version(existing, result.merged, source_version)
        written.is_changed |= self._copy_tracks(source_version.recording, ref)
        for old_manifest in superseded:
            if old_manifest.ref not in supplements:
                target.revoke_recording(old_manifest.ref, moved_to=ref)
        writes = [written, *supplements.values()]
        report.supplements += [supplement.key.decode() for supplement, write in supplements.items() if write.is_changed]
        report.bytes += sum(segment.byte_count for write in writes for segment in write.transferred)
        report.kept_bytes += self._count_kept_bytes(source_version, result)
        if any(write.is_changed for write in writes):
            report.copied += 1
        else:
            report.unchanged += 1

    def _copy_tracks(self, recording: Recording, target_ref: RecordingRef) -> bool:
        copied = self._target.recordings.read_manifest(target_ref).committed
        if not copied or target_ref.is_supplement:
            return False
        source_rows, target_rows = LineageRows(self._source.tracks, recording), LineageRows(self._target.tracks, copied)
        return copy_tracks(source_rows, target_rows, mirror=self._mirror)

    def _count_kept_bytes(self, source_version: Version, result: MergeResult) -> int:
        """Return the size of the payloads that the target retains and `source_version` lacks."""
        source_payloads = {entry for segment in source_version.segments for entry in segment.row.payloads.items()}
        retained = (segment for version in (result.merged, *result.remainders) for segment in version.segments)
        return sum(
            payload.bytes
            for segment in retained
            if segment.catalog is self._target
            for payload_type, payload in segment.row.payloads.items()
            if (payload_type, payload) not in source_payloads
        )

    def _list_superseded_manifests(self, task: CopyTask) -> list[RecordingManifest]:
        """Return the target's other versions of this footage: supplements, and manifests from before a correction."""
        ref = task.target_ref
        manifests = [*self._target.recordings.read_manifests(task.predecessors).values()]
        # A supplement that the source has too is copied as a recording of its own.
        manifests += [
            manifest
            for manifest in scan_supplements(self._target, ref)
            if not self._source.recordings.read_manifest(manifest.ref, ignore_corruption=True).committed
        ]
        return list(
            {manifest.ref: manifest for manifest in manifests if manifest.committed and manifest.ref != ref}.values()
        )

    def _order_versions(self, source: Version, existing: RecordingManifest) -> tuple[Version, list[Version]]:
        """Return the version whose classifications and metadata take precedence, and the other one if there is one."""
        if not existing.committed:
            return source, []
        stored = read_version(self._target, existing)
        is_moved = existing.ref != source.recording.ref
        is_stale = is_moved or (source.recording.version < stored.recording.version and not self._mirror)
        if is_stale or source.recording == stored.recording:
            # Footage that was deleted from the target stays deleted until `restore`.
            segments = tuple(segment for segment in source.segments if not overlaps_any(segment.span, stored.deleted))
            source = replace(source, segments=segments, deleted=(*source.deleted, *stored.deleted))
        return (stored, [source]) if is_stale else (source, [stored])

    def is_required(self, segment: VersionSegment, ref: RecordingRef) -> bool:
        """Return whether the recording `ref` of the target must keep the footage of `segment`."""
        if not self._mirror or segment.catalog is self._source:
            return True
        start_us, end_us = (ref.start_us + offset_us for offset_us in segment.span)
        labels = iter_overlapping_labels(self._target.db, ref.camera, start_us, end_us)
        return any(label.key not in self._expiring_label_keys for label in labels)
