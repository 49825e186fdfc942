"""Reads the crops of a segment's objects. One that has a track is shown by that track's crop, which is stored once."""

from contextlib import suppress

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.segments import StoredSegment
from seareel.catalog.tracks.cropping import crop_sample
from seareel.catalog.tracks.piece_reader import select_entries
from seareel.catalog.tracks.records import OWN_ORIGIN, PieceRecord
from seareel.catalog.tracks.table import list_piece_ids
from seareel.core.errors import DamageError
from seareel.core.image.trajectory import BoxSample, compute_iou, interpolate_box

_MIN_TRACK_IOU = 0.5


def read_object_crops(catalog: Catalog, segment: Segment, indexes: slice) -> list[bytes]:
    """Return a JPEG of each of the segment's objects at `indexes`, or of none if one cannot be decoded."""
    if not (stored := catalog.db.get(StoredSegment, segment.key, fields=["sightings", "crops"])):
        return []
    ref, (width, height) = segment.recording.ref, segment.track.transform.compute_display_size(*segment.row.size)
    crops = []
    for stored_crop, sighting in zip(stored.crops[indexes], (stored.sightings or ())[indexes], strict=False):
        sample = BoxSample(sighting.time_us - ref.start_us, *sighting.box)
        # Its track may have been deleted or computed again.
        crop = stored_crop or _read_track_crop(catalog, segment.recording.lineage, sample)
        if not (crop := crop or crop_sample(catalog, ref, sample, width / height) or b""):
            return []
        crops.append(crop)
    return crops


def _read_track_crop(catalog: Catalog, lineage: str, sample: BoxSample) -> bytes:
    """Return the best crop of the piece that passes through `sample`, in media time, or nothing if there is none."""
    table, time_us = catalog.tracks, sample.time_us

    def measure_iou(record: PieceRecord) -> float:
        return compute_iou(box, sample.box) if (box := interpolate_box(record.boxes, time_us)) else 0

    with suppress(DamageError):
        if track_set := table.read_set(lineage, OWN_ORIGIN):
            pieces = table.iter_pieces(list_piece_ids(lineage, select_entries(track_set, time_us, time_us + 1)))
            best = max(pieces, key=lambda piece: measure_iou(piece[1]), default=None)
            if best and measure_iou(best[1]) >= _MIN_TRACK_IOU:
                return next(iter(table.read_crops(*best[:2])), b"")
    return b""
