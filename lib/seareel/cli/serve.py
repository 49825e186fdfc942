"""The `serve` command."""

from contextlib import suppress

import click

from seareel.archive import Archive
from seareel.cli import options
lazy from seareel.web import server
lazy from seareel.web.access import AccessPolicy

_EXISTING_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8360, metavar="N", help="Default: 8360; 0 for any.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: this machine only.")
@click.option(
    "--allow-host", "names", multiple=True, metavar="NAME", help="A host name that browsers may use. Repeatable."
)
@click.option("--read-only", is_flag=True, help="Refuse all changes.")
@click.option("--certificate", type=_EXISTING_FILE, help="Serve HTTPS with this PEM file.")
@click.option("--key", type=_EXISTING_FILE, help="The certificate's private key, if it is in a separate file.")
@click.option(
    "--conversions",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="The maximum number of videos converted for browsers at once. Default: one per core.",
)
@click.option(
    "--cache",
    type=click.IntRange(1, 1_000_000),
    default=256,
    metavar="MB",
    help="The memory cache for converted video. Default: 256.",
)
@options.archive
def serve(
    archive: Archive,
    port: int,
    host: str,
    names: tuple[str, ...],
    read_only: bool,
    certificate: str | None,
    key: str | None,
    conversions: int | None,
    cache: int,
) -> None:
    """Watch, search, review and export in a browser.

    To allow access from other machines, set SEAREEL_PASSWORD, SEAREEL_READ_ONLY_PASSWORD or both, and give --host.
    """
    if key and not certificate:
        raise click.UsageError("--key belongs to a certificate; add --certificate.")
    access = AccessPolicy.from_environment(host, names, read_only)
    archive.streams.set_limits(conversions, cache * 1_000_000)
    note = "" if archive.exists() else f" There is no archive at {archive.location} yet; the page shows how to begin."
    tls = (certificate, key) if certificate else None
    with suppress(KeyboardInterrupt):
        server.run_server(
            archive, access, port, tls, lambda url: click.echo(f"Seareel is at {url}  (Ctrl-C stops it){note}")
        )
