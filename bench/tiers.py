"""The throughput of moving video to a tier, beside a plain copy of the same bytes to the same location.

The plain copy puts files of one object's size with fsspec, and on a directory flushes each to disk. The checked copy
also reads each file back from the device and compares it, which is the least that a safe move can do. The move's time
includes reading from SQLite, deleting there, and returning the space.

`--link-mbit` puts a full-duplex link of that speed between this process and the S3 server at AWS_ENDPOINT_URL.
"""

import argparse
import os
import socket
import statistics
import tempfile
import threading
import time
import uuid
import zlib
from collections import defaultdict
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from harness import format_load_average, make_incompressible_bytes

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Payload, RecordingRef, SegmentRow
from seareel.catalog.tiers.directory import OBJECT_BYTES
from seareel.core.files.filesystems import is_local_path, open_filesystem
from seareel.video.packets import Packet
from seareel.video.payload import PayloadWriter

SEGMENT_US = 10_000_000


def write_segments(catalog: Catalog, segment_count: int, segment_bytes: int) -> list[SegmentRow]:
    chunks: list[bytes] = []
    writer = PayloadWriter((), lambda _, chunk: chunks.append(chunk))
    writer.add_packet(Packet(0, 0, 0, 0, 0, make_incompressible_bytes(segment_bytes)))
    writer.flush()
    payload, ref = Payload(writer.chunk_count, writer.total_bytes, writer.crc), RecordingRef("CAM", 0, "0")
    rows = [
        SegmentRow(ref, 1, index * SEGMENT_US, SEGMENT_US, True, "", 0, "", "", 0, (0, 0), 0, {"video": payload})
        for index in range(segment_count)
    ]
    for row in rows:
        for index, chunk in enumerate(chunks):
            catalog.segments.put_chunk(row, "video", index, chunk)
        catalog.segments.put_row(row)
    catalog.reclaim_space()
    return rows


def copy_files(source: Path, file_count: int, location: str, *, is_checked: bool) -> None:
    filesystem, directory = open_filesystem(location)
    filesystem.makedirs(directory, exist_ok=True)
    for path in (f"{directory}/{index}" for index in range(file_count)):
        filesystem.put_file(str(source), path)
        if is_local_path(location):
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if is_checked:
            assert zlib.crc32(filesystem.cat_file(path)) == zlib.crc32(source.read_bytes())


def measure_location(location: str, file_count: int, segment_bytes: int, repeats: int) -> None:
    total_bytes, timings = file_count * OBJECT_BYTES, defaultdict(list)
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as directory, closing(Catalog(f"{directory}/a", create=True)) as catalog:
            (source := Path(directory, "source")).write_bytes(make_incompressible_bytes(OBJECT_BYTES))
            rows = write_segments(catalog, total_bytes // segment_bytes, segment_bytes)
            filesystem, path = open_filesystem(target := f"{location}/bench-{uuid.uuid4().hex[:8]}")
            catalog.tiers.register_tier(f"{target}/tier")
            os.sync()
            for name, operation in {
                "plain copy": partial(copy_files, source, file_count, f"{target}/plain", is_checked=False),
                "checked copy": partial(copy_files, source, file_count, f"{target}/checked", is_checked=True),
                "move": partial(catalog.tiers.move_segments, rows, f"{target}/tier"),
            }.items():
                wall_start, cpu_start = time.perf_counter(), time.process_time()
                operation()
                timings[name].append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
            assert len(catalog.tiers.locate_video(rows)) == len(rows)
            filesystem.rm(path, recursive=True)
    medians = {
        name: [statistics.median(column) for column in zip(*runs, strict=True)] for name, runs in timings.items()
    }
    for name, (wall_seconds, cpu_seconds) in medians.items():
        print(
            f"{location}  {name:12}  {total_bytes / wall_seconds / 1e6:5.0f} MB/s  "
            f"{medians['plain copy'][0] / wall_seconds:4.0%} of the plain copy  "
            f"{cpu_seconds / total_bytes * 1e9:4.1f} s of CPU per GB"
        )


def start_limited_link(endpoint: str, bytes_per_second: float) -> str:
    """Forward loopback connections to `endpoint` at a limited total rate in each direction, and return their URL."""
    target, listener = urlsplit(endpoint), socket.create_server(("127.0.0.1", 0))
    lock, free_times = threading.Lock(), [0.0, 0.0]

    def forward_data(source: socket.socket, destination: socket.socket, direction: int) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 18):
                with lock:
                    # The link buffers 50 ms, so that a late wake-up of this thread does not lower its rate.
                    start_time = max(free_times[direction], time.monotonic() - 0.05)
                    free_times[direction] = end_time = start_time + len(data) / bytes_per_second
                time.sleep(max(0, end_time - time.monotonic()))
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    def accept_connections() -> None:
        while True:
            client, server = listener.accept()[0], socket.create_connection((target.hostname, target.port))
            for arguments in ((client, server, 0), (server, client, 1)):
                threading.Thread(target=forward_data, args=arguments, daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locations", nargs="+", help="directories, hdfs:// or s3:// URLs")
    parser.add_argument("--objects", type=int, default=8)
    parser.add_argument("--segment-bytes", type=int, default=4_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--link-mbit", type=float)
    arguments = parser.parse_args()
    if arguments.link_mbit:
        os.environ["AWS_ENDPOINT_URL"] = start_limited_link(os.environ["AWS_ENDPOINT_URL"], arguments.link_mbit * 125e3)
    for location in arguments.locations:
        measure_location(location, arguments.objects, arguments.segment_bytes, arguments.repeats)
    print(format_load_average())


if __name__ == "__main__":
    main()
