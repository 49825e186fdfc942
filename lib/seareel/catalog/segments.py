"""The rows of segments and their payloads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from functools import partial, reduce
from operator import or_
from typing import Annotated, TypedDict, cast

from seareel import orm
from seareel.catalog import cells, keys
from seareel.catalog.dirty_markers import IntentLog
from seareel.catalog.records import Payload, PayloadType, RecordingManifest, SegmentRow
from seareel.catalog.tiers.storage import TierStorage
from seareel.core.errors import DamageError
from seareel.core.image.attributes import list_motion_cells
from seareel.core.image.sighting import Sighting
from seareel.core.timestamps import US_PER_SECOND
from seareel.orm.row_reader import fetch_rows
from seareel.orm.rows import DamagedRowError, get_schema
from seareel.orm.stores import Cells, Store
from seareel.video.packets import Packet, Track
from seareel.video.payload import read_payload, verify_chunk

ALL_MODELS = "*"
_DURATION_COLUMN = "property:le"


class StoredSegment(orm.Row, table="segments"):
    """The ORM row of a segment: its cells other than the payloads, and its indexed columns."""

    row: Annotated[SegmentRow, orm.Cell(checksum="crc")]
    sightings: Annotated[tuple[Sighting, ...] | None, orm.Cell(checksum="sightings-crc")] = None
    """None until the segment's features have been computed."""
    crops: Annotated[tuple[bytes, ...], orm.Cell(large=True, checksum="crops-crc")] = ()
    likeness: Annotated[orm.Vectors | None, orm.Vector(), orm.Cell(checksum="likeness-crc")] = None
    """The appearance vectors. This field and `crops` have one entry per sighting."""
    se: Annotated[orm.Vectors | None, orm.Vector(), orm.Cell(checksum="se-crc")] = None
    """The embedding of each crop, in one vector space per model."""
    recognised: Annotated[tuple[str, ...], orm.Cell(checksum="recognised-crc")] = ()
    """The names of the models that have embedded the crops."""

    @property
    def key(self) -> Annotated[str, orm.Key()]:
        return self.row.key.decode()

    @property
    def camera(self) -> Annotated[str, orm.Keyword()]:
        return self.row.recording.camera

    @property
    def dense(self) -> Annotated[bool, orm.Keyword()]:
        return self.row.dense

    @property
    def start_us(self) -> Annotated[int, orm.Number()]:
        return self.row.start_us

    @property
    def end_us(self) -> Annotated[int, orm.Number()]:
        return self.row.end_us

    @property
    def score(self) -> Annotated[float, orm.Number()]:
        return max([self.row.score, *(sighting.score for sighting in self.sightings or ())])

    @property
    def undescribed(self) -> Annotated[bool, orm.Keyword()]:
        return self.row.dense and self.sightings is None

    @property
    def settled_for(self) -> Annotated[tuple[str, ...], orm.Keyword()]:
        """The models that need not embed this segment. It is indexed, so that a backfill needs no full scan."""
        return (ALL_MODELS,) if self.sightings is None else self.recognised

    @property
    def colours(self) -> Annotated[tuple[str, ...] | None, orm.Keyword(), orm.Cell("co")]:
        return _deduplicate_names(name for sighting in self.sightings or () for name in sighting.colours)

    @property
    def shapes(self) -> Annotated[tuple[str, ...] | None, orm.Keyword(), orm.Cell("sh")]:
        return _deduplicate_names(sighting.shape for sighting in self.sightings or ())

    @property
    def textures(self) -> Annotated[tuple[str, ...] | None, orm.Keyword(), orm.Cell("te")]:
        return _deduplicate_names(sighting.texture for sighting in self.sightings or ())

    @property
    def moved_in(self) -> Annotated[tuple[str, ...], orm.Keyword()]:
        """The grid cells in which any sighting moved."""
        return list_motion_cells(reduce(or_, (int(sighting.motion, 16) for sighting in self.sightings or ()), 0))

    @property
    def position(self) -> Annotated[orm.Point | None, orm.Position()]:
        lat, lon, _ = self.row.position
        return None if lat is None or lon is None else orm.Point(lat, lon)

    @property
    def seconds(self) -> Annotated[float, orm.Cell("le")]:
        return self.row.duration_us / US_PER_SECOND

    @property
    def location(self) -> Annotated[tuple[float | None, ...] | None, orm.Cell("lo")]:
        return self.row.position if any(part is not None for part in self.row.position) else None

    @property
    def repeats(self) -> Annotated[float | None, orm.Cell("n")]:
        return self.row.repeats


