"""Reading, copying out and freeing space on a real file system with no free bytes."""

import errno
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from clips import CLIP_STEM
from cluster_fixtures import skip_missing_dependency
from seareel import Archive, Options, StoreError, TierOfflineError
from seareel.cli import seareel as command_group
from seareel.core.files.sequencefile import read_records
from tier_fixtures import (
    assert_no_garbage,
    assert_packets_match_sources,
    count_local_video_bytes,
    list_object_sizes,
    move_video,
)

TIME_PREFIX = "2026-01-01T00:00:"


@pytest.fixture
def mount_point(tmp_path):
    (path := tmp_path / "disk").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", path]).returncode
    ):
        skip_missing_dependency("this user cannot mount a tmpfs")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.fixture(scope="module")
def template(_template_clip, tmp_path_factory):
    """Two cameras with all footage intact, one label, and six stills in one pack."""
    directory = tmp_path_factory.mktemp("template")
    for index in range(6):
        pixels = np.random.default_rng(index).integers(0, 256, (200, 200, 3), np.uint8)
        cv2.imwrite(directory / f"CAM_20260101T00000{index}Z.png", pixels)
    with Archive(directory / "archive") as archive:
        archive.ingest(_template_clip, options=Options(keep_all=True))
        shutil.copy(_template_clip, other_source := directory / f"{CLIP_STEM}.mp4")
        with other_source.open("ab") as file:
            file.write(b"\0\0\0\x08free")
        archive.ingest(other_source, camera="OTHER", options=Options(keep_all=True))
        archive.stills.add(sorted(directory.glob("*.png")))
        archive.labels.add("CAM", f"{TIME_PREFIX}13Z", name="cod")
    return directory / "archive"


@pytest.fixture(scope="module")
def large_archive(template, tmp_path_factory):
    """The template, and after it a recording that sensor noise makes several megabytes large."""
    directory = tmp_path_factory.mktemp("large")
    random = np.random.default_rng(0)
    scene = cv2.resize(random.integers(60, 190, (9, 16, 3), np.uint8), (160, 90))
    with av.open(source := directory / "LARGE_20260101T000000Z.mp4", "w") as container:
        stream = container.add_stream(
            "libx264", 10, {"preset": "ultrafast", "crf": "1", "g": "10"}, width=160, height=90
        )
        for _ in range(400):
            pixels = scene + random.integers(0, 8, scene.shape, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="bgr24")))
        container.mux(stream.encode(None))
    with Archive(location := shutil.copytree(template, directory / "archive")) as archive:
        archive.ingest(source, options=Options(keep_all=True))
    return location


@pytest.fixture
def location(template, mount_point):
    """Copy the template to the tmpfs without its reserve file, which earlier releases did not create."""
    return shutil.copytree(template, mount_point / "archive", ignore=shutil.ignore_patterns("archive.reserve*"))


