"""Build the rows of the events table and of the table of counts by period."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from datetime import tzinfo
from itertools import chain, pairwise

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.disagreement import find_disputed_labels
from seareel.catalog.labels.names import NameTable, RawName, is_animal_name
from seareel.catalog.labels.rows import ROUNDING_TOLERANCE_US, Label, iter_overlapping_labels
from seareel.catalog.rollups.label_days import count_label_names
from seareel.catalog.rollups.reader import RollupReader
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.files.csv_io import CellValue
from seareel.core.intervals import Interval, clip_intervals
from seareel.core.timestamps import to_datetime
from seareel.reports import events
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.counts.estimates import compute_peak_overlap
from seareel.reports.counts.names import ANY_ANIMAL, UNNAMED
from seareel.reports.counts.observations import list_observations
from seareel.reports.counts.periods import (
    Effort,
    compute_period_edges,
    format_local_time,
    measure_deleted_seconds,
    measure_effort,
)
from seareel.reports.events import ReviewedEvent
from seareel.reports.exports.max_n import compute_max_n, get_label_name, group_sightings_by_name
from seareel.reports.review_state import (
    MAX_UNLABELLED_US,
    filter_relevant_labels,
    find_labels_by_interval,
    has_only_boxes,
    is_interval_reviewed,
)

EVENT_HEADERS = (
    *("camera", "start", "end", "seconds", "score", "reason", "state"),
    *("max_n", "names", "notes", "authors", "disagreement"),
)
COUNT_HEADERS = (
    *("camera", "start", "end", "name", "max_n", "status"),
    *("usable_seconds", "blind_seconds", "unrecorded_seconds", "events", "unreviewed_events"),
    *("taxon", "is_animal", "deleted_seconds"),
)


class _Sightings:
    """People's sightings in one interval of a camera, grouped by case-folded canonical name."""

    def __init__(self, catalog: Catalog, names: NameTable, labels: Iterable[Label], interval: Interval) -> None:
        self._names = names
        relevant_labels = filter_relevant_labels(labels, *interval)
        self.labels_by_name = group_sightings_by_name(_rename_label(label, names) for label in relevant_labels)
        boxed_label = next((label for label in self.list_labels(None, only_animals=False) if label.box), None)
        self.tracks = list_observations(catalog, boxed_label.camera, *interval, OWN_ORIGIN) if boxed_label else []
        """The interval's tracks, which are read only if a sighting has a box."""
        self._interval = interval

    def list_labels(self, key: str | None, *, only_animals: bool = True) -> list[Label]:
        """Return the labels of the name `key`, or for None those of all names."""
        if key is not None:
            return self.labels_by_name.get(key, [])
        groups = (labels for name, labels in self.labels_by_name.items() if is_animal_name(name) or not only_animals)
        return list(chain.from_iterable(groups))

    def compute_max_n(self, key: str | None) -> int:
        """Return the MaxN of the name `key`, or of all animals. A box on a track counts for the whole track."""
        spans = (
            (track.start_us, track.end_us)
            for track in self.tracks
            if track.is_checked
            and (
                is_animal_name(track.name[0]) if key is None else self._names.resolve(*track.name)[0].casefold() == key
            )
        )
        return max(compute_max_n(self.list_labels(key)), compute_peak_overlap(clip_intervals(spans, self._interval)))


def _rename_label(label: Label, names: NameTable) -> Label:
    return replace(label, name=names.resolve(label.name, label.taxon)[0])


def iter_event_rows(
    catalog: Catalog, rollups: RollupReader, start_us: int | None, end_us: int | None
) -> Iterator[list[CellValue]]:
    names = NameTable(count_label_names(catalog, [rollups]))
    for event in _iter_reviewed_events(catalog.db, rollups, start_us, end_us):
        relevant_labels = filter_relevant_labels(event.labels, event.start_us, event.end_us)
        human_labels = [label for label in relevant_labels if not label.by_model]
        sightings = _Sightings(catalog, names, human_labels, (event.start_us, event.end_us))
        yield [
            *(event.camera, event.start, event.end, event.seconds, event.score, event.reason),
            "disputed" if event.disagreement else event.state,
            sightings.compute_max_n(None) if event.state in ("seen", "nothing") else None,
            "; ".join(
                f"{get_label_name(name_labels[0])}: {sightings.compute_max_n(key)}"
                for key, name_labels in sorted(sightings.labels_by_name.items())
            ),
            "; ".join(label.note for label in human_labels if label.note),
            "; ".join(sorted({label.author for label in human_labels})),
            event.disagreement,
        ]


