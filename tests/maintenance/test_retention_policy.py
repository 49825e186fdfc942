"""What a retention policy selects, and what outlives the video. The recordings here have rows and no video."""

import json
import shutil
import time
from dataclasses import astuple
from datetime import timedelta

import pytest

from retention_fixtures import apply_as_predicted, count_stored_rows, get_age_days, invoke_cli
from row_fixtures import DAY, HOUR, ORIGIN_US, add_recording, offset_to_datetime
from seareel import Archive, DamageError, InputError
from seareel.catalog.segments import SegmentTable
from seareel.reports.counts.periods import compute_period_edges
from seareel.reports.exports import tables
from track_fixtures import add_tracks, make_piece

# 70 + 900 + 70 bytes.
PARTS = [("sparse", 10), ("dense", 10), ("sparse", 10)]


def list_starts(archive, camera=None):
    return [round((segment.row.start_us - ORIGIN_US) / 1e6) for segment in archive.segments(camera)]


def test_nothing_happens_until_a_policy_is_set(archive):
    add_recording(archive, 0, PARTS)
    assert archive.retention.get_policy() is None
    assert not archive.retention.apply_policy().has_actions
    assert "No retention policy" in invoke_cli(archive, "retention", "apply").stdout
    archive.retention.set_policy(quota=1)
    report, actions = apply_as_predicted(archive)
    assert (actions, list_starts(archive)) == ([], [0, 10, 20])
    assert "1.0 kB over its quota" in report.problems[0]


def test_quota_deletes_oldest_across_cameras_and_only_as_much_as_needed(archive):
    for start, camera in ((0, "B"), (100, "A"), (40 * DAY, "B"), (41 * DAY, "A")):
        add_recording(archive, start, PARTS, camera)
    archive.retention.set_policy(quota=4 * 1040 - 1040 - 71, delete_unlabelled=True)
    report, actions = apply_as_predicted(archive)
    assert [(action.camera, action.segments, action.bytes) for action in actions] == [("B", 3, 1040), ("A", 2, 970)]
    assert not report.problems
    assert list_starts(archive, "A")[0] == 120
    assert archive.retention.measure_storage().local_bytes == 2 * 1040 + 70
    assert not archive.retention.apply_policy().has_actions


def test_age_deletes_only_segments_that_end_before_the_cutoff(archive):
    add_recording(archive, 0, PARTS)
    archive.retention.set_policy(delete_after_days=get_age_days(offset_to_datetime(10 + HOUR)))
    add_recording(archive, 100, [("sparse", 10), ("sparse", 2 * HOUR)])
    apply_as_predicted(archive)
    assert list_starts(archive) == [110]
    add_recording(archive, -90 * DAY, PARTS)
    assert archive.retention.apply_policy().deleted.segments == 3


def test_shortage_spares_recent_video(archive):
    now_offset = time.time() - ORIGIN_US / 1e6
    for age in (2 * DAY, HOUR):
        add_recording(archive, now_offset - age, PARTS)
    archive.retention.set_policy(quota=1, delete_unlabelled=True)
    report, _ = apply_as_predicted(archive)
    assert report.deleted.segments == 3
    assert "--keep-days" in report.problems[0]


@pytest.mark.parametrize(
    ("fields", "is_kept"),
    [
        ({"name": "cod"}, True),
        ({"name": "cod", "by_model": True, "author": "net"}, True),
        ({"name": "plastic"}, True),
        ({"note": "look again"}, True),
        ({"name": "not an animal", "box": (0, 0, 1, 1)}, False),
        ({"nothing": True}, False),
    ],
)
def test_which_labels_protect_footage(archive, fields, is_kept):
    add_recording(archive, 0, PARTS)
    archive.labels.add("CAM", offset_to_datetime(12), offset_to_datetime(13), **fields)
    archive.retention.set_policy(delete_after_days=1)
    apply_as_predicted(archive)
    assert list_starts(archive) == [10] * is_kept


def test_label_protects_whole_track_and_imports_and_reviewed_controls_stay(archive):
    recording = add_recording(archive, 0, [*[("dense", 10)] * 5, ("control", 10), ("control", 10)])
    add_tracks(archive, recording, [make_piece(5, 25)])
    add_tracks(archive, recording, [make_piece(42, 43)], "biigle")
    archive.labels.add("CAM", offset_to_datetime(15), name="cod")
    archive.labels.add("CAM", offset_to_datetime(50), offset_to_datetime(60), nothing=True)
    archive.retention.set_policy(delete_after_days=1)
    apply_as_predicted(archive)
    assert list_starts(archive) == [0, 10, 20, 40, 50]


