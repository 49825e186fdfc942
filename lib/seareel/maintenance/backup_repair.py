"""Verify an archive, and repair its corrupt or missing data from a backup."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import replace
from itertools import chain

from seareel.catalog import consistency, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.rows import Label
from seareel.catalog.records import RecordingManifest, RecordingRef, SegmentRow
from seareel.catalog.segments import StoredSegment
from seareel.catalog.stills.rows import Still
from seareel.catalog.tracks.transfer import LineageRows
from seareel.catalog.version_writer import SegmentSource, VersionWriter
from seareel.core.errors import DamageError, InputError, StoreError, TierOfflineError
from seareel.core.jobs import JobRunner
from seareel.maintenance.findings import Finding, build_error_finding, describe_offline_tiers
from seareel.maintenance.metadata_repair import delete_stray_rows, reconstruct_camera
from seareel.maintenance.source_verification import verify_sources
from seareel.maintenance.stills import repair_stills, verify_stills
from seareel.maintenance.tracks import repair_tracks
from seareel.maintenance.verification import (
    SMALL_ROW_TYPES,
    select_camera_names,
    verify_footage,
    verify_rows,
)
from seareel.orm.index_location import EMBEDDED_INDEX
from seareel.orm.rows import DamagedRowError, Row

_REPAIRABLE_ROW_TYPES: tuple[type[Row], ...] = (*SMALL_ROW_TYPES, Still)
_REPAIRED_MESSAGE = "repaired from the copy"


def verify_archive(
    catalog: Catalog, runner: JobRunner, sources: Sequence[str], camera: str | None, *, include_footage: bool
) -> Iterator[Finding]:
    """Yield the findings for `sources`, or without any for the archive's own data, and request repair of any errors."""
    corrupt_refs: set[RecordingRef] = set()
    store_error = catalog.load_error if sources or camera else catalog.check_integrity()
    if sources:
        finding_iterators = [verify_sources(catalog.open_coalescing_view(), sources, camera, corrupt_refs)]
    else:
        finding_iterators = [verify_footage(catalog, runner, camera, corrupt_refs)] if include_footage else []
        finding_iterators.append(verify_stills(catalog, camera))
        finding_iterators += [verify_rows(catalog)] if camera is None else []
    all_valid = True
    for finding in chain.from_iterable(map(_convert_abort_to_finding, finding_iterators)):
        all_valid &= finding.ok or finding.offline or bool(sources)
        yield finding
    if store_error:
        # Nothing is written to it until it has been rebuilt.
        remedy = "the next `seareel ingest` rebuilds the file, given as much free space again"
        yield build_error_finding(store_error, str(store_error).partition("; ")[2] if catalog.load_error else remedy)
    elif corrupt_refs or not all_valid:
        try:
            catalog.recordings.invalidate_source_records(corrupt_refs)
            catalog.request_repair()
        except StoreError as error:
            yield build_error_finding(
                DamageError(error), "so ingest will not know of these faults until `verify` can write"
            )
    elif not (sources or camera):
        _rebuild_embedded_index(catalog)


def _convert_abort_to_finding(findings: Iterator[Finding]) -> Iterator[Finding]:
    """Yield `findings`, followed by an error finding if corruption stops them early."""
    try:
        yield from findings
    except DamageError as error:
        yield build_error_finding(error, "not all of the archive could be checked")


def _rebuild_embedded_index(catalog: Catalog) -> None:
    """Rebuild the embedded index. Its files have no checksums, and comparing it with the rows would take as long."""
    with suppress(StoreError, InputError, DamageError):
        tables = {StoredSegment.__table__, *catalog.list_tables()}
        for row_type in (StoredSegment, Label, Still) if catalog.db.index == EMBEDDED_INDEX else ():
            if row_type.__table__ in tables:
                catalog.db.refresh(row_type, rebuild=True)


