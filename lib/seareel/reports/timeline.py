"""Summarize a camera's time in bins of equal width, at any scale."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.rollups.builder import US_PER_HOUR
from seareel.catalog.rollups.period_rollup import FOOTAGE_STATES, UNRECORDED
from seareel.catalog.rollups.reader import RollupReader
from seareel.core.timestamps import US_PER_SECOND

MAX_BINS = 4000
_MAX_INTERVALS = 5000
_MAX_EXACT_RANGE_US = 7 * US_PER_DAY
# Each width divides a day. Those of an hour or more are whole hours, which need only the hourly rollups.
_BIN_WIDTHS_US = (
    *(ms * 1000 for ms in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(count * unit for unit in (US_PER_SECOND, 60 * US_PER_SECOND) for count in (1, 2, 5, 10, 15, 30)),
    *(hours * US_PER_HOUR for hours in (1, 2, 3, 4, 6, 8, 12)),
)


@dataclass(frozen=True, slots=True)
class TimelineBin:
    """One bin, whose five durations sum to its width. `events` counts the stored events that begin in it."""

    start_us: int
    dense_us: int
    sparse_us: int
    blind_us: int
    unrecorded_us: int
    events: int
    deleted_us: int


@dataclass(frozen=True, slots=True)
class TimelineInterval:
    """A maximal interval in which a camera's footage has one state."""

    start_us: int
    end_us: int
    state: str
    """`dense`, `sparse`, `blind`, `deleted` or `unrecorded`."""


@dataclass(frozen=True)
class Timeline:
    """A camera's binned timeline. `start_us` and `end_us` are the requested range, rounded outward to whole bins."""

    camera: str
    start_us: int
    end_us: int
    bin_us: int
    bins: tuple[TimelineBin, ...]
    stretches: tuple[TimelineInterval, ...] | None
    """The intervals that exactly tile the range.

    None if it is longer than a week, or if there are too many to draw.
    """


def build_timeline(reader: RollupReader, start_us: int, end_us: int, bin_count: int) -> Timeline:
    """Return the range's timeline, with the smallest round bin width at which `bin_count` bins cover it."""
    min_width_us = -(-(end_us - start_us) // bin_count)
    whole_days_us = -(-min_width_us // US_PER_DAY) * US_PER_DAY
    bin_us = next((width for width in _BIN_WIDTHS_US if width >= min_width_us), whole_days_us)
    is_short_range = end_us - start_us <= _MAX_EXACT_RANGE_US
    start_us, end_us = start_us // bin_us * bin_us, -(-end_us // bin_us) * bin_us
    edges = np.arange(start_us, end_us + 1, bin_us)
    blind, sparse, dense, events, deleted = reader.measure_stored_bins(edges).T
    columns = (edges[:-1], dense, sparse, blind, bin_us - dense - sparse - blind - deleted, events, deleted)
    timeline_bins = tuple(map(TimelineBin, *(column.tolist() for column in columns), strict=True))
    intervals = _list_intervals(reader, start_us, end_us) if is_short_range else None
    return Timeline(reader.camera, start_us, end_us, bin_us, timeline_bins, intervals)


def _list_intervals(reader: RollupReader, start_us: int, end_us: int) -> tuple[TimelineInterval, ...] | None:
    """Return the state intervals that tile the range, or None if there are more than `_MAX_INTERVALS`."""
    intervals = [(start_us, start_us, UNRECORDED)]
    for day in reader.iter_day_timelines(start_us, end_us):
        day_intervals = list(day.iter_intervals(start_us, end_us))
        intervals += [(intervals[-1][1], day_intervals[0][0], UNRECORDED), *day_intervals]
        if len(intervals) > _MAX_INTERVALS:
            return None
    intervals.append((intervals[-1][1], end_us, UNRECORDED))
    non_empty = (interval for interval in intervals if interval[0] < interval[1])
    runs = (list(run) for _, run in groupby(non_empty, lambda interval: interval[2]))
    return tuple(TimelineInterval(run[0][0], run[-1][1], FOOTAGE_STATES[run[0][2]]) for run in runs)
