"""Streaming fragments, decoded independently with PyAV."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import av
import cv2
import numpy as np
import pytest

from browser_fixtures import (
    FORMATS,
    SECOND,
    SECOND_CLIP_OFFSET_SECONDS,
    START_US,
    X265,
    draw_frame_number,
    format_time,
    read_frame_number,
)
from clips import CLIP_STEM, X264, X264_B, make_clip, read_packets, remux
from seareel import Archive, InputError, Options
from seareel.catalog.segments import StoredSegment
from seareel.core import timestamps
from seareel.playback.streaming.fragments import CODECS, H264, FragmentVideo
from seareel.playback.streaming.limits import BusyError, RequestCancelledError
from seareel.playback.streaming.service import NoFootageError
from seareel.playback.streaming.transcoded_fragments import Transcoder
from seareel.video.decode import Decoder
from seareel.video.synthetic_scene import SyntheticAnimal
from streaming_limits import is_idle

pytestmark = pytest.mark.xdist_group("web")

EPOCH_US = timestamps.parse_time_us("2026-01-01")


@pytest.fixture
def streams(populated_archive_path):
    with Archive(populated_archive_path) as archive:
        yield archive.streams


def fetch_fragments(streams, camera, start_us=START_US, end=None, **options):
    fragments, next_us = [], start_us
    while next_us is not None:
        fragment = streams.fragment(camera, timestamps.format_iso(next_us), end, follows=bool(fragments), **options)
        assert fragment.next_us is None or fragment.next_us > next_us
        fragments += [fragment] * bool(fragment.video)
        next_us = fragment.next_us
    return fragments


def decode_frames(fragments):
    """Return (capture time, greyscale image) for each frame. Assert that the MP4 timestamps match the metadata."""
    timed_frames = []
    for fragment in fragments:
        with av.open(io.BytesIO(fragment.encode())) as container:
            frames = list(container.decode(video=0))
        expected_seconds = [fragment.video.first_seconds + offset / SECOND for offset in fragment.video.offsets_us]
        assert [frame.time for frame in frames] == pytest.approx(expected_seconds, abs=0.0002)
        timed_frames += zip(fragment.video.times_us, (frame.to_ndarray(format="gray") for frame in frames), strict=True)
    return timed_frames


def read_frame_numbers(fragments, start_us=START_US):
    """Return the number drawn on each frame, and assert that it matches the frame's capture time."""
    pairs = [(round((time_us - start_us) / 1e5), read_frame_number(grey)) for time_us, grey in decode_frames(fragments)]
    assert all(expected == number for expected, number in pairs)
    return [number for _, number in pairs]


def decode_snapshot(snapshot):
    return cv2.imdecode(np.frombuffer(snapshot.data, np.uint8), cv2.IMREAD_GRAYSCALE)


@pytest.mark.parametrize("client_codecs", [CODECS, ()])
@pytest.mark.parametrize("name", FORMATS)
def test_every_frame_plays_once_at_its_capture_time(streams, name, client_codecs):
    expected = [n for n in range(40) if name != "uneven" or n % 10 < 7]
    assert read_frame_numbers(fetch_fragments(streams, name, plays=client_codecs)) == expected


def test_stored_packets_are_served_without_transcoding(streams, populated_archive_path):
    (fragment,) = fetch_fragments(streams, "b-frames")
    (source,) = populated_archive_path.parent.glob("formats/b-frames*")
    assert read_packets(io.BytesIO(fragment.encode())) == read_packets(source)
    assert streams.video_cache.currsize == 0


def test_closed_gop_hevc_is_remuxed_when_client_supports_it(archive, tmp_path):
    closed = X265 | {"x265-params": X265["x265-params"] + ":open-gop=0"}
    archive.ingest(
        make_clip(
            tmp_path / f"{CLIP_STEM}.ts",
            3,
            [SyntheticAnimal(0, 3)],
            codec="libx265",
            options=closed,
            effect=draw_frame_number,
        )
    )
    fragments = fetch_fragments(archive.streams, "CAM", EPOCH_US, plays=CODECS)
    assert {(fragment.metadata.pictures, fragment.video.codec[:4]) for fragment in fragments} == {("original", "hev1")}
    assert read_frame_numbers(fragments, EPOCH_US) == list(range(30))


