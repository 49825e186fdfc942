"""Cue files, pattern types, firing decisions, actions and rehearsals."""

import json
import re
import sys
import threading
import time
import wave
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from clips import FRAME_SIZE, X264_B, make_clip
from seareel import Archive
from seareel.catalog.live_rows import Reading
from seareel.core import timestamps
from seareel.core.errors import InputError
from seareel.core.intervals import merge_intervals
from seareel.core.settings import CameraSettings, Options
from seareel.core.timestamps import US_PER_SECOND
from seareel.cues.audio_matching import AudioMatcher
from seareel.cues.decision import CueEvaluator, ScoreSample
from seareel.cues.image_matching import ImageMatcher
from seareel.cues.loader import load_cues
from seareel.cues.motion import MotionScorer
from seareel.cues.online_model import OnlineModelLearner
from seareel.cues.rehearsal import RehearsalTask, iter_firing_decisions, score_task
from seareel.cues.schema import Cue, CueConfig, Pattern, Sensor
from seareel.cues.sensor_log import SensorCsvReader
from seareel.cues.sensor_matching import SensorScorer
from seareel.live.cue_scheduler import CueScheduler
from seareel.live.mqtt import MqttTopicClient
from seareel.live.status import get_current_time_us
from seareel.video.scale import downscale_frame
from seareel.video.synthetic_scene import Scene, SyntheticAnimal
from watch_fixtures import (
    URL_ENCODED_PASSWORD,
    TcpCamera,
    get_free_port,
    make_burst_script,
    record_camera,
    run_mqtt_broker,
    run_watcher,
    run_webhook_server,
    stream_file,
    wait_until,
)

START_US = 1_767_225_600 * US_PER_SECOND
SAMPLE_RATE = 16_000
FISH_CUE_TOML = '[[cue]]\nname = "fish"\n[[cue.pattern]]\ncamera = "CAM"\nmotion = true\n'


def write_cue_file(directory, text):
    (directory / "cues.toml").write_text(text)
    return str(directory / "cues.toml")


def downscale_image(image):
    return downscale_frame(av.VideoFrame.from_ndarray(image, format="bgr24"), 320)


def get_firing_times(cue, scores, interval=0.2):
    """Return the times in seconds at which `cue` fires, given the pattern `scores` of each tick."""
    evaluator = CueEvaluator(CueConfig(cues=(cue,), sensors=(Sensor(name="s"),), interval=interval), 0)
    ticks = (
        (
            tick_index,
            [
                ScoreSample(tick_index, 0, pattern_index, score)
                for pattern_index, score in enumerate(np.ravel(row).tolist())
            ],
        )
        for tick_index, row in enumerate(scores)
    )
    return [
        decision.time_us / US_PER_SECOND
        for tick, samples in ticks
        if (decision := evaluator.evaluate_tick(tick, samples))
    ]


def get_motion_firing_times(
    seconds, animals=(), effect=lambda image, _: image, lead=0.0, snow_particle_count=40, **settings
):
    pattern = Pattern(camera="CAM", motion=True, **settings)
    learner, times = OnlineModelLearner(), np.arange(seconds * 5) / 5
    scorer, scores = MotionScorer(learner, pattern, lead), []
    for time_seconds, image in zip(
        times, Scene(animals, FRAME_SIZE, snow_particle_count).render_frames(times), strict=True
    ):
        time_us = START_US + round(time_seconds * US_PER_SECOND)
        frame = downscale_image(effect(image, time_seconds))
        learner.add_frame(time_us, frame)
        scores.append(scorer.score_frame(time_us, frame))
    return get_firing_times(Cue(name="fish", patterns=(pattern,), output_interval=0.4), scores)


