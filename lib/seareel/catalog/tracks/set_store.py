"""Stores track sets, so that a change to those of several recordings is atomic on a store that has no transactions.

tracks      LINEAGE       each origin's set and, during such a change, an undo record with the set that it replaces
archive     undo/TOKEN    exists until that change commits. While it does, readers use the undo records.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.tracks.records import TrackSet
from seareel.orm.rows import DamagedRowError
from seareel.orm.stores import Cells, Store

TRACKS_TABLE = "tracks"
_SET_PREFIX, _UNDO_PREFIX = "property:set.", "property:undo."
_MARKER_PREFIX, _MARKER_COLUMN = b"undo/", "property:open"


class UndoRecord(msgspec.Struct, frozen=True):
    """The set, if any, that an origin had in a recording before the change `token`."""

    token: str = msgspec.field(name="token")
    previous: TrackSet | None = msgspec.field(name="previous")


class SetStore:
    """Reads and writes the committed sets of lineages."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def read_sets(
        self, lineages: Iterable[str], origin: str | None, on_corruption: Callable[[DamagedRowError], object] | None
    ) -> dict[str, dict[str, TrackSet]]:
        """Map each of `lineages` to its sets by origin: all, or that of `origin`.

        An error is passed to `on_corruption`, or raised.
        """
        sets_by_lineage: dict[str, dict[str, TrackSet]] = {lineage: {} for lineage in lineages}
        columns = ["property"] if origin is None else _get_columns(origin)
        for key, row in self._store.get_all(TRACKS_TABLE, [*map(str.encode, sets_by_lineage)], columns).items():
            for column in (column for column in row if column.startswith(_SET_PREFIX)):
                try:
                    if track_set := self._decode_committed_set(key, row, column):
                        sets_by_lineage[key.decode()][track_set.origin] = track_set
                except DamagedRowError as error:
                    if on_corruption is None:
                        raise
                    on_corruption(error)
        return sets_by_lineage

    def _decode_committed_set(self, key: bytes, row: Cells, column: str) -> TrackSet | None:
        if undo_cell := row.get(_UNDO_PREFIX + column.removeprefix(_SET_PREFIX)):
            undo = cells.decode_record(undo_cell, UndoRecord, key)
            if self._store.get("archive", _MARKER_PREFIX + undo.token.encode(), [_MARKER_COLUMN]):
                return undo.previous
        return cells.decode_record(row[column], TrackSet, key)

    def write_sets(
        self, changes: Iterable[tuple[str, TrackSet | None, TrackSet]], other_cells: Mapping[str, Cells]
    ) -> None:
        """Apply all (lineage, old set, new set) of `changes` or none. `other_cells` are written too, by lineage."""
        rows = {lineage.encode(): dict(row) for lineage, row in other_cells.items()}
        token, undo_columns = secrets.token_hex(8) if len(rows) > 1 else "", set[str]()
        for lineage, old_set, new_set in changes:
            set_column, undo_column = _get_columns(new_set.origin)
            rows[lineage.encode()][set_column] = cells.encode_with_checksum(new_set)
            if token:
                rows[lineage.encode()][undo_column] = cells.encode_with_checksum(UndoRecord(token, old_set))
            undo_columns.add(undo_column)
        if token:
            self._store.put("archive", _MARKER_PREFIX + token.encode(), {_MARKER_COLUMN: b"true"})
        self._store.put_all(TRACKS_TABLE, rows)
        if token:
            self._store.delete("archive", _MARKER_PREFIX + token.encode())
        # A change to one row also removes the undo record that a failed change has left in it.
        self._store.delete_all(TRACKS_TABLE, list(rows), sorted(undo_columns))


def _get_columns(origin: str) -> list[str]:
    """Return the columns of the origin's set and of its undo record."""
    return [prefix + keys.compute_short_hash(origin.encode()) for prefix in (_SET_PREFIX, _UNDO_PREFIX)]
