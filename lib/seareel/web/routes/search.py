"""Routes that search footage and stills. An example image is an upload or an archived item, never a file path."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from seareel.archive import Archive
from seareel.core.errors import InputError
from seareel.core.image.attributes import COLOURS, SHAPES, TEXTURES
from seareel.core.image.sighting import Sighting
from seareel.core.timestamps import parse_time_range
from seareel.search.query import MAX_RESULTS, Archived, Backlog, Effort, Match, Prediction, Results
from seareel.vision.embeddings import registry
from seareel.web.routes.common import IMAGE_REQUEST_BODY, ArchiveDependency, UploadBody, describe_binary_response
from seareel.web.routes.stills import StillSummary, summarize_still

router = APIRouter(tags=["search"])

# Embedding one segment takes up to 2.5 s, and computing its descriptors takes a tenth of that.
_MAX_EMBEDDED_PER_REQUEST, _MAX_DESCRIBED_PER_REQUEST = 2, 20
# Each result is verified against its row, so a total is exact only up to this number.
_MAX_COUNTED_RESULTS = 200


class SearchParameters(BaseModel):
    """The query parameters that footage search and still search share."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=1000)

    camera: str | None = None
    start: str | None = None
    end: str | None = None
    text: str | None = None
    like: Annotated[str | None, Field(description="A segment's key or a still's name")] = None
    place: Annotated[int, Field(ge=0, description="The index of a sighting in that segment")] = 0
    by: Literal["meaning", "looks"] | None = None
    offset: Annotated[int, Field(ge=0, description="The index of the page's first result")] = 0
    limit: Annotated[int, Field(ge=1, le=1000)] = 50
    work: Annotated[bool, Field(description="First process a few of the items in `backlog.left`")] = False

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


class FootageSearchParameters(SearchParameters):
    """The query parameters of a footage search."""

    kind: Literal["dense", "sparse"] | None = None
    colour: list[str] = []
    shape: list[str] = []
    texture: list[str] = []
    region: Annotated[list[float] | None, Field(min_length=4, max_length=4, description="Left, top, right, bottom")] = (
        None
    )
    near: Annotated[list[float] | None, Field(min_length=3, max_length=3, description="Latitude, longitude, km")] = None
    note: str | None = None


@dataclass(frozen=True)
class Vocabulary:
    """The values that the `colour`, `shape` and `texture` filters accept."""

    colours: tuple[str, ...]
    shapes: tuple[str, ...]
    textures: tuple[str, ...]
    meaning: bool
    """Whether the embedding model is installed, which `text` and `by=meaning` require."""


@dataclass(frozen=True)
class FoundSegment:
    """A segment that matches a search. `place` is the index of the matching sighting."""

    key: str
    camera: str
    recording: str
    kind: str
    start_us: int
    end_us: int
    """Both times are clipped to the search's range."""
    score: float
    place: int
    sighting: Sighting | None
    guess: Prediction | None


@dataclass(frozen=True)
class FoundStill:
    """A still that matches a search."""

    still: StillSummary
    score: float
    guess: Prediction | None


@dataclass(frozen=True)
class ResultPage[MatchT]:
    """One page of a search's results, and the candidates that have not been processed yet."""

    matches: list[MatchT]
    total: int
    is_lower_bound: bool
    """Whether there may be more results than `total`."""
    backlog: Backlog


@router.get("/search/vocabulary")
def vocabulary() -> Vocabulary:
    """Return the accepted filter values, and whether search by meaning is available."""
    return Vocabulary(COLOURS, SHAPES, TEXTURES, registry.is_model_available())


@router.get("/search")
def search(
    request: Request, archive: ArchiveDependency, parameters: Annotated[FootageSearchParameters, Query()]
) -> ResultPage[FoundSegment]:
    """Search footage. The best match is first."""
    return _search_footage(request, archive, parameters, None)


@router.post("/search/picture", openapi_extra=IMAGE_REQUEST_BODY)
def search_by_picture(
    request: Request,
    archive: ArchiveDependency,
    parameters: Annotated[FootageSearchParameters, Query()],
    image: UploadBody,
) -> ResultPage[FoundSegment]:
    """Search footage for an uploaded example image, which is not stored."""
    return _search_footage(request, archive, parameters, image)