def _deduplicate_names(names: Iterable[str]) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys(names)) or None


class Features(TypedDict, total=False):
    """The fields of a `StoredSegment` that are derived from its video."""

    sightings: tuple[Sighting, ...] | None
    crops: tuple[bytes, ...]
    likeness: orm.Vectors | None
    se: orm.Vectors | None
    recognised: tuple[str, ...]


def get_chunk_column(payload_type: PayloadType, index: int) -> str:
    return f"data:{payload_type}.{index}" if index else f"data:{payload_type}"


def has_video_payload(row: SegmentRow) -> bool:
    """Return whether `row` has the source's packets, in the store or on a tier."""
    return "video" in row.payloads and row.held != "shrinking"


def is_row_present(row_cells: Cells) -> bool:
    """Return whether `row_cells` belong to a row that has been begun and not deleted."""
    return not row_cells.keys().isdisjoint((_DURATION_COLUMN, "property:row", "property:crc"))


def _list_video_columns(chunk_count: int) -> list[str]:
    return [get_chunk_column("video", index) for index in range(chunk_count)]


def _encode_duration_cell(row: SegmentRow) -> Cells:
    """Return the cell that lets `delete_stale_rows` find the row even if it is never completed."""
    return {_DURATION_COLUMN: cells.encode_record(StoredSegment(row=row).seconds)}


def _verify_payload_chunk(payload: Payload, index: int, previous_crc: int, chunk: bytes) -> int | None:
    """Return the running CRC of `payload` up to its chunk `index`, or None if `chunk` is not that chunk."""
    crc = verify_chunk(chunk, previous_crc)
    return None if index == payload.chunks - 1 and crc != payload.crc else crc


