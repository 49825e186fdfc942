"""Measures `seareel watch`, as a whole command, on streams that it serves over loopback.

    python bench/live.py scenes DIRECTORY   what is kept of labelled footage played as streams, beside `ingest`
    python bench/live.py latency DIRECTORY  from an animal's first picture being sent to the webhook
    python bench/live.py sixteen DIRECTORY  sixteen streams in real time: the spool, and the processor
    python bench/live.py day                memory and open files over a day of small footage played fast

A directory has H.264 recordings. Beside each, NAME.truth.json lists its animals as {"events": [{"start":, "end":}]}.
"""

import argparse
import json
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av
import numpy as np
import psutil

from seareel import Archive
from seareel.core.timestamps import US_PER_SECOND
from seareel.video.camera_encoder import write_video
from seareel.video.synthetic_scene import Scene, SyntheticAnimal


class Player(threading.Thread):
    """Serves a recording once as MPEG-TS. `throttle(player)` blocks until the next packet is due."""

    def __init__(self, path, throttle=None, seconds=None, start_seconds=0.0):
        super().__init__(daemon=True)
        self._path, self._throttle, self._seconds, self._start_seconds = path, throttle, seconds, start_seconds
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.send_times, self.start_time, self.position_seconds = {}, None, 0.0
        self.start()

    def _iter_packets(self, source):
        """Yield packets from the keyframe at `start_seconds`, looping until `seconds` have been played."""
        stream = source.streams.video[0]
        for loop_index in count():
            source.seek(0 if loop_index else round(self._start_seconds / stream.time_base), stream=stream)
            for packet in (value for value in source.demux(stream) if value.size):
                packet.pts, packet.dts = (value + loop_index * stream.duration for value in (packet.pts, packet.dts))
                if self._seconds and packet.dts * stream.time_base >= self._start_seconds + self._seconds:
                    return
                yield packet
            if not self._seconds:
                return

    def run(self):
        connection, _ = self._listener.accept()
        self._listener.close()
        self.start_time, options = time.monotonic(), {"flush_packets": "1"}
        with (
            suppress(OSError),
            connection,
            connection.makefile("wb", 0) as socket_file,
            av.open(self._path) as source,
            av.open(socket_file, "w", format="mpegts", container_options=options) as output,
        ):
            stream = output.add_stream_from_template(source.streams.video[0])
            for packet in self._iter_packets(source):
                self.position_seconds = float(packet.dts * packet.time_base) - self._start_seconds
                if self._throttle:
                    self._throttle(self)
                if self._throttle is throttle_to_real_time:
                    self.send_times[float(packet.pts * packet.time_base)] = time.monotonic()
                packet.stream = stream
                output.mux(packet)


def throttle_to_real_time(player):
    time.sleep(max(0, player.start_time + player.position_seconds - time.monotonic()))


@contextmanager
def run_watcher(work_directory, players, *options):
    cameras = [word for name in players for word in ("--camera", name)]
    command = [sys.executable, "-m", "seareel", "watch", *(player.url for player in players.values()), *cameras]
    with (work_directory / "log").open("w") as log:
        process = psutil.Popen(
            [*command, "--archive", work_directory / "live", "--listen", "off", *options], stderr=log
        )
    try:
        yield process
        time.sleep(1)
        process.send_signal(signal.SIGTERM)
        if process.wait():
            sys.exit((work_directory / "log").read_text())
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def read_ground_truth(directory):
    truths = {path: path.with_suffix(".truth.json") for path in sorted(directory.glob("*.mp4"))}
    return {path: json.loads(truth.read_text())["events"] for path, truth in truths.items() if truth.exists()}


def compute_overlap_seconds(spans, start, end):
    return sum(max(0, min(end, b) - max(start, a)) for a, b in spans)


def list_dense_spans(archive, camera):
    segments = list(archive.segments(camera))
    times = ((segment.row.start_us - segments[0].row.start_us, segment) for segment in segments if segment.row.dense)
    return [(start_us / US_PER_SECOND, start_us / US_PER_SECOND + segment.seconds) for start_us, segment in times]


def benchmark_recall(directory, work_directory):
    truths = read_ground_truth(directory)
    names = {path: path.name.partition("_")[0] for path in truths}
    players = {names[path]: Player(path) for path in truths}
    with run_watcher(work_directory, players, "--grace-days", "0"):
        for player in players.values():
            player.join()
    with Archive(work_directory / "live") as live, Archive(work_directory / "files") as files:
        files.ingest(list(truths))
        for title, archive in (("ingest", files), ("watch", live)):
            total_detected = seconds = 0
            for path, events in truths.items():
                spans = list_dense_spans(archive, names[path])
                detected_count = sum(
                    compute_overlap_seconds(spans, e["start"], e["end"]) >= 0.95 * (e["end"] - e["start"])
                    for e in events
                )
                print(
                    f"  {names[path]}: {detected_count} of {len(events)} animals "
                    f"in {compute_overlap_seconds(spans, 0, 1e9):.0f} s"
                )
                total_detected, seconds = (
                    total_detected + detected_count,
                    seconds + compute_overlap_seconds(spans, 0, 1e9),
                )
            print(
                f"{title}: {total_detected} of {sum(map(len, truths.values()))} animals, in {seconds:.0f} dense seconds"
            )


