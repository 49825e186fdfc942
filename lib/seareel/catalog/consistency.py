"""Check the integrity of a recording's rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from seareel.catalog import keys
from seareel.catalog.catalog import Catalog, build_missing_segment_error
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.core.coalescing import map_coalesced
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.intervals import Interval
from seareel.orm.journal import Journal
from seareel.orm.rows import DamagedRowError

ESTIMATED_MODEL_BYTES = 1 << 20


def iter_visible_rows(
    catalog: Catalog, manifest: RecordingManifest, on_corruption: Callable[[DamageError], object] = lambda _: None
) -> Iterator[SegmentRow]:
    """Yield the recording's visible segment rows, and pass each corrupt committed row to `on_corruption`."""
    ref = manifest.ref
    for row in catalog.segments.scan_rows(ref.camera, ref.start_us, ref.start_us + manifest.max_duration_us + 1):
        if isinstance(row, SegmentRow):
            if row.recording == ref and manifest.is_visible(row.version, row.start_us):
                yield row
        elif manifest.committed and keys.parse_segment_owner(row.key) == (ref.id, manifest.committed.version):
            on_corruption(row)


def list_recording_segments(catalog: Catalog, recording: Recording) -> list[Segment]:
    manifest = catalog.recordings.read_manifest(recording.ref)
    return [Segment(row, manifest.committed) for row in iter_visible_rows(catalog, manifest) if manifest.committed]


def verify_recording(
    catalog: Catalog, manifest: RecordingManifest, on_offline: Callable[[TierOfflineError], object] | None = None
) -> tuple[list[SegmentRow], list[DamageError]]:
    """Read every byte of a committed recording's segments, and return its decodable rows and its errors.

    The error of each segment whose tier is offline is passed to `on_offline`, or raised if that is None.
    """

    def check_segment(row: SegmentRow) -> DamageError | None:
        try:
            if payload_error := check_payloads(catalog, row):
                return payload_error
        except TierOfflineError as error:
            if on_offline is None:
                raise
            on_offline(error)
        return check_features(catalog, row)

    assert manifest.committed
    errors: list[DamageError] = []
    rows = list(iter_visible_rows(catalog, manifest, errors.append))
    errors += iter_coverage_errors(manifest, manifest.committed, [(row.start_us, row.end_us) for row in rows])
    errors += filter(None, map_coalesced(check_segment, rows, count_bytes))
    return rows, errors


def count_bytes(row: SegmentRow) -> int:
    return sum(payload.bytes for payload in row.payloads.values())


def iter_coverage_errors(
    manifest: RecordingManifest, recording: Recording, intervals: Sequence[Interval]
) -> Iterator[DamageError]:
    """Yield an error for each part of `recording` that should have a segment and lies outside `intervals`."""
    start_us = recording.ref.start_us
    return (
        build_missing_segment_error(manifest, interval)
        for interval in manifest.iter_uncovered_intervals(intervals, start_us, start_us + recording.duration_us)
    )


def iter_lost_intervals(catalog: Catalog, manifest: RecordingManifest) -> Iterator[Interval]:
    """Yield the capture time of the recording's corrupt or missing rows."""
    intervals = [(row.start_us, row.end_us) for row in iter_visible_rows(catalog, manifest)]
    return manifest.iter_uncovered_intervals(
        intervals, manifest.ref.start_us, manifest.ref.start_us + manifest.max_duration_us
    )


def check_payloads(catalog: Catalog, row: SegmentRow) -> DamageError | None:
    """Return the error from reading the payloads of `row`, or None if they are valid."""
    try:
        # `reduced` sorts first, so it is checked even if the tier of `video` is offline.
        for payload_type in sorted(row.resolve_pending_shrink().payloads):
            for _ in catalog.segments.iter_verified_chunks(row, payload_type):
                pass
    except DamageError as error:
        # The store's error may not name the row.
        return error if str(error).startswith(row.key.decode()) else _build_unreadable_error(row, "video")
    return None


def check_features(catalog: Catalog, row: SegmentRow) -> DamageError | None:
    """Return the error from reading the features of a dense `row`, or None if they are valid."""
    try:
        if row.dense:
            catalog.segments.read_features(row)
    except DamageError:
        return _build_unreadable_error(row, "features")
    return None


def _build_unreadable_error(row: SegmentRow, part: str) -> DamageError:
    return DamageError(f"{row.key.decode()}: its {part} cannot be read; run `seareel verify`")


def check_camera_model(catalog: Catalog, camera: str, model_hash: str) -> DamageError | None:
    """Return an error if the camera model is corrupt or missing, or else None."""
    try:
        catalog.cameras.read_model(camera, model_hash)
    except DamageError:
        model_key = keys.build_model_key(camera, model_hash).decode()
        return DamageError(f"{model_key}: this camera model is damaged or missing")
    return None


def build_placeholder_manifest(catalog: Catalog, ref: RecordingRef, duration_us: int) -> RecordingManifest:
    """Return a substitute for a missing or corrupt manifest. It commits nothing, but covers the remaining rows."""
    owners = catalog.segments.iter_row_owners(ref.camera, ref.start_us, ref.start_us + duration_us)
    version_count = max((version for _, recording_id, version in owners if recording_id == ref.id), default=0)
    if not version_count:
        return RecordingManifest(ref)
    rows = (row for row in catalog.segments.scan_rows(ref.camera, ref.start_us, None) if isinstance(row, SegmentRow))
    max_duration_us = max((row.end_us - ref.start_us for row in rows if row.recording == ref), default=duration_us)
    return RecordingManifest(ref, version_count=version_count, max_duration_us=max_duration_us)


def delete_stray_rows(catalog: Catalog, table: str) -> None:
    """Delete the one-cell rows that corrupt keys create. The rows that lost those cells are reported separately."""
    store = catalog._store
    single_cell_keys = [key for key, cells in store.scan(table, b"", None, ["property"]) if len(cells) == 1]
    # A segment that is being written has one small cell too, but video beside it.
    if stray_keys := [key for key in single_cell_keys if not store.get(table, key, ["data"])]:
        store.delete_all(table, stray_keys)
        Journal(store, table).clear()


def delete_corrupt_rows(
    catalog: Catalog, table: Literal["cameras", "recordings"], errors: Sequence[DamagedRowError]
) -> None:
    """Delete the rows that `errors` name. No segment may depend on them."""
    catalog._store.delete_all(table, [error.key for error in errors])
