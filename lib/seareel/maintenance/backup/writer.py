"""Stores a merged version of a recording, writing only what the archive lacks.

A remainder of a merge is stored as a *supplement*: a recording with the same camera and start, whose id is that of
its primary recording, `_` and a hash, and in which all other time is deleted.
"""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field

from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.consistency import ESTIMATED_MODEL_BYTES, check_camera_model
from seareel.catalog.deletions import copy_deleted_spans
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, SegmentRow, VersionReservation
from seareel.catalog.version_writer import SegmentSource, VersionWriter
from seareel.core.coalescing import call_in_batch, map_coalesced
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval, overlaps_any, subtract_intervals
from seareel.maintenance.backup.versions import Version, VersionSegment, is_within

_ESTIMATED_FEATURE_BYTES = 64 << 10


@dataclass
class WriteResult:
    """Whether a write changed the archive, and which segments it transferred."""

    is_changed: bool = False
    transferred: list[VersionSegment] = field(default_factory=list)
    """The segments whose payloads were read from the other archive."""


def get_primary_ref(ref: RecordingRef) -> RecordingRef:
    return replace(ref, id=ref.id.partition("_")[0])


def scan_supplements(catalog: Catalog, ref: RecordingRef) -> Iterator[RecordingManifest]:
    manifests = catalog.recordings.iter_manifests(ref.camera, ref.start_us, ref.start_us + 1)
    return (
        manifest
        for manifest in manifests
        if manifest.committed and manifest.ref != ref and get_primary_ref(manifest.ref) == ref
    )


