"""Reduce a camera's tracks to what counting needs, so that time which several recordings share is counted once."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from seareel.catalog.catalog import Catalog
from seareel.catalog.deletions import iter_recorded_segments
from seareel.catalog.labels.names import RawName
from seareel.catalog.records import JOIN_TOLERANCE_US, RecordingRef
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import iter_recording_sets, iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.intervals import Interval, merge_intervals, subtract_intervals
from seareel.core.settings import CameraSettings, get_settings_at
from seareel.reports.counts.passages import Passage, find_passages
lazy from seareel.reports.exports.annotations import resolve_track_origin

# Footage with these reasons is kept without a background to compare it with, so an animal in it has no track.
_UNTRACKED_REASONS = frozenset(("unmodelled", "view changed"))


class Observation(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A track, without its boxes and without the time that an earlier recording also covers."""

    id: str
    start_us: int
    end_us: int
    is_new: bool
    """False if it starts in time that an earlier recording covers, whose track of the same animal is counted."""
    is_duplicate: bool
    """Whether an earlier recording covers all of its time, so that it is not counted."""
    passages: tuple[Passage, ...]
    is_crowded: bool
    sample_rank: float
    clarity: float
    model_name: RawName
    """The name that a model gave it, whether or not a person has overridden that."""
    name: RawName = ("", "")
    named_by: str = ""
    confidence: float | None = None
    is_checked: bool = False
    is_disputed: bool = False
    model_run: int | None = None
    """The time at which the classifier that gave `model_name` was trained, or -1 if that was after it was checked."""


@dataclass(frozen=True)
class Coverage:
    """Which recording's tracks represent each moment of a camera's dense footage."""

    duplicated_by_recording: dict[RecordingRef, list[Interval]]
    """The time of each recording for which an earlier one has tracks."""
    untracked: list[Interval]
    """The usable time that may hold an animal, and for which no recording has tracks."""


def compute_sample_rank(track_id: str) -> float:
    """Return a track's position in the random order, which is the same for any range and after further ingests."""
    return int.from_bytes(hashlib.sha256(f"sample/{track_id}".encode()).digest()[:8]) / 2**64


def validate_origin(catalog: Catalog, origin: str) -> str:
    """Return `origin`. Raise `InputError` if no recording has it, since a misspelling would count as zero."""
    if origin != OWN_ORIGIN:
        resolve_track_origin(catalog, None, (None, None), origin)
    return origin


def read_coverage(catalog: Catalog, camera: str, start_us: int, end_us: int, origin: str) -> Coverage:
    """Return the coverage of the range by the tracks of `origin`."""
    recording_sets = iter_recording_sets(catalog, camera, start_us, end_us)
    tracked_by_recording: dict[RecordingRef, list[Interval]] = {
        recording.ref: [] for _, recording, sets in recording_sets if origin in sets
    }
    untracked: list[Interval] = []
    for row in (segment.row for segment in iter_recorded_segments(catalog, camera, start_us, end_us)):
        if row.dense and not row.blind:
            is_analysed = origin != OWN_ORIGIN or row.reason not in _UNTRACKED_REASONS
            intervals = tracked_by_recording.get(row.recording) if is_analysed else None
            (untracked if intervals is None else intervals).append((row.start_us, row.end_us))
    duplicated_by_recording: dict[RecordingRef, list[Interval]] = defaultdict(list)
    earlier: list[Interval] = []
    for ref, intervals in tracked_by_recording.items():
        earlier = [interval for interval in earlier if interval[1] > ref.start_us]
        # Consecutive files seem to overlap because their names are rounded to the second.
        if earlier and earlier[-1][1] - ref.start_us > JOIN_TOLERANCE_US:
            duplicated_by_recording[ref] = earlier
        earlier = list(merge_intervals([*earlier, *intervals]))
    tracked = (interval for intervals in tracked_by_recording.values() for interval in intervals)
    return Coverage(dict(duplicated_by_recording), list(subtract_intervals(untracked, tracked)))


class TrackObserver:
    """Builds the observations of the tracks that overlap `interval`."""

    def __init__(self, catalog: Catalog, camera: str, interval: Interval, origin: str) -> None:
        self._read_coverage = partial(read_coverage, catalog, camera, origin=origin)
        self._interval, self.coverage = interval, self._read_coverage(*interval)
        changes = catalog.cameras.get_camera(camera).changes
        self._line_changes = [change for change in changes if change.counting_line is not None]

    def observe_track(self, track: ObjectTrack) -> Observation:
        # The result must not depend on the interval, since a track that crosses midnight is observed on both days.
        is_contained = self._interval[0] <= track.start_us and track.end_us <= self._interval[1]
        coverage = self.coverage if is_contained else self._read_coverage(track.start_us, track.end_us)
        duplicated = coverage.duplicated_by_recording.get(track.pieces[0].recording.ref, [])
        spans = list(subtract_intervals([(track.start_us, track.end_us)], duplicated))
        start_us, end_us = (spans[0][0], spans[-1][1]) if spans else (track.start_us, track.end_us)
        passages, prediction = _find_track_passages(track, self._line_changes), track.prediction
        observation = Observation(
            track.id,
            start_us,
            end_us,
            is_new=start_us == track.start_us,
            is_duplicate=not spans,
            passages=tuple(passage for passage in passages if contains_time(spans, passage.time_us)),
            is_crowded=track.is_crowded,
            sample_rank=compute_sample_rank(track.id),
            clarity=track.clarity,
            model_name=(prediction.name, prediction.taxon) if prediction else (track.class_name, ""),
        )
        return rename_observation(observation, track)


def list_observations(catalog: Catalog, camera: str, start_us: int, end_us: int, origin: str) -> list[Observation]:
    """Read the tracks in a short range, and return an observation for each that is not a duplicate."""
    observer = TrackObserver(catalog, camera, (start_us, end_us), origin)
    observations = map(observer.observe_track, iter_tracks(catalog, camera, start_us, end_us, origin))
    return [entry for entry in observations if not entry.is_duplicate]


def contains_time(intervals: Sequence[Interval], time_us: int) -> bool:
    """Return whether one of the sorted, disjoint `intervals` contains `time_us`."""
    index = bisect_right(intervals, time_us, key=lambda interval: interval[0])
    return index > 0 and time_us < intervals[index - 1][1]


def _find_track_passages(track: ObjectTrack, line_changes: Sequence[CameraSettings]) -> list[Passage]:
    line = get_settings_at(line_changes, track.start_us).counting_line if line_changes else None
    return find_passages(track.boxes, line, track.length, track.pieces[0].record.aspect) if line else []


def rename_observation(observation: Observation, track: ObjectTrack) -> Observation:
    """Return `observation` with the current values of the fields that depend on the labels of `track`."""
    naming, prediction = track.naming, track.prediction
    model_run = prediction.created_us if prediction else None
    if model_run is not None and naming.is_checked and (naming.created_us or 0) < model_run:
        model_run = -1
    return msgspec.structs.replace(
        observation,
        name=(naming.name, naming.taxon),
        named_by=naming.named_by,
        confidence=naming.confidence,
        is_checked=naming.is_checked,
        is_disputed=naming.is_disputed,
        model_run=model_run,
    )
