"""Copies and restores labels and firings, each at the camera and time that its footage has after any correction.

A row is written at its destination before its footage arrives, and removed from its origin after the footage has left.
In between it must not be moved again, although it may overlap the footage at the origin.

Labels are split and shifted by the functions of `catalog.labels.moves`, but cannot use its `LabelJournal`, which
commits all of its moves at once when the last recording has moved. A copy may end with recordings that have not
moved, because they are corrupt or not selected, and the source may move them again before the next copy. So each row
has its own `PendingMove`, which names the recording that the row follows.
"""

from collections.abc import Iterator
from itertools import batched

from seareel.catalog.catalog import Catalog
from seareel.catalog.copy_state import PendingMove, delete_pending_moves, read_pending_moves, write_pending_moves
from seareel.catalog.labels.history import Action, RetiredLabels
from seareel.catalog.labels.moves import iter_unfinished_label_moves, save_missing_rows
from seareel.catalog.labels.rows import Label
from seareel.catalog.live_rows import Firing
from seareel.catalog.records import Destination, RecordingRef
from seareel.core.intervals import overlaps_any
from seareel.maintenance.backup.corrections import (
    Corrections,
    RecordingIndex,
)
from seareel.maintenance.selection import Selection
from seareel.orm.table_copy import TableCopier

_BATCH_ROWS = 1000


def scan_destinations[Row: (Label, Firing)](
    row_type: type[Row], stale: Catalog, corrected: RecordingIndex, corrections: Corrections
) -> Iterator[tuple[Row, list[tuple[Row, RecordingRef | None]]]]:
    """Yield each row of `stale` that `corrected` lacks, with the result of `Corrections.find_destinations`."""
    pending = read_pending_moves(stale, row_type.__table__)
    rows = (row for row in stale.db.scan_with_damage(row_type) if isinstance(row, row_type))
    for batch in batched(rows, _BATCH_ROWS, strict=False):
        shared = corrected.catalog.db.get_sound(row_type, [row.key for row in batch])
        for row in (row for row in batch if row.key not in shared):
            if (move := pending.get(row.key)) and move.recording:
                if successor := corrected.find_successor(move.recording, ""):
                    yield row, [(row.with_destination(Destination.from_refs(move.recording, successor)), successor)]
                else:
                    yield row, [(row, None)]
            else:
                yield row, corrections.find_destinations(row) if corrections.may_affect(row.camera) else [(row, None)]


