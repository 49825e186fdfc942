"""Turns the cells in which the network found animals into a mask of their pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from seareel.core.image.yuv import Array, get_luma, split_planes
from seareel.vision.morphology import dilate_mask, get_square_kernel, select_seeded_components
from seareel.vision.motion.network import NetworkOutput
from seareel.vision.motion.network_input import CELL_SIDE, MASK_CELL_SIDE, ZERO_LEVEL
from seareel.vision.motion.size_classes import SizeClass

# The network's outline is coarse, so within it the residual decides whether a pixel is the animal's.
_OUTLINE_LOGIT = -1.5
# An animal ends where the residual falls to a fraction of its local peak, or to the level of noise.
_PEAK_SIDE, _MIN_LEVELS = 25, 3


@dataclass(frozen=True)
class OutlineRule:
    """A pixel is the animal's if it has `min_peak_fraction` of the local peak of the residual, or `certain_logit`."""

    min_peak_fraction: float
    certain_logit: float


LOOSE_OUTLINE = OutlineRule(0.25, -0.5)
"""Covers all of an animal."""
TIGHT_OUTLINE = OutlineRule(0.2, 2.0)
"""Separates neighbours, and leaves out most of an animal's shadow and wake."""


def select_detected_cells(margins: Array, min_margin: float) -> Array:
    """Return the cells in which the network reaches `min_margin`, or the outliers if only they reach 0."""
    network_margins, all_margins = margins[: len(SizeClass)].max(axis=0), margins.max(axis=0)
    return np.asarray(
        all_margins >= 0 if network_margins.max() < 0 <= all_margins.max() else network_margins >= min_margin
    )


def outline_animals(
    output: NetworkOutput, detected_cells: Array, residual: Array, rule: OutlineRule = LOOSE_OUTLINE
) -> Array:
    """Return the (h, w) boolean mask of the animals in the boolean `detected_cells`."""
    shape = get_luma(residual).shape
    rows, columns = detected_cells.shape
    quarters = output.quarter_logits.reshape(2, 2, rows, columns).transpose(2, 0, 3, 1).reshape(2 * rows, 2 * columns)
    logits = cv2.resize(quarters, None, fx=MASK_CELL_SIDE, fy=MASK_CELL_SIDE)[: shape[0], : shape[1]]
    seeds = expand_cells(detected_cells.view(np.uint8), shape) > 0
    region = select_seeded_components(seeds, logits > _OUTLINE_LOGIT)
    # The network may detect an animal that is too small for it to outline.
    region |= seeds & ~dilate_mask(region, get_square_kernel(2 * CELL_SIDE + 1))
    magnitudes = cv2.blur(measure_magnitudes(residual), (2, 2)) * region
    peaks = cv2.dilate(magnitudes, get_square_kernel(_PEAK_SIDE))
    is_distinct = magnitudes > np.maximum(cv2.convertScaleAbs(peaks, alpha=rule.min_peak_fraction), _MIN_LEVELS)
    return np.asarray(region & (is_distinct | (logits > rule.certain_logit)))


def expand_cells(cells: Array, shape: tuple[int, ...]) -> Array:
    """Return the map of (h, w) `shape` in which each pixel has its cell's value."""
    pixels = cv2.resize(cells, None, fx=CELL_SIDE, fy=CELL_SIDE, interpolation=cv2.INTER_NEAREST)
    return np.asarray(pixels[: shape[0], : shape[1]])


def measure_magnitudes(residual: Array) -> Array:
    """Return each pixel's largest difference in any plane of the quantized `residual`, as (h, w) uint8 levels."""
    luma, u, v = split_planes(cv2.convertScaleAbs(residual, beta=-ZERO_LEVEL))
    return cv2.max(luma, cv2.resize(cv2.max(u, v), luma.shape[::-1], interpolation=cv2.INTER_NEAREST))
