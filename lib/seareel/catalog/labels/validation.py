"""Validate and normalize the fields of a label."""

import getpass
import os
import re
import time
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Literal

from seareel.catalog.labels.names import NOT_AN_ANIMAL, is_false_detection_name
from seareel.catalog.labels.rows import Label, assign_label_key
from seareel.core import timestamps
from seareel.core.errors import InputError
from seareel.core.image.attributes import Box
from seareel.core.settings import validate_camera_name

MAX_NAME_LENGTH = 200
MAX_NOTE_LENGTH = 10_000
MAX_COUNT = 1_000_000_000
_VALID_YEARS = range(1900, 2200)
_get_user_name = cache(getpass.getuser)


def make_label(
    camera: str,
    start_us: int,
    end_us: int | None,
    *,
    name: str,
    taxon: str,
    count: int | None,
    box: Sequence[float] | None,
    note: str,
    author: str,
    nothing: bool,
    by_model: bool,
    recording: str = "",
    created_us: int | None = None,
) -> Label:
    """Return a normalized label with its key, or raise `InputError`.

    Without `end_us`, it lasts one microsecond. `created_us` defaults to the current time.
    """
    end_us = start_us + 1 if end_us is None or end_us == start_us else end_us
    if end_us < start_us:
        start, end = timestamps.format_iso(start_us), timestamps.format_iso(end_us)
        raise InputError(f"{start} to {end}: it ends before it starts; check both times")
    for time_us in (start_us, end_us):
        if timestamps.to_datetime(time_us).year not in _VALID_YEARS:
            raise InputError(f"{timestamps.format_iso(time_us)}: no footage is of that year; check the time")
    name = _normalize_text("name", name)
    taxon = _normalize_text("taxon", taxon)
    author = normalize_author(author)
    # Spreadsheets take an identifier for a number, and write 107315 as 107315.0 or 107,315.
    if numeric_match := re.fullmatch(r"(\d+|\d{1,3}(?:[ ,.]\d{3})+)(?:[.,]0)?", taxon):
        taxon = re.sub(r"\D", "", numeric_match[1])
    note = _normalize_text("note", note, MAX_NOTE_LENGTH)
    if count is not None and (type(count) is not int or not 0 <= count <= MAX_COUNT):
        raise InputError(f"count {count}: a count is a whole number from 0 to {MAX_COUNT:,}")
    if by_model and not author:
        raise InputError("a model's label needs an author; give the model's name")
    verdict = _derive_verdict(bool(name or taxon), count, box is not None, bool(note), nothing)
    if is_false_detection_name(name):
        if taxon:
            raise InputError(f'"{NOT_AN_ANIMAL}" cannot have the taxon {taxon}; leave out one or the other')
        # It is neither a sighting nor a claim about the rest of the frame.
        name, verdict = NOT_AN_ANIMAL, ""
    return assign_label_key(
        Label(
            key="",
            camera=validate_camera_name(camera),
            start_us=start_us,
            end_us=end_us,
            verdict=verdict,
            name=name,
            taxon=taxon,
            count=count,
            box=None if box is None else _validate_box(box),
            note=note,
            author=author or get_default_author(),
            by_model=bool(by_model),
            recording=_normalize_text("recording", recording),
            created_us=time.time_ns() // 1000 if created_us is None else created_us,
        )
    )


def _derive_verdict(
    has_name: bool, count: int | None, has_box: bool, has_note: bool, nothing: bool
) -> Literal["seen", "nothing", ""]:
    """Return the value of `Label.verdict`. Raise `InputError` if the fields are contradictory or all empty."""
    if nothing:
        if has_name or count or has_box:
            raise InputError('"nothing there" cannot have a name, taxon, count or box; leave out one or the other')
        return "nothing"
    if count == 0:
        # "No crabs" is neither a sighting nor a claim that nothing else was there.
        if not has_name:
            raise InputError('a count of 0 needs a name or taxon; if nothing at all was there, mark it "nothing"')
        return ""
    if has_name or count or has_box:
        return "seen"
    if not has_note:
        raise InputError('the label is empty; give a name, taxon, count, box or note, or mark it "nothing"')
    return ""


def _normalize_text(field_name: str, text: str, max_length: int = MAX_NAME_LENGTH) -> str:
    if len(text) > max_length:
        raise InputError(
            f"{field_name} {text[:40]!r}...: it has {len(text):,} characters; shorten it to {max_length:,}"
        )
    if text.encode(errors="ignore").decode() != text:
        raise InputError(f"{field_name} {text[:40]!r}: this is not valid UTF-8; type it again")
    # The same text must give the same key, whatever the operating system's Unicode form and line endings.
    text = "\n".join(unicodedata.normalize("NFC", text).replace("\0", "").replace("\xa0", " ").strip().splitlines())
    return text if field_name == "note" else " ".join(text.split())


def _validate_box(box: Sequence[float]) -> Box:
    if len(box) != 4 or not (0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1):
        box_text = ",".join(f"{side:g}" for side in box[:5])
        raise InputError(f"box {box_text}: a box is LEFT,TOP,RIGHT,BOTTOM in fractions of the frame from 0 to 1")
    left, top, right, bottom = (abs(float(side)) for side in box)
    return left, top, right, bottom


def normalize_author(author: str | None) -> str:
    """Return `author` as it is stored, or "" if it has no visible character."""
    author = _normalize_text("author", author or "")
    return author if any(unicodedata.category(character)[0] in "LNPS" for character in author) else ""


def get_default_author() -> str:
    try:
        return _normalize_text("author", os.environ.get("SEAREEL_AUTHOR", "")) or _get_user_name()
    except (KeyError, OSError) as error:
        raise InputError("this account has no user name; give an author, or set SEAREEL_AUTHOR") from error
