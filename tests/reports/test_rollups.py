"""Rollups equal a full scan after any sequence of operations."""

import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from row_fixtures import (
    DAY,
    HOUR,
    ORIGIN_US,
    add_recording,
    compute_expected_durations,
    compute_expected_stats,
    offset_to_datetime,
    stage_recording,
)
from seareel import Archive, DamageError, Options
from seareel.catalog.rollups.builder import RollupBuilder
from seareel.catalog.segments import SegmentTable
from seareel.catalog.version_writer import VersionWriter
from seareel.core import timestamps
from seareel.orm.stores.embedded import EmbeddedStore

# Times near the day and month boundaries of the rollups.
boundary_times = st.builds(
    lambda edge, offset_seconds: edge + offset_seconds,
    st.sampled_from([0, HOUR, DAY, -DAY, 40 * DAY]),
    st.sampled_from([0, -1.5, -1, -0.25, 0.25, 1, 1.5, 2, -7, 7, -60, 1234.567]),
)
segment_specs = st.tuples(
    st.sampled_from(["dense", "dense", "dense", "sparse", "control", "trial", "dark", "undecodable", "gap"]),
    st.sampled_from([0.25, 0.5, 1, 1, 6, 60, HOUR, DAY + 1]),
    st.sampled_from([0.5, 1.5, 3.0]),
)
ranges = st.lists(boundary_times, min_size=2, max_size=2, unique=True).map(sorted)
additions = st.tuples(
    st.just("add"), boundary_times, st.lists(segment_specs, min_size=1, max_size=5), st.sampled_from("ab")
)
operations = st.one_of(
    additions,
    additions,
    st.tuples(st.sampled_from(["delete", "shrink"]), ranges),
    st.tuples(st.sampled_from(["revoke", "read", "refresh"])),
)


def list_deleted_rows(archive, earlier_rows):
    """Return those of `earlier_rows` whose version is still committed, and which are no longer visible."""
    manifests = archive._open_catalog().recordings.read_manifests(row.recording for row in earlier_rows)
    versions = {ref: manifest.committed.version for ref, manifest in manifests.items() if manifest.committed}
    visible_keys = {segment.row.key for segment in archive.segments("CAM")}
    return [row for row in earlier_rows if versions.get(row.recording) == row.version and row.key not in visible_keys]


def assert_rollups_match_scan(archive, start=-2 * DAY, end=50 * DAY, bins=50, earlier_rows=()):
    deleted_rows = list_deleted_rows(archive, earlier_rows)
    review, first, last = archive.review, offset_to_datetime(start), offset_to_datetime(end)
    for span in ((None, None), (first, last), (first, None), (None, last)):
        expected_stats = compute_expected_stats(archive, *span, deleted_rows)
        assert [astuple(entry) for entry in review.overview("CAM", *span)] == expected_stats
    rows, events = [segment.row for segment in archive.segments("CAM")], list(archive.events("CAM"))
    recorded_rows = rows + deleted_rows
    times_us = [time_us for row in recorded_rows for time_us in (row.start_us, row.end_us)]
    assert review.extent("CAM") == ((min(times_us), max(times_us)) if times_us else None)

    def measure_states(start_us, end_us):
        *stored_us, without_video_us = compute_expected_durations(rows, start_us, end_us)
        unrecorded_us = compute_expected_durations(recorded_rows, start_us, end_us)[-1]
        states = ("dense", "sparse", "blind", "unrecorded", "deleted")
        return dict(zip(states, (*stored_us, unrecorded_us, without_video_us - unrecorded_us), strict=True))

    timeline = review.timeline("CAM", first, last, bins)
    assert timeline.start_us <= timestamps.to_us(first) < timestamps.to_us(last) <= timeline.end_us
    assert len(timeline.bins) == (timeline.end_us - timeline.start_us) / timeline.bin_us <= bins + 1
    for entry in timeline.bins:
        span = entry.start_us, entry.start_us + timeline.bin_us
        expected_us = measure_states(*span)
        assert {state: getattr(entry, f"{state}_us") for state in expected_us} == expected_us
        assert entry.events == sum(span[0] <= e.start_us < span[1] for e in events)
    if timeline.stretches:
        assert [timeline.start_us, *(s.end_us for s in timeline.stretches)] == [
            *(s.start_us for s in timeline.stretches),
            timeline.end_us,
        ]
        assert all(a.state != b.state for a, b in itertools.pairwise(timeline.stretches))
        for entry in timeline.stretches:
            assert measure_states(entry.start_us, entry.end_us)[entry.state] == entry.end_us - entry.start_us > 0

    def summarize_events(event_list):
        return [(entry.start_us, entry.end_us, entry.score, entry.reason) for entry in event_list if entry]

    assert summarize_events(review.events("CAM")) == summarize_events(events)
    assert summarize_events(review.events("CAM", first, last)) == summarize_events(
        e for e in events if e.end > first and e.start < last
    )
    assert summarize_events(review.events("CAM", after=first)) == summarize_events(e for e in events if e.start > first)
    assert (
        summarize_events([review.next_event("CAM", first)])
        == summarize_events(e for e in events if e.start > first)[:1]
    )
    assert (
        summarize_events([review.previous_event("CAM", last)])
        == summarize_events(e for e in events if e.start < last)[-1:]
    )
    assert summarize_events([review.event_at("CAM", first)]) == summarize_events(
        e for e in events if e.start <= first < e.end
    )


