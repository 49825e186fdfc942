"""Draws search results as a contact sheet."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.core.errors import InputError
from seareel.core.files.atomic_write import write_image
from seareel.core.image import appearance
from seareel.core.image.yuv import Array
from seareel.core.timestamps import format_iso
from seareel.search.query import Match, StillMatch
from seareel.search.thumbnails import decode_still, read_segment_crops

MAX_TILES = 1000
_TILE_PIXELS, _GAP_PIXELS, _LINE_HEIGHT = 224, 6, 16
_COLUMN_COUNT = 6
_BACKGROUND_LEVEL, _TEXT_BGR = 28, (235, 235, 235)


def validate_contact_sheet(path: Path, match_count: int) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{path}: a contact sheet is an image; name it .png or .jpg")
    if not 0 < match_count <= MAX_TILES:
        raise InputError(f"{path}: a contact sheet shows 1 to {MAX_TILES:,} results, and there are {match_count:,}")


def write_contact_sheet(catalog: Catalog, matches: Sequence[Match | StillMatch], path: Path) -> None:
    """Write a grid of captioned tiles, one for each of `matches`, to the PNG or JPEG file at `path`."""
    validate_contact_sheet(path, len(matches))
    column_count = min(_COLUMN_COUNT, len(matches))
    row_count = math.ceil(len(matches) / column_count)
    cell_width = _TILE_PIXELS + _GAP_PIXELS
    cell_height = _TILE_PIXELS + 3 * _LINE_HEIGHT + 2 * _GAP_PIXELS
    sheet_shape = row_count * cell_height + _GAP_PIXELS, column_count * cell_width + _GAP_PIXELS, 3
    sheet = np.full(sheet_shape, _BACKGROUND_LEVEL, np.uint8)
    for match_index, match in enumerate(matches):
        row, column = divmod(match_index, column_count)
        top, left = _GAP_PIXELS + row * cell_height, _GAP_PIXELS + column * cell_width
        tile = sheet[top : top + cell_height - _GAP_PIXELS, left : left + _TILE_PIXELS]
        image, caption_lines = (
            _load_segment_tile(catalog, match) if isinstance(match, Match) else _load_still_tile(catalog, match)
        )
        if image is not None:
            height, width = (max(1, side * _TILE_PIXELS // max(image.shape[:2])) for side in image.shape[:2])
            y, x = (_TILE_PIXELS - height) // 2, (_TILE_PIXELS - width) // 2
            tile[y : y + height, x : x + width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        caption_lines[0] = f"{match_index + 1}. {caption_lines[0]}"
        caption_lines[2] = f"model says: {match.guess.name}" if match.guess else caption_lines[2]
        for line_number, line in enumerate(caption_lines, 1):
            origin = 0, _TILE_PIXELS + line_number * _LINE_HEIGHT
            cv2.putText(tile, line, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.42, _TEXT_BGR, 1, cv2.LINE_AA)
    write_image(path, cv2.imencode(path.suffix.lower(), sheet)[1].tobytes())


def _load_segment_tile(catalog: Catalog, match: Match) -> tuple[Array | None, list[str]]:
    segment, sighting = match.segment, match.sighting
    crops = read_segment_crops(catalog, segment, slice(match.place, match.place + 1))
    if sighting:
        description = f"{'/'.join(sighting.colours)}, {sighting.shape}, {sighting.texture}"
    else:
        description = "" if segment.intact else "reduced"
    caption_lines = [segment.camera, _format_time(sighting.time_us if sighting else segment.row.start_us), description]
    return appearance.decode_image(crops[0], segment.key) if crops else None, caption_lines


def _load_still_tile(catalog: Catalog, match: StillMatch) -> tuple[Array | None, list[str]]:
    still = match.still
    time_text = "undated" if still.time_us is None else _format_time(still.time_us)
    return decode_still(catalog, still.name), [still.original, time_text, still.camera or ""]


def _format_time(time_us: int) -> str:
    return format_iso(time_us)[:21].replace("T", " ") + " UTC"
