"""Tries to lose animals, and gives recall against bytes kept, beside the paper profile and DVR-Scan.

    python bench/recall.py DIRECTORY [--photo IMAGE]... [--empty CLIP...] [--seed N] [--method NAME]... [--case NAME]...

Each case is filmed into DIRECTORY on each photograph, unless it is there already. Without one, a seabed is drawn.
`--empty` gives real clips of one camera with no animal in them, to draw animals into.
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
from case_recorder import EPOCH, render_case, render_into_clips
from hazards import CASES, CONTRASTS, LENGTHS
from timelapse_visibility import is_animal_visible, read_timelapse

from seareel import Archive, Options
from seareel.core.intervals import merge_intervals
from seareel.video.synthetic_scene import Scene


@dataclass(frozen=True)
class Result:
    """The outcome of one method on one case."""

    animals: list[tuple[dict, bool]]
    """Pairs of an animal's traits and whether it was retained."""
    empty_kept: float
    """The fraction of the time without an animal that was retained."""
    bytes_kept: float
    visible_miss_count: int
    """How many of the animals that were not retained are visible in the time-lapse."""


def run_seareel(options, files, truth):
    """Return the dense spans in seconds, the fraction of the source bytes that is stored, and the time-lapse."""
    with tempfile.TemporaryDirectory() as work_directory, Archive(work_directory) as archive:
        for batch in files if truth["one_by_one"] else [files]:
            archive.ingest(batch, options=options)
        segments, timelapse = list(archive.segments()), read_timelapse(work_directory)
    starts = [
        ((segment.start - EPOCH).total_seconds(), segment.seconds) for segment in segments if segment.kind == "dense"
    ]
    stored = sum(segment.bytes for segment in segments) / sum(file.stat().st_size for file in files)
    return [(start, start + seconds) for start, seconds in starts], stored, timelapse


def run_dvr_scan(files, truth):
    """Return DVR-Scan's event spans, the fraction of the source bytes in their packets, and no time-lapse."""
    spans, stored = [], 0
    for file, (start, _) in zip(files, truth["recordings"], strict=True):
        result = subprocess.run(["dvr-scan", "-i", file, "-so", "-q"], capture_output=True, text=True, check=True)
        times = [
            timedelta(hours=int(h), minutes=int(m), seconds=float(s)).total_seconds()
            for h, m, s in re.findall(r"(\d+):(\d+):([\d.]+)", result.stdout)
        ]
        events = list(zip(times[::2], times[1::2], strict=True))
        with av.open(file) as container:
            packets = [(packet.pts * packet.time_base, packet.size) for packet in container.demux() if packet.size]
        stored += sum(size for time, size in packets if any(a <= time < b for a, b in events))
        spans += [(start + a, start + b) for a, b in events]
    return spans, stored / sum(file.stat().st_size for file in files), []


METHODS = {
    "default": partial(run_seareel, Options()),
    "sensitivity-1.25": partial(run_seareel, Options(sensitivity=1.25)),
    "sensitivity-2": partial(run_seareel, Options(sensitivity=2)),
    "paper": partial(run_seareel, Options(profile="paper")),
    "dvr-scan": run_dvr_scan,
}


def compute_overlap_seconds(first, second):
    return sum(max(0, min(b, d) - max(a, c)) for a, b in merge_intervals(first) for c, d in merge_intervals(second))


def score_method(directory, method):
    """Score `method` on the case in `directory`. An animal is retained if 95% of its recorded time is dense."""
    truth = json.loads((directory / "truth.json").read_text())
    kept, stored, timelapse = METHODS[method](sorted(directory.glob("*.mp4")), truth)
    recorded = list(map(tuple, truth["recordings"]))
    visits = [[(animal["start"], animal["end"])] for animal in truth["animals"]]
    is_retained = [
        compute_overlap_seconds(visit, kept) >= 0.95 * compute_overlap_seconds(visit, recorded) for visit in visits
    ]
    animal_spans = [span for (span,) in visits]
    empty_seconds = compute_overlap_seconds(recorded, recorded) - compute_overlap_seconds(animal_spans, recorded)
    empty_kept_seconds = compute_overlap_seconds(kept, recorded) - compute_overlap_seconds(kept, animal_spans)
    animals = list(zip(truth["animals"], is_retained, strict=True))
    visible_count = sum(is_animal_visible(animal, timelapse) for animal, is_kept in animals if not is_kept)
    return Result(animals, empty_kept_seconds / max(empty_seconds, 1e-9), stored, visible_count)


def render_cases(arguments):
    photos = [cv2.imread(str(path)) for path in arguments.photo] or [
        next(Scene(size=(1280, 720), snow_particle_count=0).render_frames([0]))
    ]
    jobs = {
        (case.__name__, n): lambda directory, random, case=case, photo=photo: render_case(
            directory, case(random), photo, random
        )
        for case in CASES
        for n, photo in enumerate(photos)
    }
    for n in range(2 if arguments.empty else 0):
        jobs["grid_in_real_clips", n] = lambda directory, random: render_into_clips(directory, arguments.empty, random)
    for (name, n), job in jobs.items():
        directory = arguments.directory / name / str(n)
        if name in (arguments.case or [name]) and not (directory / "truth.json").exists():
            job(directory, np.random.default_rng([arguments.seed, n, *name.encode()]))


def format_summary(results):
    retained_flags = [kept for result in results for _, kept in result.animals]
    empty, stored = np.mean([(result.empty_kept, result.bytes_kept) for result in results], axis=0)
    visible_count = sum(result.visible_miss_count for result in results)
    return f"{sum(retained_flags)}/{len(retained_flags)}, {empty:.0%}, {stored:.0%}, {visible_count}"


def print_by_size(results):
    cells = defaultdict(list)
    for animal, kept in (pair for result in results for pair in result.animals):
        cells[animal["length"], abs(animal["contrast"])].append(kept)
    print("| length \\ contrast |", " | ".join(map(str, CONTRASTS)), "|")
    for length in LENGTHS:
        row = (cells[length, contrast] for contrast in CONTRASTS)
        print(f"| {length} |", " | ".join(f"{sum(cell)}/{len(cell)}" for cell in row), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--photo", type=Path, action="append", default=[])
    parser.add_argument("--empty", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--method", choices=METHODS, action="append")
    parser.add_argument("--case", action="append")
    parser.add_argument("--lost", action="store_true", help="list each animal that was lost")
    arguments = parser.parse_args()
    render_cases(arguments)
    methods = arguments.method or [name for name in METHODS if name != "dvr-scan" or shutil.which(name)]
    all_results = defaultdict(list)
    print("| animals kept, empty time kept, bytes kept, misses visible in the time-lapse |", " | ".join(methods), "|")
    for case in sorted(path for path in arguments.directory.iterdir() if path.name in (arguments.case or [path.name])):
        row = {method: [score_method(directory, method) for directory in sorted(case.iterdir())] for method in methods}
        print(f"| {case.name.replace('_', ' ')} |", " | ".join(map(format_summary, row.values())), "|", flush=True)
        for method, results in row.items():
            all_results[method] += results
            if case.name.startswith("grid"):
                print(method)
                print_by_size(results)
            elif arguments.lost:
                print(
                    *(f"{method} {animal}\n" for result in results for animal, kept in result.animals if not kept),
                    end="",
                )
    print("| all |", " | ".join(map(format_summary, all_results.values())), "|")


if __name__ == "__main__":
    main()
