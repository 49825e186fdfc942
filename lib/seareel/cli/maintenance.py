"""The `shrink`, `delete` and `retime` commands."""

import re
import signal
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import click

from seareel.archive import Archive
from seareel.cli import options, output
from seareel.cli.output import format_bytes, format_count
from seareel.core.timestamps import format_duration
lazy from seareel.ingest.reanalysis.driver import ReanalysisReport
lazy from seareel.maintenance.correction import CorrectionReport
lazy from seareel.maintenance.retention import FreedSpaceReport


@click.command()
@options.optional_camera
@options.time_range
@click.option("--end-grace", is_flag=True, help="Also reduce live recordings whose grace period has not ended.")
@click.option(
    "--reanalyse", is_flag=True, help="Instead, classify dense footage again, and reduce what is empty. Asks first."
)
@options.yes
@options.runner
@options.archive
def shrink(archive: Archive, end_grace: bool, reanalyse: bool, yes: bool, runner: str, **filters: Any) -> int:
    """Reduce the sparse segments that --keep-all stored in full. Needs no source files."""
    if reanalyse and end_grace:
        raise click.UsageError("--end-grace has no effect with --reanalyse; run `shrink --end-grace` afterwards.")
    if reanalyse:
        return _reanalyse_footage(archive, yes, filters | {"runner": runner})
    if runner != "inline":
        raise click.UsageError("--runner has no effect without --reanalyse; leave it out.")
    freed = archive.shrink(**filters, end_grace=end_grace)
    _print_freed("Reduced", freed, archive)
    if freed.labelled:
        click.echo(f"Left {format_count(freed.labelled, 'labelled segment')} intact.")
    if freed.detected:
        click.echo(f"Left {format_count(freed.detected, 'segment')} intact, where `seareel detections` has tracks.")
    if freed.unanalysed:
        click.echo(
            f"Left {format_count(freed.unanalysed, 'segment')} intact, because only one of several video streams was "
            "analysed; ingest the source files with --replace."
        )
    if freed.graced:
        click.echo(
            f"Left {format_count(freed.graced, 'segment')} of streams intact for now; --end-grace reduces those too."
        )
    return 0


def _reanalyse_footage(archive: Archive, yes: bool, parameters: dict[str, Any]) -> int:
    def run_reanalysis(*, dry_run: bool) -> ReanalysisReport:
        with output.open_progress_bar("") as progress:
            return archive.reanalyse(**parameters, dry_run=dry_run, progress=progress)

    report = run_reanalysis(dry_run=not yes)
    if report.segments and not yes:
        click.echo(f"{_describe_cleared_footage(report)} Reducing it would free {_describe_savings(report)}.")
        output.confirm_deletion("Reduce it permanently?")
        report = run_reanalysis(dry_run=False)
    for problem in report.problems:
        output.print_warning(str(problem))
    click.echo(f"{_describe_cleared_footage(report)} Freed {_describe_savings(report)}.")
    if report.labelled:
        click.echo(f"Left {format_count(report.labelled, 'labelled segment')} intact.")
    _print_compaction_note(report.bytes, archive)
    return 1 if report.problems else 0


def _describe_cleared_footage(report: ReanalysisReport) -> str:
    analysed_text = f"{format_duration(report.analysed_seconds)} of dense footage"
    return f"Classified {analysed_text} again: {format_duration(report.seconds)} has no change."


def _describe_savings(report: ReanalysisReport) -> str:
    # Footage that stays intact gains a time-lapse, so the net change can be negative.
    net_held_bytes = report.held_bytes + min(report.bytes, 0)
    held_text = f"; --keep-all or a grace period keeps {format_bytes(net_held_bytes)} until the next plain `shrink`"
    return format_bytes(max(report.bytes, 0)) + (held_text if report.held_bytes else "")


@click.command()
@options.required_camera
@options.time_range
@click.option("--labelled", is_flag=True, help="Also delete labelled footage. The labels are kept.")
@click.option("--tracks", is_flag=True, help="Also delete its tracks and their crops, which are otherwise kept.")
@options.yes
@options.archive
def delete(archive: Archive, yes: bool, **filters: Any) -> None:
    """Permanently delete the segments that lie entirely within a time range, and free their space."""
    preview = archive.delete(**filters, dry_run=True)
    if preview.spared:
        click.echo(f"{format_count(preview.spared, 'segment')} reaching outside the range will stay.")
    if (preview.segments or preview.tracks) and not yes:
        segments_text = f"{format_count(preview.segments, 'segment')} of {filters['camera']}"
        duration_text = f"{format_duration(preview.seconds)}, of which {format_duration(preview.dense_seconds)} dense"
        tracks_text = f" and {format_count(preview.tracks, 'track')}" if preview.tracks else ""
        output.confirm_deletion(f"Delete {segments_text} ({duration_text}){tracks_text} permanently?")
    _print_freed("Deleted", report := archive.delete(**filters), archive)
    if report.tracks:
        click.echo(f"Deleted {format_count(report.tracks, 'track')}.")


def _print_freed(verb: str, freed: FreedSpaceReport, archive: Archive) -> None:
    footage_text = f"{format_count(freed.segments, 'segment')} ({format_duration(freed.seconds)})"
    click.echo(f"{verb} {footage_text} and freed {format_bytes(freed.bytes)}.")
    _print_compaction_note(freed.bytes, archive)


def _print_compaction_note(freed_bytes: int, archive: Archive) -> None:
    if freed_bytes > 0 and archive.location.startswith("hbase://"):
        click.echo("HBase releases the space after its next major compaction, which by default is weekly.")


def _parse_time_shift(_: click.Context, __: click.Parameter, text: str) -> timedelta:
    # A value with one colon is rejected, because it could be H:MM or MM:SS.
    if not (match := re.fullmatch(r"([+-]?)(?:(\d{1,7}):([0-5]\d):)?(\d{1,10}(?:\.\d+)?)", text.strip())):
        raise click.BadParameter(f"{text!r} is neither seconds nor H:MM:SS, such as -1:00:00.")
    shift = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0), seconds=float(match[4]))
    return -shift if match[1] == "-" else shift


@click.command()
@options.required_camera
@click.option(
    "--by",
    required=True,
    metavar="SECONDS|H:MM:SS",
    callback=_parse_time_shift,
    help="The time to add, which may be negative.",
)
@options.time_range
@options.archive
def retime(archive: Archive, **parameters: Any) -> None:
    """Correct a wrong clock, for the recordings and stills that now start in a time range. Needs no source files."""
    run_correction(archive.retime, parameters)


def run_correction(correct: Callable[..., CorrectionReport], parameters: dict[str, Any]) -> None:
    """Call `correct` with `parameters` and a progress bar, and print the counts of moved items."""
    with ExitStack() as stack:

        def print_result(report: CorrectionReport) -> None:
            stack.close()
            # The correction ends after this call, so "interrupted; run again" would apply it a second time.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            counts = {
                "recording": report.recordings,
                "label": report.labels,
                "still": report.stills,
                "firing": report.firings,
            }
            *leading, last = (
                format_count(count, noun) for noun, count in counts.items() if count or noun in ("recording", "label")
            )
            click.echo(f"Moved {', '.join(leading)} and {last}.")

        correct(**parameters, progress=stack.enter_context(output.open_progress_bar("")), on_moved=print_result)
