"""Record the camera and time of each removed still, and keep them corrected, so that a restored still gets them.

archive     removed-stills/DIGEST/HASH    a scan gives the removed captures of one image, or of all images
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import replace
from itertools import batched
from typing import Any

from seareel.catalog import cells, keys, write_lease
from seareel.catalog.catalog import Catalog
from seareel.catalog.keys import TOMBSTONE_PREFIX
from seareel.catalog.stills.rows import CaptureRegistry, Still, correct_still, get_origin, get_revision, is_same_capture

_TOMBSTONE_COLUMN = "property:tombstone"
_BATCH_ROWS = 1000


def put_tombstones(catalog: Catalog, stills: Iterable[Still]) -> None:
    _put_rows(catalog, ((_build_key(still), still) for still in stills))


def move_tombstones(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None, to_camera: str, shift_us: int, mark: str
) -> None:
    """Apply a correction to the removed stills of `camera` in the range. Those that have `mark` are skipped."""

    def is_in_range(time_us: int | None) -> bool:
        if time_us is None:
            return start_us is None and end_us is None
        return (start_us is None or start_us <= time_us) and (end_us is None or time_us < end_us)

    matching_rows = (item for item in _scan_rows(catalog) if item[1].camera == camera and is_in_range(item[1].time_us))
    _put_rows(
        catalog, ((key, new) for key, old in matching_rows if (new := correct_still(old, to_camera, shift_us, mark)))
    )


def apply_tombstones(catalog: Catalog, stills: Iterable[Still]) -> Iterator[Still]:
    """Yield each of another archive's `stills`, with any later correction that a tombstone in `catalog` records."""
    tombstones = defaultdict(list)
    for _, tombstone in _scan_rows(catalog):
        tombstones[tombstone.digest].append(tombstone)
    for still in stills:
        matches = (candidate for candidate in tombstones.get(still.digest, ()) if is_same_capture(candidate, still))
        latest = max([still, *matches], key=get_revision)
        yield still if latest is still else replace(still, **get_origin(latest))


def correct_from_tombstones(source: Catalog, target: Catalog) -> int:
    """Correct the stills that `source` has removed and `target` still has. Return how many changed."""
    changed_count = 0
    for batch in batched((tombstone for _, tombstone in _scan_rows(source)), _BATCH_ROWS, strict=False):
        if corrected := sorted((candidate for candidate in batch if candidate.retimed), key=get_revision):
            with write_lease.acquire_write_lease(target._store):
                registry = CaptureRegistry(target.db, corrected)
                for tombstone in corrected:
                    if (still := registry.find_existing(tombstone)) and get_revision(still) < get_revision(tombstone):
                        changed_count += target.db.update(Still, still.key, **get_origin(tombstone))
    return changed_count


def _build_key(still: Still) -> bytes:
    capture_hash = keys.compute_short_hash(
        cells.encode_record((still.source, still.camera, still.time_us, still.retimed))
    )
    return TOMBSTONE_PREFIX + f"{still.digest}/{capture_hash}".encode()


def _put_rows(catalog: Catalog, rows: Iterable[tuple[bytes, Still]]) -> None:
    for batch in batched(rows, _BATCH_ROWS, strict=False):
        values = {key: {"key": still.digest, "source": still.source, **get_origin(still)} for key, still in batch}
        catalog._store.put_all(
            "archive", {key: {_TOMBSTONE_COLUMN: cells.encode_record(value)} for key, value in values.items()}
        )


def _scan_rows(catalog: Catalog) -> Iterator[tuple[bytes, Still]]:
    for key, row in catalog._store.scan("archive", TOMBSTONE_PREFIX, TOMBSTONE_PREFIX + b"~", [_TOMBSTONE_COLUMN]):
        yield key, Still(name="", **cells.decode_record(row[_TOMBSTONE_COLUMN], dict[str, Any], key))
