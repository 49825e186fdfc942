"""Map labels and tracks to the frames of an exported clip, in one form for every annotation format."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.disagreement import find_disputed_labels
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import iter_recording_sets, iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import InputError
from seareel.core.image.attributes import Box
from seareel.core.intervals import Interval, clip_intervals, merge_intervals
from seareel.reports.exports.clips import FRAME_TIME_TOLERANCE_US, ExportedClip
from seareel.reports.exports.identifiers import derive_uuid
from seareel.reports.review_state import filter_relevant_labels

UNKNOWN_NAME = "unknown"


@dataclass(frozen=True)
class Identification:
    """A name, and who gave it."""

    name: str
    taxon: str
    named_by: Literal["person", "model", ""]
    """Empty for a track that has no name."""
    author: str
    confidence: float | None
    created_us: int | None

    @property
    def display_name(self) -> str:
        return self.name or self.taxon or UNKNOWN_NAME


@dataclass(frozen=True)
class Annotation:
    """A label or a track, within one clip."""

    uuid: UUID
    """It is the same in every clip that the label or track appears in."""
    identification: Identification
    frames: range
    """The indexes of the frames that it covers."""
    box_by_frame: Mapping[int, Box]
    """Its known boxes in frame order, as fractions of the displayed frame. A label has at most one, at its start."""
    track_id: str = ""
    count: int | None = None
    note: str = ""
    is_disputed: bool = False
    """Whether another person's label contradicts it."""

    @property
    def attributes(self) -> dict[str, str | int]:
        """The values that VIAME and COCO have no field for."""
        identification = self.identification
        values = {
            "taxon": identification.taxon,
            "count": self.count,
            "author": identification.author,
            "note": self.note,
            "track": self.track_id,
            "named_by": identification.named_by if self.track_id or identification.named_by == "model" else "",
            "disputed": "true" if self.is_disputed else "",
        }
        return {name: value for name, value in values.items() if value}


