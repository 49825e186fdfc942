"""Spool files, stream timestamp correction, and detection across short recordings."""

import os
import shutil
from itertools import pairwise
from types import SimpleNamespace

import cv2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clips import X264, X264_B, decode_frames, list_failed_findings, make_clip, read_packets, read_stored_packets
from seareel import Archive
from seareel.core.settings import Options
from seareel.core.timestamps import US_PER_SECOND
from seareel.live.archiver import ArchiverConfig, SpoolArchiver
from seareel.live.feeds import Watching
from seareel.live.spool import Spool, SpoolWriter, list_ready_files
from seareel.live.stream_clock import TimestampNormalizer
from seareel.mr.runner import MrJobRunner
from seareel.video.live_reader import TailReader, open_tail
from seareel.video.packet_index import probe_source
from seareel.video.packets import KEYFRAME_FLAG, Packet, Track
from seareel.video.spoolfile import AFTER_GAP_FLAG, EmptySpoolFileError, SpoolHeader
from seareel.video.synthetic_scene import SyntheticAnimal
from seareel.video.timeline import MISSING_TIMESTAMP
from watch_fixtures import get_media_intervals

START_US = 1_767_225_600 * US_PER_SECOND
VIDEO = Track(0, "video", "h264", (1, 90_000), frame_rate=(25, 1))
AUDIO = Track(1, "audio", "pcm_mulaw", (1, 8000), sample_rate=8000)
OPEN_GOPS = {
    "codec": "libx265",
    "options": {"preset": "ultrafast", "x265-params": "keyint=10:scenecut=0:log-level=none"},
}


def spool_clip(clip, directory, seconds, grace_seconds=0):
    directory.mkdir()
    with clip.open("rb") as file, open_tail(TailReader(file, 0, lambda: True)) as demuxer:
        header = SpoolHeader("CAM", "rtsp://camera/", "stream", START_US, demuxer.tracks, 0, Options(), grace_seconds)
        writer, normalizer = (
            SpoolWriter(directory, header, seconds * US_PER_SECOND),
            TimestampNormalizer(demuxer.tracks, 0),
        )
        for packet in demuxer:
            writer.write_packet(normalizer.normalize_packet(packet, None), demuxer.tracks)
        writer.close()
    return directory


def archive_spool(archive, directory):
    """Archive every spool file in `directory`, and return the error messages."""
    messages = []
    config = ArchiverConfig(archive.location, (str(directory),), (), Watching(), MrJobRunner("inline"))
    archiver = SpoolArchiver(config, messages.append)
    while archiver.run_step():
        pass
    archiver.close()
    return [message.problem[2] for message in messages if message.problem]


@pytest.fixture(scope="module")
def spool_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cut")
    clip = make_clip(directory / "clip.ts", 3, size=(64, 48), audio="aac")
    return list_ready_files(spool_clip(clip, directory / "spool", 60))[0]


@settings(max_examples=60)
@given(st.floats(0, 1), st.sampled_from([b"", bytes(5000)]))
def test_truncated_spool_file_yields_all_complete_packets(spool_file, kept_fraction, zeros):
    packet_index = probe_source(str(spool_file), spool_file.stat().st_size)
    size = max(4, round(kept_fraction * packet_index.size))
    expected = packet_index.packets[packet_index.packets["pos"] + packet_index.packets["size"] <= size]
    truncated_path = spool_file.with_name("cut")
    truncated_path.write_bytes(spool_file.read_bytes()[:size] + zeros * bool(len(expected)))
    if len(expected):
        assert (
            probe_source(str(truncated_path), truncated_path.stat().st_size).packets["crc"].tolist()
            == expected["crc"].tolist()
        )
    else:
        with pytest.raises(EmptySpoolFileError):
            probe_source(str(truncated_path), size)


def test_corrupt_spool_file_is_kept_and_does_not_block_others(tmp_path, archive):
    directory = spool_clip(make_clip(tmp_path / "clip.ts", 4, size=(64, 48)), tmp_path / "spool", 2)
    first, _ = list_ready_files(directory)
    first.write_bytes(first.read_bytes().replace(b'"camera"', b'"ca\xffera"'))
    (directory / "empty.spool").touch()
    assert any("damaged" in problem for problem in archive_spool(archive, directory))
    assert list_ready_files(directory) == [first]
    assert get_media_intervals(archive, kind=None) == [(0, 2)]


