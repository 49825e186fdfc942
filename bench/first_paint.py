"""Each view's first paint in Chromium, with 100 cameras and 10,000 or 1,000,000 tracks.

    python bench/first_paint.py prepare|measure DIRECTORY [--views NAME...] [--rounds N]

Each camera has one recording a day. The larger archive has ten times the days, and ten times the tracks in each
recording. The last recording of the first camera, which the players open, is really ingested. The others are
copies of its rows without video, and only each camera's last one has crops. A figure is the median time from following
a link to the view until its content is displayed. It excludes loading the page's scripts, which no archive affects.
The first visit, which fills the caches of the server and the browser, is reported apart.
"""

import argparse
import statistics
from contextlib import ExitStack
from copy import replace
from pathlib import Path

import cv2
import numpy as np
from harness import format_load_average, run_server
from large_archive import replicate_recording
from web import launch_chromium

from seareel import Archive
from seareel.catalog import cells, keys
from seareel.catalog.records import Segment
from seareel.catalog.segments import StoredSegment
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import OWN_ORIGIN, NewPiece, PieceRecord, TrackSet
from seareel.catalog.tracks.table import CROP_COLUMNS, PIECE_COLUMN, PREDICTION_COLUMN, TRACKS_TABLE, encode_piece
from seareel.core import timestamps
from seareel.core.image.trajectory import BoxSample
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene, SyntheticAnimal

CAMERAS = [f"CAM{number:03}" for number in range(100)]
# The number of days, which is also the number of tracks in a recording, by the archive's number of tracks.
SCALE_BY_TRACK_COUNT = {10_000: 10, 1_000_000: 100}
LAST_START_US, DAY_US = timestamps.parse_time_us("2026-04-10T12:00"), 86_400 * timestamps.US_PER_SECOND
NAMES = "sablefish", "hagfish", "crab", "sole", "rockfish"
# The element whose presence means that the view shows its content.
SELECTOR_BY_VIEW = {
    "overview": ".camera .crops img",
    "watch": ".clock[datetime]",
    "review": ".clock[datetime]",
    "tracks": ".tracks img",
    "tracks?cameras=all": ".tracks img",
    "counts": ".counts svg",
    "search": ".result",
    "stills": ".results .empty",
    "audit": ".estimate > *",
    "masks": ".canvas img",
    "export": ".kinds",
}
# Watch shows the timeline and the events of the whole archive.
QUERY_BY_VIEW = {
    "watch": "?time=2026-04-10T12:00:30Z&start=2026-01-01&end=2026-04-11",
    "review": "?time=2026-04-10T12:00:00Z",
}
_VISIT_SCRIPT = """([view, selector]) => new Promise((resolve, reject) => {
  const startMs = performance.now();
  const observer = new MutationObserver(() => {
    const failure = document.querySelector(".empty:has(button), [role=alert].problem:not(:empty)");
    if (!failure && !document.querySelector(selector)) return;
    observer.disconnect();
    if (failure) reject(new Error(failure.textContent));
    else requestAnimationFrame(() => resolve(performance.now() - startMs));
  });
  observer.observe(document.body, { subtree: true, childList: true, attributes: true });
  location.hash = `#/${view}`;
})"""


def encode_tracks(dense_row, track_count, crops):
    """Return the cells of `track_count` classified pieces within the segment `dense_row`, by entry."""
    first_us, last_us = dense_row.offset_us, dense_row.offset_us + dense_row.duration_us - 2_000_000
    cells_by_entry = {}
    for index, start_us in enumerate(np.linspace(first_us, last_us, track_count, dtype=int).tolist()):
        boxes = tuple(BoxSample(start_us + 250_000 * step, step / 10, 0.4, step / 10 + 0.1, 0.5) for step in range(8))
        entry, cell = encode_piece(NewPiece(PieceRecord(OWN_ORIGIN, 16 / 9, boxes), crops))
        prediction = Prediction(NAMES[index % len(NAMES)], 0.5 + index / track_count / 2, "bench", LAST_START_US)
        cells_by_entry[entry] = {
            PIECE_COLUMN: cell,
            PREDICTION_COLUMN: cells.encode_with_checksum(prediction),
            **dict(zip(CROP_COLUMNS, crops, strict=False)),
        }
    return cells_by_entry


def copy_recording(catalog, template_segments, camera, start_us):
    """Store a copy of the template's rows for `camera` at `start_us`, and return its recording."""
    template = template_segments[0].recording
    ref = replace(template.ref, camera=camera, start_us=start_us, id=keys.compute_recording_id(camera, start_us, ""))
    recording = replace(template, ref=ref)
    replicate_recording(catalog, [Segment(segment.row, recording) for segment in template_segments], [start_us])
    return recording