def scale_box(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return `box` in whole pixels of a frame of `size`, at least one pixel wide and high."""
    width, height = size
    left, top = min(round(box[0] * width), width - 1), min(round(box[1] * height), height - 1)
    return left, top, max(round(box[2] * width), left + 1), max(round(box[3] * height), top + 1)


def resolve_track_origin(
    catalog: Catalog, camera: str | None, time_range: tuple[int | None, int | None], tracks: bool | str
) -> str | None:
    """Return the origin that the `tracks` argument selects, or None. Raise `InputError` if it has no tracks there."""
    if tracks is False:
        return None
    origin, known_origins = OWN_ORIGIN if tracks is True else tracks, set[str]()
    for _, _, sets_by_origin in iter_recording_sets(catalog, camera, *time_range):
        if origin in sets_by_origin:
            return origin
        known_origins.update(sets_by_origin)
    remedy = f"choose one of {', '.join(sorted(known_origins))}" if known_origins else "run `seareel tracks fill`"
    raise InputError(f"{origin[:80]}: the footage in that time has no tracks of this origin; {remedy}")


def list_annotations(catalog: Catalog, clip: ExportedClip, track_origin: str | None) -> list[Annotation]:
    """Return people's sightings in `clip`. With `track_origin`, also return its tracks and models' labels.

    A person's box on one frame of a track is part of that track, so that no animal has two boxes there.
    """
    window = clip.start_us - FRAME_TIME_TOLERANCE_US, clip.end_us
    all_labels = list(iter_overlapping_labels(catalog.db, clip.camera, *window))
    disputed_keys = {label.key for label in find_disputed_labels(all_labels)}
    labels = {
        label.key: label
        for label in all_labels
        if label.verdict == "seen" and (track_origin is not None or not label.by_model)
    }
    locator, track_annotations = _FrameLocator(clip), []
    for track in () if track_origin is None else iter_tracks(catalog, clip.camera, *window, track_origin):
        if not (box_by_frame := locator.locate_track(track)):
            continue
        for label in track.naming.labels:
            is_plain_box = label.end_us - label.start_us == 1 and (label.count or 1) == 1 and not label.note
            if label.key in labels and label.box and is_plain_box and (frames := locator.locate_label(label)):
                box_by_frame[frames.start] = label.box
                del labels[label.key]
        track_annotations.append(_build_track_annotation(track, dict(sorted(box_by_frame.items())), disputed_keys))
    label_annotations = (
        _build_label_annotation(label, frames, label.key in disputed_keys)
        for label in labels.values()
        if (frames := locator.locate_label(label))
    )
    return [*label_annotations, *track_annotations]


def _build_label_annotation(label: Label, frames: range, is_disputed: bool) -> Annotation:
    named_by: Literal["person", "model"] = "model" if label.by_model else "person"
    identification = Identification(label.name, label.taxon, named_by, label.author, None, label.created_us)
    box_by_frame = {frames.start: label.box} if label.box else {}
    return Annotation(
        derive_uuid("label", label.key), identification, frames, box_by_frame, "", label.count, label.note, is_disputed
    )


def _build_track_annotation(track: ObjectTrack, box_by_frame: Mapping[int, Box], disputed_keys: set[str]) -> Annotation:
    naming = track.naming
    identification = Identification(
        naming.name, naming.taxon, naming.named_by, naming.author, naming.confidence, naming.created_us
    )
    frames = range(min(box_by_frame), max(box_by_frame) + 1)
    is_disputed = naming.is_disputed or any(label.key in disputed_keys for label in naming.labels)
    return Annotation(
        derive_uuid("track", track.id), identification, frames, box_by_frame, track.id, is_disputed=is_disputed
    )


class _FrameLocator:
    """Finds the frames of a clip that a label or track refers to.

    A clip starts at a keyframe, so it can have frames outside its slices. Those belong to another clip, if to any.
    """

    def __init__(self, clip: ExportedClip) -> None:
        self._clip = clip
        self._played_intervals = list(
            merge_intervals(interval for run_slice in clip.run.slices for interval in run_slice.played_intervals)
        )
        intervals_by_recording: dict[str, list[Interval]] = {}
        for run_slice in clip.run.slices:
            segment_slice = run_slice.segment_slice
            interval = segment_slice.start_us, segment_slice.end_us
            intervals_by_recording.setdefault(segment_slice.segment.recording.ref.id, []).append(interval)
        self._intervals_by_recording = {
            recording_id: list(merge_intervals(intervals)) for recording_id, intervals in intervals_by_recording.items()
        }

    def locate_track(self, track: ObjectTrack) -> dict[int, Box]:
        """Return the track's box by frame index, for the frames that the clip has of the track's own recordings."""
        return {
            self._find_frame(time_us): sample.box
            for piece in track.pieces
            for start_us, end_us in self._intervals_by_recording.get(piece.recording.ref.id, ())
            for sample in piece.record.boxes
            if start_us <= (time_us := piece.recording.ref.start_us + sample.time_us) < end_us
        }

    def locate_label(self, label: Label) -> range:
        """Return the indexes of the frames that `label` covers, which are none if it refers to another clip."""
        ref = self._clip.run.slices[0].recording_by_label_key.get(label.key)
        intervals = self._intervals_by_recording.get(ref.id, []) if ref else self._played_intervals
        if label.end_us - label.start_us == 1:
            is_inside = any(start <= label.start_us + FRAME_TIME_TOLERANCE_US < end for start, end in intervals)
            return range(index := self._find_frame(label.start_us), index + is_inside)
        if not (parts := clip_intervals(_iter_overlapped_intervals(label, intervals), label.interval)):
            return range(0)
        first_index, end_offset_us = self._find_frame(parts[0][0]), parts[-1][1] - self._clip.start_us
        stop_index = bisect_left(self._clip.frame_times_us, end_offset_us - FRAME_TIME_TOLERANCE_US)
        return range(first_index, max(first_index + 1, stop_index))

    def _find_frame(self, time_us: int) -> int:
        """Return the index of the first repetition of the frame that is displayed at capture time `time_us`."""
        times_us = self._clip.frame_times_us
        index = max(0, bisect_right(times_us, time_us - self._clip.start_us + FRAME_TIME_TOLERANCE_US) - 1)
        return bisect_left(times_us, times_us[index])


def _iter_overlapped_intervals(label: Label, intervals: Sequence[Interval]) -> Iterator[Interval]:
    return (interval for interval in intervals if filter_relevant_labels([label], *interval))
