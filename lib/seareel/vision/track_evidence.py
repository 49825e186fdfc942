"""Decides whether a trajectory is an animal's. Keeping video takes less evidence, since that costs only space."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from seareel.core.image.trajectory import BoxSample

# Evidence is the sum of the base-2 logarithms of this many of a trajectory's highest scores.
_EVIDENCE_SAMPLE_COUNT = 3
_MIN_EVIDENCE = 4.0
# A compression artefact is small, lasts until the next keyframe, and stays within this many frame widths.
_MIN_ARTEFACT_EVIDENCE, _MAX_ARTEFACT_TRAVEL = 7.0, 0.03
# A trajectory of this many samples is no particle. If it travels its length and this many frame widths, it is no weed.
_LONG_SAMPLE_COUNT, _MIN_TRAVEL = 8, 0.05
# An animal of this many frame widths may cross the view in a few samples, so one with this score is enough.
_LARGE_LENGTH, _MIN_BRIEF_SCORE = 0.09, 2.5


def has_enough_evidence(samples: Sequence[BoxSample], scores: Sequence[float], aspect: float) -> bool:
    """Return whether to count a trajectory. `scores` are those of its `samples` that are not beside a stronger one."""
    best_scores = heapq.nlargest(_EVIDENCE_SAMPLE_COUNT, scores)
    if not best_scores or best_scores[0] < 1:
        return False
    if (evidence := sum(map(math.log2, best_scores))) >= _MIN_ARTEFACT_EVIDENCE:
        return True
    left, top, right, bottom = np.array([sample.box for sample in samples]).T
    length = float(np.median(np.maximum(right - left, (bottom - top) / aspect)))
    travel = math.hypot(np.ptp(left + right), np.ptp(top + bottom) / aspect) / 2
    is_large, is_lasting = length >= _LARGE_LENGTH, sum(score >= 1 for score in scores) >= _LONG_SAMPLE_COUNT
    if evidence >= _MIN_EVIDENCE:
        return is_large or is_lasting or travel >= _MAX_ARTEFACT_TRAVEL
    if len(scores) >= _LONG_SAMPLE_COUNT:
        return evidence >= 0 and travel >= max(length, _MIN_TRAVEL)
    return is_large and len(samples) <= _EVIDENCE_SAMPLE_COUNT and best_scores[0] >= _MIN_BRIEF_SCORE
