"""Assign tracks to the groups of the review queues, and order them within each group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from seareel.reports.counts.observations import Observation

type Queue = Literal["unchecked", "disputed", "checked", "sample"]
"""Each track is in one of the first three. `sample` has the unchecked ones that are counted, in their random order."""
type Rank = tuple[float, int]
"""The position of a track in its group. The lowest is first."""


class GroupSummary(NamedTuple):
    """The tracks of one queue that have one name."""

    queue: Queue
    name: str
    total: int
    first_rank: Rank


def iter_memberships(entry: Observation) -> Iterator[tuple[Queue, str, Rank]]:
    """Yield the (queue, name, rank) of each group that has `entry`."""
    if entry.is_checked:
        yield "disputed" if entry.is_disputed else "checked", entry.name[0], (0, entry.start_us)
        return
    # Unnamed tracks are labelled to train a classifier, for which the clearest are the best.
    certainty = -entry.clarity if not entry.named_by else 1 if entry.confidence is None else entry.confidence
    yield "unchecked", entry.name[0], (certainty, entry.start_us)
    if not entry.is_duplicate:
        yield "sample", "", (entry.sample_rank, entry.start_us)


def summarize_groups(observations: Iterable[Observation]) -> list[GroupSummary]:
    ranks_by_group: dict[tuple[Queue, str], list[Rank]] = defaultdict(list)
    for entry in observations:
        for queue, name, rank in iter_memberships(entry):
            ranks_by_group[queue, name].append(rank)
    return [GroupSummary(queue, name, len(ranks), min(ranks)) for (queue, name), ranks in ranks_by_group.items()]
