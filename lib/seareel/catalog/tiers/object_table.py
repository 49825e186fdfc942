"""The rows that list an archive's objects, and the queue of the objects that the garbage collector must check.

tier-objects/NAME   the `TierObject` and its members; a scan gives all objects
tier-checks/NAME    one cell for each reason to check the object; a scan gives the queue
"""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import replace

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.tiers.records import ObjectMembers, TierObject
from seareel.core.errors import DamageError
from seareel.orm.stores import ReadOnlyError, Store

MOVE_CHECK_PREFIX = "property:move."
"""Marks the queue entries of a move, after which the store has space to reclaim."""

_OBJECT_COLUMN = "property:object"
_MEMBERS_PREFIX = "property:members."
_TOKEN_COLUMN, _TOTALS_COLUMN = "property:token", "property:totals"

type Totals = dict[str, tuple[int, int]]
"""The object count and the bytes of each tier, by its id."""


class _CachedTotals(msgspec.Struct, frozen=True):
    token: bytes = msgspec.field(name="token")
    totals: dict[str, tuple[int, int]] = msgspec.field(name="totals")


class ObjectTable:
    """Reads and writes the object rows. An object's record is created, changed and deleted only while it is queued."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def create_object(self, record: TierObject, member_keys: Iterable[bytes]) -> None:
        """Queue and list an object durably, before any of its bytes are written."""
        key = keys.build_tier_object_key(record.name)
        self.enqueue_checks([record.name], MOVE_CHECK_PREFIX)
        self._store.compare_and_set("archive", key, _OBJECT_COLUMN, None, cells.encode_with_checksum(record))
        self._put_members(record.name, member_keys)
        # A collector that found the entry before the record removes that one.
        self.enqueue_checks([record.name], MOVE_CHECK_PREFIX)

    def _put_members(self, name: str, member_keys: Iterable[bytes]) -> None:
        cell = cells.encode_with_checksum(ObjectMembers(tuple(key.decode() for key in member_keys)))
        column = _MEMBERS_PREFIX + keys.compute_short_hash(cell)
        self._store.put("archive", keys.build_tier_object_key(name), {column: cell})

    def add_member(self, name: str, member_key: bytes) -> bool:
        """List a row that already has its reference. Return False unless the object is `stored`."""
        self._put_members(name, [member_key])
        while (record := self.read_objects([name]).get(name)) and record.state == "stored":
            if self.replace_object(record, replace(record, revision=record.revision + 1)):
                return True
        self.enqueue_checks([name])
        return False

    def replace_object(self, old: TierObject, new: TierObject) -> bool:
        """Write `new` if the stored record is `old`, and return whether it was. Every earlier write is then durable."""
        encoded = map(cells.encode_with_checksum, (old, new))
        return self._store.compare_and_set("archive", keys.build_tier_object_key(old.name), _OBJECT_COLUMN, *encoded)

    def delete_object(self, name: str) -> None:
        self._store.delete("archive", keys.build_tier_object_key(name))

    def read_objects(self, names: Iterable[str]) -> dict[str, TierObject]:
        """Return the records by name, omitting those that are absent or corrupt."""
        object_keys = [keys.build_tier_object_key(name) for name in set(names)]
        records = {}
        for key, row in self._store.get_all("archive", object_keys, [_OBJECT_COLUMN]).items():
            with suppress(DamageError):
                record = cells.decode_record(row[_OBJECT_COLUMN], TierObject, key)
                records[record.name] = record
        return records

    def read_object_with_members(self, name: str) -> tuple[TierObject | None, list[bytes]]:
        """Return the record and the keys of its members from one snapshot. Raise `DamageError` if either is corrupt."""
        key = keys.build_tier_object_key(name)
        row = self._store.get("archive", key, ["property"])
        member_keys = {
            member_key.encode()
            for column, cell in row.items()
            if column != _OBJECT_COLUMN
            for member_key in cells.decode_record(cell, ObjectMembers, key).keys
        }
        record = cells.decode_record(row[_OBJECT_COLUMN], TierObject, key) if _OBJECT_COLUMN in row else None
        if record and record.size and not member_keys:
            raise DamageError(f"{key.decode()}: its list of segments is missing; run `seareel verify`")
        return record, sorted(member_keys)

    def iter_objects(self) -> Iterator[TierObject]:
        """Yield every record that is not corrupt."""
        return cells.scan_records(
            self._store,
            "archive",
            keys.build_prefix_range(keys.TIER_OBJECT_PREFIX),
            _OBJECT_COLUMN,
            TierObject,
            lambda record: keys.build_tier_object_key(record.name),
            on_corruption=lambda _: None,
        )

    def enqueue_checks(self, names: Iterable[str], column_prefix: str = "property:") -> None:
        column = column_prefix + secrets.token_hex(8)
        if rows := {keys.build_tier_check_key(name): {column: b"true"} for name in names}:
            self._store.put_all("archive", rows)

    def iter_checks(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the name of each queued object, and the columns of its entries."""
        for key, row in self._store.scan("archive", *keys.build_prefix_range(keys.TIER_CHECK_PREFIX), ["property"]):
            yield key.removeprefix(keys.TIER_CHECK_PREFIX).decode(errors="replace"), list(row)

    def clear_checks(self, columns_by_name: dict[str, list[str]]) -> None:
        """Remove these entries of the queue. Any that were added since they were read remain."""
        if columns_by_name:
            self._store.put("archive", keys.TIERS_ROW_KEY, {_TOKEN_COLUMN: secrets.token_hex(8).encode()})
        for name, columns in columns_by_name.items():
            self._store.delete("archive", keys.build_tier_check_key(name), columns)

    def compute_totals(self) -> Totals:
        """Return each tier's totals. They are cached while the queue is empty, until an entry is next cleared."""
        is_idle = next(self.iter_checks(), None) is None
        token = self._store.get("archive", keys.TIERS_ROW_KEY, [_TOKEN_COLUMN]).get(_TOKEN_COLUMN, b"")
        cached = cells.read_record(
            self._store, "archive", keys.TIERS_ROW_KEY, _TOTALS_COLUMN, _CachedTotals, ignore_corruption=True
        )
        if is_idle and cached and cached.token == token:
            return cached.totals
        totals: Totals = {}
        for record in self.iter_objects():
            if record.size:
                object_count, byte_count = totals.get(record.tier_id, (0, 0))
                totals[record.tier_id] = object_count + 1, byte_count + record.size
        if is_idle:
            with suppress(ReadOnlyError):
                cell = cells.encode_with_checksum(_CachedTotals(token, totals))
                self._store.put("archive", keys.TIERS_ROW_KEY, {_TOTALS_COLUMN: cell})
        return totals
