"""Free space by reducing intact sparse segments and by deleting footage."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import batched

from seareel.catalog.catalog import Catalog
from seareel.catalog.consistency import iter_lost_intervals
from seareel.catalog.deletions import close_range, discard_deleted_spans, with_deleted_rows
from seareel.catalog.labels.moves import clip_spans
from seareel.catalog.labels.rows import iter_overlapping_labels
from seareel.catalog.live_rows import iter_active_graces
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.catalog.segments import get_chunk_column
from seareel.catalog.tracks.protection import list_detected_intervals
from seareel.core.errors import DamageError, InputError
from seareel.core.intervals import Interval, measure_union, merge_intervals, overlaps_any
from seareel.core.timestamps import US_PER_SECOND
from seareel.maintenance.tracks import delete_tracks
from seareel.orm.stores import CellAddress

# How many segments ahead the store may look for video to discard on a full disk.
_BATCH_SEGMENTS = 200


@dataclass(frozen=True)
class FreedSpaceReport:
    """The count, duration and size of the segments that were reduced or deleted. Overlapping time counts once."""

    segments: int = 0
    seconds: float = 0.0
    bytes: int = 0
    labelled: int = 0
    """The number of labelled segments, which `shrink` skips and `delete` removes only with `labelled`."""


@dataclass(frozen=True)
class DeleteReport(FreedSpaceReport):
    """The result of `Archive.delete`."""

    dense_seconds: float = 0.0
    spared: int = 0
    """The number of segments that are kept because they extend outside the range."""
    tracks: int = 0
    """The number of tracks that were deleted, counting one for each recording that a track is in."""


@dataclass(frozen=True)
class ShrinkReport(FreedSpaceReport):
    """The result of `Archive.shrink`."""

    graced: int = 0
    """Segments of streams that stay intact because their grace period has not ended."""
    unanalysed: int = 0
    """Segments that stay intact because one of their video streams was not analysed."""
    detected: int = 0
    """Segments that stay intact because an import or the user's detector has a track in them."""


def shrink_segments(
    catalog: Catalog, segments: Iterable[Segment], *, end_grace: bool, reclaim: bool = True
) -> ShrinkReport:
    """Reduce the `segments` that have both payloads, unless labelled, detected, unanalysed or in a grace period."""
    reduced_count = freed_bytes = labelled_count = in_grace_count = unanalysed_count = detected_count = 0
    intervals_by_camera: dict[str, list[Interval]] = defaultdict(list)
    is_in_grace = _make_grace_predicate(catalog)
    get_detected_intervals = lru_cache(maxsize=1)(partial(list_detected_intervals, catalog))
    batch: tuple[Segment, ...] = ()

    def is_protected_by_grace(segment: Segment) -> bool:
        return segment.row.held != "shrinking" and not end_grace and is_in_grace(segment.recording)

    def has_detections(segment: Segment) -> bool:
        row = segment.row
        media_interval = row.offset_us, row.offset_us + row.duration_us
        return row.held != "shrinking" and overlaps_any(media_interval, get_detected_intervals(segment.recording))

    def list_discardable() -> Iterator[CellAddress]:
        for segment in batch:
            is_kept = is_protected_by_grace(segment) or _is_unanalysed(segment) or has_detections(segment)
            if not (is_kept or _is_labelled(catalog, segment.row)):
                _check_reduced_payload(catalog, segment.row)
                yield from list_video_cells(segment.row)

    with catalog.allow_reserve_space(list_discardable):
        for batch in batched(
            (segment for segment in segments if len(segment.row.payloads) > 1), _BATCH_SEGMENTS, strict=False
        ):
            for segment in batch:
                if is_protected_by_grace(segment):
                    in_grace_count += 1
                elif _is_unanalysed(segment):
                    unanalysed_count += 1
                elif _is_labelled(catalog, row := segment.row):
                    labelled_count += 1
                elif has_detections(segment):
                    detected_count += 1
                else:
                    _check_reduced_payload(catalog, row)
                    catalog.segments.reduce_row(row)
                    reduced_count += 1
                    freed_bytes += row.payloads["video"].bytes
                    intervals_by_camera[segment.camera].append((row.start_us, row.end_us))
        if reclaim:
            catalog.reclaim_space()
    total_us = sum(map(measure_union, intervals_by_camera.values()))
    return ShrinkReport(
        reduced_count,
        total_us / US_PER_SECOND,
        freed_bytes,
        labelled_count,
        in_grace_count,
        unanalysed_count,
        detected_count,
    )


def _check_reduced_payload(catalog: Catalog, row: SegmentRow) -> None:
    """Raise `DamageError` unless the reduced payload is valid, which it must be before the original is deleted."""
    for _ in catalog.segments.iter_verified_chunks(row, "reduced"):
        pass


def list_video_cells(row: SegmentRow) -> list[CellAddress]:
    chunk_count = row.payloads["video"].chunks if "video" in row.payloads else 0
    return [("segments", row.key, get_chunk_column("video", index)) for index in range(chunk_count)]