@router.get("/stills/search")
def search_stills(
    request: Request, archive: ArchiveDependency, parameters: Annotated[SearchParameters, Query()]
) -> ResultPage[FoundStill]:
    """Search stills. The best match is first; without a ranking criterion, results are in time order."""
    return _search_stills(request, archive, parameters, None)


@router.post("/stills/search/picture", openapi_extra=IMAGE_REQUEST_BODY)
def search_stills_by_picture(
    request: Request, archive: ArchiveDependency, parameters: Annotated[SearchParameters, Query()], image: UploadBody
) -> ResultPage[FoundStill]:
    """Search stills for an uploaded example image, which is not stored."""
    return _search_stills(request, archive, parameters, image)


@router.get("/crop", response_class=Response, responses=describe_binary_response("image/jpeg"))
def crop(
    archive: ArchiveDependency,
    key: Annotated[str, Query(min_length=1, max_length=2000)],
    place: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Return a JPEG of sighting number `place` in a segment, or of the whole frame if it has no sightings."""
    with archive.streams.decode_limiter.acquire_slot():
        return Response(archive.crop(key, place), media_type="image/jpeg")


def _search_footage(
    request: Request, archive: Archive, parameters: FootageSearchParameters, image: bytes | None
) -> ResultPage[FoundSegment]:
    # A ranking matches every candidate, so counting further would only cost time.
    min_count = 0 if parameters.text or parameters.like or image is not None else _MAX_COUNTED_RESULTS
    max_count = max(min_count, parameters.page.stop + 1)
    results = _run_search(request, archive, archive.search, parameters, image, max_count)
    time_range = parse_time_range(parameters.start, parameters.end)
    matches = [_format_segment_match(match, *time_range) for match in results[parameters.page]]
    return ResultPage(matches, len(results), len(results) == max_count, results.backlog)


def _format_segment_match(match: Match, start_us: int | None, end_us: int | None) -> FoundSegment:
    segment, row = match.segment, match.segment.row
    return FoundSegment(
        segment.key,
        segment.camera,
        segment.recording.lineage,
        segment.kind,
        row.start_us if start_us is None else max(row.start_us, start_us),
        row.end_us if end_us is None else min(row.end_us, end_us),
        match.score,
        match.place,
        match.sighting,
        match.guess,
    )


def _search_stills(
    request: Request, archive: Archive, parameters: SearchParameters, image: bytes | None
) -> ResultPage[FoundStill]:
    results = _run_search(request, archive, archive.search_stills, parameters, image, parameters.page.stop)
    matches = [FoundStill(summarize_still(match.still), match.score, match.guess) for match in results[parameters.page]]
    total = len(results)
    if total == parameters.page.stop:
        still_count = archive.stills.count(parameters.camera, parameters.start, parameters.end)
        total = max(total, still_count - results.backlog.left)
    return ResultPage(matches, total, False, results.backlog)


def _run_search[MatchT](
    request: Request,
    archive: Archive,
    search_function: Callable[..., Results[MatchT]],
    parameters: SearchParameters,
    image: bytes | None,
    max_count: int,
) -> Results[MatchT]:
    """Return the first `max_count` results, after processing part of the backlog if a writer requested it."""
    if max_count > MAX_RESULTS:
        raise InputError(f"offset {parameters.offset}: a search lists {MAX_RESULTS:,} results; give a camera or a time")
    like = image if image is not None else Archived(parameters.like, parameters.place) if parameters.like else None
    by = parameters.by or ("meaning" if parameters.text or (like and registry.is_model_available()) else "looks")
    if by == "meaning" and not registry.is_model_available():
        raise InputError("this server has no model to search by meaning; run `seareel search --text` there once")
    filters: dict[str, Any] = parameters.model_dump(exclude={"place", "work", "offset"})
    filters |= {"like": like, "by": by, "limit": max_count}
    should_backfill = parameters.work and request.user.can_write
    backfill_limit = _MAX_EMBEDDED_PER_REQUEST if by == "meaning" else _MAX_DESCRIBED_PER_REQUEST
    max_backfill_count = backfill_limit if should_backfill else 0
    with archive.streams.transcode_limiter.acquire_slot() if should_backfill else nullcontext():
        return search_function(effort=Effort(most=max_backfill_count, runner=None), **filters)
