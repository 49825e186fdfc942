"""The one write path for versions of recordings: reserve a version, write its segments, and commit it.

The commit is one compare-and-set of the manifest, so a reader sees a whole version or none of it, and a writer may
crash at any point. The writer also keeps the rows that depend on segments consistent with them: the camera's bound
on segment duration, its models, and the dirty markers of the rollups.
"""

from contextlib import suppress
from copy import replace
from dataclasses import dataclass

from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import IntentLog
from seareel.catalog.records import (
    PayloadType,
    Recording,
    RecordingManifest,
    RecordingRef,
    SegmentRow,
    VersionReservation,
)
from seareel.catalog.segments import Features, get_chunk_column
from seareel.core.errors import DamageError
from seareel.orm.stores import Cells


@dataclass(frozen=True)
class SegmentSource:
    """A segment row to copy from, and the catalog that holds its payloads."""

    catalog: Catalog
    row: SegmentRow


class VersionWriter:
    """Writes versions of recordings to one catalog. Use one per operation, since it caches what it has written."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._longest_us_by_camera: dict[str, int] = {}
        self._copied_models: set[tuple[str, str]] = set()

    def reserve_version(
        self, observed: RecordingManifest, requested: VersionReservation, duration_us: int
    ) -> VersionReservation | None:
        """Reserve the first unused version number from `requested.version` on, and return the stored reservation.

        A reservation for the same request is reused, so that a rerun resumes it, and any other is revoked. Return
        None if a commit or a deletion has changed the manifest since `observed` was read. If the stored manifest is
        lost, `observed` replaces it.
        """

        def is_reserved(manifest: RecordingManifest) -> bool:
            return manifest.pending is not None and manifest.pending.request == requested.request

        def apply(manifest: RecordingManifest) -> RecordingManifest:
            if is_reserved(manifest) or (manifest.committed, manifest.deleted) != (
                observed.committed,
                observed.deleted,
            ):
                return manifest
            version = max(manifest.version_count + 1, requested.version)
            return replace(
                manifest,
                pending=replace(requested, version=version),
                version_count=version,
                max_duration_us=max(manifest.max_duration_us, duration_us),
                has_stale_rows=manifest.has_stale_rows or manifest.pending is not None,
            )

        self._register_duration(observed.ref.camera, 0)
        current = self._catalog.recordings.update_manifest(
            observed.ref, apply, None if observed.committed else observed
        )
        return current.pending if is_reserved(current) else None

    def write_chunk(self, row: SegmentRow, payload_type: PayloadType, index: int, chunk: bytes) -> None:
        """Write one chunk of a payload that is too large to be passed to `write_segment` whole."""
        self._register_duration(row.recording.camera, row.duration_us)
        self._catalog.segments.put_chunk(row, payload_type, index, chunk)

    def write_segment(
        self, row: SegmentRow, last_chunks: Cells | None = None, features: Features | None = None
    ) -> None:
        """Complete a segment of a reserved version, with one put."""
        self._register_duration(row.recording.camera, row.duration_us)
        self._catalog.segments.put_row(row, last_chunks, features)

    def copy_segment(self, row: SegmentRow, source: SegmentSource, *, with_features: bool = True) -> None:
        """Write a segment of a reserved version from `source`. Raise `DamageError` if a payload is corrupt.

        Video on a tier stays there if `source` is in this catalog. From another, it is copied into the store.
        """
        self._copy_payloads(row, source)
        if with_features:
            self.copy_features(row, source)

    def _copy_payloads(self, row: SegmentRow, source: SegmentSource) -> bool:
        """Write `row` and its payloads, and return whether it shares the moved video of `source`."""
        self._register_duration(row.recording.camera, row.duration_us)
        is_shared = (
            source.catalog is self._catalog
            and "video" in row.payloads
            and self._catalog.segments.share_moved_video(source.row, row)
        )
        last_chunks = {}
        for payload_type, payload in row.payloads.items():
            if is_shared and payload_type == "video":
                continue
            for index, chunk in enumerate(source.catalog.segments.iter_verified_chunks(source.row, payload_type)):
                if index == payload.chunks - 1:
                    last_chunks[get_chunk_column(payload_type, index)] = chunk
                else:
                    self.write_chunk(row, payload_type, index, chunk)
        self.write_segment(row, last_chunks)
        return is_shared

    def replace_segment(
        self, old_row: SegmentRow | None, row: SegmentRow, source: SegmentSource, *, with_features: bool = True
    ) -> None:
        """Like `copy_segment`, for a committed version. `old_row` is the stored row, or None if it is lost."""
        IntentLog(self._catalog._store).record_segment_change(old_row, row)
        if not self._copy_payloads(row, source):
            self._catalog.segments.delete_tier_references(row)
        if with_features:
            self.copy_features(row, source)

    def copy_features(self, row: SegmentRow, source: SegmentSource) -> None:
        """Give `row` the features of `source`. Corrupt ones are skipped, since a search recomputes them."""
        with suppress(DamageError):
            features = source.catalog.segments.read_features(source.row)
            if (sightings := features.get("sightings")) is not None:
                shift_us = row.start_us - source.row.start_us
                features["sightings"] = tuple(
                    replace(sighting, time_us=sighting.time_us + shift_us) for sighting in sightings
                )
                self.write_segment(row, features=features)

    def copy_models(self, recording: Recording, source_catalog: Catalog, camera: str) -> None:
        """Store the camera models of `recording`, which is in `source_catalog`, under `camera`."""
        for model_hash in recording.models:
            if (camera, model_hash) not in self._copied_models:
                encoded = source_catalog.cameras.read_model(recording.ref.camera, model_hash)
                self._catalog.cameras.put_model(camera, encoded)
                self._copied_models.add((camera, model_hash))

    def commit_version(self, recording: Recording) -> RecordingManifest:
        """Make `recording` visible unless its version was revoked, delete the stale rows, and return the manifest."""

        def apply(manifest: RecordingManifest) -> RecordingManifest:
            if manifest.pending and manifest.pending.version == recording.version:
                return replace(
                    manifest,
                    committed=recording,
                    pending=None,
                    deleted=manifest.pending.deleted,
                    has_stale_rows=manifest.has_stale_rows or recording.version > 1,
                )
            is_committed = manifest.committed is not None and manifest.committed.version == recording.version
            return manifest if is_committed and not manifest.deleted else replace(manifest, has_stale_rows=True)

        current = self._catalog.recordings.update_manifest(recording.ref, apply)
        if (
            current.committed == recording
            and (recording.first_id or recording.retimed)
            and not recording.ref.is_supplement
        ):
            self._catalog.tracks.write_location(recording)
        self._catalog.delete_stale_rows(current)
        return current

    def revoke_reservation(self, ref: RecordingRef, version: int) -> None:
        """Revoke `version` if it is still reserved, and delete its rows."""

        def apply(manifest: RecordingManifest) -> RecordingManifest:
            is_reserved = manifest.pending is not None and manifest.pending.version == version
            return replace(manifest, pending=None if is_reserved else manifest.pending, has_stale_rows=True)

        self._catalog.delete_stale_rows(self._catalog.recordings.update_manifest(ref, apply))

    def restore_manifest(self, manifest: RecordingManifest) -> None:
        """Commit a version whose segments are already stored, by writing `manifest` if the stored one is lost."""
        self._catalog.recordings.update_manifest(
            manifest.ref, lambda current: manifest if current.is_lost else current, RecordingManifest(manifest.ref)
        )

    def _register_duration(self, camera: str, duration_us: int) -> None:
        if duration_us >= self._longest_us_by_camera.get(camera, 0):
            self._longest_us_by_camera[camera] = self._catalog.cameras.register_segment_duration(camera, duration_us)
