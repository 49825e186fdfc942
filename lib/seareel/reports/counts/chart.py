"""Build a page of one camera's counts of one name, with the footage that shows each count."""

from dataclasses import dataclass
from datetime import tzinfo

from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.labels.names import is_animal_name
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.core.errors import InputError
from seareel.core.intervals import Interval
from seareel.core.timestamps import format_iso, parse_timezone
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.counts.names import CountedName
from seareel.reports.counts.table import CountRow, CountTable, TrackMoment

MAX_BARS = 1000
# The number of periods of a range with an open bound: two days of hours, or a month of days.
_DEFAULT_SHORT_BARS, _DEFAULT_LONG_BARS = 48, 31


@dataclass(frozen=True)
class CountBar:
    """One period's counts, and the moments of its MaxN and of its first passage in each direction."""

    row: CountRow
    peak: TrackMoment | None
    first_forward: TrackMoment | None
    first_back: TrackMoment | None


@dataclass(frozen=True)
class CountChart:
    """The result of `Counts.chart`."""

    names: list[str]
    """The names that are counted in the range."""
    bars: list[CountBar]
    has_earlier: bool
    """Whether the camera has footage before the first bar."""
    has_later: bool


def build_chart(
    catalog: Catalog,
    camera: str,
    start_us: int | None,
    end_us: int | None,
    name: str,
    period: CalendarPeriod,
    timezone: str,
    origin: str,
) -> CountChart:
    (rollups,), zone = open_rollup_readers(catalog, camera), parse_timezone(timezone)
    extent = rollups.get_extent()
    if not extent or not (bounds := rollups.resolve_open_bounds(start_us, end_us)):
        return CountChart([], [], has_earlier=False, has_later=False)
    start_us, end_us = _select_page(bounds, start_us is None, end_us is None, period, zone)
    table = CountTable(catalog, [rollups], start_us, end_us, period, zone, origin)
    absent_name = CountedName(name, "", is_animal_name(name), frozenset())
    counted = next((entry for entry in table.names if entry.name.casefold() == name.casefold()), absent_name)
    bars = [
        CountBar(
            counter.count_name(counted),
            counter.locate_peak(counted),
            counter.locate_first_passage(counted, is_forward=True),
            counter.locate_first_passage(counted, is_forward=False),
        )
        for counter in table.iter_counters()
    ]
    return CountChart([entry.name for entry in table.names], bars, extent[0] < start_us, end_us < extent[1])


def _select_page(
    bounds: Interval, is_start_open: bool, is_end_open: bool, period: CalendarPeriod, zone: tzinfo
) -> Interval:
    """Return the range to chart. An open bound moves to the edge of a period, and limits the number of periods."""
    start_us, end_us = bounds
    if not (is_start_open or is_end_open):
        if end_us - start_us > MAX_BARS * period.nominal_us:
            raise InputError(
                f"{format_iso(start_us)} to {format_iso(end_us)}: a chart has at most {MAX_BARS:,} periods; "
                "choose a longer period or a shorter range"
            )
        return bounds
    page_us = period.nominal_us * ((_DEFAULT_SHORT_BARS if period.nominal_us < US_PER_DAY else _DEFAULT_LONG_BARS) - 1)
    if is_start_open:
        start_us = max(start_us, end_us - 1 - page_us)
    else:
        end_us = min(end_us, start_us + 1 + page_us)
    edges = period.compute_bin_edges(start_us, end_us, zone)
    return int(edges[0]) if is_start_open else start_us, int(edges[-1]) if is_end_open else end_us
