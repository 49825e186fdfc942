"""Invariants that hold for any recording and any partitioning into tasks."""

import random
from itertools import accumulate, pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clips import (
    CLIP_STEM,
    dump_rows,
    get_dense_fraction,
    list_failed_findings,
    make_clip,
    read_packets,
    read_stored_packets,
)
from seareel import Archive
from seareel.core import timestamps
from seareel.ingest.segmentation import is_control_time
from seareel.mr.ingest import Ingest
from seareel.mr.learn import Learn
from seareel.video import payload
from seareel.video.packets import Packet, Track
from seareel.video.synthetic_scene import SyntheticAnimal


@settings(max_examples=12)
@given(
    seconds=st.integers(1, 70),
    keyint=st.sampled_from([1, 4, 10, 37, 120]),
    b_frames=st.integers(0, 3),
    open_gop=st.booleans(),
    suffix=st.sampled_from([".mp4", ".mkv", ".ts"]),
    audio=st.sampled_from([None, "aac"]),
    start=st.integers(0, 690),
)
def test_segments_tile_recording_and_dense_packets_match_source(
    tmp_path_factory, seconds, keyint, b_frames, open_gop, suffix, audio, start
):
    directory = tmp_path_factory.mktemp("tile")
    fish = SyntheticAnimal(start / 10 % seconds, min(seconds, start / 10 % seconds + 1))
    params = f"keyint={keyint}:scenecut=0:bframes={b_frames}:open-gop={open_gop:d}"
    options = {"preset": "veryfast", "x264-params": params}
    source = make_clip(
        directory / f"{CLIP_STEM}{suffix}", seconds, [fish], size=(160, 90), options=options, audio=audio
    )
    with Archive(directory / "archive") as archive:
        archive.ingest(source)
        segments = list(archive.segments())
        rows = [segment.row for segment in segments]
        assert rows[0].offset_us == 0
        assert all(before.end_us == after.start_us for before, after in pairwise(rows))
        assert rows[-1].offset_us + rows[-1].duration_us == seconds * timestamps.US_PER_SECOND
        assert get_dense_fraction(archive, fish.start, fish.end) == 1
        packets = read_packets(source)
        for segment in (candidate for candidate in segments if candidate.intact):
            first = round(segment.offset * 10)
            expected = packets[first:][: round(segment.seconds * 10)]
            assert [packet.data for packet in read_stored_packets(archive, [segment])] == expected
        if audio:
            assert [packet.data for packet in read_stored_packets(archive, segments, "audio")] == read_packets(
                source, "audio"
            )
        assert not list_failed_findings(archive, source)


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Return sources, rows and events of an inline ingest. Events cross a window (30 s) and a file (65 s)."""
    directory = tmp_path_factory.mktemp("split")
    animals = [SyntheticAnimal(28, 33), SyntheticAnimal(59.5, 60.4), SyntheticAnimal(63, 68)]
    make_clip(directory / "in" / f"{CLIP_STEM}.mp4", 65, animals, size=(160, 90), audio="aac")
    make_clip(directory / "in" / "CAM_20260101T000105Z.ts", 40, animals, size=(160, 90), first=65)
    make_clip(directory / "in" / "TWO_20260101T000000Z.mkv", 35, animals, size=(160, 90), seed=2)
    with Archive(directory / "archive") as archive:
        archive.ingest(directory / "in")
        return directory / "in", dump_rows(archive), list(archive.events("CAM"))


def test_event_is_not_split_by_window_or_file_boundaries(footage):
    spans = [(event.start.minute * 60 + event.start.second, event.seconds, len(event.keys)) for event in footage[2]]
    (first, first_seconds, first_segments), (second, second_seconds, second_segments) = spans
    assert first <= 28 and first + first_seconds >= 33 and first_segments == 1
    assert second <= 59 and second + second_seconds >= 68 and second_segments == 2


def test_local_runner_writes_same_rows_as_inline(archive, footage):
    assert not archive.ingest(footage[0], runner="local").problems
    assert dump_rows(archive) == footage[1]


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_independent_of_task_count_order_and_retries(archive, footage, tmp_path, seed):
    rng = random.Random(seed)

    def run_job(job_class, lines):
        (path := tmp_path / "lines").write_bytes(b"".join(rng.sample(lines, len(lines))))
        arguments = ["--no-conf", "--archive", archive.location, "--scratch", str(tmp_path / "scratch"), str(path)]
        arguments += ["--num-cores", str(rng.randint(1, 6)), "--threads", str(seed + 1)]
        with job_class(arguments).make_runner() as runner:
            runner.run()
            return b"".join(runner.cat_output()).splitlines(keepends=True)

    windows = run_job(Learn, [msgspec.json.encode(source) + b"\n" for source in archive.sources(footage[0]).sources])
    assert len(windows) == 7
    for _ in range(2):
        run_job(Ingest, windows + rng.sample(windows, 2))
        assert dump_rows(archive) == footage[1]


def test_one_percent_of_blocks_are_controls():
    blocks = [is_control_time("CAM", n * 10 * timestamps.US_PER_SECOND) for n in range(20_000)]
    assert sum(blocks) == 200
    assert len({n % 100 for n, is_selected in enumerate(blocks) if is_selected}) > 50


ticks = st.integers(-(2**62), 2**62)
packets = st.lists(
    st.builds(Packet, st.integers(0, 9), st.integers(0, 15), ticks, ticks, ticks, st.binary(max_size=300))
)


@given(packets, st.integers(0, 10**6), st.integers(1, 255))
def test_payload_round_trips_and_checksum_detects_corruption(monkeypatch, input_packets, position, xor_mask):
    monkeypatch.setattr(payload, "_MAX_CHUNK_BODY_BYTES", 200)
    tracks, chunks = tuple(Track(n, "video", "h264", (1, 25), b"\1\2") for n in range(10)), []
    writer = payload.PayloadWriter(tracks, lambda _, chunk: chunks.append(chunk))
    for packet in input_packets:
        writer.add_packet(packet)
    writer.flush()

    actual_tracks, actual_packets = payload.read_payload(chunks)
    assert (actual_tracks, list(actual_packets)) == (tracks, input_packets)
    crcs = list(accumulate(chunks, lambda crc, chunk: payload.verify_chunk(chunk, crc), initial=0))
    assert crcs[-1] == writer.crc
    corrupt_chunk = bytearray(chunks[position % len(chunks)])
    corrupt_chunk[position % len(corrupt_chunk)] ^= xor_mask
    assert payload.verify_chunk(bytes(corrupt_chunk), crcs[position % len(chunks)]) is None
