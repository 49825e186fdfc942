"""Routes that add and download stills."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from seareel.catalog.stills.rows import Still
from seareel.catalog.stills.writer import Outcome
from seareel.web.routes.common import (
    IMAGE_REQUEST_BODY,
    ArchiveDependency,
    OptionalCameraParameter,
    OptionalTimeParameter,
    UploadBody,
    describe_binary_response,
)

router = APIRouter(tags=["stills"])

NameParameter = Annotated[str, Query(min_length=1, max_length=1000)]
_CACHE_HEADERS = {"Cache-Control": "private, max-age=86400"}


@dataclass(frozen=True)
class StillSummary:
    """A still's metadata. `original` is the name of the file that was added."""

    name: str
    original: str
    camera: str | None
    time_us: int | None
    width: int
    height: int


@dataclass(frozen=True)
class UploadedStill(StillSummary):
    """A still, and whether its upload added it or found it stored."""

    outcome: Outcome


def summarize_still(still: Still) -> StillSummary:
    return StillSummary(still.name, still.original, still.camera, still.time_us, still.width, still.height)


@router.post("/stills", status_code=201, openapi_extra=IMAGE_REQUEST_BODY)
def add_still(
    archive: ArchiveDependency,
    image: UploadBody,
    file_name: NameParameter,
    camera: OptionalCameraParameter = None,
    time: OptionalTimeParameter = None,
    timezone: Annotated[str | None, Query(max_length=64)] = None,
) -> UploadedStill:
    """Add a still. Unless they are given, its camera and time are read from `file_name` or from its EXIF data."""
    still, outcome = archive.stills.import_bytes(image, file_name, camera=camera, time=time, timezone=timezone)
    return UploadedStill(**vars(summarize_still(still)), outcome=outcome)


@router.get("/still", response_class=Response, responses=describe_binary_response("application/octet-stream"))
def still(
    archive: ArchiveDependency, name: NameParameter, original: Annotated[str | None, Query(max_length=1000)] = None
) -> Response:
    """Download a still's bytes. `original` selects the file name, if the image was added under several."""
    still_row = archive.stills.get(name)
    if original and original != still_row.original:
        still_row = next((row for row in archive.stills.captures(name) if row.original == original), still_row)
    content_disposition = f"attachment; filename*=UTF-8''{quote(still_row.original, safe='', errors='replace')}"
    headers = _CACHE_HEADERS | {"Content-Disposition": content_disposition}
    return Response(archive.stills.read(still_row.name), headers=headers, media_type="application/octet-stream")


@router.get("/still/thumbnail", response_class=Response, responses=describe_binary_response("image/jpeg"))
def still_thumbnail(archive: ArchiveDependency, name: NameParameter, side: int = 320) -> Response:
    with archive.streams.decode_limiter.acquire_slot():
        return Response(archive.stills.thumbnail(name, side), headers=_CACHE_HEADERS, media_type="image/jpeg")
