"""The tracks and counts views in Chromium, and the guards of their routes. Each test has a camera of its own."""

import csv
import io
import os
import re
import shutil
import signal
from xml.etree import ElementTree

import cv2
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from browser_fixtures import run_server
from clips import make_clip
from cluster_fixtures import skip_missing_dependency
from row_fixtures import HOUR, add_recording
from seareel import Archive, CameraSettings, Options
from seareel.catalog.tracks.prediction import Prediction
from seareel.classification.driver import is_classifier_installed
from seareel.web.access import AccessPolicy
from seareel.web.app import create_app
from track_fixtures import add_tracks, make_piece

CROP = cv2.imencode(".jpg", np.full((16, 16, 3), 128, np.uint8))[1].tobytes()
MARKUP_NAME = '=<img src=x onerror="window.ran=1">é'

pytestmark = pytest.mark.xdist_group("track views")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serve an archive whose cameras FILMED and TRAIN each have real video, and three tracks without crops."""
    root = tmp_path_factory.mktemp("track-views")
    with Archive(root / "archive") as archive:
        clip = make_clip(root / "FILMED_20260101T000000Z.mp4", 6, size=(160, 90))
        archive.ingest([clip, shutil.copy(clip, root / "TRAIN_20260102T000000Z.mp4")], options=Options(keep_all=True))
        for camera, seconds in [("FILMED", 1.5), ("TRAIN", 0.25)]:
            pieces = [make_piece(start, start + seconds) for start in (0, 2, 4)]
            add_tracks(archive, next(archive.segments(camera)).recording, pieces)
        with run_server(root / "archive") as running_server:
            running_server.archive = archive
            yield running_server


@pytest.fixture
def page(page):
    page.add_init_script("localStorage.author ??= 'ann'")
    return page


def add_camera(archive, camera, names):
    """Add a track for each of `names`, in rising confidence, and return their ids."""
    recording = add_recording(archive, 0, [("dense", 1000), ("dark", 600)], camera)
    add_tracks(archive, recording, [make_piece(3 * index, 3 * index + 1, crops=[CROP]) for index in range(len(names))])
    track_ids = [track.id for track in archive.tracks.list(camera)]
    predictions = [Prediction(name, 0.5 + index / 1000, "model", 1) for index, name in enumerate(names)]
    archive._open_catalog().tracks.write_predictions(dict(zip(track_ids, predictions, strict=True)), [recording])
    return track_ids


def list_checked_names(archive, camera):
    return [track.name if track.naming.is_checked else None for track in archive.tracks.list(camera)]


def list_tile_ids(page):
    page.wait_for_selector(".track-tile")
    return page.locator(".track-tile").evaluate_all("(tiles) => tiles.map((tile) => tile.dataset.id)")


def fail_next_request(page, pattern):
    page.route(pattern, lambda route: route.fulfill(status=503, json={"error": "the store is down"}), times=1)


def dismiss_failure(page):
    page.locator("#notices .error", has_text="the store is down").click()
    page.faults[:] = [fault for fault in page.faults if "503" not in fault]


def test_keys_rename_reject_confirm_and_undo(page, server):
    track_ids = add_camera(server.archive, "KEYS", ["cod"] * 8 + ["ling"] * 2)
    page.show("tracks", camera="KEYS")
    assert list_tile_ids(page) == track_ids[:8]
    tiles = page.locator(".track-tile")
    tiles.nth(0).hover()
    page.keyboard.press("2")
    tiles.nth(1).click()
    tiles.nth(3).click(modifiers=["Shift"])
    fail_next_request(page, "**/api/track-review/name*")
    page.keyboard.press("x")
    dismiss_failure(page)
    expect(page.locator(".track-tile[aria-selected=true][data-state='']")).to_have_count(3)
    page.keyboard.press("x")
    tiles.nth(4).hover()
    page.keyboard.press("n")
    page.keyboard.type(MARKUP_NAME + "\n")
    expect(tiles.nth(4)).to_contain_text(f"{MARKUP_NAME} ann")
    expect(page.locator(".action-bar .primary")).to_contain_text("Confirm 3 seen")
    page.keyboard.press("Enter")
    expect(page.locator(".groups [aria-pressed=true]")).to_contain_text("ling")
    renamed = ["ling", *["not an animal"] * 3, MARKUP_NAME]
    assert list_checked_names(server.archive, "KEYS") == [*renamed, *["cod"] * 3, None, None]

    page.reload()
    assert list_tile_ids(page) == track_ids[8:]
    page.keyboard.press("u")
    expect(tiles).to_have_count(3)
    assert list_checked_names(server.archive, "KEYS") == [*renamed, *[None] * 5]
    assert page.evaluate("window.ran") is None


def test_only_displayed_tracks_are_confirmed_on_phone(page, server):
    add_camera(server.archive, "PHONE", ["cod"] * 40)
    page.set_viewport_size({"width": 390, "height": 844})
    page.show("tracks", camera="PHONE")
    expect(page.locator(".action-bar .primary")).to_contain_text("seen")
    page.locator(".action-bar .primary").click()
    expect(page.locator(".pager")).not_to_contain_text("40 tracks")
    assert 0 < list_checked_names(server.archive, "PHONE").count("cod") <= 15
    for size in ({"width": 390, "height": 844}, {"width": 844, "height": 390}):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        measure_targets = "(all) => Math.min(...all.flatMap((each) => [each.offsetWidth, each.offsetHeight]))"
        assert page.locator(".tracks :is(button, a, input, select):visible").evaluate_all(measure_targets) >= 44


def test_two_reviewers_get_different_tracks_and_see_disagreement(page, server, browser):
    track_ids = add_camera(server.archive, "TEAM", ["cod"] * 3 + ["ling"] * 2)
    page.show("tracks", camera="TEAM")
    assert list_tile_ids(page) == track_ids[:3]
    with browser.new_page() as colleague:
        colleague.add_init_script("localStorage.author = 'bob'")
        colleague.goto(f"{server.url}#/tracks?camera=TEAM")
        assert list_tile_ids(colleague) == track_ids[3:]
        page.locator(".track-tile").first.hover()
        page.keyboard.press("c")
        expect(colleague.locator(".queues")).to_contain_text("Checked 1")
        colleague.get_by_role("link", name="Checked 1").click()
        colleague.locator(".track-tile", has_text="cod ann").hover()
        colleague.keyboard.press("2")
        expect(page.locator(".track-tile[data-state=disputed]")).to_contain_text(re.compile("Disagreement.*ling bob"))
    page.get_by_role("link", name="Disagreements 1").click()
    page.reload()
    assert list_tile_ids(page) == track_ids[:1]


def test_track_plays_in_place_and_is_split_merged_and_restored(page, server):
    def list_box_counts():
        return [len(track.boxes) for track in server.archive.tracks.list("FILMED")]

    page.show("tracks", camera="FILMED")
    tiles = page.locator(".track-tile[data-loaded]")
    tiles.nth(1).hover()
    page.keyboard.press("Space")
    # A key that toggles playback would restart a track that has already ended, so let it end.
    expect(page.locator(".inspector .clock")).to_contain_text(re.compile(r"00:00:0(3\.9|4\.0)"))
    expect(page.locator(".inspector").get_by_title("Play (Space)")).to_be_visible()
    page.locator(".inspector .scrub").fill("0.5")
    expect(page.locator(".inspector .clock")).to_contain_text("00:00:02.7")
    fail_next_request(page, "**/api/track-review/split*")
    page.keyboard.press("/")
    dismiss_failure(page)
    assert list_box_counts() == [7, 7, 7]
    page.keyboard.press("/")
    expect(tiles).to_have_count(4)
    assert list_box_counts() == [7, 3, 4, 7]
    page.get_by_title("Merge with the track 0.5 s after").click()
    expect(tiles).to_have_count(3)
    assert list_box_counts() == [7, 3, 11]
    page.reload()
    expect(tiles).to_have_count(3)
    page.keyboard.press("u")
    expect(tiles).to_have_count(4)
    page.keyboard.press("u")
    expect(tiles).to_have_count(3)
    assert list_box_counts() == [7, 7, 7]


def test_retraining_reports_failure_and_survives_reload(page, server):
    if not is_classifier_installed():
        skip_missing_dependency("the extra `semantic` is not installed")
    first_id, second_id, third_id = (track.id for track in server.archive.tracks.list("TRAIN"))
    server.archive.tracks.label(first_id, name="cod", author="ann")
    server.archive.tracks.label(second_id, name="ling", author="ann")
    page.show("tracks", camera="TRAIN")
    page.get_by_role("button", name="Retrain").click()
    expect(page.locator(".training")).to_contain_text("Retraining, started by ann")
    assert "started the classifier already" in server.http.post("api/training", json={"author": "bob"}).text
    (child,) = psutil.Process(server.process.pid).children()
    os.kill(child.pid, signal.SIGKILL)
    expect(page.locator(".training")).to_contain_text("Retraining failed")
    page.keyboard.press("t")
    page.wait_for_selector(".training progress")
    page.reload()
    expect(page.locator(".training")).to_contain_text(re.compile("Predicted|failed"), timeout=900_000)
    assert "Predicted 1 track" in page.locator(".training").inner_text()
    predicted_name = server.archive.tracks.get(third_id).predicted_name
    expect(page.locator(".groups [aria-pressed=true]")).to_contain_text(predicted_name)


def test_counts_show_intervals_missing_time_downloads_and_sample(page, server):
    add_camera(server.archive, "COUNT", [MARKUP_NAME] * 3)
    add_tracks(server.archive, add_recording(server.archive, 2 * HOUR, [("sparse", 60)], "COUNT"), [])
    server.archive.set_camera("COUNT", CameraSettings(counting_line=((0.5, 0), (0.5, 1))))
    fail_next_request(page, "**/api/counts?*")
    page.show("counts", camera="COUNT", name=MARKUP_NAME)
    page.get_by_role("button", name="Try again").click()
    passages = page.get_by_role("region", name="Passages")
    expect(passages.locator("svg > g", has_text="forward: missing")).to_have_count(1)
    expect(passages.locator("svg")).to_contain_text("10 min blind")
    page.faults[:] = [fault for fault in page.faults if "503" not in fault]
    downloads = {}
    for file_type in ("CSV", "SVG"):
        with page.expect_download() as download:
            passages.get_by_role("button", name=file_type).click()
        downloads[file_type] = download.value.path().read_bytes().decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(downloads["CSV"])))
    assert [(row["name"], row["forward"]) for row in rows] == [(f"'{MARKUP_NAME}", text) for text in ("3", "", "0")]
    assert MARKUP_NAME in "".join(ElementTree.fromstring(downloads["SVG"]).itertext())
    footage_link = passages.locator("a", has_text="forward: 3 (0 to 3)").get_attribute("href")
    assert footage_link.startswith("#/watch?camera=COUNT&time=2026-02-01T00:00:00.5Z&recording=")

    page.get_by_role("link", name="Check the random sample").click()
    assert list_tile_ids(page) == [track.id for track in server.archive.counts.draw_sample("COUNT")]
    assert "onerror" not in page.locator(".track-grid").inner_html()
    page.keyboard.press("a")
    page.keyboard.press("1")
    expect(page.locator(".track-tile[data-state=named]")).to_have_count(3)
    page.get_by_role("link", name="the counts").click()
    page.reload()
    expect(passages.locator("a", has_text="forward: 3\n")).to_have_count(1)
    expect(page.locator(".counts")).to_contain_text("People have checked every track")
    assert page.evaluate("window.ran") is None


def test_routes_enforce_roles_and_limits(archive):
    (track_id,) = add_camera(archive, "CAM", ["cod"])
    naming = {"tracks": [track_id], "name": "ling", "author": "ann"}
    with TestClient(create_app(archive, AccessPolicy(read_only=True)), "http://localhost/api/") as client:
        for path in ("track-review/name", "track-review/split", "track-review/merge", "training"):
            assert client.post(path, json=naming).status_code == 403
        assert client.delete("training").status_code == 403
        assert client.get("track-review").json()["tracks"][0]["id"] == track_id
        assert client.get("tracks/newest?camera=CAM").json()[0]["id"] == track_id
        assert client.get("track/crop", params={"track": track_id}).content == CROP
        assert client.get("track-review", headers={"Host": "other.example"}).status_code == 421
    with TestClient(create_app(archive, AccessPolicy()), "http://localhost/api/") as client:
        for change, status in [({"author": " "}, 400), ({"tracks": [track_id] * 1001}, 422), ({"name": " "}, 400)]:
            assert client.post("track-review/name", json=naming | change).status_code == status
        assert client.post("track-review/name", json=naming | {"tracks": [track_id, "0-0"]}).status_code == 400
        assert client.get("track-review?limit=1001").status_code == 422
    assert list_checked_names(archive, "CAM") == [None]
