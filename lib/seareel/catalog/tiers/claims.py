"""Protects the objects that a file-level clone of an archive shares with its original.

Each copy of an archive is an `ArchiveInstance`, and keeps a claim file on each tier. A claim covers every object
that its instance wrote, and the objects of other instances that it lists. No instance deletes an object that
another's claim covers. A clone is known only from its first use of the tier.
"""

import os
import secrets
import socket
from contextlib import suppress
from copy import replace
from pathlib import Path

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.tiers.object_table import ObjectTable
from seareel.catalog.tiers.records import ArchiveInstance, get_creator_id
from seareel.core.errors import DamageError
from seareel.core.files.paths import DATABASE_NAME
from seareel.orm.stores import ReadOnlyError, Store
lazy from seareel.catalog.tiers.directory import TierDirectory
lazy from seareel.orm.stores.hbase_address import parse_address

_INSTANCE_COLUMN = "property:instance"


class Claim(msgspec.Struct, frozen=True):
    """The content of a claim file."""

    archive: str = msgspec.field(name="archive")
    """The host and location of the instance, for messages."""
    borrowed: frozenset[str] | None = msgspec.field(name="borrowed")
    """The objects of other instances that it needs. None stands for a corrupt claim, which covers every object."""


def find_claimant(other_claims: dict[str, Claim], object_name: str) -> str | None:
    """Return the id of an instance whose claim covers the object, or None."""
    for instance_id, claim in other_claims.items():
        if instance_id == get_creator_id(object_name) or claim.borrowed is None or object_name in claim.borrowed:
            return instance_id
    return None


class Claims:
    """Identifies this instance of the archive, and maintains its claims."""

    def __init__(self, store: Store, archive_location: str, objects: ObjectTable) -> None:
        self._store, self._archive_location, self._objects = store, archive_location, objects

    def resolve_instance(self) -> ArchiveInstance:
        """Return this copy's identity. A clone gets a new id, and a renamed or remounted archive keeps its own."""
        if "://" in self._archive_location:
            location, inode = parse_address(self._archive_location).name, 0
        else:
            location, inode = os.path.realpath(self._archive_location), os.stat(self._archive_location).st_ino

        def apply(stored: ArchiveInstance) -> ArchiveInstance:
            if not stored.id:
                has_objects = next(self._objects.iter_objects(), None) is not None
                return ArchiveInstance(secrets.token_hex(8), location, inode, is_clone=has_objects)
            if stored.inode == inode and (stored.location == location or (inode and _is_rename(stored, location))):
                return replace(stored, location=location)
            # The id is not random, so that a read-only clone has the same one each time.
            clone_id = keys.compute_short_hash(cells.encode_record((stored.id, location, inode)))
            return ArchiveInstance(clone_id, location, inode, is_clone=True)

        address, unset = (
            (self._store, "archive", keys.TIERS_ROW_KEY, _INSTANCE_COLUMN),
            ArchiveInstance("", "", 0, False),
        )
        with suppress(ReadOnlyError):
            return cells.update_record(*address, unset, apply, ignore_corruption=True)
        return apply(cells.read_record(*address, ArchiveInstance, ignore_corruption=True) or unset)

    def ensure_clone_has_claim(self, directory: TierDirectory) -> None:
        instance = self.resolve_instance()
        if instance.is_clone and instance.id not in directory.read_claims():
            self.exchange_claims(directory)

    def exchange_claims(self, directory: TierDirectory) -> dict[str, Claim]:
        """Bring this instance's claim up to date, and return the claims of the others by their id."""
        instance = self.resolve_instance()
        borrowed = frozenset(
            record.name
            for record in (self._objects.iter_objects() if instance.is_clone else ())
            if record.tier_id == directory.tier_id
            and record.state != "deleting"
            and get_creator_id(record.name) != instance.id
        )
        claims = {instance_id: _decode_claim(content) for instance_id, content in directory.read_claims().items()}
        stored_claim = claims.pop(instance.id, None)
        if (
            not stored_claim
            or stored_claim.borrowed != borrowed
            or not stored_claim.archive.endswith(instance.location)
        ):
            claim = Claim(f"{socket.gethostname()}:{instance.location}", borrowed)
            directory.write_claim(instance.id, cells.encode_with_checksum(claim))
        return claims


def _is_rename(stored: ArchiveInstance, location: str) -> bool:
    """Return whether no other archive is at the former location, as the original of a snapshot would be."""
    former_database = Path(stored.location, DATABASE_NAME)
    return not os.path.exists(former_database) or former_database.samefile(Path(location, DATABASE_NAME))


def _decode_claim(content: bytes) -> Claim:
    try:
        return cells.decode_record(content, Claim, b"claim")
    except DamageError:
        return Claim("an unknown location", None)
