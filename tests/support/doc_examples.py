"""Extraction of the examples in a documentation page, and their execution in a directory of generated footage."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import click
import pytest
from markdown_it import MarkdownIt

from clips import make_clip
from onnx_detectors import save_orange_detector
from seareel import Archive, CameraSettings, Options
from seareel.catalog.live_rows import Firing, build_firing_key, build_reading
from seareel.cli import main, seareel
from seareel.core.timestamps import parse_time_us
from seareel.video.synthetic_scene import SyntheticAnimal

ROOT = Path(__file__).parents[2]
_EMPTY_RESULT_PATTERN = re.compile(r"\ANo (?!control)|\b(Wrote|Moved|Deleted|Restored|Removed|Reduced|Added|Gave) 0 ")


def parse_markdown(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def iter_code_blocks(page):
    """Yield (language, title or None, text) for each code block of `page`. Indented blocks count as `sh`."""
    for token in parse_markdown(page):
        if token.type in ("code_block", "fence"):
            language, *title = shlex.split(token.info) or ["sh"]
            yield language, title[0].removeprefix("title=") if title else None, token.content


def create_example_data(directory):
    """Create what the examples assume: an archive of CAM7 and REEF, more footage, images and a sensor reading."""
    for name, height in {
        "CAM7_20260131T143000Z": 0.75,
        "CAM7_20260330T120000Z": 0.3,
        "REEF_20260131T143000Z": 0.7,
    }.items():
        make_clip(directory / "old" / f"{name}.mp4", 24, [SyntheticAnimal(4, 7, 0.2, (40, 40, 205), height)])
    for name in ("data/footage/CAM7_20260402T120000Z.mp4", "data/incoming/CAM9_20260402T120000Z.mp4", "usual-hour.mp4"):
        make_clip(directory / name, 16, [SyntheticAnimal(4, 7)])
    (directory / "data/timelapse").mkdir()
    with Archive(directory / "seareel-archive") as archive:
        archive.set_camera("CAM7", CameraSettings(latitude=48.31, longitude=-126.05, depth_m=880))
        archive.ingest(directory / "old", options=Options(keep_all=True))
        for name, match in zip(("CAM7_20260131T143000", "CAM7_20260131T150000", "crab"), archive.search(), strict=True):
            image_directory = directory if name == "crab" else directory / "data/timelapse"
            (image_directory / f"{name}.jpg").write_bytes(archive.crop(match.segment.key) + name.encode())
        archive.stills.add(directory / "crab.jpg")
        archive.orm.save(build_reading("turbidity", time_us := parse_time_us("2026-01-31T14:30"), 1))
        key = build_firing_key("REEF", time_us, "lamp")
        archive.orm.save(Firing(key=key, camera="REEF", cue="lamp", time_us=time_us, score=2, threshold=1.5, scores=()))
    save_orange_detector(directory / "fish.onnx")
    (directory / "few-words.csv").write_text("word\nfish\n")
    for name in ("cert.pem", "key.pem"):
        (directory / name).touch()


def parse_command(arguments, command=seareel):
    """Parse `arguments` with the CLI's real options, types and callbacks, without running the command."""
    while isinstance(command, click.Group):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context(command.name, list(arguments)).close()


class ExampleRunner(ExitStack):
    """Runs examples in the current directory. On exit it stops long-running commands and checks their exit status."""

    def __init__(self, substitutions):
        super().__init__()
        working_directory = Path.cwd()
        self._substitutions = {
            r"(?<![\w:/])/(?=data/|mnt/)": lambda: f"{working_directory}/",
            r"\bKEY\b": lambda: self._query_archive(lambda archive: next(archive.events()).keys[0]),
            r"\bID\b": lambda: self._query_archive(lambda archive: next(archive.labels.list()).id),
            r"\bTRACK_1\b": lambda: self._query_archive(lambda archive: next(archive.tracks.list()).id),
            r"\bTRACK_2\b": lambda: self._query_archive(lambda archive: [*archive.tracks.list()][-1].id),
            **substitutions,
        }
        self._namespace = {"__name__": __name__}

    @staticmethod
    def _query_archive(query):
        with Archive(os.environ.get("SEAREEL_ARCHIVE", "seareel-archive")) as archive:
            return query(archive)

    def _substitute(self, text):
        for pattern, get_replacement in self._substitutions.items():
            text = re.sub(pattern, lambda _, get_replacement=get_replacement: get_replacement(), text)
        return text

    def run_python(self, text):
        """Execute a Python block. All blocks of a page share one namespace."""
        exec(self._substitute(text), self._namespace)

    def run_shell(self, arguments):
        """Run one shell command, given as its list of `arguments`."""
        arguments = [self._substitute(argument) for argument in arguments]
        s3_endpoint = os.environ.get("AWS_ENDPOINT_URL", "")
        urls = [
            s3_endpoint if argument.startswith("s3://") else argument for argument in arguments if "://" in argument
        ]
        assert all("://127.0.0.1:" in url for url in urls), "a test may connect only to 127.0.0.1"
        if arguments[-2:-1] == [">"]:
            Path(arguments[-1]).write_text(self._run_cli(arguments[:-2]))
        elif arguments[0] == "export":
            os.environ.update(argument.split("=", 1) for argument in arguments[1:])
        elif arguments[:2] == ["seareel", "serve"]:
            address = re.search(r"127.0.0.1:\d+", self._start_process([*arguments, "--port", "0"], "Seareel is at"))[0]
            self._substitutions["127.0.0.1:8360"] = lambda: address
        elif arguments[:2] == ["seareel", "watch"]:
            self._start_process([*arguments, "--listen", "off", "--stall-seconds", "0.5"], ": archived ")
        elif arguments[0] == "seareel":
            assert not _EMPTY_RESULT_PATTERN.search(self._run_cli(arguments)), "the example produced an empty result"
        elif arguments[0] == "curl":
            subprocess.run([*arguments, "--fail", "--silent", "--noproxy", "*"], check=True)
        elif arguments[0] == "./run_local.sh":
            self._install_launcher()
            subprocess.run(arguments, check=True)
        else:
            pytest.fail(f"{arguments[0]}: no test runs this; give a reason in NOT_RUN, or fence a diagram as ```text")

    @staticmethod
    def _run_cli(arguments):
        output_stream = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        streams = {"stdin": io.StringIO("y\n"), "stdout": output_stream, "stderr": output_stream}
        with mock.patch.multiple(sys, argv=arguments, **streams), pytest.raises(SystemExit) as exit_info:
            main()
        print(output := output_stream.buffer.getvalue().decode())
        assert not exit_info.value.code
        return output

    def _start_process(self, arguments, ready_marker):
        command = [sys.executable, "-m", *arguments]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

        def stop_process():
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=120)[0]
            assert process.returncode == 0, output

        self.callback(process.kill)
        self.callback(stop_process)
        line = next(line for line in process.stdout if ready_marker in line or "ERROR" in line)
        assert ready_marker in line
        return line

    @staticmethod
    def _install_launcher():
        """Copy `run_local.sh` next to a minimal `.venv` that it treats as already installed."""
        shutil.copy(ROOT / "run_local.sh", ".")
        (script := Path(".venv/bin/seareel")).parent.mkdir(parents=True, exist_ok=True)
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m seareel "$@"\n')
        script.chmod(0o755)
        Path(".venv/.installed").touch()