class SegmentTable:
    """Reads and writes the `segments` table, regardless of visibility."""

    def __init__(self, store: Store, db: orm.Database, tiers: TierStorage) -> None:
        self._store, self._db, self._tiers = store, db, tiers

    def put_chunk(self, row: SegmentRow, payload_type: PayloadType, index: int, chunk: bytes) -> None:
        self._store.put(
            "segments", row.key, {get_chunk_column(payload_type, index): chunk} | _encode_duration_cell(row)
        )

    def share_moved_video(self, source_row: SegmentRow, row: SegmentRow) -> bool:
        """Begin `row` with a reference to the moved video of `source_row`. Return False if that is not on a tier."""
        return self._tiers.share_video(source_row.key, row.key, _encode_duration_cell(row))

    def put_row(self, row: SegmentRow, chunks: Cells | None = None, features: Features | None = None) -> None:
        """Write the metadata that completes `row`, together with its last `chunks`, if any."""
        self._db.save(StoredSegment(row=row, **features or {}), merge=True, extra_cells=chunks)

    def put_features(self, row: SegmentRow, features: Features) -> None:
        """Replace all features of `row`, valid or corrupt."""
        self._db.save(StoredSegment(row=row, **features))

    def read_features(self, row: SegmentRow) -> Features:
        """Return the features of `row`. Raise `DamageError` if they are corrupt or incomplete."""
        stored = self._db.get(StoredSegment, row.key.decode())
        if stored and stored.sightings and not (stored.crops and stored.likeness):
            raise DamagedRowError(row.key, "lacks some of its features; run `seareel verify`")
        return cast(Features, {name: getattr(stored, name) for name in Features.__annotations__} if stored else {})

    def get_models_by_described_row(self, camera: str, start_us: int, end_us: int) -> dict[bytes, frozenset[str]]:
        """Map the key of each row with features that starts in the interval to the models that have embedded it."""
        start, stop = (key.decode() for key in keys.build_key_range(camera, start_us, end_us))
        results = self._db.scan_with_damage(StoredSegment, start, stop, fields=["sightings", "recognised"])
        described_rows = (
            stored for stored in results if isinstance(stored, StoredSegment) and stored.sightings is not None
        )
        return {stored.row.key: frozenset(stored.recognised) for stored in described_rows}

    def read_rows(self, row_keys: Sequence[bytes]) -> dict[bytes, SegmentRow]:
        """Return the rows by key, omitting those that are absent, incomplete or corrupt."""
        schema = get_schema(StoredSegment)
        results = fetch_rows(self._store, schema, row_keys, schema.select_fields(()))
        return {key: stored.row for key, stored in results if isinstance(stored, StoredSegment)}

    def scan_rows(
        self, camera: str, start_us: int | None, end_us: int | None
    ) -> Iterator[SegmentRow | DamagedRowError]:
        """Yield the rows of any version that start in the interval, with an error in place of each corrupt one."""
        start, stop = keys.build_key_range(camera, start_us, end_us)
        for result in self._db.scan_with_damage(StoredSegment, start.decode(), stop.decode(), fields=()):
            yield result if isinstance(result, DamageError) else result.row

    def iter_row_owners(
        self, camera: str, start_us: int | None, end_us: int | None
    ) -> Iterator[tuple[bytes, str, int]]:
        """Yield (key, recording id, version) for each row that starts in the interval, complete or not."""
        for key, _ in self._store.scan("segments", *keys.build_key_range(camera, start_us, end_us), [_DURATION_COLUMN]):
            yield key, *keys.parse_segment_owner(key)

    def iter_verified_chunks(self, row: SegmentRow, payload_type: PayloadType) -> Iterator[bytes]:
        """Yield a payload's chunks, from the store or from a tier.

        Raise `DamageError` on reaching one that is missing or corrupt, and `TierOfflineError` if its tier is offline.
        """
        payload, crc = row.payloads[payload_type], 0
        for index in range(payload.chunks):
            column, verify = get_chunk_column(payload_type, index), partial(_verify_payload_chunk, payload, index, crc)
            chunk = self._store.get("segments", row.key, [column]).get(column)
            chunk_crc = None if chunk is None else verify(chunk)
            if chunk_crc is None and payload_type == "video":
                chunk, chunk_crc = self._tiers.read_chunk(row.key, index, verify) or (chunk, None)
            if chunk is None or chunk_crc is None:
                cause = "is missing" if chunk is None else "fails its checksum"
                raise DamageError(f"{row.key.decode()}: its video {cause}; run `seareel verify`")
            crc = chunk_crc
            yield chunk

    def read_packets(self, row: SegmentRow, payload_type: PayloadType) -> tuple[tuple[Track, ...], Iterator[Packet]]:
        """Return a payload's tracks and packets. `DamageError` may be raised only as the packets are iterated."""
        return read_payload(self.iter_verified_chunks(row, payload_type))

    def reduce_row(self, row: SegmentRow) -> None:
        """Delete the source's packets from a row that also has a reduced payload.

        The row is first marked `shrinking`, so that readers avoid the packets and a rerun finishes the work.
        """
        self.put_row(replace(row, held="shrinking"))
        with self._tiers.release_objects([row.key]) as reference_columns:
            self._store.delete(
                "segments", row.key, _list_video_columns(row.payloads["video"].chunks) + reference_columns
            )
        IntentLog(self._store).record_segment_change(row, row.to_reduced())
        self.put_row(row.to_reduced())

    def delete_local_video(self, rows: Iterable[SegmentRow]) -> None:
        """Delete the `video` chunks of `rows` from the store. Their references to a tier must be durable."""
        keys_by_chunk_count = defaultdict[int, list[bytes]](list)
        for row in rows:
            keys_by_chunk_count[row.payloads["video"].chunks].append(row.key)
        for chunk_count, row_keys in keys_by_chunk_count.items():
            self._store.delete_all("segments", row_keys, _list_video_columns(chunk_count))

    def delete_tier_references(self, row: SegmentRow) -> None:
        """Make `row` independent of any tier. Its payloads must be in the store."""
        with self._tiers.release_objects([row.key]) as reference_columns:
            if reference_columns:
                self._store.delete("segments", row.key, reference_columns)

    def delete_stale_rows(self, manifest: RecordingManifest) -> None:
        """Delete the recording's rows that no reader can see and no writer will commit."""
        ref = manifest.ref
        deleted_key_ranges = [keys.build_key_range(ref.camera, start, end) for start, end in manifest.deleted]
        stale_keys = []
        end_us = ref.start_us + manifest.max_duration_us + 1
        for key, recording_id, version in self.iter_row_owners(ref.camera, ref.start_us, end_us):
            is_pending = manifest.pending is not None and version == manifest.pending.version
            if recording_id != ref.id or version > manifest.version_count or is_pending:
                continue
            is_committed = manifest.committed is not None and version == manifest.committed.version
            if not is_committed or any(start_key <= key < stop_key for start_key, stop_key in deleted_key_ranges):
                stale_keys.append(key)
        with self._tiers.release_objects(stale_keys):
            self._db.delete(StoredSegment, *(key.decode(errors="replace") for key in stale_keys))
