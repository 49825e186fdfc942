"""Build a month's rollups from its segment rows. A changed day is always recomputed, never updated incrementally.

Each rollup row is read before the segments and written by compare-and-set, so a slow builder cannot overwrite the
result of a later one. Change records are cleared last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from seareel.catalog import keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.deletion_extent import read_deletion_extent, widen_deletion_extent
from seareel.catalog.deletions import list_deleted_segments, list_recorded_deletions
from seareel.catalog.dirty_markers import US_PER_DAY, IntentRecord, parse_key_time_us
from seareel.catalog.records import RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.catalog.rollups.cache import RollupStore
from seareel.catalog.rollups.period_rollup import (
    LOOKBACK_US,
    Int64Array,
    PeriodContent,
    PeriodRollup,
    PeriodTimeline,
    summarize_period,
)
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval
from seareel.core.timestamps import US_PER_SECOND

US_PER_HOUR = 3600 * US_PER_SECOND
# The number of microseconds in an hour just fits in 32 bits.
HOURLY_DTYPE = np.dtype("<u4")
OBSERVED_COLUMNS, STORED_COLUMNS, HOURLY_COLUMN_COUNT = slice(0, 4), slice(4, 9), 9
_ROLLUPS_DECODER = msgspec.msgpack.Decoder(dict[int, PeriodRollup])

type MonthRollupType = Literal["hours", "ledgers", "storage"]
# In the order of writing. Each one's compare-and-set detects another builder.
_MONTH_ROLLUP_TYPES: tuple[MonthRollupType, ...] = ("ledgers", "hours", "storage")


class DayStorage(NamedTuple):
    """The sizes of the segments that begin on one day."""

    first_us: int
    stored_bytes: int
    movable_bytes: int
    """The full-quality video that is not on a tier."""
    moved_bytes: int


class MonthStorage(NamedTuple):
    """The totals of a month's `DayStorage`. `encoded_days` is decoded only for a month that needs attention."""

    stored_bytes: int
    movable_bytes: int
    moved_bytes: int
    encoded_days: bytes

    @property
    def days(self) -> dict[int, DayStorage]:
        """The days on which a segment begins, counted from the epoch, in ascending order."""
        return msgspec.msgpack.decode(self.encoded_days, type=dict[int, DayStorage])


@dataclass(frozen=True)
class PeriodSummary:
    """The result of summarizing one period's segment rows."""

    timeline: PeriodTimeline
    rollup: PeriodRollup | None
    """None if the period has no footage."""
    applied_changes: list[IntentRecord]
    """The change records whose writes the summary includes, which may therefore be cleared."""


def list_month_edges(start_us: int, end_us: int) -> list[int]:
    """Return the start of each UTC month that overlaps the interval, followed by the end of the last one."""
    first_month, last_month = np.array([start_us, end_us - 1], "M8[us]").astype("M8[M]")
    one_month = np.timedelta64(1, "M")
    months = np.arange(first_month, last_month + 2 * one_month, one_month)
    edges: list[int] = months.astype("M8[us]").astype(np.int64).tolist()
    return edges


def compute_hourly_totals(day_timeline: PeriodTimeline) -> Int64Array:
    """Return a day's (24, `HOURLY_COLUMN_COUNT`) hourly totals."""
    return np.diff(
        compute_cumulative_columns(day_timeline, day_timeline.edges[0] + US_PER_HOUR * np.arange(25)), axis=0
    )


def compute_cumulative_columns(timeline: PeriodTimeline, times: Int64Array) -> Int64Array:
    """Return `PeriodTimeline.compute_cumulative_totals` as `OBSERVED_COLUMNS` and `STORED_COLUMNS`, side by side."""
    stored = timeline.compute_cumulative_totals(times)
    observed = timeline.before_deletion.compute_cumulative_totals(times) if timeline.before_deletion else stored
    return np.column_stack([observed[:, OBSERVED_COLUMNS], stored])


def _encode_month_storage(rollups: dict[int, PeriodRollup]) -> bytes:
    days = {
        day: DayStorage(rollup.first_us, rollup.begun.stored_bytes, rollup.movable_bytes, rollup.begun.moved_bytes)
        for day, rollup in rollups.items()
        if rollup.begun.segments
    }
    totals = (sum(sizes[column] for sizes in days.values()) for column in range(1, len(DayStorage._fields)))
    return msgspec.msgpack.encode((*totals, msgspec.msgpack.encode(days)))


def decode_daily_rollups(value: bytes) -> dict[int, PeriodRollup]:
    """Decode a month's stored rollups, keyed by day since the epoch, in ascending order."""
    return _ROLLUPS_DECODER.decode(value)


