"""Samples the frames from which a camera model is learned."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_

import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.segment_reader import SegmentReader, decode_first_keyframe
from seareel.core.errors import DamageError, SourceError, TierOfflineError
from seareel.core.image.yuv import Array
from seareel.core.settings import KEYFRAME, ResolvedOptions
from seareel.core.thread_map import map_in_threads
from seareel.ingest.messages import ProbedSource, Window
from seareel.ingest.task_context import TaskContext
from seareel.video.decode import DecodeError
from seareel.video.packet_index import PacketIndex
from seareel.video.reader import PacketReader
from seareel.video.scale import downscale_frame
from seareel.vision.frame_sampler import FrameSampler, SampledFrame
from seareel.vision.motion.lighting import is_dark
from seareel.vision.motion.model_learning import MIN_MODEL_SAMPLES

# The fractional parts of its multiples never synchronize with a clock overlay or a flickering lamp.
_GOLDEN_RATIO_FRACTION = 0.6180339887
# Artefacts build up after a keyframe, and the thresholds must be learnt from frames that have them.
_KEYFRAME_DELAY_US = 700_000


@dataclass(frozen=True)
class SourceWindow:
    """One window of one of the batch's files."""

    probed_source: ProbedSource
    window_index: int

    @property
    def key(self) -> tuple[str, int]:
        return self.probed_source.packet_index_key, self.window_index

    @property
    def window(self) -> Window:
        return self.probed_source.windows[self.window_index]

    @property
    def footage_us(self) -> int:
        """The window's weight as training footage. A frame of a time-lapse counts for at most one second."""
        return round(self.window.recorded_us / max(1.0, self.probed_source.source.capture_interval))

    @property
    def start_us(self) -> int:
        """The capture time at which the window starts."""
        return self.probed_source.source.start_us + self.window.start_us


def sample_run(
    context: TaskContext,
    run: Sequence[SourceWindow],
    sample_count: int,
    method: ResolvedOptions,
    *,
    prefers_keyframes: bool = False,
) -> list[Array]:
    """Return about `sample_count` downscaled frames in time order, covering `run` from start to end."""
    max_delay_us = 0 if prefers_keyframes or method.look_every == KEYFRAME else _KEYFRAME_DELAY_US
    window_ends_us = np.cumsum([source_window.window.recorded_us for source_window in run])
    run_us = window_ends_us[-1]
    spacing_us = run_us / sample_count
    jitter = np.arange(sample_count) * _GOLDEN_RATIO_FRACTION % 1 - 0.5
    jitter[[0, -1]] = 0
    positions_us = np.linspace(0, run_us - 1, sample_count) + jitter * 0.8 * run_us / sample_count
    decode_frames_at = partial(_decode_frames_at, context, run, window_ends_us, method, max_delay_us)
    frame_by_position = decode_frames_at(positions_us, spacing_us)
    lit_positions_us = [position_us for position_us, frame in frame_by_position.items() if not is_dark(frame)]
    if 0 < len(lit_positions_us) < sample_count // 2:
        # If the lamps are on for only a small fraction of the time, sample the lit intervals more densely.
        samples_per_position = sample_count // len(lit_positions_us)
        offsets_us = ((np.arange(samples_per_position) + 0.5) / samples_per_position - 0.5) * run_us / sample_count
        positions_us = np.clip(np.add.outer(lit_positions_us, offsets_us).ravel(), 0, run_us - 1)
        frame_by_position |= decode_frames_at(np.sort(positions_us), spacing_us / samples_per_position)
    return [frame for _, frame in sorted(frame_by_position.items())]