def test_natural_mode_covers_every_recorded_second(streams):
    fragments = fetch_fragments(streams, "CAM", end=format_time(SECOND_CLIP_OFFSET_SECONDS))
    assert {number // 10 for number in read_frame_numbers(fragments)} == set(range(62))
    assert {fragment.metadata.pictures for fragment in fragments if fragment.metadata.held == "control"} == {"original"}
    assert sum(fragment.video.duration_us for fragment in fragments) == pytest.approx(62 * SECOND, abs=SECOND)


@pytest.mark.parametrize("speed", [8, 60, 10_000])
def test_fast_mode_includes_every_event_frame(streams, speed):
    events = decode_frames(fetch_fragments(streams, "CAM", mode="events"))
    fast = fetch_fragments(streams, "CAM", mode="fast", speed=speed)
    assert [time for time, _ in decode_frames(fragment for fragment in fast if fragment.metadata.kind == "dense")] == [
        t for t, _ in events
    ]
    for time_us, grey in decode_frames(fragment for fragment in fast if fragment.metadata.kind == "sparse"):
        assert 0 <= (time_us - START_US) % (SECOND_CLIP_OFFSET_SECONDS * SECOND) / 1e5 - read_frame_number(grey) < 13


def test_long_event_search_is_paginated(streams, monkeypatch):
    expected = fetch_fragments(streams, "CAM", mode="events")
    monkeypatch.setattr("seareel.playback.streaming.schedule._MAX_SCANNED_ROWS", 1)
    assert streams.fragment("CAM", format_time(40), mode="events").video is None
    assert fetch_fragments(streams, "CAM", mode="events") == expected


def test_event_in_overlapping_recording_is_played(archive, tmp_path):
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 30, [], flakes=0))
    later = make_clip(tmp_path / "CAM_20260101T000005Z.mp4", 20, [SyntheticAnimal(8, 11)], flakes=0)
    archive.ingest(later)
    fragments = fetch_fragments(archive.streams, "CAM", EPOCH_US)
    dense = [
        time_us for time_us, _ in decode_frames(fragment for fragment in fragments if fragment.metadata.kind == "dense")
    ]
    assert set(range(EPOCH_US + 13 * SECOND, EPOCH_US + 16 * SECOND, SECOND // 10)) <= set(dense)
    assert 29 * SECOND <= sum(fragment.video.duration_us for fragment in fragments) <= 34 * SECOND


@pytest.mark.parametrize("options", [X264, X264_B | {"flags": "+ildct"}])
def test_the_paper_profile_repeats_its_first_gop(archive, tmp_path, options):
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 5.5, [], options=options), options=Options(profile="paper"))
    fragments = fetch_fragments(archive.streams, "CAM", EPOCH_US)
    assert {fragment.metadata.pictures for fragment in fragments} == {"repeated"}
    assert [round((time_us - EPOCH_US) / 1e5) for time_us, _ in decode_frames(fragments)][:50] == list(range(50))
    assert fragments[-1].next_us == EPOCH_US + 5.5 * SECOND
    assert fetch_fragments(archive.streams, "CAM", EPOCH_US, mode="fast")[0].metadata.pictures == "skimmed"


