"""Defines a fragment: a few seconds of self-contained MP4 video for a browser, with metadata about its content."""

import io
import struct
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

import msgspec

from seareel.catalog.records import Segment
from seareel.catalog.secondary_streams import SecondarySegment
from seareel.catalog.segment_reader import map_audio_tracks
from seareel.core.timestamps import US_PER_SECOND
from seareel.video import nal
from seareel.video.mux import open_memory_muxer
from seareel.video.packets import Packet, Track

FrameSource = Literal["original", "converted", "time-lapse", "repeated", "skimmed", "missing"]

_LONG_FRAGMENT_US = 3600 * US_PER_SECOND
_CODEC_STRINGS = {
    ("h264", "yuv420p"): "avc1.640034",
    ("h264", "yuvj420p"): "avc1.640034",
    ("hevc", "yuv420p"): "hev1.1.6.L153.B0",
    ("hevc", "yuvj420p"): "hev1.1.6.L153.B0",
    ("hevc", "yuv420p10le"): "hev1.2.4.L153.B0",
    ("vp9", "yuv420p"): "vp09.00.51.08",
    ("av1", "yuv420p"): "av01.0.13M.08",
}
CODECS = tuple(dict.fromkeys(_CODEC_STRINGS.values()))
"""The RFC 6381 codec strings that can be served without transcoding. A browser reports which ones it supports."""
H264 = CODECS[0]


def get_codec_string(track: Track) -> str | None:
    """Return the entry of `CODECS` for `track`, or None if the track must be transcoded."""
    # A timelapse track has an empty `pixel_format`.
    return None if track.interlaced else _CODEC_STRINGS.get((track.codec, track.pixel_format or "yuv420p"))


@dataclass(frozen=True)
class FragmentVideo:
    """An MP4 that has its own header and starts with a keyframe. The field names are JSON keys of the HTTP API."""

    data: bytes
    codec: str
    first_seconds: float
    """The presentation timestamp of the first frame."""
    offsets_us: tuple[int, ...]
    """The presentation time of each frame, relative to the first."""
    times_us: tuple[int, ...]
    """The capture time of each frame."""
    duration_us: int


