"""Look up the labels of many intervals at once, and derive each interval's review state."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from seareel import orm
from seareel.catalog.labels.review_state import State, get_review_state, iter_review_intervals
from seareel.catalog.labels.rows import ROUNDING_TOLERANCE_US, Label, iter_overlapping_labels
from seareel.core.intervals import Interval
from seareel.core.timestamps import US_PER_SECOND

# A label on one moment of a short event implies that all of it was reviewed. For a long event, it does not.
MAX_UNLABELLED_US = 120 * US_PER_SECOND
# After skipping this many labels between two intervals, a new scan reaches the next interval sooner.
_MAX_SKIPPED_LABELS = 32


def find_labels_by_interval(db: orm.Database, camera: str, intervals: Sequence[Interval]) -> list[list[Label]]:
    """Return the labels that overlap each of `intervals`, which may be in any order."""
    labels_by_interval: list[dict[str, Label]] = [{} for _ in intervals]
    sorted_indexes = sorted(range(len(intervals)), key=intervals.__getitem__)
    starts = [intervals[index][0] for index in sorted_indexes]
    max_ends = list(accumulate((intervals[index][1] for index in sorted_indexes), max))
    resume_index: int | None = 0
    while resume_index is not None and resume_index < len(intervals):
        labels = iter_overlapping_labels(db, camera, starts[resume_index], max_ends[-1])
        resume_index = None
        skipped_counts = Counter[int]()
        for label in labels:
            first, stop = bisect_right(max_ends, label.start_us), bisect_left(starts, label.end_us)
            for index in sorted_indexes[first:stop]:
                if intervals[index][1] > label.start_us:
                    labels_by_interval[index][label.key] = label
            skipped_counts[first] += stop <= first
            if skipped_counts[first] == _MAX_SKIPPED_LABELS:
                resume_index = first
                break
    return [list(labels_by_key.values()) for labels_by_key in labels_by_interval]


def filter_relevant_labels(labels: Iterable[Label], start_us: int, end_us: int) -> list[Label]:
    """Return the `labels` that overlap the interval, except those that reach into it only by a rounding error."""
    return [
        label
        for label in labels
        if min(label.end_us, end_us) - max(label.start_us, start_us)
        >= min(ROUNDING_TOLERANCE_US, (label.end_us - label.start_us + 1) // 2, end_us - start_us)
    ]


def is_interval_reviewed(labels: Sequence[Label], start_us: int, end_us: int) -> bool:
    """Return whether the interval is all `nothing`, or is `seen` with at most `MAX_UNLABELLED_US` unlabelled."""
    if (state := get_rounded_review_state(labels, start_us, end_us)) != "seen":
        return state == "nothing"
    unlabelled = (
        interval for interval in iter_review_intervals(labels, start_us, end_us) if interval.state == "unreviewed"
    )
    return sum(interval.end_us - interval.start_us for interval in unlabelled) <= MAX_UNLABELLED_US


def has_only_boxes(labels: Iterable[Label]) -> bool:
    """Return whether all of people's verdicts among `labels` are boxes, which say nothing of other tracks."""
    return all(label.box for label in labels if label.verdict and not label.by_model)


def get_rounded_review_state(labels: Sequence[Label], start_us: int, end_us: int) -> State:
    """Return the interval's review state. A label that misses its ends only by a rounding error covers it."""
    if not labels:
        return "unreviewed"
    relevant_labels = filter_relevant_labels(labels, start_us, end_us)
    margin_us = min(ROUNDING_TOLERANCE_US, (end_us - start_us) // 4)
    state = get_review_state(relevant_labels, start_us, end_us)
    return get_review_state(relevant_labels, start_us + margin_us, end_us - margin_us) if state == "partial" else state
