"""Reads the images that represent a segment or a still in search."""

import cv2

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.stills.reader import read_still
from seareel.core.errors import InputError
from seareel.core.image import appearance
from seareel.core.image.yuv import Array, encode_jpeg
from seareel.search.segment_crops import read_object_crops
from seareel.tracking.stored_footage import decode_first_frame
from seareel.vision.descriptors.detection import CROP_SIDE

_ALL = slice(None)


def read_segment_crops(catalog: Catalog, segment: Segment, indexes: slice = _ALL) -> tuple[bytes, ...]:
    """Return a JPEG of each sighting at `indexes`. Without any, index 0 is the first frame, if it can be decoded."""
    if crops := read_object_crops(catalog, segment, indexes):
        return tuple(crops)
    if indexes.start or (frame := decode_first_frame(catalog, segment)) is None:
        return ()
    scale = min(1, 2 * CROP_SIDE / max(frame.shape))
    return (encode_jpeg(cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)),)


def read_crop(catalog: Catalog, key: str, sighting_index: int) -> bytes:
    """Return the JPEG at `sighting_index` of the segment `key`. Raises `InputError` if there is none."""
    segment = catalog.get_segment(key)
    crops = read_segment_crops(catalog, segment, slice(sighting_index, sighting_index + 1)) if segment else ()
    if sighting_index < 0 or not crops:
        raise InputError(f"{key[:200]}: no such image; name a file, a segment's key or a still's name")
    return crops[0]


def decode_still(catalog: Catalog, name: str) -> Array:
    return appearance.decode_image(read_still(catalog, name), name)