def repair_from_backup(target: Catalog, backup: Catalog, camera: str | None) -> Iterator[Finding]:
    """Repair each corrupt or missing row of `target` whose same version is valid in `backup`, and yield a finding."""
    if store_message := target.repair_corruption():
        yield Finding(target.location, True, store_message)
    errors: list[DamagedRowError] = []
    target.cameras.list_names(errors.append)
    for backup_camera in backup.cameras.list_cameras():
        if any(row.key == keys.build_camera_key(backup_camera.name) for row in errors):
            longest_us = max(backup_camera.longest_us, reconstruct_camera(target, backup_camera.name).longest_us)
            target.cameras.restore_row(replace(backup_camera, longest_us=longest_us))
            yield Finding(backup_camera.name, True, _REPAIRED_MESSAGE)
    offline_counts = Counter[str]()
    for camera_name in select_camera_names(target, camera, lambda _: None):
        checked_models: set[str] = set()
        for backup_manifest in backup.recordings.iter_manifests(camera_name, on_corruption=lambda _: None):
            try:
                yield from _repair_recording(target, backup, backup_manifest, checked_models)
            except TierOfflineError as error:
                offline_counts[str(error)] += 1
    for message in describe_offline_tiers(offline_counts, "compared with the copy"):
        subject, _, cause = message.partition(": ")
        yield Finding(subject, False, cause, offline=True)
    for row_type in _REPAIRABLE_ROW_TYPES:
        rows = (row for row in target.db.scan_with_damage(row_type) if isinstance(row, DamageError))
        backup_rows = backup.db.get_sound(row_type, [row.key.decode(errors="replace") for row in rows])
        target.db.save_all(backup_rows.values())
        yield from (Finding(key, True, _REPAIRED_MESSAGE) for key in backup_rows)
    yield from repair_stills(target, backup, camera)
    delete_stray_rows(target)
    target.reclaim_space()


def _repair_recording(
    target: Catalog, backup: Catalog, backup_manifest: RecordingManifest, checked_models: set[str]
) -> Iterator[Finding]:
    ref, recording = backup_manifest.ref, backup_manifest.committed
    if not recording:
        return
    writer = VersionWriter(target)
    manifest = target.recordings.read_manifest(ref, ignore_corruption=True)
    if manifest.is_lost:
        placeholder = consistency.build_placeholder_manifest(target, ref, backup_manifest.max_duration_us)
        if placeholder.version_count == recording.version:
            writer.restore_manifest(manifest := replace(backup_manifest, pending=None))
            yield Finding(ref.key.decode(), True, _REPAIRED_MESSAGE)
    if manifest.committed and not ref.is_supplement:
        repaired_keys = repair_tracks(
            LineageRows(backup.tracks, recording), LineageRows(target.tracks, manifest.committed)
        )
        yield from (Finding(key, True, _REPAIRED_MESSAGE) for key in repaired_keys)
    if manifest.committed != recording:
        return
    for model_hash in sorted(set(recording.models) - checked_models):
        checked_models.add(model_hash)
        is_corrupt = consistency.check_camera_model(target, ref.camera, model_hash)
        if is_corrupt and not consistency.check_camera_model(backup, ref.camera, model_hash):
            target.cameras.put_model(ref.camera, backup.cameras.read_model(ref.camera, model_hash))
            yield Finding(keys.build_model_key(ref.camera, model_hash).decode(), True, _REPAIRED_MESSAGE)
    target_rows = {row.key: row for row in consistency.iter_visible_rows(target, manifest)}
    for row in consistency.iter_visible_rows(backup, backup_manifest):
        source = SegmentSource(backup, row.resolve_pending_shrink())
        if manifest.is_visible(row.version, row.start_us) and _repair_segment(
            target, writer, target_rows.get(row.key), source
        ):
            yield Finding(row.key.decode(), True, _REPAIRED_MESSAGE)


def _repair_segment(
    target: Catalog, writer: VersionWriter, target_row: SegmentRow | None, source: SegmentSource
) -> bool:
    """Repair the payloads and the features of one segment where needed, and return whether anything was written."""
    backup, row = source.catalog, source.row
    has_corrupt_video = target_row is None or consistency.check_payloads(target, target_row) is not None
    repairs_video = has_corrupt_video and not consistency.check_payloads(backup, row)
    if repairs_video:
        writer.replace_segment(target_row, row, source, with_features=False)
    has_corrupt_features = bool(consistency.check_features(target, row)) if target_row else repairs_video
    repairs_features = row.dense and has_corrupt_features
    if repairs_features:
        # If the backup's features are corrupt too, the next search recomputes them.
        is_usable = not consistency.check_features(backup, row)
        target.segments.put_features(row, backup.segments.read_features(row) if is_usable else {})
    return repairs_video or repairs_features
