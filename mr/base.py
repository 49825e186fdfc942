"""The base class of the jobs: their options, their protocol, and the thread pool within a task."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import cv2
import msgspec
from mrjob.job import MRJob
from mrjob.protocol import StandardJSONProtocol
from mrjob.step import MRStep

from seareel.core.files.scratch import ScratchStorage
from seareel.core.jobs import KeyValue
from seareel.core.timestamps import US_PER_SECOND
from seareel.ingest.messages import IngestRequest
from seareel.ingest.task_context import TaskContext
from seareel.mr.threaded_runner import ThreadedLocalRunner
from seareel.mr.worker_processes import CallDispatcher, JobFunction, active_workers

# A cluster task takes a few seconds to start, so it gets ten times that in work: bytes to read or pixels to analyze.
TASK_BYTES = 2_000_000_000
TASK_PIXEL_US = 1280 * 720 * 1200 * US_PER_SECOND

_PARAMETERS_KEY = "parameters"
_DIRECTORY_KEY = "directory"


class ArchiveJob(MRJob):  # type: ignore[misc]
    """A job whose tasks access an archive.

    Mappers and reducers pass their work to `submit_call`, because the inline runner is serial and decoding
    releases the GIL.
    """

    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = StandardJSONProtocol
    REQUIRED_EXTRA = ""
    """The name of the Seareel extra whose libraries the job's tasks import."""
    IS_READ_ONLY = False
    """Whether the job leaves `--archive` unchanged, so that it may be read-only, on a full disk or in S3."""
    MAX_THREADS = sys.maxsize
    MIN_COST_FOR_WORKERS = math.inf
    """The total of `estimate_line_cost` from which worker processes repay their start-up in the inline runner."""

    @staticmethod
    def estimate_line_cost(line: bytes) -> tuple[str, float]:
        """Return the shuffle key of an input line's result, and the line's cost as a fraction of one task."""
        raise NotImplementedError

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--archive", required=True, help="the archive, at a location that every task can reach")
        self.add_passthru_arg("--scratch", required=True, help="a directory that every task can reach")
        self.add_passthru_arg("--request", default="{}", help='JSON, such as {"options": {"profile": "paper"}}')
        self.add_passthru_arg("--threads", type=int, default=1, help="threads per task; 0 is one per core")

    def _runner_class(self) -> Any:
        return ThreadedLocalRunner if self.options.runner == "local" else super()._runner_class()

    def build_step(self, mapper: Callable[..., object], reducer: Callable[..., object] | None = None) -> MRStep:
        """Return a step whose tasks call `start_task` first and `finish_task` last."""
        functions = {"mapper_init": self.start_task, "mapper": mapper, "mapper_final": self.finish_task}
        if reducer:
            functions |= {"reducer_init": self.start_task, "reducer": reducer, "reducer_final": self.finish_task}
        return MRStep(**functions)

    def start_task(self) -> None:
        """Open the task's context and thread pool."""
        request = msgspec.json.decode(self.options.request, type=IngestRequest)
        self.context = TaskContext(self.options.archive, self.options.scratch, request)
        if not hasattr(sys.stderr, "buffer"):
            # The inline runner replaces stderr with a binary file during the task, so writing a warning would raise.
            sys.stderr = io.TextIOWrapper(sys.stderr, write_through=True)
        # The frames are small, and OpenCV's own threads would only contend with the task's thread pool.
        cv2.setNumThreads(1)
        self._thread_count: int = self.options.threads or min(os.process_cpu_count() or 1, self.MAX_THREADS)
        self._pool = ThreadPoolExecutor(self._thread_count)
        self._dispatcher = CallDispatcher(active_workers.get(), self._thread_count)
        self._pending_futures: list[Future[list[KeyValue]]] = []

    def read_parameters[ParametersT](self, parameters_type: type[ParametersT]) -> ParametersT:
        """Return the `parameters` argument of `JobRunner.run_job`."""
        return msgspec.msgpack.decode(self.context.scratch.read_bytes(_PARAMETERS_KEY), type=parameters_type)

    def read_staged_directory(self) -> Path:
        """Return this task's path to the `local_directory` argument of `JobRunner.run_job`."""
        return Path(os.fsdecode(self.context.scratch.read_bytes(_DIRECTORY_KEY)))

    def submit_call(self, function: JobFunction, *arguments: object) -> Iterator[KeyValue]:
        """Submit `function` to the pool. While too many calls are pending, yield the output of completed ones."""
        self._pending_futures.append(self._pool.submit(self._dispatcher.run_call, function, arguments))
        yield from self._collect_results(2 * self._thread_count)

    def finish_task(self) -> Iterator[KeyValue]:
        """Yield the output of all pending calls, and close the pool and the context."""
        yield from self._collect_results(0)
        self._pool.shutdown()
        self.context.close()

    def _collect_results(self, max_pending: int) -> Iterator[KeyValue]:
        while len(self._pending_futures) > max_pending:
            # Hadoop kills a task that is silent for ten minutes.
            completed_futures = wait(self._pending_futures, timeout=60, return_when=FIRST_COMPLETED).done
            self.set_status("working")
            for future in completed_futures:
                self._pending_futures.remove(future)
                yield from future.result()


def write_job_parameters(scratch: ScratchStorage, parameters: object, staged_directory: str) -> None:
    """Write the values that `ArchiveJob.read_parameters` and `ArchiveJob.read_staged_directory` return."""
    scratch.write_bytes(_PARAMETERS_KEY, msgspec.msgpack.encode(parameters))
    scratch.write_bytes(_DIRECTORY_KEY, os.fsencode(staged_directory))
