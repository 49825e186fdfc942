"""Moves `video` payloads into objects, from the store or from other objects.

1. List the object as `writing`, with the rows that it is for.
2. Write it durably, read it back, and compare it.
3. Write each row's reference.
4. Commit it as `verified`, by compare-and-set. This fails if a collector has revoked it.
5. Delete each row's local chunks and older references, and mark the object `stored`.

A crash before step 4 leaves an object that the collector deletes, and a later crash one that the collector completes.
"""

import contextvars
import os
import secrets
import socket
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from seareel.catalog.records import SegmentRow
from seareel.catalog.segments import SegmentTable, get_chunk_column, has_video_payload
from seareel.catalog.tiers import directory as tier_directory
from seareel.catalog.tiers.directory import TierDirectory, get_display_url
from seareel.catalog.tiers.records import ObjectWriter, TierObject, VideoReference
from seareel.catalog.tiers.storage import TierStorage
from seareel.core.batching import iter_bounded_batches
from seareel.core.child_process import is_process_dead
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.files.sequencefile import SequenceFileWriter
from seareel.core.timestamps import US_PER_SECOND

_MAX_OBJECT_SEGMENTS = 2000
# One object is read from the store while another is written and a third is read back.
_CONCURRENT_OBJECTS = 3
# Revoking an object is safe even if its writer is alive, and costs only the transfer.
_WRITER_TIMEOUT_US = 6 * 3600 * US_PER_SECOND
_active_object_names: set[str] = set()


@dataclass(frozen=True)
class MoveReport:
    """The number of segments that were moved, the bytes of their video, and the number of objects written."""

    segments: int = 0
    bytes: int = 0
    objects: int = 0
    problems: list[str] = field(default_factory=list)
    """A message for each segment that could not be moved, and stays where it was."""

    def __add__(self, other: MoveReport) -> MoveReport:
        return MoveReport(
            self.segments + other.segments,
            self.bytes + other.bytes,
            self.objects + other.objects,
            self.problems + other.problems,
        )


def is_writer_active(record: TierObject) -> bool:
    """Return whether the move that created `record` may still be running."""
    writer = record.writer
    if (writer.host, writer.pid) == (socket.gethostname(), os.getpid()):
        return record.name in _active_object_names
    is_recent = time.time_ns() // 1000 - writer.start_us < _WRITER_TIMEOUT_US
    return is_recent and not is_process_dead(writer.host, writer.pid)


class _ObjectEncoder:
    """Lays out payloads as a SequenceFile, and keeps its CRC-32 and the position of each row's chunks."""

    def __init__(self, name: str, segments: SegmentTable) -> None:
        self._segments, self._layout = segments, SequenceFileWriter(name)
        self._pending_parts: list[bytes] = []
        self.size = self.crc32 = 0
        self.ranges_by_key: dict[bytes, tuple[tuple[int, int], ...]] = {}
        self.problems: list[str] = []

    def write(self, data: bytes) -> None:
        """Receive the output of `SequenceFileWriter`."""
        self.size, self.crc32 = self.size + len(data), zlib.crc32(data, self.crc32)
        self._pending_parts.append(data)

    def iter_parts(self, rows: Iterable[SegmentRow]) -> Iterator[bytes]:
        """Yield the file's bytes. A row that cannot be read gets no entry in `ranges_by_key`."""
        for row in rows:
            ranges = []
            try:
                for index, chunk in enumerate(self._segments.iter_verified_chunks(row, "video")):
                    record_key = f"{row.key.decode()} {get_chunk_column('video', index)}"
                    self._layout.append_record(cast(BinaryIO, self), record_key, chunk)
                    ranges.append((self.size - len(chunk), len(chunk)))
                    yield from self._pending_parts
                    self._pending_parts.clear()
            except DamageError as error:
                # It is not an error if the segment has been deleted, replaced or shrunk meanwhile.
                current_row = self._segments.read_rows([row.key]).get(row.key)
                self.problems += [str(error)] if current_row and has_video_payload(current_row) else []
            else:
                self.ranges_by_key[row.key] = tuple(ranges)


def _read_back_object(name: str, encoder: _ObjectEncoder, directory: TierDirectory) -> None:
    try:
        directory.check_object(name, encoder.size, encoder.crc32)
    except DamageError as error:
        cause = "this tier did not return the bytes that were written to it, so that video was not moved"
        message = f"{get_display_url(directory.url)}: {cause}; check its disk or its server"
        raise TierOfflineError(message, directory.url) from error
    directory.check_online()  # It may have been unmounted just before the write.


