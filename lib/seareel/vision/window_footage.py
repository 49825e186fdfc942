"""The GOPs that a classifier analyzes together."""

from collections.abc import Iterator
from functools import cached_property

from seareel.core.settings import MaskPolygon, ResolvedOptions
from seareel.video.packet_index import PacketIndex
from seareel.video.reader import PacketReader
from seareel.vision.descriptors.detection import Detection
from seareel.vision.frame_sampler import FrameSampler
from seareel.vision.motion.masks import rasterize_masks
from seareel.vision.motion.model_learning import build_fallback_model
from seareel.vision.motion.safe_detector import SafeDetector
from seareel.vision.object_extractor import FALLBACK_SAMPLE_COUNT, ObjectExtractor, compute_extraction_interval_us
from seareel.vision.sample_scorer import SampleScorer


class WindowFootage:
    """Consecutive GOPs of one video track, with the sampler and the settings that are required to analyze them."""

    def __init__(
        self,
        packet_index: PacketIndex,
        reader: PacketReader,
        gop_indexes: range,
        method: ResolvedOptions,
        masks: tuple[MaskPolygon, ...] = (),
    ) -> None:
        self.packet_index, self.reader, self.gop_indexes = packet_index, reader, gop_indexes
        self.method, self.masks = method, masks
        self.track_index = int(packet_index.gops["track"][gop_indexes.start])
        self.track = packet_index.tracks[self.track_index]
        self.transform = self.track.transform
        self.sampler = FrameSampler(packet_index, reader, method.detail)
        self._fallback_extractor = ObjectExtractor(self.transform)

    def is_context(self, gop_index: int) -> bool:
        """Return whether the GOP is only decoding context, which belongs to no segment and needs no detections."""
        return bool(self.packet_index.gops["context"][gop_index])

    def extract_unmodelled_detections(self, gop_index: int, sample_interval: float | str) -> Iterator[Detection]:
        """Yield the detections of a GOP that was kept without a camera model. Call this for GOPs in time order."""
        if self.is_context(gop_index) or not self._fallback_scorer:
            return
        packet_offsets = self.sampler.thin_packet_offsets(
            gop_index,
            self.sampler.select_packet_offsets(gop_index, sample_interval),
            None,
            compute_extraction_interval_us(sample_interval),
        )
        samples = self.sampler.iter_samples(gop_index, sorted(packet_offsets))
        yield from self._fallback_extractor.extract_from_samples(
            self._fallback_scorer, (sample for _, sample in samples)
        )

    @cached_property
    def _fallback_scorer(self) -> SampleScorer | None:
        """A scorer whose background is estimated from the window, or None if no frame can be decoded."""
        if not (frames := self.sampler.sample_evenly(self.gop_indexes, FALLBACK_SAMPLE_COUNT)):
            return None
        model = build_fallback_model(frames)
        return SampleScorer(SafeDetector(model, rasterize_masks(self.masks, model.shape, self.transform)))
