"""Declare the columns of each table with their dtypes, which are the same whether or not it has rows."""

from collections.abc import Callable
from datetime import datetime
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple, get_args, get_type_hints

from seareel.reports.counts.table import CountRow
from seareel.reports.exports import tables

TIME = "datetime64[us, UTC]"
_TEXT, _FLOAT, _INTEGER, _OPTIONAL_INTEGER, _BOOLEAN = "str", "float64", "int64", "Int64", "bool"
_BOX_EDGES = ("left", "top", "right", "bottom")


class Column(NamedTuple):
    """A column's dtype, and the function that reads its value from one of the table's records."""

    dtype: str
    get_value: Callable[[Any], object]


def _declare_attributes(**dtype_by_name: str) -> dict[str, Column]:
    return {name: Column(dtype, attrgetter(name)) for name, dtype in dtype_by_name.items()}


def _declare_items(dtype_by_name: dict[str, str], attribute: str = "") -> dict[str, Column]:
    """Declare a column for each item of the record, or of its `attribute`, which may be None."""

    def declare_item(index: int, dtype: str) -> Column:
        get_items: Callable[[Any], Any] = attrgetter(attribute) if attribute else lambda record: record
        return Column(dtype, lambda record: items[index] if (items := get_items(record)) else None)

    return {name: declare_item(index, dtype) for index, (name, dtype) in enumerate(dtype_by_name.items())}


def _get_dtype(annotation: Any) -> str:
    value_type, *other_types = get_args(annotation) or (annotation,)
    if value_type is int:
        return _OPTIONAL_INTEGER if NoneType in other_types else _INTEGER
    return {str: _TEXT, float: _FLOAT, bool: _BOOLEAN, datetime: TIME}[value_type]


_INTERVAL = _declare_attributes(camera=_TEXT, start=TIME, end=TIME, seconds=_FLOAT)
_DTYPE_BY_HEADER = {
    **dict.fromkeys(("start", "end"), TIME),
    **dict.fromkeys(("seconds", "score", "usable_seconds", "blind_seconds", "unrecorded_seconds"), _FLOAT),
    "events": _INTEGER,
    "unreviewed_events": _INTEGER,
    "max_n": _OPTIONAL_INTEGER,
    "is_animal": _BOOLEAN,
}

EVENTS = _declare_items({header: _DTYPE_BY_HEADER.get(header, _TEXT) for header in tables.EVENT_HEADERS})
REVIEWED_COUNTS = _declare_items({header: _DTYPE_BY_HEADER.get(header, _TEXT) for header in tables.COUNT_HEADERS})
AUTOMATIC_COUNTS = _declare_attributes(**{name: _get_dtype(hint) for name, hint in get_type_hints(CountRow).items()})
SEGMENTS = {
    **_INTERVAL,
    **_declare_attributes(kind=_TEXT, intact=_BOOLEAN, bytes=_INTEGER, source=_TEXT, offset=_FLOAT, key=_TEXT),
    "score": Column(_FLOAT, attrgetter("row.score")),
    "reason": Column(_TEXT, attrgetter("row.reason")),
    "blind": Column(_TEXT, attrgetter("row.blind")),
    "time_unreliable": Column(_BOOLEAN, attrgetter("row.time_unreliable")),
    **_declare_items(dict.fromkeys(("latitude", "longitude", "depth_m"), _FLOAT), "row.position"),
}
TRACKS = {
    **_INTERVAL,
    **_declare_attributes(id=_TEXT, origin=_TEXT, name=_TEXT),
    **{name: Column(_TEXT, attrgetter(f"naming.{name}")) for name in ("taxon", "named_by", "author")},
    "confidence": Column(_FLOAT, attrgetter("naming.confidence")),
    "is_checked": Column(_BOOLEAN, attrgetter("naming.is_checked")),
    "is_disputed": Column(_BOOLEAN, attrgetter("naming.is_disputed")),
    **_declare_attributes(is_animal=_BOOLEAN, predicted_name=_TEXT, is_crowded=_BOOLEAN, is_video_deleted=_BOOLEAN),
    **_declare_attributes(direction=_TEXT, heading=_FLOAT, speed=_FLOAT, length=_FLOAT),
    **_declare_items(dict.fromkeys(_BOX_EDGES, _FLOAT), "best_sample.box"),
    "source": Column(_TEXT, lambda track: track.pieces[0].recording.source),
}
BOXES = _declare_items({"camera": _TEXT, "track_id": _TEXT, "time": TIME, **dict.fromkeys(_BOX_EDGES, _FLOAT)})
LABELS = {
    **_INTERVAL,
    **_declare_attributes(verdict=_TEXT, name=_TEXT, taxon=_TEXT, count=_OPTIONAL_INTEGER),
    **_declare_items(dict.fromkeys(_BOX_EDGES, _FLOAT), "box"),
    **_declare_attributes(note=_TEXT, author=_TEXT, by_model=_BOOLEAN, created=TIME, id=_TEXT, recording=_TEXT),
}
