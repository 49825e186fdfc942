"""The inline runner's worker processes."""

import os

import psutil
import pytest

from clips import dump_rows
from seareel.core.errors import JobError
from seareel.ingest.window_analyzer import WindowAnalyzer
from seareel.mr import worker_processes
from seareel.mr.ingest import Ingest
from seareel.mr.track import TrackRecordings


def list_workers():
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if worker_processes.__name__ in child.cmdline()]


@pytest.fixture(autouse=True)
def worker_replies(monkeypatch):
    """Give every job one worker. Return the list of the method names whose output it has returned."""
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(worker_processes, "_MIN_LINES_PER_WORKER", 1)
    for job_class in Ingest, TrackRecordings:
        monkeypatch.setattr(job_class, "MIN_COST_FOR_WORKERS", 0)
    method_names, run_in_worker = [], worker_processes._run_in_worker

    def run_and_record(worker, function, arguments):
        output = run_in_worker(worker, function, arguments)
        method_names.append(function.__name__)
        return output

    monkeypatch.setattr(worker_processes, "_run_in_worker", run_and_record)
    return method_names


def test_workers_write_same_rows_as_threads_and_exit(archive, footage, worker_replies):
    assert archive.ingest(footage.directory).archived == 3
    assert set(worker_replies) == {"_analyze_window", "_reduce_results"}
    footage.assert_archived(archive.location)
    tracks = list(archive.tracks.list())
    assert not archive.fill_tracks(again=True).problems
    assert "_track_recording" in worker_replies and len(list(archive.tracks.list())) == len(tracks) > 0
    assert not list_workers()


def test_killed_worker_is_reported_and_rerun_completes(archive, footage, monkeypatch):
    analyze_window = WindowAnalyzer.analyze_window

    def kill_workers_and_analyze(analyzer, task):
        for worker in list_workers():
            worker.kill()
        return analyze_window(analyzer, task)

    with monkeypatch.context() as patch, pytest.raises(JobError, match=r"worker process failed .* status -9"):
        patch.setattr(WindowAnalyzer, "analyze_window", kill_workers_and_analyze)
        archive.ingest(footage.directory)
    assert not list(archive.segments())
    assert archive.ingest(footage.directory).archived == 3
    assert dump_rows(archive) == footage.expected_rows


def test_exception_in_worker_is_reported_in_one_line(tmp_path, capfd):
    (tmp_path / "file").touch()
    arguments = ["--archive", str(tmp_path / "file"), "--scratch", str(tmp_path)]
    with worker_processes.start_workers(Ingest, arguments, 1):
        (worker,) = worker_processes.active_workers.get()
        with pytest.raises(JobError, match=r"^a worker process failed \(\w+Error: .*/file"):
            worker_processes._run_in_worker(worker, Ingest._analyze_window, [None])
    assert not capfd.readouterr().err
