"""Tracks in VIAME, COCO and iFDO; Camtrap DP; Darwin Core; identifiers; and the sidecar."""

import csv
import hashlib
import json
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import cv2
import frictionless
import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner
from dwca.read import DwCAReader
from ifdo import iFDO

from clips import decode_frames, make_clip
from row_fixtures import HOUR, add_recording, offset_to_datetime
from seareel import Archive, CameraSettings, InputError
from seareel.catalog.tracks.prediction import Prediction
from seareel.cli import seareel
from seareel.reports.exports.ifdo_header import IFDO_FIELDS
from seareel.video.synthetic_scene import SyntheticAnimal
from track_fixtures import add_tracks, make_piece

SCHEMA_DIRECTORY = Path(__file__).with_name("camtrap_dp")
POSITION = CameraSettings(latitude=48.3, longitude=-126.5, depth_m=890)
METADATA = {
    "title": "Étoile <ridge> & slope",
    "description": "Two\nlines",
    "contact": "Data manager",
    "email": "data@example.org",
    "organization": "Observatory",
    "license": "cc by",
    "sampling-design": "Targeted",
    "coordinate-uncertainty-meters": "2.5",
    "taxa": {"Crab": {"name": "Brachyura", "id": 106673}, "fish": "Actinopterygii"},
}
IFDO_HEADER = dict.fromkeys(IFDO_FIELDS, "5") | dict.fromkeys(
    ("image-set-handle", "image-handle"), "https://example.org"
)
SABLEFISH = {"name": "Anoplopoma fimbria", "taxon": "159463"}
SNOW_CRAB = {"name": "Chionoecetes opilio", "taxon": "107315"}
PREDICTED_US = 1_790_000_000_000_000
HOUR_WITH_EVENT = [("sparse", 100), ("dense", 20), ("sparse", HOUR - 120)]


def add_label(archive, start, end=None, camera="CAM", **fields):
    return archive.labels.add(camera, offset_to_datetime(start), end and offset_to_datetime(end), author="a", **fields)


def predict_name(archive, track, name):
    prediction = Prediction(name, 0.8, "classifier", PREDICTED_US)
    archive._open_catalog().tracks.write_predictions({piece.id: prediction for piece in track.pieces})


def read_table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    """Return four 2 s events, a minute apart: with a named track, a predicted one, nothing and no name."""
    directory = tmp_path_factory.mktemp("publishing")
    for minute in range(4):
        path = directory / "in" / f"CAM_20260201T000{minute}00.500Z.mp4"
        make_clip(path, 2, [SyntheticAnimal(0, 9)], size=(160, 90), first=minute)
    with Archive(directory / "archive") as archive:
        archive.set_camera("CAM", POSITION)
        archive.ingest(directory / "in")
        for recording in {segment.source: segment.recording for segment in archive.segments()}.values():
            add_tracks(archive, recording, [make_piece(0, 1)])
        named_track, predicted_track, *_ = archive.tracks.list()
        archive.tracks.label([named_track.id], author="a", **SABLEFISH)
        for track in (named_track, predicted_track):
            predict_name(archive, track, "crab")
        add_label(archive, 120, 123, nothing=True)
        yield archive


def test_viame_tracks_are_interpolated_and_mark_models(annotated, tmp_path):
    clips = annotated.exchange.viame(tmp_path / "out", "CAM", tracks=True).clips
    named, predicted, _, unnamed = (list(csv.reader(clip.with_suffix(".csv").open()))[2:] for clip in clips)
    assert [int(row[2]) for row in predicted] == list(range(11))
    assert [int(row[3]) for row in predicted] == sorted(int(row[3]) for row in predicted)
    assert predicted[0][3:11] == ["8", "40", "24", "50", "0.8", "-1", "crab", "0.8"]
    assert {"(trk-atr) named_by model", "(trk-atr) author classifier"} < set(predicted[0])
    assert sum("(atr) interpolated true" not in row for row in predicted) == 5
    assert (len(named), named[0][9:11], unnamed[0][9]) == (11, ["Anoplopoma fimbria", "1"], "unknown")
    assert "(trk-atr) named_by person" in named[0]


