"""Runs the classifier in a child process, since a job changes its process's working directory and cannot be stopped."""

import threading
import time
from copy import replace
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Literal

from seareel.archive import Archive
from seareel.classification.report import ClassificationReport
from seareel.core.child_process import ChildProcess
from seareel.core.errors import InputError, SeareelError


@dataclass(frozen=True)
class TrainingScope:
    """The tracks to predict."""

    camera: str | None
    start: str | None
    end: str | None
    origin: str


@dataclass(frozen=True)
class TrainingStatus:
    """The state of the server's latest run."""

    state: Literal["idle", "running", "done", "failed", "stopped"] = "idle"
    author: str = ""
    started_us: int = 0
    done_count: int = 0
    """The finished tasks of the current job. A run has two jobs if new labels need embeddings."""
    total_count: int = 0
    report: ClassificationReport | None = None
    accuracy: float | None = None
    error: str = ""


class TrainingManager:
    """Runs one classification at a time. A run outlives the request that started it, but not the server."""

    def __init__(self) -> None:
        self.status = TrainingStatus()
        self._lock = threading.Lock()
        self._process: ChildProcess | None = None

    def start_run(self, location: str, scope: TrainingScope, author: str) -> TrainingStatus:
        with self._lock:
            if self._process:
                raise InputError(f"{self.status.author} has started the classifier already; wait for it, or stop it")
            self._process = ChildProcess(_classify_tracks, location, scope)
            self.status = TrainingStatus("running", author, time.time_ns() // 1000)
            threading.Thread(target=self._follow_run, args=[self._process], daemon=True).start()
            return self.status

    def stop_run(self) -> TrainingStatus:
        """Kill the current run, if any. The predictions and embeddings that it has stored stay."""
        with self._lock:
            if self._process:
                self._process.kill()
                self._process, self.status = None, replace(self.status, state="stopped")
            return self.status

    def _follow_run(self, process: ChildProcess) -> None:
        """Apply each message of `process` to `status`, until it ends or is stopped."""
        while self._process is process:
            try:
                changes = process.receive_message()
            except EOFError:
                changes = {"state": "failed", "error": "the classifier failed; see the server's log for details"}
            with self._lock:
                if self._process is process:
                    self.status = replace(self.status, **changes)
                    self._process = process if self.status.state == "running" else None
        process.close()


def _classify_tracks(connection: Connection, location: str, scope: TrainingScope) -> None:
    """Run in the child process, and send the fields of `TrainingStatus` as they change."""

    def send_progress(done_count: int, total_count: int) -> None:
        connection.send({"done_count": done_count, "total_count": total_count})

    try:
        with Archive(location) as archive:
            selection = scope.camera, scope.start, scope.end
            report = archive.classifier.classify(*selection, origin=scope.origin, progress=send_progress)
            archive.counts.refresh_index(*selection)
    except SeareelError as error:
        connection.send({"state": "failed", "error": str(error)})
    else:
        connection.send({"state": "done", "report": report, "accuracy": report.accuracy})
