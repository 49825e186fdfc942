"""The records of the `tracks` table. Times are media times, so a correction of a clock or camera changes none."""

from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from seareel.catalog.records import RecordingRef
from seareel.core.image.trajectory import BoxSample
from seareel.core.intervals import Interval, merge_intervals
from seareel.core.timestamps import US_PER_SECOND

OWN_ORIGIN = "seareel"
"""The origin of the tracks that ingest writes."""
MAX_PIECES = 200_000
"""The limit per recording and origin, so that a `TrackSet` fits a cell."""
MAX_MERGE_GAP_US = 600 * US_PER_SECOND
"""The limit on the time between two tracks that a person merges, during which the animal counts as being in view."""


class PieceRecord(msgspec.Struct, frozen=True):
    """The part of a track that lies in one recording. It is immutable, and its hash is part of its key."""

    origin: str = msgspec.field(name="origin")
    aspect: float = msgspec.field(name="aspect")
    """The upright frame's width over its height."""
    boxes: tuple[BoxSample, ...] = msgspec.field(name="boxes")
    """At least one sample, in strictly increasing media time."""
    best_index: int = msgspec.field(name="best", default=0)
    """The index in `boxes` of the frame that shows the object best."""
    confidences: tuple[float, ...] = msgspec.field(name="confidences", default=())
    """Empty, or another detector's confidence in each of `boxes`."""
    class_name: str = msgspec.field(name="class_name", default="")
    external_id: str = msgspec.field(name="external_id", default="")
    """The track's id in the file that it was imported from."""
    is_crowded: bool = msgspec.field(name="crowded", default=False)
    """Whether a frame of it had more objects than are tracked, so that a count there is a lower bound."""
    crop_crcs: tuple[int, ...] = msgspec.field(name="crops", default=())
    """The CRC-32 of each crop. `TrackTable` sets it."""


@dataclass(frozen=True)
class NewPiece:
    """A piece to store, with up to `MAX_CROPS` JPEG crops, the best first."""

    record: PieceRecord
    crops: tuple[bytes, ...] = ()


class PieceEntry(NamedTuple):
    """A piece's media times, from its first to its last box inclusive, and the hash of its record."""

    first_us: int
    last_us: int
    content_hash: str


class PieceEdit(NamedTuple):
    """Marks a piece as the result of a person's split or merge, and names the pieces that adjoin it in its track.

    An id is empty where the track was split, and None where pieces are joined by their motion.
    """

    content_hash: str
    previous_id: str | None
    next_id: str | None


class TrackSet(msgspec.Struct, frozen=True):
    """The pieces that one origin has in one recording. A piece that no set lists is invisible."""

    origin: str = msgspec.field(name="origin")
    revision: int = msgspec.field(name="revision", default=0)
    """The number of changes. `copy` keeps the higher of two."""
    entries: tuple[PieceEntry, ...] = msgspec.field(name="pieces", default=())
    """In ascending order."""
    erased: tuple[Interval, ...] = msgspec.field(name="erased", default=())
    """The media time whose pieces the user has deleted, which a backup keeps."""
    fingerprint: str = msgspec.field(name="fingerprint", default="")
    """A hash of the footage and options on which another detector was run, so that it is not run again."""
    edits: tuple[PieceEdit, ...] = msgspec.field(name="edits", default=())
    """Oldest first. Those of replaced pieces stay, so that `copy` can tell an outdated edit from an unknown one."""

    def revise(
        self, entries: Iterable[PieceEntry], erased: Iterable[Interval] = (), new_edits: Sequence[PieceEdit] = ()
    ) -> TrackSet:
        """Return the set with this content, under the next revision unless it is stored and has it already."""
        edits = (*(edit for edit in self.edits if edit not in new_edits), *new_edits)
        revised = replace(self, entries=tuple(sorted({*entries})), erased=tuple(merge_intervals(erased)), edits=edits)
        return self if self.revision and revised == self else replace(revised, revision=self.revision + 1)

    def get_edits_by_hash(self) -> dict[str, PieceEdit]:
        """Return the latest edit of each piece that has one."""
        return {edit.content_hash: edit for edit in self.edits}

    def list_edited_entries(self) -> list[PieceEntry]:
        edits_by_hash = self.get_edits_by_hash()
        return [entry for entry in self.entries if entry.content_hash in edits_by_hash]


class LineageLocation(msgspec.Struct, frozen=True):
    """The recording that last had a lineage, through which a track is found by its id."""

    recording: RecordingRef = msgspec.field(name="recording")
