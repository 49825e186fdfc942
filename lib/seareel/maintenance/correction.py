"""Correct a camera's clock, name or position in the archive itself, without source files.

A row's key holds its camera and time, so each recording is rewritten under the new ones before the old one is
revoked. The old manifest keeps a pointer, by which a later ingest of the same misnamed file finds the new recording.
"""

import secrets
import zlib
from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from itertools import batched

from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.corrections import (
    Correction,
    CorrectionPlan,
    check_no_unfinished_correction,
    delete_plan,
    resume_plan,
    write_plan,
)
from seareel.catalog.labels.moves import (
    LabelMove,
    RecordingMove,
    clip_spans,
    list_recorded_spans,
    move_labels,
)
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.live_rows import CameraState, Firing, iter_firings
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, Segment, VersionReservation
from seareel.catalog.segment_reader import SegmentReader
from seareel.catalog.stills.modification import find_still_keys, move_stills
from seareel.catalog.stills.tombstones import move_tombstones
from seareel.catalog.version_writer import SegmentSource, VersionWriter
from seareel.core.errors import InputError
from seareel.core.intervals import Interval, subtract_intervals
from seareel.core.jobs import ProgressCallback
from seareel.core.timestamps import validate_time_us
from seareel.maintenance.segment_copy import (
    apply_camera_position,
    list_segment_sources,
    mark_renamed_if_empty,
    rewrite_recording,
)
from seareel.video.packet_index import compute_packet_digest

_BATCH_ROWS = 1000


@dataclass(frozen=True)
class CorrectionReport:
    """The number of items of each type that a correction moved."""

    recordings: int
    labels: int
    stills: int
    firings: int


def apply_correction(
    catalog: Catalog,
    correction: Correction,
    progress: ProgressCallback | None,
    finalize: Callable[[CorrectionReport], object],
) -> CorrectionReport:
    """Apply or resume a correction. `finalize` is its last step: until that returns, a rerun moves nothing again."""
    check_no_unfinished_correction(catalog, (correction.camera, correction.to_camera), resumed=correction)
    plan = resume_plan(catalog, correction.camera) or _create_plan(catalog, correction)
    catalog.cameras.inherit_settings(correction.to_camera, catalog.cameras.get_camera(correction.camera))
    recording_count, label_count = _move_labelled_recordings(catalog, plan, progress)
    source_range = correction.camera, correction.start_us, correction.end_us
    still_keys = find_still_keys(catalog, *source_range)
    still_count = move_stills(catalog, still_keys, correction.to_camera, correction.shift_us, plan.mark)
    move_tombstones(catalog, *source_range, correction.to_camera, correction.shift_us, plan.mark)
    report = CorrectionReport(recording_count, label_count, still_count, _move_firings(catalog, plan))
    if correction.is_whole_rename:
        catalog.db.delete(CameraState, correction.camera)
        mark_renamed_if_empty(catalog, correction.camera, correction.to_camera)
    catalog.reclaim_space()
    finalize(report)
    delete_plan(catalog, plan)
    return report


def _move_labelled_recordings(
    catalog: Catalog, plan: CorrectionPlan, progress: ProgressCallback | None
) -> tuple[int, int]:
    """Return the number of recordings and the number of labels that were moved."""
    correction, destination = plan.move, plan.move.destination
    writer = VersionWriter(catalog)
    moves = [
        RecordingMove(manifest.ref, destination, recording.duration_us)
        for manifest, recording in _iter_recordings(catalog, correction)
        if recording.retimed != plan.mark
    ]
    with move_labels(catalog, correction.journal_name, moves) as journal:
        # After the last recording of a retime, a label in its range may be one that has moved already.
        if moves or correction.is_whole_rename:
            labels = (label for label in _list_labels_without_footage(catalog, plan) if label not in journal)
            journal.add_label_moves([LabelMove.from_whole_label(label, destination) for label in labels])
        for index, recording_move in enumerate(moves):
            if journal.has_new_labels(recording_move):
                journal.add_recording_moves(moves[index:])
            manifest = catalog.recordings.read_manifest(recording_move.source)
            if recording := manifest.committed:
                if correction.to_camera != correction.camera:
                    writer.copy_models(recording, catalog, correction.to_camera)
                _move_recording(catalog, writer, manifest, recording, plan)
            if progress:
                progress(index + 1, len(moves))
    return len(moves), len(journal)