def _make_grace_predicate(catalog: Catalog) -> Callable[[Recording], bool]:
    @cache
    def get_refs_in_grace(follow_moves: bool) -> set[RecordingRef]:
        grace_refs = (grace.recording for grace in iter_active_graces(catalog.db, time.time_ns() // 1000))
        return {catalog.recordings.resolve_moved_manifest(ref).ref if follow_moves else ref for ref in grace_refs}

    return lambda recording: recording.ref in get_refs_in_grace(bool(recording.retimed))


def _is_unanalysed(segment: Segment) -> bool:
    return segment.row.held != "shrinking" and segment.has_unanalysed_stream


def _is_labelled(catalog: Catalog, row: SegmentRow) -> bool:
    # One that is half shrunk has already lost its frames.
    return row.held != "shrinking" and any(
        iter_overlapping_labels(catalog.db, row.recording.camera, row.start_us, row.end_us)
    )


def _mark_deleted(
    intervals: Iterable[Interval], rows: Sequence[SegmentRow], manifest: RecordingManifest
) -> RecordingManifest:
    """Return `manifest` with `intervals` deleted. `rows` are the readable segments among them."""
    return with_deleted_rows(manifest.with_deleted_time(intervals), rows)


def delete_segments(
    catalog: Catalog,
    camera: str,
    start_us: int | None,
    end_us: int | None,
    *,
    dry_run: bool,
    with_labelled: bool,
    with_tracks: bool,
) -> DeleteReport:
    """Delete only the segments that lie entirely within the range, so that no time outside it is lost."""
    intervals_by_ref: dict[RecordingRef, list[Interval]] = defaultdict(list)
    rows_by_ref: dict[RecordingRef, list[SegmentRow]] = defaultdict(list)
    dense_intervals: list[Interval] = []
    freed_bytes = partial_count = labelled_count = 0
    labels = iter_overlapping_labels(catalog.db, camera, start_us, end_us)
    labelled_intervals = list(merge_intervals(label.interval for label in labels))
    errors: list[DamageError] = []
    discardable: list[CellAddress] = []
    for segment in catalog.iter_visible_segments(camera, start_us, end_us, errors.append):
        row = segment.row
        if (start_us is not None and row.start_us < start_us) or (end_us is not None and row.end_us > end_us):
            partial_count += 1
        else:
            intervals_by_ref[row.recording].append((row.start_us, row.end_us))
            rows_by_ref[row.recording].append(row)
            freed_bytes += segment.bytes
            dense_intervals += [(row.start_us, row.end_us)] if row.dense else []
            discardable += list_video_cells(row) if len(discardable) < _BATCH_SEGMENTS else ()
            labelled_count += bool(clip_spans(labelled_intervals, (row.start_us, row.end_us)))
    # Unrepairable rows must be deletable, or they would block their camera's listings permanently.
    for manifest in catalog.recordings.iter_manifests(camera, None, end_us) if errors else ():
        for lost_interval in iter_lost_intervals(catalog, manifest):
            if (start_us is None or lost_interval[0] >= start_us) and (end_us is None or lost_interval[1] <= end_us):
                intervals_by_ref[manifest.ref].append(lost_interval)
    if labelled_count and not with_labelled:
        subject = "1 segment there has" if labelled_count == 1 else f"{labelled_count:,} segments there have"
        raise InputError(f"{camera}: {subject} labels, so nothing was deleted; narrow the range, or give --labelled")
    track_count = 0
    if dry_run and with_tracks:
        track_count = delete_tracks(catalog, camera, start_us, end_us, dry_run_deletions=intervals_by_ref)
    if not dry_run:
        with catalog.allow_reserve_space(lambda: discardable):
            # One recording at a time, so that the pages that it frees hold the next one's marks on a full disk.
            for ref, intervals in intervals_by_ref.items():
                apply = partial(_mark_deleted, intervals, rows_by_ref[ref])
                catalog.delete_stale_rows(catalog.recordings.update_manifest(ref, apply))
            # All of the camera's, in case an earlier delete was killed between its marks and this.
            for manifest in catalog.recordings.iter_manifests(camera, None, end_us):
                catalog.delete_stale_rows(manifest)
                # Without its tracks, usable time would be counted as having no animals.
                if with_tracks and manifest.deleted_spans:
                    discard_deleted_spans(catalog, manifest.ref, close_range(start_us, end_us))
            track_count = delete_tracks(catalog, camera, start_us, end_us) if with_tracks else 0
            catalog.reclaim_space()
    deleted_intervals = [interval for intervals in intervals_by_ref.values() for interval in intervals]
    return DeleteReport(
        segments=len(deleted_intervals),
        seconds=measure_union(deleted_intervals) / US_PER_SECOND,
        bytes=freed_bytes,
        labelled=labelled_count,
        dense_seconds=measure_union(dense_intervals) / US_PER_SECOND,
        spared=partial_count,
        tracks=track_count,
    )
