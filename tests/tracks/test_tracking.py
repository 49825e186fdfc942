"""Ingest and `tracks fill` give each animal one track."""

import json
from copy import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from clips import CLIP_STEM, make_clip
from seareel import Archive
from seareel.cli import seareel
from seareel.core.image.trajectory import BoxSample
from seareel.video.synthetic_scene import SyntheticAnimal
from seareel.vision.descriptors.detection import MAX_DETECTIONS_PER_FRAME, Crop, Detection, select_whole_objects
from seareel.vision.descriptors.school import is_school
from seareel.vision.object_parts import iter_part_groups
from seareel.vision.segment_features import build_segment_features
from seareel.vision.track_linker import TrackLinker
from seareel.vision.tracker import ObjectTracker

# The first crosses a window's boundary, and the last two cross from one file into the next.
ANIMALS = [
    SyntheticAnimal(28, 33),
    SyntheticAnimal(43, 48, y_fraction=0.25),
    SyntheticAnimal(42, 49, colour=(230, 230, 230), y_fraction=0.7),
]


@pytest.fixture(scope="module")
def location(tmp_path_factory):
    root = tmp_path_factory.mktemp("tracking")
    make_clip(root / "in" / f"{CLIP_STEM}.mp4", 45, ANIMALS, flakes=0)
    make_clip(root / "in" / "CAM_20260101T000045Z.mp4", 10, ANIMALS, first=45, flakes=0)
    with Archive(root / "archive") as archive:
        assert archive.ingest(root / "in").archived == 2
    return root / "archive"


def invoke_tracks(location, *arguments):
    return CliRunner().invoke(seareel, ["tracks", *map(str, arguments), "--archive", str(location)])


