"""Moves labels with their recordings, so that each frame is covered by its labels at every write.

The moved labels are written before any recording moves, and the originals are deleted after the last one has moved.
A journal tells the two apart after an interruption, when a shift has put both on the same recording.

archive     label-moves/NAME    `property:labels.N`, a batch of `LabelMove` records
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass
from itertools import batched

import msgspec

from seareel import orm
from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.recordings import filter_labels_by_recording
from seareel.catalog.labels.rows import Label, assign_label_key, iter_overlapping_labels
from seareel.catalog.live_rows import Firing
from seareel.catalog.records import Destination, RecordingRef
from seareel.core.intervals import Interval, clip_intervals, merge_intervals, subtract_intervals

_COLUMN_PREFIX = "property:labels."
# A record is at most about 60 kB, with a note of the maximum length.
_RECORDS_PER_CELL = 100
_KEYS_PER_READ = 1000


@dataclass(frozen=True)
class RecordingMove:
    """A recording that is about to move, and its destination."""

    source: RecordingRef
    destination: Destination
    duration_us: int

    @property
    def span(self) -> Interval:
        return self.source.start_us, self.source.start_us + self.duration_us


class LabelMove(msgspec.Struct, frozen=True):
    """A label and the spans that replace it. All spans are in the capture time of `original`."""

    original: Label = msgspec.field(name="original")
    moved_spans: tuple[tuple[Destination, Interval], ...] = msgspec.field(name="moved_spans")
    remaining_spans: tuple[Interval, ...] = msgspec.field(name="remaining_spans", default=())
    existing_keys: tuple[str, ...] = msgspec.field(name="existing_keys", default=())
    """The keys of moved labels that were stored before this move. A rollback keeps them."""

    @classmethod
    def from_whole_label(cls, label: Label, destination: Destination) -> LabelMove:
        return cls(label, ((destination, label.interval),))

    def build_moved_labels(self) -> list[Label]:
        return [self._clip_label(span).with_destination(destination) for destination, span in self.moved_spans]

    def build_remaining_labels(self) -> list[Label]:
        return [assign_label_key(self._clip_label(span)) for span in self.remaining_spans]

    def _clip_label(self, span: Interval) -> Label:
        return replace(self.original, start_us=span[0], end_us=span[1])


class LabelJournal:
    """The label moves of one operation, including those that an interrupted run of it recorded."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self._catalog, self._row_key = catalog, keys.build_label_journal_key(name)
        self._label_moves: dict[str, LabelMove] = {}
        self._output_keys: set[str] = set()
        row = catalog._store.get("archive", self._row_key, ["property"])
        self._cell_count = len(row)
        for column in sorted(row):
            self._index_moves(cells.decode_record(row[column], list[LabelMove], self._row_key))

    def __len__(self) -> int:
        return len(self._label_moves)

    def __contains__(self, label: Label) -> bool:
        return label.key in self._label_moves or label.key in self._output_keys

    def add_label_moves(self, label_moves: Sequence[LabelMove]) -> None:
        """Record `label_moves`, then write their moved labels."""
        row: dict[str, bytes] = {}
        for batch in batched(map(self._with_existing_keys, label_moves), _RECORDS_PER_CELL, strict=False):
            row[f"{_COLUMN_PREFIX}{self._cell_count + len(row):09}"] = cells.encode_record(batch)
            self._index_moves(batch)
        if row:
            self._catalog._store.put("archive", self._row_key, row)
            self._cell_count += len(row)
            self._catalog.db.save_all(label for move in label_moves for label in move.build_moved_labels())

    def add_recording_moves(self, moves: Sequence[RecordingMove], targets: Iterable[RecordingRef] = ()) -> None:
        """Move the labels on the sources of `moves`. `targets` are committed copies of those sources."""
        move_by_ref = {move.source: move for move in moves}
        excluded_refs = {*move_by_ref, *targets}
        for camera in {move.source.camera for move in moves}:
            moving_spans = group_spans(move for move in moves if move.source.camera == camera)
            start_us = min(spans[0][0] for spans in moving_spans.values())
            end_us = max(spans[-1][1] for spans in moving_spans.values())
            labels = list(iter_overlapping_labels(self._catalog.db, camera, start_us, end_us))
            if not labels:
                continue
            stationary_spans = list_recorded_spans(self._catalog, camera, excluded_refs)
            refs_by_key = _find_named_refs(self._catalog, camera, labels)
            planned = []
            for label in labels:
                if not (refs := refs_by_key.get(label.key)):
                    planned.append(self._plan_label_move(label, moving_spans, stationary_spans))
                elif own_moves := [move_by_ref[ref] for ref in refs if ref in move_by_ref]:
                    planned.append(self._plan_label_move(label, group_spans(own_moves), []))
            self.add_label_moves([label_move for label_move in planned if label_move])

    def has_new_labels(self, move: RecordingMove) -> bool:
        """Return whether a label was added to the source of `move` after its labels were recorded."""
        labels = iter_overlapping_labels(self._catalog.db, move.source.camera, *move.span)
        if not (new_labels := [label for label in labels if label not in self]):
            return False
        recording = self._catalog.recordings.read_manifest(move.source).committed
        return bool(filter_labels_by_recording(self._catalog, new_labels, recording))

    def save_moved_labels(self) -> None:
        """Write the moved labels of every original that still exists."""
        db = self._catalog.db
        originals = db.get_sound(Label, self._label_moves)
        labels = [label for key in originals for label in self._label_moves[key].build_moved_labels()]
        save_missing_rows(db, Label, labels)

    def commit(self) -> None:
        """Replace the originals by their remaining spans, and delete the journal."""
        if self._label_moves:
            db = self._catalog.db
            originals = db.get_sound(Label, self._label_moves)
            db.save_all(label for key in originals for label in self._label_moves[key].build_remaining_labels())
            db.delete(Label, *(key for key in originals if key not in self._output_keys))
            self._catalog._store.delete("archive", self._row_key)

    def roll_back(self) -> None:
        """Delete the moved labels and the journal. Valid only while no recording has moved."""
        if self._label_moves:
            label_moves = self._label_moves.values()
            moved_keys = {label.key for move in label_moves for label in move.build_moved_labels()}
            self._catalog.db.delete(Label, *moved_keys.difference(*(move.existing_keys for move in label_moves)))
            self._catalog._store.delete("archive", self._row_key)

    def _index_moves(self, label_moves: Iterable[LabelMove]) -> None:
        for move in label_moves:
            self._label_moves[move.original.key] = move
            self._output_keys.update(label.key for label in move.build_moved_labels() + move.build_remaining_labels())

    def _with_existing_keys(self, move: LabelMove) -> LabelMove:
        new_keys = [label.key for label in move.build_moved_labels() if label.key not in self._output_keys]
        return replace(move, existing_keys=(*move.existing_keys, *self._catalog.db.get_sound(Label, new_keys)))

    def _plan_label_move(
        self, label: Label, moving_spans: dict[Destination, list[Interval]], stationary_spans: list[Interval]
    ) -> LabelMove | None:
        if recorded := self._label_moves.get(label.key):
            # A recording that was ingested after the interruption may lie outside the recorded spans.
            missing = []
            for destination, spans in moving_spans.items():
                recorded_spans = [span for key, span in recorded.moved_spans if key == destination]
                unrecorded_spans = subtract_intervals(clip_spans(spans, label.interval), recorded_spans)
                missing += [(destination, span) for span in unrecorded_spans]
            return replace(recorded, moved_spans=(*recorded.moved_spans, *missing)) if missing else None
        if label in self:
            return None
        label_move = split_label(label, moving_spans, stationary_spans)
        return label_move if label_move.moved_spans else None