def apply_operations(archive, operation_log, earlier_rows):
    """Apply the operations, and add to the list `earlier_rows` the rows that are visible before each deletion."""
    last_recording = add_recording(archive, -3 * DAY, [("sparse", 5)])
    for name, *arguments in operation_log:
        if name == "add":
            last_recording = add_recording(archive, arguments[0], arguments[1], name=arguments[2])
        elif name in ("delete", "shrink"):
            earlier_rows += [segment.row for segment in archive.segments("CAM") if name == "delete"]
            getattr(archive, name)("CAM", *map(offset_to_datetime, arguments[0]))
        elif name == "revoke":
            archive._open_catalog().delete_stale_rows(
                archive._open_catalog().recordings.revoke_versions(last_recording.ref)
            )
        elif name == "read":
            archive.review.overview()
        else:
            archive.review.refresh_rollups()


@settings(max_examples=120)
@given(st.lists(operations, max_size=10), ranges, st.sampled_from([1, 7, 60]))
def test_rollups_match_scan_after_random_operations(history, span, bins):
    with tempfile.TemporaryDirectory() as directory, Archive(directory) as archive:
        apply_operations(archive, history, earlier_rows := [])
        assert_rollups_match_scan(archive, *span, bins, earlier_rows)


SAMPLE_OPERATIONS = [
    ("add", -7, [("dense", 6), ("trial", 6), ("dense", 1)], "a"),
    ("read",),
    ("add", 7, [("dense", 6), ("control", 6), ("dark", DAY + 1)], "a"),
    ("refresh",),
    ("add", -7, [("sparse", 1), ("dense", 1), ("trial", 60)], "a"),
    ("read",),
    ("shrink", [-60, 60]),
    ("read",),
    ("delete", [7, 13]),
    ("refresh",),
    ("revoke",),
    ("read",),
]


def test_rollups_match_scan_on_hbase(hbase_url):
    with Archive(hbase_url) as archive:
        apply_operations(archive, SAMPLE_OPERATIONS[:-2], earlier_rows := [])
        assert_rollups_match_scan(archive, earlier_rows=earlier_rows)
        assert_rollups_match_scan(archive, -60, 60, earlier_rows=earlier_rows)
        assert not list_intent_records(archive)


class KilledError(BaseException):
    pass


def test_rollups_match_scan_after_crash_at_any_write(tmp_path, monkeypatch):
    remaining_writes = [0]
    for name in ("put_all", "delete_all", "compare_and_set_all"):

        def write_or_crash(*arguments, write=vars(EmbeddedStore)[name]):  # noqa: B008
            remaining_writes[0] -= 1
            if remaining_writes[0] == 0:
                raise KilledError
            return write(*arguments)

        monkeypatch.setattr(EmbeddedStore, name, write_or_crash)
    for write in itertools.count(6):
        with Archive(tmp_path / str(write)) as archive, suppress(KilledError):
            remaining_writes[0] = write
            apply_operations(archive, SAMPLE_OPERATIONS, earlier_rows := [])
            break
        with Archive(tmp_path / str(write)) as archive:
            expected_stats = compute_expected_stats(archive, deleted_rows=list_deleted_rows(archive, earlier_rows))
            assert [astuple(stats) for stats in archive.review.overview()] == expected_stats
            assert len(archive.review.events("CAM")) == len(list(archive.events()))
    assert write > 60


