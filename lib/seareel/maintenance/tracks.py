"""Copies, restores, verifies, repairs and deletes the tracks of recordings, with their crops and predictions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import replace

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, RecordingRef
from seareel.catalog.tracks.edited_pieces import list_unknown_edited_entries, merge_edits
from seareel.catalog.tracks.reader import iter_recording_sets
from seareel.catalog.tracks.records import OWN_ORIGIN, PieceEntry, TrackSet
from seareel.catalog.tracks.table import list_piece_ids
from seareel.catalog.tracks.transfer import LineageRows, select_overlapping
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval, clip_intervals, subtract_intervals

_ALL_TIME: Interval = (-(1 << 62), 1 << 62)


def copy_tracks(source: LineageRows, target: LineageRows, *, mirror: bool) -> bool:
    """Bring the tracks of `target` up to date, and return whether any changed. Only `mirror` drops erased ones."""
    is_changed, target_sets = False, target.read_valid_sets()
    for origin, source_set in source.table.read_sets([source.lineage])[source.lineage].items():
        old_set = new_set = target_sets.get(origin, TrackSet(origin))
        if mirror or source_set.revision >= old_set.revision:
            retained = () if mirror else select_overlapping(old_set.entries, _list_erased_intervals(source_set))
            new_set = replace(source_set, entries=tuple(sorted({*source_set.entries, *retained})))
        if not mirror:
            new_set = _combine_edits(source, source_set, target, old_set, new_set)
        is_changed |= _transfer_set(source, source_set, target, old_set, new_set)
    return is_changed


def restore_tracks(backup: LineageRows, target: LineageRows, start_us: int | None, end_us: int | None) -> int:
    """Restore the tracks that `target` has erased in the capture time range or never had, and return their count."""
    restored_count, target_sets = 0, target.read_valid_sets()
    selected = _to_media_interval(target.recording, start_us, end_us)
    for origin, backup_set in backup.table.read_sets([backup.lineage])[backup.lineage].items():
        old_set, new_set = target_sets.get(origin, TrackSet(origin)), backup_set
        if origin in target_sets:
            erased = _list_erased_intervals(old_set)
            entries = {*old_set.entries, *select_overlapping(backup_set.entries, clip_intervals(erased, selected))}
            new_set = old_set
            if len(entries) > len(old_set.entries):
                new_set = old_set.revise(entries, subtract_intervals(erased, [selected]))
        restored_count += len(new_set.entries) - len(old_set.entries)
        new_set = _combine_edits(backup, backup_set, target, old_set, new_set)
        _transfer_set(backup, backup_set, target, old_set, new_set)
    return restored_count


def _combine_edits(
    source: LineageRows, source_set: TrackSet, target: LineageRows, old_set: TrackSet, new_set: TrackSet
) -> TrackSet:
    """Return `new_set` with the splits and merges that it lacks of either archive, whichever revision is higher."""
    for other_set in (source_set, old_set):
        if edited_entries := list_unknown_edited_entries(new_set, other_set):
            copied_entries = {*new_set.entries, *edited_entries} & {*source_set.entries} - {*old_set.entries}
            target.overwrite_pieces(source, sorted(copied_entries))
            new_set = merge_edits(target.table, target.lineage, new_set, other_set)
            target.table.delete_pieces(target.lineage, copied_entries - {*new_set.entries})
    return new_set


def _transfer_set(
    source: LineageRows, source_set: TrackSet, target: LineageRows, old_set: TrackSet, new_set: TrackSet
) -> bool:
    """Replace `old_set` with `new_set`, taking pieces and predictions from `source`. Return whether any changed."""
    target.overwrite_pieces(source, sorted({*new_set.entries} & {*source_set.entries} - {*old_set.entries}))
    if new_set != old_set:
        target.write_set(new_set)
    shared_entries = {*source_set.entries} & {*old_set.entries} & {*new_set.entries}
    return bool(target.copy_predictions(source, sorted(shared_entries))) or new_set != old_set


def _list_erased_intervals(track_set: TrackSet) -> list[Interval]:
    """Return the media time whose pieces the user has deleted. An import is removed by emptying its set."""
    return list(track_set.erased) if track_set.entries or track_set.origin == OWN_ORIGIN else [_ALL_TIME]


def _to_media_interval(recording: Recording, start_us: int | None, end_us: int | None) -> Interval:
    origin_us = recording.ref.start_us
    return (
        _ALL_TIME[0] if start_us is None else start_us - origin_us,
        _ALL_TIME[1] if end_us is None else end_us - origin_us,
    )


def delete_tracks(
    catalog: Catalog,
    camera: str,
    start_us: int | None,
    end_us: int | None,
    *,
    dry_run_deletions: Mapping[RecordingRef, Sequence[Interval]] | None = None,
) -> int:
    """Delete the pieces of every origin that overlap deleted footage in the range, and return their count.

    With `dry_run_deletions`, only count them, as if that capture time had been deleted too.
    """
    deleted_count = 0
    for manifest, recording, sets in iter_recording_sets(catalog, camera, start_us, end_us):
        deleted = [*manifest.deleted, *(dry_run_deletions or {}).get(manifest.ref, ())]
        offsets = (_to_media_interval(recording, *interval) for interval in deleted)
        intervals = clip_intervals(offsets, _to_media_interval(recording, start_us, end_us))
        for track_set in sets.values():
            deleted_count += len(entries := select_overlapping(track_set.entries, intervals))
            if dry_run_deletions is None:
                LineageRows(catalog.tracks, recording).erase_pieces(track_set, entries, intervals)
    return deleted_count


def verify_tracks(rows: LineageRows) -> tuple[dict[str, TrackSet], list[DamageError]]:
    """Read every piece, crop and prediction of a recording, and return its valid sets and its errors."""
    errors: list[DamageError] = []
    sets = rows.table.read_sets([rows.lineage], errors.append)[rows.lineage]
    for origin, track_set in sets.items():
        if corrupt_pieces := list(rows.iter_corrupt_pieces(track_set.entries)):
            # The set may have been replaced during the check.
            current_entries = {*rows.read_valid_sets().get(origin, track_set).entries}
            errors += (error for entry, error in corrupt_pieces if entry in current_entries)
    return sets, errors


def repair_tracks(backup: LineageRows, target: LineageRows) -> Iterator[str]:
    """Repair the sets and pieces of `target` that are valid in `backup`, and yield the key of each row."""
    target_sets = target.read_valid_sets()
    for origin, backup_set in backup.read_valid_sets().items():
        yield from _repair_pieces(backup, target, target_sets.get(origin, backup_set).entries)
        if origin not in target_sets:
            target.write_set(backup_set)
            yield target.lineage


def _repair_pieces(backup: LineageRows, target: LineageRows, entries: Iterable[PieceEntry]) -> Iterator[str]:
    for entry, _ in list(target.iter_corrupt_pieces(entries)):
        # The next `classify` predicts it again, if the backup has no prediction either.
        target.delete_corrupt_prediction(entry)
        with suppress(DamageError):
            target.overwrite_pieces(backup, [entry])
            yield from list_piece_ids(target.lineage, [entry])
