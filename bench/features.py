"""Times every feature but ingest, through the library, the command and HTTP. docs/performance.md has the results.

    python bench/features.py DIRECTORY [--hbase NAME] [--days 1 10] [--only REGEX] [--interfaces library command http]

The footage and archives stay in DIRECTORY, or in the one-machine cluster's HBase, so that a second run only measures.
"""

import argparse
import compileall
import itertools
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import httpx
from features_data import (
    FORMATS,
    HOUR_US,
    START_US,
    add_hours,
    build_template_archive,
    populate_archive,
    write_input_files,
)
from harness import HOST, PORT, format_load_average, measure_seconds, run_server

import seareel
from seareel import Archive, Archived
from seareel.core import timestamps
from seareel.playback.streaming.fragments import CODECS

INTERFACES = ("library", "command", "http")
# (name, library call, command, HTTP request). `a` is the archive and `x` is the result of `make_inputs`.
_HOUR, _WEB_HOUR = "--camera CAM --from {start} --to {end}", "camera=CAM&start={start}&end={end}"
# fmt: off
READ_OPERATIONS = [
    ("start-up", lambda a, x: Archive(a.location).cameras(), "--version", "cameras"),
    ("an hour's segments", lambda a, x: a.segments(*x.hour), f"segments {_HOUR}", None),
    ("an hour's events", lambda a, x: a.review.events(*x.hour), f"events {_HOUR}", f"events?{_WEB_HOUR}"),
    ("stats", lambda a, x: a.stats(), "stats", "overview"),
    ("a month's timeline", lambda a, x: a.review.timeline("CAM", "2026-01-01", "2026-02-01"), None,
     "timeline?camera=CAM&start=2026-01-01&end=2026-02-01"),
    ("activity", lambda a, x: a.review.activity("CAM"), "activity --camera CAM", "activity?camera=CAM"),
    ("audit", lambda a, x: a.review.audit(), "audit", "audit"),
    ("close calls", lambda a, x: a.review.close_calls(), None, "close-calls"),
    ("search: colour", lambda a, x: a.search(colour="red"), "search --colour red", "search?colour=red"),
    ("search: region, position", lambda a, x: a.search(region=(0, 0, 1, 0.3), near=(48, -126, 5)),
     "search --region 0,0,1,0.3 --near 48,-126,5",
     "search?region=0&region=0&region=1&region=0.3&near=48&near=-126&near=5"),
    ("search: a common note", lambda a, x: a.search(note="octpus"), "search --note octpus", "search?note=octpus"),
    ("search: by appearance", lambda a, x: a.search(like=Archived(x.key), by="looks"), "search --like {key} --by looks",
     "search?like={key}&by=looks"),
    ("search: known text", lambda a, x: a.search(text="fish"), "search --text fish", "search?text=fish"),
    ("search: new text", lambda a, x: a.search(text=f"crab {x.new}"), "search --text 'crab {new}'",
     "search?text=crab {new}"),
    ("search: an image's meaning", lambda a, x: a.search(like=x.crop), "search --like {crop}", None),
    ("an hour's labels", lambda a, x: a.labels.list(*x.hour), f"labels list {_HOUR}", f"labels?{_WEB_HOUR}"),
    ("add a label", lambda a, x: a.labels.add("CAM", x.event, note=x.new),
     "labels add --camera CAM --at {event} --note {new}", "POST labels?camera=CAM&start={event}&note={new}"),
    ("get a still", lambda a, x: a.stills.read(x.still), "stills get {still} -o {out}.jpg", "still?name={still}"),
    ("search stills: by appearance", lambda a, x: a.search_stills(like=Archived(x.still), by="looks"),
     "stills search --like {still} --by looks", "stills/search?like={still}&by=looks"),
    ("play an event", lambda a, x: a.streams.fragment("CAM", x.event), None, "fragment?camera=CAM&time={event}"),
    ("fast mode at 1,000 times", lambda a, x: a.streams.fragment("CAM", x.start, mode="fast", speed=1000), None,
     "fragment?camera=CAM&time={start}&mode=fast&speed=1000"),
    ("thumbnail", lambda a, x: a.streams.get_thumbnail("CAM", x.event), None, "thumbnail?camera=CAM&time={event}"),
    ("an hour's frames", lambda a, x: a.frames(*x.hour), f"frames {_HOUR} -o {{out}}", None),
    ("export an hour's events", lambda a, x: a.export("CAM", f"{x.out}.mp4", x.start, x.end, dense_only=True),
     f"export {_HOUR} --dense-only -o {{out}}.mp4", f"POST exports?kind=clip&{_WEB_HOUR}"),
    ("export an hour", lambda a, x: a.export("CAM", f"{x.out}.mp4", x.start, x.end),
     f"export {_HOUR} -o {{out}}.mp4", f"POST exports?kind=clip&dense_only=0&{_WEB_HOUR}"),
    ("an hour for VIAME", lambda a, x: a.exchange.viame(x.out, *x.hour), f"export-viame {_HOUR} -o {{out}}",
     f"POST exports?kind=viame&{_WEB_HOUR}"),
    ("all events as CSV", lambda a, x: a.exchange.events(f"{x.out}.csv"), "export-events -o {out}.csv",
     "POST exports?kind=events"),
    ("all counts as CSV", lambda a, x: a.exchange.counts(f"{x.out}.csv"), "export-counts -o {out}.csv",
     "POST exports?kind=counts"),
    ("an hour's tracks", lambda a, x: a.tracks.list(*x.hour), f"tracks {_HOUR}", f"tracks?{_WEB_HOUR}"),
    ("a track's crop", lambda a, x: a.tracks.save_crop(x.track, f"{x.out}.jpg"), "tracks crop {track} -o {out}.jpg",
     "track/crop?track={track}"),
    ("name a track", lambda a, x: a.tracks.label(x.track, name="crab"), "labels add --track {track} --name crab",
     "POST track-review/name?tracks[]={track}&name=crab&author=bench"),
    ("tracks to check", lambda a, x: a.track_review.read_page("CAM"), None, "track-review?camera=CAM"),
    ("a random sample of tracks", lambda a, x: a.counts.draw_sample("CAM"), "sample --camera CAM", None),
    ("an hour's automatic counts", lambda a, x: a.counts.estimate(*x.hour), f"counts {_HOUR}", f"counts?{_WEB_HOUR}"),
    ("animals by day", lambda a, x: a.review.animals("CAM"), "activity --camera CAM --animals",
     "calendar?camera=CAM&first_day=2026-01-01&last_day=2026-01-31"),
    ("an hour for COCO", lambda a, x: a.exchange.coco(x.out, *x.hour), f"export-coco {_HOUR} -o {{out}}",
     f"POST exports?kind=coco&{_WEB_HOUR}"),
    ("an hour for iFDO", lambda a, x: a.exchange.ifdo(x.out, *x.hour, header=x.ifdo),
     f"export-ifdo {_HOUR} --header {{ifdo}} -o {{out}}", None),
    ("an hour for Camtrap DP", lambda a, x: a.exchange.camtrap(x.out, *x.hour, metadata=x.dataset),
     f"export-camtrap {_HOUR} --metadata {{dataset}} -o {{out}}", None),
    ("import a day's readings", lambda a, x: a.sensors.import_csv(x.readings, sensor=x.new),
     "sensors import {readings} --sensor {new}", None),
    ("import an hour's detections",
     lambda a, x: a.detections.import_files(x.detections, name=f"d{x.new}", camera="CAM", start=x.start, fps=2),
     "detections import {detections} --name d{new} --camera CAM --start {start} --fps 2", None),
    ("storage", lambda a, x: a.retention.measure_storage(), "retention show", "storage"),
    ("sensitivity", lambda a, x: a.measure_sensitivity("CAM"), "camera sensitivity CAM --picture {out}.png",
     "sensitivity?camera=CAM"),
    ("all: automatic counts", lambda a, x: a.counts.estimate("CAM"), "counts --camera CAM", None),
    ("all: tracks as a table", lambda a, x: a.tables.write(a.tables.tracks(), f"{x.out}.csv"),
     "export-table tracks -o {out}.csv", "POST exports?kind=tracks"),
    ("all: tracks with readings", lambda a, x: a.tables.tracks(sensors=True),
     "export-table tracks --camera-sensors -o {out}.parquet", None),
    ("all: Darwin Core", lambda a, x: a.exchange.darwin_core(f"{x.out}.zip", "CAM", metadata=x.dataset),
     "export-dwc --camera CAM --metadata {dataset} -o {out}.zip", None),
]
# Each interface runs the first four operations on its own hour of the TRIAL camera.
_TRIAL = "--camera TRIAL --from {trial} --to {trial_end}"
MAINTENANCE_OPERATIONS = [
    ("shrink an hour", lambda a, x: a.shrink("TRIAL", x.trial, x.trial_end), f"shrink {_TRIAL}", None),
    ("track an hour again", lambda a, x: a.fill_tracks("TRIAL", x.trial, x.trial_end, again=True),
     f"tracks fill {_TRIAL} --again", None),
    ("retime an hour", lambda a, x: a.retime("TRIAL", timedelta(seconds=1), x.trial, x.trial_end),
     f"retime {_TRIAL} --by 1", None),
    ("delete an hour", lambda a, x: a.delete("TRIAL", x.trial, x.trial_end), f"delete {_TRIAL} --yes", None),
    ("all: classify again", lambda a, x: a.classifier.classify("CAM"), "classify --camera CAM", None),
    ("all: segments", lambda a, x: a.segments(), "segments --json", None),
    ("all: verify", lambda a, x: assert_findings_ok(a.verify()), None, None),
    ("all: a first copy", lambda a, x: a.copy(x.spare), None, None),
    ("all: a copy with nothing new", lambda a, x: a.copy(x.spare), None, None),
    ("all: reindex", lambda a, x: a.reindex(), None, None),
]
# fmt: on