@contextmanager
def move_labels(
    catalog: Catalog, name: str, moves: Sequence[RecordingMove], targets: Iterable[RecordingRef] = ()
) -> Iterator[LabelJournal]:
    """Keep the labels of `moves` at both source and destination while the body moves the recordings.

    A label that names a recording follows that one alone. Any other is split if it also covers a recording that
    does not move. After an interruption, call this with the same `name` and the moves that are left.
    """
    journal = LabelJournal(catalog, name)
    journal.save_moved_labels()
    journal.add_recording_moves(moves, targets)
    yield journal
    journal.commit()


def iter_unfinished_label_moves(catalog: Catalog) -> Iterator[LabelMove]:
    """Yield the moves of every journal. Their labels may be at the destination before their footage is."""
    for key, row in catalog._store.scan("archive", *keys.build_prefix_range(keys.LABEL_JOURNAL_PREFIX), ["property"]):
        for cell in row.values():
            yield from cells.decode_record(cell, list[LabelMove], key)


def save_missing_rows[RowT: (Label, Firing)](db: orm.Database, row_type: type[RowT], rows: Iterable[RowT]) -> int:
    """Save those of `rows` that `db` lacks or has corrupt, and return their count."""
    missing = {row.key: row for row in rows}
    for batch in batched(list(missing), _KEYS_PER_READ, strict=False):
        for key in db.get_sound(row_type, batch):
            del missing[key]
    db.save_all(missing.values())
    return len(missing)


