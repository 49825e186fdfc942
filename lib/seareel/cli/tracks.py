"""The `tracks` commands."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from seareel.archive import Archive
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.cli import options, output
from seareel.cli.output import format_count, format_time
from seareel.core.timestamps import US_PER_SECOND
lazy from seareel.catalog.tracks.object_track import ObjectTrack

_TRACK_HEADERS = ("camera", "start", ">seconds", "direction", ">speed", ">length", "name", "id", "notes")


def _round_optional(value: float | None, digit_count: int) -> float | None:
    return None if value is None else round(value, digit_count)


def iter_track_json(track: ObjectTrack) -> Iterator[dict[str, object]]:
    """Yield one record per recording. Only `source` and the fields after it differ between them."""
    naming = track.naming
    shared_fields = {
        "id": track.id,
        "camera": track.camera,
        "start": track.start,
        "seconds": round(track.seconds, 3),
        "direction": track.direction,
        "heading": _round_optional(track.heading, 1),
        "speed": _round_optional(track.speed, 4),
        "length": round(track.length, 4),
        "name": track.name,
        "named_by": naming.named_by or None,
        "predicted_name": track.predicted_name,
        "confidence": _round_optional(naming.confidence, 4),
        "origin": track.origin,
        "crowded": track.is_crowded,
    }
    for piece in track.pieces:
        yield shared_fields | {
            "source": piece.recording.source,
            "external_id": piece.record.external_id or None,
            "video_deleted": piece.is_video_deleted,
            "best_offset": piece.record.boxes[piece.record.best_index].time_us / US_PER_SECOND,
            "boxes": [[sample.time_us / US_PER_SECOND, *sample.box] for sample in piece.record.boxes],
        }


def _format_track_row(track: ObjectTrack) -> list[str]:
    name = f"{track.name} (model)" if track.naming.named_by == "model" else track.name or ""
    notes = ", ".join(filter(None, ["crowded" * track.is_crowded, "video deleted" * track.is_video_deleted]))
    return [
        *(track.camera, format_time(track.start), f"{track.seconds:.2f}", track.direction or ""),
        *("" if track.speed is None else f"{track.speed:.2f}", f"{track.length:.2f}", name, track.id, notes),
    ]


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND [ARGS]...]")
@options.optional_camera
@options.time_range
@click.option("--name", metavar="NAME", help="Only tracks that a person, or else a model, gave this name.")
@click.option("--origin", metavar="NAME", default=OWN_ORIGIN, help="List another detector's or an import's tracks.")
@options.as_json
@options.archive
@click.pass_context
def tracks(
    context: click.Context, /, archive: Archive, as_json: bool, name: str | None, origin: str, **filters: Any
) -> None:
    """List tracks: one for each animal, with its direction, speed and length.

    Speed and length are in frame widths. With --json, a track that crosses files has a line for each, with one id.
    """
    if command := context.invoked_subcommand:
        if any(context.get_parameter_source(name) is click.ParameterSource.COMMANDLINE for name in context.params):
            raise click.UsageError(f"Give the options after `{command}`.")
        return
    matching_tracks = archive.tracks.list(**filters, name=name, origin=origin)
    if as_json:
        output.print_json_lines(record for track in matching_tracks for record in iter_track_json(track))
    else:
        output.print_table(_TRACK_HEADERS, map(_format_track_row, matching_tracks), "No tracks.")
    if origin == OWN_ORIGIN and (untracked_count := archive.tracks.count_untracked(**filters)):
        recordings_text = format_count(untracked_count, "recording")
        output.print_warning(f"tracks are missing for {recordings_text}; run `seareel tracks fill`")


@tracks.command()
@click.argument("track_id", metavar="ID")
@click.option("-o", "--output", "path", metavar="FILE", required=True, type=Path, help="The JPEG file to write.")
@options.archive
def crop(archive: Archive, track_id: str, path: Path) -> None:
    """Save the best crop of a track."""
    archive.tracks.save_crop(track_id, path)
    click.echo(f"Wrote {path}.")


@tracks.command()
@click.argument("track_id", metavar="ID")
@click.option("--at", "time", metavar="TIME", required=True, help="When the second animal's part begins.")
@options.archive
def split(archive: Archive, track_id: str, time: str) -> None:
    """Split a track that follows two animals in turn. `merge` undoes it."""
    output.print_table(_TRACK_HEADERS, map(_format_track_row, archive.tracks.split(track_id, time)), "")


@tracks.command()
@click.argument("track_ids", metavar="ID...", nargs=-1, required=True)
@options.archive
def merge(archive: Archive, track_ids: tuple[str, ...]) -> None:
    """Merge tracks that follow one animal, one after another. `split` undoes it."""
    output.print_table(_TRACK_HEADERS, [_format_track_row(archive.tracks.merge(track_ids))], "")


@tracks.command()
@options.optional_camera
@options.time_range
@click.option("--again", is_flag=True, help="Also replace existing tracks, as after an upgrade.")
@options.runner
@options.archive
def fill(archive: Archive, **arguments: Any) -> None:
    """Compute the tracks of footage that was archived without them. It needs no source file."""
    with output.open_progress_bar("") as progress:
        report = archive.fill_tracks(**arguments, progress=progress)
    for problem in report.problems:
        output.print_warning(problem)
    click.echo(f"Tracked {format_count(report.recordings, 'recording')}.")
    if report.problems:
        raise click.exceptions.Exit(1)
