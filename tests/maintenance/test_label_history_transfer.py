"""Corrected and removed labels, and labels that name a recording, through `copy`, `restore` and `retime`."""

import shutil
from datetime import timedelta

import pytest

from clips import make_clip
from row_fixtures import HOUR, offset_to_datetime
from seareel import Archive, Options

EVENT = "CAM", offset_to_datetime(14), offset_to_datetime(16)
INSTANT = "CAM", offset_to_datetime(15)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Return an archive in which two recordings overlap from second 14 to 16."""
    root = tmp_path_factory.mktemp("overlap")
    with Archive(root / "archive") as archive:
        for start_seconds, seconds in ((12, 4), (14, 3)):
            clip = make_clip(root / f"{start_seconds}.mp4", seconds, size=(160, 90))
            archive.ingest(clip, camera="CAM", start=offset_to_datetime(start_seconds), options=Options(keep_all=True))
    return root / "archive"


@pytest.fixture
def archive(template_directory, tmp_path):
    with Archive(shutil.copytree(template_directory, tmp_path / "archive")) as opened:
        yield opened


@pytest.fixture
def backup(tmp_path):
    with Archive(tmp_path / "backup") as opened:
        yield opened


def list_claims(archive):
    return [(label.author, label.name, label.count or 0) for label in archive.labels.list()]


@pytest.mark.parametrize("shift_seconds", [0, HOUR])
def test_corrected_label_never_returns(archive, backup, shift_seconds):
    archive.labels.assign(*EVENT, name="cod", count=9, author="ann")
    archive.copy(backup)
    change = archive.labels.assign(*EVENT, name="cod", count=2, author="ann").change
    if shift_seconds:
        archive.retime("CAM", timedelta(seconds=shift_seconds))
    archive.restore(backup)
    backup.copy(archive)
    assert list_claims(archive) == [("ann", "cod", 2)]
    archive.copy(backup)
    assert list_claims(backup) == [("ann", "cod", 2)]
    backup.labels.undo(change.id)
    backup.copy(archive)
    assert list_claims(archive) == [("ann", "cod", 9)]
    assert next(archive.labels.list()).start == offset_to_datetime(14 + shift_seconds)


@pytest.mark.parametrize("shift_seconds", [0, HOUR])
def test_removed_label_returns_only_by_restore(archive, backup, tmp_path, shift_seconds):
    label = archive.labels.add(*EVENT, name="cod", author="ann")
    archive.copy(backup)
    archive.labels.remove(label.id)
    if shift_seconds:
        archive.retime("CAM", timedelta(seconds=shift_seconds))
    backup.copy(archive)
    archive.copy(backup)
    with Archive(tmp_path / "successor") as successor:
        backup.copy(successor)
        assert (list_claims(archive), list_claims(successor), len(list_claims(backup))) == ([], [], 1)
        assert archive.restore(backup).labels == 1
        archive.copy(successor)
        assert list_claims(archive) == list_claims(successor) == [("ann", "cod", 0)]


def test_removal_is_undone_at_the_corrected_camera_and_time(archive):
    labels = [archive.labels.add(*INSTANT, name=f"fish {index}") for index in range(120)]
    change = archive.labels.retract([label.id for label in labels])
    archive.retime("CAM", timedelta(seconds=HOUR))
    archive.rename_camera("CAM", "NEW")
    assert len(archive.labels.undo(change.id).added) == 120
    restored = {(label.camera, label.start, label.created) for label in archive.labels.list()}
    assert restored == {("NEW", offset_to_datetime(HOUR + 15), label.created) for label in labels}


def test_viame_export_keeps_recordings_apart_and_marks_disputes(archive, tmp_path):
    lineages = dict.fromkeys(segment.recording.lineage for segment in archive.segments("CAM", INSTANT[1]))
    for name, lineage in zip(("cod", "crab"), lineages, strict=True):
        archive.labels.add(*INSTANT, name=name, box=(0, 0, 0.5, 0.5), recording=lineage, author="ann")
    archive.labels.add(*EVENT, nothing=True, recording=lineage, author="bob")
    archive.exchange.viame(tmp_path / "viame", "CAM")
    texts = [path.read_text() for path in (tmp_path / "viame").glob("*.csv")]
    counts = sorted(tuple(map(text.count, (",cod,", ",crab,", "disputed true"))) for text in texts)
    assert counts == [(0, 1, 1), (1, 0, 0)]


def test_label_follows_only_its_recording(archive, backup):
    lineages = dict.fromkeys(segment.recording.lineage for segment in archive.segments("CAM", INSTANT[1]))
    for name, lineage in zip(("cod", "crab"), lineages, strict=True):
        archive.labels.add(*INSTANT, name=name, recording=lineage)
    archive.copy(backup)
    archive.retime("CAM", timedelta(seconds=HOUR), start=offset_to_datetime(13))
    archive.restore(backup)
    archive.copy(backup)
    for checked in (archive, backup):
        positions = [(label.name, label.start) for label in checked.labels.list()]
        assert positions == [("cod", offset_to_datetime(15)), ("crab", offset_to_datetime(HOUR + 15))]
