"""The time of a `retention apply` that has nothing to do, as the archive grows.

    python bench/retention.py [--segments N]

One recording of an hour is really ingested, and its video is moved to a tier. The archive grows by copies of its rows
and tier references, at the pace that fills a year in the larger archive. Each day has one label that covers it. Each
figure is the median CPU time of several runs, after a first run that may read every row.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from copy import replace
from datetime import timedelta
from itertools import batched
from pathlib import Path

import numpy as np
from harness import format_load_average
from timeline import populate_archive

from seareel import Archive
from seareel.catalog.catalog import Catalog
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene, SyntheticAnimal

POLICIES = {
    "all moved": {"move_after_days": 1, "quota": "1PB", "reduce_empty": True, "delete_unlabelled": True},
    "all moved and labelled": {"reduce_after_days": 1, "delete_after_days": 1},
}


def copy_tier_references(location, template_segments):
    """Give every copied row the tier reference of its template row."""
    with closing(Catalog(location)) as catalog:
        store, references = catalog._store, []
        for row in (segment.row for segment in template_segments):
            cells = store.get("segments", row.key, ["property"])
            references += [(row, {name: cell}) for name, cell in cells.items() if name.startswith("property:tier.")]
        refs = [manifest.ref for manifest in catalog.recordings.iter_manifests("CAM")]
        for batch in batched(refs, 100, strict=False):
            rows = {replace(row, recording=ref).key: cells for ref in batch for row, cells in references}
            store.put_all("segments", rows)


def build_archive(directory, source, size, largest):
    with Archive(directory / "archive") as archive:
        archive.ingest(source)
        archive.retention.set_policy(move_to=directory / "tier", move_after_days=1)
        archive.retention.apply_policy()
        template_segments = list(archive.segments())
        populate_archive(archive.location, template_segments, size, largest)
        copy_tier_references(archive.location, template_segments)
        archive.review.refresh_rollups(rebuild=True)
        (stats,) = archive.stats()
        for day in range((stats.end - stats.start).days + 1):
            archive.labels.add("CAM", stats.start + timedelta(day), stats.start + timedelta(day + 1), name="cod")
        print(f"{stats.segments:,} segments, {len(list(archive.labels.list()))} labels", flush=True)
    return archive.location


def measure_library_call(location):
    started_at = time.process_time()
    with Archive(location) as archive:
        report = archive.retention.apply_policy()
    assert not (report.has_actions or report.problems), report
    return time.process_time() - started_at


def measure_command(location):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "seareel", "retention", "apply", "--yes", "--archive", location]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--segments", type=int, default=1_000_000, help="in the larger archive")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "CAM_20260101T000000Z.mp4")
        animals = [SyntheticAnimal(start, start + 6) for start in range(8, 3600, 72)]
        write_video(source, Scene(animals, (160, 90), snow_particle_count=0).render_frames(np.arange(7200) / 2), 2)
        sizes = 10_000, arguments.segments
        locations = [build_archive(Path(directory, str(size)), source, size, sizes[-1]) for size in sizes]
        for name, changes in POLICIES.items():
            for location in locations:
                with Archive(location) as archive:
                    archive.retention.set_policy(**changes)
            for measure, run_count in ((measure_library_call, 1), (measure_library_call, 15), (measure_command, 5)):
                times = [[measure(location) for location in locations] for _ in range(run_count)]
                small, large = (1000 * statistics.median(column) for column in zip(*times, strict=True))
                title = f"{name}, {measure.__name__.removeprefix('measure_')}{', first run' * (run_count == 1)}"
                print(f"{title:50} {small:9.1f} ms {large:9.1f} ms   x {large / small:.2f}", flush=True)
    print(format_load_average())


if __name__ == "__main__":
    main()
