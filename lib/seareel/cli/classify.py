"""The `classify` command."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from seareel.archive import Archive
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.cli import options, output
from seareel.cli.output import format_count, format_time
lazy from seareel.catalog.tracks.object_track import ObjectTrack
lazy from seareel.classification.report import ClassificationReport

_MAX_LISTED_TRACKS = 1000


def _format_fraction(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.0%}"


def _report_to_json(report: ClassificationReport, uncertain_tracks: Sequence[ObjectTrack]) -> dict[str, object]:
    return asdict(report) | {
        "accuracy": report.accuracy,
        "names": [asdict(name) | {"accuracy": name.accuracy, "precision": name.precision} for name in report.names],
        "check_next": [
            {
                "id": track.id,
                "camera": track.camera,
                "start": track.start,
                "predicted_name": track.name,
                "confidence": track.naming.confidence,
            }
            for track in uncertain_tracks
        ],
    }


def _print_accuracy(report: ClassificationReport) -> None:
    if report.method == "words":
        click.echo("Started from words, whose accuracy is unknown. Label tracks with two names or more to teach it.")
        return
    rows = (
        [
            *(name.name, f"{name.example_count:,}", f"{name.recording_count:,}"),
            *(_format_fraction(name.accuracy), _format_fraction(name.precision)),
            "" if name.tested_count else "not tested: label it in more recordings",
        ]
        for name in report.names
    )
    output.print_table(["name", ">examples", ">recordings", ">accuracy", ">precision", "notes"], rows, "")
    if report.accuracy is not None:
        click.echo(f"Accuracy on recordings that it did not learn from: {report.accuracy:.0%}.")


def _print_report(report: ClassificationReport, uncertain_tracks: Sequence[ObjectTrack]) -> None:
    if not report.model:
        click.echo("No tracks to classify. `seareel tracks` lists them.")
        return
    _print_accuracy(report)
    click.echo(
        f"The model {report.model} named {format_count(report.predicted_count, 'track')}; "
        f"people have named {report.labelled_count:,}. Embedded {format_count(report.embedded_crop_count, 'new crop')}."
    )
    if uncertain_tracks:
        click.echo("\nCheck these next, with `seareel labels add --track ID --name NAME`:")
        rows = (
            [
                *(track.camera, format_time(track.start), track.naming.name, _format_fraction(track.naming.confidence)),
                *(track.prediction.alternative if track.prediction else "", track.id),
            ]
            for track in uncertain_tracks
        )
        output.print_table(["camera", "start", "model's name", ">confidence", "or else", "id"], rows, "")


@click.command()
@options.optional_camera
@options.time_range
@click.option("--origin", metavar="NAME", default=OWN_ORIGIN, help="Classify another detector's or an import's tracks.")
@click.option(
    "--model",
    metavar="NAME|DIRECTORY",
    help="The vision transformer that embeds crops. Default: $SEAREEL_CLASSIFY_MODEL, or DINOv2 small.",
)
@click.option(
    "--words",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="The names to choose from until labels give two. Default: $SEAREEL_WORDS, or a built-in list.",
)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0, _MAX_LISTED_TRACKS),
    default=10,
    show_default=True,
    help="How many tracks to list for checking.",
)
@options.runner
@options.as_json
@options.archive
def classify(archive: Archive, as_json: bool, limit: int, **arguments: Any) -> None:
    """Learn names from your labels, and predict them for the other tracks.

    It learns from all cameras. --camera, --from and --to select the tracks to predict. A prediction never overrides a
    person's label.
    """
    with output.open_progress_bar("") as progress:
        report = archive.classifier.classify(**arguments, progress=progress)
    scope = {name: arguments[name] for name in ("camera", "start", "end", "origin")}
    uncertain_tracks = (
        archive.track_review.list_uncertain(**scope, limit=limit) if limit and not report.problems else []
    )
    if as_json:
        output.print_json_lines([_report_to_json(report, uncertain_tracks)])
    else:
        _print_report(report, uncertain_tracks)
    for message in (*report.warnings, *dict.fromkeys(report.problems)):
        output.print_warning(message)
    if report.problems:
        raise click.exceptions.Exit(1)
