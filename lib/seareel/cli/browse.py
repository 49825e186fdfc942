"""The `segments`, `events`, `stats`, `export` and `frames` commands."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any

import click
import msgspec
lazy import cv2

from seareel.archive import Archive
from seareel.catalog import keys
from seareel.catalog.events import CameraStats, Event
from seareel.catalog.records import Segment
from seareel.cli import options, output
from seareel.cli.output import format_bytes, format_count, format_time
from seareel.cli.retention import print_storage
from seareel.core import timestamps
from seareel.core.errors import InputError
from seareel.core.files.atomic_write import make_output_directory, write_image


def segment_to_json(segment: Segment) -> dict[str, object]:
    row, recording = segment.row, segment.recording
    return {
        "key": segment.key,
        "camera": segment.camera,
        "kind": segment.kind,
        "start": timestamps.format_iso(row.start_us),
        "seconds": segment.seconds,
        "source": segment.source,
        "offset": segment.offset,
        "bytes": segment.bytes,
        "source_bytes": row.source_bytes,
        "reason": row.reason,
        "score": row.score,
        "blind": row.blind or None,
        "time_unreliable": row.time_unreliable,
        "preset": segment.preset,
        "intact": segment.intact,
        "held": row.held or None,
        "n": row.repeats,
        "width": row.size[0],
        "height": row.size[1],
        "latitude": row.position[0],
        "longitude": row.position[1],
        "depth_m": row.position[2],
        "recording": recording.ref.id,
        "start_from": recording.start_from,
        "profile": recording.method.profile,
        "look_every": recording.method.look_every,
    }


def _format_segment_state(segment: Segment) -> str:
    """Return the `why` column: the segment's reason, blind reason, storage state and time reliability."""
    row = segment.row
    stored = "" if row.dense else f"intact ({row.held})" if segment.intact else "reduced"
    blind = "" if row.blind in ("", row.reason) else f"blind ({row.blind})"
    preset = f"preset {segment.preset}" if segment.preset else ""
    return ", ".join(filter(None, [row.reason, blind, stored, preset, "time unreliable" * row.time_unreliable]))


def _format_segment_row(segment: Segment) -> list[str]:
    source = segment.source if segment.recording.start_from == "stream" else PurePath(segment.source).name
    return [
        *(segment.camera, format_time(segment.start), f"{segment.seconds:.2f}", segment.kind),
        *(format_bytes(segment.bytes), f"{segment.row.score:.1f}", _format_segment_state(segment), source),
    ]


def _format_event_row(event: Event) -> list[str]:
    reason = event.reason + ", time unreliable" * event.time_unreliable
    return [event.camera, format_time(event.start), f"{event.seconds:.2f}", f"{event.score:.1f}", reason, event.keys[0]]


@click.command()
@options.optional_camera
@options.time_range
@click.option("--kind", type=click.Choice(["dense", "sparse"], case_sensitive=False), help="Only this kind.")
@options.as_json
@options.archive
def segments(archive: Archive, as_json: bool, **filters: Any) -> None:
    """List the stored segments, by camera and time. Sparse ones are those in which no activity was detected."""
    matching_segments = archive.segments(**filters)
    if as_json:
        return output.print_json_lines(map(segment_to_json, matching_segments))
    headers = ["camera", "start", ">seconds", "kind", ">stored", ">score", "why", "source"]
    return output.print_table(headers, map(_format_segment_row, matching_segments), "No segments.")


@click.command()
@options.optional_camera
@options.time_range
@options.as_json
@options.archive
def events(archive: Archive, as_json: bool, **filters: Any) -> None:
    """List events: periods of continuous activity, joined across files."""
    matching_events = archive.events(**filters)
    if as_json:
        names = ("camera", "start", "seconds", "score", "reason", "keys", "time_unreliable")
        return output.print_json_lines({name: getattr(event, name) for name in names} for event in matching_events)
    rows = map(_format_event_row, matching_events)
    return output.print_table(["camera", "start", ">seconds", ">score", "why", "key"], rows, "No events.")


@click.command()
@options.optional_camera
@options.time_range
@click.option(
    "--storage", is_flag=True, help="Show only the local and tier sizes, and the days until the disk is full."
)
@options.as_json
@options.archive
def stats(archive: Archive, storage: bool, as_json: bool, **filters: Any) -> None:
    """Show each camera's recorded time, events and storage.

    Blind time was recorded, but nothing could be seen in it. Dense time is usable time with activity.
    Deleted video still counts as the time and events that it was.
    """
    if storage:
        if any(filters.values()):
            raise click.UsageError("--storage is about the whole archive; leave out --camera, --from and --to.")
        report = archive.retention.measure_storage()
        return output.print_json_lines([msgspec.to_builtins(report)]) if as_json else print_storage(report)
    all_stats = archive.stats(**filters)
    if as_json:
        return output.print_json_lines(map(asdict, all_stats))
    rows = [
        [totals.camera, format_time(totals.start)[:16], format_time(totals.end)[:16], *_format_totals([totals])]
        for totals in all_stats
    ]
    rows += [["(all)", "", "", *_format_totals(all_stats)]] if len(all_stats) > 1 else []
    headers = [">events", ">usable", ">dense", ">blind", ">unrecorded", ">source", ">stored", ">saved"]
    output.print_table(["camera", "from (UTC)", "to", *headers], rows, "No footage.")
    if shrinkable_bytes := sum(camera_stats.shrinkable_bytes for camera_stats in all_stats):
        click.echo(f"`seareel shrink` can free {format_bytes(shrinkable_bytes)}.")
    if deleted_seconds := sum(camera_stats.deleted_seconds for camera_stats in all_stats):
        click.echo(f"The video of {timestamps.format_duration(deleted_seconds)} has been deleted.")
    if all_stats and not any(filters.values()):
        print_storage(archive.retention.measure_storage())
    return None


