"""Finds the segments that a policy may move, reduce or delete, oldest first.

The rollups say which months and days have video, so no row is read elsewhere. A month whose remaining video must be
kept is remembered with a fingerprint of its sizes, labels and tracks, and is skipped until one of them changes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import msgspec

from seareel.catalog import keys
from seareel.catalog.cameras import Camera
from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.events import group_rows_by_event
from seareel.catalog.label_guard import list_protected_intervals
from seareel.catalog.labels.review_state import is_confirmed_empty
from seareel.catalog.labels.rows import ROUNDING_TOLERANCE_US, iter_overlapping_labels
from seareel.catalog.records import JOIN_TOLERANCE_US, RecordingRef, Segment
from seareel.catalog.retention_rows import (
    SettledMonth,
    hash_label_keys,
    mark_day_moved,
    read_settled_months,
    write_settled_months,
)
from seareel.catalog.rollups.builder import MonthStorage
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.catalog.segments import has_video_payload
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval, merge_intervals, overlaps_any
from seareel.orm.stores import ReadOnlyError

# Labels this far outside a month are in its fingerprint, since a track or an event can cross its boundary.
_MONTH_MARGIN_US = US_PER_DAY

type SegmentGroup = list[Segment]
"""Segments of one recording, in time order."""
type _MonthSearch = Callable[[Interval, MonthStorage], Iterator[SegmentGroup]]


class CandidateFinder:
    """Searches one camera during one run. Only segments that end by a search's `cutoff_us` are yielded."""

    def __init__(
        self, catalog: Catalog, camera: Camera, report_problem: Callable[[str], object], *, dry_run: bool
    ) -> None:
        self._catalog, self._camera, self._dry_run = catalog, camera.name, dry_run
        self._report_problem, self._error_count = report_problem, 0
        self._max_segment_us = camera.longest_us
        (rollups,) = open_rollup_readers(catalog, camera.name)
        self._months = rollups.list_month_storage()
        self.local_bytes = sum(month.stored_bytes - month.moved_bytes for _, month in self._months)
        """The size of the camera's local video when the run began."""

    def iter_movable(self, cutoff_us: int) -> Iterator[SegmentGroup]:
        """Yield the segments whose full-quality video is local."""
        for (start_us, _), month in self._months:
            for day, sizes in month.days.items() if month.movable_bytes and start_us < cutoff_us else ():
                if sizes.movable_bytes and sizes.first_us < cutoff_us:
                    segments = self.drop_moved([entry for entry in self._list_day(day) if has_video_payload(entry.row)])
                    local_bytes = sum(entry.row.payloads["video"].bytes for entry in segments)
                    if local_bytes < sizes.movable_bytes and not self._dry_run:
                        # A run may have died between a move and its marker.
                        with suppress(ReadOnlyError):
                            mark_day_moved(self._catalog, self._camera, day)
                    yield from _group_by_recording([entry for entry in segments if entry.row.end_us <= cutoff_us])

    def iter_reducible(
        self, cutoff_us: int, search_name: str, select: Callable[[SegmentGroup], SegmentGroup]
    ) -> Iterator[SegmentGroup]:
        """Yield what `select` keeps of the segments of events that are confirmed empty and unprotected."""

        def search_month(interval: Interval, _: MonthStorage) -> Iterator[SegmentGroup]:
            segments = (
                segment for segment in self._iter_empty_event_segments(interval) if segment.row.end_us <= cutoff_us
            )
            return filter(None, map(select, _group_by_recording(list(segments))))

        return self._search_months(search_name, cutoff_us, search_month)

    def iter_deletable(
        self, cutoff_us: int, search_name: str, select: Callable[[SegmentGroup], SegmentGroup]
    ) -> Iterator[SegmentGroup]:
        """Yield the unprotected segments among those that `select` keeps."""

        def search_month(_: Interval, month: MonthStorage) -> Iterator[SegmentGroup]:
            for day in (day for day, sizes in month.days.items() if sizes.first_us < cutoff_us):
                segments = select([segment for segment in self._list_day(day) if segment.row.end_us <= cutoff_us])
                yield from filter(None, map(self.drop_protected, _group_by_recording(segments)))

        return self._search_months(search_name, cutoff_us, search_month)

    def drop_moved(self, segments: Sequence[Segment]) -> list[Segment]:
        url_by_key = self._catalog.tiers.locate_video(segment.row for segment in segments)
        return [segment for segment in segments if segment.row.key not in url_by_key]

    def drop_protected(self, segments: Sequence[Segment]) -> list[Segment]:
        """Return the segments that may be lost, which is none of them if a label or a track is corrupt."""
        bounds = segments[0].row.start_us, max(segment.row.end_us for segment in segments)
        try:
            protected = list_protected_intervals(self._catalog, self._camera, bounds)
            return [
                segment
                for segment in segments
                if not (overlaps_any(_get_interval(segment), protected) or self._is_reviewed_control(segment))
            ]
        except DamageError as error:
            self._record_error(error)
            return []

    def _is_reviewed_control(self, segment: Segment) -> bool:
        # If the empty controls were deleted and those with animals kept, the audit would overstate the miss rate.
        labels = iter_overlapping_labels(self._catalog.db, self._camera, *_get_interval(segment))
        return segment.row.held == "control" and any(labels)

    def _record_error(self, error: DamageError) -> None:
        self._error_count += 1
        self._report_problem(str(error))

    def _list_day(self, day: int) -> list[Segment]:
        """Return the segments that begin on `day`."""
        start_us = day * US_PER_DAY
        segments = self._catalog.iter_visible_segments(
            self._camera, start_us, start_us + US_PER_DAY, self._record_error
        )
        return [segment for segment in segments if segment.row.start_us >= start_us]

    def _iter_empty_event_segments(self, month: Interval) -> Iterator[Segment]:
        """Yield the segments that begin in `month`, of each event that people have marked wholly as empty."""
        bounds = _add_margins(month)
        read_labels = partial(iter_overlapping_labels, self._catalog.db, self._camera)
        # A window extends past its labels far enough to show whether an event continues beyond them.
        margin_us = JOIN_TOLERANCE_US + ROUNDING_TOLERANCE_US + 1
        windows = merge_intervals(
            (max(label.start_us, bounds[0]) - margin_us, min(label.end_us, bounds[1]) + margin_us)
            for label in read_labels(*bounds)
            if label.verdict == "nothing" and not label.by_model
        )
        for window in windows:
            segments = self._catalog.iter_visible_segments(self._camera, *window, self._record_error)
            segment_by_key = {segment.row.key: segment for segment in segments if segment.row.dense}
            for rows in group_rows_by_event(segment.row for segment in segment_by_key.values()):
                event = [segment_by_key[row.key] for row in rows]
                start_us, end_us = rows[0].start_us, max(row.end_us for row in rows)
                if start_us - JOIN_TOLERANCE_US <= window[0] or window[1] <= end_us + JOIN_TOLERANCE_US:
                    continue
                labels = list(read_labels(start_us, end_us))
                is_empty = all(
                    is_confirmed_empty(labels, *_get_interval(segment), segment.recording.lineage) for segment in event
                )
                if is_empty and self.drop_protected(event) == event:
                    yield from (segment for segment in event if month[0] <= segment.row.start_us < month[1])

    def _search_months(self, search_name: str, cutoff_us: int, search_month: _MonthSearch) -> Iterator[SegmentGroup]:
        """Run `search_month` on each month in which it may find something that it did not find before."""
        if not (months := [(interval, month) for interval, month in self._months if interval[0] < cutoff_us]):
            return
        settled = read_settled_months(self._catalog, self._camera, search_name)
        camera_inputs = self._label_digest, self._read_track_tokens((months[0][0][0], min(months[-1][0][1], cutoff_us)))
        camera_digest = _compute_fingerprint(camera_inputs)
        for interval, month in months:
            sizes = month, min(cutoff_us, interval[1] + self._max_segment_us)
            previous, camera_fingerprint = settled.get(interval[0]), _compute_fingerprint((sizes, camera_digest))
            if previous and previous.camera_fingerprint == camera_fingerprint:
                continue
            labels = iter_overlapping_labels(self._catalog.db, self._camera, *_add_margins(interval))
            month_fingerprint = _compute_fingerprint(
                (sizes, [label.key for label in labels], self._read_track_tokens(interval))
            )
            error_count, is_empty = self._error_count, True
            if not (previous and previous.month_fingerprint == month_fingerprint):
                for group in search_month(interval, month):
                    is_empty = False
                    yield group
            if is_empty and error_count == self._error_count and not self._dry_run:
                settled[interval[0]] = SettledMonth(interval[0], camera_fingerprint, month_fingerprint)
                with suppress(ReadOnlyError):
                    write_settled_months(self._catalog, self._camera, search_name, settled.values())

    @cached_property
    def _label_digest(self) -> bytes:
        return hash_label_keys(self._catalog, self._camera)

    def _read_track_tokens(self, interval: Interval) -> dict[int, bytes]:
        start_us, end_us = _add_margins(interval)
        days = range(start_us // US_PER_DAY, end_us // US_PER_DAY + 1)
        return self._catalog.tracks.read_change_tokens(self._camera, days)[1]


def _add_margins(month: Interval) -> Interval:
    return month[0] - _MONTH_MARGIN_US, month[1] + _MONTH_MARGIN_US


def _compute_fingerprint(inputs: object) -> str:
    return keys.compute_short_hash(msgspec.msgpack.encode(inputs))


def _group_by_recording(segments: Sequence[Segment]) -> list[SegmentGroup]:
    groups: dict[RecordingRef, SegmentGroup] = defaultdict(list)
    for segment in segments:
        groups[segment.row.recording].append(segment)
    return list(groups.values())


def _get_interval(segment: Segment) -> Interval:
    return segment.row.start_us, segment.row.end_us
