"""Moving video to a tier, reading through it, and keeping its objects in step with the archive's rows."""

import shutil
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

import independent_reader
from clips import dump_rows, list_failed_findings, read_stored_packets, remux
from seareel import Archive, CameraSettings, DamageError, InputError, Options, SeareelError, TierOfflineError
from seareel.core.files.sequencefile import read_records
from seareel.video import payload
from tier_fixtures import (
    assert_no_garbage,
    assert_packets_match_sources,
    count_local_video_bytes,
    get_tiers,
    list_object_sizes,
    list_referenced_objects,
    move_video,
    take_offline,
)

pytestmark = pytest.mark.usefixtures("small_objects")


@pytest.fixture
def archive(tier_archive):
    return tier_archive


@pytest.fixture
def tier(archive, tmp_path):
    """Move all video to a directory, and return it."""
    move_video(archive, tmp_path / "tier")
    return tmp_path / "tier"


def assert_bit_exact(archive):
    assert_packets_match_sources(archive, min_seconds=2)
    assert not list_failed_findings(archive)


def export_all(archive, directory):
    directory.mkdir()
    archive.export("CAM", directory / "natural.mp4")
    archive.export("CAM", directory / "dense.mp4", dense_only=True)
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("scheme", ["directory", "s3", "hdfs"])
def test_moved_video_exports_identically_and_is_deleted_with_its_segments(scheme, archive, tmp_path, request):
    location = tmp_path / "a #tier%20" if scheme == "directory" else request.getfixturevalue(f"{scheme}_url")
    expected, segments = export_all(archive, tmp_path / "before"), list(archive.segments())
    database_path = Path(archive.location, "archive.sqlite")
    video_bytes, database_bytes = count_local_video_bytes(archive), database_path.stat().st_size

    report = move_video(archive, location)

    assert (report.segments, report.bytes, report.problems) == (len(segments), video_bytes, [])
    assert 1 < report.objects == len(list_object_sizes(location)) < len(segments)
    assert not count_local_video_bytes(archive)
    assert database_path.stat().st_size < database_bytes - 0.7 * video_bytes
    assert list(archive.segments()) == segments
    (url,) = get_tiers(archive).list_urls()
    assert get_tiers(archive).locate_video(segment.row for segment in segments) == {s.row.key: url for s in segments}
    assert export_all(archive, tmp_path / "after") == expected
    assert not list_failed_findings(archive, *{segment.source for segment in segments})
    assert move_video(archive, location).segments == 0
    archive.retime("CAM", timedelta(hours=1))
    assert_bit_exact(archive)
    assert_no_garbage(archive, location)
    archive.delete("CAM")
    assert not list_object_sizes(location)
    assert_no_garbage(archive, location)


def test_hbase_archive_moves_its_video(archive, hbase_url, tmp_path):
    with Archive(hbase_url) as remote:
        archive.copy(remote)
        report = move_video(remote, tmp_path / "tier")
        assert report.bytes == count_local_video_bytes(archive)
        assert not any("data:video" in cells for cells in dump_rows(remote).values())
        remote.rename_camera("CAM", "VENT")
        remote.shrink()
        assert_bit_exact(remote)
        assert_no_garbage(remote, tmp_path / "tier")


