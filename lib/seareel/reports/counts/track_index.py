"""Cache each day's observations of a camera, so that counts and review queues read no track.

archive     observations/CAMERA/DAY     one get returns an observation of each track that overlaps the day
            animals/CAMERA/DAY          one batch returns each day's summary, whose size does not depend on its tracks

Both are validated when they are read. After a change to footage, tracks, predictions or the counting line the day is
rebuilt, and after a change to labels only the tracks near those labels are read. Only `OWN_ORIGIN` is cached.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from copy import replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from seareel.catalog import keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.labels.names import is_animal_name
from seareel.catalog.labels.rows import iter_overlapping_labels
from seareel.catalog.rollups.cache import RollupRow
from seareel.catalog.rollups.label_days import LabelDays, read_label_days
from seareel.catalog.rollups.period_rollup import Int64Array
from seareel.catalog.rollups.reader import RollupReader, open_rollup_readers
from seareel.catalog.tracks.label_matching import LABEL_TOLERANCE_US
from seareel.catalog.tracks.reader import iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval, clip_intervals, merge_intervals, subtract_intervals
from seareel.core.limits import MAX_CELL_BYTES
from seareel.reports.counts import periods
from seareel.reports.counts.observations import Observation, TrackObserver, contains_time, rename_observation
from seareel.reports.counts.queues import GroupSummary, summarize_groups

STEP_US = US_PER_DAY // 96
"""Every time zone's offset is a multiple of this, so local hours are whole steps."""
TOTAL_COLUMN_COUNT = 4
# It is part of the fingerprint, so that rows which an earlier release derived in another way are rebuilt.
_INDEX_VERSION = 2
_UNKNOWN_HASH = "unknown"
# Reading the tracks of a short interval costs about as much as reading this many tracks in one scan.
_TRACKS_PER_LOOKUP = 10
# Observations compress to less than half their size.
_MAX_STORED_BYTES = 2 * MAX_CELL_BYTES


class _LabelVersion(NamedTuple):
    """A label's identity. Its key is a hash of its content."""

    start_us: int
    end_us: int
    key: str
    created_us: int


class DayObservations(msgspec.Struct, frozen=True, array_like=True):
    """The tracks that overlap a day."""

    fingerprint: str
    label_span: Interval
    """The time in which a label can affect one of the tracks."""
    label_hash: str
    labels: list[_LabelVersion]
    """The labels in `label_span` that `observations` reflect."""
    untracked: list[Interval]
    observations: list[Observation]


class DaySummary(msgspec.Struct, frozen=True, array_like=True):
    """The totals of the tracks that begin in a day."""

    fingerprint: str
    label_span: Interval
    label_hash: str
    packed_steps: bytes
    """The result of `TrackIndex.count_animals` for the day's steps, as little-endian 64-bit integers."""
    groups: list[GroupSummary]

    @property
    def step_totals(self) -> Int64Array:
        return np.frombuffer(self.packed_steps, "<i8").reshape(-1, TOTAL_COLUMN_COUNT)


