"""What a camera's model adapts to, what it never adapts to, and what it tells the user that it can miss."""

import json
from types import SimpleNamespace

import cv2
import msgspec
import numpy as np
import pytest

from clips import CLIP_STEM, FRAME_SIZE, get_dense_fraction, get_dense_seconds, make_clip
from seareel import CameraSettings, InputError, Options
from seareel.video.synthetic_scene import SyntheticAnimal
from seareel.vision.motion.adaptation import estimate_clutter_offsets, estimate_threshold_reductions
from seareel.vision.motion.camera_model import CameraModel
from seareel.vision.motion.model_learning import learn_camera_models
from seareel.vision.motion.network_input import ZERO_LEVEL
from seareel.vision.motion.parameters import LOGIT_CHANNELS
from seareel.vision.motion.resting_specks import PixelAges
from seareel.vision.motion.safe_detector import SafeDetector
from seareel.vision.motion.size_classes import SizeClass
from seareel.vision.motion.sustained_scores import SustainedScores

RED = (40, 40, 200)


def render_rubble(seed, size=FRAME_SIZE):
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.integers(30, 170, (rows, 2 * rows), np.uint8), size) for rows in (4, 40)]
    return cv2.cvtColor(cv2.addWeighted(layers[0], 0.5, layers[1], 0.5, 0), cv2.COLOR_GRAY2BGR)


