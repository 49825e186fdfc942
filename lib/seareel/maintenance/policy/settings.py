"""Defines a retention policy's settings, parses them, and resolves each camera's from the stored ones."""

import os
import re
import shutil
from collections.abc import Mapping
from copy import replace
from decimal import Decimal
from typing import TypedDict

import msgspec

from seareel.catalog.catalog import Catalog
from seareel.catalog.retention_rows import PolicySettings, StoredPolicies
from seareel.core.errors import InputError
from seareel.core.files.filesystems import is_local_path
from seareel.core.files.paths import PathInput

_MAX_DAYS = 36_500
_MAX_BYTES = 10**18
_SIZE_PATTERN = re.compile(r"(\d{1,19}(?:\.\d{1,9})?) ?(?:([kmgtp])(i?)b?|(b)|(%))", re.IGNORECASE | re.ASCII)


class RetentionPolicy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What may be done to a camera's video, and when. Ages are days since capture, and None disables a setting."""

    move_to: str | None = msgspec.field(name="move_to", default=None)
    """The URL of the tier."""
    move_after_days: float | None = msgspec.field(name="move_after_days", default=None)
    min_free: int | None = msgspec.field(name="min_free", default=None)
    """Space is short while the archive's disk has fewer bytes free."""
    quota: int | None = msgspec.field(name="quota", default=None)
    """Space is short while the local video has more bytes."""
    reduce_empty: bool = msgspec.field(name="reduce_empty", default=False)
    """Whether to reduce the events that a person has marked as empty, when space is short."""
    reduce_after_days: float | None = msgspec.field(name="reduce_after_days", default=None)
    delete_unlabelled: bool = msgspec.field(name="delete_unlabelled", default=False)
    """Whether to delete the oldest unlabelled video, when space is still short."""
    delete_after_days: float | None = msgspec.field(name="delete_after_days", default=None)
    delete_if_tier_fails: bool = msgspec.field(name="delete_if_tier_fails", default=False)
    """Whether `delete_unlabelled` also applies while a tier is offline or full."""
    keep_days: float = msgspec.field(name="keep_days", default=1.0)
    """`delete_unlabelled` spares younger video."""

    @property
    def is_lossy(self) -> bool:
        ages = self.reduce_after_days, self.delete_after_days
        return self.reduce_empty or self.delete_unlabelled or ages != (None, None)


class PolicyChanges(TypedDict, total=False):
    """The arguments of `Retention.set_policy`. A size is a number of bytes, or text such as `500GB` or `10%`."""

    move_to: PathInput | None
    move_after_days: float | None
    min_free: int | str | None
    quota: int | str | None
    reduce_empty: bool
    reduce_after_days: float | None
    delete_unlabelled: bool
    delete_after_days: float | None
    delete_if_tier_fails: bool
    keep_days: float | None


def parse_changes(changes: Mapping[str, object], archive_location: str) -> PolicySettings:
    """Validate `changes`, and convert sizes to bytes. `move_to` is not yet resolved to a URL."""
    settings: PolicySettings = {}
    for name, value in changes.items():
        option = "--" + name.replace("_", "-")
        if name not in RetentionPolicy.__struct_fields__:
            raise InputError(f"{name}: a policy has no such setting; it has {', '.join(PolicyChanges.__annotations__)}")
        if isinstance(getattr(RetentionPolicy(), name), bool):
            if not isinstance(value, bool):
                raise InputError(f"{name} {value!r}: this is not a flag; give True or False")
            settings[name] = value
        elif value is None:
            settings[name] = 0.0 if name == "keep_days" else None
        elif name.endswith("_days"):
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MAX_DAYS:
                raise InputError(f"{option} {value}: this is not an age; give 0 to {_MAX_DAYS:,} days")
            settings[name] = float(value)
        elif name == "move_to":
            if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
                raise InputError(f"{option} {value!r}: this is not a location; give a directory, hdfs:// or s3://")
            settings[name] = os.fspath(value)
        else:
            settings[name] = _parse_size(option, value, archive_location)
    return settings


def _parse_size(option: str, value: object, archive_location: str) -> int:
    """Return the bytes of `value`. Text needs a unit, since a mistaken one could delete everything."""
    disk_bytes = _measure_disk_bytes(archive_location)
    match = _SIZE_PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
    if disk_bytes is None and (option == "--min-free" or (match and match[5])):
        raise InputError(f"{option} {value}: only a directory's disk can be measured; give --quota, in GB or TB")
    if isinstance(value, int) and not isinstance(value, bool):
        byte_count = value
    elif not match:
        raise InputError(f"{option} {value}: this is not a size with a unit; write it like 500GB, 1.5TB, 64GiB or 10%")
    elif match[5]:
        byte_count = round(Decimal(match[1]) * (disk_bytes or 0) / 100)
    else:
        exponent = "kmgtp".index(match[2].lower()) + 1 if match[2] else 0
        byte_count = round(Decimal(match[1]) * (1024 if match[3] else 1000) ** exponent)
    if not 0 < byte_count <= _MAX_BYTES:
        raise InputError(f"{option} {value}: this is out of range; give 1B to 1000PB, or `none` for no limit")
    if option == "--min-free" and byte_count >= (disk_bytes or 0):
        raise InputError(f"{option} {value}: the archive's disk has only {disk_bytes:,} bytes in all; give less")
    return byte_count


def _measure_disk_bytes(archive_location: str) -> int | None:
    return shutil.disk_usage(archive_location).total if is_local_path(archive_location) else None


def get_real_directory(catalog: Catalog) -> str:
    return os.path.realpath(catalog.location) if is_local_path(catalog.location) else ""


def describe_suspension(catalog: Catalog, policies: StoredPolicies) -> str:
    """Return why `policies` must not be applied, or "". A copy of the directory must not start deleting by itself."""
    if not (policies.archive or policies.cameras) or policies.directory == get_real_directory(catalog):
        return ""
    return (
        f"{catalog.location}: its retention policy was set for {policies.directory}, so it is suspended; "
        "run `seareel retention set` to adopt it here, or `seareel retention clear`"
    )


def resolve_policy(policies: StoredPolicies, camera: str | None) -> RetentionPolicy | None:
    """Return the policy of `camera`, or that of the archive for None. Return None if no setting applies."""
    settings = policies.archive | ({} if camera is None else policies.cameras.get(camera, {}))
    try:
        return msgspec.convert(settings, RetentionPolicy) if settings else None
    except msgspec.ValidationError as error:
        raise InputError(f"the retention policy was set by a newer Seareel ({error}); upgrade to apply it") from error


def with_camera_settings(policies: StoredPolicies, camera: str, settings: PolicySettings | None) -> StoredPolicies:
    """Return `policies` with `settings` as all of the camera's own."""
    cameras = policies.cameras | {camera: settings or {}}
    return replace(policies, cameras={name: cameras[name] for name in sorted(cameras) if cameras[name]})
