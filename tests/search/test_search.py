"""Search by attribute, position, label text and appearance, through the library and the CLI."""

import json
import shutil
from itertools import combinations

import cv2
import numpy as np
import pytest

from clips import decode_frames, list_failed_findings, make_clip
from row_fixtures import add_recording, offset_to_datetime
from seareel import Archive, Archived, CameraSettings, Effort, InputError, Options
from seareel.catalog.segments import StoredSegment
from seareel.core.timestamps import to_datetime
from seareel.search.query import Filters, Query
from seareel.video.synthetic_scene import SyntheticAnimal
from seareel.web.routes.search import FootageSearchParameters

RED, YELLOW, WHITE, PURPLE = (40, 40, 205), (50, 220, 230), (230, 230, 230), (170, 50, 130)
# A red fish above a small yellow one; then a stationary white one, and a fast purple one at the same time.
NORTH_ANIMALS = [
    SyntheticAnimal(4, 8, 0.2, RED, y_fraction=0.25),
    SyntheticAnimal(5, 8, 0.05, YELLOW, y_fraction=0.8),
    SyntheticAnimal(20, 25, 0.12, WHITE, y_fraction=0.7, is_stationary=True),
    SyntheticAnimal(22.2, 22.8, 0.1, PURPLE, y_fraction=0.2),
]
FEATURE_COLUMNS = [cell + end for cell in ("property:sightings", "data:crops", "data:likeness") for end in ("", "-crc")]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    make_clip(directory / "in/NORTH_20260301T000000Z.mp4", 36, NORTH_ANIMALS)
    make_clip(
        directory / "in/SOUTH_20260401T000000Z.mp4",
        20,
        [SyntheticAnimal(9, 12, 0.1, RED, 0.7)],
        size=(240, 180),
        seed=1,
    )
    with Archive(directory / "archive") as archive:
        archive.set_camera("NORTH", CameraSettings(latitude=10, longitude=179.99))
        archive.set_camera("SOUTH", CameraSettings(latitude=-40, longitude=20))
        archive.ingest(directory / "in")
        archive.labels.add("NORTH", "2026-03-01T00:00:06Z", name="Sebastes", note='a "rockfish" OR * pair')
        archive.labels.add("NORTH", "2026-03-01T00:00:14Z", note="lamp flickers")
    return directory


@pytest.fixture
def archive(template_directory, tmp_path):
    with Archive(shutil.copytree(template_directory / "archive", tmp_path / "archive")) as opened:
        yield opened


def locate_matches(matches):
    """Return the camera and the offset, in units of 10 s, of each match."""
    return [(match.segment.camera, round(match.segment.offset / 10)) for match in matches]


PAIR, STATIONARY, LONE = ("NORTH", 0), ("NORTH", 2), ("SOUTH", 1)


def test_colour_filter_matches_each_animal_in_segment(archive):
    results = {
        colour: sorted(locate_matches(archive.search(colour=colour)))
        for colour in ("red", "yellow", "white", "purple", "green")
    }
    assert results == {
        "red": [PAIR, LONE],
        "yellow": [PAIR],
        "white": [STATIONARY],
        "purple": [STATIONARY],
        "green": [],
    }
    first_score, second_score = (match.segment.row.score for match in archive.search(colour="red"))
    assert first_score >= second_score
    assert archive.search(colour="yellow")[0].sighting.colours == ("yellow",)
    assert sorted(locate_matches(archive.search(colour="Yellow, WHITE"))) == [PAIR, STATIONARY]


def test_region_and_colour_filters_apply_to_same_sighting(archive):
    top, bottom_left = (0.45, 0.1, 0.55, 0.3), (0, 0.7, 0.2, 0.9)
    assert sorted(locate_matches(archive.search(region=top))) == [PAIR, STATIONARY]
    assert locate_matches(archive.search(region=top, colour="red")) == [PAIR]
    assert locate_matches(archive.search(region=bottom_left, colour="red", limit=1)) == [LONE]
    assert not archive.search(region=(0, 0, 0.1, 0.05))


def test_library_and_web_accept_every_query_filter():
    assert Filters.__annotations__ == Query.__annotations__
    assert FootageSearchParameters.model_fields.keys() - {"place", "work", "offset"} == Query.__annotations__.keys()


