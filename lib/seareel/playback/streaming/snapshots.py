"""Extracts single frames from a segment: a fast thumbnail, or the exact frame at full size."""

import math
import threading
from dataclasses import dataclass

import cv2

from seareel.catalog.segment_reader import SegmentReader, TimedFrame
from seareel.core.errors import SeareelError
from seareel.core.image.attributes import Box
from seareel.core.image.yuv import Array
from seareel.core.timestamps import format_iso
from seareel.playback.streaming.fragments import compute_display_aspect
from seareel.playback.streaming.limits import raise_if_cancelled
from seareel.playback.watermark import draw_caption, format_reduced_caption
from seareel.video.decode import frame_to_bgr

# A thumbnail of an animal is this many times its size, and at least this fraction of the frame.
_CROP_SCALE, _MIN_CROP_FRACTION = 2, 0.25


@dataclass(frozen=True)
class Snapshot:
    """An encoded frame and its capture time."""

    data: bytes
    """An upright JPEG or PNG."""
    time_us: int
    recording: str
    """The lineage of the frame's recording."""


def render_thumbnail(reader: SegmentReader, requested_us: int, width: int, box: Box | None = None) -> Snapshot:
    """Return a JPEG, `width` pixels wide, of the keyframe at or before `requested_us`.

    With a `box`, it is of that very frame, zoomed in on the box.
    """
    segment = reader.segment
    keyframe = None if box or reader.is_timelapse else reader.get_keyframe(requested_us)
    time_us, frame = keyframe or _require_frame(reader, requested_us, None)
    size = width, min(4 * width, max(1, round(width / compute_display_aspect(segment))))
    image = segment.track.transform.orient_image(frame_to_bgr(frame))
    image = cv2.resize(_crop_around_box(image, box) if box else image, size, interpolation=cv2.INTER_AREA)
    if not segment.intact:
        image = draw_caption(image, format_reduced_caption(segment))
    return _encode_snapshot(reader, image, ".jpg", time_us)


def _crop_around_box(image: Array, box: Box) -> Array:
    """Return a region of `image` with the same aspect ratio, centred on `box` as far as the edges allow."""
    left, top, right, bottom = box
    fraction = min(1, max(_MIN_CROP_FRACTION, _CROP_SCALE * max(right - left, bottom - top)))

    def compute_slice(centre: float, length: int) -> slice:
        start = min(max(centre - fraction / 2, 0), 1 - fraction)
        return slice(math.floor(start * length), math.ceil((start + fraction) * length))

    return image[compute_slice((top + bottom) / 2, image.shape[0]), compute_slice((left + right) / 2, image.shape[1])]


def render_full_frame(
    reader: SegmentReader, requested_us: int, suffix: str, cancel_event: threading.Event | None
) -> Snapshot:
    """Return the frame at `requested_us`, decoded from the source's packets, in the image format named by `suffix`.

    For reduced footage, this is the keyframe at the start of the segment.
    """
    time_us, frame = _require_frame(reader, requested_us, cancel_event)
    return _encode_snapshot(reader, reader.segment.track.transform.render_image(frame_to_bgr(frame)), suffix, time_us)


def _require_frame(reader: SegmentReader, requested_us: int, cancel_event: threading.Event | None) -> TimedFrame:
    """Return the frame at `requested_us`. Raise `SeareelError` if no frame of its GOP can be decoded."""
    if timed_frame := reader.get_frame(requested_us, lambda: raise_if_cancelled(cancel_event)):
        return timed_frame
    camera = reader.segment.camera
    raise SeareelError(f"{camera} at {format_iso(requested_us)}: this frame cannot be decoded; try another time")


def _encode_snapshot(reader: SegmentReader, image: Array, suffix: str, time_us: int) -> Snapshot:
    encoder_options = [cv2.IMWRITE_JPEG_QUALITY, 88] if suffix == ".jpg" else []
    return Snapshot(
        cv2.imencode(suffix, image, encoder_options)[1].tobytes(), time_us, reader.segment.recording.lineage
    )
