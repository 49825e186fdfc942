"""The results of scoring a frame."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from seareel.core.image.yuv import Array
from seareel.vision.motion.network import NetworkOutput
from seareel.vision.motion.network_input import ZERO_LEVEL
from seareel.vision.motion.outlines import (
    LOOSE_OUTLINE,
    OutlineRule,
    expand_cells,
    measure_magnitudes,
    outline_animals,
    select_detected_cells,
)
from seareel.vision.motion.parameters import PARAMETERS
from seareel.vision.motion.resting_specks import PixelAges


@dataclass(frozen=True, eq=False)
class ObjectMask:
    """The pixels of the objects that were detected in a frame."""

    mask: Array
    """(h, w) uint8, non-zero on the objects' pixels."""
    scores: Array
    """The (h, w) score of each pixel."""
    magnitudes: Array
    """The (h, w) uint8 difference of the objects' pixels from the background, and 0 elsewhere."""
    background: Array
    """The background under the frame's lighting, in the frame layout."""


@dataclass(frozen=True, eq=False)
class Foreground:
    """One frame's difference from its view's background. Masks are computed on demand: most frames need none."""

    frame: Array
    view_index: int
    residual: Array
    """The quantized difference from the background, in the frame layout."""
    output: NetworkOutput
    class_margins: Array
    """How far the logit of each size class and cell is above its threshold."""
    confirmed_margins: Array
    """Each cell's highest margin, lowered where the previous sample does not confirm it."""
    ages: PixelAges
    has_resting_speck: bool
    """Whether a speck has been still for long enough to be detected."""

    @cached_property
    def margins(self) -> Array:
        """Each cell's highest margin."""
        return np.asarray(self.class_margins.max(axis=0))

    @property
    def has_objects(self) -> bool:
        """Whether any cell reaches its threshold, with or without another sample to confirm it."""
        return bool(self.margins.max() >= 0)

    def segment_objects(self, min_margin: float = -2.0, rule: OutlineRule = LOOSE_OUTLINE) -> ObjectMask:
        """Return the full extent of the objects that reach `min_margin`."""
        mask = outline_animals(self.output, select_detected_cells(self.class_margins, min_margin), self.residual, rule)
        scores = expand_cells(to_score(np.maximum(self.margins, min_margin)), mask.shape)
        background = cv2.addWeighted(self.frame, 1, self.residual, -1, ZERO_LEVEL)
        return ObjectMask(mask.view(np.uint8), scores, measure_magnitudes(self.residual) * mask, background)


@dataclass(frozen=True)
class FrameScore:
    """The detector's result for one sampled frame. A `score` of 1 or more means change."""

    score: float
    has_camera_moved: bool
    """Whether the frame lacks so much of the background's texture that the camera has probably moved."""
    blind_reason: str
    """`dark`, `glare` or `obscured` if an animal would not have been visible, and otherwise an empty string."""
    is_unclear: bool
    """Whether turbidity could hide an animal."""
    doubt: str
    """Why the frame's view can never be classified as empty, or an empty string."""
    preset: int
    """The number of the camera's position, or 0 if the camera has only one or is between two."""
    foreground: Foreground = field(compare=False, repr=False)


def to_score(margins: Array) -> Array:
    """Return the scores of logits that are `margins` above their thresholds."""
    return np.asarray(np.exp2(margins / np.float32(PARAMETERS.logits_per_doubling)))
