"""Routes for server information and cameras."""

from dataclasses import dataclass

from fastapi import APIRouter, Request

from seareel.core.settings import get_settings_at
from seareel.playback.streaming.fragments import CODECS
from seareel.web.guard import MAX_UPLOAD_BYTES
from seareel.web.routes.common import ArchiveDependency

router = APIRouter(tags=["cameras"])


@dataclass(frozen=True)
class About:
    """The current user, and the server's capabilities and limits."""

    viewer: str
    may_write: bool
    codecs: tuple[str, ...]
    most_upload_bytes: int
    is_signed_in: bool


@dataclass(frozen=True)
class CameraSummary:
    """A camera, the time range of its footage, and its time zone."""

    name: str
    start_us: int | None
    end_us: int | None
    timezone: str | None


@router.get("/about")
def about(request: Request) -> About:
    """Return the current user, and the codecs that can be served without transcoding."""
    return About(request.user.name, request.user.can_write, CODECS, MAX_UPLOAD_BYTES, request.user.is_signed_in)


@router.get("/cameras")
def cameras(archive: ArchiveDependency) -> list[CameraSummary]:
    """List the cameras, each with the time range of its footage."""
    summaries = []
    for camera in archive.cameras():
        start_us, end_us = archive.review.extent(camera.name) or (None, None)
        timezone = get_settings_at(camera.changes, end_us or 0).timezone
        summaries.append(CameraSummary(camera.name, start_us, end_us, timezone))
    return summaries