def _list_labels_without_footage(catalog: Catalog, plan: CorrectionPlan) -> list[Label]:
    """Return the labels in the plan's range that overlap no recording."""
    labels = list(iter_overlapping_labels(catalog.db, plan.move.camera, *plan.covered)) if plan.covered else []
    recorded_spans = list_recorded_spans(catalog, plan.move.camera) if labels else []
    return [label for label in labels if not clip_spans(recorded_spans, label.interval)]


def _iter_recordings(catalog: Catalog, correction: Correction) -> Iterator[tuple[RecordingManifest, Recording]]:
    """Yield the committed recordings that `correction` applies to, deleting their stale rows."""
    # Start with the furthest in the shift's direction, so that none collides with one that has yet to move.
    for manifest in catalog.recordings.iter_manifests(
        correction.camera, correction.start_us, correction.end_us, reverse=correction.shift_us > 0
    ):
        catalog.delete_stale_rows(manifest)
        if manifest.committed:
            yield manifest, manifest.committed


def _create_plan(catalog: Catalog, correction: Correction) -> CorrectionPlan:
    """Check every condition that could stop the correction half way, then store its plan and return it."""
    camera, intervals, tier_urls = correction.camera, [], set[str]()
    if correction.to_camera == camera and not correction.shift_us:
        raise InputError(
            f"{camera}: that changes nothing; give another name, or the time by which its clock was behind"
        )
    still_keys = find_still_keys(catalog, camera, correction.start_us, correction.end_us, correction.shift_us)
    if not still_keys:
        catalog.cameras.select_cameras(camera)
    for manifest, recording in _iter_recordings(catalog, correction):
        if manifest.pending:
            raise InputError(f"{recording.source}: its ingest has not finished; run that again first")
        # `_recover_content_digest` reads each recording's first segment.
        first_segments = list_segment_sources(catalog, manifest, recording)[:1]
        tier_urls.update(catalog.tiers.locate_video(segment.row for segment in first_segments).values())
        validate_time_us(manifest.ref.start_us + correction.shift_us)
        intervals.append((manifest.ref.start_us, manifest.ref.start_us + recording.duration_us))
    for url in tier_urls:
        catalog.tiers.check_online(url)
    if not (intervals or still_keys or correction.is_whole_rename):
        raise InputError(f"{camera}: no recording starts in that time; `seareel segments` lists what there is")
    covered: tuple[int | None, int | None] | None = (None, None)
    if not correction.is_whole_rename:
        covered = (min(intervals)[0], max(end for _, end in intervals)) if intervals else None
    plan = CorrectionPlan(correction, secrets.token_hex(8), covered, len(intervals))
    write_plan(catalog, plan)
    return plan


def _move_recording(
    catalog: Catalog, writer: VersionWriter, manifest: RecordingManifest, old: Recording, plan: CorrectionPlan
) -> None:
    """Rewrite one recording under its corrected camera and start, and revoke the old one."""
    camera, shift_us = plan.move.to_camera, plan.move.shift_us
    start_us = old.ref.start_us + shift_us
    segments = list_segment_sources(catalog, manifest, old)
    content_digest = _recover_content_digest(old, segments)
    ref = RecordingRef(camera, start_us, keys.compute_recording_id(camera, start_us, content_digest))
    # The same footage may be there already, from a run that was killed or from a second ingest. The superset is kept.
    target_manifest, target_segments = _read_manifest_and_segments(catalog, ref)
    if target_manifest.committed and (
        target_manifest.committed.digest != old.digest
        or not (_covers_segments(target_segments, segments) or _covers_segments(segments, target_segments))
    ):
        ref = replace(ref, id=keys.compute_recording_id(camera, start_us, old.digest))
        target_manifest, target_segments = _read_manifest_and_segments(catalog, ref)
    if not target_manifest.committed or not _covers_segments(target_segments, segments):
        deleted = tuple((start + shift_us, end + shift_us) for start, end in manifest.deleted)
        requested = VersionReservation(0, plan.mark, (), deleted)
        new = replace(old.with_ref(ref), retimed=plan.mark)
        rewrite_recording(writer, target_manifest, new, segments, requested, catalog.cameras.get_camera(camera).changes)
    catalog.delete_stale_rows(catalog.recordings.read_manifest(ref))
    catalog.revoke_recording(old.ref, moved_to=ref)


