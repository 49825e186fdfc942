"""Automatic counts: passages, effort, names, intervals and hourly totals."""

import csv
import io
import json
from math import comb

import numpy as np
import pytest

from row_fixtures import HOUR, add_recording, offset_to_datetime
from seareel import CameraSettings, InputError
from seareel.catalog.tracks.prediction import Prediction
from seareel.core.image.trajectory import BoxSample
from seareel.reports.confidence_interval import compute_population_interval
from seareel.reports.counts.estimates import CountedTrack, estimate_count
from seareel.reports.counts.observations import TrackObserver
from seareel.reports.counts.passages import find_passages
from track_fixtures import add_tracks, make_piece

LINE = ((0.5, 0), (0.5, 1))


def make_fish(start_seconds, end_seconds, row=0.5, *, leftward=False, **fields):
    ends = [(0.1, row), (0.9, row)]
    return make_piece(start_seconds, end_seconds, *(ends[::-1] if leftward else ends), **fields)


def add_footage(archive, start_seconds, parts, pieces, name=""):
    add_tracks(archive, add_recording(archive, start_seconds, parts, name=name), pieces)


def list_rows(archive, name="(any)", **options):
    return [row for row in archive.counts.estimate(**options) if row.name == name]


def list_ids(archive):
    return [track.id for track in archive.tracks.list()]


def predict(archive, name_by_id, created_us=1):
    predictions = {track_id: Prediction(name, 0.9, "model", created_us) for track_id, name in name_by_id.items()}
    archive._open_catalog().tracks.write_predictions(predictions)


def export_reviewed(archive):
    archive.exchange.counts(file := io.StringIO())
    return {row["name"]: (row["max_n"], row["status"]) for row in csv.DictReader(io.StringIO(file.getvalue()))}


@pytest.mark.parametrize(
    ("centres", "line", "expected"),
    [
        ([0.1, 0.9], LINE, [True]),
        ([0.1, 0.9], LINE[::-1], [False]),
        ([0.1, 0.9, 0.1, 0.9], LINE, [True, False, True]),
        ([0.1, 0.51, 0.49, 0.52, 0.48, 0.9], LINE, [True]),
        ([0.1, 0.51, 0.49, 0.52, 0.1], LINE, []),
        ([0.49, 0.51] * 20, LINE, []),
        ([0.1, 0.5, 0.5, 0.9], LINE, [True]),
        ([0.1, 0.9], ((0.5, 0), (0.5, 0.4)), []),
        ([0.1], LINE, []),
    ],
)
def test_passage_needs_a_clear_crossing_within_the_line(centres, line, expected):
    boxes = [BoxSample(index * 1000, x - 0.05, 0.45, x + 0.05, 0.55) for index, x in enumerate(centres)]
    assert [passage.is_forward for passage in find_passages(boxes, line, 0.1, 16 / 9)] == expected


def test_counts_by_period_never_take_missing_time_for_zero(archive):
    parts = [("dense", HOUR), ("sparse", HOUR), ("dark", HOUR), ("gap", HOUR), ("sparse", 10)]
    pieces = [make_fish(10, 14), make_fish(12, 16, 0.2), make_fish(100, 104, leftward=True)]
    add_footage(archive, 0, parts, pieces)
    add_recording(archive, 5 * HOUR, [("dense", 10), ("sparse", 100)])
    assert list_rows(archive)[0].forward is None
    archive.set_camera("CAM", CameraSettings(counting_line=LINE))
    assert [(row.status, row.max_n, row.tracks, row.forward, row.back, row.net) for row in list_rows(archive)] == [
        ("estimated", 2, 3, 2, 1, 1),
        ("none", 0, 0, 0, 0, 0),
        *[("no usable time", *[None] * 5)] * 2,
        ("none", 0, 0, 0, 0, 0),
        ("untracked", *[None] * 5),
    ]
    (total,) = list_rows(archive, period="all")
    assert (total.status, total.tracks, total.tracks_high, total.untracked_seconds) == ("at least", 3, None, 10)
    assert total.tracks_per_hour == pytest.approx(3 * HOUR / (2 * HOUR + 110))


def test_track_counts_where_it_starts_and_passage_where_it_crosses(archive):
    add_footage(archive, 0, [("dense", 2 * HOUR)], [make_fish(HOUR - 1, HOUR + 5)])
    archive.set_camera("CAM", CameraSettings(counting_line=LINE))
    assert [(row.max_n, row.tracks, row.forward) for row in list_rows(archive)] == [(1, 1, 0), (1, 0, 1)]