def benchmark_latency(directory, work_directory, seconds):
    truths, calls = read_ground_truth(directory), []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append((body["cue"], time.monotonic()))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    players = {path.stem.partition("_")[0]: Player(path, throttle_to_real_time, seconds) for path in truths}
    cue = '[[cue]]\nname = "{0}"\noutput-interval = 1\npattern = [{{camera = "{0}", motion = true}}]\n'
    cue += f'action = [{{{{webhook = "http://127.0.0.1:{server.server_port}/"}}}}]\n'
    (work_directory / "cues.toml").write_text("".join(cue.format(name) for name in players))
    with run_watcher(work_directory, players, "--cues", work_directory / "cues.toml"):
        for player in players.values():
            player.join()
    delays, false_positive_count = [], 0
    for (name, player), events in zip(players.items(), truths.values(), strict=True):
        firing_times = [wall_time for cue, wall_time in calls if cue == name]
        for event in (candidate for candidate in events if candidate["start"] + 2 < seconds):
            first = min(
                wall_time for media_time, wall_time in player.send_times.items() if media_time >= event["start"]
            )
            event_firings = [
                wall_time
                for wall_time in firing_times
                if first <= wall_time <= first + event["end"] - event["start"] + 2
            ]
            delays.append(event_firings[0] - first if event_firings else np.inf)
            firing_times = [wall_time for wall_time in firing_times if wall_time not in event_firings]
            print(f"  {name} {event.get('kind', 'animal')} at {event['start']} s: {delays[-1]:.2f} s")
        false_positive_count += len(firing_times)
    median, p95 = np.percentile(delays, [50, 95], method="inverted_cdf")
    print(f"{len(delays)} animals: median {median:.2f} s, 95th percentile {p95:.2f} s, longest {max(delays):.2f} s")
    print(f"{false_positive_count} firings with no animal in view")


def count_waiting_recordings(work_directory):
    return len(list((work_directory / "live" / "spool").glob("*/*.spool")))


def benchmark_sixteen_streams(directory, work_directory, seconds):
    paths = list(read_ground_truth(directory))
    players = {f"CAM{n}": Player(paths[n % len(paths)], throttle_to_real_time, seconds, 12 * n) for n in range(16)}
    with run_watcher(work_directory, players) as process:
        start_time = time.monotonic()
        for minute in range(1, int(seconds // 60) + 1):
            counts = []
            while time.monotonic() < start_time + 60 * minute:
                counts.append(count_waiting_recordings(work_directory))
                time.sleep(1)
            cpu_seconds = [round(sum(entry.cpu_times()[:4])) for entry in (process, *process.children())]
            print(f"minute {minute}: {min(counts)} to {max(counts)} recordings wait; CPU seconds {cpu_seconds}")
        for player in players.values():
            player.join()
        max_lag_seconds = max(
            max(
                sent - player.start_time - media_time + min(player.send_times)
                for media_time, sent in player.send_times.items()
            )
            for player in players.values()
        )
    with Archive(work_directory / "live") as archive:
        stats = archive.stats()
    recorded, gap_seconds = (
        sum(entry.usable_seconds for entry in stats),
        sum(entry.unrecorded_seconds for entry in stats),
    )
    print(f"archived {recorded:.1f} s of {16 * seconds} s, with {gap_seconds:.1f} s of gaps")
    print(f"no packet was sent more than {max_lag_seconds:.2f} s late")


def benchmark_long_run(work_directory, hours):
    clip, rate = work_directory / "small.mp4", 1
    write_video(clip, Scene([SyntheticAnimal(100, 110)], (96, 54), 2).render_frames(np.arange(300 * rate) / rate), rate)

    def throttle_to_archiver(player):
        while player.position_seconds % 60 == 0 and count_waiting_recordings(work_directory) > 2:
            time.sleep(0.02)

    player = Player(clip, throttle_to_archiver, hours * 3600)
    cue = (
        'interval = 2\n[[cue]]\nname = "fish"\npattern = [{camera = "CAM", motion = true}]\naction = [{run = ["true"]}]'
    )
    (work_directory / "cues.toml").write_text(cue)
    with run_watcher(
        work_directory,
        {"CAM": player},
        "--cues",
        work_directory / "cues.toml",
        "--grace-days",
        "0.0001",
        "--stall-seconds",
        "600",
        "--recording-seconds",
        "300",
    ) as process:
        for hour in range(1, hours + 1):
            samples = []
            while player.position_seconds < hour * 3600 - 1 and player.is_alive():
                time.sleep(0.5)
                with suppress(psutil.Error):
                    if len(processes := [process, *process.children()]) == 2:
                        samples.append(
                            [
                                (entry.memory_info().rss / 1e6, entry.num_fds(), entry.num_threads())
                                for entry in processes
                            ]
                        )
            watcher, archiver = (
                "{:.0f} MB, {:.0f} files, {:.0f} threads".format(*entry) for entry in np.median(samples, axis=0)
            )
            print(f"hour {hour}: watcher {watcher}; drain {archiver}", flush=True)
    with Archive(work_directory / "live") as archive:
        (stats,) = archive.stats()
        firings = sum(1 for _ in archive.live.firings())
    print(f"archived {stats.usable_seconds / 3600:.2f} h in {stats.recordings} recordings")
    print(f"{stats.events} events, and {firings} firings")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["scenes", "latency", "sixteen", "day"])
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--seconds", type=int, default=300, help="of each stream, for latency and sixteen")
    parser.add_argument("--hours", type=int, default=24)
    arguments = parser.parse_args()
    if (arguments.part == "day") == bool(arguments.directory):
        parser.error("every part but `day` takes a directory")
    with tempfile.TemporaryDirectory() as name:
        if arguments.part == "day":
            benchmark_long_run(Path(name), arguments.hours)
        elif arguments.part == "scenes":
            benchmark_recall(arguments.directory, Path(name))
        else:
            {"latency": benchmark_latency, "sixteen": benchmark_sixteen_streams}[arguments.part](
                arguments.directory, Path(name), arguments.seconds
            )


if __name__ == "__main__":
    main()
