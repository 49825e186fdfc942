"""End-to-end tests of each view in Chromium."""

import csv
import io
import json
import shutil
import zipfile
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from browser_fixtures import (
    SECOND_CLIP_OFFSET_SECONDS,
    drag_mouse,
    format_time,
    run_server,
    wait_for_clock,
)
from clips import decode_frames
from seareel import Archive, CameraSettings
from seareel.web.export_worker import Export, write_export

pytestmark = pytest.mark.xdist_group("web")

# An element that shows that the view has its content.
SELECTOR_BY_VIEW = {
    "overview": ".calendar",
    "watch": ".stretch",
    "review": ".player",
    "tracks": "img",
    "counts": "svg",
    "search": ".result",
    "stills": ".results",
    "audit": ".player",
    "masks": ".canvas",
    "export": ".kinds",
}
expect.set_options(timeout=60_000)


def click_and_download(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    return Path(download.value.path()).read_bytes()


def test_overview_cell_and_crop_play_their_footage(page):
    page.show("overview", camera="CAM")
    page.locator(".calendar .cell.some").first.click()
    wait_for_clock(page, 10, 17)
    page.go_back()
    page.locator(".camera[aria-current] .crops a").first.click()
    wait_for_clock(page, SECOND_CLIP_OFFSET_SECONDS + 12, SECOND_CLIP_OFFSET_SECONDS + 16)


def test_search_by_colour_region_and_example(page, server, tmp_path):
    def assert_first_result_at(seconds):
        expect(page.locator(".result figcaption").first).to_contain_text(format_time(seconds)[11:18])

    event_count = len(list(server.archive.events("CAM")))
    page.show("search", camera="CAM")
    expect(page.locator(".result")).to_have_count(event_count)
    page.get_by_label("orange").check()
    expect(page.locator(".result")).to_have_count(2)
    page.go_back()
    expect(page.locator(".result")).to_have_count(event_count)
    page.wait_for_function("() => [...document.querySelectorAll('.finder img')].every((image) => image.naturalWidth)")
    drag_mouse(page, ".filters .drawing", 0.1, 0.75, 0.9, 0.95)
    expect(page.locator(".result")).to_have_count(1)
    assert_first_result_at(33)
    (tmp_path / "white.jpg").write_bytes(page.request.get(page.locator(".crop img").get_attribute("src")).body())
    page.get_by_role("link", name="More like this").click()
    expect(page.locator(".example")).to_be_visible()
    page.show("search", camera="CAM", by="looks")
    expect(page.locator(".result")).to_have_count(event_count)
    # With a model on this machine, the default would load it.
    page.route("**/api/search/picture*", lambda route: route.continue_(url=route.request.url + "&by=looks"))
    page.locator("input[type=file]").set_input_files(tmp_path / "white.jpg")
    expect(page.locator(".example")).to_be_visible()
    assert_first_result_at(33)
    page.reload()
    expect(page.get_by_text("The picture is missing")).to_be_visible()
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator(".result")).to_have_count(event_count)


def test_search_card_lies_in_time_range(page):
    page.show("search", camera="CAM", start=format_time(11), end=format_time(11.5))
    expect(page.locator(".result")).to_contain_text([f"0.5 s{format_time(11)[:19].replace('T', ' ')}"])
    expect(page.locator(".result")).to_contain_text("Best seen outside the range")


def test_incomplete_search_claims_nothing_and_highlight_follows_resorting(page, server):
    response, held_routes = server.get("search", camera="CAM").json(), []
    backlog = {"done": 1, "left": 2, "problems": []}

    def answer_next_request(**fields):
        while not held_routes:
            page.wait_for_timeout(20)
        held_routes.pop().fulfill(**fields)

    page.route("**/api/search?*", lambda route: held_routes.append(route))
    page.show("search", camera="CAM")
    answer_next_request(json=response | {"matches": [], "total": 0, "backlog": backlog})
    expect(page.locator(".results")).to_contain_text("2 have not been searched yet")
    assert "Nothing matches" not in page.locator(".results").inner_text()
    answer_next_request(json=response | {"backlog": backlog})
    page.get_by_role("button", name="Play all").click()
    page.wait_for_selector(".result[aria-current]")
    page.keyboard.press(" ")
    playing_key = page.locator(".result[aria-current]").get_attribute("data-key")
    resorted = [*response["matches"][1:], response["matches"][0]]
    answer_next_request(json=response | {"matches": resorted, "backlog": backlog})
    expect(page.locator(".result").last).to_have_attribute("data-key", response["matches"][0]["key"])
    page.keyboard.press(".")
    expect(page.locator(".result[aria-current]")).to_have_attribute("data-key", playing_key)
    answer_next_request(status=503, json={"error": "no store"})
    expect(page.get_by_role("alert")).to_have_text("no store")
    assert "503" in page.faults.pop()


