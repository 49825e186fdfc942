"""Save a batch of stills: first their bytes, and then their rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from dataclasses import dataclass
from typing import Literal

from seareel.catalog import write_lease
from seareel.catalog.catalog import Catalog
from seareel.catalog.stills.names import StillLocation, get_period
from seareel.catalog.stills.packs import PackStore
from seareel.catalog.stills.reader import check_still_integrity
from seareel.catalog.stills.rows import (
    CaptureRegistry,
    Still,
    get_origin,
    get_revision,
    increment_revision,
    iter_captures,
)
from seareel.core.batching import iter_bounded_batches

Outcome = Literal["added", "known", "updated", "mended"]
_BATCH_STILLS, _BATCH_BYTES = 4000, 64 << 20
# Reading, and closing a file on HDFS, are mostly waiting.
_IO_THREAD_COUNT = 16


@dataclass(frozen=True)
class OverwritePolicy:
    """Whether an incoming capture's camera or time replaces the value that a stored capture already has."""

    camera: bool
    time: bool
    by_revision: bool = False
    """The incoming row is from another archive. The higher revision wins, and the other fields decide a tie."""


def iter_save_batches[ItemT](items: Iterable[ItemT], get_size: Callable[[ItemT], int]) -> Iterator[list[ItemT]]:
    """Yield batches of `items` that are small enough to save under one write lease."""
    return iter_bounded_batches(items, get_size, _BATCH_STILLS, _BATCH_BYTES)


def save_stills(
    catalog: Catalog,
    packs: PackStore,
    batch: Sequence[Still],
    data_by_digest: Mapping[str, bytes],
    policy: OverwritePolicy,
) -> list[tuple[Still, Outcome]]:
    """Store `batch`, and return each still's row and outcome.

    Each image in `data_by_digest` is packed under a new name, unless the archive has a valid copy of it.
    """
    db = catalog.db
    with write_lease.acquire_write_lease(catalog._store) as open_packs, ThreadPoolExecutor(_IO_THREAD_COUNT) as pool:
        registry = CaptureRegistry(db, batch)
        stored = [primary for primary in registry.primary_by_digest.values() if primary.digest in data_by_digest]
        errors = pool.map(lambda primary: check_still_integrity(packs, primary), stored)
        corrupt_digests = {primary.digest for primary, error in zip(stored, errors, strict=True) if error}
        stills_by_period: dict[str, list[Still]] = defaultdict(list)
        results = [_merge_capture(registry, still, policy) for still in batch]
        for digest in [*corrupt_digests, *(data_by_digest.keys() - {primary.digest for primary in stored})]:
            primary = registry.primary_by_digest[digest]
            stills_by_period[get_period(primary.time_us)].append(primary)

        def pack_period(period: str) -> list[StillLocation]:
            stills = sorted(stills_by_period[period], key=lambda still: (still.time_us or 0, still.source))
            images = [(still.original, data_by_digest[still.digest]) for still in stills]
            return packs.append_images(period, images, open_packs)

        name_by_digest = {
            location.digest: str(location)
            for locations in pool.map(pack_period, stills_by_period)
            for location in locations
        }
        results = [(replace(row, name=name_by_digest.get(row.digest, row.name)), outcome) for row, outcome in results]
        db.save_all([row for row, outcome in results if outcome == "added"])
        for row in (row for row, outcome in results if outcome == "updated"):
            db.update(Still, row.key, **get_origin(row))
        for digest in corrupt_digests:
            # Update the primary capture last, so that a rerun after a crash detects the corruption again.
            for capture in reversed([*iter_captures(db, digest)]):
                db.update(Still, capture.key, name=name_by_digest[digest])
    return [
        (row, "mended" if row.digest in corrupt_digests and row_outcome != "added" else row_outcome)
        for row, row_outcome in results
    ]


def _merge_capture(registry: CaptureRegistry, new: Still, policy: OverwritePolicy) -> tuple[Still, Outcome]:
    """Return the row to store for `new` and its outcome, merging it with an existing capture under `policy`."""
    if not (old := registry.find_existing(new)):
        return registry.register_capture(new), "added"
    if policy.by_revision and (get_revision(new) != get_revision(old) or _has_legacy_marks(old, new)):
        if get_revision(new) < get_revision(old):
            return old, "known"
        return replace(old, **get_origin(new)), "updated"
    row = old
    if new.camera not in (None, old.camera) and (old.camera is None or policy.camera):
        row = replace(row, camera=new.camera)
    # A file that is added again still has the time of its wrong clock.
    unchanged_times = (None, old.time_us) if new.retimed else (None, old.time_us, old.uncorrected_us)
    if new.time_us not in unchanged_times and (old.time_us is None or policy.time):
        row = replace(row, time_us=new.time_us, time_from=new.time_from, shift_us=new.shift_us)
    if row is old:
        return old, "known"
    return row if policy.by_revision else increment_revision(row), "updated"


def _has_legacy_marks(old: Still, new: Still) -> bool:
    """Return whether the rows have different marks without revisions, in which case `new` counts as the later."""
    return old.retimed != new.retimed and "-" not in old.retimed + new.retimed
