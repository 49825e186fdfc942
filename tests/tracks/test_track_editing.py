"""Splitting and merging tracks, and the survival of those edits."""

import csv
import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from clips import CLIP_STEM, list_failed_findings, make_clip
from crash_injection import crash_at_each_write
from row_fixtures import DAY, add_recording, offset_to_datetime
from seareel import Archive, CameraSettings, InputError, Options
from seareel.catalog.tracks import editing
from seareel.catalog.tracks.edited_pieces import keep_edited_pieces
from seareel.catalog.tracks.prediction import Prediction
from seareel.cli import seareel
from seareel.core.timestamps import format_iso
from seareel.video.synthetic_scene import SyntheticAnimal
from track_fixtures import add_tracks, make_piece


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Return a source in which one animal crosses the frame, and an archive with its track."""
    root = tmp_path_factory.mktemp("editing")
    source = make_clip(root / f"{CLIP_STEM}.mp4", 20, [SyntheticAnimal(11, 16)], size=(160, 90), flakes=0)
    with Archive(root / "archive") as archive:
        archive.ingest(source, options=Options(keep_all=True))
        (track,) = archive.tracks.list()
        archive._open_catalog().tracks.write_predictions({track.id: Prediction("salmon", 0.9, "model", 1)})
    return source, root / "archive"


@pytest.fixture
def filmed(template, tmp_path):
    with Archive(shutil.copytree(template[1], tmp_path / "filmed")) as opened:
        yield opened


@pytest.fixture
def backup(filmed, tmp_path):
    with Archive(tmp_path / "backup") as opened:
        assert not filmed.copy(opened).problems
        yield opened


def split_in_half(archive):
    track = next(archive.tracks.list())
    return archive.tracks.split(track.id, format_iso(track.boxes[len(track.boxes) // 2].time_us))


def snapshot_tracks(archive):
    """Return each track's media boxes, crops and prediction. No row may be left that no track has."""
    tracks = list(archive.tracks.list())
    row_keys = [key for key, _ in archive._open_catalog()._store.scan("tracks", b"", None, ["property:piece"])]
    assert len(row_keys) == sum(len(track.pieces) for track in tracks)
    return [(track.pieces[0].record.boxes, archive.tracks.read_crops(track), track.prediction) for track in tracks]


def export_counts(archive, *fields):
    archive.exchange.counts(file := io.StringIO(), period="all", automatic=True)
    row = next(csv.DictReader(io.StringIO(file.getvalue())))
    return [int(row[field]) for field in fields]


def list_ids(archive):
    return [track.id for track in archive.tracks.list()]


def test_split_gives_each_part_boxes_crop_and_prediction(filmed):
    (original,) = filmed.tracks.list()
    filmed.tracks.label(original.id, name="trout", author="ann")
    assert export_counts(filmed, "tracks") == [1]
    parts = split_in_half(filmed)
    assert parts[0].boxes + parts[1].boxes == original.boxes
    assert sorted(part.name for part in parts) == ["salmon", "trout"]
    for part in parts:
        (crop,) = filmed.tracks.read_crops(part)
        image = cv2.imdecode(np.frombuffer(crop, np.uint8), cv2.IMREAD_COLOR)
        blue, _, red = image[len(image) // 2, image.shape[1] // 2]
        assert red > blue, "the crop is not centred on the orange animal"
    assert export_counts(filmed, "tracks") == [2]
    merged = filmed.tracks.merge([part.id for part in reversed(parts)])
    assert (merged.boxes, merged.name, export_counts(filmed, "tracks")) == (original.boxes, "trout", [1])


def test_processes_that_split_tracks_of_one_recording_keep_all_edits(filmed):
    pieces = [make_piece(1 + index / 2, 3 + index / 2) for index in range(24)]
    add_tracks(filmed, next(filmed.segments()).recording, pieces)
    splits = [f"{track.id} {format_iso(track.boxes[4].time_us)}\n" for track in filmed.tracks.list()]
    code = "import sys, seareel; a = seareel.Archive(sys.argv[1]); [a.tracks.split(*s.split()) for s in sys.stdin]"
    command = [sys.executable, "-c", code, filmed.location]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: subprocess.run(command, input="".join(splits[n::3]), text=True, check=True), range(3)))
    assert len(snapshot_tracks(filmed)) == 48


