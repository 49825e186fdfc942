"""Shared fixtures for the runner tests: footage with its expected rows, and ingests that run in a subprocess."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from clips import CLIP_STEM, dump_rows, list_failed_findings, make_clip
from seareel import Archive
from seareel.video.synthetic_scene import SyntheticAnimal
from warm_processes import run_command


@dataclass
class Footage:
    """A directory of source files, and the rows that ingesting it must produce."""

    directory: Path
    expected_rows: dict

    def assert_archived(self, location):
        with Archive(location) as archive:
            assert dump_rows(archive) == self.expected_rows
            assert not list_failed_findings(archive)
            assert not list_failed_findings(archive, self.directory)


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """Return one four-window recording and two short ones, with the rows that the inline runner stores for them."""
    root = tmp_path_factory.mktemp("runners")
    directory = root / "dive 1, 'a:b' #[$x]"
    animals = [SyntheticAnimal(28, 33), SyntheticAnimal(59.5, 60.4), SyntheticAnimal(75, 77), SyntheticAnimal(93, 98)]
    make_clip(directory / f"{CLIP_STEM}.mp4", 95, animals, size=(160, 90), audio="aac")
    make_clip(directory / "CAM_20260101T000135Z.ts", 20, animals, size=(160, 90), first=95)
    make_clip(directory / "TWO_20260101T000000Z.mkv", 35, animals, size=(160, 90), seed=2)
    with Archive(root / "archive") as archive:
        assert archive.ingest(directory).archived == 3
        return Footage(directory, dump_rows(archive))


@pytest.fixture
def mrjob_conf(tmp_path, monkeypatch):
    """Return a function that writes the user's mrjob configuration, which initially has no options."""
    monkeypatch.setenv("MRJOB_CONF", str(path := tmp_path / "mrjob.conf"))

    def write_config(runner, **options):
        path.write_text(json.dumps({"runners": {runner: options}}))

    write_config("hadoop")
    return write_config


def run_cli(*arguments, status=0, **options):
    result = run_command(arguments, **options)
    assert result.returncode == status, result.stderr
    assert result.stderr.count("\n") == bool(status), result.stderr
    return result


class RunningIngest:
    """A `seareel ingest` process that is running on YARN."""

    def __init__(self, process, archive):
        self.process, self._archive = process, archive

    def find_task_processes(self, script, role):
        """Return the Python processes of this ingest's running tasks, keyed by task attempt ID."""
        processes = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                arguments = process.cmdline()
                if (
                    arguments[1:2] == [script]
                    and f"--{role}" in arguments
                    and any(self._archive in argument for argument in arguments)
                ):
                    processes[process.environ()["mapreduce_task_attempt_id"]] = process
        return processes

    def wait_until(self, condition):
        deadline = time.monotonic() + 240
        while not (result := condition()):
            assert self.process.poll() is None, self.process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result

    def assert_success(self):
        assert self.process.communicate(timeout=600)[1] == ""
        assert self.process.returncode == 0


@contextmanager
def start_yarn_ingest(directory, archive):
    command_line = [sys.executable, "-m", "seareel", "ingest", directory, "--runner", "hadoop", "--archive", archive]
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield RunningIngest(process, archive)
        finally:
            process.kill()
