"""The second job of an ingest: classifies every window, then writes and commits each recording.

Input: the output of `learn.py`. Output: an `outcome` line for each file.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from mrjob.protocol import StandardJSONProtocol
from mrjob.step import MRStep

from seareel.core.jobs import KeyValue
from seareel.ingest.messages import FileOutcome, RecordingJob, WindowResult, WindowTask
from seareel.ingest.window_analyzer import WindowAnalyzer
from seareel.ingest.writer import RecordingWriter
from seareel.mr.base import TASK_PIXEL_US, ArchiveJob


class Ingest(ArchiveJob):
    """Maps windows to classifications, and reduces them by recording."""

    INPUT_PROTOCOL = StandardJSONProtocol
    MIN_COST_FOR_WORKERS = 0.02

    def steps(self) -> list[MRStep]:
        return [self.build_step(mapper=self.map_window, reducer=self.reduce_recording)]

    @staticmethod
    def estimate_line_cost(line: bytes) -> tuple[str, float]:
        task = msgspec.json.decode(line.partition(b"\t")[2], type=WindowTask)
        return task.job_key, task.window.recorded_us * task.window.width * task.window.height / TASK_PIXEL_US

    def start_task(self) -> None:
        super().start_task()
        self._analyzer = WindowAnalyzer(self.context)

    def map_window(self, key: str, value: Any) -> Iterator[KeyValue]:
        """Map ("window", `WindowTask`) to (job key, `WindowResult`). An outcome passes through."""
        if key == "outcome":
            return iter([(key, value)])
        return self.submit_call(self._analyze_window, msgspec.convert(value, WindowTask))

    def _analyze_window(self, task: WindowTask) -> Iterator[KeyValue]:
        path = self.context.get_recording_job(task.job_key).source.file.path
        result = self.context.run_isolated(path, lambda: self._analyzer.analyze_window(task))
        if isinstance(result, FileOutcome):
            result = WindowResult(task.window_index, failure=result)
        yield task.job_key, result

    def reduce_recording(self, key: str, values: Iterator[Any]) -> Iterator[KeyValue]:
        """Reduce all of a recording's `WindowResult` values to ("outcome", `FileOutcome`)."""
        if key == "outcome":
            return ((key, value) for value in values)
        return self.submit_call(self._reduce_results, key, [msgspec.convert(value, WindowResult) for value in values])

    def _reduce_results(self, job_key: str, window_results: list[WindowResult]) -> Iterator[KeyValue]:
        context, job = self.context, self.context.get_recording_job(job_key)
        failure = next((result.failure for result in window_results if result.failure), None)
        result: object = failure
        if not failure:
            result = context.run_isolated(job.source.file.path, lambda: self.write_recording(job, window_results))
        yield "outcome" if isinstance(result, FileOutcome) else "result", result

    def write_recording(self, job: RecordingJob, window_results: list[WindowResult]) -> object:
        """Write one recording. A subclass that returns no `FileOutcome` has its value output under `result`."""
        return RecordingWriter(self.context, job, window_results).write_recording()


if __name__ == "__main__":
    Ingest.run()