def test_results_play_as_one_reel_across_cameras(page, tmp_path):
    page.show("search", start=format_time(0), end=format_time(1), limit=3)
    cameras = page.locator(".result figcaption small:first-of-type")
    expect(cameras).to_have_count(3)
    page.get_by_role("button", name="Play all").click()
    page.keyboard.press("]")
    for position, camera in enumerate(cameras.all_inner_texts(), 1):
        expect(page.locator(".controls")).to_contain_text(f"{position} of 3")
        assert camera in page.locator(".badges").inner_text()
    reel = zipfile.ZipFile(io.BytesIO(click_and_download(page, "Export the reel"))).extract("reel.mp4", tmp_path)
    assert decode_frames(reel)[-1][0] == pytest.approx(12, abs=0.5)


def test_stills_are_uploaded_and_found_by_similarity(page, server, tmp_path):
    paths = [tmp_path / f"DROP_20260102T00000{n}Z.jpg" for n in range(3)]
    for path, seconds in zip(paths, (13.5, 33.5), strict=False):
        path.write_bytes(server.get("frame", camera="CAM", time=format_time(seconds)).content)
    page.show("stills")
    expect(page.get_by_text("No stills yet")).to_be_visible()
    paths[2].write_text("no picture")
    page.locator(".uploader input[type=file]").set_input_files(paths)
    expect(page.locator(".result")).to_have_count(2)
    assert paths[2].name in page.locator(".uploader .problem").inner_text()
    assert "400" in page.faults.pop()
    page.show("stills", like=server.archive.stills.get(paths[1].name).name, by="looks")
    expect(page.locator(".example")).to_be_visible()
    expect(page.locator(".result").first).to_contain_text(paths[1].name)


def test_upload_survives_navigation_and_reports_stored_files(page, server):
    image = server.get("thumbnail", camera="CAM", time=format_time(1)).content
    names = [f"fish{separator}one.jpg" for separator in "\u3000\u200c\u202f"]
    files = [{"name": name, "mimeType": "image/jpeg", "buffer": image} for name in names]
    held_routes = []
    page.route("**/api/stills?*", lambda route: held_routes.append(route), times=1)
    page.show("stills", camera="DIVER", limit=2)
    page.locator(".uploader").get_by_label("Camera").fill("DIVER")
    page.locator(".uploader input[type=file]").set_input_files(files)
    page.get_by_role("link", name="Export").click()
    expect(page.locator("#notices")).to_contain_text("Uploading still 1 of 3")
    held_routes.pop().continue_()
    expect(page.locator("#notices")).to_contain_text("Added 3 stills")
    page.go_back()
    page.locator(".uploader input[type=file]").set_input_files(files)
    expect(page.locator(".uploader")).to_contain_text("No new stills; 3 already stored")
    page.get_by_role("button", name="Next page").first.click()
    expect(page.locator(".pager").first).to_contain_text("3–3 of 3 stills")
    name = page.locator(".result figcaption span").text_content()
    page.locator(".crop").click()
    page.reload()
    response = page.request.get(page.get_by_role("link", name="Download the original").get_attribute("href"))
    assert name != names[0]
    assert response.headers["content-disposition"].endswith(quote(name))
    server.archive.stills.remove(server.archive.stills.list("DIVER"))


