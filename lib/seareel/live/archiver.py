"""Archives ready spool files, and complete files in watched directories, with the ingest jobs."""

import time
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path

from seareel.catalog import live_rows as rows
from seareel.catalog.archived_files import find_unchanged_file
from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording
from seareel.catalog.rollups.reader import refresh_rollups
from seareel.catalog.segments import StoredSegment
from seareel.core.batching import iter_bounded_batches
from seareel.core.errors import SeareelError, SourceError
from seareel.core.files.discovery import DiscoveredFile
from seareel.core.settings import CameraSettings, Options, get_settings_at, resolve_options
from seareel.core.timestamps import US_PER_SECOND
from seareel.ingest.driver import IngestDriver
from seareel.ingest.messages import IngestRequest
from seareel.ingest.report import IngestReport
from seareel.ingest.runner import IngestRunner
from seareel.ingest.source_resolver import SourceResolver
from seareel.ingest.sources import Source
from seareel.live.directory_monitor import DirectoryPoller
from seareel.live.feeds import Feed, Watching
from seareel.live.grace import end_expired_grace_periods
from seareel.live.spool import list_ready_files
from seareel.live.status import get_current_time_us, log
from seareel.maintenance.policy.storage import StorageReport
from seareel.video import spoolfile
from seareel.video.container import open_file_prefix
from seareel.video.packet_index import probe_source

_INITIAL_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5, 3600
_GRACE_CHECK_INTERVAL_SECONDS = 5.0
_REFRESH_INTERVAL_SECONDS = 600.0
# A directory's backlog is archived in batches, so that it does not starve the streams.
_MAX_BATCH_FILES, _MAX_BATCH_BYTES = 200, 2_000_000_000


@dataclass(frozen=True)
class ArchiverConfig:
    """The configuration that the watcher sends to the archiver process."""

    archive_location: str
    spool_directories: tuple[str, ...]
    directory_feeds: tuple[Feed, ...]
    settings: Watching
    runner: IngestRunner
    crash_counts: dict[str, int] = field(default_factory=dict)
    """For each file, the number of archiver crashes that occurred while it was being archived."""


@dataclass(frozen=True)
class StatusMessage:
    """A message from the archiver to the watcher. Exactly one field is set."""

    active_paths: tuple[str, ...] | None = None
    """The files that are being archived now."""
    archived: tuple[str, str, int] | None = None
    """A camera, its source, and the end time of its archived footage."""
    problem: tuple[str, str, str] | None = None
    """The arguments of `WatcherStatus.report_problem`."""
    log_record: tuple[int, str] | None = None
    """A log level and a message."""
    storage: StorageReport | None = None


@dataclass
class _RetryState:
    """A file's failure count and last failure time, for exponential backoff."""

    failure_count: int
    failed_at: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        delay_seconds = min(_INITIAL_RETRY_SECONDS << (self.failure_count - 1), _MAX_RETRY_SECONDS)
        return time.monotonic() - self.failed_at > delay_seconds


