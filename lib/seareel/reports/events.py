"""Read events from the rollups in either direction of time, joining those that span several days."""

from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from itertools import islice, takewhile

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.labels.disagreement import describe_disagreement
from seareel.catalog.labels.review_state import State
from seareel.catalog.labels.rows import Label
from seareel.catalog.rollups.period_rollup import LOOKBACK_US, EventPart
from seareel.catalog.rollups.reader import RollupReader
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.timestamps import CameraInterval
from seareel.reports.counts.observations import list_observations
from seareel.reports.review_state import (
    filter_relevant_labels,
    find_labels_by_interval,
    get_rounded_review_state,
    has_only_boxes,
    is_interval_reviewed,
)

# Labels are read for a batch of events at once. Batches grow, since many callers want one event.
_INITIAL_BATCH_SIZE, _MAX_BATCH_SIZE = 1, 2048


@dataclass(frozen=True)
class ReviewedEvent(CameraInterval):
    """An event with its labels and review state."""

    score: float
    reason: str
    peak_us: int
    """The start of the event's highest-scoring segment."""
    state: State
    labels: tuple[Label, ...]
    """Every label that overlaps the event, including notes and models' labels."""
    is_reviewed: bool
    """Whether the reviewed counts take it as reviewed. A `seen` event is not if only a small part of it is labelled."""
    disagreement: str
    """What each person says, if they contradict each other."""


def iter_events_starting_in(
    reader: RollupReader, start_us: int | None, end_us: int | None, *, reverse: bool = False
) -> Iterator[EventPart]:
    """Yield the whole events that start in the range."""
    for day in reader.iter_day_timelines(start_us, end_us, reverse=reverse):
        midnight_us = int(day.edges[0])
        first_us = midnight_us if start_us is None else max(midnight_us, start_us)
        parts = [
            part
            for part in day.list_event_parts()
            if first_us <= part.start_us and (end_us is None or part.start_us < end_us)
        ]
        for part in reversed(parts) if reverse else parts:
            yield _extend_across_days(reader, part, midnight_us + US_PER_DAY)


def iter_overlapping_events(reader: RollupReader, start_us: int | None, end_us: int | None) -> Iterator[EventPart]:
    """Yield the whole events that overlap the range, in time order."""
    if start_us is not None and (event := find_event_at(reader, start_us)) and event.start_us < start_us:
        yield event
    yield from iter_events_starting_in(reader, start_us, end_us)


def find_event_at(reader: RollupReader, time_us: int) -> EventPart | None:
    """Return the whole event that contains `time_us`, or None."""
    # First check the adjacent days' timelines, so that the whole history is not searched when no event is in progress.
    days = reader.iter_day_timelines(time_us - LOOKBACK_US, time_us + LOOKBACK_US)
    if not any(
        part.start_us - LOOKBACK_US <= time_us < part.end_us + LOOKBACK_US
        for day in days
        for part in day.list_event_parts()
    ):
        return None
    earlier_events = iter_events_starting_in(reader, None, time_us + 1, reverse=True)
    return next(takewhile(lambda event: event.end_us > time_us, earlier_events), None)


def _extend_across_days(reader: RollupReader, event: EventPart, midnight_us: int) -> EventPart:
    """Return `event` joined with its continuations in the days from `midnight_us` on."""
    for day in reader.iter_day_timelines(midnight_us, None) if event.end_us > midnight_us - LOOKBACK_US else ():
        parts = day.list_event_parts()
        if day.edges[0] != midnight_us or not parts or parts[0].start_us >= midnight_us:
            break
        top_part = max(event, parts[0], key=lambda part: part.score)
        event = top_part._replace(start_us=event.start_us, end_us=parts[0].end_us)
        midnight_us = midnight_us + US_PER_DAY
        if len(parts) > 1:
            break
    return event


def attach_labels(db: orm.Database, camera: str, events: Iterable[EventPart]) -> Iterator[ReviewedEvent]:
    """Yield `events` with their labels and review states. `is_reviewed` is final only after `check_tracks`."""
    remaining, batch_size = iter(events), _INITIAL_BATCH_SIZE
    while batch := list(islice(remaining, batch_size)):
        intervals = [(event.start_us, event.end_us) for event in batch]
        labels_by_event = find_labels_by_interval(db, camera, intervals)
        for event, interval, labels in zip(batch, intervals, labels_by_event, strict=True):
            state = get_rounded_review_state(labels, *interval)
            review = (
                is_interval_reviewed(labels, *interval),
                describe_disagreement(filter_relevant_labels(labels, *interval)),
            )
            yield ReviewedEvent(
                camera, *interval, event.score, event.reason, event.peak_us, state, tuple(labels), *review
            )
        batch_size = min(batch_size * 8, _MAX_BATCH_SIZE)


def check_tracks(catalog: Catalog, event: ReviewedEvent) -> ReviewedEvent:
    """Return `event`, as not reviewed if people have only put boxes on it and have left a track unnamed."""
    if not (event.is_reviewed and has_only_boxes(event.labels)):
        return event
    tracks = list_observations(catalog, event.camera, event.start_us, event.end_us, OWN_ORIGIN)
    return replace(event, is_reviewed=all(track.named_by == "person" for track in tracks))
