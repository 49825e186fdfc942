"""The log of label changes, from which any change can be undone.

label-changes   ID/PART     a reverse scan gives the changes, newest first; `ID` starts with the time

Rows are immutable, and an undo is a new change, so the logs of two archives merge by union. An entry keeps its label
as it was, with the recording that it was on. A later correction of that recording is applied when the entry is read.
"""

import heapq
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, groupby
from typing import Annotated, Literal

import msgspec

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.moves import save_missing_rows
from seareel.catalog.labels.recordings import find_labelled_recording
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.labels.superseding import is_superseded_by
from seareel.catalog.records import Destination, RecordingRef
from seareel.core.errors import InputError

Action = Literal["added", "replaced", "removed"]
# An entry is at most about 60 kB, with a note of the maximum length.
_ENTRIES_PER_PART = 100


class ChangeEntry(msgspec.Struct, frozen=True):
    """What a change did to one label."""

    action: Action = msgspec.field(name="action")
    label: Label = msgspec.field(name="label")
    anchor: RecordingRef | None = msgspec.field(name="anchor")
    """The recording that the label was on, if any."""


class ChangePart(orm.Row, table="label_changes", checksum="crc"):
    """A batch of the entries of one change."""

    key: Annotated[str, orm.Key()]
    author: str
    created_us: int
    entries: tuple[ChangeEntry, ...]
    undoes: str = ""

    @property
    def change_id(self) -> str:
        return self.key.partition("/")[0]


@dataclass(frozen=True)
class ChangeRecord:
    """One change to the labels. Its labels have the camera and time that their footage has now."""

    id: str
    """Empty if nothing changed."""
    author: str
    created_us: int
    added: tuple[Label, ...] = ()
    replaced: tuple[Label, ...] = ()
    """The labels that it corrected or undid."""
    removed: tuple[Label, ...] = ()
    undoes: str = ""
    """The id of the change that it reverses, if any."""


