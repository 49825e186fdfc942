"""A watcher's in-memory status. Its threads write it; the state rows, metrics and health check read it."""

import logging
import socket
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from seareel.catalog.live_rows import CameraState, State
lazy from seareel.maintenance.policy.storage import StorageReport

log = logging.getLogger("seareel.watch")
_RATE_SAMPLE_COUNT = 10
# A persistent problem is logged again at this interval.
_REPEAT_LOG_SECONDS = 300


def get_current_time_us() -> int:
    return time.time_ns() // 1000


@dataclass
class CameraStatus:
    """One camera's state and cumulative counters."""

    name: str
    source: str
    state: State = "connecting"
    since_us: int = field(default_factory=get_current_time_us)
    last_frame_us: int | None = None
    archived_us: int | None = None
    frame_size: tuple[int, int] = (0, 0)
    frame_count: int = 0
    received_bytes: int = 0
    dropped_frame_count: int = 0
    reconnect_count: int = 0
    spool_bytes: int = 0
    counter_history: deque[tuple[float, int, int]] = field(default_factory=lambda: deque(maxlen=_RATE_SAMPLE_COUNT))
    """Recent samples of (monotonic time, `frame_count`, `received_bytes`)."""

    def set_state(self, state: State) -> None:
        if state != self.state:
            self.state, self.since_us = state, get_current_time_us()

    def compute_rates(self) -> tuple[float, float]:
        """Return the recent frames per second and bits per second."""
        history = list(self.counter_history)
        if len(history) < 2 or self.state != "recording":
            return 0.0, 0.0
        seconds, frame_count, byte_count = (last - first for first, last in zip(history[0], history[-1], strict=True))
        return round(frame_count / seconds, 2), round(8 * byte_count / seconds)


class WatcherStatus:
    """The camera statuses, cue and sensor counters, and current problems of one watcher."""

    def __init__(self) -> None:
        self.cameras: dict[str, CameraStatus] = {}
        self.spool_used_fraction = 0.0
        self.storage: StorageReport | None = None
        self.firings: Counter[str] = Counter()
        self.failed_actions: Counter[str] = Counter()
        self.readings: Counter[str] = Counter()
        self._problems: dict[tuple[str, str], tuple[str, float]] = {}
        self._lock = threading.Lock()

    def report_problem(self, camera: str, topic: str, message: str) -> None:
        """Set and log the problem for (`camera`, `topic`).

        An empty `message` clears it; an empty `camera` means all.
        """
        with self._lock:
            previous_message, logged_at = self._problems.pop((camera, topic), ("", 0.0))
            if message and (message != previous_message or time.monotonic() - logged_at > _REPEAT_LOG_SECONDS):
                log.error("%s", f"{camera}: {message}" if camera else message)
                logged_at = time.monotonic()
            if message:
                self._problems[camera, topic] = message, logged_at
            elif previous_message:
                log.info("%sthe problem with %s is resolved", f"{camera}: " if camera else "", topic)

    def list_problems(self, camera: str | None = None) -> list[str]:
        """Return the current problem messages: all of them, or those that affect `camera`."""
        with self._lock:
            entries = sorted((name, message) for (name, _), (message, _) in self._problems.items())
        if camera is None:
            return list(dict.fromkeys(f"{name}: {message}" if name else message for name, message in entries))
        return list(dict.fromkeys(message for name, message in entries if name in ("", camera)))

    @property
    def is_healthy(self) -> bool:
        return not self.list_problems() and all(state.healthy for state in self.list_camera_states())

    def sample_counters(self) -> None:
        """Record each camera's counters, from which its rates are computed."""
        for camera in list(self.cameras.values()):
            camera.counter_history.append((time.monotonic(), camera.frame_count, camera.received_bytes))

    def list_camera_states(self) -> list[CameraState]:
        return [self._build_camera_state(camera) for camera in list(self.cameras.values())]

    def _build_camera_state(self, camera: CameraStatus) -> CameraState:
        frames_per_second, bits_per_second = camera.compute_rates()
        return CameraState(
            camera=camera.name,
            state=camera.state,
            source=camera.source,
            host=socket.gethostname(),
            since_us=camera.since_us,
            reported_us=get_current_time_us(),
            picture_us=camera.last_frame_us,
            archived_us=camera.archived_us,
            width=camera.frame_size[0],
            height=camera.frame_size[1],
            pictures_per_second=frames_per_second,
            bits_per_second=bits_per_second,
            reconnects=camera.reconnect_count,
            spool_bytes=camera.spool_bytes,
            spool_share=round(self.spool_used_fraction, 4),
            problem="" if camera.state == "stopped" else "; ".join(self.list_problems(camera.name)[:3]),
        )


def describe_unexpected_error(error: Exception) -> str:
    """Describe `error` by its type and location only, because its message may contain a URL with a password."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    location = f" in {traceback.tb_frame.f_code.co_name}, line {traceback.tb_lineno}" if traceback else ""
    return f"an unexpected {type(error).__name__}{location}; report this"
