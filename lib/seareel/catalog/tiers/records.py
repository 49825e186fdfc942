"""The stored records of tiers, of their objects, and of the references from segments to objects."""

from typing import Annotated, Literal

import msgspec

type ObjectState = Literal["writing", "verified", "stored", "corrupt", "deleting"]
"""A `verified` object has been read back, but the copies that it replaces may still exist.

It becomes `stored` when they are deleted, or `corrupt` if it fails a second check after a crash.
"""

_Identifier = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}$")]
_ByteCount = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]


class ArchiveInstance(msgspec.Struct, frozen=True):
    """The identity of one physical copy of an archive, by which a file-level clone is told from its original."""

    id: _Identifier = msgspec.field(name="id")
    location: str = msgspec.field(name="location")
    """The resolved directory, or the name of an archive in HBase."""
    inode: int = msgspec.field(name="inode")
    is_clone: bool = msgspec.field(name="clone")
    """Whether it may use objects that another instance wrote."""


class TierList(msgspec.Struct, frozen=True):
    """The URL of each tier by its id. References hold only the id, so that a tier's URL can change."""

    urls: dict[_Identifier, str] = msgspec.field(name="urls", default_factory=dict)


class ObjectWriter(msgspec.Struct, frozen=True):
    """The process that writes an object, and when it began."""

    host: str = msgspec.field(name="host")
    pid: int = msgspec.field(name="pid")
    start_us: int = msgspec.field(name="start_us")


class TierObject(msgspec.Struct, frozen=True):
    """One SequenceFile on a tier. The record changes only by compare-and-set."""

    name: str = msgspec.field(name="name")
    """A random number, `-`, and the id of the `ArchiveInstance` that wrote it."""
    tier_id: _Identifier = msgspec.field(name="tier")
    state: ObjectState = msgspec.field(name="state")
    writer: ObjectWriter = msgspec.field(name="writer")
    size: int = msgspec.field(name="size", default=0)
    crc32: int = msgspec.field(name="crc32", default=0)
    revision: int = msgspec.field(name="revision", default=0)
    """Incremented when a further segment refers to the object, so that a concurrent deletion fails."""

    @property
    def is_committed(self) -> bool:
        return self.state in ("verified", "stored")


class ObjectMembers(msgspec.Struct, frozen=True):
    """The keys of segment rows that may refer to an object."""

    keys: tuple[str, ...] = msgspec.field(name="keys")


class VideoReference(msgspec.Struct, frozen=True):
    """The location of a segment's `video` payload in an object."""

    tier_id: _Identifier = msgspec.field(name="tier")
    object_name: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]+-[0-9a-f]+$")] = msgspec.field(name="object")
    generation: int = msgspec.field(name="generation")
    """One more than that of the reference that it replaces."""
    chunks: tuple[tuple[_ByteCount, _ByteCount], ...] = msgspec.field(name="chunks")
    """The (offset, size) in bytes of each chunk."""

    @property
    def priority(self) -> tuple[int, str]:
        """A total order of a segment's references. One is removed only in favour of a higher one."""
        return self.generation, self.object_name


class TierUsage(msgspec.Struct, frozen=True):
    """The number and total size of an archive's objects on one tier."""

    url: str = msgspec.field(name="url")
    objects: int = msgspec.field(name="objects")
    bytes: int = msgspec.field(name="bytes")


def get_creator_id(object_name: str) -> str:
    """Return the id of the `ArchiveInstance` that wrote the object."""
    return object_name.partition("-")[2]
