"""The `watch`, `health`, `cues`, `firings` and `rehearse` commands."""

import logging
import signal
import sys
import time
from contextlib import suppress
from typing import Any

import click
import msgspec

from seareel.archive import Archive
from seareel.cli import options, output
from seareel.cli.output import format_bytes, format_count, format_time_us, open_progress_bar
from seareel.cli.retention import print_storage
from seareel.core import timestamps
from seareel.core.intervals import measure_union
from seareel.core.timestamps import US_PER_SECOND, format_duration
lazy from seareel.catalog.live_rows import Firing
lazy from seareel.cues.decision import FiringDecision
lazy from seareel.cues.schema import Cue
lazy from seareel.live.feeds import Watching
lazy from seareel.live.rehearsal_driver import Rehearsal
lazy from seareel.live.service import Live

_MAX_PRINTED_INTERVALS = 5


class _StderrLogHandler(logging.Handler):
    """A log handler that writes one line per record to standard error, with a UTC timestamp."""

    def emit(self, record: logging.LogRecord) -> None:
        level = {logging.WARNING: "WARNING ", logging.ERROR: "ERROR "}.get(record.levelno, "")
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        # A closed standard error must not stop the recording.
        with suppress(OSError):
            sys.stderr.write(f"{timestamp} {level}{output.escape_unprintable(record.getMessage())}\n")


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--camera",
    "cameras",
    metavar="ID",
    multiple=True,
    help="One for each source, in order. Default: from each file's name.",
)
@click.option("--cues", metavar="FILE", help="A TOML file of cues: rules that trigger actions.")
@click.option(
    "--grace-days",
    type=float,
    metavar="DAYS",
    help="How long a stream is kept in full before its sparse segments are reduced. Default: 7.",
)
@click.option(
    "--spool",
    metavar="DIRECTORY",
    help="Where video is buffered until it is archived. Default: in the archive's directory, or ~/.local/state.",
)
@click.option(
    "--spool-gigabytes", type=float, metavar="GB", help="The spool's limit. Default: 90% of its disk's free space."
)
@click.option("--recording-seconds", type=float, metavar="SECONDS", help="How much is archived at a time. Default: 60.")
@click.option(
    "--stall-seconds",
    type=float,
    metavar="SECONDS",
    help="After this long unchanged, a stream is reconnected and a file may be complete. Default: 10.",
)
@click.option("--listen", metavar="[HOST:]PORT|off", help="For /health and /metrics. Default: 127.0.0.1:9473.")
@click.option("--start", metavar="TIME", help="When a growing file starts. Default: from its name, or else its header.")
@click.option("--timezone", metavar="ZONE", help="The time zone of file times without an offset.")
@options.file_times
@options.detection
@options.archive
def watch(
    archive: Archive, sources: tuple[str, ...], cameras: tuple[str, ...], cues: str | None, **parameters: Any
) -> None:
    """Archive streams, growing files and directories continuously, until stopped.

    A SOURCE is rtsp://, udp://, tcp://, srt:// or http://, a file, or a directory. ${NAME} in a URL is taken from
    the environment, which keeps a password off the command line.
    """
    parameters |= {
        "options": options.build_detection_options(parameters),
        "start": parameters["start"] and timestamps.parse_time(parameters["start"]),
    }
    watch_settings = {name: parameters[name] for name in Watching.__dataclass_fields__ if parameters[name] is not None}
    if watch_settings.get("listen", "").lower() == "off":
        watch_settings["listen"] = None
    watcher = archive.live.watch(sources, cameras, Watching(**watch_settings), cues=cues)
    logger = logging.getLogger("seareel.watch")
    logger.addHandler(_StderrLogHandler())
    logger.setLevel(logging.INFO)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: watcher.stop())
    watcher.run()


def _row_to_json(row: object) -> dict[str, Any]:
    """Return the fields of `row`, with each `*_us` field as ISO 8601 text under its name without the suffix."""
    fields = msgspec.to_builtins(row).items()
    return {
        name.removesuffix("_us"): value and timestamps.format_iso(value) if name.endswith("_us") else value
        for name, value in fields
    }


@click.command()
@options.optional_camera
@options.as_json
@options.archive
def health(archive: Archive, camera: str | None, as_json: bool) -> int:
    """Show the state of each live camera, from any machine. Fails unless every running camera is recording."""
    states = [state for state in archive.live.states() if camera in (None, state.camera)]
    storage = archive.retention.measure_storage()
    if as_json:
        output.print_json_lines(
            _row_to_json(state) | {"healthy": state.healthy, "storage": msgspec.to_builtins(storage)}
            for state in states
        )
    elif states:
        rows = (
            [
                camera_state.camera,
                camera_state.state,
                camera_state.host,
                f"{camera_state.pictures_per_second:.1f}",
                format_time_us(camera_state.archived_us),
                format_bytes(camera_state.spool_bytes),
                camera_state.problem,
            ]
            for camera_state in states
        )
        output.print_table(["camera", "state", "host", ">frames/s", "archived to", ">spool", "problem"], rows, "")
    if not as_json:
        print_storage(storage)
    if not (running := [state for state in states if state.state != "stopped"]):
        output.exit_with_error(f"{camera or archive.location}: nothing is being watched; start `seareel watch`")
    if unhealthy := next((state for state in running if not state.healthy), None):
        problem = unhealthy.problem or "it is not yet recording; check its address"
        output.exit_with_error(f"{unhealthy.camera}: {problem}")
    return 0


