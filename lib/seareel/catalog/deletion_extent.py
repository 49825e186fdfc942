"""Bounds the time in which a camera has deleted video, which has no segment row to be found by.

archive     deletions/CAMERA    widened before a manifest with deleted time is written, and never narrowed
"""

import msgspec

from seareel.catalog import cells, keys
from seareel.catalog.records import RecordingManifest
from seareel.core.intervals import Interval
from seareel.orm.stores import Store

_COLUMN = "property:extent"
# About 19 hours. Bounds are rounded outward to this, so that the row seldom changes.
_STEP_US = 1 << 36


class DeletionExtent(msgspec.Struct, frozen=True):
    """Bounds on the start, end and duration of a camera's recordings that have deleted time."""

    start_us: int = msgspec.field(name="start_us", default=0)
    end_us: int = msgspec.field(name="end_us", default=0)
    max_duration_us: int = msgspec.field(name="reach_us", default=0)

    def clip_starts(self, start_us: int | None, end_us: int | None) -> Interval:
        """Return the interval, which may be empty, in which those of the recordings start that overlap the range."""
        first_us = self.start_us if start_us is None else max(self.start_us, start_us - self.max_duration_us)
        return first_us, max(first_us, self.end_us if end_us is None else min(self.end_us, end_us))


def read_deletion_extent(store: Store, camera: str) -> DeletionExtent | None:
    """Return the camera's extent, or None if it has none. `reindex` rebuilds a corrupt one."""
    return cells.read_record(store, "archive", _build_key(camera), _COLUMN, DeletionExtent, ignore_corruption=True)


def widen_deletion_extent(store: Store, manifest: RecordingManifest) -> None:
    """Make the camera's extent contain the recording of `manifest`, if that has deleted time."""
    if not (manifest.committed and manifest.deleted):
        return
    ref, duration_us = manifest.ref, manifest.committed.duration_us
    start_us, end_us = ref.start_us // _STEP_US * _STEP_US, ((ref.start_us + duration_us) // _STEP_US + 1) * _STEP_US

    def apply(old: DeletionExtent) -> DeletionExtent:
        bounds_us = (start_us, end_us, old.start_us, old.end_us) if old.max_duration_us else (start_us, end_us)
        return DeletionExtent(min(bounds_us), max(bounds_us), max(old.max_duration_us, 1 << duration_us.bit_length()))

    cells.update_record(
        store, "archive", _build_key(ref.camera), _COLUMN, DeletionExtent(), apply, ignore_corruption=True
    )


def _build_key(camera: str) -> bytes:
    return b"deletions/" + keys.build_camera_key(camera)
