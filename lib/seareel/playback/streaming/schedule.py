"""Selects the footage to play next. Each query reads a bounded number of rows, whatever the archive's size."""

from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Literal

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.segment_slices import SegmentSlice, clip_segments, resolve_overlaps
from seareel.core.errors import InputError
from seareel.core.intervals import Interval, merge_intervals
from seareel.core.timestamps import format_iso

PlaybackMode = Literal["natural", "events", "fast"]

_MAX_SCANNED_ROWS = 2000
MAX_LISTED_SEGMENTS = 50_000


@dataclass(frozen=True)
class RecordingSpan:
    """An interval in which one recording has footage throughout. The field names are JSON keys of the HTTP API."""

    start_us: int
    end_us: int
    recording: str
    """Its lineage."""
    file_name: str


@dataclass(frozen=True)
class UpcomingFootage:
    """The result of a forward search for footage."""

    slices: list[SegmentSlice]
    resume_us: int | None = None
    """If `slices` is empty: the time at which to resume the search, or None if there is no more footage."""


def find_upcoming_footage(
    catalog: Catalog,
    camera: str,
    start_us: int,
    end_us: int | None,
    mode: PlaybackMode,
    lookahead_us: int = 0,
    recording: str | None = None,
) -> UpcomingFootage:
    """Return the first slice at or after `start_us`. If it is sparse, include the next `lookahead_us` of footage.

    Where recordings overlap, the one whose lineage is `recording` is preferred.
    """
    segments: list[Segment] = []
    horizon_us, covered_us = None, 0
    for row_count, segment in enumerate(catalog.iter_visible_segments(camera, start_us, end_us)):
        row = segment.row
        # A segment that starts before the horizon may overlap a selected one and take precedence.
        if horizon_us is not None and row.start_us >= horizon_us:
            break
        if row_count >= _MAX_SCANNED_ROWS and row.start_us > start_us:
            if not segments:
                return UpcomingFootage([], row.start_us)
            horizon_us = row.start_us
            break
        if mode == "events" and not row.dense:
            continue
        segments.append(segment)
        covered_us += row.end_us - max(row.start_us, start_us)
        if horizon_us is None and (row.dense or covered_us >= lookahead_us):
            horizon_us = row.end_us
        elif horizon_us is not None and row.start_us <= max(start_us, segments[0].row.start_us):
            # This segment may be the one that plays first, so it must not be cut short.
            horizon_us = max(horizon_us, row.end_us)
    stop_us = min((limit_us for limit_us in (horizon_us, end_us) if limit_us is not None), default=None)
    rank = partial(_rank_slice, recording, mode)
    return UpcomingFootage(resolve_overlaps(clip_segments(segments, start_us, stop_us), rank))


def _rank_slice(recording: str | None, mode: PlaybackMode, part: SegmentSlice) -> tuple[int, ...]:
    """Rank `recording` first, then events, then by the recording's start, so that playback does not alternate."""
    is_other, is_sparse = part.segment.recording.lineage != recording, not part.segment.row.dense
    # The fast mode must not skim over another recording's event.
    priority = (is_sparse, is_other) if mode == "fast" else (is_other, is_sparse)
    return *priority, part.segment.recording.ref.start_us


def find_previous_footage(catalog: Catalog, camera: str, before_us: int, recording: str | None) -> SegmentSlice | None:
    """Return a slice of the last microsecond of footage before `before_us`, or None if there is none."""
    start_us: int | None = before_us - 1
    rank = partial(_rank_slice, recording, "natural")
    while start_us is not None:
        segments = catalog.iter_visible_segments(camera, start_us, before_us)
        if slices := resolve_overlaps(clip_segments(segments, start_us, before_us), rank):
            return replace(slices[-1], start_us=slices[-1].end_us - 1)
        # This is a gap, either inside the last recording that starts before it or after that recording.
        manifests = catalog.recordings.iter_manifests(camera, None, start_us, reverse=True)
        start_us = next((manifest.ref.start_us for manifest in manifests if manifest.committed), None)
    return None


def list_recording_spans(catalog: Catalog, camera: str, start_us: int, end_us: int) -> list[RecordingSpan]:
    """Return each recording's footage in the range, in order of start. Different recordings' spans may overlap."""
    segments = list(islice(catalog.iter_visible_segments(camera, start_us, end_us), MAX_LISTED_SEGMENTS + 1))
    if len(segments) > MAX_LISTED_SEGMENTS:
        raise InputError(
            f"{format_iso(start_us)} to {format_iso(end_us)}: the range has over {MAX_LISTED_SEGMENTS:,} segments; "
            "choose a shorter one"
        )
    intervals_by_recording: dict[tuple[str, str], list[Interval]] = {}
    for part in clip_segments(segments, start_us, end_us):
        identity = part.segment.recording.lineage, PurePosixPath(part.segment.source).name
        intervals_by_recording.setdefault(identity, []).append((part.start_us, part.end_us))
    spans = (
        RecordingSpan(*interval, *identity)
        for identity, intervals in intervals_by_recording.items()
        for interval in merge_intervals(intervals)
    )
    return sorted(spans, key=lambda span: span.start_us)
