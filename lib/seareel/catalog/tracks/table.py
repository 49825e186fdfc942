"""Reads and writes the `tracks` table, whose keys are built in `keys`.

Pieces are written first, then the set that lists them, and then the pieces that it no longer lists are deleted. So a
reader sees all or none of an origin's new tracks, and a writer may crash at any point.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import replace
from itertools import batched, pairwise

lazy import numpy as np
lazy from numpy.typing import NDArray

from seareel.catalog import cells, keys
from seareel.catalog.records import Recording, RecordingRef
from seareel.catalog.tracks.change_tokens import read_change_tokens, record_track_change
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import (
    MAX_PIECES,
    LineageLocation,
    NewPiece,
    PieceEntry,
    PieceRecord,
    TrackSet,
)
from seareel.catalog.tracks.set_store import TRACKS_TABLE as TRACKS_TABLE
from seareel.catalog.tracks.set_store import SetStore
from seareel.core.errors import InputError
from seareel.core.image.trajectory import MAX_BOXES, MAX_CROPS, BoxSample
from seareel.orm.rows import DamagedRowError
from seareel.orm.stores import Cells, Store

PIECE_COLUMN = "property:piece"
PREDICTION_COLUMN = "property:prediction"
CROP_COLUMNS = tuple(f"data:crop.{index}" for index in range(MAX_CROPS))
BATCH_ROWS = 500
_LOCATION_COLUMN = "property:location"
_EMBEDDING_HEADER = struct.Struct(">II")
_BOX_DECIMALS = 4

type Embeddings = NDArray[np.float16]
"""One row per crop."""


class TrackTable:
    """The track sets and pieces of recordings, by lineage. A piece's id is its row key."""

    def __init__(self, store: Store) -> None:
        self._store, self._sets = store, SetStore(store)

    def read_sets(
        self, lineages: Iterable[str], on_corruption: Callable[[DamagedRowError], object] | None = None
    ) -> dict[str, dict[str, TrackSet]]:
        """Map each of `lineages` to its sets by origin. An error is passed to `on_corruption`, or raised."""
        return self._sets.read_sets(lineages, None, on_corruption)

    def read_set(self, lineage: str, origin: str, *, ignore_corruption: bool = False) -> TrackSet | None:
        """Return the set, or None if `origin` has never been written for `lineage`."""
        on_corruption = (lambda _: None) if ignore_corruption else None
        return self._sets.read_sets([lineage], origin, on_corruption)[lineage].get(origin)

    def read_location(self, lineage: str) -> RecordingRef | None:
        location = cells.read_record(self._store, TRACKS_TABLE, lineage.encode(), _LOCATION_COLUMN, LineageLocation)
        return location.recording if location else None

    def scan_lineages(self) -> dict[RecordingRef, str]:
        """Map recordings to their lineages, for manifests that are lost. This scans the whole table."""
        lineage_by_ref = {}
        for key, row in self._store.scan(TRACKS_TABLE, b"", None, [_LOCATION_COLUMN]):
            with suppress(DamagedRowError, UnicodeDecodeError):
                lineage_by_ref[cells.decode_record(row[_LOCATION_COLUMN], LineageLocation, key).recording] = (
                    key.decode()
                )
        return lineage_by_ref

    def write_location(self, recording: Recording) -> None:
        with record_track_change(self._store, [recording]):
            self._store.put(TRACKS_TABLE, recording.lineage.encode(), _encode_location(recording))

    def read_change_tokens(self, camera: str, days: range) -> tuple[bytes, dict[int, bytes]]:
        return read_change_tokens(self._store, camera, days)

    def iter_pieces(self, piece_ids: Iterable[str]) -> Iterator[tuple[str, PieceRecord, Prediction | None]]:
        """Yield (id, record, prediction) for each of `piece_ids` that exists. Raise `DamageError` if it is corrupt."""
        for batch in batched(map(str.encode, piece_ids), BATCH_ROWS, strict=False):
            rows = self._store.get_all(TRACKS_TABLE, batch, [PIECE_COLUMN, PREDICTION_COLUMN])
            for key in batch:
                if PIECE_COLUMN in (row := rows.get(key, {})):
                    yield (
                        key.decode(),
                        cells.decode_record(row[PIECE_COLUMN], PieceRecord, key),
                        decode_prediction(key, row),
                    )

    def read_crops(self, piece_id: str, record: PieceRecord) -> list[bytes]:
        """Return the piece's JPEG crops, the best first. Raise `DamageError` if one is corrupt or missing."""
        row = self._store.get(TRACKS_TABLE, piece_id.encode(), CROP_COLUMNS) if record.crop_crcs else {}
        return decode_crops(piece_id.encode(), row, record)

    def write_pieces(self, lineage: str, pieces: Iterable[NewPiece]) -> tuple[PieceEntry, ...]:
        """Store `pieces`, which stay invisible until a set lists them, and return their sorted entries."""
        entries: set[PieceEntry] = set()
        for batch in batched(pieces, BATCH_ROWS, strict=False):
            rows = {}
            for piece in batch:
                entry, cell = encode_piece(piece)
                entries.add(entry)
                crop_cells = dict(zip(CROP_COLUMNS, piece.crops, strict=False))
                rows[keys.build_piece_id(lineage, entry.content_hash).encode()] = {PIECE_COLUMN: cell, **crop_cells}
            if len(entries) > MAX_PIECES:
                raise InputError(
                    f"{batch[0].record.origin}: it has over {MAX_PIECES:,} tracks in one recording; "
                    "raise the detector's confidence threshold"
                )
            self._store.put_all(TRACKS_TABLE, rows)
        return tuple(sorted(entries))

    def replace_tracks(self, origin: str, pieces_by_recording: Iterable[tuple[Recording, Iterable[NewPiece]]]) -> None:
        """Replace the tracks of `origin` in each recording. None is visible until all pieces have been stored.

        An unchanged piece keeps its id, prediction and embeddings.
        """
        new_sets = []
        for recording, pieces in pieces_by_recording:
            entries = self.write_pieces(recording.lineage, (_with_origin(piece, origin) for piece in pieces))
            old_set = self.read_set(recording.lineage, origin, ignore_corruption=True) or TrackSet(origin)
            new_sets.append((recording, old_set.revise(entries)))
        self.write_sets(new_sets)

    def write_sets(self, new_sets: Sequence[tuple[Recording, TrackSet]]) -> None:
        """Make all of the sets visible or none, then delete the pieces that only their predecessors had."""
        if not new_sets:
            return
        changes = [
            (recording.lineage, self.read_set(recording.lineage, new_set.origin, ignore_corruption=True), new_set)
            for recording, new_set in new_sets
        ]
        recordings = [recording for recording, _ in new_sets]
        with record_track_change(self._store, recordings):
            self._sets.write_sets(changes, {each.lineage: _encode_location(each) for each in recordings})
        for lineage, old_set, new_set in changes:
            self.delete_pieces(lineage, {*(old_set.entries if old_set else ())} - {*new_set.entries})

    def delete_pieces(self, lineage: str, entries: Iterable[PieceEntry]) -> None:
        """Delete pieces that no set lists."""
        for batch in batched(map(str.encode, list_piece_ids(lineage, entries)), BATCH_ROWS, strict=False):
            self._store.delete_all(TRACKS_TABLE, batch)

    def write_predictions(
        self, prediction_by_piece_id: Mapping[str, Prediction], recordings: Sequence[Recording] | None = None
    ) -> None:
        """Store predictions. Unless `recordings` lists those of the pieces, all cached totals are invalidated."""
        for batch in batched(prediction_by_piece_id.items(), BATCH_ROWS, strict=False):
            rows = {key.encode(): {PREDICTION_COLUMN: cells.encode_with_checksum(value)} for key, value in batch}
            with record_track_change(self._store, recordings):
                self._store.put_all(TRACKS_TABLE, rows)

    def write_embeddings(self, model_name: str, embeddings_by_piece_id: Mapping[str, Embeddings]) -> None:
        column = _get_embedding_column(model_name)
        for batch in batched(embeddings_by_piece_id.items(), BATCH_ROWS, strict=False):
            self._store.put_all(
                TRACKS_TABLE, {key.encode(): {column: _encode_embeddings(value)} for key, value in batch}
            )

    def read_embeddings(self, model_name: str, piece_ids: Iterable[str]) -> dict[str, Embeddings]:
        """Return the cached embeddings by piece id. Corrupt ones are omitted, so that they are computed again."""
        column, embeddings_by_piece_id = _get_embedding_column(model_name), {}
        for batch in batched(map(str.encode, piece_ids), BATCH_ROWS, strict=False):
            for key, row in self._store.get_all(TRACKS_TABLE, batch, [column]).items():
                if (embeddings := _decode_embeddings(row[column])) is not None:
                    embeddings_by_piece_id[key.decode()] = embeddings
        return embeddings_by_piece_id


