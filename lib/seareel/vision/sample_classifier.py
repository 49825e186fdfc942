"""Combines the detector's scores of sampled frames into a classification of each GOP."""

import math
import zlib
from collections import deque
from copy import replace

from seareel.core.intervals import Interval
from seareel.vision.frame_sampler import SampledFrame
from seareel.vision.motion.continuity import (
    REASON_CHANGE,
    REASON_UNCLEAR,
    REASON_UNMODELLED,
    REASON_VIEW_CHANGED,
    GopClassification,
)
from seareel.vision.motion.lighting import is_dark
from seareel.vision.motion.parameters import PARAMETERS
from seareel.vision.motion.results import FrameScore
from seareel.vision.motion.sustained_scores import SustainedScores


class SampleClassifier:
    """Classifies consecutive GOPs, whose samples must arrive in time order."""

    def __init__(self, frame_size: tuple[int, int]) -> None:
        self._frame_size = frame_size
        self._unclear_from_us = -math.inf
        self._sustained_scores = SustainedScores()
        self._unconfirmed_us: int | None = None
        self._recent_times_us: deque[int] = deque(maxlen=PARAMETERS.resting_speck_sample_count + 1)

    def add_sample(
        self,
        classification: GopClassification | None,
        sample: SampledFrame,
        score: FrameScore | None,
        gop_interval: Interval,
    ) -> GopClassification:
        """Return a GOP's `classification` updated with one more sample. It is None before the GOP's first sample.

        `score` is None if there is no camera model for the sample.
        """
        frame, (gop_start_us, gop_end_us) = sample.scaled_frame, gop_interval
        blind_reason = score.blind_reason if score else "dark" if is_dark(frame) else ""
        classification = classification or GopClassification(
            0,
            blind_reason=blind_reason,
            keyframe_checksum=zlib.crc32(frame.data),
            frame_size=None if sample.source_size == self._frame_size else sample.source_size,
            preset=score.preset if score else 0,
        )
        if score is None:
            return replace(classification, keep_reason=classification.keep_reason or REASON_UNMODELLED)
        keep_reason, detection_us = self._find_keep_reason(score, sample.time_us)
        peak_score = score.score
        if sustained := self._sustained_scores.add_score(sample.time_us, score, gop_end_us - gop_start_us):
            keep_reason, (peak_score, detection_us) = REASON_CHANGE, sustained
        classification = replace(classification, score=max(classification.score, math.floor(100 * peak_score) / 100))
        if classification.keep_reason:
            classification = replace(classification, ends_empty=not keep_reason and score.score < PARAMETERS.hint_score)
            # A detection says more than the doubt that kept the GOP before it.
            is_new_detection = keep_reason == REASON_CHANGE and classification.keep_reason != REASON_VIEW_CHANGED
            return replace(classification, keep_reason=REASON_CHANGE) if is_new_detection else classification
        if keep_reason:
            # A detection in a dark frame shows that the detector was not blind.
            blind_reason = "" if score.score >= 1 and blind_reason != "obscured" else blind_reason
            offset_us = detection_us - gop_start_us
            return replace(
                classification, keep_reason=keep_reason, detection_offset_us=offset_us, blind_reason=blind_reason
            )
        if score.score >= PARAMETERS.hint_score:
            offset_us = max(0, sample.time_us - gop_start_us)
            first_us, last_us = classification.hint_offsets_us or (offset_us, offset_us)
            classification = replace(
                classification, hint_offsets_us=(min(first_us, offset_us), max(last_us, offset_us))
            )
        # The GOP is blind only if every sample was, because an empty string sorts first.
        return replace(classification, blind_reason=min(classification.blind_reason, blind_reason))

    def _find_keep_reason(self, score: FrameScore, time_us: int) -> tuple[str, int]:
        """Return why the sample at `time_us` must be kept, or an empty string, and the time at which that began."""
        if score.blind_reason == "dark":
            self._unclear_from_us = -math.inf
        elif score.is_unclear:
            self._unclear_from_us = min(self._unclear_from_us, time_us + PARAMETERS.exposure_settling_us)
        elif not score.blind_reason:
            self._unclear_from_us = math.inf
        first_seen_us = time_us if self._unconfirmed_us is None else self._unconfirmed_us
        self._recent_times_us.append(time_us)
        if score.foreground.has_resting_speck:
            first_seen_us = self._recent_times_us[0]
        self._unconfirmed_us = time_us if score.foreground.has_objects and score.score < 1 else None
        if score.score >= 1:
            first_seen_us = min(first_seen_us, self._sustained_scores.find_onset_us(time_us))
            return REASON_VIEW_CHANGED if score.has_camera_moved else REASON_CHANGE, first_seen_us
        if score.doubt and score.blind_reason != "dark":
            return score.doubt, time_us
        if score.is_unclear and time_us >= self._unclear_from_us:
            return REASON_UNCLEAR, time_us - PARAMETERS.exposure_settling_us
        return "", time_us
