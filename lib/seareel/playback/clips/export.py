"""Exports a camera's time range as a clip, with a sidecar that maps clip time to capture time."""

from collections import deque
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from seareel.catalog.catalog import Catalog
from seareel.catalog.deletions import list_deleted_intervals
from seareel.catalog.secondary_streams import describe_streams, select_stream_slices
from seareel.catalog.segment_reader import SegmentReader
from seareel.catalog.segment_slices import SegmentSlice, clip_segments, resolve_overlaps
from seareel.core.errors import InputError
from seareel.core.files.output_guard import check_output_path
from seareel.core.intervals import measure_union, subtract_intervals
from seareel.core.timestamps import US_PER_SECOND, format_duration
from seareel.playback.clips.clip_writer import ClipWriter
from seareel.playback.clips.data_export import write_stream_packets
from seareel.playback.clips.sidecar import write_sidecar
from seareel.playback.clips.trimming import ReencodedSlice, trim_slices
from seareel.video.encode import build_h264_track, can_encode
from seareel.video.mux import FORMAT_BY_SUFFIX, can_mux_track, can_share_stream, get_container_format, open_muxer
from seareel.video.packets import Track
from seareel.vision.motion.continuity import REASON_UNDECODABLE


@dataclass(frozen=True)
class Clip:
    """An exported video file and its JSON sidecar."""

    path: Path
    sidecar: Path
    seconds: float
    sound_converted: bool
    """Whether the audio was transcoded to AAC, because the container rejects its codec or its parameters change."""
    source_streams: str = ""
    """A list of the first source's streams, if it has a video or data stream that is not in this file."""
    deleted_seconds: float = 0.0
    """The time in the requested range that is missing from the export because its video has been deleted."""


def export_clips(
    catalog: Catalog,
    camera: str,
    start_us: int | None,
    end_us: int | None,
    path: Path,
    dense_only: bool,
    stream: int | None = None,
    exact: bool = False,
) -> list[Clip]:
    """Export the range as one clip, or as numbered clips if `dense_only` selects packets that cannot share a stream.

    `stream` is the index of a video or data stream in the source, and defaults to the primary video stream.
    """
    slices = list_slices(catalog, camera, start_us, end_us, dense_only)
    deleted_intervals = list_deleted_intervals(catalog, camera, start_us, end_us)
    deleted_us = measure_union(subtract_intervals(deleted_intervals, ((part.start_us, part.end_us) for part in slices)))
    clips = _write_clips(catalog, slices, path, dense_only, stream, exact)
    return [replace(clip, deleted_seconds=deleted_us / US_PER_SECOND) for clip in clips]


def _write_clips(
    catalog: Catalog, slices: list[SegmentSlice], path: Path, dense_only: bool, stream: int | None, exact: bool
) -> list[Clip]:
    if stream is not None:
        if not (video_slices := select_stream_slices(slices, stream)):
            return [_export_data_stream(catalog, resolve_overlaps(slices), stream, path)]
        slices = video_slices
    format_name = _validate_output_path(catalog, path)
    if exact or not dense_only:
        return [export_slices(catalog, trim_slices(catalog, resolve_overlaps(slices), exact=exact), path)]
    for track in dict.fromkeys(segment_slice.segment.track for segment_slice in slices):
        if not can_mux_track(format_name, track):
            suffixes = [
                suffix for suffix in (".mkv", *FORMAT_BY_SUFFIX) if can_mux_track(FORMAT_BY_SUFFIX[suffix], track)
            ]
            remedy = f"name it {suffixes[0]}, or leave out --dense-only" if suffixes else "leave out --dense-only"
            orientation = " with a rotation or mirror" * track.transform.changes_orientation
            raise InputError(f"{path}: {path.suffix} cannot hold {track.codec} packets{orientation}; {remedy}")
    # Where two recordings overlap, each may show what the other does not, so export both in full.
    remaining = deque(
        sorted(slices, key=lambda segment_slice: (segment_slice.segment.recording.ref.key, segment_slice.start_us))
    )
    clips: list[Clip] = []
    while remaining:
        clip_path = path.with_stem(f"{path.stem}-{len(clips) + 1}") if clips else path
        clips.append(_write_dense_clip(catalog, remaining, clip_path, format_name))
    return clips


