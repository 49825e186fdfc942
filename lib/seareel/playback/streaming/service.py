"""Serves footage to a browser player, which requests the fragment at a time and then each following fragment."""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from copy import replace
from datetime import datetime
from typing import Literal

from cachetools import LRUCache, cached

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.secondary_streams import parse_reason_stream, select_video_stream
from seareel.catalog.segment_reader import MAX_CACHED_PAYLOAD_BYTES, SegmentReader, select_payload_type
from seareel.catalog.segment_slices import SegmentSlice
from seareel.core.errors import InputError
from seareel.core.intervals import Interval
from seareel.core.timestamps import TimeInput, format_iso, parse_time_range, parse_time_us
from seareel.playback.streaming import audio, snapshots
from seareel.playback.streaming.audio import AudioFragment
from seareel.playback.streaming.best_frames import BestFrameFinder
from seareel.playback.streaming.copied_fragments import can_copy_packets, copy_fragment_video
from seareel.playback.streaming.fast_forward import compute_fast_forward_span_us, encode_fast_forward, plan_fast_forward
from seareel.playback.streaming.fragments import H264, Fragment, FragmentVideo, FrameSource, build_fragment_metadata
from seareel.playback.streaming.limits import ConcurrencyLimiter, raise_if_cancelled
from seareel.playback.streaming.payload_window import map_slice_to_payload
from seareel.playback.streaming.schedule import (
    PlaybackMode,
    RecordingSpan,
    find_previous_footage,
    find_upcoming_footage,
    list_recording_spans,
)
from seareel.playback.streaming.snapshots import Snapshot
from seareel.playback.streaming.transcoded_fragments import Transcoder, find_transcode_interval

SPEED_RANGE = 8, 10_000
THUMBNAIL_WIDTH_RANGE = 32, 1280
CACHE_BYTES = 256_000_000
_READER_CACHE_BYTES = 256_000_000


class NoFootageError(InputError):
    """The camera has no footage at the requested time."""


