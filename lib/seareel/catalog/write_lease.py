"""A write lease, which a writer acquires by compare-and-set on one cell.

Stills, sensor imports and track edits each have one, in a row of its own. That of stills prevents two writers from
packing one image twice. The safety of the packs does not depend on it: a writer takes the open packs with the lease and
returns them on release, so no other writer appends to the packs of one that died or stalled.
"""

import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from seareel.catalog import cells
from seareel.catalog.keys import STILLS_ROW_KEY
from seareel.core.child_process import is_process_dead
from seareel.orm.stores import Store

_LEASE_COLUMN = "property:turn"
# Many times what a batch takes.
_LEASE_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.03

OpenPacks = dict[str, tuple[str, int]]
"""Maps each period to the name and size of a pack that is not yet full."""


class WriteLease(msgspec.Struct, frozen=True):
    """The stored state of the lease. `open_packs` is empty while a writer holds it."""

    id: str = msgspec.field(name="id", default="")
    holder: tuple[str, int] | None = msgspec.field(name="holder", default=None)
    """The host name and process id of the writer, or None if the lease is free."""
    open_packs: OpenPacks = msgspec.field(name="open_packs", default_factory=dict)


@contextmanager
def acquire_write_lease(store: Store, row_key: bytes = STILLS_ROW_KEY) -> Iterator[OpenPacks]:
    """Hold the lease in `row_key`, and yield the open packs. On release, every row written under it is durable."""
    own_lease = WriteLease(secrets.token_hex(8), (socket.gethostname(), os.getpid()))
    last_observed, observed_at = None, 0.0
    while True:
        current = (
            cells.read_record(store, "archive", row_key, _LEASE_COLUMN, WriteLease, ignore_corruption=True)
            or WriteLease()
        )
        if current != last_observed:
            last_observed, observed_at = current, time.monotonic()
        if (
            current.holder
            and not is_process_dead(*current.holder)
            and time.monotonic() - observed_at < _LEASE_TIMEOUT_SECONDS
        ):
            time.sleep(_POLL_SECONDS)
        elif _compare_and_set_lease(store, row_key, current, own_lease):
            break
    open_packs = dict(current.open_packs)
    try:
        yield open_packs
    finally:
        _compare_and_set_lease(store, row_key, own_lease, WriteLease(own_lease.id, None, open_packs))


def _compare_and_set_lease(store: Store, row_key: bytes, old: WriteLease, new: WriteLease) -> bool:
    return (
        cells.update_record(
            store,
            "archive",
            row_key,
            _LEASE_COLUMN,
            WriteLease(),
            lambda current: new if current == old else current,
            ignore_corruption=True,
        )
        == new
    )
