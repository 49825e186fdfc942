"""Record which rows have changed, so that any number of indexes can follow a table without writers contacting them.

A writer stores an *intent record* of its keys before it writes, and marks the record done afterwards. An index
updater moves finished records into a *log* of numbered pages, and each index stores the last page that it
applied. Both are rows of the `archive` table:

    notes/TABLE/TIME-RANDOM     a scan returns the intent records that are not yet in the log
    log/TABLE/NUMBER            a scan returns the pages after an index's position
"""

import hashlib
import secrets
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain

import msgspec

from seareel.core.errors import DamageError
from seareel.orm.stores import Store, Table

_BEGUN_CELL, _DONE_CELL, _PAGE_CELL = "property:begun", "property:done", "property:page"
# This many keys of the maximum length fit in one cell.
MAX_KEYS_PER_PAGE = 4000
# An index that is more pages behind than this is rebuilt.
_RETAINED_PAGES = 2000
# After this timeout a writer is presumed dead. If it is alive, it writes its intent record again when it finishes.
_WRITER_TIMEOUT_SECONDS = 3600
_PAGE_NAME_BYTES = 16


class LogPosition(msgspec.Struct, frozen=True):
    """Identifies a log page. Its random name distinguishes it from the same number in a restored or other archive."""

    number: int = msgspec.field(name="number", default=0)
    name: str = msgspec.field(name="name", default="")


class IntentRecord(msgspec.Struct, frozen=True):
    """A writer's record of the keys that it is about to change, or has changed."""

    row_key: bytes
    encoded_keys: bytes
    is_done: bool

    @property
    def keys(self) -> list[bytes]:
        return _decode_keys(self.encoded_keys)

    @property
    def is_finished(self) -> bool:
        """Whether the write has completed or timed out, so that its rows no longer change."""
        start_seconds = self.row_key.rpartition(b"/")[2].partition(b"-")[0]
        return self.is_done or not start_seconds.isdigit() or time.time() - int(start_seconds) > _WRITER_TIMEOUT_SECONDS