def _export_data_stream(catalog: Catalog, slices: Sequence[SegmentSlice], stream: int, path: Path) -> Clip:
    """Export a stream that is neither video nor audio. Raise `InputError` if no recording of `slices` has it."""
    data_slices = [
        segment_slice
        for segment_slice in slices
        if any(track.stream == stream and track.kind != "audio" for track in segment_slice.segment.recording.tracks)
    ]
    if not data_slices:
        streams = describe_streams(slices[0].segment.recording)
        raise InputError(f"stream {stream}: the footage has no such video or data stream; it has {streams}")
    if path.suffix.lower() in FORMAT_BY_SUFFIX:
        raise InputError(f"{path}: stream {stream} is not video, so it is written without a container; name it .bin")
    _check_clip_path(catalog, path)
    sidecar = write_stream_packets(catalog, data_slices, stream, path)
    return Clip(path, sidecar, sum(part.end_us - part.start_us for part in data_slices) / US_PER_SECOND, False)


def export_slices(catalog: Catalog, slices: Sequence[SegmentSlice], path: Path) -> Clip:
    """Export `slices` as one clip, in the order given. They may come from several cameras."""
    format_name = _validate_output_path(catalog, path)
    return _finish_clip(catalog, path, write_slices(catalog, slices, path, select_output_track(slices, format_name)))


def list_slices(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None, dense_only: bool
) -> list[SegmentSlice]:
    """Return the camera's segment slices in the range. Raise `InputError` if there are none."""
    segments = (
        segment
        for segment in catalog.iter_visible_segments(camera, start_us, end_us)
        if segment.row.dense or not dense_only
    )
    if not (slices := list(clip_segments(segments, start_us, end_us))):
        if deleted_us := measure_union(list_deleted_intervals(catalog, camera, start_us, end_us)):
            raise InputError(
                f"{camera}: no {'dense ' * dense_only}footage remains in that time, of which "
                f"{format_duration(deleted_us / US_PER_SECOND)} was deleted; `seareel restore` it from a backup"
            )
        raise InputError(
            f"{camera}: no {'dense ' * dense_only}footage in that time; `seareel segments` lists what there is"
        )
    return slices


def _validate_output_path(catalog: Catalog, path: Path) -> str:
    """Check that a clip may be written to `path`, and return its container format name."""
    format_name = get_container_format(path)
    _check_clip_path(catalog, path)
    return format_name