def test_counting_line_is_dated(archive):
    add_footage(archive, 0, [("dense", 3 * HOUR)], [make_fish(hour * HOUR + 5, hour * HOUR + 9) for hour in range(3)])
    archive.set_camera("CAM", CameraSettings(counting_line=LINE))
    archive.set_camera("CAM", CameraSettings(counting_line=LINE[::-1]), offset_to_datetime(HOUR))
    archive.set_camera("CAM", CameraSettings(counting_line=()), offset_to_datetime(2 * HOUR))
    assert [row.net for row in list_rows(archive)] == [1, -1, None]
    assert list_rows(archive, period="day")[0].net is None
    with pytest.raises(InputError, match="two different points"):
        archive.set_camera("CAM", CameraSettings(counting_line=((0.5, 0), (0.5, 0))))


def test_overlapping_recordings_count_once(archive):
    add_footage(archive, 0, [("dense", 20)], [make_fish(12, 16), make_piece(18, 19.5, (0.1, 0.2), (0.3, 0.2))])
    add_footage(archive, 10, [("dense", 20)], [make_fish(2, 6), make_fish(8, 14, 0.2), make_fish(15, 19)], "second")
    archive.set_camera("CAM", CameraSettings(counting_line=LINE))
    (row,) = list_rows(archive)
    assert (row.max_n, row.tracks, row.forward, row.usable_seconds) == (1, 3, 3, 30)
    assert archive.review.animals("CAM").days[0].animals == 3


def test_origins_are_counted_separately(archive):
    recording = add_recording(archive, 0, [("dense", 20)])
    add_tracks(archive, recording, [make_fish(1, 5, class_name="shark")], "detector")
    assert list_rows(archive)[0].status == "untracked"
    assert [(row.tracks, row.named_by) for row in list_rows(archive, "shark", origin="detector")] == [(1, "model")]
    with pytest.raises(InputError, match="choose one of detector"):
        list_rows(archive, origin="detecter")


def test_crowded_frame_gives_lower_bound(archive):
    add_footage(archive, 0, [("dense", 20)], [make_fish(1, 5, is_crowded=True)])
    (row,) = list_rows(archive)
    assert (row.status, row.max_n, row.max_n_high) == ("at least", 1, None)
    assert archive.review.animals("CAM").days[0].is_lower_bound


def test_names_merge_by_taxon_and_debris_is_no_animal(archive):
    add_footage(archive, 0, [("dense", 60)], [make_fish(1, 5 + row / 4, 0.1 + row / 8) for row in range(6)])
    first, second, third, debris, weed, crab = list_ids(archive)
    archive.tracks.label([first, second], name="salmon", taxon="127186", author="a")
    archive.tracks.label(third, name="Salmo salar", taxon="127186", author="b")
    archive.tracks.label(debris, name="debris", author="a")
    predict(archive, {weed: "not an animal", crab: "crab", first: "crab"})
    assert [(row.name, row.is_animal, row.named_by, row.max_n) for row in archive.counts.estimate()] == [
        ("(any)", True, "model", 4),
        ("crab", True, "model", 1),
        ("debris", False, "person", 1),
        ("salmon", True, "person", 3),
    ]
    # Reviewed counts ignore the model, and boxes on some of an event's tracks do not review it.
    assert export_reviewed(archive) == {
        "(any)": ("3", "at least"),
        "debris": ("1", "at least"),
        "salmon": ("3", "at least"),
    }
    archive.tracks.label([weed, crab], name="not an animal", author="a")
    assert export_reviewed(archive)["salmon"] == ("3", "counted")


def test_interval_narrows_with_random_sample_and_not_with_chosen_tracks(archive):
    add_footage(archive, 0, [("dense", 400)], [make_fish(2 * index, 2 * index + 0.5) for index in range(120)])
    truth = {track_id: "not an animal" if index % 3 else "fish" for index, track_id in enumerate(list_ids(archive))}
    order = [track.id for track in archive.counts.draw_sample(size=200)]

    def check_tracks(track_ids):
        for name in ("fish", "not an animal"):
            archive.tracks.label([key for key in track_ids if truth[key] == name], name=name, author="a")
        (row,) = list_rows(archive)
        assert row.tracks_low <= 40 <= row.tracks_high and row.max_n_low <= 1 <= row.max_n_high
        return row.sampled_tracks, row.tracks_high - row.tracks_low, row.status

    assert check_tracks([]) == (0, 120, "estimated")
    assert check_tracks(order[-10:]) == (0, 110, "estimated")
    sampled_count, width, _ = check_tracks(order[:40])
    assert sampled_count == 40 and width < 35
    assert [track.id for track in archive.counts.draw_sample(size=5)] == order[40:45]
    assert check_tracks(order[40:]) == (120, 0, "counted")