def populate_archive(archive, source, scale):
    starts_us = [LAST_START_US - day * DAY_US for day in range(scale)]
    archive.ingest(source, camera=CAMERAS[0], start=timestamps.format_iso(LAST_START_US))
    catalog, template_segments = archive._open_catalog(), list(archive.segments())
    dense_row = max(
        (segment.row for segment in template_segments if segment.row.dense), key=lambda row: row.duration_us
    )
    crop = cv2.imencode(".jpg", np.full((32, 64, 3), 128, np.uint8))[1].tobytes()
    with_crops, without_crops = encode_tracks(dense_row, scale, (crop,)), encode_tracks(dense_row, scale, ())
    for camera in CAMERAS:
        catalog.cameras.register_segment_duration(camera, template_segments[0].recording.duration_us)
        rows, new_sets = {}, []
        for start_us in starts_us:
            recording = template_segments[0].recording
            if (camera, start_us) != (CAMERAS[0], LAST_START_US):
                recording = copy_recording(catalog, template_segments, camera, start_us)
            cells_by_entry = with_crops if start_us == LAST_START_US else without_crops
            for entry, row in cells_by_entry.items():
                rows[keys.build_piece_id(recording.lineage, entry.content_hash).encode()] = row
            new_sets.append((recording, TrackSet(OWN_ORIGIN).revise(cells_by_entry)))
        catalog._store.put_all(TRACKS_TABLE, rows)
        catalog.tracks.write_sets(new_sets)
    archive.review.refresh_rollups(rebuild=True)
    archive.counts.refresh_index()
    catalog.db.refresh(StoredSegment)


def prepare_archives(directory):
    directory.mkdir(parents=True, exist_ok=True)
    source = directory / "source.mp4"
    write_video(source, Scene([SyntheticAnimal(20, 40)], (160, 90)).render_frames(np.arange(400) / 5), 5)
    for track_count, scale in SCALE_BY_TRACK_COUNT.items():
        with Archive(directory / str(track_count)) as archive:
            populate_archive(archive, source, scale)
            print(f"{archive.tracks.count_by_origin()[OWN_ORIGIN]:,} tracks", flush=True)


def measure_visit(page, server_process, view):
    """Return the wall time and the server's CPU time until `view` shows its content, in milliseconds."""
    cpu_start = sum(server_process.cpu_times()[:2])
    wall_ms = page.evaluate(_VISIT_SCRIPT, [view + QUERY_BY_VIEW.get(view, ""), SELECTOR_BY_VIEW[view]])
    cpu_ms = 1000 * (sum(server_process.cpu_times()[:2]) - cpu_start)
    page.evaluate(_VISIT_SCRIPT, ["none", ".none .empty"])
    # Requests that the view left behind must not count towards the next visit.
    while server_process.cpu_percent(0.5) > 2:
        pass
    return wall_ms, cpu_ms


def format_comparison(small_ms, large_ms):
    return f"{small_ms:6.0f} {large_ms:6.0f} x {large_ms / small_ms:5.2f}"


def measure_views(directory, views, round_count):
    with ExitStack() as stack:
        servers = [stack.enter_context(run_server(directory / str(count))) for count in SCALE_BY_TRACK_COUNT]
        browser = stack.enter_context(launch_chromium())
        pages = [browser.new_page() for _ in servers]
        for page, (url, _) in zip(pages, servers, strict=True):
            page.set_default_timeout(600_000)
            page.goto(f"{url}#/none")
            page.wait_for_selector(".none .empty")
        clients = [(page, process) for page, (_, process) in zip(pages, servers, strict=True)]
        print(f"{'ms':20}{'first paint':>21}{'server CPU':>24}{'first visit':>24}")
        for view in views:
            # Alternate between the archives, so that background load affects both equally.
            first_visits, *rounds = (
                [measure_visit(*client, view) for client in clients] for _ in range(1 + round_count)
            )
            wall_ms, cpu_ms = (
                [statistics.median(visit[clock] for visit in visits) for visits in zip(*rounds, strict=True)]
                for clock in range(2)
            )
            columns = wall_ms, cpu_ms, [wall for wall, _ in first_visits]
            print(f"{view:20}" + "   ".join(format_comparison(*column) for column in columns), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("prepare", "measure"))
    parser.add_argument("directory", type=Path)
    parser.add_argument("--views", nargs="+", choices=SELECTOR_BY_VIEW, default=SELECTOR_BY_VIEW)
    parser.add_argument("--rounds", type=int, default=5, help="visits of each view and archive, after the first")
    arguments = parser.parse_args()
    if arguments.action == "prepare":
        prepare_archives(arguments.directory)
    else:
        measure_views(arguments.directory, arguments.views, arguments.rounds)
    print(format_load_average())


if __name__ == "__main__":
    main()