def test_export_downloads_file_or_shows_error(page, server):
    event_count = len(list(server.archive.events("CAM")))
    page.show("export", camera="CAM", kind="events")
    assert len(list(csv.DictReader(io.StringIO(click_and_download(page, "Export").decode("utf-8-sig"))))) == event_count
    page.get_by_role("radio", name="BIIGLE").check()
    names = zipfile.ZipFile(io.BytesIO(click_and_download(page, "Export"))).namelist()
    assert sorted(Path(name).suffix for name in names if not name.endswith(".json")) == [
        ".csv",
        *[".mp4"] * event_count,
    ]
    page.get_by_label("From (UTC)").fill("soon")
    page.get_by_role("button", name="Export", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("soon")
    assert "400" in page.faults.pop()


def test_publishing_asks_for_position_and_remembers_metadata(page, server):
    def fill_fields(value_by_field):
        for field in page.locator("[data-field][required]:not(select)").all():
            field.fill(value_by_field.get(field.get_attribute("data-field"), "https://example.org/1"))
        for label, value in (("Latitude", "48.5"), ("Longitude", "-126"), ("Depth", "900")):
            page.get_by_label(label).fill(value)

    page.show("export", camera="raw", kind="ifdo")
    page.wait_for_selector(".position")
    fill_fields({"image-coordinate-uncertainty-meters": "5", "image-abstract": "A seabed. " * 60})
    bundle = zipfile.ZipFile(io.BytesIO(click_and_download(page, "Export")))
    header = json.loads(bundle.read("raw_ifdo/ifdo.json"))["image-set-header"]
    assert (header["image-latitude"], header["image-altitude-meters"]) == (48.5, -900)
    page.get_by_role("radio", name="Darwin Core").check()
    fill_fields({"email": "data@example.org", "title": "Seabed"})
    page.get_by_label("Licence").select_option("CC0")
    assert "48.5" in zipfile.ZipFile(io.BytesIO(click_and_download(page, "Export"))).read("event.csv").decode()
    page.reload()
    expect(page.locator("[data-field=title]")).to_have_value("Seabed")
    assert page.locator(".position").count() == 0


@pytest.mark.parametrize(
    ("options", "expected_name"),
    [({"kind": "tracks"}, b"speed"), ({"kind": "coco"}, b"coco.json"), ({"kind": "camtrap"}, b"observations.csv")],
)
def test_export_worker_writes_formats_with_tracks(populated_archive_path, tmp_path, options, expected_name):
    header = dict.fromkeys(("title", "description", "contact", "organization"), "Seabed")
    header |= {"email": "data@example.org", "license": "CC0", "sampling-design": "targeted"}
    export = Export(**options, camera="CAM", end=format_time(20), header=header, tracks=True)
    with Archive(shutil.copytree(populated_archive_path, tmp_path / "archive")) as archive:
        archive.set_camera("CAM", CameraSettings(latitude=1, longitude=2))
        assert expected_name in write_export(archive, export, tmp_path).read_bytes()


_LIST_SMALL_TARGETS_JS = """() => [...document.querySelectorAll("a[href], button, select, input, summary, textarea")]
  .filter((control) => control.checkVisibility())
  .filter((control) => {
    const { width, height } = (control.closest("label") ?? control).getBoundingClientRect();
    return Math.min(width, height) < 43.5;
  })
  .map((control) => control.outerHTML.slice(0, 100))"""


def test_views_fit_phone_held_either_way_and_list_shortcuts(page):
    page.set_viewport_size({"width": 844, "height": 390})
    for view, content_selector in SELECTOR_BY_VIEW.items():
        page.show(view, camera="CAM")
        page.wait_for_selector(f".view.{view} {content_selector}")
        for width, height in ((390, 844), (844, 390)):
            page.set_viewport_size({"width": width, "height": height})
            assert page.evaluate("() => document.documentElement.scrollWidth") == width, view
            assert page.evaluate(_LIST_SMALL_TARGETS_JS) == [], view
    page.show("watch", camera="CAM")
    page.wait_for_selector(".player")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Previous or next event")
    page.show("watch", camera="nobody")
    expect(page.locator(".empty")).to_contain_text("nobody: the archive has no such camera")


def test_empty_read_only_archive_shows_empty_state(browser, tmp_path):
    with Archive(tmp_path / "empty") as archive:
        archive.set_camera("NEW", CameraSettings(timezone="UTC"))
    with run_server(archive.location, "--read-only") as server, browser.new_page() as page:
        for view in SELECTOR_BY_VIEW:
            page.goto(f"{server.url}#/{view}")
            expect(page.locator(f".view.{view}")).to_contain_text(
                "No stills yet" if view == "stills" else "No footage yet"
            )
        assert archive.location not in server.get("archive").text
        assert page.locator("#viewer").inner_text() == "read-only"


def test_hbase_archive_is_served_like_embedded(server, browser, new_hbase_url):
    with Archive(new_hbase_url()) as archive:
        archive.set_camera("CAM", server.archive.cameras("CAM")[0].changes[0])
        archive.ingest({segment.source for segment in server.archive.segments("CAM")})
        with run_server(archive.location) as hbase_server, browser.new_page() as page:
            for mode in ("natural", "events", "fast"):
                params = {"camera": "CAM", "time": format_time(1), "mode": mode}
                assert hbase_server.get("fragment", **params).content == server.get("fragment", **params).content
            page.set_default_timeout(60_000)
            page.add_init_script("localStorage.author = 'ann'")
            page.goto(f"{hbase_server.url}#/review")
            wait_for_clock(page, 13, 17)
            page.keyboard.press("q")
            wait_for_clock(page, 30, 37)
        assert [label.name for label in archive.labels.list()] == ["animal"]