def test_corrupt_label_prevents_deletion(archive):
    add_recording(archive, 0, PARTS)
    label = archive.labels.add("CAM", offset_to_datetime(12), name="cod")
    archive._open_catalog()._store.put("labels", label.key.encode(), {"property:verdict": b'"nothing"'})
    archive.retention.set_policy(delete_after_days=1)
    assert archive.retention.apply_policy().problems
    assert list_starts(archive) == [0, 10, 20]


def test_idle_run_reads_no_segment_until_a_label_is_removed(archive, monkeypatch):
    labels = []
    for start in (0, 40 * DAY):
        add_recording(archive, start, PARTS)
        labels.append(archive.labels.add("CAM", offset_to_datetime(start + 12), name="cod"))
    archive.retention.set_policy(delete_after_days=1, reduce_after_days=1, quota=1, delete_unlabelled=True)
    for _ in range(2):
        archive.retention.apply_policy()
    with monkeypatch.context() as patch:
        patch.delattr(SegmentTable, "scan_rows")
        assert not archive.retention.apply_policy().has_actions
    archive.labels.remove(labels[0].id)
    archive.retention.apply_policy()
    assert list_starts(archive) == [40 * DAY + 10]


def test_camera_settings_override_those_of_the_archive(archive):
    for camera in "ABC":
        add_recording(archive, 0, PARTS, camera)
    archive.retention.set_policy(quota=1040, delete_unlabelled=True)
    archive.retention.set_policy("B", quota=None)
    assert archive.retention.set_policy("C", quota=100).delete_unlabelled
    report, _ = apply_as_predicted(archive)
    assert ([list_starts(archive, camera) for camera in "ABC"], report.problems) == ([[0, 10, 20]] * 2 + [[20]], [])
    archive.retention.clear_policy("B")
    assert archive.retention.get_policy("B").quota == 1040
    archive.retention.clear_policy()
    assert archive.retention.get_policy("C") is None


def read_counts(archive, camera="CAM"):
    """Return the automatic counts, the reviewed counts and the activity, without their deleted time."""
    (rollups,) = archive.review._open_readers(camera)
    edges = compute_period_edges(rollups, None, None, None, None).tolist()
    reviewed = tables.iter_count_rows(archive._open_catalog(), [rollups], *edges, None, offset_to_datetime(0).tzinfo)
    return (
        [row.to_cells()[1:-1] for row in archive.counts.estimate(camera)],
        [row[1:-1] for row in reviewed],
        [astuple(day)[:-1] for day in archive.review.activity(camera).days + archive.review.animals(camera).days],
    )


def test_counts_and_usable_time_outlive_the_video(archive, tmp_path):
    add_tracks(archive, add_recording(archive, DAY - 15, [*PARTS, ("dark", 5)]), [make_piece(11, 18)])
    add_recording(archive, DAY + HOUR, PARTS)
    expected = read_counts(archive)
    archive.retention.set_policy(delete_after_days=1)
    archive.retention.apply_policy()
    assert (list_starts(archive), archive.review.events("CAM"), read_counts(archive)) == ([], [], expected)
    assert next(row.status for row in archive.counts.estimate() if row.start.hour == 1) == "untracked"
    (stats,) = archive.stats()
    assert (stats.segments, stats.events, stats.usable_seconds, stats.deleted_seconds) == (0, 2, 60, 65)
    timeline = archive.review.timeline("CAM", offset_to_datetime(DAY - 60), offset_to_datetime(DAY + 60))
    assert [interval.state for interval in timeline.stretches] == ["unrecorded", "deleted", "unrecorded"]
    assert sum(entry.deleted_us for entry in timeline.bins) == 35_000_000
    archive.review.refresh_rollups(rebuild=True)
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        assert read_counts(backup) == expected
    archive.retime("CAM", timedelta(days=40))
    archive.rename_camera("CAM", "NEW")
    archive.retime("NEW", timedelta(days=-40))
    assert read_counts(archive, "NEW") == expected


def test_time_whose_tracks_are_deleted_is_neither_usable_nor_unrecorded(archive):
    add_tracks(archive, add_recording(archive, 0, PARTS), [make_piece(11, 18)])
    archive.delete("CAM", None, offset_to_datetime(20))
    assert archive.stats()[0].usable_seconds == 30
    archive.delete("CAM", None, offset_to_datetime(20), tracks=True)
    (stats,) = archive.stats()
    assert (stats.usable_seconds, stats.deleted_seconds, stats.unrecorded_seconds) == (10, 20, 0)


def test_backups_do_not_apply_the_policy(archive, tmp_path):
    add_recording(archive, 0, PARTS)
    archive.retention.set_policy(delete_after_days=1)
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup, mirror=True)
        assert backup.retention.get_policy() is None
        archive.retention.apply_policy()
        archive.restore(backup)
        assert (list_starts(archive), archive.stats()[0].deleted_seconds) == ([0, 10, 20], 0)
        assert archive.retention.get_policy().delete_after_days == 1
    archive.close()
    with Archive(shutil.copytree(archive.location, tmp_path / "clone")) as clone:
        with pytest.raises(InputError, match="suspended"):
            clone.retention.apply_policy()
        assert not clone.retention.measure_storage().has_policy
        clone.retention.set_policy()
        assert clone.retention.apply_policy().deleted.segments == 3


