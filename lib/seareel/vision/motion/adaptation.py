"""Adapts the threshold to a camera's clutter, as far as animals that are injected into its frames allow."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from seareel.core.image.yuv import Array
from seareel.vision.morphology import get_square_kernel
from seareel.vision.motion.camera_model import OFFSET_STEPS_PER_LOGIT
from seareel.vision.motion.network import BackgroundScorer
from seareel.vision.motion.network_input import pool_mask
from seareel.vision.motion.outlines import expand_cells
from seareel.vision.motion.parameters import BASE_THRESHOLDS, PARAMETERS
from seareel.vision.motion.size_classes import SizeClass, get_size_class
from seareel.vision.synthetic.injection import inject_animals

_PERIOD_PART_COUNT = 3
_PROBE_COUNT = 12
_CLUTTER_MARGINS = np.reshape(PARAMETERS.clutter_margins, (-1, 1, 1))


def estimate_clutter_offsets(logit_maps: Sequence[Array]) -> Array:
    """Return how far to raise each cell's threshold, given the logits of one preset's samples in time order.

    Clutter is nearby in most samples of every part of the period, and the network usually takes it for no animal.
    A visitor fails the first condition and a resident animal the second, so neither raises a threshold.
    """
    class_logits, outlier_logits = np.split(np.array(logit_maps), [len(SizeClass)], axis=1)
    local_offsets = _estimate_class_offsets(_find_nearby_peaks(class_logits, PARAMETERS.clutter_radius_cells))
    # Drifting particles are anywhere in the frame, and rarely twice in one spot.
    frame_peaks = _find_frame_peaks(class_logits, local_offsets > _CLUTTER_MARGINS / 2)
    class_offsets = np.maximum(local_offsets, _estimate_class_offsets(frame_peaks))
    # Patches of light and artefacts that pass for faint animals are outliers too, at times.
    outlier_offsets = _estimate_outlier_offsets(outlier_logits) + 2 * class_offsets[SizeClass.FAINT]
    return np.concatenate([class_offsets, outlier_offsets])


def estimate_threshold_reductions(logit_maps: Sequence[Array]) -> tuple[float, ...]:
    """Return how far to lower each size class's threshold, given the logits of one preset's samples."""
    peaks = np.array([logits[: len(SizeClass)].max(axis=(1, 2)) for logits in logit_maps])
    headroom = PARAMETERS.threshold_logits - np.quantile(peaks, PARAMETERS.quiet_quantile, axis=0)
    reductions = np.clip(headroom - PARAMETERS.quiet_margins, 0, PARAMETERS.max_threshold_reductions)
    return tuple((np.round(reductions * OFFSET_STEPS_PER_LOGIT) / OFFSET_STEPS_PER_LOGIT).tolist())


def _estimate_class_offsets(peak_logits: Array) -> Array:
    """Return the threshold offsets for `peak_logits`, whose first two axes are the samples and the size classes."""
    offsets = _find_lasting_quantile(peak_logits, 0.5) + _CLUTTER_MARGINS - BASE_THRESHOLDS[: len(SizeClass)]
    is_clutter = np.median(peak_logits, axis=0) <= np.reshape(PARAMETERS.max_clutter_logits, (-1, 1, 1))
    return np.asarray(np.maximum(offsets, 0) * is_clutter)


def _estimate_outlier_offsets(logits: Array) -> Array:
    local_quantile, frame_quantile = PARAMETERS.outlier_quantiles
    typical_peaks = _find_lasting_quantile(_find_nearby_peaks(logits, PARAMETERS.clutter_radius_cells), 0.5)
    is_cluttered = typical_peaks > np.median(typical_peaks, axis=(1, 2), keepdims=True) + PARAMETERS.outlier_margin
    peaks = np.maximum(
        _find_lasting_quantile(_find_nearby_peaks(logits, PARAMETERS.outlier_radius_cells), local_quantile),
        _find_lasting_quantile(_find_frame_peaks(logits, is_cluttered), frame_quantile),
    )
    return np.asarray(np.maximum(peaks + PARAMETERS.outlier_margin, 0))


def _find_nearby_peaks(logits: Array, radius: int) -> Array:
    kernel = get_square_kernel(2 * radius + 1)
    return np.array([[cv2.dilate(cells, kernel) for cells in maps] for maps in logits])


def _find_frame_peaks(logits: Array, excluded_cells: Array) -> Array:
    return np.asarray(np.where(excluded_cells, logits.min(), logits).max(axis=(2, 3), keepdims=True))


def _find_lasting_quantile(values: Array, quantile: float) -> Array:
    """Return the `quantile` of `values` over the samples, in the part of the period in which it is lowest."""
    parts = np.array_split(values, min(_PERIOD_PART_COUNT, len(values)))
    return np.asarray(np.min([np.sort(part, axis=0)[round(quantile * (len(part) - 1))] for part in parts], axis=0))


@dataclass(frozen=True, eq=False)
class ViewCalibrator:
    """Injects animals of `probe_length` pixels into the samples of one view."""

    scorer: BackgroundScorer
    samples: Sequence[Array]
    included_mask: Array
    probe_length: float

    @property
    def _probe_classes(self) -> slice:
        """The classes of distinct animals that are at least as long as the injected ones."""
        smallest = get_size_class(self.probe_length, PARAMETERS.probe_contrast_levels, is_like_snow=True)
        return slice(smallest, SizeClass.FAINT)

    def limit_offsets(self, offsets: Array) -> Array:
        """Return `offsets`, lowered until enough of the animals that are injected among the clutter are found."""
        relevant = self._probe_classes
        highest = offsets[relevant].max(axis=0)
        is_raised = expand_cells((highest > highest.max() / 2).view(np.uint8), self.included_mask.shape) > 0
        if not (is_raised := is_raised & self.included_mask).any():
            return offsets
        margins = self._measure_probe_margins(is_raised)
        found_margins = margins[margins >= 0]
        limit: float | np.floating = (
            np.quantile(found_margins, 1 - PARAMETERS.min_probe_recall) if len(found_margins) else 0
        )
        limited_offsets = offsets.copy()
        relevant_offsets: Array = offsets[relevant]
        limited_offsets[relevant] = np.minimum(relevant_offsets, limit)
        return limited_offsets

    def hides_animals(self) -> bool:
        """Return whether too many injected animals are missed even at the lowest threshold."""
        if not self.included_mask.any():
            return False
        return bool(np.mean(self._measure_probe_margins(self.included_mask) >= 0) < PARAMETERS.busy_probe_recall)

    def _measure_probe_margins(self, allowed_mask: Array) -> Array:
        """Return how far the logit of each of some animals in `allowed_mask` is above the lowest threshold."""
        rng, margins = np.random.default_rng(0), list[float]()
        while len(margins) < _PROBE_COUNT:
            sample = self.samples[int(rng.integers(len(self.samples)))]
            injection = inject_animals(rng, [sample], self.probe_length, PARAMETERS.probe_contrast_levels, allowed_mask)
            (frame,) = injection.frames
            output = self.scorer.run_network(frame, self.scorer.compute_residual(frame))
            cell_margins = (output.logits - BASE_THRESHOLDS)[self._probe_classes].max(axis=0)
            margins += [float(cell_margins[pool_mask(mask)].max()) for mask in injection.masks]
        return np.array(margins)


def is_crowded(margin_maps: Sequence[Array]) -> bool:
    """Return whether most samples have an animal where the previous one had none, given their margins in time order."""
    detections = np.array(margin_maps)[:, : SizeClass.FAINT].max(axis=1) >= 0
    has_arrival = (detections & ~np.roll(detections, 1, axis=0)).any(axis=(1, 2))
    return bool(has_arrival.mean() >= PARAMETERS.busy_sample_fraction)
