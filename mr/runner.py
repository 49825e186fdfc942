"""The implementation of `JobRunner`. It imports mrjob only when a job runs, to keep start-up fast."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from seareel.core.errors import InputError
from seareel.core.jobs import JobName, KeyValue, ProgressCallback
from seareel.core.settings import RUNNERS
lazy from seareel.core.files.filesystems import is_local_path
lazy from seareel.ingest.messages import IngestRequest
lazy from seareel.mr.base import ArchiveJob
lazy from seareel.mr.classify import Classify
lazy from seareel.mr.copy_recordings import CopyRecordings
lazy from seareel.mr.describe import Describe
lazy from seareel.mr.detect import Detect
lazy from seareel.mr.detect_transformers import DetectTransformers
lazy from seareel.mr.emr import EmrSession
lazy from seareel.mr.hadoop import HadoopSession
lazy from seareel.mr.recognise import Recognise
lazy from seareel.mr.rehearse import Rehearse
lazy from seareel.mr.session import JobSession, LocalSession
lazy from seareel.mr.track import TrackRecordings
lazy from seareel.mr.verify import Verify


@dataclass(frozen=True)
class MrJobRunner:
    """Runs jobs with the mrjob runner called `name`."""

    name: str

    @property
    def is_local(self) -> bool:
        return self.name in ("inline", "local")

    def validate_archive(self, location: str, *, allow_backup: bool = False) -> None:
        if self.name not in RUNNERS:
            raise InputError(f"{self.name}: this runner is not available; use {' or '.join(RUNNERS)}")
        if not self.is_local and is_local_path(location):
            raise InputError(
                f"{location}: tasks on a cluster cannot write to an archive in a local directory; "
                "give --archive hbase://HOST:PORT/NAME, or use --runner inline"
            )
        if location.startswith("s3://") and not allow_backup:
            raise InputError(
                f"{location}: an archive in S3 is a backup, in which footage cannot be ingested or analysed; "
                "`copy` it to a directory or to HBase"
            )

    def open_session(self, location: str, request: IngestRequest, *, allow_backup: bool = False) -> JobSession:
        self.validate_archive(location, allow_backup=allow_backup)
        session_class = LocalSession if self.is_local else HadoopSession if self.name == "hadoop" else EmrSession
        return session_class(self.name, location, request)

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
        if not inputs:
            return []
        job_class = _import_job_class(job_name)
        request = IngestRequest(report_progress=bool(progress), dry_run=job_class.IS_READ_ONLY)
        with closing(self.open_session(location, request, allow_backup=job_class.IS_READ_ONLY)) as session:
            return session.run_single_job(job_class, inputs, parameters, local_directory, progress)


def _import_job_class(job_name: JobName) -> type[ArchiveJob]:
    match job_name:
        case "classify":
            return Classify
        case "copy_recordings":
            return CopyRecordings
        case "describe":
            return Describe
        case "detect":
            return Detect
        case "detect_transformers":
            return DetectTransformers
        case "recognise":
            return Recognise
        case "rehearse":
            return Rehearse
        case "track":
            return TrackRecordings
        case "verify":
            return Verify