def iter_count_rows(
    catalog: Catalog,
    camera_rollups: Sequence[RollupReader],
    start_us: int | None,
    end_us: int | None,
    period: CalendarPeriod | None,
    zone: tzinfo,
) -> Iterator[list[CellValue]]:
    """Yield, for each camera and period, a row for any animal and one for each name used in the range on any camera."""
    db, names = catalog.db, NameTable(count_label_names(catalog, camera_rollups))
    subjects = _list_subjects(db, camera_rollups, start_us, end_us, names)
    for rollups in camera_rollups:
        if (edges := compute_period_edges(rollups, start_us, end_us, period, zone)) is None:
            continue
        periods: list[Interval] = list(pairwise(edges.tolist()))
        labels_by_period = find_labels_by_interval(db, rollups.camera, periods)
        # An event that was deleted before anyone reviewed it must not turn into a zero.
        events_by_period = _iter_events_by_period(db, rollups.with_deleted_video(), periods)
        efforts = zip(measure_effort(rollups, edges), measure_deleted_seconds(rollups, edges), strict=True)
        for interval, labels, period_events, (effort, deleted_seconds) in zip(
            periods, labels_by_period, events_by_period, efforts, strict=True
        ):
            time_texts = [format_local_time(to_datetime(value_us).astimezone(zone)) for value_us in interval]
            sightings = _Sightings(catalog, names, labels, interval)
            counts = _iter_period_counts(subjects, names, sightings, interval, labels, period_events, effort)
            for (name, taxon), (max_count, status, unreviewed_count) in zip(subjects.values(), counts, strict=True):
                yield [
                    *(rollups.camera, *time_texts, name, max_count, status, *effort),
                    *(len(period_events), unreviewed_count, taxon, is_animal_name(name), deleted_seconds),
                ]


def _list_subjects(
    db: orm.Database, camera_rollups: Sequence[RollupReader], start_us: int | None, end_us: int | None, names: NameTable
) -> dict[str | None, RawName]:
    """Map the case-folded name of each row to its (name, taxon), starting with None for any animal."""
    subjects: dict[str, RawName] = {}
    for rollups in camera_rollups:
        for label in iter_overlapping_labels(db, rollups.camera, start_us, end_us):
            if not label.by_model and (label.verdict == "seen" or label.count == 0):
                name, taxon = names.resolve(label.name, label.taxon)
                first_name, first_taxon = subjects.get((name or UNNAMED).casefold(), (name or UNNAMED, taxon))
                subjects[first_name.casefold()] = first_name, taxon if taxon == first_taxon else ""
    return {None: (ANY_ANIMAL, ""), **{key: subjects[key] for key in sorted(subjects)}}


def _iter_reviewed_events(
    db: orm.Database, rollups: RollupReader, start_us: int | None, end_us: int | None
) -> Iterator[ReviewedEvent]:
    return events.attach_labels(db, rollups.camera, events.iter_overlapping_events(rollups, start_us, end_us))


def _iter_events_by_period(
    db: orm.Database, rollups: RollupReader, periods: Sequence[Interval]
) -> Iterator[list[ReviewedEvent]]:
    """Yield the events that overlap each of `periods`."""
    event_iterator = _iter_reviewed_events(db, rollups, periods[0][0], periods[-1][1])
    overlapping_events: list[ReviewedEvent] = []
    next_event = next(event_iterator, None)
    for start_us, end_us in periods:
        overlapping_events = [event for event in overlapping_events if event.end_us > start_us]
        while next_event and next_event.start_us < end_us:
            overlapping_events.append(next_event)
            next_event = next(event_iterator, None)
        yield overlapping_events


