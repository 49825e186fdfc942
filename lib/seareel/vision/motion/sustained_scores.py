"""Detects a faint animal by scores that stay near the threshold for a while, which those of noise rarely do."""

from collections import deque
from itertools import takewhile
from statistics import geometric_mean, median

from seareel.vision.motion.parameters import PARAMETERS
from seareel.vision.motion.results import FrameScore

_MIN_SAMPLE_COUNT = 4
# Frame times are rounded, so samples at an interval that divides the window may span slightly less than it.
_TOLERANCE_US = 50_000


class SustainedScores:
    """Compares a sliding window of scores with the scores before it. Samples must arrive in time order."""

    def __init__(self) -> None:
        self._window: deque[tuple[int, float]] = deque()
        """The (time, score) of the latest samples since a detection."""
        self._history: deque[tuple[int, float]] = deque()
        """The same of the samples that have left the window."""

    def add_score(self, time_us: int, score: FrameScore, gop_duration_us: int) -> tuple[float, int] | None:
        """Return a score of at least 1 and the time at which the window starts, if the window is a detection."""
        window, history = self._window, self._history
        while history and history[0][0] <= time_us - PARAMETERS.sustained_history_us:
            history.popleft()
        if score.score >= 1 or score.blind_reason:
            history += window
            window.clear()
            return None
        window.append((time_us, score.score))
        window_us = max(PARAMETERS.sustained_us, PARAMETERS.sustained_gop_fraction * gop_duration_us)
        latest_start_us = time_us - window_us + _TOLERANCE_US
        while len(window) > _MIN_SAMPLE_COUNT and window[1][0] <= latest_start_us:
            history.append(window.popleft())
        if not history or len(window) < _MIN_SAMPLE_COUNT or window[0][0] > latest_start_us:
            return None
        window_score = geometric_mean(value for _, value in window) / self._compute_threshold()
        return (window_score, window[0][0]) if window_score >= 1 else None

    def find_onset_us(self, detection_us: int) -> int:
        """Return when the raised scores began that lead up to the next sample, a detection at `detection_us`."""
        threshold = self._compute_threshold()
        raised_samples = takewhile(lambda sample: sample[1] >= threshold, reversed(self._window))
        return min((time_us for time_us, _ in raised_samples), default=detection_us)

    def _compute_threshold(self) -> float:
        usual_score = median(value for _, value in self._history) if self._history else 0
        return max(PARAMETERS.sustained_score, PARAMETERS.sustained_factor * usual_score)