def test_predictions_narrow_the_interval_only_if_they_predate_the_sample(archive):
    add_footage(archive, 0, [("dense", 500)], [make_fish(2 * index, 2 * index + 0.5) for index in range(200)])
    truth = {track_id: ("fish", "crab")[index % 2] for index, track_id in enumerate(list_ids(archive))}
    predict(archive, truth)
    sample_ids = [track.id for track in archive.counts.draw_sample(size=60)]
    for name in ("fish", "crab"):
        archive.tracks.label([key for key in sample_ids if truth[key] == name], name=name, author="a")
    (stratified,) = list_rows(archive, "fish")
    predict(archive, {key: name for key, name in truth.items() if key not in sample_ids}, created_us=2)
    (pooled,) = list_rows(archive, "fish")
    assert stratified.tracks_high - stratified.tracks_low < 25 < pooled.tracks_high - pooled.tracks_low


def test_population_interval_has_exact_coverage():
    population_size, sample_size = 60, 12
    intervals = [compute_population_interval(k, sample_size, population_size) for k in range(sample_size + 1)]
    for true_count in range(population_size + 1):
        covering_samples = sum(
            comb(true_count, k) * comb(population_size - true_count, sample_size - k)
            for k, (low, high) in enumerate(intervals)
            if low <= true_count <= high
        )
        assert covering_samples >= 0.95 * comb(population_size, sample_size)


@pytest.mark.parametrize(("prevalence", "accuracy"), [(0.5, 0.95), (0.1, 0.7), (0.9, 0.4)])
def test_interval_covers_true_count_in_simulation(prevalence, accuracy):
    generator, track_count, trial_count, covered_count = np.random.default_rng(1), 150, 150, 0
    for _ in range(trial_count):
        truth = generator.random(track_count) < prevalence
        predicted = truth == (generator.random(track_count) < accuracy)
        weights = generator.choice([1, 1, 1, 2], track_count)
        is_sampled = np.arange(track_count) < 40
        # Besides the sample, a reviewer has confirmed a third of the true tracks and nothing else.
        is_checked = is_sampled | (truth & (generator.random(track_count) < 0.3))
        columns = weights, np.where(is_checked, truth, predicted), is_checked, is_sampled, predicted
        _, low, high = estimate_count(list(map(CountedTrack, *(column.tolist() for column in columns), strict=True)))
        covered_count += low <= weights[truth].sum() <= high
    assert covered_count >= 0.95 * trial_count


def test_hourly_totals_are_cached_and_follow_every_change(archive, monkeypatch):
    recording = add_recording(archive, 0, [("dense", HOUR), ("dark", HOUR), ("sparse", HOUR)])
    add_tracks(archive, recording, [make_fish(start, start + 2) for start in (10, 20, 2000)])

    def get_totals(**options):
        return [entry.animals for entry in archive.review.animals("CAM", **options).calendar]

    assert get_totals() == [3, None, 0]
    with monkeypatch.context() as patch:
        patch.setattr(TrackObserver, "observe_track", None)
        assert get_totals() == [3, None, 0]
        assert get_totals(timezone="Asia/Kolkata") == [2, 1, 0, 0]
    assert get_totals(start=offset_to_datetime(15), end=offset_to_datetime(25)) == [1]
    first, second, _ = list_ids(archive)
    archive.tracks.label(first, name="weed", author="a")
    assert get_totals() == [2, None, 0]
    predict(archive, {second: "not an animal"})
    assert get_totals() == [1, None, 0]
    add_tracks(archive, recording, [])
    assert get_totals() == [0, None, 0]
    add_recording(archive, 2 * HOUR, [("dense", 10)], name="untracked")
    assert get_totals() == [0, None, None]


def test_counting_commands(archive, invoke_cli, tmp_path):
    add_footage(archive, 0, [("dense", 60)], [make_fish(1, 5, crops=[b"jpeg"]), make_fish(9, 12, leftward=True)])
    invoke_cli("camera", "set", "CAM", "--line", "0.5,0,0.5,1")
    predict(archive, dict.fromkeys(list_ids(archive), "salmon"))
    assert "salmon (model)  1 [0 to 1]  2 [0 to 2]  1 [0 to 1]  1 [0 to 1]  0 [-1 to 1]" in invoke_cli("counts")
    sample = invoke_cli("sample", "--json", "-o", tmp_path / "crops")
    assert sorted(json.loads(line)["id"] for line in sample.splitlines()) == sorted(list_ids(archive))
    assert [path.read_bytes() for path in (tmp_path / "crops").iterdir()] == [b"jpeg"]
    rows = csv.DictReader(io.StringIO(invoke_cli("export-counts", "--automatic")))
    assert [(row["name"], row["named_by"], row["net"]) for row in rows] == [
        ("(any)", "model", "0"),
        ("salmon", "model", "0"),
    ]
    day = json.loads(invoke_cli("activity", "--camera", "CAM", "--animals", "--json"))
    assert (day["animals"], day["model_named"], day["animals_per_hour"]) == (2, 2, 120)