def _iter_period_counts(
    keys: Iterable[str | None],
    names: NameTable,
    sightings: _Sightings,
    period: Interval,
    labels: list[Label],
    period_events: list[ReviewedEvent],
    effort: Effort,
) -> Iterator[tuple[int | None, str, int]]:
    """Yield (MaxN, status, count of events that are unreviewed for that name) for each of `keys` in one period."""
    absent_names = {_get_name_key(label, names) for label in labels if label.count == 0}
    unchecked_times_us = sorted(
        max(track.start_us, period[0]) for track in sightings.tracks if track.named_by != "person"
    )

    def is_unreviewed(event: ReviewedEvent, event_labels: Sequence[Label], period_labels: Sequence[Label]) -> bool:
        is_reviewed = _is_event_reviewed(event, event_labels, period_labels, period)
        return not is_reviewed or _is_partly_boxed(event, event_labels, unchecked_times_us)

    unreviewed_events = [event for event in period_events if is_unreviewed(event, event.labels, labels)]
    detections = _find_unreviewed_detections(labels, period_events, period)
    disputed_labels = filter_relevant_labels(find_disputed_labels(labels), *period)
    disputed_keys = {_get_name_key(label, names) for label in disputed_labels if label.verdict != "nothing"}
    for key in keys:
        name_labels = sightings.list_labels(key)
        name_unreviewed_events, unreviewed_detections = unreviewed_events, detections
        if key and key in absent_names:
            labels_with_absences = _apply_absence_labels(labels, key, names)
            name_unreviewed_events = [
                event
                for event in unreviewed_events
                if is_unreviewed(event, _apply_absence_labels(event.labels, key, names), labels_with_absences)
            ]
            unreviewed_detections = _find_unreviewed_detections(labels_with_absences, period_events, period)
        uncertainty = ""
        if not effort.usable_seconds:
            uncertainty = "no usable time"
        elif name_unreviewed_events or unreviewed_detections:
            uncertainty = "unreviewed"
        elif UNNAMED in sightings.labels_by_name and key not in (None, UNNAMED):
            uncertainty = "unidentified"
        if name_labels:
            has_uncounted = any(label.count is None and not label.box for label in name_labels)
            is_crowded = any(track.is_crowded for track in sightings.tracks)
            status = "at least" if uncertainty or has_uncounted or is_crowded else "counted"
            if disputed_keys and key in (None, *disputed_keys):
                status = "disputed"
            yield sightings.compute_max_n(key), status, len(name_unreviewed_events)
        else:
            yield None if uncertainty else 0, uncertainty or "none", len(name_unreviewed_events)


def _get_name_key(label: Label, names: NameTable) -> str:
    return get_label_name(_rename_label(label, names)).casefold()


def _is_partly_boxed(event: ReviewedEvent, labels: Sequence[Label], unchecked_times_us: Sequence[int]) -> bool:
    """Return whether people have only put boxes on some tracks of `event`, as when they check a random sample."""
    has_unchecked_track = bisect_left(unchecked_times_us, event.start_us) < bisect_left(
        unchecked_times_us, event.end_us
    )
    return has_unchecked_track and has_only_boxes(labels)


def _find_unreviewed_detections(
    labels: Sequence[Label], period_events: Sequence[ReviewedEvent], period: Interval
) -> list[Interval]:
    """Return the intervals of model detections, of any name, that no person has reviewed.

    Detections inside an event are excluded, since the event's review state applies to them.
    """
    detections = (
        label for label in filter_relevant_labels(labels, *period) if label.by_model and label.verdict == "seen"
    )
    spans = set(clip_intervals(((label.start_us, label.end_us) for label in detections), period))
    human_labels = [label for label in labels if not label.by_model]
    return [
        (start_us, end_us)
        for start_us, end_us in spans
        if not any(
            event.start_us - ROUNDING_TOLERANCE_US <= start_us and end_us <= event.end_us + ROUNDING_TOLERANCE_US
            for event in period_events
        )
        and not is_interval_reviewed(human_labels, start_us, end_us)
    ]


def _apply_absence_labels(labels: Sequence[Label], name_key: str, names: NameTable) -> list[Label]:
    """Return `labels` with each zero count of `name_key` converted to `nothing`, which holds for that name alone."""
    return [
        replace(label, verdict="nothing") if label.count == 0 and _get_name_key(label, names) == name_key else label
        for label in labels
    ]


def _is_event_reviewed(
    event: ReviewedEvent, event_labels: Sequence[Label], period_labels: Sequence[Label], period: Interval
) -> bool:
    """Return whether `event` is reviewed: all of it if it lies in or near `period`, or else its part in `period`."""
    if period[0] - MAX_UNLABELLED_US <= event.start_us and event.end_us <= period[1] + MAX_UNLABELLED_US:
        is_fully_reviewed = is_interval_reviewed(event_labels, event.start_us, event.end_us)
        if is_fully_reviewed or (period[0] <= event.start_us and event.end_us <= period[1]):
            return is_fully_reviewed
    return is_interval_reviewed(period_labels, max(event.start_us, period[0]), min(event.end_us, period[1]))
