"""Runs sequential code for many items at once, and coalesces the calls that it makes into batches.

Each item runs in a greenlet until it reaches `call_in_batch`. When all of them wait, each group of calls is executed
once, and they resume. A call returns only after its batch has been executed, so the code for one item keeps its order
of reads and writes, and with it its guarantees under a crash. Only one greenlet runs at a time, in a deterministic
order. It must not hold a lock across `call_in_batch`.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from greenlet import getcurrent, greenlet

from seareel.core.errors import DamageError

MAX_RUNNING_BYTES = 16 << 20
# This limits the number of running items that have a size to 1,024.
_MIN_ITEM_BYTES = 16 << 10

type _BatchFunction = Callable[[Sequence[Any]], Sequence[Any]]


def map_coalesced[ItemT, ResultT](
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], get_bytes: Callable[[ItemT], int] | None = None
) -> list[ResultT]:
    """Return the result of `function` for each of `items`, which must not depend on each other. Calls may be nested.

    With `get_bytes`, the running items of this and all enclosing calls total at most `MAX_RUNNING_BYTES`, or are one
    item. After an error no further item starts, and it is raised once the running ones have ended.
    """
    caller = getcurrent()
    scheduler = caller.scheduler if isinstance(caller, _Worker) else _Scheduler()
    group = _Group(function, caller if isinstance(caller, _Worker) else None)
    for item in items:
        scheduler.add_item(group, item, max(get_bytes(item), _MIN_ITEM_BYTES) if get_bytes else 0)
    if not group.caller:
        scheduler.run_all()
    elif group.remaining_count:
        scheduler.suspend_worker()
    if group.error:
        raise group.error
    return group.results


def call_in_batch[ArgumentT, ResultT](
    batch_key: Hashable, execute_batch: Callable[[Sequence[ArgumentT]], Sequence[ResultT]], argument: ArgumentT
) -> ResultT:
    """Return the result of `execute_batch` for `argument`. Concurrent calls with one `batch_key` share an execution.

    After a `DamageError` each call is repeated alone, so that only its own caller receives the error. Any other error
    fails all remaining calls, which would otherwise each wait for the same timeout.
    """
    worker = getcurrent()
    if not isinstance(worker, _Worker):
        return execute_batch([argument])[0]
    worker.scheduler.calls[batch_key].append(_Call(worker, execute_batch, argument))
    result: ResultT = worker.scheduler.suspend_worker()
    return result


@dataclass
class _Group:
    """The state of one call of `map_coalesced`."""

    function: Callable[[Any], Any]
    caller: _Worker | None
    results: list[Any] = field(default_factory=list)
    remaining_count: int = 0
    error: BaseException | None = None


class _Worker(greenlet):  # type: ignore[misc]
    """The greenlet of one item."""

    def __init__(self, scheduler: _Scheduler, group: _Group, item: object, byte_count: int) -> None:
        super().__init__(parent=scheduler.main_greenlet)
        self.scheduler, self.group, self.byte_count = scheduler, group, byte_count
        self._item, self._index = item, len(group.results)

    def run(self, _: object) -> None:
        try:
            if not (self.group.error or self.scheduler.failure):
                self.group.results[self._index] = self.group.function(self._item)
        except BaseException as error:  # noqa: BLE001
            self.group.error = self.group.error or error
        self.group.error = self.group.error or self.scheduler.failure


@dataclass(slots=True)
class _Call:
    worker: _Worker
    execute_batch: _BatchFunction
    argument: object


class _Scheduler:
    """Alternates between running the workers and executing the calls that they wait for."""

    def __init__(self) -> None:
        self.main_greenlet = getcurrent()
        self.calls: dict[Hashable, list[_Call]] = defaultdict(list)
        self.failure: BaseException | None = None
        self._queued: deque[_Worker] = deque()
        self._ready: deque[tuple[_Worker, object]] = deque()
        """Each worker that can continue, with the result or the error that it resumes with."""
        self._running_bytes = 0

    def add_item(self, group: _Group, item: object, byte_count: int) -> None:
        worker = _Worker(self, group, item, byte_count)
        group.results.append(None)
        group.remaining_count += 1
        if byte_count:
            self._queued.append(worker)
        else:
            self._ready.append((worker, None))

    def suspend_worker(self) -> Any:
        if isinstance(result := self.main_greenlet.switch(), BaseException):
            raise result
        return result

    def run_all(self) -> None:
        while self._ready or self._queued or self.calls:
            self._start_queued_workers()
            if self._ready:
                self._resume_worker(*self._ready.popleft())
            else:
                calls, self.calls = self.calls, defaultdict(list)
                for batch in calls.values():
                    self._execute_calls(batch)

    def _start_queued_workers(self) -> None:
        while self._queued and (
            self._running_bytes + self._queued[0].byte_count <= MAX_RUNNING_BYTES
            or not (self._running_bytes and (self._ready or self.calls))
        ):
            self._running_bytes += self._queued[0].byte_count
            self._ready.append((self._queued.popleft(), None))

    def _resume_worker(self, worker: _Worker, result: object) -> None:
        worker.switch(result)
        if worker.dead:
            self._running_bytes -= worker.byte_count
            worker.group.remaining_count -= 1
            if worker.group.caller and not worker.group.remaining_count:
                self._ready.append((worker.group.caller, None))

    def _execute_calls(self, calls: Sequence[_Call]) -> None:
        results: Sequence[object]
        try:
            if self.failure:
                results = [self.failure] * len(calls)
            else:
                results = calls[0].execute_batch([call.argument for call in calls])
        except DamageError as error:
            if len(calls) > 1:
                for call in calls:
                    self._execute_calls([call])
                return
            results = [error]
        except BaseException as error:  # noqa: BLE001
            self.failure, results = error, [error] * len(calls)
        self._ready += zip((call.worker for call in calls), results, strict=True)
