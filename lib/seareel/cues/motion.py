"""Scores motion patterns with the archive's detector."""

import math
from collections import deque
from copy import replace
from dataclasses import dataclass

import cv2
import numpy as np

from seareel.core.image.yuv import Array, broadcast_to_planes, get_luma
from seareel.core.settings import MaskPolygon, ResolvedOptions
from seareel.core.timestamps import US_PER_SECOND
from seareel.cues.online_model import RECENT_WINDOW_US, OnlineModelLearner
from seareel.cues.regions import build_region_mask, build_unmasked_map
from seareel.cues.schema import Pattern, similarity_to_score
from seareel.vision.morphology import dilate_mask, get_square_kernel
from seareel.vision.motion.camera_model import CameraModel
from seareel.vision.motion.network_input import ZERO_LEVEL
from seareel.vision.motion.outlines import expand_cells
from seareel.vision.motion.results import FrameScore, to_score
from seareel.vision.motion.safe_detector import SafeDetector
from seareel.vision.motion.size_classes import SizeClass

# A change of this fraction of the foreground's own difference from the background scores 1.
_MIN_CHANGE_FRACTION = 0.3
# The archive accepts false alarms in order to miss nothing. A cue acts on each one, so it requires this higher score.
_FIRING_DETECTOR_SCORE = 4


@dataclass(frozen=True, eq=False)
class _Foreground:
    """The objects in one frame."""

    mask: Array
    """(h, w) boolean, with at least one true pixel."""
    residual: Array
    """The float32 difference from the background, in the frame layout."""

    def score_change_since(self, earlier: _Foreground) -> float:
        """Return how much the objects differ from `earlier`, after fitting a gain between the two."""
        union_mask = dilate_mask(earlier.mask | self.mask, get_square_kernel(3))
        weights = broadcast_to_planes(union_mask.astype(np.float32))
        earlier_residual, residual = earlier.residual * weights, self.residual * weights
        norms = float(np.linalg.norm(earlier_residual) * np.linalg.norm(residual))
        correlation = np.clip(np.vdot(earlier_residual, residual) / max(norms, 1), 0, 1)
        return math.sqrt(1 - correlation**2) / _MIN_CHANGE_FRACTION


@dataclass(frozen=True, eq=False)
class _RecentFrame:
    time_us: int
    image: Array
    foreground: _Foreground | None


class MotionScorer:
    """Scores a motion pattern: foreground must appear in two frames and differ between them by more than a gain.

    This rejects a patch of light that fades in or out, and the ghost that a stationary animal leaves in the model.
    """

    def __init__(self, model_learner: OnlineModelLearner, pattern: Pattern, lead_seconds: float) -> None:
        self._model_learner, self._lead_us = model_learner, lead_seconds * US_PER_SECOND
        self._box, self._sensitivity = pattern.region or (0, 0, 1, 1), pattern.sensitivity or 1
        self._detector: SafeDetector | None = None
        self._previous_score: FrameScore | None = None
        self._masks: tuple[MaskPolygon, ...] = ()
        self._recent_frames: deque[_RecentFrame] = deque()

    def score_frame(self, time_us: int, image: Array, masks: tuple[MaskPolygon, ...] = ()) -> float:
        """Return the motion score of a YUV `image`, or NaN until there is a model and an earlier frame."""
        model, recent_frames = self._model_learner.model, self._recent_frames
        if not model or (recent_frames and recent_frames[-1].time_us < self._model_learner.reset_us):
            recent_frames.clear()
        if not model:
            return math.nan
        while len(recent_frames) > 1 and recent_frames[0].time_us < time_us - RECENT_WINDOW_US:
            recent_frames.popleft()
        region = build_region_mask(self._box, get_luma(image).shape)
        if not self._detector or model is not self._detector.model or masks != self._masks:
            self._replace_detector(model, masks, region)
        frame_score, current = self._detect_foreground(image)
        earlier = next((frame for frame in recent_frames if frame.foreground), None)
        recent_frames.append(_RecentFrame(time_us, image, current))
        if not (current and earlier and earlier.foreground):
            return math.nan if len(recent_frames) == 1 else 0.0
        elapsed_us = time_us - earlier.time_us
        if self._lead_us and not self._will_enter_region(earlier.foreground.mask, current.mask, elapsed_us, region):
            return 0.0
        return similarity_to_score(min(frame_score, current.score_change_since(earlier.foreground)) / 2, 0.5)

    def _replace_detector(self, model: CameraModel, masks: tuple[MaskPolygon, ...], region: Array) -> None:
        """Create a detector, and recompute the foreground of recent frames so that it is comparable with new ones."""
        # With a lead, search the whole frame: an animal must be tracked before it enters the region.
        search_mask = (region | bool(self._lead_us)) & build_unmasked_map(self._box, masks, region.shape)
        self._detector = SafeDetector(model, ~search_mask, ResolvedOptions(sensitivity=self._sensitivity))
        self._masks, self._previous_score = masks, None
        for index, frame in enumerate(list(self._recent_frames)):
            if frame.foreground:
                self._recent_frames[index] = replace(frame, foreground=self._detect_foreground(frame.image)[1])

    def _detect_foreground(self, image: Array) -> tuple[float, _Foreground | None]:
        """Return the score of the next `image`, which is 1 where it may fire, and the objects in it."""
        assert self._detector
        result = self._previous_score = self._detector.score_frame(image, self._previous_score)
        # An on-screen clock is an outlier whenever another digit changes, so only the network's detections count.
        network_score = float(to_score(result.foreground.class_margins[: len(SizeClass)].max()))
        score = min(result.score, network_score) / _FIRING_DETECTOR_SCORE
        if not (result.foreground.has_objects and (mask := result.foreground.segment_objects().mask > 0).any()):
            return score, None
        mask = _remove_unconfirmed_objects(mask, result.foreground.confirmed_margins)
        return score, _Foreground(mask, result.foreground.residual.astype(np.float32) - ZERO_LEVEL)

    def _will_enter_region(self, earlier_mask: Array, current_mask: Array, elapsed_us: int, region: Array) -> bool:
        """Return whether the foreground is in `region`, or will enter it within the lead time at constant velocity."""
        earlier_points, current_points = np.argwhere(earlier_mask), np.argwhere(current_mask)
        displacement = (current_points.mean(axis=0) - earlier_points.mean(axis=0)) * self._lead_us / elapsed_us
        region_points = np.argwhere(region)
        fractions = np.linspace(0, min(1, max(region.shape) / max(1, np.abs(displacement).max())), 32)
        path = current_points[:: len(current_points) // 500 + 1] + fractions[:, None, None] * displacement
        return bool(((path >= region_points[0]) & (path <= region_points[-1])).all(axis=-1).any())


def _remove_unconfirmed_objects(mask: Array, confirmed_margins: Array) -> Array:
    """Return the confirmed objects of `mask`, or all if none is. A flake beside an animal would distort its path."""
    labels = np.asarray(cv2.connectedComponents(mask.view(np.uint8))[1])
    is_confirmed = mask & (expand_cells((confirmed_margins >= 0).view(np.uint8), mask.shape) > 0)
    return np.isin(labels, labels[is_confirmed]) if is_confirmed.any() else mask
