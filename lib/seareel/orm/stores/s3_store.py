"""The store for backups in S3.

Every write uploads its large values as a pack, and then creates the next entry of a log, which is the only commit
point. A crash therefore leaves at most an unreferenced pack, which `reclaim_space` deletes. Reads use a local replica
of the rows, so they see the writes of other clients only after `refresh` or a write.
"""

import io
import re
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from seareel.core.batching import iter_bounded_batches
from seareel.core.errors import DamageError, InputError, NoArchiveError, StoreError
from seareel.core.files.filesystems import open_filesystem, translate_os_errors
from seareel.orm.stores.base import (
    BUILTIN_TABLES,
    CellAddress,
    Cells,
    CellSwap,
    ReadOnlyError,
    Store,
    StoreCorruptionError,
    Table,
    validate_cell_sizes,
)
from seareel.orm.stores.s3_log import (
    Change,
    ChangeLog,
    DataReference,
    DeleteCells,
    DropTable,
    PutCells,
    RetirePack,
    iter_changes,
)
from seareel.orm.stores.s3_packs import DataPacks
from seareel.orm.stores.s3_replica import RowReplica

_MAX_PAGE_ROWS = 500
_MAX_PACK_BYTES = 64 << 20
_SNAPSHOT_INTERVAL_ENTRIES = 1000
_REPACK_BELOW_LIVE_FRACTION = 0.75

type _References = dict[CellAddress, DataReference]


