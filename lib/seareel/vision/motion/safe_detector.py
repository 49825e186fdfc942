"""The default detector, which scores frames against the camera model. A score of 1 or more means change."""

import math
from functools import cache

import cv2
import numpy as np

from seareel.core.image.yuv import Array, downsample_by_two, get_luma
from seareel.core.settings import ResolvedOptions
from seareel.vision.morphology import dilate_mask, get_square_kernel
from seareel.vision.motion.camera_model import CameraModel, View
from seareel.vision.motion.continuity import REASON_VIEW_CHANGED
from seareel.vision.motion.lighting import LightingIndex, is_dark, is_glare, measure_misfit
from seareel.vision.motion.network import BackgroundScorer, NetworkOutput
from seareel.vision.motion.network_input import CELL_SIDE, find_active_cells, pool_mask
from seareel.vision.motion.outlines import expand_cells, outline_animals
from seareel.vision.motion.parameters import BASE_THRESHOLDS, CONFIRMATION_RADII, PARAMETERS, SINGLE_SAMPLE_PENALTIES
from seareel.vision.motion.presets import get_inner_rows
from seareel.vision.motion.resting_specks import PixelAges
from seareel.vision.motion.results import Foreground, FrameScore, to_score
from seareel.vision.motion.size_classes import SizeClass

_EXCLUDED_MARGIN = -99.0
_DEFAULT_OPTIONS = ResolvedOptions()


class SafeDetector:
    """Scores each frame with the network, against the view of the camera model that has the most similar lighting."""

    def __init__(
        self, model: CameraModel, ignored_mask: Array | None = None, options: ResolvedOptions = _DEFAULT_OPTIONS
    ) -> None:
        """`ignored_mask` is an (h, w) boolean mask of the pixels that the user has excluded."""
        self.model = model
        self.ignored_mask = np.zeros(model.shape, bool) if ignored_mask is None else ignored_mask
        self._ignored_cells = ~pool_mask(~self.ignored_mask)
        self._thresholds = BASE_THRESHOLDS - PARAMETERS.logits_per_doubling * math.log2(options.sensitivity)
        # Perspective and pose shorten an animal, so only what is under half the smallest one's length is ignored.
        self._min_length = options.smallest_animal * max(model.shape) / 2
        self._lighting_index = LightingIndex([view.background for view in model.views])
        self._has_presets = len({view.preset for view in model.views if view.doubt != REASON_VIEW_CHANGED}) > 1
        self._get_comparator = cache(lambda index: _ViewComparator(model.views[index], self.ignored_mask))

    def accepts_frame(self, frame: Array) -> bool:
        """Return whether `frame` has the size that the model was learnt at."""
        return bool(get_luma(frame).shape == self.model.shape)

    def has_camera_moved(self, frame: Array) -> bool:
        """Return `score_frame(frame).has_camera_moved`, without running the network."""
        comparator = self._get_comparator(self._lighting_index.find_nearest(frame))
        return comparator.measure_view_change(frame, comparator.scorer.compute_residual(frame))[0] >= 1

    def score_frame(self, frame: Array, previous: FrameScore | None = None) -> FrameScore:
        """Score `frame`. `previous` is this detector's result for the sample before it, if there is one."""
        view_index = self._lighting_index.find_nearest(frame)
        view, comparator = self.model.views[view_index], self._get_comparator(view_index)
        residual = comparator.scorer.compute_residual(frame)
        previous_residual = None
        if previous:
            earlier = previous.foreground
            is_same_view = earlier.view_index == view_index
            previous_residual = earlier.residual if is_same_view else comparator.scorer.compute_residual(earlier.frame)
        output = comparator.scorer.run_network(frame, residual, previous_residual)
        margins = output.logits - comparator.threshold_changes - self._thresholds
        ages = PixelAges.add_sample(previous.foreground.ages if previous else None, residual)
        resting_cells = ages.find_resting_specks(output.logits[SizeClass.OTHER_SPECK], comparator.cluttered_cells)
        resting_cells &= ~self._ignored_cells
        margins[SizeClass.OTHER_SPECK][resting_cells] = np.maximum(margins[SizeClass.OTHER_SPECK][resting_cells], 0)
        margins[:, self._ignored_cells] = _EXCLUDED_MARGIN
        if self._min_length and margins.max() >= 0:
            self._exclude_short_objects(margins, output, residual)
        confirmed_margins = _confirm_margins(margins, previous)
        score = float(to_score(confirmed_margins.max()))
        if previous and _is_animal_leaving(margins, previous):
            score = max(score, PARAMETERS.hint_score)

        view_change, blind_reason = comparator.measure_view_change(frame, residual)
        if has_camera_moved := view_change >= 1:
            score = max(score, view_change)
        max_misfit = max(PARAMETERS.unclear_misfit_levels, PARAMETERS.unclear_misfit_factor * view.clear_misfit)
        return FrameScore(
            score=score,
            has_camera_moved=has_camera_moved,
            blind_reason=blind_reason,
            is_unclear=not blind_reason and measure_misfit(residual) > max_misfit,
            doubt=view.doubt,
            preset=view.preset
            if self._has_presets and not has_camera_moved and view.doubt != REASON_VIEW_CHANGED
            else 0,
            foreground=Foreground(
                frame, view_index, residual, output, margins, confirmed_margins, ages, bool(resting_cells.any())
            ),
        )

    def _exclude_short_objects(self, margins: Array, output: NetworkOutput, residual: Array) -> None:
        """Lower the `margins` of the detected objects that are too short."""
        detected_cells = margins.max(axis=0) >= 0
        outline = outline_animals(output, detected_cells, residual)
        joined = cv2.morphologyEx(outline.view(np.uint8), cv2.MORPH_CLOSE, get_square_kernel(CELL_SIDE + 1))
        _, labels, stats, _ = cv2.connectedComponentsWithStats(joined)
        is_long = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT]) >= self._min_length
        is_relevant = is_long[np.asarray(labels, np.int32)]
        remaining_cells = pool_mask(outline & is_relevant)
        # What is too faint to outline is excluded only beside something that is.
        excluded_cells = dilate_mask(pool_mask(outline & ~is_relevant), get_square_kernel(5)) & ~remaining_cells
        margins[:, excluded_cells] = _EXCLUDED_MARGIN