def _format_totals(all_stats: list[CameraStats]) -> list[str]:
    """Return the numeric cells of a `stats` row, summed over `all_stats`."""

    def sum_field(name: str) -> float:
        return float(sum(getattr(camera_stats, name) for camera_stats in all_stats))

    durations = (
        timestamps.format_duration(sum_field(f"{category}_seconds"))
        for category in ("usable", "dense", "blind", "unrecorded")
    )
    source_bytes, stored_bytes = sum_field("source_bytes"), sum_field("stored_bytes")
    return [
        f"{sum_field('events'):,.0f}",
        *durations,
        format_bytes(source_bytes),
        format_bytes(stored_bytes),
        f"{max(0, 1 - stored_bytes / source_bytes):.0%}" if source_bytes else "",
    ]


@click.command()
@options.required_camera
@options.time_range
@click.option("--dense-only", is_flag=True, help="Only the events, without re-encoding them.")
@click.option("--exact", is_flag=True, help="Start and end exactly at the range, by re-encoding partial GOPs.")
@click.option(
    "--stream",
    type=click.IntRange(0),
    metavar="INDEX",
    help="Another video stream, or a data stream (name the file .bin).",
)
@click.option(
    "-o", "--output", "path", metavar="FILE", required=True, help="The clip: .mp4, .mov, .mkv, .ts, .flv or .nut."
)
@options.archive
def export(archive: Archive, **parameters: Any) -> None:
    """Write a time range as a clip, and FILE.json with the capture time and source of each part."""
    clips = archive.export(**parameters)
    for clip in clips:
        click.echo(f"Wrote {clip.path} ({timestamps.format_duration(clip.seconds)}) and {clip.sidecar.name}")
        if clip.sound_converted:
            click.echo("Its audio is converted to AAC. A .mov or .nut clip keeps most audio codecs unchanged.")
    if clips[0].source_streams and parameters["stream"] is None:
        click.echo(f"The source has the streams {clips[0].source_streams}. --stream exports another.")
    if deleted_seconds := clips[0].deleted_seconds:
        click.echo(f"The video of {timestamps.format_duration(deleted_seconds)} of that time has been deleted.")
    if len(clips) > 1:
        click.echo("The events cannot be joined without re-encoding. Without --dense-only, there is always one clip.")


@click.command()
@options.required_camera
@options.time_range
@click.option("--every", type=float, default=60, metavar="SECONDS", show_default=True, help="The time between frames.")
@click.option("--stream", type=click.IntRange(0), metavar="INDEX", help="Another video stream of the source.")
@click.option("--format", "suffix", type=click.Choice(["png", "jpg"]), default="png", show_default=True)
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The directory.",
)
@options.as_json
@options.archive
def frames(archive: Archive, output_directory: Path, suffix: str, as_json: bool, **parameters: Any) -> None:
    """Write full-quality frames at a regular interval, each named by its actual capture time.

    Reduced footage has one such frame a minute, or fewer if the camera's keyframes are further apart.
    """

    def write_frames() -> Iterator[dict[str, object]]:
        for frame in archive.frames(**parameters):
            segment = frame.segment
            time_text = timestamps.format_compact(timestamps.to_us(frame.time))
            time_text += "" if parameters["stream"] is None else f"_stream{parameters['stream']}"
            path = output_directory / f"{keys.build_camera_key(segment.camera).decode()}_{time_text}.{suffix}"
            make_output_directory(output_directory)
            write_image(path, cv2.imencode(path.suffix, frame.image)[1].tobytes())
            metadata = {"kind": segment.kind, "blind": segment.row.blind or None, "source": segment.source}
            yield {"path": str(path), "time": frame.time, "due": frame.due, **metadata}

    frame_records = list(write_frames())
    if not frame_records:
        footage = "footage" if parameters["stream"] is None else f"video stream {parameters['stream']}"
        raise InputError(f"{parameters['camera']}: no {footage} at those times; `seareel segments` lists what there is")
    if as_json:
        output.print_json_lines(frame_records)
    else:
        click.echo(f"Wrote {format_count(len(frame_records), 'frame')} to {output_directory}")
