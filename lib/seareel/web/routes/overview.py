"""Routes for the overview: whether the archive exists, the comparison of its cameras, and one camera's calendar."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query, Request

from seareel.reports.calendars import MAX_PERIOD_DAYS, CameraCalendar, CameraComparison, Period
from seareel.web.routes.common import ArchiveDependency, CameraParameter, OptionalTimeParameter

router = APIRouter(tags=["overview"])

TimezoneParameter = Annotated[str | None, Query(max_length=64, description="The default is the camera's own")]


@dataclass(frozen=True)
class ArchiveStatus:
    """Whether the archive has been created."""

    exists: bool
    location: str | None
    """The value for `--archive`. It is None for a read-only viewer."""


@router.get("/archive")
def get_archive_status(request: Request, archive: ArchiveDependency) -> ArchiveStatus:
    """Return whether the archive exists. The first ingest creates it, and the server need not be restarted."""
    return ArchiveStatus(archive.exists(), archive.location if request.user.can_write else None)


@router.get("/comparison")
def compare_cameras(
    archive: ArchiveDependency,
    days: Annotated[int | None, Query(ge=1, le=MAX_PERIOD_DAYS)] = None,
    last_day: date | None = None,
    timezone: TimezoneParameter = None,
    bins: Annotated[int, Query(ge=1, le=100)] = 31,
) -> CameraComparison:
    """Return each camera's animals and events in the `days` local days up to `last_day`, in at most `bins` bins."""
    return archive.calendars.compare_cameras(days, last_day, timezone=timezone, max_bin_count=bins)


@router.get("/calendar")
def get_calendar(
    archive: ArchiveDependency,
    camera: CameraParameter,
    first_day: date,
    last_day: date,
    timezone: TimezoneParameter = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 14,
) -> CameraCalendar:
    """Return the camera's animals and events in each local hour, for a page of the days that have footage."""
    period = Period(first_day, last_day)
    return archive.calendars.build_calendar(camera, period, timezone=timezone, offset=offset, limit=limit)


@router.get("/untracked")
def count_untracked_recordings(
    archive: ArchiveDependency,
    camera: CameraParameter,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
) -> int:
    """Return the number of recordings in the range whose tracks `seareel tracks fill` has yet to compute."""
    return archive.tracks.count_untracked(camera, start, end)