def assert_findings_ok(findings):
    assert all(finding.ok for finding in findings)


def make_format_operations(camera):
    """Return the playback and export operations for `camera`, a key of `FORMATS`."""

    def make_export_operation(name, dense_only):
        command = f"export --camera {camera} {'--dense-only' * dense_only} -o {{out}}.mov"
        return (
            name,
            lambda target, inputs: target.export(camera, f"{inputs.out}.mov", dense_only=dense_only),
            command,
            None,
        )

    def make_stream_operation(name, method, timestamp, **options):
        query = "".join(f"&{key}={','.join(value)}" for key, value in options.items())

        # Open a new Archive, so that its caches are empty.
        def run_in_library(target, inputs):
            call = getattr(Archive(target.location).streams, method if method == "fragment" else f"get_{method}")
            return call(camera, timestamp, **options)

        return name, run_in_library, None, f"{method}?camera={camera}&time={timestamp}{query}"

    start, later = timestamps.format_iso(START_US), timestamps.format_iso(START_US + 1_900_000)
    features = [
        make_stream_operation("play, where only H.264 plays", "fragment", start),
        *(
            [make_stream_operation("play, where HEVC plays", "fragment", start, plays=CODECS)]
            if "HEVC" in camera
            else []
        ),
        make_stream_operation("thumbnail", "thumbnail", later),
        make_stream_operation("full frame", "frame", later),
        make_export_operation("export the event", True),
        make_export_operation("export all", False),
    ]
    return [(f"{camera}: {name}", *interfaces) for name, *interfaces in features]


