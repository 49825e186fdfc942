"""Tests of `classify` on real video with the default models."""

import json
import shutil
from datetime import timedelta

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from cluster_fixtures import skip_missing_dependency
from seareel import Archive
from seareel.catalog.labels.names import NOT_AN_ANIMAL
from seareel.classification import driver
from seareel.cli import seareel
from seareel.core.errors import InputError
from seareel.core.settings import Options
from track_fixtures import add_tracks, make_piece

ORIGIN = "drawn"
CENTRE_BY_NAME = {"red disc": (0.2, 0.5), "yellow square": (0.5, 0.5), NOT_AN_ANIMAL: (0.8, 0.5)}
NAMES = list(CENTRE_BY_NAME)
CAMERAS = ["A", "B", "C"]


def write_clip(path, seed):
    image = np.random.default_rng(seed).normal((110 + 15 * seed, 90, 30), 4, (90, 160, 3)).astype(np.uint8)
    cv2.circle(image, (32, 45), 11 + seed, (20, 20, 220), -1)
    cv2.rectangle(image, (70 - seed, 35), (90, 55 + seed), (30, 220, 230), -1)
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 4, width=160, height=90)
        for _ in range(8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """An archive in which each camera has one track of two boxes on each of `CENTRE_BY_NAME`."""
    if not driver.is_classifier_installed():
        skip_missing_dependency("the extra `semantic` is not installed")
    directory = tmp_path_factory.mktemp("classify")
    for seed, camera in enumerate(CAMERAS):
        write_clip(directory / f"{camera}_20260101T000000Z.mp4", seed)
    with Archive(directory / "archive") as archive:
        archive.ingest(sorted(directory.glob("*.mp4")), options=Options(keep_all=True))
        pieces = [
            make_piece(index / 2, index / 2 + 0.25, centre, centre, size=0.17)
            for index, centre in enumerate(CENTRE_BY_NAME.values())
        ]
        for recording in {segment.recording for segment in archive.segments()}:
            add_tracks(archive, recording, pieces, ORIGIN)
    return directory / "archive"


@pytest.fixture
def archive(template, tmp_path):
    with Archive(shutil.copytree(template, tmp_path / "archive")) as archive:
        yield archive


def list_tracks(archive, camera=None):
    return list(archive.tracks.list(camera, origin=ORIGIN))


def label_camera(archive, camera):
    for track, name in zip(list_tracks(archive, camera), NAMES, strict=True):
        archive.tracks.label(track.id, name=name)


def run_command(archive, *arguments):
    result = CliRunner().invoke(seareel, [*arguments, "--archive", archive.location], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_learns_from_labels_and_embeds_no_crop_twice(archive):
    label_camera(archive, "A")
    report = archive.classifier.classify(origin=ORIGIN)
    assert (report.predicted_count, report.labelled_count, report.embedded_crop_count) == (6, 3, 18)
    assert report.accuracy is None
    assert [(track.name, track.naming.named_by) for track in list_tracks(archive)] == [
        (name, "person" if camera == "A" else "model") for camera in CAMERAS for name in NAMES
    ]

    page = archive.track_review.read_page(origin=ORIGIN, offset=1)
    groups = [(group.name, group.total) for group in page.groups if group.queue == "unchecked"]
    assert (groups, len(page.tracks)) == ([(name, 2) for name in sorted(NAMES)], 1)
    confidences = [track.naming.confidence for track in archive.track_review.list_uncertain(origin=ORIGIN, limit=4)]
    assert confidences == sorted(track.naming.confidence for track in list_tracks(archive)[3:])[:4]

    archive.retime("B", timedelta(hours=1))
    for track, name in zip(list_tracks(archive, "B"), NAMES, strict=True):
        naming_options = ["--not-animal"] if name == NOT_AN_ANIMAL else ["--name", name.upper()]
        run_command(archive, "labels", "add", "--track", track.id, *naming_options)
    printed = json.loads(run_command(archive, "classify", "--origin", ORIGIN, "--json"))
    assert (printed["predicted_count"], printed["embedded_crop_count"], printed["accuracy"]) == (3, 0, 1)
    assert [name["recording_count"] for name in printed["names"]] == [2, 2, 2]
    assert [track["camera"] for track in printed["check_next"]] == ["C"] * 3
    assert "Accuracy on recordings that it did not learn from: 100%" in run_command(
        archive, "classify", "--origin", ORIGIN
    )


def test_box_on_no_track_teaches_and_camera_limits_predictions(archive):
    for track, name in zip(list_tracks(archive, "A")[:2], NAMES, strict=False):
        archive.labels.add("A", "2026-01-01T00:00:01.75Z", box=track.best_sample.box, name=name)
    archive.labels.add("A", "2026-01-02T00:00Z", name="red disc")
    report = archive.classifier.classify("B", origin=ORIGIN)
    assert [track.name for track in list_tracks(archive, "B")[:2]] == NAMES[:2]
    assert not any(track.prediction for track in list_tracks(archive, "C"))
    assert ["taught nothing: 1" in report.warnings[0], "--not-animal" in report.warnings[1]] == [True, True]
    assert archive.classifier.classify("B", origin=ORIGIN).embedded_crop_count == 0


def test_starts_from_words_without_labels(archive, tmp_path):
    (words_path := tmp_path / "words.csv").write_text("word\nyellow square\nred disc\n")
    report = archive.classifier.classify("A", end="2026-01-01T00:00:00.9Z", origin=ORIGIN, words=words_path)
    assert (report.method, report.names) == ("words", [])
    assert [track.predicted_name for track in list_tracks(archive, "A")] == [*NAMES[:2], None]


def test_missing_extra_is_named(archive, monkeypatch):
    monkeypatch.setattr(driver, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '\.\[semantic\]'"):
        archive.classifier.classify(origin=ORIGIN)
    assert "No tracks to classify" in run_command(archive, "classify", "--from", "2027-01-01")
