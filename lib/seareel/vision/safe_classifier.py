"""The safe profile's `GopClassifier`, which compares several frames per second with a camera model."""

from collections.abc import Mapping
from copy import replace

from seareel.core.image.yuv import Array
from seareel.video.decode import DecodeError
from seareel.vision.descriptors.detection import Detection
from seareel.vision.frame_sampler import SampledFrame
from seareel.vision.gop_classifier import GopAnalysis
from seareel.vision.motion.continuity import REASON_UNMODELLED, UNDECODABLE_CLASSIFICATION, GopClassification
from seareel.vision.motion.safe_detector import SafeDetector
from seareel.vision.object_extractor import ObjectExtractor
from seareel.vision.sample_classifier import SampleClassifier
from seareel.vision.sample_scorer import SampleScorer
from seareel.vision.window_footage import WindowFootage


class SafeGopClassifier:
    """Decodes and scores each GOP's samples once, both to classify the GOP and to extract its objects."""

    def __init__(self, detector: SafeDetector | None, cached_keyframes: Mapping[int, SampledFrame]) -> None:
        """Without a `detector`, every GOP is kept. `cached_keyframes` holds decoded keyframes by GOP index."""
        self._scorer, self._cached_keyframes = SampleScorer(detector) if detector else None, cached_keyframes

    def classify_gops(self, footage: WindowFootage) -> list[GopAnalysis]:
        classifier = SampleClassifier((footage.track.width, footage.track.height))
        extractor = ObjectExtractor(footage.transform)
        return [self._analyze_gop(footage, gop_index, classifier, extractor) for gop_index in footage.gop_indexes]

    def _analyze_gop(
        self, footage: WindowFootage, gop_index: int, classifier: SampleClassifier, extractor: ObjectExtractor
    ) -> GopAnalysis:
        gop_interval = footage.packet_index.gops[gop_index][["start_us", "end_us"]].tolist()
        packet_offsets = footage.sampler.select_packet_offsets(gop_index, footage.method.look_every)
        decoded_samples = (sample for _, sample in footage.sampler.iter_samples(gop_index, packet_offsets))
        cached_keyframe = self._cached_keyframes.get(gop_index) if packet_offsets == [0] else None
        classification: GopClassification | None = None
        frames, detections = list[tuple[int, Array]](), list[Detection]()
        try:
            for sample in [cached_keyframe] if cached_keyframe else decoded_samples:
                score = self._scorer.score_sample(sample) if self._scorer else None
                was_kept = classification and classification.keep_reason
                classification = classifier.add_sample(classification, sample, score, gop_interval)
                if not was_kept:
                    frames = [] if classification.keep_reason else frames
                    frames.append((sample.time_us, sample.scaled_frame))
                if not score:
                    break
                if not footage.is_context(gop_index):
                    # A cached keyframe has no full-resolution frame to crop.
                    needs_decoding = cached_keyframe and score.foreground.has_objects
                    full_sample = next(decoded_samples) if needs_decoding else sample
                    detections += extractor.extract_from_score(full_sample, score)
        except DecodeError:
            if classification:
                classification = replace(classification, ends_empty=False) if classification.keep_reason else None
        if classification is None:
            return GopAnalysis(UNDECODABLE_CLASSIFICATION, [])
        if classification.keep_reason == REASON_UNMODELLED:
            detections = list(footage.extract_unmodelled_detections(gop_index, footage.method.look_every))
        return GopAnalysis(classification, frames, detections)
