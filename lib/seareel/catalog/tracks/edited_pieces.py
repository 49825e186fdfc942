"""Keeps the pieces that people have split or merged when other pieces of the same footage arrive."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from copy import replace
from itertools import groupby

from seareel.catalog.keys import build_piece_id
from seareel.catalog.tracks.records import OWN_ORIGIN, NewPiece, PieceEdit, PieceEntry, PieceRecord, TrackSet
from seareel.catalog.tracks.table import TrackTable
from seareel.catalog.tracks.transfer import LineageRows, select_overlapping
from seareel.core.errors import DamageError
from seareel.core.image.trajectory import BoxSample, compute_iou, interpolate_box

_MIN_IOU = 0.3
# A piece that shares less of its samples with edited pieces is another animal, which crossed their path.
_MIN_SHARED_FRACTION = 0.25
# What remains of a piece is kept if it lasts about a second, since it may be an animal that was not tracked before.
_MIN_REMAINDER_SAMPLES = 4


def keep_edited_pieces(
    table: TrackTable, lineage: str, new_entries: Collection[PieceEntry], old_set: TrackSet
) -> set[PieceEntry]:
    """Return `new_entries` with the edited pieces of `old_set` in place of those that follow the same objects."""
    entries = _overlay_pieces(table, lineage, new_entries, old_set.list_edited_entries(), {*old_set.entries})
    table.delete_pieces(lineage, {*new_entries} - entries - {*old_set.entries})
    return entries


def list_unknown_edited_entries(track_set: TrackSet, other_set: TrackSet) -> list[PieceEntry]:
    """Return the pieces of `other_set` that were made by edits which `track_set` has never had."""
    unknown_hashes = {edit.content_hash for edit in {*other_set.edits} - {*track_set.edits}}
    entries = [entry for entry in other_set.entries if entry.content_hash in unknown_hashes]
    return sorted({*entries} - {*select_overlapping(entries, track_set.erased)})


def merge_edits(table: TrackTable, lineage: str, track_set: TrackSet, other_set: TrackSet) -> TrackSet:
    """Return `track_set` with the edits that only `other_set` has. The pieces concerned must be in `table`."""
    edited_entries = list_unknown_edited_entries(track_set, other_set)
    entries = _overlay_pieces(table, lineage, track_set.entries, edited_entries, {*other_set.entries})
    known_edits = {*track_set.edits}
    return track_set.revise(entries, track_set.erased, [edit for edit in other_set.edits if edit not in known_edits])


def adopt_edits(source: LineageRows, target: LineageRows, shift_us: int) -> None:
    """Apply the edits of `source` to `target`, which has the same footage at media times that are `shift_us` greater.

    A link to another recording is dropped, since the piece's id changes.
    """
    source_set, target_set = (rows.read_valid_sets().get(OWN_ORIGIN) for rows in (source, target))
    if not (source_set and target_set and (edits_by_hash := source_set.get_edits_by_hash())):
        return
    edit_by_entry = {}
    for old_entry in source_set.list_edited_entries():
        _, previous_id, next_id = edits_by_hash[old_entry.content_hash]
        for entry in target.copy_shifted_pieces(source, [old_entry], shift_us):
            edit_by_entry[entry] = PieceEdit(
                entry.content_hash, None if previous_id else previous_id, None if next_id else next_id
            )
    adopted_set = TrackSet(OWN_ORIGIN).revise(edit_by_entry, (), list(edit_by_entry.values()))
    target.write_set(merge_edits(target.table, target.lineage, target_set, adopted_set))


def _overlay_pieces(
    table: TrackTable,
    lineage: str,
    entries: Collection[PieceEntry],
    edited_entries: Sequence[PieceEntry],
    distinct_entries: Collection[PieceEntry],
) -> set[PieceEntry]:
    """Return `edited_entries`, and `entries` less the samples that those repeat. `distinct_entries` stay whole."""
    edited = _read_records(table, lineage, edited_entries)
    spans = [(entry.first_us, entry.last_us + 1) for entry in edited]
    concurrent = _read_records(table, lineage, select_overlapping(entries, spans))
    result = {*entries, *edited}
    for entry, record in concurrent.items():
        if entry in distinct_entries:
            continue
        span = [(entry.first_us, entry.last_us + 1)]
        edited_records = [edited[other] for other in select_overlapping(edited, span)]
        rivals = [concurrent[other] for other in select_overlapping(concurrent, span) if other != entry]
        is_shared = [_is_repeated(sample, edited_records, rivals) for sample in record.boxes]
        if sum(is_shared) >= _MIN_SHARED_FRACTION * len(is_shared):
            best_crop = tuple(table.read_crops(build_piece_id(lineage, entry.content_hash), record)[:1])
            result.remove(entry)
            result.update(table.write_pieces(lineage, _iter_remainders(record, best_crop, is_shared)))
    return result


def _read_records(table: TrackTable, lineage: str, entries: Iterable[PieceEntry]) -> dict[PieceEntry, PieceRecord]:
    """Return the records that are not corrupt, so that tracking again can replace the others."""
    records = {}
    for entry in entries:
        with suppress(DamageError):
            for piece_id, record, _ in table.iter_pieces([build_piece_id(lineage, entry.content_hash)]):
                table.read_crops(piece_id, record)
                records[entry] = record
    return records


def _is_repeated(sample: BoxSample, edited_records: Iterable[PieceRecord], rivals: Iterable[PieceRecord]) -> bool:
    """Return whether an edited piece's box overlaps `sample` at least as well as it overlaps any of `rivals`."""
    rival_boxes = [box for rival in rivals if (box := interpolate_box(rival.boxes, sample.time_us))]
    return any(
        compute_iou(box, sample.box) >= max([_MIN_IOU, *(compute_iou(box, other) for other in rival_boxes)])
        for record in edited_records
        if (box := interpolate_box(record.boxes, sample.time_us))
    )


def _iter_remainders(record: PieceRecord, best_crop: tuple[bytes, ...], is_shared: list[bool]) -> Iterable[NewPiece]:
    for is_run_shared, run in groupby(range(len(is_shared)), is_shared.__getitem__):
        indexes = list(run)
        if not is_run_shared and len(indexes) >= _MIN_REMAINDER_SAMPLES:
            has_best = record.best_index in indexes
            best_index = record.best_index - indexes[0] if has_best else len(indexes) // 2
            boxes = record.boxes[indexes[0] : indexes[-1] + 1]
            yield NewPiece(replace(record, boxes=boxes, best_index=best_index), best_crop if has_best else ())
