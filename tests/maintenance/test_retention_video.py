"""A retention policy on real video: the order of its steps, failing tiers, late labels, crashes and concurrent runs."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from clips import decode_frames, list_failed_findings, read_packets, read_stored_packets
from crash_injection import crash_at_write
from retention_fixtures import apply_as_predicted, apply_policy, count_stored_rows, mark_events_empty
from seareel import Archive, CameraSettings, InputError
from seareel.catalog.version_writer import VersionWriter
from seareel.orm.stores.embedded import EmbeddedStore
from tier_fixtures import (
    assert_no_garbage,
    assert_packets_match_sources,
    count_local_video_bytes,
    move_video,
    take_offline,
)
from watch_fixtures import fetch_url, run_watcher, wait_until


@pytest.mark.parametrize("fixture_name", ["tmp_path", "s3_url", "hdfs_url"])
def test_old_video_moves_whether_or_not_it_is_labelled(tier_archive, request, fixture_name):
    location = f"{request.getfixturevalue(fixture_name)}/cold"
    tier_archive.labels.add("CAM", "2026-01-01T00:00:03.5Z", name="cod")
    tier_archive.retention.set_policy(move_to=location, move_after_days=30)
    video_bytes, stored_bytes = count_local_video_bytes(tier_archive), tier_archive.stats()[0].stored_bytes
    report, _ = apply_as_predicted(tier_archive)
    assert (report.moved.bytes, count_local_video_bytes(tier_archive), report.problems) == (video_bytes, 0, [])
    storage = tier_archive.retention.measure_storage()
    assert (storage.local_bytes, tier_archive.stats()[0].moved_bytes) == (stored_bytes - video_bytes, video_bytes)
    assert [(tier.objects, tier.bytes > video_bytes) for tier in storage.tiers] == [(1, True)]
    assert_packets_match_sources(tier_archive, 16)
    assert not tier_archive.retention.apply_policy().has_actions
    tier_archive.retention.set_policy(delete_after_days=30)
    report, _ = apply_as_predicted(tier_archive)
    assert report.deleted.tier_bytes < 0
    assert [segment.kind for segment in tier_archive.segments()] == ["dense"]
    assert_no_garbage(tier_archive, location)


def test_shortage_is_met_by_moving_alone_and_moved_video_is_not_deleted(tier_archive, tmp_path):
    mark_events_empty(tier_archive)
    quota = tier_archive.stats()[0].stored_bytes // 2
    tier_archive.retention.set_policy(move_to=tmp_path / "cold", quota=quota, reduce_empty=True, delete_unlabelled=True)
    report, _ = apply_as_predicted(tier_archive)
    assert report.moved.segments and not (report.is_lossy or report.problems)
    assert count_local_video_bytes(tier_archive) > 0
    tier_archive.retention.set_policy(quota=1)
    report, _ = apply_as_predicted(tier_archive)
    assert report.problems and not report.is_lossy
    assert_packets_match_sources(tier_archive, 16)


def test_moves_that_the_rollups_lack_do_not_lead_to_deletion(tier_archive, tmp_path):
    tier_archive.shrink()
    quota = tier_archive.stats()[0].stored_bytes - 1
    move_video(tier_archive, tmp_path / "cold")
    tier_archive.retention.set_policy(move_to=tmp_path / "cold", quota=quota, delete_unlabelled=True)
    report = tier_archive.retention.apply_policy()
    assert not (report.has_actions or report.problems)


def test_offline_tier_leads_to_deletion_only_if_the_policy_says_so(tier_archive, tmp_path):
    tier_archive.shrink()
    segments = list(tier_archive.segments())
    tier_archive.retention.set_policy(move_to=tmp_path / "cold", quota=1000, delete_unlabelled=True)
    with take_offline(tmp_path / "cold"):
        report, actions = apply_as_predicted(tier_archive)
        assert (actions, list(tier_archive.segments())) == ([], segments)
        assert "nothing is deleted while a tier fails" in report.problems[-1]
        tier_archive.retention.set_policy(delete_if_tier_fails=True)
        assert apply_as_predicted(tier_archive)[0].deleted.segments == len(segments)


def test_empty_events_are_reduced_before_anything_is_deleted(tier_archive, tier_template):
    tier_archive.shrink()
    first_event, _ = mark_events_empty(tier_archive)
    tier_archive.retention.set_policy(
        quota=tier_archive.stats()[0].stored_bytes - 1, reduce_empty=True, delete_unlabelled=True
    )
    assert [(action.kind, action.start) for action in apply_as_predicted(tier_archive)[1]] == [
        ("reduce", first_event.start)
    ]
    tier_archive.retention.set_policy(quota=1)
    assert [action.kind for action in apply_as_predicted(tier_archive)[1]] == ["reduce", "delete", "delete"]
    findings = list_failed_findings(tier_archive, tier_template / "in")
    assert ["was deleted from the archive" in str(finding) for finding in findings] == [True, True]


def test_export_says_what_has_been_deleted(tier_archive, tmp_path):
    tier_archive.delete("CAM", None, "2026-01-01T00:00:10Z")
    assert tier_archive.export("CAM", tmp_path / "clip.mp4", dense_only=True)[0].deleted_seconds == 8
    with pytest.raises(InputError, match=r"8\.0 s was deleted"):
        tier_archive.export("CAM", tmp_path / "clip.mp4", None, "2026-01-01T00:00:10Z")


def test_published_observations_outlive_the_video(tier_archive, tmp_path):
    metadata = dict.fromkeys(("title", "description", "contact", "organization"), "text") | {
        "email": "data@example.org",
        "license": "cc by",
        "sampling-design": "Targeted",
        "taxa": {"cod": "Gadus morhua"},
    }
    tier_archive.set_camera("CAM", CameraSettings(latitude=48.3, longitude=-126.5))
    tier_archive.labels.add("CAM", "2026-01-01T00:00:13.5Z", name="cod", count=1)
    tier_archive.retention.set_policy(delete_after_days=1)
    all_lines = []
    for directory in (tmp_path / "before", tmp_path / "after"):
        tier_archive.exchange.camtrap(directory, metadata=metadata)
        observations = [line for line in (directory / "observations.csv").read_text().splitlines() if ",event," in line]
        all_lines.append([(directory / "deployments.csv").read_text(), *observations])
        tier_archive.retention.apply_policy()
    assert len(all_lines[0]) == 3
    assert all_lines[0] == all_lines[1]


def test_rename_keeps_footage_under_its_policy(tier_archive):
    tier_archive.rename_camera("CAM", "KEPT", "2026-01-01T00:00:10Z")
    tier_archive.retention.set_policy(delete_after_days=1)
    tier_archive.retention.set_policy("KEPT", delete_after_days=None)
    with pytest.raises(InputError, match="policy differs"):
        tier_archive.rename_camera("KEPT", "CAM")
    with pytest.raises(InputError, match="no recording starts"):
        tier_archive.rename_camera("KEPT", "UNUSED", "2026-02-01")
    tier_archive.rename_camera("KEPT", "NEW")
    assert list(tier_archive.retention.list_cameras()) == ["NEW"]
    tier_archive.retention.apply_policy()
    assert {segment.camera for segment in tier_archive.segments()} == {"NEW"}


def test_reduced_event_keeps_its_time_audio_and_a_timelapse(tier_archive, tmp_path):
    first_event, _ = mark_events_empty(tier_archive)
    tier_archive.retention.set_policy(reduce_after_days=30)
    apply_as_predicted(tier_archive)
    (segment,) = tier_archive.segments("CAM", first_event.start, first_event.end)
    assert (segment.kind, segment.intact, segment.row.reason) == ("sparse", False, "marked empty")
    assert (tier_archive.stats()[0].usable_seconds, list(tier_archive.events())) == (16, [])
    assert not list_failed_findings(tier_archive) + list_failed_findings(tier_archive, segment.source)
    segments = [entry for entry in tier_archive.segments() if entry.source == segment.source]
    audio = b"".join(bytes(packet.data) for packet in read_stored_packets(tier_archive, segments, "audio"))
    assert audio == b"".join(read_packets(segment.source, "audio"))
    (clip,) = tier_archive.export("CAM", tmp_path / "clip.mp4", first_event.start, first_event.end)
    assert len(decode_frames(clip.path)) >= first_event.seconds


@pytest.mark.parametrize(
    "fields",
    [{"name": "cod", "author": "bo"}, {"name": "cod", "by_model": True, "author": "net"}, {"note": "a fin?"}, None],
)
def test_disputed_or_partly_reviewed_event_is_not_reduced(tier_archive, fields):
    event = next(tier_archive.events())
    tier_archive.labels.add("CAM", event.start, event.end - timedelta(seconds=0 if fields else 0.5), nothing=True)
    if fields:
        tier_archive.labels.add("CAM", event.start + timedelta(seconds=1), **fields)
    tier_archive.retention.set_policy(reduce_after_days=30)
    assert not tier_archive.retention.apply_policy().has_actions


@pytest.mark.parametrize("setting", ["reduce_after_days", "delete_after_days"])
def test_label_that_arrives_before_any_write_protects_visible_footage(tier_archive, tmp_path, monkeypatch, setting):
    tier_archive.delete("CAM", "2026-01-01T00:00:10Z", tracks=True)
    (event,) = mark_events_empty(tier_archive)
    tier_archive.close()
    state, compare_and_set_all = {"remaining_writes": 0}, EmbeddedStore.compare_and_set_all

    def label_then_write(store, *arguments):
        state["remaining_writes"] -= 1
        if state["remaining_writes"] == 0:
            with Archive(state["location"]) as other:
                state["was_visible"] = bool(list(other.events()))
                other.labels.add("CAM", event.start, name="cod")
        return compare_and_set_all(store, *arguments)

    monkeypatch.setattr(EmbeddedStore, "compare_and_set_all", label_then_write)
    for write_number in itertools.count(1):
        with Archive(shutil.copytree(tier_archive.location, tmp_path / str(write_number))) as archive:
            archive.retention.set_policy(**{setting: 30})
            state |= {"remaining_writes": write_number, "location": archive.location}
            report, _ = apply_policy(archive)
            if not state["was_visible"]:
                break
            assert list(archive.events()) == [event]
            assert (archive.stats()[0].dense_seconds, report.reduced.segments) == (event.seconds, 0)
            assert not list_failed_findings(archive)
            assert count_stored_rows(archive) == len(list(archive.segments()))
    assert write_number > 2


def prepare_all_steps(archive, tier_directory):
    """Set a policy that reduces the first event, deletes the rest of its clip, and moves the labelled second clip."""
    mark_events_empty(archive)
    archive.labels.add("CAM", "2026-01-01T00:00:10Z", "2026-01-01T00:00:18Z", name="cod")
    archive.retention.set_policy(move_to=tier_directory, reduce_after_days=30, quota=1, delete_unlabelled=True)


def test_rerun_after_crash_at_any_write_finishes_and_loses_nothing(tier_template, tmp_path):
    expected = None
    for write_number in itertools.chain([None], itertools.count(1)):
        directory = tmp_path / str(write_number)
        with Archive(shutil.copytree(tier_template / "archive", directory / "archive")) as archive:
            prepare_all_steps(archive, directory / "cold")
        with crash_at_write(write_number) as result, Archive(archive.location) as archive:
            report = archive.retention.apply_policy()
        with Archive(archive.location) as archive:
            assert archive.stats()[0].usable_seconds == 16
            assert_packets_match_sources(archive, 8)
            archive.retention.apply_policy()
            segments = list(archive.segments())
            actual = (
                [(segment.start, segment.intact) for segment in segments],
                archive.retention.measure_storage().local_bytes,
            )
            assert actual == (expected := expected or actual)
            assert (count_stored_rows(archive), count_local_video_bytes(archive)) == (len(segments), 0)
            assert not list_failed_findings(archive)
            assert_no_garbage(archive, directory / "cold")
        shutil.rmtree(directory)
        if write_number is None:
            assert report.moved.segments and report.reduced.segments and report.deleted.segments
        elif not result.crashed:
            break


def test_correction_cleans_up_after_crashed_reduction(tier_archive, monkeypatch):
    mark_events_empty(tier_archive)
    tier_archive.retention.set_policy(reduce_after_days=30)
    with crash_at_write(None) as result, monkeypatch.context() as patch:
        patch.setattr(VersionWriter, "write_chunk", lambda *_: setattr(result, "crashed", True))
        tier_archive.retention.apply_policy()
    assert any(manifest.pending for manifest in tier_archive._open_catalog().recordings.iter_manifests("CAM"))
    assert tier_archive.retime("CAM", timedelta(hours=1)).recordings == 2
    assert count_stored_rows(tier_archive) == len(list(tier_archive.segments()))


def test_concurrent_runs_free_no_more_than_one(tier_archive, tmp_path):
    tier_archive.retention.set_policy(quota=tier_archive.stats()[0].stored_bytes * 2 // 3, delete_unlabelled=True)
    expected = tier_archive.retention.apply_policy(dry_run=True).deleted.segments

    def run_policy(_):
        with Archive(tier_archive.location) as archive:
            return archive.retention.apply_policy().deleted.segments

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(run_policy, range(3))) == [0, 0, expected]
    assert not list_failed_findings(tier_archive)


def test_watch_applies_the_policy_and_publishes_storage(tier_archive, tmp_path):
    tier_archive.retention.set_policy(move_to=tmp_path / "cold", move_after_days=30, quota=1)
    (tmp_path / "in").mkdir()
    with run_watcher(tier_archive, [str(tmp_path / "in")], listen="0") as watcher:
        wait_until(lambda: watcher.url)
        wait_until(lambda: any("over its quota" in text for text in fetch_url(f"{watcher.url}/health")[1]["problems"]))
        (tier,) = fetch_url(f"{watcher.url}/health")[1]["storage"]["tiers"]
        metrics = fetch_url(f"{watcher.url}/metrics")[1]
    assert tier["objects"] == 1 and count_local_video_bytes(tier_archive) == 0
    assert f'seareel_tier_bytes{{tier="{tier["url"]}"}}' in metrics and "seareel_disk_free_bytes" in metrics