class Mover:
    """Writes objects, and switches segment rows over to them."""

    def __init__(self, storage: TierStorage, segments: SegmentTable) -> None:
        self._storage, self._segments = storage, segments
        self._objects, self._references = storage.objects, storage.references
        self._upload_lock = threading.Lock()

    def move_rows(self, rows: Iterable[SegmentRow], directory: TierDirectory) -> Iterator[MoveReport]:
        """Move the video of `rows` to `directory`, and yield a report for each object."""
        instance_id, context = self._storage.claims.resolve_instance().id, contextvars.copy_context()
        batches = iter_bounded_batches(
            rows, lambda row: row.payloads["video"].bytes, _MAX_OBJECT_SEGMENTS, tier_directory.OBJECT_BYTES
        )

        def move_batch(batch: list[SegmentRow]) -> MoveReport:
            _active_object_names.add(name := f"{secrets.token_hex(12)}-{instance_id}")
            try:
                # The context holds the permission to use the store's reserve space.
                return context.copy().run(self._move_batch, batch, directory, name)
            finally:
                _active_object_names.discard(name)

        with ThreadPoolExecutor(_CONCURRENT_OBJECTS) as executor:
            yield from executor.map(move_batch, batches, buffersize=_CONCURRENT_OBJECTS)

    def _move_batch(self, rows: Sequence[SegmentRow], directory: TierDirectory, name: str) -> MoveReport:
        row_keys = [row.key for row in rows]
        old_references = self._references.read_references(row_keys)
        writer = ObjectWriter(socket.gethostname(), os.getpid(), time.time_ns() // 1000)
        record = TierObject(name, directory.tier_id, "writing", writer)
        self._objects.create_object(record, row_keys)
        encoder = self._write_object(name, rows, directory)
        ranges_by_key, problems = encoder.ranges_by_key, encoder.problems
        if not ranges_by_key:
            return MoveReport(problems=problems)
        new_references = {}
        for key, ranges in ranges_by_key.items():
            generation = 1 + max((reference.generation for reference in old_references[key]), default=0)
            new_references[key] = VideoReference(directory.tier_id, name, generation, ranges)
        self._references.put_references(new_references)
        if not self._objects.replace_object(
            record, replace(record, state="verified", size=encoder.size, crc32=encoder.crc32)
        ):
            # The collector may have finished before the object and the references were written.
            self._references.remove_references(name, row_keys)
            directory.delete_object(name, is_complete=True)
            cause = "another process took this move for abandoned, and revoked it"
            return MoveReport(problems=[*problems, f"{directory.get_object_url(name)}: {cause}; run again"])
        moved_rows = self.complete_move(name, row_keys)
        return MoveReport(len(moved_rows), sum(row.payloads["video"].bytes for row in moved_rows), 1, problems)

    def _write_object(self, name: str, rows: Sequence[SegmentRow], directory: TierDirectory) -> _ObjectEncoder:
        """Write an object and read it back. Raise `TierOfflineError` if either fails."""
        encoder = _ObjectEncoder(name, self._segments)
        parts: Iterable[bytes] = encoder.iter_parts(rows)
        if sum(row.payloads["video"].bytes for row in rows) <= tier_directory.OBJECT_BYTES:
            parts = list(parts)
        try:
            # Concurrent uploads would end together, and leave the link idle while they are all read back.
            with self._upload_lock:
                directory.write_object(name, parts)
            del parts
            _read_back_object(name, encoder, directory)
        except TierOfflineError:
            # A part of an object would keep a full tier full. If this fails too, the collector deletes it later.
            with suppress(TierOfflineError):
                directory.delete_object(name, is_complete=False)
            raise
        return encoder

    def complete_move(self, name: str, row_keys: Sequence[bytes]) -> list[SegmentRow]:
        """Delete the copies that a `verified` object replaces, and return the rows whose video it now holds."""
        references_by_key = self._references.read_references(row_keys)
        best_references = self._references.select_committed(references_by_key)
        rows = self._segments.read_rows(row_keys)
        moved_rows, obsolete_keys = [], defaultdict[str, list[bytes]](list)
        for key, references in references_by_key.items():
            own = next((reference for reference in references if reference.object_name == name), None)
            if own and best_references.get(key, own) != own:
                obsolete_keys[name].append(key)  # A concurrent move has won.
            elif own and key in rows and has_video_payload(rows[key]):
                moved_rows.append(rows[key])
                for reference in references[references.index(own) + 1 :]:
                    obsolete_keys[reference.object_name].append(key)
        self._segments.delete_local_video(moved_rows)
        for object_name, obsolete in obsolete_keys.items():
            self._references.remove_references(object_name, obsolete)
        while (record := self._objects.read_objects([name]).get(name)) and record.state == "verified":
            self._objects.replace_object(record, replace(record, state="stored"))
        return moved_rows
