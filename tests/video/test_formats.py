"""Ingest and export of unusual codecs, containers and timestamp sequences."""

import json
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from clips import (
    CLIP_STEM,
    X264,
    X264_B,
    decode_frames,
    get_dense_fraction,
    list_failed_findings,
    make_clip,
    read_packets,
    read_stored_packets,
    remux,
)
from seareel import InputError, Options
from seareel.video.synthetic_scene import SyntheticAnimal
from video_formats import CLIP_FORMATS, X265


def decode_without_errors(path, ffmpeg):
    """Return the frames of `path`, asserting that both PyAV and the `ffmpeg` executable decode it without errors."""
    result = subprocess.run([ffmpeg, "-v", "error", "-i", path, "-f", "null", "-"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return decode_frames(path)


@pytest.mark.parametrize("format_name", CLIP_FORMATS)
def test_format_is_ingested_verified_and_exported_frame_exact(archive, tmp_path, format_name, ffmpeg):
    suffix, clip_options = CLIP_FORMATS[format_name]
    source = make_clip(tmp_path / f"{CLIP_STEM}{suffix}", **clip_options)
    report = archive.ingest(source)
    assert (report.problems, report.warnings) == ([], [])
    assert not list_failed_findings(archive) + list_failed_findings(archive, source)
    assert report.seconds == pytest.approx(30, abs=0.11)
    assert get_dense_fraction(archive, 12, 15) == 1
    assert report.dense_seconds < 10

    source_frames = [image.tobytes() for _, image in decode_frames(source)]
    rate = len(source_frames) / 30
    fish_frames = set(source_frames[round(12 * rate) : round(15 * rate)])
    dense = list(archive.segments(kind="dense"))
    first_index = round(dense[0].offset * rate)
    (clip,) = archive.export("CAM", tmp_path / ("dense.flv" if format_name == "flv1" else "dense.mkv"), dense_only=True)
    exported = [image.tobytes() for _, image in decode_without_errors(clip.path, ffmpeg)]
    assert (
        set(source_frames[first_index : first_index + round(dense[0].seconds * rate)])
        <= set(exported)
        <= set(source_frames)
    )

    for name in ("natural.mp4", "natural.mkv"):
        (clip,) = archive.export("CAM", tmp_path / name)
        full_export_frames = decode_without_errors(clip.path, ffmpeg)
        assert clip.seconds == pytest.approx(30, abs=0.11)
        assert full_export_frames[-1][0] - full_export_frames[0][0] == pytest.approx(29.5, abs=1)
        entries = json.loads(clip.sidecar.read_text())["stretches"]
        if {entry["pictures"] for entry in entries if entry["kind"] == "dense"} <= {"original", "lead-in"}:
            assert fish_frames <= {image.tobytes() for _, image in full_export_frames}
        else:
            assert format_name in ("open h264", "prores", "flv1", "mpeg4", "vp9", "grey rgb")


@pytest.mark.parametrize("format_name", ["mkv", "raw", "b-frames", "open hevc", "ts", "g711"])
def test_no_packet_is_dropped_or_duplicated(archive, tmp_path, format_name):
    suffix, clip_options = CLIP_FORMATS[format_name]
    source = make_clip(tmp_path / f"{CLIP_STEM}{suffix}", size=(160, 90), **clip_options)
    archive.ingest(source, options=Options(keep_all=True))
    for track in ("video", "audio")[: 1 + ("audio" in clip_options)]:
        assert [packet.data for packet in read_stored_packets(archive, archive.segments(), track)] == read_packets(
            source, track
        )
    (clip,) = archive.export("CAM", tmp_path / "all.mkv")
    assert len(decode_frames(clip.path)) == len(decode_frames(source))


def test_animal_at_open_gop_boundary_is_detected(archive, tmp_path):
    animals = [SyntheticAnimal(start, start + 0.3, is_stationary=True) for start in (4.7, 9.75, 14.8, 19.85, 24.9)]
    options = X265 | {
        "x265-params": "keyint=25:min-keyint=25:scenecut=0:bframes=6:rc-lookahead=10:b-adapt=0:log-level=none"
    }
    archive.ingest(
        make_clip(tmp_path / f"{CLIP_STEM}.mp4", visitors=animals, codec="libx265", options=options, rate=25)
    )
    assert [get_dense_fraction(archive, animal.start, animal.end) for animal in animals] == [1] * len(animals)


def test_timestamps_are_stored_unchanged(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.mp4", options=X264_B, shift=7)
    archive.ingest(source, options=Options(keep_all=True))
    with av.open(source) as container:
        expected = [(packet.pts, packet.dts) for packet in container.demux() if packet.size]
    assert [(packet.pts, packet.dts) for packet in read_stored_packets(archive, archive.segments())] == expected
    assert next(archive.segments()).offset == 0


def test_duplicate_timestamps_drop_no_frames(archive, tmp_path):
    def duplicate_timestamp(packet, index):
        packet.pts = packet.dts = (index - (index % 7 == 3)) * 100
        return packet

    source = remux(make_clip(tmp_path / "plain.mkv"), tmp_path / f"{CLIP_STEM}.mkv", duplicate_timestamp)
    assert not archive.ingest(source, options=Options(keep_all=True)).warnings
    assert get_dense_fraction(archive, 12, 14.9) == 1
    assert read_packets(archive.export("CAM", tmp_path / "out.mp4")[0].path) == read_packets(source)


def test_frames_hidden_by_edit_list_are_stored_without_duration(archive, tmp_path):
    def shift_timestamps(packet, _):
        packet.pts, packet.dts = (ticks - int(Fraction(1, 2) / packet.time_base) for ticks in (packet.pts, packet.dts))
        return packet

    source = remux(make_clip(tmp_path / "plain.mp4"), tmp_path / f"{CLIP_STEM}.mp4", shift_timestamps)
    assert archive.ingest(source, options=Options(keep_all=True)).seconds == pytest.approx(29.5)
    assert len(read_stored_packets(archive, archive.segments())) == 300
    assert get_dense_fraction(archive, 11.5, 14.5) == 1
    assert len(decode_frames(archive.export("CAM", tmp_path / "out.mp4")[0].path)) == len(decode_frames(source))


def test_variable_frame_rate_uses_packet_timestamps(archive, tmp_path):
    times = np.r_[np.arange(0, 10, 0.04), np.arange(10, 20, 0.5), np.arange(20, 30, 0.1)]
    report = archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mkv", times=times, rate=60))
    assert report.seconds == pytest.approx(30, abs=0.1)
    assert get_dense_fraction(archive, 12, 15) == 1
    assert archive.stats()[0].unrecorded_seconds == 0


def test_incorrect_header_duration_is_ignored(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.mkv")
    data = source.read_bytes()
    offset = data.index(b"\x44\x89\x88") + 3
    source.write_bytes(data[:offset] + np.array(9e6, ">f8").tobytes() + data[offset + 8 :])
    report = archive.ingest(source)
    assert (report.seconds, report.problems) == (pytest.approx(30), [])


def test_transport_stream_timestamp_wraparound_is_unwrapped(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.ts", options=X264_B, audio="aac", shift=2**33 // 90000 - 14)
    assert archive.ingest(source).seconds == pytest.approx(30, abs=0.01)
    assert (get_dense_fraction(archive, 12, 15), archive.stats()[0].unrecorded_seconds) == (1, 0)
    assert not list_failed_findings(archive, source)


def make_concatenated_clip(tmp_path, second_clip_options, **clip_options):
    parts = (
        make_clip(tmp_path / "a.ts", 20, shift=1000, **clip_options),
        make_clip(tmp_path / "b.ts", 20, **clip_options | second_clip_options),
    )
    (source := tmp_path / f"{CLIP_STEM}.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    return source


@pytest.mark.parametrize(("shift", "gap"), [(1620, 600), (100, 0), (990, 0)])
def test_forward_timestamp_jump_is_gap_and_backward_jump_loses_nothing(archive, tmp_path, shift, gap, ffmpeg):
    source = make_concatenated_clip(tmp_path, {"shift": shift}, audio="aac")
    archive.ingest(source)
    (stats,) = archive.stats()
    assert (stats.usable_seconds, stats.unrecorded_seconds) == pytest.approx((40, gap), abs=0.2)
    assert get_dense_fraction(archive, 12, 15) == get_dense_fraction(archive, 32 + gap, 35 + gap) == 1
    assert len(read_stored_packets(archive, archive.segments(), "audio")) == len(read_packets(source, "audio"))
    assert not list_failed_findings(archive) + list_failed_findings(archive, source)
    (clip,) = archive.export("CAM", tmp_path / "out.mp4")
    assert decode_without_errors(clip.path, ffmpeg)[-1][0] == pytest.approx(39.5, abs=1)


def test_timestamp_jump_inside_gop_is_gap_and_later_frames_decode(archive, tmp_path):
    times = np.r_[np.arange(0, 20.5, 0.1), np.arange(100.5, 110, 0.1)]
    source = make_clip(tmp_path / f"{CLIP_STEM}.mkv", times=times)
    archive.ingest(source)
    assert archive.stats()[0].unrecorded_seconds == pytest.approx(80, abs=0.11)
    assert get_dense_fraction(archive, 100.5, 101) == 1
    (clip,) = archive.export("CAM", tmp_path / "out.mp4", "2026-01-01T00:01:40", dense_only=True)
    assert decode_frames(source)[205][1].tobytes() in [image.tobytes() for _, image in decode_frames(clip.path)]


@pytest.mark.parametrize("clip_options", [{}, {"codec": "mpeg2video", "options": {"g": "12", "qmax": "4"}, "rate": 25}])
def test_resolution_change_starts_new_segment(archive, tmp_path, clip_options, ffmpeg):
    source = make_concatenated_clip(tmp_path, {"shift": 1020, "size": (480, 360)}, **clip_options)
    archive.ingest(source)
    sizes = [(segment.offset < 19.9, segment.row.size) for segment in archive.segments()]
    assert set(sizes) == {(True, (320, 180)), (False, (480, 360))}
    assert get_dense_fraction(archive, 12, 15) == get_dense_fraction(archive, 32, 35) == 1
    assert not list_failed_findings(archive, source)
    clips = archive.export("CAM", tmp_path / "dense.mp4", dense_only=True)
    shapes = {image.shape for clip in clips for _, image in decode_without_errors(clip.path, ffmpeg)}
    assert shapes == {(180, 320), (360, 480)}
    decode_without_errors(archive.export("CAM", tmp_path / "all.mp4")[0].path, ffmpeg)


def test_g711_is_stored_unchanged_and_transcoded_only_for_mp4(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.mov", audio="pcm_alaw")
    archive.ingest(source)
    (clip,) = archive.export("CAM", tmp_path / "out.mov")
    assert b"".join(read_packets(clip.path, "audio")) == b"".join(read_packets(source, "audio"))
    with av.open(archive.export("CAM", tmp_path / "out.mp4")[0].path) as container:
        assert container.streams.audio[0].name == "aac"
        assert sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0)) == pytest.approx(
            30, abs=0.2
        )


def test_data_track_and_second_video_track_are_stored_completely(archive, tmp_path):
    source = tmp_path / f"{CLIP_STEM}.ts"
    small = make_clip(tmp_path / "small.ts", size=(160, 90))
    with av.open(make_clip(tmp_path / "big.ts")) as big, av.open(small) as second, av.open(source, "w") as output:
        streams = [output.add_stream_from_template(container.streams[0]) for container in (second, big)]
        data_stream = output.add_data_stream("bin_data")
        for pair in zip(*([p for p in container.demux() if p.size] for container in (second, big)), strict=True):
            data_packet = av.Packet(b"depth %d" % pair[0].pts)
            data_packet.pts, data_packet.dts, data_packet.time_base = pair[0].pts, pair[0].dts, pair[0].time_base
            for packet, stream in zip((*pair, data_packet), (*streams, data_stream), strict=True):
                packet.stream = stream
                output.mux(packet)
    assert archive.ingest(source).dense_seconds < 10
    assert len(read_stored_packets(archive, archive.segments(), "data")) == 300
    assert [p.data for p in read_stored_packets(archive, archive.segments()) if p.track == 0] == read_packets(source)


def test_rotation_is_preserved_and_applied_to_frames(archive, tmp_path):
    source = make_clip(tmp_path / f"{CLIP_STEM}.mp4", rotation=90)
    archive.ingest(source)
    for dense_only in (False, True):
        with av.open(archive.export("CAM", tmp_path / "out.mp4", dense_only=dense_only)[0].path) as container:
            assert next(container.decode(video=0)).rotation == 90
    with av.open(source) as container:
        stored = next(container.decode(video=0)).to_ndarray(format="bgr24")
    assert np.array_equal(next(archive.frames("CAM")).image, np.rot90(stored))


def test_gop_larger_than_cell_is_chunked(archive, tmp_path):
    def generate_noise(image, time):
        return np.random.default_rng(round(time * 10)).integers(0, 255, image.shape, np.uint8)

    lossless = X264 | {"crf": "0", "x264-params": "keyint=100:scenecut=0"}
    source = make_clip(tmp_path / f"{CLIP_STEM}.mp4", 5, size=(640, 360), options=lossless, effect=generate_noise)
    archive.ingest(source)
    (segment,) = archive.segments()
    assert segment.row.payloads["video"].chunks > 1
    assert read_packets(archive.export("CAM", tmp_path / "out.mp4", dense_only=True)[0].path) == read_packets(source)


def test_dense_export_rejects_codec_unsupported_by_mp4(archive, tmp_path):
    archive.ingest(make_clip(tmp_path / f"{CLIP_STEM}.mov", 1, **CLIP_FORMATS["prores"][1]))
    with pytest.raises(InputError, match=r"name it \.mkv"):
        archive.export("CAM", tmp_path / "out.mp4", dense_only=True)
