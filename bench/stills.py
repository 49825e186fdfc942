"""Adding small stills to HDFS, and reading them at random, beside one HDFS file for each.

hadoop-conf/cluster run python bench/stills.py [--stills 100000] [--sample 2000] [--store hbase|embedded]
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from harness import HOST, PORT, create_temporary_archive, format_load_average, measure_seconds

from seareel import Archive
from seareel.catalog.stills.names import parse_still_name
from seareel.catalog.stills.packs import PackStore
from seareel.catalog.stills.rows import Still
from seareel.core import timestamps
from seareel.core.files.filesystems import open_filesystem

READS, THREADS = 2000, 64
_START_US, _INTERVAL_US = timestamps.parse_time_us("2026-01-01"), 300 * timestamps.US_PER_SECOND


def write_sample_images(directory: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """Write `count` distinct JPEGs, named five minutes apart, and return their paths."""
    paths = [
        directory / f"CAM_{timestamps.format_compact(_START_US + n * _INTERVAL_US)[:15]}Z.jpg" for n in range(count)
    ]
    directory.mkdir(exist_ok=True)
    for n, path in enumerate(paths):
        if not path.exists():
            coarse = np.random.default_rng(n).integers(0, 256, (6, 8, 3), np.uint8)
            cv2.imwrite(str(path), cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stills", type=int, default=100_000)
    parser.add_argument("--sample", type=int, default=2000, help="how many are also written one file each")
    parser.add_argument("--store", choices=["hbase", "embedded"], default="hbase", help="where the rows go")
    parser.add_argument("--pictures", type=Path, help="a directory that keeps the pictures between runs")
    arguments = parser.parse_args()
    url = f"hdfs://{HOST}:8020/tmp/bench{uuid.uuid4().hex[:8]}"
    hdfs, root = open_filesystem(url)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        paths = write_sample_images(arguments.pictures or scratch / "pictures", arguments.stills, (128, 96))
        for directory in ("each", "java"):
            hdfs.makedirs(f"{root}/{directory}")
        stack.callback(hdfs.rm, root, recursive=True)
        location = str(scratch / "archive")
        if arguments.store == "hbase":
            location = f"hbase://{HOST}:{PORT}/{stack.enter_context(create_temporary_archive(''))[0]}"
        archive = stack.enter_context(Archive(location))
        archive.stills.set_folder(f"{url}/packs")
        stack.callback(archive.orm.drop, Still)

        def put_file(path: Path) -> None:
            with hdfs.open(f"{root}/each/{path.name}", "wb") as file:
                file.write(path.read_bytes())

        def read_file(path: Path) -> bytes:
            with hdfs.open(f"{root}/each/{path.name}", "rb") as file:
                return bytes(file.read())

        def read_uncached(name: str) -> bytes:
            return PackStore(f"{url}/packs").read_image(parse_still_name(name))

        def put_concurrently() -> None:
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(put_file, sample))

        def hadoop_put(batch: list[Path]) -> float:
            return measure_seconds(subprocess.check_call, ["hadoop", "fs", "-put", "-d", "-f", *batch, f"{url}/java"])

        sample = random.Random(0).sample(paths, min(arguments.sample, len(paths)))
        small_sample, large_sample = sample[: len(sample) // 100], sample[: len(sample) // 4]
        seconds_by_method = {
            f"one at a time, from Python ({len(small_sample):,})": statistics.mean(
                measure_seconds(put_file, path) for path in small_sample
            ),
            # Subtract the JVM's start-up time.
            f"`hadoop fs -put` ({len(large_sample):,})": (hadoop_put(large_sample) - hadoop_put(large_sample[:1]))
            / (len(large_sample) - 1),
            f"{THREADS} at a time, from Python ({len(sample):,})": measure_seconds(put_concurrently) / len(sample),
        }
        command = [sys.executable, "-m", "seareel", "stills", "add", paths[0].parent, "--archive", location]
        packed_seconds = measure_seconds(subprocess.check_call, command) / len(paths)

        # Keys are hashes, so the first rows are a random sample.
        stills = list(islice(archive.orm.scan(Still, fields=()), READS))
        files = random.Random(2).choices(sample, k=len(stills))
        # Alternate the reads, so that both run under the same load.
        reads = [
            (measure_seconds(read_file, path), measure_seconds(archive.stills.read, still.name))
            for path, still in zip(files, stills, strict=True)
        ]
        assert all(archive.stills.read(still.name) == Path(still.source).read_bytes() for still in stills[:100])
        size = statistics.mean(path.stat().st_size for path in sample)
        print(
            f"{len(paths):,} JPEGs of {size:,.0f} bytes, rows in {arguments.store}, "
            f"{type(hdfs).__name__}, {format_load_average()}"
        )
        print(f"`stills add`: {packed_seconds * 1e3:.2f} ms a still, in {len(hdfs.find(f'{root}/packs'))} files")
        for method, seconds in seconds_by_method.items():
            print(f"a file each, {method}: {seconds * 1e3:.1f} ms, {seconds / packed_seconds:.1f} times as long")
        for summary in (statistics.median, statistics.mean):
            file_ms, pack_ms = (summary(column) * 1e3 for column in zip(*reads, strict=True))
            print(f"random read, {summary.__name__}: {pack_ms:.2f} ms from packs, {file_ms:.2f} ms from a file each")
        uncached_seconds = [measure_seconds(read_uncached, still.name) for still in stills[:200]]
        print(f"first read from a pack, median: {statistics.median(uncached_seconds) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
