"""The job that computes the tracks of archived recordings.

Input: one `TrackingTask` per line. Output: one `tracked`, `problem` or `stopped` line for each.
"""

from collections.abc import Iterator

import msgspec
from mrjob.step import MRStep

from seareel.core.errors import SeareelError
from seareel.core.jobs import KeyValue
from seareel.core.timestamps import US_PER_SECOND
from seareel.mr.base import ArchiveJob
from seareel.tracking.backfill import TrackingTask, track_recording

_FOOTAGE_US_PER_TASK = 1800 * US_PER_SECOND


class TrackRecordings(ArchiveJob):
    """A map-only job that tracks one recording per input line."""

    MIN_COST_FOR_WORKERS = 0.2

    def steps(self) -> list[MRStep]:
        return [self.build_step(mapper=self.map_task)]

    @staticmethod
    def estimate_line_cost(line: bytes) -> tuple[str, float]:
        return "", msgspec.json.decode(line, type=TrackingTask).duration_us / _FOOTAGE_US_PER_TASK

    def map_task(self, _: None, line: str) -> Iterator[KeyValue]:
        """Map a task to ("tracked", warning), to ("problem", message), or to ("stopped", message) on a fatal error."""
        return self.submit_call(self._track_recording, msgspec.json.decode(line, type=TrackingTask))

    def _track_recording(self, task: TrackingTask) -> Iterator[KeyValue]:
        try:
            is_stored, message = track_recording(self.context.catalog, task)
            yield "tracked" if is_stored else "problem", message
        except SeareelError as error:
            yield "stopped", str(error)
        self.context.record_progress(task.ref.id, 1, 100)


if __name__ == "__main__":
    TrackRecordings.run()
