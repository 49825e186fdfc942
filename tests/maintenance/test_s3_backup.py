"""Backups in S3, on a real server."""

from copy import replace
from itertools import count

import pytest
from PIL import Image

from clips import dump_rows, list_failed_findings
from row_fixtures import add_recording
from seareel import Archive
from seareel.core.errors import InputError, StoreError
from seareel.core.files.filesystems import open_filesystem
from tier_fixtures import assert_packets_match_sources, move_video, take_offline
from track_fixtures import add_tracks, make_piece


def list_packs(url):
    file_system, path = open_filesystem(url)
    return {name: info["size"] for name, info in file_system.find(f"{path}/packs", detail=True).items()}


def describe_content(archive):
    return {
        "segments": [(segment.start, segment.kind, segment.row.payloads) for segment in archive.segments()],
        "stats": archive.stats(),
        "tracks": [(track.id, track.start, track.end) for track in archive.tracks.list()],
        "labels": list(archive.labels.list()),
        "label history": list(archive.labels.iter_changes()),
    }


def test_backup_replaces_a_lost_archive_and_its_tier(tier_archive, s3_url, tmp_path):
    archive, tier = tier_archive, tmp_path / "tier"
    recording = next(archive.segments()).recording
    add_tracks(archive, recording, [make_piece(0, 2), make_piece(3, 4), make_piece(5, 6)])
    first, second, third = archive.tracks.list("CAM", end="2026-01-01T00:00:08")
    archive.tracks.split(first.id, "2026-01-01T00:00:01")
    archive.tracks.merge([second.id, third.id])
    for animal_count in (9, 2):
        archive.labels.assign("CAM", "2026-01-01T00:00:03Z", name="cod", count=animal_count, author="ann")
    Image.new("RGB", (8, 8)).save(tmp_path / "still.png")
    archive.stills.add(tmp_path / "still.png")
    archive.retention.set_policy(move_to=tier, move_after_days=36_000)
    move_video(archive, tier)
    archive.delete("CAM", "2026-01-01T00:00:10")
    expected = describe_content(archive)
    (stats,) = expected["stats"]
    assert stats.moved_bytes and stats.deleted_seconds == 8 and len(expected["label history"]) >= 2
    expected["stats"] = [replace(stats, moved_bytes=0)]
    with Archive(f"{s3_url}/") as backup:
        assert not archive.copy(backup).problems
    with take_offline(tier), Archive(s3_url) as backup, Archive(tmp_path / "new") as replacement:
        assert not list_failed_findings(backup)
        assert (report := backup.copy(replacement)).stills == 1 and not report.problems
        assert describe_content(replacement) == expected and not list_failed_findings(replacement)
        assert_packets_match_sources(replacement, 8)
        assert replacement.retention.get_policy() is None


def test_copy_is_incremental_and_restore_and_mirror_follow_deletions(tier_archive, s3_url):
    archive, expected = tier_archive, describe_content(tier_archive)
    with Archive(s3_url) as backup:
        assert archive.copy(backup, end="2026-01-01T00:00:09").copied == 1
        first_packs = list_packs(s3_url)
        assert ((report := archive.copy(backup)).copied, report.unchanged) == (1, 1)
        packs = list_packs(s3_url)
        assert first_packs.items() <= packs.items() and sum(packs.values()) < 2.5 * sum(first_packs.values())
        deleted_bytes = archive.delete("CAM", "2026-01-01T00:00:10").bytes
        assert archive.copy(backup).kept_bytes == deleted_bytes and list_packs(s3_url) == packs
        assert not archive.restore(backup).problems and describe_content(archive) == expected
        archive.delete("CAM", "2026-01-01T00:00:10")
        archive.copy(backup, mirror=True)
        assert sum(list_packs(s3_url).values()) <= sum(packs.values()) - deleted_bytes
        assert not list_failed_findings(backup)


def test_copy_that_is_interrupted_after_any_upload_completes_and_leaves_no_garbage(archive, s3_url, monkeypatch):
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [make_piece(1, 2, crops=[b"crop"])])
    file_system = open_filesystem(s3_url)[0]
    pipe_file = file_system.pipe_file
    for failing_number in count(2):
        url, upload_numbers = f"{s3_url}/{failing_number}", count(1)

        def upload_until_failure(*arguments, numbers=upload_numbers, limit=failing_number, **options):
            if next(numbers) > limit:
                raise ConnectionError("the network is down")
            pipe_file(*arguments, **options)

        with monkeypatch.context() as patch, Archive(url) as backup:
            patch.setattr(file_system, "pipe_file", upload_until_failure)
            try:
                archive.copy(backup)
                assert failing_number > 8
                break
            except StoreError as error:
                assert str(error).startswith(f"{url}: the network is down")
        with Archive(url) as backup:
            assert not archive.copy(backup).problems and dump_rows(backup) == dump_rows(archive)
        assert list(list_packs(url).values()) == [len(b"crop")]


def test_lost_objects_are_reported_and_a_pack_is_repaired_from_the_archive(tier_archive, s3_url, tmp_path):
    with Archive(s3_url) as backup:
        tier_archive.copy(backup)
        file_system, path = open_filesystem(s3_url)
        file_system.rm_file(max(packs := list_packs(s3_url), key=packs.get))
        assert list_failed_findings(backup)
        backup.mend(tier_archive)
        assert not list_failed_findings(backup)
        with pytest.raises(InputError, match="is a backup"):
            backup.ingest(next(tier_archive.segments()).source)
    file_system.rm_file(sorted(file_system.ls(f"{path}/log"))[-2])
    with Archive(s3_url) as backup, Archive(tmp_path / "new") as replacement:
        assert "log entry" in list_failed_findings(backup)[-1].message
        assert "log entry" in backup.copy(replacement).problems[0]
        assert "log entry" in tier_archive.restore(backup).problems[0]