class AnnotationCopier[Row: (Label, Firing)]:
    """Copies labels or firings. Call `write_rows` before footage is copied, and `delete_rows` after."""

    def __init__(
        self,
        row_type: type[Row],
        source: RecordingIndex,
        target: RecordingIndex,
        tables: TableCopier,
        selection: Selection,
    ) -> None:
        self._row_type: type[Row] = row_type
        self._tables, self._selection = tables, selection
        self._source, self._target = source, target
        self._incoming_keys: set[str] = set()
        self._written_keys: set[str] = set()
        self._unfinished_keys: set[str] = set()
        self.removed_keys: set[str] = set()
        """The rows of the target that this source has copied to it and has since removed."""

    def write_rows(self, source_corrections: Corrections, target_corrections: Corrections, *, mirror: bool) -> None:
        """Write the source's rows to the target, and move the target's rows that the source has corrected."""
        row_type, table, target = self._row_type, self._row_type.__table__, self._target.catalog
        displaced: dict[str, tuple[Row, list[Row]]] = {}
        for row, destinations in scan_destinations(row_type, self._source.catalog, self._target, target_corrections):
            if any(moved_row.key != row.key for moved_row, _ in destinations):
                displaced[row.key] = row, [moved_row for moved_row, _ in destinations]
                self._incoming_keys.update(moved_row.key for moved_row, _ in destinations)
        self._find_removed_keys()
        self._move_target_rows(source_corrections, self.removed_keys if mirror else set())
        if not mirror:
            self._find_removed_keys()
        keys = self._tables.scan_source_keys(table)
        if not self._selection.is_all:
            keys = map(str.encode, self._selection.get_annotation_keys(self._source.catalog)[table])
        # A label that either archive has removed or corrected does not spread from an archive that still has it.
        retired_keys = self._list_retired_keys(self._source.catalog, "replaced", "removed")
        skipped_keys = retired_keys | displaced.keys()
        self._tables.copy_rows(table, (key for key in keys if key.decode() not in skipped_keys), overwrite=mirror)
        selected = (rows for row, rows in displaced.values() if self._selection.includes(row.camera, row.interval))
        incoming = [moved_row for rows in selected for moved_row in rows]
        if incoming and row_type is Label:
            retired = RetiredLabels(target, [self._source.catalog, target])
            incoming = [row for row in incoming if not (isinstance(row, Label) and retired.get_action(row))]
        self._tables.changed_count += save_missing_rows(target.db, row_type, incoming)

    def _list_retired_keys(self, catalog: Catalog, *actions: Action) -> set[str]:
        """Return the keys of the labels that `catalog` has, although either archive has logged one of `actions`."""
        if self._row_type is not Label:
            return set()
        return RetiredLabels(catalog, [self._source.catalog, self._target.catalog]).list_stored_keys(catalog, actions)

    def _find_removed_keys(self) -> None:
        keys = {key.decode() for key in self._tables.scan_removed_keys(self._row_type.__table__)} - self._incoming_keys
        rows = self._target.catalog.db.get_sound(self._row_type, keys)
        self.removed_keys = {key for key, row in rows.items() if self._selection.includes(row.camera, row.interval)}

    def _move_target_rows(self, corrections: Corrections, excluded_keys: set[str]) -> None:
        row_type, table, target = self._row_type, self._row_type.__table__, self._target.catalog
        pending = read_pending_moves(target, row_type.__table__)
        moves: dict[str, PendingMove] = {}
        rows, original_keys = [], {}

        def add_move(key: str, recording: RecordingRef | None, obsolete_keys: set[str]) -> None:
            for earlier in filter(None, (moves.get(key), pending.get(key))):
                obsolete_keys.update(earlier.obsolete_keys)
            moves[key] = PendingMove(recording, tuple(sorted(obsolete_keys)))

        # During a correction the source has each label at both positions, and later deletes the original.
        for move in iter_unfinished_label_moves(self._source.catalog) if row_type is Label else ():
            for label in move.build_moved_labels():
                add_move(label.key, None, {move.original.key})
                self._unfinished_keys.add(label.key)
        # A new row of the source may overlap a recording that has yet to move, and must not follow that one.
        for ref in corrections.successors:
            old_range = Selection(ref.camera, ref.start_us, self._target.ends_us[ref])
            keys = old_range.get_annotation_keys(self._source.catalog)[table]
            for key, row in self._source.catalog.db.get_sound(row_type, keys).items():
                refs = self._source.list_overlapping(row.camera, row.interval)
                if refs and not target.db.get_sound(row_type, [key]):
                    add_move(key, refs[0], set())
        for row, destinations in scan_destinations(row_type, target, self._source, corrections):
            if row.key in excluded_keys or row.key in self._incoming_keys:
                continue
            keeps_original = any(candidate.key == row.key for candidate, _ in destinations)
            for new, recording in (candidate for candidate in destinations if candidate[0].key != row.key):
                is_recording_selected = recording and self._selection.includes(
                    recording.camera, (recording.start_us, self._source.ends_us[recording])
                )
                if not (is_recording_selected or self._selection.includes(new.camera, new.interval)):
                    continue
                add_move(new.key, recording, set() if keeps_original else {row.key})
                self._written_keys.add(new.key)
                source_row = self._source.catalog.db.get_sound(row_type, [new.key]).get(new.key)
                rows.append(source_row or new)
                if not source_row:
                    original_keys[new.key] = row.key
        write_pending_moves(target, table, moves, original_keys)
        self._tables.changed_count += save_missing_rows(target.db, row_type, rows)

    def delete_rows(self, unmoved: list[tuple[RecordingRef, int]], *, mirror: bool) -> int:
        """Delete the rows that have moved or been corrected, and with `mirror` all of `removed_keys`.

        Return how many of `removed_keys` stay.
        `unmoved` are the recordings, each with its end, that the source has moved and the target still has.
        """
        row_type, target = self._row_type, self._target.catalog
        pending = read_pending_moves(target, row_type.__table__)
        # A destination is still in use, unless its recording has moved again.
        destinations = self._written_keys | {
            key for key, move in pending.items() if move.recording in self._source.ends_us
        }
        keys = {key for move in pending.values() for key in move.obsolete_keys} - destinations - self._incoming_keys
        keys |= self.removed_keys if mirror else set()
        corrected = target.db.get_sound(row_type, self._list_retired_keys(target, "replaced"))
        keys |= {key for key, row in corrected.items() if self._selection.includes(row.camera, row.interval)}
        keys -= self._source.catalog.db.get_sound(row_type, keys).keys()
        blocked_keys = {
            key
            for key, row in target.db.get_sound(row_type, keys | pending.keys()).items()
            for ref, end_us in unmoved
            if row.camera == ref.camera and overlaps_any(row.interval, [(ref.start_us, end_us)])
        }
        self._tables.delete_rows(row_type.__table__, (key.encode() for key in keys - blocked_keys))
        finished = [key for key, move in pending.items() if blocked_keys.isdisjoint(move.obsolete_keys)]
        delete_pending_moves(target, row_type.__table__, set(finished) - blocked_keys - self._unfinished_keys)
        return len(self.removed_keys - keys)