def encode_piece(piece: NewPiece) -> tuple[PieceEntry, bytes]:
    """Return the entry and the cell with which `piece` is stored. Raise `InputError` if it is invalid."""
    record = _normalize_record(piece)
    cell = cells.encode_with_checksum(record)
    return PieceEntry(record.boxes[0].time_us, record.boxes[-1].time_us, keys.compute_short_hash(cell)), cell


def list_piece_ids(lineage: str, entries: Iterable[PieceEntry]) -> list[str]:
    return [keys.build_piece_id(lineage, entry.content_hash) for entry in entries]


def decode_prediction(key: bytes, row: Cells) -> Prediction | None:
    """Return the row's prediction. A corrupt one counts as absent, so that `classify` can replace it."""
    with suppress(DamagedRowError):
        return cells.decode_record(row[PREDICTION_COLUMN], Prediction, key) if PREDICTION_COLUMN in row else None
    return None


def decode_crops(key: bytes, row: Cells, record: PieceRecord) -> list[bytes]:
    crops = [row.get(column, b"") for column in CROP_COLUMNS[: len(record.crop_crcs)]]
    if tuple(map(zlib.crc32, crops)) != record.crop_crcs:
        raise DamagedRowError(key, "has a corrupt or missing crop; run `seareel verify`")
    return crops


