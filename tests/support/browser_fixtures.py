"""Shared fixtures for the web UI tests: footage whose frames encode their timestamps, a server and a browser."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import httpx
import numpy as np
import pytest

from clips import FRAME_RATE, X264_B, make_clip
from cluster_fixtures import skip_missing_dependency
from seareel import Archive, CameraSettings, Options
from seareel.core import timestamps
from seareel.ingest.segmentation import is_control_time
from seareel.video.synthetic_scene import SyntheticAnimal

SECOND = timestamps.US_PER_SECOND
FRAME_NUMBER_BITS = 10
_CHROMIUM_PROGRAMS = "chromium-headless-shell", "chromium", "chromium-browser"
_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
X265 = {"preset": "ultrafast", "x265-params": "keyint=10:min-keyint=10:scenecut=0:bframes=3:log-level=none"}
OPEN_X264 = X264_B | {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
# Camera name -> (file suffix, `make_clip` options, expected delivery mode).
FORMATS = {
    "b-frames": (".mkv", {"options": X264_B}, "original"),
    "fragmented": (".mp4", {"options": X264_B, "muxer": {"movflags": "frag_keyframe+empty_moov"}}, "original"),
    "raw": (".h264", {}, "original"),
    "g711": (".mov", {"audio": "pcm_alaw"}, "original"),
    "rotated": (".mov", {"rotation": 90, "audio": "aac"}, "original"),
    "uneven": (
        ".mp4",
        {"options": X264_B, "times": [n / 10 for n in range(40) if n % 10 not in (7, 8, 9)]},
        "original",
    ),
    "vp9": (
        ".webm",
        {"codec": "libvpx-vp9", "options": {"g": "10", "deadline": "realtime", "cpu-used": "8"}},
        "original",
    ),
    "open-h264": (".mp4", {"options": OPEN_X264}, "converted"),
    "interlaced": (".ts", {"options": X264_B | {"flags": "+ildct+ilme"}, "audio": "aac"}, "converted"),
    "hevc": (".mp4", {"codec": "libx265", "options": X265}, "converted"),
    "mpeg2": (".ts", {"codec": "mpeg2video", "options": {"g": "12", "bf": "2", "qmax": "4"}}, "converted"),
    "mjpeg": (".avi", {"codec": "mjpeg", "options": {}, "pix_fmt": "yuvj422p", "audio": "pcm_s16le"}, "converted"),
    "prores": (".mov", {"codec": "prores", "options": {}, "pix_fmt": "yuv422p10le"}, "converted"),
}
# The start time is selected so that seconds 50 to 60 of CAM's footage are a control segment.
_EARLIEST_START_US = timestamps.parse_time_us("2026-01-01T01:00")
START_US = next(
    t for t in range(_EARLIEST_START_US, 2 * _EARLIEST_START_US, 10 * SECOND) if is_control_time("CAM", t + 50 * SECOND)
)
ANIMALS = SyntheticAnimal(12, 15), SyntheticAnimal(32, 35, colour=(230, 230, 230), y_fraction=0.8)
FAINT_ANIMAL = SyntheticAnimal(4, 6, 0.03, opacity=0.055)
SECOND_CLIP_OFFSET_SECONDS = 3600
HTML_CAMERA_NAME = '<img src=x onerror="window.ran=1">/../'


def format_time(seconds):
    """Return the ISO 8601 time that is `seconds` after `START_US`."""
    return timestamps.format_iso(START_US + round(seconds * SECOND))


def draw_frame_number(image, time):
    """Draw `time`, in tenths of a second, as a binary pattern along the top edge of `image`."""
    height, width = image.shape[:2]
    bits = [255 * (round(time * FRAME_RATE) >> bit & 1) for bit in range(FRAME_NUMBER_BITS)]
    image[: height // 10] = np.repeat(bits, width // FRAME_NUMBER_BITS)[None, :, None]
    return image


def read_frame_number(grey_image):
    height, width = grey_image.shape
    return sum(
        int(grey_image[height // 20, round((bit + 0.5) * width / FRAME_NUMBER_BITS)] > 128) << bit
        for bit in range(FRAME_NUMBER_BITS)
    )


@pytest.fixture(scope="session")
def populated_archive_path(tmp_path_factory):
    """Return the directory of a populated archive. Tests that write must copy it.

    CAM has a 62 s recording with audio and two events, and an hour later a 20 s recording of another resolution with
    one event and no audio. Each camera in `FORMATS` has 4 s, and MIXED has all of those clips in sequence.
    """
    root = tmp_path_factory.mktemp("web")
    with Archive(root / "archive") as archive:
        # The mask covers the frame number, and the artefacts that it causes in the macroblocks below it.
        archive.set_camera("CAM", CameraSettings(masks=(((0, 0), (1, 0), (1, 0.25), (0, 0.25)),)))
        make_clip(
            root / f"cam/CAM_{_format_file_timestamp(0)}.mp4",
            62,
            ANIMALS,
            options=X264_B,
            audio="aac",
            effect=draw_frame_number,
        )
        make_clip(
            root / f"cam/CAM_{_format_file_timestamp(SECOND_CLIP_OFFSET_SECONDS)}.mp4",
            20,
            [*ANIMALS, FAINT_ANIMAL],
            size=(240, 180),
            effect=draw_frame_number,
        )
        assert archive.ingest(root / "cam").archived == 2
        (root / "formats").mkdir()
        for index, (name, (suffix, clip_options, _)) in enumerate(FORMATS.items()):
            clip = make_clip(
                root / f"formats/{name}_{_format_file_timestamp(0)}{suffix}",
                4,
                [SyntheticAnimal(0, 4)],
                effect=draw_frame_number,
                **clip_options,
            )
            os.link(clip, root / f"formats/MIXED_{_format_file_timestamp(4 * index)}{suffix}")
        assert not archive.ingest(root / "formats", options=Options(keep_all=True)).problems
        archive.ingest(clip, camera=HTML_CAMERA_NAME, start=format_time(0))
    return root / "archive"


def _format_file_timestamp(seconds):
    return timestamps.format_compact(START_US + seconds * SECOND)[:15] + "Z"


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    http: httpx.Client

    def get(self, path, **params):
        return self.http.get(f"api/{path}", params=params)


@contextmanager
def run_server(archive, *arguments, **environment):
    """Run `seareel serve` on a free port, and assert that it exits on SIGINT without further output."""
    command = [sys.executable, "-m", "seareel", "serve", "--port", "0", "--archive", archive, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        try:
            url = re.search(r"http\S+", process.stdout.readline())
            assert url, process.stderr.read()
            with httpx.Client(base_url=url[0], timeout=120, trust_env=False) as http:
                yield Server(url[0], process, http)
            process.send_signal(signal.SIGINT)
            assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(populated_archive_path, tmp_path_factory):
    """Serve a copy of the populated archive, which is open as `server.archive`."""
    copy = shutil.copytree(populated_archive_path, tmp_path_factory.mktemp("served") / "archive")
    with run_server(copy) as running_server, Archive(copy) as running_server.archive:
        yield running_server


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    # The headless shell has no browser interface, which takes half a second to build for each context.
    if not (path := next(filter(None, map(shutil.which, _CHROMIUM_PROGRAMS)), None)):
        skip_missing_dependency("Chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def browser():
    # Module scope, because Playwright occupies this thread's event loop while it runs.
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, server):
    """Yield a page, and fail the test on a console error or a request to another server."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        browser_page = context.new_page()
        browser_page.set_default_timeout(60_000)
        browser_page.faults = []
        browser_page.on("console", lambda message: message.type == "error" and browser_page.faults.append(message.text))
        browser_page.on("pageerror", lambda error: browser_page.faults.append(str(error)))
        browser_page.on(
            "request",
            lambda request: (
                server.url in request.url or "blob:" in request.url or browser_page.faults.append(request.url)
            ),
        )
        browser_page.show = lambda view, **params: browser_page.goto(f"{server.url}#/{view}?{urlencode(params)}")
        yield browser_page
        assert browser_page.faults == []
        assert browser_page.locator("#notices .error").all_inner_texts() == []


