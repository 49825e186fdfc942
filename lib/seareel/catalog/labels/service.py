"""The public interface to labels, `Archive.labels`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import batched
from typing import IO, TypedDict, Unpack

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels import csv_files, history, review_state, segment_lookup
from seareel.catalog.labels.history import ChangeRecord
from seareel.catalog.labels.leases import Leases
from seareel.catalog.labels.recordings import resolve_lineage
from seareel.catalog.labels.review_state import ReviewInterval, State
from seareel.catalog.labels.rows import Label, assign_label_key, iter_overlapping_labels, list_labelled_cameras
from seareel.catalog.labels.superseding import inherit_details, is_superseded_by
from seareel.catalog.labels.validation import get_default_author, make_label, normalize_author
from seareel.core import timestamps
from seareel.core.errors import DamageError, InputError, NoArchiveError
from seareel.core.files import csv_io
from seareel.core.files.paths import PathInput
from seareel.core.timestamps import TimeInput, parse_time_range

_BATCH_ROWS = 2000


class LabelFields(TypedDict, total=False):
    """The keyword arguments of `Labels.add` and `Labels.assign`."""

    name: str
    taxon: str
    count: int | None
    box: Sequence[float] | None
    note: str
    author: str | None
    nothing: bool
    by_model: bool
    """A model's label has the model's name as its `author`."""
    recording: str | None
    """An id or a lineage, which restricts the label to one of several overlapping recordings."""
    timezone: str | None
    """The zone of times without an offset."""


@dataclass(frozen=True)
class ImportReport:
    """The result of `Labels.import_csv`."""

    added: int
    known: int
    """Rows that were stored already, or that repeat an earlier row."""
    ignored_columns: tuple[str, ...]
    removed: int = 0


@dataclass(frozen=True)
class Assignment:
    """The result of `Labels.assign`."""

    label: Label
    change: ChangeRecord


class Labels:
    """Adds, lists, imports, exports and removes the labels of an archive."""

    def __init__(self, open_catalog: Callable[..., Catalog]) -> None:
        self._open_catalog = open_catalog
        self.leases = Leases(open_catalog)

    def add(self, camera: str, start: datetime | str, end: TimeInput = None, **fields: Unpack[LabelFields]) -> Label:
        """Label an instant or a range, and return the label. It replaces none, and is stored only once."""
        label = self._build_label(camera, start, end, fields)
        db = self._open_catalog(create=True).db
        # An identical label keeps its creation time.
        if stored_label := db.get_sound(Label, [label.key]).get(label.key):
            return stored_label
        db.save(label)
        return label

    def assign(
        self,
        camera: str,
        start: datetime | str,
        end: TimeInput = None,
        *,
        replaces: Sequence[str] = (),
        **fields: Unpack[LabelFields],
    ) -> Assignment:
        """Add a label in place of those of its author that it corrects, as a change that can be undone.

        `replaces` has the ids of further labels to replace, which must be the author's own.
        """
        label, catalog = self._build_label(camera, start, end, fields), self._open_catalog(create=True)
        requested = catalog.db.get_sound(Label, replaces).values()
        if foreign := next((old for old in requested if old.author != label.author), None):
            raise InputError(f"{foreign.id}: this label is by {foreign.author}; remove it instead of replacing it")
        overlapping = iter_overlapping_labels(catalog.db, label.camera, *label.interval)
        superseded = [old for old in overlapping if is_superseded_by(old, label)]
        label = inherit_details(label, superseded)
        change = history.apply_label_change(catalog, label.author, [label], [*superseded, *requested])
        return Assignment(catalog.db.get(Label, label.key) or label, change)

    def misses_footage(self, label: Label) -> bool:
        """Return whether the label's camera has footage, but none at the label's time."""
        catalog = self._open_catalog()
        if not any(manifest.committed for manifest in catalog.recordings.iter_manifests(label.camera)):
            return False
        return not any(catalog.iter_visible_segments(label.camera, label.start_us, label.end_us, lambda _: None))

    def span_of(self, key: str, *, event: bool = False) -> tuple[str, datetime, datetime]:
        """Return the (camera, start, end) of the segment with `key`, or of its whole event, as `add` takes them."""
        find = segment_lookup.find_event_by_segment_key if event else segment_lookup.find_segment_by_key
        target = find(self._open_catalog(), key)
        return target.camera, target.start, target.end

    def get(self, id: str) -> Label:
        if not (label := self._open_catalog().db.get(Label, id) if id else None):
            raise InputError(f"{id}: no label has this id; `seareel labels list` prints them")
        return label

    def remove(self, id: str, *, author: str | None = None) -> Label:
        label = self.get(id)
        self.retract([id], author=author)
        return label

    def remove_all(self, ids: Sequence[str], *, author: str | None = None) -> Sequence[Label]:
        """Remove labels as `retract` does, and return those of them that were not corrupt."""
        return [*self.retract(ids, author=author).removed]

    def retract(self, ids: Sequence[str], *, author: str | None = None) -> ChangeRecord:
        """Remove labels, or none if any id is unknown, and return the change. `author` is who removes them."""
        catalog, labels_by_id = self._open_catalog(), {}
        for label_id in ids:
            with suppress(DamageError):
                labels_by_id[label_id] = self.get(label_id)
        change = history.apply_label_change(catalog, _resolve_author(author), removed=labels_by_id.values())
        catalog.db.delete(Label, *{*ids} - labels_by_id.keys())
        return change

    def undo(self, change_id: str, *, author: str | None = None) -> ChangeRecord:
        """Reverse a change, and return the new change that does so. Its `id` is empty if nothing was left to undo."""
        return history.undo_label_change(self._open_catalog(), change_id, _resolve_author(author))

    def iter_changes(self) -> Iterator[ChangeRecord]:
        """Yield the changes that can be undone, newest first."""
        return history.iter_label_changes(self._open_catalog())

    def get_latest_change_id(self) -> str:
        """Return the id of the newest change, or "" if there is none."""
        return history.get_latest_change_id(self._open_catalog())

    def import_csv(
        self,
        path: PathInput,
        *,
        camera: str | None = None,
        timezone: str | None = None,
        author: str | None = None,
        by_model: bool = False,
        undo: bool = False,
    ) -> ImportReport:
        """Add the labels of a CSV file, or none if any row is invalid. With `undo`, remove those labels instead.

        `camera`, `timezone` and `author` are defaults for rows that have none.
        """
        ignored_columns: list[str] = []
        zone = timestamps.parse_timezone(timezone) if timezone else None
        resolve_camera = cache(self._make_camera_resolver())
        label_iterator = csv_files.read_labels(
            path,
            resolve_camera,
            ignored_columns.append,
            camera=camera,
            zone=zone,
            author=author or "",
            by_model=by_model,
        )
        labels = [*label_iterator]
        catalog = self._open_catalog(create=not undo)
        db = catalog.db
        if not undo:
            retired = history.RetiredLabels(catalog, [catalog])
            added_count = history.reinstate_labels(catalog, labels, retired, "import")
            return ImportReport(added_count, len(labels) - added_count, tuple(ignored_columns))
        removed_count = 0
        for batch in batched(labels, _BATCH_ROWS, strict=False):
            stored = db.get_sound(Label, [label.key for label in batch])
            db.delete(Label, *stored)
            removed_count += len(stored)
        return ImportReport(0, 0, tuple(ignored_columns), removed_count)

    def export_csv(
        self, path: PathInput | IO[str], camera: str | None = None, start: TimeInput = None, end: TimeInput = None
    ) -> int:
        """Write labels as CSV to a path or an open file, and return their count."""
        return csv_files.write_labels(path, self.list(camera, start, end))

    def stretches(self, camera: str, start: TimeInput = None, end: TimeInput = None) -> Iterator[ReviewInterval]:
        """Divide the range into `unreviewed`, `nothing` and `seen` intervals. An omitted bound is the footage's."""
        catalog = self._open_catalog()
        start_us, end_us = parse_time_range(start, end)
        self._require_known_camera(camera)
        if start_us is None or end_us is None:
            recordings = (manifest.committed for manifest in catalog.recordings.iter_manifests(camera, None, end_us))
            recorded_intervals = [
                (recording.ref.start_us, recording.ref.start_us + recording.duration_us)
                for recording in recordings
                if recording
            ]
            if not recorded_intervals:
                return iter(())
            start_us = recorded_intervals[0][0] if start_us is None else start_us
            end_us = max(start_us, *(interval[1] for interval in recorded_intervals)) if end_us is None else end_us
        return review_state.iter_review_intervals(
            iter_overlapping_labels(catalog.db, camera, start_us, end_us), start_us, end_us
        )

    def state(self, camera: str, start: datetime | str, end: datetime | str) -> State:
        """Return the review state of the range as a whole."""
        return review_state.get_review_state(
            self.list(camera, start, end), timestamps.parse_time_us(start), timestamps.parse_time_us(end)
        )

    def list(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> Iterator[Label]:
        """Yield the labels that overlap the range, ordered by camera and then by start."""
        db, time_range = self._open_catalog().db, parse_time_range(start, end)
        cameras = list_labelled_cameras(db) if camera is None else [self._require_known_camera(camera)]
        return (label for camera_name in cameras for label in iter_overlapping_labels(db, camera_name, *time_range))

    def _build_label(self, camera: str, start: datetime | str, end: TimeInput, fields: LabelFields) -> Label:
        if unknown_names := fields.keys() - LabelFields.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
        zone = timestamps.parse_timezone(zone_name) if (zone_name := fields.get("timezone")) else None
        label = make_label(
            self._make_camera_resolver()(camera),
            csv_io.parse_local_time_us(start, zone),
            None if end is None else csv_io.parse_local_time_us(end, zone),
            name=fields.get("name") or "",
            taxon=fields.get("taxon") or "",
            count=fields.get("count"),
            box=fields.get("box"),
            note=fields.get("note") or "",
            author=fields.get("author") or "",
            nothing=fields.get("nothing", False),
            by_model=fields.get("by_model", False),
            recording=fields.get("recording") or "",
        )
        if not label.recording:
            return label
        return assign_label_key(replace(label, recording=resolve_lineage(self._open_catalog(), label)))

    def _require_known_camera(self, camera: str) -> str:
        """Return `camera`. Raise `InputError` if it has neither a camera row nor labels."""
        catalog = self._open_catalog()
        if not catalog.cameras.get_camera(camera).name and camera not in list_labelled_cameras(catalog.db):
            catalog.cameras.select_cameras(camera)
        return camera

    def _make_camera_resolver(self) -> Callable[[str], str]:
        """Return a function that resolves a name to a known camera, ignoring case and following renames.

        A label on a misspelt camera would protect no footage, so it raises `InputError`, unless the archive has no
        cameras.
        """
        try:
            camera_names = [camera.name for camera in self._open_catalog().cameras.list_cameras()]
        except NoArchiveError:
            camera_names = []

        def resolve_camera(name: str) -> str:
            if name in camera_names or not camera_names:
                return name
            if (current_name := self._open_catalog().cameras.resolve_current_name(name)) != name:
                return current_name
            matches = [known_name for known_name in camera_names if known_name.casefold() == name.casefold()]
            if len(matches) == 1:
                return matches[0]
            raise InputError(
                f"{name[:120]}: the archive has no such camera; it has {', '.join(camera_names[:20])}; "
                "to label one before its footage is ingested, add it with `seareel camera set`"
            )

        return resolve_camera


def _resolve_author(author: str | None) -> str:
    return normalize_author(author) or get_default_author()