def list_recorded_spans(catalog: Catalog, camera: str, excluded_refs: Iterable[RecordingRef] = ()) -> list[Interval]:
    """Return the sorted, disjoint capture time of the committed and pending recordings of `camera`."""
    excluded, spans = set(excluded_refs), []
    for manifest in catalog.recordings.iter_manifests(camera):
        if (manifest.committed or manifest.pending) and manifest.ref not in excluded:
            duration_us = manifest.committed.duration_us if manifest.committed else manifest.max_duration_us
            spans.append((manifest.ref.start_us, manifest.ref.start_us + duration_us))
    return list(merge_intervals(spans))


def _find_named_refs(catalog: Catalog, camera: str, labels: Sequence[Label]) -> dict[str, list[RecordingRef]]:
    """Map the key of each label that names a recording to that recording's refs. An interrupted move leaves two."""
    named_labels = [label for label in labels if label.recording]
    spans_by_lineage: dict[str, dict[RecordingRef, Interval]] = defaultdict(dict)
    for manifest in catalog.recordings.iter_manifests(camera) if named_labels else ():
        if recording := manifest.committed:
            start_us = manifest.ref.start_us
            spans_by_lineage[recording.lineage][manifest.ref] = start_us, start_us + recording.duration_us
    return {
        label.key: [
            ref for ref, span in spans_by_lineage[label.recording].items() if clip_spans([span], label.interval)
        ]
        for label in named_labels
    }


def clip_spans(spans: Sequence[Interval], bounds: Interval) -> list[Interval]:
    """Return the intersection of the sorted, disjoint `spans` with `bounds`, in logarithmic time."""
    first = bisect_right(spans, bounds[0], key=lambda span: span[1])
    stop = bisect_left(spans, bounds[1], key=lambda span: span[0])
    return clip_intervals(spans[first:stop], bounds)


def group_spans(moves: Iterable[RecordingMove]) -> dict[Destination, list[Interval]]:
    """Return the sorted, disjoint capture time that moves to each destination."""
    groups: dict[Destination, list[Interval]] = defaultdict(list)
    for move in moves:
        groups[move.destination].append(move.span)
    return {destination: list(merge_intervals(spans)) for destination, spans in groups.items()}


def split_label(
    label: Label, moving_spans: dict[Destination, list[Interval]], stationary_spans: list[Interval]
) -> LabelMove:
    """Divide `label` among the sorted, disjoint spans of the recordings that move and of those that do not.

    Unrecorded time moves only if all adjacent recordings move to one destination.
    """
    moving = {key: clipped for key, spans in moving_spans.items() if (clipped := clip_spans(spans, label.interval))}
    stationary = clip_spans(stationary_spans, label.interval)
    moved_spans = []
    for destination, spans in moving.items():
        elsewhere = (span for key in moving if key != destination for span in moving[key])
        others = list(merge_intervals([*stationary, *elsewhere]))
        gaps = [gap for gap in subtract_intervals([label.interval], spans) if not clip_spans(others, gap)]
        moved_spans += [(destination, span) for span in merge_intervals([*spans, *gaps])]
    unmoved = subtract_intervals([label.interval], (span for _, span in moved_spans))
    remaining_spans = tuple(span for span in merge_intervals([*unmoved, *stationary]) if clip_spans(stationary, span))
    return LabelMove(label, tuple(moved_spans), remaining_spans)
