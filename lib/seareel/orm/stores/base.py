"""The `Store` interface, which is limited to the few operations that HBase provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

from seareel.core.errors import DamageError, StoreError
from seareel.core.limits import MAX_CELL_BYTES

Table = str
"""A table name: lower-case letters, digits, `.` and `-`. In HBase, `_` separates it from the archive's name."""
Cells = dict[str, bytes]
CellAddress = tuple[Table, bytes, str]
"""A table, a key and a column."""

# These tables are created with the archive. Any other is created by its first put, and reads as empty until then.
BUILTIN_TABLES = ("archive", "cameras", "models", "recordings", "segments", "sources")


class CellSwap(NamedTuple):
    """The arguments of one compare-and-set. An `expected` of None requires the cell to be absent."""

    key: bytes
    column: str
    expected: bytes | None
    value: bytes


class ReadOnlyError(StoreError):
    """The current user can read the store but cannot write to it."""


class DiskFullError(ReadOnlyError):
    """A write failed for lack of disk space. Readers continue as they do on a read-only store."""


class StoreCorruptionError(StoreError, DamageError):
    """The store's own structure is corrupt, as opposed to a value in it."""


class Store(ABC):
    """Tables of rows in key order. A row holds one version of each cell, which is named `family:qualifier`.

    The `data` family holds large objects, and `property` holds everything else. In a `columns` argument, a family
    name alone selects all of its cells. A store is thread-safe and process-safe, and raises `StoreError` on failure.
    """

    load_error: StoreCorruptionError | None = None
    """Set if the store was opened without some of its rows, which reads then omit without an error."""

    @abstractmethod
    def put_all(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        """Write the cells of `rows`, each at most `MAX_CELL_BYTES` long. Each row is written atomically."""

    @abstractmethod
    def get_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        """Return the existing cells among `columns`, by key, for those of `keys` that have any."""

    @abstractmethod
    def scan(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], *, reverse: bool = False
    ) -> Iterator[tuple[bytes, Cells]]:
        """Lazily yield the rows with `start <= key < stop` that have any of `columns`, which must be `property` cells.

        The caller may write to the table between rows, and may stop early.
        """

    @abstractmethod
    def delete_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str] | None = None) -> None:
        """Delete `columns` of the rows with `keys`, or the whole rows if `columns` is None.

        Missing cells are ignored.
        """

    @abstractmethod
    def compare_and_set_all(self, table: Table, swaps: Sequence[CellSwap]) -> list[bool]:
        """Write each `property` cell that holds its expected value, and return which did. Each swap is atomic.

        If any result is True, those cells and every earlier write are durable.
        """

    @abstractmethod
    def list_tables(self) -> list[Table]:
        """Return the tables other than `BUILTIN_TABLES`. An empty table may be omitted."""

    @abstractmethod
    def drop_table(self, table: Table) -> None:
        """Delete `table` and its rows. It must not be one of `BUILTIN_TABLES`."""

    @abstractmethod
    def reclaim_space(self) -> None:
        """Return the space of deleted cells to the file system."""

    @abstractmethod
    def close(self) -> None: ...

    def refresh(self) -> None:  # noqa: B027
        """Make the writes of other clients visible. Only the store in S3 needs that."""

    def allow_reserve_space(
        self, list_discardable: Callable[[], Iterable[CellAddress]] = tuple
    ) -> AbstractContextManager[None]:
        """Wrap writes that end in `reclaim_space`. On a full disk, they may use space that other writes may not."""
        return nullcontext()

    def check_integrity(self) -> StoreCorruptionError | None:
        """Return the error that describes corruption of the store's own structure, or None. HBase checks itself."""
        return None

    def repair_corruption(self) -> str:
        """Repair what `check_integrity` found, and return a message for the user, or "" if there was nothing."""
        return ""

    def put(self, table: Table, key: bytes, cells: Mapping[str, bytes]) -> None:
        """Write `cells` to one row atomically."""
        self.put_all(table, {key: cells})

    def get(self, table: Table, key: bytes, columns: Sequence[str]) -> Cells:
        """Return the existing cells among `columns` of one row."""
        return self.get_all(table, [key], columns).get(key, {})

    def delete(self, table: Table, key: bytes, columns: Sequence[str] | None = None) -> None:
        """Delete `columns` of one row, or the whole row if `columns` is None."""
        self.delete_all(table, [key], columns)

    def compare_and_set(self, table: Table, key: bytes, column: str, expected: bytes | None, value: bytes) -> bool:
        """Write one cell if it holds `expected`, as `compare_and_set_all` does, and return whether it did."""
        return self.compare_and_set_all(table, [CellSwap(key, column, expected, value)])[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def validate_cell_sizes(cells: Mapping[str, bytes]) -> None:
    """Raise `ValueError` for a cell over `MAX_CELL_BYTES`, so that every store has the same limit as HBase."""
    for column, value in cells.items():
        if len(value) > MAX_CELL_BYTES:
            raise ValueError(f"{column} holds {len(value):,} bytes; a cell takes at most {MAX_CELL_BYTES:,}")