class Streams:
    """Serves video fragments, audio and single frames. It is thread-safe.

    Setting the `cancel_event` of a call makes that call raise `RequestCancelledError`. A `recording` is a
    recording's lineage, and selects among recordings that overlap in time.
    """

    def __init__(self, open_catalog: Callable[..., Catalog]) -> None:
        self._open_catalog = open_catalog
        reader_cache: LRUCache[Hashable, SegmentReader] = LRUCache(_READER_CACHE_BYTES, _estimate_reader_bytes)
        # With a `condition`, concurrent calls for one key wait for a single computation.
        self._get_reader = cached(reader_cache, _build_reader_key, condition=threading.Condition())(self._open_reader)
        self._best_frames = BestFrameFinder()
        self.set_limits()

    def set_limits(self, max_transcodes: int | None = None, cache_bytes: int = CACHE_BYTES) -> None:
        """Set the number of concurrent transcodes, by default one per core, and the size of their cache.

        A call that would exceed `max_transcodes` raises `BusyError`.
        """
        transcode_limit = max_transcodes or max(2, os.process_cpu_count() or 1)
        self.transcode_limiter = ConcurrencyLimiter(transcode_limit, 0.5, "conversions")
        self.decode_limiter = ConcurrencyLimiter(4 * transcode_limit, 2, "pictures")
        self._transcoder = Transcoder(transcode_limit)
        self.video_cache: LRUCache[Hashable, FragmentVideo] = LRUCache(cache_bytes, lambda video: len(video.data))
        cache_video = cached(self.video_cache, _build_video_key, condition=threading.Condition())
        self._get_transcoded_video = cache_video(self._transcode_interval)

    def fragment(
        self,
        camera: str,
        time: datetime | str,
        end: TimeInput = None,
        *,
        mode: PlaybackMode = "natural",
        speed: float = 60,
        plays: Collection[str] = (H264,),
        follows: bool = False,
        stream: int | None = None,
        recording: str | None = None,
        cancel_event: threading.Event | None = None,
    ) -> Fragment:
        """Return the fragment that plays at `time`, or the next one. It may start earlier, at a keyframe.

        `plays` lists the entries of `CODECS` that the client can decode without transcoding. `speed` is the playback
        rate of sparse footage in the `fast` mode. `follows` means that the client has just played the footage before
        `time`. `stream` selects a secondary video stream, in the recordings that have it. `recording` plays
        wherever it has footage, and the other recordings elsewhere.
        """
        if not SPEED_RANGE[0] <= speed <= SPEED_RANGE[1]:
            raise InputError(f"speed {speed}: the fast-forward speed must be {SPEED_RANGE[0]} to {SPEED_RANGE[1]:,}")
        time_us, end_us = parse_time_us(time), parse_time_range(time, end)[1]
        lookahead_us = compute_fast_forward_span_us(speed) if mode == "fast" else 0
        upcoming = find_upcoming_footage(self._open_catalog(), camera, time_us, end_us, mode, lookahead_us, recording)
        if not upcoming.slices:
            return Fragment(upcoming.resume_us)
        slices = [replace(part, segment=_prefer_stream(part.segment, stream)) for part in upcoming.slices]
        if mode == "fast" and not slices[0].segment.row.dense:
            fragment = self._build_fast_forward_fragment(slices, speed, cancel_event)
        else:
            fragment = self._build_normal_fragment(slices[0], plays, follows, cancel_event)
        return replace(fragment, next_us=None) if fragment.next_us == end_us else fragment

    def _build_normal_fragment(
        self,
        segment_slice: SegmentSlice,
        client_codecs: Collection[str],
        is_continuation: bool,
        cancel_event: threading.Event | None,
    ) -> Fragment:
        """Return a normal-speed fragment from the start of `segment_slice`, copied if possible or else transcoded."""
        segment = segment_slice.segment
        reader = self._get_reader(segment, prefer_timelapse=not segment.intact)
        window = map_slice_to_payload(reader, segment_slice)
        can_copy = can_copy_packets(reader, client_codecs)
        frame_source: FrameSource
        if can_copy and (video := copy_fragment_video(window, is_continuation)):
            start_us, frame_source = video.times_us[0], "original"
        else:
            interval = find_transcode_interval(window, split_at_keyframes=can_copy)
            start_us = interval[0] + window.capture_offset_us
            video = self._get_transcoded_video(reader, interval, cancel_event)
            frame_source = "converted" if video.times_us else "missing"
            times_us = tuple(time_us + window.capture_offset_us for time_us in video.times_us)
            video = replace(video, times_us=times_us or (start_us,))
        if not segment.intact and frame_source != "missing":
            frame_source = "time-lapse" if reader.is_timelapse else "repeated"
        end_us = start_us + video.duration_us
        metadata = build_fragment_metadata(segment, start_us, end_us, frame_source)
        return Fragment(min(end_us, segment_slice.end_us), metadata, video)

    def _transcode_interval(
        self, reader: SegmentReader, interval: Interval, cancel_event: threading.Event | None
    ) -> FragmentVideo:
        with self.transcode_limiter.acquire_slot():
            return self._transcoder.transcode_interval(reader, interval, cancel_event)

    def _build_fast_forward_fragment(
        self, slices: Sequence[SegmentSlice], speed: float, cancel_event: threading.Event | None
    ) -> Fragment:
        plan, catalog = plan_fast_forward(slices, speed), self._open_catalog()

        def iter_readers() -> Iterator[SegmentReader]:
            for segment, _ in plan.samples:
                raise_if_cancelled(cancel_event)
                # Bypass the reader cache: these payloads are read once, and would evict those that are playing.
                yield SegmentReader(catalog, segment, prefer_timelapse=True)

        with self.decode_limiter.acquire_slot():
            video = encode_fast_forward(plan, iter_readers())
        metadata = build_fragment_metadata(slices[0].segment, slices[0].start_us, plan.end_us, "skimmed")
        if any(segment.recording.lineage != metadata.recording for segment, _ in plan.samples):
            metadata = replace(metadata, recording="")
        return Fragment(plan.end_us, metadata, video)

    def list_recording_spans(self, camera: str, start: datetime | str, end: datetime | str) -> list[RecordingSpan]:
        """Return the intervals from `start` to `end` in which each recording has footage, in order of start."""
        parse_time_range(start, end)
        return list_recording_spans(self._open_catalog(), camera, parse_time_us(start), parse_time_us(end))

    def get_previous_frame_time(
        self, camera: str, time: datetime | str, stream: int | None = None, recording: str | None = None
    ) -> int | None:
        """Return the capture time in microseconds of the last frame before `time`, or None if there is none."""
        before_us = parse_time_us(time)
        while segment_slice := find_previous_footage(self._open_catalog(), camera, before_us, recording):
            segment_slice = replace(segment_slice, segment=_prefer_stream(segment_slice.segment, stream))
            reader = self._get_reader(segment_slice.segment, prefer_timelapse=not segment_slice.segment.intact)
            window = map_slice_to_payload(reader, segment_slice)
            if earlier_times_us := [time_us for time_us in reader.frame_times_us if time_us <= window.start_us]:
                return earlier_times_us[-1] + window.capture_offset_us
            before_us = segment_slice.segment.row.start_us + window.capture_offset_us
        return None

    def get_audio(
        self, camera: str, time: datetime | str, end: datetime | str, recording: str | None = None
    ) -> AudioFragment | None:
        """Return the audio from `time` to `end` or to the end of its segment, or None if there is no audio."""
        parse_time_range(time, end)
        segment = self._find_segment(camera, parse_time_us(time), recording)
        with self.decode_limiter.acquire_slot():
            reader = self._get_reader(segment, prefer_timelapse=not segment.intact)
            return audio.extract_audio(reader, parse_time_us(time), parse_time_us(end))

    def get_thumbnail(
        self,
        camera: str,
        time: datetime | str,
        end: TimeInput = None,
        *,
        width: int = 240,
        event: tuple[TimeInput, TimeInput] = (None, None),
        recording: str | None = None,
    ) -> Snapshot:
        """Return a small JPEG from near `time`, or from the first footage before `end`.

        If the (start, end) of an `event` has an animal, it shows that animal in its best frame instead. If only a
        secondary stream kept the event, it shows that stream. Reduced footage gets a caption.
        """
        if not THUMBNAIL_WIDTH_RANGE[0] <= width <= THUMBNAIL_WIDTH_RANGE[1]:
            raise InputError(
                f"width {width}: a thumbnail is {THUMBNAIL_WIDTH_RANGE[0]} to {THUMBNAIL_WIDTH_RANGE[1]} pixels wide"
            )
        time_us, end_us = parse_time_us(time), parse_time_range(time, end)[1]
        event_start_us, event_end_us = parse_time_range(*event)
        with self.decode_limiter.acquire_slot():
            best = None
            if event_start_us is not None and event_end_us is not None:
                best = self._best_frames.find(self._open_catalog(), camera, (event_start_us, event_end_us), recording)
            if best:
                time_us, recording, end_us = best.sample.time_us, best.recording, None
            segment = self._find_segment(camera, time_us, recording, end_us)
            if not best and event_start_us is not None:
                segment = _prefer_stream(segment, parse_reason_stream(segment.row.reason))
            reader = self._get_reader(segment, prefer_timelapse=not segment.intact)
            return snapshots.render_thumbnail(reader, time_us, width, best.sample.box if best else None)

    def get_frame(
        self,
        camera: str,
        time: datetime | str,
        format: Literal["jpg", "png"] = "jpg",
        cancel_event: threading.Event | None = None,
        stream: int | None = None,
        recording: str | None = None,
    ) -> Snapshot:
        """Return the frame shown at `time`, at full size.

        In reduced footage, return the last full-size frame before it.
        """
        segment = _prefer_stream(self._find_segment(camera, time_us := parse_time_us(time), recording), stream)
        with self.decode_limiter.acquire_slot():
            reader = self._get_reader(segment, prefer_timelapse=False)
            return snapshots.render_full_frame(reader, time_us, f".{format}", cancel_event)

    def _find_segment(self, camera: str, time_us: int, recording: str | None, end_us: int | None = None) -> Segment:
        """Return the segment at `time_us`, or else the first one before `end_us`.

        Raise `NoFootageError` if there is none, or if it is not of `recording`.
        """
        slices = find_upcoming_footage(
            self._open_catalog(), camera, time_us, end_us or time_us + 1, "natural", recording=recording
        ).slices
        if not slices:
            raise NoFootageError(f"{camera}: there is no footage at {format_iso(time_us)}; choose another time")
        if recording and slices[0].segment.recording.lineage != recording:
            raise NoFootageError(
                f"{camera}: recording {recording} has no footage at {format_iso(time_us)}; choose another time"
            )
        return slices[0].segment

    def _open_reader(self, segment: Segment, *, prefer_timelapse: bool) -> SegmentReader:
        return SegmentReader(self._open_catalog(), segment, prefer_timelapse=prefer_timelapse)


def _prefer_stream(segment: Segment, stream: int | None) -> Segment:
    return select_video_stream(segment, stream) or segment


def _build_reader_key(segment: Segment, *, prefer_timelapse: bool) -> Hashable:
    payload = segment.row.payloads[select_payload_type(segment, prefer_timelapse)]
    return segment.key, segment.row.track, payload, prefer_timelapse


def _build_video_key(reader: SegmentReader, interval: Interval, _cancel_event: threading.Event | None) -> Hashable:
    return reader.segment.key, reader.segment.row.track, reader.segment.intact, interval


def _estimate_reader_bytes(reader: SegmentReader) -> int:
    """Estimate a reader's memory use: its cached packets, plus Python object overhead for each second of footage."""
    return min(reader.segment.bytes, MAX_CACHED_PAYLOAD_BYTES) + round(30_000 * reader.segment.seconds)
