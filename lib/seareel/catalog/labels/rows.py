"""The rows of labels. A label is attached to capture time, so it outlives the segments that it was put on.

labels  CAMERA/CLASS/START/HASH   a scan gives a camera's labels of one duration class, in time order

An overlap scan must start earlier by the maximum label duration. With one scan per duration class, a label on a
whole year does not make every scan read a year of short labels.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from copy import replace
from dataclasses import field
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import unquote

from seareel import orm
from seareel.catalog import cells, keys
from seareel.catalog.records import Destination
from seareel.core.image.attributes import Box
from seareel.core.intervals import Interval
from seareel.core.timestamps import CameraInterval, format_compact, to_datetime

# Users and the web page round times. This tolerance is shorter than one frame.
ROUNDING_TOLERANCE_US = 10_000
# The longest label of each class: about a second, a minute, an hour, three days, half a year, and any.
_CLASS_MAX_DURATION_US = (1 << 20, 1 << 26, 1 << 32, 1 << 38, 1 << 44, 1 << 54)


class Label(orm.Row, CameraInterval, table="labels", checksum="crc"):
    """An annotation of an interval of one camera's capture time, by a person or a model."""

    key: Annotated[str, orm.Key()]
    camera: Annotated[str, orm.Keyword()]
    start_us: Annotated[int, orm.Number()]
    end_us: Annotated[int, orm.Number()]
    """Exclusive. A label on an instant lasts one microsecond."""
    verdict: Annotated[Literal["seen", "nothing", ""], orm.Keyword()] = ""
    """`nothing` is "reviewed, nothing there". A label that is only a note has none."""
    name: str = ""
    taxon: str = ""
    count: int | None = None
    box: Box | None = None
    note: str = ""
    author: str = ""
    by_model: bool = False
    recording: str = ""
    """The lineage of the one recording that it is about. If empty, it is about every recording at its time."""
    created_us: int | None = field(default=None, compare=False)
    """When the label was made, or None if that is unknown. It is not part of the label's identity."""

    @property
    def created(self) -> datetime | None:
        return None if self.created_us is None else to_datetime(self.created_us)

    @property
    def words(self) -> Annotated[str, orm.Text()]:
        """The name, taxon and note as one indexed text, so that one `Matches` searches all three."""
        return "\n".join(filter(None, (self.name, self.taxon, self.note)))

    @property
    def id(self) -> str:
        return self.key

    @property
    def interval(self) -> Interval:
        return self.start_us, self.end_us

    def with_destination(self, destination: Destination) -> Label:
        """Return this label under the camera of `destination` and shifted by it, with the key that it has there."""
        start_us, end_us = self.start_us + destination.shift_us, self.end_us + destination.shift_us
        return assign_label_key(replace(self, camera=destination.camera, start_us=start_us, end_us=end_us))


def assign_label_key(label: Label) -> Label:
    """Return `label` with a key derived from all of its content, so that no label is stored twice."""
    content = label.end_us, label.verdict, label.name, label.taxon, label.count, label.box, label.note
    # An empty `recording` is left out, so that labels of earlier releases keep their keys.
    origin = label.author, label.by_model, *filter(None, [label.recording])
    content_hash = keys.compute_short_hash(cells.encode_record((*content, *origin)))
    prefix = _build_key_prefix(label.camera, bisect_left(_CLASS_MAX_DURATION_US, label.end_us - label.start_us))
    return replace(label, key=f"{prefix}{format_compact(label.start_us)}/{content_hash}")


def has_same_interval(first: Label, second: Label) -> bool:
    """Return whether the intervals of two labels overlap, and differ by no more than a rounding error."""
    difference_us = max(abs(first.start_us - second.start_us), abs(first.end_us - second.end_us))
    return difference_us <= ROUNDING_TOLERANCE_US and first.start_us < second.end_us and second.start_us < first.end_us


def iter_overlapping_labels(db: orm.Database, camera: str, start_us: int | None, end_us: int | None) -> Iterator[Label]:
    """Yield the labels that overlap the interval, ordered by start. This reads the store, not the index."""
    key_range = _build_key_prefix(camera, 0), _build_key_prefix(camera, len(_CLASS_MAX_DURATION_US))
    longest_label = next(db.scan(Label, *key_range, reverse=True), None)
    if longest_label is None:
        return
    scans = []
    for duration_class in range(int(longest_label.key.split("/")[1]) + 1):
        prefix = _build_key_prefix(camera, duration_class)
        start_suffix = "" if start_us is None else format_compact(start_us - _CLASS_MAX_DURATION_US[duration_class])
        stop_suffix = "~" if end_us is None else format_compact(end_us)
        scans.append(db.scan(Label, prefix + start_suffix, prefix + stop_suffix))
    for label in heapq.merge(*scans, key=lambda label: label.start_us):
        if start_us is None or label.end_us > start_us:
            yield label


def list_labelled_cameras(db: orm.Database) -> list[str]:
    """Return the camera names in the labels' keys, so that a damaged label does not hide the other cameras."""
    names, start_key = [], ""
    while row := next(db.scan_with_damage(Label, start_key, None), None):
        key = row.key if isinstance(row, Label) else row.key.decode(errors="replace")
        names.append(unquote(prefix := key.partition("/")[0]))
        start_key = max(prefix + "0", key + "\0")
    return sorted(set(names))


def _build_key_prefix(camera: str, duration_class: int) -> str:
    return f"{keys.build_camera_key(camera).decode()}/{duration_class}/"
