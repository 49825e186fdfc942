"""Splits and merges tracks. Each edit replaces pieces, and stores how the pieces of the resulting tracks are joined."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import reduce
from itertools import chain, groupby, pairwise

from seareel.catalog.catalog import Catalog
from seareel.catalog.keys import TRACK_EDITS_ROW_KEY, build_piece_id, parse_piece_id
from seareel.catalog.records import Recording
from seareel.catalog.tracks.object_track import ObjectTrack, TrackPiece
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import MAX_MERGE_GAP_US, OWN_ORIGIN, NewPiece, PieceEdit, PieceEntry
from seareel.catalog.tracks.table import encode_piece
from seareel.catalog.write_lease import acquire_write_lease
from seareel.core.errors import InputError
from seareel.core.image.trajectory import MAX_CROPS, BoxSample
from seareel.core.timestamps import US_PER_SECOND, format_duration, format_iso
lazy from seareel.catalog.tracks.cropping import crop_sample

MAX_MERGED_TRACKS = 100
# A tracker may start a new track shortly before it loses the old one.
MAX_MERGE_OVERLAP_US = US_PER_SECOND


@dataclass(frozen=True)
class _DraftPiece:
    """A piece of a track that an edit will store."""

    recording: Recording
    content: NewPiece
    prediction: Prediction | None

    @property
    def entry(self) -> PieceEntry:
        return encode_piece(self.content)[0]

    @property
    def id(self) -> str:
        return build_piece_id(self.recording.lineage, self.entry.content_hash)


@dataclass(frozen=True)
class _DraftTrack:
    """A track that an edit will store, with the `previous_id` of its first piece and the `next_id` of its last."""

    pieces: list[_DraftPiece]
    previous_id: str | None
    next_id: str | None


def split_track(catalog: Catalog, track: ObjectTrack, time_us: int) -> list[str]:
    """Replace `track` with its boxes before `time_us` and with the others, and return the ids of those two tracks."""
    _validate_editable(track)
    if not track.boxes[0].time_us < time_us <= track.boxes[-1].time_us:
        raise InputError(
            f"{format_iso(time_us)}: track {track.id} needs a box on each side of the split; "
            f"give a time after {format_iso(track.start_us)} and up to {format_iso(track.end_us - 1)}"
        )
    earlier, later = list[_DraftPiece](), list[_DraftPiece]()
    for piece in track.pieces:
        draft, boxes = _read_draft(catalog, piece), piece.record.boxes
        index = bisect_left(boxes, time_us - piece.recording.ref.start_us, key=lambda sample: sample.time_us)
        earlier += [_slice_piece(catalog, draft, boxes[:index])] if boxes[:index] else []
        later += [_slice_piece(catalog, draft, boxes[index:])] if boxes[index:] else []
    drafts = _DraftTrack(earlier, track.pieces[0].previous_id, ""), _DraftTrack(later, "", track.pieces[-1].next_id)
    return _replace_tracks(catalog, [track], drafts)


def merge_tracks(catalog: Catalog, tracks: Iterable[ObjectTrack]) -> str:
    """Replace `tracks`, which follow one another on one camera, with a single track, and return its id."""
    ordered = sorted({track.id: track for track in tracks}.values(), key=lambda track: track.start_us)
    if len(ordered) < 2:
        raise InputError("a merge needs two different tracks or more; give their ids")
    for track in ordered:
        _validate_editable(track)
    for earlier, later in pairwise(ordered):
        _validate_consecutive(earlier, later)
    # Where recordings overlap, consecutive tracks may each have a piece in both.
    pieces = sorted((piece for track in ordered for piece in track.pieces), key=lambda piece: piece.recording.ref.key)
    drafts_by_recording = groupby((_read_draft(catalog, piece) for piece in pieces), lambda draft: draft.recording.ref)
    merged = [reduce(_concatenate_pieces, drafts) for _, drafts in drafts_by_recording]
    return _replace_tracks(catalog, ordered, [_DraftTrack(merged, pieces[0].previous_id, pieces[-1].next_id)])[0]


def _validate_editable(track: ObjectTrack) -> None:
    if track.origin != OWN_ORIGIN:
        raise InputError(f"{track.id}: this track is from {track.origin}; correct it there, and import or run it again")
    if any(piece.is_video_deleted for piece in track.pieces):
        raise InputError(f"{track.id}: this track's video is deleted, and an edit would lose its crops; restore it")


def _validate_consecutive(earlier: ObjectTrack, later: ObjectTrack) -> None:
    subject, gap_us = f"{earlier.id} and {later.id}", later.start_us - earlier.end_us
    if earlier.camera != later.camera:
        raise InputError(f"{subject}: they are on cameras {earlier.camera} and {later.camera}; merge within one camera")
    if gap_us < -MAX_MERGE_OVERLAP_US or later.end_us <= earlier.end_us:
        raise InputError(
            f'{subject}: they are in view at the same time; if one repeats the other, name it "not an animal"'
        )
    if gap_us > MAX_MERGE_GAP_US:
        gap, limit = (format_duration(duration_us / US_PER_SECOND) for duration_us in (gap_us, MAX_MERGE_GAP_US))
        raise InputError(f"{subject}: they are {gap} apart; merge tracks that are at most {limit} apart")


def _read_draft(catalog: Catalog, piece: TrackPiece) -> _DraftPiece:
    crops = tuple(catalog.tracks.read_crops(piece.id, piece.record))
    return _DraftPiece(piece.recording, NewPiece(piece.record, crops), piece.prediction)


def _slice_piece(catalog: Catalog, draft: _DraftPiece, boxes: tuple[BoxSample, ...]) -> _DraftPiece:
    """Return the part of `draft` that has `boxes`. Only the best crop has a known time, so the others are dropped."""
    record = draft.content.record
    if boxes == record.boxes:
        return draft
    if (best := record.boxes[record.best_index]) in boxes:
        crops = draft.content.crops[:1]
    else:
        best = max(boxes, key=lambda sample: (sample.right - sample.left) * (sample.bottom - sample.top))
        crops = tuple(filter(None, [crop_sample(catalog, draft.recording.ref, best, record.aspect)]))
    return replace(draft, content=NewPiece(replace(record, boxes=boxes, best_index=boxes.index(best)), crops))


def _concatenate_pieces(earlier: _DraftPiece, later: _DraftPiece) -> _DraftPiece:
    """Return one piece, with the best frame and prediction of the longer. Where they overlap, that one's boxes stay."""
    shorter, longer = sorted((later, earlier), key=lambda draft: len(draft.content.record.boxes))
    record, other = longer.content.record, shorter.content.record
    first_us, last_us = record.boxes[0].time_us, record.boxes[-1].time_us
    boxes = sorted([*record.boxes, *(sample for sample in other.boxes if not first_us <= sample.time_us <= last_us)])
    merged = replace(
        record,
        boxes=tuple(boxes),
        best_index=boxes.index(record.boxes[record.best_index]),
        is_crowded=record.is_crowded or other.is_crowded,
    )
    crops = (*longer.content.crops[:1], *shorter.content.crops[:1], *longer.content.crops[1:])[:MAX_CROPS]
    return _DraftPiece(longer.recording, NewPiece(merged, crops), longer.prediction or shorter.prediction)