def apply_label_change(
    catalog: Catalog,
    author: str,
    added: Iterable[Label] = (),
    replaced: Iterable[Label] = (),
    removed: Iterable[Label] = (),
    *,
    undone: ChangeRecord | None = None,
) -> ChangeRecord:
    """Write and delete labels as one change, and return it without the labels on which it had no effect."""
    db, labels_by_key = catalog.db, {label.key: label for label in added}

    def list_stored_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
        return tuple(db.get_sound(Label, (label.key for label in labels if label.key not in labels_by_key)).values())

    stored_keys = db.get_sound(Label, labels_by_key).keys()
    new_labels = tuple(label for key, label in labels_by_key.items() if key not in stored_keys)
    replaced_labels, removed_labels = list_stored_labels(replaced), list_stored_labels(removed)
    # An undo must sort after its change, even if another machine's clock is ahead.
    created_us = max(time.time_ns() // 1000, undone.created_us + 1 if undone else 0)
    if not (new_labels or replaced_labels or removed_labels):
        return ChangeRecord("", author, created_us)
    change_id, undone_id = f"{created_us:013x}{secrets.token_hex(3)}", undone.id if undone else ""
    change = ChangeRecord(change_id, author, created_us, new_labels, replaced_labels, removed_labels, undone_id)
    # In this order, a crash leaves every label in the table or in the log.
    db.save_all(new_labels)
    db.save_all(_build_parts(catalog, change))
    db.delete(Label, *(label.key for label in (*replaced_labels, *removed_labels)))
    return change


def undo_label_change(catalog: Catalog, change_id: str, author: str) -> ChangeRecord:
    """Reverse what remains of a change. A label that its author has since corrected again is not restored."""
    change = next(_iter_changes(catalog, f"{change_id}/", f"{change_id}0"), None) if change_id.isalnum() else None
    if not change:
        raise InputError(f"{change_id[:80]}: no change has this id; `seareel labels history` prints them")
    added_keys = {label.key for label in change.added}
    restored = [
        label for label in (*change.replaced, *change.removed) if _find_successor_keys(catalog, label) <= added_keys
    ]
    return apply_label_change(catalog, author, restored, change.added, undone=change)


def iter_label_changes(catalog: Catalog) -> Iterator[ChangeRecord]:
    """Yield the changes, newest first."""
    return _iter_changes(catalog, "", None)


def get_latest_change_id(catalog: Catalog) -> str:
    return next((part.change_id for part in _scan_parts(catalog, reverse=True)), "")


class RetiredLabels:
    """The labels whose latest entry in the logs of `sources` deleted them, by the keys that they have in `catalog`."""

    def __init__(self, catalog: Catalog, sources: Sequence[Catalog]) -> None:
        locator = _LabelLocator(catalog)
        self._deletions: dict[str, tuple[Action, int]] = {}
        for part in heapq.merge(*map(_scan_parts, sources), key=lambda part: part.key):
            for entry in part.entries:
                key = locator.locate_label(entry).key
                if entry.action == "added":
                    self._deletions.pop(key, None)
                else:
                    self._deletions[key] = entry.action, part.created_us

    def get_action(self, label: Label) -> Action | None:
        """Return how `label` was deleted, or None if it was not, or if it was created again afterwards."""
        action, deleted_us = self._deletions.get(label.key, (None, 0))
        return action if (label.created_us or 0) < deleted_us else None

    def list_stored_keys(self, catalog: Catalog, actions: Sequence[Action]) -> set[str]:
        """Return the keys of the labels that one of `actions` deleted, and that `catalog` nevertheless has."""
        labels = catalog.db.get_sound(Label, self._deletions)
        return {key for key, label in labels.items() if self.get_action(label) in actions}


def restore_labels(catalog: Catalog, backup: Catalog, labels: Iterable[Label]) -> int:
    """Save those of the backup's `labels` that are missing and have not been corrected, and return their count."""
    retired = RetiredLabels(catalog, [catalog, backup])

    def is_corrected(label: Label) -> bool:
        action = retired.get_action(label)
        return action == "replaced" or (action == "removed" and bool(_find_successor_keys(catalog, label)))

    return reinstate_labels(catalog, [label for label in labels if not is_corrected(label)], retired, "restore")


def reinstate_labels(catalog: Catalog, labels: Sequence[Label], retired: RetiredLabels, author: str) -> int:
    """Save those of `labels` that are missing, and return their count. The return of a retired label is logged."""
    change = apply_label_change(catalog, author, filter(retired.get_action, labels))
    return len(change.added) + save_missing_rows(catalog.db, Label, labels)


class _LabelLocator:
    """Applies to logged labels the corrections that `catalog` has had since."""

    def __init__(self, catalog: Catalog) -> None:
        self._resolve_camera = cache(catalog.cameras.resolve_current_name)
        self._resolve_ref = cache(
            lambda ref: catalog.recordings.resolve_moved_manifest(ref, ignore_corruption=True).ref
        )

    def locate_label(self, entry: ChangeEntry) -> Label:
        label = entry.label
        if entry.anchor:
            destination = Destination.from_refs(entry.anchor, self._resolve_ref(entry.anchor))
        else:
            destination = Destination(self._resolve_camera(label.camera), 0)
        return label if destination == Destination(label.camera, 0) else label.with_destination(destination)


def _find_successor_keys(catalog: Catalog, label: Label) -> set[str]:
    """Return the keys of the stored labels that correct `label`."""
    others = iter_overlapping_labels(catalog.db, label.camera, *label.interval)
    return {other.key for other in others if is_superseded_by(label, other)}


def _build_parts(catalog: Catalog, change: ChangeRecord) -> Iterator[ChangePart]:
    anchor_by_lineage: dict[str, RecordingRef] = {}

    def find_anchor(label: Label) -> RecordingRef | None:
        if label.recording in anchor_by_lineage:
            return anchor_by_lineage[label.recording]
        if recording := find_labelled_recording(catalog, label):
            anchor_by_lineage[recording.lineage] = recording.ref
        return recording.ref if recording else None

    labels_by_action: dict[Action, Sequence[Label]] = {
        "added": change.added,
        "replaced": change.replaced,
        "removed": change.removed,
    }
    entries = (
        ChangeEntry(action, label, find_anchor(label))
        for action, labels in labels_by_action.items()
        for label in labels
    )
    for index, batch in enumerate(batched(entries, _ENTRIES_PER_PART, strict=False)):
        key = f"{change.id}/{index:06}"
        yield ChangePart(
            key=key, author=change.author, created_us=change.created_us, entries=batch, undoes=change.undoes
        )


def _scan_parts(
    catalog: Catalog, start_key: str = "", stop_key: str | None = None, *, reverse: bool = False
) -> Iterator[ChangePart]:
    """Yield the rows of the log, skipping corrupt ones, which `verify` reports."""
    rows = catalog.db.scan_with_damage(ChangePart, start_key, stop_key, reverse=reverse)
    return (row for row in rows if isinstance(row, ChangePart))


def _iter_changes(catalog: Catalog, start_key: str, stop_key: str | None) -> Iterator[ChangeRecord]:
    locator = _LabelLocator(catalog)
    for change_id, rows in groupby(_scan_parts(catalog, start_key, stop_key, reverse=True), lambda row: row.change_id):
        parts = list(rows)[::-1]
        entries = [entry for part in parts for entry in part.entries]
        added, replaced, removed = (
            tuple(locator.locate_label(entry) for entry in entries if entry.action == action)
            for action in ("added", "replaced", "removed")
        )
        yield ChangeRecord(change_id, parts[0].author, parts[0].created_us, added, replaced, removed, parts[0].undoes)
