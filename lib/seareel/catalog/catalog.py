"""The entry point to an archive's rows, and the rules for which segments are visible to readers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import replace
from functools import lru_cache

from seareel.catalog import cells, keys
from seareel.catalog.cameras import CameraTable
from seareel.catalog.recordings import RecordingTable
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.catalog.segments import SegmentTable, StoredSegment
from seareel.catalog.tiers.service import Tiers
from seareel.catalog.tiers.storage import TierStorage
from seareel.catalog.tracks.edited_pieces import adopt_edits
from seareel.catalog.tracks.table import TrackTable
from seareel.catalog.tracks.transfer import LineageRows
from seareel.core.errors import DamageError, StoreError
from seareel.core.intervals import Interval
from seareel.core.timestamps import format_iso
from seareel.orm import Database
from seareel.orm.stores import CellAddress, ReadOnlyError, Store, StoreCorruptionError, open_store
lazy from seareel.catalog.label_guard import settle_rollback
lazy from seareel.catalog.mirror_upgrade import upgrade_mirrored_coordinates
lazy from seareel.orm.stores.coalescing_store import CoalescingStore

FORMAT_VERSION = 2
_FORMAT_COLUMN = "property:format"
_REPAIR_FLAG_COLUMN = "property:damaged"
_MAX_TIME_US = 1 << 62


class Catalog:
    """An open store with its camera, recording, segment and track tables.

    `_store` is private to this package, whose modules alone know the order of writes that survives a crash.
    """

    def __init__(self, location: str, *, create: bool = False, store: Store | None = None) -> None:
        self.location = location
        self._store = store or open_store(location, create=create)
        self.db = Database(self._store, location)
        self.cameras = CameraTable(self._store)
        self.recordings = RecordingTable(self._store)
        tier_storage = TierStorage(self._store, location)
        self.segments = SegmentTable(self._store, self.db, tier_storage)
        self.tiers = Tiers(self._store, tier_storage, self.segments)
        self.tracks = TrackTable(self._store)
        stored_format: int | None = FORMAT_VERSION
        # A corrupt store must open, to be verified and repaired.
        with suppress(StoreCorruptionError):
            stored_format = cells.read_record(
                self._store, "archive", keys.ARCHIVE_ROW_KEY, _FORMAT_COLUMN, int, ignore_corruption=True
            )
        if (stored_format is None and create) or stored_format in (0, 1):
            # The mark keeps out older releases, which would lose what a later format adds.
            with suppress(ReadOnlyError, StoreCorruptionError):
                if stored_format is not None:
                    upgrade_mirrored_coordinates(self)
                format_cell = cells.encode_record(FORMAT_VERSION)
                self._store.put("archive", keys.ARCHIVE_ROW_KEY, {_FORMAT_COLUMN: format_cell})
        elif stored_format is not None and stored_format > FORMAT_VERSION:
            self._store.close()
            raise StoreError(
                f"{location}: a newer Seareel wrote this archive (format {stored_format}); upgrade to open it"
            )

    def open_coalescing_view(self) -> Catalog:
        """Return a catalog of the same store, in which the items of `map_coalesced` share their reads and writes."""
        return Catalog(self.location, store=CoalescingStore(self._store))

    def iter_visible_segments(
        self,
        camera: str | None = None,
        start_us: int | None = None,
        end_us: int | None = None,
        on_corruption: Callable[[DamageError], None] | None = None,
    ) -> Iterator[Segment]:
        """Yield the committed segments that overlap [`start_us`, `end_us`), ordered by camera and then by time.

        The error for a corrupt or missing row is passed to `on_corruption`, or raised if that is None.
        """
        # Each recording's row is read once, so that one listing never mixes two of its versions.
        get_manifest = lru_cache(maxsize=1024)(self.recordings.read_manifest)
        for camera_row in self.cameras.select_cameras(camera):
            scan_start_us = None if start_us is None else start_us - camera_row.longest_us
            rows = self.segments.scan_rows(camera_row.name, scan_start_us, end_us)
            for result in self._iter_segments_or_errors(rows, get_manifest, start_us, end_us):
                if isinstance(result, Segment):
                    yield result
                elif on_corruption is None:
                    raise result
                else:
                    on_corruption(result)

    def _iter_segments_or_errors(
        self,
        rows: Iterable[SegmentRow | DamageError],
        get_manifest: Callable[[RecordingRef], RecordingManifest],
        start_us: int | None,
        end_us: int | None,
    ) -> Iterator[Segment | DamageError]:
        """Yield the visible segments of `rows`, and an error for each corrupt row and each row missing between them."""
        from_us = -_MAX_TIME_US if start_us is None else start_us
        to_us = _MAX_TIME_US if end_us is None else end_us
        last_segment_by_recording: dict[str, Segment] = {}
        for row in rows:
            try:
                if isinstance(row, DamageError):
                    raise DamageError(f"{row}; run `seareel verify`")
                if row.end_us <= from_us or not (segment := self.get_segment_if_visible(row, get_manifest)):
                    continue
            except DamageError as error:
                yield error
                continue
            previous = last_segment_by_recording.pop(row.recording.id, None)
            if row.offset_us != (previous.row.offset_us + previous.row.duration_us if previous else 0):
                yield from self._iter_missing_segment_errors(
                    segment.recording, previous.row.end_us if previous else from_us, row.start_us
                )
            if row.offset_us + row.duration_us < segment.recording.duration_us:
                last_segment_by_recording[row.recording.id] = segment
            yield segment
        for last in last_segment_by_recording.values():
            yield from self._iter_missing_segment_errors(last.recording, last.row.end_us, to_us)

    def _iter_missing_segment_errors(self, recording: Recording, start_us: int, end_us: int) -> Iterator[DamageError]:
        # Read the manifest again, since the recording may have been replaced or deleted during the scan.
        if start_us < end_us and (manifest := self.recordings.read_manifest(recording.ref)).committed == recording:
            yield from (
                build_missing_segment_error(manifest, interval)
                for interval in manifest.iter_uncovered_intervals((), start_us, end_us)
            )

    def get_segment_if_visible(
        self, row: SegmentRow, get_manifest: Callable[[RecordingRef], RecordingManifest] | None = None
    ) -> Segment | None:
        """Return the segment of `row`, or None if its version is not committed or its time is deleted."""
        manifest = (get_manifest or self.recordings.read_manifest)(row.recording)
        if not manifest.version_count:
            # A manifest is written before its rows, and is never removed.
            raise DamageError(f"{row.recording.key.decode()}: its row is missing; run `seareel verify`")
        if manifest.committed and manifest.is_visible(row.version, row.start_us):
            return Segment(row, manifest.committed)
        return None

    def get_segment(self, key: str) -> Segment | None:
        """Return the visible segment with `key`, or None."""
        stored = self.db.get(StoredSegment, key, fields=())
        return self.get_segment_if_visible(stored.row) if stored else None

    def delete_stale_rows(self, manifest: RecordingManifest) -> None:
        """Delete the recording's revoked and deleted segment rows, if `manifest` says that any may remain."""
        if manifest.rollback:
            manifest = settle_rollback(self, manifest.ref)
        if manifest.has_stale_rows:
            self.segments.delete_stale_rows(manifest)
            self.recordings.clear_stale_flag(manifest)

    def revoke_recording(self, ref: RecordingRef, moved_to: RecordingRef | None = None) -> None:
        """Revoke every version of `ref`, and delete their rows. `moved_to` is the recording that replaces it."""
        with self.hand_over_tracks(ref, moved_to):
            self.delete_stale_rows(self.recordings.revoke_versions(ref, moved_to))

    @contextmanager
    def hand_over_tracks(self, ref: RecordingRef, heir: RecordingRef | None, shift_us: int = 0) -> Iterator[None]:
        """Wrap the revocation of `ref`: give `heir` the tracks that it lacks before, and delete the old ones after.

        `heir` also takes the classification of the deleted video, in whose time those tracks are counted.
        `shift_us` is the media time in `heir` at which `ref` starts.
        """
        old_manifest = self.recordings.read_manifest(ref)
        old = None if ref.is_supplement else old_manifest.committed
        new = self.recordings.read_manifest(heir).committed if heir else None
        if new and (spans := old_manifest.list_deleted_spans()):
            shifted = [replace(span, offset_us=span.offset_us + shift_us) for span in spans]
            self.recordings.update_manifest(new.ref, lambda manifest: manifest.with_deleted_spans(shifted))
        obsolete_rows = None
        if old and not (new and new.lineage == old.lineage):
            # Corrupt tracks must not block a revocation, and are left where they are.
            with suppress(DamageError):
                if new:
                    old_rows, new_rows = LineageRows(self.tracks, old), LineageRows(self.tracks, new)
                    new_rows.adopt_tracks(old_rows, shift_us)
                    adopt_edits(old_rows, new_rows, shift_us)
                obsolete_rows = LineageRows(self.tracks, old)
        yield
        if obsolete_rows:
            obsolete_rows.delete_rows()

    def request_repair(self) -> None:
        """Set the flag that makes the next ingest repair the archive's metadata."""
        self._store.put("archive", keys.ARCHIVE_ROW_KEY, {_REPAIR_FLAG_COLUMN: b"true"})

    def is_repair_requested(self) -> bool:
        return bool(self._store.get("archive", keys.ARCHIVE_ROW_KEY, [_REPAIR_FLAG_COLUMN]))

    def clear_repair_request(self) -> None:
        self._store.delete("archive", keys.ARCHIVE_ROW_KEY, [_REPAIR_FLAG_COLUMN])

    # These are the operations of `Store` that address no row, and are therefore safe to call from any package.

    @property
    def load_error(self) -> StoreCorruptionError | None:
        return self._store.load_error

    def refresh_store(self) -> None:
        self._store.refresh()

    def list_tables(self) -> list[str]:
        return self._store.list_tables()

    def reclaim_space(self) -> None:
        """Free the space of deleted data, in the store and on every tier that is online."""
        self._store.reclaim_space()
        self.tiers.collect_garbage()

    def allow_reserve_space(
        self, list_discardable: Callable[[], Iterable[CellAddress]]
    ) -> AbstractContextManager[None]:
        return self._store.allow_reserve_space(list_discardable)

    def check_integrity(self) -> StoreCorruptionError | None:
        return self._store.check_integrity()

    def repair_corruption(self) -> str:
        return self._store.repair_corruption()

    def close(self) -> None:
        self.db.close()
        self._store.close()


def build_missing_segment_error(manifest: RecordingManifest, interval: Interval) -> DamageError:
    start, end = map(format_iso, interval)
    return DamageError(f"{manifest.ref.key.decode()}: no segment holds {start} to {end}; run `seareel verify`")
