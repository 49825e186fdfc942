"""Divides an archive's recordings into batches, and runs the jobs that `verify` and `copy` process them with."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched

import msgspec

from seareel.catalog.records import RecordingManifest
from seareel.core.batching import iter_bounded_batches
from seareel.core.errors import StoreError
from seareel.core.jobs import JobName, JobRunner, ProgressCallback
from seareel.core.timestamps import US_PER_SECOND

STOPPED_KEY = "stopped"
# The recordings of a batch share their round trips, and a task holds the rows of all of them.
_MAX_BATCH_RECORDINGS = 256
_MAX_BATCH_US = 4 * 3600 * US_PER_SECOND
# The driver holds the input and the output of one job.
_MAX_JOB_BATCHES = 2000


class RecordingBatch[ArgumentT](msgspec.Struct, frozen=True):
    """One input line of a job."""

    index: int
    source_bytes: int
    """The size of its recordings' source files, by which lines are divided among tasks."""
    argument: ArgumentT


def iter_recording_batches[ItemT](
    items: Iterable[ItemT], get_manifest: Callable[[ItemT], RecordingManifest]
) -> Iterator[tuple[int, list[ItemT]]]:
    """Yield consecutive batches of `items`, each after the size of its source files."""
    for batch in iter_bounded_batches(
        items, lambda item: get_manifest(item).max_duration_us, _MAX_BATCH_RECORDINGS, _MAX_BATCH_US
    ):
        yield sum(manifest.committed.size for manifest in map(get_manifest, batch) if manifest.committed), batch


def iter_job_results[ResultT](
    runner: JobRunner,
    job_name: JobName,
    location: str,
    batches: Iterable[tuple[int, object]],
    result_type: type[ResultT],
    *,
    parameters: object = None,
    progress: ProgressCallback | None = None,
) -> Iterator[ResultT]:
    """Yield the result of each (source bytes, argument) of `batches`, in order. Raise `StoreError` if a task stops."""
    lines = (RecordingBatch(index, *batch) for index, batch in enumerate(batches))
    for job_lines in batched(lines, _MAX_JOB_BATCHES, strict=False):
        output = dict(runner.run_job(job_name, job_lines, location, parameters=parameters, progress=progress))
        if STOPPED_KEY in output:
            raise StoreError(output[STOPPED_KEY])
        yield from (msgspec.convert(output[str(line.index)], result_type) for line in job_lines)
