"""The store for a cluster: HBase, accessed through its Thrift server."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from seareel.core.batching import iter_bounded_batches
from seareel.orm.stores.base import BUILTIN_TABLES, Cells, CellSwap, Store, Table, validate_cell_sizes
from seareel.orm.stores.hbase_address import HBaseAddress, parse_address
from seareel.orm.stores.hbase_client import THRIFT_ERRORS, Connection, HBaseClient, NoSuchTableError, get_server_message
from seareel.orm.stores.hbase_schema import check_and_put, create_table, open_layout
from seareel.orm.stores.hbase_wal import sync_wal
from seareel.orm.stores.sequencefile_store import SequenceFileStore

_FAMILIES = ("property", "data")
_MAX_SCAN_PAGE_ROWS = 2048
_BATCH_ROWS = 128
# A framed Thrift server refuses a call of more than 2 MB.
_MAX_PUT_BYTES = 1_000_000
_CELL_OVERHEAD_BYTES = 32
# The Thrift server retries internally when a region server dies. A call that was retried takes longer than this.
_SERVER_RETRY_SECONDS = 2


def open_hbase_store(url: str, *, create: bool) -> Store:
    """Open the archive at `url`, wrapped in a `SequenceFileStore` if its video is stored in files."""
    address = parse_address(url)
    client = HBaseClient(address, timeout_seconds=address.options.timeout, retry_seconds=address.options.retry)
    layout = open_layout(address, client, create=create)
    store = HBaseStore(address, client)
    return SequenceFileStore(store, f"{layout.files}/{address.name}") if layout.files else store


class HBaseStore(Store):
    """The `Store` implementation for HBase. The archive's table T is the HBase table `NAME_T`."""

    def __init__(self, address: HBaseAddress, client: HBaseClient) -> None:
        self._address = address
        self._client = client
        self._existing_tables: set[Table] = set(BUILTIN_TABLES)

    def _run_operation[ResultT](self, table: Table, operation: Callable[[Connection], ResultT]) -> ResultT:
        """Run `operation` with retries. Raise `NoSuchTableError` if `table` is missing."""

        def run_and_diagnose(hbase: Connection) -> ResultT:
            try:
                return operation(hbase)
            except THRIFT_ERRORS as error:
                # A batch's error does not reveal that the table is missing, but the error of a single get does.
                if "RetriesExhaustedWithDetails" in (get_server_message(error) or ""):
                    hbase.table(self._address.get_table_name(table)).row(b"?", ["property:?"])
                raise

        return self._client.run_operation(run_and_diagnose)

    def _run_if_table_exists[ResultT](self, table: Table, operation: Callable[[Connection], ResultT]) -> ResultT | None:
        """Return the result of `operation`, or None if `table` has not been created."""
        # Listing the tables is much faster than waiting for a call to a missing table to fail.
        if table not in self._existing_tables and table not in self.list_tables():
            return None
        self._existing_tables.add(table)
        try:
            return self._run_operation(table, operation)
        except NoSuchTableError:
            if table in BUILTIN_TABLES:
                raise
            self._existing_tables.discard(table)
            return None

    def _run_creating_table(self, table: Table, operation: Callable[[Connection], bool]) -> bool:
        """Run `operation`, first creating `table` if it does not exist."""
        if (result := self._run_if_table_exists(table, operation)) is not None:
            return result
        create_table(self._address, self._client, table)
        # Another client may still be creating the table.
        retrying = Retrying(
            retry=retry_if_exception_type(NoSuchTableError),
            stop=stop_after_delay(self._address.options.timeout),
            wait=wait_fixed(0.2),
            reraise=True,
        )
        return bool(retrying(self._run_operation, table, operation))

    def put_all(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        def send_batch(keys: list[bytes], hbase: Connection) -> bool:
            with hbase.table(self._address.get_table_name(table)).batch(transaction=True) as batch:
                for key in keys:
                    batch.put(key, rows[key])
            return True

        def get_row_bytes(key: bytes) -> int:
            return len(key) + sum(len(name) + len(value) + _CELL_OVERHEAD_BYTES for name, value in rows[key].items())

        for cells in rows.values():
            validate_cell_sizes(cells)
        row_keys = [key for key, cells in rows.items() if _normalize_columns(list(cells))]
        for keys in iter_bounded_batches(row_keys, get_row_bytes, None, _MAX_PUT_BYTES):
            self._run_creating_table(table, partial(send_batch, keys))
        self._sync_wal(table, row_keys)

    def _sync_wal(self, table: Table, keys: Sequence[bytes]) -> None:
        if keys:
            self._run_if_table_exists(table, lambda hbase: sync_wal(hbase, self._address.get_table_name(table), keys))

    def get_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        def read_batch(key_batch: Sequence[bytes], hbase: Connection) -> dict[bytes, Cells]:
            hbase_table = hbase.table(self._address.get_table_name(table))
            return {key: _decode_column_names(row) for key, row in hbase_table.rows(key_batch, selected_columns)}

        cells_by_key: dict[bytes, Cells] = {}
        # HBase treats an empty column list as all columns.
        selected_columns = _normalize_columns(columns)
        for key_batch in batched(keys if selected_columns else (), _BATCH_ROWS, strict=False):
            cells_by_key |= self._run_if_table_exists(table, partial(read_batch, key_batch)) or {}
        return cells_by_key

    def scan(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], *, reverse: bool = False
    ) -> Iterator[tuple[bytes, Cells]]:
        return self.scan_cells(table, start, stop, [name for name in columns if name.startswith("property")], reverse)

    def scan_cells(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], reverse: bool
    ) -> Iterator[tuple[bytes, Cells]]:
        """Scan cells of either family. Scan `data` only in a table that stores references there instead of video."""
        # Each page is a separate scan, so no scanner can expire between rows, and a page can be retried.
        # Pages grow, since many scans need only one row.
        selected_columns, page_size = _normalize_columns(columns), 8
        while selected_columns and (stop is None or start < stop):
            page = self._read_page(table, start, stop, selected_columns, reverse, page_size)
            yield from ((key, _decode_column_names(row)) for key, row in page if key >= start and key != stop)
            if len(page) < page_size:
                return
            last_key = page[-1][0]
            start, stop = (start, last_key) if reverse else (last_key + b"\0", stop)
            page_size = min(page_size * 8, _MAX_SCAN_PAGE_ROWS)

    def _read_page(
        self, table: Table, start: bytes, stop: bytes | None, columns: list[str], reverse: bool, page_size: int
    ) -> list[tuple[bytes, dict[bytes, bytes]]]:
        # In a reverse scan, HBase includes the upper bound and excludes the lower. The caller drops the extra rows.
        start_row, stop_row = (stop, _get_preceding_key(start)) if reverse else (start, stop)

        def read_rows(hbase: Connection) -> list[tuple[bytes, dict[bytes, bytes]]]:
            hbase_table = hbase.table(self._address.get_table_name(table))
            options = {"columns": columns, "batch_size": page_size, "limit": page_size, "reverse": reverse}
            return list(hbase_table.scan(start_row, stop_row, **options))

        return self._run_if_table_exists(table, read_rows) or []

    def delete_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str] | None = None) -> None:
        def send_batch(key_batch: Sequence[bytes], hbase: Connection) -> None:
            with hbase.table(self._address.get_table_name(table)).batch(transaction=True) as batch:
                for key in key_batch:
                    batch.delete(key, selected_columns)

        selected_columns = _normalize_columns(_FAMILIES if columns is None else columns)
        for key_batch in batched(keys if selected_columns else (), _BATCH_ROWS, strict=False):
            self._run_if_table_exists(table, partial(send_batch, key_batch))
            # A delete also hides later puts that get its timestamp, so let the server's millisecond pass.
            time.sleep(0.002)
        self._sync_wal(table, keys if selected_columns else ())

    def compare_and_set_all(self, table: Table, swaps: Sequence[CellSwap]) -> list[bool]:
        for swap in swaps:
            validate_cell_sizes({swap.column: swap.value})
        # HBase treats an empty cell as absent. Reading first also proves that no cell already held its new value.
        rows = self.get_all(table, [swap.key for swap in swaps], list({swap.column for swap in swaps}))
        results, written_keys = [], []
        for swap in swaps:
            row = rows.setdefault(swap.key, {})
            # Thrift has no batch of conditional puts, so only the read and the flush are shared.
            results.append(row.get(swap.column) == swap.expected and self._check_and_put(table, *swap))
            if results[-1]:
                row[swap.column] = swap.value
                written_keys.append(swap.key)
        self._sync_wal(table, written_keys)
        return results

    def _check_and_put(self, table: Table, key: bytes, column: str, expected: bytes | None, value: bytes) -> bool:
        attempt_count, start_time = 0, time.monotonic()

        def attempt_swap(hbase: Connection) -> bool:
            nonlocal attempt_count
            attempt_count += 1
            return check_and_put(hbase, self._address.get_table_name(table), key, column.encode(), expected, value)

        if self._run_creating_table(table, attempt_swap):
            return True
        # An attempt whose reply was lost may have succeeded, in which case the retry fails against its value.
        may_have_retried = attempt_count > 1 or time.monotonic() - start_time > _SERVER_RETRY_SECONDS
        return may_have_retried and self.get(table, key, [column]).get(column) == value

    def list_tables(self) -> list[Table]:
        names = (name.decode().rpartition("_") for name in self._client.run_operation(lambda hbase: hbase.tables()))
        return sorted(
            table for archive, _, table in names if archive == self._address.name and table not in BUILTIN_TABLES
        )

    def drop_table(self, table: Table) -> None:
        self._existing_tables.discard(table)
        self._run_if_table_exists(
            table, lambda hbase: hbase.delete_table(self._address.get_table_name(table), disable=True)
        )
        self._existing_tables.discard(table)

    def reclaim_space(self) -> None:
        """Request major compactions, which run in the background.

        HBase 2.6's Thrift server downgrades them to minor ones, so the space is freed by the weekly major compaction.
        """
        for table in (*BUILTIN_TABLES, *self.list_tables()):
            self._request_compaction(self._address.get_table_name(table))

    def _request_compaction(self, table: str) -> None:
        self._client.run_operation(lambda hbase: hbase.compact_table(table, major=True))

    def close(self) -> None:
        self._client.close()


def _normalize_columns(columns: Sequence[str]) -> list[str]:
    """Return `columns` without the cells of a family that is named whole, since HBase would select only those."""
    selected = []
    for column in columns:
        family = column.partition(":")[0]
        if family not in _FAMILIES:
            raise ValueError(f"no family {family!r}")
        if column == family or family not in columns:
            selected.append(column)
    return selected


def _decode_column_names(row: dict[bytes, bytes]) -> Cells:
    return {column.decode(): value for column, value in row.items()}


def _get_preceding_key(key: bytes) -> bytes:
    """Return a smaller key with almost no possible rows between the two.

    The empty key, meaning no bound, is unchanged.
    """
    if not key or key[-1] == 0:
        return key[:-1]
    return key[:-1] + bytes([key[-1] - 1]) + b"\xff" * 8
