"""Tests of the comparison of cameras and of a camera's calendar."""

from datetime import date

import pytest

from row_fixtures import DAY, HOUR, add_recording
from seareel import CameraSettings
from seareel.core.errors import InputError
from seareel.core.timestamps import format_iso
from seareel.reports.calendars import Period
from track_fixtures import add_tracks, make_piece


def add_hour(archive, camera, start_seconds, animal_count):
    """Add an hour of footage with one event. If `animal_count` is None, its tracks were never filled in."""
    recording = add_recording(archive, start_seconds, [("dense", 600), ("sparse", 3000)], camera)
    if animal_count is not None:
        add_tracks(archive, recording, [make_piece(10 + 2 * n, 11 + 2 * n) for n in range(animal_count)])


def test_cameras_share_local_dates_and_totals_follow_period(archive):
    archive.set_camera("TOKYO", CameraSettings(timezone="Asia/Tokyo"))
    add_hour(archive, "TOKYO", 20 * HOUR, 3)
    add_hour(archive, "UTC", 20 * HOUR, 5)
    add_hour(archive, "UTC", DAY + 5 * HOUR, 0)

    def list_totals(*arguments, **options):
        comparison = archive.calendars.compare_cameras(*arguments, **options)
        return [(series.total.animals, series.total.events) for series in comparison.cameras]

    assert list_totals() == [(3, 1), (5, 2)]
    assert list_totals(1) == [(3, 1), (0, 1)]
    assert list_totals(1, date(2026, 2, 1)) == [(None, 0), (5, 1)]
    assert list_totals(1, date(2026, 2, 1), timezone="UTC") == [(3, 1), (5, 1)]
    comparison = archive.calendars.compare_cameras(max_bin_count=2)
    assert (comparison.period, comparison.bin_hours) == (Period(date(2026, 2, 1), date(2026, 2, 2)), 24)
    second_day = comparison.cameras[0].bins[1]
    assert (second_day.animals_per_hour, format_iso(second_day.start_us)[:16]) == (3, "2026-02-01T15:00")


def test_untracked_footage_has_events_and_unknown_animals(archive):
    add_hour(archive, "OLD", 0, None)
    (series,) = archive.calendars.compare_cameras().cameras
    assert (series.total.animals, series.total.animals_per_hour, series.total.events) == (None, None, 1)
    assert series.total.untracked_us > 0


@pytest.mark.parametrize(
    ("timezone", "day", "hour_count"),
    [
        ("America/Vancouver", date(2026, 3, 8), 23),
        ("Europe/Oslo", date(2026, 10, 25), 25),
        ("Australia/Lord_Howe", date(2026, 10, 4), 23.5),
        ("Asia/Kathmandu", date(2026, 2, 5), 24),
    ],
)
def test_local_day_has_24_cells_that_cover_it_once(archive, timezone, day, hour_count):
    archive.set_camera("CAM", CameraSettings(timezone=timezone))
    add_recording(archive, ((day - date(2026, 2, 1)).days - 1) * DAY, [("sparse", HOUR)] * 72)
    (cells,) = archive.calendars.build_calendar("CAM", Period(day, day)).days
    assert [cell.name for cell in cells] == [f"{day}T{hour:02}" for hour in range(24)]
    assert [cell.usable_us for cell in cells] == [cell.end_us - cell.start_us for cell in cells]
    assert sum(cell.usable_us for cell in cells) == hour_count * HOUR * 10**6


def test_calendar_pages_recorded_days_and_hour_points_to_busiest(archive):
    for day, animal_count in ((0, 1), (3, 4), (9, 1)):
        add_hour(archive, "CAM", day * DAY + 7 * HOUR, animal_count)
    period = Period(date(2026, 1, 1), date(2026, 12, 31))
    calendar = archive.calendars.build_calendar("CAM", period, offset=1, limit=2)
    assert (calendar.day_count, [day[7].name for day in calendar.days]) == (3, ["2026-02-04T07", "2026-02-01T07"])
    assert (calendar.hours[7].animals_per_hour, format_iso(calendar.hours[7].start_us)[:13]) == (2, "2026-02-04T07")
    assert archive.calendars.build_calendar("CAM", Period(date(2020, 1, 1), date(2020, 1, 2))).day_count == 0


@pytest.mark.parametrize(("day_count", "last_day"), [(0, None), (10**9, None), (7, date.max), (7, date.min)])
def test_invalid_period_is_refused(archive, day_count, last_day):
    add_hour(archive, "CAM", 0, 1)
    with pytest.raises(InputError, match="a period has 1 to"):
        archive.calendars.compare_cameras(day_count, last_day)
