"""The garbage collector: completes or undoes interrupted moves, deletes unreferenced objects, and repacks sparse ones.

It checks only queued objects, so its cost does not depend on the size of the archive. An object is marked `deleting`
by compare-and-set before its file is deleted, and its record is deleted last.
"""

from collections import defaultdict
from contextlib import suppress
from copy import replace
from itertools import batched

from seareel.catalog.records import SegmentRow
from seareel.catalog.segments import SegmentTable, has_video_payload, is_row_present
from seareel.catalog.tiers.claims import find_claimant
from seareel.catalog.tiers.mover import Mover, is_writer_active
from seareel.catalog.tiers.object_table import MOVE_CHECK_PREFIX
from seareel.catalog.tiers.records import TierObject, get_creator_id
from seareel.catalog.tiers.references import decode_references, get_reference_column
from seareel.catalog.tiers.storage import TierStorage
from seareel.core.errors import DamageError, TierOfflineError
from seareel.orm.stores import Store

_REPACK_BELOW_LIVE_FRACTION = 0.75
_BATCH_OBJECTS = 1000


class Collector:
    """One run of the garbage collector."""

    def __init__(self, store: Store, storage: TierStorage, segments: SegmentTable) -> None:
        self._store, self._storage, self._segments = store, storage, segments
        self._objects, self._references = storage.objects, storage.references
        self._mover = Mover(storage, segments)

    def collect_garbage(self) -> None:
        """Check every queued object. One stays queued while its tier is offline or another archive claims it."""
        # Completing a move and repacking both release objects, which a further pass deletes.
        for _ in range(3):
            cleared_counts = [
                self._check_batch(dict(batch))
                for batch in batched(self._objects.iter_checks(), _BATCH_OBJECTS, strict=False)
            ]
            if not any(cleared_counts):
                return

    def _check_batch(self, columns_by_name: dict[str, list[str]]) -> int:
        """Check these queued objects, and return how many have left the queue."""
        finished_names: set[str] = set()
        garbage_by_tier = defaultdict[str, list[tuple[TierObject, list[SegmentRow]]]](list)
        for name in columns_by_name:
            # An object whose rows are corrupt is kept, since nothing shows that it is unreferenced.
            with suppress(DamageError, TierOfflineError):
                record, member_keys = self._objects.read_object_with_members(name)
                if not record:
                    if member_keys:
                        self._objects.delete_object(name)
                    finished_names.add(name)
                elif record.state not in ("writing", "verified") or not is_writer_active(record):
                    if garbage := self._check_object(record, member_keys):
                        garbage_by_tier[record.tier_id].append(garbage)
                    else:
                        finished_names.add(name)
        for tier_id, garbage_objects in garbage_by_tier.items():
            with suppress(DamageError, TierOfflineError):
                self._remove_garbage(tier_id, garbage_objects, finished_names)
        if any(column.startswith(MOVE_CHECK_PREFIX) for name in finished_names for column in columns_by_name[name]):
            self._store.reclaim_space()
        self._objects.clear_checks({name: columns_by_name[name] for name in finished_names})
        return len(finished_names)

    def _check_object(self, record: TierObject, member_keys: list[bytes]) -> tuple[TierObject, list[SegmentRow]] | None:
        """Return None if the object stays. Otherwise return its record, and the rows to move out of it first."""
        if record.state == "verified":
            record = self._complete_interrupted_move(record, member_keys)
        if record.state in ("stored", "corrupt") and (
            live_bytes_and_rows := self._measure_live_rows(record, member_keys)
        ):
            live_bytes, rows = live_bytes_and_rows
            return (record, rows) if rows and live_bytes < record.size * _REPACK_BELOW_LIVE_FRACTION else None
        if record.state == "deleting" or self._objects.replace_object(record, replace(record, state="deleting")):
            if not record.size:
                self._references.delete_cells(record.name, member_keys)
            return replace(record, state="deleting"), []
        self._objects.enqueue_checks([record.name])
        return None

    def _complete_interrupted_move(self, record: TierObject, member_keys: list[bytes]) -> TierObject:
        """Delete the copies that the object replaces, unless it is corrupt by now, and return its new record."""
        directory = self._storage.registry.get_directory(record.tier_id)
        try:
            directory.check_object(record.name, record.size, record.crc32)
        except DamageError:
            # Its references stay, since another collector may be completing it. The next move replaces them.
            self._objects.replace_object(record, corrupt_record := replace(record, state="corrupt"))
            return corrupt_record
        self._mover.complete_move(record.name, member_keys)
        return replace(record, state="stored")

    def _measure_live_rows(self, record: TierObject, member_keys: list[bytes]) -> tuple[int, list[SegmentRow]] | None:
        """Return the object's referenced bytes and the complete rows that refer to it, or None if nothing does."""
        column = get_reference_column(record.name)
        members = {key: cells for key, cells in self._references.read_cells(member_keys).items() if column in cells}
        rows = self._segments.read_rows(list(members))
        # A move may have written its reference just after the row was deleted or shrunk.
        stale_keys = [
            key
            for key, cells in members.items()
            if not is_row_present(cells) or (key in rows and not has_video_payload(rows[key]))
        ]
        self._references.delete_cells(record.name, stale_keys)
        if not (live_keys := sorted(members.keys() - stale_keys)):
            return None
        references = (item for key in live_keys for item in decode_references(key, {column: members[key][column]}))
        chunk_ranges = {chunk_range for reference in references for chunk_range in reference.chunks}
        # Record headers count as live, or an object of very small payloads would be repacked for ever.
        header_bytes = (len(live_keys[0]) + 64) * len(chunk_ranges) + 128
        return header_bytes + sum(size for _, size in chunk_ranges), [rows[key] for key in live_keys if key in rows]

    def _remove_garbage(
        self, tier_id: str, garbage_objects: list[tuple[TierObject, list[SegmentRow]]], finished_names: set[str]
    ) -> None:
        """Delete or repack the objects that no other archive claims, and add the finished to `finished_names`."""
        directory = self._storage.registry.get_directory(tier_id)
        other_claims = self._storage.claims.exchange_claims(directory)
        has_borrowed = any(get_creator_id(record.name) in other_claims for record, _ in garbage_objects)
        existing_names = directory.list_objects() if has_borrowed else None
        rows_to_repack: dict[bytes, SegmentRow] = {}
        for record, rows in garbage_objects:
            is_claimed = find_claimant(other_claims, record.name) is not None
            if record.state != "deleting":
                rows_to_repack |= {} if is_claimed else {row.key: row for row in rows}
            elif not is_claimed or (existing_names is not None and record.name not in existing_names):
                if not is_claimed:
                    directory.delete_object(record.name, is_complete=bool(record.size))
                self._objects.delete_object(record.name)
                finished_names.add(record.name)
        for _ in self._mover.move_rows((rows_to_repack[key] for key in sorted(rows_to_repack)), directory):
            pass
        finished_names.update(record.name for record, _ in garbage_objects if record.state != "deleting")