def test_combined_filters_return_intersection(archive):
    filters = {
        "colour": "red",
        "camera": "NORTH",
        "start": "2026-03-01T00:00:07",
        "end": "2026-03-02",
        "near": (10, -179.99, 5),
        "texture": "smooth",
        "note": "rockfish",
    }
    single_filter_results = {
        name: set(locate_matches(archive.search(**{name: value}))) for name, value in filters.items()
    }
    assert single_filter_results["near"] == {PAIR, STATIONARY} and single_filter_results["start"] == {
        PAIR,
        STATIONARY,
        LONE,
    }
    for names in (*combinations(filters, 2), filters):
        combined = archive.search(**{name: filters[name] for name in names})
        assert set(locate_matches(combined)) == set.intersection(*(single_filter_results[name] for name in names)), (
            names
        )


def test_note_search_matches_dense_and_sparse_segments(archive):
    assert (
        locate_matches(archive.search(note="sebastis"))
        == locate_matches(archive.search(note='"rockfish" OR *'))
        == [PAIR]
    )
    assert [match.segment.kind for match in archive.search(note="flickers")] == ["sparse"]
    assert not archive.search(note="flickers", kind="dense")
    assert not archive.search(note="rockfish OR lamp")


def test_note_search_ranks_best_labels_first_at_any_limit(archive):
    add_recording(archive, 0, [("sparse", 10)] * 40 + [("dense", 10)] * 3)
    for n in range(43):
        archive.labels.add(
            "CAM",
            offset_to_datetime(10 * n + 1),
            offset_to_datetime(10 * n + 2),
            name="anemone" if n % 2 else "anemome",
        )
    archive.labels.add("CAM", offset_to_datetime(15), offset_to_datetime(35), name="anemone")
    order = [*range(10, 430, 20), 20, 0, *range(40, 430, 20)]
    for limit in (1, 3, 23, 100):
        assert [match.segment.offset for match in archive.search(note="anemone", limit=limit)] == order[:limit]
    assert [match.segment.offset for match in archive.search(note="anemone", kind="dense", limit=2)] == [410, 400]


def test_appearance_search_ignores_background(archive, tmp_path):
    example = np.full((90, 120, 3), (60, 140, 40), np.uint8)
    cv2.imwrite(tmp_path / "like.png", cv2.ellipse(example, (60, 45), (40, 15), 0, 0, 360, PURPLE, cv2.FILLED))
    assert archive.search(like=tmp_path / "like.png", by="looks")[0].sighting.colours == ("purple",)
    lone = archive.search(camera="SOUTH")[0]
    assert locate_matches(archive.search(like=Archived(lone.segment.key), by="looks")) == [LONE, PAIR, STATIONARY]


def test_replaced_and_deleted_footage_is_not_found(archive, template_directory):
    archive.ingest(template_directory / "in", replace=True, options=Options(sensitivity=1.1))
    assert [match.segment.row.version for match in archive.search(colour="red")] == [2, 2]
    archive.delete("SOUTH")
    assert locate_matches(archive.search(colour="red")) == [PAIR]


def delete_features(archive):
    """Delete the feature cells of every segment, which the first release did not write."""
    store = archive._open_catalog()._store
    for segment in archive.segments():
        store.delete("segments", segment.row.key, [*FEATURE_COLUMNS, "property:co", "property:sh", "property:te"])
    archive.reindex()


def test_search_backfills_candidates_and_reports_remaining(archive):
    delete_features(archive)
    without_backfill = archive.search(colour="red", effort=Effort(most=0))
    assert (without_backfill, without_backfill.backlog.left) == ([], 3)
    results = archive.search(colour="red", camera="SOUTH")
    assert (locate_matches(results), results.backlog.done, results.backlog.left) == ([LONE], 1, 0)
    assert archive.search(colour="red", camera="SOUTH").backlog.done == 0


def test_invisible_rows_do_not_consume_backfill_budget(archive):
    delete_features(archive)
    archive._open_catalog().recordings.revoke_versions(next(archive.segments("NORTH")).recording.ref)
    results = archive.search(colour="red", effort=Effort(most=1))
    assert (locate_matches(results), results.backlog.done) == ([LONE], 1)
    assert archive.search(colour="red", effort=Effort(most=1)).backlog.left == 0


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_backfill_job_writes_same_features_as_ingest(archive, run_seareel, runner):
    def read_colours():
        rows = archive.orm.scan(StoredSegment)
        return {row.key: set(row.colours or ()) for row in rows if row.dense}

    before = read_colours()
    delete_features(archive)
    assert "3 results" in run_seareel("describe", "--runner", runner).stdout
    assert read_colours() == before
    assert "No features were missing" in run_seareel("describe").stdout


def test_corrupt_features_are_reported_and_recomputed(archive):
    key = archive.search(colour="yellow")[0].segment.key
    archive._open_catalog()._store.put("segments", key.encode(), {"data:crops": b"[]"})
    assert [finding.subject for finding in list_failed_findings(archive)] == [key]
    archive.describe(again=True)
    assert not list_failed_findings(archive) and archive.crop(key)


