"""Drives the player in a browser page."""

from browser_fixtures import SECOND, START_US, format_time, wait_for_clock

# Record the clock, the frame type and the badges for every presented frame.
_RECORD_FRAMES_SCRIPT = """(video) => {
  window.presentedFrames = [];
  const recordFrame = () => {
    const { dateTime } = document.querySelector(".clock");
    const [stage, badges] = document.querySelectorAll(".stage, .badges");
    presentedFrames.push([Date.parse(dateTime), stage.dataset.pictures, badges.textContent]);
    video.requestVideoFrameCallback(recordFrame);
  };
  video.requestVideoFrameCallback(recordFrame);
}"""


def open_player(page, camera, seconds, **params):
    page.show("watch", camera=camera, time=format_time(seconds), **params)
    page.wait_for_function("(camera) => document.title.startsWith(camera)", arg=camera)
    wait_for_clock(page, -1)


def play_to_end(page, speed_steps=0):
    """Return (seconds since the first frame, frame type, badges) for each presented frame."""
    page.locator("video").evaluate(_RECORD_FRAMES_SCRIPT)
    first = page.evaluate("() => Date.parse(document.querySelector('.clock').dateTime)")
    for key in "]" * speed_steps + " ":
        page.keyboard.press(key)
    page.wait_for_selector("#notices p")
    assert page.locator(".message").inner_text() == ""
    return [((time - first) / 1000, *rest) for time, *rest in page.evaluate("() => presentedFrames")]


def step_frame(page, key, seconds):
    page.keyboard.press(key)
    wait_for_clock(page, seconds - 0.01, seconds + 0.01)


def list_event_starts(server, camera):
    """Return the start of each event of `camera`, in seconds after `START_US`."""
    return [(event.start_us - START_US) / SECOND for event in server.archive.events(camera)]