def fill_disk(mount_point, free_bytes=0):
    with (mount_point / "filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        file.truncate(max(0, file.tell() - free_bytes))


@contextmanager
def keep_disk_full(mount_point):
    def fill_repeatedly():
        while not stopped.wait(0.002):
            fill_disk(mount_point)

    stopped = threading.Event()
    fill_disk(mount_point)
    (thread := threading.Thread(target=fill_repeatedly)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def run_command(location, arguments):
    result = CliRunner().invoke(command_group, [*arguments.split(), "--archive", str(location)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def get_allocated_bytes(directory):
    return sum(path.stat().st_blocks * 512 for path in directory.rglob("*"))


def assert_archive_valid(location):
    with Archive(location) as archive:
        assert [finding for finding in archive.verify() if not finding.ok] == []


@pytest.mark.parametrize("has_index", [True, False])
def test_read_commands_give_same_output_on_full_disk(template, location, mount_point, has_index):
    commands = (
        *("segments", "events", "stats --json", "activity --camera CAM", "search", "search --note cod"),
        *("labels list", "stills list", "export-counts", "verify"),
    )
    expected = [run_command(template, command) for command in commands]
    if not has_index:
        shutil.rmtree(location / "index")
    fill_disk(mount_point)
    assert shutil.disk_usage(mount_point).free == 0
    assert [run_command(location, command) for command in commands] == expected


def test_footage_can_be_exported_and_copied_out(location, mount_point, tmp_path):
    fill_disk(mount_point)
    with Archive(location) as archive, Archive(tmp_path / "backup") as backup:
        assert archive.export("CAM", tmp_path / "clip.mp4")[0].seconds == pytest.approx(30, abs=0.1)
        report = archive.copy(backup)
        assert (report.copied, report.stills, report.problems) == (2, 6, [])
        assert list(backup.labels.list()) == list(archive.labels.list())
    assert_archive_valid(tmp_path / "backup")


@pytest.mark.parametrize("free_bytes", [0, 40_000, 100_000])
def test_shrink_remove_and_delete_free_space_on_refilled_disk(location, mount_point, free_bytes):
    for command in (
        "shrink --camera CAM",
        "stills remove CAM_20260101T000002Z.png --yes",
        "delete --camera OTHER --yes",
    ):
        fill_disk(mount_point, free_bytes)
        bytes_before = get_allocated_bytes(location)
        run_command(location, command)
        assert get_allocated_bytes(location) < bytes_before - 50_000, command
    assert_archive_valid(location)
    with Archive(location) as archive:
        assert ({segment.camera for segment in archive.segments()}, len(archive.stills.list())) == ({"CAM"}, 5)


def test_space_is_freed_while_another_writer_keeps_filling_the_disk(location, mount_point):
    bytes_before = (location / "archive.sqlite").stat().st_size
    with keep_disk_full(mount_point):
        run_command(location, "shrink --camera CAM")
        run_command(location, "delete --camera OTHER --yes")
    assert (location / "archive.sqlite").stat().st_size < bytes_before / 2
    assert_archive_valid(location)


@pytest.mark.parametrize("steps", ["--move-to {tier}", "--reduce-empty --delete-unlabelled"])
def test_retention_policy_frees_space_on_full_disk(location, mount_point, tmp_path, steps):
    run_command(location, f"labels add --camera OTHER --from {TIME_PREFIX}00Z --to {TIME_PREFIX}30Z --nothing")
    fill_disk(mount_point)
    run_command(location, f"retention set --min-free 1MB --yes {steps.format(tier=tmp_path / 'cold')}")
    fill_disk(mount_point)
    with Archive(location) as archive:
        assert archive.retention.apply_policy().has_actions
    run_command(location, "retention apply --yes")
    assert shutil.disk_usage(mount_point).free >= 1_000_000
    assert_archive_valid(location)
    with Archive(location) as archive:
        assert [segment.intact for segment in archive.segments("CAM", f"{TIME_PREFIX}13Z", f"{TIME_PREFIX}14Z")] == [
            True
        ]


def test_open_archive_sees_deletion_by_another_process(location, mount_point, tmp_path):
    with Archive(location) as archive:
        assert {match.segment.camera for match in archive.search()} == {"CAM", "OTHER"}
        fill_disk(mount_point)
        subprocess.run(
            [sys.executable, "-m", "seareel", "delete", "--camera=OTHER", "--yes", "--archive", location], check=True
        )
        fill_disk(mount_point)
        assert {match.segment.camera for match in archive.search()} == {"CAM"}


def test_archive_opened_on_full_disk_is_writable_after_space_is_freed(location, mount_point):
    fill_disk(mount_point)
    with Archive(location) as archive:
        with pytest.raises(StoreError, match="disk is full"):
            archive.labels.add("CAM", f"{TIME_PREFIX}14Z", name="eel")
        (mount_point / "filler").unlink()
        archive.labels.add("CAM", f"{TIME_PREFIX}14Z", name="eel")
        assert [label.name for label in archive.labels.list()] == ["cod", "eel"]


def test_archive_without_index_creates_reserve_file(location, mount_point):
    shutil.rmtree(location / "index")
    with Archive(location) as archive:
        archive.labels.add("CAM", f"{TIME_PREFIX}14Z", name="eel")
    fill_disk(mount_point)
    run_command(location, "delete --camera OTHER --yes")
    assert shutil.disk_usage(mount_point).free > 0


def test_in_place_still_removal_leaves_readable_pack(location, mount_point):
    (pack,) = (path for path in (location / "stills").rglob("*") if path.is_file())
    with Archive(location) as archive:
        stills = archive.stills.list()
        contents = [archive.stills.read(still.name) for still in stills]
        for removed in (stills[1:3], stills[3:4]):
            fill_disk(mount_point)
            archive.stills.remove(removed)
        with pack.open("rb") as file:
            values = [record.value for record in read_records(file, pack.name)]
        assert values == [contents[0], bytes(len(values[1])), *contents[4:]]
        (mount_point / "filler").unlink()
        archive.stills.remove(stills[:1])
        assert not pack.exists()
        assert [archive.stills.read(still.name) for still in archive.stills.list()] == contents[4:]


@pytest.mark.parametrize("log_bytes", [0, 500_000])
@pytest.mark.parametrize("command", ["shrink --camera LARGE", "delete --camera LARGE --yes"])
def test_space_is_freed_without_a_reserve_and_with_an_unapplied_log(large_archive, mount_point, command, log_bytes):
    location = shutil.copytree(large_archive, mount_point / "archive", ignore=shutil.ignore_patterns("index"))
    killed_writer = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.execute(\"INSERT INTO data VALUES ('other', x'00', 'data:a', randomblob(?))\", [int(sys.argv[2])]);"
        "db.commit(); os._exit(0)"
    )
    if log_bytes:
        subprocess.run([sys.executable, "-c", killed_writer, location / "archive.sqlite", str(log_bytes)], check=True)
    fill_disk(mount_point)
    run_command(location, command)
    assert shutil.disk_usage(mount_point).free > 1_000_000
    assert_archive_valid(location)


def test_a_deletion_that_cannot_find_enough_space_changes_nothing(location, mount_point):
    shutil.rmtree(location / "index")
    content = (location / "archive.sqlite").read_bytes()
    fill_disk(mount_point)
    with Archive(location) as archive, pytest.raises(StoreError, match="free space"):
        event = next(archive.events("OTHER"))
        archive.delete("OTHER", event.start, event.end)
    assert (location / "archive.sqlite").read_bytes() == content


def test_video_moves_off_a_full_disk(location, mount_point, tmp_path):
    fill_disk(mount_point)
    with Archive(location) as archive:
        report = move_video(archive, tmp_path / "tier")
        assert not count_local_video_bytes(archive)
    assert shutil.disk_usage(mount_point).free > report.bytes / 2
    assert_archive_valid(location)


@pytest.mark.usefixtures("small_objects")
def test_full_tier_takes_what_fits_and_the_rest_stays(tier_archive, mount_point):
    video_bytes, tier = count_local_video_bytes(tier_archive), mount_point / "tier"
    fill_disk(mount_point, video_bytes * 3 // 4)
    with pytest.raises(TierOfflineError, match="No space left"):
        move_video(tier_archive, tier)
    assert 0 < count_local_video_bytes(tier_archive) < video_bytes
    assert_no_garbage(tier_archive, tier)
    assert_packets_match_sources(tier_archive, min_seconds=16)
    fill_disk(mount_point)
    tier_archive.delete("CAM")
    assert not list_object_sizes(tier)