def test_undecodable_footage_is_flagged_and_playback_continues(archive, tmp_path):
    def corrupt_packet(packet, index):
        if 20 <= index < 60:
            packet.update(bytes(packet)[:5] + b"\xff" * (packet.size - 5))
        return packet

    original_path = make_clip(tmp_path / "whole.mp4", 8, [SyntheticAnimal(0, 8)], effect=draw_frame_number)
    archive.ingest(remux(original_path, tmp_path / f"{CLIP_STEM}.mp4", corrupt_packet))
    fragments = fetch_fragments(archive.streams, "CAM", EPOCH_US)
    assert "missing" in {
        fragment.metadata.pictures for fragment in fragments if fragment.metadata.blind == "undecodable"
    }
    assert sum(fragment.video.duration_us for fragment in fragments) == 8 * SECOND
    assert read_frame_numbers([fragment for fragment in fragments if not fragment.metadata.blind], EPOCH_US) == [
        *range(20),
        *range(60, 80),
    ]
    assert decode_frames(fragments)


def test_frames_hidden_by_edit_list_are_not_played(archive, tmp_path):
    archive.ingest(
        make_clip(tmp_path / f"{CLIP_STEM}.mp4", 3, [SyntheticAnimal(0, 3)], shift=-0.5, effect=draw_frame_number)
    )
    assert read_frame_numbers(fetch_fragments(archive.streams, "CAM", EPOCH_US), EPOCH_US - SECOND // 2) == list(
        range(5, 30)
    )