OPERATIONS = {
    "retime": lambda archive, _: archive.retime("CAM", timedelta(hours=1)),
    "rename": lambda archive, _: archive.rename_camera("CAM", "NEW"),
    "fill again": lambda archive, _: archive.fill_tracks(again=True),
    "replace": lambda archive, source: archive.ingest(source, replace=True, options=Options(look_every=0.2)),
    "replace under another camera": lambda archive, source: archive.ingest(source, camera="NEW", replace=True),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_split_survives_operation_and_next_copy(filmed, backup, template, operation):
    split_in_half(filmed)
    expected = snapshot_tracks(filmed)
    OPERATIONS[operation](filmed, template[0])
    assert not filmed.copy(backup).problems
    for archive in (filmed, backup):
        assert snapshot_tracks(archive) == expected and not list_failed_findings(archive)


def test_edit_in_either_archive_survives_copy_and_restore(filmed, backup, template):
    split_in_half(backup)
    expected = snapshot_tracks(backup)
    for look_every in (0.2, 0.3):
        filmed.ingest(template[0], replace=True, options=Options(look_every=look_every))
    filmed.copy(backup)
    assert snapshot_tracks(backup) == expected and filmed.copy(backup).copied == 0
    filmed.restore(backup)
    assert snapshot_tracks(filmed) == expected
    filmed.tracks.merge(list_ids(filmed))
    backup.copy(filmed)
    filmed.restore(backup)
    filmed.copy(backup)
    assert len(snapshot_tracks(filmed)) == 1 and snapshot_tracks(backup) == snapshot_tracks(filmed)


def test_verify_finds_corrupt_edited_piece_and_backup_repairs_it(filmed, backup):
    _, later = split_in_half(filmed)
    filmed.copy(backup)
    expected = snapshot_tracks(filmed)
    filmed._open_catalog()._store.put("tracks", later.id.encode(), {"data:crop.0": b"corrupt"})
    assert list_failed_findings(filmed)
    filmed.mend(backup)
    assert snapshot_tracks(filmed) == expected and not list_failed_findings(filmed)


def add_fragmented_fish(archive, start_seconds=0):
    """Add two recordings, and one fish that is lost from before the frame's middle until the second recording."""
    first, second = (add_recording(archive, start_seconds + offset, [("dense", 10)]) for offset in (0, 10))
    add_tracks(archive, first, [make_piece(1, 2, end=(0.2, 0.5)), make_piece(3, 4, (0.3, 0.5), (0.4, 0.5))])
    add_tracks(archive, second, [make_piece(5, 6, (0.6, 0.5))])


def test_merge_across_recordings_and_midnight_adds_passage(archive):
    add_fragmented_fish(archive, DAY - 10)
    archive.set_camera("CAM", CameraSettings(counting_line=((0.5, 0), (0.5, 1))))
    assert export_counts(archive, "tracks", "forward") == [3, 0]
    merged = archive.tracks.merge(list_ids(archive))
    assert (list_ids(archive), len(merged.pieces)) == ([merged.id], 2)
    assert export_counts(archive, "tracks", "forward") == [1, 1]
    assert archive.track_review.read_page().group.total == 1
    archive.tracks.split(merged.id, offset_to_datetime(DAY))
    assert export_counts(archive, "tracks", "forward") == [2, 0]


def test_split_at_recording_boundary_is_not_joined_again(archive):
    first, second = (add_recording(archive, offset, [("dense", 10)]) for offset in (0, 10))
    add_tracks(archive, first, [make_piece(8, 9.75, end=(0.45, 0.5))])
    add_tracks(archive, second, [make_piece(0, 2, (0.5, 0.5))])
    (track,) = archive.tracks.list()
    parts = archive.tracks.split(track.id, offset_to_datetime(10))
    assert list_ids(archive) == [part.id for part in parts] == [piece.id for piece in track.pieces]
    assert archive.tracks.merge(list_ids(archive)).boxes == track.boxes


def test_split_and_merge_where_recordings_overlap(archive, monkeypatch):
    # These recordings have no video to crop.
    monkeypatch.setattr(editing, "crop_sample", lambda *_: None)
    first, second = (add_recording(archive, offset, [("dense", 10)]) for offset in (0, 7))
    add_tracks(archive, first, [make_piece(6, 10, end=(0.5, 0.5))])
    add_tracks(archive, second, [make_piece(0, 6, (0.2, 0.5), (0.8, 0.5))])
    (track,) = archive.tracks.list()
    parts = archive.tracks.split(track.id, offset_to_datetime(9))
    assert sorted(list_ids(archive)) == sorted(part.id for part in parts)
    assert archive.tracks.merge(list_ids(archive)).boxes == track.boxes and len(list_ids(archive)) == 1


def test_interrupted_merge_changes_nothing(archive, tmp_path):
    add_fragmented_fish(archive)
    track_ids = list_ids(archive)
    archive.close()
    for crashed in crash_at_each_write(tmp_path / "archive", tmp_path, lambda opened: opened.tracks.merge(track_ids)):
        tracks = list(crashed.tracks.list())
        assert len(tracks) in (1, 3) and sum(len(track.boxes) for track in tracks) == 15


def test_tracking_again_keeps_other_animals_beside_edited_track(archive):
    recording = add_recording(archive, 0, [("dense", 20)])
    add_tracks(archive, recording, [make_piece(0, 2, end=(0.3, 0.5)), make_piece(3, 4, (0.4, 0.5), (0.5, 0.5))])
    merged = archive.tracks.merge(list_ids(archive))
    table = archive._open_catalog().tracks
    longer, alongside = make_piece(0, 8), make_piece(0, 4, (0.1, 0.53), (0.5, 0.53))
    crossing = make_piece(1, 3, (0.3, 0.1), (0.3, 0.9))
    new_entries = table.write_pieces(recording.lineage, [longer, alongside, crossing])
    old_set = table.read_set(recording.lineage, "seareel")
    table.write_sets([(recording, old_set.revise(keep_edited_pieces(table, recording.lineage, new_entries, old_set)))])
    assert merged.id in list_ids(archive)
    spans = sorted((boxes[0].time_us / 1e6, boxes[-1].time_us / 1e6) for boxes, _, _ in snapshot_tracks(archive))
    assert spans == [(0, 4), (0, 4), (1, 3), (4.25, 8)]


def test_invalid_edits_are_refused(archive):
    recording = add_recording(archive, 0, [("dense", 1000)])
    add_tracks(archive, recording, [make_piece(0, 5), make_piece(1, 9), make_piece(900, 901)])
    add_tracks(archive, recording, [make_piece(0, 5)], "imported")
    add_tracks(archive, add_recording(archive, 10, [("dense", 10)], "OTHER"), [make_piece(0, 1)])
    first, concurrent, distant, other_camera = track_ids = list_ids(archive)
    for other_id, message in [
        (first, "two different tracks"),
        (concurrent, "at the same time"),
        (distant, "apart"),
        (other_camera, "cameras CAM and OTHER"),
        (next(archive.tracks.list(origin="imported")).id, "is from imported"),
        ("nonsense", "no track has this id"),
    ]:
        with pytest.raises(InputError, match=message):
            archive.tracks.merge([first, other_id])
    for seconds in (0, 5.1):
        with pytest.raises(InputError, match="a box on each side"):
            archive.tracks.split(first, offset_to_datetime(seconds))
    assert list_ids(archive) == track_ids


def test_split_and_merge_commands(archive):
    def invoke_cli(*arguments):
        return CliRunner().invoke(seareel, [*arguments, "--archive", archive.location], catch_exceptions=False).output

    add_fragmented_fish(archive)
    merge_output = invoke_cli("tracks", "merge", *list_ids(archive))
    (merged_id,) = list_ids(archive)
    split_output = invoke_cli("tracks", "split", merged_id, "--at", "2026-02-01 00:00:10")
    assert merged_id in merge_output and len(list_ids(archive)) == 2
    assert all(track_id in split_output for track_id in list_ids(archive))
