"""The manifests of recordings, and the records of their source files. `VersionWriter` adds versions to them."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from copy import replace

from seareel.catalog import cells, keys
from seareel.catalog.dirty_markers import IntentLog
from seareel.catalog.records import RecordingManifest, RecordingRef, SourceRecord
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval
from seareel.orm.rows import DamagedRowError
from seareel.orm.stores import Store

_MANIFEST_COLUMN = "property:head"
_SOURCE_RECORD_COLUMN = "property:seen"


class RecordingTable:
    """Reads and updates the `recordings` and `sources` tables."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._intent_log = IntentLog(store)

    def read_manifest(self, ref: RecordingRef, *, ignore_corruption: bool = False) -> RecordingManifest:
        """Return the manifest of `ref`, or an empty one if it is absent, or corrupt and `ignore_corruption` is set."""
        return cells.read_record(
            self._store, "recordings", ref.key, _MANIFEST_COLUMN, RecordingManifest, ignore_corruption=ignore_corruption
        ) or RecordingManifest(ref)

    def read_manifests(self, refs: Iterable[RecordingRef]) -> dict[RecordingRef, RecordingManifest]:
        """Return the manifest of each of `refs`, with one call to the store."""
        ref_by_key = {ref.key: ref for ref in refs}
        rows = self._store.get_all("recordings", list(ref_by_key), [_MANIFEST_COLUMN])
        return {
            ref: cells.decode_record(rows[key][_MANIFEST_COLUMN], RecordingManifest, key)
            if key in rows
            else RecordingManifest(ref)
            for key, ref in ref_by_key.items()
        }

    def resolve_moved_manifest(self, ref: RecordingRef, *, ignore_corruption: bool = False) -> RecordingManifest:
        """Return the manifest of `ref`, following `moved_to` if a correction has moved the recording."""
        manifest, visited = self.read_manifest(ref, ignore_corruption=ignore_corruption), {ref}
        while not manifest.committed and manifest.moved_to and manifest.moved_to not in visited:
            visited.add(manifest.moved_to)
            manifest = self.read_manifest(manifest.moved_to, ignore_corruption=ignore_corruption)
        return manifest

    def iter_manifests(
        self,
        camera: str,
        start_us: int | None = None,
        end_us: int | None = None,
        *,
        reverse: bool = False,
        on_corruption: Callable[[DamagedRowError], object] | None = None,
    ) -> Iterator[RecordingManifest]:
        """Yield the manifests of the recordings that start in [`start_us`, `end_us`)."""
        key_range = keys.build_key_range(camera, start_us, end_us)
        return cells.scan_records(
            self._store,
            "recordings",
            key_range,
            _MANIFEST_COLUMN,
            RecordingManifest,
            _get_row_key,
            reverse=reverse,
            on_corruption=on_corruption,
        )

    def update_manifest(
        self,
        ref: RecordingRef,
        apply: Callable[[RecordingManifest], RecordingManifest],
        placeholder: RecordingManifest | None = None,
    ) -> RecordingManifest:
        """Mark the affected days dirty, and update a manifest atomically. `placeholder` stands for a lost one."""

        def apply_with_intent(old: RecordingManifest) -> RecordingManifest:
            self._intent_log.record_manifest_change(old, new := apply(old))
            return new

        return cells.update_record(
            self._store,
            "recordings",
            ref.key,
            _MANIFEST_COLUMN,
            placeholder or RecordingManifest(ref),
            apply_with_intent,
            ignore_corruption=bool(placeholder),
        )

    def mark_deleted(self, ref: RecordingRef, intervals: Iterable[Interval]) -> RecordingManifest:
        """Hide `intervals` immediately and permanently. A pending version is revoked, since it could restore them."""
        new_intervals = list(intervals)
        return self.update_manifest(ref, lambda manifest: manifest.with_deleted_time(new_intervals))

    def revoke_versions(self, ref: RecordingRef, moved_to: RecordingRef | None = None) -> RecordingManifest:
        """Revoke the committed and the pending version, and return the manifest."""
        return self.update_manifest(
            ref,
            lambda manifest: replace(
                manifest, committed=None, pending=None, deleted=(), has_stale_rows=True, moved_to=moved_to
            ),
        )

    def clear_stale_flag(self, cleaned_manifest: RecordingManifest) -> None:
        """Clear `has_stale_rows`, unless the manifest has changed since `cleaned_manifest` was read."""
        self.update_manifest(
            cleaned_manifest.ref,
            lambda manifest: replace(manifest, has_stale_rows=False) if manifest == cleaned_manifest else manifest,
        )

    def read_source_record(self, path: str) -> SourceRecord | None:
        key = keys.build_source_key(path)
        return cells.read_record(
            self._store, "sources", key, _SOURCE_RECORD_COLUMN, SourceRecord, ignore_corruption=True
        )

    def is_source(self, path: str | os.PathLike[str]) -> bool:
        """Return whether `path` is recorded as a source of the archive."""
        return bool(self._store.get("sources", keys.build_source_key(os.path.abspath(path)), [_SOURCE_RECORD_COLUMN]))

    def write_source_record(self, path: str, record: SourceRecord) -> None:
        self.write_source_record_by_key(keys.build_source_key(path), record)

    def write_source_record_by_key(self, key: bytes, record: SourceRecord) -> None:
        self._store.put("sources", key, {_SOURCE_RECORD_COLUMN: cells.encode_with_checksum(record)})

    def iter_source_records(self) -> Iterator[tuple[bytes, SourceRecord]]:
        """Yield each (key, record). Corrupt records are skipped, since a record only avoids reading a file again."""
        for key, row in self._store.scan("sources", b"", None, [_SOURCE_RECORD_COLUMN]):
            with suppress(DamageError):
                yield key, cells.decode_record(row[_SOURCE_RECORD_COLUMN], SourceRecord, key)

    def invalidate_source_records(self, refs: Collection[RecordingRef]) -> None:
        """Make the next ingest read the sources of `refs` again, and so verify those recordings."""
        for key, record in self.iter_source_records() if refs else ():
            if (
                record.recording in refs
                or self.resolve_moved_manifest(record.recording, ignore_corruption=True).ref in refs
            ):
                self.write_source_record_by_key(key, replace(record, modified=""))


def _get_row_key(manifest: RecordingManifest) -> bytes:
    return manifest.ref.key
