"""End-to-end tests of the overview and the start guide in Chromium. The archive has rows and no video."""

import re
import time
from urllib.parse import parse_qsl

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from browser_fixtures import HTML_CAMERA_NAME, SECOND, run_server
from row_fixtures import DAY, HOUR, ORIGIN_US, add_recording
from seareel import Archive, CameraSettings
from seareel.catalog.live_rows import CameraState, Firing, PatternScore, build_firing_key
from track_fixtures import add_tracks, make_piece

pytestmark = pytest.mark.xdist_group("web")

CROP = cv2.imencode(".jpg", np.full((16, 16, 3), 200, np.uint8))[1].tobytes()
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serve 13 cameras. BUSY is in Tokyo, and the tracks of OLD were never filled in."""
    hours = [("BUSY", 20 * HOUR, 8), ("BUSY", -9 * DAY, 4), (HTML_CAMERA_NAME, DAY, 2), ("OLD", DAY, None)]
    with Archive(tmp_path_factory.mktemp("overview")) as archive:
        archive.set_camera("BUSY", CameraSettings(timezone="Asia/Tokyo"))
        for camera, start_seconds, animal_count in [*hours, *((f"QUIET{n}", DAY, 0) for n in range(10))]:
            recording = add_recording(archive, start_seconds, [("dense", 600), ("sparse", 3000)], camera)
            if animal_count is not None:
                pieces = [make_piece(10 + 2 * n, 11 + 2 * n, crops=[CROP]) for n in range(animal_count)]
                add_tracks(archive, recording, pieces)
        with run_server(archive.location) as running_server:
            running_server.archive = archive
            yield running_server


@pytest.fixture
def page(page):
    page.route("**/api/thumbnail?*", lambda route: route.fulfill(body=CROP))
    return page


def get_link_params(locator):
    return dict(parse_qsl(locator.get_attribute("href").partition("?")[2]))


def test_cameras_are_ranked_on_one_scale_and_link_to_local_time(page):
    page.show("overview", days=7)
    rows = page.locator(".camera")
    expect(rows.locator(".name b").first).to_have_text("BUSY")
    assert rows.nth(1).locator(".name b").inner_text() == HTML_CAMERA_NAME
    fractions = rows.locator(".rate").evaluate_all("bars => bars.map(bar => bar.style.getPropertyValue('--fraction'))")
    assert fractions[:3] == ["1", "0.25", "0"]
    assert page.locator(".figures dd").all_inner_texts() == ["≥ 10", "13", "13 h", "13 of 13"]
    expect(rows.first.locator(".crops img")).to_have_count(4)
    assert get_link_params(rows.first.locator(".crops a").first)["time"] == "2026-02-01T20:00:24.5Z"
    # 20:00 UTC is 05:00 of the next day in Tokyo.
    local_hour = {"camera": "BUSY", "start": "2026-02-01T20:00:00Z", "end": "2026-02-01T21:00:00Z", "mode": "events"}
    assert get_link_params(page.get_by_role("link", name="2026-02-02 05:00 Asia/Tokyo")) == local_hour
    assert get_link_params(page.get_by_role("link", name="05:00 Asia/Tokyo on all days")) == local_hour
    assert get_link_params(rows.first.locator(".cell.some"))["start"] == "2026-02-01T15:00:00Z"
    page.get_by_role("button", name="Previous period").click()
    expect(page.locator(".figures dd")).to_have_text(["4", "1", "1 h", "1 of 13"])
    expect(rows.nth(1)).to_contain_text("No footage")
    assert page.evaluate("() => window.ran") is None


def test_untracked_camera_is_not_shown_as_empty_and_selection_survives_reload(page):
    page.show("overview")
    page.get_by_role("button", name="Next page").click()
    page.get_by_role("button", name="OLD").click()
    page.reload()
    expect(page.locator(".pager")).to_contain_text("11–13 of 13 cameras")
    row = page.locator(".camera[aria-current]")
    expect(row).to_contain_text("Not tracked")
    expect(page.locator(".details")).to_contain_text("seareel tracks fill")
    assert page.locator(".details .cell.zero").count() == row.locator(".cell.zero").count() == 0
    page.get_by_label("Count").select_option("events")
    expect(page.locator(".details .calendar .cell.some")).to_have_count(1)


def test_failed_calendar_can_be_retried_and_back_restores_scroll(page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.route("**/api/calendar?*", lambda route: route.fulfill(status=503, json={"error": "no store"}), times=1)
    page.show("overview")
    expect(page.get_by_role("alert")).to_contain_text("no store")
    assert "503" in page.faults.pop()
    page.get_by_role("button", name="Try again").click()
    page.wait_for_selector(".calendar")
    page.evaluate("() => scrollTo(0, 500)")
    page.evaluate("() => { location.hash = '#/export' }")
    page.wait_for_selector(".kinds")
    assert page.evaluate("() => scrollY") == 0
    page.go_back()
    page.wait_for_selector(".calendar")
    assert page.evaluate("() => scrollY") == 500
    page.get_by_role("button", name="Choose a view").click()
    page.get_by_role("link", name="Stills").click()
    expect(page.locator("#menu")).to_have_text("Stills")
    expect(page.get_by_role("navigation")).to_be_hidden()


def test_recorder_problem_is_shown_whichever_page_has_its_camera(page, server):
    now_us, time_us = round(time.time() * SECOND), ORIGIN_US + (20 * HOUR + 13) * SECOND
    state_fields = {"source": "rtsp://camera/", "host": "shore", "since_us": now_us, "reported_us": 2 * now_us}
    server.archive.orm.save(CameraState(camera="OLD", state="reconnecting", problem="it refused", **state_fields))
    firing_fields = {"score": 1.5, "threshold": 1, "scores": (PatternScore("motion", 1.5, 1),)}
    key = build_firing_key("BUSY", time_us, "lamp")
    server.archive.orm.save(Firing(key=key, camera="BUSY", cue="lamp", time_us=time_us, **firing_fields))
    page.show("overview")
    expect(page.locator(".alerts li")).to_have_text([re.compile("OLD.*reconnecting.*it refused")])
    assert get_link_params(page.locator(".firing-line"))["time"] == "2026-02-01T20:00:13Z"


def test_new_directory_shows_guide_until_footage_arrives(browser, tmp_path):
    location = tmp_path / "new archive"
    with run_server(location) as server, browser.new_page() as page:
        page.goto(server.url)
        expect(page.locator(".start-guide")).to_contain_text(f"seareel ingest DIRECTORY --archive '{location}'")
        assert not location.exists()
        with Archive(location) as archive:
            add_recording(archive, 0, [("sparse", 60)])
        expect(page.locator(".camera")).to_contain_text("CAM")