_READ_FRAME_NUMBER_JS = """(video) => {
  const pen = new OffscreenCanvas(BITS, 10).getContext("2d");
  pen.drawImage(video, 0, 0, BITS, 10);
  const top = pen.getImageData(0, 0, BITS, 1).data;
  return Array.from({ length: BITS }, (_, bit) => (top[4 * bit] > 128) << bit).reduce((a, b) => a + b);
}""".replace("BITS", str(FRAME_NUMBER_BITS))


def drag_mouse(page, selector, *box):
    element = page.locator(selector)
    element.scroll_into_view_if_needed()
    bounds = element.bounding_box()
    for (x, y), action in ((box[:2], page.mouse.down), (box[2:], page.mouse.up)):
        page.mouse.move(bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"], steps=2)
        action()


def get_displayed_frame_number(page):
    return page.locator("video").evaluate(_READ_FRAME_NUMBER_JS)


def get_displayed_seconds(page):
    """Return the time on the player's clock, in seconds after `START_US`."""
    return (timestamps.parse_time_us(page.locator(".clock[datetime]").get_attribute("datetime")) - START_US) / SECOND


def wait_for_clock(page, min_seconds, max_seconds=1e9):
    """Wait until the displayed frame's time is in [`min_seconds`, `max_seconds`) after `START_US`."""
    predicate = """([least, below]) => {
      const shown = Date.parse(document.querySelector(".stage[aria-busy=false] ~ * .clock")?.dateTime);
      return shown >= least && shown < below;
    }"""
    page.wait_for_function(
        predicate, arg=[START_US // 1000 + round(1000 * seconds) for seconds in (min_seconds, max_seconds)]
    )
