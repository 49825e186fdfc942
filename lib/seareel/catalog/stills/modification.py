"""Move stills to another camera or time, and remove stills.

Packs are append-only, so removing an image requires repacking the others in its pack. The cells `doomed.PACK` of
the row `stills` in the table `archive` name the packs pending deletion, so that the next removal finishes an
interrupted one.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from itertools import batched

from seareel import orm
from seareel.catalog import write_lease
from seareel.catalog.catalog import Catalog
from seareel.catalog.keys import STILLS_ROW_KEY
from seareel.catalog.stills import holes
from seareel.catalog.stills.names import get_period
from seareel.catalog.stills.pack_location import open_packs_for_writing
from seareel.catalog.stills.packs import PackStore
from seareel.catalog.stills.reader import get_still_location
from seareel.catalog.stills.rows import Still, build_still_conditions, correct_still, iter_captures
from seareel.catalog.stills.tombstones import put_tombstones
from seareel.core.errors import DamageError
from seareel.core.files.filesystems import translate_os_errors
from seareel.core.timestamps import validate_time_us

_BATCH_ROWS = 1000
_PENDING_DELETION_PREFIX = "property:doomed."


def find_still_keys(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None, shift_us: int = 0
) -> list[str]:
    """Return the keys of `camera`'s stills in the range. Raise `InputError` if `shift_us` makes a time invalid."""
    if not next(catalog.db.scan_with_damage(Still), None):
        return []
    query_conditions = build_still_conditions(camera, start_us, end_us)
    for hit in catalog.db.find(
        Still, *query_conditions, rank=orm.Order("time_us", shift_us > 0), limit=1, fields=["time_us"]
    ):
        validate_time_us((hit.row.time_us or 0) + shift_us)
    return [key for key, _ in catalog.db.find_keys(Still, *query_conditions, limit=None)]


def move_stills(catalog: Catalog, keys: Sequence[str], camera: str, shift_us: int, mark: str) -> int:
    """Move stills to `camera`, shift them by `shift_us`, and return how many changed.

    Stills that have `mark` were moved by an interrupted run, and are skipped.
    """
    moved_count = 0
    for key_batch in batched(keys, _BATCH_ROWS, strict=False):
        with write_lease.acquire_write_lease(catalog._store):
            stills = catalog.db.get_all(Still, key_batch).values()
            corrected_stills = [
                corrected for still in stills if (corrected := correct_still(still, camera, shift_us, mark))
            ]
            catalog.db.save_all(corrected_stills)
        moved_count += len(corrected_stills)
    return moved_count


def remove_stills(catalog: Catalog, stills: Sequence[Still]) -> int:
    """Remove `stills`, and return the total size in bytes of the images that no longer have a row."""
    with catalog._store.allow_reserve_space():
        freed_bytes = _delete_rows(catalog, stills)
        _delete_pending_packs(catalog)
        catalog._store.reclaim_space()
    return freed_bytes


def _delete_rows(catalog: Catalog, stills: Sequence[Still]) -> int:
    """Delete the rows of `stills`, mark the packs of unreferenced images for deletion, and return those images' size.

    If an image's primary capture is removed and others remain, the next one takes its key.
    """
    db, freed_bytes = catalog.db, 0
    keys_by_digest: dict[str, set[str]] = defaultdict(set)
    for still in stills:
        keys_by_digest[still.digest].add(still.key)
    for digests in batched(keys_by_digest, _BATCH_ROWS, strict=False):
        with write_lease.acquire_write_lease(catalog._store):
            deletion_markers, deleted_keys, successors, removed = {}, [], [], []
            for digest in digests:
                captures = [*iter_captures(db, digest)]
                remaining = [capture for capture in captures if capture.key not in keys_by_digest[digest]]
                removed += [capture for capture in captures if capture.key in keys_by_digest[digest]]
                # Delete the primary capture last, so that a crash leaves no capture without one.
                deleted_keys += [capture.key for capture in reversed(captures) if capture.key in keys_by_digest[digest]]
                if captures and not remaining:
                    deletion_markers[_PENDING_DELETION_PREFIX + get_still_location(captures[0]).pack] = b"true"
                    freed_bytes += captures[0].size
                elif remaining and remaining[0].key != digest:
                    successors.append(replace(remaining[0], key=digest))
                    deleted_keys[-1] = remaining[0].key
            if deletion_markers:
                catalog._store.put("archive", STILLS_ROW_KEY, deletion_markers)
            put_tombstones(catalog, removed)
            db.save_all(successors)
            db.delete(Still, *deleted_keys)
    return freed_bytes


def _delete_pending_packs(catalog: Catalog) -> None:
    """Repack the remaining images of each pack that is pending deletion, and delete the pack."""
    columns = (
        column_name
        for column_name in catalog._store.get("archive", STILLS_ROW_KEY, ["property"])
        if column_name.startswith(_PENDING_DELETION_PREFIX)
    )
    remaining_by_pack: dict[str, list[Still]] = {
        column.removeprefix(_PENDING_DELETION_PREFIX): [] for column in columns
    }
    if not remaining_by_pack:
        return
    with write_lease.acquire_write_lease(catalog._store) as open_packs:
        for period in [period for period, (pack, _) in open_packs.items() if pack in remaining_by_pack]:
            del open_packs[period]
    for still in catalog.db.scan(Still, fields=["time_us"]):
        remaining_by_pack.get(get_still_location(still).pack, []).append(still)
    packs = open_packs_for_writing(catalog)
    # The smallest first, since the space that one frees may hold the next.
    for pack, stills in sorted(remaining_by_pack.items(), key=lambda item: len(item[1])):
        # A pack with a corrupt image is kept until that image is repaired.
        with suppress(DamageError):
            if holes.lacks_space_to_rewrite(packs, stills):
                with translate_os_errors(packs.url):
                    holes.punch_removed_records(packs, pack, stills)
                # The pack stays pending deletion, so a later removal rewrites it.
                continue
            for batch in batched(
                {still.digest: still for still in reversed(stills)}.values(), _BATCH_ROWS, strict=False
            ):
                _repack_stills(catalog, packs, batch)
            packs.delete_pack(pack)
            catalog._store.delete("archive", STILLS_ROW_KEY, [_PENDING_DELETION_PREFIX + pack])


def _repack_stills(catalog: Catalog, packs: PackStore, stills: Sequence[Still]) -> None:
    """Append the images of `stills` to open packs, and update the names of all their captures."""
    images_by_period: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
    for still in stills:
        images_by_period[get_period(still.time_us)].append(
            (still.original, packs.read_image(get_still_location(still)))
        )
    with write_lease.acquire_write_lease(catalog._store) as open_packs:
        locations = [
            location
            for period, images in images_by_period.items()
            for location in packs.append_images(period, images, open_packs)
        ]
        # Read the captures again under the lease, since an image may have gained one.
        catalog.db.save_all(
            replace(still, name=str(location))
            for location in locations
            for still in iter_captures(catalog.db, location.digest)
        )