def _replace_tracks(catalog: Catalog, old_tracks: Sequence[ObjectTrack], drafts: Sequence[_DraftTrack]) -> list[str]:
    """Store `drafts` in place of `old_tracks`, and return their ids."""
    table, old_pieces = catalog.tracks, [piece for track in old_tracks for piece in track.pieces]
    recordings = {piece.recording.lineage: piece.recording for piece in old_pieces}
    new_pieces = {piece.id: piece for piece in chain.from_iterable(draft.pieces for draft in drafts)}
    edits = [edit for draft in drafts for edit in _list_edits(draft)]
    with acquire_write_lease(catalog._store, TRACK_EDITS_ROW_KEY):
        new_sets = []
        for lineage, recording in recordings.items():
            old_set = table.read_set(lineage, OWN_ORIGIN)
            old_hashes = {parse_piece_id(piece.id)[1] for piece in old_pieces if piece.recording.lineage == lineage}
            if not old_set or not old_hashes <= {entry.content_hash for entry in old_set.entries}:
                raise InputError(f"{old_tracks[0].id}: somebody has just changed this track; list the tracks again")
            contents = (piece.content for piece in new_pieces.values() if piece.recording.lineage == lineage)
            entries = [entry for entry in old_set.entries if entry.content_hash not in old_hashes]
            entries += table.write_pieces(lineage, contents)
            new_edits = [edit for edit_lineage, edit in edits if edit_lineage == lineage]
            new_sets.append((recording, old_set.revise(entries, old_set.erased, new_edits)))
        predictions = {piece_id: piece.prediction for piece_id, piece in new_pieces.items() if piece.prediction}
        table.write_predictions(predictions, list(recordings.values()))
        table.write_sets(new_sets)
    return [draft.pieces[0].id for draft in drafts]


def _list_edits(draft: _DraftTrack) -> list[tuple[str, PieceEdit]]:
    """Return the lineage and the links of each piece."""
    ids = [draft.previous_id, *(piece.id for piece in draft.pieces), draft.next_id]
    return [
        (piece.recording.lineage, PieceEdit(piece.entry.content_hash, ids[index], ids[index + 2]))
        for index, piece in enumerate(draft.pieces)
    ]
