"""Routes for reviewing tracks in bulk: queues, labels, splits, merges and retraining."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.catalog.tracks.summary import TrackSummary, summarize_track
from seareel.reports.counts.names import UNNAMED
from seareel.reports.counts.queues import Queue
from seareel.reports.track_review import ReviewPage
from seareel.web.routes.common import ArchiveDependency, OptionalCameraParameter, OptionalTimeParameter
from seareel.web.routes.labels import resolve_author
from seareel.web.routes.tracks import OriginParameter
from seareel.web.training import TrainingManager, TrainingScope, TrainingStatus

MAX_REQUEST_TRACKS = 1000
TrackId = Annotated[str, Field(min_length=1, max_length=100)]


class _RequestBody(BaseModel):
    """A request body. With a length limit, Pydantic also rejects strings that are not valid Unicode."""

    model_config = ConfigDict(extra="forbid", str_max_length=1000)


class TrackIds(_RequestBody):
    """Some tracks."""

    tracks: Annotated[list[TrackId], Field(min_length=1, max_length=MAX_REQUEST_TRACKS)]


class TrackNaming(TrackIds):
    """The name to give to some tracks. "not an animal" rejects them."""

    name: str = ""
    taxon: str = ""
    author: str = ""


class TrackSplit(_RequestBody):
    """A track, and the time at which its second part begins."""

    track: TrackId
    time: str


class TrainingRequest(_RequestBody):
    """The tracks to predict. The classifier learns from the labels of all cameras."""

    camera: str | None = None
    start: str | None = None
    end: str | None = None
    origin: str = OWN_ORIGIN
    author: str = ""


@dataclass(frozen=True)
class NamedTracks:
    """Tracks as they are after a change to their labels."""

    change_id: str
    """The id for `/label-changes/undo`, which is empty if nothing changed."""
    tracks: list[TrackSummary]


@asynccontextmanager
async def _manage_lifespan(_: FastAPI) -> AsyncIterator[dict[str, TrainingManager]]:
    manager = TrainingManager()
    yield {"training": manager}
    manager.stop_run()


async def _get_training_manager(request: Request) -> TrainingManager:
    manager: TrainingManager = request.state.training
    return manager


TrainingDependency = Annotated[TrainingManager, Depends(_get_training_manager)]
router = APIRouter(tags=["tracks"], lifespan=_manage_lifespan)


@router.get("/track-review")
def read_review_page(
    archive: ArchiveDependency,
    camera: OptionalCameraParameter = None,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    origin: OriginParameter = OWN_ORIGIN,
    queue: Queue = "unchecked",
    name: Annotated[str | None, Query(max_length=1000, description=f"{UNNAMED} selects the unnamed tracks")] = None,
    offset: Annotated[int, Query(ge=0, le=100_000_000)] = 0,
    limit: Annotated[int, Query(ge=0, le=MAX_REQUEST_TRACKS)] = 100,
    holder: Annotated[str, Query(max_length=200, description="Leave out what other holders have leased")] = "",
) -> ReviewPage[TrackSummary]:
    """Return the totals of all groups of tracks, and a page of one group, the least certain first."""
    page = archive.track_review.read_page(
        camera,
        start,
        end,
        queue=queue,
        name="" if name == UNNAMED else name,
        origin=origin,
        offset=offset,
        limit=limit,
        holder=holder,
    )
    return ReviewPage(page.groups, page.group, [*map(summarize_track, page.tracks)], page.skipped)


@router.get("/track-review/tracks")
def find_tracks(
    archive: ArchiveDependency, tracks: Annotated[list[TrackId], Query(max_length=MAX_REQUEST_TRACKS)]
) -> list[TrackSummary]:
    """Return those of `tracks` that still exist."""
    return [*map(summarize_track, archive.tracks.find(tracks))]


@router.post("/track-review/name")
def name_tracks(request: Request, archive: ArchiveDependency, naming: TrackNaming) -> NamedTracks:
    """Name tracks as one change, in place of the author's earlier names. If an id is unknown, nothing changes."""
    author = resolve_author(request, naming.author)
    change = archive.tracks.label(naming.tracks, name=naming.name, taxon=naming.taxon, author=author)
    return NamedTracks(change.id, [*map(summarize_track, archive.tracks.find(naming.tracks))])


@router.post("/track-review/split")
def split_track(archive: ArchiveDependency, split: TrackSplit) -> list[TrackSummary]:
    """Split a track, and return its two parts."""
    return [*map(summarize_track, archive.tracks.split(split.track, split.time))]


@router.post("/track-review/merge")
def merge_tracks(archive: ArchiveDependency, merge: TrackIds) -> TrackSummary:
    """Merge tracks that follow one another, and return the result."""
    return summarize_track(archive.tracks.merge(merge.tracks))


@router.get("/training")
def get_training_status(manager: TrainingDependency) -> TrainingStatus:
    """Return the progress or the result of the latest run of the classifier that this server started."""
    return manager.status


@router.post("/training", status_code=202)
def start_training(
    request: Request, archive: ArchiveDependency, manager: TrainingDependency, training: TrainingRequest
) -> TrainingStatus:
    """Start to learn from the labels, and to predict the selected tracks."""
    scope = TrainingScope(training.camera, training.start, training.end, training.origin)
    return manager.start_run(archive.location, scope, resolve_author(request, training.author))


@router.delete("/training")
def stop_training(manager: TrainingDependency) -> TrainingStatus:
    """Stop the classifier. The predictions that it has stored stay."""
    return manager.stop_run()
