"""The rows of the retention policy. `copy` and `restore` never transfer them.

archive     retention           the policies, and the lease of the process that applies them
            retention/CAMERA    for each kind of search, the months in which it found nothing to do
"""

import hashlib
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Self

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.dirty_markers import IntentLog
from seareel.catalog.labels.rows import Label
from seareel.core.child_process import is_process_dead
from seareel.core.errors import DamageError, StoreError
from seareel.core.timestamps import US_PER_SECOND

_ROW_KEY = b"retention"
_POLICY_COLUMN, _LEASE_COLUMN = "property:policy", "property:lease"
_LEASE_US = 600 * US_PER_SECOND
_active_lease_ids: set[str] = set()

type PolicySettings = dict[str, str | int | float | bool | None]
"""The fields of a `RetentionPolicy` that have been set."""


class StoredPolicies(msgspec.Struct, frozen=True):
    """The archive's settings, and those that override them for a camera."""

    directory: str = msgspec.field(name="directory", default="")
    """The real path of the archive when they were last set, or empty if it is not a directory."""
    archive: PolicySettings = msgspec.field(name="archive", default_factory=dict)
    cameras: dict[str, PolicySettings] = msgspec.field(name="cameras", default_factory=dict)


def read_policies(catalog: Catalog) -> StoredPolicies:
    try:
        return (
            cells.read_record(catalog._store, "archive", _ROW_KEY, _POLICY_COLUMN, StoredPolicies) or StoredPolicies()
        )
    except DamageError as error:
        raise DamageError(
            f"{catalog.location}: its retention policy is corrupt; run `seareel retention clear`, and set it again"
        ) from error


def update_policies(catalog: Catalog, apply: Callable[[StoredPolicies], StoredPolicies]) -> StoredPolicies:
    """Replace the policies atomically. The write may use the disk's reserve."""
    with catalog.allow_reserve_space(tuple):
        return cells.update_record(catalog._store, "archive", _ROW_KEY, _POLICY_COLUMN, StoredPolicies(), apply)


def delete_policies(catalog: Catalog) -> None:
    with catalog.allow_reserve_space(tuple):
        catalog._store.delete("archive", _ROW_KEY, [_POLICY_COLUMN])


class LeaseRecord(msgspec.Struct, frozen=True):
    """The stored state of a `RetentionLease`. An empty `id` means that the last run finished."""

    id: str = msgspec.field(name="id", default="")
    holder: tuple[str, int] = msgspec.field(name="holder", default=("", 0))
    """The host name and process id."""
    expires_us: int = msgspec.field(name="expires_us", default=0)

    def is_held(self, now_us: int) -> bool:
        # A restarted container has the host name and the process id of its dead predecessor.
        if self.holder == (socket.gethostname(), os.getpid()):
            return self.id in _active_lease_ids
        return now_us < self.expires_us and not is_process_dead(*self.holder)


def has_unfinished_run(catalog: Catalog) -> bool:
    """Return whether a run is active, or was interrupted and has not been cleaned up after."""
    record = cells.read_record(catalog._store, "archive", _ROW_KEY, _LEASE_COLUMN, LeaseRecord, ignore_corruption=True)
    return bool(record and record.id)


class RetentionLease:
    """Keeps two runs from each freeing the space that is missing. No footage's integrity depends on it.

    Call `acquire` inside a `with` block of this object.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._id = secrets.token_hex(8)
        self._renewed_us: int | None = None
        self.follows_interrupted_run = False

    def __enter__(self) -> Self:
        _active_lease_ids.add(self._id)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Release the lease if it is held. After an error, the next run cleans up after this one."""
        _active_lease_ids.discard(self._id)
        released = LeaseRecord(self._id) if error_type else LeaseRecord()
        # A lease that cannot be released expires.
        with suppress(StoreError):
            self._update_record(lambda record: released if record.id == self._id else record)

    def acquire(self) -> bool:
        """Take or renew the lease. Return False if another live process holds it, or has held it since this one did."""
        now_us = time.time_ns() // 1000
        if self._renewed_us is not None and 0 <= now_us - self._renewed_us < _LEASE_US // 10:
            return True

        def apply(record: LeaseRecord) -> LeaseRecord:
            if record.id != self._id:
                if self._renewed_us is not None or record.is_held(now_us):
                    return record
                self.follows_interrupted_run = bool(record.id)
            return LeaseRecord(self._id, (socket.gethostname(), os.getpid()), now_us + _LEASE_US)

        if is_held := self._update_record(apply).id == self._id:
            self._renewed_us = now_us
        return is_held

    def _update_record(self, apply: Callable[[LeaseRecord], LeaseRecord]) -> LeaseRecord:
        with self._catalog.allow_reserve_space(tuple):
            return cells.update_record(
                self._catalog._store, "archive", _ROW_KEY, _LEASE_COLUMN, LeaseRecord(), apply, ignore_corruption=True
            )


class SettledMonth(msgspec.Struct, frozen=True, array_like=True):
    """Hashes of the inputs with which a search last found nothing in a month."""

    start_us: int
    camera_fingerprint: str
    """It covers all of the camera's labels and tracks, and is cheap to compute for every month."""
    month_fingerprint: str
    """It covers only those near the month."""


def read_settled_months(catalog: Catalog, camera: str, search_name: str) -> dict[int, SettledMonth]:
    key, column = _build_camera_key(camera), f"property:{search_name}"
    months = cells.read_record(catalog._store, "archive", key, column, list[SettledMonth], ignore_corruption=True)
    return {month.start_us: month for month in months or ()}


def write_settled_months(catalog: Catalog, camera: str, search_name: str, months: Iterable[SettledMonth]) -> None:
    cell = cells.encode_record(list(months))
    catalog._store.put("archive", _build_camera_key(camera), {f"property:{search_name}": cell})


def hash_label_keys(catalog: Catalog, camera: str) -> bytes:
    """Return a digest that changes with any of the camera's labels, whose keys are hashes of their content."""
    digest, key_range = hashlib.sha256(), keys.build_prefix_range(keys.build_camera_key(camera) + b"/")
    for key, _ in catalog._store.scan(Label.__table__, *key_range, ["property:camera"]):
        digest.update(key)
    return digest.digest()


def mark_day_moved(catalog: Catalog, camera: str, day: int) -> None:
    """Make the rollups of `day` be recomputed. A move to a tier changes their sizes, and no row."""
    IntentLog(catalog._store).record_finished_change(camera, day)


def _build_camera_key(camera: str) -> bytes:
    return _ROW_KEY + b"/" + keys.build_camera_key(camera)
