"""`Archive.reanalyse` reduces empty dense footage without its sources, and never an animal or labelled footage."""

import math
import shutil

import cv2
import pytest

from clips import (
    X264,
    dump_rows,
    get_dense_fraction,
    get_dense_seconds,
    list_failed_findings,
    make_clip,
    read_stored_packets,
)
from crash_injection import crash_at_each_write
from seareel import Archive, CameraSettings, Options
from seareel.core.timestamps import to_datetime
from seareel.ingest import model_assignment
from seareel.ingest.model_assignment import ModelAssigner
from seareel.ingest.reanalysis import writer
from seareel.ingest.segmentation import is_control_time
from seareel.live.grace import end_expired_grace_periods
from seareel.live.status import get_current_time_us
from seareel.video.synthetic_scene import SyntheticAnimal
from watch_fixtures import make_burst_script, record_camera

SIZE = (160, 90)
FISH = [SyntheticAnimal(8, 10)]
RESTING_ANIMAL = [SyntheticAnimal(-1, 999, is_stationary=True)]
EMPTY_TIME = "2026-01-01T00:00:17Z"
ONE_SECOND_GOP = X264 | {"x264-params": "keyint=5:scenecut=0"}
OPEN_GOP = {"preset": "veryfast", "crf": "20", "x264-params": "keyint=9:scenecut=0:bframes=2:b-adapt=0:open-gop=1"}


def make_hourly_clip(directory, hour, seconds, animals=(), suffix="mp4", **options):
    path = directory / f"CAM_20260101T{hour:02}0000Z.{suffix}"
    return make_clip(path, seconds, animals, size=SIZE, flakes=0, **options)


