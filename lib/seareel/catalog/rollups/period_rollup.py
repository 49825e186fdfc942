"""Summarize a camera's segments over one period, usually a day. This module performs no I/O."""

import heapq
from collections.abc import Container, Iterable, Iterator, Sequence
from copy import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from seareel.catalog.events import group_rows_by_event
from seareel.catalog.records import JOIN_TOLERANCE_US, Segment, SegmentRow
from seareel.core.intervals import Interval, clip_intervals, measure_union, merge_intervals

Int64Array = NDArray[np.int64]

FOOTAGE_STATES = ("unrecorded", "deleted", "blind", "sparse", "dense")
"""In order of precedence: where recordings overlap, time counts once, in the last state that any of them has."""
UNRECORDED, DELETED, BLIND, SPARSE, DENSE = range(5)
LOOKBACK_US = JOIN_TOLERANCE_US + 1
"""How far before a period its segments are read, to determine whether an event continues into it."""
MAX_CLOSE_CALLS = 100
REASON_MARKED_EMPTY = "marked empty"
"""The reason of a sparse segment that was dense until a person marked it as empty."""

_TIME_DTYPE = np.dtype("<i8")
_EVENT_DTYPE = np.dtype(
    [("start", _TIME_DTYPE), ("end", _TIME_DTYPE), ("peak", _TIME_DTYPE), ("score", "<f8"), ("reason", "u1")]
)


class EventPart(NamedTuple):
    """An event as seen from one period. If it starts before the period, its true start may be earlier still."""

    start_us: int
    end_us: int
    peak_us: int
    score: float
    reason: str


class PeriodTimeline(Struct, frozen=True, array_like=True):
    """A period's states and events, exact to the microsecond.

    Its arrays are stored as bytes, which need no decoding.
    """

    packed_edges: bytes
    packed_states: bytes
    packed_events: bytes = b""
    reasons: tuple[str, ...] = ()
    before_deletion: PeriodTimeline | None = None

    @property
    def observed(self) -> PeriodTimeline:
        """The timeline in which deleted video has the states and events that it had, as far as they are known."""
        return self.before_deletion or self

    @property
    def edges(self) -> Int64Array:
        """The (n + 1,) times that split the period into n intervals."""
        return np.frombuffer(self.packed_edges, _TIME_DTYPE)

    @property
    def states(self) -> NDArray[np.uint8]:
        """The (n,) state of each interval, as an index into `FOOTAGE_STATES`."""
        return np.frombuffer(self.packed_states, np.uint8)

    def list_event_parts(self) -> list[EventPart]:
        records = np.frombuffer(self.packed_events, _EVENT_DTYPE).tolist()
        return [EventPart(start, end, peak, score, self.reasons[reason]) for start, end, peak, score, reason in records]

    def compute_cumulative_totals(self, times: Int64Array) -> Int64Array:
        """Return the totals from the period's start to each time, with the shape (len(times), 5).

        The columns are the blind, sparse and dense microseconds, the events begun, and the deleted microseconds.
        """
        edges, times = self.edges, times.clip(self.edges[0], self.edges[-1])
        is_in_state = self.states[:, None] == np.array([BLIND, SPARSE, DENSE, DELETED])
        durations_us = is_in_state * np.diff(edges)[:, None]
        interval_indexes = np.searchsorted(edges[:-1], times, "right") - 1
        earlier_intervals_us = (durations_us.cumsum(axis=0) - durations_us)[interval_indexes]
        current_interval_us = is_in_state[interval_indexes] * (times - edges[interval_indexes])[:, None]
        event_starts = np.frombuffer(self.packed_events, _EVENT_DTYPE)["start"]
        event_counts = np.searchsorted(event_starts, times) - np.searchsorted(event_starts, edges[0])
        totals_us = earlier_intervals_us + current_interval_us
        return np.column_stack([totals_us[:, :3], event_counts, totals_us[:, 3]])

    def iter_intervals(self, start_us: int, end_us: int) -> Iterator[tuple[int, int, int]]:
        """Yield (start, end, state) for each interval that overlaps the range, clipped to the range."""
        first = max(0, int(np.searchsorted(self.edges, start_us, "right")) - 1)
        stop = int(np.searchsorted(self.edges, end_us))
        edges = self.edges[first : stop + 1].clip(start_us, end_us).tolist()
        return zip(edges, edges[1:], self.states[first:stop].tolist(), strict=False)


class SegmentTotals(NamedTuple):
    """The number and sizes of a set of segments. The field names match those of `CameraStats`."""

    segments: int
    source_bytes: int
    stored_bytes: int
    shrinkable_bytes: int
    moved_bytes: int


