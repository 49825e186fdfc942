"""Derive the review state of footage from human labels. Model labels and notes do not change the state."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from seareel.catalog.labels.rows import ROUNDING_TOLERANCE_US, Label
from seareel.core.intervals import Interval, merge_intervals, subtract_intervals

State = Literal["unreviewed", "partial", "nothing", "seen"]
"""`partial` means that only a part of an interval was reviewed, and nothing was seen there."""


@dataclass(frozen=True)
class ReviewInterval:
    """An interval of capture time with one review state."""

    start_us: int
    end_us: int
    state: State


def iter_review_intervals(labels: Iterable[Label], start_us: int, end_us: int) -> Iterator[ReviewInterval]:
    """Partition [`start_us`, `end_us`) by review state. `seen` takes precedence over `nothing`."""
    intervals_by_verdict: dict[str, list[Interval]] = {"seen": [], "nothing": []}
    for label in labels:
        if label.verdict and not label.by_model and label.start_us < end_us and label.end_us > start_us:
            intervals_by_verdict[label.verdict].append((max(label.start_us, start_us), min(label.end_us, end_us)))
    level_changes = {start_us: 0, end_us: 0}
    for weight, verdict in enumerate(("nothing", "seen"), 1):
        for start, end in merge_intervals(intervals_by_verdict[verdict]):
            level_changes[start] = level_changes.get(start, 0) + weight
            level_changes[end] = level_changes.get(end, 0) - weight
    level, state_start_us = 0, start_us
    state: State = "unreviewed"
    for time_us in sorted(level_changes):
        level += level_changes[time_us]
        next_state: State = "seen" if level >= 2 else "nothing" if level else "unreviewed"
        if next_state != state or time_us == end_us:
            if time_us > state_start_us:
                yield ReviewInterval(state_start_us, time_us, state)
            state_start_us, state = time_us, next_state


def is_confirmed_empty(labels: Iterable[Label], start_us: int, end_us: int, recording: str = "") -> bool:
    """Return whether people have marked all of the interval `nothing`, and no person or model has a sighting in it.

    A `nothing` label that names a recording counts only if that is the lineage `recording`.
    """
    overlapping = [label for label in labels if label.start_us < end_us and label.end_us > start_us]
    empty_intervals = (
        label.interval
        for label in overlapping
        if label.verdict == "nothing" and not label.by_model and label.recording in ("", recording)
    )
    margin_us = min(ROUNDING_TOLERANCE_US, (end_us - start_us) // 4)
    is_covered = not any(subtract_intervals([(start_us + margin_us, end_us - margin_us)], empty_intervals))
    return is_covered and all(label.verdict != "seen" for label in overlapping)


def get_review_state(labels: Iterable[Label], start_us: int, end_us: int) -> State:
    """Return the state of the whole interval: `seen` if any part is, and `nothing` only if all of it was reviewed."""
    states = {interval.state for interval in iter_review_intervals(labels, start_us, end_us)}
    return "seen" if "seen" in states else "partial" if len(states) > 1 else next(iter(states), "unreviewed")