def test_coco_has_an_image_for_each_box(annotated, tmp_path):
    bundle = annotated.exchange.coco(tmp_path / "out", "CAM", tracks=True)
    document = json.loads((tmp_path / "out" / "coco.json").read_text())
    name_by_id = {category["id"]: category["name"] for category in document["categories"]}
    image_by_id = {image["id"]: image for image in document["images"]}
    crabs = [entry for entry in document["annotations"] if name_by_id[entry["category_id"]] == "crab"]
    assert (len(image_by_id), len(document["annotations"]), len(crabs)) == (20, 20, 5)
    assert {(entry["track_id"], entry["score"], entry["attributes"]["named_by"]) for entry in crabs} == {
        (2, 0.8, "model")
    }
    assert crabs[0]["bbox"] == [8, 40, 16, 10]
    image = image_by_id[crabs[-1]["image_id"]]
    assert (image["frame_index"], image["date_captured"]) == (10, "2026-02-01T00:01:01.500000Z")
    frames = np.array([frame for _, frame in decode_frames(bundle.clips[1])], np.int32)
    pixels = cv2.imread(tmp_path / "out" / image["file_name"], cv2.IMREAD_GRAYSCALE)
    assert np.square(frames - pixels).sum(axis=(1, 2)).argmin() == 10


def test_ifdo_annotations_have_creators_and_times(annotated, tmp_path):
    annotated.exchange.ifdo(tmp_path / "out", "CAM", header=IFDO_HEADER, tracks=True)
    document = iFDO.load(tmp_path / "out" / "ifdo.json")
    (named,), (predicted,), *_ = (items[0].image_annotations for items in document.image_set_items.values())
    name_by_id = {creator.id: creator.name for creator in document.image_set_header.image_annotation_creators}
    (person,), (model,) = named.labels, predicted.labels
    assert (person.label, name_by_id[person.annotator], person.confidence) == ("159463", "a", None)
    assert person.created_at == next(label.created for label in annotated.labels.list() if label.box)
    assert (model.label, name_by_id[model.annotator], model.confidence) == ("crab", "classifier (model)", 0.8)
    assert model.created_at == datetime.fromtimestamp(PREDICTED_US / 1e6, UTC)
    assert (predicted.frames[-1], predicted.coordinates[0]) == (1, [8, 40, 24, 40, 24, 50, 8, 50])


def test_ifdo_marks_disputed_annotations(annotated, tmp_path):
    label = next(label for label in annotated.labels.list() if label.box)
    with Archive(tmp_path / "copy") as archive:
        annotated.copy(archive)
        archive.labels.add("CAM", label.start, name="ling", box=label.box, author="b")
        archive.exchange.ifdo(tmp_path / "out", "CAM", header=IFDO_HEADER, tracks=True)
    iFDO.load(tmp_path / "out" / "ifdo.json")
    first, second, *_ = json.loads((tmp_path / "out" / "ifdo.json").read_text())["image-set-items"].values()
    assert [entry.get("disputed") for entry in first[0]["image-annotations"]] == [True, True]
    assert [entry.get("disputed") for entry in second[0]["image-annotations"]] == [None]


def validate_camtrap_package(directory):
    descriptor = json.loads((directory / "datapackage.json").read_text())
    jsonschema.validate(descriptor, json.loads((SCHEMA_DIRECTORY / Path(descriptor["profile"]).name).read_text()))
    # Frictionless would download the profile and the schemas.
    del descriptor["profile"]
    for resource in descriptor["resources"]:
        resource["schema"] = json.loads((SCHEMA_DIRECTORY / Path(resource["schema"]).name).read_text())
    report = frictionless.Package.from_descriptor(descriptor, basepath=str(directory)).validate()
    assert report.valid, report.flatten(["message"])
    assert len(report.tasks) == 3
    return descriptor