@pytest.mark.parametrize(
    "encoding",
    [{"options": X264_B, "audio": "aac"}, OPEN_GOPS, {"codec": "mjpeg", "options": {}, "pix_fmt": "yuvj420p"}],
    ids=["reordered", "open", "intra"],
)
def test_consecutive_recordings_have_no_lost_or_duplicate_packets(tmp_path, archive, encoding):
    clip = make_clip(tmp_path / "clip.mkv", 16, [SyntheticAnimal(0, 16)], size=(160, 96), **encoding)
    assert not archive_spool(archive, spool_clip(clip, tmp_path / "spool", 5, grace_seconds=1000))
    segments = list(archive.segments())
    assert len({segment.recording.ref for segment in segments}) > 2
    assert all(a.row.end_us == b.row.start_us for a, b in pairwise(segments))
    assert [packet.data for packet in read_stored_packets(archive, segments)] == read_packets(clip)
    if "audio" in encoding:
        audio_packets = [packet.data for packet in read_stored_packets(archive, segments, "audio")]
        assert len(audio_packets) > 100 and audio_packets == read_packets(clip, "audio")[-len(audio_packets) :]
    assert not any(segment.row.blind for segment in segments) and not list_failed_findings(archive)
    (exported,) = archive.export("CAM", tmp_path / "out.mkv")
    assert len(decode_frames(exported.path)) == 160


def test_margins_and_events_span_spool_files(tmp_path, archive):
    # One animal starts just after a file boundary, one crosses the next, and two flank the third.
    animals = [SyntheticAnimal(20.05, 22), SyntheticAnimal(38, 43), SyntheticAnimal(57, 58.9), SyntheticAnimal(61, 63)]
    clip = make_clip(tmp_path / "clip.ts", 70, animals)
    archive_spool(archive, spool_clip(clip, tmp_path / "spool", 20))
    with Archive(tmp_path / "whole") as reference:
        reference.ingest(clip, camera="CAM", start="2026-01-01T00:00Z")
        assert get_media_intervals(archive) == get_media_intervals(reference) == [(19, 22), (37, 43), (56, 63)]
    assert len(list(archive.events())) == 3


def test_background_model_is_reused_and_does_not_absorb_stationary_animal(tmp_path, archive):
    stationary_animal = SyntheticAnimal(100, 190, colour=(150, 150, 110), opacity=0.6, is_stationary=True)
    options = X264 | {"x264-params": "keyint=4:scenecut=0"}
    archive_spool(
        archive,
        spool_clip(
            make_clip(tmp_path / "clip.ts", 210, [stationary_animal], rate=4, options=options), tmp_path / "spool", 30
        ),
    )
    ((start, end),) = get_media_intervals(archive)
    assert 96 <= start <= 100 and 190 <= end <= 194
    assert (
        len(
            {
                segment.recording.models
                for segment in archive.segments()
                if segment.row.start_us < START_US + 90 * US_PER_SECOND
            }
        )
        == 1
    )


def test_passing_animal_does_not_replace_stream_model(tmp_path, archive):
    options = X264 | {"x264-params": "keyint=4:scenecut=0"}
    clip = make_clip(tmp_path / "clip.ts", 60, [SyntheticAnimal(40, 48)], rate=4, options=options)
    archive_spool(archive, spool_clip(clip, tmp_path / "spool", 30))
    ((start, end),) = get_media_intervals(archive)
    assert 36 <= start <= 40 and 48 <= end <= 52
    assert len({segment.recording.models for segment in archive.segments()}) == 1


def test_background_is_relearned_after_camera_moves(tmp_path, archive):
    options = X264 | {"x264-params": "keyint=4:scenecut=0"}
    clip = make_clip(
        tmp_path / "clip.ts",
        150,
        [],
        rate=4,
        options=options,
        effect=lambda image, t: cv2.flip(image, 1) if t >= 62 else image,
    )
    archive_spool(archive, spool_clip(clip, tmp_path / "spool", 30))
    assert get_media_intervals(archive) and all(55 <= start < end <= 95 for start, end in get_media_intervals(archive))