def _is_animal_leaving(margins: Array, previous: FrameScore) -> bool:
    """Return whether a trace of a large animal remains near where the previous sample had one."""
    if previous.score < PARAMETERS.hint_score:
        return False
    kernel = get_square_kernel(2 * CONFIRMATION_RADII[SizeClass.LARGE] + 1)
    nearby_cells = dilate_mask(previous.foreground.class_margins[SizeClass.LARGE] >= 0, kernel)
    return bool((margins[SizeClass.LARGE][nearby_cells] >= PARAMETERS.trailing_margin).any())


def _confirm_margins(margins: Array, previous: FrameScore | None) -> Array:
    """Return each cell's margin alone, less a penalty, or together with the previous sample if that is higher."""
    confirmed_margins = margins - SINGLE_SAMPLE_PENALTIES
    if previous:
        kernels = (get_square_kernel(2 * radius + 1) for radius in CONFIRMATION_RADII)
        nearby_margins = np.array(list(map(cv2.dilate, previous.foreground.class_margins, kernels, strict=True)))
        confirmed_margins = np.maximum(confirmed_margins, np.minimum(margins, nearby_margins))
    return np.asarray(confirmed_margins.max(axis=0))


class _ViewComparator:
    """What is precomputed to compare frames with one view."""

    def __init__(self, view: View, ignored_mask: Array) -> None:
        self.scorer = BackgroundScorer(view.background, view.activity, ignored_mask)
        self.threshold_changes = view.compute_threshold_changes()
        self._has_glare = is_glare(view.background)
        active_cells = find_active_cells(view.activity)
        self.cluttered_cells = dilate_mask(active_cells, get_square_kernel(5))
        is_active = expand_cells(active_cells.view(np.uint8), ignored_mask.shape) > 0
        is_static = np.zeros_like(ignored_mask)
        is_static[get_inner_rows(len(is_static))] = True
        self._static_weights = (is_static & ~is_active & ~ignored_mask)[4::4, 4::4].astype(np.float32)

    def measure_view_change(self, frame: Array, residual: Array) -> tuple[float, str]:
        """Return a score that is at least 1 if `frame` shows another view, and its `FrameScore.blind_reason`."""
        if is_dark(frame):
            return 0.0, "dark"
        if is_glare(frame) and not self._has_glare:
            return 0.0, "glare"
        lost_fraction, remaining_fraction = self._compare_texture(frame, residual)
        score = lost_fraction / PARAMETERS.lost_texture_fraction
        return score, "obscured" if score >= 1 and remaining_fraction < PARAMETERS.obscured_texture_fraction else ""

    def _compare_texture(self, frame: Array, residual: Array) -> tuple[float, float]:
        """Return the fraction of the background's texture that `frame` lacks, and how much texture it has in all."""
        frame_texture, change = self._sample_texture(frame), self._sample_texture(residual)
        texture = frame_texture - change
        energy = float(np.vdot(texture, texture))
        if energy <= PARAMETERS.min_texture_levels**2 * texture.size:
            return 0.0, 1.0
        return -float(np.vdot(change, texture)) / energy, math.sqrt(np.vdot(frame_texture, frame_texture) / energy)

    def _sample_texture(self, frame: Array) -> Array:
        """Return the diagonal luma gradient at every fourth static pixel."""
        luma = downsample_by_two(get_luma(frame))[::2, ::2].astype(np.float32)
        return np.asarray((luma[1:, 1:] - luma[:-1, :-1]) * self._static_weights)
