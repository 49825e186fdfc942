"""Estimate the detector's miss rate from reviewed controls, and separately list its close calls."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from seareel import orm
from seareel.catalog.labels.disagreement import describe_disagreement
from seareel.catalog.labels.review_state import State
from seareel.catalog.labels.rows import Label
from seareel.catalog.rollups.reader import RollupReader
from seareel.core.intervals import merge_intervals
from seareel.core.timestamps import US_PER_SECOND, CameraInterval, format_duration
from seareel.reports.confidence_interval import CONFIDENCE, compute_confidence_interval
from seareel.reports.review_state import filter_relevant_labels, find_labels_by_interval, get_rounded_review_state

_REVIEWED_STATES = ("seen", "nothing")
_ControlEntry = tuple[bytes, str, int, int, str, State]
"""(sort key, camera, start_us, end_us, disagreement, review state)."""


@dataclass(frozen=True)
class Control(CameraInterval):
    """A random sample of sparse footage that is kept intact, so that the detector's misses can be counted."""

    place: int
    """The control's position in the shuffled order, starting at 1."""
    state: State
    disagreement: str = ""
    """What each person says, if they contradict each other."""


@dataclass(frozen=True)
class CloseCall(CameraInterval):
    """A sparse segment whose score came close to the threshold for keeping it."""

    score: float
    intact: bool
    state: State
    disagreement: str = ""


@dataclass(frozen=True)
class MissRateEstimate:
    """The fraction of controls in which something was seen.

    A control is about 10 s of usable time classified as empty.
    """

    controls: int
    reviewed: int
    misses: int
    partial: int
    """The number of partly reviewed controls with nothing seen so far. They are excluded from the estimate."""
    skipped: int
    """The number of unreviewed controls before the last reviewed one.

    If there are any, the sample may be biased.
    """
    reviewed_seconds: float
    sparse_seconds: float
    rate: float | None
    low: float | None
    high: float | None
    """`low` and `high` bound the exact 95% interval. They and `rate` are None until a control has been reviewed."""
    statement: str


@dataclass(frozen=True)
class Audit:
    """The miss rate estimate, and one page of controls."""

    estimate: MissRateEstimate
    controls: tuple[Control, ...]


def build_audit(
    db: orm.Database,
    readers: Iterable[RollupReader],
    start_us: int | None,
    end_us: int | None,
    page: slice,
    unreviewed_only: bool,
) -> Audit:
    """Return the miss rate estimate over all controls in the range, and the `page` of them in shuffled order."""
    entries: list[_ControlEntry] = []
    sparse_us = 0
    for reader in readers:
        rollups, camera = list(reader.iter_rollups(start_us, end_us)), reader.camera
        sparse_us += sum(rollup.sparse_us for rollup in rollups)
        intervals = list(merge_intervals(interval for rollup in rollups for interval in rollup.controls))
        for interval, labels in zip(intervals, find_labels_by_interval(db, camera, intervals), strict=True):
            # Sort by a hash of each control, so that the order is the same for any range and after further ingests.
            sort_key = hashlib.sha256(f"audit/{camera}/{interval[0]}".encode()).digest()
            state, disagreement = _summarize_review(labels, *interval)
            entries.append((sort_key, camera, *interval, disagreement, state))
    entries.sort()
    numbered_entries = (
        (position, entry)
        for position, entry in enumerate(entries, 1)
        if not (unreviewed_only and entry[-1] in _REVIEWED_STATES)
    )
    page_entries = islice(numbered_entries, page.start, page.stop)
    controls = (
        Control(camera, start, end, position, state, disagreement)
        for position, (_, camera, start, end, disagreement, state) in page_entries
    )
    return Audit(_estimate_miss_rate(entries, sparse_us / US_PER_SECOND), tuple(controls))


def _summarize_review(labels: Sequence[Label], start_us: int, end_us: int) -> tuple[State, str]:
    """Return the interval's review state and its disagreement."""
    disagreement = describe_disagreement(filter_relevant_labels(labels, start_us, end_us)) if labels else ""
    return get_rounded_review_state(labels, start_us, end_us), disagreement


def _estimate_miss_rate(entries: Sequence[_ControlEntry], sparse_seconds: float) -> MissRateEstimate:
    """Return the estimate for `entries`, which must be in shuffled order."""
    state_counts = Counter(entry[-1] for entry in entries)
    reviewed_controls = [
        (position, end - start)
        for position, (_, _, start, end, _, state) in enumerate(entries, 1)
        if state in _REVIEWED_STATES
    ]
    reviewed_count = len(reviewed_controls)
    miss_count = state_counts["seen"]
    reviewed_seconds = sum(duration_us for _, duration_us in reviewed_controls) / US_PER_SECOND
    skipped_count = reviewed_controls[-1][0] - reviewed_count if reviewed_controls else 0
    partial_count = state_counts["partial"]
    counts = len(entries), reviewed_count, miss_count, partial_count, skipped_count, reviewed_seconds, sparse_seconds
    if not reviewed_controls:
        unreviewed_statement = f"No control has been reviewed yet, of {len(entries):,}, so the miss rate is unknown."
        no_controls_statement = "This footage has no controls, so its miss rate cannot be estimated."
        return MissRateEstimate(*counts, None, None, None, unreviewed_statement if entries else no_controls_statement)
    low, high = compute_confidence_interval(miss_count, reviewed_count)
    statement = (
        f"{reviewed_count:,} of {len(entries):,} controls {'was' if reviewed_count == 1 else 'were'} reviewed: "
        f"{format_duration(reviewed_seconds)}, sampled at random from the {format_duration(sparse_seconds)} "
        f"that the detector classified as empty. Something was seen in {miss_count:,}, a miss rate of "
        f"{_format_percent(miss_count / reviewed_count)} per {reviewed_seconds / reviewed_count:.0f} s of footage "
        f"({CONFIDENCE:.0%} Clopper-Pearson interval: {_format_percent(low)} to {_format_percent(high)})."
    )
    if disputed_count := sum(bool(disagreement) for *_, disagreement, _ in entries):
        statement += f" Reviewers disagree on {disputed_count:,}; one person's sighting makes a control a miss."
    if skipped_count:
        statement += f" They may not be a fair sample until the {skipped_count:,} skipped in the order are reviewed."
    return MissRateEstimate(*counts, miss_count / reviewed_count, low, high, statement)


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def find_close_calls(
    db: orm.Database, readers: Iterable[RollupReader], start_us: int | None, end_us: int | None, limit: int
) -> list[CloseCall]:
    """Return the `limit` highest-scoring sparse segments in the range, with their review states."""
    candidates = []
    for reader in readers:
        # A segment that crosses midnight is in two rollups.
        camera_calls = {call for rollup in reader.iter_rollups(start_us, end_us) for call in rollup.close_calls[:limit]}
        candidates += [(call, reader.camera) for call in heapq.nlargest(limit, camera_calls)]
    results = []
    for (score, start, end, intact), camera in heapq.nlargest(limit, candidates):
        (labels,) = find_labels_by_interval(db, camera, [(start, end)])
        results.append(CloseCall(camera, start, end, score, intact, *_summarize_review(labels, start, end)))
    return results