class CloseCallEntry(NamedTuple):
    """A close call as it is stored in a rollup. Tuples order by score."""

    score: float
    start_us: int
    end_us: int
    intact: bool


class PeriodRollup(Struct, frozen=True, array_like=True):
    """A period's totals, in a form that sums exactly over any sequence of consecutive periods.

    Times and events include deleted video. Segments, recordings, controls and close calls do not.
    """

    first_us: int
    last_us: int
    blind_us: int
    sparse_us: int
    dense_us: int
    control_us: int
    deleted_us: int
    recorded_us: int
    movable_bytes: int
    """The local full-quality video of the segments that begin in the period."""
    begun: SegmentTotals
    """The totals of the segments that begin in the period."""
    carried: SegmentTotals
    """The totals of the segments that begin before the period and extend into it."""
    events_begun: int
    events_carried: int
    contained_recording_count: int
    shared_recording_ids: tuple[str, ...]
    """The IDs of the recordings that extend beyond the period, which other periods may also count."""
    packed_controls: bytes
    close_calls: tuple[CloseCallEntry, ...]

    @property
    def controls(self) -> list[Interval]:
        """The intervals of the period's controls."""
        return [(start, end) for start, end in np.frombuffer(self.packed_controls, _TIME_DTYPE).reshape(-1, 2).tolist()]


class PeriodContent(NamedTuple):
    """What was recorded in a period and in the `LOOKBACK_US` before it."""

    segments: Sequence[Segment]
    """The visible segments, in key order."""
    moved_keys: Container[bytes]
    """The keys of those whose video is on a tier."""
    deleted_intervals: Sequence[Interval]
    deleted_rows: Sequence[SegmentRow]
    """Rows without payloads, for the parts of `deleted_intervals` whose classification is known."""


def summarize_period(content: PeriodContent, start_us: int, end_us: int) -> tuple[PeriodTimeline, PeriodRollup | None]:
    """Return the period's timeline and rollup. The rollup is None if nothing was recorded."""
    rows = [segment.row for segment in content.segments]
    timeline = _build_timeline(rows, content.deleted_intervals, start_us, end_us)
    if content.deleted_rows:
        observed_rows = sorted([*rows, *content.deleted_rows], key=lambda row: row.start_us)
        timeline = replace(timeline, before_deletion=_build_timeline(observed_rows, (), start_us, end_us))
    period_segments = [segment for segment in content.segments if segment.row.end_us > start_us]
    recorded = [(segment.row.start_us, segment.row.end_us) for segment in period_segments]
    if not (recorded := [*recorded, *(part for part in content.deleted_intervals if part[1] > start_us)]):
        return timeline, None
    stored_totals, observed_totals = (
        layer.compute_cumulative_totals(np.array([end_us]))[0].tolist() for layer in (timeline, timeline.observed)
    )
    blind_us, sparse_us, dense_us, events_begun, _ = observed_totals
    begun_rows = [row for row in rows if row.start_us >= start_us]
    carried_rows = [row for row in rows if row.start_us < start_us < row.end_us]
    control_rows = (segment.row for segment in period_segments if segment.row.held == "control")
    control_intervals = clip_intervals(((row.start_us, row.end_us) for row in control_rows), (start_us, end_us))
    recording_durations = {segment.recording.ref: segment.recording.duration_us for segment in period_segments}
    shared_ids = sorted(
        ref.id
        for ref, duration_us in recording_durations.items()
        if not start_us <= ref.start_us <= end_us - duration_us
    )
    return timeline, PeriodRollup(
        first_us=min(start for start, _ in recorded),
        last_us=max(end for _, end in recorded),
        blind_us=blind_us,
        sparse_us=sparse_us,
        dense_us=dense_us,
        control_us=measure_union(control_intervals),
        deleted_us=stored_totals[-1],
        recorded_us=sum(stored_totals[:3]) + stored_totals[-1],
        movable_bytes=_sum_video_bytes(
            row for row in begun_rows if not (content.moved_keys and row.key in content.moved_keys)
        ),
        begun=_sum_rows(begun_rows, content.moved_keys),
        carried=_sum_rows(carried_rows, content.moved_keys),
        events_begun=events_begun,
        events_carried=len(timeline.observed.list_event_parts()) - events_begun,
        contained_recording_count=len(recording_durations) - len(shared_ids),
        shared_recording_ids=tuple(shared_ids),
        packed_controls=np.array(_find_control_intervals(period_segments, timeline), _TIME_DTYPE).tobytes(),
        close_calls=tuple(heapq.nlargest(MAX_CLOSE_CALLS, _iter_close_calls(period_segments, timeline))),
    )


