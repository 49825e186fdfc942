"""The `activity` and `audit` commands."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from seareel.archive import Archive
from seareel.cli import options, output
from seareel.cli.counts import timezone_option
from seareel.core import timestamps
from seareel.core.timestamps import US_PER_SECOND, CameraInterval
lazy from seareel.catalog.rollups.period_rollup import MAX_CLOSE_CALLS
lazy from seareel.reports.activity import ActivityBin, AnimalActivity, AnimalBin

_MAX_BAR_WIDTH = 20


@click.command()
@options.required_camera
@options.time_range
@click.option("--by", type=click.Choice(["day", "hour"], case_sensitive=False), default="day", help="Default: day.")
@click.option("--animals", is_flag=True, help="Show animals per usable hour, from tracks, in place of motion.")
@timezone_option
@options.as_json
@options.archive
def activity(archive: Archive, by: str, animals: bool, as_json: bool, **parameters: Any) -> None:
    """Show the fraction of usable time that has activity, by day or by hour of day."""
    if animals:
        return _print_animal_activity(archive.review.animals(**parameters), by, as_json)
    report = archive.review.activity(**parameters)
    time_bins = report.days if by == "day" else report.hours
    if as_json:
        return output.print_json_lines(
            {"camera": report.camera, by: time_bin.name} | _time_bin_to_json(time_bin) for time_bin in time_bins
        )
    max_dense_fraction = max((time_bin.active_share or 0 for time_bin in time_bins), default=0) or 1
    headers = [by, ">usable", ">blind", ">unrecorded", ">deleted", ">events", ">per hour", ">dense", " "]
    return output.print_table(
        headers, (_format_time_bin_row(time_bin, max_dense_fraction) for time_bin in time_bins), "No footage."
    )


def _print_animal_activity(report: AnimalActivity, by: str, as_json: bool) -> None:
    time_bins = report.days if by == "day" else report.hours
    if as_json:
        return output.print_json_lines(
            {"camera": report.camera, by: time_bin.name} | _time_bin_to_json(time_bin) for time_bin in time_bins
        )
    max_rate = max((time_bin.animals_per_hour or 0 for time_bin in time_bins), default=0) or 1
    headers = [by, ">usable", ">blind", ">unrecorded", ">deleted", ">animals", ">named by a model", ">per hour", " "]
    return output.print_table(
        headers, (_format_animal_row(time_bin, max_rate) for time_bin in time_bins), "No footage."
    )


def _format_animal_row(time_bin: AnimalBin, max_rate: float) -> list[str]:
    if time_bin.animals_per_hour is None:
        return [*_format_effort_cells(time_bin), "untracked" if time_bin.untracked_us else "missing", "", "", ""]
    return [
        *_format_effort_cells(time_bin),
        f"{'at least ' * time_bin.is_lower_bound}{time_bin.animals:,}",
        f"{time_bin.model_named:,}",
        f"{time_bin.animals_per_hour:.1f}",
        "#" * round(_MAX_BAR_WIDTH * time_bin.animals_per_hour / max_rate),
    ]


def _time_bin_to_json(time_bin: ActivityBin | AnimalBin) -> dict[str, object]:
    values = asdict(time_bin)
    durations = {
        f"{name[:-3]}_seconds": value / US_PER_SECOND for name, value in values.items() if name.endswith("_us")
    }
    return durations | {name: value for name, value in values.items() if name != "name" and not name.endswith("_us")}


def _format_effort_cells(time_bin: ActivityBin | AnimalBin) -> list[str]:
    durations_us = time_bin.usable_us, time_bin.blind_us, time_bin.unrecorded_us, time_bin.deleted_us
    return [time_bin.name, *(timestamps.format_duration(duration_us / US_PER_SECOND) for duration_us in durations_us)]


def _format_time_bin_row(time_bin: ActivityBin, max_dense_fraction: float) -> list[str]:
    cells = [*_format_effort_cells(time_bin), f"{time_bin.events:,}"]
    if time_bin.active_share is None:
        return [*cells, "missing", "missing", ""]
    bar = "#" * round(_MAX_BAR_WIDTH * time_bin.active_share / max_dense_fraction)
    return [*cells, f"{time_bin.events_per_hour:.1f}", f"{time_bin.active_share:.1%}", bar]


@click.command()
@options.optional_camera
@options.time_range
@click.option("--limit", type=int, default=10, show_default=True, help="How many controls, and close calls, to list.")
@click.option("--all", "reviewed_too", is_flag=True, help="List the controls that have been reviewed too.")
@options.as_json
@options.archive
def audit(archive: Archive, limit: int, reviewed_too: bool, as_json: bool, **filters: Any) -> None:
    """Estimate how often the detector misses something, from the controls that you have reviewed.

    A control is a random sample of footage that was classified as empty, and kept in full. Review the controls in the
    order listed, and stop at any point. Label each over its whole length, with what you saw or as nothing. Close
    calls, the highest scores below the threshold, are listed separately and are not part of the estimate.
    """
    report = archive.review.audit(**filters, limit=limit, unreviewed=not reviewed_too)
    close_calls = archive.review.close_calls(**filters, limit=min(limit, MAX_CLOSE_CALLS))
    if as_json:
        output.print_json_lines([{"type": "estimate"} | asdict(report.estimate)])
        output.print_json_lines(_intervals_to_json("control", report.controls))
        return output.print_json_lines(_intervals_to_json("close call", close_calls))
    click.echo(report.estimate.statement)
    if report.estimate.controls:
        click.echo("\nControls, in the order to review them:")
        rows = ([f"{entry.place:,}", *_format_interval_cells(entry), entry.state] for entry in report.controls)
        output.print_table([">rank", "camera", "from", "to", "state"], rows, "All have been reviewed.")
    click.echo("\nClose calls: the highest scores below the threshold of 1. They are not part of the estimate:")
    rows = (
        [f"{entry.score:.2f}", *_format_interval_cells(entry), "intact" if entry.intact else "reduced", entry.state]
        for entry in close_calls
    )
    return output.print_table([">score", "camera", "from", "to", "stored", "state"], rows, "None.")


def _format_interval_cells(interval: CameraInterval) -> list[str]:
    return [interval.camera, output.format_time(interval.start), output.format_time(interval.end)]


def _intervals_to_json(record_type: str, intervals: Iterable[CameraInterval]) -> Iterable[dict[str, object]]:
    for interval in intervals:
        other_fields = {name: value for name, value in asdict(interval).items() if not name.endswith("_us")}
        yield {
            "type": record_type,
            "start": interval.start,
            "end": interval.end,
            "seconds": interval.seconds,
        } | other_fields
