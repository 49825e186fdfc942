"""Read one camera's rollups, first rebuilding any that are missing or stale."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Self
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from numpy.typing import NDArray

from seareel.catalog.cameras import Camera
from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.rollups.builder import (
    HOURLY_COLUMN_COUNT,
    HOURLY_DTYPE,
    OBSERVED_COLUMNS,
    STORED_COLUMNS,
    US_PER_HOUR,
    MonthRollupType,
    MonthStorage,
    RollupBuilder,
    compute_cumulative_columns,
    compute_hourly_totals,
    decode_daily_rollups,
    list_month_edges,
)
from seareel.catalog.rollups.cache import RollupStore
from seareel.catalog.rollups.period_rollup import UNRECORDED, Int64Array, PeriodRollup, PeriodTimeline
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval
from seareel.orm.stores import ReadOnlyError

_TIMELINE_DECODER = msgspec.msgpack.Decoder(PeriodTimeline)
_STORAGE_DECODER = msgspec.msgpack.Decoder(MonthStorage)
# Rollups that a read-only archive could not store are cached for as long as its catalog is open.
_ROLLUP_STORES: WeakKeyDictionary[Catalog, RollupStore] = WeakKeyDictionary()


class RollupReader:
    """Reads one camera's rollups.

    Use it for one request only, because it caches the time range of the camera's rows.
    """

    def __init__(self, catalog: Catalog, rollup_store: RollupStore, camera: Camera) -> None:
        self.camera = camera.name
        self.store, self._max_segment_us = rollup_store, camera.longest_us
        self._builder = RollupBuilder(catalog, rollup_store, camera.name)
        self._includes_deleted_video = False

    def with_deleted_video(self) -> Self:
        """Return a reader whose day timelines show deleted video with the states and events that it had."""
        reader = copy(self)
        reader._includes_deleted_video = True
        return reader

    @cached_property
    def _bounds(self) -> Interval:
        """An interval that contains all of the camera's segment rows and deleted time."""
        return self._builder.find_recorded_bounds(self._max_segment_us, None, None) or (0, 0)

    def _get_month_edges(self, start_us: int | None, end_us: int | None) -> list[int]:
        """Return `list_month_edges` for the part of the range that can contain footage."""
        first_us, last_us = self._bounds
        first_us = first_us if start_us is None else max(first_us, start_us)
        last_us = last_us if end_us is None else min(last_us, end_us)
        return list_month_edges(first_us, last_us) if first_us < last_us else []

    def _iter_month_values(self, rollup_type: MonthRollupType, month_edges: list[int]) -> Iterator[bytes]:
        """Yield the stored value of each month, rebuilding it if it is missing or stale."""
        if not month_edges:
            return
        # Read the change records first: if one has been cleared, the rollups include its change.
        pending_changes = self.store.iter_pending_changes(self.camera, month_edges[0], month_edges[-1])
        stale_indexes = {bisect_right(month_edges, day * US_PER_DAY) - 1 for day, _ in pending_changes}
        rows = self.store.read_rows(rollup_type, self.camera, month_edges[:-1])
        for index, row in enumerate(rows):
            if index in stale_indexes or row.value is None:
                yield self._builder.update_month(month_edges[index], month_edges[index + 1])[rollup_type]
            else:
                yield row.value

    def refresh_months(self, *, rebuild: bool) -> None:
        """Recompute the months that have changed, or all months if `rebuild` is set."""
        if rebuild:
            with suppress(ReadOnlyError):
                self._builder.rebuild_deletion_extent()
        month_intervals = set(pairwise(self._get_month_edges(None, None))) if rebuild else set()
        for day, _ in self.store.iter_pending_changes(self.camera, None, None):
            month_intervals.update(pairwise(list_month_edges(day * US_PER_DAY, (day + 1) * US_PER_DAY)))
        for month_interval in sorted(month_intervals):
            # The corruption is reported when that month is read. It must not make an ingest fail.
            with suppress(DamageError):
                self._builder.update_month(*month_interval, rebuild=rebuild)

    def _read_hourly_totals(self, month_edges: list[int]) -> NDArray[np.uint32]:
        """Return one row per hour of the months, with `HOURLY_COLUMN_COUNT` columns of `HOURLY_DTYPE`."""
        encoded = b"".join(self._iter_month_values("hours", month_edges))
        return np.frombuffer(encoded, HOURLY_DTYPE).reshape(-1, HOURLY_COLUMN_COUNT)

    def _read_day_timeline(self, day: int) -> PeriodTimeline:
        """Return the timeline of `day`, which counts days since the epoch. Build it if it is missing."""
        value = self.store.read_row("days", self.camera, day * US_PER_DAY).value
        return self._builder.update_day(day).timeline if value is None else _TIMELINE_DECODER.decode(value)

    def read_day_versions(self, days: Iterable[int]) -> list[bytes]:
        """Return for each day a value that differs after any change to its recordings, once its month has been read."""
        rows = self.store.read_rows("days", self.camera, (day * US_PER_DAY for day in days))
        return [hashlib.sha256((row.stored_cell or b"") + (row.value or b"")).digest() for row in rows]

    def measure_bins(self, edges: Int64Array) -> Int64Array:
        """Return the blind, sparse and dense microseconds and the events begun in each bin, as (len(edges) - 1, 4).

        `edges` are ascending times. Deleted video counts as it did before it was deleted.
        """
        return self._measure_columns(edges, OBSERVED_COLUMNS)

    def measure_stored_bins(self, edges: Int64Array) -> Int64Array:
        """Return the columns of `measure_bins` for the remaining video, and then the deleted microseconds."""
        return self._measure_columns(edges, STORED_COLUMNS)

    def measure_missing_video(self, edges: Int64Array) -> Int64Array:
        """Return the unrecorded and the deleted microseconds in each bin, as (len(edges) - 1, 2)."""
        blind_us, sparse_us, dense_us, _, deleted_us = self.measure_stored_bins(edges).T
        return np.column_stack([np.diff(edges) - blind_us - sparse_us - dense_us - deleted_us, deleted_us])

    def _measure_columns(self, edges: Int64Array, columns: slice) -> Int64Array:
        """Sum `columns` in each bin. A day's exact timeline is read only if it has an edge that is not on the hour."""
        column_count = columns.stop - columns.start
        if not (month_edges := self._get_month_edges(int(edges[0]), int(edges[-1]))):
            return np.zeros((len(edges) - 1, column_count), np.int64)
        hours = self._read_hourly_totals(month_edges)[:, columns].astype(np.int64)
        edges = edges.clip(month_edges[0], month_edges[-1])
        hour_indexes, offsets_us = np.divmod(edges - month_edges[0], US_PER_HOUR)
        partial_hours = np.zeros((len(edges), column_count), np.int64)
        for day in np.unique(hour_indexes[offsets_us > 0] // 24).tolist():
            if (day_hours := hours[day * 24 : day * 24 + 24]).any():
                day_timeline = self._read_day_timeline(month_edges[0] // US_PER_DAY + day)
                day_edges = slice(*hour_indexes.searchsorted([day * 24, day * 24 + 24]))
                # During an ingest a day may be newer than its month.
                day_hours[:] = compute_hourly_totals(day_timeline)[:, columns]
                totals_at_hour = compute_cumulative_columns(day_timeline, edges[day_edges] - offsets_us[day_edges])
                totals_since_hour = compute_cumulative_columns(day_timeline, edges[day_edges]) - totals_at_hour
                partial_hours[day_edges] = totals_since_hour[:, columns]
        cumulative = np.zeros((len(hours) + 1, column_count), np.int64)
        hours.cumsum(axis=0, out=cumulative[1:])
        return np.asarray(np.diff(cumulative[hour_indexes] + partial_hours, axis=0))

    def iter_day_timelines(
        self, start_us: int | None, end_us: int | None, *, reverse: bool = False
    ) -> Iterator[PeriodTimeline]:
        """Yield the timeline of each day that has footage and overlaps the range. Months are read lazily."""
        for first_us, last_us in sorted(pairwise(self._get_month_edges(start_us, end_us)), reverse=reverse):
            has_footage = (
                self._read_hourly_totals([first_us, last_us]).reshape(-1, 24 * HOURLY_COLUMN_COUNT).any(axis=1)
            )
            for day in sorted((first_us // US_PER_DAY + np.flatnonzero(has_footage)).tolist(), reverse=reverse):
                ends_after_start = start_us is None or start_us < (day + 1) * US_PER_DAY
                if ends_after_start and (end_us is None or day * US_PER_DAY < end_us):
                    timeline = self._read_day_timeline(day)
                    yield timeline.observed if self._includes_deleted_video else timeline

    def list_month_storage(self) -> list[tuple[Interval, MonthStorage]]:
        """Return the interval and the sizes of each month that has stored video, in ascending order."""
        month_edges = self._get_month_edges(None, None)
        months = map(_STORAGE_DECODER.decode, self._iter_month_values("storage", month_edges))
        return [entry for entry in zip(pairwise(month_edges), months, strict=True) if entry[1].stored_bytes]

    def get_extent(self) -> Interval | None:
        """Return the interval from the start to the end of the camera's footage, or None if it has none."""
        bounds = []
        for side in (0, -1):
            days = (day for day in self.iter_day_timelines(None, None, reverse=bool(side)) if day.states.any())
            if (day := next(days, None)) is None:
                return None
            edge_offset = (-1 if side else 1) * (day.states[side] == UNRECORDED)
            bounds.append(int(day.edges[side + edge_offset]))
        return bounds[0], bounds[1]

    def resolve_open_bounds(self, start_us: int | None, end_us: int | None) -> Interval | None:
        """Return the range with each open bound replaced by that of the footage, or None if the result is empty."""
        if start_us is None or end_us is None:
            if not (extent := self.get_extent()):
                return None
            start_us, end_us = extent[0] if start_us is None else start_us, extent[1] if end_us is None else end_us
        return (start_us, end_us) if start_us < end_us else None

    def iter_rollups(self, start_us: int | None, end_us: int | None) -> Iterator[PeriodRollup]:
        """Yield the rollups of the periods with footage that make up the range, in order.

        A partial day at either end is computed from its segment rows.
        """
        if not (month_edges := self._get_month_edges(start_us, end_us)):
            return
        start_us = month_edges[0] if start_us is None else max(month_edges[0], start_us)
        end_us = month_edges[-1] if end_us is None else min(month_edges[-1], end_us)
        first_us = min(-(-start_us // US_PER_DAY) * US_PER_DAY, end_us)
        last_us = max(end_us // US_PER_DAY * US_PER_DAY, first_us)
        yield from self._compute_partial_day(start_us, first_us)
        whole_day_months = list_month_edges(first_us, last_us) if first_us < last_us else []
        for value in self._iter_month_values("ledgers", whole_day_months):
            yield from (
                rollup for day, rollup in decode_daily_rollups(value).items() if first_us <= day * US_PER_DAY < last_us
            )
        yield from self._compute_partial_day(last_us, end_us)

    def _compute_partial_day(self, start_us: int, end_us: int) -> list[PeriodRollup]:
        rollup = self._builder.summarize_period(start_us, end_us).rollup if start_us < end_us else None
        return [rollup] if rollup else []


def refresh_rollups(catalog: Catalog, camera: str | None, *, rebuild: bool = False) -> None:
    """Recompute the changed rollups of `camera`, or of all cameras if it is None. `rebuild` recomputes every day."""
    for reader in open_rollup_readers(catalog, camera):
        reader.refresh_months(rebuild=rebuild)


def open_rollup_readers(catalog: Catalog, camera: str | None) -> list[RollupReader]:
    """Return a reader for `camera`, or one for each camera if it is None."""
    rollup_store = _ROLLUP_STORES.setdefault(catalog, RollupStore(catalog._store))
    return [RollupReader(catalog, rollup_store, selected) for selected in catalog.cameras.select_cameras(camera)]
