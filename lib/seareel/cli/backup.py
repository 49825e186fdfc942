"""The `verify`, `copy` and `restore` commands."""

from dataclasses import asdict
from itertools import chain
from typing import Any

import click
lazy from tqdm import tqdm

from seareel.archive import Archive
from seareel.cli import options, output
from seareel.cli.output import format_bytes, format_count
from seareel.core.timestamps import format_duration


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@options.optional_camera
@click.option("--mend-from", metavar="COPY", help="First repair corrupt or missing data from this archive.")
@options.runner
@options.as_json
@options.archive
def verify(
    archive: Archive, sources: tuple[str, ...], camera: str | None, mend_from: str | None, runner: str, as_json: bool
) -> int:
    """Check every stored byte, or check source files and report what deleting each would lose.

    To repair corrupt or missing data, run `ingest` on its source files again, or use --mend-from.
    """
    fault_count, offline_count, repair_findings = 0, 0, []
    if mend_from:
        with Archive(mend_from) as backup:
            repair_findings = archive.mend(backup, camera=camera)
    for finding in chain(repair_findings, archive.verify(sources, camera=camera, runner=runner)):
        fault_count += not (finding.ok or finding.offline)
        offline_count += finding.offline
        if as_json:
            output.print_json_lines([asdict(finding)])
        else:
            status = "ok" if finding.ok else "OFFLINE" if finding.offline else "FAULT"
            click.echo(output.escape_unprintable(f"{status:6} {finding.subject}: {finding.message}"))
    if fault_count:
        output.exit_with_error(
            f"{archive.location}: {format_count(fault_count, 'fault')}; each line above gives its remedy"
        )
    if offline_count:
        output.exit_with_error(
            f"{archive.location}: it has no known fault, but some video was not checked; bring its tiers online"
        )
    if sources and not as_json:
        click.echo("Every video file there is archived. Each line above says what deleting it would lose.")
    return 0


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@options.optional_camera
@options.time_range
@click.option("--mirror", is_flag=True, help="Also delete or reduce in TO what has been deleted or reduced in FROM.")
@options.runner
def copy(source: str, target: str, **parameters: Any) -> int:
    """Back up an archive, or a part of it, to a directory, HBase or S3, or update such a copy."""
    progress_bar = tqdm(unit="B", unit_scale=True, leave=False, delay=0.5, disable=None)
    with Archive(source) as source_archive, Archive(target) as target_archive, progress_bar:
        report = source_archive.copy(
            target_archive,
            lambda partial_report: progress_bar.update(partial_report.bytes - progress_bar.n),
            **parameters,
        )
    for problem in report.problems:
        output.print_warning(problem)
    recordings_text = f"{format_count(report.copied, 'recording')} ({format_bytes(report.bytes)})"
    click.echo(f"Copied {recordings_text}; {report.unchanged:,} unchanged.")
    if report.stills or report.rows:
        changes_text = f"{format_count(report.rows, 'change')} to labels and other rows"
        click.echo(f"Copied {format_count(report.stills, 'still')}, and {changes_text}.")
    if report.kept_bytes and parameters["mirror"]:
        click.echo(f"The copy keeps {format_bytes(report.kept_bytes)} of footage because it is labelled there.")
    elif report.kept_bytes:
        click.echo(f"The copy keeps {format_bytes(report.kept_bytes)} of footage that is deleted or reduced here.")
    if report.kept_labels or report.kept_rows:
        counts = {"label": report.kept_labels, "other row": report.kept_rows}
        counts_text = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
        click.echo(f"The copy keeps {counts_text} removed here.")
    if (report.kept_bytes or report.kept_labels or report.kept_rows) and not parameters["mirror"]:
        click.echo("`restore` recovers what the copy keeps, and --mirror deletes it.")
    _print_supplements(report.supplements)
    return 1 if report.problems else 0


@click.command()
@click.argument("source", metavar="COPY")
@options.optional_camera
@options.time_range
@options.archive
def restore(archive: Archive, source: str, **filters: Any) -> int:
    """Restore from a copy the footage, labels and stills that have been deleted or reduced."""
    with Archive(source) as backup:
        report = archive.restore(backup, **filters)
    for problem in report.problems:
        output.print_warning(problem)
    footage_text = f"{format_count(report.segments, 'segment')} ({format_duration(report.seconds)})"
    click.echo(f"Restored {footage_text} and {format_count(report.stills, 'still')}.")
    if report.tracks:
        click.echo(f"Restored {format_count(report.tracks, 'track')}.")
    if report.labels or report.rows:
        click.echo(f"Restored {format_count(report.labels, 'label')} and {format_count(report.rows, 'other row')}.")
    if report.segments and archive.retention.may_lose_video():
        click.echo("The retention policy may reduce or delete this footage again. A label on it prevents that.")
    _print_supplements(report.supplements)
    if report.foreign:
        recordings_text = format_count(report.foreign, "recording")
        click.echo(f"The copy also has {recordings_text} that this archive never had; use `copy` to add them.")
    return 1 if report.problems else 0


def _print_supplements(recording_keys: list[str]) -> None:
    for key in recording_keys:
        click.echo(f"{key}: two versions have different segment boundaries, so this recording overlaps the other one.")
