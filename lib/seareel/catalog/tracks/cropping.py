"""Crops an object from stored footage, for a piece that has no crop of it."""

import threading

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import RecordingRef
from seareel.catalog.segment_reader import SegmentReader
from seareel.core.image.trajectory import CROP_SCALE, MIN_CROP_FRACTION, BoxSample
from seareel.core.image.yuv import encode_jpeg
from seareel.video.scale import crop_frame

_MAX_SIDE_PIXELS = 224
# A page requests many crops at once, and each holds a GOP in memory.
_DECODER_SLOTS = threading.BoundedSemaphore(2)


def crop_sample(catalog: Catalog, ref: RecordingRef, sample: BoxSample, aspect: float) -> bytes | None:
    """Return a JPEG of the square around `sample`, which has a media time, or None if its frame is not intact."""
    time_us, (x, y) = ref.start_us + sample.time_us, sample.centre
    length = max(sample.right - sample.left, (sample.bottom - sample.top) / aspect)
    side = max(CROP_SCALE * length, MIN_CROP_FRACTION * max(1, 1 / aspect))
    (left, right), (top, bottom) = _centre_in_frame(x, side), _centre_in_frame(y, side * aspect)
    for segment in list(catalog.iter_visible_segments(ref.camera, time_us, time_us + 1)):
        if segment.intact and segment.recording.ref == ref:
            with _DECODER_SLOTS:
                if timed_frame := SegmentReader(catalog, segment).get_frame(time_us):
                    box = left, top, right, bottom
                    return encode_jpeg(crop_frame(timed_frame[1], box, segment.track.transform, _MAX_SIDE_PIXELS))
    return None


def _centre_in_frame(centre: float, size: float) -> tuple[float, float]:
    """Return the interval of `size` within 0 to 1 that is nearest to being centred on `centre`."""
    start = max(0, min(centre - size / 2, 1 - size))
    return start, min(1, start + size)
