"""Bound the number of tracks that truly have a name, from a random sample that a person has checked.

The bounds are exact hypergeometric ones, so they assume nothing about the model that named the other tracks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from seareel.core.intervals import Interval
from seareel.reports.confidence_interval import compute_population_interval


class Estimate(NamedTuple):
    """A count of the tracks as they are now named, and a 95% interval for that count if all were checked."""

    value: int
    low: int
    high: int


class CountedTrack(NamedTuple):
    """A track's contribution to the count of one name."""

    weight: int
    """What it adds to the count if it has the name, such as its number of forward passages. At least 1."""
    has_name: bool
    is_checked: bool
    """Whether `has_name` is known from a person."""
    is_sampled: bool
    """Whether it is in the random sample, all of which is checked."""
    stratum: bool
    """Any property that is independent of the sample. Bounds are narrow if it predicts `has_name`."""


def estimate_count(tracks: Sequence[CountedTrack]) -> Estimate:
    """Return the total weight of the `tracks` that have the name.

    Each stratum is bounded separately. Adding the bounds is conservative, since their errors are independent.
    """
    tracks_by_stratum: dict[bool, list[CountedTrack]] = defaultdict(list)
    for track in tracks:
        tracks_by_stratum[track.stratum].append(track)
    bounds = [_bound_stratum(stratum_tracks) for stratum_tracks in tracks_by_stratum.values()]
    value = sum(track.weight for track in tracks if track.has_name)
    return Estimate(value, sum(low for low, _ in bounds), sum(high for _, high in bounds))


def _bound_stratum(tracks: Sequence[CountedTrack]) -> tuple[int, int]:
    """Bound how many of `tracks` have the name, and give the unchecked among them the least and greatest weights."""
    outcomes = [track.has_name for track in tracks if track.is_sampled]
    confirmed_weights = [track.weight for track in tracks if track.is_checked and track.has_name]
    unchecked_weights = sorted(track.weight for track in tracks if not track.is_checked)
    min_count, max_count = (
        max(0, count - len(confirmed_weights))
        for count in compute_population_interval(sum(outcomes), len(outcomes), len(tracks))
    )
    confirmed_total = sum(confirmed_weights)
    return confirmed_total + sum(unchecked_weights[:min_count]), confirmed_total + sum(
        unchecked_weights[::-1][:max_count]
    )


def compute_peak_overlap(intervals: Iterable[Interval]) -> int:
    """Return the largest number of `intervals` that contain one moment."""
    return max((count for _, count in _iter_overlap_counts(intervals)), default=0)


def find_peak_time(intervals: Iterable[Interval]) -> int | None:
    """Return the first moment that the largest number of `intervals` contain, or None if there are none."""
    return max(_iter_overlap_counts(intervals), key=itemgetter(1), default=(None, 0))[0]


def _iter_overlap_counts(intervals: Iterable[Interval]) -> Iterator[tuple[int, int]]:
    """Yield each start and end in ascending order, with the number of `intervals` that are open after it."""
    boundaries = sorted(boundary for start, end in intervals for boundary in ((start, 1), (end, -1)))
    return zip(map(itemgetter(0), boundaries), accumulate(map(itemgetter(1), boundaries)), strict=True)
