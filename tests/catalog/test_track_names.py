"""Tests of how labels and predictions name tracks."""

import pytest

from row_fixtures import add_recording, offset_to_datetime
from seareel import Archive
from seareel.catalog.labels.names import NOT_AN_ANIMAL, is_animal_name
from seareel.catalog.tracks.prediction import Prediction
from seareel.core.errors import InputError
from track_fixtures import add_tracks, make_piece


@pytest.fixture
def archive(tmp_path):
    """An archive with two simultaneous tracks at 1 to 5 s, and a third at 10 to 12 s."""
    with Archive(tmp_path / "archive") as archive:
        pieces = [make_piece(1, 5, (0.1, 0.2), (0.9, 0.2)), make_piece(1.25, 5), make_piece(10, 12)]
        add_tracks(archive, add_recording(archive, 0, [("dense", 20)]), pieces)
        yield archive


def list_names(archive):
    return [track.name for track in archive.tracks.list()]


def list_ids(archive):
    return [track.id for track in archive.tracks.list()]


def add_range_label(archive, start, end=None, **fields):
    return archive.labels.add("CAM", offset_to_datetime(start), end and offset_to_datetime(end), **fields)


def predict_all(archive, name):
    archive._open_catalog().tracks.write_predictions(dict.fromkeys(list_ids(archive), Prediction(name, 0.9, "net", 1)))


def test_label_overrides_prediction_and_each_states_its_source(archive):
    archive.tracks.label(list_ids(archive)[1], name="cod", author="a")
    predict_all(archive, "eel")
    names = [track.naming for track in archive.tracks.list()]
    assert [(name.name, name.named_by, name.author, name.confidence) for name in names[:2]] == [
        ("eel", "model", "net", 0.9),
        ("cod", "person", "a", None),
    ]


def test_relabelling_replaces_own_labels_and_keeps_their_notes(archive):
    track = next(archive.tracks.list())
    for sample in track.boxes[:2]:
        seconds = 1 + (sample.time_us - track.start_us) / 1e6
        add_range_label(archive, seconds, box=sample.box, name="cod", note="scarred", author="a")
    change = archive.tracks.label(track.id, name="ling", author="a")
    assert [label.name for label in change.replaced] == ["cod", "cod"]
    assert [(label.name, label.note) for label in archive.labels.list()] == [("ling", "scarred")] * 2
    assert not archive.tracks.get(track.id).naming.is_disputed


def test_disagreement_is_flagged_and_majority_wins(archive):
    track_id = list_ids(archive)[0]
    archive.tracks.label(track_id, name="Cod", taxon="126436", author="a")
    archive.tracks.label(track_id, name="Gadus morhua", taxon="126436", author="b")
    assert not archive.tracks.get(track_id).naming.is_disputed
    archive.tracks.label(track_id, name="ling", author="c")
    naming = archive.tracks.get(track_id).naming
    assert (naming.taxon, naming.is_disputed) == ("126436", True)


def test_repeated_label_keeps_creation_time(archive):
    track_id = list_ids(archive)[0]
    (first,) = archive.tracks.label(track_id, name="cod").labels
    (second,) = archive.tracks.label(track_id, name="cod").labels
    third = archive.labels.add("CAM", first.start, box=first.box, name="cod", recording=first.recording)
    assert first.created
    assert first.created == second.created == third.created == archive.labels.get(first.id).created


def test_rejected_track_is_no_sighting(archive):
    (label,) = archive.tracks.label(list_ids(archive)[0], name="Not-an-Animal").labels
    assert (label.name, label.verdict) == (NOT_AN_ANIMAL, "")
    assert [track.is_animal for track in archive.tracks.list()] == [False, True, True]
    assert archive.labels.state("CAM", offset_to_datetime(0), offset_to_datetime(20)) == "unreviewed"


def test_invalid_request_labels_no_track(archive):
    with pytest.raises(InputError, match="no track has this id"):
        archive.tracks.label([*list_ids(archive), "unknown"], name="cod")
    with pytest.raises(InputError, match="needs a name"):
        archive.tracks.label(list_ids(archive), name=" ")
    assert not list(archive.labels.list())


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([(0, 6, {"name": "cod"})], ["cod", "cod", None]),
        ([(0, 6, {"name": "cod", "count": 2})], ["cod", "cod", None]),
        ([(0, 20, {"name": "cod", "count": 2})], [None, None, None]),
        ([(0, 20, {"name": "cod", "count": 0})], [None, None, None]),
        ([(0, 20, {"name": "cod", "by_model": True, "author": "net"})], [None, None, None]),
        ([(3, None, {"name": "cod"}), (11, None, {"name": "eel"})], [None, None, "eel"]),
        ([(0, 20, {"name": "cod"}), (0, 6, {"name": "eel", "count": 1})], [None, None, "cod"]),
        ([(0, 20, {"name": "cod"}), (9, 13, {"name": "eel"})], ["cod", "cod", None]),
        ([(0, 10.5, {"nothing": True})], [NOT_AN_ANIMAL, NOT_AN_ANIMAL, None]),
        ([(0, 20, {"nothing": True}), (9, 13, {"count": 1})], [NOT_AN_ANIMAL, NOT_AN_ANIMAL, None]),
    ],
)
def test_range_label_names_tracks_only_where_unambiguous(archive, labels, expected):
    for start, end, fields in labels:
        add_range_label(archive, start, end, **fields)
    assert list_names(archive) == expected
    # The result does not depend on which other tracks are listed.
    assert [archive.tracks.get(track_id).name for track_id in list_ids(archive)] == expected


def test_track_label_overrides_range_label(archive):
    add_range_label(archive, 0, 20, name="cod")
    archive.tracks.label(list_ids(archive)[1], name=NOT_AN_ANIMAL)
    assert list_names(archive) == ["cod", NOT_AN_ANIMAL, "cod"]


def test_prediction_cannot_reject_unnamed_sighting(archive):
    add_range_label(archive, 9, 13, count=1)
    predict_all(archive, NOT_AN_ANIMAL)
    assert [track.is_animal for track in archive.tracks.list()] == [False, False, True]


def test_debris_names_match_only_as_a_whole():
    assert not any(map(is_animal_name, ["Debris", "bubbles", "marine_snow"]))
    assert all(map(is_animal_name, ["kelp crab", "rockfish", ""]))
