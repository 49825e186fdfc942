"""The `seareel` command. Each command parses its input, calls one `Archive` operation, and prints the result."""

import os
import sys

import click

from seareel.cli import (
    backup,
    browse,
    camera,
    classify,
    counts,
    demo,
    detections,
    index,
    ingest,
    labels,
    live,
    maintenance,
    plan,
    publish,
    retention,
    review,
    search,
    sensors,
    serve,
    stills,
    tables,
    tracks,
)
from seareel.cli.output import exit_with_error
from seareel.core.errors import SeareelError

_HELP_SECTIONS = {
    "Archiving": (
        *(demo.demo, ingest.sources, ingest.ingest, live.watch, live.health),
        *(camera.camera, stills.stills, sensors.sensors),
    ),
    "Browsing": (
        *(serve.serve, browse.stats, browse.events, tracks.tracks, browse.segments, search.search),
        *(
            labels.labels,
            classify.classify,
            detections.detections,
            counts.counts,
            counts.sample,
            review.activity,
            review.audit,
        ),
    ),
    "Exporting": (
        *(browse.export, browse.frames, tables.export_events, tables.export_counts, tables.export_table),
        *(publish.export_biigle, publish.export_viame, publish.export_coco),
        *(publish.export_ifdo, publish.export_camtrap, publish.export_dwc),
    ),
    "Cues": (live.cues, live.rehearse, live.firings),
    "Maintenance": (
        *(backup.verify, backup.copy, backup.restore),
        *(retention.retention, maintenance.shrink, maintenance.delete, maintenance.retime),
        *(search.describe, index.reindex, plan.plan),
    ),
}


class _SectionedGroup(click.Group):
    """A click group whose help lists its commands under the headings of `_HELP_SECTIONS`."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _HELP_SECTIONS.items():
            with formatter.section(title):
                rows = [(f"{command.name:{width}}", command.get_short_help_str(200)) for command in commands]
                formatter.write_dl(rows)


@click.group(
    cls=_SectionedGroup,
    commands=[command for commands in _HELP_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="seareel")
def seareel() -> None:
    """An archive for fixed seafloor cameras: keeps what happens bit-exact, and reduces the rest."""


def main() -> None:
    """Run the command line, and report each expected error as one line on standard error with a nonzero exit status."""
    # Nothing here multiplies large matrices, and OpenBLAS's idle threads would take time from the decoders.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        sys.exit(seareel.main(prog_name="seareel", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else "seareel"
        exit_with_error(f"{error.format_message()} See `{command_path} --help`.", 2)
    except click.Abort:
        exit_with_error("interrupted; run the same command again to finish the work", 130)
    except SeareelError as error:
        exit_with_error(str(error))
    except OSError as error:
        cause = f"{error.filename or 'writing failed'}: {error.strerror or error}"
        exit_with_error(f"{cause}; check the path and its free space, then run again")
