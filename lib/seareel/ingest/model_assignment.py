"""Learns or reuses a camera model for each window of a camera's batch."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from seareel.catalog import keys
from seareel.catalog.records import Segment
from seareel.catalog.secondary_streams import select_video_stream
from seareel.core.errors import DamageError
from seareel.core.image.yuv import Array, get_luma
from seareel.core.settings import CameraSettings, ResolvedOptions, get_settings_at
from seareel.core.thread_map import map_in_threads
from seareel.core.timestamps import US_PER_SECOND
from seareel.ingest.model_periods import (
    MIN_MODEL_FOOTAGE_US,
    MIN_RUN_FOOTAGE_US,
    PERIOD_FOOTAGE_US,
    count_run_samples,
    measure_footage_us,
    split_into_periods,
    split_into_runs,
)
from seareel.ingest.model_samples import SourceWindow, decode_first_keyframes, sample_archived_segments, sample_run
from seareel.ingest.task_context import TaskContext
from seareel.video.packet_index import SPOOL_FORMAT
from seareel.video.scale import compute_scaled_size
from seareel.vision.motion.camera_model import CameraModel
from seareel.vision.motion.masks import rasterize_masks
from seareel.vision.motion.model_learning import MIN_MODEL_SAMPLES, learn_camera_models
from seareel.vision.motion.results import FrameScore
from seareel.vision.motion.safe_detector import SafeDetector
from seareel.vision.motion.sensitivity import measure_sensitivity

_MIN_RUN_SAMPLES = 6
_MAX_NEIGHBOUR_RECORDINGS = 50
# A stream's model is reused for this long, unless more than these fractions of some keyframes differ from it: as a
# whole, or in any way.
_STREAM_MODEL_LIFETIME_US = 600 * US_PER_SECOND
_MAX_MISFIT_FRACTION, _MAX_CHANGED_FRACTION = 0.1, 0.5
_FIT_SAMPLE_COUNT = 12
_MAX_HISTORY_SAMPLES = 60


class ModelAssigner:
    """Assigns camera models to windows.

    Models depend only on the batch and on committed recordings, so a resumed ingest learns the same ones.
    """

    def __init__(
        self,
        context: TaskContext,
        camera: str,
        settings_history: Sequence[CameraSettings],
        *,
        is_reanalysis: bool = False,
        secondary_stream: int | None = None,
    ) -> None:
        """With `is_reanalysis`, a period gets only a model of its own footage, and no model enters the catalog.

        With `secondary_stream`, the windows are that video stream's, and so are all earlier footage and models.
        """
        self._is_reanalysis, self._secondary_stream = is_reanalysis, secondary_stream
        self._context, self._camera, self._settings_history = context, camera, settings_history
        self._published_names: set[str] = set()

    def assign_models(
        self, source_windows: Sequence[SourceWindow], method: ResolvedOptions
    ) -> Iterator[tuple[SourceWindow, str]]:
        """Yield each window with the name of its model, which is empty if there is too little footage to learn one."""
        windows_by_size: dict[tuple[int, int], list[SourceWindow]] = {}
        for source_window in sorted(
            source_windows, key=lambda candidate: (candidate.start_us, candidate.probed_source.packet_index_key)
        ):
            width, height = source_window.window.width, source_window.window.height
            if width and height:
                windows_by_size.setdefault(compute_scaled_size(width, height, method.detail), []).append(source_window)
        for size, same_size_windows in windows_by_size.items():
            model = self._load_nearest_model(same_size_windows[0].start_us, size)
            periods = list(split_into_periods(same_size_windows, self._settings_history))
            for period in periods:
                runs = split_into_runs(period)
                models = self._learn_models(runs, model, size, method, is_last_period=period is periods[-1])
                for run, run_model in zip(runs, models, strict=True):
                    model = run_model or model
                    if run_model or not self._is_reanalysis:
                        model_name = self._publish_model(model.encode()) if model else ""
                        yield from ((source_window, model_name) for source_window in run)

    def _learn_models(
        self,
        runs: Sequence[Sequence[SourceWindow]],
        previous_model: CameraModel | None,
        size: tuple[int, int],
        method: ResolvedOptions,
        *,
        is_last_period: bool,
    ) -> list[CameraModel | None]:
        """Return a new model for each of a period's `runs`, or None where the previous model must serve."""
        first_window, min_footage_us = runs[0][0], MIN_RUN_FOOTAGE_US if previous_model else MIN_MODEL_FOOTAGE_US
        ignored_mask = self._build_ignore_mask(first_window, size)
        is_stream = self._context.get_packet_index(first_window.probed_source.packet_index_key).format == SPOOL_FORMAT
        stream_detector = SafeDetector(previous_model, ignored_mask, method) if is_stream and previous_model else None
        if stream_detector and self._is_stream_model_reusable(stream_detector, runs, method):
            return [None] * len(runs)
        run_samples = self._collect_samples(runs, size, method, min_footage_us)
        if stream_detector and run_samples and run_samples[0]:
            run_samples[0][:0] = self._sample_stream_history(stream_detector, run_samples[0], first_window, method)
        samples_by_run = {
            index: samples for index, samples in enumerate(run_samples) if len(samples) >= _MIN_RUN_SAMPLES
        }
        if sum(map(len, samples_by_run.values())) < (_MIN_RUN_SAMPLES if previous_model else MIN_MODEL_SAMPLES):
            return [None] * len(runs)
        usable_samples = list(samples_by_run.values())
        models = learn_camera_models(
            usable_samples, previous_model, first_window.start_us, ignored_mask, method.smallest_animal
        )
        if is_last_period:
            self._report_sensitivity(SafeDetector(models[-1], ignored_mask, method), usable_samples[-1])
        return list(map(dict(zip(samples_by_run, models, strict=True)).get, range(len(runs))))

    def _report_sensitivity(self, detector: SafeDetector, samples: Sequence[Array]) -> None:
        """In an ingest's dry run, write the sensitivity of the primary stream's `detector` to scratch storage."""
        is_required = self._context.request.dry_run and not self._is_reanalysis and self._secondary_stream is None
        if is_required and (sensitivity := measure_sensitivity(self._camera, detector, samples)):
            self._context.scratch.write_sensitivity(sensitivity)

    def _is_stream_model_reusable(
        self, detector: SafeDetector, runs: Sequence[Sequence[SourceWindow]], method: ResolvedOptions
    ) -> bool:
        """Return whether the stream's last model is recent, last found empty footage, and fits keyframes of `runs`.

        Learning a model decodes nearly as much as the analysis does, so a passing animal must not cause it.
        """
        start_us = runs[0][0].probed_source.source.start_us
        manifests = self._context.catalog.recordings.iter_manifests(
            self._camera, None, start_us, reverse=True, on_corruption=_ignore_corruption
        )
        previous = next((manifest.committed for manifest in manifests if manifest.committed), None)
        if not previous or previous.all_dense:
            return False
        if previous.ref.start_us // _STREAM_MODEL_LIFETIME_US != start_us // _STREAM_MODEL_LIFETIME_US:
            return False
        keyframes = sample_run(self._context, runs[0], _FIT_SAMPLE_COUNT, method, prefers_keyframes=True)
        scores: list[FrameScore] = []
        for keyframe in filter(detector.accepts_frame, keyframes):
            scores.append(detector.score_frame(keyframe, scores[-1] if scores else None))
        return (
            not any(score.doubt for score in scores)
            and sum(score.has_camera_moved or score.is_unclear for score in scores)
            <= _MAX_MISFIT_FRACTION * len(scores)
            and sum(score.score >= 1 for score in scores) <= _MAX_CHANGED_FRACTION * len(scores)
        )

    def _sample_stream_history(
        self, detector: SafeDetector, samples: Sequence[Array], source_window: SourceWindow, method: ResolvedOptions
    ) -> list[Array]:
        """Return frames from the sparse segments of the last hour, unless `samples` show another view.

        A stream is archived a minute at a time, and an animal may be stationary for longer.
        """
        catalog, start_us = self._context.catalog, source_window.probed_source.source.start_us
        if 2 * sum(map(detector.has_camera_moved, samples)) > len(samples):
            return []
        change_times_us = (
            change.since_us for change in self._settings_history if change.since_us and change.since_us <= start_us
        )
        segments = catalog.iter_visible_segments(
            self._camera, max([start_us - PERIOD_FOOTAGE_US, *change_times_us]), start_us, _ignore_corruption
        )
        sparse_segments = self._select_stream(segment for segment in segments if not segment.row.dense)
        stride = -(-len(sparse_segments) // _MAX_HISTORY_SAMPLES) or 1
        history_frames = decode_first_keyframes(catalog, sparse_segments[::stride], method.detail)
        return [
            frame for frame in history_frames if detector.accepts_frame(frame) and not detector.has_camera_moved(frame)
        ]

    def _select_stream(self, segments: Iterable[Segment]) -> list[Segment]:
        return list(filter(None, (select_video_stream(segment, self._secondary_stream) for segment in segments)))

    def _build_ignore_mask(self, source_window: SourceWindow, size: tuple[int, int]) -> Array | None:
        masks = get_settings_at(self._settings_history, source_window.start_us).masks
        if not masks or self._secondary_stream is not None:
            return None
        packet_index = self._context.get_packet_index(source_window.probed_source.packet_index_key)
        return rasterize_masks(masks, size[::-1], packet_index.tracks[packet_index.primary_stream].transform)

    def copy_model_to_scratch(self, model_name: str) -> None:
        """Copy a stored model to scratch storage, where the mappers read it."""
        self._context.scratch.write_model(
            model_name, self._context.catalog.cameras.read_model(self._camera, model_name)
        )

    def _publish_model(self, encoded_model: bytes) -> str:
        """Write a model to scratch storage and, in an ingest that is no dry run, to the catalog. Return its name."""
        model_name = keys.compute_short_hash(encoded_model)
        if model_name not in self._published_names:
            self._published_names.add(model_name)
            self._context.scratch.write_model(model_name, encoded_model)
            if not (self._context.request.dry_run or self._is_reanalysis):
                self._context.catalog.cameras.put_model(self._camera, encoded_model)
        return model_name

    def _collect_samples(
        self,
        runs: Sequence[Sequence[SourceWindow]],
        size: tuple[int, int],
        method: ResolvedOptions,
        min_footage_us: int,
    ) -> list[list[Array]]:
        """Return the training frames of each of a period's `runs`, or an empty list if it has too little footage."""
        footage_us = sum(map(measure_footage_us, runs))
        earlier_segments: list[Segment] = []
        if footage_us < min_footage_us:
            if self._is_reanalysis:
                return []
            earlier_segments = self._find_preceding_unmodelled_segments(
                runs[0][0].start_us, 2 * MIN_MODEL_FOOTAGE_US - footage_us
            )
            if footage_us + sum(segment.row.duration_us for segment in earlier_segments) < MIN_MODEL_FOOTAGE_US:
                return []
        run_samples = map_in_threads(
            lambda run: sample_run(self._context, run, count_run_samples(measure_footage_us(run), footage_us), method),
            runs,
        )
        run_samples[0][:0] = sample_archived_segments(self._context, earlier_segments, method.detail)
        return [[sample for sample in samples if get_luma(sample).shape == size[::-1]] for samples in run_samples]

    def _find_preceding_unmodelled_segments(self, start_us: int, required_us: int) -> list[Segment]:
        """Return up to `required_us` of footage from the immediately preceding recordings that are entirely dense.

        Clips that arrive one at a time thus accumulate enough footage for a model, and a model that no longer
        fits is replaced.
        """
        segments: list[Segment] = []
        catalog = self._context.catalog
        manifests = catalog.recordings.iter_manifests(
            self._camera, None, start_us, reverse=True, on_corruption=_ignore_corruption
        )
        for recording in islice(
            (manifest.committed for manifest in manifests if manifest.committed), _MAX_NEIGHBOUR_RECORDINGS
        ):
            if not recording.all_dense or required_us <= 0:
                break
            end_us = recording.ref.start_us + recording.duration_us
            visible_segments = catalog.iter_visible_segments(
                self._camera, end_us - required_us, end_us, _ignore_corruption
            )
            segments[:0] = [
                segment for segment in visible_segments if segment.recording == recording and segment.intact
            ]
            required_us -= recording.duration_us
        return self._select_stream(segments)

    def _load_nearest_model(self, start_us: int, size: tuple[int, int]) -> CameraModel | None:
        """Return the model of `size` from the nearest earlier recording, or else from the nearest later one."""
        iter_manifests = partial(self._context.catalog.recordings.iter_manifests, on_corruption=_ignore_corruption)
        nearby_recordings = chain.from_iterable(
            islice((manifest.committed for manifest in manifests if manifest.committed), _MAX_NEIGHBOUR_RECORDINGS)
            for manifests in (
                iter_manifests(self._camera, None, start_us, reverse=True),
                iter_manifests(self._camera, start_us + 1, None),
            )
        )
        tried_names = set()
        model_lists = (recording.get_models(self._secondary_stream) for recording in nearby_recordings)
        for model_name in chain.from_iterable(map(reversed, model_lists)):
            if model_name not in tried_names:
                tried_names.add(model_name)
                with suppress(DamageError):
                    model = CameraModel.decode(self._context.catalog.cameras.read_model(self._camera, model_name))
                    if model.shape == size[::-1]:
                        return model
        return None


def _ignore_corruption(_: DamageError) -> None:
    """Ignore the error, because corruption in earlier footage must not block a new ingest."""
