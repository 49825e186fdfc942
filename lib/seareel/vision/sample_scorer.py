"""Scores consecutive samples, each against the earlier one that may confirm it."""

from seareel.vision.frame_sampler import SampledFrame
from seareel.vision.motion.parameters import PARAMETERS
from seareel.vision.motion.results import FrameScore
from seareel.vision.motion.safe_detector import SafeDetector

_MAX_CLOSE_SCORES = 40


class SampleScorer:
    """Scores the samples of one run of footage, which must arrive in time order."""

    def __init__(self, detector: SafeDetector) -> None:
        self._detector = detector
        self._recent_scores: list[tuple[int, FrameScore]] = []

    def score_sample(self, sample: SampledFrame) -> FrameScore | None:
        """Return the next sample's score, or None if the detector's model is for another size."""
        if not self._detector.accepts_frame(sample.scaled_frame):
            return None
        latest_us = sample.time_us - PARAMETERS.min_confirmation_gap_us
        earlier = [entry for entry in self._recent_scores if entry[0] <= latest_us][-1:]
        score = self._detector.score_frame(sample.scaled_frame, earlier[0][1] if earlier else None)
        closer = [entry for entry in self._recent_scores if entry[0] > latest_us]
        self._recent_scores = [*earlier, *closer[-_MAX_CLOSE_SCORES:], (sample.time_us, score)]
        return score