def list_intent_records(archive):
    return list(archive._open_catalog()._store.scan("archive", b"changes/", b"changes0", ["property"]))


def test_refresh_between_intent_record_and_commit_does_not_lose_commit(archive, monkeypatch):
    add_recording(archive, 0, [("sparse", 10)])
    recording, store = stage_recording(archive, 10, [("dense", 10)]), archive._open_catalog()._store
    write = store.compare_and_set

    def refresh_then_write(table, *arguments):
        if table == "recordings":
            with Archive(archive.location) as other:
                other.review.refresh_rollups(rebuild=True)
                assert other.review.overview()[0].events == 0
        return write(table, *arguments)

    monkeypatch.setattr(store, "compare_and_set", refresh_then_write)
    VersionWriter(archive._open_catalog()).commit_version(recording)
    assert archive.review.overview()[0].events == 1
    assert not list_intent_records(archive)


def test_stale_rollup_does_not_overwrite_newer_one(archive, monkeypatch):
    add_recording(archive, 0, [("sparse", 10)])
    archive.review.refresh_rollups()
    add_recording(archive, 20, [("sparse", 10)])
    period = RollupBuilder.summarize_period

    def build_stale_period(*arguments):
        stale = period(*arguments)
        monkeypatch.undo()
        with Archive(archive.location) as other:
            add_recording(other, 10, [("dense", 10)])
            add_recording(other, DAY + 10, [("dense", 10)])
            other.review.refresh_rollups()
        return stale

    monkeypatch.setattr(RollupBuilder, "summarize_period", build_stale_period)
    archive.review.refresh_rollups()
    assert not list_intent_records(archive)
    assert_rollups_match_scan(archive, 0, 60)


@pytest.mark.parametrize("store", ["embedded", "hbase"])
def test_rollups_are_correct_under_concurrent_reads_and_writes(archive, store, request):
    location = archive.location if store == "embedded" else request.getfixturevalue("hbase_url")

    def write_and_read(first):
        with Archive(location) as thread_archive:
            for start in range(first, 24, 4):
                add_recording(thread_archive, 10 * start - 120, [("dense", 3), ("sparse", 7)])
                timeline = thread_archive.review.timeline("CAM", offset_to_datetime(-300), offset_to_datetime(300), 20)
                assert sum(time_bin.events for time_bin in timeline.bins) > start // 4
                assert min(min(astuple(time_bin)) for time_bin in timeline.bins) >= 0

    with ThreadPoolExecutor(4) as pool, Archive(location) as final_archive:
        list(pool.map(write_and_read, range(4)))
        assert final_archive.review.overview()[0].events == 24
        assert_rollups_match_scan(final_archive, -300, 300)


def delete_rollups(archive):
    store = archive._open_catalog()._store
    store.delete_all("archive", [key for key, _ in store.scan("archive", b"b", None, ["property"])])


def test_missing_rollups_are_built_once(archive, monkeypatch):
    apply_operations(archive, SAMPLE_OPERATIONS[:5], [])
    delete_rollups(archive)
    add_recording(archive, 9 * DAY, [("dense", 5)])
    assert_rollups_match_scan(archive)
    expected = archive.review.overview(), archive.review.timeline("CAM", offset_to_datetime(-9), offset_to_datetime(9))
    monkeypatch.delattr(SegmentTable, "scan_rows")
    assert (
        archive.review.overview(),
        archive.review.timeline("CAM", offset_to_datetime(-9), offset_to_datetime(9)),
    ) == expected


def test_read_only_archive_aggregates_in_memory_and_sees_new_writes(archive, monkeypatch):
    apply_operations(archive, SAMPLE_OPERATIONS[:3], [])
    with Archive(archive.location) as reader:
        reader._open_catalog()._store._db.execute("PRAGMA query_only = ON")
        assert_rollups_match_scan(reader)
        assert list_intent_records(archive)
        with monkeypatch.context() as patch:
            patch.delattr(SegmentTable, "scan_rows")
            assert reader.review.overview()[0].events == 2
        for start in (100, 200):
            add_recording(archive, start, [("dense", 5)])
            assert_rollups_match_scan(reader)
            add_recording(archive, start + 50, [("dense", 5)])
            archive.review.refresh_rollups()
            assert_rollups_match_scan(reader)


