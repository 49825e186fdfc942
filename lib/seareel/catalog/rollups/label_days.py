"""Summarize a camera's labels by the day on which they start, so that a request need not read all of them.

archive     label-days/CAMERA/EPOCH     one get returns the summary of every day that has labels

The row follows the journal of the labels table, as an index does, so only the days of changed keys are read again.
"""

import secrets
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from seareel.catalog import keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY, parse_key_time_us
from seareel.catalog.labels.names import RawName
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.rollups.reader import RollupReader
from seareel.core.errors import DamageError, StoreError
from seareel.core.intervals import Interval, merge_intervals
from seareel.orm.journal import Journal, LogPosition, hash_intents

# The row of a camera whose labels have not changed is written again once it is this many pages behind the log.
_MAX_PAGE_LAG = 50


class LabelDay(msgspec.Struct, frozen=True, array_like=True):
    """The labels that start on one day."""

    version: str
    """Changes whenever one of the labels may have, even if a later change undoes that."""
    end_us: int
    """No label ends later."""
    name_counts: list[tuple[str, str, bool, int]]
    """The number of labels with each (name, taxon, `by_model`)."""


class _StoredDays(msgspec.Struct, frozen=True, array_like=True):
    version: str
    position: LogPosition
    days: dict[int, LabelDay]


class LabelDays:
    """Finds the days whose labels may overlap an interval."""

    def __init__(self, days: dict[int, LabelDay]) -> None:
        self._days = days
        self._long_days = sorted(day for day, summary in days.items() if summary.end_us > (day + 2) * US_PER_DAY)

    def hash_versions(self, interval: Interval) -> str:
        """Return a hash of the versions of those days."""
        first_day, last_day = interval[0] // US_PER_DAY - 1, (interval[1] - 1) // US_PER_DAY
        candidates = (*self._long_days[: bisect_left(self._long_days, first_day)], *range(first_day, last_day + 1))
        versions = [
            (day, summary.version)
            for day in candidates
            if (summary := self._days.get(day)) and summary.end_us > interval[0]
        ]
        return keys.compute_short_hash(msgspec.msgpack.encode(versions))


def read_label_days(catalog: Catalog, rollups: RollupReader) -> dict[int, LabelDay]:
    """Return the summaries by day since the epoch. Raise `DamageError` if a label that must be read is corrupt."""
    camera, journal = rollups.camera, Journal(catalog._store, Label.__table__)
    row = rollups.store.read_row("label-days", camera, 0)
    stored = msgspec.msgpack.decode(row.value, type=_StoredDays) if row.value else None
    if not stored and next(iter_overlapping_labels(catalog.db, camera, None, None), None) is None:
        return {}
    # The intent records of a full or read-only store remain, and are read below.
    with suppress(StoreError):
        journal.flush_to_log()
    intents = list(journal.iter_intents())
    position, changed_days = LogPosition(), None
    with suppress(DamageError):
        if stored and (logged_changes := journal.read_changes_since(stored.position)):
            position, changed_keys = logged_changes
            changed_days = _find_days(camera, changed_keys.union(*(intent.keys for intent in intents)))
    if changed_days is None:
        position = journal.get_last_position()
    version = keys.compute_short_hash(f"{position.name}/{hash_intents(intents) or secrets.token_hex(8)}".encode())
    if not stored or changed_days is None:
        days = _summarize_labels(iter_overlapping_labels(catalog.db, camera, None, None), version)
    elif stored.version == version or (not changed_days and position.number - stored.position.number < _MAX_PAGE_LAG):
        return stored.days
    else:
        days = stored.days | {day: LabelDay(version, (day + 1) * US_PER_DAY, []) for day in changed_days}
        intervals = sorted((day * US_PER_DAY, (day + 1) * US_PER_DAY) for day in changed_days)
        for start_us, end_us in merge_intervals(intervals):
            labels = iter_overlapping_labels(catalog.db, camera, start_us, end_us)
            days |= _summarize_labels((label for label in labels if label.start_us >= start_us), version)
    rollups.store.replace_row(row, msgspec.msgpack.encode(_StoredDays(version, position, days)))
    return days


def count_label_names(
    catalog: Catalog, camera_rollups: Iterable[RollupReader], *, include_models: bool = False
) -> Counter[RawName]:
    """Count the cameras' labels of all times by name, so that a name has the same spelling and taxon in any range."""
    counts = Counter[RawName]()
    for rollups in camera_rollups:
        for day in read_label_days(catalog, rollups).values():
            for name, taxon, by_model, count in day.name_counts:
                if include_models or not by_model:
                    counts[name, taxon] += count
    return counts


def _find_days(camera: str, label_keys: Iterable[bytes]) -> set[int]:
    """Return the days on which those of `label_keys` that belong to `camera` start."""
    prefix = keys.build_camera_key(camera) + b"/"
    return {parse_key_time_us(key.removeprefix(prefix)) // US_PER_DAY for key in label_keys if key.startswith(prefix)}


def _summarize_labels(labels: Iterable[Label], version: str) -> dict[int, LabelDay]:
    ends_us: dict[int, int] = {}
    name_counts: dict[int, Counter[tuple[str, str, bool]]] = defaultdict(Counter)
    for label in labels:
        day = label.start_us // US_PER_DAY
        ends_us[day] = max(label.end_us, ends_us.get(day, label.end_us))
        name_counts[day][label.name, label.taxon, label.by_model] += 1
    return {
        day: LabelDay(version, end_us, [(*name, count) for name, count in name_counts[day].items()])
        for day, end_us in ends_us.items()
    }