def _with_origin(piece: NewPiece, origin: str) -> NewPiece:
    return replace(piece, record=replace(piece.record, origin=origin))


def _normalize_record(piece: NewPiece) -> PieceRecord:
    """Return the record as it is stored. Raise `InputError` if it breaks an invariant of `PieceRecord`."""
    record = piece.record
    boxes = tuple(
        BoxSample(int(time_us), *(round(float(edge), _BOX_DECIMALS) for edge in edges))
        for time_us, *edges in record.boxes
    )
    requirements = {
        f"1 to {MAX_BOXES:,} boxes": 0 < len(boxes) <= MAX_BOXES,
        "boxes in strictly increasing time from 0": all(
            earlier < later for earlier, later in pairwise([-1, *(sample.time_us for sample in boxes)])
        ),
        "boxes within the frame": all(0 <= x0 <= x1 <= 1 and 0 <= y0 <= y1 <= 1 for _, x0, y0, x1, y1 in boxes),
        "a confidence for each box, or none": len(record.confidences) in (0, len(boxes)),
        "a best_index within its boxes": 0 <= record.best_index < len(boxes),
        "a positive aspect": record.aspect > 0,
        f"at most {MAX_CROPS} crops": len(piece.crops) <= MAX_CROPS,
    }
    for requirement in (requirement for requirement, is_met in requirements.items() if not is_met):
        raise InputError(f"{record.origin}: track {record.external_id or '(unnamed)'} must have {requirement}")
    return replace(
        record,
        aspect=round(float(record.aspect), _BOX_DECIMALS),
        boxes=boxes,
        confidences=tuple(map(float, record.confidences)),
        crop_crcs=tuple(map(zlib.crc32, piece.crops)),
    )


def _encode_location(recording: Recording) -> Cells:
    return {_LOCATION_COLUMN: cells.encode_with_checksum(LineageLocation(recording.ref))}


def _get_embedding_column(model_name: str) -> str:
    return f"data:embedding.{keys.compute_short_hash(model_name.encode())}"


def _encode_embeddings(embeddings: Embeddings) -> bytes:
    values = embeddings.astype(">f2").tobytes()
    return _EMBEDDING_HEADER.pack(zlib.crc32(values), embeddings.shape[1]) + values


def _decode_embeddings(cell: bytes) -> Embeddings | None:
    try:
        crc, dimension_count = _EMBEDDING_HEADER.unpack_from(cell)
        values = cell[_EMBEDDING_HEADER.size :]
        embeddings = np.frombuffer(values, ">f2").reshape(-1, dimension_count).astype(np.float16)
    except struct.error, ValueError:
        return None
    return embeddings if crc == zlib.crc32(values) else None