def _build_timeline(
    rows: Sequence[SegmentRow], deleted_intervals: Sequence[Interval], start_us: int, end_us: int
) -> PeriodTimeline:
    parts = [part for part in _iter_event_parts(rows) if part.end_us > start_us]
    reasons = tuple(sorted({part.reason for part in parts}))
    events = np.array([(*part[:-1], reasons.index(part.reason)) for part in parts], _EVENT_DTYPE)
    return PeriodTimeline(
        *_encode_state_intervals(rows, deleted_intervals, start_us, end_us), events.tobytes(), reasons
    )


def _iter_event_parts(all_rows: Sequence[SegmentRow]) -> Iterator[EventPart]:
    for rows in group_rows_by_event(all_rows):
        top_row = max(rows, key=lambda row: row.score)
        yield EventPart(
            rows[0].start_us, max(row.end_us for row in rows), top_row.start_us, top_row.score, top_row.reason
        )


def _encode_state_intervals(
    rows: Sequence[SegmentRow], deleted_intervals: Sequence[Interval], start_us: int, end_us: int
) -> tuple[bytes, bytes]:
    """Return the packed edges and states that tile the period, with adjacent intervals of one state merged."""
    unclipped = [*((row.start_us, row.end_us) for row in rows), *deleted_intervals]
    intervals = np.array(unclipped, _TIME_DTYPE).reshape(-1, 2).clip(start_us, end_us)
    row_states = np.full(len(intervals), DELETED)
    row_states[: len(rows)] = [BLIND if row.blind else DENSE if row.dense else SPARSE for row in rows]
    edges = np.union1d(intervals, [start_us, end_us])
    states = np.zeros(len(edges) - 1, np.uint8)
    for state in (DELETED, BLIND, SPARSE, DENSE):
        begun_counts, ended_counts = (
            np.searchsorted(np.sort(bounds), edges[:-1], "right") for bounds in intervals[row_states == state].T
        )
        states[begun_counts > ended_counts] = state
    is_state_change = np.r_[True, states[1:] != states[:-1]]
    return edges[np.r_[is_state_change, True]].astype(_TIME_DTYPE).tobytes(), states[is_state_change].tobytes()


def _sum_rows(rows: Sequence[SegmentRow], moved_keys: Container[bytes]) -> SegmentTotals:
    return SegmentTotals(
        len(rows),
        sum(row.source_bytes for row in rows),
        sum(payload.bytes for row in rows for payload in row.payloads.values()),
        _sum_video_bytes(row for row in rows if len(row.payloads) > 1),
        _sum_video_bytes(row for row in rows if moved_keys and row.key in moved_keys),
    )


def _sum_video_bytes(rows: Iterable[SegmentRow]) -> int:
    return sum(row.payloads["video"].bytes for row in rows if "video" in row.payloads)


def _find_control_intervals(segments: Sequence[Segment], timeline: PeriodTimeline) -> list[Interval]:
    """Return the disjoint intervals of control time that are usable and that no other recording keeps as an event."""
    control_rows = (segment.row for segment in segments if segment.row.held == "control" and not segment.row.blind)
    sparse_parts = (
        (start, end)
        for interval in merge_intervals((row.start_us, row.end_us) for row in control_rows)
        for start, end, state in timeline.iter_intervals(*interval)
        if state == SPARSE
    )
    intervals: list[Interval] = []
    for start, end in sparse_parts:
        # A control that spans several short files is still one sample, so join its parts across unrecorded gaps.
        if (
            intervals
            and start - intervals[-1][1] <= JOIN_TOLERANCE_US
            and all(state == UNRECORDED for *_, state in timeline.iter_intervals(intervals[-1][1], start))
        ):
            start = intervals.pop()[0]
        intervals.append((start, end))
    return intervals


def _iter_close_calls(segments: Sequence[Segment], timeline: PeriodTimeline) -> Iterator[CloseCallEntry]:
    """Yield the sparse segments with a positive score that are not controls and not covered by another's event."""
    candidates = [
        candidate
        for candidate in segments
        if not (candidate.row.dense or candidate.row.blind or candidate.row.held == "control")
        and candidate.row.score > 0
        and candidate.row.reason != REASON_MARKED_EMPTY
    ]
    times = np.array([(segment.row.start_us, segment.row.end_us) for segment in candidates], _TIME_DTYPE).ravel()
    sparse_durations_us = np.diff(timeline.compute_cumulative_totals(times)[:, 1])[::2]
    for segment in compress(candidates, sparse_durations_us.tolist()):
        score = segment.row.score / (segment.recording.method.score_threshold or 1)
        yield CloseCallEntry(score, segment.row.start_us, segment.row.end_us, segment.intact)