@pytest.mark.parametrize("kind", [b"days/", b"hours/", b"ledgers/", b"changes/"])
def test_corrupt_rollups_are_rebuilt(archive, kind):
    apply_operations(archive, SAMPLE_OPERATIONS[: 3 if kind == b"changes/" else 4], [])
    store = archive._open_catalog()._store
    for key, row in list(store.scan("archive", kind, kind + b"~", ["property"])):
        store.put("archive", key, {column: cell[:-1] + bytes([cell[-1] ^ 1]) for column, cell in row.items()})
    assert_rollups_match_scan(archive, -60, 60)
    assert not list_intent_records(archive)


def test_corrupt_segment_raises_instead_of_reading_as_unrecorded_time(archive):
    add_recording(archive, 0, [("dense", 10)])
    (segment,) = archive.segments()
    archive._open_catalog()._store.put("segments", segment.row.key, {"property:crc": b"0"})
    archive.review.refresh_rollups()
    with pytest.raises(DamageError, match="verify"):
        archive.review.timeline("CAM", offset_to_datetime(0), offset_to_datetime(60))


def test_rollups_stay_correct_after_copy_and_repair(archive, clip, tmp_path):
    archive.ingest(clip, options=Options(keep_all=True))
    with Archive(tmp_path / "copy") as copy:
        for change in (lambda: None, archive.shrink, lambda: archive.delete("CAM", None, "2026-01-01T00:00:13")):
            earlier_rows = [segment.row for segment in archive.segments()]
            change()
            archive.copy(copy, mirror=True)
            expected_stats = compute_expected_stats(archive, deleted_rows=list_deleted_rows(archive, earlier_rows))
            assert [astuple(stats) for stats in copy.review.overview()] == expected_stats
        expected = archive.review.overview()
        archive._open_catalog()._store.delete("segments", list(archive.segments())[-1].row.key)
        archive.review.refresh_rollups(rebuild=True)
        assert archive.review.overview() != expected
        archive.mend(copy)
        assert archive.review.overview() == expected


def test_activity_is_none_without_usable_footage(archive):
    add_recording(archive, 0, [("dense", 900), ("sparse", 900), ("dark", 1800 + HOUR), ("gap", HOUR), ("sparse", HOUR)])
    add_recording(archive, 0, [("sparse", 1800)], name="overlapping")
    add_recording(archive, 2 * DAY, [("sparse", 1800)])
    activity = archive.review.activity("CAM")
    assert [(day.name, day.active_share) for day in activity.days] == [
        ("2026-02-01", 900 / 5400),
        ("2026-02-02", None),
        ("2026-02-03", 0),
    ]
    assert [(hour.active_share, hour.events_per_hour) for hour in activity.hours[:4]] == [
        (0.25, 1),
        (None, None),
        (None, None),
        (0, 0),
    ]
    assert activity.hours[1].blind_us == HOUR * timestamps.US_PER_SECOND


def test_activity_uses_local_time(archive):
    add_recording(archive, 0, [("dense", HOUR)])
    hours = archive.review.activity("CAM", timezone="Asia/Kolkata").hours
    assert {hour.name: hour.dense_us for hour in hours if hour.dense_us} == {"05": 1800e6, "06": 1800e6}
    days = archive.review.activity("CAM", "2026-03-28T23:00Z", "2026-03-30T22:00Z", timezone="Europe/Oslo").days
    assert [(day.name, day.unrecorded_us / 3600e6) for day in days] == [("2026-03-29", 23), ("2026-03-30", 24)]


def test_timeline_supports_ranges_from_millisecond_to_centuries(archive):
    add_recording(archive, 0, [("dense", 10)])
    long_timeline = archive.review.timeline("CAM", "1901-01-01", "2199-01-01", 4000)
    assert sum(time_bin.dense_us for time_bin in long_timeline.bins) == 10 * timestamps.US_PER_SECOND
    assert long_timeline.stretches is None
    (single_bin,) = archive.review.timeline("CAM", offset_to_datetime(1), offset_to_datetime(1.001)).bins
    assert astuple(single_bin) == (ORIGIN_US + timestamps.US_PER_SECOND, 1000, 0, 0, 0, 0, 0)
