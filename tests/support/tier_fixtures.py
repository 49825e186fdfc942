"""Fixtures and helpers for tests of storage tiers."""

import shutil
import sqlite3
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import pytest

from clips import FRAME_RATE, make_clip, read_packets, read_stored_packets
from seareel import Archive, Options
from seareel.core.files.filesystems import open_filesystem
from seareel.video.synthetic_scene import SyntheticAnimal

SMALL_OBJECT_BYTES = 400_000
_read_source_packets = cache(read_packets)


@pytest.fixture(scope="session")
def tier_template(tmp_path_factory):
    """Return a directory with two 8 s clips under `in`, each with an event, and their intact `archive`."""
    directory = tmp_path_factory.mktemp("tiers")
    for index in range(2):
        path = directory / "in" / f"CAM_20260101T0000{index}0Z.mp4"
        make_clip(path, 8, [SyntheticAnimal(3, 4)], size=(160, 90), flakes=index, audio="pcm_s16le")
    with Archive(directory / "archive") as archive:
        archive.ingest(directory / "in", options=Options(keep_all=True))
    return directory


@pytest.fixture
def tier_archive(tier_template, tmp_path):
    with Archive(shutil.copytree(tier_template / "archive", tmp_path / "archive")) as archive:
        yield archive


@pytest.fixture
def small_objects(monkeypatch):
    """Make the video of `tier_template` fill several objects."""
    monkeypatch.setattr("seareel.catalog.tiers.directory.OBJECT_BYTES", SMALL_OBJECT_BYTES)


def get_tiers(archive):
    return archive._open_catalog().tiers


def move_video(archive, location, *selection):
    """Move the segments that `archive.segments(*selection)` lists, and return the report."""
    return get_tiers(archive).move_segments([segment.row for segment in archive.segments(*selection)], location)


def list_object_sizes(location):
    """Return the size of each object file under a directory or URL, by its name."""
    filesystem, path = open_filesystem(str(location))
    entries = filesystem.find(path, detail=True).items()
    return {Path(name).stem: info["size"] for name, info in entries if name.endswith(".seq")}


def count_local_video_bytes(archive):
    with closing(sqlite3.connect(Path(archive.location, "archive.sqlite"))) as db:
        return db.execute("SELECT ifnull(sum(length(value)), 0) FROM data WHERE col LIKE 'data:video%'").fetchone()[0]


def list_referenced_objects(archive):
    """Return the names of the objects that any segment row refers to."""
    rows = archive._open_catalog()._store.scan("segments", b"", None, ["property"])
    columns = (column for _, cells in rows for column in cells)
    return {column.removeprefix("property:tier.") for column in columns if column.startswith("property:tier.")}


def assert_packets_match_sources(archive, min_seconds):
    """Assert that each intact segment has its source's packets, and that they last at least `min_seconds` in all."""
    segments = [segment for segment in archive.segments() if segment.intact]
    assert sum(segment.seconds for segment in segments) >= min_seconds
    for segment in segments:
        first, stop = (round(offset * FRAME_RATE) for offset in (segment.offset, segment.offset + segment.seconds))
        actual = [bytes(packet.data) for packet in read_stored_packets(archive, [segment])]
        assert actual == _read_source_packets(segment.source)[first:stop]


def assert_no_garbage(archive, *locations):
    """Assert that the tiers hold exactly the objects that segments refer to, and that the totals agree."""
    sizes = {name: size for location in locations for name, size in list_object_sizes(location).items()}
    assert sizes.keys() == list_referenced_objects(archive)
    assert sum(usage.bytes for usage in get_tiers(archive).list_usage()) == sum(sizes.values())


@contextmanager
def take_offline(directory):
    """Replace `directory` with an empty one, as unmounting does."""
    unmounted = directory.rename(directory.with_name(f"{directory.name}-unmounted"))
    directory.mkdir()
    try:
        yield
    finally:
        directory.rmdir()
        unmounted.rename(directory)
