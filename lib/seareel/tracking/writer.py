"""Tracks the objects of one recording, and stores the tracks."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import cast

from seareel.catalog.catalog import Catalog
from seareel.catalog.keys import build_piece_id
from seareel.catalog.records import Recording, SegmentRow
from seareel.catalog.segments import Features
from seareel.catalog.tracks.edited_pieces import keep_edited_pieces
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import MAX_PIECES, OWN_ORIGIN, NewPiece, PieceEntry, PieceRecord, TrackSet
from seareel.catalog.tracks.table import TrackTable, list_piece_ids
from seareel.catalog.tracks.transfer import select_overlapping
from seareel.core.errors import DamageError
from seareel.core.image.trajectory import compute_iou, interpolate_box
from seareel.core.intervals import Interval, clip_intervals
from seareel.vision.descriptors.detection import Detection
from seareel.vision.segment_features import build_segment_features
from seareel.vision.tracker import ObjectTracker, TrackSpan, Trajectory

type SegmentDetections = tuple[SegmentRow, Iterable[Detection]]
"""A dense segment, and its detections in media time."""
type SpanCallback = Callable[[SegmentRow, list[TrackSpan]], object]

_MIN_MATCH_IOU = 0.5


def write_tracks(
    catalog: Catalog,
    recording: Recording,
    segments: Iterable[SegmentDetections],
    deleted_intervals: Iterable[Interval],
    on_spans: SpanCallback = lambda _row, _spans: None,
) -> str:
    """Replace the recording's own tracks with those in `segments`, which are in time order.

    Tracks that lie in `deleted_intervals` of capture time stay, since they cannot be computed again. `on_spans`
    receives the parts of the trajectories in each segment. Return a warning, or an empty string.
    """
    table, lineage, start_us = catalog.tracks, recording.lineage, recording.ref.start_us
    deleted = [(start - start_us, end - start_us) for start, end in deleted_intervals]
    old_set = table.read_set(lineage, OWN_ORIGIN, ignore_corruption=True) or TrackSet(OWN_ORIGIN)
    retained = select_overlapping(old_set.entries, deleted)
    pieces = (
        _build_piece(trajectory) for trajectory in _iter_trajectories(segments, on_spans) if trajectory.is_confirmed
    )
    entries = {*table.write_pieces(lineage, islice(pieces, MAX_PIECES - len(retained)))}
    entries = keep_edited_pieces(table, lineage, entries, old_set)
    added = entries - {*old_set.entries}
    # What is still visible of a retained track is not a second animal.
    remnants = {entry for entry, _ in _iter_matches(table, lineage, added, retained)}
    erased = (part for interval in deleted for part in clip_intervals(old_set.erased, interval))
    new_set = old_set.revise({*entries, *retained} - remnants, erased)
    matches = _iter_matches(table, lineage, added - remnants, {*old_set.entries} - {*new_set.entries})
    table.write_predictions(
        {build_piece_id(lineage, entry.content_hash): old for entry, old in matches if old}, [recording]
    )
    table.write_sets([(recording, new_set)])
    table.delete_pieces(lineage, remnants)
    if omitted_count := sum(1 for _ in pieces):
        return f"its last {omitted_count:,} tracks are not stored, since the limit is {MAX_PIECES:,}; use shorter files"
    return ""


def _iter_matches(
    table: TrackTable, lineage: str, new_entries: Collection[PieceEntry], old_entries: Collection[PieceEntry]
) -> Iterator[tuple[PieceEntry, Prediction | None]]:
    """Yield each new entry whose best box lies on an old piece, with that piece's prediction."""
    if not new_entries or not old_entries:
        return
    pending, concurrent = sorted(old_entries, reverse=True), list[tuple[PieceRecord, Prediction | None]]()
    # `ingest` must be able to replace corrupt tracks.
    with suppress(DamageError):
        for entry in sorted(new_entries):
            started = []
            while pending and pending[-1].first_us <= entry.last_us:
                started.append(pending.pop())
            concurrent += (piece[1:] for piece in table.iter_pieces(list_piece_ids(lineage, started)))
            concurrent = [piece for piece in concurrent if piece[0].boxes[-1].time_us >= entry.first_us]
            for _, record, _ in table.iter_pieces(list_piece_ids(lineage, [entry] if concurrent else [])):
                best = record.boxes[record.best_index]
                for old_record, prediction in concurrent:
                    box = interpolate_box(old_record.boxes, best.time_us)
                    if box and compute_iou(box, best.box) >= _MIN_MATCH_IOU:
                        yield entry, prediction
                        break


def describe_spans(row: SegmentRow, spans: Iterable[TrackSpan]) -> Features:
    """Return the search features of a segment whose tracks `write_tracks` stores."""
    return cast(Features, build_segment_features(spans, row.recording.start_us, has_tracks=True))


def describe_detections(row: SegmentRow, detections: Iterable[Detection]) -> Features:
    """Return the search features of a segment that is tracked on its own."""
    spans = ObjectTracker().add_segment(detections)
    return cast(Features, build_segment_features(spans, row.recording.start_us, has_tracks=False))


def _iter_trajectories(segments: Iterable[SegmentDetections], on_spans: SpanCallback) -> Iterator[Trajectory]:
    tracker = ObjectTracker()
    for row, detections in segments:
        yield from tracker.pop_finished(row.offset_us)
        on_spans(row, tracker.add_segment(detections))
    yield from tracker.pop_finished(math.inf)


def _build_piece(trajectory: Trajectory) -> NewPiece:
    samples, cropped = trajectory.samples, trajectory.cropped_detection
    best_index = samples.index(cropped.sample) if cropped else len(samples) // 2
    record = PieceRecord(OWN_ORIGIN, trajectory.aspect, tuple(samples), best_index, is_crowded=trajectory.is_crowded)
    return NewPiece(record, (cropped.crop.jpeg,) if cropped and cropped.crop else ())
