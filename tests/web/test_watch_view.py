"""The Watch view in Chromium: overlapping recordings, gaps, the timeline's marks, boxes, zoom and phones."""

import cv2
import pytest
from playwright.sync_api import expect

from browser_fixtures import (
    SECOND,
    SECOND_CLIP_OFFSET_SECONDS,
    START_US,
    draw_frame_number,
    format_time,
    get_displayed_frame_number,
    get_displayed_seconds,
    read_frame_number,
    wait_for_clock,
)
from clips import X264, make_clip
from player_actions import list_event_starts, open_player, play_to_end, step_frame
from seareel.catalog.tracks.prediction import Prediction
from seareel.core.timestamps import format_compact
from seareel.video.synthetic_scene import SyntheticAnimal
from track_fixtures import add_tracks, make_piece

pytestmark = pytest.mark.xdist_group("web")

HOUR = 3600
# The later recording of OVERLAP numbers its frames from here.
LATER_FIRST_NUMBER = 500
# Opens a player of its own on a bounded playlist, as the reviewing views do.
_OPEN_PLAYLIST_SCRIPT = """async (playlist) => {
  const { Player } = await import("./player/player.js");
  window.player = new Player(new AbortController().signal);
  document.querySelector("main").replaceChildren(player.element);
  player.openPlaylist(playlist);
}"""


def ingest_clip(archive, directory, camera, start_seconds, seconds, first_number=0):
    """Ingest a clip that is one GOP, and has an animal throughout."""
    path = directory / f"{camera}_{format_compact(START_US + start_seconds * SECOND)[:15]}Z.mp4"
    make_clip(
        path,
        seconds,
        [SyntheticAnimal(0, seconds)],
        size=(160, 90),
        options=X264 | {"x264-params": "keyint=100:scenecut=0"},
        effect=lambda image, time: draw_frame_number(image, time + first_number / 10),
        seed=start_seconds,
    )
    assert archive.ingest(path).archived == 1


@pytest.fixture(scope="module")
def recordings(server, tmp_path_factory):
    """Return the two recordings of OVERLAP: from 0 to 4 s, and from 2 to 6 s."""
    directory = tmp_path_factory.mktemp("overlap")
    ingest_clip(server.archive, directory, "OVERLAP", 0, 4)
    ingest_clip(server.archive, directory, "OVERLAP", 2, 4, LATER_FIRST_NUMBER)
    return list(dict.fromkeys(segment.recording for segment in server.archive.segments("OVERLAP")))


@pytest.fixture(scope="module")
def day_camera(server, tmp_path_factory):
    """Return the name of a camera with 2 s clips at 0, 6 and 18 h, and one at 12 h that is deleted."""
    directory = tmp_path_factory.mktemp("day")
    for hours in (0, 6, 12, 18):
        ingest_clip(server.archive, directory, "DAY", hours * HOUR, 2)
    server.archive.delete("DAY", format_time(12 * HOUR), format_time(13 * HOUR))
    return "DAY"


def save_frame(page):
    """Press S, and return the file's name and the number on its frame."""
    with page.expect_download() as download:
        page.keyboard.press("s")
    image = cv2.imread(download.value.path(), cv2.IMREAD_GRAYSCALE)
    return download.value.suggested_filename, read_frame_number(image)


def wait_for_link(page, recording=""):
    """Wait until the page's URL has the clock's time and `recording`."""
    predicate = """(recording) => [document.querySelector(".clock").dateTime, `recording=${recording}`].every(
      (part) => location.hash.includes(part))"""
    page.wait_for_function(predicate, arg=recording)


def test_steps_saved_frames_and_links_stay_in_one_recording(page, recordings):
    earlier, later = (recording.lineage for recording in recordings)
    open_player(page, "OVERLAP", 3.9)
    assert get_displayed_frame_number(page) == 39
    step_frame(page, ".", 4)
    assert get_displayed_frame_number(page) == LATER_FIRST_NUMBER + 20
    step_frame(page, ",", 3.9)
    assert get_displayed_frame_number(page) == LATER_FIRST_NUMBER + 19
    file_name, number = save_frame(page)
    assert (later in file_name, number) == (True, LATER_FIRST_NUMBER + 19)
    assert page.locator("#notices p").count() == 0

    wait_for_link(page, later)
    page.reload()
    wait_for_clock(page, 3.9, 3.91)
    assert get_displayed_frame_number(page) == LATER_FIRST_NUMBER + 19

    page.get_by_label("Recording", exact=True).select_option(earlier)
    wait_for_link(page, earlier)
    wait_for_clock(page, 3.9, 3.91)
    assert (get_displayed_frame_number(page), save_frame(page)[1]) == (39, 39)


def test_clock_never_runs_backwards_through_overlap(page, recordings):
    open_player(page, "OVERLAP", 3)
    presented_frames = play_to_end(page, speed_steps=1)
    assert presented_frames == sorted(presented_frames, key=lambda frame: frame[0])
    assert {frame_type for _, frame_type, _ in presented_frames} == {"original"}
    assert (get_displayed_seconds(page), get_displayed_frame_number(page)) == (5.9, LATER_FIRST_NUMBER + 39)


