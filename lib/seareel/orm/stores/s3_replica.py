"""A local replica of the rows of an archive in S3, with references in place of the values of `data` cells."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import msgspec

from seareel.orm.stores.base import CellAddress, Cells, Table
from seareel.orm.stores.s3_log import Change, DataReference, DeleteCells, DropTable, PutCells, RetirePack

_SCHEMA = """
CREATE TABLE cells (tbl TEXT, key BLOB, col TEXT, value BLOB, pack TEXT, size INTEGER, PRIMARY KEY (tbl, key, col))
    WITHOUT ROWID;
CREATE INDEX cells_by_pack ON cells (pack, size) WHERE pack IS NOT NULL;
"""
_REFERENCE_DECODER = msgspec.json.Decoder(DataReference)


class RowReplica:
    """The result of applying a log's changes. It is not thread-safe."""

    def __init__(self) -> None:
        # SQLite keeps a database with no name in a temporary file, which vanishes even if the process is killed.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.retired_packs: set[str] = set()

    def apply_changes(self, changes: Iterable[Change]) -> None:
        """Apply all of `changes`, or none if iterating them raises."""
        with self._db:
            for change in changes:
                match change:
                    case PutCells(table, key, values, references):
                        cells: list[tuple[object, ...]] = [(table, key, *cell, None, None) for cell in values.items()]
                        cells += (
                            (table, key, column, msgspec.json.encode(reference), reference.pack, reference.size)
                            for column, reference in references.items()
                        )
                        self._db.executemany("REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?)", cells)
                    case DeleteCells(table, key, columns):
                        condition, parameters = _build_column_condition(columns)
                        query = f"DELETE FROM cells WHERE tbl = ? AND key = ? AND {condition}"
                        self._db.execute(query, [table, key, *parameters])
                    case DropTable(table):
                        self._db.execute("DELETE FROM cells WHERE tbl = ?", [table])
                    case RetirePack(pack):
                        self.retired_packs.add(pack)

    def read_row(self, table: Table, key: bytes, columns: Sequence[str]) -> PutCells:
        condition, parameters = _build_column_condition(columns)
        query = f"SELECT col, value FROM cells WHERE tbl = ? AND key = ? AND {condition}"
        return _build_row(table, key, self._db.execute(query, [table, key, *parameters]))

    def read_page(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], reverse: bool, row_count: int
    ) -> dict[bytes, Cells]:
        """Return the `property` cells of the first `row_count` rows of the range."""
        condition, parameters = _build_column_condition(columns)
        query = (
            f"SELECT key, col, value FROM cells WHERE tbl = ? AND key >= ? {'' if stop is None else 'AND key < ?'} "
            f"AND pack IS NULL AND {condition} ORDER BY key {'DESC' if reverse else 'ASC'}"
        )
        page: dict[bytes, Cells] = {}
        for key, column, value in self._db.execute(
            query, [table, start, *([] if stop is None else [stop]), *parameters]
        ):
            if len(page) == row_count and key not in page:
                break
            page.setdefault(key, {})[column] = value
        return page

    def iter_rows(self) -> Iterator[PutCells]:
        cells = self._db.execute("SELECT tbl, key, col, value FROM cells ORDER BY tbl, key")
        for (table, key), row_cells in groupby(cells, lambda cell: cell[:2]):
            yield _build_row(table, key, (cell[2:] for cell in row_cells))

    def list_tables(self) -> list[Table]:
        names = [""]
        while name := self._db.execute("SELECT min(tbl) FROM cells WHERE tbl > ?", names[-1:]).fetchone()[0]:
            names.append(name)
        return names[1:]

    def count_live_bytes(self) -> dict[str, int]:
        """Return the referenced bytes of each pack that any cell refers to."""
        return dict(self._db.execute("SELECT pack, sum(size) FROM cells WHERE pack IS NOT NULL GROUP BY pack"))

    def list_references(self, pack: str) -> dict[CellAddress, DataReference]:
        cells = self._db.execute("SELECT tbl, key, col, value FROM cells WHERE pack = ?", [pack])
        return {(table, key, column): _REFERENCE_DECODER.decode(value) for table, key, column, value in cells}

    def close(self) -> None:
        self._db.close()


def _build_row(table: Table, key: bytes, cells: Iterable[tuple[str, bytes]]) -> PutCells:
    row = PutCells(table, key, {}, {})
    for column, value in cells:
        if column.startswith("data:"):
            row.references[column] = _REFERENCE_DECODER.decode(value)
        else:
            row.values[column] = value
    return row


def _build_column_condition(columns: Sequence[str]) -> tuple[str, list[str]]:
    """Return the SQL condition that selects `columns`, of which some may be whole families, and its parameters."""
    terms = ["col = ?" if ":" in column else "col GLOB ?" for column in columns]
    return f"({' OR '.join(terms) or 'FALSE'})", [column if ":" in column else f"{column}:*" for column in columns]
