"""Repair corrupt metadata that needs neither a source nor a backup, and that would otherwise block every command.

`verify` sets a flag when it finds any error, and the next ingest then runs this repair first.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from seareel.catalog import consistency, keys
from seareel.catalog.cameras import Camera
from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, SegmentRow
from seareel.catalog.segments import StoredSegment
from seareel.catalog.stills.rows import Still
from seareel.catalog.version_writer import VersionWriter
from seareel.core.errors import DamageError
from seareel.core.files.discovery import Problem
from seareel.core.intervals import subtract_intervals
from seareel.core.settings import ResolvedOptions
from seareel.maintenance.verification import SMALL_ROW_TYPES, find_corrupt_recordings
from seareel.orm import Row
from seareel.orm.rows import DamagedRowError
from seareel.video.packets import BORROWED_FLAG, HIDDEN_FLAG
from seareel.video.timelapse import TIMELAPSE_STREAM


def repair_metadata(catalog: Catalog) -> list[Problem]:
    """Repair metadata if that was requested or the store needed repair, and return warnings for the user."""
    store_message = catalog.repair_corruption()
    if not store_message and not catalog.is_repair_requested():
        return []
    messages = [Problem(catalog.location, store_message)] if store_message else []
    delete_stray_rows(catalog)
    errors: list[DamagedRowError] = []
    for camera_name in catalog.cameras.list_names(errors.append):
        if any(error.key == keys.build_camera_key(camera_name) for error in errors):
            catalog.cameras.restore_row(reconstruct_camera(catalog, camera_name))
            messages.append(
                Problem(camera_name, "its lost settings are now those that its recordings had; check `camera show`")
            )
        messages += _rebuild_manifests(catalog, camera_name)
    errors.clear()
    catalog.cameras.list_names(errors.append)
    messages += _delete_corrupt_rows(catalog, "cameras", errors)
    if store_message:
        catalog.recordings.invalidate_source_records(find_corrupt_recordings(catalog))
    catalog.clear_repair_request()
    return messages


def delete_stray_rows(catalog: Catalog) -> None:
    row_types: list[type[Row]] = [StoredSegment, Still, *SMALL_ROW_TYPES]
    for row_type in row_types:
        consistency.delete_stray_rows(catalog, row_type.__table__)


def _delete_corrupt_rows(
    catalog: Catalog, table: Literal["cameras", "recordings"], errors: list[DamagedRowError]
) -> list[Problem]:
    consistency.delete_corrupt_rows(catalog, table, errors)
    cause = f"this damaged row of the {table} had no footage, and was removed"
    return [Problem(error.key.decode(errors="replace"), cause) for error in errors]


def _iter_valid_rows(catalog: Catalog, camera: str) -> Iterator[SegmentRow]:
    return (row for row in catalog.segments.scan_rows(camera, None, None) if isinstance(row, SegmentRow))


def reconstruct_camera(catalog: Catalog, name: str) -> Camera:
    """Return a camera row built from the settings of its recordings and the durations of its segments."""
    settings_by_time = {}
    for manifest in catalog.recordings.iter_manifests(name, on_corruption=lambda _: None):
        for change in manifest.committed.camera_settings if manifest.committed else ():
            settings_by_time[change.since_us] = change
    ordered = sorted(settings_by_time.values(), key=lambda change: (change.since_us is not None, change.since_us))
    return Camera(name, tuple(ordered), max((row.duration_us for row in _iter_valid_rows(catalog, name)), default=0))


def _rebuild_manifests(catalog: Catalog, camera: str) -> list[Problem]:
    """Rebuild lost manifests from their segments, since a stream has no source file from which to restore them."""
    errors: list[DamagedRowError] = []
    valid_refs = {manifest.ref for manifest in catalog.recordings.iter_manifests(camera, on_corruption=errors.append)}
    orphans: dict[RecordingRef, dict[int, list[SegmentRow]]] = defaultdict(lambda: defaultdict(list))
    for row in (row for row in _iter_valid_rows(catalog, camera) if row.recording not in valid_refs):
        orphans[row.recording][row.version].append(row)
    writer, lineage_by_ref = VersionWriter(catalog), catalog.tracks.scan_lineages() if orphans else {}
    for ref, versions in orphans.items():
        # Take the longest version, since another may be incomplete or stale.
        rows = max(versions.values(), key=lambda rows: (sum(row.duration_us for row in rows), rows[0].version))
        with suppress(DamageError):
            max_duration_us = max(rows[-1].end_us for rows in versions.values()) - ref.start_us
            recording = _reconstruct_recording(catalog, rows).with_lineage(lineage_by_ref.get(ref, ref.id))
            writer.restore_manifest(RecordingManifest(ref, recording, None, max(versions), max_duration_us))
    catalog.recordings.invalidate_source_records(orphans)
    rebuilt_keys = {ref.key for ref in orphans}
    messages = [Problem(key.decode(), "its lost row was rebuilt from its segments") for key in sorted(rebuilt_keys)]
    remaining_errors = [error for error in errors if error.key not in rebuilt_keys]
    return messages + _delete_corrupt_rows(catalog, "recordings", remaining_errors)


def _reconstruct_recording(catalog: Catalog, rows: list[SegmentRow]) -> Recording:
    """Return a playable `Recording` for `rows`. It has no digest, since its source is unknown."""
    row = next((row for row in rows if "video" in row.resolve_pending_shrink().payloads), rows[0])
    is_intact = "video" in row.resolve_pending_shrink().payloads
    tracks, packets = catalog.segments.read_packets(row, "video" if is_intact else "reduced")
    visible_pts = (
        packet.pts
        for packet in packets
        if packet.track == row.track and not packet.flags & (BORROWED_FLAG | HIDDEN_FLAG)
    )
    spans = [(row.offset_us, row.offset_us + row.duration_us) for row in rows]
    duration_us = max(end for _, end in spans)
    return Recording(
        ref=row.recording,
        version=row.version,
        source="",
        start_from="",
        duration_us=duration_us,
        gaps=tuple(subtract_intervals([(0, duration_us)], spans)),
        origin_us=tracks[row.track].ticks_to_us(min(visible_pts, default=0)) - row.offset_us,
        tracks=tuple(track for track in tracks if track.stream != TIMELAPSE_STREAM),
        size=0,
        checksum="",
        digest="",
        settled_packets=0,
        settled_digest="",
        fault="",
        method=ResolvedOptions("paper" if any(row.repeats for row in rows) else "safe"),
        camera_settings=(),
        detector=0,
        models=(),
        all_dense=all(row.dense for row in rows),
    )
