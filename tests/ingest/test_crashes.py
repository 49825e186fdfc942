"""Operations that are killed, run out of disk space, or run concurrently."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clips import CLIP_STEM, dump_rows, list_failed_findings, make_clip
from crash_injection import kill_at_each_write
from seareel import Archive, Options, StoreError
from seareel.catalog.version_writer import VersionWriter
from seareel.video.synthetic_scene import SyntheticAnimal


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    directory = tmp_path_factory.mktemp("crash")
    for index in range(2):
        path = directory / "in" / f"CAM_20260101T000{index}00Z.mp4"
        make_clip(path, 16, [SyntheticAnimal(5, 7)], size=(160, 90), first=16 * index)
    with Archive(directory / "archive") as archive:
        archive.ingest(directory / "in")
        return directory / "in", dump_rows(archive)


def test_killed_ingest_is_atomic_per_recording_and_completes_on_rerun(tmp_path, footage):
    for archive in kill_at_each_write(tmp_path, lambda _: None, "ingest", footage[0]):
        assert sum(segment.seconds for segment in archive.segments()) in (0, 16, 32)
        assert not list_failed_findings(archive)
        assert not archive.ingest(footage[0]).problems
        assert dump_rows(archive) == footage[1]
        assert not list(Path(archive.location, "scratch").iterdir())


def test_killed_replacement_leaves_one_complete_version(tmp_path, footage):
    source = min(footage[0].iterdir())
    command = "ingest", source, "--replace", "--profile", "paper"
    for archive in kill_at_each_write(tmp_path, lambda archive: archive.ingest(source), *command):
        assert sum(segment.seconds for segment in archive.segments()) == 16
        assert not list_failed_findings(archive)
        archive.ingest(source, replace=True)
        assert {key.decode() for table, key in dump_rows(archive) if table == "segments"} == {
            segment.key for segment in archive.segments()
        }


def test_killed_shrink_completes_on_rerun(tmp_path, footage):
    def ingest_keeping_all(archive):
        archive.ingest(footage[0], options=Options(keep_all=True))

    for archive in kill_at_each_write(tmp_path, ingest_keeping_all, "shrink"):
        assert not list_failed_findings(archive)
        archive.shrink()
        assert filter_segment_rows(dump_rows(archive)) == filter_segment_rows(footage[1])


def test_killed_delete_completes_on_rerun(tmp_path, footage):
    for archive in kill_at_each_write(
        tmp_path, lambda archive: archive.ingest(footage[0]), "delete", "--camera", "CAM", "--yes"
    ):
        assert not list_failed_findings(archive)
        archive.delete("CAM")
        assert not filter_segment_rows(dump_rows(archive))


def test_killed_copy_is_consistent_and_completes_on_rerun(tmp_path, footage):
    original = footage[0].with_name("archive")
    for archive in kill_at_each_write(tmp_path, lambda _: None, "copy", original, archive_option=()):
        assert sum(segment.seconds for segment in archive.segments()) in (0, 16, 32)
        assert not list_failed_findings(archive)
        with Archive(original) as source:
            assert not source.copy(archive).problems
        assert dump_rows(archive) == footage[1]


def filter_segment_rows(rows):
    return {key: cells for key, cells in rows.items() if key[0] == "segments"}


@pytest.mark.parametrize("max_file_bytes", [0, 30_000, 120_000, 400_000])
def test_full_disk_prints_one_line_error_and_ingest_completes_on_rerun(run_seareel, archive, footage, max_file_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    result = run_seareel("ingest", footage[0], status=1, preexec_fn=limit_file_size)
    assert len(result.stderr.splitlines()) == 1
    assert "free space" in result.stderr
    run_seareel("ingest", footage[0])
    assert dump_rows(archive) == footage[1]


def test_ingest_stops_with_enough_free_space_to_delete(archive, footage, monkeypatch):
    first, second = sorted(footage[0].iterdir())
    archive.ingest(first)
    nearly_full = shutil.disk_usage(archive.location)._replace(total=10**12, free=10**7)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(StoreError, match="disk is full"):
        archive.ingest(second)
    assert archive.delete("CAM").seconds == 16


@pytest.mark.parametrize("attempt", range(3))
def test_concurrent_ingests_produce_identical_rows(archive, footage, attempt):
    command = [sys.executable, "-m", "seareel", "ingest", footage[0], "--archive", archive.location]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2 + attempt)]
    assert [process.wait() for process in processes] == [0] * len(processes)
    assert dump_rows(archive) == footage[1]


def test_revoked_version_cannot_be_committed(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.mp4", 2)
    archive.ingest(source)
    first = next(archive.segments()).recording
    archive.ingest(source, replace=True)
    assert VersionWriter(archive._open_catalog()).commit_version(first).committed.version == first.version + 1
