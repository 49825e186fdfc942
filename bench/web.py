"""`seareel serve` under measurement: seeks as the archive grows, twenty viewers during an ingest, and CPU.

    python bench/web.py prepare|seek|viewers|cpu DIRECTORY [--hbase NAME]

`prepare` draws footage into DIRECTORY and builds the archives, there or in the one-machine cluster's HBase.
`seek` needs Chromium and Playwright.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import numpy as np
from harness import HOST, PORT, format_load_average, run_server
from large_archive import replicate_recording

from seareel import Archive
from seareel.catalog.catalog import Catalog
from seareel.core import timestamps
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene, SyntheticAnimal

SIZES = (10_000, 1_000_000)
START_US = timestamps.parse_time_us("2026-01-01")
VIEWERS, SECONDS = 20, 40
SEEKS = 25
# By camera: frame size, frame rate, duration in seconds and visitors.
FOOTAGE = {
    "HD": ((1280, 720), 25, 60, [SyntheticAnimal(start, start + 8) for start in range(1, 60, 9)]),
    "SMALL": ((320, 180), 10, 600, [SyntheticAnimal(start, start + 8) for start in range(5, 600, 24)]),
}


_GRAIN = np.random.default_rng(0).integers(0, 14, (40, 360, 640, 1), np.uint8)


def add_sensor_noise(frame):
    """Return `frame` with noise. Without it, synthetic footage has a tenth of a real camera's bit rate."""
    grain = _GRAIN[random.randrange(len(_GRAIN))].repeat(2, 0).repeat(2, 1)
    return np.minimum(frame, 240) + grain


def prepare_archive(directory, get_location):
    directory.mkdir(parents=True, exist_ok=True)
    for camera, (size, rate, seconds, visitors) in FOOTAGE.items():
        if not (path := directory / f"{camera}.mp4").exists():
            frames = Scene(visitors, size).render_frames(np.arange(seconds * rate) / rate)
            write_video(path, map(add_sensor_noise, frames) if camera == "HD" else frames, rate)
    for size in SIZES:
        with Archive(get_location(size)) as archive:
            for camera in FOOTAGE if size == SIZES[0] else ["SMALL"]:
                archive.ingest(directory / f"{camera}.mp4", camera=camera, start=timestamps.format_iso(START_US))
            template_segments = list(archive.segments("SMALL"))
            # Copies of its rows, without their video, lie end to end before and after it.
            offsets = ((n // 2 + 1) * (-1) ** n for n in range(size // len(template_segments)))
            with closing(Catalog(archive.location)) as catalog:
                replicate_recording(
                    catalog,
                    template_segments,
                    (START_US + offset * FOOTAGE["SMALL"][2] * timestamps.US_PER_SECOND for offset in offsets),
                )
            archive.review.refresh_rollups(rebuild=True)
            print(f"{archive.stats('SMALL')[0].segments:,} segments", flush=True)


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags) as browser,
    ):
        yield browser


def fetch_fragment(http, camera, time_us, **params):
    """Return a fragment's metadata and its size in bytes."""
    response = http.get(
        "api/fragment", params={"camera": camera, "time": timestamps.format_iso(time_us), **params}
    ).raise_for_status()
    return json.loads(response.content[8 : int.from_bytes(response.content[:4])]), len(response.content)


_SEEK_SCRIPT = """(text) => new Promise((resolve) => {
  const [video, field] = ["video", "input[name=time]"].map((each) => document.querySelector(each));
  const began = performance.now();
  video.requestVideoFrameCallback(() => resolve(performance.now() - began));
  field.value = text;
  field.form.requestSubmit();
})"""


def measure_seek(_, get_location):
    """Measure the latency from entering a time to the presented frame. Each seek targets a different segment."""
    with ExitStack() as stack:
        urls = [stack.enter_context(run_server(get_location(size)))[0] for size in SIZES]
        browser = stack.enter_context(launch_chromium())
        pages = [browser.new_page() for _ in urls]
        for page, url in zip(pages, urls, strict=True):
            page.goto(
                f"{url}#/watch?camera=SMALL&time={timestamps.format_iso(START_US)}&start={timestamps.format_iso(START_US)}&end=2026-01-01T00:10"
            )
            page.wait_for_selector(".clock[datetime]")
            page.wait_for_load_state("networkidle")
        times = [START_US + (9 + 24 * (7 * n % SEEKS)) * timestamps.US_PER_SECOND for n in range(1, SEEKS)]
        latencies_ms = [
            [page.evaluate(_SEEK_SCRIPT, timestamps.format_iso(time_us)) for page in pages] for time_us in times
        ]
    small, large = map(statistics.median, zip(*latencies_ms, strict=True))
    print(f"a seek: {small:.0f} ms at {SIZES[0]:,}, {large:.0f} ms at {SIZES[1]:,}, x {large / small:.2f}")