class S3Store(Store):
    """The `Store` implementation for `s3://BUCKET/PREFIX`."""

    def __init__(self, url: str, *, create: bool) -> None:
        if not re.fullmatch(r"s3://[\w.-]+(/.*)?", url):
            raise InputError("s3://: write s3://BUCKET/PREFIX, and give the keys as the AWS command line takes them")
        self._url, self._lock = url, threading.RLock()
        self._entry_number = self._snapshot_number = 0
        with self._translate_errors():
            file_system, prefix = open_filesystem(url)
            self._log, self._packs = ChangeLog(file_system, prefix), DataPacks(file_system, prefix)
            self._replica = RowReplica()
            self._load_replica()
            if create and not self._entry_number:
                with self._translate_permission_error():
                    self._log.create_log()
                self.refresh()
        if not self._entry_number:
            self.close()
            raise NoArchiveError(f"{url}: there is no archive here; check the bucket and the prefix")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_os_errors(self._url):
                yield
        except sqlite3.Error as error:
            raise StoreError(f"{self._url}: its rows cannot be cached ({error}); free space in $TMPDIR") from error

    def _load_replica(self) -> None:
        for number in self._log.list_numbers("snapshots")[-1:]:
            # The log has the same changes.
            with suppress(DamageError, FileNotFoundError):
                self._replica.apply_changes(self._log.iter_snapshot_changes(number))
                self._entry_number = self._snapshot_number = number
        last_number = max(self._log.list_numbers("log"), default=0)
        for content in self._log.iter_entries(range(self._entry_number + 1, last_number + 1)):
            self._apply_entry(content)

    def _apply_entry(self, content: bytes) -> None:
        """Apply the next entry. A corrupt one is skipped, so that the rest of the archive can be read."""
        try:
            self._replica.apply_changes(iter_changes(io.BytesIO(content)))
        except DamageError as error:
            self.load_error = StoreCorruptionError(
                f"{self._url}: its log entry {self._entry_number + 1} {error}, so rows may be missing; "
                "recover that object, or make a new copy under another prefix"
            )
        self._entry_number += 1

    def refresh(self) -> None:
        with self._lock, self._translate_errors():
            while (content := self._log.read_entry(self._entry_number + 1)) is not None:
                self._apply_entry(content)

    def _commit_changes(self, build_changes: Callable[[], Sequence[Change]]) -> None:
        """Append the result of `build_changes`, which is called again whenever another writer has been first."""
        with self._lock, self._translate_errors():
            while changes := build_changes():
                if self.load_error:
                    raise self.load_error
                with self._translate_permission_error():
                    is_appended = self._log.append_entry(self._entry_number + 1, changes)
                if is_appended:
                    self._replica.apply_changes(changes)
                    self._entry_number += 1
                    return
                self.refresh()

    @contextmanager
    def _translate_permission_error(self) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise ReadOnlyError(f"{self._url}: it can only be read ({error}); check the permissions") from error

    def _commit_with_pack(
        self, values: Mapping[CellAddress, bytes], build_changes: Callable[[_References], Sequence[Change]]
    ) -> None:
        """Upload `values`, and commit the changes that `build_changes` makes of their references."""

        def upload_pack() -> _References:
            with self._translate_errors(), self._translate_permission_error():
                return self._packs.write_pack(values)

        references = upload_pack()

        def build_with_live_pack() -> Sequence[Change]:
            nonlocal references
            # To `reclaim_space`, a pack that is not yet committed looks like one that a crash has left.
            if any(reference.pack in self._replica.retired_packs for reference in references.values()):
                references = upload_pack()
            return build_changes(references)

        self._commit_changes(build_with_live_pack)

    def put_all(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        for cells in rows.values():
            validate_cell_sizes(cells)
        for keys in iter_bounded_batches(rows, lambda key: sum(map(len, rows[key].values())), None, _MAX_PACK_BYTES):
            self._put_batch(table, {key: rows[key] for key in keys})

    def _put_batch(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        def build_changes(references: _References) -> list[PutCells]:
            changes = {key: PutCells(table, key, dict(cells), {}) for key, cells in rows.items() if cells}
            for (_, key, column), reference in references.items():
                del changes[key].values[column]
                changes[key].references[column] = reference
            return list(changes.values())

        cells = (((table, key, column), value) for key, row in rows.items() for column, value in row.items())
        self._commit_with_pack(
            {address: value for address, value in cells if address[2].startswith("data:")}, build_changes
        )

    def get_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        while True:
            entry_number = self._entry_number
            try:
                return self._read_rows(table, keys, columns)
            except DamageError:
                # Another client may have moved the values to a new pack.
                self.refresh()
                if self._entry_number == entry_number:
                    raise

    def _read_rows(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        with self._translate_errors():
            with self._lock:
                rows = [self._replica.read_row(table, key, columns) for key in keys]
            cells_by_key = {row.key: row.values for row in rows if row.values or row.references}
            references = {(table, row.key, column): value for row in rows for column, value in row.references.items()}
            for (_, key, column), value in self._packs.read_values(references).items():
                cells_by_key[key][column] = value
        return cells_by_key

    def scan(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], *, reverse: bool = False
    ) -> Iterator[tuple[bytes, Cells]]:
        # Pages grow, since many scans need only one row.
        page_size = 4
        while True:
            with self._lock, self._translate_errors():
                page = self._replica.read_page(table, start, stop, columns, reverse, page_size)
            yield from page.items()
            if len(page) < page_size:
                return
            last_key = next(reversed(page))
            start, stop = (start, last_key) if reverse else (last_key + b"\0", stop)
            page_size = min(page_size * 4, _MAX_PAGE_ROWS)

    def delete_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str] | None = None) -> None:
        selected_columns = ("property", "data") if columns is None else tuple(columns)
        self._commit_changes(lambda: [DeleteCells(table, key, selected_columns) for key in keys if selected_columns])

    def compare_and_set_all(self, table: Table, swaps: Sequence[CellSwap]) -> list[bool]:
        results: list[bool] = []

        def build_changes() -> list[PutCells]:
            results.clear()
            written: dict[tuple[bytes, str], bytes] = {}
            for key, column, expected, value in swaps:
                validate_cell_sizes({column: value})
                stored = self._replica.read_row(table, key, [column]).values.get(column)
                results.append(written.get((key, column), stored) == expected)
                if results[-1]:
                    written[key, column] = value
            return [PutCells(table, key, {column: value}, {}) for (key, column), value in written.items()]

        self._commit_changes(build_changes)
        return results

    def list_tables(self) -> list[Table]:
        with self._lock, self._translate_errors():
            return [table for table in self._replica.list_tables() if table not in BUILTIN_TABLES]

    def drop_table(self, table: Table) -> None:
        self._commit_changes(lambda: [DropTable(table)])

    def reclaim_space(self) -> None:
        """Rewrite the packs with enough unreferenced data, delete those that are unused, and take a snapshot if due."""
        with self._lock, self._translate_errors():
            sizes = self._packs.list_sizes()
            self.refresh()
            for pack, live_bytes in self._replica.count_live_bytes().items():
                if live_bytes < sizes.get(pack, 0) * _REPACK_BELOW_LIVE_FRACTION:
                    # `verify` reports a corrupt pack.
                    with suppress(DamageError):
                        self._rewrite_pack(pack)
            self._commit_changes(lambda: [*map(RetirePack, sizes.keys() - self._replica.count_live_bytes().keys())])
            for pack in sizes.keys() & self._replica.retired_packs:
                self._packs.delete_pack(pack)
            if self._entry_number - self._snapshot_number >= _SNAPSHOT_INTERVAL_ENTRIES and not self.load_error:
                self._log.replace_snapshots(self._entry_number, self._replica.iter_rows())
                self._snapshot_number = self._entry_number

    def _rewrite_pack(self, pack: str) -> None:
        def build_changes(references: _References) -> list[PutCells]:
            # A cell that has been deleted or overwritten meanwhile no longer refers to `pack`.
            addresses = self._replica.list_references(pack)
            return [
                PutCells(table, key, {}, {column: references[table, key, column]}) for table, key, column in addresses
            ]

        self._commit_with_pack(self._packs.read_values(self._replica.list_references(pack)), build_changes)

    def check_integrity(self) -> StoreCorruptionError | None:
        return self.load_error

    def close(self) -> None:
        with self._lock:
            self._replica.close()
