"""Read and write labels as CSV."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from datetime import UTC, tzinfo
from functools import cache
from typing import IO

from seareel.catalog.labels.rows import Label, assign_label_key
from seareel.catalog.labels.validation import MAX_COUNT, MAX_NOTE_LENGTH, make_label
from seareel.core.errors import InputError
from seareel.core.files import csv_io
from seareel.core.files.paths import PathInput
from seareel.core.timestamps import US_PER_SECOND, format_iso

_BOX_COLUMNS = ("left", "top", "right", "bottom")
_HEADERS = (
    "camera",
    "start",
    "end",
    "verdict",
    "name",
    "taxon",
    "count",
    *_BOX_COLUMNS,
    "note",
    "author",
    "by_model",
    "id",
    "created",
    "recording",
)
_COLUMN_ALIASES: dict[str, tuple[str, ...]] = dict.fromkeys(_HEADERS, ()) | {
    "camera": ("camera id", "camera name"),
    "date": ("day",),
    "start": ("start time", "from", "time", "timestamp", "datetime", "start utc", "start time utc", "time utc"),
    "end": ("end time", "to", "stop", "end utc", "end time utc"),
    "seconds": (),
    "name": ("label", "species", "scientific name"),
    "taxon": ("taxon id", "aphia id", "scientific name id"),
    "count": ("individual count",),
    "note": ("notes", "comment", "comments", "remarks"),
    "author": ("observer", "annotator"),
    **{side: (f"box {side}",) for side in _BOX_COLUMNS},
}
_VERDICT_BY_SPELLING = {
    "": "",
    "seen": "seen",
    "nothing": "nothing",
    "nothingthere": "nothing",
    "reviewednothingthere": "nothing",
}
_TIME_OF_DAY_PATTERN = re.compile(r"\d{1,2}:\d\d")
_MAX_DURATION_SECONDS = 1e9
_EXPORTED_ID_PATTERN = re.compile(r"[^/]+/\d/\d{8}T[^/]+/[^/]+")


def write_labels(target: PathInput | IO[str], labels: Iterable[Label]) -> int:
    """Write `labels` to `target`, and return their count."""

    def build_row(label: Label) -> list[csv_io.CellValue]:
        time_cells = label.camera, label.start, label.end if label.end_us - label.start_us > 1 else None
        content_cells = label.verdict, label.name, label.taxon, label.count, *(label.box or [None] * len(_BOX_COLUMNS))
        origin_cells = label.author, label.by_model, label.key, label.created, label.recording
        return [*time_cells, *content_cells, label.note, *origin_cells]

    return csv_io.write_csv(target, _HEADERS, map(build_row, labels))


def read_labels(
    path: PathInput,
    resolve_camera: Callable[[str], str],
    on_ignored_column: Callable[[str], object],
    *,
    camera: str | None,
    zone: tzinfo | None,
    author: str,
    by_model: bool,
) -> Iterator[Label]:
    """Yield the labels of a CSV file. `camera`, `zone` and `author` are defaults, and `by_model` applies to every row.

    Rows in which one author saw one name at one time are different animals, and give one label with their total
    count. Rows with a box or with an exported id are never summed.
    """
    groups: dict[Label, list[Label]] = defaultdict(list)
    for label, is_exported in _read_rows(path, resolve_camera, on_ignored_column, camera, zone, author, by_model):
        if label.verdict != "seen" or label.box or is_exported:
            yield label
        else:
            groups[replace(label, key="", name=label.name.casefold(), count=None, note="")].append(label)
    for group in groups.values():
        yield group[0] if len(group) == 1 else _sum_sightings(path, group)


def _sum_sightings(path: PathInput, labels: Sequence[Label]) -> Label:
    """Merge `labels` into one, independently of their order, so that importing a re-sorted file adds nothing."""
    count = sum(label.count or 1 for label in labels)
    note = "\n".join(sorted({label.note for label in labels if label.note}))
    if count > MAX_COUNT or len(note) > MAX_NOTE_LENGTH:
        limits = f"a count of {MAX_COUNT:,} or {MAX_NOTE_LENGTH:,} characters of notes"
        raise InputError(
            f"{os.fspath(path)}: the rows at {format_iso(labels[0].start_us)} together exceed {limits}; reduce them"
        )
    return assign_label_key(replace(labels[0], name=min(label.name for label in labels), count=count, note=note))


def _read_rows(
    path: PathInput,
    resolve_camera: Callable[[str], str],
    on_ignored_column: Callable[[str], object],
    camera: str | None,
    zone: tzinfo | None,
    author: str,
    by_model: bool,
) -> Iterator[tuple[Label, bool]]:
    """Yield each row's label, and whether `write_labels` wrote the row."""

    @cache
    def detect_day_first() -> bool | None:
        # A pipe cannot be read twice.
        rows = csv_io.read_csv_rows(path, _COLUMN_ALIASES, ["start"]) if os.path.isfile(path) else ()
        return csv_io.is_day_first(row[column] for row in rows for column in ("date", "start", "end"))

    rows = map(_drop_na_cells, csv_io.read_csv_rows(path, _COLUMN_ALIASES, ["start"], on_ignored_column))
    for row_index, row in enumerate(rows):
        if _is_totals_row(row) or (row_index == 0 and _is_units_row(row)):
            continue
        is_exported = _EXPORTED_ID_PATTERN.fullmatch(row["id"]) is not None
        with row.add_error_location():
            if not (row_camera := row["camera"] or camera):
                raise InputError("it names no camera; fill in the column `camera`, or give --camera")
            if (verdict := _VERDICT_BY_SPELLING.get(csv_io.normalize_name(row["verdict"]))) is None:
                raise InputError(f"verdict {row['verdict'][:40]!r} is unknown; write seen or nothing, or leave it out")
            label = make_label(
                resolve_camera(row_camera),
                *_parse_interval(row, zone, detect_day_first),
                name=row["name"],
                taxon=row["taxon"],
                count=row.parse_int("count"),
                box=_parse_box(row),
                note=row["note"],
                author=row["author"] or author,
                nothing=verdict == "nothing",
                by_model=row.parse_bool("by_model") or by_model,
                # In other files, a column of this name usually holds a file name.
                recording=row["recording"] if is_exported else "",
                created_us=_parse_created_us(row, detect_day_first) if is_exported else None,
            )
            if verdict == "seen" and label.verdict != "seen":
                raise InputError("its verdict is seen, but it has no name; give a name, taxon, box or a count above 0")
        yield label, is_exported


