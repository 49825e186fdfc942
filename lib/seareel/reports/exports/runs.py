"""Select the footage of an export, and group it into runs in which capture time is continuous."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.rows import iter_overlapping_labels
from seareel.catalog.records import Recording, RecordingRef
from seareel.catalog.segment_slices import SegmentSlice, resolve_overlaps
from seareel.catalog.tracks.reader import iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.intervals import Interval, subtract_intervals
from seareel.core.settings import CameraSettings
from seareel.playback.clips.sidecar import Position, resolve_position


@dataclass(frozen=True)
class RunSlice:
    """A segment slice, with the labels that refer to its frames."""

    segment_slice: SegmentSlice
    played_intervals: Sequence[Interval]
    """Where the player shows this slice rather than one that overlaps it. A label there refers to it by default."""
    recording_by_label_key: Mapping[str, RecordingRef]
    """The exceptions: labels that refer to a recording that the player does not show."""


@dataclass(frozen=True)
class ContiguousRun:
    """Consecutive slices with no gap and with the same frame format and position."""

    slices: Sequence[RunSlice]
    position: Position


def list_contiguous_runs(catalog: Catalog, slices: Sequence[SegmentSlice], keep_overlaps: bool) -> list[ContiguousRun]:
    """Group one camera's `slices` into runs.

    Without `keep_overlaps`, time that several recordings share is taken from the one that the player shows, and from
    another only if a label refers to it.
    """
    settings_history = catalog.cameras.get_camera(slices[0].segment.camera).changes
    runs: list[list[RunSlice]] = []
    runs_by_end: dict[int, list[list[RunSlice]]] = defaultdict(list)
    for run_slice in sorted(
        _iter_run_slices(catalog, slices, keep_overlaps), key=lambda entry: entry.segment_slice.start_us
    ):
        segment_slice = run_slice.segment_slice
        ending_runs = runs_by_end[segment_slice.start_us]
        candidates = [
            run for run in ending_runs if _is_contiguous(run[-1].segment_slice, segment_slice, settings_history)
        ]
        if candidates:
            recording = segment_slice.segment.recording
            ending_runs.remove(
                run := max(candidates, key=lambda run: run[-1].segment_slice.segment.recording == recording)
            )
        else:
            runs.append(run := [])
        run.append(run_slice)
        runs_by_end[segment_slice.end_us].append(run)
    return [ContiguousRun(run, resolve_position(run[0].segment_slice.segment, settings_history)) for run in runs]


def _iter_run_slices(catalog: Catalog, slices: Sequence[SegmentSlice], keep_overlaps: bool) -> Iterator[RunSlice]:
    played_by_key: dict[str, list[Interval]] = defaultdict(list)
    for played in resolve_overlaps(slices):
        played_by_key[played.segment.key].append((played.start_us, played.end_us))
    recording_by_label_key: dict[str, RecordingRef] = {}
    for segment_slice in slices:
        played_intervals = played_by_key[segment_slice.segment.key]
        hidden_intervals = subtract_intervals([(segment_slice.start_us, segment_slice.end_us)], played_intervals)
        recording = segment_slice.segment.recording
        label_keys = [key for interval in hidden_intervals for key in _list_label_keys(catalog, recording, interval)]
        recording_by_label_key |= dict.fromkeys(label_keys, recording.ref)
        if keep_overlaps or label_keys:
            yield RunSlice(segment_slice, played_intervals, recording_by_label_key)
        else:
            for interval in played_intervals:
                yield RunSlice(SegmentSlice(segment_slice.segment, *interval), [interval], recording_by_label_key)


def _list_label_keys(catalog: Catalog, recording: Recording, interval: Interval) -> list[str]:
    """Return the keys of the labels in `interval` that name `recording`, or have exactly a box of one of its tracks."""
    ref = recording.ref
    overlapping = list(iter_overlapping_labels(catalog.db, ref.camera, *interval))
    named_keys = [label.key for label in overlapping if label.recording == recording.lineage]
    labels = [label for label in overlapping if label.box and label.start_us >= interval[0] and not label.recording]
    samples = {
        (ref.start_us + sample.time_us, sample.box)
        for track in (iter_tracks(catalog, ref.camera, *interval, OWN_ORIGIN) if labels else ())
        for piece in track.pieces
        if piece.recording.ref == ref
        for sample in piece.record.boxes
    }
    return named_keys + [label.key for label in labels if (label.start_us, label.box) in samples]


def _is_contiguous(previous: SegmentSlice, following: SegmentSlice, settings_history: Sequence[CameraSettings]) -> bool:
    """Return whether `following` continues `previous` in the same format.

    Packets are copied in whole GOPs, so a slice that is trimmed at the join would overlap its neighbour.
    """
    segments = previous.segment, following.segment
    previous_format, following_format = (
        (
            segment.row.size,
            resolve_position(segment, settings_history),
            track.codec,
            track.pixel_format,
            track.transform,
        )
        for segment in segments
        for track in (segment.track,)
    )
    is_untrimmed = segments[0].row.end_us == previous.end_us == following.start_us == segments[1].row.start_us
    return is_untrimmed and previous_format == following_format
