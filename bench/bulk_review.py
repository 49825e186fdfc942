"""The keys and clicks with which a reviewer names 1,000 tracks of five kinds in Chromium.

    python bench/bulk_review.py [--wrong FRACTION...]

The predictions are simulated: a calibrated classifier with Gaussian noise, whose margin is set to give each fraction of
wrong names. The scripted reviewer knows the true names. It points at each wrong track and presses its name's key, and
presses Enter after scrolling through a page. Pointing and scrolling are reported, but are neither keys nor clicks.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import run_server
from web import launch_chromium

from seareel import Archive
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import OWN_ORIGIN, NewPiece, PieceRecord
from seareel.core.image.trajectory import BoxSample
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene

NAMES = "sablefish", "hagfish", "crab", "sole", "rockfish"
NAME_FRACTIONS = 0.4, 0.25, 0.15, 0.12, 0.08
TRACK_COUNT, TRACKS_PER_SECOND = 1000, 25
INPUT_COUNTER_SCRIPT = """
localStorage.author = "reviewer";
window.inputCounts = { keydown: 0, pointerdown: 0, wheel: 0 };
for (const type in inputCounts) addEventListener(type, () => inputCounts[type]++, true);
"""


def simulate_probabilities(true_indexes, wrong_fraction, generator):
    """Return each track's probability of each name, such that `wrong_fraction` of the likeliest names are wrong."""
    noise, is_true = generator.normal(size=(len(true_indexes), len(NAMES))), np.eye(len(NAMES))[true_indexes]
    for margin in np.arange(1, 10, 0.002):
        logits = margin * (margin * is_true + noise) + np.log(NAME_FRACTIONS)
        if np.mean(logits.argmax(axis=1) != true_indexes) <= wrong_fraction:
            break
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def populate_archive(archive, source, wrong_fraction):
    """Store the tracks and their predictions, and return the true names by id."""
    archive.ingest(source, camera="CAM", start="2026-01-01T00:00Z")
    crop = cv2.imencode(".jpg", np.full((32, 32, 3), 128, np.uint8))[1].tobytes()
    pieces = []
    for second, column in (divmod(index, TRACKS_PER_SECOND) for index in range(TRACK_COUNT)):
        box = column / TRACKS_PER_SECOND, 0.4, (column + 1) / TRACKS_PER_SECOND, 0.5
        boxes = tuple(BoxSample(second * 1_000_000 + offset_us, *box) for offset_us in (0, 250_000))
        pieces.append(NewPiece(PieceRecord(OWN_ORIGIN, 16 / 9, boxes), (crop,)))
    table, generator = archive._open_catalog().tracks, np.random.default_rng(0)
    table.replace_tracks(OWN_ORIGIN, [(next(archive.segments()).recording, pieces)])
    track_ids = [track.id for track in archive.tracks.list()]
    true_indexes = generator.choice(len(NAMES), TRACK_COUNT, p=NAME_FRACTIONS)
    probabilities = simulate_probabilities(true_indexes, wrong_fraction, generator)
    predictions = (Prediction(NAMES[row.argmax()], float(row.max()), "simulated", 1) for row in probabilities)
    table.write_predictions(dict(zip(track_ids, predictions, strict=True)))
    return {track_id: NAMES[index] for track_id, index in zip(track_ids, true_indexes, strict=True)}


def review_page(page, true_names):
    """Rename the wrong tracks of the displayed page, scroll to its end, and confirm the others."""
    group_name = page.locator(".groups [aria-pressed=true] bdi").inner_text()
    keyed_names = page.locator(".names bdi").all_inner_texts()
    track_ids = page.locator(".track-tile").evaluate_all("(tiles) => tiles.map((tile) => tile.dataset.id)")
    for track_id in (track_id for track_id in track_ids if true_names[track_id] != group_name):
        page.hover(f'[data-id="{track_id}"]')
        page.keyboard.press(str(keyed_names.index(true_names[track_id]) + 1))
    page.mouse.wheel(0, 600)
    page.wait_for_function("() => !document.querySelector('.track-tile:not([data-visited][data-loaded])')")
    page.keyboard.press("Enter")
    page.wait_for_selector(f'[data-id="{track_ids[0]}"]', state="detached")


def measure_review(browser, location, true_names):
    """Review every track, and return the number of each type of input event."""
    with run_server(location) as (url, _), browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.add_init_script(INPUT_COUNTER_SCRIPT)
        page.set_default_timeout(600_000)
        page.goto(f"{url}#/tracks")
        page.wait_for_selector(".track-tile")
        while page.locator(".track-tile").count():
            review_page(page, true_names)
        return page.evaluate("inputCounts")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wrong", nargs="+", type=float, default=[0.05, 0.08, 0.15], metavar="FRACTION")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        source = Path(directory, "source.mp4")
        write_video(source, Scene([], (160, 90)).render_frames(np.arange(TRACK_COUNT / TRACKS_PER_SECOND + 1)), 1)
        for wrong_fraction in arguments.wrong:
            with Archive(Path(directory, str(wrong_fraction))) as archive:
                true_names = populate_archive(archive, source, wrong_fraction)
                wrong_count = sum(track.name != true_names[track.id] for track in archive.tracks.list())
                counts = measure_review(browser, archive.location, true_names)
                tracks = archive.tracks.list()
                correct_count = sum(track.naming.is_checked and track.name == true_names[track.id] for track in tracks)
            print(
                f"{wrong_count} wrong predictions: {counts['keydown']} keys, {counts['pointerdown']} clicks, "
                f"{counts['wheel']} scrolls; {correct_count:,} of {TRACK_COUNT:,} tracks checked with their true names",
                flush=True,
            )


if __name__ == "__main__":
    main()
