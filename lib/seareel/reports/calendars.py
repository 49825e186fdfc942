"""Animals and events in the bins of each camera's local calendar, available as `Archive.calendars`.

A period is a range of dates, and each camera resolves them in its own time zone. So cameras share an axis of local
time, on which dawn is at the same position for all of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import batched

import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.catalog.rollups.period_rollup import Int64Array
from seareel.catalog.rollups.reader import RollupReader, open_rollup_readers
from seareel.core.errors import InputError
from seareel.core.intervals import Interval
from seareel.core.settings import get_settings_at
from seareel.core.timestamps import parse_timezone, to_datetime, to_us
from seareel.reports.activity import AnimalBin, aggregate_animal_bins, measure_animal_columns

MAX_PERIOD_DAYS = 36_600
_MIN_DAY, _MAX_DAY = date(1800, 1, 1), date(2300, 1, 1)
_HOURS_PER_DAY = 24
_SUBDAY_BIN_HOURS = (1, 2, 3, 4, 6, 12)
_EVENTS_COLUMN = 3


@dataclass(frozen=True)
class CalendarBin(AnimalBin):
    """An `AnimalBin` with the events that begin in it. `name` is the local time at which it starts."""

    events: int
    start_us: int
    end_us: int


@dataclass(frozen=True)
class Period:
    """The local dates from `first_day` to `last_day`, inclusive."""

    first_day: date
    last_day: date

    def __post_init__(self) -> None:
        if not (self.first_day >= _MIN_DAY and self.last_day < _MAX_DAY and 1 <= self.day_count <= MAX_PERIOD_DAYS):
            raise InputError(
                f"{self.first_day} to {self.last_day}: a period has 1 to {MAX_PERIOD_DAYS:,} days "
                f"between {_MIN_DAY.year} and {_MAX_DAY.year}; give other dates"
            )

    @property
    def day_count(self) -> int:
        return (self.last_day - self.first_day).days + 1


@dataclass(frozen=True)
class CameraSeries:
    """One camera's totals in a period, and in each of its bins."""

    camera: str
    timezone: str
    footage: Period
    """The dates of all of its footage."""
    total: CalendarBin
    bins: list[CalendarBin]


@dataclass(frozen=True)
class CameraComparison:
    """The cameras that have footage, on one axis of local time."""

    period: Period | None
    """None if no camera has footage."""
    bin_hours: int
    cameras: list[CameraSeries]


@dataclass(frozen=True)
class CameraCalendar:
    """One camera's hours in a period."""

    hours: list[CalendarBin]
    """The totals of each hour of the day. `start_us` and `end_us` are those of its busiest occurrence."""
    days: list[list[CalendarBin]]
    """The 24 hours of each day on the requested page of the days that have footage, the latest day first."""
    day_count: int
    """The number of days in the period that have footage."""


class Calendars:
    """Compares cameras and hours by their animals per usable hour. The cost does not depend on the number of tracks."""

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        self._open_catalog = open_catalog

    def compare_cameras(
        self,
        day_count: int | None = None,
        last_day: date | None = None,
        *,
        timezone: str | None = None,
        max_bin_count: int = 31,
    ) -> CameraComparison:
        """Return each camera's totals in the `day_count` days up to `last_day`, in at most `max_bin_count` bins.

        `last_day` defaults to that of the newest footage, `day_count` to all days before it, and `timezone` to each
        camera's own.
        """
        catalog = self._open_catalog()
        cameras = [
            _LocalCamera(catalog, reader, extent, timezone)
            for reader in open_rollup_readers(catalog, None)
            if (extent := reader.get_extent())
        ]
        if not cameras:
            return CameraComparison(None, _HOURS_PER_DAY, [])
        last_day = last_day or max(camera.footage.last_day for camera in cameras)
        first_day = min(last_day, *(camera.footage.first_day for camera in cameras))
        if day_count is not None:
            first_day = date.fromordinal(min(max(1, last_day.toordinal() - day_count + 1), _MAX_DAY.toordinal()))
        period = Period(first_day, last_day)
        bin_hours = _select_bin_hours(period.day_count, max_bin_count)
        return CameraComparison(period, bin_hours, [camera.build_series(period, bin_hours) for camera in cameras])

    def build_calendar(
        self, camera: str, period: Period, *, timezone: str | None = None, offset: int = 0, limit: int = 14
    ) -> CameraCalendar:
        """Return the camera's hours of the day in `period`, and `limit` of its days from index `offset`."""
        catalog = self._open_catalog()
        (reader,) = open_rollup_readers(catalog, camera)
        local_camera = _LocalCamera(catalog, reader, reader.get_extent() or (0, 1), timezone)
        return local_camera.build_calendar(period, slice(offset, offset + limit))


