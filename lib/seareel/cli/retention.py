"""The `retention` commands, and the lines about storage that `stats` and `health` print too."""

from collections.abc import Callable, Iterator
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from seareel.archive import Archive
from seareel.cli import options, output
from seareel.cli.output import format_bytes, format_count, format_time_us
from seareel.core import timestamps
lazy from seareel.catalog.tiers.directory import get_display_url
lazy from seareel.maintenance.policy.report import RetentionAction, RetentionReport
lazy from seareel.maintenance.policy.settings import RetentionPolicy
lazy from seareel.maintenance.policy.storage import StorageReport

_OFF_WORDS = ("none", "never", "off")
_NO_POLICY = "No retention policy is set, so nothing is moved, reduced or deleted."


def _parse_text(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return None if text is None or text.strip().lower() in _OFF_WORDS else text


def _parse_days(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if (text := _parse_text(context, option, text)) is None:
        return None
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a number of days nor `none`.") from None


def _make_days_option(name: str, help_text: str) -> options.Decorator:
    return click.option(name, metavar="N", callback=_parse_days, help=help_text)


@click.group()
def retention() -> None:
    """Keep the disk from filling: move old video to a tier, and only if told to, reduce and delete it."""


@retention.command("set")
@click.option("--camera", metavar="ID", help="Override the archive's settings for this camera.")
@click.option(
    "--move-to", metavar="DIRECTORY|URL", callback=_parse_text, help="The tier: a directory, hdfs:// or s3://."
)
@_make_days_option("--move-after-days", "Move full-quality video this long after its capture.")
@click.option(
    "--min-free", metavar="SIZE", callback=_parse_text, help="Space is short below this much free disk: 200GB, or 10%."
)
@click.option("--quota", metavar="SIZE", callback=_parse_text, help="Space is short above this much local video.")
@click.option(
    "--reduce-empty/--no-reduce-empty", help="If space is short after moving, reduce events that a person marked empty."
)
@_make_days_option("--reduce-after-days", "Reduce such events at this age, whatever the space.")
@click.option(
    "--delete-unlabelled/--no-delete-unlabelled", help="If it is still short, delete the oldest unlabelled video."
)
@_make_days_option("--delete-after-days", "Delete unlabelled video at this age, whatever the space, on tiers too.")
@click.option(
    "--delete-if-tier-fails/--no-delete-if-tier-fails",
    help="Let --delete-unlabelled act while a tier is offline or full.",
)
@_make_days_option("--keep-days", "--delete-unlabelled spares video younger than this. Default: 1.")
@options.yes
@options.archive
def set_policy(archive: Archive, camera: str | None, yes: bool, **settings: Any) -> None:
    """Set or change the policy. Settings that are not given stay as they are, and `none` disables one.

    Labelled footage is moved, but never reduced or deleted. If the policy would reduce or delete video that is
    already stored, this asks first, since a running `watch` applies it within minutes.
    """
    get_source = click.get_current_context().get_parameter_source
    changes = {name: value for name, value in settings.items() if get_source(name) != ParameterSource.DEFAULT}
    policy = archive.retention.set_policy(camera, confirm=_make_confirmation(yes), **changes)
    _print_policy(camera, policy)
    click.echo("`watch` applies it as it runs. Otherwise run `seareel retention apply`.")


@retention.command("clear")
@click.option("--camera", metavar="ID", help="Only this camera's own settings. It then follows the archive's.")
@options.yes
@options.archive
def clear_policy(archive: Archive, camera: str | None, yes: bool) -> None:
    """Remove the policy. Video that has been moved stays on its tier, and stays readable."""
    archive.retention.clear_policy(camera, confirm=_make_confirmation(yes))
    if camera is None:
        click.echo(_NO_POLICY)
    else:
        click.echo(f"{output.escape_unprintable(camera)} has no settings of its own.")


def _make_confirmation(yes: bool) -> Callable[[RetentionReport], None] | None:
    def confirm(report: RetentionReport) -> None:
        click.echo(f"Applied now, this policy would {_describe_totals(report, is_done=False)}.", err=True)
        output.confirm_deletion("Set it?", "the policy is unchanged")

    return None if yes else confirm


@retention.command("show")
@options.optional_camera
@options.as_json
@options.archive
def show_policy(archive: Archive, camera: str | None, as_json: bool) -> None:
    """Show the policy, each tier's size, and the days until the disk is full."""
    names = [None, *archive.retention.list_cameras()] if camera is None else [camera]
    policies = {name: policy for name in names if (policy := archive.retention.get_policy(name))}
    suspension = archive.retention.describe_suspension()
    if as_json:
        output.print_json_lines(
            {"camera": name, **msgspec.to_builtins(policy), "suspended": bool(suspension)}
            for name, policy in policies.items()
        )
        return
    for name, policy in policies.items():
        _print_policy(name, policy)
    if not policies:
        click.echo(_NO_POLICY)
    print_storage(archive.retention.measure_storage())
    if suspension:
        output.print_warning(suspension)


def _print_policy(camera: str | None, policy: RetentionPolicy) -> None:
    click.echo("The archive's policy:" if camera is None else f"The policy of {output.escape_unprintable(camera)}:")
    for sentence in list(_iter_policy_sentences(policy)) or ["Keep everything."]:
        click.echo(f"  {output.escape_unprintable(sentence)}")


def _iter_policy_sentences(policy: RetentionPolicy) -> Iterator[str]:
    limits = [f"less than {format_bytes(policy.min_free)} is free"] if policy.min_free else []
    limits += [f"local video exceeds {format_bytes(policy.quota)}"] if policy.quota else []
    if limits:
        yield f"Space is short when {' or '.join(limits)}."
    steps = (
        (
            f"Move full-quality video to {get_display_url(policy.move_to or '')}",
            bool(policy.move_to),
            policy.move_after_days,
        ),
        ("Reduce events that a person marked as empty", policy.reduce_empty, policy.reduce_after_days),
        ("Delete the oldest unlabelled video", policy.delete_unlabelled, policy.delete_after_days),
    )
    for action, acts_when_short, age_days in steps[0 if policy.move_to else 1 :]:
        triggers = [] if age_days is None else [f"after {_format_days(age_days)}"]
        triggers += ["when space is short"] if acts_when_short and limits else []
        if triggers:
            yield f"{action} {', or '.join(triggers)}."
        elif acts_when_short:
            yield f"{action}: inactive until an age, --min-free or --quota is set."
    if policy.delete_unlabelled and limits:
        rule = "Also delete" if policy.delete_if_tier_fails else "Never delete"
        yield f"Never delete the last {_format_days(policy.keep_days)} for space."
        yield from [f"{rule} for space while the tier is offline or full."] if policy.move_to else []


def _format_days(days: float) -> str:
    return f"{days:,g} day{'s' * (days != 1)}"


def print_storage(storage: StorageReport) -> None:
    """Print the size of the local video and of each tier, and the forecast."""
    line = f"Local video: {format_bytes(storage.local_bytes)}."
    if storage.free_bytes is not None and storage.disk_bytes is not None:
        line += f" Disk: {format_bytes(storage.free_bytes)} free of {format_bytes(storage.disk_bytes)}"
        if (days := storage.days_until_full) is not None:
            rate = f"{format_bytes(storage.bytes_per_day)} a day"
            duration = "more than 10 years" if days > 3653 else _format_days(round(days) if days >= 10 else days)
            line += f", full in {duration} at {rate} if nothing is freed"
        line += "."
    click.echo(line)
    for tier in storage.tiers:
        size = f"{format_bytes(tier.bytes)} in {format_count(tier.objects, 'object')}"
        click.echo(f"Tier {output.escape_unprintable(get_display_url(tier.url))}: {size}.")


@retention.command("apply")
@click.option("--dry-run", is_flag=True, help="List each action and its bytes, and change nothing.")
@options.yes
@options.as_json
@options.archive
def apply_policy(archive: Archive, dry_run: bool, yes: bool, as_json: bool) -> int:
    """Move, reduce and delete video as the policy says. Asks first. Fails if the policy could not be met."""
    if not (archive.retention.get_policy() or archive.retention.list_cameras()):
        click.echo(_NO_POLICY, err=as_json)
        return 0
    if not (dry_run or yes):
        preview = archive.retention.apply_policy(dry_run=True)
        if not preview.has_actions:
            return _print_report(preview, is_done=False, as_json=as_json)
        question = _describe_totals(preview, is_done=False)
        output.confirm_deletion(f"{question[0].upper()}{question[1:]}?", "nothing was changed")
    report = archive.retention.apply_policy(
        dry_run=dry_run,
        on_action=_print_action_json if as_json else _print_action,
        on_wait=lambda: output.print_warning("another process is applying the policy; waiting for it to finish"),
    )
    return _print_report(report, is_done=not dry_run, as_json=as_json)


def _print_action(action: RetentionAction) -> None:
    interval = f"{format_time_us(action.start_us)} to {format_time_us(action.end_us)}"
    size = f"{format_bytes(action.bytes):>9}"
    tier_text = f", and {format_bytes(-action.tier_bytes)} on a tier" if action.tier_bytes < 0 else ""
    details = f"{action.camera}, {format_count(action.segments, 'segment')}{tier_text} ({action.trigger})"
    click.echo(f"{action.kind:6}  {size}  {interval}  {output.escape_unprintable(details)}")


def _print_action_json(action: RetentionAction) -> None:
    times = {"start": timestamps.format_iso(action.start_us), "end": timestamps.format_iso(action.end_us)}
    names = ("camera", "source", "segments", "bytes", "tier_bytes", "tier", "trigger")
    output.print_json_lines([{"action": action.kind, **times, **{name: getattr(action, name) for name in names}}])


def _print_report(report: RetentionReport, *, is_done: bool, as_json: bool) -> int:
    """Print the totals and the problems, and return the exit status."""
    if not as_json:
        totals = _describe_totals(report, is_done=is_done)
        summary = f"{totals[:1].upper()}{totals[1:]}." if is_done else f"Would {totals}."
        click.echo(summary if report.has_actions else "Nothing was done." if report.problems else "Nothing to do.")
    for problem in report.problems:
        output.print_warning(problem)
    return 1 if report.problems else 0


def _describe_totals(report: RetentionReport, *, is_done: bool) -> str:
    """Return a phrase such as `move 3 segments (1.2 MB), freeing 1.2 MB here`."""
    verbs = ("moved", "reduced", "deleted") if is_done else ("move", "permanently reduce", "permanently delete")
    all_totals = report.moved, report.reduced, report.deleted
    phrases = [
        f"{verb} {format_count(totals.segments, 'segment')} ({format_bytes(totals.bytes - min(0, totals.tier_bytes))})"
        for verb, totals in zip(verbs, all_totals, strict=True)
        if totals.segments
    ]
    return (
        f"{' and '.join(phrases)}, freeing {format_bytes(max(0, sum(totals.bytes for totals in all_totals)))} locally"
    )
