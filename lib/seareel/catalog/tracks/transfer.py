"""Copies, checks and deletes the rows of a recording's tracks, for the maintenance commands."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import replace
from itertools import batched

from seareel.catalog import cells, keys
from seareel.catalog.records import Recording
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import OWN_ORIGIN, NewPiece, PieceEntry, PieceRecord, TrackSet
from seareel.catalog.tracks.table import (
    CROP_COLUMNS,
    PIECE_COLUMN,
    PREDICTION_COLUMN,
    TRACKS_TABLE,
    TrackTable,
    decode_crops,
    decode_prediction,
    list_piece_ids,
)
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval
from seareel.orm.rows import DamagedRowError
from seareel.orm.stores import Cells

# Whole rows are read in these batches, and each has up to three crops.
_BATCH_ROWS = 100


class LineageRows:
    """The rows of one recording's tracks in one archive."""

    def __init__(self, table: TrackTable, recording: Recording) -> None:
        self.table, self.recording, self.lineage = table, recording, recording.lineage
        self._store = table._store

    def read_valid_sets(self) -> dict[str, TrackSet]:
        return self.table.read_sets([self.lineage], lambda _: None)[self.lineage]

    def write_set(self, track_set: TrackSet) -> None:
        self.table.write_sets([(self.recording, track_set)])

    def _read_rows(self, entries: Sequence[PieceEntry], columns: Sequence[str]) -> dict[bytes, Cells]:
        """Return the cells of each of `entries`, in their order. A missing row has none."""
        piece_keys = [piece_id.encode() for piece_id in list_piece_ids(self.lineage, entries)]
        rows = self._store.get_all(TRACKS_TABLE, piece_keys, columns)
        return {key: rows.get(key, {}) for key in piece_keys}

    def iter_corrupt_pieces(self, entries: Iterable[PieceEntry]) -> Iterator[tuple[PieceEntry, DamageError]]:
        """Read the records, crops and predictions of `entries`, and yield each entry that has an error."""
        for batch in batched(entries, _BATCH_ROWS, strict=False):
            rows = self._read_rows(batch, [PIECE_COLUMN, PREDICTION_COLUMN, *CROP_COLUMNS])
            for entry, (key, row) in zip(batch, rows.items(), strict=True):
                try:
                    _check_piece(key, row)
                    if PREDICTION_COLUMN in row:
                        cells.decode_record(row[PREDICTION_COLUMN], Prediction, key)
                except DamageError as error:
                    yield entry, error

    def overwrite_pieces(self, source: LineageRows, entries: Iterable[PieceEntry]) -> None:
        """Copy `entries` from `source`, less corrupt predictions. Raise `DamageError` at a corrupt piece."""
        for batch in batched(entries, _BATCH_ROWS, strict=False):
            source_rows = source._read_rows(batch, ["property", "data"])
            for key, row in source_rows.items():
                _check_piece(key, row)
                if not decode_prediction(key, row):
                    row.pop(PREDICTION_COLUMN, None)
            target_keys = (piece_id.encode() for piece_id in list_piece_ids(self.lineage, batch))
            self._store.put_all(TRACKS_TABLE, dict(zip(target_keys, source_rows.values(), strict=True)))

    def delete_corrupt_prediction(self, entry: PieceEntry) -> None:
        for key, row in self._read_rows([entry], [PREDICTION_COLUMN]).items():
            if row and not decode_prediction(key, row):
                self._store.delete(TRACKS_TABLE, key, [PREDICTION_COLUMN])

    def copy_predictions(self, source: LineageRows, entries: Iterable[PieceEntry]) -> int:
        """Take each prediction of `source` that is later than the one here, and return their count."""
        copied_count = 0
        for batch in batched(entries, 10 * _BATCH_ROWS, strict=False):
            source_rows = source._read_rows(batch, [PREDICTION_COLUMN])
            if not any(source_rows.values()):
                continue
            predictions = {}
            rows = self._read_rows(batch, [PREDICTION_COLUMN])
            for source_item, (key, row) in zip(source_rows.items(), rows.items(), strict=True):
                new, old = decode_prediction(*source_item), decode_prediction(key, row)
                if new and (not old or new.created_us > old.created_us):
                    predictions[key.decode()] = new
            self.table.write_predictions(predictions, [self.recording])
            copied_count += len(predictions)
        return copied_count

    def erase_pieces(self, track_set: TrackSet, entries: Collection[PieceEntry], intervals: Iterable[Interval]) -> None:
        """Delete `entries`, and record `intervals` of media time as erased, so that a backup keeps them."""
        if entries:
            self.write_set(track_set.revise({*track_set.entries} - {*entries}, [*track_set.erased, *intervals]))

    def adopt_tracks(self, source: LineageRows, shift_us: int) -> None:
        """Take over from a recording of the same footage, whose media times are `shift_us` less than those here.

        Other origins' tracks are taken unless this has some in that time. Unchanged own tracks keep their predictions.
        """
        span = shift_us, shift_us + source.recording.duration_us
        sets = self.read_valid_sets()
        for origin, source_set in source.read_valid_sets().items():
            track_set = sets.get(origin, TrackSet(origin, fingerprint=source_set.fingerprint))
            if origin == OWN_ORIGIN or select_overlapping(track_set.entries, [span]):
                self.copy_predictions(source, {*track_set.entries} & {*source_set.entries})
                continue
            entries = {*track_set.entries, *self.copy_shifted_pieces(source, source_set.entries, shift_us)}
            self.write_set(track_set.revise(entries, track_set.erased))

    def copy_shifted_pieces(
        self, source: LineageRows, entries: Iterable[PieceEntry], shift_us: int
    ) -> list[PieceEntry]:
        """Store the pieces of `source` with `shift_us` added to their times, and return the entries of those here."""
        shifted_entries: list[PieceEntry] = []
        for piece_id, record, prediction in source.table.iter_pieces(list_piece_ids(source.lineage, entries)):
            crops = tuple(source.table.read_crops(piece_id, record))
            boxes = tuple(sample.shift_time(shift_us) for sample in record.boxes)
            if boxes[0].time_us >= 0:
                new_entries = self.table.write_pieces(self.lineage, [NewPiece(replace(record, boxes=boxes), crops)])
                shifted_entries += new_entries
                if prediction:
                    predictions = dict.fromkeys(list_piece_ids(self.lineage, new_entries), prediction)
                    self.table.write_predictions(predictions, [self.recording])
        return shifted_entries

    def delete_rows(self) -> None:
        """Delete every row of the lineage, unless another recording has taken it over."""
        with suppress(DamageError):
            if self.table.read_location(self.lineage) == self.recording.ref:
                key_range = keys.build_prefix_range(keys.build_piece_id(self.lineage, "").encode())
                piece_keys = (key for key, _ in self._store.scan(TRACKS_TABLE, *key_range, ["property"]))
                for batch in batched(piece_keys, 10 * _BATCH_ROWS, strict=False):
                    self._store.delete_all(TRACKS_TABLE, batch)
                self._store.delete(TRACKS_TABLE, self.lineage.encode())


def select_overlapping(entries: Iterable[PieceEntry], intervals: Sequence[Interval]) -> list[PieceEntry]:
    """Return the entries that overlap any of `intervals` of media time."""
    return [
        entry for entry in entries if any(entry.first_us < end and start <= entry.last_us for start, end in intervals)
    ]


def _check_piece(key: bytes, row: Cells) -> None:
    """Raise `DamageError` unless `row` has the record that `key` names, and all of its crops."""
    if PIECE_COLUMN not in row:
        raise DamagedRowError(key, "is missing; run `seareel verify`")
    if keys.compute_short_hash(row[PIECE_COLUMN]) != keys.parse_piece_id(key.decode())[1]:
        raise DamagedRowError(key, "fails its checksum; run `seareel verify`")
    decode_crops(key, row, cells.decode_record(row[PIECE_COLUMN], PieceRecord, key))
