"""A store that merges the calls of the items of `map_coalesced`, so that they share round trips and flushes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice

from seareel.core.coalescing import call_in_batch
from seareel.core.errors import StoreError
from seareel.orm.stores.base import CellAddress, Cells, CellSwap, Store, Table

_MAX_PAGE_ROWS = 4096

type _KeyRange = tuple[bytes, bytes]
type _Rows = Mapping[bytes, Mapping[str, bytes]]


class CoalescingStore(Store):
    """Wraps an open store, which its owner closes. Nothing is cached or buffered, so the contract is unchanged."""

    def __init__(self, store: Store) -> None:
        self._store, self._is_closed, self.load_error = store, False, store.load_error

    def _call_merged[ArgumentT, ResultT](
        self,
        batch_key: Hashable,
        execute_batch: Callable[[Sequence[ArgumentT]], Sequence[ResultT]],
        argument: ArgumentT,
    ) -> ResultT:
        if self._is_closed:
            raise StoreError("the archive was closed during this operation; run it again")
        return call_in_batch((self, batch_key), execute_batch, argument)

    def put_all(self, table: Table, rows: _Rows) -> None:
        self._call_merged(("put", table), partial(self._put_merged, table), rows)

    def _put_merged(self, table: Table, requests: Sequence[_Rows]) -> list[None]:
        merged_rows: dict[bytes, Cells] = defaultdict(dict)
        for rows in requests:
            for key, cells in rows.items():
                merged_rows[key].update(cells)
        self._store.put_all(table, merged_rows)
        return [None] * len(requests)

    def get_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        return self._call_merged(("get", table, *columns), partial(self._get_merged, table, columns), keys)

    def _get_merged(
        self, table: Table, columns: Sequence[str], requests: Sequence[Sequence[bytes]]
    ) -> list[dict[bytes, Cells]]:
        rows = self._store.get_all(table, _merge_keys(requests), columns)
        return [{key: dict(rows[key]) for key in keys if key in rows} for keys in requests]

    def scan(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], *, reverse: bool = False
    ) -> Iterator[tuple[bytes, Cells]]:
        # The caller of such a scan usually needs only its first rows.
        if reverse or stop is None:
            yield from self._store.scan(table, start, stop, columns, reverse=reverse)
            return
        scan_merged = partial(self._scan_merged, table, columns)
        while start < stop:
            page, start = self._call_merged(("scan", table, *columns), scan_merged, (start, stop))
            yield from ((key, dict(cells)) for key, cells in page)

    def _scan_merged(
        self, table: Table, columns: Sequence[str], key_ranges: Sequence[_KeyRange]
    ) -> list[tuple[list[tuple[bytes, Cells]], bytes]]:
        """Read one page of the range that covers `key_ranges`. Return the rows of each, and where it continues."""
        first_key, stop_key = min(start for start, _ in key_ranges), max(stop for _, stop in key_ranges)
        page = list(islice(self._store.scan(table, first_key, stop_key, columns), _MAX_PAGE_ROWS))
        keys = [key for key, _ in page]
        next_key = keys[-1] + b"\0" if len(page) == _MAX_PAGE_ROWS else stop_key
        return [
            (page[bisect_left(keys, start) : bisect_left(keys, stop)], max(start, next_key))
            for start, stop in key_ranges
        ]

    def delete_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str] | None = None) -> None:
        batch_key = "delete", table, None if columns is None else tuple(columns)
        self._call_merged(batch_key, partial(self._delete_merged, table, columns), keys)

    def _delete_merged(
        self, table: Table, columns: Sequence[str] | None, requests: Sequence[Sequence[bytes]]
    ) -> list[None]:
        self._store.delete_all(table, _merge_keys(requests), columns)
        return [None] * len(requests)

    def compare_and_set_all(self, table: Table, swaps: Sequence[CellSwap]) -> list[bool]:
        return self._call_merged(("swap", table), partial(self._swap_merged, table), swaps)

    def _swap_merged(self, table: Table, requests: Sequence[Sequence[CellSwap]]) -> list[list[bool]]:
        results = iter(self._store.compare_and_set_all(table, list(chain.from_iterable(requests))))
        return [list(islice(results, len(swaps))) for swaps in requests]

    def list_tables(self) -> list[Table]:
        return self._store.list_tables()

    def drop_table(self, table: Table) -> None:
        self._store.drop_table(table)

    def reclaim_space(self) -> None:
        self._store.reclaim_space()

    def allow_reserve_space(
        self, list_discardable: Callable[[], Iterable[CellAddress]] = tuple
    ) -> AbstractContextManager[None]:
        return self._store.allow_reserve_space(list_discardable)

    def close(self) -> None:
        """Fail the further calls of any thread that still uses this store."""
        self._is_closed = True


def _merge_keys(requests: Iterable[Sequence[bytes]]) -> list[bytes]:
    return list(dict.fromkeys(chain.from_iterable(requests)))