def test_backup_includes_features_and_labels(archive, tmp_path):
    with Archive(tmp_path / "copy") as backup:
        archive.copy(backup)
        results = backup.search(colour="yellow", note="sebastes")
        assert (locate_matches(results), results.backlog.done) == ([PAIR], 0)
        second_report = archive.copy(backup)
        assert (second_report.copied, second_report.rows) == (0, 0)


def test_search_command_prints_segments_and_writes_sheet_and_reel(archive, run_seareel, tmp_path):
    results = run_seareel("search", "--colour", "red", "--json", "--sheet", "red.png", "--reel", "red.mp4").json
    listed = {entry["key"]: entry for entry in run_seareel("segments", "--json").json}
    assert len(results) == 2 and all(entry.items() >= listed[entry["key"]].items() for entry in results)
    assert cv2.countNonZero(cv2.inRange(cv2.imread(tmp_path / "red.png"), (0, 0, 170), (90, 90, 255))) > 5000
    assert len(decode_frames(tmp_path / "red.mp4")) == round(10 * sum(entry["seconds"] for entry in results))
    clip_entries = json.loads((tmp_path / "red.mp4.json").read_text())["stretches"]
    assert [entry["key"] for entry in clip_entries] == [entry["key"] for entry in results]
    assert results[1]["key"] in run_seareel("search", "--like", results[1]["key"], "--by", "looks", "--limit", 1).stdout


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--colour", "beige"], "no such colour"),
        (["--near", "91,0,5"], "not a position"),
        (["--near", "1,2"], "LAT,LON,KM"),
        (["--region", "0,0,640,480"], "fractions of the frame"),
        (["--like", "absent.jpg", "--by", "looks"], "no such image"),
        (["--kind", "sparse", "--colour", "red"], "no features"),
        (["--limit", "0"], "results"),
        (["--sheet", "sheet.pdf", "--colour", "green"], ".png or .jpg"),
        (["--camera", "WEST"], "no such camera"),
    ],
)
def test_invalid_option_gives_one_line_error(run_seareel, arguments, cause):
    result = run_seareel("search", *arguments, status=2 if "1,2" in arguments else 1)
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_without_semantic_extra_image_search_uses_appearance_and_text_search_fails(archive, monkeypatch):
    monkeypatch.setattr("seareel.vision.embeddings.registry.find_spec", lambda name: None)
    example = archive.crop(archive.search(colour="white")[0].segment.key)
    assert locate_matches(archive.search(like=example))[0] == STATIONARY
    with pytest.raises(InputError, match=r"\[semantic\]"):
        archive.search(text="octopus")


def test_stills_rank_by_appearance(archive, run_seareel, tmp_path):
    for name, colour in (("a", RED), ("b", YELLOW), ("like", (50, 55, 190))):
        cv2.imwrite(tmp_path / f"{name}.png", cv2.circle(np.zeros((64, 64, 3), np.uint8), (32, 32), 25, colour, -1))
    archive.stills.add([tmp_path / "b.png", tmp_path / "a.png"])
    results = run_seareel("stills", "search", "--like", "like.png", "--by", "looks", "--json", "--sheet", "s.jpg").json
    assert [entry["original"] for entry in results] == ["a.png", "b.png"]
    assert (tmp_path / "s.jpg").exists()


def test_hbase_and_opensearch_results_match_embedded(archive, new_hbase_url, opensearch_url):
    example = Archived(archive.search(camera="SOUTH")[0].segment.key)
    queries = [{"colour": "red"}, {"region": (0.4, 0.1, 0.6, 0.3)}, {"note": "sebastis"}, {"near": (10, -179.99, 5)}]
    queries += [{"like": example, "by": "looks", "camera": "NORTH"}]
    with Archive(new_hbase_url()) as backup:
        archive.copy(backup)
        backup.reindex(opensearch_url)
        assert [locate_matches(backup.search(**query)) for query in queries] == [
            locate_matches(archive.search(**query)) for query in queries
        ]
        backup.reindex("embedded")


def test_match_prefers_sighting_within_time_range(archive):
    (match,) = archive.search(camera="NORTH", start="2026-03-01T00:00:20Z")
    (row,) = archive.orm.get_all(StoredSegment, [match.segment.key]).values()
    assert len({sighting.time_us for sighting in row.sightings}) > 1
    for time_us in (sighting.time_us for sighting in row.sightings):
        (match,) = archive.search(camera="NORTH", start=to_datetime(time_us), end=to_datetime(time_us + 1))
        assert match.sighting.time_us == time_us
