"""Build the rows of automatic counts: MaxN, tracks and passages for each camera, period and name."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, tzinfo
from functools import partial
from itertools import pairwise, takewhile

from seareel.catalog.catalog import Catalog
from seareel.catalog.rollups.label_days import count_label_names
from seareel.catalog.rollups.period_rollup import Int64Array
from seareel.catalog.rollups.reader import RollupReader
from seareel.core.files.csv_io import CellValue
from seareel.core.intervals import Interval, clip_intervals, subtract_intervals
from seareel.core.settings import iter_settings_intervals
from seareel.core.timestamps import US_PER_SECOND, to_datetime
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.counts import periods
from seareel.reports.counts.estimates import (
    CountedTrack,
    Estimate,
    compute_peak_overlap,
    estimate_count,
    find_peak_time,
)
from seareel.reports.counts.names import CountedName, NameIndex
from seareel.reports.counts.observations import Observation, contains_time, validate_origin
from seareel.reports.counts.track_index import TrackIndex


@dataclass(frozen=True)
class CountRow:
    """The automatic counts of one name in one period. A count that is unknown is None, never 0."""

    camera: str
    start: datetime
    end: datetime
    name: str
    taxon: str
    is_animal: bool
    status: str
    """`counted`, `estimated`, `at least`, `none`, `untracked` or `no usable time`."""
    named_by: str
    """`model` if a model named any of its tracks, `person` if people named all, and otherwise empty."""
    max_n: int | None
    max_n_low: int | None
    max_n_high: int | None
    tracks: int | None
    """The tracks that begin in the period."""
    tracks_low: int | None
    tracks_high: int | None
    forward: int | None
    """Passages are None unless the camera has a counting line for all of the period's usable time."""
    forward_low: int | None
    forward_high: int | None
    back: int | None
    back_low: int | None
    back_high: int | None
    net: int | None
    net_low: int | None
    net_high: int | None
    tracks_per_hour: float | None
    """The rates are per hour of usable time that has been tracked, and omit what happened at any other time."""
    net_per_hour: float | None
    period_tracks: int
    """The tracks of any name in the period, of which `checked_tracks` are checked and `sampled_tracks` at random."""
    checked_tracks: int
    sampled_tracks: int
    usable_seconds: float
    blind_seconds: float
    unrecorded_seconds: float
    untracked_seconds: float
    deleted_seconds: float
    """The recorded time whose video has been deleted. It is still part of the usable or blind time."""

    def to_cells(self) -> list[CellValue]:
        """Return the cells under `COUNT_HEADERS`, with times in their own time zone."""
        values = (getattr(self, header) for header in COUNT_HEADERS)
        return [periods.format_local_time(value) if isinstance(value, datetime) else value for value in values]


COUNT_HEADERS = tuple(field.name for field in fields(CountRow))


@dataclass(frozen=True)
class TrackMoment:
    """A time within a track."""

    time_us: int
    track: str


@dataclass(frozen=True)
class _Period:
    """One period of a camera."""

    camera: str
    interval: Interval
    effort: periods.Effort
    untracked_seconds: float
    deleted_seconds: float
    has_line: bool
    observations: list[Observation]
    """The tracks that overlap it."""
    is_tracked: Callable[[int], bool]
    """Whether a time is usable and has been tracked."""


class CountTable:
    """The periods of some cameras, and the names that are counted in them."""

    def __init__(
        self,
        catalog: Catalog,
        camera_rollups: Sequence[RollupReader],
        start_us: int | None,
        end_us: int | None,
        period: CalendarPeriod | None,
        zone: tzinfo,
        origin: str,
    ) -> None:
        validate_origin(catalog, origin)
        self._zone = zone
        self._periods = [
            camera_period
            for rollups in camera_rollups
            if (edges := periods.compute_period_edges(rollups, start_us, end_us, period, zone)) is not None
            for camera_period in _iter_periods(catalog, rollups, edges, origin)
        ]
        label_counts = count_label_names(catalog, camera_rollups)
        observations = [observation for entry in self._periods for observation in entry.observations]
        used_names = {entry.name for entry in observations}
        name_index = NameIndex(label_counts, used_names | {entry.model_name for entry in observations})
        self.names = name_index.list_counted_names(used_names)
        """Any animal, and then each name of a track on any camera."""

    def iter_counters(self) -> Iterator[PeriodCounter]:
        return (PeriodCounter(period, self._zone) for period in self._periods)

    def iter_rows(self) -> Iterator[CountRow]:
        """Yield a row for each camera, period and name."""
        return (counter.count_name(name) for counter in self.iter_counters() for name in self.names)


