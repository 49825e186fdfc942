"""Finds specks that stay on one pixel, which marine snow does not. The network sees too few samples to tell."""

from dataclasses import dataclass

import cv2
import numpy as np

from seareel.core.image.yuv import Array, get_luma
from seareel.vision.motion.network_input import CELL_SIDE, ZERO_LEVEL, pool_mask
from seareel.vision.motion.parameters import PARAMETERS

_MAX_AGE = 255
_SURROUNDINGS_SIZE = (2 * CELL_SIDE - 1, 2 * CELL_SIDE - 1)


@dataclass(frozen=True, eq=False)
class PixelAges:
    """For how many consecutive samples each pixel has differed from the background."""

    ages: Array
    """(h, w) uint8."""
    magnitudes: Array
    """Each pixel's latest luma difference, as (h, w) uint8."""
    sample_count: int
    """The age of a pixel that has differed since the first sample."""

    @classmethod
    def add_sample(cls, previous: PixelAges | None, residual: Array) -> PixelAges:
        """Return the ages after the next sample, whose quantized difference from the background is `residual`."""
        magnitudes = cv2.convertScaleAbs(get_luma(residual), beta=-ZERO_LEVEL)
        increments = (magnitudes >= PARAMETERS.resting_speck_levels).view(np.uint8)
        if previous is None:
            return cls(increments, magnitudes, 1)
        ages = np.asarray(cv2.add(previous.ages, increments) * increments)
        return cls(ages, magnitudes, min(previous.sample_count + 1, _MAX_AGE))

    def find_resting_specks(self, speck_logits: Array, cluttered_cells: Array) -> Array:
        """Return the boolean map of the cells in which something that may be an animal has not moved."""
        is_resting = self.ages >= PARAMETERS.resting_speck_sample_count
        if not is_resting.any():
            return np.zeros_like(cluttered_cells)
        is_changed = (self.magnitudes >= PARAMETERS.lone_speck_levels // 2).view(np.uint8)
        changed_areas = cv2.boxFilter(is_changed, -1, _SURROUNDINGS_SIZE, normalize=False)
        is_lone = (self.magnitudes >= PARAMETERS.lone_speck_levels) & (changed_areas <= PARAMETERS.lone_speck_max_area)
        arrival_cells = pool_mask(is_resting & is_lone & (self.ages < self.sample_count)) & ~cluttered_cells
        return np.asarray(arrival_cells | pool_mask(is_resting) & (speck_logits >= PARAMETERS.resting_speck_logit))