def _select_bin_hours(day_count: int, max_bin_count: int) -> int:
    """Return the shortest bin, a divisor or a multiple of a day, of which `max_bin_count` cover `day_count` days."""
    min_hours = day_count * _HOURS_PER_DAY / max_bin_count
    whole_day_hours = _HOURS_PER_DAY * math.ceil(min_hours / _HOURS_PER_DAY)
    return next((hours for hours in _SUBDAY_BIN_HOURS if hours >= min_hours), whole_day_hours)


@dataclass(frozen=True)
class _Measurements:
    """The measurements between `edges`, which are the capture times of the local times `names`."""

    names: list[str]
    edges: Int64Array
    animal_columns: Int64Array
    events: Int64Array

    def list_bins(self) -> list[CalendarBin]:
        intervals = list(zip(self.edges[:-1].tolist(), self.edges[1:].tolist(), strict=True))
        return self.aggregate_bins(self.names, np.arange(len(self.names)), intervals)

    def aggregate_bins(self, names: list[str], bin_indexes: Int64Array, intervals: list[Interval]) -> list[CalendarBin]:
        """Sum the measurements into the bins `names`. `bin_indexes` gives each measurement's index in `names`."""
        events = np.bincount(bin_indexes, self.events, len(names)).astype(np.int64).tolist()
        animal_bins = aggregate_animal_bins(names, bin_indexes, self.animal_columns)
        return [
            CalendarBin(**vars(animal_bin), events=event_count, start_us=start_us, end_us=end_us)
            for animal_bin, event_count, (start_us, end_us) in zip(animal_bins, events, intervals, strict=True)
        ]


class _LocalCamera:
    """Measures one camera in `timezone`, or if that is None in the zone that it has at the end of its footage."""

    def __init__(self, catalog: Catalog, reader: RollupReader, extent: Interval, timezone: str | None) -> None:
        self._catalog, self._reader = catalog, reader
        settings = get_settings_at(catalog.cameras.get_camera(reader.camera).changes, extent[1])
        self._timezone = timezone or settings.timezone or "UTC"
        self._zone = parse_timezone(self._timezone)
        self.footage = Period(*(to_datetime(us).astimezone(self._zone).date() for us in (extent[0], extent[1] - 1)))

    def _measure_bins(self, period: Period, bin_hours: int) -> _Measurements:
        midnight, hour_count = datetime.combine(period.first_day, time(), self._zone), _HOURS_PER_DAY * period.day_count
        local_times = [midnight + timedelta(hours=hour) for hour in (*range(0, hour_count, bin_hours), hour_count)]
        # A bin that a change of UTC offset skips is empty, and one that it repeats is longer.
        descending_us = np.array([to_us(local_time) for local_time in reversed(local_times)], np.int64)
        edges = np.minimum.accumulate(descending_us)[::-1]
        return _Measurements(
            [local_time.isoformat()[:13] for local_time in local_times[:-1]],
            edges,
            measure_animal_columns(self._catalog, self._reader, edges),
            self._reader.measure_bins(edges)[:, _EVENTS_COLUMN],
        )

    def build_series(self, period: Period, bin_hours: int) -> CameraSeries:
        measurements = self._measure_bins(period, bin_hours)
        bins = measurements.list_bins()
        whole_range = bins[0].start_us, bins[-1].end_us
        (total,) = measurements.aggregate_bins([bins[0].name], np.zeros(len(bins), np.int64), [whole_range])
        return CameraSeries(self._reader.camera, self._timezone, self.footage, total, bins)

    def build_calendar(self, period: Period, page: slice) -> CameraCalendar:
        # Days outside the footage would only add unrecorded time, at a cost that grows with the period.
        first_day = min(max(period.first_day, self.footage.first_day), period.last_day)
        last_day = max(min(period.last_day, self.footage.last_day), first_day)
        measurements = self._measure_bins(Period(first_day, last_day), 1)
        bins = measurements.list_bins()
        busiest_bins = [max(reversed(bins[hour::_HOURS_PER_DAY]), key=_get_rank) for hour in range(_HOURS_PER_DAY)]
        hours = measurements.aggregate_bins(
            [f"{hour:02}" for hour in range(_HOURS_PER_DAY)],
            np.arange(len(bins)) % _HOURS_PER_DAY,
            [(busiest.start_us, busiest.end_us) for busiest in busiest_bins],
        )
        days = [list(day) for day in batched(bins, _HOURS_PER_DAY, strict=True) if any(map(_has_footage, day))]
        return CameraCalendar(hours, days[::-1][page], len(days))


def _has_footage(entry: CalendarBin) -> bool:
    return entry.unrecorded_us < entry.end_us - entry.start_us


def _get_rank(entry: CalendarBin) -> tuple[int, int, bool, bool]:
    return entry.animals or 0, entry.events, entry.usable_us > 0, _has_footage(entry)
