"""Stored pieces are listed as whole tracks, by time, origin and id."""

from itertools import count

import pytest

from row_fixtures import add_recording, offset_to_datetime
from seareel import InputError
from seareel.catalog.tracks.records import NewPiece, PieceRecord
from seareel.core.image.trajectory import BoxSample
from track_fixtures import add_tracks, make_piece


def list_between(archive, start, end, **filters):
    return list(archive.tracks.list("CAM", offset_to_datetime(start), offset_to_datetime(end), **filters))


@pytest.mark.parametrize(
    ("start", "end", "direction", "heading", "speed"),
    [
        ((0.1, 0.5), (0.9, 0.5), "right", 90, 0.2),
        ((0.9, 0.5), (0.1, 0.5), "left", 270, 0.2),
        ((0.5, 0.9), (0.5, 0.1), "up", 0, 0.2 * 9 / 16),
        ((0.5, 0.1), (0.5, 0.9), "down", 180, 0.2 * 9 / 16),
        ((0.5, 0.5), (0.52, 0.5), None, None, 0.005),
    ],
)
def test_direction_speed_and_length_are_in_frame_widths(archive, start, end, direction, heading, speed):
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [make_piece(2, 6, start, end)])
    (track,) = archive.tracks.list()
    assert (track.direction, track.heading) == (direction, heading)
    assert (track.speed, track.length, track.seconds) == pytest.approx((speed, 0.1, 4), rel=1e-3)


def test_stray_first_box_does_not_change_direction(archive):
    boxes = (BoxSample(0, 0.8, 0.4, 0.9, 0.5), *make_piece(1, 5, end=(0.5, 0.5)).record.boxes)
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [NewPiece(PieceRecord("", 16 / 9, boxes))])
    assert next(archive.tracks.list()).direction == "right"


@pytest.mark.parametrize("clock_error", [-1, 0, 1])
def test_track_has_one_id_across_three_files_in_any_range(archive, clock_error):
    # The middle file arrives last, and its name is up to a second wrong.
    spans = {0: (8, 9.75, 0.1, 0.17), 20: (0, 2, 0.58, 0.66), 10 + clock_error: (0, 9.75, 0.18, 0.57)}
    for start, (first, last, from_x, to_x) in spans.items():
        pieces = [make_piece(first, last, (from_x, y), (to_x, y)) for y in (0.2, 0.8)]
        add_tracks(archive, add_recording(archive, start, [("dense", 10)]), pieces)
    tracks = list(archive.tracks.list())
    assert [len(track.pieces) for track in tracks] == [3, 3]
    assert all(len({sample.top for sample in track.boxes}) == 1 for track in tracks)
    for time_range in ((8, 9), (14, 15), (21, 22), (9, 21)):
        assert {track.id: track for track in list_between(archive, *time_range)} == {t.id: t for t in tracks}
    assert all(archive.tracks.get(piece.id) == track for track in tracks for piece in track.pieces)
    assert list_between(archive, 0, 8) == list_between(archive, 23, 30) == []


@pytest.mark.parametrize(("second_start", "entry"), [(15, (0.52, 0.5)), (10, (0.1, 0.1))], ids=["gap", "elsewhere"])
def test_unrelated_pieces_are_not_joined(archive, second_start, entry):
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [make_piece(6, 9.75, end=(0.5, 0.5))])
    add_tracks(archive, add_recording(archive, second_start, [("dense", 10)]), [make_piece(0, 3, entry)])
    assert [len(track.pieces) for track in archive.tracks.list()] == [1, 1]


@pytest.mark.parametrize("clock_error", [-1, 0, 1])
def test_animal_in_overlapping_files_has_one_track(archive, clock_error):
    # Both files show 5 to 10 s, in which one fish stays and another enters only the later file's view.
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [make_piece(2, 9.75, (0.1, 0.5), (0.41, 0.5))])
    pieces = [make_piece(0, 10, (0.22, 0.5), (0.62, 0.5)), make_piece(2, 4, (0.9, 0.1), (0.8, 0.1))]
    add_tracks(archive, add_recording(archive, 5 + clock_error, [("dense", 11)]), pieces)
    joined, other = archive.tracks.list()
    assert (len(joined.pieces), len(other.pieces), joined.direction) == (2, 1, "right")
    assert joined.speed == pytest.approx(0.04, rel=0.2)
    assert list_between(archive, 13, 14) == [joined]