def test_objects_are_readable_from_the_format_page_alone(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(payload, "_MAX_CHUNK_BODY_BYTES", 5000)
    archive.ingest(next(archive.segments()).source, camera="CHUNKED", options=Options(keep_all=True))

    def read_all_payloads():
        return [independent_reader.read_payload(item) for item in independent_reader.iter_segments(archive.location)]

    expected = read_all_payloads()
    move_video(archive, tmp_path / "first")
    move_video(archive, tmp_path / "second", "CHUNKED")

    assert not count_local_video_bytes(archive)
    assert read_all_payloads() == expected
    assert_bit_exact(archive)
    record_keys = set()
    for path in tmp_path.glob("second/**/*.seq"):
        with path.open("rb") as file:
            record_keys |= {record.key for record in read_records(file, path.name)}
    assert f"{max(archive.segments('CHUNKED'), key=lambda segment: segment.bytes).key} data:video.1" in record_keys


def test_corrections_share_the_objects_instead_of_copying_them(archive, tier):
    sizes = list_object_sizes(tier)
    archive.retime("CAM", timedelta(seconds=3))
    archive.rename_camera("CAM", "VENT")
    archive.set_camera("VENT", CameraSettings(latitude=1, longitude=2))
    assert archive.relocate("VENT")
    assert list_object_sizes(tier) == sizes
    assert not count_local_video_bytes(archive)
    assert_bit_exact(archive)
    archive.delete("VENT")
    assert not list_object_sizes(tier)


def test_shrink_repacks_objects_that_are_mostly_unreferenced(archive, tier):
    archive.shrink()
    live_bytes = sum(segment.row.payloads["video"].bytes for segment in archive.segments() if segment.intact)
    assert 0 < live_bytes < sum(list_object_sizes(tier).values()) < live_bytes / 0.7
    assert not count_local_video_bytes(archive)
    assert_bit_exact(archive)
    assert_no_garbage(archive, tier)


def test_grown_file_replaces_its_moved_version(tier_template, tmp_path):
    whole_path, path = min((tier_template / "in").iterdir()), tmp_path / "GROW_20260101T000000Z.mp4"
    remux(whole_path, path, lambda packet, index: packet if index < 40 else None)
    with Archive(tmp_path / "growing") as archive:
        archive.ingest(path, options=Options(keep_all=True))
        move_video(archive, tmp_path / "tier")
        remux(whole_path, path)
        archive.ingest(path, options=Options(keep_all=True))
        assert sum(segment.seconds for segment in archive.segments()) == 8
        assert not list_object_sizes(tmp_path / "tier")
        assert_bit_exact(archive)


def test_video_moves_from_one_tier_to_another(archive, tier, tmp_path):
    assert move_video(archive, tmp_path / "colder").segments == len(list(archive.segments()))
    assert not list_object_sizes(tier)
    assert_no_garbage(archive, tmp_path / "colder")
    shutil.rmtree(tier)
    assert_bit_exact(archive)


@pytest.mark.parametrize("name", ["reanalyse", "fill_tracks", "describe"])
def test_jobs_read_through_the_tier_and_change_nothing_while_it_is_offline(name, archive, tmp_path):
    def run_job(target):
        if name == "reanalyse":
            return target.reanalyse()
        return getattr(target, name)(again=True)

    def dump_rows_without_video(target):
        prefixes = "data:video", "property:tier."
        return {
            address: {column: cell for column, cell in cells.items() if not column.startswith(prefixes)}
            for address, cells in dump_rows(target).items()
        }

    with open_clone(archive, tmp_path / "unmoved") as unmoved:
        run_job(unmoved)
        expected = dump_rows_without_video(unmoved)
    move_video(archive, tier := tmp_path / "tier")
    rows = dump_rows(archive)
    with take_offline(tier):
        try:
            outcome = run_job(archive)
        except SeareelError as error:
            outcome = error
    assert "this tier is offline" in str(outcome)
    assert dump_rows(archive) == rows
    run_job(archive)
    assert dump_rows_without_video(archive) == expected


def test_backup_is_complete_without_the_tier(archive, tier, tmp_path):
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        with take_offline(tier):
            assert_bit_exact(backup)
        assert not get_tiers(backup).list_urls()
        move_video(backup, tier)
        archive.delete("CAM")
        assert_no_garbage(backup, tier)
        archive.restore(backup)
        assert len(list(archive.segments())) == len(list(backup.segments()))
    assert_bit_exact(archive)


def test_offline_tier_is_reported_as_offline_and_changes_nothing(archive, tier, tmp_path):
    sources = sorted({segment.source for segment in archive.segments()})
    segments, sizes = list(archive.segments()), list_object_sizes(tier)
    with take_offline(tier):
        for operation in (
            lambda: archive.export("CAM", tmp_path / "clip.mp4"),
            lambda: list(archive.frames("CAM", every=1)),
            lambda: archive.retime("CAM", timedelta(hours=1)),
            lambda: move_video(archive, tier),
            lambda: move_video(archive, tmp_path / "other"),
        ):
            with pytest.raises(TierOfflineError, match=f"^{tier}: this tier is offline"):
                operation()
        for findings in (list_failed_findings(archive), list_failed_findings(archive, *sources)):
            assert findings and all("offline" in finding.message for finding in findings)
        assert not archive._open_catalog().is_repair_requested()
        assert not archive.ingest(shutil.copy(sources[0], tmp_path)).problems
        archive._open_catalog().segments.put_features(next(archive.segments(kind="dense")).row, {})
        assert "this tier is offline" in archive.search(colour="orange").backlog.problems[0]
        assert archive.search() and archive.stats() and list(archive.tracks.list())
        assert not list(tier.iterdir()) and not (tmp_path / "clip.mp4").exists()
    assert (list(archive.segments()), list_object_sizes(tier)) == (segments, sizes)
    archive.rename_camera("CAM", "VENT")
    assert_bit_exact(archive)


def test_deletion_waits_for_an_offline_tier(archive, tier):
    with take_offline(tier):
        archive.shrink()
        archive.delete("CAM")
    assert list_object_sizes(tier)
    get_tiers(archive).collect_garbage()
    assert not list_object_sizes(tier)


@pytest.mark.parametrize("fault", ["flipped bit", "truncated", "missing"])
def test_corrupt_object_fails_verification_until_it_is_repaired(fault, archive, tmp_path):
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        move_video(archive, tier := tmp_path / "tier")
        path = min(tier.glob("**/*.seq"))
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]) * (fault == "flipped bit"))
        if fault == "missing":
            path.unlink()
        with pytest.raises(DamageError, match=path.name):
            archive.export("CAM", tmp_path / "clip.mp4")
        assert list_failed_findings(archive)
        assert list_failed_findings(archive, *{segment.source for segment in archive.segments()})
        assert archive.mend(backup)
    assert_bit_exact(archive)
    assert list_object_sizes(tier).keys() == list_referenced_objects(archive)


