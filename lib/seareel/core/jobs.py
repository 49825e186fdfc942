"""The interface through which drivers run MapReduce jobs. `seareel.mr` implements it, and `Archive` passes it in."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

type JobName = Literal[
    "classify",
    "copy_recordings",
    "describe",
    "detect",
    "detect_transformers",
    "recognise",
    "rehearse",
    "track",
    "verify",
]
type KeyValue = tuple[str, Any]
type ProgressCallback = Callable[[int, int], None]
"""Called periodically, from another thread, with the completed and the total amount of work."""


class JobRunner(Protocol):
    """Runs jobs on this machine or on a cluster. It holds no resources, and it can be pickled for a child process."""

    def validate_archive(self, location: str, *, allow_backup: bool = False) -> None:
        """Raise `InputError` if the runner does not exist, or if its tasks cannot use the archive at `location`.

        `allow_backup` accepts an archive in S3, which only the jobs of `verify` and `copy` can use.
        """

    def run_job(
        self,
        job_name: JobName,
        inputs: Sequence[object],
        location: str,
        *,
        parameters: object = None,
        local_directory: Path | None = None,
        progress: ProgressCallback | None = None,
    ) -> list[KeyValue]:
        """Run a job on the archive at `location`, and return its output pairs. Raise `JobError` if it fails.

        Each of `inputs` is one JSON line and one unit of progress. Every task can read `parameters`, which msgspec
        must be able to encode, and the files in `local_directory`.
        """
