"""Group dense segments into events at read time, and define the per-camera statistics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from seareel.catalog.records import JOIN_TOLERANCE_US, SegmentRow
from seareel.core.timestamps import CameraInterval


@dataclass(frozen=True)
class Event(CameraInterval):
    """A sequence of adjacent dense segments, from one or more recordings."""

    score: float
    reason: str
    keys: tuple[str, ...]
    time_unreliable: bool = False
    """Whether any of its segments has `SegmentRow.time_unreliable`."""


def group_rows_by_event(rows: Iterable[SegmentRow]) -> Iterator[list[SegmentRow]]:
    """Yield the dense segment rows of each event. `rows` must be in key order."""
    event_rows: list[SegmentRow] = []
    end_us = 0
    for row in (row for row in rows if row.dense):
        tolerance_us = 0 if row.offset_us else JOIN_TOLERANCE_US
        if event_rows and (
            row.recording.camera != event_rows[0].recording.camera or row.start_us > end_us + tolerance_us
        ):
            yield event_rows
            event_rows = []
        end_us = max(end_us, row.end_us) if event_rows else row.end_us
        event_rows.append(row)
    if event_rows:
        yield event_rows


def iter_events(rows: Iterable[SegmentRow]) -> Iterator[Event]:
    """Yield the events in `rows`, each with the score and reason of its highest-scoring segment."""
    for event_rows in group_rows_by_event(rows):
        top_row = max(event_rows, key=lambda row: row.score)
        yield Event(
            camera=top_row.recording.camera,
            start_us=event_rows[0].start_us,
            end_us=max(row.end_us for row in event_rows),
            score=top_row.score,
            reason=top_row.reason,
            keys=tuple(row.key.decode() for row in event_rows),
            time_unreliable=any(row.time_unreliable for row in event_rows),
        )


@dataclass(frozen=True)
class CameraStats:
    """One camera's totals. Usable, blind and unrecorded time sum to the time from `start` to `end`.

    Times and events include deleted video, except that deleted time whose classification was not kept is in none of
    those three.
    """

    camera: str
    start: datetime
    end: datetime
    recordings: int
    segments: int
    events: int
    usable_seconds: float
    dense_seconds: float
    sparse_seconds: float
    blind_seconds: float
    unrecorded_seconds: float
    control_seconds: float
    source_bytes: int
    stored_bytes: int
    shrinkable_bytes: int
    moved_bytes: int = 0
    """The part of `stored_bytes` that is on a tier."""
    deleted_seconds: float = 0.0