@pytest.mark.parametrize("tracks", [False, True])
def test_camtrap_package_is_valid_and_classifies_each_event(annotated, tmp_path, tracks):
    annotated.exchange.camtrap(directory := tmp_path / "out", metadata=METADATA, tracks=tracks)
    descriptor = validate_camtrap_package(directory)
    assert descriptor["taxonomic"][0]["taxonID"] == "urn:lsid:marinespecies.org:taxname:159463"
    observations = read_table(directory / "observations.csv")
    columns = "observationType", "scientificName", "count", "classificationMethod", "classificationProbability"
    assert [[row[column] for column in columns] for row in observations if row["observationLevel"] == "event"] == [
        ["animal", "Anoplopoma fimbria", "1", "human", ""],
        ["animal", "Brachyura", "1", "machine", "0.8"] if tracks else ["unclassified", "", "", "", ""],
        ["blank", "", "", "human", ""],
        ["unclassified", "", "", "", ""],
    ]
    assert [row["bboxWidth"] for row in observations if row["mediaID"]] == ["0.1"] * (3 if tracks else 1)
    assert all((directory / row["filePath"]).is_file() for row in read_table(directory / "media.csv"))
    (deployment,) = read_table(directory / "deployments.csv")
    assert (deployment["cameraDepth"], deployment["deploymentTags"]) == ("890.0", "usableSeconds:8")


def test_camtrap_includes_moved_cameras_and_sightings_outside_events(archive, tmp_path):
    archive.set_camera("CAM", POSITION)
    archive.set_camera("CAM", CameraSettings(latitude=1, longitude=2), offset_to_datetime(HOUR))
    add_recording(archive, 0, [("sparse", HOUR)] * 2)
    for fields in (SNOW_CRAB | {"count": 2}, {"count": 3}, {"name": "debris"}):
        add_label(archive, HOUR + 5, HOUR + 6, **fields)
    archive.exchange.camtrap(tmp_path / "out", metadata=METADATA)
    validate_camtrap_package(tmp_path / "out")
    _, moved = read_table(tmp_path / "out" / "deployments.csv")
    rows = read_table(tmp_path / "out" / "observations.csv")
    assert {row["scientificName"]: row["count"] for row in rows} == {"Animalia": "1", "Chionoecetes opilio": "2"}
    assert ({row["deploymentID"] for row in rows}, moved["latitude"]) == ({moved["deploymentID"]}, "1.0")


def test_disagreement_is_published(archive, tmp_path):
    archive.set_camera("CAM", POSITION)
    add_recording(archive, 0, [("sparse", HOUR)])
    add_label(archive, 100, 120, **SABLEFISH, count=2)
    archive.labels.add("CAM", offset_to_datetime(100), offset_to_datetime(120), author="b", nothing=True)
    archive.exchange.camtrap(tmp_path / "out", metadata=METADATA)
    archive.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA)
    assert "Reviewers disagree: a: " in (tmp_path / "out" / "observations.csv").read_text()
    assert b"Reviewers disagree: a: " in zipfile.ZipFile(tmp_path / "out.zip").read("occurrence.csv")


def read_occurrences(path):
    """Return the (quantity, status) of each occurrence by camera, hour and name. Check OBIS's required terms."""
    required_terms = "occurrenceID basisOfRecord identifiedBy identificationVerificationStatus identificationReferences"
    occurrences = {}
    with DwCAReader(str(path)) as reader:
        assert reader.metadata.findtext("dataset/title") == METADATA["title"]
        for row in reader:
            event, *extensions = (
                {term.rpartition("/")[2]: value for term, value in entry.data.items()}
                for entry in (row, *row.extensions)
            )
            assert all(event[term] for term in ("eventID", "eventDate", "decimalLatitude", "decimalLongitude"))
            for record in (record for record in extensions if "scientificName" in record):
                assert all(record[term] for term in required_terms.split())
                key = event["locationRemarks"].split()[1], int(event["eventDate"][11:13]), record["scientificName"]
                assert key not in occurrences
                is_predicted = record["identificationVerificationStatus"] == "PredictedByMachine"
                occurrences[key] = (
                    int(record["organismQuantity"]),
                    record["occurrenceStatus"] + " (model)" * is_predicted,
                )
    return occurrences


