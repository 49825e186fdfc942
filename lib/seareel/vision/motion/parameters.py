"""The parameters of the default detector, apart from the network's weights."""

from dataclasses import dataclass

import numpy as np

from seareel.core.image.yuv import Array
from seareel.core.timestamps import US_PER_SECOND
from seareel.vision.motion.size_classes import SizeClass


@dataclass(frozen=True)
class DetectorParameters:
    """Logits are the network's. Levels are 8-bit luma. Lengths are fractions of the frame's longer side.

    A tuple has one value for each `SizeClass`.
    """

    # Scoring
    threshold_logits: tuple[float, ...] = (2.0, 3.0, 1.0, 1.75, 1.5)
    """The logit at which two consecutive samples are a detection, where no clutter has raised it."""
    single_sample_penalties: tuple[float, ...] = (9.0, 9.0, 6.0, 2.25, 6.0)
    """How much higher the logit must be if the previous sample shows nothing nearby."""
    confirmation_radii_cells: tuple[int, ...] = (1, 1, 2, 4, 2)
    """How far an animal may move between two samples that confirm each other."""
    min_confirmation_gap_us: int = US_PER_SECOND // 7
    """Samples that are closer share their artefacts and particles, so they do not confirm each other."""
    logits_per_doubling: float = 2.0
    """The score doubles with each this many logits, and is 1 at the threshold."""
    hint_score: float = 0.6
    """The score from which a sample extends an adjacent event."""
    sustained_score: float = 0.45
    """Scores below 1 are a detection too if their geometric mean reaches this over..."""
    sustained_us: int = 5 * US_PER_SECOND // 4
    """...this time and..."""
    sustained_gop_fraction: float = 0.5
    """...this fraction of their GOP, since a false alarm keeps all of it. It must also be..."""
    sustained_factor: float = 2.5
    """...this multiple of the median score of..."""
    sustained_history_us: int = 20 * US_PER_SECOND
    """...this much of the footage before."""
    trailing_margin: float = -5.0
    """Where an animal was in the previous sample, a logit this close to the threshold does too: it may be leaving."""
    max_saturation_levels: float = 20.0
    """The network sees colour differences as if the background's mean chroma were at most this far from grey."""

    resting_speck_sample_count: int = 7
    """A speck that stays on one pixel for this many samples is no marine snow, if it has..."""
    resting_speck_levels: int = 24
    """...this contrast and..."""
    resting_speck_logit: float = -2.0
    """...this logit. It needs no logit if it has just arrived outside the clutter, with..."""
    lone_speck_levels: int = 40
    """...this contrast, and at most..."""
    lone_speck_max_area: int = 14
    """...this many pixels around it have half that contrast."""

    # Outliers. Any level of them can be clutter.
    outlier_levels: float = 7.5
    """The change of chroma that is a detection in a quiet view, whatever the network makes of it."""
    outlier_luma_penalty: float = 2.0
    """Added to the threshold for luma, which marine snow changes far more than it does chroma."""
    outlier_logits_per_doubling: float = 4.0
    outlier_margin: float = 4.5
    """How far the threshold is kept above what clutter reaches: nearby in the first fraction of the samples, and..."""
    outlier_quantiles: tuple[float, float] = (0.9, 0.75)
    """...anywhere in the second."""
    outlier_radius_cells: int = 5
    outlier_single_sample_penalty: float = 4.0
    outlier_confirmation_radius_cells: int = 1

    # Frames that the network cannot clear
    lost_texture_fraction: float = 0.4
    """The view has changed if this fraction of the background's texture is missing from a frame."""
    obscured_texture_fraction: float = 0.35
    """The lens is covered if a changed view has less than this fraction of the background's texture."""
    min_texture_levels: float = 1.0
    """A background with less texture than this cannot show that the view has changed."""
    unclear_misfit_levels: float = 2.5
    """A frame is unclear if a fifth of it differs from the background by more than this, and by more than..."""
    unclear_misfit_factor: float = 2.0
    """...this multiple of what the view's clear frames do."""
    exposure_settling_us: int = 3 * US_PER_SECOND // 2
    """How long frames may be unclear without being kept. It is not granted after darkness, which animals flee."""

    # Views
    max_view_count: int = 24
    """The most views in one run of footage."""
    min_view_samples: int = 4
    same_lighting_distance: float = 0.025
    """Roughly the fraction by which the brightness of the samples that start a view may differ."""
    same_view_misfit_levels: float = 3.0
    """Another sample joins a view if its background, under any smooth lighting, predicts 97% of it this well."""
    shared_view_misfit_levels: float = 2.0
    """Separate recordings share a view if 97% of their backgrounds agree this well."""
    mixture_misfit_levels: float = 12.0
    """Samples are no view if even the clearest of them differ from their background by this much."""
    same_preset_correlation: float = 0.4
    """Two views are one preset if their textures correlate this well, after a shift of at most..."""
    same_preset_shift: float = 0.05
    """...this length."""
    preset_lifetime_us: int = 7 * 24 * 3600 * US_PER_SECOND
    """How long a preset that the camera does not visit stays in its models."""

    # Stationary animals
    stationary_logit: float = 2.0
    """The logit from which a part of a background may be an animal, when it is compared with another frame."""
    stationary_logits_per_level: float = 1.5
    """That rises with the median misfit between the two, because another lighting casts other shadows."""
    max_edge_fraction: float = 1.2
    """A boundary with more gradient than the difference has is in both frames, with another contrast..."""
    distinct_stationary_margin: float = 3.5
    """...unless its logit is this much higher than required. A textured seabed distorts the fraction."""
    certain_edge_fraction: float = 0.6
    """An object is in the background if this fraction of its boundary's gradient is, and may be if..."""
    probable_edge_fraction: float = 0.5
    """...this fraction is, in the middle of a period, or..."""
    possible_edge_fraction: float = 0.3
    """...this fraction at its start or end, where a brief appearance need not be the animal."""
    relit_object_logit: float = 3.0
    """A second lighting of unbroken footage is doubted if it differs from the first by a large animal of this logit."""
    max_stationary_us: int = 24 * 3600 * US_PER_SECOND
    """An object that is stationary for longer becomes part of the background."""

    # Adaptation
    clutter_radius_cells: int = 3
    """Clutter raises the threshold within this distance."""
    max_clutter_logits: tuple[float, ...] = (9.0, 3.0, 1.0, 1.0, 3.0)
    """What usually scores above this may be a resident animal, and raises no threshold."""
    clutter_margins: tuple[float, ...] = (5.0, 6.0, 5.0, 6.0, 5.5)
    """How far the threshold is kept above the median logit of clutter."""
    quiet_quantile: float = 0.75
    """In a quiet preset, a threshold is lowered towards the peak logit that this fraction of samples stay below..."""
    quiet_margins: tuple[float, ...] = (4.0, 4.0, 3.0, 3.0, 3.0)
    """...until it is this far above it, and by at most..."""
    max_threshold_reductions: tuple[float, ...] = (0.0, 3.0, 3.0, 3.0, 2.0)
    """...this much. Marine snow can begin at any time, and an encoder makes a faint artefact now and then."""
    probe_length: float = 0.1
    """The length of the animals that are injected for calibration, unless the camera states its smallest animal."""
    probe_contrast_levels: float = 32.0
    min_probe_recall: float = 0.75
    """No threshold is raised so far that it keeps a smaller fraction of the injected animals that were found."""
    busy_probe_recall: float = 0.5
    """A view in which fewer are found is never classified as empty. Nor is one with moving animals in..."""
    busy_sample_fraction: float = 0.65
    """...this fraction of its samples, because others are then likely to be missed."""


PARAMETERS = DetectorParameters()
OUTLIER_CHANNELS = 6
LOGIT_CHANNELS = len(SizeClass) + OUTLIER_CHANNELS


def _build_channel_array(class_values: tuple[float, ...], outlier_value: float) -> Array:
    """Return one value for each channel, in a shape that broadcasts over logits."""
    return np.array([*class_values, *[outlier_value] * OUTLIER_CHANNELS], np.float32)[:, None, None]


BASE_THRESHOLDS = _build_channel_array(PARAMETERS.threshold_logits, 0)
BASE_THRESHOLDS[len(SizeClass) : len(SizeClass) + 2] = PARAMETERS.outlier_luma_penalty
SINGLE_SAMPLE_PENALTIES = _build_channel_array(
    PARAMETERS.single_sample_penalties, PARAMETERS.outlier_single_sample_penalty
)
CONFIRMATION_RADII = (
    *PARAMETERS.confirmation_radii_cells,
    *[PARAMETERS.outlier_confirmation_radius_cells] * OUTLIER_CHANNELS,
)
