"""Reads the pieces of one recording, with the labels that refer to them."""

from collections.abc import Sequence
from copy import replace

from seareel.catalog.catalog import Catalog
from seareel.catalog.keys import parse_piece_id
from seareel.catalog.labels.recordings import filter_labels_by_recording
from seareel.catalog.labels.rows import iter_overlapping_labels
from seareel.catalog.records import RecordingManifest
from seareel.catalog.tracks.label_matching import LABEL_TOLERANCE_US, match_boxed_labels, match_range_labels
from seareel.catalog.tracks.naming import gives_name
from seareel.catalog.tracks.object_track import TrackPiece
from seareel.catalog.tracks.records import MAX_MERGE_GAP_US, PieceEntry, TrackSet
from seareel.catalog.tracks.table import list_piece_ids
from seareel.core.intervals import overlaps_any
from seareel.orm.rows import DamagedRowError


def read_pieces(
    catalog: Catalog, manifest: RecordingManifest, track_set: TrackSet, entries: Sequence[PieceEntry]
) -> list[TrackPiece]:
    """Return the pieces of `entries`, which belong to `track_set` of the committed `manifest`, with their labels."""
    if not entries:
        return []
    ref, pieces = manifest.ref, read_unlabelled_pieces(catalog, manifest, track_set, entries)
    start_us = ref.start_us + min(entry.first_us for entry in entries) - LABEL_TOLERANCE_US
    end_us = ref.start_us + max(entry.last_us for entry in entries) + LABEL_TOLERANCE_US + 1
    nearby_labels = iter_overlapping_labels(catalog.db, ref.camera, start_us, end_us)
    labels = filter_labels_by_recording(catalog, nearby_labels, manifest.committed)
    if not labels:
        return pieces
    boxed_by_piece_id = {}
    if boxed_labels := [label for label in labels if label.box]:
        # A label may match a piece outside `entries` better.
        candidates = select_entries(track_set, start_us - ref.start_us, end_us - ref.start_us, LABEL_TOLERANCE_US)
        rivals = read_unlabelled_pieces(catalog, manifest, track_set, sorted({*candidates} - {*entries}))
        boxed_by_piece_id = match_boxed_labels(boxed_labels, [*pieces, *rivals])
    range_labels = (
        label for label in labels if not (label.box or label.by_model) and (label.verdict or gives_name(label))
    )
    range_by_piece_id = match_range_labels(range_labels, pieces, track_set.entries)
    return [
        replace(
            piece,
            labels=tuple(boxed_by_piece_id.get(piece.id, ())),
            range_labels=tuple(range_by_piece_id.get(piece.id, ())),
        )
        for piece in pieces
    ]


def find_piece(catalog: Catalog, piece_id: str) -> TrackPiece | None:
    """Return the piece of any origin that has `piece_id`, or None."""
    lineage, content_hash = parse_piece_id(piece_id)
    if not lineage or not (ref := catalog.tracks.read_location(lineage)):
        return None
    manifest = catalog.recordings.resolve_moved_manifest(ref)
    if not manifest.committed or manifest.committed.lineage != lineage:
        return None
    for track_set in catalog.tracks.read_sets([lineage])[lineage].values():
        entries = [entry for entry in track_set.entries if entry.content_hash == content_hash]
        for piece in read_pieces(catalog, manifest, track_set, entries):
            return piece
    return None


def find_linked_piece(catalog: Catalog, piece: TrackPiece, *, is_later: bool) -> TrackPiece | None:
    """Return the piece that an edit put after or before `piece`, unless a correction has since separated them."""
    if not (other := find_piece(catalog, (piece.next_id if is_later else piece.previous_id) or "")):
        return None
    earlier, later = (piece, other) if is_later else (other, piece)
    first_ref, second_ref = earlier.recording.ref, later.recording.ref
    is_mutual = (earlier.next_id, later.previous_id) == (later.id, earlier.id)
    is_consecutive = first_ref.camera == second_ref.camera and first_ref.key < second_ref.key
    return other if is_mutual and is_consecutive and later.start_us - earlier.end_us <= MAX_MERGE_GAP_US else None


def select_entries(track_set: TrackSet, start_us: float, end_us: float, tolerance_us: int = 0) -> list[PieceEntry]:
    """Return the entries that come within `tolerance_us` of the media time [`start_us`, `end_us`)."""
    start_us, end_us = start_us - tolerance_us, end_us + tolerance_us
    return [entry for entry in track_set.entries if entry.first_us < end_us and entry.last_us >= start_us]


def read_unlabelled_pieces(
    catalog: Catalog, manifest: RecordingManifest, track_set: TrackSet, entries: Sequence[PieceEntry]
) -> list[TrackPiece]:
    """Return the pieces of `entries`. Raise `DamageError` if one is missing, unless `track_set` has been replaced."""
    recording, pieces = manifest.committed, []
    assert recording
    piece_ids, edits_by_hash = list_piece_ids(recording.lineage, entries), track_set.get_edits_by_hash()
    for piece_id, record, prediction in catalog.tracks.iter_pieces(piece_ids):
        best_us = manifest.ref.start_us + record.boxes[record.best_index].time_us
        is_video_deleted = overlaps_any((best_us, best_us + 1), manifest.deleted)
        piece = TrackPiece(piece_id, recording, record, prediction, (), is_video_deleted)
        if edits_by_hash and (edit := edits_by_hash.get(parse_piece_id(piece_id)[1])):
            piece = replace(piece, previous_id=edit.previous_id, next_id=edit.next_id)
        pieces.append(piece)
    if len(pieces) < len(entries) and catalog.tracks.read_set(recording.lineage, track_set.origin) == track_set:
        missing_id = min({*piece_ids} - {piece.id for piece in pieces})
        raise DamagedRowError(missing_id.encode(), "is missing; run `seareel verify`")
    return pieces