def test_animal_that_fades_at_rest_is_joined_across_files(archive):
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [make_piece(4, 8, (0.3, 0.5), (0.31, 0.5))])
    add_tracks(archive, add_recording(archive, 10, [("dense", 10)]), [make_piece(5, 8, (0.32, 0.5))])
    assert [len(track.pieces) for track in archive.tracks.list()] == [2]


def test_range_finds_long_recording_that_later_ones_overlap(archive):
    add_tracks(archive, add_recording(archive, 0, [("sparse", 50), ("dense", 50)]), [make_piece(60, 70)])
    for start in (10, 20):
        add_recording(archive, start, [("sparse", 5)])
    assert len(list_between(archive, 65, 66)) == 1


def test_origins_do_not_mix(archive):
    recording = add_recording(archive, 0, [("dense", 10)])
    add_tracks(archive, recording, [make_piece(1, 2)])
    add_tracks(archive, recording, [make_piece(1, 2, class_name="Cod"), make_piece(5, 6)], origin="my/model é")
    assert [track.predicted_name for track in archive.tracks.list()] == [None]
    assert [track.origin for track in archive.tracks.list(name="cod", origin="my/model é")] == ["my/model é"]
    assert archive.tracks.count_by_origin() == {"my/model é": 2, "seareel": 1}
    with pytest.raises(InputError, match=r"mymodel: .* my/model é"):
        list(archive.tracks.list(origin="mymodel"))


@pytest.mark.parametrize("track_id", ["", "x", "../a", "0" * 16 + "-" + "0" * 16, "é" * 5000])
def test_unknown_id_is_refused(archive, track_id):
    add_tracks(archive, add_recording(archive, 0, [("dense", 10)]), [make_piece(1, 2)])
    with pytest.raises(InputError, match="no track has this id"):
        archive.tracks.get(track_id)


@pytest.mark.parametrize(
    "rows",
    [[], [(5, 0, 0, 1, 1), (5, 0, 0, 1, 1)], [(-1, 0, 0, 1, 1)], [(0, 0, 0, 1.1, 1)], [(0, 0, 0, float("nan"), 1)]],
)
def test_invalid_piece_changes_nothing(archive, rows):
    add_tracks(archive, recording := add_recording(archive, 0, [("dense", 10)]), [make_piece(1, 2)])
    before = list(archive.tracks.list())
    invalid_piece = NewPiece(PieceRecord("", 1, tuple(BoxSample(*row) for row in rows)))
    with pytest.raises(InputError, match="must have"):
        add_tracks(archive, recording, [make_piece(3, 4), invalid_piece])
    assert list(archive.tracks.list()) == before


@pytest.mark.parametrize("failing_call_index", range(4))
def test_change_to_several_recordings_is_atomic(archive, monkeypatch, failing_call_index):
    recordings = [add_recording(archive, start, [("dense", 10)]) for start in (0, 60)]
    catalog = archive._open_catalog()
    add_tracks(archive, recordings[0], [make_piece(1, 2)], "import")
    changes, call_indexes = [(recording, [make_piece(3, 4)]) for recording in recordings], count()
    put_all, delete_all = catalog._store.put_all, catalog._store.delete_all

    def fail_when_due():
        if next(call_indexes) == failing_call_index:
            raise KeyboardInterrupt

    # HBase writes each row on its own.
    def put_rows_singly(table, rows):
        for key, row in rows.items():
            put_all(table, {key: row})
            if "property:location" in row:
                fail_when_due()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(catalog._store, "put_all", put_rows_singly)
        patch.setattr(catalog._store, "delete_all", lambda *arguments: (delete_all(*arguments), fail_when_due()))
        catalog.tracks.replace_tracks("import", changes)
    seconds = [track.start.second for track in archive.tracks.list(origin="import")]
    assert seconds == ([1] if failing_call_index < 2 else [3, 3])
    for recording, pieces in changes:
        add_tracks(archive, recording, pieces, "import")
    assert [track.start.second for track in archive.tracks.list(origin="import")] == [3, 3]
