"""Leases that give concurrent reviewers different items. They are advisory: anyone may label anything.

archive     leases/QUEUE    `property:leases`, the unexpired leases of a queue, updated by compare-and-set
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.core.errors import InputError
from seareel.core.timestamps import US_PER_SECOND
from seareel.orm.stores import ReadOnlyError

LEASE_SECONDS = 90
MAX_ITEMS_PER_HOLDER = 1000
MAX_HOLDERS_PER_QUEUE = 100
_COLUMN = "property:leases"


class Lease(msgspec.Struct, frozen=True):
    """The items that one holder is working on."""

    holder: str = msgspec.field(name="holder")
    name: str = msgspec.field(name="name")
    items: tuple[str, ...] = msgspec.field(name="items")
    expires_us: int = msgspec.field(name="expires_us")


class LeaseQueue(msgspec.Struct, frozen=True):
    """The leases of one queue."""

    leases: tuple[Lease, ...] = msgspec.field(name="leases", default=())

    def list_other_leases(self, holder: str, now_us: int) -> list[Lease]:
        return [lease for lease in self.leases if lease.holder != holder and lease.expires_us > now_us]


@dataclass(frozen=True)
class Claim:
    """The result of `Leases.claim`."""

    granted: tuple[str, ...]
    taken: dict[str, str]
    """For each item of the queue that another holder has, that person's name, which may be empty."""


class Leases:
    """Grants the items of named queues, each to one holder at a time. Available as `Archive.labels.leases`."""

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        self._open_catalog = open_catalog

    def claim(self, queue: str, holder: str, name: str, candidates: Sequence[str], count: int | None = None) -> Claim:
        """Lease to `holder` the first `count` of `candidates` that nobody else has, and release its other items.

        A lease lasts `LEASE_SECONDS`, and claiming the same items renews it. `name` is shown to other holders.
        """
        if min(len(candidates), len(candidates) if count is None else count) > MAX_ITEMS_PER_HOLDER:
            raise InputError(f"{queue}: a lease has at most {MAX_ITEMS_PER_HOLDER:,} items; claim fewer")
        now_us = time.time_ns() // 1000

        def apply(current: LeaseQueue) -> LeaseQueue:
            others = current.list_other_leases(holder, now_us)
            taken = _map_items_to_names(others)
            granted = tuple(islice((item for item in dict.fromkeys(candidates) if item not in taken), count))
            if granted and len(others) >= MAX_HOLDERS_PER_QUEUE:
                raise InputError(f"{queue}: {MAX_HOLDERS_PER_QUEUE} people are reviewing it already; try again later")
            own = [Lease(holder, name, granted, now_us + LEASE_SECONDS * US_PER_SECOND)] if granted else []
            return LeaseQueue((*others, *own))

        store, key = self._open_catalog()._store, keys.build_lease_key(queue)
        try:
            updated = cells.update_record(store, "archive", key, _COLUMN, LeaseQueue(), apply, ignore_corruption=True)
        except ReadOnlyError:
            # Nobody can label either, so there is no work to divide.
            updated = apply(LeaseQueue())
        granted_items = next((lease.items for lease in updated.leases if lease.holder == holder), ())
        return Claim(granted_items, _map_items_to_names(updated.list_other_leases(holder, now_us)))

    def list_taken(self, queue: str, holder: str) -> dict[str, str]:
        """Return `Claim.taken` for `holder`, without writing anything."""
        store, key = self._open_catalog()._store, keys.build_lease_key(queue)
        current = cells.read_record(store, "archive", key, _COLUMN, LeaseQueue, ignore_corruption=True) or LeaseQueue()
        return _map_items_to_names(current.list_other_leases(holder, time.time_ns() // 1000))


def _map_items_to_names(leases: Iterable[Lease]) -> dict[str, str]:
    return {item: lease.name for lease in leases for item in lease.items}