def test_link_to_recording_without_that_time_says_so(page, recordings):
    open_player(page, "OVERLAP", 1, recording=recordings[1].lineage)
    page.get_by_text("This is another recording").wait_for()


def test_range_counts_as_played_only_after_every_frame_of_each_recording(page, recordings):
    open_player(page, "OVERLAP", 0)
    page.evaluate(_OPEN_PLAYLIST_SCRIPT, [{"camera": "OVERLAP", "start": START_US, "end": START_US + 6 * SECOND}])
    page.evaluate(
        "(timeUs) => (player.video.playbackRate = 8, player.seek(timeUs), player.play())", START_US + 5 * SECOND
    )
    page.wait_for_function("() => player.video.ended && !player.isPlaying")
    assert not page.evaluate("() => player.hasPlayedAll")
    get_spans = "() => player.getPlayedSpans().map((span) => [span.recording, span.start_us, span.end_us])"
    assert page.evaluate(get_spans) == [[recordings[1].lineage, START_US + 5 * SECOND, START_US + 6 * SECOND]]
    page.evaluate("() => (player.video.playbackRate = 8, player.play())")
    page.wait_for_function("() => player.hasPlayedAll")
    assert page.evaluate(get_spans) == [
        [recording.lineage, recording.ref.start_us, recording.ref.start_us + 4 * SECOND] for recording in recordings
    ]


def test_boxes_follow_their_recording_and_mark_model_names(page, server, recordings):
    archive, name = server.archive, "<b>cod</b>"
    add_tracks(archive, recordings[0], [make_piece(0, 3.75, (0.2, 0.5), (0.8, 0.5))])
    add_tracks(archive, recordings[1], [make_piece(0, 3.75, (0.8, 0.8), (0.8, 0.8))])
    earlier_track, later_track = archive.tracks.list("OVERLAP")
    archive._open_catalog().tracks.write_predictions({earlier_track.id: Prediction(name, 0.8, "classifier", 1)})
    sample = later_track.best_sample
    archive.labels.add("OVERLAP", format_time((sample.time_us - START_US) / SECOND), box=sample.box, name="eel")

    open_player(page, "OVERLAP", 2.6)
    expect(page.locator(".track-box")).to_have_text([f"{name} (model, 80%)"], timeout=60_000)
    box, picture = (page.locator(selector).bounding_box() for selector in (".track-box", ".picture"))
    centre_x = (box["x"] + box["width"] / 2 - picture["x"]) / picture["width"]
    assert centre_x == pytest.approx(0.2 + 0.6 * 2.6 / 3.75, abs=0.003)

    page.get_by_label("Recording", exact=True).select_option(recordings[1].lineage)
    expect(page.locator(".track-box")).to_have_text(["eel"], timeout=60_000)
    page.keyboard.press("b")
    assert not page.locator(".track-box").is_visible()


def test_failed_requests_are_reported_and_retried(page, recordings):
    for path in ("tracks", "timeline"):
        page.route(f"**/api/{path}?*", lambda route: route.fulfill(status=503, json={"error": "the store is down"}))
    open_player(page, "OVERLAP", 1)
    page.get_by_text("The boxes could not be loaded").wait_for()
    page.get_by_text("The timeline is out of date: the store is down").wait_for()
    page.locator(".track canvas").hover()
    assert "not recorded" not in page.locator(".hover").inner_text()
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    page.wait_for_selector(".stretch")
    page.get_by_text("The boxes could not be loaded").wait_for(state="hidden")
    assert all("503" in fault for fault in page.faults)
    page.faults.clear()


