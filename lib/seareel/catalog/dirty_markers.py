"""Intent records, which mark a camera's day as dirty so that its rollups are rebuilt.

A record is written before its change, and describes the old state. It is *settled* once that state is gone: the
change has then happened, or never will. Rollups that are built after a record has settled may clear it. A writer
can therefore crash at any point, and needs no cleanup step.

archive     changes/CAMERA/DAY      a scan gives the dirty days; each record is a cell, so one delete clears many
"""

import secrets
from collections.abc import Iterable, Iterator
from copy import replace
from datetime import datetime

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.deletion_extent import widen_deletion_extent
from seareel.catalog.records import JOIN_TOLERANCE_US, RecordingManifest, RecordingRef, SegmentRow
from seareel.core.errors import DamageError, InputError
from seareel.core.timestamps import US_PER_SECOND, to_us
from seareel.orm.stores import Store

US_PER_DAY = 86_400 * US_PER_SECOND


class IntentRecord(msgspec.Struct, frozen=True):
    """The state of a manifest or of a segment row before a change."""

    recording: RecordingRef = msgspec.field(name="recording")
    manifest_fingerprint: str = msgspec.field(name="head", default="")
    """The fingerprint of the old manifest, if the manifest is what changes."""
    version: int = msgspec.field(name="version", default=0)
    start_us: int = msgspec.field(name="start_us", default=0)
    payload_count: int = msgspec.field(name="payloads", default=0)
    """Otherwise, the old payload count of the segment at `version` and `start_us`: 0 if it was missing."""
    column: str = msgspec.field(name="column", default="")
    """The column from which this record was read."""

    def has_manifest_changed(self, manifest: RecordingManifest) -> bool:
        return self.manifest_fingerprint != _compute_fingerprint(manifest)


class IntentLog:
    """Writes, lists and clears intent records."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def record_manifest_change(self, old: RecordingManifest, new: RecordingManifest) -> None:
        """Before a write, mark the recording's days as dirty if `new` changes what is committed or deleted."""
        if (old.committed, old.deleted, old.deleted_spans) != (new.committed, new.deleted, new.deleted_spans):
            widen_deletion_extent(self._store, new)
            ref, record = old.ref, IntentRecord(old.ref, _compute_fingerprint(old))
            # Whether an event begins with the next file depends on how this one ends.
            end_us = ref.start_us + max(
                recording.duration_us if recording else 0 for recording in (old.committed, new.committed)
            )
            for day in range(ref.start_us // US_PER_DAY, (end_us + JOIN_TOLERANCE_US) // US_PER_DAY + 1):
                self._mark_dirty(day, record)

    def record_segment_change(self, old: SegmentRow | None, new: SegmentRow) -> None:
        """Before a row of a committed version is written, mark its days as dirty if its payloads change."""
        if (payload_count := len(old.payloads) if old else 0) != len(new.payloads):
            # A range's rollups include a segment that began before it, so each day that it overlaps is dirty.
            for day in range(new.start_us // US_PER_DAY, (new.end_us - 1) // US_PER_DAY + 1):
                self._mark_dirty(day, IntentRecord(new.recording, "", new.version, new.start_us, payload_count))

    def record_finished_change(self, camera: str, day: int) -> None:
        """Mark `day`, which counts days since 1970, as dirty after a change. The record is settled at once."""
        self._mark_dirty(day, IntentRecord(RecordingRef(camera, 0, ""), secrets.token_hex(8)))

    def _mark_dirty(self, day: int, record: IntentRecord) -> None:
        cell = cells.encode_record(record)
        key = keys.build_dirty_day_key(record.recording.camera, day * US_PER_DAY)
        self._store.put("archive", key, {f"property:{keys.compute_short_hash(cell)}": cell})

    def iter_dirty_days(
        self, camera: str, start_us: int | None, end_us: int | None
    ) -> Iterator[tuple[int, list[IntentRecord]]]:
        """Yield (days since 1970, records) for each day that starts in the interval and has records."""
        start_key, stop_key = (keys.DIRTY_DAY_PREFIX + key for key in keys.build_key_range(camera, start_us, end_us))
        for key, row in self._store.scan("archive", start_key, stop_key, ["property"]):
            day = parse_key_time_us(key.removeprefix(keys.DIRTY_DAY_PREFIX)) // US_PER_DAY
            yield day, [_decode_intent_record(camera, column, cell) for column, cell in row.items()]

    def clear_records(self, camera: str, day: int, settled_records: Iterable[IntentRecord]) -> None:
        key = keys.build_dirty_day_key(camera, day * US_PER_DAY)
        self._store.delete("archive", key, [record.column for record in settled_records])


def parse_key_time_us(key: bytes) -> int:
    """Return the time in a key that begins CAMERA/TIME."""
    try:
        return to_us(datetime.fromisoformat(key.split(b"/")[1].decode()))
    except (ValueError, IndexError, InputError) as error:
        raise DamageError(f"{key.decode(errors='replace')}: this key is damaged; run `seareel verify`") from error


def _decode_intent_record(camera: str, column: str, cell: bytes) -> IntentRecord:
    """Decode a record. A corrupt one still marks its day as dirty, and counts as settled."""
    if column != f"property:{keys.compute_short_hash(cell)}":
        return IntentRecord(RecordingRef(camera, 0, ""), "damaged", column=column)
    return replace(cells.decode_record(cell, IntentRecord, column.encode()), column=column)


def _compute_fingerprint(manifest: RecordingManifest) -> str:
    """Hash `manifest` without `has_stale_rows`, the only field that can return to an earlier value."""
    return keys.compute_short_hash(cells.encode_record(replace(manifest, has_stale_rows=False)))