def make_tour(stops, animal_start):
    """Return an effect that shows the view of each of `stops` for 6 s, with an animal for 2 s from `animal_start`."""
    views = {stop: render_rubble(stop) for stop in stops}

    def effect(image, time):
        image = cv2.addWeighted(views[stops[int(time // 6)]], 0.9, image, 0.1, 0)
        if animal_start <= time < animal_start + 2:
            cv2.ellipse(image, (100 + round(30 * (time - animal_start)), 90), (14, 6), 0, 0, 360, RED, cv2.FILLED)
        return image

    return effect


def test_pan_tilt_presets_are_reduced_and_keep_their_numbers(archive, tmp_path):
    tours = {0: [1, 2, 3, 1, 2, 3], 1: [3, 1, 3, 1]}
    preset_by_stop = {}
    for hour, stops in tours.items():
        path = tmp_path / f"CAM_20260101T0{hour}0000Z.mp4"
        archive.ingest(make_clip(path, 6 * len(stops), [], effect=make_tour(stops, 8 - 100 * hour)))
        for segment in (segment for segment in archive.segments() if segment.start.hour == hour):
            stop = stops[int(segment.offset // 6)]
            assert preset_by_stop.setdefault(stop, segment.preset) == segment.preset
            assert segment.offset % 6 + segment.seconds <= 6
    assert sorted(preset_by_stop.values()) == [1, 2, 3]
    assert get_dense_fraction(archive, 8, 10) == 1
    assert get_dense_seconds(archive) <= 6


def test_frames_between_presets_form_no_view():
    panorama = cv2.resize(np.random.default_rng(1).integers(20, 230, (45, 240), np.uint8), None, fx=4, fy=4)
    panorama[:, :320] //= 3
    panorama[:, 320:640] //= 2
    offsets = [*[0] * 6, 270, 280, *[640] * 6, 290, 300, *[0] * 6, 310, 275, *[640] * 6]
    frames = [np.vstack([panorama[:, left : left + 320], np.full((90, 320), 128, np.uint8)]) for left in offsets]
    (model,) = learn_camera_models([frames])
    assert sorted((view.preset, view.doubt) for view in model.views) == [(1, ""), (2, "")]


def test_only_a_quiet_view_lowers_its_thresholds():
    quiet_logits = np.full((LOGIT_CHANNELS, 4, 4), -9.0)
    cluttered_logits = quiet_logits.copy()
    cluttered_logits[SizeClass.LARGE, 0, 0] = 0
    with_visitor = estimate_threshold_reductions([quiet_logits] * 10 + [quiet_logits + 15] * 2)
    assert with_visitor[SizeClass.LARGE] > 0 == with_visitor[SizeClass.BRIGHT_SPECK]
    with_clutter = estimate_threshold_reductions([quiet_logits, cluttered_logits] * 6)
    assert with_clutter[SizeClass.SMALL] > 0 == with_clutter[SizeClass.LARGE]


@pytest.mark.parametrize(("first_sample", "speed", "is_expected"), [(2, 0, True), (2, 3, False), (0, 0, False)])
def test_lone_speck_is_found_if_it_arrives_and_rests(first_sample, speed, is_expected):
    ages = None
    for index in range(10):
        residual = np.full((96, 64), ZERO_LEVEL, np.uint8)
        residual[20, 10 + speed * index] += 60 * (index >= first_sample)
        ages = PixelAges.add_sample(ages, residual)
    assert ages.find_resting_specks(np.full((8, 8), -10), np.zeros((8, 8), bool)).any() == is_expected


@pytest.mark.parametrize(
    ("scores", "gop_seconds", "expected_start"),
    [
        ([0.01, 0.6, 0.4, 0.5, 0.7, 0.4, 0.5], 1, 0.25),
        ([0.3, 0.6, 0.4, 0.5, 0.7, 0.4, 0.5], 1, None),
        ([0.1, 0.9, 0.9, 0.9, 0.1, 0.1, 0.1], 1, None),
        ([0.1, 0.6, 0.6, 0.6, 5, 0.6, 0.6, 0.6], 1, None),
        ([0.1] + [0.6] * 12, 10, None),
        ([0.1] + [0.6] * 21, 10, 0.25),
    ],
)
def test_sustained_scores_below_threshold_are_a_detection(scores, gop_seconds, expected_start):
    window = SustainedScores()
    results = [
        window.add_score(250_000 * index, SimpleNamespace(score=score, blind_reason=""), gop_seconds * 1_000_000)
        for index, score in enumerate(scores)
    ]
    assert next((start_us / 1e6 for _, start_us in filter(None, results)), None) == expected_start


@pytest.mark.parametrize(
    ("scores", "expected_onset"),
    [([0.1] * 12, 3), ([0.1] * 10 + [0.5, 0.7], 2.5), ([0.1] * 9 + [0.7, 0.1, 0.5], 2.75), ([0.4] * 10 + [0.7] * 2, 3)],
    ids=["sudden", "rising", "interrupted", "usual"],
)
def test_event_starts_when_scores_rise_towards_detection(scores, expected_onset):
    window = SustainedScores()
    for index, score in enumerate(scores):
        window.add_score(250_000 * index, SimpleNamespace(score=score, blind_reason=""), 1_000_000)
    assert window.find_onset_us(3_000_000) == expected_onset * 1e6


def test_fixed_camera_has_no_preset(archive, clip):
    archive.ingest(clip)
    assert {segment.preset for segment in archive.segments()} == {None}


@pytest.mark.parametrize("half_width", [70, 120, 400], ids=["a sixth of the view", "half of it", "all of it"])
def test_large_resting_animal_is_no_view_of_its_own(archive, tmp_path, half_width):
    seabed, skin = render_rubble(1), render_rubble(2) // 2 + np.uint8(RED) // 2
    body = cv2.ellipse(
        np.zeros_like(skin), (160, 90), (half_width, half_width * 2 // 3), 0, 0, 360, (1, 1, 1), cv2.FILLED
    )

    def effect(image, time):
        return cv2.addWeighted(np.where(body * (14 <= time < 26), skin, seabed), 0.9, image, 0.1, 0)

    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 40, [], effect=effect))
    assert get_dense_fraction(archive, 14, 26) == 1
    assert get_dense_seconds(archive) <= 18


@pytest.mark.parametrize("visits", [[(0, 40)], [(0, 7), (13, 20), (27, 34)]], ids=["always", "half of the time"])
def test_fish_that_hovers_in_one_spot_is_not_clutter(archive, tmp_path, visits):
    def effect(image, time):
        if any(start <= time < end for start, end in visits):
            centre = round(160 + 12 * np.sin(1.3 * time)), round(120 + 8 * np.sin(2.1 * time))
            cv2.ellipse(image, centre, (8, 3), 20 * np.sin(time), 0, 360, (35, 40, 30), cv2.FILLED, cv2.LINE_AA)
        return image

    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 40, [], effect=effect))
    assert [get_dense_fraction(archive, *visit) for visit in visits] == [1] * len(visits)


def test_only_permanent_doubtful_clutter_raises_a_threshold():
    def estimate_offsets(size_class, logits):
        maps = np.full((len(logits), LOGIT_CHANNELS, 8, 8), -12, np.float32)
        maps[:, size_class, 2, 2] = logits
        return estimate_clutter_offsets(list(maps))[: len(SizeClass)].max(axis=(1, 2)) > 0

    only_specks = [size_class == SizeClass.BRIGHT_SPECK for size_class in SizeClass]
    assert estimate_offsets(SizeClass.BRIGHT_SPECK, [3] * 30).tolist() == only_specks
    assert estimate_offsets(SizeClass.LARGE, [-1] * 30).any()
    assert not estimate_offsets(SizeClass.LARGE, [4] * 30).any()
    assert not estimate_offsets(SizeClass.LARGE, [-1] * 20 + [-12] * 10).any()


def test_separate_clips_under_different_light_each_get_a_background(archive, tmp_path):
    def make_light(seed):
        shadows = cv2.resize(np.random.default_rng(seed).uniform(0.6, 1.3, (6, 10, 3)), FRAME_SIZE)
        return lambda image, _: cv2.convertScaleAbs(image * shadows)

    animals = [SyntheticAnimal(24, 26)]
    archive.ingest(
        [
            make_clip(
                tmp_path / f"CAM_2026010{day + 1}T000000Z.mp4", 10, animals, first=10 * day, effect=make_light(day)
            )
            for day in range(4)
        ]
    )
    (event,) = archive.segments(kind="dense")
    assert event.start.day == 3 and event.offset <= 4 and 6 <= event.offset + event.seconds <= 7


def test_smallest_animal_ignores_what_is_under_half_its_length(archive, tmp_path):
    archive.set_camera("CAM", CameraSettings(options=Options(smallest_animal=0.2)))
    animals = [SyntheticAnimal(5, 8, 0.04), SyntheticAnimal(20, 23, 0.2)]
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 30, animals))
    assert (get_dense_fraction(archive, 5, 8), get_dense_fraction(archive, 20, 23)) == (0, 1)


def test_footage_that_could_hide_the_smallest_animal_is_kept(archive, tmp_path):
    report = archive.ingest(
        make_clip(tmp_path / f"{CLIP_STEM}.mp4", 20, [], flakes=300), options=Options(smallest_animal=0.003)
    )
    assert report.doubted_seconds == {"busy": 20}


def test_sensitivity_is_shown_before_and_after_ingest(archive, clip, run_seareel, tmp_path):
    dry_run = archive.ingest(clip, dry_run=True, picture=tmp_path / "dry.png").sensitivities["CAM"]
    archive.ingest(clip)
    stored = json.loads(run_seareel("camera", "sensitivity", "CAM", "--json", "-o", tmp_path / "plot.png").stdout)
    for found in (np.array(dry_run.found_fractions), np.array(stored["found_fractions"])):
        assert found[0, 0] <= 0.2 and found[3:, 4:].min() >= 0.85
    assert cv2.imread(tmp_path / "plot.png").std() > 0


def test_sensitivity_without_a_model_names_the_remedy(archive, tmp_path):
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 3))
    with pytest.raises(InputError, match=r"CAM: .* no camera model; ingest at least 15 s"):
        archive.measure_sensitivity("CAM")


def test_stored_models_score_as_they_did_when_learnt():
    rng = np.random.default_rng(0)
    background = cv2.resize(rng.integers(90, 150, (30, 40), np.uint8), (160, 135))
    frames = [background + rng.integers(0, 3, background.shape, np.uint8) for _ in range(14)]
    (model,) = learn_camera_models([frames])
    animal_frame = cv2.ellipse(frames[0].copy(), (80, 45), (14, 5), 0, 0, 360, (30,), cv2.FILLED)
    png = cv2.imencode(".png", model.views[0].background)[1].tobytes()
    released_fields = {"backgrounds": [png], "noise": png, "above": png, "below": png, "speck": 8.0, "doubt": "resting"}
    original, decoded, released = (
        SafeDetector(candidate).score_frame(animal_frame)
        for candidate in (model, *map(CameraModel.decode, (model.encode(), msgspec.msgpack.encode(released_fields))))
    )
    assert original == decoded and original.score > 1 and not original.doubt
    assert released.score > 1 and released.doubt == "resting"
