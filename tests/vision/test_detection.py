"""Detection with the default profile: animals are kept, and nuisance changes are not."""

import cv2
import numpy as np
import pytest

from clips import CLIP_STEM, X264, X264_B, get_dense_fraction, get_dense_seconds, make_clip
from seareel import CameraSettings, Options
from seareel.video.synthetic_scene import SyntheticAnimal
from seareel.vision.motion.order_statistics import compute_mode_frame, sort_per_pixel
from seareel.vision.motion.saturation import SaturationLimiter

FRAME_SIZE = (640, 360)
WHITE, RED = (230, 230, 230), (40, 40, 200)


def ingest_clip(archive, tmp_path, animals, seconds=40, name=CLIP_STEM, **clip_options):
    archive.ingest(make_clip(tmp_path / f"{name}.mp4", seconds, animals, **{"size": FRAME_SIZE} | clip_options))


def add_flicker(image, time):
    return cv2.convertScaleAbs(image, alpha=1 + 0.05 * np.sin(5 * time) + 0.2 * np.sin(time / 6))


def draw_clock_overlay(image, time):
    text = f"2026-01-01 00:{int(time + 35) // 60:02}:{int(time + 35) % 60:02}"
    return cv2.putText(image, text, (12, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)


def draw_weed(image, time):
    rise = np.linspace(0, 1, 10)
    for frond in range(7):
        x = 400 + 25 * frond + 22 * rise**2 * np.sin((1.2 + 0.17 * frond) * time + frond)
        cv2.polylines(image, [np.int32(np.c_[x, 360 - 110 * rise])], False, (50, 130, 50), 4, cv2.LINE_AA)
    return image


def add_second_lamp(image, time):
    glow = np.exp(-(((np.arange(FRAME_SIZE[0]) - 150) / 260) ** 2))[None, :, None]
    return np.clip(image * (0.8 + 0.6 * glow * (time >= 21)), 0, 255).astype(np.uint8)


def make_darkness_effect(start, end):
    def effect(image, time):
        return (
            np.random.default_rng(round(time * 10)).integers(0, 6, image.shape, np.uint8)
            if start <= time < end
            else image
        )

    return effect


@pytest.mark.parametrize(
    "animal",
    [
        SyntheticAnimal(20, 24, 0.025),
        SyntheticAnimal(20.3, 20.7, 0.08),
        SyntheticAnimal(20, 25, 0.1, WHITE, opacity=0.15),
        SyntheticAnimal(20, 25, 0.06, (60, 60, 130)),
        SyntheticAnimal(10, 25, 0.06, RED, is_stationary=True),
        SyntheticAnimal(10, 25, 0.06, (40, 45, 105), is_stationary=True),
    ],
    ids=["small", "between keyframes", "faint", "same grey as the seabed", "resting", "resting and the same grey"],
)
def test_animal_is_dense_with_small_margin(archive, tmp_path, animal):
    ingest_clip(archive, tmp_path, [animal])
    assert get_dense_fraction(archive, animal.start, animal.end) == 1
    assert get_dense_seconds(archive) <= animal.end - animal.start + 5


def make_block_effect(start, end, transform, size=(30, 14), speed=4):
    """Return an effect that applies `transform` to the pixels of a drifting block."""

    def effect(image, time):
        if start <= time < end:
            left = round(300 + speed * (time - start))
            block = image[250 : 250 + size[1], left : left + size[0]]
            block[:] = np.clip(transform(block.astype(int), time), 0, 255)
        return image

    return effect


@pytest.mark.parametrize(
    "effect",
    [
        make_block_effect(12, 16, lambda block, time: block + 4, (44, 30)),
        make_block_effect(12, 16, lambda block, time: block + np.array([-8, 0, 8]), (44, 30)),
        make_block_effect(
            12, 16, lambda block, time: block + 9 * (np.indices(block.shape)[0] // 2 % 2 - 0.5), (44, 32)
        ),
        make_block_effect(12, 16, lambda block, time: block * 0, (4, 2), speed=15),
        make_block_effect(12, 16, lambda block, time: block * 0 + 200, (3, 3), speed=0),
    ],
    ids=["transparent", "tinted", "camouflaged", "tiny and dark", "like a flake but still"],
)
def test_subtle_animal_is_dense_and_searchable_by_region(archive, tmp_path, effect):
    ingest_clip(archive, tmp_path, [], 30, effect=effect)
    assert get_dense_fraction(archive, 12, 16) == 1
    assert get_dense_seconds(archive) <= 9
    assert archive.search(region=(0.45, 0.65, 0.6, 0.8))


def test_animal_in_single_frame_between_samples_is_dense(archive, tmp_path):
    ingest_clip(archive, tmp_path, [SyntheticAnimal(20.25, 20.35, 0.2, RED)], 30, options=X264 | {"crf": "32"})
    assert get_dense_fraction(archive, 20.25, 20.35) == 1


def test_sediment_cloud_is_dense(archive, tmp_path):
    def add_sediment(image, time):
        noise_grid = np.random.default_rng(int(time)).uniform(-14, 14, (24, 40, 1)).astype(np.float32)
        overlay = cv2.resize(noise_grid, FRAME_SIZE, interpolation=cv2.INTER_CUBIC)[..., None] * (20 <= time < 28)
        return np.clip(image + 0.6 * overlay, 0, 255).astype(np.uint8)

    ingest_clip(archive, tmp_path, [], effect=add_sediment)
    assert get_dense_fraction(archive, 20, 28) == 1
    assert get_dense_seconds(archive) <= 12


@pytest.mark.parametrize("ingest_separately", [False, True])
def test_small_stationary_animal_on_rubble_in_most_recordings_is_dense(archive, tmp_path, ingest_separately):
    rubble = cv2.resize(np.random.default_rng(0).integers(30, 200, (60, 107), np.uint8), FRAME_SIZE)
    files = []
    for n, has_animal in enumerate([False, True, True, True, False]):
        scene = cv2.cvtColor(rubble, cv2.COLOR_GRAY2BGR)
        body = cv2.ellipse(scene.copy(), (300, 200), (13, 5), 0, 0, 360, RED, cv2.FILLED)
        scene = cv2.addWeighted(scene, 0.5, body if has_animal else scene, 0.5, 0)

        def effect(image, time, scene=scene):
            return cv2.addWeighted(scene, 0.9, image, 0.1, 0)

        files.append(
            make_clip(tmp_path / f"CAM_20260101T0{n}0000Z.mp4", 16, [], size=FRAME_SIZE, rate=4, effect=effect)
        )
    for batch in files if ingest_separately else [files]:
        archive.ingest(batch)
    assert {(segment.start.hour, segment.kind) for segment in archive.segments() if segment.start.hour} == {
        *((hour, "dense") for hour in (1, 2, 3)),
        (4, "sparse"),
    }


@pytest.mark.parametrize(("start", "end"), [(0, 34), (4, 40), (3, 37)])
def test_animal_stationary_for_most_of_recording_is_not_background(archive, tmp_path, start, end):
    ingest_clip(archive, tmp_path, [SyntheticAnimal(start, end, 0.06, RED, is_stationary=True)])
    assert get_dense_fraction(archive, start, end) == 1


def test_animal_stationary_for_whole_recording_is_detected_from_previous_model(archive, tmp_path):
    ingest_clip(archive, tmp_path, [], 20)
    ingest_clip(archive, tmp_path, [SyntheticAnimal(0, 99, 0.06, RED, is_stationary=True)], 20, "CAM_20260101T010000Z")
    assert [(segment.start.hour, segment.kind) for segment in archive.segments()] == [(0, "sparse"), (1, "dense")]


def test_slow_animal_spanning_whole_recording_is_dense(archive, tmp_path):
    ingest_clip(archive, tmp_path, [SyntheticAnimal(-100, 140, 0.06, RED)])
    assert get_dense_fraction(archive, 0, 40) == 1


def test_continuous_school_of_small_fish_is_not_noise(archive, tmp_path):
    school = [SyntheticAnimal(t, t + 6, 0.03, (30, 30, 30), 0.4 + 0.02 * (t % 5)) for t in range(-6, 40)]
    ingest_clip(archive, tmp_path, school)
    assert get_dense_fraction(archive, 0, 40) == 1


@pytest.mark.parametrize(
    "clip_options",
    [
        {"flakes": 250},
        *({"effect": effect} for effect in (add_flicker, draw_clock_overlay, draw_weed, add_second_lamp)),
    ],
)
def test_nuisance_neither_creates_nor_hides_event(archive, tmp_path, clip_options):
    ingest_clip(archive, tmp_path, [SyntheticAnimal(8, 12, 0.04, y_fraction=0.85)], **clip_options)
    assert get_dense_fraction(archive, 8, 12) == 1
    assert get_dense_seconds(archive) <= 10


def test_stationary_animal_in_dynamic_region_is_dense(archive, tmp_path):
    def effect(image, time):
        if 10 <= time < 16:
            cv2.ellipse(image, (470, 310), (13, 6), 0, 0, 360, RED, cv2.FILLED)
        return draw_weed(image, time)

    ingest_clip(archive, tmp_path, [], effect=effect)
    assert get_dense_fraction(archive, 10, 16) == 1


def test_lingering_eel_is_not_dynamic_region(archive, tmp_path):
    def effect(image, time):
        along = np.linspace(0, 1, 30)
        body = np.c_[250 + 120 * along, 250 + 12 * np.sin(7 * along + 2 * time)]
        return cv2.polylines(image, [np.int32(body)], False, (30, 30, 30), 5, cv2.LINE_AA) if 5 <= time < 28 else image

    ingest_clip(archive, tmp_path, [], effect=effect)
    assert get_dense_fraction(archive, 5, 28) == 1


def test_animal_appearing_with_lamp_is_dense(archive, tmp_path):
    ingest_clip(archive, tmp_path, [SyntheticAnimal(21, 40, 0.07, RED, is_stationary=True)], effect=add_second_lamp)
    assert get_dense_fraction(archive, 21, 40) == 1


def test_darkness_is_blind_and_lamp_onset_is_dense_only_briefly(archive, tmp_path):
    ingest_clip(archive, tmp_path, [SyntheticAnimal(54, 56)], 60, effect=make_darkness_effect(0, 45))
    assert get_dense_fraction(archive, 54, 56) == 1
    # The encoder needs two seconds to converge after the lamp turns on, and its artefacts resemble a fleeing animal.
    assert get_dense_fraction(archive, 0, 45) == get_dense_fraction(archive, 47, 50) == 0
    (stats,) = archive.stats()
    assert (stats.blind_seconds, stats.usable_seconds) == (45, 15)


def test_bioluminescence_in_darkness_is_dense(archive, tmp_path):
    def effect(image, time):
        image = make_darkness_effect(0, 40)(image, time)
        return cv2.circle(image, (300, 100), 7, (200, 160, 20), cv2.FILLED) if 20 <= time < 21 else image

    ingest_clip(archive, tmp_path, [], effect=effect)
    assert get_dense_fraction(archive, 20, 21) == 1
    assert get_dense_seconds(archive) <= 4


def test_frozen_video_is_blind(archive, tmp_path):
    frames = []

    def effect(image, time):
        frames.append(image)
        return frames[min(len(frames) - 1, 200)]

    ingest_clip(archive, tmp_path, [], effect=effect, options={"qp": "22", "preset": "ultrafast", "g": "10"})
    assert {(segment.offset >= 20, segment.row.blind) for segment in archive.segments()} == {
        (False, ""),
        (True, "frozen"),
    }


def test_covered_lens_is_dense_and_blind(archive, tmp_path):
    ingest_clip(archive, tmp_path, [], effect=lambda image, time: np.full_like(image, 90) if 20 <= time < 30 else image)
    assert get_dense_fraction(archive, 20, 30) == 1
    assert archive.stats()[0].blind_seconds == 10


def test_camera_movement_is_dense(archive, tmp_path):
    ingest_clip(
        archive, tmp_path, [], effect=lambda image, time: np.roll(image, int(20 * np.clip(time - 28, 0, 99)), 1)
    )
    assert get_dense_fraction(archive, 29, 40) == 1
    assert get_dense_fraction(archive, 0, 25) == 0


def test_short_clips_are_dense_until_model_has_enough_samples(archive, tmp_path):
    for n in range(8):
        ingest_clip(archive, tmp_path, [SyntheticAnimal(31, 33)], 5, f"CAM_20260101T000{n}00Z", first=5 * n)
    reasons = [
        next(segment.row.reason for segment in archive.segments() if segment.start.minute == n) for n in (0, 1, 3, 5, 7)
    ]
    assert reasons == ["unmodelled", "unmodelled", "no change", "no change", "no change"]
    assert sum(segment.seconds for segment in archive.segments(kind="dense") if segment.start.minute == 6) >= 2


def test_mask_applies_to_its_region_from_its_start_time(archive, tmp_path):
    archive.set_camera("CAM", CameraSettings(masks=(((0, 0), (1, 0), (1, 0.3), (0, 0.3)),)), "2026-01-01T00:00:30")
    ingest_clip(
        archive,
        tmp_path,
        [SyntheticAnimal(10, 12, y_fraction=0.15), SyntheticAnimal(40, 42, y_fraction=0.15), SyntheticAnimal(50, 52)],
        60,
    )
    assert [get_dense_fraction(archive, start, start + 2) for start in (10, 40, 50)] == [1, 0, 1]


def test_masking_noisy_region_allows_detection_elsewhere(archive, tmp_path):
    def add_shimmer(image, time):
        ripples = np.random.default_rng(round(time * 10)).integers(0, 60, (12, 40, 3), np.uint8)
        image[:140] = cv2.add(image[:140], cv2.resize(ripples, (FRAME_SIZE[0], 140)))
        return image

    archive.set_camera("CAM", CameraSettings(masks=(((0, 0), (1, 0), (1, 0.45), (0, 0.45)),)))
    ingest_clip(archive, tmp_path, [SyntheticAnimal(20, 23, y_fraction=0.8)], effect=add_shimmer)
    assert get_dense_fraction(archive, 20, 23) == 1
    assert get_dense_seconds(archive) <= 8


def test_keyframe_sampling_misses_brief_animal_and_verify_warns(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.mp4", visitors=[SyntheticAnimal(5.2, 5.8), SyntheticAnimal(20, 23)])
    archive.ingest(source, options=Options(look_every="keyframe"))
    assert (get_dense_fraction(archive, 5.2, 5.8), get_dense_fraction(archive, 20, 23)) == (0, 1)
    assert any("keyframes only" in finding.message for finding in archive.verify())


@pytest.mark.parametrize("frame_count", [9, 10, 40])
def test_mode_of_two_appearances_selects_one_without_mixing(frame_count):
    rng = np.random.default_rng(frame_count)
    appearances = rng.integers(20, 230, (2, 30, 30))
    mode_image = compute_mode_frame(
        [np.uint8(appearances[n % 2] + rng.integers(0, 3, (30, 30))) for n in range(frame_count)]
    )
    assert np.abs(mode_image - appearances[0]).max() <= 2


@pytest.mark.parametrize("frame_count", range(1, 40, 3))
def test_sorting_network_matches_numpy_sort(frame_count):
    stack = np.random.default_rng(frame_count).integers(0, 255, (frame_count, 30, 30), np.uint8)
    assert np.array_equal(sort_per_pixel(list(stack)), np.sort(stack, axis=0))


@pytest.mark.parametrize(("end", "expected_gop_count"), [(14, 1), (18, 2)], ids=["gone before", "in view until"])
def test_open_gop_after_an_event_is_kept_only_if_the_animal_may_be_in_it(archive, tmp_path, end, expected_gop_count):
    options = X264_B | {"x264-params": "keyint=60:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 30, [SyntheticAnimal(13, end)], options=options))
    assert get_dense_fraction(archive, 13, end) == 1
    assert get_dense_seconds(archive) == pytest.approx(6 * expected_gop_count, abs=0.5)


def test_only_the_colour_difference_towards_grey_is_limited_in_green_water():
    green_water, residual = np.full((2, 48, 32), 128, np.uint8)
    green_water[32:, 16:] = 68
    residual[0, 0], residual[32, 0], residual[32, 16] = 188, 158, 188
    assert SaturationLimiter(np.full_like(green_water, 128)).limit_residual(residual) is residual
    limited = SaturationLimiter(green_water).limit_residual(residual)
    assert (limited[0, 0], limited[32, 0], limited[32, 16]) == (188, 158, 148)