def mux_fragment_video(
    packets: Sequence[Packet], track: Track, times_us: Sequence[int], duration_us: int
) -> FragmentVideo:
    """Mux `packets` without re-encoding.

    The display matrix is omitted and the page rotates the video, because a browser reads only the first header's
    matrix.
    """
    header_track = replace(track, display_matrix=())
    if duration_us > _LONG_FRAGMENT_US:
        # The muxer selects its clock by the frame rate, and frame durations of hours need a coarse one.
        header_track = replace(header_track, frame_rate=(1, duration_us // US_PER_SECOND))
    if track.codec in nal.NAL_CODECS and (track.parameter_sets or not nal.get_length_size(track)):
        parameter_sets = nal.extract_parameter_sets(packets[0].data, track) or nal.get_active_parameter_sets(track)
        header_track = replace(header_track, extradata=nal.join_units(parameter_sets, 0), parameter_sets=())
    retimed_packets = _retime_packets(packets, round(duration_us / (track.seconds_per_tick * US_PER_SECOND)))
    buffer = io.BytesIO()
    with open_memory_muxer(buffer, fragmented=True) as muxer:
        output = muxer.add_stream(header_track)
        muxer.write_header()
        for packet in retimed_packets:
            output.write_packet(packet, track, 0)
    sorted_pts = sorted(packet.pts for packet in retimed_packets)
    offsets_us = tuple(track.ticks_to_us(pts - sorted_pts[0]) for pts in sorted_pts)
    first_seconds = float(sorted_pts[0] * track.seconds_per_tick)
    return FragmentVideo(
        buffer.getvalue(), get_codec_string(track) or H264, first_seconds, offsets_us, tuple(times_us), duration_us
    )


def _retime_packets(packets: Sequence[Packet], duration_ticks: int) -> list[Packet]:
    """Return `packets` with each DTS step set to that frame's display duration, since browsers treat the two as equal.

    At a variable frame rate, the source's DTS steps would leave gaps that stall playback and overlaps that break
    seeking.
    """
    presentation_order = sorted(range(len(packets)), key=lambda index: packets[index].pts)
    edges = [*(packets[index].pts for index in presentation_order), packets[presentation_order[0]].pts + duration_ticks]
    duration_by_index = {
        index: max(0, end - start) for index, (start, end) in zip(presentation_order, pairwise(edges), strict=True)
    }
    durations = [duration_by_index[index] for index in range(len(packets))]
    timings = list(zip(packets, accumulate(durations, initial=0), durations, strict=False))
    pts_shift = max(dts - packet.pts for packet, dts, _ in timings)
    return [
        Packet(packet.track, packet.flags, packet.pts + pts_shift, dts, packet_duration, packet.data)
        for packet, dts, packet_duration in timings
    ]


@dataclass(frozen=True)
class FragmentMetadata:
    """Describes the footage in a fragment. The field names are JSON keys of the HTTP API."""

    start_us: int
    end_us: int
    pictures: FrameSource
    kind: str
    blind: str
    held: str
    key: str
    """The key of the fragment's first segment."""
    recording: str
    """The lineage of its recording, or empty if a fast-forward fragment has frames of several."""
    starts_recording: bool
    """Whether it begins with its recording's first frame."""
    mirrored: bool
    """Whether top and bottom are swapped, before the rotation."""
    turns: int
    """The number of anticlockwise quarter turns that make the video upright."""
    aspect: float
    """The width divided by the height, after rotation."""
    sound: bool
    reason: str
    stream: int
    """The index in the source of the video stream that is shown."""
    secondary_streams: list[int]
    """The indexes of the recording's video streams other than the primary one."""


def build_fragment_metadata(
    segment: Segment, start_us: int, end_us: int, frame_source: FrameSource
) -> FragmentMetadata:
    primary_stream = (segment.primary if isinstance(segment, SecondarySegment) else segment).track.stream
    return FragmentMetadata(
        start_us=start_us,
        end_us=end_us,
        pictures=frame_source,
        kind=segment.kind,
        blind=segment.row.blind,
        held=segment.row.held,
        key=segment.key,
        recording=segment.recording.lineage,
        starts_recording=start_us == segment.recording.ref.start_us,
        mirrored=segment.track.transform.is_mirrored,
        turns=segment.track.transform.rotation_quarters,
        aspect=compute_display_aspect(segment),
        sound=frame_source != "skimmed" and bool(map_audio_tracks(segment.recording.tracks)),
        reason=segment.row.reason,
        stream=segment.track.stream,
        secondary_streams=[stream for stream in segment.recording.video_streams if stream != primary_stream],
    )


def compute_display_aspect(segment: Segment) -> float:
    """Return the displayed width divided by the displayed height, or 16:9 if the frame size is unknown."""
    track = segment.track
    stored_aspect = float(track.width * track.transform.sample_aspect / track.height) if track.height else 0
    return (stored_aspect or 16 / 9) ** (-1 if track.transform.swaps_axes else 1)


@dataclass(frozen=True)
class Fragment:
    """One response to the player.

    `video` is None if the footage has ended or a bounded search found nothing to play.
    """

    next_us: int | None
    """The time to request next, or None at the end of the footage."""
    metadata: FragmentMetadata | None = None
    video: FragmentVideo | None = None

    def encode(self) -> bytes:
        """Return the MP4, preceded by a `free` box that holds the other fields as JSON. Players skip `free` boxes."""
        header_fields: dict[str, object] = {"next_us": self.next_us}
        if self.metadata and self.video:
            header_fields |= vars(self.metadata) | vars(self.video)
            del header_fields["data"]
        header_json = msgspec.json.encode(header_fields)
        free_box = struct.pack(">I4s", 8 + len(header_json), b"free") + header_json
        return free_box + (self.video.data if self.video else b"")