def _iter_periods(catalog: Catalog, rollups: RollupReader, edges: Int64Array, origin: str) -> Iterator[_Period]:
    camera, edge_list = rollups.camera, edges.tolist()
    start_us, end_us = edge_list[0], edge_list[-1]
    range_observations, untracked = TrackIndex(catalog, rollups, (start_us, end_us), origin).list_observations()
    observations_by_period: list[list[Observation]] = [[] for _ in edge_list[1:]]
    for observation in range_observations:
        first_index = max(0, bisect_right(edge_list, observation.start_us) - 1)
        for observations in observations_by_period[first_index : bisect_left(edge_list, observation.end_us)]:
            observations.append(observation)
    usable = periods.list_usable_intervals(rollups, start_us, end_us)

    def is_tracked(time_us: int) -> bool:
        return contains_time(usable, time_us) and not contains_time(untracked, time_us)

    columns = (
        pairwise(edge_list),
        periods.measure_effort(rollups, edges),
        (periods.measure_overlap_us(untracked, edges) / US_PER_SECOND).tolist(),
        periods.measure_deleted_seconds(rollups, edges),
        _list_line_flags(catalog, camera, usable, edges),
        observations_by_period,
    )
    return map(partial(_Period, camera, is_tracked=is_tracked), *columns, strict=True)


def _list_line_flags(catalog: Catalog, camera: str, usable: Sequence[Interval], edges: Int64Array) -> list[bool]:
    """Return for each period whether the camera has a counting line in it, and no usable time without one."""
    settings_intervals = iter_settings_intervals(catalog.cameras.get_camera(camera).changes, *edges[[0, -1]].tolist())
    with_line = [(start, end) for start, end, settings in settings_intervals if settings.counting_line]
    has_line = periods.measure_overlap_us(with_line, edges) > 0
    lacks_line = periods.measure_overlap_us(subtract_intervals(usable, with_line), edges) > 0
    flags: list[bool] = (has_line & ~lacks_line).tolist()
    return flags


