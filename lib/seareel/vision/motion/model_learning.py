"""Learns camera models from frames that are sampled across a period."""

from collections.abc import Sequence
from copy import replace

import cv2
import numpy as np

from seareel.core.image.yuv import Array, get_luma
from seareel.core.thread_map import map_in_threads
from seareel.vision.motion.adaptation import (
    ViewCalibrator,
    estimate_clutter_offsets,
    estimate_threshold_reductions,
    is_crowded,
)
from seareel.vision.motion.camera_model import OFFSET_STEPS_PER_LOGIT, CameraModel, View, build_unadapted_view
from seareel.vision.motion.continuity import REASON_VIEW_CHANGED
from seareel.vision.motion.lighting import is_dark
from seareel.vision.motion.network import BackgroundScorer
from seareel.vision.motion.network_input import measure_activity
from seareel.vision.motion.order_statistics import compute_median_frame
from seareel.vision.motion.parameters import BASE_THRESHOLDS, PARAMETERS
from seareel.vision.motion.presets import find_established_presets
from seareel.vision.motion.view_drafts import ViewDraft, draft_views, remove_stationary_animals

MIN_MODEL_SAMPLES = 12


def build_fallback_model(frames: Sequence[Array]) -> CameraModel:
    """Return a model estimated from too few `frames` to learn one. It must never be used to classify GOPs."""
    frames = [frame for frame in frames if frame.shape == frames[0].shape]
    view = build_unadapted_view(compute_median_frame(frames))
    if len(frames) > PARAMETERS.min_view_samples:
        residuals = list(map(BackgroundScorer(view.background).compute_residual, frames))
        view = replace(view, activity=measure_activity(residuals))
    return CameraModel((view,))


def learn_camera_models(
    runs: Sequence[Sequence[Array]],
    previous_model: CameraModel | None = None,
    start_us: int = 0,
    ignored_mask: Array | None = None,
    smallest_animal: float = 0,
) -> list[CameraModel]:
    """Return a model for each of a period's `runs`: the samples of footage without a gap, of one size, in time order.

    `previous_model` is the camera's last. Nothing inside `ignored_mask`, an (h, w) boolean mask, raises a threshold
    or casts doubt on a view. `smallest_animal` is the length that must stay detectable, as a fraction of the frame.
    """
    if ignored_mask is None:
        ignored_mask = np.zeros(get_luma(runs[0][0]).shape, bool)
    known_views = previous_model.views if previous_model else ()
    drafts = draft_views(runs, known_views, ignored_mask)
    resting_since_us = remove_stationary_animals(drafts, previous_model, start_us)
    preset_by_sample = sorted((key, draft.preset) for draft in drafts for key in draft.samples)
    established_presets = find_established_presets([preset for _, preset in preset_by_sample], known_views)
    view_by_draft: dict[ViewDraft, View] = {}
    for preset in dict.fromkeys(draft.preset for draft in drafts):
        preset_drafts = [draft for draft in drafts if draft.preset == preset]
        views = _adapt_views(preset_drafts, start_us, ignored_mask, smallest_animal or PARAMETERS.probe_length)
        if preset not in established_presets:
            views = [replace(view, doubt=REASON_VIEW_CHANGED) for view in views]
        view_by_draft.update(zip(preset_drafts, views, strict=True))
    recent_views = [view for view in known_views if abs(start_us - view.seen_us) < PARAMETERS.preset_lifetime_us]
    models = []
    for run_index in range(len(runs)):
        views = [view_by_draft[draft] for draft in drafts if run_index in draft.run_indexes]
        # One view of each other preset keeps its number, and reveals an animal that settles there meanwhile.
        for view in (*view_by_draft.values(), *recent_views):
            if all(view.preset != other.preset for other in views):
                views.append(view)
        models.append(CameraModel(tuple(views), resting_since_us))
    return models


def _adapt_views(drafts: Sequence[ViewDraft], start_us: int, ignored_mask: Array, probe_length: float) -> list[View]:
    """Return the views of one preset, with thresholds that are adapted to the clutter that they share."""
    scorers = dict(zip(drafts, map_in_threads(ViewDraft.build_scorer, drafts), strict=True))
    scored_drafts = map_in_threads(lambda draft: draft.score_samples(scorers[draft]), drafts)
    logit_maps = {key: logits for scored in scored_drafts for key, logits in scored.items()}
    ordered_maps = [logit_maps[key] for key in sorted(logit_maps)]
    shared_offsets, reductions = estimate_clutter_offsets(ordered_maps), estimate_threshold_reductions(ordered_maps)

    def calibrate_view(draft: ViewDraft) -> View:
        samples = list(draft.samples.values())
        calibrator = ViewCalibrator(scorers[draft], samples, ~ignored_mask, probe_length * max(ignored_mask.shape))
        offsets = calibrator.limit_offsets(shared_offsets)
        margin_maps = [logit_maps[key] - offsets - BASE_THRESHOLDS for key in draft.samples]
        is_busy = not is_dark(draft.background) and (is_crowded(margin_maps) or calibrator.hides_animals())
        return View(
            background=draft.background,
            activity=draft.activity,
            threshold_offsets=cv2.convertScaleAbs(offsets, alpha=OFFSET_STEPS_PER_LOGIT),
            doubt=draft.doubt or ("busy" if is_busy else ""),
            preset=draft.preset,
            clear_misfit=draft.clear_misfit,
            seen_us=start_us,
            threshold_reductions=reductions,
        )

    return map_in_threads(calibrate_view, drafts)
