"""Spreads independent calls that release the GIL over the machine's cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_MAX_THREADS = 8
_THREAD_NAME = "seareel-map"


def map_in_threads[ItemT, ResultT](function: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> list[ResultT]:
    """Return the result of `function` for each of `items`, in order.

    A nested call is serial, since it would deadlock if it waited for the threads that its callers occupy.
    """
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        return list(map(function, items))
    return list(_get_executor().map(function, items))


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(_MAX_THREADS, os.process_cpu_count() or 1), _THREAD_NAME)


# A forked process has the executor but not its threads.
os.register_at_fork(after_in_child=_get_executor.cache_clear)