@contextmanager
def run_background_ingests(directory, location):
    """Ingest repeatedly into `location` until the context exits."""
    command = [sys.executable, "-m", "seareel", "ingest", directory / "HD.mp4", "--camera", f"NEW{os.getpid()}"]
    is_running = [True]

    def ingest_repeatedly():
        count = 0
        while is_running:
            subprocess.run(
                [*command, "--start", f"{2030 + count}-01-01T00:00Z", "--archive", location],
                check=True,
                capture_output=True,
            )
            count += 1
        return count

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(ingest_repeatedly)
        try:
            yield
        finally:
            is_running.clear()
    print(f"meanwhile {future.result()} ingests of 60 s of 720p")


def measure_viewers(directory, get_location):
    """Simulate viewers that buffer up to 12 s ahead. A fragment that arrives after its play time is a stall."""

    def simulate_viewer(number):
        rng = random.Random(number)
        mode = ("natural", "events", "fast")[number % 3]
        time_us, buffer_end, buffer_margins = START_US + rng.randrange(50) * timestamps.US_PER_SECOND, None, []
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            while time.monotonic() < end:
                metadata, _ = fetch_fragment(http, "HD", time_us, mode=mode)
                time_us, now = metadata["next_us"] or START_US, time.monotonic()
                if "duration_us" in metadata:
                    buffer_margins += [buffer_end - now] if buffer_end else []
                    buffer_end = max(buffer_end or now, now) + metadata["duration_us"] / timestamps.US_PER_SECOND
                    time.sleep(max(0, buffer_end - now - 12))
        return buffer_margins

    with (
        run_server(get_location(SIZES[0])) as (url, _),
        run_background_ingests(directory, get_location(SIZES[0])),
        ThreadPoolExecutor(VIEWERS) as pool,
    ):
        time.sleep(3)
        end = time.monotonic() + SECONDS
        buffer_margins = [margin for viewer in pool.map(simulate_viewer, range(VIEWERS)) for margin in viewer]
    stalls = sum(margin < 0 for margin in buffer_margins)
    print(
        f"{VIEWERS} viewers, {SECONDS} s: {len(buffer_margins)} fragments, {stalls} stalls, "
        f"smallest buffer margin {min(buffer_margins):.1f} s"
    )


def measure_cpu(_, get_location):
    """Compare the server's CPU time for remuxing and transcoding the same events, with empty caches."""
    cpu_seconds = []
    for plays in ("avc1.640034", "none"):
        with (
            run_server(get_location(SIZES[0])) as (url, process),
            httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
        ):
            fetch_fragment(http, "SMALL", START_US, mode="events", plays=plays)
            before, time_us, played_us, size = sum(process.cpu_times()[:2]), START_US, 0, 0
            while time_us:
                metadata, fragment_bytes = fetch_fragment(http, "HD", time_us, mode="events", plays=plays)
                time_us, played_us, size = (
                    metadata["next_us"],
                    played_us + metadata.get("duration_us", 0),
                    size + fragment_bytes,
                )
            cpu_seconds.append(sum(process.cpu_times()[:2]) - before)
        print(
            f"plays={plays}: {played_us / 1e6:.0f} s at {8 * size / played_us:.1f} Mbit/s, CPU {cpu_seconds[-1]:.2f} s"
        )
    print(f"stored against converted: {cpu_seconds[0] / cpu_seconds[1]:.3f}")


def main():
    actions = {"prepare": prepare_archive, "seek": measure_seek, "viewers": measure_viewers, "cpu": measure_cpu}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=actions)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--hbase", metavar="NAME", help="how the archives' names begin; their tables are left there")
    arguments = parser.parse_args()
    prefix = f"hbase://{HOST}:{PORT}/{arguments.hbase}" if arguments.hbase else f"{arguments.directory}/archive"
    actions[arguments.action](arguments.directory, lambda size: f"{prefix}{size}")
    print(format_load_average())


if __name__ == "__main__":
    main()
