"""Crashes, failing tiers and concurrent operations during a move lose no video and leave no garbage."""

import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from fsspec.implementations.local import LocalFileOpener, LocalFileSystem

from clips import list_failed_findings
from crash_injection import crash_at_write
from s3_fixtures import use_aws_endpoint
from seareel import Archive, TierOfflineError
from seareel.catalog.tiers import collector
from seareel.catalog.tiers import directory as tier_directory
from seareel.catalog.tiers.directory import TierDirectory
from seareel.catalog.tiers.object_table import ObjectTable
from seareel.core.files.filesystems import open_filesystem
from seareel.core.files.sequencefile import SequenceFileWriter
from seareel.orm.stores.embedded import EmbeddedStore
from tcp_relay import Relay
from tier_fixtures import (
    SMALL_OBJECT_BYTES,
    assert_no_garbage,
    assert_packets_match_sources,
    count_local_video_bytes,
    get_tiers,
    list_object_sizes,
    move_video,
)
from warm_processes import PROCESS_CONTEXT

pytestmark = pytest.mark.usefixtures("small_objects")
WRITE_METHODS = {
    EmbeddedStore: ("put_all", "delete_all", "compare_and_set", "reclaim_space"),
    LocalFileSystem: ("mv", "rm_file"),
    LocalFileOpener: ("write",),
    TierDirectory: ("check_object",),
}


@pytest.fixture
def archive(tier_archive):
    return tier_archive


def delete_first_seconds(archive, _tier):
    archive.delete("CAM", None, "2026-01-01T00:00:06Z")


def run_until_write(fatal_write_number, location, tier, operation):
    """Run `operation`, and send this process SIGKILL just before write `fatal_write_number` to the store or a tier."""
    tier_directory.OBJECT_BYTES, write_numbers = SMALL_OBJECT_BYTES, itertools.count(1)
    with Archive(location) as archive:
        if operation is not move_video:
            move_video(archive, tier)
        for owner, name in ((owner, name) for owner, names in WRITE_METHODS.items() for name in names):

            def write_or_kill(*arguments, write=getattr(owner, name), **options):  # noqa: B008
                if next(write_numbers) == fatal_write_number:
                    os.kill(os.getpid(), 9)
                return write(*arguments, **options)

            setattr(owner, name, write_or_kill)
        operation(archive, tier)


@pytest.mark.parametrize("operation", [move_video, delete_first_seconds])
def test_kill_at_each_write_loses_nothing(operation, tier_template, tmp_path):
    for write_number in itertools.count(1):
        location = shutil.copytree(tier_template / "archive", tmp_path / str(write_number) / "archive")
        tier = location.with_name("tier")
        process = PROCESS_CONTEXT.Process(target=run_until_write, args=(write_number, location, tier, operation))
        process.start()
        process.join()
        with Archive(location) as archive:
            assert_packets_match_sources(archive, min_seconds=16 if operation is move_video else 10)
            if process.exitcode == 0:
                assert write_number > 30
                return
            assert process.exitcode == -9
            operation(archive, tier)
            assert_packets_match_sources(archive, min_seconds=10)
            assert_no_garbage(archive, tier)
            assert not count_local_video_bytes(archive)
        shutil.rmtree(location.parent)


def run_once_before(monkeypatch, owner, method_name, action):
    """Call `action` before the next call of the method, as if that call were slow."""
    method, actions = getattr(owner, method_name), [action]

    def run_action_and_method(*arguments):
        if actions:
            actions.pop()()
        return method(*arguments)

    monkeypatch.setattr(owner, method_name, run_action_and_method)


@pytest.mark.parametrize("slow_step", [(SequenceFileWriter, "append_record"), (ObjectTable, "replace_object")])
@pytest.mark.parametrize("name", ["delete", "shrink", "retime", "move", "move elsewhere", "collect"])
def test_operation_during_a_slow_move_loses_nothing(name, slow_step, archive, tmp_path, monkeypatch):
    tiers = tmp_path / "tier", tmp_path / "other"
    with Archive(archive.location) as other:
        operation = {
            "delete": lambda: delete_first_seconds(other, None),
            "shrink": other.shrink,
            "retime": lambda: other.retime("CAM", timedelta(hours=1)),
            "move": lambda: move_video(other, tiers[0]),
            "move elsewhere": lambda: move_video(other, tiers[1]),
            "collect": get_tiers(other).collect_garbage,
        }[name]
        run_once_before(monkeypatch, *slow_step, operation)
        assert not move_video(archive, tiers[0]).problems
    assert_packets_match_sources(archive, min_seconds={"delete": 10, "shrink": 2}.get(name, 16))
    assert_no_garbage(archive, *tiers)
    assert name == "retime" or not count_local_video_bytes(archive)