def test_darwin_core_publishes_only_true_absences(archive, tmp_path):
    for camera in ("CAM", "OTHER"):
        archive.set_camera(camera, POSITION)
    add_recording(archive, 0, [*HOUR_WITH_EVENT * 6, ("sparse", HOUR), ("dark", HOUR)])
    add_recording(archive, 0, HOUR_WITH_EVENT, "OTHER")
    labels_by_hour = [
        [SABLEFISH | {"count": 2}, {"name": "debris"}],
        [{"nothing": True}],
        [],
        [{"name": "fish", "count": 1}],
        [{"count": 1}],
        [{"name": "fish", "count": 1}, SNOW_CRAB | {"count": 0}],
    ]
    for hour, labels in enumerate(labels_by_hour):
        for fields in labels:
            add_label(archive, hour * HOUR + 100, hour * HOUR + 120, **fields)
    add_label(archive, 100, 120, "OTHER", nothing=True)
    summary = archive.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA, period="1h")
    names = fish, sablefish, crab = "Actinopterygii", SABLEFISH["name"], SNOW_CRAB["name"]
    absent = 0, "absent"
    assert read_occurrences(tmp_path / "out.zip") == {
        ("CAM", 0, sablefish): (2, "present"),
        ("CAM", 0, crab): absent,
        **{("CAM", 1, name): absent for name in names},
        ("CAM", 3, fish): (1, "present"),
        ("CAM", 4, "Animalia"): (1, "present"),
        ("CAM", 5, fish): (1, "present"),
        ("CAM", 5, crab): absent,
        **{("OTHER", 0, name): absent for name in names},
    }
    assert (summary.event_count, summary.presence_count, summary.absence_count) == (10, 4, 8)


def test_labelled_tracks_count_for_their_whole_duration(archive, tmp_path):
    archive.set_camera("CAM", POSITION)
    recording = add_recording(archive, 0, [("sparse", HOUR - 20), ("dense", 40), ("sparse", 100)])
    add_tracks(
        archive, recording, [make_piece(HOUR - 15 + index, HOUR + 2, (0.1, 0.2 + index / 2)) for index in range(2)]
    )
    archive.tracks.label([track.id for track in archive.tracks.list()], author="a", **SABLEFISH)
    add_label(archive, HOUR + 10, **SNOW_CRAB)
    archive.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA, period="1h")
    occurrences = read_occurrences(tmp_path / "out.zip")
    assert [occurrences["CAM", hour, SABLEFISH["name"]] for hour in (0, 1)] == [(2, "present")] * 2


def test_darwin_core_marks_predictions_and_replaces_earlier_export(annotated, tmp_path):
    annotated.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA)
    annotated.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA, tracks=True)
    assert read_occurrences(tmp_path / "out.zip") == {
        ("CAM", 0, SABLEFISH["name"]): (1, "present"),
        ("CAM", 0, "Brachyura"): (1, "present (model)"),
    }
    link = ElementTree.fromstring(zipfile.ZipFile(tmp_path / "out.zip").read("eml.xml")).find(".//ulink")
    assert link.get("url") == "http://creativecommons.org/licenses/by/4.0/legalcode"


def test_export_from_a_copy_has_the_same_identifiers(annotated, tmp_path):
    def export_texts(archive, directory):
        archive.exchange.ifdo(directory / "ifdo", "CAM", header=IFDO_HEADER, tracks=True)
        archive.exchange.camtrap(directory / "camtrap", metadata=METADATA, tracks=True)
        archive.exchange.darwin_core(directory / "dwc.zip", metadata=METADATA, tracks=True)
        shutil.unpack_archive(directory / "dwc.zip", directory / "dwc")
        paths = [directory / "ifdo" / "ifdo.json", *directory.glob("*/*.csv")]
        return {path.name: path.read_text() for path in paths}

    with Archive(tmp_path / "backup") as backup:
        annotated.copy(backup)
        texts = export_texts(annotated, tmp_path / "first")
        assert (len(texts), export_texts(backup, tmp_path / "second")) == (7, texts)


