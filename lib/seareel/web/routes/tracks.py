"""Routes that list tracks and serve their crops."""

from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.catalog.tracks.summary import TrackSummary, summarize_track
from seareel.web.routes.common import (
    ArchiveDependency,
    CameraParameter,
    OptionalTimeParameter,
    TimeParameter,
    describe_binary_response,
)

router = APIRouter(tags=["tracks"])

OriginParameter = Annotated[str, Query(min_length=1, max_length=200)]
TrackIdParameter = Annotated[str, Query(min_length=1, max_length=100)]


@dataclass(frozen=True)
class TrackList:
    """The first tracks of a time range."""

    tracks: list[TrackSummary]
    has_more: bool


@router.get("/tracks")
def list_tracks(
    archive: ArchiveDependency,
    camera: CameraParameter,
    start: TimeParameter,
    end: TimeParameter,
    origin: OriginParameter = OWN_ORIGIN,
    boxes: bool = False,
    limit: Annotated[int, Query(ge=1, le=2000)] = 500,
) -> TrackList:
    """List the first `limit` tracks that overlap the range, each whole, ordered by recording and then by time."""
    tracks = list(islice(archive.tracks.list(camera, start, end, origin=origin), limit + 1))
    return TrackList([summarize_track(track, include_boxes=boxes) for track in tracks[:limit]], len(tracks) > limit)


@router.get("/tracks/newest")
def list_newest_animals(
    archive: ArchiveDependency,
    camera: CameraParameter,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 6,
) -> list[TrackSummary]:
    """List the latest tracks of animals that start in the range and have a crop, the latest first."""
    return [summarize_track(track) for track in archive.tracks.list_newest_animals(camera, start, end, limit=limit)]


@router.get("/track")
def get_track(archive: ArchiveDependency, track: TrackIdParameter) -> TrackSummary:
    """Return one track with its boxes."""
    return summarize_track(archive.tracks.get(track), include_boxes=True)


@router.get("/track/crop", response_class=Response, responses=describe_binary_response("image/jpeg"))
def get_track_crop(archive: ArchiveDependency, track: TrackIdParameter) -> Response:
    """Return the best crop of the track."""
    if not (crop := archive.tracks.render_crop(archive.tracks.get(track))):
        raise HTTPException(404, f"{track}: this track has no crop, and its footage is not intact")
    return Response(crop, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg")
