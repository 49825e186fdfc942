"""The list of an archive's tiers."""

import os
import re
from contextlib import suppress
from pathlib import Path

from seareel.catalog import cells, keys
from seareel.catalog.tiers.claims import Claims
from seareel.catalog.tiers.object_table import ObjectTable
from seareel.catalog.tiers.records import TierList
from seareel.core.errors import DamageError, InputError, TierOfflineError
from seareel.orm.stores import Store
lazy from seareel.catalog.tiers.directory import TierDirectory, get_display_url
lazy from seareel.core.files.filesystems import to_absolute_url

_TIER_LIST_COLUMN = "property:tiers"
_REMOTE_URL_PATTERN = re.compile(r"s3://[^/]+(/.*)?|hdfs://[^/]*/.+")


class TierRegistry:
    """Registers tiers, and opens their directories."""

    def __init__(self, store: Store, archive_location: str, objects: ObjectTable, claims: Claims) -> None:
        self._store, self._archive_location, self._objects, self._claims = store, archive_location, objects, claims
        self._directories: dict[tuple[str, str], TierDirectory] = {}

    def read_urls(self) -> dict[str, str]:
        """Return the URL of each tier by its id. A corrupt list reads as empty, until its tiers are named again."""
        tier_list = cells.read_record(
            self._store, "archive", keys.TIERS_ROW_KEY, _TIER_LIST_COLUMN, TierList, ignore_corruption=True
        )
        return tier_list.urls if tier_list else {}

    def get_directory(self, tier_id: str) -> TierDirectory:
        if not (url := self.read_urls().get(tier_id)):
            remedy = "name its location with `seareel retention set --move-to`"
            raise DamageError(f"tier {tier_id}: its location is missing from the archive; {remedy}")
        return self._open_directory(url, tier_id)

    def _open_directory(self, url: str, tier_id: str) -> TierDirectory:
        return self._directories.setdefault((url, tier_id), TierDirectory(url, tier_id))

    def register_tier(self, location: str | os.PathLike[str]) -> TierDirectory:
        """Return the tier at `location`, which is online. It may be new, or a known one that has a new URL."""
        url, urls = _normalize_url(os.fspath(location), self._archive_location), self.read_urls()
        if tier_id := min((tier_id for tier_id in urls if urls[tier_id] == url), default=None):
            directory = self._open_directory(url, tier_id)
            directory.check_online()
            return directory
        # The id is not random, so that a rerun or a concurrent run creates the same tier.
        new_id = keys.compute_short_hash(f"{self._claims.resolve_instance().id} {len(urls)} {url}".encode())
        directories = self._find_relocated_tiers(TierDirectory(url, new_id))
        if not directories:
            directories = [self._open_directory(url, new_id)]
            directories[0].create_marker()
        new_urls = {directory.tier_id: url for directory in directories}
        cells.update_record(
            self._store,
            "archive",
            keys.TIERS_ROW_KEY,
            _TIER_LIST_COLUMN,
            TierList(),
            lambda tier_list: TierList(tier_list.urls | new_urls),
            ignore_corruption=True,
        )
        return directories[0]

    def _find_relocated_tiers(self, candidate: TierDirectory) -> list[TierDirectory]:
        """Return this archive's tiers that are at the URL of `candidate`. Raise `InputError` if one is incomplete."""
        known_ids = self.read_urls().keys() | self._objects.compute_totals().keys()
        found_ids = sorted(known_ids.intersection(candidate.list_sibling_ids())) if known_ids else []
        directories = [self._open_directory(candidate.url, tier_id) for tier_id in found_ids]
        for directory in directories:
            # A former location that is offline or unknown cannot be compared, and is of no use.
            with suppress(DamageError, TierOfflineError):
                former_sizes = self.get_directory(directory.tier_id).list_objects()
                if missing := former_sizes.items() - directory.list_objects().items():
                    cause = f"this copy of a tier lacks all or part of {directory.get_object_url(min(missing)[0])}"
                    raise InputError(f"{get_display_url(directory.url)}: {cause}; finish copying it, then run again")
            directory.check_online()
        return directories


def _normalize_url(location: str, archive_location: str) -> str:
    """Return the absolute URL of a tier. Raise `InputError` if `location` cannot be one."""
    scheme, separator, remainder = location.strip().partition("://")
    if separator and scheme.lower() != "file":
        if "@" in remainder or "?" in remainder:
            # The message omits the URL, which may hold a secret.
            raise InputError(
                "a tier's URL is stored in the archive, so it cannot contain `@` or `?`; "
                "give credentials in the environment, such as AWS_PROFILE"
            )
        url = to_absolute_url(f"{scheme.lower()}://{remainder}")
        if not _REMOTE_URL_PATTERN.fullmatch(url):
            raise InputError(f"{location}: a tier is a directory, hdfs://HOST:PORT/PATH or s3://BUCKET/PREFIX")
        return url
    if not location.strip() or not location.isprintable() or re.match(r"(s3|hdfs):", location, re.IGNORECASE):
        raise InputError(f"{location!r}: a tier is a directory, hdfs://HOST:PORT/PATH or s3://BUCKET/PREFIX")
    url = to_absolute_url(remainder if separator else location)
    path = Path(url.removeprefix("file://"))
    if "://" not in archive_location and path.resolve().is_relative_to(Path(archive_location).resolve()):
        raise InputError(f"{location}: a tier cannot be inside its archive; name a directory on another disk")
    if path.exists() and not path.is_dir():
        raise InputError(f"{location}: this is a file; name a directory as the tier")
    return url
