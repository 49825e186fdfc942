"""Keep a table's index consistent with its rows by replaying the journal."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched

import msgspec

from seareel.core.errors import DamageError, InputError
from seareel.orm import index_entries, row_reader
from seareel.orm.indexes.base import Index, IndexBuild, IndexEntry
from seareel.orm.journal import Journal, LogPosition, hash_intents
from seareel.orm.rows import Row, Schema
from seareel.orm.stores import ReadOnlyError, Store

_BATCH_ROWS = 1000
_MAX_TRACKED_CORRUPT_KEYS = 1000
_log = logging.getLogger(__name__)


class IndexState(msgspec.Struct):
    """The journal position and contents of an index build. It is stored with the build, as JSON."""

    declaration_hash: str = msgspec.field(name="declaration")
    """A hash of the indexed columns. If it changes, the index is rebuilt."""
    position: LogPosition = msgspec.field(name="mark")
    """The last journal page that was applied."""
    intents_hash: str = msgspec.field(name="notes", default="")
    """A hash of the intent records that were applied. A read-only archive cannot move them to the log."""
    spaces: set[str] = msgspec.field(name="spaces", default_factory=set)
    corrupt_keys: set[bytes] = msgspec.field(name="damaged", default_factory=set)
    """The keys of the corrupt rows that the build omits."""


class _PendingChanges(msgspec.Struct, frozen=True):
    """The keys that a build must index again to reach the end of the journal."""

    build: IndexBuild
    state: IndexState
    position: LogPosition
    keys: set[bytes]
    intents_hash: str


class IndexUpdater:
    """Updates or rebuilds the index of one table."""

    def __init__(self, store: Store, index: Index, schema: Schema) -> None:
        self._store, self._index, self._schema = store, index, schema
        self._journal = Journal(store, schema.table)
        self._layout = index_entries.get_index_layout(schema)
        columns = [
            (attribute.name, attribute.cell_name, type(attribute.column).__name__)
            for attribute in schema.indexed_attributes
        ]
        declaration = msgspec.json.encode([index_entries.ENTRY_FORMAT_VERSION, columns, self._layout])
        self._declaration_hash = hashlib.sha256(declaration).hexdigest()[:32]

    def catch_up(self) -> tuple[IndexBuild, IndexState]:
        """Return an index build, and its state, that includes every write completed before this call."""
        pending = self._find_pending_changes()
        if pending and not pending.keys and pending.position == pending.state.position:
            build, state = pending.build, pending.state
        else:
            with self._index.lock_for_write(self._schema.table):
                self._flush_journal()
                pending = self._find_pending_changes()
                build, state = self._apply_changes(pending) if pending else self._build_from_scan()
        if state.corrupt_keys:
            first_corrupt_key = min(state.corrupt_keys).decode(errors="replace")
            message = "%s: this row is damaged, and searches leave it out (%d in all)"
            _log.warning(message, first_corrupt_key, len(state.corrupt_keys))
        return build, state

    def rebuild_index(self) -> IndexBuild:
        """Build the index from all rows, replacing the current build."""
        with self._index.lock_for_write(self._schema.table):
            self._flush_journal()
            return self._build_from_scan()[0]

    def _flush_journal(self) -> None:
        """Move the finished intent records to the log, unless the store is read-only."""
        with suppress(ReadOnlyError):
            self._journal.flush_to_log()

    def _find_pending_changes(self) -> _PendingChanges | None:
        """Return the changes that the current build lacks, or None if the index has to be rebuilt."""
        if not (current := self._index.open_current_build(self._schema.table, self._layout)):
            return None
        try:
            state, intents = msgspec.json.decode(current[1], type=IndexState), list(self._journal.iter_intents())
            if state.declaration_hash != self._declaration_hash:
                return None
            if not (logged_changes := self._journal.read_changes_since(state.position)):
                return None
            position, keys = logged_changes
            if (intents_hash := hash_intents(intents)) != state.intents_hash or not intents_hash:
                keys.update(key for intent in intents for key in intent.keys)
        except msgspec.DecodeError, DamageError:
            return None
        return _PendingChanges(current[0], state, position, keys, intents_hash)

    def _apply_changes(self, pending: _PendingChanges) -> tuple[IndexBuild, IndexState]:
        def iter_batches() -> Iterator[dict[bytes, IndexEntry | None]]:
            for keys in batched(sorted(pending.keys), _BATCH_ROWS, strict=False):
                state.corrupt_keys.difference_update(keys)
                rows = row_reader.fetch_rows(self._store, self._schema, keys, self._schema.fields)
                yield dict.fromkeys(keys) | dict(self._iter_entries(rows, state))

        state = msgspec.structs.replace(pending.state, position=pending.position, intents_hash=pending.intents_hash)
        return self._write_and_commit(pending.build, iter_batches(), state)

    def _build_from_scan(self) -> tuple[IndexBuild, IndexState]:
        # Every write during the scan is recorded in the journal after this position.
        state = IndexState(
            self._declaration_hash,
            intents_hash=hash_intents(list(self._journal.iter_intents())),
            position=self._journal.get_last_position(),
        )
        rows = row_reader.scan_rows(self._store, self._schema, b"", None, self._schema.fields, False)
        batches = map(dict, batched(self._iter_entries(rows, state), _BATCH_ROWS, strict=False))
        return self._write_and_commit(self._index.create_build(self._schema.table, self._layout), batches, state)

    def _write_and_commit(
        self, build: IndexBuild, batches: Iterable[dict[bytes, IndexEntry | None]], state: IndexState
    ) -> tuple[IndexBuild, IndexState]:
        build.write_entries(batches, state.position.number)
        build.commit(msgspec.json.encode(state), state.position.number)
        return build, state

    def _iter_entries(
        self, rows: row_reader.RowResults, state: IndexState
    ) -> Iterator[tuple[bytes, IndexEntry | None]]:
        """Yield (key, entry) for each indexable row, and record its spaces or its corruption in `state`."""
        for key, row in rows:
            if entry := self._try_build_entry(row):
                state.spaces.update(entry.vectors)
                yield key, entry
            elif len(state.corrupt_keys) < _MAX_TRACKED_CORRUPT_KEYS:
                state.corrupt_keys.add(key)

    def _try_build_entry(self, row: Row | DamageError) -> IndexEntry | None:
        """Return the entry of `row`, or None if it is corrupt or cannot be indexed."""
        try:
            return None if isinstance(row, DamageError) else index_entries.build_entry(self._schema, row)
        except InputError:
            # The row was saved before its column was indexed, or has been corrupted since.
            return None
