"""Keeps the classification of deleted video, so that usable time and counts outlive it.

A manifest's `deleted_spans` apply only where its `deleted` intervals do. Restoring video therefore needs no update.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence

from seareel.catalog.catalog import Catalog
from seareel.catalog.deletion_extent import read_deletion_extent
from seareel.catalog.records import DeletedSpan, RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.core.intervals import Interval, clip_intervals, merge_intervals

_MAX_TIME_US = 1 << 62


def with_deleted_rows(manifest: RecordingManifest, rows: Sequence[SegmentRow]) -> RecordingManifest:
    """Return `manifest` with `rows` deleted and their classification kept. A pending version is revoked."""
    intervals = [(row.start_us, row.end_us) for row in rows]
    return manifest.with_deleted_time(intervals).with_deleted_spans(map(DeletedSpan.from_row, rows))


def discard_deleted_spans(catalog: Catalog, ref: RecordingRef, interval: Interval) -> None:
    """Stop counting the deleted capture time in `interval` as usable, as when its tracks are deleted too."""
    offsets = [(interval[0] - ref.start_us, interval[1] - ref.start_us)]
    catalog.recordings.update_manifest(ref, lambda manifest: manifest.with_deleted_spans((), offsets))


def copy_deleted_spans(source: Catalog, source_ref: RecordingRef, target: Catalog, target_ref: RecordingRef) -> None:
    """Give a recording in `target` the classification that `source` has for the time that is deleted there."""
    original = source.recordings.read_manifest(source_ref)
    spans, offsets_us = original.list_deleted_spans(), original.deleted_offsets_us

    def apply(manifest: RecordingManifest) -> RecordingManifest:
        return manifest.with_deleted_spans(spans, offsets_us) if manifest.deleted else manifest

    target.recordings.update_manifest(target_ref, apply)


def iter_manifests_with_deletions(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None
) -> Iterator[RecordingManifest]:
    """Yield the committed manifests that have deleted time and may overlap the range, in order of start."""
    if extent := read_deletion_extent(catalog._store, camera):
        manifests = catalog.recordings.iter_manifests(camera, *extent.clip_starts(start_us, end_us))
        yield from (manifest for manifest in manifests if manifest.committed and manifest.deleted)


def list_deleted_segments(manifest: RecordingManifest) -> list[Segment]:
    """Return a segment without payloads for each classified part of the deleted time, in time order."""
    if not (recording := manifest.committed):
        return []
    return [Segment(span.to_row(recording), recording) for span in manifest.list_deleted_spans()]


def list_recorded_deletions(manifest: RecordingManifest) -> list[Interval]:
    """Return the capture time of the video that has been deleted from a recording, classified or not."""
    if manifest.ref.is_supplement:
        # All the time that a supplement never held is marked as deleted too.
        return [(segment.row.start_us, segment.row.end_us) for segment in list_deleted_segments(manifest)]
    return list(manifest.deleted) if manifest.committed else []


def list_deleted_intervals(catalog: Catalog, camera: str, start_us: int | None, end_us: int | None) -> list[Interval]:
    """Return the sorted, disjoint intervals in the range from which some recording's video has been deleted."""
    manifests = iter_manifests_with_deletions(catalog, camera, start_us, end_us)
    intervals = (interval for manifest in manifests for interval in list_recorded_deletions(manifest))
    return clip_intervals(merge_intervals(intervals), close_range(start_us, end_us))


def iter_recorded_segments(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None
) -> Iterator[Segment]:
    """Yield in time order the visible segments of the range, and the deleted ones, which have no payloads."""
    from_us, to_us = close_range(start_us, end_us)
    deleted_segments = (
        segment
        for segment in _iter_deleted_segments(iter_manifests_with_deletions(catalog, camera, start_us, end_us))
        if segment.row.start_us < to_us and from_us < segment.row.end_us
    )
    visible_segments = catalog.iter_visible_segments(camera, start_us, end_us)
    return heapq.merge(visible_segments, deleted_segments, key=_get_start_us)


def _iter_deleted_segments(manifests: Iterable[RecordingManifest]) -> Iterator[Segment]:
    """Yield the deleted segments of `manifests` in time order, buffering only those of overlapping recordings."""
    buffered: list[Segment] = []
    for manifest in manifests:
        yield from (segment for segment in buffered if segment.row.start_us < manifest.ref.start_us)
        remaining = [segment for segment in buffered if segment.row.start_us >= manifest.ref.start_us]
        buffered = sorted([*remaining, *list_deleted_segments(manifest)], key=_get_start_us)
    yield from buffered


def _get_start_us(segment: Segment) -> int:
    return segment.row.start_us


def close_range(start_us: int | None, end_us: int | None) -> Interval:
    return -_MAX_TIME_US if start_us is None else start_us, _MAX_TIME_US if end_us is None else end_us
