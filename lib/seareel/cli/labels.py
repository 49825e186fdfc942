"""The `labels` commands: `add`, `list`, `status`, `remove`, `history`, `undo`, `import` and `export`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

import click

from seareel.archive import Archive
from seareel.cli import options, output
from seareel.cli.output import format_count, format_time
from seareel.core import timestamps
lazy from seareel.catalog.labels.disagreement import describe_label
lazy from seareel.catalog.labels.history import ChangeRecord
lazy from seareel.catalog.labels.names import NOT_AN_ANIMAL
lazy from seareel.catalog.labels.rows import Label

_STATE_DESCRIPTIONS = {"unreviewed": "not reviewed", "nothing": "reviewed, nothing there", "seen": "seen"}
_timezone_option = click.option("--timezone", metavar="ZONE", help="The time zone of times without an offset.")
_author_option = click.option("--author", metavar="NAME", help="Default: $SEAREEL_AUTHOR, or your user name.")
_model_option = click.option("--model", metavar="NAME", help="Record this model as the author, instead of a person.")


@click.group()
def labels() -> None:
    """Label footage, and write notes on it. Labelled footage is never reduced."""


def label_to_json(label: Label) -> dict[str, object]:
    field_names = (
        *("id", "camera", "start", "end"),
        *("verdict", "name", "taxon", "count", "box", "note", "author", "by_model", "created", "recording"),
    )
    return {name: None if (value := getattr(label, name)) == "" else value for name in field_names}


def _print_labels(stored_labels: Iterable[Label], as_json: bool) -> None:
    if as_json:
        return output.print_json_lines(map(label_to_json, stored_labels))
    rows = (
        [
            label.camera,
            format_time(label.start),
            f"{label.seconds:.2f}",
            "(nothing there)" if label.verdict == "nothing" else " ".join(filter(None, [label.name, label.taxon])),
            "" if label.count is None else str(label.count),
            f"model {label.author}" if label.by_model else label.author,
            label.id,
            label.note,
        ]
        for label in stored_labels
    )
    return output.print_table(
        ["camera", "start", ">seconds", "label", ">count", "by", "id", "note"], rows, "No labels."
    )


def _resolve_author(author: str | None, model: str | None) -> dict[str, Any]:
    """Return the `author` and `by_model` keyword arguments for the values of `--author` and `--model`."""
    if author and model is not None:
        raise click.UsageError("A model is its labels' author; give --author or --model.")
    return {"author": author or model, "by_model": model is not None}


@labels.command()
@click.option(
    "--track", "track_ids", metavar="ID", multiple=True, help="On this track. It replaces your earlier label."
)
@click.option("--event", metavar="KEY", help="On the event that contains the segment with this key.")
@click.option("--segment", metavar="KEY", help="On this segment alone.")
@click.option("--camera", metavar="ID", help="On this camera, with --at, or with --from and --to.")
@click.option("--at", metavar="TIME", help="On a moment, such as 2026-01-31T14:30:05Z.")
@click.option("--from", "start", metavar="TIME", help="On a range, from this time.")
@click.option("--to", "end", metavar="TIME", help="Up to, and not including, this time.")
@click.option("--recording", metavar="ID", help="On this one of several overlapping recordings.")
@_timezone_option
@click.option("--name", help="What was seen.")
@click.option("--taxon", metavar="ID", help="Its identifier, such as a WoRMS AphiaID.")
@click.option("--count", type=int, help="The number of animals.")
@click.option(
    "--box",
    metavar="LEFT,TOP,RIGHT,BOTTOM",
    callback=options.make_tuple_parser(4),
    help="Where, in fractions of the frame.",
)
@click.option("--note", help="Free text, which `seareel search --note` searches.")
@click.option("--not-animal", is_flag=True, help="The track or box is a false detection.")
@click.option("--nothing", is_flag=True, help="Reviewed, and nothing was there.")
@_author_option
@_model_option
@options.as_json
@options.archive
def add(archive: Archive, track_ids: tuple[str, ...], not_animal: bool, as_json: bool, **parameters: Any) -> None:
    """Add a label or a note to tracks, an event, a segment, a moment or a range.

    It replaces your earlier label of the same name on the same footage, and so does --nothing with any name.
    """
    parameters |= _resolve_author(parameters.pop("author"), parameters.pop("model"))
    if not_animal:
        if parameters["name"]:
            raise click.UsageError("--not-animal is itself a name; leave out --name.")
        parameters["name"] = NOT_AN_ANIMAL
    if track_ids:
        return _label_tracks(archive, track_ids, as_json, **parameters)
    selectors = {name: parameters.pop(name) for name in ("event", "segment", "camera", "at", "start", "end")}
    selector_names = {name for name, value in selectors.items() if value is not None}
    interval: tuple[Any, Any, Any]
    if selector_names in ({"event"}, {"segment"}):
        key = selectors["event"] or selectors["segment"] or ""
        interval = archive.labels.span_of(key, event="event" in selector_names)
    elif selector_names in ({"camera", "at"}, {"camera", "start", "end"}):
        interval = selectors["camera"], selectors["at"] or selectors["start"] or "", selectors["end"]
    else:
        raise click.UsageError(
            "Give --event, or --segment, or --track, or --camera with --at, or --camera with --from and --to."
        )
    assignment = archive.labels.assign(*interval, **parameters)
    _print_labels([label := assignment.label], as_json)
    _print_replaced_count(len(assignment.change.replaced), as_json)
    if archive.labels.misses_footage(label):
        output.print_warning(
            f"{label.camera}: the label is stored, but there is no footage at its time; check the zone"
        )
    return None


def _label_tracks(archive: Archive, track_ids: tuple[str, ...], as_json: bool, **parameters: Any) -> None:
    fields = {name: parameters.pop(name) or "" for name in ("name", "taxon", "note", "author")}
    by_model = parameters.pop("by_model")
    if any(value is not None and value is not False for value in parameters.values()):
        raise click.UsageError(
            "A track has its own camera, time and box, and is one animal; give --track only --name, --taxon, --note "
            "or --not-animal."
        )
    change = archive.tracks.label(track_ids, **fields, by_model=by_model)
    _print_labels(change.labels, as_json)
    _print_replaced_count(len(change.replaced), as_json)


def _print_replaced_count(label_count: int, as_json: bool) -> None:
    if label_count and not as_json:
        click.echo(f"Replaced {format_count(label_count, 'earlier label')}.")


@labels.command("list")
@options.optional_camera
@options.time_range
@options.as_json
@options.archive
def list_labels(archive: Archive, as_json: bool, **filters: Any) -> None:
    """List labels, by camera and time."""
    _print_labels(archive.labels.list(**filters), as_json)


@labels.command()
@options.required_camera
@options.time_range
@options.as_json
@options.archive
def status(archive: Archive, as_json: bool, **filters: Any) -> None:
    """Show which intervals are not reviewed, which have nothing there, and where something was seen."""
    intervals = [
        (
            timestamps.to_datetime(interval.start_us),
            (interval.end_us - interval.start_us) / timestamps.US_PER_SECOND,
            interval.state,
        )
        for interval in archive.labels.stretches(**filters)
    ]
    if as_json:
        return output.print_json_lines(
            {"camera": filters["camera"], "start": start, "seconds": seconds, "state": state}
            for start, seconds, state in intervals
        )
    rows = ([format_time(start), f"{seconds:.2f}", _STATE_DESCRIPTIONS[state]] for start, seconds, state in intervals)
    return output.print_table(["start", ">seconds", "state"], rows, "No footage.")


@labels.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@options.as_json
@options.archive
def remove(archive: Archive, ids: tuple[str, ...], as_json: bool) -> None:
    """Remove labels. If any id is unknown, none is removed."""
    removed = archive.labels.remove_all(ids)
    if as_json:
        return _print_labels(removed, as_json)
    return click.echo(f"Removed {format_count(len(set(ids)), 'label')}.")


@labels.command()
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="The number of changes.")
@options.as_json
@options.archive
def history(archive: Archive, limit: int, as_json: bool) -> None:
    """List the changes to labels, newest first."""
    _print_changes(islice(archive.labels.iter_changes(), limit), as_json)


@labels.command()
@click.argument("change_id", metavar="CHANGE")
@options.as_json
@options.archive
def undo(archive: Archive, change_id: str, as_json: bool) -> None:
    """Reverse a change that `labels history` lists."""
    change = archive.labels.undo(change_id)
    _print_changes([change] if change.id else [], as_json, "Nothing of that change is left to undo.")


def _print_changes(changes: Iterable[ChangeRecord], as_json: bool, empty_text: str = "No changes.") -> None:
    actions = "added", "replaced", "removed"
    if as_json:
        return output.print_json_lines(
            {"id": change.id, "created": timestamps.to_datetime(change.created_us), "author": change.author}
            | {action: [*map(label_to_json, getattr(change, action))] for action in actions}
            | {"undoes": change.undoes or None}
            for change in changes
        )
    rows = (
        [
            change.id,
            format_time(timestamps.to_datetime(change.created_us)),
            change.author,
            "; ".join(
                f"{action} {_summarize_labels(changed)}" for action in actions if (changed := getattr(change, action))
            ),
        ]
        for change in changes
    )
    return output.print_table(["id", "made", "by", "change"], rows, empty_text)


def _summarize_labels(changed_labels: Sequence[Label]) -> str:
    first = changed_labels[0]
    others = f" and {len(changed_labels) - 1:,} more" if len(changed_labels) > 1 else ""
    return f"{describe_label(first)} at {first.camera} {format_time(first.start)}{others}"


@labels.command("import")
@click.argument("path", metavar="FILE", type=click.Path(exists=True, dir_okay=False))
@click.option("--camera", metavar="ID", help="The camera of rows that name none.")
@_timezone_option
@_author_option
@_model_option
@click.option("--undo", is_flag=True, help="Remove the labels that this file and these options would add.")
@options.as_json
@options.archive
def import_labels(
    archive: Archive, path: str, author: str | None, model: str | None, as_json: bool, **parameters: Any
) -> None:
    """Add the labels in a CSV file. If any row is invalid, none is added."""
    report = archive.labels.import_csv(path, **parameters, **_resolve_author(author, model))
    if as_json:
        return output.print_json_lines([asdict(report)])
    if report.ignored_columns:
        output.print_warning(f"{path}: these columns were not read: {', '.join(report.ignored_columns)}")
    if parameters["undo"]:
        return click.echo(f"Removed {format_count(report.removed, 'label')}.")
    return click.echo(f"Added {format_count(report.added, 'label')}; {report.known:,} already stored.")


@labels.command()
@click.option("-o", "--output", "path", metavar="FILE", default="-", help="Default: standard output.")
@options.optional_camera
@options.time_range
@options.as_json
@options.archive
def export(archive: Archive, path: str, as_json: bool, **filters: Any) -> None:
    """Write labels as CSV, which `labels import` reads back."""
    if path == "-" and as_json:
        return _print_labels(archive.labels.list(**filters), as_json)
    label_count = archive.labels.export_csv(click.open_file("-", "w", "utf-8") if path == "-" else path, **filters)
    if as_json:
        output.print_json_lines([{"path": path, "labels": label_count}])
    elif path != "-":
        click.echo(f"Wrote {format_count(label_count, 'label')} to {output.escape_unprintable(path)}.")
    return None