class BenchmarkTarget:
    """An archive under test. The `run_` methods are looked up by interface name."""

    def __init__(self, stack, location, hour, days, interfaces):
        self.archive = archive = stack.enter_context(Archive(location))
        if not (built_marker := hour.with_name(location.rpartition("/")[2] + ".built")).exists():
            populate_archive(archive, hour, days, hour.parent)
            built_marker.touch()
        self._hour, self._days, self._call_numbers = hour, days, itertools.count()
        self._output_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=hour.parent)))
        self._fixed_inputs = {
            "key": archive.search(camera="CAM", limit=1)[0].segment.key,
            "still": archive.stills.list(limit=1)[0].name,
            "crop": hour.with_name("crop.jpg"),
            **write_input_files(hour.parent),
            "spare": stack.enter_context(Archive(self._output_directory / "spare")),
        }
        self._trials = {}
        if "http" in interfaces:
            url = stack.enter_context(run_server(location))[0]
            self._http = stack.enter_context(httpx.Client(base_url=f"{url}api/", trust_env=False, timeout=600))

    def make_inputs(self, name, interface):
        """Return the inputs of one call. Each call uses a different hour, to avoid cache hits."""
        call_number, hours = next(self._call_numbers), 24 * self._days
        start_us = START_US + (hours // 2 + call_number) % hours * HOUR_US
        if name.startswith("shrink"):
            self._trials[interface] = number = 2 + max(self._list_trial_hours())
            add_hours(self.archive.location, self._hour, "TRIAL", [number])
        trial_us = START_US + self._trials.get(interface, 0) * HOUR_US
        times = {"start": start_us, "end": start_us + HOUR_US, "event": start_us + 104 * timestamps.US_PER_SECOND}
        times |= {"trial": trial_us, "trial_end": trial_us + HOUR_US + timestamps.US_PER_SECOND}
        inputs = SimpleNamespace(**{key: timestamps.format_iso(us) for key, us in times.items()}, **self._fixed_inputs)
        inputs.hour, inputs.new, inputs.out = (
            ("CAM", inputs.start, inputs.end),
            str(time.time_ns()),
            self._output_directory / str(call_number),
        )
        inputs.track = next(iter(self.archive.tracks.list(*inputs.hour))).id
        return inputs

    def _list_trial_hours(self):
        manifests = self.archive._open_catalog().recordings.iter_manifests("TRIAL")
        return [(manifest.ref.start_us - START_US) // HOUR_US for manifest in manifests]

    def run_library(self, call, inputs):
        if isinstance(result := call(self.archive, inputs), Iterator):
            for _ in result:
                pass

    def run_command(self, command_line, inputs):
        command_line = [word.format_map(vars(inputs)) for word in shlex.split(command_line)]
        archive_option = [] if command_line == ["--version"] else ["--archive", self.archive.location]
        subprocess.run(
            [sys.executable, "-m", "seareel", *command_line, *archive_option], check=True, stdout=subprocess.DEVNULL
        )

    def run_http(self, request, inputs):
        path, _, query = request.removeprefix("POST ").partition("?")
        pairs = [(key, value.format_map(vars(inputs))) for key, value in parse_qsl(query)]
        body = {key.removesuffix("[]"): [value] if key.endswith("[]") else value for key, value in pairs}
        is_post = request.startswith("POST ")
        (self._http.post(path, json=body) if is_post else self._http.get(path, params=pairs)).raise_for_status()

    def measure(self, name, interface, operation, repeats):
        """Return the median of up to `repeats` calls within about 0.5 s. The first is a warm-up unless it is alone."""
        times = []
        while len(times) < repeats and (
            len(times) < min(repeats, 1 if interface == "command" else 2) or sum(times) < 0.5
        ):
            times.append(
                measure_seconds(getattr(self, f"run_{interface}"), operation, self.make_inputs(name, interface))
            )
        return statistics.median(times[1:] or times)


def format_milliseconds(seconds):
    return f"{float(f'{seconds * 1000:.2g}'):,g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--hbase", metavar="NAME", help="how the archives' names begin; their tables are left there")
    parser.add_argument("--days", type=int, nargs="+", default=[1, 10], help="of each archive")
    parser.add_argument("--only", default="", help="the features whose names match this")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    arguments = parser.parse_args()
    # Precompile as pip does. Otherwise each command may recompile the checkout.
    compileall.compile_dir(Path(seareel.__file__).parent, quiet=1)
    hour = build_template_archive(arguments.directory.absolute())
    prefix = f"hbase://{HOST}:{PORT}/{arguments.hbase}" if arguments.hbase else f"{hour.parent}/days"
    with ExitStack() as stack:
        targets = [
            BenchmarkTarget(stack, f"{prefix}{days}", hour, days, arguments.interfaces) for days in arguments.days
        ]
        formats = [feature for camera in FORMATS for feature in make_format_operations(camera)]
        print("| ms |", " | ".join(arguments.interfaces), "|")
        for features, archives, repeats in (
            (READ_OPERATIONS, targets, 10),
            (MAINTENANCE_OPERATIONS, targets, 1),
            (formats, targets[:1], 1),
        ):
            for name, *operations in (entry for entry in features if re.search(arguments.only, entry[0])):
                cells = (
                    " / ".join(
                        format_milliseconds(entry.measure(name, interface, operation, repeats))
                        for entry in archives
                        if operation
                    )
                    for interface, operation in zip(INTERFACES, operations, strict=True)
                    if interface in arguments.interfaces
                )
                print(f"| {name} |", " | ".join(cells), "|", flush=True)
        print(*(f"{entry.archive.stats('CAM')[0].segments:,} segments," for entry in targets), format_load_average())


if __name__ == "__main__":
    main()
