"""Backup, restore, migration between stores, and repair from a backup."""

import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from PIL import Image

from clips import dump_rows, list_failed_findings, make_clip, read_stored_packets
from crash_injection import kill_at_each_write
from seareel import Archive, CameraSettings, Options
from seareel.catalog.segments import SegmentTable
from seareel.core import coalescing


@pytest.fixture(params=["embedded", "hbase"])
def backup(request, tmp_path):
    with Archive(request.getfixturevalue("hbase_url") if request.param == "hbase" else tmp_path / "backup") as opened:
        yield opened


def test_copy_round_trip_preserves_rows_and_settings(archive, backup, clip, tmp_path):
    archive.set_camera("CAM", CameraSettings(depth_m=890), since="2025-01-01")
    archive.ingest(clip)
    command = [sys.executable, "-m", "seareel", "copy", archive.location, backup.location]
    assert "Copied 1 recording" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert dump_rows(backup) == dump_rows(archive)
    assert not list_failed_findings(backup, clip)
    with Archive(tmp_path / "restored") as restored:
        backup.copy(restored)
        assert dump_rows(restored) == dump_rows(archive)
        assert restored.ingest(clip).skipped == 1


def test_incremental_copy_transfers_only_changes(archive, backup, clip):
    archive.ingest(clip, options=Options(keep_all=True))
    archive.copy(backup)
    assert ((report := archive.copy(backup)).copied, report.unchanged, report.bytes) == (0, 1, 0)
    added = archive.ingest(make_clip(clip.with_name("CAM_20260102T000000Z.mp4"), 3))
    assert archive.copy(backup).bytes == added.stored_bytes

    archive.shrink()
    archive.delete("CAM", "2026-01-02")
    assert archive.copy(backup, mirror=True).bytes == 0
    assert dump_rows(backup) == dump_rows(archive)
    archive.ingest(clip, replace=True, options=Options(profile="paper"))
    archive.copy(backup, mirror=True)
    assert dump_rows(backup) == dump_rows(archive)


def read_content(archive):
    segments = list(archive.segments())
    intact_packets = read_stored_packets(archive, [segment for segment in segments if segment.intact])
    return [(segment.offset, segment.kind) for segment in segments], intact_packets


@pytest.mark.parametrize(
    "backup, correction", [("embedded", "none"), ("embedded", "retime"), ("hbase", "rename")], indirect=["backup"]
)
def test_backup_keeps_deleted_footage_and_restores_it(archive, backup, clip, run_seareel, correction):
    archive.ingest(clip)
    before = read_content(archive)
    archive.copy(backup)
    deletion = archive.delete("CAM", "2026-01-01T00:00:05")
    if correction == "retime":
        archive.retime("CAM", timedelta(hours=1))
    elif correction == "rename":
        archive.rename_camera("CAM", "VENT")
    assert ((report := archive.copy(backup)).problems, report.kept_bytes) == ([], deletion.bytes)
    assert read_content(backup) == before and not list_failed_findings(backup)
    assert [(stats.camera, stats.start) for stats in backup.stats()] == [
        (stats.camera, stats.start) for stats in archive.stats()
    ]
    assert "Restored 2 segments" in run_seareel("restore", backup.location).stdout
    assert read_content(archive) == before and not list_failed_findings(archive, clip)
    assert len(archive.search()) == archive.stats()[0].events == 1
    assert ((report := archive.copy(backup)).problems, report.kept_bytes) == ([], 0)
    assert read_content(backup) == before


def test_restore_applies_later_correction_and_respects_range(archive, clip, tmp_path):
    archive.ingest(clip)
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        archive.delete("CAM")
        archive.retime("CAM", timedelta(hours=1))
        assert archive.restore(backup, "CAM", "2026-01-01T01:00:13", "2026-01-01T01:00:14").segments == 1
    assert [(segment.kind, segment.start.hour) for segment in archive.segments()] == [
        ("dense", 1)
    ] and not list_failed_findings(archive)