def test_move_that_is_taken_for_abandoned_keeps_the_local_video(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(tier_directory, "OBJECT_BYTES", 1 << 30)
    monkeypatch.setattr(collector, "is_writer_active", lambda _: False)
    run_once_before(monkeypatch, ObjectTable, "replace_object", get_tiers(archive).collect_garbage)
    video_bytes = count_local_video_bytes(archive)
    (problem,) = move_video(archive, tmp_path / "tier").problems
    assert "run again" in problem
    assert count_local_video_bytes(archive) == video_bytes
    assert_no_garbage(archive, tmp_path / "tier")


def test_two_movers_at_once_store_each_payload_once(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(tier_directory, "OBJECT_BYTES", 1 << 30)
    barrier, replace_object = threading.Barrier(2, timeout=60), ObjectTable.replace_object

    def commit_together(table, old, new):
        if new.state == "verified":
            barrier.wait()
        return replace_object(table, old, new)

    def run_mover(_):
        with Archive(archive.location) as other:
            return move_video(other, tmp_path / "tier").problems

    monkeypatch.setattr(ObjectTable, "replace_object", commit_together)
    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(run_mover, range(2))) == [[], []]
    assert len(list_object_sizes(tmp_path / "tier")) == 1
    assert not count_local_video_bytes(archive)
    assert_packets_match_sources(archive, min_seconds=16)
    assert_no_garbage(archive, tmp_path / "tier")


def test_retime_survives_the_deletion_of_an_object_that_it_was_about_to_share(archive, tmp_path, monkeypatch):
    move_video(archive, tmp_path / "tier")
    run_once_before(monkeypatch, ObjectTable, "add_member", lambda: move_video(archive, tmp_path / "other"))
    archive.retime("CAM", timedelta(hours=1))
    assert_packets_match_sources(archive, min_seconds=16)
    assert_no_garbage(archive, tmp_path / "tier", tmp_path / "other")


def test_reader_follows_video_that_moves_during_the_read(archive, tmp_path, monkeypatch):
    move_video(archive, tmp_path / "tier")
    run_once_before(monkeypatch, TierDirectory, "read_range", lambda: move_video(archive, tmp_path / "other"))
    assert_packets_match_sources(archive, min_seconds=16)
    assert not list_object_sizes(tmp_path / "tier")


def test_tier_that_returns_wrong_bytes_gets_no_video(archive, tmp_path, monkeypatch):
    video_bytes, read_range = count_local_video_bytes(archive), TierDirectory.read_range
    monkeypatch.setattr(TierDirectory, "read_range", lambda *arguments: read_range(*arguments)[::-1])
    with pytest.raises(TierOfflineError, match="did not return the bytes"):
        move_video(archive, tmp_path / "tier")
    assert count_local_video_bytes(archive) == video_bytes
    assert not list_object_sizes(tmp_path / "tier")


def test_interrupted_move_is_not_completed_if_its_object_was_damaged_since(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(tier_directory, "OBJECT_BYTES", 1 << 30)
    video_bytes, tier = count_local_video_bytes(archive), tmp_path / "tier"
    get_tiers(archive).register_tier(tier)
    objects = get_tiers(archive)._storage.objects
    for write_number in range(1, 100):
        with crash_at_write(write_number):
            move_video(archive, tier)
        if any(record.state == "verified" for record in objects.iter_objects()):
            break
        get_tiers(archive).collect_garbage()
    (path,) = tier.glob("**/*.seq")
    path.write_bytes(path.read_bytes()[::-1])
    get_tiers(archive).collect_garbage()
    assert count_local_video_bytes(archive) == video_bytes
    archive.retime("CAM", timedelta(hours=1), "2026-01-01T00:00:10Z")
    move_video(archive, tier)
    assert not (count_local_video_bytes(archive) or path.exists())
    assert_packets_match_sources(archive, min_seconds=16)


def test_unreachable_s3_server_is_offline_and_not_damaged(archive, s3_url, s3_port, monkeypatch):
    relay = Relay(s3_port)
    use_aws_endpoint(monkeypatch, relay.port)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    move_video(archive, s3_url, "CAM", None, "2026-01-01T00:00:08Z")
    video_bytes = count_local_video_bytes(archive)
    relay.close()
    with pytest.raises(TierOfflineError, match=f"^{s3_url}: this tier is offline"):
        move_video(archive, s3_url)
    assert all("offline" in finding.message for finding in list_failed_findings(archive) or pytest.fail("it passed"))
    assert count_local_video_bytes(archive) == video_bytes
    archive.close()
    use_aws_endpoint(monkeypatch, s3_port)
    assert_packets_match_sources(archive, min_seconds=16)


def test_parts_of_an_abandoned_s3_upload_are_deleted(archive, s3_url):
    directory = get_tiers(archive)._storage.registry.register_tier(s3_url)
    filesystem, path = open_filesystem(directory.get_object_url("ab-cd"))
    bucket, key = path.split("/", 1)
    filesystem.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
    assert filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)["Uploads"]
    directory.delete_object("ab-cd", is_complete=False)
    assert not filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads")


def test_missing_s3_bucket_is_not_created(archive, s3_url):
    with pytest.raises(TierOfflineError, match="bucket does not exist"):
        move_video(archive, "s3://misspelt-bucket/video")
    assert not get_tiers(archive).list_urls()