class TrackIndex:
    """The days of one camera that overlap `time_range`. Days count from the epoch. Use it for one request only."""

    def __init__(self, catalog: Catalog, rollups: RollupReader, time_range: Interval, origin: str = OWN_ORIGIN) -> None:
        self.camera, self.time_range = rollups.camera, time_range
        self._catalog, self._rollups, self._origin = catalog, rollups, origin
        self._fingerprints = self._compute_fingerprints()
        self._observations_by_day: dict[int, DayObservations] = {}
        self.days = list(self._fingerprints)
        """The days that have dense footage or may have tracks, in ascending order."""

    def read_summaries(self) -> dict[int, DaySummary]:
        """Return the summary of each of `days`."""
        rows = self._rollups.store.read_rows("animals", self.camera, (day * US_PER_DAY for day in self.days))
        return {day: self._update_summary(day, row) for day, row in zip(self.days, rows, strict=True)}

    def read_day(self, day: int) -> DayObservations:
        """Return the observations of one of `days`."""
        if self._origin != OWN_ORIGIN:
            if day not in self._observations_by_day:
                self._observations_by_day[day] = self._apply_label_changes(self._build_day(day))
            return self._observations_by_day[day]
        row = self._rollups.store.read_row("observations", self.camera, day * US_PER_DAY)
        cached = self._decode_if_current(row, DayObservations, day)
        current = self._apply_label_changes(cached or self._build_day(day))
        if current is not cached:
            self._write_row(row, current)
        return current

    def list_observations(self) -> tuple[list[Observation], list[Interval]]:
        """Return the observations that overlap `time_range` and are not duplicates, and the untracked time in it."""
        (start_us, end_us), untracked = self.time_range, list[Interval]()
        observations_by_id: dict[str, Observation] = {}
        for day in map(self.read_day, self.days):
            untracked += day.untracked
            observations_by_id |= {
                entry.id: entry
                for entry in day.observations
                if entry.start_us < end_us and start_us < entry.end_us and not entry.is_duplicate
            }
        return list(observations_by_id.values()), clip_intervals(merge_intervals(untracked), self.time_range)

    def count_animals(self, day: DayObservations, edges: Int64Array) -> Int64Array:
        """Return the animals, those of them that a model named, the crowded tracks and the untracked microseconds.

        The result has a row for each bin between `edges`, which lie in `day`. Only tracks that begin in usable,
        tracked time are counted.
        """
        usable = periods.list_usable_intervals(self._rollups, int(edges[0]), int(edges[-1]))
        tracked = list(subtract_intervals(usable, day.untracked))
        entries = [
            entry for entry in day.observations if not entry.is_duplicate and contains_time(tracked, entry.start_us)
        ]
        animal_names = {name for name in {entry.name[0] for entry in entries} if is_animal_name(name)}
        animals = [entry for entry in entries if entry.is_new and entry.name[0] in animal_names]
        selections = (
            animals,
            [entry for entry in animals if entry.named_by == "model"],
            [entry for entry in entries if entry.is_crowded],
        )
        counts = [np.diff(np.searchsorted(sorted(entry.start_us for entry in part), edges)) for part in selections]
        return np.column_stack([*counts, periods.measure_overlap_us(day.untracked, edges)])

    def _compute_fingerprints(self) -> dict[int, str]:
        """Map days to a hash of the versions of their recordings, tracks and predictions, and of the counting line."""
        days = range(self.time_range[0] // US_PER_DAY, (self.time_range[1] - 1) // US_PER_DAY + 1)
        dense_us = self._rollups.measure_bins(np.arange(days.start, days.stop + 1) * US_PER_DAY)[:, 2]
        archive_token, tokens = self._catalog.tracks.read_change_tokens(self.camera, days)
        changes = self._catalog.cameras.get_camera(self.camera).changes
        lines = [(change.since_us, change.counting_line) for change in changes if change.counting_line is not None]
        common = msgspec.msgpack.encode((_INDEX_VERSION, archive_token, lines))
        used_days = sorted({*tokens, *(days.start + np.flatnonzero(dense_us)).tolist()})
        return {
            day: keys.compute_short_hash(common + version + tokens.get(day, b""))
            for day, version in zip(used_days, self._rollups.read_day_versions(used_days), strict=True)
        }

    @cached_property
    def _label_days(self) -> LabelDays | None:
        """None if a label is corrupt, which must fail only the days that it is on."""
        with suppress(DamageError):
            return LabelDays(read_label_days(self._catalog, self._rollups))
        return None

    def _hash_labels(self, span: Interval) -> str:
        """Return a text that differs from its earlier values if a label that overlaps `span` has changed."""
        return self._label_days.hash_versions(span) if self._label_days else secrets.token_hex(8)

    def _list_labels(self, span: Interval) -> list[_LabelVersion]:
        labels = iter_overlapping_labels(self._catalog.db, self.camera, *span)
        return sorted(_LabelVersion(label.start_us, label.end_us, label.key, label.created_us or 0) for label in labels)

    def _build_day(self, day: int) -> DayObservations:
        interval = start_us, end_us = day * US_PER_DAY, (day + 1) * US_PER_DAY
        labels = self._list_labels(interval)
        observer, observations = TrackObserver(self._catalog, self.camera, interval, self._origin), []
        for track in iter_tracks(self._catalog, self.camera, *interval, self._origin):
            observations.append(observer.observe_track(track))
            start_us = min(start_us, track.start_us - LABEL_TOLERANCE_US)
            end_us = max(end_us, track.end_us + LABEL_TOLERANCE_US)
        untracked = clip_intervals(observer.coverage.untracked, interval)
        return DayObservations(
            self._fingerprints[day], (start_us, end_us), _UNKNOWN_HASH, labels, untracked, observations
        )

    def _apply_label_changes(self, day: DayObservations) -> DayObservations:
        """Return `day` with the names that the current labels give, which is `day` itself if no label has changed."""
        # The hash is read first, so that a concurrent change leaves it outdated.
        if (label_hash := self._hash_labels(day.label_span)) == day.label_hash:
            return day
        if (labels := self._list_labels(day.label_span)) == day.labels:
            return replace(day, label_hash=label_hash)
        changed_intervals = (
            (label.start_us - LABEL_TOLERANCE_US, label.end_us + LABEL_TOLERANCE_US)
            for label in {*labels} ^ {*day.labels}
        )
        intervals = clip_intervals(merge_intervals(changed_intervals), day.label_span)
        if _TRACKS_PER_LOOKUP * len(intervals) > len(day.observations):
            intervals = [(intervals[0][0], intervals[-1][1])]
        observations_by_id = {entry.id: entry for entry in day.observations}
        for interval in intervals:
            for track in iter_tracks(self._catalog, self.camera, *interval, self._origin):
                if entry := observations_by_id.get(track.id):
                    observations_by_id[track.id] = rename_observation(entry, track)
        return replace(day, label_hash=label_hash, labels=labels, observations=list(observations_by_id.values()))

    def _update_summary(self, day: int, row: RollupRow) -> DaySummary:
        cached = self._decode_if_current(row, DaySummary, day)
        if cached and cached.label_hash == self._hash_labels(cached.label_span):
            return cached
        current = self.read_day(day)
        summary = DaySummary(
            current.fingerprint,
            current.label_span,
            current.label_hash,
            self.count_animals(current, list_step_edges(day)).astype("<i8").tobytes(),
            summarize_groups(entry for entry in current.observations if entry.start_us // US_PER_DAY == day),
        )
        self._write_row(row, summary)
        return summary

    def _decode_if_current[ValueT: (DayObservations, DaySummary)](
        self, row: RollupRow, value_type: type[ValueT], day: int
    ) -> ValueT | None:
        # A row that another release wrote may have other fields.
        with suppress(msgspec.ValidationError):
            if row.value and self._origin == OWN_ORIGIN:
                value = msgspec.msgpack.decode(row.value, type=value_type)
                return value if value.fingerprint == self._fingerprints[day] else None
        return None

    def _write_row(self, row: RollupRow, value: DayObservations | DaySummary) -> None:
        if self._origin == OWN_ORIGIN and len(encoded := msgspec.msgpack.encode(value)) <= _MAX_STORED_BYTES:
            self._rollups.store.replace_row(row, encoded)


def open_track_indexes(
    catalog: Catalog, camera: str | None, start_us: int | None, end_us: int | None, origin: str = OWN_ORIGIN
) -> Iterator[TrackIndex]:
    """Yield the index of each camera that has footage. An open bound is the edge of its first or last day."""
    for rollups in open_rollup_readers(catalog, camera):
        if bounds := rollups.resolve_open_bounds(start_us, end_us):
            days = _list_days(bounds)
            first_us = days.start * US_PER_DAY if start_us is None else start_us
            yield TrackIndex(catalog, rollups, (first_us, days.stop * US_PER_DAY if end_us is None else end_us), origin)


def index_changed_days(catalog: Catalog) -> None:
    """Rebuild the days whose recordings have changed since their rollups were last refreshed."""
    for rollups in open_rollup_readers(catalog, None):
        days = [day for day, _ in rollups.store.iter_pending_changes(rollups.camera, None, None)]
        for interval in merge_intervals((day * US_PER_DAY, (day + 1) * US_PER_DAY) for day in days):
            # The corruption is reported when those days are read.
            with suppress(DamageError):
                TrackIndex(catalog, rollups, interval).read_summaries()


def list_step_edges(day: int) -> Int64Array:
    return day * US_PER_DAY + np.arange(0, US_PER_DAY + 1, STEP_US)


def _list_days(interval: Interval) -> range:
    return range(interval[0] // US_PER_DAY, (interval[1] - 1) // US_PER_DAY + 1)
