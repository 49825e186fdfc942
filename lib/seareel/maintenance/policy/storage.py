"""Measures the archive's storage, and forecasts when its disk will be full."""

import shutil
from dataclasses import dataclass

from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.retention_rows import read_policies
from seareel.catalog.rollups.builder import US_PER_HOUR
from seareel.catalog.rollups.reader import RollupReader, open_rollup_readers
from seareel.core.files.filesystems import is_local_path
from seareel.maintenance.policy.settings import describe_suspension

GROWTH_WINDOW_DAYS = 30


@dataclass(frozen=True)
class TierSize:
    """The number and total size of the archive's objects on one tier."""

    url: str
    objects: int
    bytes: int


@dataclass(frozen=True)
class StorageReport:
    """Where the video is, and how long the disk lasts. The disk's fields are None unless the archive is a directory."""

    local_bytes: int
    """The video and time-lapses that are not on a tier, which is what a quota limits."""
    tiers: tuple[TierSize, ...]
    disk_bytes: int | None
    free_bytes: int | None
    bytes_per_day: int
    """The mean size of the video that was captured per day in the last `GROWTH_WINDOW_DAYS`."""
    days_until_full: float | None
    """At that rate, if nothing is freed. None if nothing was captured in that time."""
    has_policy: bool
    """Whether a retention policy is set and not suspended."""


def measure_storage(catalog: Catalog, now_us: int) -> StorageReport:
    """Return the storage report, from the rollups. No tier is accessed."""
    sizes = [_measure_camera(reader, now_us) for reader in open_rollup_readers(catalog, None)]
    bytes_per_day = round(sum(rate for _, rate in sizes))
    disk = shutil.disk_usage(catalog.location) if is_local_path(catalog.location) else None
    policies = read_policies(catalog)
    return StorageReport(
        local_bytes=sum(local_bytes for local_bytes, _ in sizes),
        tiers=tuple(TierSize(usage.url, usage.objects, usage.bytes) for usage in catalog.tiers.list_usage()),
        disk_bytes=disk.total if disk else None,
        free_bytes=disk.free if disk else None,
        bytes_per_day=bytes_per_day,
        days_until_full=round(disk.free / bytes_per_day, 1) if disk and bytes_per_day else None,
        has_policy=bool(policies.archive or policies.cameras) and not describe_suspension(catalog, policies),
    )


def _measure_camera(reader: RollupReader, now_us: int) -> tuple[int, float]:
    """Return the camera's local bytes, and its bytes per day since its first video in the growth window."""
    months, first_day = reader.list_month_storage(), now_us // US_PER_DAY - GROWTH_WINDOW_DAYS
    recent_days = [
        sizes
        for (_, end_us), month in months
        if end_us > first_day * US_PER_DAY
        for day, sizes in month.days.items()
        if first_day <= day <= now_us // US_PER_DAY
    ]
    elapsed_us = max(US_PER_HOUR, now_us - min((sizes.first_us for sizes in recent_days), default=now_us))
    bytes_per_day = sum(sizes.stored_bytes for sizes in recent_days) * US_PER_DAY / elapsed_us
    return sum(month.stored_bytes - month.moved_bytes for _, month in months), bytes_per_day
