"""Extracts detections of moving objects from dense footage, for tracking and search."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import replace
from functools import partial

from seareel.core.settings import KEYFRAME
from seareel.core.timestamps import US_PER_SECOND
from seareel.video.decode import DecodeError
from seareel.video.scale import crop_frame
from seareel.video.transform import DisplayTransform
from seareel.vision.descriptors.detection import CROP_SIDE, Detection, FrameObjects
from seareel.vision.frame_sampler import SampledFrame
from seareel.vision.motion.outlines import TIGHT_OUTLINE
from seareel.vision.motion.results import FrameScore
from seareel.vision.object_parts import iter_part_groups
from seareel.vision.sample_scorer import SampleScorer
from seareel.vision.track_linker import TrackLinker
from seareel.vision.tracker import link_detections

FALLBACK_SAMPLE_COUNT = 9
"""The number of frames from which a background is estimated if the camera has no model."""
# Within this time of a detection, objects down to this margin are extracted too, so that a track can include them.
_WEAK_CONTEXT_US, _WEAK_MARGIN = US_PER_SECOND, -3.0
# An object gets a crop when it is first detected, and when its quality rises by this factor.
_CROP_QUALITY_GAIN = 1.6
_MAX_CROPS_PER_FRAME = 8


def compute_extraction_interval_us(sample_interval: float | str) -> int:
    """Return the interval at which kept footage is sampled: the detector's, without its extra samples."""
    return 0 if sample_interval == KEYFRAME else round(float(sample_interval) * US_PER_SECOND)


class ObjectExtractor:
    """Extracts detections from the samples of one run of footage, which must arrive in time order."""

    def __init__(self, transform: DisplayTransform) -> None:
        self._transform = transform
        self._linker: TrackLinker | None = None
        self._crop_quality_by_number: dict[int, float] = {}
        self._last_detection_us = -math.inf
        self._pending: deque[tuple[SampledFrame, FrameScore]] = deque()

    def extract_from_samples(self, scorer: SampleScorer, samples: Iterable[SampledFrame]) -> Iterator[Detection]:
        """Score `samples` and yield their detections, stopping at the first decode error."""
        with suppress(DecodeError):
            for sample in samples:
                if score := scorer.score_sample(sample):
                    yield from self.extract_from_score(sample, score)

    def extract_from_score(self, sample: SampledFrame, score: FrameScore) -> Iterator[Detection]:
        """Yield the detections in a scored sample, after the weak ones in the samples that lead up to it."""
        while self._pending and self._pending[0][0].time_us < sample.time_us - _WEAK_CONTEXT_US:
            self._pending.popleft()
        if score.foreground.has_objects:
            self._last_detection_us = sample.time_us
        elif score.foreground.margins.max() < _WEAK_MARGIN:
            return
        if sample.time_us > self._last_detection_us + _WEAK_CONTEXT_US:
            self._pending.append((replace(sample, source_frame=None), score))
            return
        while self._pending:
            yield from self._extract_detections(*self._pending.popleft())
        yield from self._extract_detections(sample, score)

    def _extract_detections(self, sample: SampledFrame, score: FrameScore) -> list[Detection]:
        """Return the sample's detections. They are linked here only to merge parts and to decide which need a crop."""
        objects = score.foreground.segment_objects(_WEAK_MARGIN, TIGHT_OUTLINE)
        frame_objects = FrameObjects(sample.time_us, sample.scaled_frame, objects, self._transform)
        if not (detections := frame_objects.detections):
            return []
        self._linker = self._linker or TrackLinker(detections[0].aspect)
        frame_objects.merge_parts(iter_part_groups(detections, self._linker.list_strong_tails()))
        numbers, qualities = link_detections(self._linker, detections), self._crop_quality_by_number
        if sample.source_frame:
            due_indexes = [
                index
                for index, detection in enumerate(detections)
                if detection.score >= 1 and detection.quality > _CROP_QUALITY_GAIN * qualities.get(numbers[index], 0)
            ]
            crop_region = partial(crop_frame, sample.source_frame, transform=self._transform, max_side_pixels=CROP_SIDE)
            for index in sorted(due_indexes, key=lambda index: numbers[index] in qualities)[:_MAX_CROPS_PER_FRAME]:
                detections[index] = frame_objects.crop_detection(index, crop_region)
                qualities[numbers[index]] = detections[index].quality
        return detections