class Journal:
    """The intent records and change log of one table."""

    def __init__(self, store: Store, table: Table) -> None:
        self._store = store
        self._intent_prefix, self._log_prefix = f"notes/{table}/".encode(), f"log/{table}/".encode()

    @contextmanager
    def record_change(self, keys: Sequence[bytes]) -> Iterator[None]:
        """Record an intent around a write to `keys`, of which there may be at most `MAX_KEYS_PER_PAGE`."""
        row_key = self._intent_prefix + f"{int(time.time()):012}-{secrets.token_hex(8)}".encode()
        encoded_keys = _encode_keys(keys)
        self._store.put("archive", row_key, {_BEGUN_CELL: encoded_keys})
        yield
        self._store.put("archive", row_key, {_DONE_CELL: encoded_keys})

    def iter_intents(self) -> Iterator[IntentRecord]:
        """Yield the intent records. Read them before the log: a record is deleted only after the log has its keys."""
        start, stop = self._intent_prefix, self._intent_prefix + b"~"
        for row_key, cells in self._store.scan("archive", start, stop, [_BEGUN_CELL, _DONE_CELL]):
            yield IntentRecord(row_key, cells[_DONE_CELL if _DONE_CELL in cells else _BEGUN_CELL], _DONE_CELL in cells)

    def flush_intents(self) -> None:
        """Move the keys of the finished intent records to the log."""
        finished_intents = (intent for intent in self.iter_intents() if intent.is_finished)
        for intents in batched(finished_intents, MAX_KEYS_PER_PAGE, strict=False):
            try:
                changed_keys = chain.from_iterable(intent.keys for intent in intents)
                for keys in batched(changed_keys, MAX_KEYS_PER_PAGE, strict=False):
                    self.append_page(keys)
            except DamageError:
                # Any row may have changed. Deleting the log forces every index to be rebuilt.
                self._delete_range(self._log_prefix, self._log_prefix + b"~")
            self._store.delete_all("archive", [intent.row_key for intent in intents if intent.is_done])
            timed_out_keys = [intent.row_key for intent in intents if not intent.is_done]
            self._store.delete_all("archive", timed_out_keys, [_BEGUN_CELL])

    def flush_to_log(self) -> None:
        """Call `flush_intents`, and start an empty log with a page, whose random name ties a reader to this archive."""
        self.flush_intents()
        if not self.get_last_position().number:
            self.append_page([])

    def append_page(self, keys: Sequence[bytes]) -> None:
        """Append a page of `keys` to the log, and periodically delete the oldest pages."""
        while True:
            last_position = self.get_last_position()
            page = secrets.token_hex(_PAGE_NAME_BYTES // 2).encode() + _encode_keys(keys)
            page_key = self._format_page_key(last_position.number + 1)
            is_written = self._store.compare_and_set("archive", page_key, _PAGE_CELL, None, page)
            # If the previous page was deleted meanwhile, no index may ever read this one, so append it again.
            if is_written and self.has_page(last_position):
                break
        if last_position.number > _RETAINED_PAGES and last_position.number % 100 == 0:
            self._delete_range(self._log_prefix, self._format_page_key(last_position.number - _RETAINED_PAGES))

    def get_last_position(self) -> LogPosition:
        """Return the position of the last page, which has number 0 if the log is empty."""
        return next((position for position, _ in self._iter_pages(0, reverse=True)), LogPosition())

    def has_page(self, position: LogPosition) -> bool:
        cell = self._store.get("archive", self._format_page_key(position.number), [_PAGE_CELL]).get(_PAGE_CELL, b"")
        return cell[:_PAGE_NAME_BYTES].decode(errors="replace") == position.name

    def read_changes_since(self, position: LogPosition) -> tuple[LogPosition, set[bytes]] | None:
        """Return the last position and the keys changed after `position`, or None if the log has a gap after it."""
        pages = self._iter_pages(position.number)
        if position.number and next(pages, (None,))[0] != position:
            return None
        keys: set[bytes] = set()
        for next_position, encoded_keys in pages:
            if next_position.number != position.number + 1:
                return None
            position = next_position
            keys.update(_decode_keys(encoded_keys))
        return position, keys

    def clear(self) -> None:
        """Delete the intent records and the log, which forces every index of the table to be rebuilt."""
        self._delete_range(self._intent_prefix, self._intent_prefix + b"~")
        self._delete_range(self._log_prefix, self._log_prefix + b"~")

    def _iter_pages(self, first_number: int, reverse: bool = False) -> Iterator[tuple[LogPosition, bytes]]:
        """Yield the position and encoded keys of each page from `first_number` on."""
        start, stop = self._format_page_key(first_number), self._log_prefix + b"~"
        for row_key, cells in self._store.scan("archive", start, stop, [_PAGE_CELL], reverse=reverse):
            name, encoded_keys = cells[_PAGE_CELL][:_PAGE_NAME_BYTES], cells[_PAGE_CELL][_PAGE_NAME_BYTES:]
            # A page with a corrupt key leaves a gap in the log, which causes a rebuild.
            if (number := row_key.removeprefix(self._log_prefix)).isdigit():
                yield LogPosition(int(number), name.decode(errors="replace")), encoded_keys

    def _format_page_key(self, number: int) -> bytes:
        return self._log_prefix + b"%012d" % number

    def _delete_range(self, start: bytes, stop: bytes) -> None:
        rows = self._store.scan("archive", start, stop, ["property"])
        self._store.delete_all("archive", [row_key for row_key, _ in rows])


def hash_intents(intents: Sequence[IntentRecord]) -> str:
    """Return a hash of `intents`, or an empty string if any of their writes may still be in progress."""
    if not all(intent.is_finished for intent in intents):
        return ""
    parts = (intent.row_key + bytes([intent.is_done]) for intent in intents)
    return hashlib.sha256(b"\n".join(parts)).hexdigest()[:32]


def _encode_keys(keys: Sequence[bytes]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(keys), 1)


def _decode_keys(cell: bytes) -> list[bytes]:
    try:
        return msgspec.msgpack.decode(zlib.decompress(cell), type=list[bytes])
    except (zlib.error, msgspec.DecodeError) as error:
        raise DamageError(f"the journal cannot be read ({error})") from error
