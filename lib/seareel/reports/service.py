"""Timelines, activity reports, events and the audit, which are read from rollups instead of from segments."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from seareel.catalog.catalog import Catalog
from seareel.catalog.events import CameraStats
from seareel.catalog.rollups.period_rollup import MAX_CLOSE_CALLS, EventPart
from seareel.catalog.rollups.reader import RollupReader, open_rollup_readers, refresh_rollups
from seareel.core import timestamps
from seareel.core.errors import InputError
from seareel.core.intervals import Interval
from seareel.core.timestamps import TimeInput, parse_time_range, parse_time_us
from seareel.reports import activity, audit, events, timeline
from seareel.reports.activity import Activity, AnimalActivity
from seareel.reports.audit import Audit, CloseCall
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.counts.periods import compute_period_edges
from seareel.reports.events import ReviewedEvent
from seareel.reports.timeline import MAX_BINS, Timeline

MAX_PAGE_SIZE = 100_000


class Review:
    """The reports of one archive, available as `Archive.review`."""

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        self._open_catalog = open_catalog

    def _open_readers(self, camera: str | None) -> list[RollupReader]:
        """Return a rollup reader for `camera`, or one for each camera if it is None."""
        return open_rollup_readers(self._open_catalog(), camera)

    def refresh_rollups(self, camera: str | None = None, *, rebuild: bool = False) -> None:
        """Recompute the rollups of the days that have changed, so that the next reader need not.

        `rebuild` recomputes every day.
        """
        refresh_rollups(self._open_catalog(), camera, rebuild=rebuild)

    def overview(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> list[CameraStats]:
        """Return the totals of each camera that has footage in the range."""
        time_range = parse_time_range(start, end)
        all_stats = (activity.compute_camera_stats(reader, *time_range) for reader in self._open_readers(camera))
        return [stats for stats in all_stats if stats]

    def extent(self, camera: str) -> Interval | None:
        """Return (`start_us`, `end_us`) of the camera's footage, or None if it has none."""
        return self._open_readers(camera)[0].get_extent()

    def activity(
        self, camera: str, start: TimeInput = None, end: TimeInput = None, *, timezone: str = "UTC"
    ) -> Activity:
        """Return activity by day and by hour of day in `timezone`. An open bound defaults to that of the footage."""
        (reader,), zone = self._open_readers(camera), timestamps.parse_timezone(timezone)
        time_range = reader.resolve_open_bounds(*parse_time_range(start, end)) or (0, 0)
        return Activity(camera, timezone, *activity.compute_activity(reader, *time_range, zone))

    def animals(
        self, camera: str, start: TimeInput = None, end: TimeInput = None, *, timezone: str = "UTC"
    ) -> AnimalActivity:
        """Return the animals per usable hour, as `activity` returns motion. An open bound is rounded to a whole day."""
        (reader,), zone = self._open_readers(camera), timestamps.parse_timezone(timezone)
        edges = compute_period_edges(reader, *parse_time_range(start, end), CalendarPeriod.parse("day"), zone)
        time_range = (0, 0) if edges is None else (int(edges[0]), int(edges[-1]))
        bins = activity.compute_animal_activity(self._open_catalog(), reader, *time_range, zone)
        return AnimalActivity(camera, timezone, *bins)

    def timeline(self, camera: str, start: datetime | str, end: datetime | str, bins: int = 500) -> Timeline:
        """Return the range's timeline, with the smallest round bin width at which `bins` bins cover it."""
        start_us, end_us = parse_time_range(start, end)
        if start_us is None or end_us is None:
            raise InputError(f"{camera}: a timeline needs a start and an end; `extent` returns those of the footage")
        (reader,) = self._open_readers(camera)
        return timeline.build_timeline(reader, start_us, end_us, _validate_range("bins", bins, 1, MAX_BINS))

    def events(
        self,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        after: TimeInput = None,
        limit: int = 100,
        unreviewed: bool = False,
        disputed: bool = False,
    ) -> list[ReviewedEvent]:
        """Return up to `limit` whole events that overlap the range.

        For the next page, pass the last one's start as `after`. `unreviewed` and `disputed` select only such events.
        """
        (reader,), (start_us, end_us) = self._open_readers(camera), parse_time_range(start, end)
        if after is None:
            matching = events.iter_overlapping_events(reader, start_us, end_us)
        else:
            later_events = events.iter_events_starting_in(reader, parse_time_us(after) + 1, end_us)
            matching = (event for event in later_events if start_us is None or event.end_us > start_us)
        max_count = _validate_range("limit", limit, 1, MAX_PAGE_SIZE)
        labelled = self._attach_labels(camera, matching, unreviewed)
        return list(islice((event for event in labelled if event.disagreement or not disputed), max_count))

    def next_event(self, camera: str, moment: datetime | str, *, unreviewed: bool = False) -> ReviewedEvent | None:
        """Return the first event that starts after `moment`, or None."""
        later_events = events.iter_events_starting_in(self._open_readers(camera)[0], parse_time_us(moment) + 1, None)
        return next(self._attach_labels(camera, later_events, unreviewed), None)

    def previous_event(self, camera: str, moment: datetime | str, *, unreviewed: bool = False) -> ReviewedEvent | None:
        """Return the last event that starts before `moment`, or None."""
        earlier_events = events.iter_events_starting_in(
            self._open_readers(camera)[0], None, parse_time_us(moment), reverse=True
        )
        return next(self._attach_labels(camera, earlier_events, unreviewed), None)

    def event_at(self, camera: str, moment: datetime | str) -> ReviewedEvent | None:
        """Return the event that contains `moment`, or None."""
        event = events.find_event_at(self._open_readers(camera)[0], parse_time_us(moment))
        return next(self._attach_labels(camera, [event] if event else [], False), None)

    def _attach_labels(
        self, camera: str, event_parts: Iterable[EventPart], unreviewed_only: bool
    ) -> Iterator[ReviewedEvent]:
        catalog = self._open_catalog()
        labelled = events.attach_labels(catalog.db, camera, event_parts)
        checked = (events.check_tracks(catalog, event) for event in labelled)
        return (event for event in checked if not (unreviewed_only and event.is_reviewed))

    def audit(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        offset: int = 0,
        limit: int = 50,
        unreviewed: bool = False,
    ) -> Audit:
        """Return the miss rate estimate and a page of controls. Every prefix of their order is a random sample."""
        first_index = _validate_range("offset", offset, 0, 10**9)
        page = slice(first_index, first_index + _validate_range("limit", limit, 0, MAX_PAGE_SIZE))
        return audit.build_audit(
            self._open_catalog().db, self._open_readers(camera), *parse_time_range(start, end), page, unreviewed
        )

    def close_calls(
        self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None, *, limit: int = 20
    ) -> list[CloseCall]:
        """Return the sparse segments with the highest scores.

        They are not controls, and do not affect the miss rate.
        """
        max_count = _validate_range("limit", limit, 0, MAX_CLOSE_CALLS)
        return audit.find_close_calls(
            self._open_catalog().db, self._open_readers(camera), *parse_time_range(start, end), max_count
        )


def _validate_range(name: str, value: int, minimum: int, maximum: int) -> int:
    if not minimum <= value <= maximum:
        raise InputError(f"{name} {value}: this is out of range; give {minimum} to {maximum:,}")
    return value
