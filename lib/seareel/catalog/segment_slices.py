"""Clips segments to a time range and resolves overlaps, so that each instant plays once, from the best segment."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from seareel.catalog.records import Segment
from seareel.core.intervals import Interval, subtract_intervals


@dataclass(frozen=True)
class SegmentSlice:
    """The part of a segment in [`start_us`, `end_us`), in capture time."""

    segment: Segment
    start_us: int
    end_us: int


def clip_segments(segments: Iterable[Segment], start_us: int | None, end_us: int | None) -> Iterator[SegmentSlice]:
    """Yield each segment as a slice limited to [`start_us`, `end_us`). A bound of None is open."""
    for segment in segments:
        row = segment.row
        slice_start_us = row.start_us if start_us is None else max(row.start_us, start_us)
        yield SegmentSlice(segment, slice_start_us, row.end_us if end_us is None else min(row.end_us, end_us))


def _rank_dense_then_earlier(part: SegmentSlice) -> tuple[int, ...]:
    return not part.segment.row.dense, part.start_us


def resolve_overlaps(
    slices: Iterable[SegmentSlice], rank: Callable[[SegmentSlice], tuple[int, ...]] = _rank_dense_then_earlier
) -> list[SegmentSlice]:
    """Return disjoint slices in time order.

    In an overlap, the lowest `rank` takes precedence: by default dense over sparse, then earlier over later.
    """
    resolved: list[SegmentSlice] = []
    for part in sorted(slices, key=rank):
        covered = list(_iter_overlapping_intervals(resolved, part))
        for interval in subtract_intervals([(part.start_us, part.end_us)], covered):
            insort(resolved, SegmentSlice(part.segment, *interval), key=lambda other: other.start_us)
    return resolved


def iter_resolved_slices(slices: Iterable[SegmentSlice]) -> Iterator[SegmentSlice]:
    """Yield the result of `resolve_overlaps` lazily. `slices` must be sorted by start time."""
    overlapping: list[SegmentSlice] = []
    end_us = 0
    for segment_slice in slices:
        if overlapping and segment_slice.start_us >= end_us:
            yield from resolve_overlaps(overlapping) if len(overlapping) > 1 else overlapping
            overlapping = []
        end_us = max(end_us, segment_slice.end_us) if overlapping else segment_slice.end_us
        overlapping.append(segment_slice)
    yield from resolve_overlaps(overlapping)


def _iter_overlapping_intervals(slices: list[SegmentSlice], target: SegmentSlice) -> Iterator[Interval]:
    """Yield the intervals of the sorted, disjoint `slices` that overlap `target`."""
    first = bisect_right(slices, target.start_us, key=lambda part: part.end_us)
    stop = bisect_left(slices, target.end_us, key=lambda part: part.start_us)
    return ((part.start_us, part.end_us) for part in slices[first:stop])
