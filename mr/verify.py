"""The job that checks stored footage against its checksums and manifests.

Input: one `RecordingBatch` of a `TimeRange` per line. Output: one `RangeReport` for each.
"""

from seareel.maintenance.range_verification import RangeReport, TimeRange, verify_range
from seareel.maintenance.recording_jobs import RecordingBatch
from seareel.mr.maintenance import MaintenanceJob


class Verify(MaintenanceJob[TimeRange]):
    """Reads every byte of the recordings that start in each range."""

    BATCH_TYPE = RecordingBatch[TimeRange]

    def process_batch(self, batch: RecordingBatch[TimeRange]) -> RangeReport:
        return verify_range(self.catalog, batch.argument)


if __name__ == "__main__":
    Verify.run()
