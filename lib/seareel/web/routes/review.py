"""Routes for totals, timelines, events and the audit."""

import threading
from dataclasses import dataclass
from typing import Annotated, Literal

from cachetools import TTLCache, cached
from fastapi import APIRouter, Query

from seareel.archive import Archive
from seareel.catalog.cameras import Camera
from seareel.catalog.events import CameraStats
from seareel.core.errors import InputError
from seareel.playback.streaming.limits import BusyError
from seareel.reports.activity import Activity
from seareel.reports.audit import Audit, CloseCall
from seareel.reports.events import ReviewedEvent
from seareel.reports.timeline import Timeline
from seareel.vision.motion.sensitivity import Sensitivity
from seareel.web.routes.common import (
    ArchiveDependency,
    CameraParameter,
    OptionalCameraParameter,
    OptionalTimeParameter,
    TimeParameter,
)

router = APIRouter(tags=["review"])

LimitParameter = Annotated[int, Query(ge=1, le=1000)]
_MAX_COUNTED_EVENTS = 1000
_SENSITIVITY_CACHE_SECONDS = 3600
_sensitivity_lock = threading.Lock()


@dataclass(frozen=True)
class EventCount:
    """A number of events. Counting stops at a limit, so that its time does not grow with the footage."""

    count: int
    is_lower_bound: bool


@dataclass(frozen=True)
class SensitivityResult:
    """A camera's sensitivity, or the reason why it cannot be measured."""

    sensitivity: Sensitivity | None
    reason: str = ""


@router.get("/overview")
def overview(
    archive: ArchiveDependency,
    camera: OptionalCameraParameter = None,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
) -> list[CameraStats]:
    """Return the coverage and storage of each camera that has footage in the range."""
    return archive.review.overview(camera, start, end)


@router.get("/activity")
def activity(
    archive: ArchiveDependency,
    camera: CameraParameter,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    timezone: str = "UTC",
) -> Activity:
    """Return activity by day and by hour of day, per unit of usable time.

    A rate is null if there was no usable time.
    """
    return archive.review.activity(camera, start, end, timezone=timezone)


@router.get("/timeline")
def timeline(
    archive: ArchiveDependency, camera: CameraParameter, start: TimeParameter, end: TimeParameter, bins: int = 500
) -> Timeline:
    """Return the dense, sparse, blind and unrecorded time in each of `bins` intervals."""
    return archive.review.timeline(camera, start, end, bins)


@router.get("/events")
def events(
    archive: ArchiveDependency,
    camera: CameraParameter,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    after: OptionalTimeParameter = None,
    limit: LimitParameter = 100,
    unreviewed: bool = False,
    disputed: bool = False,
) -> list[ReviewedEvent]:
    """List events in time order. For the next page, set `after` to the start of the last event returned."""
    return archive.review.events(camera, start, end, after=after, limit=limit, unreviewed=unreviewed, disputed=disputed)


@router.get("/events/count")
def count_events(
    archive: ArchiveDependency, camera: CameraParameter, unreviewed: bool = False, disputed: bool = False
) -> EventCount:
    """Count the camera's events, up to 1,000."""
    count = len(archive.review.events(camera, limit=_MAX_COUNTED_EVENTS + 1, unreviewed=unreviewed, disputed=disputed))
    return EventCount(min(count, _MAX_COUNTED_EVENTS), count > _MAX_COUNTED_EVENTS)


@router.get("/event")
def event(
    archive: ArchiveDependency,
    camera: CameraParameter,
    time: TimeParameter,
    which: Literal["at", "next", "previous"] = "at",
    unreviewed: bool = False,
) -> ReviewedEvent | None:
    """Return the event at `time`, or the nearest event that starts after or before it, according to `which`."""
    if which == "at":
        return archive.review.event_at(camera, time)
    find_event = archive.review.next_event if which == "next" else archive.review.previous_event
    return find_event(camera, time, unreviewed=unreviewed)


@router.get("/audit")
def audit(
    archive: ArchiveDependency,
    camera: OptionalCameraParameter = None,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    offset: int = 0,
    limit: LimitParameter = 50,
    unreviewed: bool = False,
) -> Audit:
    """Return the estimated miss rate, and the controls in review order."""
    return archive.review.audit(camera, start, end, offset=offset, limit=limit, unreviewed=unreviewed)


@router.get("/sensitivity")
def get_sensitivity(archive: ArchiveDependency, camera: CameraParameter) -> SensitivityResult:
    """Return the fraction of injected animals that the camera's model finds. The first request takes seconds."""
    (camera_row,) = archive.cameras(camera)
    try:
        return SensitivityResult(_measure_sensitivity(archive, camera_row))
    except InputError as error:
        return SensitivityResult(None, str(error))


@cached(TTLCache(1000, _SENSITIVITY_CACHE_SECONDS), lock=threading.Lock())
def _measure_sensitivity(archive: Archive, camera: Camera) -> Sensitivity:
    """Measure one camera at a time. A change to the camera's settings is a new cache key."""
    if not _sensitivity_lock.acquire(timeout=1):
        raise BusyError("the server is measuring a camera's sensitivity; try again shortly")
    try:
        return archive.measure_sensitivity(camera.name)
    finally:
        _sensitivity_lock.release()


@router.get("/close-calls")
def close_calls(
    archive: ArchiveDependency,
    camera: OptionalCameraParameter = None,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    limit: int = 20,
) -> list[CloseCall]:
    """List the sparse intervals that came closest to being kept intact."""
    return archive.review.close_calls(camera, start, end, limit=limit)
