"""Find the totals and the first tracks of review queues, without reading the days that have none of those tracks."""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import find_tracks
from seareel.reports.counts.observations import Observation, validate_origin
from seareel.reports.counts.queues import GroupSummary, Queue, Rank, iter_memberships, summarize_groups
from seareel.reports.counts.track_index import TrackIndex, open_track_indexes


class _CameraDay(NamedTuple):
    """The tracks that one day of one camera contributes to the selection."""

    groups: list[GroupSummary]
    read_observations: Callable[[], list[Observation]]


class TrackSelection:
    """The tracks of one origin that overlap a range, on one camera or on all."""

    def __init__(
        self, catalog: Catalog, camera: str | None, start_us: int | None, end_us: int | None, origin: str
    ) -> None:
        self._catalog = catalog
        self._days: list[_CameraDay] = []
        for index in open_track_indexes(catalog, camera, start_us, end_us, validate_origin(catalog, origin)):
            for day, summary in index.read_summaries().items():
                read_observations = partial(_read_observations, index, day)
                # A summary omits the tracks that began on an earlier day, and knows of no bound within its day.
                is_first = start_us is not None and day == start_us // US_PER_DAY
                is_clipped = is_first or index.time_range[1] < (day + 1) * US_PER_DAY
                groups = summarize_groups(read_observations()) if is_clipped else summary.groups
                self._days.append(_CameraDay(groups, read_observations))

    def count_groups(self) -> Counter[tuple[Queue, str]]:
        """Return the number of tracks by (queue, name)."""
        totals = Counter[tuple[Queue, str]]()
        for group in (group for day in self._days for group in day.groups):
            totals[group.queue, group.name] += group.total
        return totals

    def iter_track_ids(self, queue: Queue, names: Container[str]) -> Iterator[str]:
        """Yield the ids of the tracks in `queue` that have one of `names`, in order of rank."""
        # A day stands in the heap, with an empty id, at the rank of its first track until that rank is reached.
        heap: list[tuple[Rank, str, int]] = [
            (min(ranks), "", day_index)
            for day_index, day in enumerate(self._days)
            if (ranks := [group.first_rank for group in day.groups if group.queue == queue and group.name in names])
        ]
        heapq.heapify(heap)
        while heap:
            _, track_id, day_index = heapq.heappop(heap)
            if track_id:
                yield track_id
                continue
            for entry in self._days[day_index].read_observations():
                for entry_queue, name, rank in iter_memberships(entry):
                    if entry_queue == queue and name in names:
                        heapq.heappush(heap, (rank, entry.id, day_index))

    def list_tracks(self, queue: Queue, names: Container[str], limit: int) -> list[ObjectTrack]:
        return find_tracks(self._catalog, islice(self.iter_track_ids(queue, names), limit))


def _read_observations(index: TrackIndex, day: int) -> list[Observation]:
    """Return the observations that overlap the index's range, and whose first day in that range is `day`."""
    start_us, end_us = index.time_range
    return [
        entry
        for entry in index.read_day(day).observations
        if entry.start_us < end_us and start_us < entry.end_us and max(entry.start_us, start_us) // US_PER_DAY == day
    ]