def test_one_error_lists_everything_missing(archive, tmp_path):
    add_recording(archive, 0, HOUR_WITH_EVENT)
    for fields in ({"name": "Red crab"}, {"name": "Tanner crab", "taxon": "1"}, {"name": "kelp"}, SABLEFISH):
        add_label(archive, 105, **fields)
    with pytest.raises(InputError) as error:
        archive.exchange.camtrap(tmp_path / "out", metadata={"Title": "t", "Licence": "MIT", "email": " "})
    for text in ("description, contact, email, organization, sampling-design", "'MIT'", "position to 'CAM'"):
        assert text in str(error.value)
    assert "names for 'Red crab', 'Tanner crab' under" in str(error.value)
    assert not (tmp_path / "out").exists()


def test_command_accepts_filled_template(annotated, tmp_path):
    def invoke(*arguments):
        command = [*map(str, arguments), "--archive", annotated.location]
        return CliRunner().invoke(seareel, command, catch_exceptions=False).stdout

    values = METADATA | {"description": "d", "taxa": "\n  crab: {name: Brachyura, id: 106673}"}
    lines = invoke("export-dwc", "--template").splitlines()
    (tmp_path / "m.yaml").write_text("\n".join(f"{line} {values.get(line[:-1], '')}" for line in lines))
    stdout = invoke("export-dwc", "--metadata", tmp_path / "m.yaml", "--tracks", "-o", tmp_path / "out.zip")
    assert stdout.startswith("Wrote 2 events, 2 presences and 0 absences")
    with pytest.raises(InputError, match="choose one of seareel"):
        invoke("export-coco", "--camera", "CAM", "--tracks", "yolo", "-o", tmp_path / "out")


def test_sidecar_has_position_license_and_checksum(annotated, tmp_path):
    annotated.set_camera("CAM", CameraSettings(license="CC-BY-4.0"))
    (clip,) = annotated.export("CAM", tmp_path / "clip.mp4")
    sidecar = json.loads(clip.sidecar.read_text())
    assert sidecar["sha256"] == hashlib.sha256(clip.path.read_bytes()).hexdigest()
    for entry in (sidecar, *sidecar["stretches"]):
        assert [entry[name] for name in ("latitude", "longitude", "depth_m", "license")] == [
            48.3,
            -126.5,
            890,
            "CC-BY-4.0",
        ]


def test_taxa_entry_serves_every_name_of_its_taxon(archive, tmp_path):
    archive.set_camera("CAM", POSITION)
    add_recording(archive, 0, HOUR_WITH_EVENT)
    for seconds, name in enumerate(["crab", "crabe", "crabe"], 105):
        add_label(archive, seconds, name=name, taxon="106673")
    archive.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA)
    assert read_occurrences(tmp_path / "out.zip") == {("CAM", 0, "Brachyura"): (1, "present")}


def test_only_tables_for_spreadsheets_have_byte_order_mark(archive, tmp_path):
    archive.set_camera("CAM", POSITION)
    add_recording(archive, 0, HOUR_WITH_EVENT)
    add_label(archive, 105, name="étoile de mer")
    for export in (archive.exchange.events, archive.exchange.counts, archive.labels.export_csv):
        export(tmp_path / "table.csv")
        assert (tmp_path / "table.csv").read_text(encoding="utf-8").startswith("\N{BYTE ORDER MARK}camera,")
    archive.exchange.darwin_core(tmp_path / "out.zip", metadata=METADATA | {"taxa": {"Étoile de mer": "Asteroidea"}})
    text = zipfile.ZipFile(tmp_path / "out.zip").read("occurrence.csv").decode()
    assert text.startswith("eventID,")
    assert "étoile de mer" in text
