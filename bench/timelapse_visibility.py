"""Measures whether an animal that the detector missed is still visible in the time-lapse."""

import numpy as np
from animals import WIDTH
from case_recorder import EPOCH

from seareel.catalog.catalog import Catalog
from seareel.catalog.segment_reader import SegmentReader
from seareel.core.timestamps import US_PER_SECOND
from seareel.video.decode import frame_to_bgr

# About the faintest flat patch that a person sees on a monitor.
_MIN_LEVELS = 3
_REFERENCE_FRAME_COUNT = 40


def read_timelapse(location):
    """Return (seconds, BGR image) for each frame of the time-lapses of the archive at `location`."""
    catalog = Catalog(location)
    frames = [
        (time_us / US_PER_SECOND - EPOCH.timestamp(), frame_to_bgr(frame))
        for segment in catalog.iter_visible_segments("CAM", None, None)
        if not segment.intact
        for time_us, frame in SegmentReader(catalog, segment, prefer_timelapse=True).iter_frames()
    ]
    catalog.close()
    return frames


def is_animal_visible(animal, frames):
    """Return whether, in half of the animal's `frames`, its body differs from the median of the nearest other frames.

    The difference must exceed `_MIN_LEVELS`, and what the same pixels differ by in 95% of those other frames.
    """
    own_frames = [(time, image) for time, image in frames if animal["start"] <= time < animal["end"]]
    other_frames = [(time, image) for time, image in frames if not animal["start"] <= time < animal["end"]]
    other_frames.sort(key=lambda frame: abs(frame[0] - animal["start"]))
    visible_flags = []
    for time, image in own_frames if other_frames else ():
        body = _locate_body(animal, time, image.shape)
        patches = np.array([image[body], *(other[body] for _, other in other_frames[:_REFERENCE_FRAME_COUNT])], float)
        own, *others = np.abs(patches - np.median(patches[1:], axis=0)).max(axis=3).mean(axis=(1, 2))
        visible_flags.append(own > max(_MIN_LEVELS, np.quantile(others, 0.95)))
    return bool(visible_flags) and np.mean(visible_flags) >= 0.5


def _locate_body(animal, time, shape):
    """Return the slices of the middle of the animal's body, in an image of `shape`."""
    scale, progress = shape[1] / WIDTH, (time - animal["start"]) / (animal["end"] - animal["start"])
    centre = np.multiply(animal["place"], shape[1::-1]) + np.multiply(animal["travel"], scale * progress)
    radii = 0.35 * scale * animal["length"] / np.array([1, animal["slender"]])
    (left, top), (right, bottom) = np.clip([centre - radii, centre + radii], 0, np.array(shape[1::-1]) - 1).astype(int)
    return np.s_[top : bottom + 1, left : right + 1]
