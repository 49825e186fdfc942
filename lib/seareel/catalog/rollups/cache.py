"""Store the rollup rows, which can be rebuilt from the segments. A read-only archive keeps them in memory.

archive     days/CAMERA/DAY         one get returns the exact timeline of a day
            hours/CAMERA/MONTH      one batch returns a long timeline
            ledgers/CAMERA/MONTH    one batch returns totals and the audit
            storage/CAMERA/MONTH    one batch returns the sizes that a retention policy needs
            animals/CAMERA/DAY      see `reports.counts.track_index`, which also has observations/CAMERA/DAY
            label-days/CAMERA/EPOCH see `label_days`
"""

import os
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass
from typing import Literal

from seareel.catalog import keys
from seareel.catalog.dirty_markers import IntentLog, IntentRecord
from seareel.core.errors import StoreError
from seareel.core.limits import MAX_CELL_BYTES
from seareel.orm.stores import Store

RollupType = Literal["days", "hours", "ledgers", "storage", "animals", "observations", "label-days"]

_COLUMN = "property:1"
# It seeds the CRC, so a release finds a row of another encoding corrupt and replaces it. No stale row remains.
_ENCODING_VERSION = 2
_CRC_BYTES = 4
# A nonce makes every write unique, so that compare-and-set detects any intervening write.
_NONCE_BYTES = 8


@dataclass(frozen=True)
class RollupRow:
    """A rollup row as it was read. `value` is its payload, or None if `stored_cell` is missing or corrupt."""

    key: bytes
    stored_cell: bytes | None
    value: bytes | None


class RollupStore:
    """Reads and writes rollup rows, and falls back to memory once a write fails."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.build_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        """A lock per camera that keeps threads from building the same rollup at once.

        Correctness does not depend on it.
        """
        self._changes = IntentLog(store)
        self._is_writable = True
        self._memory_rows: dict[bytes, RollupRow] = {}
        self._cleared_in_memory: set[tuple[int, IntentRecord]] = set()

    def read_row(self, rollup_type: RollupType, camera: str, start_us: int) -> RollupRow:
        """Return the row of the day or month that begins at `start_us`."""
        return self.read_rows(rollup_type, camera, [start_us])[0]

    def read_rows(self, rollup_type: RollupType, camera: str, starts_us: Iterable[int]) -> list[RollupRow]:
        """Return the rows of the periods that begin at `starts_us`, with one batch of reads."""
        row_keys = [keys.build_rollup_key(rollup_type, camera, start_us) for start_us in starts_us]
        cells_by_key = self.store.get_all("archive", row_keys, [_COLUMN])
        return [self._decode_row(key, cells_by_key.get(key, {}).get(_COLUMN)) for key in row_keys]

    def _decode_row(self, key: bytes, stored_cell: bytes | None) -> RollupRow:
        """Return the row for `stored_cell`, or the in-memory row that supersedes it."""
        if memory_row := self._memory_rows.get(key):
            if memory_row.stored_cell == stored_cell:
                return memory_row
            # A client with write access has changed the row, and its rollups may lack the changes cleared in memory.
            self._memory_rows, self._cleared_in_memory = {}, set()
        if stored_cell is None or stored_cell[:_CRC_BYTES] != _compute_crc(stored_cell[_CRC_BYTES:]):
            return RollupRow(key, stored_cell, None)
        return RollupRow(key, stored_cell, zstd.decompress(stored_cell[_CRC_BYTES + _NONCE_BYTES :]))

    def replace_row(self, row: RollupRow, value: bytes) -> bool:
        """Write `value` by compare-and-set. Return False if `row` has been written since it was read."""
        body = os.urandom(_NONCE_BYTES) + zstd.compress(value)
        # After one write is skipped, skip all of them. Otherwise the stored rows would be inconsistent.
        self._is_writable &= _CRC_BYTES + len(body) <= MAX_CELL_BYTES
        if self._is_writable:
            try:
                return self.store.compare_and_set(
                    "archive", row.key, _COLUMN, row.stored_cell, _compute_crc(body) + body
                )
            except StoreError:
                self._is_writable = False
        self._memory_rows[row.key] = RollupRow(row.key, row.stored_cell, value)
        return True

    def iter_pending_changes(
        self, camera: str, start_us: int | None, end_us: int | None
    ) -> Iterator[tuple[int, list[IntentRecord]]]:
        """Yield (day, changes) for each day in the range that has changes which are not yet cleared."""
        for day, recorded_changes in self._changes.iter_dirty_days(camera, start_us, end_us):
            if pending := [change for change in recorded_changes if (day, change) not in self._cleared_in_memory]:
                yield day, pending

    def clear_changes(self, camera: str, day: int, applied_changes: Sequence[IntentRecord]) -> None:
        """Delete the change records that the rollups of `day` now include."""
        if self._is_writable:
            try:
                return self._changes.clear_records(camera, day, applied_changes)
            except StoreError:
                self._is_writable = False
        return self._cleared_in_memory.update((day, change) for change in applied_changes)


def _compute_crc(body: bytes) -> bytes:
    return zlib.crc32(body, _ENCODING_VERSION).to_bytes(_CRC_BYTES)
