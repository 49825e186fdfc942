"""The base class of job sessions, and the session that runs jobs on this machine."""

import glob
import gzip
import json
import logging
import math
import os
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import parse_qs

import msgspec
from mrjob.step import StepFailedException
from mrjob.util import to_lines

from seareel.core.errors import JobError
from seareel.core.files.filesystems import is_local_path
from seareel.core.files.scratch import ScratchStorage, create_local_scratch_directory
from seareel.core.jobs import KeyValue, ProgressCallback
from seareel.ingest.messages import FileOutcome, IngestRequest
from seareel.ingest.reanalysis.messages import RecordingResult, StoredRecording
from seareel.ingest.sources import Source
from seareel.mr.base import ArchiveJob, write_job_parameters
from seareel.mr.worker_processes import start_workers
from seareel.orm.index_location import create_temporary_directory
lazy from seareel.mr.ingest import Ingest
lazy from seareel.mr.learn import Learn
lazy from seareel.mr.reanalyse import Reanalyse
lazy from seareel.mr.relearn import Relearn

logging.getLogger("mrjob").addHandler(logging.NullHandler())

# A command's HBase timeout is a few seconds. A task's timeout must be longer than an HBase restart.
_TASK_WAIT_SECONDS = 120


class JobSession(ABC):
    """Runs the jobs of one operation, such as an ingest of several batches, and holds the resources that they share."""

    poll_seconds = 0.25
    """The interval at which scratch storage is polled for progress."""

    def __init__(self, name: str, archive: str, request: IngestRequest) -> None:
        self.name, self._archive, self._request = name, archive, request

    def ingest_batch(self, sources: Sequence[Source], scratch_url: str) -> list[FileOutcome]:
        """Run `Learn` and then `Ingest` on `sources`, and return the outcome of each file."""
        staged_sources, outcomes = self.stage_sources(sources, scratch_url)
        lines = self._run_window_jobs(Learn, Ingest, staged_sources, scratch_url)
        return outcomes + _decode_values(lines, b'"outcome"', FileOutcome)

    def reanalyse_batch(
        self, recordings: Sequence[StoredRecording], scratch_url: str
    ) -> tuple[list[RecordingResult], list[FileOutcome]]:
        """Run `Relearn` and then `Reanalyse` on `recordings`, and return the results and the failures."""
        lines = self._run_window_jobs(Relearn, Reanalyse, recordings, scratch_url)
        return _decode_values(lines, b'"result"', RecordingResult), _decode_values(lines, b'"outcome"', FileOutcome)

    def _run_window_jobs(
        self, first_job: type[ArchiveJob], second_job: type[ArchiveJob], inputs: Sequence[object], scratch_url: str
    ) -> list[bytes]:
        """Run `first_job` on `inputs` and `second_job` on its `window` lines, and return the output of both."""
        lines = self.run_job(first_job, encode_json_lines(inputs), scratch_url) if inputs else []
        if window_lines := [line for line in lines if line.startswith(b'"window"')]:
            lines += self.run_job(second_job, window_lines, scratch_url)
        return lines

    def run_single_job(
        self,
        job_class: type[ArchiveJob],
        inputs: Sequence[object],
        parameters: object,
        local_directory: Path | None,
        progress: ProgressCallback | None,
    ) -> list[KeyValue]:
        """Run a job in a scratch directory of its own. `JobRunner.run_job` describes the arguments."""
        with self.create_scratch_directory() as scratch_url:
            scratch = ScratchStorage(scratch_url)
            write_job_parameters(scratch, parameters, self.stage_dependencies(job_class, local_directory))
            with scratch.poll_progress(progress, 0, len(inputs), self.poll_seconds):
                lines = self.run_job(job_class, encode_json_lines(inputs), scratch_url)
        return [(json.loads(key), json.loads(value)) for key, value in (line.split(b"\t", 1) for line in lines)]

    @abstractmethod
    def create_scratch_directory(self) -> AbstractContextManager[str]:
        """Return a context that provides a new directory for one batch, which every task can reach, and deletes it."""

    def stage_sources(self, sources: Sequence[Source], scratch_url: str) -> tuple[list[Source], list[FileOutcome]]:
        """Make `sources` readable by tasks. Return the staged sources and the outcomes of those that failed."""
        return list(sources), []

    def stage_dependencies(self, job_class: type[ArchiveJob], local_directory: Path | None) -> str:
        """Make the job's extra libraries and `local_directory` available to tasks, and return their path to it."""
        return str(local_directory)

    def build_arguments(self, scratch_url: str) -> list[str]:
        """Return the command-line options that all jobs share."""
        request = msgspec.json.encode(self._request).decode()
        archive = add_wait_timeout(self._archive)
        return ["--runner", self.name, "--archive", archive, "--scratch", scratch_url, "--request", request]

    @abstractmethod
    def run_job(self, job_class: type[ArchiveJob], lines: Sequence[bytes], scratch_url: str) -> list[bytes]:
        """Run a job on the input `lines` and return its output lines."""

    def close(self) -> None:  # noqa: B027
        """Release the resources that all batches shared."""


