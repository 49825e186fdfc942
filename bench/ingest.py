"""Times `seareel ingest` beside ffmpeg and DVR-Scan, as whole commands, in one run.

    python bench/ingest.py [DIRECTORY] [--only speed|formats|clips|memory]

Without a directory it draws its own footage. The peers are timed where they are on PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import psutil
from features_data import make_clip

from seareel import Archive
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene, SyntheticAnimal

RATE = 25
NAME = "BENCH_20260101T000000Z.mp4"
QUIET_STREAMS = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)


def measure_commands(*commands):
    """Run `commands` in sequence, and return the total wall-clock seconds."""
    start_time = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, **QUIET_STREAMS)
    return time.perf_counter() - start_time


def measure_peak_memory(command):
    """Run `command`, and return the highest total of the resident megabytes of its processes."""
    process, peak_bytes = psutil.Popen(command, **QUIET_STREAMS), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            members = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_bytes / 1e6


def measure_ingest(path, work_directory, *options, measure=measure_commands):
    archive = work_directory / "archive"
    result = measure(
        [sys.executable, "-m", "seareel", "ingest", path, "--archive", archive, "--timezone", "UTC", *options]
    )
    shutil.rmtree(archive)
    return result


def render_clip(path, seconds, size, seed=0):
    """Write a clip with an animal in view for one fifth of its duration, and return `path`."""
    path.parent.mkdir(exist_ok=True)
    visitors = [SyntheticAnimal(start, start + 6) for start in range(11, seconds, 30)]
    write_video(path, Scene(visitors, size, seed=seed).render_frames(np.arange(seconds * RATE) / RATE), RATE)
    return path


def copy_looped(source, targets, packets_per_file):
    """Write `packets_per_file` packets to each of `targets`, cycling through the packets of `source`."""
    with av.open(source) as original:
        stream = original.streams.video[0]
        packets = [(bytes(packet), packet.is_keyframe) for packet in original.demux(stream) if packet.size]
        for number, target in enumerate(targets):
            target.parent.mkdir(exist_ok=True)
            with av.open(target, "w") as output:
                copy = output.add_stream_from_template(stream)
                for index in range(packets_per_file):
                    data, is_keyframe = packets[(number * packets_per_file + index) % len(packets)]
                    packet = av.Packet(data)
                    packet.stream, packet.is_keyframe, packet.time_base = copy, is_keyframe, 1 / stream.average_rate
                    packet.pts, packet.dts, packet.duration = index, index, 1
                    output.mux(packet)


def benchmark_speed(directory, work_directory):
    if directory is None:
        directory = work_directory / "drawn"
        for seed in range(2):
            render_clip(directory / f"{seed}{NAME}", 150, (1280, 720), seed)
    files = [source.file.path for source in Archive(work_directory / "none").sources(directory, timezone="UTC").sources]
    for file in files:
        with open(file, "rb") as warmed:
            while warmed.read(1 << 24):
                pass
    times = {
        "seareel ingest": measure_ingest(directory, work_directory),
        "seareel ingest --look-every keyframe": measure_ingest(directory, work_directory, "--look-every", "keyframe"),
    }
    peers = {
        "ffmpeg -i FILE -f null -": lambda file: ["ffmpeg", "-i", file, "-f", "null", "-"],
        "dvr-scan -so -df 4 -fs 2": lambda file: ["dvr-scan", "-i", file, "-so", "-q", "-df", "4", "-fs", "2"],
        "dvr-scan -so": lambda file: ["dvr-scan", "-i", file, "-so", "-q"],
    }
    for name, seconds in times.items():
        print(f"{name:40} {seconds:7.1f} s  {seconds / times['seareel ingest']:5.2f} of seareel's time", flush=True)
    for name, command in peers.items():
        if not shutil.which(command("")[0]):
            print(f"{name:40} is not installed")
            continue
        seconds = measure_commands(*map(command, files))
        print(f"{name:40} {seconds:7.1f} s  seareel takes {times['seareel ingest'] / seconds:.2f} of it", flush=True)


def benchmark_formats(work_directory):
    """Time 4K HEVC and ProRes on a loop of 1 s with an animal and 4 s without."""
    x265 = {"preset": "ultrafast", "x265-params": f"keyint={RATE}:scenecut=0:bframes=0:open-gop=0:log-level=none"}
    for name, encoding in {
        "4K HEVC": {"size": (3840, 2160), "codec": "libx265", "options": x265},
        "1080p ProRes": {"size": (1920, 1080), "codec": "prores", "options": {}, "pix_fmt": "yuv422p10le"},
    }.items():
        source = make_clip(work_directory / "source.mov", 5, [SyntheticAnimal(2, 3)], rate=RATE, **encoding)
        copy_looped(source, [file := (work_directory / NAME).with_suffix(".mov")], 60 * RATE)
        ingest_seconds, ffmpeg_seconds = (
            measure_ingest(file, work_directory),
            measure_commands(["ffmpeg", "-i", file, "-f", "null", "-"]),
        )
        print(
            f"A minute of {name}: {ingest_seconds:.1f} s; ffmpeg {ffmpeg_seconds:.1f} s; "
            f"ratio {ingest_seconds / ffmpeg_seconds:.2f}",
            flush=True,
        )


def benchmark_short_clips(work_directory):
    source = render_clip(work_directory / "source.mp4", 60, (640, 360))
    names = [
        work_directory / "clips" / f"BENCH_20260101T{5 * n // 3600:02}{5 * n // 60 % 60:02}{5 * n % 60:02}Z.mp4"
        for n in range(1000)
    ]
    copy_looped(source, names, 5 * RATE)
    copy_looped(source, [work_directory / "long" / NAME], 5000 * RATE)
    clips_seconds, single_file_seconds = (
        measure_ingest(work_directory / name, work_directory) for name in ("clips", "long")
    )
    print(
        f"1,000 clips of 5 s at 360p {clips_seconds:.1f} s; one file of 5,000 s {single_file_seconds:.1f} s; "
        f"ratio {clips_seconds / single_file_seconds:.2f}",
        flush=True,
    )


def benchmark_memory(work_directory):
    source = render_clip(work_directory / "source.mp4", 30, (1920, 1080))
    for seconds in (60, 600):
        copy_looped(source, [work_directory / NAME], seconds * RATE)
        megabytes = measure_ingest(work_directory / NAME, work_directory, measure=measure_peak_memory)
        print(f"1080p, {seconds} s: at most {megabytes:.0f} MB resident", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--only", choices=["speed", "formats", "clips", "memory"])
    arguments = parser.parse_args()
    parts = {
        "speed": lambda work_directory: benchmark_speed(arguments.directory, work_directory),
        "formats": benchmark_formats,
        "clips": benchmark_short_clips,
        "memory": benchmark_memory,
    }
    for name, part in parts.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as work_directory:
                part(Path(work_directory))


if __name__ == "__main__":
    main()