@click.command()
@click.argument("path", metavar="FILE")
def cues(path: str) -> None:
    """Validate a cue file, its examples and its sensor files, and list its cues. Nothing is started."""
    cue_config = Live.check_cues(path)
    rows = (
        [
            cue.name,
            _format_cue_condition(cue),
            f"{cue_config.get_output_interval_seconds(cue):g} s",
            ", ".join(action.display_name for action in cue.actions) or "none (only recorded)",
        ]
        for cue in cue_config.cues
    )
    output.print_table(["cue", "fires when", ">at most every", "actions"], rows, "No cues.")
    sensors_text = format_count(len(cue_config.sensors), "sensor")
    click.echo(f"Samples are taken every {cue_config.interval:g} s. {sensors_text} archived.")


def _format_cue_condition(cue: Cue) -> str:
    weighted_sum = " + ".join(f"{pattern.weight:g} × {pattern.display_name}" for pattern in cue.patterns)
    return f"{weighted_sum} ≥ {cue.effective_threshold:g}"


def _format_firing_cells(firing: Firing | FiringDecision) -> list[str]:
    """Return the cells `time`, `cue`, `score` and `scores`."""
    scores_text = ", ".join(f"{pattern_score.pattern} {pattern_score.score:.2f}" for pattern_score in firing.scores)
    return [format_time_us(firing.time_us), firing.cue, f"{firing.score:.2f}", scores_text]


@click.command()
@options.optional_camera
@click.option("--cue", metavar="NAME", help="Only this cue.")
@options.time_range
@options.as_json
@options.archive
def firings(
    archive: Archive, camera: str | None, cue: str | None, start: str | None, end: str | None, as_json: bool
) -> None:
    """List when cues fired, with their scores and the results of their actions."""
    matching_firings = archive.live.firings(camera, start, end, cue=cue)
    if as_json:
        output.print_json_lines(map(_row_to_json, matching_firings))
        return
    rows = (
        [
            firing.camera,
            *_format_firing_cells(firing),
            ", ".join(f"{outcome.action}: {outcome.message or 'done'}" for outcome in firing.actions),
        ]
        for firing in matching_firings
    )
    output.print_table(["camera", "time", "cue", ">score", "scores", "actions"], rows, "No cue has fired.")


@click.command()
@click.argument("path", metavar="FILE")
@options.time_range
@options.runner
@options.as_json
@options.archive
def rehearse(archive: Archive, path: str, start: str | None, end: str | None, runner: str, as_json: bool) -> None:
    """List when the cues of a file would have fired on archived footage and readings. Nothing is triggered."""
    with open_progress_bar() as progress:
        result = archive.live.rehearse(path, start, end, runner=runner, progress=progress)
    if as_json:
        output.print_json_lines(
            {"kind": "firing", **_row_to_json(entry.decision), "time_lapse": entry.time_lapse}
            for entry in result.firings
        )
        output.print_json_lines(
            {"kind": "time-lapse" if entry.channel[0] == "pictures" else "no sound", "camera": entry.channel[1]}
            | {"start": timestamps.format_iso(start_us), "end": timestamps.format_iso(end_us)}
            for entry in result.coverage
            for start_us, end_us in entry.reduced
        )
    else:
        rows = ([*_format_firing_cells(entry.decision), "time-lapse" * entry.time_lapse] for entry in result.firings)
        output.print_table(["time", "cue", ">score", "scores", "seen in"], rows, "No cue would have fired.")
        _print_coverage(result)
    for entry in result.coverage:
        if not entry.seconds:
            data_name = "readings" if entry.channel[0] == "sensor" else "footage"
            output.print_warning(f"{entry.channel[1]}: it has no {data_name} in this range")


def _print_coverage(result: Rehearsal) -> None:
    """Print the intervals of each channel in which the rehearsal had only time-lapse frames or no audio."""
    for coverage in (coverage for coverage in result.coverage if coverage.reduced):
        channel_type, name = coverage.channel
        limitation = "no audio"
        if channel_type == "pictures":
            limitation = "only time-lapse frames, in which brief events can be missed"
        reduced_seconds = measure_union(coverage.reduced) / US_PER_SECOND
        duration_text = f"{format_duration(reduced_seconds)} of {format_duration(coverage.seconds)}"
        click.echo(f"{output.escape_unprintable(name)}: {duration_text} had {limitation}:")
        for start_us, end_us in coverage.reduced[:_MAX_PRINTED_INTERVALS]:
            click.echo(f"  {format_time_us(start_us)} to {format_time_us(end_us)}")
        if len(coverage.reduced) > _MAX_PRINTED_INTERVALS:
            click.echo(f"  and {len(coverage.reduced) - _MAX_PRINTED_INTERVALS:,} more, which --json lists")
