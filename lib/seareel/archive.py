"""`Archive`, the library's entry point for ingesting, finding, reading and maintaining footage."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, Unpack

from seareel.catalog.cameras import Camera
from seareel.catalog.catalog import Catalog
from seareel.catalog.corrections import Correction
from seareel.catalog.events import CameraStats, Event, iter_events
from seareel.catalog.labels.camera_aliases import resolve_label_aliases
from seareel.catalog.records import Segment
from seareel.catalog.segments import StoredSegment
from seareel.catalog.superseding import recover_supersessions
from seareel.core.errors import DamageError, InputError, NoArchiveError, StoreError
from seareel.core.files.output_guard import check_distinct_archives
from seareel.core.files.paths import PathInput, to_path_strings
from seareel.core.jobs import JobRunner, ProgressCallback
from seareel.core.settings import (
    CameraSettings,
    HeaderClock,
    Options,
    ResolvedOptions,
    resolve_location,
    validate_camera_name,
    validate_options_for_profile,
    validate_settings,
)
from seareel.core.timestamps import US_PER_SECOND, TimeInput, parse_time_range, parse_time_us
from seareel.orm.stores import ReadOnlyError
from seareel.search.query import Backlog, Effort, Filters, Match, Query, Results, StillMatch
lazy from seareel.catalog.labels.service import Labels
lazy from seareel.catalog.segment_slices import clip_segments
lazy from seareel.catalog.sensors.service import Sensors
lazy from seareel.catalog.stills.modification import find_still_keys
lazy from seareel.catalog.stills.service import Stills
lazy from seareel.catalog.tracks.reader import iter_recordings_to_track
lazy from seareel.catalog.tracks.service import Tracks
lazy from seareel.classification.service import Classifier
lazy from seareel.detections.detector_driver import iter_source_recordings, run_detector_job
lazy from seareel.detections.service import Detections, build_detector_settings
lazy from seareel.ingest.archived_sensitivity import measure_archived_sensitivity
lazy from seareel.ingest.calibration import calibrate_threshold
lazy from seareel.ingest.driver import IngestDriver
lazy from seareel.ingest.messages import IngestRequest
lazy from seareel.ingest.plot_drawing import save_plot, validate_plot_path
lazy from seareel.ingest.reanalysis.driver import ReanalysisDriver, ReanalysisReport
lazy from seareel.ingest.report import IngestReport
lazy from seareel.ingest.sensitivity_plot import draw_sensitivity_plot
lazy from seareel.ingest.source_resolver import resolve_sources
lazy from seareel.ingest.sources import ResolvedSources, SourceOptions
lazy from seareel.live.service import Live
lazy from seareel.maintenance.backup.copier import ArchiveCopier
lazy from seareel.maintenance.backup.recording_copier import CopyReport
lazy from seareel.maintenance.backup.restore import RestoreReport, restore_from_backup
lazy from seareel.maintenance.backup_repair import repair_from_backup, verify_archive
lazy from seareel.maintenance.correction import CorrectionReport, apply_correction, update_positions
lazy from seareel.maintenance.findings import Finding
lazy from seareel.maintenance.metadata_repair import repair_metadata
lazy from seareel.maintenance.policy.renaming import carry_camera_policy
lazy from seareel.maintenance.policy.service import Retention
lazy from seareel.maintenance.retention import DeleteReport, ShrinkReport, delete_segments, shrink_segments
lazy from seareel.maintenance.selection import Selection
lazy from seareel.mr.runner import MrJobRunner
lazy from seareel.orm import Database
lazy from seareel.playback.clips.export import Clip, export_clips, export_slices
lazy from seareel.playback.clips.frames import ExtractedFrame, iter_frames_at_interval
lazy from seareel.playback.streaming.service import Streams
lazy from seareel.reports.calendars import Calendars
lazy from seareel.reports.counts.service import Counts
lazy from seareel.reports.counts.track_index import index_changed_days
lazy from seareel.reports.dataframes.service import Tables
lazy from seareel.reports.exports.service import Exchange
lazy from seareel.reports.service import Review
lazy from seareel.reports.track_review import TrackReview
lazy from seareel.search import service
lazy from seareel.search.contact_sheet import write_contact_sheet
lazy from seareel.search.thumbnails import read_crop
lazy from seareel.tracking.backfill import FillReport, track_recordings
lazy from seareel.vision.motion.sensitivity import Sensitivity

type _MovedCallback = Callable[[CorrectionReport], object] | None


class Archive:
    """An archive of camera footage. It is created by the first operation that writes to it."""

    def __init__(self, location: PathInput | None = None) -> None:
        self.location = resolve_location(location)
        self._cached_catalog: Catalog | None = None
        self._open_lock = threading.Lock()

    def close(self) -> None:
        if self._cached_catalog:
            self._cached_catalog.close()
            self._cached_catalog = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def exists(self) -> bool:
        """Return whether the archive has been created, which the first write does."""
        return self._open_catalog_if_exists() is not None

    @cached_property
    def calendars(self) -> Calendars:
        """The animals and events in each camera's local days and hours."""
        return Calendars(self._open_catalog)

    @cached_property
    def review(self) -> Review:
        """The timelines, activity statistics and audit."""
        return Review(self._open_catalog)

    @property
    def orm(self) -> Database:
        """The database of the archive's typed rows and of user-defined tables."""
        return self._open_catalog(create=True).db

    @cached_property
    def labels(self) -> Labels:
        """The labels and notes on the footage."""
        return Labels(self._open_catalog)

    @cached_property
    def tracks(self) -> Tracks:
        """The tracks of animals."""
        return Tracks(self._open_catalog)

    @cached_property
    def track_review(self) -> TrackReview:
        """The tracks grouped by name, in the order in which to review them."""
        return TrackReview(self._open_catalog)

    @cached_property
    def counts(self) -> Counts:
        """The automatic counts of animals, and the random sample of tracks that bounds their error."""
        return Counts(self._open_catalog)

    @cached_property
    def tables(self) -> Tables:
        """The events, segments, tracks, labels, counts and readings as pandas DataFrames and Parquet files."""
        return Tables(self._open_catalog)

    @cached_property
    def classifier(self) -> Classifier:
        """The classifier that learns the names of tracks from labels."""
        return Classifier(self._open_catalog, MrJobRunner)

    @cached_property
    def sensors(self) -> Sensors:
        """The readings of CTDs and other loggers."""
        return Sensors(self._open_catalog)

    @cached_property
    def detections(self) -> Detections:
        """The user's own detectors, and the detections that are imported from other tools."""
        return Detections(self._open_catalog, MrJobRunner)

    @cached_property
    def stills(self) -> Stills:
        """The still images."""
        return Stills(self._open_catalog)

    @cached_property
    def exchange(self) -> Exchange:
        """The exports of tables, and of clips for annotation tools."""
        return Exchange(self._open_catalog)

    @cached_property
    def streams(self) -> Streams:
        """The footage as streams that a browser can play."""
        return Streams(self._open_catalog)

    @cached_property
    def retention(self) -> Retention:
        """The retention policy, and the sizes of the local video and of the tiers."""
        return Retention(self._open_catalog)

    @cached_property
    def live(self) -> Live:
        """The live cameras and their cues."""
        return Live(self._open_catalog, self.location, MrJobRunner)

    def sources(
        self,
        paths: PathInput | Iterable[PathInput],
        *,
        camera: str | None = None,
        start: TimeInput = None,
        timezone: str | None = None,
        path_pattern: str | None = None,
        capture_interval: float | None = None,
        header_clock: HeaderClock | None = None,
    ) -> ResolvedSources:
        """Return the files that `ingest` would read, each with its camera and start. Nothing is written."""
        source_options = SourceOptions(camera, start, timezone, path_pattern, capture_interval, header_clock)
        return resolve_sources(self._open_catalog_if_exists(), paths, source_options)

    def ingest(
        self,
        paths: PathInput | Iterable[PathInput],
        *,
        camera: str | None = None,
        start: TimeInput = None,
        timezone: str | None = None,
        path_pattern: str | None = None,
        capture_interval: float | None = None,
        header_clock: HeaderClock | None = None,
        options: Options | None = None,
        runner: str = "inline",
        replace: bool = False,
        dry_run: bool = False,
        picture: PathInput | None = None,
        progress: ProgressCallback | None = None,
        detector: PathInput | None = None,
        detector_progress: ProgressCallback | None = None,
    ) -> IngestReport:
        """Archive video files and directories.

        A file that fails is listed in the report's `problems`, and does not stop the others.
        `detector` then runs on the files' footage, as `detections.run_detector` does.
        The inline runner changes the process's working directory and `sys.stdout` while it runs.
        """
        request = IngestRequest(validate_settings(options or Options()), replace, dry_run, progress is not None)
        driver = IngestDriver(self.location, request, MrJobRunner(runner), picture, progress)
        if detector and dry_run:
            raise InputError("a detector runs on stored footage, and a dry run stores none; leave one of them out")
        keep_all = bool(request.options.keep_all)
        detector_settings = build_detector_settings(detector, include_sparse=keep_all) if detector else None
        existing_catalog = self._open_catalog_if_exists()
        repair_warnings = repair_metadata(existing_catalog) if existing_catalog and not dry_run else []
        source_options = SourceOptions(camera, start, timezone, path_pattern, capture_interval, header_clock)
        resolved_sources = resolve_sources(existing_catalog, paths, source_options, is_replacing=replace)
        report = driver.run_ingest(resolved_sources, timezone, existing_catalog, self._open_catalog)
        report.warnings[:0] = repair_warnings
        if detector_settings and (catalog := self._open_catalog_if_exists()):
            recordings = iter_source_recordings(catalog, (source.file.path for source in resolved_sources.sources))
            report.detections = run_detector_job(
                catalog, recordings, detector_settings, MrJobRunner(runner), detector_progress
            )
        return self._refresh_derived_data(report) if report.archived and not dry_run else report

    @staticmethod
    def calibrate(empty_clip: PathInput, q: int | None = None) -> float:
        """Return the paper profile's threshold T, measured on a clip of the camera in which nothing happens."""
        return calibrate_threshold(os.fspath(empty_clip), validate_settings(Options(q=q)).q or ResolvedOptions().q)

    def segments(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        kind: Literal["dense", "sparse"] | None = None,
    ) -> Iterator[Segment]:
        """Yield the segments that overlap the range, ordered by camera and then by time."""
        if kind not in (None, "dense", "sparse"):
            raise InputError(f"{kind}: a segment's kind is dense or sparse")
        return (
            segment
            for segment in self._open_catalog().iter_visible_segments(camera, *parse_time_range(start, end))
            if kind in (None, segment.kind)
        )

    def events(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> Iterator[Event]:
        """Yield the events in the range: runs of adjacent dense segments, joined across recordings."""
        return iter_events(segment.row for segment in self.segments(camera, start, end))

    def stats(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> list[CameraStats]:
        """Return the totals of each camera that has footage in the range."""
        return self.review.overview(camera, start, end)

    def export(
        self,
        camera: str,
        path: PathInput,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        dense_only: bool = False,
        stream: int | None = None,
        exact: bool = False,
    ) -> list[Clip]:
        """Write the range as a clip with its sidecar, and return the clips.

        There are several only with `dense_only`, if the codec changes within the range. `stream` is the index in the
        source of a secondary video stream or a data stream. `exact` re-encodes the partial GOP at each end.
        """
        return export_clips(
            self._open_catalog(), camera, *parse_time_range(start, end), Path(path), dense_only, stream, exact
        )

    def frames(
        self,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        every: float = 60,
        stream: int | None = None,
    ) -> Iterator[ExtractedFrame]:
        """Yield a full-quality frame every `every` seconds, from `start` or from the first footage."""
        if not 0.001 <= every <= 1e9:
            raise InputError(f"{every}: the time between frames must be at least 0.001 seconds")
        return iter_frames_at_interval(
            self._open_catalog(), camera, *parse_time_range(start, end), round(every * US_PER_SECOND), stream
        )

    def search(self, *, effort: Effort | None = None, **filters: Unpack[Filters]) -> Results[Match]:
        """Find segments. Missing features and embeddings of the candidates are computed first."""
        effort = effort or Effort()
        return service.search_segments(self._open_catalog(), Query(**filters), effort, _create_backfill_runner(effort))

    def search_stills(self, *, effort: Effort | None = None, **filters: Unpack[Filters]) -> Results[StillMatch]:
        """Find stills by `camera`, `start`, `end`, `text` and `like`."""
        effort = effort or Effort()
        return service.search_stills(self._open_catalog(), Query(**filters), effort, _create_backfill_runner(effort))

    def describe(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        again: bool = False,
        recognise: bool = False,
        effort: Effort | None = None,
    ) -> Backlog:
        """Compute missing features ahead of any search, and with `recognise` the model's embeddings too."""
        query = Query(camera=camera, start=start, end=end)
        effort = effort or Effort()
        runner = _create_backfill_runner(effort)
        return service.run_backfill(self._open_catalog(), query, effort, runner, recompute=again, embed=recognise)

    def fill_tracks(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        again: bool = False,
        runner: str = "inline",
        progress: ProgressCallback | None = None,
    ) -> FillReport:
        """Compute tracks from the stored video of the recordings that have none, or with `again` of all of them."""
        catalog = self._open_catalog()
        recordings = iter_recordings_to_track(catalog, camera, *parse_time_range(start, end), recompute=again)
        report = track_recordings(catalog, MrJobRunner(runner), list(recordings), progress)
        with suppress(DamageError):
            self.counts.refresh_index(camera, start, end)
        return report

    def crop(self, key: str, place: int = 0) -> bytes:
        """Return a JPEG of the sighting at index `place` in the segment `key`, or of its whole frame if it has none."""
        return read_crop(self._open_catalog(), key, place)

    def contact_sheet(self, matches: Sequence[Match | StillMatch], path: PathInput) -> None:
        """Write `matches` to `path` as a grid of images."""
        write_contact_sheet(self._open_catalog(), matches, Path(path))

    def reel(self, matches: Sequence[Match], path: PathInput) -> Clip:
        """Write the matches' segments as one clip, in the order given."""
        slices = list(clip_segments((match.segment for match in matches), None, None))
        return export_slices(self._open_catalog(), slices, Path(path))

    def reindex(self, index: str | None = None) -> int:
        """Rebuild the index from the rows, and return its row count.

        If `index` is set, move the index to that location permanently.
        """
        import seareel.catalog.stills.rows  # noqa: F401  # The import registers the stills table.

        self.review.refresh_rollups(rebuild=True)
        with suppress(DamageError):
            self.counts.refresh_index()
        return self._open_catalog().db.reindex(index)

    def verify(
        self, sources: PathInput | Iterable[PathInput] = (), *, camera: str | None = None, runner: str = "inline"
    ) -> Iterator[Finding]:
        """Check the archive against the files under `sources`, or against its own checksums if `sources` is empty."""
        job_runner, paths = MrJobRunner(runner), to_path_strings(sources)
        job_runner.validate_archive(self.location, allow_backup=True)
        if paths and runner != "inline":
            raise InputError(f"{runner}: source files are compared by this process; give no runner with them")
        return verify_archive(
            self._open_catalog(), job_runner, paths, camera, include_footage=not self._has_only_stills(camera)
        )

    def copy(
        self,
        target: Archive,
        progress: Callable[[CopyReport], object] | None = None,
        *,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        mirror: bool = False,
        runner: str = "inline",
    ) -> CopyReport:
        """Bring another archive up to date with this one, or with a part of it. It may run during an ingest.

        What has been deleted or reduced here stays there, unless `mirror` is set. Labelled footage always stays.
        """
        job_runner = MrJobRunner(runner)
        for location in (self.location, target.location):
            job_runner.validate_archive(location, allow_backup=True)
        source, selection = self._prepare_transfer(target), Selection(camera, *parse_time_range(start, end))
        if not self._has_only_stills(camera):
            source.cameras.select_cameras(camera)
        target._open_catalog(create=True)
        copier = ArchiveCopier(source, target._reconcile_labels(), job_runner, mirror=mirror)
        # Indexing tracks takes several round trips per recording, and a backup is seldom asked for counts.
        return target._refresh_derived_data(copier.copy_selection(selection, progress), index_tracks=False)

    def restore(
        self, spare: Archive, camera: str | None = None, start: TimeInput = None, end: TimeInput = None
    ) -> RestoreReport:
        """Restore from the backup `spare` the footage, labels and stills that have been deleted or reduced here."""
        self._prepare_transfer(spare)
        catalog, backup = self._reconcile_labels(), spare._open_catalog()
        selection = Selection(camera, *parse_time_range(start, end))
        return self._refresh_derived_data(restore_from_backup(catalog, backup, selection))

    def mend(self, spare: Archive, *, camera: str | None = None) -> list[Finding]:
        """Repair corrupt or missing data from the backup `spare`. `verify` then reports any remaining errors."""
        return list(repair_from_backup(self._open_catalog(), spare._open_catalog(), camera))

    def shrink(
        self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None, *, end_grace: bool = False
    ) -> ShrinkReport:
        """Reduce the sparse segments that `keep_all` left intact, unless they have labels. Needs no source.

        Those of a stream, which has no original, wait for the end of their grace period unless `end_grace` is set.
        """
        segments = self._reconcile_labels().iter_visible_segments(camera, *parse_time_range(start, end))
        return self._refresh_derived_data(shrink_segments(self._open_catalog(), segments, end_grace=end_grace))

    def reanalyse(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        dry_run: bool = False,
        runner: str = "inline",
        progress: ProgressCallback | None = None,
    ) -> ReanalysisReport:
        """Classify dense footage again, with models learnt from the archive, and reduce what is empty and unlabelled.

        It needs no source. A recording that fails is listed in the report's `problems`, and is left unchanged.
        """
        time_range = parse_time_range(start, end)
        catalog = self._open_catalog() if dry_run else self._reconcile_labels()
        driver = ReanalysisDriver(catalog, MrJobRunner(runner), dry_run=dry_run, progress=progress)
        report = driver.reanalyse_range(camera, *time_range)
        return report if dry_run else self._refresh_derived_data(report)

    def delete(
        self,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        dry_run: bool = False,
        labelled: bool = False,
        tracks: bool = False,
    ) -> DeleteReport:
        """Permanently delete the segments that lie entirely within the range. A new ingest does not restore them.

        If any has a label, nothing is deleted unless `labelled` is set. Their tracks stay unless `tracks` is set.
        """
        time_range = parse_time_range(start, end)
        catalog = self._open_catalog() if dry_run else self._reconcile_labels()
        report = delete_segments(
            catalog,
            validate_camera_name(camera),
            *time_range,
            dry_run=dry_run,
            with_labelled=labelled,
            with_tracks=tracks,
        )
        return report if dry_run else self._refresh_derived_data(report)

    def retime(
        self,
        camera: str,
        by: timedelta,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        progress: ProgressCallback | None = None,
        on_moved: _MovedCallback = None,
    ) -> CorrectionReport:
        """Correct a wrong clock: add `by` to the recordings and stills that now start in this range.

        `on_moved` receives the result just before the correction ends. Until it returns, a rerun moves nothing again.
        """
        shift_us = by // timedelta(microseconds=1)
        return self._run_correction(
            Correction(camera, *parse_time_range(start, end), camera, shift_us), progress, on_moved
        )

    def rename_camera(
        self,
        camera: str,
        name: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        progress: ProgressCallback | None = None,
        on_moved: _MovedCallback = None,
    ) -> CorrectionReport:
        """Move the recordings and stills that start in the range to the camera `name`, which may already exist.

        `on_moved` is as for `retime`.
        """
        return self._run_correction(
            Correction(camera, *parse_time_range(start, end), validate_camera_name(name), 0), progress, on_moved
        )

    def relocate(self, camera: str) -> int:
        """Give archived footage its camera's current position and depth, and return how many recordings changed."""
        return self._refresh_derived_data(update_positions(self._open_catalog(), camera))

    def cameras(self, name: str | None = None) -> list[Camera]:
        """Return the camera `name`, which must exist, or all cameras."""
        return self._open_catalog().cameras.select_cameras(name)

    def measure_sensitivity(self, camera: str, picture: PathInput | None = None) -> Sensitivity:
        """Return the fraction of injected animals that the camera's latest model finds, and plot it in `picture`."""
        if picture:
            validate_plot_path(Path(picture))
        sensitivity = measure_archived_sensitivity(self._open_catalog(), camera)
        if picture:
            save_plot(Path(picture), draw_sensitivity_plot(sensitivity))
        return sensitivity

    def set_camera(
        self, name: str, settings: CameraSettings, since: TimeInput = None, *, revisions: dict[str, str] | None = None
    ) -> Camera:
        """Change the settings for footage captured from `since` on. Archived footage keeps its settings.

        `revisions` maps settings to results of `Camera.compute_revision`. If one is out of date, nothing changes.
        """
        change = validate_settings(replace(settings, since_us=parse_time_us(since) if since else settings.since_us))
        existing_catalog = self._open_catalog_if_exists()
        validate_camera_name(name)
        settings_history = existing_catalog.cameras.get_camera(name).changes if existing_catalog else ()
        validate_options_for_profile(change.options, settings_history)
        camera = self._open_catalog(create=True).cameras.update_settings(name, change, revisions)
        resolve_label_aliases(self._open_catalog())
        return camera

    def _open_catalog(self, *, create: bool = False) -> Catalog:
        with self._open_lock:
            if not self._cached_catalog:
                self._cached_catalog = Catalog(self.location, create=create)
                # A read-only or damaged archive must still open. `_reconcile_labels` raises these errors.
                with suppress(StoreError, DamageError):
                    resolve_label_aliases(self._cached_catalog)
            self._cached_catalog.refresh_store()
            return self._cached_catalog

    def _reconcile_labels(self) -> Catalog:
        """Return the catalog with every label on its footage. Call this before footage is reduced or moved."""
        catalog = self._open_catalog()
        recover_supersessions(catalog)
        resolve_label_aliases(catalog)
        return catalog

    def _open_catalog_if_exists(self) -> Catalog | None:
        try:
            return self._open_catalog()
        except NoArchiveError:
            return None

    def _refresh_derived_data[ResultT](self, result: ResultT, *, index_tracks: bool = True) -> ResultT:
        """Refresh the rollups and the index after a change, and return `result`.

        Errors are ignored, because the next reader refreshes them too and reports any failure.
        """
        with suppress(StoreError, InputError, DamageError):
            resolve_label_aliases(self._open_catalog())
            if index_tracks:
                index_changed_days(self._open_catalog())
            self.review.refresh_rollups()
            self._open_catalog().db.refresh(StoredSegment)
        return result

    def _has_only_stills(self, camera: str | None) -> bool:
        catalog = self._open_catalog()
        return bool(
            camera and not catalog.cameras.get_camera(camera).name and find_still_keys(catalog, camera, None, None)
        )

    def _prepare_transfer(self, other: Archive) -> Catalog:
        """Check that `other` is a different archive, recover interrupted moves in both, and return this catalog."""
        check_distinct_archives(self.location, other.location)
        for catalog in filter(None, (self._open_catalog(), other._open_catalog_if_exists())):
            with suppress(ReadOnlyError):
                recover_supersessions(catalog)
        return self._open_catalog()

    def _run_correction(
        self, correction: Correction, progress: ProgressCallback | None, on_moved: _MovedCallback
    ) -> CorrectionReport:
        def finalize(report: CorrectionReport) -> None:
            self._refresh_derived_data(report)
            if on_moved:
                on_moved(report)

        with carry_camera_policy(catalog := self._reconcile_labels(), correction):
            return apply_correction(catalog, correction, progress, finalize)


def _create_backfill_runner(effort: Effort) -> JobRunner | None:
    return None if effort.runner is None else MrJobRunner(effort.runner)