def test_differently_segmented_footage_is_kept_in_backup_and_restored(archive, clip, tmp_path):
    archive.ingest(clip, options=Options(profile="paper"))
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        archive.ingest(clip, replace=True)
        archive.delete("CAM", "2026-01-01T00:00:05")
        for report in (archive.copy(backup), archive.restore(backup)):
            assert len(report.supplements) == 1 and not report.problems
        for checked_archive in (archive, backup):
            assert sorted(segment.seconds for segment in checked_archive.segments()) == [11, 30]
            assert not list_failed_findings(checked_archive)
            (stats,) = checked_archive.stats()
            assert stats.usable_seconds == stats.dense_seconds + stats.sparse_seconds == 30
            assert checked_archive.delete("CAM").seconds == 30


def test_killed_restore_completes_on_rerun(archive, clip, tmp_path):
    archive.ingest(clip)
    before = read_content(archive)
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        archive.delete("CAM", "2026-01-01T00:00:05")
        archive.close()

        def prepare(target):
            shutil.copytree(archive.location, target.location)

        for killed in kill_at_each_write(tmp_path, prepare, "restore", backup.location):
            assert not list_failed_findings(killed) and not killed.restore(backup).problems
            assert read_content(killed) == before


def test_filtered_copy_contains_no_data_outside_filter(archive, clip, tmp_path):
    for camera, day in (("CAM", 1), ("CAM", 2), ("TWO", 2)):
        archive.ingest(make_clip(clip.with_name(f"{camera}_2026010{day}T000000Z.mp4"), 1))
        archive.labels.add(camera, f"2026-01-0{day}T00:00Z", note=f"secret-{camera}{day}")
        Image.new("RGB", (8, 8)).save(still := tmp_path / "still.gif", comment=f"secret-{camera}{day}")
        archive.stills.add(still, camera=camera, time=f"2026-01-0{day}T00:00Z")
    with Archive(tmp_path / "part") as subset:
        report = archive.copy(subset, camera="CAM", start="2026-01-02T00:00:00.5")
        assert (report.copied, report.rows, report.stills) == (1, 0, 0)
        report = archive.copy(subset, camera="CAM", start="2026-01-02")
        assert (report.unchanged, report.rows, report.stills) == (1, 1, 1) and not list_failed_findings(subset)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "part").rglob("*") if path.is_file())
    assert b"secret-CAM2" in stored and not any(
        marker in stored for marker in (b"secret-CAM1", b"TWO", b"CAM_20260101")
    )


def test_recording_replaced_during_copy_is_copied_completely(archive, backup, clip, monkeypatch):
    archive.ingest(clip)
    iter_chunks = SegmentTable.iter_verified_chunks

    def read_then_replace(*arguments):
        monkeypatch.setattr(SegmentTable, "iter_verified_chunks", iter_chunks)
        yield from iter_chunks(*arguments)
        archive.ingest(clip, replace=True, options=Options(continuity=20))

    monkeypatch.setattr(SegmentTable, "iter_verified_chunks", read_then_replace)
    # Each segment is then read after the one before it has been written.
    monkeypatch.setattr(coalescing, "MAX_RUNNING_BYTES", 1)
    assert not archive.copy(backup).problems
    assert dump_rows(backup) == dump_rows(archive)


def test_corruption_is_not_copied_and_backup_repairs_it(run_seareel, archive, backup, clip, tmp_path):
    archive.ingest(clip)
    archive.copy(backup)
    before, store = dump_rows(archive), archive._open_catalog()._store
    first, second, third = (segment.row.key for segment in archive.segments())
    store.put("segments", first, {"property:row": b"{}"})
    store.put("segments", second, {"data:video": b"corrupt"})
    store.delete("segments", third)
    with Archive(tmp_path / "fresh") as new_backup:
        assert len(archive.copy(new_backup).problems) == 1
        assert not new_backup.stats()
    assert archive.copy(backup).problems
    assert dump_rows(backup) == before
    assert run_seareel("verify", "--mend-from", backup.location).stdout.count("repaired from the copy") == 3
    assert dump_rows(archive) == before


def test_copy_preserves_target_version_of_recording(archive, backup, clip):
    archive.ingest(clip)
    backup.ingest(clip, options=Options(keep_all=True))
    before = dump_rows(backup)
    assert (report := archive.copy(backup)).kept_bytes and not report.problems
    assert dump_rows(backup) == before
