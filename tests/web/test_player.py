"""The player in Chromium. Each frame has its number drawn on it, which the tests read from the video element."""

from urllib.parse import quote

import pytest

from browser_fixtures import (
    FORMATS,
    SECOND_CLIP_OFFSET_SECONDS,
    format_time,
    get_displayed_frame_number,
    get_displayed_seconds,
    wait_for_clock,
)
from player_actions import list_event_starts, open_player, play_to_end, step_frame

pytestmark = pytest.mark.xdist_group("web")


@pytest.mark.parametrize("name", FORMATS)
def test_seek_and_frame_steps_show_expected_frame(page, name):
    open_player(page, name, 2.15)
    assert (get_displayed_seconds(page), get_displayed_frame_number(page)) == (pytest.approx(2.1), 21)
    assert page.locator(".stage").get_attribute("data-pictures") == FORMATS[name][2]
    before = 16 if name == "uneven" else 19
    for key, number in zip(",,...", (20, before, 20, 21, 22), strict=True):
        step_frame(page, key, number / 10)
        assert get_displayed_frame_number(page) == number


def test_playback_spans_codec_size_and_rotation_changes(page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    open_player(page, "MIXED", 0)
    presented_frames = play_to_end(page, speed_steps=2)
    frame_types = {int(seconds // 4): frame_type for seconds, frame_type, _ in presented_frames}
    assert list(frame_types.values()) == [frame_type for *_, frame_type in FORMATS.values()]
    assert presented_frames == sorted(presented_frames, key=lambda frame: frame[0])
    assert get_displayed_frame_number(page) == 39
    assert not any("plays=none" in url for url in requested_urls)


def test_rotated_camera_is_displayed_upright(page):
    open_player(page, "rotated", 1)
    box = page.locator("video").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(180 / 320, abs=0.01)
    assert box == pytest.approx(page.locator(".picture").bounding_box(), abs=1)
    assert page.locator("video").evaluate("(video) => getComputedStyle(video).rotate") == "-90deg"


def test_natural_mode_marks_reduced_footage_and_skips_gap(page):
    open_player(page, "CAM", 45)
    assert get_displayed_frame_number(page) == 450
    assert "Reduced" in page.locator(".badges").inner_text()
    presented_frames = play_to_end(page, speed_steps=3)
    assert {frame_type for seconds, frame_type, _ in presented_frames if 5 <= seconds < 15} == {"original"}
    assert all(("Reduced" in badges) == (frame_type == "time-lapse") for _, frame_type, badges in presented_frames)
    assert any("Skipped 59 min not recorded" in badges for *_, badges in presented_frames)
    assert get_displayed_seconds(page) >= SECOND_CLIP_OFFSET_SECONDS + 19


def test_events_mode_plays_only_events(page, server):
    events = [(event.start_us, event.end_us) for event in server.archive.events("CAM")]
    open_player(page, "CAM", 0, mode="events")
    start_time = page.locator("video").evaluate("(video) => video.currentTime")
    times = [events[0][0] + round(seconds * 1e6) for seconds, *_ in play_to_end(page, speed_steps=2)]
    event_indexes = [next(n for n, (start, end) in enumerate(events) if start <= time < end) for time in times]
    assert (event_indexes, event_indexes[-1]) == (sorted(event_indexes), len(events) - 1)
    # A busy browser may drop all the frames of a short event, so the media time shows that none was skipped.
    elapsed_seconds = page.locator("video").evaluate("(video) => video.currentTime") - start_time
    assert elapsed_seconds == pytest.approx(sum(end - start for start, end in events) / 1e6, abs=0.05)


def test_fast_mode_accelerates_only_sparse_footage(page, server):
    (stats,) = server.archive.stats("CAM")
    open_player(page, "CAM", 0, mode="fast", speed=30)
    start_time = page.locator("video").evaluate("(video) => video.currentTime")
    presented_frames = play_to_end(page, speed_steps=1)
    elapsed_seconds = page.locator("video").evaluate("(video) => video.currentTime") - start_time
    assert elapsed_seconds == pytest.approx(stats.dense_seconds + stats.sparse_seconds / 30, abs=0.3)
    assert {frame_type for seconds, frame_type, _ in presented_frames if 12 <= seconds < 15 or 32 <= seconds < 35} == {
        "original"
    }
    assert {
        badges
        for _, frame_type, badges in presented_frames
        if frame_type == "skimmed" and "Reduced, at 30×" not in badges
    } == set()


def test_frame_steps_cross_segments_and_gaps(page):
    open_player(page, "CAM", SECOND_CLIP_OFFSET_SECONDS)
    page.keyboard.press(",")
    wait_for_clock(page, 60, 62)
    assert get_displayed_frame_number(page) == round(10 * get_displayed_seconds(page))
    step_frame(page, ".", SECOND_CLIP_OFFSET_SECONDS)


def test_url_tracks_playback_time_and_back_button_restores_it(page, server):
    first, second, *_ = list_event_starts(server, "CAM")
    open_player(page, "CAM", 0)
    step_frame(page, "n", first)
    step_frame(page, "n", second)
    page.reload()
    wait_for_clock(page, second, second + 0.01)
    page.go_back()
    wait_for_clock(page, first, first + 0.01)
    page.get_by_label("Go to (UTC)").fill(format_time(13.3).replace("T", " ").removesuffix("Z"))
    page.keyboard.press("Enter")
    wait_for_clock(page, 13.3, 13.31)
    assert get_displayed_frame_number(page) == 133


def test_timeline_seeks_zooms_and_previews(page, server):
    open_player(page, "CAM", 0, start=format_time(0), end=format_time(40))
    page.wait_for_selector(".stretch")
    box = page.locator(".track canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 13.55 / 40, box["y"] + 40)
    page.wait_for_selector(".hover img:visible")
    page.mouse.down()
    page.mouse.up()
    wait_for_clock(page, 13.5, 13.51)
    assert get_displayed_frame_number(page) == 135
    page.get_by_role("button", name="Year").click()
    page.wait_for_function(
        "(count) => document.querySelectorAll('.stretch').length === count", arg=len(list_event_starts(server, "CAM"))
    )


@pytest.mark.parametrize("name", ["g711", "rotated"])
def test_audio_plays_after_unmuting(page, name):
    page.add_init_script("""
      const { start } = AudioBufferSourceNode.prototype;
      AudioBufferSourceNode.prototype.start = function (...args) {
        window.peakAmplitude = this.buffer.getChannelData(0).reduce((a, b) => Math.max(a, b));
        start.apply(this, args);
      };""")
    open_player(page, name, 0)
    # On a loaded machine the clip can end before its audio arrives.
    page.locator("video").evaluate("(video) => video.onended = () => (video.currentTime -= 3.9, video.play())")
    for key in "m ":
        page.keyboard.press(key)
    page.wait_for_function("() => window.peakAmplitude")
    assert page.evaluate("() => peakAmplitude") == pytest.approx(8000 / 32768, abs=0.08)


def test_browser_decode_error_falls_back_to_transcoding(page):
    def corrupt_response(route):
        body = route.fetch().body()
        route.fulfill(body=body if "plays=none" in route.request.url else body.replace(b"mdat\0\0", b"mdat\x7f\x7f"))

    page.route("**/api/fragment*", corrupt_response)
    open_player(page, "b-frames", 1.5)
    page.wait_for_selector(".stage[data-pictures=converted]")
    wait_for_clock(page, 1.5, 1.51)
    assert get_displayed_frame_number(page) == 15


def test_buffered_video_plays_before_fragment_error(page):
    error_response = {"status": 500, "json": {"error": "its video fails its checksum"}}
    second_fragment = f"**/api/fragment*time={quote(format_time(2).replace('.000000', ''))}*"
    page.route(second_fragment, lambda route: route.fulfill(**error_response))
    open_player(page, "prores", 1.5)
    page.keyboard.press(" ")
    page.get_by_text("its video fails its checksum").wait_for()
    assert get_displayed_seconds(page) == 1.9
    assert "500" in page.faults.pop()
    page.unroute(second_fragment)
    page.get_by_role("button", name="Try again").click()
    wait_for_clock(page, 3.9)
