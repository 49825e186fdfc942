"""Click options that several commands share, and their parsers."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from seareel.archive import Archive
from seareel.core.settings import DEFAULT_LOCATION, KEYFRAME, RUNNERS, Options, ResolvedOptions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_DEFAULT_OPTIONS = ResolvedOptions()


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to `decorators` stacked in the given order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _open_archive(context: click.Context, _: click.Parameter, location: str | None) -> Archive:
    """Open the archive at `location`, and close it when the command ends."""
    return context.with_resource(Archive(location))


def parse_numbers(text: str) -> list[float]:
    """Parse decimal numbers that are separated by commas, semicolons or whitespace."""
    try:
        return [float(part) for part in re.split(r"\s*[,;]\s*|\s+", text.strip())]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of decimal numbers.") from None


def make_tuple_parser(count: int) -> Callable[[click.Context, click.Parameter, str | None], tuple[float, ...] | None]:
    """Return a click callback that parses an option's value as exactly `count` numbers."""

    def parse_tuple(_: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
        if text is not None and len(parse_numbers(text)) != count:
            raise click.BadParameter(f"{text!r} is not {option.metavar}: {count} decimal numbers with commas between.")
        return None if text is None else tuple(parse_numbers(text))

    return parse_tuple


def _parse_sample_interval(_: click.Context, __: click.Parameter, text: str | None) -> float | str | None:
    if text is None or text.lower() in (KEYFRAME, "keyframes"):
        return text and KEYFRAME
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a number of seconds nor `keyframe`.") from None


archive = click.option(
    "--archive",
    metavar="DIRECTORY|URL",
    callback=_open_archive,
    help=f"A directory, or an hbase:// or s3:// URL. Default: $SEAREEL_ARCHIVE, or ./{DEFAULT_LOCATION}.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
runner = click.option(
    "--runner",
    type=click.Choice(RUNNERS),
    default="inline",
    show_default=True,
    help="Where to run: inline (one process), local (all cores), or on a cluster.",
)
optional_camera = click.option("--camera", metavar="ID", help="Only this camera.")
required_camera = click.option("--camera", metavar="ID", required=True, help="The camera.")
time_range = combine_decorators(
    click.option(
        "--from", "start", metavar="TIME", help="From this time, such as 2026-01-31T14:30. UTC unless it has an offset."
    ),
    click.option("--to", "end", metavar="TIME", help="Up to, and not including, this time."),
)
file_times = combine_decorators(
    click.option(
        "--path-pattern",
        metavar="PATTERN",
        callback=lambda _, __, text: "" if text and text.lower() == "none" else text,
        help="Where the camera and the time are in each path, such as '{camera}/%Y-%m-%d/%H.%M.%S'. "
        "* matches any text, and the fields after {end} give the file's end. `none` selects the built-in rules.",
    ),
    click.option(
        "--capture-interval",
        type=float,
        metavar="SECONDS",
        help="For time-lapse files: the real time between frames. 0 means that the files are in real time.",
    ),
    click.option(
        "--header-clock",
        type=click.Choice(["local", "utc"], case_sensitive=False),
        help="Whether the time in a file's header is the camera's local time or UTC.",
    ),
)
FILE_TIME_NAMES = ("path_pattern", "capture_interval", "header_clock")
source_files = combine_decorators(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--camera", metavar="ID", help="The camera. Default: from each file's name."),
    click.option("--start", metavar="TIME", help="When the file starts. Default: from its name, or else its header."),
    click.option("--timezone", metavar="ZONE", help="The time zone of times without an offset. Saved for the camera."),
    file_times,
)
detection = combine_decorators(
    click.option(
        "--profile",
        type=click.Choice(["safe", "paper"], case_sensitive=False),
        help="The detection method. safe (the default) finds small animals. paper, the published one, misses them.",
    ),
    click.option(
        "--look-every",
        metavar="SECONDS|keyframe",
        callback=_parse_sample_interval,
        help=f"How often to sample a frame. Default: {_DEFAULT_OPTIONS.look_every}. "
        "`keyframe` is about three times as fast, but can miss what passes between keyframes.",
    ),
    click.option(
        "--sensitivity", type=float, help="safe: 0.25 to 4; higher keeps fainter and smaller objects. Default: 1."
    ),
    click.option(
        "--smallest-animal",
        type=float,
        metavar="FRACTION",
        help="safe: the length of the smallest animal of interest, as a fraction of the frame's longer side. Footage "
        "in which it could hide is kept, and objects under half its length are ignored. Default: 0, for any size.",
    ),
    click.option(
        "--detail",
        type=int,
        metavar="PIXELS",
        help=f"safe: the longer side of the frames compared. Default: {_DEFAULT_OPTIONS.detail}.",
    ),
    click.option(
        "-q",
        "--q",
        "q",
        type=int,
        metavar="FRAMES",
        help=f"paper: the frames averaged into the background. Default: {_DEFAULT_OPTIONS.q}.",
    ),
    click.option(
        "-T",
        "--threshold",
        type=float,
        metavar="LEVELS",
        help="paper: the mean grey difference above which there is motion. Default: 6.",
    ),
    click.option(
        "-c",
        "--continuity",
        type=float,
        metavar="N",
        help="safe: the longest pause within an event, in seconds (2). paper: the minimum run of motion GOPs (3).",
    ),
    click.option(
        "--drop-audio/--keep-audio",
        default=None,
        help="Whether reduced segments lose their audio. Default: they keep it.",
    ),
    click.option(
        "--keep-all/--no-keep-all", default=None, help="A lossless trial: reduce nothing until `seareel shrink`."
    ),
    click.option("--calibrate", metavar="CLIP", help="paper: set T from a clip that is known to be empty."),
)


def build_detection_options(parameters: dict[str, Any]) -> Options:
    """Return the `Options` for the values of the `detection` options, calibrating the threshold if requested."""
    if parameters["calibrate"]:
        if parameters["threshold"] is not None:
            raise click.UsageError("--calibrate and --threshold both set T; give one.")
        parameters = parameters | {"threshold": Archive.calibrate(parameters["calibrate"], parameters["q"])}
        click.echo(f"Calibrated T = {parameters['threshold']}", err=True)
    return Options(**{field.name: parameters[field.name] for field in fields(Options)})