def _is_totals_row(row: csv_io.CsvRow) -> bool:
    return not row["start"] and any(
        csv_io.normalize_name(cell) in ("total", "totals", "sum") for cell in row.cells.values()
    )


def _is_units_row(row: csv_io.CsvRow) -> bool:
    """Return whether `row` has neither a number nor anything that a label could be made of."""
    has_content = any(row[column] for column in ("name", "taxon", "note", "verdict"))
    return not has_content and not re.search(r"\d", "".join(row.cells.values()))


def _parse_created_us(row: csv_io.CsvRow, detect_day_first: Callable[[], bool | None]) -> int | None:
    text = csv_io.reorder_date_to_iso(row["created"], detect_day_first)
    return csv_io.parse_local_time_us(text, UTC) if text else None


def _drop_na_cells(row: csv_io.CsvRow) -> csv_io.CsvRow:
    """Drop the `NA` cells that R writes for missing values, so that they do not become an animal's name."""
    text_columns = ("camera", "note", "author", "name" if row["verdict"] == "seen" else "")
    return replace(row, cells={name: cell for name, cell in row.cells.items() if cell != "NA" or name in text_columns})


def _parse_interval(
    row: csv_io.CsvRow, zone: tzinfo | None, detect_day_first: Callable[[], bool | None]
) -> tuple[int, int | None]:
    def parse_time_cell(column: str) -> int:
        text = f"{row['date']} {row[column]}".strip() if _TIME_OF_DAY_PATTERN.match(row[column]) else row[column]
        return csv_io.parse_local_time_us(
            csv_io.reorder_date_to_iso(text, detect_day_first), UTC if "utc" in row.headers[column].lower() else zone
        )

    if not row["start"]:
        raise InputError("it has no start time; give one, or remove the row")
    start_us = parse_time_cell("start")
    if row["end"]:
        return start_us, parse_time_cell("end")
    seconds = row.parse_float("seconds") or 0
    if not 0 <= seconds <= _MAX_DURATION_SECONDS:
        raise InputError(f"seconds {row['seconds']}: a length is from 0 to {_MAX_DURATION_SECONDS:,.0f} seconds")
    return start_us, start_us + round(seconds * US_PER_SECOND)


def _parse_box(row: csv_io.CsvRow) -> list[float] | None:
    sides = [side for side in map(row.parse_float, _BOX_COLUMNS) if side is not None]
    if 0 < len(sides) < len(_BOX_COLUMNS):
        raise InputError("its box lacks a side; give left, top, right and bottom, or none of them")
    return sides or None