@pytest.mark.parametrize(
    ("text", "expected_bytes"),
    [("500GB", 500 * 10**9), (" 1.5 tb ", 15 * 10**11), ("64GiB", 64 << 30), ("2M", 2 * 10**6), ("10B", 10)],
)
def test_sizes_are_parsed(archive, text, expected_bytes):
    assert archive.retention.set_policy(quota=text).quota == expected_bytes


@pytest.mark.parametrize(
    "changes",
    [
        *({"quota": text} for text in ("500", "1,5GB", "1,000GB", "-1GB", "0GB", "GB", "5 apples", True, 1.5)),
        *({"delete_after_days": days} for days in (-1, float("nan"), float("inf"), "7", True)),
        *({"min_free": "100%"}, {"move_after_days": 3}, {"move_to": " "}, {"delete_unlabelled": "no"}, {"days": 1}, {}),
    ],
)
def test_invalid_settings_are_refused(archive, changes):
    add_recording(archive, 0, PARTS)
    with pytest.raises(InputError):
        archive.retention.set_policy(**changes)
    assert archive.retention.get_policy() is None


def test_tier_on_same_disk_cannot_provide_free_space(archive, tmp_path):
    with pytest.raises(InputError, match="file system"):
        archive.retention.set_policy(move_to=tmp_path / "cold", min_free="10%")


def test_corrupt_policy_is_not_applied_and_can_be_cleared(archive):
    archive.retention.set_policy(delete_after_days=300)
    store = archive._open_catalog()._store
    cell = store.get("archive", b"retention", ["property:policy"])["property:policy"]
    store.put("archive", b"retention", {"property:policy": cell.replace(b"300", b"100")})
    with pytest.raises(DamageError, match="retention clear"):
        archive.retention.apply_policy()
    archive.retention.clear_policy()
    assert archive.retention.get_policy() is None


def test_commands_ask_before_anything_is_lost(archive):
    add_recording(archive, 0, PARTS)
    declined = invoke_cli(archive, "retention", "set", "--delete-after-days", "1", input="n\n")
    assert (declined.exit_code, archive.retention.get_policy()) == (1, None)
    assert "would permanently delete 3 segments (1.0 kB)" in declined.stderr
    invoke_cli(archive, "retention", "set", "--delete-after-days", "1", "--yes")
    assert (
        "after 1 day, or when"
        in invoke_cli(archive, *["retention", "set", "--quota", "1TB", "--delete-unlabelled", "-y"]).stdout
    )
    assert json.loads(invoke_cli(archive, "retention", "show", "--json").stdout)["quota"] == 10**12
    action = json.loads(invoke_cli(archive, "retention", "apply", "--dry-run", "--json").stdout)
    assert (action["action"], action["bytes"], action["trigger"]) == ("delete", 1040, "age")
    assert (invoke_cli(archive, "retention", "apply").exit_code, count_stored_rows(archive)) == (1, 3)
    assert "Deleted 3 segments" in invoke_cli(archive, "retention", "apply", input="y\n").stdout
    assert "The video of 30.0 s has been deleted" in invoke_cli(archive, "stats").stdout
    invoke_cli(archive, "retention", "set", "--delete-after-days", "None")
    assert archive.retention.get_policy().delete_after_days is None


def test_forecast_uses_the_recent_rate(archive):
    add_recording(archive, 0, PARTS)
    now_offset = time.time() - ORIGIN_US / 1e6
    for age_days in (4, 3, 2, 1):
        add_recording(archive, now_offset - age_days * DAY, PARTS, "LIVE")
    storage = json.loads(invoke_cli(archive, "stats", "--storage", "--json").stdout)
    assert (storage["local_bytes"], storage["bytes_per_day"]) == (5 * 1040, 1040)
    assert storage["days_until_full"] == pytest.approx(storage["free_bytes"] / 1040, abs=0.1)
    assert "at 1.0 kB a day if nothing is freed" in invoke_cli(archive, "health").stdout


def test_policy_on_hbase(hbase_url):
    with Archive(hbase_url) as archive:
        add_recording(archive, 0, PARTS)
        with pytest.raises(InputError, match="--quota"):
            archive.retention.set_policy(min_free="1GB")
        archive.retention.set_policy(quota=100, delete_unlabelled=True)
        apply_as_predicted(archive)
        assert (list_starts(archive), archive.stats()[0].deleted_seconds) == ([20], 20)
        assert archive.retention.measure_storage().free_bytes is None
