"""Runs some of an inline job's calls in child processes.

Analysis makes many short library calls, so its threads spend much of their time waiting for the GIL. A worker is one
more task of the same job: it shares only the archive and the scratch directory with the others.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from multiprocessing.connection import Connection
from queue import LifoQueue
from typing import Any

import msgspec

from seareel.core.child_process import ChildProcess
from seareel.core.errors import JobError
from seareel.core.jobs import KeyValue

# Each takes about 200 MB. Further cores get threads of the parent process.
_MAX_WORKERS = 7
# With fewer input lines, a worker would be idle for much of the job.
_MIN_LINES_PER_WORKER = 4

type JobFunction = Callable[..., Iterable[KeyValue]]
"""A method of a job, whose arguments can be pickled."""

active_workers: ContextVar[Sequence[ChildProcess]] = ContextVar("active_workers", default=())
"""The workers of the job that this thread is running. mrjob constructs the tasks, so they cannot be passed in."""


class CallDispatcher:
    """Runs each call of a task's `thread_count` threads on an idle worker, or in the calling thread."""

    def __init__(self, workers: Sequence[ChildProcess], thread_count: int) -> None:
        # None stands for the calling thread. It is taken first, since a worker may still be starting.
        self._idle_workers = LifoQueue[ChildProcess | None]()
        for worker in (*workers, *[None] * max(1, thread_count - len(workers))):
            self._idle_workers.put(worker)

    def run_call(self, function: JobFunction, arguments: Sequence[object]) -> list[KeyValue]:
        """Return the output of `function` as built-in types. Raise `JobError` if its worker fails."""
        worker = self._idle_workers.get()
        try:
            return _run_in_worker(worker, function, arguments) if worker else _collect_output(function, arguments)
        finally:
            self._idle_workers.put(worker)


@contextmanager
def start_workers(job_class: type, job_arguments: Sequence[str], line_count: int) -> Iterator[None]:
    """Start workers for a job of `line_count` input lines, and make them the `active_workers` within the context."""
    worker_count = min(_MAX_WORKERS, (os.process_cpu_count() or 1) - 1, line_count // _MIN_LINES_PER_WORKER)
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(ChildProcess(_serve_calls, job_class, job_arguments)))
            for _ in range(worker_count)
        ]
        with active_workers.set(workers):
            yield
        # Each closes its catalog before it exits. After an error or an interrupt they are killed instead.
        for worker in workers:
            worker.send_message(None)
        for worker in workers:
            worker.wait_for_exit()


def _collect_output(function: JobFunction, arguments: Sequence[object]) -> list[KeyValue]:
    return [(key, msgspec.to_builtins(value)) for key, value in function(*arguments)]


def _run_in_worker(worker: ChildProcess, function: JobFunction, arguments: Sequence[object]) -> list[KeyValue]:
    worker.send_message((function.__name__, arguments))
    try:
        reply: list[KeyValue] | str = worker.receive_message()
    except EOFError:
        reply = f"it exited with status {worker.wait_for_exit()}, perhaps for lack of memory"
    if isinstance(reply, str):
        raise JobError(f"a worker process failed ({reply}); run again to finish the work")
    return reply


def _serve_calls(connection: Connection, job_class: type[Any], job_arguments: Sequence[str]) -> None:
    """Reply to each (method name, arguments) with its output, until None arrives. After an error, reply with that."""
    job = job_class(job_arguments)
    try:
        job.start_task()
        for method_name, arguments in iter(connection.recv, None):
            connection.send(_collect_output(getattr(job, method_name), arguments))
        list(job.finish_task())
    except Exception as error:  # noqa: BLE001
        connection.send(" ".join(f"{type(error).__name__}: {error}".split()))
