"""The time, CPU time, round trips and memory of `verify` and `copy` on HBase, per segment.

    python bench/verify_copy.py [--segments N] [--baseline DIRECTORY]

One short and one long recording are really ingested, and copied to other times with their video, features and tracks.
Each measurement runs in a new process, after its imports. `--baseline` also measures the package in DIRECTORY.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from copy import replace
from itertools import batched, count
from pathlib import Path

import numpy as np
from harness import HOST, PORT, create_temporary_archive, format_load_average
from thriftpy2.thrift import TClient

from seareel import Archive
from seareel.catalog.records import VersionReservation
from seareel.catalog.tracks.transfer import LineageRows
from seareel.catalog.version_writer import SegmentSource, VersionWriter
from seareel.core.timestamps import US_PER_SECOND
from seareel.maintenance.tracks import copy_tracks
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene, SyntheticAnimal
lazy from seareel.core.coalescing import map_coalesced

SECONDS_BY_WORKLOAD = {"short": 40, "long": 1800}
FRAME_RATE = 2


def fill_archive(location, work_directory, seconds, segment_count):
    """Store about `segment_count` segments in recordings of `seconds`, and return the segments and their bytes."""
    source = work_directory / "CAM_20260101T000000Z.mp4"
    animals = [SyntheticAnimal(start, start + 6) for start in range(32, seconds, 36)]
    scene = Scene(animals, (160, 90), snow_particle_count=0)
    write_video(source, scene.render_frames(np.arange(seconds * FRAME_RATE) / FRAME_RATE), FRAME_RATE)
    with Archive(work_directory / f"template-{seconds}") as template, Archive(location) as archive:
        template.ingest(source)
        segments, template_catalog = list(template.segments()), template._open_catalog()
        original, catalog = segments[0].recording, archive._open_catalog().open_coalescing_view()
        writer = VersionWriter(catalog)
        writer.copy_models(original, template_catalog, "CAM")

        def add_recording(index):
            start_us = original.ref.start_us + index * seconds * US_PER_SECOND
            ref = replace(original.ref, start_us=start_us, id=f"{index:016x}")
            recording = replace(original.with_ref(ref).with_lineage(ref.id), digest=ref.id)
            reservation = VersionReservation(1, "", (), ())
            writer.reserve_version(catalog.recordings.read_manifest(ref), reservation, recording.duration_us)
            for segment in segments:
                writer.copy_segment(replace(segment.row, recording=ref), SegmentSource(template_catalog, segment.row))
            original_tracks = LineageRows(template_catalog.tracks, original)
            copy_tracks(original_tracks, LineageRows(catalog.tracks, recording), mirror=False)
            writer.commit_version(recording)

        recording_count = max(1, segment_count // len(segments))
        for indexes in batched(range(recording_count), 256, strict=False):
            map_coalesced(add_recording, indexes)
        archive._refresh_derived_data(None, index_tracks=False)
    return recording_count, recording_count * len(segments), recording_count * sum(item.bytes for item in segments)


def run_operation(source, target):
    """Verify `source` if there is no `target`, and otherwise copy it."""
    with Archive(source) as archive:
        if not target:
            assert all(finding.ok for finding in archive.verify())
            return
        with Archive(target) as backup:
            assert not archive.copy(backup).problems


def print_measurement(warm_up_source, source, target):
    """Print the cost of `run_operation`. Running it on a small archive first completes the imports."""
    with tempfile.TemporaryDirectory() as directory:
        run_operation(warm_up_source, target and directory)
    round_trips, send_request = count(), TClient._req

    def count_and_send(*arguments, **options):
        next(round_trips)
        return send_request(*arguments, **options)

    TClient._req = count_and_send
    start_seconds, start_cpu_seconds = time.perf_counter(), time.process_time()
    run_operation(source, target)
    seconds, cpu_seconds = time.perf_counter() - start_seconds, time.process_time() - start_cpu_seconds
    # `ru_maxrss` would include the peak of the parent process.
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps([seconds, cpu_seconds, next(round_trips), peak_kib]))


def compare_trees(operation, targets, locations, segment_count):
    """Print a line for each tree. `targets` has the target of each, by its package directory or "" for this one."""
    for tree, target in targets.items():
        command = [sys.executable, __file__, "--measure", *locations, target]
        output = subprocess.run(command, env=os.environ | {"PYTHONPATH": tree}, stdout=subprocess.PIPE, check=True)
        seconds, cpu_seconds, round_trips, peak_kib = json.loads(output.stdout)
        print(
            f"  {operation:<14} {'baseline' if tree else 'this tree':<9} {seconds / segment_count * 1000:6.2f} ms, "
            f"CPU {cpu_seconds / segment_count * 1000:5.2f} ms, {round_trips / segment_count:6.2f} round trips; "
            f"{peak_kib // 1024} MiB",
            flush=True,
        )


def create_location(stack):
    name, store = stack.enter_context(create_temporary_archive(""))
    # Creating a table takes a second or so, once in an archive's life.
    store.put("tracks", b"unused", {"property:unused": b"1"})
    store.delete("tracks", b"unused")
    return f"hbase://{HOST}:{PORT}/{name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--segments", type=int, default=2000)
    parser.add_argument("--baseline", metavar="DIRECTORY")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return print_measurement(*arguments.measure)
    trees = [*filter(None, [arguments.baseline]), ""]
    for workload, seconds in SECONDS_BY_WORKLOAD.items():
        with ExitStack() as stack:
            work_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            os.environ["SEAREEL_INDEX_CACHE"] = str(work_directory / "indexes")
            source = create_location(stack)
            recording_count, segment_count, byte_count = fill_archive(
                source, work_directory, seconds, arguments.segments
            )
            print(
                f"{workload}: {recording_count:,} recordings, {segment_count:,} segments of "
                f"{byte_count / segment_count / 1000:.0f} kB; per segment:"
            )
            locations = str(work_directory / f"template-{seconds}"), source
            targets = {tree: create_location(stack) for tree in trees}
            compare_trees("verify", dict.fromkeys(trees, ""), locations, segment_count)
            compare_trees("first copy", targets, locations, segment_count)
            compare_trees("unchanged copy", targets, locations, segment_count)
    return print(format_load_average())


if __name__ == "__main__":
    main()