def _decode_frames_at(
    context: TaskContext,
    run: Sequence[SourceWindow],
    window_ends_us: Array,
    method: ResolvedOptions,
    max_delay_us: int,
    positions_us: Array,
    spacing_us: float,
) -> dict[int, Array]:
    """Return frames by their position in the run's recorded time. `spacing_us` is that of `positions_us`."""
    window_indexes = np.searchsorted(window_ends_us, positions_us, side="right")

    def decode_window_frames(window_index: int) -> dict[int, Array]:
        source_window, frame_by_position = run[window_index], {}
        packet_index = context.get_packet_index(source_window.probed_source.packet_index_key)
        positions_by_gop: dict[int, dict[int, int]] = {}
        for position_us in positions_us[window_indexes == window_index].tolist():
            time_us = source_window.window.end_us - (window_ends_us[window_index] - position_us)
            delay_us = min(max_delay_us, spacing_us)
            gop_index, packet_offset = _locate_frame(
                packet_index, source_window.window, time_us, spacing_us / 2, delay_us if position_us else 0
            )
            positions_by_gop.setdefault(gop_index, {})[packet_offset] = int(position_us)
        keyframes = {}
        # A file that fails here fails again during classification, which reports the error.
        with suppress(SourceError), PacketReader(packet_index) as reader:
            sampler = FrameSampler(packet_index, reader, method.detail)
            for gop_index, position_by_offset in sorted(positions_by_gop.items()):
                with suppress(DecodeError):
                    for packet_offset, sample in sampler.iter_samples(gop_index, sorted(position_by_offset)):
                        frame_by_position[position_by_offset[packet_offset]] = sample.scaled_frame
                        if list(position_by_offset) == [0]:
                            keyframes[gop_index] = SampledFrame(sample.time_us, sample.scaled_frame, sample.source_size)
        if method.look_every == KEYFRAME:
            context.scratch.write_keyframes(
                source_window.probed_source.packet_index_key, source_window.window_index, keyframes
            )
        return frame_by_position

    return reduce(or_, map_in_threads(decode_window_frames, np.unique(window_indexes).tolist()))


def _locate_frame(
    packet_index: PacketIndex, window: Window, time_us: float, tolerance_us: float, delay_us: float
) -> tuple[int, int]:
    """Return the GOP index and packet offset of the frame nearest to the media time `time_us`.

    If a keyframe is within `tolerance_us`, the frame `delay_us` after it is preferred, because it decodes much faster.
    """
    gop_starts_us = packet_index.gops["start_us"][window.first_gop : window.stop_gop]
    distances_us = np.abs(gop_starts_us - time_us)
    gop_index = window.first_gop + max(0, int(np.searchsorted(gop_starts_us, time_us, side="right")) - 1)
    if distances_us.min() <= tolerance_us:
        gop_index, time_us = (
            window.first_gop + int(distances_us.argmin()),
            gop_starts_us[distances_us.argmin()] + delay_us,
        )
        if not delay_us:
            return gop_index, 0
    gop = packet_index.gops[gop_index]
    times_us = packet_index.compute_media_times_us(packet_index.get_video_rows(gop["first"], gop["stop"]))
    return gop_index, int(np.where(times_us < times_us[0], np.inf, np.abs(times_us - time_us)).argmin())


def sample_archived_segments(context: TaskContext, segments: Sequence[Segment], detail: int) -> list[Array]:
    """Return downscaled frames spread evenly over a few short dense segments."""
    frames = []
    samples_per_segment = -(-2 * MIN_MODEL_SAMPLES // max(1, len(segments)))
    for segment in segments:
        with suppress(DecodeError, DamageError, TierOfflineError):
            source_frames = SegmentReader(context.catalog, segment).sample_frames(samples_per_segment)
            frames += [downscale_frame(frame, detail) for frame in source_frames]
    return frames


def decode_first_keyframes(catalog: Catalog, segments: Sequence[Segment], detail: int) -> list[Array]:
    """Return the downscaled first keyframe of each segment. Reduced segments also store that keyframe."""
    frames = []
    for segment in segments:
        with suppress(DecodeError, DamageError, TierOfflineError):
            frames.append(downscale_frame(decode_first_keyframe(catalog, segment), detail))
    return frames
