"""Runs the spool archiver in a child process, and restarts it if it crashes.

mrjob's inline runner changes its process's working directory and output, and a decoder can crash. Neither may affect
recording. The child sends `StatusMessage`s. The only message that it receives is the request to finish.
"""

import logging
import os
import threading
from collections import Counter
from contextlib import closing, suppress
from copy import replace
from multiprocessing.connection import Connection

from seareel.core.child_process import ChildProcess
from seareel.core.errors import SeareelError
from seareel.live.archiver import ArchiverConfig, SpoolArchiver, StatusMessage
from seareel.live.retention_worker import RetentionWorker
from seareel.live.status import CameraStatus, WatcherStatus, describe_unexpected_error, log

_IDLE_SECONDS = 0.2
_RETRY_SECONDS = 2.0
# Recording and cues have priority over archiving.
_NICENESS = 5


class ArchiverProcess:
    """Supervises the archiver's child process, and applies its messages to the watcher's status."""

    def __init__(self, config: ArchiverConfig, status: WatcherStatus) -> None:
        self._config, self._status = config, status
        self._process: ChildProcess | None = None
        self._finish_event = threading.Event()
        self._lock = threading.Lock()
        self._is_killed = False

    def run(self) -> None:
        """Run the child process, restarting it after each crash, until it finishes or `kill` is called."""
        crash_counts: Counter[str] = Counter()
        while process := self._start_process(crash_counts):
            is_last_run = self._finish_event.is_set()
            try:
                active_paths = self._apply_messages(process, crash_counts)
                exit_status = process.wait_for_exit()
            finally:
                with self._lock:
                    process.close()
            if not exit_status or is_last_run or self._is_killed:
                return
            crash_counts.update(active_paths)
            problem = f"the archiving process died (status {exit_status}); restarting it"
            self._status.report_problem("", "archiving", problem)
            self._finish_event.wait(_RETRY_SECONDS)

    def _start_process(self, crash_counts: Counter[str]) -> ChildProcess | None:
        with self._lock:
            if self._is_killed:
                return None
            self._process = ChildProcess(_run_archiver, replace(self._config, crash_counts=dict(crash_counts)))
            if self._finish_event.is_set():
                self._process.send_message("finish")
            return self._process

    def _apply_messages(self, process: ChildProcess, crash_counts: Counter[str]) -> tuple[str, ...]:
        """Apply messages until `process` exits, and return the paths that it was archiving then.

        A path that is processed without a crash is removed from `crash_counts`.
        """
        active_paths: tuple[str, ...] = ()
        with suppress(EOFError):
            while message := process.receive_message():
                if message.active_paths is not None:
                    for path in active_paths:
                        del crash_counts[path]
                    active_paths = message.active_paths
                self._apply_message(message)
        return active_paths

    def _apply_message(self, message: StatusMessage) -> None:
        if message.archived:
            name, source, end_us = message.archived
            if source:
                self._status.cameras.setdefault(name, CameraStatus(name, source, "waiting"))
            if camera := self._status.cameras.get(name):
                camera.archived_us = max(camera.archived_us or end_us, end_us)
        if message.problem:
            self._status.report_problem(*message.problem)
        if message.storage:
            self._status.storage = message.storage
        if message.log_record:
            log.log(message.log_record[0], "%s", message.log_record[1])

    def request_finish(self) -> None:
        """Ask the child to archive the remaining spool files, if the store is available, and then exit."""
        with self._lock:
            self._finish_event.set()
            if self._process:
                self._process.send_message("finish")

    def kill(self) -> None:
        with self._lock:
            self._is_killed = True
            self._finish_event.set()
            if self._process:
                self._process.kill()


def _run_archiver(connection: Connection, config: ArchiverConfig) -> None:
    """Run the archiver loop in the child process. Tasks are crash-safe, so the process may be killed at any point."""
    os.nice(_NICENESS)
    lock = threading.Lock()

    def send_message(message: StatusMessage) -> None:
        with lock:
            connection.send(message)

    class ForwardingHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send_message(StatusMessage(log_record=(record.levelno, record.getMessage())))

    log.addHandler(ForwardingHandler())
    log.setLevel(logging.INFO)
    RetentionWorker(
        config.archive_location,
        lambda problem: send_message(StatusMessage(problem=("", "retention", problem))),
        lambda storage: send_message(StatusMessage(storage=storage)),
    ).start()
    with closing(SpoolArchiver(config, send_message)) as archiver:
        while True:
            # The request to finish is never read, so the connection stays readable once it has arrived.
            is_last_step = connection.poll()
            has_more_work, problem = False, ""
            try:
                has_more_work = archiver.run_step(is_last_step=is_last_step)
            except (SeareelError, OSError) as error:
                problem = f"{error}; meanwhile the spool holds the footage"
            except Exception as error:  # noqa: BLE001
                cause = describe_unexpected_error(error)
                problem = f"archiving failed with {cause}; meanwhile the spool holds the footage"
            send_message(StatusMessage(problem=("", "archiving", problem)))
            if not has_more_work:
                if is_last_step:
                    return
                connection.poll(_RETRY_SECONDS if problem else _IDLE_SECONDS)
