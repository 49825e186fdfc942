"""Finds the views in a period's samples, and a background for each that holds no stationary animal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from seareel.core.image.yuv import Array
from seareel.core.thread_map import map_in_threads
from seareel.vision.motion.background_learning import estimate_background, group_by_view
from seareel.vision.motion.camera_model import CameraModel, View
from seareel.vision.motion.lighting import LightingIndex, is_dark, measure_misfit, select_nearest_background
from seareel.vision.motion.network import BackgroundScorer
from seareel.vision.motion.network_input import measure_activity
from seareel.vision.motion.parameters import PARAMETERS
from seareel.vision.motion.presets import assign_presets
from seareel.vision.motion.size_classes import SizeClass
from seareel.vision.motion.stationary_objects import remove_stationary_objects

type SampleKey = tuple[int, int]
"""The index of a run in its period, and of a sample in that run."""


@dataclass(eq=False)
class ViewDraft:
    """A view while it is being learnt."""

    samples: dict[SampleKey, Array]
    """In time order."""
    background: Array
    ignored_mask: Array
    preset: int = 0
    activity: Array = field(init=False)
    clear_misfit: float = field(init=False)
    doubt: str = ""

    def __post_init__(self) -> None:
        scorer = BackgroundScorer(self.background, ignored_mask=self.ignored_mask)
        residuals = [scorer.compute_residual(sample) for sample in self.samples.values()]
        self.activity = measure_activity(residuals)
        self.clear_misfit = float(np.percentile([measure_misfit(residual) for residual in residuals], 20))

    @property
    def run_indexes(self) -> set[int]:
        return {run_index for run_index, _ in self.samples}

    def build_scorer(self) -> BackgroundScorer:
        """Return a scorer of the background as it is now."""
        return BackgroundScorer(self.background, self.activity, self.ignored_mask)

    def score_samples(self, scorer: BackgroundScorer) -> dict[SampleKey, Array]:
        """Return the logits of each sample."""
        samples = list(self.samples.values())
        residuals = list(map(scorer.compute_residual, samples))

        def score_sample(index: int) -> Array:
            return scorer.run_network(samples[index], residuals[index], residuals[index - 1]).logits

        return dict(zip(self.samples, map_in_threads(score_sample, range(len(samples))), strict=True))

    def remove_objects(self, references: Sequence[Array], *, trusted: bool = False) -> bool:
        """Remove the stationary animals that `references` lack from the background. Return whether there were any."""
        original = self.background
        self.background, is_ambiguous = remove_stationary_objects(
            original, references, self.activity, self.ignored_mask, trusted=trusted
        )
        if is_ambiguous:
            self.doubt = "resting"
        return self.background is not original

    def has_object_against(self, other: ViewDraft) -> bool:
        """Return whether the network takes any difference from the `other` background for a large animal."""
        scorer = BackgroundScorer(other.background, np.maximum(self.activity, other.activity), self.ignored_mask)
        residual = scorer.compute_residual(self.background)
        logits = scorer.run_network(self.background, residual, residual).logits[SizeClass.LARGE]
        return bool(logits.max() >= PARAMETERS.relit_object_logit)


def draft_views(runs: Sequence[Sequence[Array]], known_views: Sequence[View], ignored_mask: Array) -> list[ViewDraft]:
    """Return the views of the samples of `runs`, the most frequent first.

    Runs share a view only if their backgrounds are practically the same, as they are under a lamp.
    """
    groups = [
        {(run_index, index): runs[run_index][index] for index in group}
        for run_index, run_groups in enumerate(map_in_threads(partial(group_by_view, ignored_mask=ignored_mask), runs))
        for group in run_groups
    ]
    merged_groups, backgrounds = list[dict[SampleKey, Array]](), list[Array]()
    for group in sorted(groups, key=len, reverse=True):
        background = estimate_background(list(group.values()))
        nearest_index = LightingIndex(backgrounds).find_nearest(background) if backgrounds else None
        if nearest_index is not None and _is_same_background(background, backgrounds[nearest_index], ignored_mask):
            merged_groups[nearest_index] |= group
        else:
            merged_groups.append(dict(group))
            backgrounds.append(background)
    for index, group in enumerate(merged_groups):
        if group.keys() not in (original.keys() for original in groups):
            merged_groups[index] = dict(sorted(group.items()))
            backgrounds[index] = estimate_background(list(merged_groups[index].values()))
    drafts = _remove_mixtures(
        map_in_threads(lambda pair: ViewDraft(*pair, ignored_mask), list(zip(merged_groups, backgrounds, strict=True)))
    )
    presets = assign_presets([draft.background for draft in drafts], known_views, ignored_mask)
    for draft, preset in zip(drafts, presets, strict=True):
        draft.preset = preset
    return sorted(drafts, key=lambda draft: -len(draft.samples))


def _remove_mixtures(drafts: Sequence[ViewDraft]) -> list[ViewDraft]:
    """Return `drafts` without those whose samples share no background, unless a run has no other.

    Frames that were filmed between presets form such a draft. It resembles each preset, and would join them into one.
    """
    mixtures = {draft for draft in drafts if draft.clear_misfit > PARAMETERS.mixture_misfit_levels}
    modelled_runs = {run_index for draft in drafts if draft not in mixtures for run_index in draft.run_indexes}
    return [draft for draft in drafts if draft not in mixtures or not draft.run_indexes <= modelled_runs]


def _is_same_background(background: Array, other: Array, ignored_mask: Array) -> bool:
    misfit = measure_misfit(BackgroundScorer(other, ignored_mask=ignored_mask).compute_residual(background), 0.97)
    return is_dark(background) == is_dark(other) and misfit <= PARAMETERS.shared_view_misfit_levels


def remove_stationary_animals(
    drafts: Sequence[ViewDraft], previous_model: CameraModel | None, start_us: int
) -> int | None:
    """Correct each background by its own samples, the previous model and the other lightings of its preset.

    Return the new model's `resting_since_us`.
    """
    since_us = (previous_model and previous_model.resting_since_us) or start_us
    known_views = previous_model.views if previous_model and start_us - since_us < PARAMETERS.max_stationary_us else ()
    resting_since_us = None
    map_in_threads(lambda draft: draft.remove_objects(list(draft.samples.values())), drafts)
    for draft in drafts:
        if references := [view.background for view in known_views if view.preset == draft.preset]:
            reference = select_nearest_background(references, draft.background)
            if draft.remove_objects([reference], trusted=True):
                resting_since_us = since_us
    # Each view is linked to the most similar of the more frequent ones. A correction spreads up that tree, then down.
    links = []
    for index, draft in enumerate(drafts):
        if candidates := [other for other in drafts[:index] if other.preset == draft.preset]:
            lighting_index = LightingIndex([other.background for other in candidates])
            links.append((draft, candidates[lighting_index.find_nearest(draft.background)]))
    for draft, parent in reversed(links):
        parent.remove_objects([draft.background])
    for draft, parent in links:
        draft.remove_objects([parent.background])
        # Within one run, an animal that is too large or blurred for its edge to be measured can pass for a lighting.
        if draft.run_indexes & parent.run_indexes and draft.has_object_against(parent):
            draft.doubt = "resting"
    return resting_since_us
