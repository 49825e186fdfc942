"""The queues in which people review tracks, `Archive.track_review`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import get_args

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.leases import Leases
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import find_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import InputError
from seareel.core.timestamps import TimeInput, parse_time_range
from seareel.reports.counts.queues import Queue
from seareel.reports.counts.track_selection import TrackSelection

MAX_PAGE_TRACKS = 10_000
LEASE_QUEUE = "tracks"


@dataclass(frozen=True)
class TrackGroup:
    """The tracks of one queue that have one name, which is empty for unnamed tracks and for the sample."""

    queue: Queue
    name: str
    total: int


@dataclass(frozen=True)
class ReviewPage[TrackT]:
    """A page of one group's tracks."""

    groups: list[TrackGroup]
    """All groups of all queues, the largest first."""
    group: TrackGroup
    tracks: list[TrackT]
    skipped: dict[str, int]
    """The number of tracks up to the end of the page that were left out, by the reviewer who has leased them."""


class TrackReview:
    """Groups tracks by name, and orders each group for review."""

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        self._open_catalog = open_catalog

    def read_page(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        queue: Queue = "unchecked",
        name: str | None = None,
        origin: str = OWN_ORIGIN,
        offset: int = 0,
        limit: int = 100,
        holder: str = "",
    ) -> ReviewPage[ObjectTrack]:
        """Return a page of the tracks in `queue` that have `name`, and the totals of all groups.

        The least certain tracks are first, or among unnamed tracks the clearest. Without `name`, the largest group
        that has a track to show is used. Given a `holder`, the tracks that other holders have leased are left out.
        """
        if queue not in (queues := get_args(Queue.__value__)):
            raise InputError(f"queue {queue}: no such queue; use one of {', '.join(queues)}")
        _validate_page(offset, limit)
        catalog = self._open_catalog()
        selection = TrackSelection(catalog, camera, *parse_time_range(start, end), origin)
        groups = [TrackGroup(*key, total) for key, total in selection.count_groups().items()]
        groups.sort(key=lambda group: (-group.total, group.name))
        reviewer_by_id = Leases(self._open_catalog).list_taken(LEASE_QUEUE, holder) if holder else {}
        page = ReviewPage[ObjectTrack](groups, TrackGroup(queue, name or "", 0), [], {})
        for group in (group for group in groups if group.queue == queue and name in (None, group.name)):
            skipped = Counter[str]()
            track_ids = _skip_leased(selection.iter_track_ids(queue, [group.name]), reviewer_by_id, skipped)
            page = ReviewPage(groups, group, find_tracks(catalog, islice(track_ids, offset, offset + limit)), skipped)
            if page.tracks:
                break
        return page

    def list_uncertain(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        origin: str = OWN_ORIGIN,
        limit: int = 20,
    ) -> list[ObjectTrack]:
        """Return the tracks to check next: those whose predictions are least certain, whatever their names."""
        _validate_page(0, limit)
        selection = TrackSelection(self._open_catalog(), camera, *parse_time_range(start, end), origin)
        tracks = selection.list_tracks("unchecked", {name for _, name in selection.count_groups() if name}, limit)
        return [track for track in tracks if track.naming.named_by == "model"]


def _validate_page(offset: int, limit: int) -> None:
    if offset < 0 or not 0 <= limit <= MAX_PAGE_TRACKS:
        raise InputError(
            f"offset {offset} and limit {limit}: give an offset from 0, and a limit from 0 to {MAX_PAGE_TRACKS:,}"
        )


def _skip_leased(track_ids: Iterator[str], reviewer_by_id: Mapping[str, str], skipped: Counter[str]) -> Iterator[str]:
    for track_id in track_ids:
        if track_id in reviewer_by_id:
            skipped[reviewer_by_id[track_id]] += 1
        else:
            yield track_id
