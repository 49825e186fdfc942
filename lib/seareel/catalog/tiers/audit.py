"""Compares the objects that an archive lists with the files on its tiers. It deletes nothing."""

from collections import defaultdict
from collections.abc import Iterator

from seareel.catalog.tiers.claims import find_claimant
from seareel.catalog.tiers.directory import TierDirectory, get_display_url
from seareel.catalog.tiers.storage import TierStorage
from seareel.core.errors import TierOfflineError

type AuditEntry = tuple[str, bool, str]
"""A subject, whether it is in order, and a message."""


def audit_tier(storage: TierStorage, directory: TierDirectory) -> Iterator[AuditEntry]:
    """Yield an entry for an offline tier, and for the objects on it that this archive does not need.

    A missing or corrupt object is found by reading the segments that refer to it.
    """
    subject = get_display_url(directory.url)
    try:
        sizes = directory.list_objects()
    except TierOfflineError as error:
        is_needed = any(
            item.is_committed and item.tier_id == directory.tier_id for item in storage.objects.iter_objects()
        )
        yield subject, not is_needed, str(error).removeprefix(f"{subject}: ")
        return
    # After the listing, since an object's record is written before its file.
    records = storage.objects.read_objects(sizes)
    try:
        other_claims = storage.claims.exchange_claims(directory)
    except TierOfflineError as error:
        yield subject, True, f"other copies of this archive may not know of this one: {str(error).partition(': ')[2]}"
        return
    names_by_claimant = defaultdict[str | None, list[str]](list)
    for name in sizes:
        claimant = find_claimant(other_claims, name)
        if name not in records or (claimant and records[name].state == "deleting"):
            names_by_claimant[claimant].append(name)
    for claimant, names in names_by_claimant.items():
        amount = f"{len(names):,} of its objects ({sum(sizes[name] for name in names):,} bytes)"
        if claimant:
            remedy = f"if that no longer exists, remove {directory.get_claim_url(claimant)}"
            yield subject, True, f"it keeps {amount} for the archive at {other_claims[claimant].archive}; {remedy}"
        else:
            yield subject, True, f"this archive does not list {amount}, such as {directory.get_object_url(names[0])}"