class LocalSession(JobSession):
    """Runs jobs with mrjob's `inline` or `local` runner."""

    @contextmanager
    def create_scratch_directory(self) -> Iterator[str]:
        if self._request.dry_run:
            with create_temporary_directory() as temporary_directory:
                yield temporary_directory
            return
        if is_local_path(self._archive):
            parent = Path(self._archive, "scratch")
        else:
            # A batch's frames can take gigabytes, and the system's temporary directory is often in memory.
            parent = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "seareel", "scratch").expanduser().absolute()
        with create_local_scratch_directory(parent) as directory:
            yield str(directory)

    def build_arguments(self, scratch_url: str) -> list[str]:
        arguments = [*super().build_arguments(scratch_url), "--no-conf", "--local-tmp-dir", scratch_url]
        if self.name == "inline":
            return [*arguments, "--threads", "0", "--num-cores", "1"]
        python, core_count = shlex.quote(sys.executable), os.process_cpu_count() or 1
        return [*arguments, "--num-cores", str(core_count), "--no-bootstrap-mrjob", "--python-bin", python]

    def run_job(self, job_class: type[ArchiveJob], lines: Sequence[bytes], scratch_url: str) -> list[bytes]:
        input_bytes = b"".join(lines)
        if self.name == "inline":
            # mrjob does not split a compressed input, and one task keeps its threads busy to the end.
            path, input_bytes = Path(scratch_url, f"{job_class.__name__}.gz"), gzip.compress(input_bytes, 1)
        else:
            path = Path(scratch_url, f"{job_class.__name__}.txt")
        path.write_bytes(input_bytes)
        # mrjob interprets its input paths as glob patterns.
        arguments = [*self.build_arguments(scratch_url), glob.escape(str(path))]
        needs_workers = self.name == "inline" and _is_cost_reached(job_class, lines)
        with (
            start_workers(job_class, arguments, len(lines)) if needs_workers else nullcontext(),
            job_class(arguments).make_runner() as job_runner,
        ):
            try:
                job_runner.run()
            except StepFailedException as error:
                raise build_job_error(job_class, error.reason or error, "run again to finish the work") from error
            return list(to_lines(job_runner.cat_output()))


def _is_cost_reached(job_class: type[ArchiveJob], lines: Sequence[bytes]) -> bool:
    min_cost = job_class.MIN_COST_FOR_WORKERS
    return min_cost < math.inf and sum(job_class.estimate_line_cost(line)[1] for line in lines) >= min_cost


def encode_json_lines(values: Sequence[object]) -> list[bytes]:
    return [msgspec.json.encode(value) + b"\n" for value in values]


def _decode_values[ValueT](lines: Sequence[bytes], key: bytes, value_type: type[ValueT]) -> list[ValueT]:
    """Return the values of the output `lines` that have the JSON-encoded `key`."""
    return [msgspec.json.decode(line.partition(b"\t")[2], type=value_type) for line in lines if line.startswith(key)]


def build_job_error(job_class: type[ArchiveJob], cause: object, remedy: str) -> JobError:
    return JobError(f"the {job_class.__name__.lower()} job failed ({to_single_line(cause)}); {remedy}")


def to_single_line(cause: object) -> str:
    return " ".join(str(cause).split())


def add_wait_timeout(archive: str) -> str:
    """Return the archive's URL with the tasks' `wait` timeout, if it is in HBase and has none."""
    base_url, _, query = archive.partition("?")
    if not archive.startswith("hbase://") or "wait" in parse_qs(query):
        return archive
    return f"{base_url}?{query}{'&' if query else ''}wait={_TASK_WAIT_SECONDS}"
