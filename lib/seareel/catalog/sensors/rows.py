"""The rows of imported sensor readings. They belong to no camera, so a camera's corrections do not move them.

series  SENSOR/VARIABLE/HOUR    a scan gives one variable's readings in time order, an hour to a row

The row `series` of the `archive` table holds the write lease.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import Annotated, NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from seareel import orm
from seareel.catalog import keys, live_rows
from seareel.catalog.catalog import Catalog
from seareel.catalog.write_lease import acquire_write_lease
from seareel.core.timestamps import US_PER_SECOND, format_compact

BLOCK_US = 3600 * US_PER_SECOND
# An hour at 100 Hz, which fits a cell.
MAX_BLOCK_READINGS = 360_000
LIVE_VARIABLE = "value"
"""The variable under which the readings that a watcher archived for a cue's sensor are listed."""

_BATCH_READINGS, _BATCH_ROWS = 10_000, 200
_LEASE_ROW_KEY = b"series"
_TIME_DTYPE, _VALUE_DTYPE = np.dtype(">i8"), np.dtype(">f8")


class Series(NamedTuple):
    """One variable's readings: (n,) times in microseconds, ascending and distinct, and (n,) values."""

    times_us: NDArray[np.int64]
    values: NDArray[np.float64]


type BlockMerger = Callable[[str, Series, Series], tuple[Series, int]]
"""Maps a block's key, its stored readings and some others to its new readings and the number that changed."""


class SeriesBlock(orm.Row, table="series", checksum="crc"):
    """The readings of one variable of one sensor within one UTC hour."""

    key: Annotated[str, orm.Key()]
    times_us: bytes
    values: bytes

    @property
    def sensor(self) -> str:
        return unquote(self.key.partition("/")[0])

    @property
    def series(self) -> Series:
        return Series(
            np.frombuffer(self.times_us, _TIME_DTYPE).astype(np.int64),
            np.frombuffer(self.values, _VALUE_DTYPE).astype(np.float64),
        )


def build_block(key: str, series: Series) -> SeriesBlock:
    return SeriesBlock(
        key=key,
        times_us=series.times_us.astype(_TIME_DTYPE).tobytes(),
        values=series.values.astype(_VALUE_DTYPE).tobytes(),
    )


def iter_merged_blocks(
    db: orm.Database, parts: Iterable[tuple[str, Series]], merge: BlockMerger
) -> Iterator[tuple[str, Series, int]]:
    """Yield (key, merged readings, number of changed readings) for each (key, readings) of `parts`. Write nothing."""
    for batch in map(dict, batched(parts, _BATCH_ROWS, strict=False)):
        stored_blocks = db.get_sound(SeriesBlock, batch)
        for key, part in batch.items():
            yield key, *merge(key, stored_blocks[key].series if key in stored_blocks else merge_series(), part)


def update_blocks(catalog: Catalog, parts: Iterable[tuple[str, Series]], merge: BlockMerger) -> list[int]:
    """Store what `iter_merged_blocks` yields, and return the number of changed readings of each changed block.

    Each batch is read and written under a lease, so that concurrent updates of one block do not lose readings.
    """
    changed_counts = []
    for batch in batched(parts, _BATCH_ROWS, strict=False):
        with acquire_write_lease(catalog._store, _LEASE_ROW_KEY):
            changes = [
                (key, series, count) for key, series, count in iter_merged_blocks(catalog.db, batch, merge) if count
            ]
            catalog.db.save_all(build_block(key, series) for key, series, _ in changes if len(series.values))
            catalog.db.delete(SeriesBlock, *(key for key, series, _ in changes if not len(series.values)))
        changed_counts += [count for _, _, count in changes]
    return changed_counts


def build_block_key(sensor: str, variable: str, time_us: int) -> str:
    """Return the key of the block that contains `time_us`."""
    return _build_prefix(sensor, variable) + format_compact(time_us - time_us % BLOCK_US)


def _build_prefix(*names: str) -> str:
    return "".join(f"{keys.build_camera_key(name).decode()}/" for name in names)


def iter_blocks(
    db: orm.Database, sensor: str, variable: str, start_us: int | None, end_us: int | None
) -> Iterator[SeriesBlock]:
    """Yield the blocks that overlap the range."""
    prefix = _build_prefix(sensor, variable)
    start_key = prefix if start_us is None else build_block_key(sensor, variable, start_us)
    return db.scan(SeriesBlock, start_key, prefix + ("~" if end_us is None else format_compact(end_us)))


def list_variables(db: orm.Database) -> list[tuple[str, str]]:
    """Return each (sensor, variable) that has imported or live readings, in order."""
    pairs = {(sensor, variable) for sensor, variable in _iter_key_prefixes(db, SeriesBlock, 2)}
    return sorted(pairs | {(sensor, LIVE_VARIABLE) for (sensor,) in _iter_key_prefixes(db, live_rows.Reading, 1)})


def _iter_key_prefixes(
    db: orm.Database, row_type: type[SeriesBlock | live_rows.Reading], name_count: int
) -> Iterator[list[str]]:
    """Yield each distinct list of the first `name_count` names in the table's keys, with one seek for each."""
    start_key = ""
    while row := next(db.scan(row_type, start_key, None), None):
        names = [unquote(name) for name in row.key.split("/")[:name_count]]
        yield names
        start_key = _build_prefix(*names)[:-1] + "0"


def iter_series_parts(
    db: orm.Database, sensor: str, variable: str, start_us: int | None, end_us: int | None
) -> Iterator[Series]:
    """Yield the readings in the range in parts, which are not ordered if some are live and some imported."""
    for block in iter_blocks(db, sensor, variable, start_us, end_us):
        if len((part := select_range(block.series, start_us, end_us)).times_us):
            yield part
    live_readings = live_rows.iter_readings(db, sensor, start_us, end_us) if variable == LIVE_VARIABLE else ()
    for readings in batched(live_readings, _BATCH_READINGS, strict=False):
        yield Series(np.array([row.time_us for row in readings]), np.array([row.value for row in readings], np.float64))


def select_range(series: Series, start_us: int | None, end_us: int | None) -> Series:
    """Return the readings in [`start_us`, `end_us`)."""
    first, stop = (None if bound is None else int(series.times_us.searchsorted(bound)) for bound in (start_us, end_us))
    return Series(series.times_us[first:stop], series.values[first:stop])


def merge_series(*parts: Series) -> Series:
    """Return the readings of all `parts` in time order. Of several at one time, the first is kept."""
    all_times_us = np.concatenate([np.empty(0, np.int64), *(part.times_us for part in parts)])
    times_us, indexes = np.unique(all_times_us, return_index=True)
    return Series(times_us, np.concatenate([np.empty(0), *(part.values for part in parts)])[indexes])