def ingest_unmodelled(archive, paths, **options):
    """Ingest `paths` as if there were too little footage for a model, so that all of it is dense."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelAssigner, "assign_models", lambda *_: ())
        assert not archive.ingest(paths, **options).problems


def list_dense_spans(archive):
    return [(segment.start.hour, segment.offset, segment.seconds) for segment in archive.segments(kind="dense")]


def list_event_spans(archive):
    return [(event.start, event.seconds) for event in archive.events()]


def read_dense_packets(archive):
    return [read_stored_packets(archive, archive.segments(kind="dense"), kind) for kind in ("video", "audio")]


def list_sighting_times(archive):
    """Return the times of the stored sightings of the fish, which is in view within the first 40 s."""
    segments, table = archive.segments(end="2026-01-01T00:00:40Z", kind="dense"), archive._open_catalog().segments
    return [sighting.time_us for segment in segments for sighting in table.read_features(segment.row)["sightings"]]


def list_contents(archive):
    return [(segment.row.start_us, segment.row.dense, segment.row.payloads) for segment in archive.segments()]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return make_hourly_clip(tmp_path_factory.mktemp("source"), 0, 20, FISH, rate=5, options=ONE_SECOND_GOP, audio="aac")


@pytest.fixture(scope="module")
def template_directory(source, tmp_path_factory):
    with Archive(tmp_path_factory.mktemp("template") / "archive") as template:
        ingest_unmodelled(template, source)
        return template.location


@pytest.fixture
def dense_archive(template_directory, archive):
    """Return an archive of one dense segment of 20 s, with a fish from 8 to 10 s."""
    shutil.copytree(template_directory, archive.location)
    return archive


@pytest.mark.parametrize(
    "encoding",
    [
        {"options": X264, "audio": "aac"},
        {"options": OPEN_GOP, "suffix": "ts", "audio": "aac", "shift": 7},
        {"codec": "mjpeg", "options": {}, "pix_fmt": "yuvj420p", "suffix": "mkv"},
    ],
    ids=["closed-gop", "open-gop", "intra-only"],
)
def test_result_matches_ingest_with_model(archive, tmp_path, encoding):
    path = make_hourly_clip(tmp_path / "in", 0, 64, [SyntheticAnimal(29, 32)], rate=5, **encoding)
    ingest_unmodelled(archive, path)
    assert len(list(archive.segments())) == 2
    report = archive.reanalyse()
    with Archive(tmp_path / "batch") as batch:
        batch.ingest(path)
        assert list(archive.events()) and list_event_spans(archive) == list_event_spans(batch)
        assert read_dense_packets(archive) == read_dense_packets(batch)
        assert list_sighting_times(archive) == list_sighting_times(batch) != []
    assert not report.problems and report.bytes > 0 and get_dense_fraction(archive, 29, 32) == 1
    assert not list_failed_findings(archive) and not list_failed_findings(archive, path)
    assert archive.ingest(path).skipped == 1


def test_separate_short_clips_are_reduced_without_sources(archive, tmp_path):
    for hour, seconds in enumerate((7, 7, 2)):
        archive.ingest(make_hourly_clip(tmp_path / "in", hour, seconds, [SyntheticAnimal(13, 14)], first=10 * hour))
        if hour == 1:
            assert not archive.reanalyse().analysed_seconds
    shutil.rmtree(tmp_path / "in")
    assert get_dense_seconds(archive) == 14
    assert archive.reanalyse("CAM", end="2026-01-01T00:30Z", dry_run=True).analysed_seconds == 7
    assert not archive.reanalyse().problems
    ((hour, offset, seconds),) = list_dense_spans(archive)
    assert hour == 1 and offset < 3 and 4 <= offset + seconds < 7


def test_clutter_is_learnt_from_timelapse_of_reduced_recording(archive, tmp_path):
    def draw_weed(image, time):
        return cv2.line(image.copy(), (30, 90), (30 + round(12 * math.sin(2 * time)), 45), (40, 90, 50), 3)

    assert not archive.ingest(make_hourly_clip(tmp_path, 0, 60, rate=5, effect=draw_weed)).problems
    assert get_dense_seconds(archive) < 10
    path = tmp_path / "CAM_20260101T000100Z.mp4"
    make_clip(path, 12, [SyntheticAnimal(68, 70)], size=SIZE, flakes=0, rate=5, first=60, effect=draw_weed)
    ingest_unmodelled(archive, path)
    assert archive.reanalyse().seconds >= 4
    assert not list(archive.segments(start="2026-01-01T00:01:08Z", end="2026-01-01T00:01:10Z", kind="sparse"))
    assert not list_failed_findings(archive)


def test_command_previews_and_asks_first(dense_archive, run_seareel):
    rows = dump_rows(dense_archive)
    refused = run_seareel("shrink", "--reanalyse", input="n\n", status=1)
    assert "Reducing it would free" in refused.stdout and dump_rows(dense_archive) == rows
    bytes_before = sum(segment.bytes for segment in dense_archive.segments())
    preview = dense_archive.reanalyse(dry_run=True)
    assert "Freed" in run_seareel("shrink", "--reanalyse", "--yes").stdout
    assert bytes_before - sum(segment.bytes for segment in dense_archive.segments()) == preview.bytes > 0
    assert dense_archive.stats()[0].dense_seconds == get_dense_seconds(dense_archive) == 20 - preview.seconds


def test_ingest_recommends_reanalysis_only_for_piecemeal_footage(archive, tmp_path):
    paths = [make_hourly_clip(tmp_path / "in", hour, seconds, rate=2) for hour, seconds in enumerate((45, 15, 15))]
    ingest_unmodelled(archive, paths[0])
    assert archive.ingest(paths[1]).reanalysable_seconds == {"CAM": 45}
    assert archive.reanalyse().seconds
    assert not archive.ingest(paths[2]).reanalysable_seconds


@pytest.mark.parametrize("hours", [(0, 1, 2), (2, 1, 0)], ids=["animal-arrives", "animal-leaves"])
def test_resting_animal_stays_dense(archive, tmp_path, hours):
    archive.ingest(make_hourly_clip(tmp_path, hours[0], 16, rate=4))
    for hour in hours[1:]:
        archive.ingest(make_hourly_clip(tmp_path, hour, 45, RESTING_ANIMAL, rate=4))
    for time_range in ({"start": "2026-01-01T01:00Z", "end": "2026-01-01T01:01Z"}, {}):
        assert not archive.reanalyse(**time_range).problems
        assert get_dense_seconds(archive) == 90


def test_model_with_resting_animal_clears_nothing(archive, tmp_path):
    # The settings change and the patch withhold the empty footage, so that the new model contains the animal.
    archive.ingest(make_hourly_clip(tmp_path, 0, 16, rate=4))
    archive.ingest(make_hourly_clip(tmp_path, 1, 20, RESTING_ANIMAL, rate=4))
    archive.set_camera("CAM", CameraSettings(depth_m=5), since="2026-01-01T00:30Z")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelAssigner, "_load_nearest_model", lambda *_: None)
        assert not archive.reanalyse().problems
    assert list_dense_spans(archive) == [(1, 0, 20)]


def test_other_view_stays_dense(archive, tmp_path):
    archive.ingest(make_hourly_clip(tmp_path, 0, 18, rate=4))
    archive.ingest(make_hourly_clip(tmp_path, 1, 13, RESTING_ANIMAL, rate=4, seed=5))
    assert list_dense_spans(archive) == [(1, 0, 13)]
    assert not archive.reanalyse().problems
    assert list_dense_spans(archive) == [(1, 0, 13)]


def test_partly_reduced_window_is_not_classified_again(dense_archive):
    dense_archive.reanalyse()
    rows = dump_rows(dense_archive)
    assert not dense_archive.reanalyse().analysed_seconds and dump_rows(dense_archive) == rows


def test_mask_set_after_ingest_does_not_apply(dense_archive):
    dense_archive.set_camera("CAM", CameraSettings(masks=(((0, 0.2), (1, 0.2), (1, 0.7), (0, 0.7)),)))
    assert dense_archive.reanalyse().seconds and get_dense_seconds(dense_archive) >= 2


def test_mask_of_ingest_applies(archive, source):
    archive.set_camera("CAM", CameraSettings(masks=(((0, 0.2), (1, 0.2), (1, 0.7), (0, 0.7)),)))
    ingest_unmodelled(archive, source)
    assert archive.reanalyse().seconds == 20


def test_keep_all_stays_intact_until_shrink(archive, source):
    ingest_unmodelled(archive, source, options=Options(keep_all=True))
    report = archive.reanalyse()
    assert report.seconds and all(segment.intact for segment in archive.segments())
    assert not list_failed_findings(archive, source)
    assert archive.shrink().bytes == report.held_bytes > 0


def test_stream_stays_intact_until_grace_period_ends(archive, tmp_path):
    record_camera(archive, make_burst_script(make_hourly_clip(tmp_path, 1, 10, suffix="ts")))
    ingest_unmodelled(archive, make_hourly_clip(tmp_path, 0, 10))
    assert archive.reanalyse(start="2026-01-01T00:30Z").held_bytes
    assert archive.shrink().graced and all(segment.intact for segment in archive.segments())
    end_expired_grace_periods(archive._open_catalog(), get_current_time_us() + 8 * 86400 * 10**6)
    assert not all(segment.intact for segment in archive.segments()) and not list_failed_findings(archive)


def test_gop_with_missing_frames_stays_dense(archive, tmp_path):
    times = [index / 5 for index in range(100) if not 53 <= index < 58]
    ingest_unmodelled(archive, make_hourly_clip(tmp_path, 0, 20, times=times))
    assert archive.reanalyse().seconds and get_dense_fraction(archive, 10.6, 11.6) == 1


def test_control_stays_intact(archive, source):
    control_us = next(time_us for time_us in range(10**15, 2 * 10**15, 10**7) if is_control_time("CAM", time_us))
    ingest_unmodelled(archive, source, start=to_datetime(control_us))
    archive.reanalyse()
    first = next(archive.segments())
    assert (first.kind, first.row.held, first.intact) == ("sparse", "control", True)


def test_margin_of_adjacent_recording_stays_dense(archive, source, tmp_path):
    ingest_unmodelled(archive, source)
    archive.ingest(make_clip(tmp_path / "CAM_20260101T000020Z.mp4", 3, [SyntheticAnimal(-1, 2)], size=SIZE, flakes=0))
    archive.reanalyse()
    assert next(archive.segments("CAM", "2026-01-01T00:00:19.5Z")).kind == "dense"
    assert next(archive.segments("CAM", "2026-01-01T00:00:14Z")).kind == "sparse"


def test_deleted_range_stays_deleted(archive, tmp_path):
    path = make_hourly_clip(tmp_path / "in", 0, 140, rate=2, options=OPEN_GOP)
    ingest_unmodelled(archive, path)
    first, second, third = archive.segments()
    assert archive.delete("CAM", end=first.end).segments == 1
    # The second segment shares a window with the deleted one, and borrows packets from it.
    report = archive.reanalyse()
    assert report.analysed_seconds == third.seconds and report.bytes > 0
    archive.ingest(path)
    assert next(archive.segments()).row.payloads == second.row.payloads and not list_failed_findings(archive)


def test_labelled_segment_is_skipped(dense_archive):
    dense_archive.labels.add("CAM", EMPTY_TIME, name="sea pen")
    report = dense_archive.reanalyse()
    assert (report.labelled, report.seconds, get_dense_seconds(dense_archive)) == (1, 0, 20)


@pytest.mark.parametrize("operation", ["label", "delete"])
def test_change_during_write_is_respected(dense_archive, monkeypatch, operation):
    def write_and_change(packet_index, plans, version_writer, write=writer.write_segments):
        if version_writer and operation == "label":
            dense_archive.labels.add("CAM", EMPTY_TIME, name="sea pen")
        elif version_writer:
            dense_archive.delete("CAM")
        return write(packet_index, plans, version_writer)

    monkeypatch.setattr(writer, "write_segments", write_and_change)
    (problem,) = dense_archive.reanalyse().problems
    assert "meanwhile" in problem.message
    expected_count = int(operation == "label")
    assert list_dense_spans(dense_archive) == [(0, 0, 20)] * expected_count
    assert sum(table == "segments" for table, _ in dump_rows(dense_archive)) == expected_count


def test_corrupt_recording_is_reported_and_unchanged(dense_archive):
    (segment,) = dense_archive.segments()
    dense_archive._open_catalog().segments.put_chunk(segment.row, "video", 0, b"corrupt")
    rows = dump_rows(dense_archive)
    (problem,) = dense_archive.reanalyse().problems
    assert "checksum" in problem.message and dump_rows(dense_archive) == rows


def test_crash_at_any_write_loses_nothing(dense_archive, template_directory, tmp_path, monkeypatch):
    # Learning is deterministic, writes nothing to the store, and would take most of this test's time.
    models = []

    def learn_once(*arguments, learn=model_assignment.learn_camera_models):
        models[:] = models or [learn(*arguments)]
        return models[0]

    monkeypatch.setattr(model_assignment, "learn_camera_models", learn_once)
    before = list_contents(dense_archive)
    dense_archive.reanalyse()
    after = list_contents(dense_archive)
    for crashed in crash_at_each_write(template_directory, tmp_path, lambda archive: archive.reanalyse()):
        assert list_contents(crashed) in (before, after)
        assert not crashed.reanalyse().problems and list_contents(crashed) == after
        assert sum(table == "segments" for table, _ in dump_rows(crashed)) == len(after)
        assert not list_failed_findings(crashed)


def test_backup_keeps_and_restores_intact_footage(dense_archive, source, tmp_path):
    before = list_contents(dense_archive)
    with Archive(tmp_path / "backup") as backup, Archive(tmp_path / "mirror") as mirror:
        dense_archive.copy(backup)
        dense_archive.copy(mirror)
        dense_archive.reanalyse()
        report = dense_archive.copy(backup)
        assert report.kept_bytes and not report.problems and not report.supplements
        assert list_contents(backup) == before and not list_failed_findings(backup, source)
        dense_archive.copy(mirror, mirror=True)
        assert list_contents(mirror) == list_contents(dense_archive) and not list_failed_findings(mirror)
        assert not dense_archive.restore(backup).problems
    assert list_contents(dense_archive) == before and not list_failed_findings(dense_archive, source)


def test_ingest_repairs_reanalysed_recording(dense_archive, source):
    dense_archive.reanalyse()
    expected = list_contents(dense_archive)
    dense_archive._open_catalog().segments.put_chunk(next(dense_archive.segments(kind="dense")).row, "video", 0, b"x")
    assert list_failed_findings(dense_archive)
    assert dense_archive.ingest(source).archived == 1
    assert list_contents(dense_archive) == expected and not list_failed_findings(dense_archive, source)