def test_ingest_repairs_a_lost_object_from_the_source(archive, tier):
    min(tier.glob("**/*.seq")).unlink()
    assert list_failed_findings(archive)
    archive.ingest({segment.source for segment in archive.segments()})
    assert_bit_exact(archive)
    assert_no_garbage(archive, tier)


def test_directory_that_holds_a_tier_is_not_safe_to_delete(archive, tier_template, tmp_path):
    sources = shutil.copytree(tier_template / "in", tmp_path / "card")
    assert not list_failed_findings(archive, sources)
    move_video(archive, sources / "tier")
    assert any("tier" in finding.message for finding in list_failed_findings(archive, sources))


def test_corrupt_local_video_stays_and_the_rest_moves(archive, tmp_path):
    segments = list(archive.segments())
    archive._open_catalog()._store.put("segments", segments[1].row.key, {"data:video": b"corrupt"})
    report = move_video(archive, tmp_path / "tier")
    assert report.segments == len(segments) - 1
    assert [problem.partition(":")[0] for problem in report.problems] == [segments[1].key]
    assert count_local_video_bytes(archive) == len(b"corrupt")


def test_remounted_tier_is_found_when_it_is_named_again(archive, tier, tmp_path):
    partial_copy = shutil.copytree(tier, tmp_path / "partial")
    min(partial_copy.glob("**/*.seq")).unlink()
    with pytest.raises(InputError, match="finish copying it"):
        get_tiers(archive).register_tier(partial_copy)
    url = get_tiers(archive).register_tier(tier.rename(tmp_path / "remounted"))
    assert get_tiers(archive).list_urls() == [url]
    assert_bit_exact(archive)


def test_lost_tier_list_is_rebuilt_by_naming_the_tier(archive, tier):
    archive._open_catalog()._store.put("archive", b"tiers", {"property:tiers": b"{corrupt"})
    with pytest.raises(DamageError, match="retention set --move-to"):
        read_stored_packets(archive, archive.segments())
    get_tiers(archive).register_tier(tier)
    assert_bit_exact(archive)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("s3://key:hunter2@bucket/video", "credentials in the environment"),
        ("s3://bucket/video?token=hunter2", "credentials in the environment"),
        ("ftp://host/video", "a tier is a directory"),
        ("s3://", "a tier is a directory"),
        ("s3:/bucket", "a tier is a directory"),
        (" ", "a tier is a directory"),
        ("{archive}/cold", "inside its archive"),
        ("{archive}/../file", "this is a file"),
    ],
)
def test_invalid_location_is_refused(location, message, archive, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message) as raised:
        get_tiers(archive).register_tier(location.format(archive=archive.location))
    assert "hunter2" not in str(raised.value)
    assert not get_tiers(archive).list_urls()


@contextmanager
def open_clone(archive, location):
    archive.close()
    with Archive(shutil.copytree(archive.location, location)) as clone:
        yield clone


def test_clone_never_deletes_objects_of_its_original(archive, tier, tmp_path):
    sizes = list_object_sizes(tier)
    with open_clone(archive, tmp_path / "clone") as clone:
        clone.shrink()
        clone.delete("CAM")
        assert list_object_sizes(tier) == sizes
        assert_bit_exact(archive)
        archive.delete("CAM")
        get_tiers(clone).collect_garbage()
        assert_no_garbage(clone, tier)
    assert not list_object_sizes(tier)


def test_original_keeps_the_objects_that_a_known_clone_needs(archive, tier, tmp_path):
    with open_clone(archive, tmp_path / "clone") as clone:
        read_stored_packets(clone, [next(clone.segments())])
        archive.delete("CAM")
        assert_bit_exact(clone)
        assert any(clone.location in finding.message for finding in archive.verify())
        clone.delete("CAM")
    get_tiers(archive).collect_garbage()
    assert not list_object_sizes(tier)


def test_removing_the_claim_of_a_lost_original_frees_its_objects(archive, tier, tmp_path):
    with open_clone(archive, tmp_path / "clone") as clone:
        shutil.rmtree(archive.location)
        clone.delete("CAM")
        (message,) = (finding.message for finding in clone.verify() if "no longer exists" in finding.message)
        Path(message.rpartition("remove ")[2]).unlink()
        get_tiers(clone).collect_garbage()
    assert not list_object_sizes(tier)


def test_renamed_archive_still_owns_its_objects(archive, tier, tmp_path):
    archive.close()
    with Archive(Path(archive.location).rename(tmp_path / "renamed")) as renamed:
        renamed.delete("CAM")
    assert not list_object_sizes(tier)


def test_new_footage_is_archived_while_the_tier_is_offline(tier_template, tmp_path):
    """The first clip is too short for a camera model, so the second ingest samples it."""
    first_path, second_path = sorted((tier_template / "in").iterdir())
    with Archive(tmp_path / "piecemeal") as archive:
        archive.ingest(first_path)
        move_video(archive, tmp_path / "tier")
        with take_offline(tmp_path / "tier"):
            assert not archive.ingest(second_path).problems
        assert sum(segment.seconds for segment in archive.segments()) == 16
