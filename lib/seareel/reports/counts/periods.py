"""Split a camera's range into the periods of a table of counts, and measure the effort in each."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import NamedTuple

import numpy as np

from seareel.catalog.rollups.period_rollup import DENSE, SPARSE, Int64Array
from seareel.catalog.rollups.reader import RollupReader
from seareel.core.intervals import Interval, merge_intervals
from seareel.core.timestamps import US_PER_SECOND
from seareel.reports.calendar_bins import CalendarPeriod


class Effort(NamedTuple):
    """The seconds of a period by state. Overlapping recordings count once, and deleted video counts as it did.

    They sum to its length, except for deleted time whose classification was not kept.
    """

    usable_seconds: float
    blind_seconds: float
    unrecorded_seconds: float


def parse_period(text: str) -> CalendarPeriod | None:
    """Parse a period as `CalendarPeriod.parse` does. Return None for `all`, which is the whole range."""
    return None if text.strip().lower() == "all" else CalendarPeriod.parse(text)


def format_local_time(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")


def compute_period_edges(
    rollups: RollupReader, start_us: int | None, end_us: int | None, period: CalendarPeriod | None, zone: tzinfo
) -> Int64Array | None:
    """Return the edges of the periods, clipped to the given bounds, or None if an open range has no footage."""
    if not (time_range := rollups.resolve_open_bounds(start_us, end_us)):
        return None
    edges = period.compute_bin_edges(*time_range, zone) if period else np.array(time_range, np.int64)
    edges[0], edges[-1] = edges[0] if start_us is None else start_us, edges[-1] if end_us is None else end_us
    return edges


def measure_effort(rollups: RollupReader, edges: Int64Array) -> list[Effort]:
    """Return the effort between each pair of `edges`. Every count takes its usable time from here."""
    blind_us, sparse_us, dense_us, _ = rollups.measure_bins(edges).T
    durations_us = np.column_stack([sparse_us + dense_us, blind_us, rollups.measure_missing_video(edges)[:, 0]])
    return [Effort(*seconds) for seconds in (durations_us / US_PER_SECOND).tolist()]


def measure_deleted_seconds(rollups: RollupReader, edges: Int64Array) -> list[float]:
    """Return the recorded seconds between each pair of `edges` whose video has been deleted."""
    deleted_seconds: list[float] = (rollups.measure_missing_video(edges)[:, 1] / US_PER_SECOND).tolist()
    return deleted_seconds


def list_usable_intervals(rollups: RollupReader, start_us: int, end_us: int) -> list[Interval]:
    """Return the sorted, disjoint intervals of the time that `measure_effort` counts as usable."""
    days = rollups.with_deleted_video().iter_day_timelines(start_us, end_us)
    intervals = (interval for day in days for interval in day.iter_intervals(start_us, end_us))
    return list(merge_intervals((start, end) for start, end, state in intervals if state in (SPARSE, DENSE)))


def measure_overlap_us(intervals: Iterable[Interval], edges: Int64Array) -> Int64Array:
    """Return how much of the sorted, disjoint `intervals` lies between each pair of `edges`."""
    starts_us, ends_us = np.array([(edges[0], edges[0]), *intervals], np.int64).reshape(-1, 2).clip(edges[0]).T
    indexes = starts_us.searchsorted(edges, "right") - 1
    remainders_us = (ends_us[indexes] - edges).clip(0)
    cumulative_us: Int64Array = (ends_us - starts_us).cumsum()[indexes] - remainders_us
    return np.diff(cumulative_us)
