"""Recognises a school, whose fish touch and so cannot be counted as objects."""

import cv2
import numpy as np

from seareel.core.image.yuv import Array
from seareel.vision.morphology import get_square_kernel

# The fish at a school's fringe and between its gaps are narrow parts of its outline. One animal has a few, its fins.
_MIN_PART_COUNT, _MIN_PART_PIXELS, _MAX_PART_WIDTH = 32, 4, 7
# The outline is taken at this fraction of a high percentile of the objects' contrast, and above the level of noise.
_LEVEL_FRACTION, _PERCENTILE, _MIN_LEVELS = 0.5, 90, 16
_MIN_SCHOOL_PIXELS = 1000


def is_school(magnitudes: Array) -> bool:
    """Return whether the objects form a school. `magnitudes` is their (h, w) uint8 contrast, and 0 elsewhere."""
    if cv2.countNonZero(magnitudes) < _MIN_SCHOOL_PIXELS:
        return False
    cumulative_counts = cv2.calcHist([magnitudes], [0], None, [255], [1, 256]).cumsum()
    high_level = 1 + int(cumulative_counts.searchsorted(cumulative_counts[-1] * _PERCENTILE / 100))
    mask = (magnitudes > max(_MIN_LEVELS, int(_LEVEL_FRACTION * high_level))).view(np.uint8)
    parts = cv2.morphologyEx(mask, cv2.MORPH_TOPHAT, get_square_kernel(_MAX_PART_WIDTH))
    areas = np.bincount(cv2.connectedComponents(parts)[1][parts.view(bool)])
    return bool(np.count_nonzero(areas >= _MIN_PART_PIXELS) >= _MIN_PART_COUNT)