class RollupBuilder:
    """Computes and stores the rollups of one camera."""

    def __init__(self, catalog: Catalog, rollup_store: RollupStore, camera: str) -> None:
        self._catalog, self._rollup_store, self._camera = catalog, rollup_store, camera

    def find_row_start(self, start_us: int | None, end_us: int | None, *, last: bool = False) -> int | None:
        """Return the start time of the first (or `last`) segment row that starts in the interval, visible or not."""
        key_range = keys.build_key_range(self._camera, start_us, end_us)
        rows = self._catalog._store.scan("segments", *key_range, ["property"], reverse=last)
        return next((parse_key_time_us(key) for key, _ in rows), None)

    def find_recorded_bounds(self, max_segment_us: int, start_us: int | None, end_us: int | None) -> Interval | None:
        """Return an interval that contains all segment rows and deleted time that can overlap the range."""
        first_us = self.find_row_start(None if start_us is None else start_us - max_segment_us, end_us)
        last_us = None if first_us is None else self.find_row_start(first_us, end_us, last=True)
        bounds_us = [] if first_us is None or last_us is None else [first_us, last_us + max_segment_us]
        if extent := read_deletion_extent(self._catalog._store, self._camera):
            # A wrong clock can leave decades between two deletions, whose days need not be summarized.
            scan_range = extent.clip_starts(start_us, end_us)
            iter_manifests = partial(
                self._catalog.recordings.iter_manifests, self._camera, *scan_range, on_corruption=lambda _: None
            )
            for manifest in (*islice(iter_manifests(), 1), *islice(iter_manifests(reverse=True), 1)):
                bounds_us += [manifest.ref.start_us, manifest.ref.start_us + extent.max_duration_us]
        return (min(bounds_us), max(bounds_us)) if bounds_us else None

    def _find_recorded_days(self, start_us: int, end_us: int) -> range:
        """Return the days of the interval from the first to the last that can have recorded time."""
        max_segment_us = self._catalog.cameras.get_camera(self._camera).longest_us
        if not (bounds := self.find_recorded_bounds(max_segment_us, start_us, end_us)):
            return range(0)
        return range(max(start_us, bounds[0]) // US_PER_DAY, min(end_us - 1, bounds[1]) // US_PER_DAY + 1)

    def rebuild_deletion_extent(self) -> None:
        for manifest in self._catalog.recordings.iter_manifests(self._camera, on_corruption=lambda _: None):
            widen_deletion_extent(self._catalog._store, manifest)

    def is_change_applied(self, change: IntentRecord) -> bool:
        """Return whether the write that `change` announced has reached the store."""
        if change.manifest_fingerprint:
            return change.has_manifest_changed(self._catalog.recordings.read_manifest(change.recording))
        rows = self._catalog.segments.scan_rows(self._camera, change.start_us, change.start_us + 1)
        return bool(_find_applied_row_changes([change], [row for row in rows if isinstance(row, SegmentRow)]))

    def update_month(self, start_us: int, end_us: int, *, rebuild: bool = False) -> dict[MonthRollupType, bytes]:
        """Bring a month up to date, and return its encoded rollups.

        `rebuild` recomputes every day.
        """
        with self._rollup_store.build_locks[self._camera]:
            while (encoded_values := self._try_update_month(start_us, end_us, rebuild)) is None:
                pass
            return encoded_values

    def _try_update_month(self, start_us: int, end_us: int, rebuild: bool) -> dict[MonthRollupType, bytes] | None:
        """Make one attempt at `update_month`. Return None if another builder wrote the month meanwhile."""
        rollup_store, camera, first_day = self._rollup_store, self._camera, start_us // US_PER_DAY
        # The order matters: if a change record has been cleared, the rollups that are read next include its change.
        changes_by_day = dict(rollup_store.iter_pending_changes(camera, start_us, end_us))
        # Reading in the opposite order to the writes means that no row is older than one that was read before it.
        old_rows = {name: rollup_store.read_row(name, camera, start_us) for name in reversed(_MONTH_ROLLUP_TYPES)}
        old_values = {name: row.value for name, row in old_rows.items() if row.value is not None}
        if rebuild or len(old_values) < len(old_rows):
            hours, rollups = np.zeros((end_us // US_PER_DAY - first_day, 24, HOURLY_COLUMN_COUNT), HOURLY_DTYPE), {}
            days = sorted({*changes_by_day, *self._find_recorded_days(start_us, end_us)})
        elif days := [day for day, changes in changes_by_day.items() if any(map(self.is_change_applied, changes))]:
            hours = np.frombuffer(old_values["hours"], HOURLY_DTYPE).reshape(-1, 24, HOURLY_COLUMN_COUNT).copy()
            rollups = decode_daily_rollups(old_values["ledgers"])
        else:
            return old_values
        applied_by_day = {}
        for day in days:
            day_summary = self.update_day(day, changes_by_day.get(day, []))
            hours[day - first_day] = compute_hourly_totals(day_summary.timeline)
            applied_by_day[day] = day_summary.applied_changes
            rollups.pop(day, None)
            if day_summary.rollup:
                rollups[day] = day_summary.rollup
        rollups = dict(sorted(rollups.items()))
        encoded_values: dict[MonthRollupType, bytes] = {
            "ledgers": msgspec.msgpack.encode(rollups),
            "hours": hours.tobytes(),
            "storage": _encode_month_storage(rollups),
        }
        if not all(rollup_store.replace_row(old_rows[name], encoded_values[name]) for name in _MONTH_ROLLUP_TYPES):
            return None
        for day, applied_changes in applied_by_day.items():
            if applied_changes:
                rollup_store.clear_changes(camera, day, applied_changes)
        return encoded_values

    def update_day(self, day: int, changes: Sequence[IntentRecord] = ()) -> PeriodSummary:
        """Recompute and store the timeline of `day`, which counts days since the epoch, and return its summary."""
        while True:
            row = self._rollup_store.read_row("days", self._camera, day * US_PER_DAY)
            day_summary = self.summarize_period(day * US_PER_DAY, (day + 1) * US_PER_DAY, changes)
            # An empty day needs no new row, because readers skip the days that have no footage in the hourly rollup.
            needs_row = day_summary.rollup or row.stored_cell
            if not needs_row or self._rollup_store.replace_row(row, msgspec.msgpack.encode(day_summary.timeline)):
                return day_summary

    def summarize_period(self, start_us: int, end_us: int, changes: Sequence[IntentRecord] = ()) -> PeriodSummary:
        """Summarize the visible segments of a period. Raise `DamageError` if one of its rows is corrupt.

        Manifests are read first, so that a change that they show as applied is also reflected in the rows.
        """
        catalog, lookback_start_us = self._catalog, start_us - LOOKBACK_US
        scan_start_us, extent = lookback_start_us, read_deletion_extent(catalog._store, self._camera)
        if extent and lookback_start_us < extent.end_us:
            scan_start_us = min(scan_start_us, extent.clip_starts(lookback_start_us, None)[0])
        # One scan, since a day of short clips has thousands.
        manifests = {
            manifest.ref: manifest
            for manifest in catalog.recordings.iter_manifests(self._camera, scan_start_us, end_us)
        }

        def get_manifest(ref: RecordingRef) -> RecordingManifest:
            return manifests.get(ref) or manifests.setdefault(ref, catalog.recordings.read_manifest(ref))

        applied_changes = [
            change
            for change in changes
            if change.manifest_fingerprint and change.has_manifest_changed(get_manifest(change.recording))
        ]
        rows = []
        max_segment_us = catalog.cameras.get_camera(self._camera).longest_us
        for row in catalog.segments.scan_rows(self._camera, lookback_start_us - max_segment_us, end_us):
            if isinstance(row, DamageError):
                raise DamageError(f"{row}; run `seareel verify`")
            rows.append(row)
        segments = [
            Segment(row, manifest.committed)
            for row in rows
            if row.end_us > lookback_start_us
            and (manifest := get_manifest(row.recording)).committed
            and manifest.is_visible(row.version, row.start_us)
        ]
        applied_changes += _find_applied_row_changes(changes, rows)
        with_deletions = [manifest for manifest in manifests.values() if manifest.deleted]
        deleted_intervals = (interval for manifest in with_deletions for interval in list_recorded_deletions(manifest))
        deleted_rows = (segment.row for manifest in with_deletions for segment in list_deleted_segments(manifest))
        content = PeriodContent(
            segments,
            catalog.tiers.locate_video(segment.row for segment in segments),
            [(start, end) for start, end in deleted_intervals if start < end_us and end > lookback_start_us],
            [row for row in deleted_rows if row.start_us < end_us and row.end_us > lookback_start_us],
        )
        return PeriodSummary(*summarize_period(content, start_us, end_us), applied_changes)


def _find_applied_row_changes(changes: Sequence[IntentRecord], rows: Sequence[SegmentRow]) -> list[IntentRecord]:
    """Return the changes to segment rows whose payload count in `rows` differs from the count before the change."""
    row_changes = [change for change in changes if not change.manifest_fingerprint]
    if not row_changes:
        return []
    payload_counts = {(row.recording, row.version, row.start_us): len(row.payloads) for row in rows}
    return [
        change
        for change in row_changes
        if payload_counts.get((change.recording, change.version, change.start_us), 0) != change.payload_count
    ]
