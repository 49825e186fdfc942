"""Geometry of an object's boxes over time."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from seareel.core.image.attributes import Box

MAX_CROPS = 3
"""The number of crops that a track may have in each recording."""
MAX_BOXES = 100_000
"""The number of samples that a track may have in one recording, so that they fit a cell."""

# An object's crop is a square this many times its longer side, and at least this fraction of the frame's.
CROP_SCALE, MIN_CROP_FRACTION = 1.3, 0.08


class BoxSample(NamedTuple):
    """An object's box in one frame, in fractions of the upright frame."""

    time_us: int
    """Media time in a stored piece of a track, and capture time in an `ObjectTrack`."""
    left: float
    top: float
    right: float
    bottom: float

    @property
    def box(self) -> Box:
        return self.left, self.top, self.right, self.bottom

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def shift_time(self, shift_us: int) -> BoxSample:
        return BoxSample(self.time_us + shift_us, self.left, self.top, self.right, self.bottom)


def interpolate_box(samples: Sequence[BoxSample], time_us: int, tolerance_us: int = 0) -> Box | None:
    """Return the box at `time_us`, or None if that is over `tolerance_us` outside the time of the sorted `samples`."""
    if not samples[0].time_us - tolerance_us <= time_us <= samples[-1].time_us + tolerance_us:
        return None
    index = bisect_left(samples, time_us, key=lambda sample: sample.time_us)
    before, after = samples[max(index - 1, 0)], samples[min(index, len(samples) - 1)]
    weight = (time_us - before.time_us) / (after.time_us - before.time_us) if after.time_us > before.time_us else 0
    left, top, right, bottom = (old + weight * (new - old) for old, new in zip(before.box, after.box, strict=True))
    return left, top, right, bottom


def compute_union(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def compute_iou(first: Box, second: Box) -> float:
    """Return the area of the boxes' intersection over that of their union."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    total_area = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return width * height / (total_area - width * height)
