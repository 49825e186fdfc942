"""Finds the footage that a retention policy must keep, and rolls back a change to it that raced with a label.

A policy checks the labels, then changes a manifest, and stores in it a `Rollback`. Rows are deleted only after the
labels have been checked again. So a label that was stored while the footage was still visible always protects it.
"""

from copy import replace

import msgspec

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.camera_aliases import find_alias_labels
from seareel.catalog.labels.names import is_false_detection_name
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.records import RecordingManifest, RecordingRef, Rollback
from seareel.catalog.tracks.protection import list_detected_intervals
from seareel.catalog.tracks.reader import iter_overlapping_recordings, iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import DamageError
from seareel.core.intervals import Interval, merge_intervals, overlaps_any, subtract_intervals


def is_protective_label(label: Label) -> bool:
    """Return False for a label that only says that nothing is there, or that a detection is false."""
    return label.verdict != "nothing" and not is_false_detection_name(label.name)


def list_protected_intervals(catalog: Catalog, camera: str, interval: Interval) -> list[Interval]:
    """Return the sorted, disjoint protected intervals around `interval`. Raise `DamageError` for a corrupt row.

    They are the protective labels, the whole of each track during which there is one, and other origins' tracks.
    """
    track_intervals = [(track.start_us, track.end_us) for track in iter_tracks(catalog, camera, *interval, OWN_ORIGIN)]
    all_intervals = [interval, *track_intervals]
    bounds = min(start for start, _ in all_intervals), max(end for _, end in all_intervals)
    labels = [*iter_overlapping_labels(catalog.db, camera, *bounds), *find_alias_labels(catalog, camera, bounds)]
    labelled = list(merge_intervals(label.interval for label in labels if is_protective_label(label)))
    detected = (
        (recording.ref.start_us + start, recording.ref.start_us + end)
        for _, recording in iter_overlapping_recordings(catalog, camera, *interval)
        for start, end in list_detected_intervals(catalog, recording)
    )
    tracked = (track_interval for track_interval in track_intervals if overlaps_any(track_interval, labelled))
    return list(merge_intervals([*labelled, *tracked, *detected]))


def settle_rollback(catalog: Catalog, ref: RecordingRef) -> RecordingManifest:
    """Undo the recording's last change by a policy if its footage is now protected, or else confirm it.

    Return the resulting manifest. Any process may call this, also after the one that made the change has died.
    """

    def apply(manifest: RecordingManifest) -> RecordingManifest:
        rollback = manifest.rollback
        if not rollback or (
            manifest.pending and manifest.pending.version == rollback.version != rollback.previous.version
        ):
            return manifest
        settled = replace(manifest, rollback=msgspec.UNSET)
        if not (
            manifest.committed and manifest.committed.version == rollback.version and _is_protected(catalog, rollback)
        ):
            return settled
        deleted = tuple(subtract_intervals(manifest.deleted, rollback.intervals))
        return replace(settled, committed=rollback.previous, deleted=deleted, pending=None, has_stale_rows=True)

    return catalog.recordings.update_manifest(ref, apply)


def _is_protected(catalog: Catalog, rollback: Rollback) -> bool:
    bounds = rollback.intervals[0][0], rollback.intervals[-1][1]
    try:
        protected = list_protected_intervals(catalog, rollback.previous.ref.camera, bounds)
    except DamageError:
        return True
    return any(overlaps_any(interval, protected) for interval in rollback.intervals)
