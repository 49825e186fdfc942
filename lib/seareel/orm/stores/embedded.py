"""The store for a single machine: one SQLite file in the archive's directory."""

import errno
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import batched
from pathlib import Path

from seareel.core.errors import InputError, NoArchiveError, StoreError
from seareel.core.files.paths import DATABASE_NAME, find_owning_archive
from seareel.orm.stores.base import (
    BUILTIN_TABLES,
    CellAddress,
    Cells,
    CellSwap,
    DiskFullError,
    ReadOnlyError,
    Store,
    StoreCorruptionError,
    Table,
    validate_cell_sizes,
)
from seareel.orm.stores.embedded_holes import punch_discardable_cells
from seareel.orm.stores.embedded_host_lock import acquire_host_lock
from seareel.orm.stores.embedded_repair import copy_readable_cells, has_schema, restore_first_page
from seareel.orm.stores.embedded_space import READ_ONLY_QUERY, DiskReserve, is_disk_full

_REPAIR_MARKER_NAME = "needs-repair"
# The SQL statements are fixed, so a generic error also indicates a corrupt schema or value.
_CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG)
# One flipped bit can change a value's type.
_CELL_COLUMNS_SQL = "CAST(key AS BLOB), CAST(col AS BLOB), ifnull(CAST(value AS BLOB), x'')"
_BUSY_TIMEOUT_SECONDS = 600
_MAX_BATCH_ROWS = 500
_RECLAIM_PAGES = 256
_MIN_FREE_BYTES = 64 << 20
_MAX_WAL_BYTES = 32 << 20
_LOW_SPACE_BYTES = 1 << 30
_RELEASE_STEP_BYTES = 32 << 10
# An upper estimate of the log that deleting one row, or moving one page, takes: eight pages.
_WAL_BYTES_PER_ITEM = 64 << 10
# Set only within `allow_reserve_space`.
_list_discardable: ContextVar[Callable[[], Iterable[CellAddress]] | None] = ContextVar("discardable", default=None)

# Each family has a table, so that listing rows never reads video pages.
_SCHEMA = """
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS property (tbl TEXT, key BLOB, col TEXT, value BLOB, PRIMARY KEY (tbl, key, col))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS data (tbl TEXT, key BLOB, col TEXT, value BLOB, UNIQUE (tbl, key, col));
COMMIT;
"""
_FAMILIES = ("property", "data")
_KeyRange = tuple[bytes, bytes | None]