def test_hidden_last_frame_does_not_cause_transcoding(archive, tmp_path):
    clip = make_clip(tmp_path / f"{CLIP_STEM}.mp4", 3, [SyntheticAnimal(0, 3)], effect=draw_frame_number)
    data = clip.read_bytes()
    # Shorten the edit list's only entry by one frame. Its duration follows the version and the entry count.
    offset = data.index(b"elst") + 12
    clip.write_bytes(
        data[:offset] + (int.from_bytes(data[offset : offset + 4]) * 29 // 30).to_bytes(4) + data[offset + 4 :]
    )
    archive.ingest(clip)
    fragments = fetch_fragments(archive.streams, "CAM", EPOCH_US)
    assert {fragment.metadata.pictures for fragment in fragments} == {"original"}
    assert read_frame_numbers(fragments, EPOCH_US) == list(range(29))


def test_fragment_stops_at_the_end_of_its_range(streams):
    fragments = fetch_fragments(streams, "raw", end=format_time(1.45))
    assert read_frame_numbers(fragments) == list(range(15))
    assert fragments[-1].metadata.end_us == START_US + 3 * SECOND // 2


def test_overlapping_recordings_do_not_alternate(archive, tmp_path):
    for seconds in (0, 5):
        clip = make_clip(tmp_path / f"CAM_20260101T0000{seconds:02}Z.mp4", 70, [], size=(64, 36), rate=2, seed=seconds)
        archive.ingest(clip, options=Options(keep_all=True))
    earlier, later = archive.streams.list_recording_spans("CAM", "2026-01-01", "2026-01-02")
    assert (later.start_us, later.end_us) == (EPOCH_US + 5 * SECOND, EPOCH_US + 75 * SECOND)
    for recording, switch_us in ((None, earlier.end_us), (later.recording, later.start_us)):
        fragments = fetch_fragments(archive.streams, "CAM", EPOCH_US, recording=recording)
        assert [fragment.metadata.recording for fragment in fragments] == [
            (earlier if fragment.metadata.end_us <= switch_us else later).recording for fragment in fragments
        ]
    assert (
        archive.streams.get_frame("CAM", "2026-01-01T00:00:06", recording=later.recording).recording == later.recording
    )
    with pytest.raises(InputError, match=f"recording {later.recording} has no footage"):
        archive.streams.get_frame("CAM", "2026-01-01T00:00:01", recording=later.recording)


def test_recording_spans_are_limited(streams, monkeypatch):
    monkeypatch.setattr("seareel.playback.streaming.schedule.MAX_LISTED_SEGMENTS", 1)
    with pytest.raises(InputError, match="choose a shorter one"):
        streams.list_recording_spans("CAM", format_time(0), format_time(60))


@pytest.mark.parametrize("has_features", [True, False])
def test_thumbnail_shows_animal_in_footage_without_tracks(archive, tmp_path, has_features):
    animal = SyntheticAnimal(12, 14)
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mp4", 20, [animal], size=(160, 90)))
    catalog, event = archive._open_catalog(), max(archive.events(), key=lambda event: event.score)
    catalog._store.drop_table("tracks")
    if not has_features:
        for key in event.keys:
            catalog._store.delete("segments", key.encode(), ["property:sightings", "property:sightings-crc"])
        assert catalog.db.get(StoredSegment, key).sightings is None
    snapshot = archive.streams.get_thumbnail("CAM", event.start, width=160, event=(event.start, event.end))
    image = cv2.imdecode(np.frombuffer(snapshot.data, np.uint8), cv2.IMREAD_COLOR)
    assert (np.abs(image - np.array(animal.colour)).max(axis=2) < 40).mean() > 0.03


def test_long_gop_is_decoded_once_when_transcoded(archive, tmp_path, monkeypatch):
    archive.ingest(
        make_clip(
            tmp_path / f"{CLIP_STEM}.mp4",
            9,
            [SyntheticAnimal(0, 9)],
            options=X264 | {"x264-params": "keyint=200:scenecut=0"},
        )
    )
    decoder_calls, original = [], Decoder._prepare_packet
    monkeypatch.setattr(Decoder, "_prepare_packet", lambda *arguments: decoder_calls.append(1) or original(*arguments))
    assert len(fetch_fragments(archive.streams, "CAM", EPOCH_US, plays=())) == 5
    fetch_fragments(archive.streams, "CAM", EPOCH_US, plays=())
    assert len(decoder_calls) == 90


@pytest.mark.parametrize("name", FORMATS)
def test_frame_is_exact_and_upright(streams, name):
    snapshot = streams.get_frame(name, format_time(2.35), "png")
    image = np.rot90(decode_snapshot(snapshot), -(name == "rotated"))
    assert (image.shape, read_frame_number(image)) == ((180, 320), 23)
    assert snapshot.time_us == pytest.approx(START_US + 2.3 * SECOND, abs=1000)
    small = streams.get_thumbnail(name, format_time(2.35), width=160)
    assert read_frame_number(np.rot90(decode_snapshot(small), -(name == "rotated"))) == round(
        (small.time_us - START_US) / 1e5
    )


def test_reduced_footage_returns_keyframe_and_marked_thumbnail(streams):
    assert (
        read_frame_number(decode_snapshot(snapshot := streams.get_frame("CAM", format_time(5.5)))),
        snapshot.time_us,
    ) == (0, START_US)
    reduced, intact = (
        decode_snapshot(streams.get_thumbnail("CAM", format_time(seconds), width=320)) for seconds in (5.5, 13)
    )
    assert read_frame_number(reduced) == 55
    assert np.median(reduced[-2:, :80]) < 20 < np.median(intact[-2:, :80])
    with pytest.raises(NoFootageError):
        streams.get_thumbnail("CAM", format_time(100))
    assert (
        streams.get_thumbnail("CAM", format_time(100), format_time(2 * SECOND_CLIP_OFFSET_SECONDS)).time_us
        == START_US + SECOND_CLIP_OFFSET_SECONDS * SECOND
    )


def test_previous_frame_is_found_across_segments_and_gaps(streams):
    assert streams.get_previous_frame_time("CAM", format_time(13)) == START_US + 12.9 * SECOND
    assert streams.get_previous_frame_time("CAM", format_time(60)) == START_US + 59.9 * SECOND
    assert (
        START_US + 60 * SECOND
        <= streams.get_previous_frame_time("CAM", format_time(SECOND_CLIP_OFFSET_SECONDS))
        < START_US + 62 * SECOND
    )
    assert streams.get_previous_frame_time("CAM", format_time(0)) is None


@pytest.mark.parametrize(("camera", "seconds"), [("g711", 1), ("mjpeg", 1), ("rotated", 1), ("CAM", 5)])
def test_audio_covers_requested_range(streams, camera, seconds):
    audio = streams.get_audio(camera, format_time(seconds), format_time(seconds + 2))
    with av.open(io.BytesIO(audio.data)) as container:
        frames = list(container.decode(audio=0))
    assert audio.start_us <= START_US + seconds * SECOND
    assert audio.start_us + sum(SECOND * f.samples / f.rate for f in frames) >= START_US + (seconds + 1.99) * SECOND
    assert np.abs(frames[len(frames) // 2].to_ndarray()).max() == pytest.approx(8000 / 32768, abs=0.05)
    assert (
        streams.get_audio("CAM", format_time(SECOND_CLIP_OFFSET_SECONDS), format_time(SECOND_CLIP_OFFSET_SECONDS + 2))
        is None
    )


def test_deleted_footage_is_not_served_from_a_cache(archive, clip):
    archive.ingest(clip)
    assert fetch_fragments(archive.streams, "CAM", EPOCH_US, plays=())
    archive.delete("CAM")
    assert fetch_fragments(archive.streams, "CAM", EPOCH_US, plays=()) == []


def test_transcodes_over_limit_are_rejected_while_remuxing_continues(streams):
    with ExitStack() as stack:
        for _ in range(streams.transcode_limiter.limit):
            stack.enter_context(streams.transcode_limiter.acquire_slot())
        with pytest.raises(BusyError, match="conversions at once"):
            streams.fragment("prores", format_time(0))
        assert streams.fragment("raw", format_time(0)).video
    assert streams.fragment("prores", format_time(0)).video


def test_transcode_stops_when_cancelled(streams, monkeypatch):
    cancel_event, decoder_calls, original = threading.Event(), [], Decoder._prepare_packet
    monkeypatch.setattr(
        Decoder, "_prepare_packet", lambda *arguments: decoder_calls.append(cancel_event.set()) or original(*arguments)
    )
    with pytest.raises(RequestCancelledError):
        streams.fragment("prores", format_time(0), cancel_event=cancel_event)
    assert (len(decoder_calls), is_idle(streams.transcode_limiter), streams.video_cache.currsize) == (1, True, 0)
    assert read_frame_numbers(fetch_fragments(streams, "prores")) == list(range(40))


def test_cache_size_stays_within_limit(streams, monkeypatch):
    sizes, transcoded_times_us = iter((4, 4, 4, 11, 4, 4)), []

    def transcode_to_next_size(_transcoder, _reader, interval, _cancel_event):
        transcoded_times_us.append(interval[0])
        return FragmentVideo(b"x" * next(sizes), H264, 0, (0,), (interval[0],), SECOND)

    def fetch_size(camera, seconds):
        return len(streams.fragment(camera, format_time(seconds), plays=()).video.data)

    monkeypatch.setattr(Transcoder, "transcode_interval", transcode_to_next_size)
    streams.set_limits(cache_bytes=10)
    requests = [("prores", 0), ("prores", 3), ("mjpeg", 0), ("mjpeg", 3), ("raw", 0)]
    for request, size in zip(requests, (4, 4, 4, 11, 4), strict=True):
        assert fetch_size(*request) == size
        assert streams.video_cache.currsize <= 10
    assert (fetch_size(*requests[2]), len(transcoded_times_us)) == (4, 5)
    assert (fetch_size(*requests[0]), len(transcoded_times_us)) == (4, 6)


def test_concurrent_requests_share_one_transcode(streams, monkeypatch):
    calls, original = [], Transcoder.transcode_interval
    monkeypatch.setattr(Transcoder, "transcode_interval", lambda *arguments: calls.append(1) or original(*arguments))
    with ThreadPoolExecutor(4) as pool:
        fragments = list(pool.map(lambda _: streams.fragment("prores", format_time(0)), range(4)))
    assert (len(calls), fragments) == (1, [fragments[0]] * 4)


@pytest.mark.parametrize("options", [{"speed": 1e9}, {"speed": float("nan")}, {"end": format_time(-1)}])
def test_out_of_range_parameters_are_rejected(streams, options):
    with pytest.raises(InputError):
        streams.fragment("CAM", format_time(0), mode="fast", **options)
