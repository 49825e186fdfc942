"""Corrections, undo, leases and disagreements, and labels that name a recording."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from row_fixtures import add_recording, offset_to_datetime
from seareel import CameraSettings, InputError
from seareel.catalog.cameras import StaleSettingError
from seareel.catalog.labels import leases
from seareel.catalog.labels.disagreement import describe_disagreement
from seareel.catalog.labels.review_state import is_confirmed_empty
from track_fixtures import add_tracks, make_piece

EVENT = "CAM", offset_to_datetime(10), offset_to_datetime(20)
INSTANT = "CAM", offset_to_datetime(15)
BOX, OTHER_BOX = (0.45, 0.45, 0.55, 0.55), (0.1, 0.1, 0.2, 0.2)


@pytest.fixture
def recording(archive):
    return add_recording(archive, 0, [("sparse", 10), ("dense", 10), ("sparse", 10)])


def list_claims(archive):
    return sorted((label.author, label.name or label.verdict, label.count or 0) for label in archive.labels.list())


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("recording")
class TestCorrections:
    def test_own_label_is_replaced_and_others_stay(self, archive):
        archive.labels.assign(*EVENT, name="cod", count=9, author="bob")
        archive.labels.assign(*EVENT, name="cod", taxon="126436", count=3, note="from the left", author="ann")
        archive.labels.assign(*EVENT, name="crab", author="ann")
        corrected = archive.labels.assign(*EVENT, name="Cod", count=2, author="ann").label
        assert list_claims(archive) == [("ann", "Cod", 2), ("ann", "crab", 0), ("bob", "cod", 9)]
        assert (corrected.taxon, corrected.note) == ("126436", "from the left")
        change = archive.labels.assign(*EVENT, nothing=True, author="ann").change
        assert list_claims(archive) == [("ann", "nothing", 0), ("bob", "cod", 9)]
        archive.labels.undo(change.id)
        assert list_claims(archive) == [("ann", "Cod", 2), ("ann", "crab", 0), ("bob", "cod", 9)]

    def test_wider_dismissal_and_notes_replace_nothing(self, archive):
        archive.labels.assign(*EVENT, name="cod", author="ann")
        archive.labels.assign(*EVENT, note="murky", author="ann")
        archive.labels.assign("CAM", offset_to_datetime(0), offset_to_datetime(30), nothing=True, author="ann")
        assert len(list_claims(archive)) == 3

    def test_another_persons_label_cannot_be_replaced(self, archive):
        label = archive.labels.add(*EVENT, name="cod", author="bob")
        with pytest.raises(InputError, match="is by bob"):
            archive.labels.assign(*EVENT, name="crab", author="ann", replaces=[label.id])
        assert list_claims(archive) == [("bob", "cod", 0)]

    def test_undo_out_of_order_keeps_the_latest_correction(self, archive):
        changes = [archive.labels.assign(*EVENT, name="cod", count=count, author="ann").change for count in (9, 5, 2)]
        assert [archive.labels.undo(change.id).id for change in changes[:2]] == ["", ""]
        assert list_claims(archive) == [("ann", "cod", 2)]

    def test_commands_correct_list_and_undo(self, archive, run_seareel):
        arguments = (
            "labels",
            "add",
            "--camera",
            "CAM",
            "--at",
            INSTANT[1].isoformat(),
            "--name",
            "cod",
            "--author",
            "ann",
        )
        run_seareel(*arguments, "--count", 3)
        assert "Replaced 1 earlier label." in run_seareel(*arguments, "--count", 2).stdout
        latest, _ = run_seareel("labels", "history", "--json").json
        assert "added cod x3 at CAM" in run_seareel("labels", "undo", latest["id"]).stdout
        assert "Nothing of that change is left" in run_seareel("labels", "undo", latest["id"]).stdout
        assert "no change has this id" in run_seareel("labels", "undo", "../x", status=1).stderr
        assert list_claims(archive) == [("ann", "cod", 3)]


class TestOverlappingRecordings:
    @pytest.fixture
    def later(self, archive, recording):
        """Return a recording that overlaps `recording`. Both have a track with `BOX` at `INSTANT`."""
        later = add_recording(archive, 5, [("sparse", 5), ("dense", 10)], name="later")
        add_tracks(archive, recording, [make_piece(13, 17)])
        add_tracks(archive, later, [make_piece(8, 12)])
        return later

    def test_box_names_only_the_track_of_its_recording(self, archive, later):
        archive.labels.add(*INSTANT, name="cod", box=BOX, recording=later.ref.id)
        assert [track.name for track in archive.tracks.list("CAM")] == [None, "cod"]
        with pytest.raises(InputError, match="has no footage of CAM at"):
            archive.labels.add("CAM", offset_to_datetime(1), name="cod", recording=later.ref.id)

    def test_recording_survives_export_and_import(self, archive, later, tmp_path):
        label = archive.labels.add(*INSTANT, name="cod", box=BOX, recording=later.lineage)
        archive.labels.export_csv(tmp_path / "labels.csv")
        archive.labels.remove(label.id)
        archive.labels.import_csv(tmp_path / "labels.csv")
        assert list(archive.labels.list()) == [label]

    def test_dismissal_confirms_only_its_recording(self, archive, recording, later):
        dismissal = archive.labels.add(*EVENT, nothing=True, recording=later.lineage)
        sighting = archive.labels.add(*INSTANT, name="cod", author="model", by_model=True)
        assert is_confirmed_empty([dismissal], *dismissal.interval, later.lineage)
        assert not is_confirmed_empty([dismissal], *dismissal.interval, recording.lineage)
        assert not is_confirmed_empty([dismissal], dismissal.start_us, dismissal.end_us + 20_000, later.lineage)
        assert not is_confirmed_empty([dismissal, sighting], *dismissal.interval, later.lineage)


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize(
    ("ann_labels", "bob_labels", "expected"),
    [
        ([{"count": 2}], [{"nothing": True}], "ann: animal x2; bob: nothing there"),
        ([{"name": "cod", "count": 2}], [{"name": "Cod", "count": 3}], "ann: cod x2; bob: Cod x3"),
        ([{"name": "cod"}], [{"name": "crab"}], "ann: cod; bob: crab"),
        ([{"name": "cod"}], [{"name": "cod", "count": 0}], "ann: cod; bob: cod x0"),
        ([{"name": "cod", "box": BOX}], [{"name": "not an animal", "box": BOX}], "ann: cod; bob: not an animal"),
        ([{"name": "cod", "box": BOX}], [{"name": "crab", "box": OTHER_BOX}], ""),
        ([{"name": "cod", "count": 2}], [{"name": "cod"}], ""),
        ([{"name": "cod"}], [{"name": "animal"}], ""),
        ([{"name": "cod"}], [{"name": "cod"}, {"name": "crab"}], ""),
        ([{"name": "cod", "taxon": "126436"}], [{"name": "Gadus morhua", "taxon": "126436"}], ""),
        ([{"name": "kelp"}], [{"nothing": True}], ""),
        ([{"name": "cod"}], [{"nothing": True}, {"name": "cod", "box": BOX}], ""),
        ([{"name": "cod", "by_model": True}], [{"nothing": True}], ""),
    ],
)
def test_disagreement_is_a_contradiction_between_people(archive, ann_labels, bob_labels, expected):
    for author, labels in (("ann", ann_labels), ("bob", bob_labels)):
        for fields in labels:
            archive.labels.add(*(INSTANT if "box" in fields else EVENT), author=author, **fields)
    assert describe_disagreement(archive.labels.list()) == expected


@pytest.mark.usefixtures("recording")
def test_exports_show_a_disagreement_until_it_is_corrected(archive, tmp_path):
    def export_tables():
        archive.exchange.events(tmp_path / "events.csv")
        archive.exchange.counts(tmp_path / "counts.csv", period="all")
        (event,) = read_csv(tmp_path / "events.csv")
        return event["state"], event["disagreement"], [row["status"] for row in read_csv(tmp_path / "counts.csv")]

    archive.labels.assign(*EVENT, name="cod", count=2, author="ann")
    archive.labels.assign(*EVENT, nothing=True, author="bob")
    assert export_tables() == ("disputed", "ann: cod x2; bob: nothing there", ["disputed", "disputed"])
    assert len(archive.review.events("CAM", disputed=True)) == 1
    archive.labels.assign(*EVENT, name="cod", count=2, author="bob")
    assert export_tables() == ("seen", "", ["counted", "counted"])
    assert archive.review.events("CAM", disputed=True) == []


@pytest.mark.parametrize(("seconds", "track_count", "expected"), [(180, 1, 1), (20, 2, 1), (20, 1, 0)])
def test_review_queue_agrees_with_counts_after_one_box(archive, tmp_path, seconds, track_count, expected):
    recording = add_recording(archive, 0, [("dense", seconds)])
    add_tracks(archive, recording, [make_piece(13, 17), make_piece(1, 3)][:track_count])
    archive.labels.add(*INSTANT, name="cod", box=BOX)
    archive.exchange.counts(tmp_path / "counts.csv", period="all")
    assert int(read_csv(tmp_path / "counts.csv")[0]["unreviewed_events"]) == expected
    assert len(archive.review.events("CAM", unreviewed=True)) == expected


@pytest.mark.usefixtures("recording")
def test_concurrent_holders_get_disjoint_items_until_leases_expire(archive, monkeypatch):
    items, claim = [str(index) for index in range(20)], archive.labels.leases.claim
    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(lambda name: claim("queue", name, name, items, 3), "abcdef"))
    assert sorted(item for granted in claims for item in granted.granted) == sorted(items[:18])
    assert claim("another queue", "g", "g", items, 1).granted == ("0",)
    claim("queue", "a", "a", [])
    assert set(archive.labels.leases.list_taken("queue", "b").values()) == set("cdef")
    expiry_ns = leases.time.time_ns() + leases.LEASE_SECONDS * 10**9
    monkeypatch.setattr(leases.time, "time_ns", lambda: expiry_ns)
    assert claim("queue", "g", "g", items) == leases.Claim(tuple(items), {})


def test_stale_revision_changes_no_setting(archive):
    triangle = ((0, 0), (1, 0), (1, 1))
    revisions = {"masks": archive.set_camera("CAM", CameraSettings(timezone="UTC")).compute_revision("masks")}
    archive.set_camera("CAM", CameraSettings(counting_line=triangle[:2]))
    archive.set_camera("CAM", CameraSettings(masks=(triangle,)), revisions=revisions)
    with pytest.raises(StaleSettingError, match="changed its masks"):
        archive.set_camera("CAM", CameraSettings(masks=()), revisions=revisions)
    assert archive.cameras("CAM")[0].changes[0].masks == (triangle,)
