"""Selects which frames of a GOP to sample, and decodes only the packets that those frames require."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seareel.core.image.yuv import Array
from seareel.core.settings import KEYFRAME
from seareel.core.timestamps import US_PER_SECOND
from seareel.video.decode import MAX_APPROXIMATE_PACKETS, DecodeError, Decoder, Frame
from seareel.video.packet_index import PacketIndex
from seareel.video.packets import KEYFRAME_FLAG, TRUNCATED_FLAG
from seareel.video.reader import PacketReader
from seareel.video.scale import downscale_frame

# A sample may be this much later than scheduled, so that a 1.001 s GOP requires no more samples than a 1 s GOP.
_INTERVAL_TOLERANCE_FRACTION = 0.05
_TIMESTAMP_TOLERANCE_US = 1000
_SPACING_TOLERANCE_FRACTION = 0.15
# A run of packets this long holds a P-frame, however many B-frames are between them.
_REFERENCE_PACKET_COUNT = 4
# A packet is a size spike if its ratio to the preceding run exceeds both this minimum and this local percentile.
_MIN_SPIKE_RATIO, _SPIKE_PERCENTILE, _SPIKE_CONTEXT_PACKETS = 1.2, 99, 250


@dataclass(frozen=True, eq=False)
class SampledFrame:
    """A decoded frame that was selected for analysis, with its media time."""

    time_us: int
    scaled_frame: Array
    source_size: tuple[int, int]
    """The (width, height) of the frame before it was downscaled."""
    source_frame: Frame | None = None
    """The full-resolution frame, if it was retained."""


class FrameSampler:
    """Selects and decodes frames of one source. It is not thread-safe.

    A packet offset is the index of a video packet within its GOP, in decode order. The keyframe has offset 0.
    """

    def __init__(self, packet_index: PacketIndex, reader: PacketReader, detail: int) -> None:
        self._packet_index, self._reader, self._detail = packet_index, reader, detail
        self._decoders: dict[tuple[int, bool], Decoder] = {}

    def select_packet_offsets(self, gop_index: int, sample_interval: float | str) -> list[int]:
        """Return the sorted packet offsets to sample in a GOP: the keyframe, then evenly spaced frames and size spikes.

        `sample_interval` is a number of seconds, or `KEYFRAME`.
        """
        gops = self._packet_index.gops
        rows = self._packet_index.get_video_rows(gops["first"][gop_index], gops["stop"][gop_index])
        # A packet that the container marks as truncated is decoded even if no sample is scheduled there.
        packet_offsets = {0, *np.flatnonzero(rows["flags"] & TRUNCATED_FLAG).tolist()}
        if sample_interval != KEYFRAME:
            times_us = self._packet_index.compute_media_times_us(rows)
            interval_us = float(sample_interval) * US_PER_SECOND
            order = np.argsort(times_us, kind="stable")
            # The leading frames of an open GOP require decoding the previous GOP, so a short run of them is skipped.
            start_us = times_us[order[0]] if times_us[0] - times_us[order[0]] > interval_us else times_us[0]
            length_us = gops["end_us"][gop_index] - start_us
            sample_count = min(
                max(1, math.ceil(length_us / interval_us - _INTERVAL_TOLERANCE_FRACTION)), 100 * len(rows)
            )
            scheduled_us = start_us + np.arange(sample_count) * length_us / sample_count + _TIMESTAMP_TOLERANCE_US
            packet_offsets.update(order[np.searchsorted(times_us[order], scheduled_us, side="right") - 1].tolist())
            packet_offsets.update(self._find_size_spikes(int(gops["first"][gop_index]), int(gops["stop"][gop_index])))
            # Also sample the last frame, unless a keyframe follows it immediately.
            if (
                gop_index + 1 == len(gops)
                or gops["starts_segment"][gop_index + 1]
                or gops["lead"][gop_index + 1] < gops["stop"][gop_index]
            ):
                packet_offsets.add(int(order[-1]))
        return sorted(packet_offsets)

    def _find_size_spikes(self, first: int, stop: int) -> list[int]:
        """Return the offsets of unusually large packets, which may show an animal passing between two samples."""
        context_start = max(0, first - _SPIKE_CONTEXT_PACKETS)
        rows = self._packet_index.get_video_rows(context_start, stop + _SPIKE_CONTEXT_PACKETS)
        sizes = np.where(rows["flags"] & KEYFRAME_FLAG, 0, rows["size"])
        preceding_max_sizes = sliding_window_view(
            np.concatenate([np.full(_REFERENCE_PACKET_COUNT, np.inf), sizes[:-1]]), _REFERENCE_PACKET_COUNT
        ).max(axis=1)
        ratios = sizes / np.maximum(preceding_max_sizes, 1)
        min_ratio = max(_MIN_SPIKE_RATIO, np.sort(ratios)[len(ratios) * _SPIKE_PERCENTILE // 100 - 1])
        return list(np.flatnonzero(ratios[first - context_start : stop - context_start] > min_ratio).tolist())

    def thin_packet_offsets(
        self, gop_index: int, packet_offsets: list[int], previous_sample_us: int | None, spacing_us: int
    ) -> list[int]:
        """Return a subset of `packet_offsets`, in presentation order, whose frames are about `spacing_us` apart."""
        gop = self._packet_index.gops[gop_index]
        times_us = self._packet_index.compute_media_times_us(
            self._packet_index.get_video_rows(gop["first"], gop["stop"])
        )
        min_spacing_us, selected_offsets = spacing_us * (1 - _SPACING_TOLERANCE_FRACTION), []
        for packet_offset in sorted(packet_offsets, key=lambda packet_offset: times_us[packet_offset]):
            if previous_sample_us is None or times_us[packet_offset] - previous_sample_us > min_spacing_us:
                selected_offsets.append(packet_offset)
                previous_sample_us = times_us[packet_offset]
        return selected_offsets

    def sample_evenly(self, gop_indexes: range, frame_count: int) -> list[Array]:
        """Return about `frame_count` downscaled frames spread over `gop_indexes`: keyframes, if there are enough."""
        gops = self._packet_index.gops
        span_us = gops["end_us"][gop_indexes[-1]] - gops["start_us"][gop_indexes[0]]
        sample_interval = KEYFRAME if len(gop_indexes) >= frame_count else max(span_us, 1) / frame_count / US_PER_SECOND
        frames = []
        for gop_index in gop_indexes[:: max(1, len(gop_indexes) // frame_count)]:
            with suppress(DecodeError):
                packet_offsets = self.select_packet_offsets(gop_index, sample_interval)
                frames += [sample.scaled_frame for _, sample in self.iter_samples(gop_index, packet_offsets)]
        return frames

    def decode_frames(
        self, gop_index: int, packet_offsets: list[int], *, exact: bool = False
    ) -> Iterator[tuple[int, int, Frame]]:
        """Yield (packet offset, media time, frame) for each of `packet_offsets` in time order. Decode no later packet.

        Decoding may be approximate unless `exact` is set. Raises `DecodeError` if the GOP cannot be decoded.
        """
        first, stop, lead, track, is_broken = self._packet_index.gops[gop_index][
            ["first", "stop", "lead", "track", "lacks_keyframe"]
        ].tolist()
        if is_broken:
            raise DecodeError("its keyframe is missing")
        rows = self._packet_index.get_video_rows(lead, stop)
        times_us = self._packet_index.compute_media_times_us(rows)
        keyframe_positions = np.flatnonzero(rows["flags"] & KEYFRAME_FLAG)
        # Each frame is decoded from the preceding keyframe. In an open GOP, that may be in the previous GOP.
        positions_by_keyframe: dict[int, list[int]] = {}
        for position in (first - lead + packet_offset for packet_offset in packet_offsets):
            keyframe_position = int(keyframe_positions[keyframe_positions <= position][-1])
            if times_us[position] < times_us[keyframe_position]:
                keyframe_position = 0
            positions_by_keyframe.setdefault(keyframe_position, []).append(position)
        for keyframe_position, requested_positions in sorted(positions_by_keyframe.items()):
            is_approximate = not exact and max(requested_positions) - keyframe_position < MAX_APPROXIMATE_PACKETS
            if (track, is_approximate) not in self._decoders:
                self._decoders[track, is_approximate] = Decoder(
                    self._packet_index.tracks[track], approximate=is_approximate
                )
            packets = self._reader.iter_video_packets(lead + keyframe_position, stop)
            distances = [position - keyframe_position for position in requested_positions]
            for distance, frame in self._decoders[track, is_approximate].decode_selected_frames(packets, distances):
                yield lead + keyframe_position + distance - first, int(times_us[keyframe_position + distance]), frame

    def iter_samples(self, gop_index: int, packet_offsets: list[int]) -> Iterator[tuple[int, SampledFrame]]:
        """Yield (packet offset, downscaled sample) for each of `packet_offsets`."""
        for packet_offset, time_us, frame in self.decode_frames(gop_index, packet_offsets):
            scaled_frame = downscale_frame(frame, self._detail)
            yield packet_offset, SampledFrame(time_us, scaled_frame, (frame.width, frame.height), frame)
