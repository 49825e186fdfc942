"""Random tokens that are replaced whenever tracks or predictions change, so that cached totals can be validated.

archive     track-changes/              changes to tracks of unspecified recordings
            track-changes/CAMERA/DAY    a scan gives the days of a camera whose tracks have been replaced

A token is replaced both before and after a change, so totals that were computed during the change are discarded too.
"""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from seareel.catalog import keys
from seareel.catalog.dirty_markers import US_PER_DAY, parse_key_time_us
from seareel.catalog.records import JOIN_TOLERANCE_US, Recording
from seareel.orm.stores import Store

_PREFIX = b"track-changes/"
_COLUMN = "property:token"


@contextmanager
def record_track_change(store: Store, recordings: Iterable[Recording] | None = None) -> Iterator[None]:
    """Invalidate the cached totals of `recordings`, or of the whole archive for None, around a change."""
    row_keys = {_PREFIX} if recordings is None else {key for recording in recordings for key in _list_keys(recording)}

    def replace_tokens() -> None:
        if row_keys:
            store.put_all("archive", {key: {_COLUMN: secrets.token_bytes(8)} for key in row_keys})

    replace_tokens()
    try:
        yield
    finally:
        replace_tokens()


def read_change_tokens(store: Store, camera: str, days: range) -> tuple[bytes, dict[int, bytes]]:
    """Return the archive's token, and that of each of `days` which has had tracks. Days count from the epoch."""
    start_key, stop_key = keys.build_key_range(camera, days.start * US_PER_DAY, days.stop * US_PER_DAY)
    return store.get("archive", _PREFIX, [_COLUMN]).get(_COLUMN, b""), {
        parse_key_time_us(key.removeprefix(_PREFIX)) // US_PER_DAY: row[_COLUMN]
        for key, row in store.scan("archive", _PREFIX + start_key, _PREFIX + stop_key, [_COLUMN])
    }


def _list_keys(recording: Recording) -> list[bytes]:
    """Return the keys of the days of `recording`, and of an adjacent day whose tracks may join its tracks."""
    camera, start_us = recording.ref.camera, recording.ref.start_us
    first_day = (start_us - JOIN_TOLERANCE_US) // US_PER_DAY
    last_day = (start_us + recording.duration_us + JOIN_TOLERANCE_US) // US_PER_DAY
    return [_PREFIX + keys.build_key_range(camera, day * US_PER_DAY, None)[0] for day in range(first_day, last_day + 1)]
