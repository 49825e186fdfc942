"""The base class of the jobs that check or copy an archive's recordings, one batch per input line."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import msgspec
from mrjob.step import MRStep

from seareel.core.errors import SeareelError
from seareel.core.jobs import KeyValue
from seareel.maintenance.recording_jobs import STOPPED_KEY, RecordingBatch
from seareel.mr.base import TASK_BYTES, ArchiveJob


class MaintenanceJob[ArgumentT](ArchiveJob):
    """A map-only job. It outputs (index of the batch, result), or one `stopped` line after a fatal error."""

    IS_READ_ONLY = True
    # More threads would hold more batches in memory, and wait for the GIL.
    MAX_THREADS = 4
    BATCH_TYPE: type[RecordingBatch[ArgumentT]]

    def steps(self) -> list[MRStep]:
        return [self.build_step(mapper=self.map_batch)]

    @staticmethod
    def estimate_line_cost(line: bytes) -> tuple[str, float]:
        return "", msgspec.json.decode(line, type=RecordingBatch[object]).source_bytes / TASK_BYTES

    def start_task(self) -> None:
        super().start_task()
        self.cleanup, self._is_stopped = ExitStack(), False
        self.catalog = self.cleanup.enter_context(closing(self.context.catalog.open_coalescing_view()))

    def process_batch(self, batch: RecordingBatch[ArgumentT]) -> object:
        raise NotImplementedError

    def map_batch(self, _: None, line: str) -> Iterator[KeyValue]:
        return self._close_on_error(lambda: self.submit_call(self._run_batch, line))

    def _run_batch(self, line: str) -> Iterator[KeyValue]:
        batch = msgspec.json.decode(line, type=self.BATCH_TYPE)
        try:
            if not self._is_stopped:
                yield str(batch.index), self.process_batch(batch)
        except SeareelError as error:
            self._is_stopped = True
            yield STOPPED_KEY, str(error)

    def finish_task(self) -> Iterator[KeyValue]:
        yield from self._close_on_error(super().finish_task)
        self.cleanup.close()

    def _close_on_error(self, generate_output: Callable[[], Iterator[KeyValue]]) -> Iterator[KeyValue]:
        """Close the catalogs after an interrupt, which fails the running batches, and wait until those have ended."""
        try:
            yield from generate_output()
        except BaseException:
            self.cleanup.close()
            self._pool.shutdown(cancel_futures=True)
            self.context.close()
            raise
