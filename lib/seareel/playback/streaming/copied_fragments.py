"""Builds fragments by copying stored packets, without transcoding."""

from collections.abc import Collection
from itertools import islice

from seareel.catalog.segment_reader import SegmentReader
from seareel.core.timestamps import US_PER_SECOND
from seareel.playback.streaming.fragments import FragmentVideo, get_codec_string, mux_fragment_video
from seareel.playback.streaming.payload_window import PayloadWindow
from seareel.video import nal
from seareel.video.packets import BORROWED_FLAG, HIDDEN_FLAG, KEYFRAME_FLAG, Packet
from seareel.vision.motion.continuity import REASON_UNDECODABLE

_FRAGMENT_DURATION_US = 4 * US_PER_SECOND
# Chromium buffers 150 MB of video, and Firefox 100.
_MAX_FRAGMENT_BYTES = 40_000_000
# Where recordings overlap, the next one may have to start at a keyframe whose time has already been played.
_MAX_REPLAY_US = 2 * US_PER_SECOND


def can_copy_packets(reader: SegmentReader, client_codecs: Collection[str]) -> bool:
    """Return whether a browser that supports `client_codecs` can play the stored packets unchanged.

    Browsers silently drop the leading frames of an open GOP, and stop at a corrupt packet.
    """
    if get_codec_string(reader.track) not in client_codecs or reader.segment.row.blind == REASON_UNDECODABLE:
        return False
    keyframe_us = None
    for packet, time_us in zip(reader.video_index, reader.video_times_us, strict=True):
        if packet.flags & KEYFRAME_FLAG:
            keyframe_us = time_us
            if reader.track.codec == "h264" and not nal.is_idr(packet.data, reader.track):
                return False
        if packet.flags & BORROWED_FLAG or (keyframe_us is not None and time_us < keyframe_us):
            return False
    return keyframe_us is not None


def copy_fragment_video(window: PayloadWindow, is_continuation: bool) -> FragmentVideo | None:
    """Return GOPs, starting with the one that contains `window.start_us`, or None if it must be transcoded.

    The last GOP ends with the last packet that a visible frame before `window.end_us` needs.
    """
    reader = window.reader
    run = reader.find_packet_run(window.start_us, min(window.end_us, window.start_us + _FRAGMENT_DURATION_US))
    end_us = min(run.end_us, window.payload_end_us) if reader.segment.intact else min(run.end_us, window.end_us)
    if not run.packet_indexes or end_us <= max(window.start_us, run.start_us):
        return None
    if is_continuation and window.start_us - run.start_us > _MAX_REPLAY_US:
        return None
    packet_indexes = sorted(run.packet_indexes)
    # No frame depends on a later packet, so a GOP can be cut short. Many cameras hide a file's last frame.
    while packet_indexes and not _is_shown(window, packet_indexes[-1]):
        packet_indexes.pop()
    if not packet_indexes or any(reader.video_index[index].flags & HIDDEN_FLAG for index in packet_indexes):
        return None
    packets: list[Packet] = []
    total_bytes = 0
    for packet in islice(reader.iter_run_packets(run), len(packet_indexes)):
        packets.append(packet)
        total_bytes += len(packet.data)
        if total_bytes > _MAX_FRAGMENT_BYTES:
            return None
    # With reordered frames, the last one may lie beyond the window.
    last_us = max(map(reader.get_capture_time_us, packets))
    end_us = min([end_us, *(time_us for time_us in reader.frame_times_us if time_us > max(last_us, window.end_us - 1))])
    if end_us <= last_us:
        return None
    times_us = sorted(reader.get_capture_time_us(packet) + window.capture_offset_us for packet in packets)
    return mux_fragment_video(packets, reader.track, times_us, end_us - run.start_us)


def _is_shown(window: PayloadWindow, packet_index: int) -> bool:
    reader = window.reader
    return (
        reader.video_times_us[packet_index] < window.end_us and not reader.video_index[packet_index].flags & HIDDEN_FLAG
    )