def _read_manifest_and_segments(catalog: Catalog, ref: RecordingRef) -> tuple[RecordingManifest, list[SegmentSource]]:
    manifest = catalog.recordings.read_manifest(ref)
    return manifest, list_segment_sources(catalog, manifest, manifest.committed) if manifest.committed else []


def _covers_segments(segments: list[SegmentSource], others: list[SegmentSource]) -> bool:
    """Return whether `segments` cover all the time of `others`, and are intact wherever those are."""

    def list_offsets(subset: list[SegmentSource], intact_only: bool) -> list[Interval]:
        rows = (segment.row for segment in subset if "video" in segment.row.payloads or not intact_only)
        return [(row.offset_us, row.offset_us + row.duration_us) for row in rows]

    return not any(
        any(subtract_intervals(list_offsets(others, intact_only), list_offsets(segments, intact_only)))
        for intact_only in (False, True)
    )


def _recover_content_digest(recording: Recording, segments: list[SegmentSource]) -> str:
    """Return the digest from which the recording's id was computed.

    With it, the file is recognised if it is ever ingested with its correct camera and start.
    """
    if segments:
        reader = SegmentReader(segments[0].catalog, Segment(segments[0].row, recording))
        if packet := next(reader.iter_video_packets(), None):
            first_packet_digest = compute_packet_digest([zlib.crc32(packet.data)], [len(packet.data)])
            ref = recording.ref
            if keys.compute_recording_id(ref.camera, ref.start_us, first_packet_digest) == ref.id:
                return first_packet_digest
    return recording.digest


def _move_firings(catalog: Catalog, plan: CorrectionPlan) -> int:
    """Move the firings in the plan's range that do not have its mark yet, and return their count."""
    if not plan.covered:
        return 0
    correction, moved_count = plan.move, 0
    firings = iter_firings(catalog.db, correction.camera, *plan.covered, reverse=correction.shift_us > 0)
    for batch in batched((firing for firing in firings if firing.retimed != plan.mark), _BATCH_ROWS, strict=False):
        moved = [replace(firing.with_destination(correction.destination), retimed=plan.mark) for firing in batch]
        moved_keys = {firing.key for firing in moved}
        catalog.db.save_all(moved)
        catalog.db.delete(Firing, *(firing.key for firing in batch if firing.key not in moved_keys))
        moved_count += len(batch)
    return moved_count


def update_positions(catalog: Catalog, camera: str) -> int:
    """Give archived footage the position in its camera's current settings, and return how many recordings changed."""
    settings_history = catalog.cameras.select_cameras(camera)[0].changes
    writer, changed_count = VersionWriter(catalog), 0
    for manifest, recording in _iter_recordings(catalog, Correction(camera, None, None, camera, 0)):
        segments = list_segment_sources(catalog, manifest, recording)
        if any(apply_camera_position(segment.row, settings_history) != segment.row for segment in segments):
            request = f"position {keys.compute_short_hash(cells.encode_record((settings_history, recording.version)))}"
            requested = VersionReservation(0, request, (), manifest.deleted)
            rewrite_recording(writer, manifest, recording, segments, requested, settings_history)
            changed_count += 1
    catalog.reclaim_space()
    return changed_count