def test_motion_fires_promptly_in_region_and_earlier_with_lead():
    low_animal, crossing_animal = SyntheticAnimal(6, 8, y_fraction=0.85), SyntheticAnimal(10, 16, y_fraction=0.3)
    assert get_motion_firing_times(17, [low_animal, crossing_animal]) == pytest.approx([6.2, 10.2], abs=0.21)
    (time_without_lead,), (time_with_lead,) = (
        get_motion_firing_times(17, [low_animal, crossing_animal], lead=lead, region=(0.6, 0, 1, 0.6))
        for lead in (0, 1.5)
    )
    assert time_without_lead == pytest.approx(13.4, abs=0.3)
    assert time_without_lead - time_with_lead == pytest.approx(1.5, abs=0.5)


def test_motion_fires_before_background_model_exists():
    assert get_motion_firing_times(5, [SyntheticAnimal(0.6, 4)]) == pytest.approx([0.8], abs=0.21)


def add_weed_and_flicker(image, time_seconds):
    for root in range(200, 300, 14):
        rise = np.linspace(0, 1, 8)
        line = np.stack([root + 9 * rise**2 * np.sin((1 + root / 300) * time_seconds + root), 180 - 45 * rise], axis=1)
        cv2.polylines(image, [line.astype(np.int32)], False, (45, 120, 60), 1, cv2.LINE_AA)
    return cv2.convertScaleAbs(image, alpha=1 + 0.05 * np.sin(5 * time_seconds))


def simulate_lamp(image, time_seconds):
    """Simulate a lamp that is on from 8 to 16 s in a dark scene, with auto-exposure settling after it turns on."""
    return cv2.convertScaleAbs(image, alpha=0.04 if not 8 <= time_seconds < 16 else 1 + 0.8 * np.exp(8 - time_seconds))


def add_spotlight(image, time_seconds):
    """Add a hard-edged circle of light whose brightness ramps up."""
    gain = np.ones(image.shape, np.float32)
    cv2.circle(
        gain, (160, 110), 28, [1 + 0.7 * min(1, (time_seconds - 8) / 0.7) * (8 <= time_seconds < 14)] * 3, cv2.FILLED
    )
    return cv2.convertScaleAbs(image * gain)


@pytest.mark.parametrize("effect", [add_weed_and_flicker, simulate_lamp, add_spotlight])
def test_weed_flicker_and_lamps_do_not_fire_motion_cue(effect):
    assert get_motion_firing_times(22, effect=effect, snow_particle_count=150) == []


def test_lamp_does_not_refire_cue_for_same_animal():
    def simulate_triggered_lamp(image, time_seconds):
        return cv2.convertScaleAbs(image, alpha=1.2 if 6.6 < time_seconds < 20 else 0.4)

    assert get_motion_firing_times(
        30, [SyntheticAnimal(6, 16), SyntheticAnimal(26, 29)], simulate_triggered_lamp
    ) == pytest.approx([6.2, 26.2], abs=0.21)


def test_image_matcher_tolerates_scale_and_brightness_and_rejects_others():
    def render_scene(*animals):
        return next(Scene(animals).render_frames([1]))

    crop = render_scene(SyntheticAnimal(0, 2, is_stationary=True))[140:185, 262:366]
    example = cv2.imencode(".png", crop)[1].tobytes()
    matcher = ImageMatcher(example, Pattern())
    similar_image = render_scene(SyntheticAnimal(0, 4, length_fraction=0.15, y_fraction=0.7))
    assert (
        min(
            matcher.score_frame(downscale_image(candidate), 640)
            for candidate in (similar_image, cv2.flip(similar_image, 1), similar_image // 2)
        )
        > 0.6
    )
    assert (
        max(
            matcher.score_frame(downscale_image(render_scene(*candidate)), 640)
            for candidate in ([], [SyntheticAnimal(0, 4, colour=(230, 230, 230))])
        )
        < 0.5
    )
    assert ImageMatcher(example, Pattern(region=(0, 0, 1, 0.4))).score_frame(downscale_image(similar_image), 640) < 0.5


def generate_chirp(start_hz, end_hz, seconds=0.8, rate=SAMPLE_RATE):
    return np.sin(2 * np.pi * np.cumsum(np.linspace(start_hz, end_hz, round(seconds * rate))) / rate).astype(np.float32)


def save_wave(path, samples, rate=SAMPLE_RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 20_000).astype("<i2").tobytes())
    return path


