"""Format and print command output: tables, JSON lines, warnings and progress bars."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from typing import NoReturn

import click
lazy from tqdm import tqdm

from seareel.core import timestamps
from seareel.core.sizes import format_bytes as format_bytes

# Columns are sized by this many rows, so that a long listing starts at once.
_COLUMN_WIDTH_ROW_COUNT = 200


def escape_unprintable(text: str) -> str:
    """Escape the unprintable characters of `text`, since file names can contain line breaks and terminal codes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def print_warning(message: str) -> None:
    click.echo(f"seareel: {escape_unprintable(message)}", err=True)


def exit_with_error(message: str, exit_status: int = 1) -> NoReturn:
    print_warning(message)
    sys.exit(exit_status)


def confirm_deletion(question: str, outcome: str = "nothing was deleted") -> None:
    """Ask `question` on standard error, and exit with an error that states `outcome` unless the answer is yes."""
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        exit_with_error(f"{outcome}; answer y, or give --yes")


@contextmanager
def open_progress_bar(unit: str = "B") -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback that takes (completed, total), or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    bar_format = "{percentage:3.0f}% |{bar}| {n_fmt}{unit} of {total_fmt}{unit}, {remaining} left"
    with tqdm(
        total=0,
        unit=unit,
        unit_scale=bool(unit),
        bar_format=bar_format,
        smoothing=0.05,
        leave=False,
        delay=0.5,
        file=sys.stderr,
    ) as bar:

        def update_progress(completed: int, total: int) -> None:
            bar.total = total
            bar.update(completed - bar.n)

        yield update_progress


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_time(time: datetime) -> str:
    """Return `time` as ISO 8601 text in UTC, truncated to milliseconds."""
    return timestamps.format_iso(timestamps.to_us(time))[:23] + "Z"


def format_time_us(time_us: int | None) -> str:
    """Return `time_us` as `format_time` does, or "" for None."""
    return "" if time_us is None else format_time(timestamps.to_datetime(time_us))


def print_json_lines(records: Iterable[Mapping[str, object]]) -> None:
    encoder = json.JSONEncoder(default=lambda time: timestamps.format_iso(timestamps.to_us(time)))
    sys.stdout.writelines(encoder.encode(record) + "\n" for record in records)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], empty_message: str) -> None:
    """Print `rows` in aligned columns, or `empty_message` if there are none.

    A header that starts with `>` aligns its column to the right.
    """
    remaining_rows = ([escape_unprintable(cell) for cell in row] for row in rows)
    first_rows = [[header.lstrip(">") for header in headers], *islice(remaining_rows, _COLUMN_WIDTH_ROW_COUNT)]
    if len(first_rows) == 1:
        click.echo(empty_message)
        return
    widths = [max(map(len, column)) for column in zip(*first_rows, strict=True)]
    for row in chain(first_rows, remaining_rows):
        cells = (
            cell.rjust(width) if header[0] == ">" else cell.ljust(width)
            for cell, width, header in zip(row, widths, headers, strict=True)
        )
        sys.stdout.write("  ".join(cells).rstrip() + "\n")
