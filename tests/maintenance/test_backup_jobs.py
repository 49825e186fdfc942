"""`verify` and `copy` as jobs: the runners, the batches, and their cost in store calls."""

from collections import Counter
from itertools import count

import pytest

from clips import dump_rows, list_failed_findings
from crash_injection import crash_at_write
from row_fixtures import add_recording
from seareel import Archive
from seareel.core.errors import InputError, StoreError
from seareel.maintenance import recording_jobs
from seareel.orm.stores.embedded import EmbeddedStore
from tier_fixtures import move_video, take_offline
from track_fixtures import add_tracks, make_piece


def add_recordings(archive, recording_count, segment_count=2, spacing_seconds=None):
    """Add recordings of 10 s segments, each with a track."""
    parts = [(("sparse", "dense")[index % 2], 10) for index in range(segment_count)]
    for index in range(recording_count):
        recording = add_recording(archive, index * (spacing_seconds or 10 * segment_count), parts)
        add_tracks(archive, recording, [make_piece(1, 2)])


@pytest.mark.parametrize("runner", ["local", pytest.param("hadoop", marks=pytest.mark.slow)])
def test_runner_copies_and_verifies_as_inline_does(runner, tier_archive, tmp_path, monkeypatch, request):
    locations = tmp_path / "source", tmp_path / "backup"
    if runner == "hadoop":
        request.getfixturevalue("mrjob_conf")
        locations = (request.getfixturevalue("new_hbase_url")() for _ in locations)
    monkeypatch.setattr(recording_jobs, "_MAX_BATCH_RECORDINGS", 1)
    source_location, backup_location = locations
    with Archive(source_location) as source, Archive(backup_location) as backup:
        progress_bytes = []
        inline_report = tier_archive.copy(source)
        assert source.copy(backup, lambda report: progress_bytes.append(report.bytes), runner=runner) == inline_report
        assert progress_bytes[-1] == max(progress_bytes) == inline_report.bytes
        assert dump_rows(backup) == dump_rows(tier_archive)
        key = list(backup.segments())[-1].key
        backup._open_catalog()._store.put("segments", key.encode(), {"data:video": b"corrupt"})
        findings = list(backup.verify(runner=runner))
        assert findings == list(backup.verify())
        assert [finding.subject for finding in findings if not finding.ok] == [key]


def test_cluster_runner_rejects_a_directory_before_the_target_is_created(tier_archive, tmp_path):
    with pytest.raises(InputError, match="local directory"), Archive(tmp_path / "backup") as backup:
        tier_archive.copy(backup, runner="hadoop")
    assert not (tmp_path / "backup").exists()


@pytest.mark.parametrize("small, large", [((4, 2), (40, 2)), ((1, 8), (1, 80))], ids=["many short", "one long"])
def test_store_calls_do_not_grow_with_the_segments(small, large, tmp_path, monkeypatch):
    call_counts = Counter()

    def count_calls(name, recording_count, segment_count):
        with Archive(tmp_path / name) as archive, Archive(tmp_path / f"{name}-backup") as backup:
            add_recordings(archive, recording_count, segment_count)
            call_counts.clear()
            assert archive.copy(backup).copied == recording_count and not list_failed_findings(backup)
            return call_counts["calls"]

    for method_name in ("put_all", "get_all", "scan", "delete_all", "compare_and_set_all"):

        def count_and_call(*arguments, method=getattr(EmbeddedStore, method_name), **options):  # noqa: B008
            # A swap reads its cell through `get_all`, within its transaction.
            call_counts["calls"] += not arguments[0]._db.in_transaction
            return method(*arguments, **options)

        monkeypatch.setattr(EmbeddedStore, method_name, count_and_call)
    assert count_calls("large", *large) <= count_calls("small", *small) + 10


def test_batch_that_crashes_at_any_write_is_consistent_and_completes(archive, tmp_path):
    add_recordings(archive, 3)
    expected_rows = dump_rows(archive)
    for write_number in count(1):
        with crash_at_write(write_number) as result, Archive(tmp_path / str(write_number)) as backup:
            archive.copy(backup)
        with Archive(tmp_path / str(write_number)) as backup:
            assert not list_failed_findings(backup)
            assert not archive.copy(backup).problems and dump_rows(backup) == expected_rows
            assert backup.stats() == archive.stats()
        if not result.crashed:
            assert write_number > 10
            break


def test_findings_do_not_depend_on_the_batches(archive, monkeypatch):
    # The recordings overlap, so that each one's segments lie in the ranges of later ones.
    add_recordings(archive, 5, 4, spacing_seconds=15)
    rows = {(row.recording.start_us, row.offset_us): row for row in (segment.row for segment in archive.segments())}
    ordered_rows, store = [row for _, row in sorted(rows.items())], archive._open_catalog()._store
    store.put("segments", ordered_rows[3].key, {"property:row": b"{}"})
    store.delete("recordings", ordered_rows[4].recording.key)
    store.delete("segments", ordered_rows[11].key)
    expected_subjects = [ordered_rows[3].key, *(row.key for row in ordered_rows[4:8])]
    expected_subjects += [ordered_rows[index].recording.key for index in (3, 11)]
    for batch_size in (256, 1):
        monkeypatch.setattr(recording_jobs, "_MAX_BATCH_RECORDINGS", batch_size)
        monkeypatch.setattr(recording_jobs, "_MAX_JOB_BATCHES", 3)
        assert sorted(finding.subject.encode() for finding in list_failed_findings(archive)) == sorted(
            expected_subjects
        )


def test_store_failure_in_a_task_is_raised_with_its_message(tier_archive, tmp_path, monkeypatch):
    def refuse_video(_, incoming_bytes):
        raise StoreError("backup: its disk is full")

    monkeypatch.setattr(EmbeddedStore, "_require_free_space", refuse_video)
    with Archive(tmp_path / "backup") as backup:
        with pytest.raises(StoreError, match=r"^backup: its disk is full$"):
            tier_archive.copy(backup)
        assert not list(backup.segments())


def test_offline_tier_is_neither_success_nor_corruption(tier_archive, tmp_path):
    archive, tier = tier_archive, tmp_path / "tier"
    moved_count = move_video(archive, tier, "CAM", "2026-01-01T00:00:10").segments
    local_count = len(list(archive.segments())) - moved_count
    with Archive(tmp_path / "backup") as backup:
        with take_offline(tier):
            findings = list(archive.verify())
            (offline,) = [finding for finding in findings if not finding.ok]
            assert (offline.subject, offline.offline) == (str(tier), True)
            assert offline.message.startswith(f"{moved_count} segment")
            assert any(finding.message.startswith(f"{local_count} segment") for finding in findings if finding.ok)
            report = archive.copy(backup, mirror=True)
            assert report.copied == 1 and [problem.split(": ")[:2] for problem in report.problems] == [
                [str(tier), "1 recording was not copied"]
            ]
            assert len(list(backup.segments())) == local_count and not list_failed_findings(backup)
        assert (archive.copy(backup).copied, list(backup.segments())) == (1, list(archive.segments()))
        with take_offline(tier):
            assert not archive.copy(backup, mirror=True).problems and not list_failed_findings(backup)