class PeriodCounter:
    """Counts each name in one period."""

    def __init__(self, period: _Period, zone: tzinfo) -> None:
        self._period = period
        self._start, self._end = (to_datetime(time_us).astimezone(zone) for time_us in period.interval)
        self._observations = observations = sorted(period.observations, key=lambda entry: entry.sample_rank)
        # Tracks that were checked out of the random order are known, but say nothing of the others.
        self._sample_size = sum(1 for _ in takewhile(lambda entry: entry.is_checked, observations))
        self._checked_count = sum(entry.is_checked for entry in observations)
        # A model that learnt from the sample, or that has since renamed only the other tracks, is no valid stratum.
        model_runs = {entry.model_run for entry in observations}
        self._is_stratified = len(model_runs) == 1 and -1 not in model_runs
        self._is_crowded = any(entry.is_crowded for entry in observations)

    def count_name(self, name: CountedName) -> CountRow:
        period, (start_us, end_us) = self._period, self._period.interval
        named = [entry for entry in self._observations if entry.name in name.spellings]
        status = self._get_status(bool(named))
        is_known, is_bounded = status not in ("untracked", "no usable time"), status != "at least"

        def list_start_times(entry: Observation) -> list[int]:
            return [entry.start_us] * (entry.is_new and start_us <= entry.start_us)

        def list_passage_times(entry: Observation, is_forward: bool) -> list[int]:
            return [time for time, way in entry.passages if way == is_forward and start_us <= time < end_us]

        def compute_rate(list_times: Callable[[Observation], list[int]]) -> float:
            return sum(period.is_tracked(time) for entry in named for time in list_times(entry)) / tracked_hours

        def to_cells(estimate: Estimate, is_available: bool = True) -> tuple[int | None, int | None, int | None]:
            if not (is_known and is_available):
                return None, None, None
            return estimate.value, estimate.low, estimate.high if is_bounded else None

        list_forward_times, list_back_times = (partial(list_passage_times, is_forward=way) for way in (True, False))
        tracks, forward, back = (
            self._estimate_count(name, list_times)
            for list_times in (list_start_times, list_forward_times, list_back_times)
        )
        net, net_low, net_high = to_cells(
            Estimate(forward.value - back.value, forward.low - back.high, forward.high - back.low), period.has_line
        )
        tracked_hours = (period.effort.usable_seconds - period.untracked_seconds) / 3600
        has_rate = is_known and tracked_hours > 0
        namers = {entry.named_by for entry in named}
        return CountRow(
            period.camera,
            self._start,
            self._end,
            name.name,
            name.taxon,
            name.is_animal,
            status,
            "model" if "model" in namers else "person" if namers == {"person"} else "",
            *to_cells(self._estimate_max_n(name)),
            *to_cells(tracks),
            *to_cells(forward, period.has_line),
            *to_cells(back, period.has_line),
            net,
            net_low if is_bounded else None,
            net_high,
            compute_rate(list_start_times) if has_rate else None,
            compute_rate(list_forward_times) - compute_rate(list_back_times) if has_rate and period.has_line else None,
            len(self._observations),
            self._checked_count,
            self._sample_size,
            *period.effort,
            period.untracked_seconds,
            period.deleted_seconds,
        )

    def locate_peak(self, name: CountedName) -> TrackMoment | None:
        """Return the first moment at which the period's MaxN of `name` is in view."""
        named = [entry for entry in self._observations if entry.name in name.spellings]
        spans = clip_intervals(((entry.start_us, entry.end_us) for entry in named), self._period.interval)
        if (time_us := find_peak_time(spans)) is None:
            return None
        return TrackMoment(time_us, next(entry.id for entry in named if entry.start_us <= time_us < entry.end_us))

    def locate_first_passage(self, name: CountedName, is_forward: bool) -> TrackMoment | None:
        start_us, end_us = self._period.interval
        moments = (
            (passage.time_us, entry.id)
            for entry in self._observations
            if entry.name in name.spellings
            for passage in entry.passages
            if passage.is_forward == is_forward and start_us <= passage.time_us < end_us
        )
        return TrackMoment(*first) if (first := min(moments, default=None)) else None

    def _get_status(self, has_tracks: bool) -> str:
        period = self._period
        if not period.effort.usable_seconds:
            return "at least" if has_tracks else "no usable time"
        if period.untracked_seconds:
            return "at least" if has_tracks else "untracked"
        if self._is_crowded:
            return "at least"
        if self._checked_count < len(self._observations):
            return "estimated"
        return "counted" if has_tracks else "none"

    def _estimate_count(self, name: CountedName, list_times: Callable[[Observation], Sequence[object]]) -> Estimate:
        """Return the estimate of the number of occurrences that `list_times` lists for the tracks that have `name`."""
        return estimate_count(
            [
                CountedTrack(
                    weight,
                    entry.name in name.spellings,
                    entry.is_checked,
                    index < self._sample_size,
                    self._is_stratified and entry.model_name in name.spellings,
                )
                for index, entry in enumerate(self._observations)
                if (weight := len(list_times(entry)))
            ]
        )

    def _estimate_max_n(self, name: CountedName) -> Estimate:
        """Return MaxN, bounded by that of the confirmed tracks and by that of all which are not ruled out."""
        named = [entry for entry in self._observations if entry.name in name.spellings]
        possible = [entry for entry in self._observations if not entry.is_checked or entry.name in name.spellings]
        value, confirmed_peak, possible_peak = (
            compute_peak_overlap(
                clip_intervals(((entry.start_us, entry.end_us) for entry in entries), self._period.interval)
            )
            for entries in (named, [entry for entry in named if entry.is_checked], possible)
        )
        _, min_count, max_count = self._estimate_count(name, lambda entry: [entry.start_us])
        # Of the tracks at the possible peak, at most this many have another name.
        max_other_count = len(possible) - min_count
        low = max(confirmed_peak, min(1, min_count), possible_peak - max_other_count)
        return Estimate(value, low, min(possible_peak, max_count))