class EmbeddedStore(Store):
    """The `Store` implementation for SQLite. Threads share one connection under a lock."""

    def __init__(self, directory: Path, *, create: bool) -> None:
        self._directory = directory
        self._lock = threading.RLock()
        self._immutable_signature: tuple[int, int] | None = None
        self._reserve = DiskReserve(directory)
        self._is_read_only_for_space = self._has_written = self._has_stored_data = False
        if create and (owner := find_owning_archive(directory)):
            raise InputError(f"{directory}: this path is part of the archive {owner}; name another directory")
        if not create and not (directory / DATABASE_NAME).is_file():
            raise NoArchiveError(f"{directory}: there is no archive here; name one with --archive, or ingest first")
        # A corrupt file still opens, so that it can be verified and repaired. Other operations raise when called.
        with suppress(StoreCorruptionError), self._lock_and_translate_errors():
            directory.mkdir(parents=True, exist_ok=True)
            self._host_lock = acquire_host_lock(directory)
            self._open_database()

    def _open_database(self) -> None:
        """Open the connection.

        Fall back to an immutable or read-only one if the directory is read-only or the disk is full.
        """
        self._immutable_signature = self._get_immutable_signature()
        self._is_read_only_for_space = False
        try:
            self._open_connection("immutable=1" if self._immutable_signature else "")
        except sqlite3.Error as error:
            if not is_disk_full(error) or not Path(self._directory, f"{DATABASE_NAME}-shm").exists():
                raise
            self._db.close()
            self._is_read_only_for_space = True
            try:
                self._open_connection(READ_ONLY_QUERY)
            except sqlite3.Error:
                raise error from None

    def _open_connection(self, uri_query: str) -> None:
        uri = f"{(self._directory / DATABASE_NAME).absolute().as_uri()}?{uri_query}"
        self._db = sqlite3.connect(
            uri, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        self._create_tables()
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA secure_delete = OFF")
        self._db.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")

    def _get_immutable_signature(self) -> tuple[int, int] | None:
        """Return the file's (mtime, size) if SQLite can neither find nor create its write-ahead log, else None.

        The file must then be opened as immutable, and reopened whenever this signature changes.
        """
        database_path = self._directory / DATABASE_NAME
        if os.access(self._directory, os.W_OK) or not database_path.exists() or Path(f"{database_path}-wal").exists():
            return None
        return database_path.stat().st_mtime_ns, database_path.stat().st_size

    def _create_tables(self) -> None:
        # SQLite does not wait for the lock that entering WAL mode needs, so two first ingests can collide here.
        deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
        while not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'data'").fetchone():
            try:
                self._db.executescript(_SCHEMA)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        """Lock the connection, reopen a changed immutable file, and convert SQLite and OS errors to `StoreError`."""
        with self._lock:
            try:
                if self._immutable_signature and self._immutable_signature != self._get_immutable_signature():
                    self._db.close()
                    self._open_database()
                yield
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code == sqlite3.SQLITE_READONLY:
                    raise ReadOnlyError(f"{self._directory}: it can only be read; check its permissions") from error
                if (
                    code in _CORRUPTION_ERROR_CODES
                    or isinstance(error, UnicodeDecodeError)
                    or "decode to UTF-8" in str(error)
                ):
                    raise self._record_corruption(error) from error
                remedy = "check its free space and permissions, then run again"
                error_type = DiskFullError if is_disk_full(error) else StoreError
                raise error_type(f"{self._directory}: {getattr(error, 'strerror', None) or error}; {remedy}") from error

    def _record_corruption(self, cause: object) -> StoreCorruptionError:
        """Create the repair marker file, and return the error to raise for `cause`."""
        with suppress(OSError):
            (self._directory / _REPAIR_MARKER_NAME).touch()
        summary = " ".join(str(cause).replace("; ", ", ").split())[:120]
        return StoreCorruptionError(f"{self._directory}: its file is damaged ({summary}); run `seareel verify`")

    @contextmanager
    def _write_transaction(self) -> Iterator[None]:
        with self._lock_and_translate_errors():
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def _run_write[ResultT](self, write: Callable[[], ResultT]) -> ResultT:
        """Call `write`, which must be atomic. On a full disk, repeat it for as long as more space can be found."""
        with self._lock:
            release_bytes = 0
            while True:
                try:
                    with self._lock_and_translate_errors():
                        self._ensure_writable()
                        result = write()
                    self._has_written = True
                    return result
                except DiskFullError:
                    if not _list_discardable.get() or (release_bytes and not self._release_space(release_bytes)):
                        raise
                release_bytes += _RELEASE_STEP_BYTES // 4 if release_bytes else _RELEASE_STEP_BYTES
                # The next transaction then overwrites the log from its start, in blocks that are already allocated.
                with suppress(DiskFullError), self._lock_and_translate_errors():
                    self._ensure_writable()
                    self._db.execute("PRAGMA wal_checkpoint(RESTART)")

    def _release_space(self, byte_count: int) -> bool:
        if self._reserve.release_space(byte_count):
            return True
        # Not every file system has holes, and not every build of SQLite has `dbstat`.
        with suppress(OSError, sqlite3.OperationalError):
            cells = list((_list_discardable.get() or tuple)())
            return punch_discardable_cells(self._db, self._directory / DATABASE_NAME, cells)
        return False

    def _ensure_writable(self) -> None:
        if self._is_read_only_for_space:
            self._db.close()
            self._open_database()
        if self._is_read_only_for_space:
            raise OSError(errno.ENOSPC, "its disk is full")

    def _run_transaction[ResultT](self, write: Callable[[], ResultT]) -> ResultT:
        def write_in_transaction() -> ResultT:
            with self._write_transaction():
                return write()

        return self._run_write(write_in_transaction)

    def _limit_batch_size(self, max_size: int) -> int:
        """Return how many rows or pages, up to `max_size`, one transaction's log has disk space for."""
        with self._lock_and_translate_errors():
            return max(1, min(max_size, shutil.disk_usage(self._directory).free // _WAL_BYTES_PER_ITEM))

    @contextmanager
    def allow_reserve_space(self, list_discardable: Callable[[], Iterable[CellAddress]] = tuple) -> Iterator[None]:
        token = _list_discardable.set(list_discardable)
        try:
            yield
        finally:
            _list_discardable.reset(token)
            self._reserve.restore_space()

    def _write_cells(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        values_by_family: dict[str, list[tuple[Table, bytes, str, bytes]]] = {}
        for key, cells in rows.items():
            validate_cell_sizes(cells)
            for column, value in cells.items():
                values_by_family.setdefault(_get_family(column), []).append((table, key, column, value))
        for family, values in values_by_family.items():
            self._db.executemany(f"REPLACE INTO {family} VALUES (?, ?, ?, ?)", values)

    def put_all(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        large_values = (
            value for cells in rows.values() for column, value in cells.items() if column.startswith("data:")
        )
        if incoming_bytes := sum(map(len, large_values)):
            self._require_free_space(incoming_bytes)
        self._run_transaction(partial(self._write_cells, table, rows))
        if incoming_bytes:
            self._checkpoint_if_space_is_low()

    def _checkpoint_if_space_is_low(self) -> None:
        """Move the log's content to the database file if free space is low.

        If the disk filled while the log held video, the log could be neither applied nor reused for a deletion.
        """
        with suppress(DiskFullError), self._lock_and_translate_errors():
            if shutil.disk_usage(self._directory).free < _LOW_SPACE_BYTES:
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _require_free_space(self, incoming_bytes: int) -> None:
        """Raise if writing `incoming_bytes` would nearly fill the disk, because even a delete needs space."""
        with self._lock_and_translate_errors():
            self._ensure_writable()
            if not self._has_stored_data:
                self._has_stored_data = True
                self._reserve.restore_space()
            disk = shutil.disk_usage(self._directory)
            # Bytes go to the log first, and then again to the file.
            required_bytes = 2 * incoming_bytes + min(_MIN_FREE_BYTES, disk.total // 10)
            if disk.free < required_bytes + 2 * _MAX_WAL_BYTES:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                if shutil.disk_usage(self._directory).free < required_bytes:
                    raise OSError(errno.ENOSPC, "its disk is full")

    def get_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        cells_by_key: dict[bytes, Cells] = {}
        for key_batch in batched(keys if columns else (), _MAX_BATCH_ROWS, strict=False):
            # One statement, so that both families are read from one snapshot.
            clauses = _build_cell_clauses(table, key_batch, columns)
            query = " UNION ALL ".join(f"SELECT {_CELL_COLUMNS_SQL} {where}" for where, _ in clauses)
            parameters = [parameter for _, values in clauses for parameter in values]
            with self._lock_and_translate_errors():
                for key, column, value in self._db.execute(query, parameters):
                    cells_by_key.setdefault(key, {})[column.decode("utf-8", "replace")] = value
        return cells_by_key

    def scan(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], *, reverse: bool = False
    ) -> Iterator[tuple[bytes, Cells]]:
        # Pages grow, since many scans need only one row. No cursor stays open between rows.
        page_size, full_range = 4, (start, stop)
        while True:
            page = self._read_page(table, start, stop, columns, reverse, page_size)
            yield from page.items()
            if page:
                last_key = next(reversed(page))
                start, stop = (start, last_key) if reverse else (last_key + b"\0", stop)
            if len(page) < page_size and self._is_scan_complete(table, full_range, columns, reverse, (start, stop)):
                return
            page_size = min(page_size * 4, _MAX_BATCH_ROWS)

    def _is_scan_complete(
        self, table: Table, full_range: _KeyRange, columns: Sequence[str], reverse: bool, remaining_range: _KeyRange
    ) -> bool:
        """Return whether a scan has reached its last key, by reading `full_range` from the opposite end.

        One corrupt key can end a scan early without an error. Raise `StoreCorruptionError` if that has happened.
        """

        def is_last_key_unread() -> bool:
            last_page = self._read_page(table, *full_range, columns, not reverse, 1)
            return any(
                remaining_range[0] <= key and (remaining_range[1] is None or key < remaining_range[1])
                for key in last_page
            )

        if not is_last_key_unread():
            return True
        # The key may have just been written, so check both directions again in one snapshot.
        with self._lock_and_translate_errors():
            self._db.execute("SAVEPOINT scan")
            try:
                if is_last_key_unread() and not self._read_page(table, *remaining_range, columns, reverse, 1):
                    raise self._record_corruption("its keys are out of order")
            finally:
                self._db.execute("RELEASE scan")
        return False

    def _read_page(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], reverse: bool, page_size: int
    ) -> dict[bytes, Cells]:
        """Return the first `page_size` rows of the range.

        Raise `StoreCorruptionError` if their keys are out of order.
        """
        query = f"SELECT {_CELL_COLUMNS_SQL} FROM property WHERE tbl = ? AND key >= ?"
        values: list[object] = [table, start]
        if stop is not None:
            query += " AND key < ?"
            values.append(stop)
        if "property" not in columns:
            query += f" AND col IN ({_format_placeholders(columns)})"
            values += columns
        page: dict[bytes, Cells] = {}
        with self._lock_and_translate_errors():
            cursor = self._db.execute(f"{query} ORDER BY key {'DESC' if reverse else 'ASC'}", values)
            for key, column, value in cursor:
                if len(page) == page_size and key not in page:
                    break
                page.setdefault(key, {})[column.decode("utf-8", "replace")] = value
            cursor.close()
        ordered_keys = [start, *(reversed(page) if reverse else page)]
        if (
            None in page
            or ordered_keys != sorted(ordered_keys)
            or (page and stop is not None and ordered_keys[-1] >= stop)
        ):
            raise self._record_corruption("its keys are out of order")
        return page

    def delete_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str] | None = None) -> None:
        def delete_rows(batch: Sequence[bytes]) -> None:
            for where, values in _build_cell_clauses(table, batch, _FAMILIES if columns is None else columns):
                self._db.execute(f"DELETE {where}", values)

        start = 0
        while start < len(keys):
            stop = start + self._limit_batch_size(_MAX_BATCH_ROWS)
            self._run_transaction(partial(delete_rows, keys[start:stop]))
            start = stop

    def compare_and_set_all(self, table: Table, swaps: Sequence[CellSwap]) -> list[bool]:
        def write_if_unchanged(key: bytes, column: str, expected: bytes | None, value: bytes) -> bool:
            if matches := self.get(table, key, [column]).get(column) == expected:
                self._write_cells(table, {key: {column: value}})
            return matches

        def write_durably() -> list[bool]:
            # The log is written in order, so flushing this commit flushes every write before it.
            self._db.execute("PRAGMA synchronous = FULL")
            try:
                with self._write_transaction():
                    return [write_if_unchanged(*swap) for swap in swaps]
            finally:
                self._db.execute("PRAGMA synchronous = NORMAL")

        return self._run_write(write_durably)

    def list_tables(self) -> list[Table]:
        names = [""]
        with self._lock_and_translate_errors():
            while name := self._db.execute("SELECT min(tbl) FROM property WHERE tbl > ?", names[-1:]).fetchone()[0]:
                names.append(name)
        return [name for name in names[1:] if name not in BUILTIN_TABLES]

    def drop_table(self, table: Table) -> None:
        def delete_table() -> None:
            for family in _FAMILIES:
                self._db.execute(f"DELETE FROM {family} WHERE tbl = ?", [table])

        self._run_transaction(delete_table)

    def reclaim_space(self) -> None:
        def vacuum_pages() -> None:
            self._db.executescript(f"PRAGMA incremental_vacuum({self._limit_batch_size(_RECLAIM_PAGES)})")

        def run_checkpoint(mode: str) -> None:
            self._db.execute(f"PRAGMA wal_checkpoint({mode})")

        with self._lock_and_translate_errors():
            # In steps, so that the log stays small on a disk that is already full.
            while self._db.execute("PRAGMA freelist_count").fetchone()[0]:
                self._run_write(vacuum_pages)
                if shutil.disk_usage(self._directory).free < 2 * _MAX_WAL_BYTES:
                    # A checkpoint shortens the file. If it fails, further steps leave it less to write.
                    with suppress(DiskFullError), self._lock_and_translate_errors():
                        run_checkpoint("RESTART")
            self._run_write(partial(run_checkpoint, "TRUNCATE"))

    def check_integrity(self) -> StoreCorruptionError | None:
        wrong_type_predicate = "typeof(tbl) || typeof(key) || typeof(col) || typeof(value) != 'textblobtextblob'"
        try:
            with self._lock_and_translate_errors():
                (result,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
                if any(
                    self._db.execute(f"SELECT 1 FROM {family} WHERE {wrong_type_predicate}").fetchone()
                    for family in _FAMILIES
                ):
                    result = "a cell has the wrong type"
        except StoreCorruptionError as error:
            return error
        return None if result == "ok" else self._record_corruption(result.rpartition("***")[2])

    def repair_corruption(self) -> str:
        marker_path, database_path = self._directory / _REPAIR_MARKER_NAME, self._directory / DATABASE_NAME
        if not marker_path.exists() or not self.check_integrity():
            with suppress(OSError):
                marker_path.unlink()
            return ""
        backup_path = database_path.with_suffix(f".damaged-{time.strftime('%Y%m%dT%H%M%S')}")
        try:
            with self._lock_and_translate_errors():
                is_complete = self._rebuild_database(database_path, backup_path)
                marker_path.unlink()
        except StoreCorruptionError as error:
            raise StoreError(
                f"{self._directory}: its file is too damaged to rebuild; restore it from a copy"
            ) from error
        loss_notice = (
            "" if is_complete else ", less what could not be read; see `seareel verify`, and check your labels"
        )
        return f"its damaged file was rebuilt{loss_notice}. Remove the old one, {backup_path.name}, when satisfied"

    def _rebuild_database(self, database_path: Path, backup_path: Path) -> bool:
        """Replace the database with a copy of its readable cells, and keep the corrupt file as `backup_path`.

        Return whether every cell was readable.
        """
        (temporary_path := database_path.with_suffix(".new")).unlink(missing_ok=True)
        if shutil.disk_usage(self._directory).free < database_path.stat().st_size:
            raise OSError("it is damaged, and rebuilding it takes as much space again")
        try:
            if not has_schema(self._db, _SCHEMA):
                self._db.close()
                restore_first_page(database_path, _SCHEMA, Path(f"{backup_path}-first-page"))
                self._open_database()
            self._acquire_exclusive_lock()
            with closing(sqlite3.connect(temporary_path, isolation_level=None)) as new_db:
                new_db.executescript(_SCHEMA.replace("= WAL", "= OFF"))
                is_complete = copy_readable_cells(self._db, new_db)
                new_db.execute("PRAGMA journal_mode = WAL")
            with temporary_path.open("rb") as temporary_file:
                os.fsync(temporary_file.fileno())
            database_path.rename(backup_path)
            temporary_path.rename(database_path)
        finally:
            self._db.close()
            self._open_database()
        return is_complete

    def _acquire_exclusive_lock(self) -> None:
        """Lock the file. Raise `StoreError` if it is in use, because its user would keep writing to the old file."""
        try:
            self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA locking_mode = EXCLUSIVE;")
            self._db.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.OperationalError as error:
            cause = "it is damaged, and cannot be rebuilt while it is in use"
            raise StoreError(f"{self._directory}: {cause}; stop `serve` and `watch`, then run again") from error

    def close(self) -> None:
        with self._lock_and_translate_errors():
            self._db.close()
            if self._has_written:
                self._reserve.restore_space()
            if self._host_lock:
                self._host_lock.close()


def _get_family(column: str) -> str:
    family = column.partition(":")[0]
    if family not in _FAMILIES:
        raise ValueError(f"no family {family!r}")
    return family


def _build_cell_clauses(table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> list[tuple[str, list[object]]]:
    """Return a FROM and WHERE clause, with its parameters, for each family that `columns` names."""
    clauses: list[tuple[str, list[object]]] = []
    for family in dict.fromkeys(map(_get_family, columns)):
        family_columns = [] if family in columns else [column for column in columns if _get_family(column) == family]
        where = f"FROM {family} WHERE tbl = ? AND key IN ({_format_placeholders(keys)})"
        if family_columns:
            where += f" AND col IN ({_format_placeholders(family_columns)})"
        clauses.append((where, [table, *keys, *family_columns]))
    return clauses


def _format_placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
