"""Verify stills, copy them to another archive, and repair or restore them from such a copy."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from seareel.catalog.catalog import Catalog
from seareel.catalog.stills.pack_copier import PackCopier, open_existing_packs
from seareel.catalog.stills.reader import check_still_integrity, get_still_location
from seareel.catalog.stills.rows import Still, get_revision
from seareel.catalog.stills.tombstones import apply_tombstones, correct_from_tombstones
from seareel.catalog.stills.writer import OverwritePolicy, iter_save_batches, save_stills
from seareel.core.errors import DamageError
from seareel.maintenance.findings import Finding


@dataclass
class StillCopyReport:
    """The counts and errors of copying or restoring stills."""

    copied: int = 0
    unchanged: int = 0
    bytes: int = 0
    problems: list[str] = field(default_factory=list)


def _iter_stills(catalog: Catalog, camera: str | None, on_corruption: Callable[[str], object]) -> Iterator[Still]:
    for row in catalog.db.scan_with_damage(Still):
        if isinstance(row, DamageError):
            on_corruption(f"{row}; add its file again, or use `verify --mend-from COPY`")
        elif camera in (None, row.camera):
            yield row


def verify_stills(catalog: Catalog, camera: str | None = None) -> Iterator[Finding]:
    """Read every still, and yield a finding for each error, or else one total if there are any stills."""
    still_count, all_valid, packs = 0, True, None
    unreadable: list[str] = []
    for still in _iter_stills(catalog, camera, unreadable.append):
        still_count += 1
        packs = packs or open_existing_packs(catalog)
        if error := check_still_integrity(packs, still):
            all_valid = False
            yield Finding(still.name, False, f"from {still.source}: {str(error).partition(': ')[2]}")
    yield from (Finding("stills", False, message) for message in unreadable)
    if still_count and all_valid and not unreadable:
        yield Finding("stills", True, f"{still_count:,} passed verification")


def repair_stills(target: Catalog, backup: Catalog, camera: str | None = None) -> Iterator[Finding]:
    """Repair each corrupt still of `target` that is valid in `backup`, and yield a finding for it."""
    if not next(target.db.scan_with_damage(Still), None) or not next(backup.db.scan_with_damage(Still), None):
        return
    copier = PackCopier(backup, target)
    corrupt_stills = (
        still
        for still in _iter_stills(target, camera, lambda _: None)
        if check_still_integrity(copier.target_packs, still)
    )
    # Listed first, since one copied pack repairs many stills.
    for batch in iter_save_batches([*corrupt_stills], lambda still: still.size):
        backup_stills = backup.db.get_all(Still, [still.digest for still in batch])
        data_by_digest, repaired = {}, []
        for still in batch:
            backup_still = backup_stills.get(still.digest)
            if backup_still and not check_still_integrity(copier.source_packs, backup_still):
                if backup_still.name != still.name or not copier.copy_pack_for(backup_still):
                    data_by_digest[still.digest] = copier.source_packs.read_image(get_still_location(backup_still))
                repaired.append(still)
        save_stills(target, copier.target_packs, repaired, data_by_digest, OverwritePolicy(camera=False, time=False))
        yield from (Finding(still.name, True, "repaired from the copy") for still in repaired)


def copy_stills(
    source: Catalog, target: Catalog, is_selected: Callable[[Still], bool] | None = None, *, overwrite: bool = False
) -> StillCopyReport:
    """Copy stills and corrections of their cameras and times. `overwrite` resolves a conflict in the source's favour.

    Packs are written before the rows that name them, so an interrupted copy is consistent. With `is_selected` the
    stills are repacked, since their packs hold others too.
    """
    report = StillCopyReport()
    stills = filter(is_selected, _iter_stills(source, None, report.problems.append))
    policy = OverwritePolicy(camera=overwrite, time=overwrite, by_revision=True)
    _transfer_stills(source, target, apply_tombstones(target, stills), policy, report, repack=bool(is_selected))
    report.copied += correct_from_tombstones(source, target)
    return report


def restore_stills(backup: Catalog, target: Catalog, is_selected: Callable[[Still], bool]) -> StillCopyReport:
    """Add the stills that `target` lacks. `is_selected` receives each with its corrected camera and time."""
    report = StillCopyReport()
    stills = filter(is_selected, apply_tombstones(target, _iter_stills(backup, None, report.problems.append)))
    _transfer_stills(backup, target, stills, OverwritePolicy(camera=False, time=False), report, repack=True)
    return report


def _transfer_stills(
    source: Catalog,
    target: Catalog,
    stills: Iterable[Still],
    policy: OverwritePolicy,
    report: StillCopyReport,
    *,
    repack: bool,
) -> None:
    copier = None
    for batch in iter_save_batches(stills, lambda still: still.size):
        copier = copier or PackCopier(source, target)
        target_stills = target.db.get_all(Still, [still.digest for still in batch], fields=())
        data_by_digest, readable_stills = {}, []
        for still in batch:
            try:
                if still.digest not in target_stills and (repack or not copier.copy_pack_for(still)):
                    data_by_digest[still.digest] = copier.source_packs.read_image(get_still_location(still))
                readable_stills.append(still)
            except DamageError as error:
                report.problems.append(str(error))
        saved = save_stills(target, copier.target_packs, readable_stills, data_by_digest, policy)
        for still, (row, outcome) in zip(readable_stills, saved, strict=True):
            if policy.by_revision and _has_conflict(still, row):
                report.problems.append(
                    f"{still.source}: its camera or time differs in the two archives, so the copy keeps its values; "
                    "make the same correction in both"
                )
            if has_new_embeddings := set(still.recognised) > set(row.recognised):
                target.db.update(Still, row.key, se=still.se, recognised=still.recognised)
            report.copied += has_new_embeddings or outcome != "known"
            report.unchanged += not has_new_embeddings and outcome == "known"
        report.bytes += copier.copied_bytes + sum(map(len, data_by_digest.values()))
        copier.copied_bytes = 0


def _has_conflict(incoming: Still, stored: Still) -> bool:
    differs = incoming.camera not in (None, stored.camera) or incoming.time_us not in (None, stored.time_us)
    return differs and get_revision(incoming) == get_revision(stored)