class SpoolArchiver:
    """Ingests ready files, ends expired grace periods, and refreshes derived data."""

    def __init__(self, config: ArchiverConfig, send_message: Callable[[StatusMessage], None]) -> None:
        self._config, self._send_message = config, send_message
        self._pollers = [
            (feed, DirectoryPoller(feed.location, config.settings.stall_seconds)) for feed in config.directory_feeds
        ]
        self._retry_states = {path: _RetryState(count) for path, count in config.crash_counts.items()}
        self._catalog: Catalog | None = None
        self._grace_checked_at, self._refreshed_at = 0.0, time.monotonic()
        self._updated_cameras: set[str] = set()
        """The cameras that have new recordings since the last refresh."""

    def run_step(self, *, is_last_step: bool = False) -> bool:
        """Do one round of work, and return whether more may remain.

        Raise `StoreError` while the store is unavailable.
        """
        catalog = self._catalog = self._catalog or Catalog(self._config.archive_location, create=True)
        has_more_work = self._archive_spool_files(catalog)
        for feed, poller in () if is_last_step else self._pollers:
            has_more_work |= self._archive_directory_files(catalog, feed, poller)
        if is_last_step or time.monotonic() - self._grace_checked_at > _GRACE_CHECK_INTERVAL_SECONDS:
            has_more_graces = end_expired_grace_periods(catalog, get_current_time_us())
            self._grace_checked_at = 0.0 if has_more_graces else time.monotonic()
            has_more_work = has_more_work or (has_more_graces and not is_last_step)
        is_refresh_due = is_last_step or time.monotonic() - self._refreshed_at > _REFRESH_INTERVAL_SECONDS
        if self._updated_cameras and is_refresh_due:
            self._refresh_derived_data(catalog)
        return has_more_work

    def _refresh_derived_data(self, catalog: Catalog) -> None:
        """Update the timeline totals and the search index, so that the next reader does not have to wait for that."""
        cameras, self._updated_cameras, self._refreshed_at = self._updated_cameras, set(), time.monotonic()
        try:
            for camera in cameras:
                refresh_rollups(catalog, camera)
            catalog.db.refresh(StoredSegment)
        except SeareelError as error:
            log.warning("%s; the next search brings the index up to date", error)

    def _can_attempt(self, path: str) -> bool:
        return not (failure := self._retry_states.get(path)) or failure.is_due

    def _isolate_failed_path(self, paths: list[str]) -> list[str]:
        """Return only the first of `paths` that failed before, if any, so that another crash affects no other."""
        return next(([path] for path in paths if path in self._retry_states), paths)

    def _archive_spool_files(self, catalog: Catalog) -> bool:
        """Archive each camera's oldest file, and return whether there was one.

        Taking one file per camera means that each is analysed with all earlier footage archived, however long the
        backlog.
        """
        # A file that failed may since have been archived, here or by another watcher, or moved by the user.
        for path in [path for path in self._retry_states if not Path(path).exists()]:
            del self._retry_states[path]
            self._report_problem("", path, "")
        oldest_paths = (
            next(filter(self._can_attempt, map(str, list_ready_files(Path(directory)))), "")
            for directory in self._config.spool_directories
        )
        paths = self._isolate_failed_path(list(filter(None, oldest_paths)))
        if not paths:
            return False
        self._send_message(StatusMessage(active_paths=tuple(paths)))
        batches: dict[Options, dict[str, tuple[Source, float]]] = {}
        for path in paths:
            try:
                source, header = _read_spool_source(path)
            except spoolfile.EmptySpoolFileError, FileNotFoundError:
                Path(path).unlink(missing_ok=True)
            except (SourceError, OSError) as error:
                self._record_failure(path, str(error))
            else:
                source = replace(source, camera=catalog.cameras.resolve_current_name(source.camera))
                settings_history = catalog.cameras.get_camera(source.camera).changes
                camera_options = get_settings_at(settings_history, source.start_us).options
                # If the user set `keep_all`, schedule no shrink: only the user ends that.
                grace_seconds = 0 if resolve_options(camera_options, header.options).keep_all else header.grace_seconds
                options = replace(header.options, keep_all=True) if grace_seconds else header.options
                batches.setdefault(options, {}).setdefault(source.file.path, (source, grace_seconds))
        for options, batch in batches.items():
            report = self._ingest_sources(catalog, [source for source, _ in batch.values()], options)
            for source, grace_seconds in batch.values():
                self._delete_if_committed(catalog, source, grace_seconds, report)
        self._send_message(StatusMessage(active_paths=()))
        return True

    def _ingest_sources(self, catalog: Catalog, sources: Sequence[Source], options: Options) -> IngestReport:
        report = IngestReport()
        driver = IngestDriver(catalog.location, IngestRequest(options), self._config.runner)
        driver.ingest_sources(catalog, sources, report)
        self._updated_cameras |= {source.camera for source in sources if find_unchanged_file(catalog, source.file)}
        for warning in report.warnings:
            log.warning("%s", warning)
        return report

    def _delete_if_committed(
        self, catalog: Catalog, source: Source, grace_seconds: float, report: IngestReport
    ) -> None:
        """Delete a spool file only after confirming that its recording is committed. Otherwise schedule a retry."""
        message = next((problem.message for problem in report.problems if problem.path == source.file.path), "")
        if not (archived := find_unchanged_file(catalog, source.file)):
            self._record_failure(source.staged_path, message)
            return
        recording = archived.recording
        if message:
            log.error("%s: %s", source.camera, recording.fault)
        if grace_seconds:
            expiry_us = get_current_time_us() + round(grace_seconds * US_PER_SECOND)
            catalog.db.save(rows.build_grace(recording.ref, expiry_us))
        Path(source.staged_path).unlink(missing_ok=True)
        self._send_message(StatusMessage(archived=(source.camera, "", _get_recording_end_us(recording))))

    def _report_problem(self, camera: str, topic: str, message: str) -> None:
        self._send_message(StatusMessage(problem=(camera, topic, message)))

    def _record_failure(self, path: str, message: str) -> None:
        self._retry_states[path] = _RetryState(self._retry_states.get(path, _RetryState(0)).failure_count + 1)
        self._report_problem("", path, f"{path}: {message}; it stays in the spool and will be tried again")

    def _archive_directory_files(self, catalog: Catalog, feed: Feed, poller: DirectoryPoller) -> bool:
        """Archive one batch of complete files from a watched directory, and return whether there were any."""

        def is_archived(file: DiscoveredFile) -> bool:
            if archived := find_unchanged_file(catalog, file):
                camera, end_us = archived.recording.ref.camera, _get_recording_end_us(archived.recording)
                self._send_message(StatusMessage(archived=(camera, feed.location, end_us)))
            return bool(archived)

        eligible = (file for file in poller.iter_complete_files(is_archived) if self._can_attempt(file.path))
        batch = next(iter_bounded_batches(eligible, lambda file: file.size, _MAX_BATCH_FILES, _MAX_BATCH_BYTES), [])
        files_by_path = {file.path: file for file in batch}
        files = [files_by_path[path] for path in self._isolate_failed_path(list(files_by_path))]
        problem = str(poller.problems[0]) if poller.problems else ""
        self._report_problem(feed.camera or "", feed.location, problem)
        if not files:
            return False
        self._send_message(StatusMessage(active_paths=tuple(file.path for file in files)))
        settings = self._config.settings
        resolver = SourceResolver(catalog, settings.build_source_options(feed.camera))
        resolved = resolver.resolve_files(files, is_isolated=True)
        for name in resolved.cameras_needing_timezone:
            catalog.cameras.update_settings(name, CameraSettings(timezone=settings.timezone))
        for warning in resolved.warnings:
            log.warning("%s", warning)
        sources = resolved.sources
        problems = resolved.problems + self._ingest_sources(catalog, sources, settings.options).problems
        for source in sources:
            if is_archived(source.file):
                log.info("%s: archived %s", source.camera, source.file.path)
        for earlier_problem in problems[:-1]:
            log.error("%s", earlier_problem)
        self._report_problem(feed.camera or "", f"the files in {feed.location}", str(problems[-1]) if problems else "")
        for file in files:
            poller.mark_processed(file)
            self._retry_states.pop(file.path, None)
        self._send_message(StatusMessage(active_paths=()))
        return True

    def close(self) -> None:
        if self._catalog:
            self._catalog.close()


def _read_spool_source(path: str) -> tuple[Source, spoolfile.SpoolHeader]:
    """Return a spool file's source and header. The source is named after the stream, and tasks read it from `path`."""
    size = Path(path).stat().st_size
    with open_file_prefix(path, size) as file:
        header = spoolfile.read_header(file)
    start_us = header.anchor_us + probe_source(path, size).origin_us
    stream_file = DiscoveredFile(header.source, size, Path(path).name)
    return Source(stream_file, header.camera, start_us, header.start_from, path), header


def _get_recording_end_us(recording: Recording) -> int:
    return recording.ref.start_us + recording.duration_us