def test_frame_zooms_with_wheel_keys_and_pinch(page, recordings):
    open_player(page, "OVERLAP", 1)
    picture = page.locator(".picture")
    initial = picture.bounding_box()
    x, y = round(initial["x"] + 0.4 * initial["width"]), round(initial["y"] + 0.3 * initial["height"])
    page.mouse.move(x, y)
    page.mouse.wheel(0, -300)
    page.wait_for_selector(".stage.zoomed")
    zoomed = picture.bounding_box()
    assert zoomed["width"] > 1.5 * initial["width"]
    assert (y - zoomed["y"]) / zoomed["height"] == pytest.approx(0.3, abs=0.01)

    page.mouse.down()
    page.mouse.move(x, y - 30)
    page.mouse.up()
    assert picture.bounding_box()["y"] == pytest.approx(zoomed["y"] - 30, abs=1)
    assert page.locator("video").evaluate("(video) => video.paused")

    page.keyboard.press("Shift+Z")
    assert picture.bounding_box() == pytest.approx(initial, abs=1)
    page.keyboard.press("z")
    session = page.context.new_cdp_session(page)
    for event_type, radius in (("touchStart", 40), ("touchMove", 80)):
        points = [{"x": x + offset, "y": y} for offset in (-radius, radius)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert picture.bounding_box()["width"] == pytest.approx(4 * initial["width"], rel=0.01)


@pytest.mark.parametrize("span_hours", [24, 10 * 24], ids=["intervals", "bins"])
def test_pointer_snaps_to_narrow_marks(page, day_camera, span_hours):
    open_player(page, day_camera, 0, start=format_time(-HOUR), end=format_time((span_hours - 1) * HOUR))
    page.wait_for_selector(".stretch")
    box = page.locator(".track canvas").bounding_box()
    for hours, offset_pixels in ((6, 3), (18, -3), (0, 1)):
        page.mouse.move(box["x"] + box["width"] * (hours + 1) / span_hours + offset_pixels, box["y"] + 35)
        page.wait_for_selector(".hover img:visible")
        assert "event" in page.locator(".hover").inner_text()
        page.mouse.down()
        page.mouse.up()
        wait_for_clock(page, hours * HOUR, hours * HOUR + 0.01)


def test_deleted_video_is_not_called_unrecorded(page, day_camera):
    open_player(page, day_camera, 12 * HOUR + 1, start=format_time(0), end=format_time(24 * HOUR))
    page.get_by_text("Skipped 6 h, some of it deleted video").wait_for()
    page.wait_for_selector(".stretch")
    page.locator(".track canvas").hover()
    assert "video deleted" in page.locator(".hover").inner_text()
    deleted_range = {"start": START_US + 12 * HOUR * SECOND, "end": START_US + (12 * HOUR + 2) * SECOND}
    page.evaluate(_OPEN_PLAYLIST_SCRIPT, [{"camera": day_camera, **deleted_range}])
    page.get_by_text("The video of this time has been deleted.").wait_for()


def test_offline_tier_is_named_and_plays_when_it_returns(page, server, tmp_path):
    ingest_clip(server.archive, tmp_path, "TIERED", 0, 2)
    rows = [segment.row for segment in server.archive.segments("TIERED")]
    server.archive._open_catalog().tiers.move_segments(rows, str(tmp_path / "tier"))
    (tmp_path / "tier").rename(tmp_path / "unmounted")
    page.show("watch", camera="TIERED")
    expect(page.locator(".message")).to_contain_text("offline", timeout=60_000)
    page.wait_for_selector(".stretch")
    page.locator(".track canvas").hover()
    expect(page.locator(".hover")).to_contain_text("offline", timeout=60_000)
    (tmp_path / "unmounted").rename(tmp_path / "tier")
    page.get_by_role("button", name="Try again").click()
    wait_for_clock(page, 1.9)
    assert all("503" in fault for fault in page.faults)
    page.faults.clear()


def test_arrow_keys_cross_gaps_and_stop_at_the_end(page):
    open_player(page, "CAM", SECOND_CLIP_OFFSET_SECONDS + 1)
    page.keyboard.press("ArrowLeft")
    wait_for_clock(page, 57, 58.1)
    open_player(page, "CAM", SECOND_CLIP_OFFSET_SECONDS + 18)
    page.keyboard.press("Shift+ArrowRight")
    page.get_by_text("The footage ends here.").wait_for()
    wait_for_clock(page, SECOND_CLIP_OFFSET_SECONDS + 19.5)
    page.keyboard.press("ArrowLeft")
    wait_for_clock(page, SECOND_CLIP_OFFSET_SECONDS + 14.5, SECOND_CLIP_OFFSET_SECONDS + 15)


def test_quick_key_presses_all_apply_and_link_restores_frame_outside_event(page, server):
    third_start = list_event_starts(server, "CAM")[2]
    open_player(page, "CAM", 0)
    # The presses are dispatched together, so that each comes before the previous one's response.
    page.evaluate("""() => {
      for (const key of "nnn") document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    }""")
    wait_for_clock(page, third_start, third_start + 0.01)
    page.keyboard.press("v")
    page.keyboard.press(",")
    wait_for_clock(page, third_start - 1, third_start)
    shown = get_displayed_seconds(page), get_displayed_frame_number(page)
    wait_for_link(page)
    page.reload()
    wait_for_clock(page, -1)
    assert "mode=events" in page.url
    assert (get_displayed_seconds(page), get_displayed_frame_number(page)) == shown


@pytest.mark.parametrize(("width", "height"), [(390, 844), (844, 390)])
def test_tapped_event_plays_on_screen_on_a_phone(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    open_player(page, "CAM", 0, start=format_time(0), end=format_time(2 * HOUR))
    page.locator(".stretch").last.click()
    wait_for_clock(page, SECOND_CLIP_OFFSET_SECONDS)
    box = page.locator(".player").bounding_box()
    assert -1 <= box["y"] <= height + 1 - box["height"]
    assert page.evaluate("() => document.documentElement.scrollWidth") == width
    get_sizes = "(targets) => targets.map((target) => Math.min(target.offsetWidth, target.offsetHeight))"
    assert min(page.locator(".view :is(a, button, input, select):visible").evaluate_all(get_sizes)) >= 44
