"""Detects objects in a segment's stored packets, for archives that were written without features or tracks."""

from collections.abc import Iterator
from contextlib import suppress

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.segment_reader import SegmentReader
from seareel.core.errors import DamageError
from seareel.core.image.yuv import Array, get_luma
from seareel.core.settings import ResolvedOptions, get_settings_at
from seareel.video.decode import DecodeError, frame_to_bgr
from seareel.video.packets import BORROWED_FLAG, HIDDEN_FLAG
from seareel.video.scale import compute_scaled_size, downscale_frame
from seareel.vision.descriptors.detection import Detection
from seareel.vision.frame_sampler import SampledFrame
from seareel.vision.motion.camera_model import CameraModel
from seareel.vision.motion.masks import rasterize_masks
from seareel.vision.motion.model_learning import build_fallback_model
from seareel.vision.motion.safe_detector import SafeDetector
from seareel.vision.object_extractor import (
    FALLBACK_SAMPLE_COUNT,
    ObjectExtractor,
    compute_extraction_interval_us,
)
from seareel.vision.sample_scorer import SampleScorer


def extract_stored_detections(catalog: Catalog, segment: Segment) -> list[Detection]:
    """Return the detections in `segment`, in media time. Raise `DamageError` if its video is corrupt."""
    reader, recording = SegmentReader(catalog, segment), segment.recording
    if not (model := _load_camera_model(catalog, reader)):
        return []
    masks = get_settings_at(recording.camera_settings, segment.row.start_us).masks
    transform = segment.track.transform
    detector = SafeDetector(model, rasterize_masks(masks or (), model.shape, transform), recording.method)
    samples = _iter_samples(reader, compute_extraction_interval_us(ResolvedOptions().look_every))
    return list(ObjectExtractor(transform).extract_from_samples(SampleScorer(detector), samples))


def decode_first_frame(catalog: Catalog, segment: Segment) -> Array | None:
    """Return the segment's first frame as upright BGR, or None if no frame can be decoded."""
    reader = SegmentReader(catalog, segment)
    sample = next(_iter_samples(reader, 0), None)
    if not (sample and sample.source_frame):
        return None
    return segment.track.transform.render_image(frame_to_bgr(sample.source_frame))


def _load_camera_model(catalog: Catalog, reader: SegmentReader) -> CameraModel | None:
    """Return the stored model nearest in time to the segment, or else a fallback model built from its frames."""
    row, recording = reader.segment.row, reader.segment.recording
    shape = compute_scaled_size(*row.size, recording.method.detail)[::-1]
    # A recording lists its models in time order, and each covers about the same duration.
    model_names = recording.get_models()
    estimated_index = row.offset_us / max(recording.duration_us, 1) * len(model_names) - 0.5
    for _, model_name in sorted(enumerate(model_names), key=lambda entry: abs(entry[0] - estimated_index)):
        with suppress(DamageError):
            model = CameraModel.decode(catalog.cameras.read_model(row.recording.camera, model_name))
            if model.shape == shape:
                return model
    background_frames = [
        sample.scaled_frame
        for sample in _iter_samples(reader, row.duration_us // FALLBACK_SAMPLE_COUNT)
        if get_luma(sample.scaled_frame).shape == shape
    ]
    return build_fallback_model(background_frames) if background_frames else None


def _iter_samples(reader: SegmentReader, interval_us: int) -> Iterator[SampledFrame]:
    """Yield samples about `interval_us` apart, with media times, or none if the codec has no decoder."""
    next_sample_us = None
    with suppress(DecodeError):
        for time_us, frame in reader.iter_frames(skip_flags=BORROWED_FLAG | HIDDEN_FLAG):
            if next_sample_us is None or time_us >= next_sample_us:
                next_sample_us = time_us + interval_us * 9 // 10
                scaled_frame = downscale_frame(frame, reader.segment.recording.method.detail)
                offset_us = max(0, time_us - reader.segment.recording.ref.start_us)
                yield SampledFrame(offset_us, scaled_frame, (frame.width, frame.height), frame)