def pace_frames(timestamps):
    """Return (corrected seconds, follows a gap) for each (camera seconds, arrival seconds) in `timestamps`."""
    normalizer, result = TimestampNormalizer([VIDEO], 0), []
    for n, (camera_seconds, arrival_seconds) in enumerate(timestamps):
        ticks = MISSING_TIMESTAMP if camera_seconds is None else round(camera_seconds * 90_000)
        packet = normalizer.normalize_packet(
            Packet(0, KEYFRAME_FLAG * (n % 25 == 0), ticks, ticks, 0, b""),
            START_US + round(arrival_seconds * US_PER_SECOND),
        )
        normalizer.anchor_us = normalizer.anchor_us or normalizer.estimated_anchor_us
        result.append(
            (
                (normalizer.anchor_us - START_US) / US_PER_SECOND + packet.pts / 90_000,
                bool(packet.flags & AFTER_GAP_FLAG),
            )
        )
    return result


@given(st.floats(-1e5, 1e5).filter(lambda step: abs(step) > 2), st.integers(1, 99), st.sampled_from([0, 4]))
def test_clock_step_is_corrected_and_only_lost_time_is_gap(step, step_index, lost_seconds):
    timestamps = [(n / 25 + step * (n >= step_index), n / 25 + lost_seconds * (n >= step_index)) for n in range(100)]
    if lost_seconds and 0 < step < lost_seconds + 1.1:
        return
    assert pace_frames(timestamps) == [
        (pytest.approx(arrival, abs=0.001), bool(lost_seconds) and n == step_index)
        for n, (_, arrival) in enumerate(timestamps)
    ]


def test_network_delay_is_not_gap_and_missing_timestamp_is_interpolated():
    timestamps = [(n / 25 if n % 50 else None, max(n / 25, 6 * (n > 50))) for n in range(200)]
    assert pace_frames(timestamps) == [(pytest.approx(n / 25), False) for n in range(200)]


@pytest.mark.parametrize("drift", [-200e-6, 200e-6])
def test_clock_drift_is_corrected_without_gap(drift):
    result = pace_frames([(n / 25 * (1 + drift), n / 25) for n in range(25 * 1800)])
    assert abs(result[-1][0] - 1800) < 0.15
    assert all(0.039 < b - a < 0.041 and not gap for (a, _), (b, gap) in pairwise(result))


def test_paused_camera_clock_is_advanced_with_one_gap():
    result = pace_frames([(n / 25, n / 25 + 8 * (n >= 100)) for n in range(25 * 60)])
    assert sum(gap for _, gap in result) == 1 and result[-1][0] == pytest.approx(67.96, abs=0.01)


@pytest.mark.parametrize("step", [-3000, -2, 3000])
@pytest.mark.parametrize("audio_offset_frames", [-5, 5])
def test_audio_stays_synchronized_after_clock_step(step, audio_offset_frames):
    normalizer = TimestampNormalizer([VIDEO, AUDIO], 0)
    for n in range(100):
        ticks = (
            round((n / 25 + step * (n >= 50)) * 90_000),
            round((n / 25 + step * (n >= 50 + audio_offset_frames)) * 8000),
        )
        packets = [
            normalizer.normalize_packet(Packet(track, 0, pts, pts, 0, b""), START_US + n * 40_000)
            for track, pts in enumerate(ticks)
        ]
        assert [packets[0].pts / 90_000, packets[1].pts / 8000] == pytest.approx([n / 25] * 2, abs=0.05)


def test_default_spool_limit_depends_on_free_disk_space(tmp_path, monkeypatch):
    spool = Spool(tmp_path, Watching().spool_gigabytes)
    with (spool.claim_directory("CAM") / "backlog.spool").open("wb") as sparse_file:
        sparse_file.truncate(200 * 10**9)
    for free, expected_fraction in ((1800e9, 1 / 9), (20e9, 1)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free, total=2e12))
        spool.update_usage()
        assert spool.used_fraction == pytest.approx(expected_fraction)
    spool.close()
    os.unlink(sparse_file.name)