class MergeWriter:
    """Writes merged versions of recordings into one target archive."""

    def __init__(self, target: Catalog) -> None:
        self._target = target
        self._version_writer = VersionWriter(target)

    def write_supplement(self, ref: RecordingRef, remainder: Version) -> tuple[RecordingRef, WriteResult]:
        """Store `remainder` beside the recording `ref`. Its id follows from its content, so a rerun finds it."""
        content_hash = keys.compute_short_hash(
            cells.encode_record([(segment.span, segment.row.payloads) for segment in remainder.segments])
        )
        manifest = self._target.recordings.read_manifest(replace(ref, id=f"{get_primary_ref(ref).id}_{content_hash}"))
        recording, spans = remainder.recording, [segment.span for segment in remainder.segments]
        deleted = subtract_intervals([(0, recording.duration_us)], [*spans, *recording.gaps])
        return manifest.ref, self.write_version(manifest, replace(remainder, deleted=tuple(deleted)), None)

    def write_version(
        self, manifest: RecordingManifest, merged: Version, source: Version | None, *, may_share_number: bool = True
    ) -> WriteResult:
        """Make `merged` the content of the recording of `manifest`. `source` is the other archive's version, if any.

        With `may_share_number`, a replica of `source` keeps its version number if that is unused. Raise `DamageError`
        if a payload is corrupt, or if another command changes the recording first.
        """
        target, ref = self._target, manifest.ref
        deleted = tuple((ref.start_us + start, ref.start_us + end) for start, end in merged.deleted)
        recording = manifest.committed
        # Equal versions must have equal segment boundaries, since `verify --mend-from` exchanges their rows.
        is_replica = bool(may_share_number and source and _is_replica(merged, source, ref))
        is_outdated = is_replica and recording is not None and recording.version < merged.recording.version
        if not recording or is_outdated or not self._can_update(manifest, merged, source, deleted):
            recording = self._reserve_version(manifest, merged, source, deleted, is_replica)
        is_committed = recording == manifest.committed
        result, stored = WriteResult(), self._read_rows(recording)
        rows = _build_rows(merged, recording, source)

        def write_segment(segment: VersionSegment, row: SegmentRow) -> None:
            existing, result.is_changed = stored.get(row.key), True
            if existing and len(existing.payloads) > 1 and existing.to_reduced() == row:
                target.segments.reduce_row(existing)
                return
            segment_source = SegmentSource(segment.catalog, segment.row)
            if is_committed:
                self._version_writer.replace_segment(existing, row, segment_source)
            else:
                self._version_writer.copy_segment(row, segment_source)
            result.transferred += [segment] if segment.catalog is not target else []

        changes = [pair for pair in zip(merged.segments, rows, strict=True) if stored.get(pair[1].key) != pair[1]]
        map_coalesced(lambda pair: write_segment(*pair), changes, lambda pair: pair[0].byte_count)
        result.is_changed |= bool(source and self._copy_features(source, recording, rows))
        if is_committed:
            has_new_deletions = any(subtract_intervals(deleted, manifest.deleted))
            current = target.recordings.mark_deleted(ref, deleted) if has_new_deletions else manifest
            target.delete_stale_rows(current)
        else:
            current = self._version_writer.commit_version(recording)
        if current.committed != recording:
            raise _build_conflict_error(ref)
        if source and source.deleted and current.deleted:
            copy_deleted_spans(source.catalog, source.recording.ref, target, ref)
        result.is_changed |= current != manifest
        return result

    def _can_update(
        self, manifest: RecordingManifest, merged: Version, source: Version | None, deleted: Sequence[Interval]
    ) -> bool:
        """Return whether the committed version becomes `merged` by deleting, reducing or completing its rows."""
        recording = manifest.committed
        assert recording
        # `delete_stale_rows` may remove rows from the deleted time of the committed version at any moment.
        if any(subtract_intervals(manifest.deleted, deleted)) or recording.digest != merged.recording.digest:
            return False
        rows = {row.key: row for row in _build_rows(merged, recording, source)}
        stored = [row.resolve_pending_shrink() for row in self._read_rows(recording).values()]
        return all(
            _differ_only_by_shrink(row, rows[row.key])
            if row.key in rows
            else is_within((row.start_us, row.end_us), deleted)
            for row in stored
        )

    def _reserve_version(
        self,
        manifest: RecordingManifest,
        merged: Version,
        source: Version | None,
        deleted: tuple[Interval, ...],
        is_replica: bool,
    ) -> Recording:
        recording = merged.recording.with_ref(manifest.ref)
        content_hash = keys.compute_short_hash(cells.encode_record((_build_rows(merged, recording, source), deleted)))
        min_version = source.recording.version + (not is_replica) if source else 0
        requested = VersionReservation(min_version, f"copy of {content_hash}", (), deleted)
        if not (reservation := self._version_writer.reserve_version(manifest, requested, recording.duration_us)):
            raise _build_conflict_error(manifest.ref)
        call_in_batch((self, "models"), self._copy_models, (merged, manifest.ref.camera))
        return replace(recording, version=reservation.version)

    def _copy_models(self, requests: Sequence[tuple[Version, str]]) -> list[None]:
        """Store the camera models of each version under its camera. Concurrent recordings mostly share theirs."""

        def copy_if_missing(version: Version, camera: str) -> None:
            if any(check_camera_model(self._target, camera, model_hash) for model_hash in version.recording.models):
                self._version_writer.copy_models(version.recording, version.catalog, camera)

        distinct = {(version.recording.models, camera): (version, camera) for version, camera in requests}
        map_coalesced(lambda request: copy_if_missing(*request), distinct.values(), lambda _: ESTIMATED_MODEL_BYTES)
        return [None] * len(requests)

    def _read_rows(self, recording: Recording) -> dict[bytes, SegmentRow]:
        """Read the finished rows of this version, whether or not they are visible."""
        ref = recording.ref
        rows = self._target.segments.scan_rows(ref.camera, ref.start_us, ref.start_us + recording.duration_us)
        valid_rows = (row for row in rows if isinstance(row, SegmentRow))
        return {row.key: row for row in valid_rows if (row.recording, row.version) == (ref, recording.version)}

    def _copy_features(self, source: Version, recording: Recording, rows: Sequence[SegmentRow]) -> bool:
        """Copy features, which may be computed long after their rows, and return whether the target lacked any."""
        ref = recording.ref
        if source.recording.ref != ref:
            return False
        time_range = ref.camera, ref.start_us, ref.start_us + recording.duration_us
        source_models = source.catalog.segments.get_models_by_described_row(*time_range)
        target_models = self._target.segments.get_models_by_described_row(*time_range)
        originals = {segment.span: segment.row for segment in source.segments}
        outdated = []
        for row in rows:
            original = originals.get((row.offset_us, row.offset_us + row.duration_us))
            if original is None or original.key not in source_models or original.dense != row.dense:
                continue
            if row.key not in target_models or source_models[original.key] > target_models[row.key]:
                outdated.append((row, SegmentSource(source.catalog, original)))
        map_coalesced(
            lambda pair: self._version_writer.copy_features(*pair), outdated, lambda _: _ESTIMATED_FEATURE_BYTES
        )
        return bool(outdated)


def _build_rows(merged: Version, recording: Recording, source: Version | None) -> list[SegmentRow]:
    """Return the rows of `merged` under `recording`. A row from an older version takes the position in `source`."""
    newer = source.segments if source and source.recording == merged.recording else ()
    rows = []
    for segment in merged.segments:
        row = replace(segment.row, recording=recording.ref, version=recording.version)
        if segment.recording != merged.recording:
            positions = (other.row.position for other in newer if overlaps_any(segment.span, [other.span]))
            row = replace(row, position=next(positions, row.position))
        rows.append(row)
    return rows


def _is_replica(merged: Version, source: Version, ref: RecordingRef) -> bool:
    """Return whether `merged` has the metadata and segment boundaries of `source`, outside its deleted time."""
    boundaries = {(segment.span, segment.row.dense) for segment in source.segments}
    return (merged.recording, ref) == (source.recording, source.recording.ref) and all(
        (segment.span, segment.row.dense) in boundaries or is_within(segment.span, source.deleted)
        for segment in merged.segments
    )


def _differ_only_by_shrink(first: SegmentRow, second: SegmentRow) -> bool:
    reduced_first, reduced_second = (row.to_reduced() if len(row.payloads) > 1 else row for row in (first, second))
    return reduced_first == reduced_second


def _build_conflict_error(ref: RecordingRef) -> DamageError:
    return DamageError(f"{ref.key.decode()}: another command changed this recording meanwhile; run again")
