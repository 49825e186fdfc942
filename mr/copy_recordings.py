"""The job that merges recordings into another archive.

Input: one `RecordingBatch` of `CopyTask`s per line. Output: one `BatchResult` for each.
"""

import os
from contextlib import closing

from seareel.catalog.catalog import Catalog
from seareel.maintenance.backup.recording_copier import BatchResult, CopyParameters, CopyTask, RecordingCopier
from seareel.maintenance.recording_jobs import RecordingBatch
from seareel.mr.maintenance import MaintenanceJob
from seareel.mr.session import add_wait_timeout


class CopyRecordings(MaintenanceJob[list[CopyTask]]):
    """Each recording is committed by itself, so a task may die or run twice."""

    BATCH_TYPE = RecordingBatch[list[CopyTask]]

    def start_task(self) -> None:
        super().start_task()
        self._parameters = self.read_parameters(CopyParameters)
        location = add_wait_timeout(os.fsdecode(self._parameters.target_location))
        target = self.cleanup.enter_context(closing(Catalog(location)))
        self._target = self.cleanup.enter_context(closing(target.open_coalescing_view()))

    def process_batch(self, batch: RecordingBatch[list[CopyTask]]) -> BatchResult:
        result = RecordingCopier(self.catalog, self._target, self._parameters).copy_recordings(batch.argument)
        self.context.record_progress(str(batch.index), result.report.bytes, 100)
        return result


if __name__ == "__main__":
    CopyRecordings.run()
