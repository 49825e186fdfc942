"""The public interface to automatic counts, `Archive.counts`."""

from collections.abc import Callable, Iterator

from seareel.catalog.catalog import Catalog
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import InputError
from seareel.core.timestamps import TimeInput, parse_time_range, parse_timezone
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.counts import periods
from seareel.reports.counts.chart import CountChart, build_chart
from seareel.reports.counts.names import ANY_ANIMAL
from seareel.reports.counts.table import CountRow, CountTable
from seareel.reports.counts.track_index import open_track_indexes
from seareel.reports.counts.track_selection import TrackSelection

MAX_SAMPLE_SIZE = 10_000


class Counts:
    """Counts animals from tracks, and draws the random sample that bounds the counts' error."""

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        self._open_catalog = open_catalog

    def estimate(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        period: str = "1h",
        timezone: str = "UTC",
        origin: str = OWN_ORIGIN,
    ) -> Iterator[CountRow]:
        """Yield MaxN, tracks and passages with their intervals, for each camera, period and name."""
        catalog, time_range = self._open_catalog(), parse_time_range(start, end)
        calendar_period, zone = periods.parse_period(period), parse_timezone(timezone)
        camera_rollups = open_rollup_readers(catalog, camera)
        return CountTable(catalog, camera_rollups, *time_range, calendar_period, zone, origin).iter_rows()

    def chart(
        self,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        name: str = ANY_ANIMAL,
        period: str = "1h",
        timezone: str = "UTC",
        origin: str = OWN_ORIGIN,
    ) -> CountChart:
        """Return the rows of `estimate` for one name, each with the moments of footage that show its counts."""
        catalog, calendar_period = self._open_catalog(), CalendarPeriod.parse(period)
        return build_chart(catalog, camera, *parse_time_range(start, end), name, calendar_period, timezone, origin)

    def refresh_index(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> None:
        """Index the days in the range whose tracks or labels have changed, so that the next reader need not."""
        for index in open_track_indexes(self._open_catalog(), camera, *parse_time_range(start, end)):
            index.read_summaries()

    def draw_sample(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        size: int = 20,
        origin: str = OWN_ORIGIN,
    ) -> list[ObjectTrack]:
        """Return the next `size` unchecked tracks in a fixed random order. Label each, and skip none."""
        if not 1 <= size <= MAX_SAMPLE_SIZE:
            raise InputError(f"size {size}: this is out of range; give 1 to {MAX_SAMPLE_SIZE:,}")
        selection = TrackSelection(self._open_catalog(), camera, *parse_time_range(start, end), origin)
        return selection.list_tracks("sample", [""], size)