def test_audio_matcher_tolerates_noise_and_rejects_other_signals(tmp_path):
    example = save_wave(
        tmp_path / "call.wav", np.pad(generate_chirp(400, 900, rate=44_100), 20_000), 44_100
    ).read_bytes()
    matcher, rng = AudioMatcher(example, Pattern(), 0), np.random.default_rng(0)

    def score_signal(signal, matcher=matcher):
        signal = np.pad(signal, (SAMPLE_RATE // 2, SAMPLE_RATE // 10))
        rumble = np.cumsum(rng.normal(0, 0.002, len(signal)))
        return matcher.score_audio(
            (0.05 * signal + rng.normal(0, 0.05, len(signal)) + rumble).astype(np.float32), SAMPLE_RATE
        )

    assert min(score_signal(generate_chirp(400, 900)), score_signal(generate_chirp(410, 920, 0.78))) > 0.5
    other_signals = (
        generate_chirp(900, 400),
        generate_chirp(650, 650),
        generate_chirp(1500, 2500),
        np.zeros(SAMPLE_RATE),
        rng.normal(0, 9, SAMPLE_RATE),
        generate_chirp(400, 650, 0.4),
    )
    assert (
        max(map(score_signal, other_signals)) < 0.5
        and matcher.score_audio(np.zeros(2 * SAMPLE_RATE, np.float32), SAMPLE_RATE) == 0
    )
    assert score_signal(generate_chirp(400, 650, 0.4), AudioMatcher(example, Pattern(), 0.39)) > 0.5


def get_sensor_firing_times(values, lead=0.0, **settings):
    cue = Cue(name="c", patterns=(Pattern(sensor="s", **settings),), lead=lead, output_interval=2)
    scorer = SensorScorer(CueConfig(cues=(cue,), sensors=(Sensor(name="s"),), interval=1), "s")
    return get_firing_times(
        cue, [scorer.feed_reading(n * US_PER_SECOND, value)[0].score for n, value in enumerate(values)], 1
    )


def test_sensor_patterns_match_range_and_shape():
    ramp = [*range(20), *range(20, 0, -1)]
    assert get_sensor_firing_times(ramp, above=10.5) == [11]
    assert get_sensor_firing_times(ramp, above=10.5, lead=3) == [8]
    assert get_sensor_firing_times(ramp, above=4.5, below=7.5) == [5, 33]
    plume, baseline = [0, 2, 4, 6, 8, 7, 6, 5, 4, 3, 2, 1, 0], [0] * 15
    readings = 30 + np.array(
        [*baseline, *plume, *baseline, *np.divide(plume, 10), *baseline, *np.negative(plume), *baseline]
    )
    shape = {"shape": (0, 8, 4, 0), "seconds": 12}
    assert get_sensor_firing_times(readings, **shape) == pytest.approx([27], abs=1)
    assert get_sensor_firing_times(readings, lead=4, **shape) == pytest.approx([23], abs=1)


def test_weighted_score_fires_at_most_once_per_output_interval():
    first_pattern, second_pattern, veto = (
        Pattern(camera=name, motion=True, weight=weight) for name, weight in (("A", 2), ("B", 1), ("C", -3))
    )
    scores = [
        (1, 0, 0),
        (1, 1, 1),
        (1, 0.5, 0),
        (0, 0, 0),
        (1, 1, 0),
        (1, 1, 0),
        (1, 1, 0),
        (1, 1, 0),
        (1, 1, 0),
        (1, 1, 0),
    ]
    settings = {"name": "c", "patterns": (first_pattern, second_pattern, veto), "threshold": 2.5, "output_interval": 3}
    assert get_firing_times(Cue(**settings), scores, 1) == [2, 5]
    assert get_firing_times(Cue(**settings, repeat=True), scores, 1) == [2, 5, 8]
    assert get_firing_times(Cue(**settings, settle=4), scores, 1) == [2]
    cue_with_hold = Cue(
        name="c", patterns=(Pattern(camera="A", motion=True, hold=2), second_pattern), threshold=2, output_interval=2
    )
    assert get_firing_times(cue_with_hold, [(1, 0), (0, 0), (0, 1), (0, 0), (1, 0), (0, 0), (0, 0), (0, 1)], 1) == [2]


def test_tick_waits_for_lagging_camera_but_not_for_stalled_camera():
    cue = Cue(
        name="c",
        patterns=(Pattern(camera="A", motion=True), Pattern(camera="B", motion=True, weight=-1)),
        threshold=0.5,
    )
    decisions, stop_event, tick = [], threading.Event(), get_current_time_us() // 200_000
    scheduler = CueScheduler(CueConfig(cues=(cue,)), decisions.append)
    for camera, tick_offset, score in (("B", 0, 0), ("A", 0, 0), ("A", 1, 1), ("B", 1, 1), ("B", 2, 0), ("A", 3, 1)):
        scheduler.submit_samples(("pictures", camera), [ScoreSample(tick + tick_offset, 0, "AB".index(camera), score)])
    threading.Thread(target=scheduler.run, args=[stop_event]).start()
    wait_until(lambda: decisions)
    stop_event.set()
    assert [decision.time_us // 200_000 - tick for decision in decisions] == [2]


def add_audio_track(clip, target, samples):
    with av.open(clip) as source, av.open(target, "w") as output:
        video, audio = (
            output.add_stream_from_template(source.streams.video[0]),
            output.add_stream("aac", SAMPLE_RATE, layout="mono"),
        )
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, 0, Fraction(1, SAMPLE_RATE)
        video_packets = [packet for packet in source.demux() if packet.size]
        for packet in video_packets:
            packet.stream = video
        output.mux(
            sorted(
                [*video_packets, *audio.encode(frame), *audio.encode(None)],
                key=lambda packet: packet.dts * packet.time_base,
            )
        )
    return target


def test_rehearsal_matches_live_firings_and_runs_no_actions(archive, run_seareel, tmp_path):
    animals = [SyntheticAnimal(8, 11), SyntheticAnimal(19.5, 22, colour=(230, 230, 230))]
    noise = np.random.default_rng(0).normal(0, 0.02, 26 * SAMPLE_RATE)
    noise[14 * SAMPLE_RATE :][: len(generate_chirp(400, 900))] += 0.2 * generate_chirp(400, 900)
    clip = add_audio_track(make_clip(tmp_path / "clip.mp4", 26, animals, options=X264_B), tmp_path / "clip.ts", noise)
    save_wave(tmp_path / "call.wav", generate_chirp(400, 900))
    cv2.imwrite(
        tmp_path / "orange.png",
        next(Scene([SyntheticAnimal(0, 2, is_stationary=True)], FRAME_SIZE).render_frames([1]))[70:93, 131:183],
    )
    with run_webhook_server() as webhook_server:
        action = f'action = [{{webhook = "http://{webhook_server.address}/"}}]\n'
        cues = write_cue_file(
            tmp_path,
            f'[[cue]]\nname = "moves"\npattern = [{{camera = "CAM", motion = true}}]\noutput-interval = 5\n{action}'
            f'[[cue]]\nname = "orange"\npattern = [{{camera = "CAM", picture = "orange.png"}}]\n{action}'
            f'[[cue]]\nname = "call"\npattern = [{{camera = "CAM", sound = "call.wav"}}]\n{action}',
        )
        record_camera(archive, make_burst_script(clip), cues=cues, recording_seconds=10)
        live = run_seareel("firings", "--json").json
        rehearsed = run_seareel("rehearse", cues, "--runner", "local", "--json").json
        assert len(webhook_server.calls) == len(live) == len(list(archive.live.firings()))
    start_us = next(archive.segments()).row.start_us
    assert [firing["cue"] for firing in live] == ["moves", "orange", "call", "moves"]
    assert [(timestamps.parse_time_us(firing["time"]) - start_us) / US_PER_SECOND for firing in live] == pytest.approx(
        [8.3, 8.4, 14.9, 19.8], abs=0.4
    )
    compared_fields = "cue", "time", "score", "scores"
    assert [[firing[name] for name in compared_fields] for firing in rehearsed] == [
        [firing[name] for name in compared_fields] for firing in live
    ]


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    """Return a clip that starts 190 s before a rehearsal task boundary, with a fish that spans the boundary."""
    path = tmp_path_factory.mktemp("long") / "CAM_20260101T001650Z.mp4"
    return make_clip(
        path,
        215,
        [SyntheticAnimal(30, 34), SyntheticAnimal(188, 194), SyntheticAnimal(205, 209)],
        rate=2,
        size=(160, 90),
    )


def test_rehearsal_is_independent_of_task_split_and_reports_reduced_intervals(
    archive, run_seareel, long_clip, tmp_path
):
    archive.ingest(long_clip)
    cues = write_cue_file(
        tmp_path, "interval = 0.5\n" + FISH_CUE_TOML + '[[cue.action]]\nwebhook = "http://${NOT_SET}/"'
    )
    result, bundle = archive.live.rehearse(cues), load_cues(cues, is_live=False)
    single_task = RehearsalTask(("pictures", "CAM"), START_US, START_US + 3600 * US_PER_SECOND)
    assert [firing.decision for firing in result.firings] == list(
        iter_firing_decisions(
            bundle, 0, [scores for _, scores in score_task(archive._open_catalog(), bundle, single_task)]
        )
    )
    assert [(firing.decision.time_us - START_US) / US_PER_SECOND - 1010 for firing in result.firings] == [
        30.5,
        188.5,
        205.5,
    ]
    reduced = merge_intervals(
        (segment.row.start_us, segment.row.end_us) for segment in archive.segments() if not segment.intact
    )
    assert result.coverage[0].reduced == tuple(reduced) and len(result.coverage[0].reduced) > 1
    output = run_seareel("rehearse", cues, "--from", "2026-01-01T00:18", "--to", "2026-01-01T00:20:10").stdout
    assert output.count("CAM motion") == 1 and "only time-lapse frames" in output


def test_masked_region_does_not_fire_cues(archive, tmp_path):
    animals = [SyntheticAnimal(3, 5, y_fraction=0.25), SyntheticAnimal(8, 10, y_fraction=0.75)]
    archive.ingest(make_clip(tmp_path / "CAM_20260101T000000Z.mp4", 11, animals), options=Options(keep_all=True))
    cv2.imwrite(
        str(tmp_path / "fish.png"),
        next(Scene([SyntheticAnimal(0, 2, is_stationary=True)], FRAME_SIZE).render_frames([1]))[70:93, 131:183],
    )
    archive.set_camera("CAM", CameraSettings(masks=(((0, 0), (1, 0), (1, 0.5), (0, 0.5)),)))
    patterns = {
        "moves": "motion = true",
        "looks": 'picture = "fish.png"',
        "top": "motion = true\nregion = [0, 0, 1, 0.4]",
    }
    text = "".join(
        f'[[cue]]\nname = "{name}"\n[[cue.pattern]]\ncamera = "CAM"\n{pattern}\n' for name, pattern in patterns.items()
    )
    firings = (firing.decision for firing in archive.live.rehearse(write_cue_file(tmp_path, text)).firings)
    assert {(firing.cue, firing.time_us > START_US + 7 * US_PER_SECOND) for firing in firings} == {
        ("moves", True),
        ("looks", True),
        ("top", False),
    }


@pytest.mark.slow
def test_yarn_rehearsal_matches_inline_rehearsal(hbase_url, long_clip, tmp_path, mrjob_conf):
    cues = write_cue_file(tmp_path, "interval = 0.5\n" + FISH_CUE_TOML)
    with Archive(hbase_url) as archive:
        archive.ingest(long_clip, options=Options(keep_all=True))
        inline_result = archive.live.rehearse(cues)
        assert len(inline_result.firings) == 3 and archive.live.rehearse(cues, runner="hadoop") == inline_result


def test_actions_run_and_slow_or_failing_actions_do_not_block(archive, tmp_path, caplog):
    clip = make_clip(tmp_path / "clip.ts", 8, [SyntheticAnimal(4, 6)])
    received_messages, output_path = [], tmp_path / "action-output"
    program = [
        sys.executable,
        "-c",
        "import sys; open(sys.argv[1], 'w').write(sys.argv[2] + sys.stdin.read())",
        str(output_path),
        "$(x); y",
    ]
    with run_webhook_server() as webhook_server, run_mqtt_broker(tmp_path, get_free_port()) as mqtt:
        actions = [
            f'webhook = "http://{webhook_server.address}/slow"\ntimeout = 600',
            f'webhook = "http://{webhook_server.address}/fail"',
            f'webhook = "http://127.0.0.1:{get_free_port()}/hunter2"',
            f'webhook = "http://sea:{URL_ENCODED_PASSWORD}@{webhook_server.address}/ok?token=hunter2"',
            f'mqtt = "{mqtt}/deck/lamp"\nmessage = "ON"',
            f'mqtt = "{mqtt.replace(URL_ENCODED_PASSWORD, "hunter2-wrong")}/deck/lamp"\ntimeout = 0.2',
            f"run = {json.dumps(program)}",
            'run = ["sleep", "600"]\ntimeout = 0.2',
        ]
        lamp_topic = MqttTopicClient(f"{mqtt}/deck/lamp", print, received_messages.append)
        cues = write_cue_file(tmp_path, FISH_CUE_TOML + "".join(f"[[cue.action]]\n{action}\n" for action in actions))
        with run_watcher(archive, [TcpCamera(lambda send: stream_file(clip, send, 4)).url], cues=cues) as watcher:
            wait_until(lambda: watcher.status.cameras["CAM"].archived_us and received_messages)
            (firing,) = wait_until(
                lambda: [firing for firing in archive.live.firings("CAM") if len(firing.actions) == 7]
            )
            assert watcher.status.cameras["CAM"].frame_count == 80
        lamp_topic.close()
    assert sorted((result.action.split(":")[0], result.message) for result in firing.actions if not result.ok) == [
        ("mqtt", "the broker refuses (not authorized)"),
        ("run sleep", "the command was killed after 0.2 s"),
        ("webhook http", "Connection refused"),
        ("webhook http", "the server responded with status 500"),
    ]
    ((_, headers, body),) = (call for call in webhook_server.calls if call[0].startswith("/ok"))
    assert headers["Authorization"] == "Basic c2VhOmh1bnRlcjJAc2Vh"
    assert json.loads(body)["time"] == timestamps.format_iso(firing.time_us)
    assert received_messages == [b"ON"] and output_path.read_text() == f"$(x); y{body.decode()}\n"
    assert "hunter2" not in caplog.text + repr(firing) + repr(archive.live.states())


def test_sensor_and_camera_patterns_combine_and_stored_readings_are_rehearsed(archive, tmp_path):
    clips = [
        make_clip(tmp_path / f"{n}.ts", 7.5, [SyntheticAnimal(start, 7.5)], seed=n) for n, start in enumerate((3.5, 5))
    ]
    log, port = tmp_path / "ctd.csv", get_free_port()
    log.write_text("Time;Temperature\n2026-01-01T00:00:00Z;99\n")
    sensors = '[[sensor]]\nname = "temperature"\ncsv = "ctd.csv"\n[[sensor]]\nname = "mud"\nfield = "ntu"\n'
    patterns = 'pattern = [{camera = "A", motion = true}, {camera = "B", motion = true}, {sensor = "mud", below = 5}]'
    cues = write_cue_file(
        tmp_path,
        f'{sensors}mqtt = "mqtt://sea:{URL_ENCODED_PASSWORD}@127.0.0.1:{port}/ctd/mud"\n'
        f'[[cue]]\nname = "both"\nthreshold = 2.5\n{patterns}\n'
        '[[cue]]\nname = "warm"\npattern = [{sensor = "temperature", above = 4}]\n',
    )
    start_event = threading.Event()
    sources = [TcpCamera(lambda send, clip=clip: (start_event.wait(), stream_file(clip, send))).url for clip in clips]
    with run_watcher(archive, sources, ["A", "B"], cues=cues, stall_seconds=60) as watcher:
        wait_until(lambda: any("broker cannot be reached" in problem for problem in watcher.status.list_problems()))
        with run_mqtt_broker(tmp_path, port) as mqtt:
            ctd = MqttTopicClient(f"{mqtt}/ctd/mud", print)
            wait_until(lambda: ctd.publish(b'{"ntu": 1.5}', 10) or time.sleep(0.1) or watcher.status.readings["mud"])
            ctd.publish(b"garbage", 10)
            start_event.set()
            for text in (
                f"{timestamps.format_iso(get_current_time_us())};3,5\nbroken;1\n",
                f"{timestamps.format_iso(get_current_time_us() + US_PER_SECOND)};4",
                ",5\n",
            ):
                with log.open("a") as file:
                    file.write(text)
                time.sleep(0.5)
            wait_until(lambda: all(camera.reconnect_count for camera in watcher.status.cameras.values()))
            ctd.close()
    live = list(archive.live.firings())
    assert [(firing.camera, firing.cue) for firing in live] == [("", "warm"), ("A", "both"), ("B", "both")]
    assert 5 < (live[1].time_us - next(archive.segments("B")).row.start_us) / US_PER_SECOND < 6
    assert [reading.value for reading in archive.orm.scan(Reading, "temperature")] == [99, 3.5, 4.5]
    log.unlink()
    rehearsed = archive.live.rehearse(cues, "2026-06-01").firings
    assert [(firing.decision.cue, firing.decision.time_us) for firing in rehearsed] == [
        (firing.cue, firing.time_us) for firing in live[:2]
    ]


def test_rehearsal_reads_unwatched_csv_and_reports_invalid_line(archive, clip, tmp_path):
    archive.ingest(clip)
    rows = "".join(f"2026-01-01 01:00:{n:02},{n},{'NaN' if n == 3 else n % 10}\n" for n in range(30))
    (tmp_path / "ctd.csv").write_text(f"Mooring 7\nSample Time,depth,Temp (C)\nlocal,m,degree_C\n{rows}")
    sensor = '[[sensor]]\nname = "t"\ncsv = "ctd.csv"\ncolumn = "temp (c)"\ntimezone = "Europe/Oslo"\n'
    cues = write_cue_file(
        tmp_path,
        f'{sensor}{FISH_CUE_TOML}[[cue.pattern]]\nsensor = "t"\nabove = 3.5'.replace(
            '"fish"', '"fish"\nthreshold = 1.5'
        ),
    )
    assert [firing.decision.time_us - START_US for firing in archive.live.rehearse(cues).firings] == [14_200_000]
    with (tmp_path / "ctd.csv").open("a") as file:
        file.write("2026-01-01 01:00:31,31,warm\n")
    with pytest.raises(InputError, match=r"ctd.csv, line 34: .*'warm' is not a number"):
        archive.live.rehearse(cues)


def test_replaced_sensor_log_is_read_from_start(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("time,value\n")
    log = SensorCsvReader(Sensor(name="s", csv=str(path)))
    assert list(log.iter_new_readings()) == []
    for value in (1, 2):
        (tmp_path / "new").write_text(f"value,time\n{value},2026-01-01T00:00:00Z\n")
        (tmp_path / "new").replace(path)
        assert [*log.iter_new_readings(), *log.iter_new_readings()] == [(START_US, value)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            FISH_CUE_TOML + "regoin = [0, 0, 1, 1]",
            "line 6 (cue 1, pattern 1, regoin): there is no such setting here; write region",
        ),
        (
            FISH_CUE_TOML + "region = [\n0,\n0,\n640,\n1]",
            "line 6 (cue 1, pattern 1, region 3): expected a number <= 1.0",
        ),
        (FISH_CUE_TOML + "region = [0.5, 0, 0.5, 1]", "line 6 (cue 1, pattern 1, region): it is empty"),
        (FISH_CUE_TOML + "weight = nan", "line 6 (cue 1, pattern 1, weight)"),
        (FISH_CUE_TOML + "match = 0.5", "line 6 (cue 1, pattern 1, match): it has no effect on a motion pattern"),
        (FISH_CUE_TOML + "above = 1", "line 3 (cue 1, pattern 1): a pattern is one of"),
        (FISH_CUE_TOML + FISH_CUE_TOML, "line 7 (cue 2, name): there is already a cue fish"),
        (
            FISH_CUE_TOML + '[[cue.pattern]]\ncamera = "CAM"\npicture = "absent.png"',
            "line 8 (cue 1, pattern 2, picture)",
        ),
        (FISH_CUE_TOML + '[[cue.pattern]]\ncamera = "CAM"\npicture = "cues.toml"', "this image cannot be decoded"),
        (FISH_CUE_TOML + '[[cue.pattern]]\ncamera = "CAM"\nsound = "cues.toml"', "this audio file cannot be decoded"),
        (
            FISH_CUE_TOML + '[[cue.pattern]]\nsensor = "ctd"\nabove = 1',
            "line 7 (cue 1, pattern 2, sensor): there is no such sensor",
        ),
        (FISH_CUE_TOML + '[[cue.pattern]]\ncamera = "CAM"\nmotion = true', "line 1 (cue 1): it has several patterns"),
        (FISH_CUE_TOML.replace("CAM", "CMA"), "line 4 (cue 1, pattern 1, camera): there is no such camera"),
        (
            FISH_CUE_TOML.replace('"fish"', '"fish"\noutput-interval = 0.3'),
            "line 3 (cue 1, output-interval): it must be at least twice",
        ),
        (FISH_CUE_TOML.replace('"fish"', '"fish"\nthreshold = 2'), "could never fire"),
        (FISH_CUE_TOML.replace('"fish"', "fish"), "line 2, column 8: this is not TOML"),
        (FISH_CUE_TOML.replace("[[cue]]", "[cue]"), "write [[cue]]"),
        (FISH_CUE_TOML + '[[cue.action]]\nrun = "lamp on"', "line 7 (cue 1, action 1, run): expected a list"),
        (FISH_CUE_TOML + '[[cue.action]]\nrun = ["./absent"]', "not an executable program"),
        (
            FISH_CUE_TOML + '[[cue.action]]\nwebhook = "htp://a:hunter2@b"',
            "line 7 (cue 1, action 1, webhook): the URL must begin",
        ),
        (FISH_CUE_TOML + '[[cue.action]]\nmqtt = "mqtt://a:hunter2@127.0.0.1"', "one topic"),
        ('[[sensor]]\nname = "s"\ncsv = "cues.toml"', "there is no column `time`"),
        ("", "it declares no cue"),
    ],
)
def test_invalid_cue_file_reports_location_before_watcher_starts(archive, tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as exception_info:
        archive.live.watch(["rtsp://127.0.0.1/"], ["CAM"], cues=write_cue_file(tmp_path, text))
    assert "hunter2" not in str(exception_info.value) and [path.name for path in tmp_path.iterdir()] == ["cues.toml"]