def _check_clip_path(catalog: Catalog, path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such directory; create it first")
    check_output_path(path, catalog.recordings.is_source)
    check_output_path(path.with_name(path.name + ".json"), catalog.recordings.is_source)


def _write_dense_clip(catalog: Catalog, remaining: deque[SegmentSlice], path: Path, format_name: str) -> Clip:
    """Pop slices from the front of `remaining` and copy them into one clip while their packets are compatible."""
    _check_clip_path(catalog, path)
    with open_muxer(path) as muxer:
        writer = ClipWriter(muxer, format_name, remaining[0].segment.track, list(remaining))
        while remaining:
            reader = SegmentReader(catalog, remaining[0].segment)
            if not (run := writer.find_copyable_run(reader, remaining[0])):
                break
            writer.copy_run(reader, remaining.popleft(), run)
        _close_writer(writer, path)
    return _finish_clip(catalog, path, writer)


def write_slices(catalog: Catalog, slices: Sequence[SegmentSlice], path: Path, video_track: Track) -> ClipWriter:
    """Write `slices` to `path`, copying packets that are compatible with `video_track` and re-encoding the rest.

    Return the closed writer, whose `entries` map clip time to capture time.
    """
    with open_muxer(path) as muxer:
        writer = ClipWriter(muxer, get_container_format(path), video_track, slices)
        for segment_slice, next_slice in zip(slices, [*slices[1:], None], strict=True):
            segment = segment_slice.segment
            reader = SegmentReader(catalog, segment, prefer_timelapse=not segment.intact)
            if segment.intact:
                # Re-encode the decodable frames of corrupt footage, so that players do not stop there.
                should_copy = segment.row.blind != REASON_UNDECODABLE or not can_encode(video_track)
                should_copy &= not isinstance(segment_slice, ReencodedSlice)
                if should_copy and (run := writer.find_copyable_run(reader, segment_slice)):
                    writer.copy_run(reader, segment_slice, run)
                else:
                    writer.encode_slice(reader, segment_slice)
                continue
            # The next slice's borrowed packets replace the end of the reduced footage.
            lead_in_start_us = _find_lead_in_start(catalog, segment_slice, next_slice, video_track)
            shortened = replace(
                segment_slice, end_us=min(segment_slice.end_us, lead_in_start_us or segment_slice.end_us)
            )
            if shortened.end_us > shortened.start_us and not (
                segment.row.repeats and writer.repeat_first_gop(reader, shortened)
            ):
                writer.encode_slice(reader, shortened)
        _close_writer(writer, path)
    return writer


def select_output_track(slices: Sequence[SegmentSlice], format_name: str) -> Track:
    """Return the video track that allows the most packets to be copied, provided the rest can be encoded to match."""
    intact_tracks = [segment_slice.segment.track for segment_slice in slices if segment_slice.segment.intact]
    first_track = intact_tracks[0] if intact_tracks else slices[0].segment.track
    can_copy_all = (
        len(intact_tracks) == len(slices)
        and first_track.codec != "h264"
        and not any(isinstance(segment_slice, ReencodedSlice) for segment_slice in slices)
        and all(can_share_stream(first_track, track) for track in intact_tracks)
    )
    has_copyable_packets = bool(intact_tracks) or slices[0].segment.row.repeats is not None
    if has_copyable_packets and can_mux_track(format_name, first_track) and (can_copy_all or can_encode(first_track)):
        return first_track
    if not can_mux_track(format_name, replace(first_track, codec="h264")):
        # The container cannot store the orientation, so the frames are encoded as they are displayed.
        width, height = first_track.transform.compute_display_size(first_track.width, first_track.height)
        first_track = replace(first_track, width=width, height=height, aspect=(1, 1), display_matrix=())
    return build_h264_track(first_track)


def _find_lead_in_start(
    catalog: Catalog, previous_slice: SegmentSlice, next_slice: SegmentSlice | None, video_track: Track
) -> int | None:
    """Return the capture time of the first frame copied for `next_slice`, or None if it cannot be copied there."""
    if (
        next_slice is None
        or isinstance(next_slice, ReencodedSlice)
        or next_slice.segment.camera != previous_slice.segment.camera
        or next_slice.start_us < previous_slice.end_us
    ):
        return None
    if not next_slice.segment.intact or not can_share_stream(video_track, next_slice.segment.track):
        return None
    run = SegmentReader(catalog, next_slice.segment).find_packet_run(next_slice.start_us, next_slice.end_us)
    return run.start_us if run.resets_decoder else None


def _close_writer(writer: ClipWriter, path: Path) -> None:
    if not writer.entries:
        raise InputError(f"{path}: nothing in that time can be decoded; choose a longer range")
    writer.close()


def _finish_clip(catalog: Catalog, path: Path, writer: ClipWriter) -> Clip:
    """Write the JSON sidecar of the clip at `path`, and return the `Clip`."""
    seconds = sum(entry.end_us - entry.start_us for entry in writer.entries) / US_PER_SECOND
    recording = writer.entries[0].segment.recording
    has_other_streams = len({track.stream for track in recording.tracks if track.kind != "audio"}) > 1
    source_streams = describe_streams(recording) if has_other_streams else ""
    return Clip(path, write_sidecar(catalog, path, writer.entries), seconds, writer.is_audio_transcoded, source_streams)
