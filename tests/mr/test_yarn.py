"""`--runner hadoop`, on the single-node cluster."""

import getpass
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from clips import CLIP_STEM, dump_rows
from ingest_fixtures import run_cli, start_yarn_ingest
from seareel import Archive
from seareel.core.files.filesystems import open_filesystem
from seareel.mr.bundles import pack_libraries

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("mrjob_conf")


@pytest.fixture
def runner_directory(cluster):
    """Yield the runner's default directory, so that libraries are packed once. Assert that no scratch is left."""
    url = f"hdfs:///user/{getpass.getuser()}/seareel"
    file_system, path = open_filesystem(url)
    file_system.makedirs(f"{path}/scratch", exist_ok=True)
    before = list_modification_times(f"{url}/scratch")
    yield url
    assert list_modification_times(f"{url}/scratch").keys() <= before.keys()


def list_modification_times(url):
    file_system, path = open_filesystem(url)
    return {Path(entry["name"]).name: entry["mtime"] for entry in file_system.ls(path)}


def fetch_applications():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open("http://127.0.0.1:8088/ws/v1/cluster/apps") as response:
        return {app["id"]: app for app in (json.load(response)["apps"] or {"app": []})["app"]}


def test_yarn_writes_same_rows_when_recording_spans_tasks(footage, hbase_url, runner_directory, mrjob_conf, caplog):
    mrjob_conf("hadoop", jobconf={"mapreduce.job.maps": 3})
    file_system, path = open_filesystem(f"{runner_directory}/scratch")
    recent_name = f"{int(time.time())}-{'a' * 12}"
    for name in (f"1000-{'a' * 12}", recent_name):
        file_system.pipe_file(f"{path}/{name}/leftover", b"")
    progress_fractions, tasks = [], {}
    caplog.set_level("INFO", "seareel.mr.hadoop")

    def record_progress(done_count, total):
        progress_fractions.append(done_count / total)
        for file in file_system.glob(f"{path}/*/ingest/input/*"):
            tasks[file] = [
                json.loads(line.split(b"\t")[1])["job_key"] for line in file_system.cat_file(file).splitlines()
            ]

    with Archive(hbase_url) as archive:
        report = archive.ingest(footage.directory, runner="hadoop", progress=record_progress)
    assert (report.archived, report.problems) == (3, [])
    footage.assert_archived(hbase_url)

    job_ids = [job_id for task in tasks.values() for job_id in task]
    longest = max(job_ids, key=job_ids.count)
    assert sum(longest in task for task in tasks.values()) >= 2
    assert re.findall(r"Launched (?:map|reduce) tasks=(\d+)", caplog.text) == ["3", "2", "3", "2"]
    # There are 150 GOPs. Shuffling even one thumbnail per GOP would far exceed this limit.
    assert int(re.findall(r"Reduce shuffle bytes=(\d+)", caplog.text)[-1]) < 150 * 300
    assert (
        progress_fractions == sorted(progress_fractions)
        and progress_fractions[-1] == 1
        and any(0 < fraction < 0.9 for fraction in progress_fractions)
    )
    assert recent_name in list_modification_times(f"{runner_directory}/scratch")
    file_system.rm(f"{path}/{recent_name}", recursive=True)


@pytest.mark.slow
def test_hdfs_sources_are_read_in_place_and_invalid_file_is_isolated(
    clip, hbase_url, hdfs_url, runner_directory, archive
):
    file_system, path = open_filesystem(hdfs_url)
    file_system.pipe_file(f"{path}/{clip.name}", clip.read_bytes())
    clip.write_bytes(b"not video")
    result = run_cli("ingest", hdfs_url, clip, "--runner", "hadoop", "--archive", hbase_url, status=1)
    assert result.stderr.startswith(f"{clip}: not a video") or f" {clip}: not a video" in result.stderr
    archive.ingest(hdfs_url)
    with Archive(hbase_url) as remote:
        assert dump_rows(remote) == dump_rows(archive)


@pytest.mark.slow
def test_makefile_chains_jobs_on_yarn(footage, hbase_url, runner_directory):
    variables = f"FOOTAGE={footage.directory}", f"ARCHIVE={hbase_url}", f"BIN={Path(sys.executable).parent}", "READY="
    before = fetch_applications()
    result = subprocess.run(["make", "-C", ROOT, "jobs", "RUNNER=hadoop", *variables], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(fetch_applications().keys() - before.keys()) == 2
    footage.assert_archived(hbase_url)


@pytest.mark.slow
def test_missing_python_is_reported_and_libraries_are_not_repacked(clip, hbase_url, runner_directory, mrjob_conf):
    pack_libraries(f"{runner_directory}/libraries")
    packed = list_modification_times(f"{runner_directory}/libraries")
    mrjob_conf("hadoop", python_bin="python0.9", jobconf={"mapreduce.map.maxattempts": 2})
    result = run_cli("ingest", clip, "--runner", "hadoop", "--archive", hbase_url, status=1)
    assert "install python0.9 on every node" in result.stderr
    assert list_modification_times(f"{runner_directory}/libraries") == packed


def test_interrupt_kills_job(clip, hbase_url, runner_directory):
    before = fetch_applications()
    with start_yarn_ingest(clip, hbase_url) as ingest:
        ingest.wait_until(lambda: ingest.find_task_processes("learn.py", "mapper"))
        ingest.process.send_signal(signal.SIGINT)
        assert "interrupted" in ingest.process.communicate(timeout=120)[1]
    assert [app["finalStatus"] for name, app in fetch_applications().items() if name not in before] == ["KILLED"]


@pytest.mark.parametrize("runner", ["hadoop", "emr"])
def test_embedded_archive_is_rejected_before_starting(runner, tmp_path):
    result = run_cli("ingest", tmp_path / f"{CLIP_STEM}.mp4", "--runner", runner, "--archive", tmp_path / "a", status=1)
    assert "--archive hbase://" in result.stderr
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hadoop_bin": "/no/hadoop"}, "/no/hadoop: command not found"),
        ({"jobconf": {"mapreduce.job.maps": "many"}}, "set it to a positive integer"),
        ({"jobconf": "maps"}, "cannot be read"),
    ],
)
def test_invalid_setting_gives_one_line_error(clip, hbase_url, mrjob_conf, options, message):
    mrjob_conf("hadoop", **options)
    assert message in run_cli("ingest", clip, "--runner", "hadoop", "--archive", hbase_url, status=1).stderr


@pytest.mark.slow
def test_installed_wheel_runs_on_yarn(footage, hbase_url, runner_directory, tmp_path):
    tree = shutil.copytree(ROOT, tmp_path / "tree", symlinks=True, ignore=shutil.ignore_patterns(".*", "build"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "installed", tree], check=True)
    shutil.rmtree(tree)
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "installed")}, "cwd": tmp_path}
    print_config_command = [
        sys.executable,
        "-c",
        "from seareel.mr.config import RunnerConfig; print(RunnerConfig('emr').paths[0])",
    ]
    config_path = Path(subprocess.check_output(print_config_command, text=True, **options).strip())
    assert (
        config_path.is_relative_to(tmp_path)
        and config_path.read_text() == (ROOT / "hadoop-conf/mrjob.conf").read_text()
    )
    run_cli("ingest", footage.directory, "--runner", "hadoop", "--archive", hbase_url, **options)
    footage.assert_archived(hbase_url)