def assert_one_track_per_animal(archive):
    tracks = list(archive.tracks.list())
    assert [len(track.pieces) for track in tracks] == [1, 2, 2]
    for track, animal in zip(tracks, sorted(ANIMALS, key=lambda animal: animal.start), strict=True):
        duration = animal.end - animal.start
        assert (track.start.second + track.start.microsecond / 1e6, track.seconds) == pytest.approx(
            (animal.start, duration), abs=0.8
        )
        assert track.direction == "right" and track.speed == pytest.approx(1 / duration, rel=0.2)
        assert track.length == pytest.approx(1.15 * animal.length_fraction, rel=0.25)
        assert track.best_sample.centre[1] == pytest.approx(animal.y_fraction, abs=0.05)
        crop = cv2.imdecode(np.frombuffer(archive.tracks.read_crops(track)[0], np.uint8), cv2.IMREAD_COLOR)
        assert np.abs(crop[crop.shape[0] // 2, crop.shape[1] // 2] - animal.colour).max() < 40


def test_ingest_gives_one_track_per_animal(location):
    with Archive(location) as archive:
        assert_one_track_per_animal(archive)


def test_event_thumbnail_is_best_frame(location):
    with Archive(location) as archive:
        event, track = next(archive.events()), next(archive.tracks.list())
        snapshot = archive.streams.get_thumbnail("CAM", event.start, width=320, event=(event.start, event.end))
    image = cv2.imdecode(np.frombuffer(snapshot.data, np.uint8), cv2.IMREAD_COLOR)
    assert snapshot.time_us == track.best_sample.time_us
    assert np.abs(image[90, 160] - ANIMALS[0].colour).max() < 40


def test_fill_tracks_footage_that_has_none(location, archive):
    with Archive(location) as original:
        original.copy(archive)
    archive._open_catalog()._store.drop_table("tracks")
    assert "tracks are missing for 2 recordings" in invoke_tracks(archive.location).stderr
    assert invoke_tracks(archive.location, "fill").stdout == "Tracked 2 recordings.\n"
    assert_one_track_per_animal(archive)
    assert archive.fill_tracks().recordings == 0 and not invoke_tracks(archive.location).stderr


def test_json_has_line_per_recording_with_one_id(location, tmp_path):
    records = [json.loads(line) for line in invoke_tracks(location, "--json").stdout.splitlines()]
    assert len(records) == 5 and len({record["id"] for record in records}) == 3
    assert records[1]["id"] == records[2]["id"] and records[1]["source"] != records[2]["source"]
    assert records[1]["boxes"][-1][0] > 44 and records[2]["boxes"][0][0] < 1 and records[0]["predicted_name"] is None
    assert len(invoke_tracks(location, "--from", "2026-01-01T00:00:46").stdout.splitlines()) == 3
    assert invoke_tracks(location, "crop", records[0]["id"], "-o", tmp_path / "fish.jpg").exit_code == 0
    assert cv2.imread(str(tmp_path / "fish.jpg")).size
    assert invoke_tracks(location, "--camera", "CAM", "fill").exit_code == 2


def test_linker_keeps_identities_through_crossing_and_missed_frames():
    linker, numbers = TrackLinker(aspect=1), set()
    for step in (0, 1, 2, 3, 4, 7, 8):
        time_us, centres = step * 250_000, [(0.1 + 0.09 * step, 0.5), (0.9 - 0.09 * step, 0.52)]
        samples = [BoxSample(time_us, x - 0.05, y - 0.02, x + 0.05, y + 0.02) for x, y in centres]
        numbers.add(tuple(linker.add_frame(time_us, samples)))
    assert numbers == {(0, 1)}
    assert linker.add_frame(9_000_000, [samples[0]._replace(time_us=9_000_000)]) == [2]


def make_detection(step, left, top, side, score, *, contrast=50, velocity=0.02):
    x = left + velocity * step
    return Detection(step * 250_000, (x, top, x + side, top + side), 1, side**2, score, (0, 0, 0), contrast)


def list_confirmed(detections):
    tracker = ObjectTracker()
    tracker.add_segment(detections)
    return [trajectory for trajectory in tracker.pop_finished(10**9) if trajectory.is_confirmed]


def test_fragments_are_not_objects():
    body, fin, neighbour, distant = (0.1, 0.1, 0.3), (0.42, 0.2, 0.05), (0.1, 0.45, 0.25), (0.8, 0.8, 0.05)
    faint = [make_detection(0, *geometry, 10, contrast=20) for geometry in (neighbour, fin, distant)]
    assert select_whole_objects([make_detection(0, *body, 10), *faint, make_detection(0, *fin, 10)]) == [0, 1, 3, 4]


def test_parts_are_grouped_only_within_one_animal():
    head, tail, neighbour = (make_detection(1, left, 0.5, 0.1, 10, velocity=0) for left in (0.1, 0.22, 0.34))
    whole, separate = [BoxSample(0, 0.1, 0.5, 0.32, 0.6)], [tail.sample.shift_time(-250_000)]
    assert [sorted(group) for group in iter_part_groups([head, tail, neighbour], [whole])] == [[0, 1]]
    assert not list(iter_part_groups([head, tail, neighbour], [whole, separate]))


@pytest.mark.parametrize(
    ("steps", "side", "score", "velocity", "track_count"),
    [
        pytest.param(range(3), 0.08, 30, 0.4, 1, id="darting"),
        pytest.param([0], 0.2, 3, 0, 1, id="large and brief"),
        pytest.param([0], 0.03, 3, 0, 0, id="particle"),
        pytest.param(range(4), 0.03, 4, 0, 0, id="compression artefact"),
        pytest.param(range(12), 0.05, 1.2, 0.02, 1, id="faint swimmer"),
        pytest.param(range(12), 0.05, 1.2, 0, 0, id="seaweed"),
        pytest.param([0, 1, 2, 30, 31, 32], 0.1, 30, 0, 1, id="fading at rest"),
        pytest.param([0, 1, 2, 30, 31, 32], 0.1, 30, 0.02, 2, id="two swimmers"),
    ],
)
def test_track_count(steps, side, score, velocity, track_count):
    detections = [make_detection(step, 0.05, 0.5, side, score, velocity=velocity) for step in steps]
    assert len(list_confirmed(detections)) == track_count


def test_weak_objects_and_halos_are_not_confirmed():
    score_by_top = {0.1: 100, 0.25: 10, 0.6: 10, 0.85: 1.2}
    detections = (
        make_detection(step, 0, top, 0.1, score, contrast=score)
        for step in range(7)
        for top, score in score_by_top.items()
    )
    assert [trajectory.samples[0].top for trajectory in list_confirmed(detections)] == [0.1, 0.6]


@pytest.mark.parametrize(("fish_count", "half_length", "expected"), [(500, 6, True), (500, 3, True), (3, 40, False)])
def test_school_is_recognised_although_its_fish_touch(fish_count, half_length, expected):
    magnitudes = np.zeros((180, 320), np.uint8)
    for centre in np.random.default_rng(1).normal((160, 90), (36, 20), (fish_count, 2)).astype(int).tolist():
        cv2.ellipse(magnitudes, centre, (half_length, half_length // 3), 0, 0, 360, 80, cv2.FILLED)
    assert is_school(magnitudes) == expected


def test_school_of_500_is_limited_and_marked_as_crowded(archive, tmp_path):
    def draw_school(image, time):
        for index in range(500 if 12 <= time < 14 else 0):
            centre = round(8 + 25 * (index % 25) + 20 * (time - 12)), 9 + 18 * (index // 25)
            cv2.ellipse(image, centre, (6, 3), 0, 0, 360, (40, 110, 235), cv2.FILLED)
        return image

    archive.ingest(
        make_clip(tmp_path / f"{CLIP_STEM}.mp4", 16, (), size=(640, 360), rate=4, flakes=0, effect=draw_school)
    )
    tracks = list(archive.tracks.list())
    counts = np.unique([sample.time_us for track in tracks for sample in track.boxes], return_counts=True)[1]
    assert 1 <= counts.max() <= MAX_DETECTIONS_PER_FRAME and all(track.is_crowded for track in tracks)


def test_search_shows_the_crop_of_a_track_or_else_cuts_one(location, archive):
    with Archive(location) as original:
        original.copy(archive)
    catalog, segment = archive._open_catalog(), next(archive.segments(kind="dense"))
    assert catalog.segments.read_features(segment.row)["crops"] == (b"",)
    assert [archive.crop(segment.key)] == archive.tracks.read_crops(next(archive.tracks.list()))
    catalog._store.drop_table("tracks")
    crop = cv2.imdecode(np.frombuffer(archive.crop(segment.key), np.uint8), cv2.IMREAD_COLOR)
    assert np.abs(crop[crop.shape[0] // 2, crop.shape[1] // 2] - ANIMALS[0].colour).max() < 40


def make_coloured_detections(step_count, top, side, score, bgr):
    image, background = np.full((32, 32, 3), 90, np.uint8), np.full((32, 32, 4), (90, 90, 90, 0), np.uint8)
    image[8:24, 8:24], background[8:24, 8:24, 3] = bgr, 255
    crop = Crop(cv2.imencode(".jpg", image)[1].tobytes(), cv2.imencode(".png", background)[1].tobytes(), (90, 90, 90))
    detections = (make_detection(step, 0.1, top, side, score, velocity=side / 4) for step in range(step_count))
    return [replace(detection, object_bgr=bgr, crop=crop) for detection in detections]


@pytest.mark.parametrize(
    ("fish_steps", "speck_bgr", "expected_colours"),
    [(12, (0, 0, 0), {"red"}), (12, (30, 220, 230), {"red", "yellow"}), (0, (0, 0, 0), {"black"})],
    ids=["black beside a fish", "yellow beside a fish", "black alone"],
)
def test_faint_speck_without_hue_is_no_sighting_beside_an_animal(fish_steps, speck_bgr, expected_colours):
    fish = make_coloured_detections(fish_steps, 0.1, 0.1, 50, (30, 30, 200))
    speck = make_coloured_detections(2, 0.8, 0.01, 1.5, speck_bgr)
    spans = ObjectTracker().add_segment(sorted([*fish, *speck], key=lambda detection: detection.time_us))
    sightings = build_segment_features(spans, 0, has_tracks=False)["sightings"]
    assert {colour for sighting in sightings for colour in sighting.colours} == expected_colours
