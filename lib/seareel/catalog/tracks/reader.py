"""Lists tracks by time, and finds them by id. The cost depends on the range, not on the size of the archive."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, chain, islice

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, RecordingManifest
from seareel.catalog.tracks.joiner import TrackJoiner, iter_tracked_recordings
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.piece_reader import find_piece, read_pieces, select_entries
from seareel.catalog.tracks.records import OWN_ORIGIN, TrackSet
from seareel.catalog.tracks.table import BATCH_ROWS
from seareel.orm.rows import DamagedRowError

_BATCH_RECORDINGS = 32
_NEWEST_BATCH_ROWS = 8


def iter_overlapping_recordings(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None
) -> Iterator[tuple[RecordingManifest, Recording]]:
    """Yield the recordings that overlap the range in order of start, including those whose video is deleted."""
    earlier: dict[bytes, tuple[RecordingManifest, Recording]] = {}
    if start_us is not None:
        refs = {segment.recording.ref for segment in catalog.iter_visible_segments(camera, start_us, start_us + 1)}
        manifests = [*catalog.recordings.read_manifests(refs).values()]
        # Deleted footage has no segment to be found by.
        preceding = iter_tracked_recordings(catalog, camera, None, start_us, reverse=True)
        for manifest in (*manifests, *(manifest for manifest, _ in islice(preceding, 1))):
            ref, recording = manifest.ref, manifest.committed
            if recording and not ref.is_supplement and ref.start_us < start_us < ref.start_us + recording.duration_us:
                earlier[ref.key] = manifest, recording
    return chain((earlier[key] for key in sorted(earlier)), iter_tracked_recordings(catalog, camera, start_us, end_us))


def iter_recording_sets(
    catalog: Catalog,
    camera: str | None,
    start_us: int | None,
    end_us: int | None,
    on_corruption: Callable[[DamagedRowError], object] | None = None,
) -> Iterator[tuple[RecordingManifest, Recording, dict[str, TrackSet]]]:
    """Yield each recording that overlaps the range with its sets by origin, ordered by camera and then by start."""
    for camera_row in catalog.cameras.select_cameras(camera):
        recordings = iter_overlapping_recordings(catalog, camera_row.name, start_us, end_us)
        for batch in batched(recordings, _BATCH_RECORDINGS, strict=False):
            sets_by_lineage = catalog.tracks.read_sets((recording.lineage for _, recording in batch), on_corruption)
            yield from ((manifest, recording, sets_by_lineage[recording.lineage]) for manifest, recording in batch)


def iter_recordings_to_track(
    catalog: Catalog, camera: str | None, start_us: int | None, end_us: int | None, *, recompute: bool = False
) -> Iterator[Recording]:
    """Yield the recordings in the range that have no valid set of own tracks, or with `recompute` all of them."""
    recording_sets = iter_recording_sets(catalog, camera, start_us, end_us, lambda _: None)
    return (recording for _, recording, sets in recording_sets if recompute or OWN_ORIGIN not in sets)


def iter_tracks(
    catalog: Catalog, camera: str | None, start_us: int | None, end_us: int | None, origin: str
) -> Iterator[ObjectTrack]:
    """Yield, whole and once, each track of `origin` that has a piece in the range, by camera, recording and time."""
    joiner = TrackJoiner(catalog, origin)
    joined_piece_ids: set[str] = set()
    for manifest, recording, sets_by_origin in iter_recording_sets(catalog, camera, start_us, end_us):
        if not (track_set := sets_by_origin.get(origin)):
            continue
        selected_entries = select_entries(track_set, *_to_media_range(recording, start_us, end_us))
        for entries in batched(selected_entries, BATCH_ROWS, strict=False):
            for piece in read_pieces(catalog, manifest, track_set, entries):
                if piece.id not in joined_piece_ids:
                    yield (track := joiner.build_track(piece))
                    joined_piece_ids.update(joined.id for joined in track.pieces)
                joined_piece_ids.remove(piece.id)


def iter_newest_tracks(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None
) -> Iterator[ObjectTrack]:
    """Yield the own tracks that start in the range, in the reverse order of `iter_tracks`."""
    joiner = TrackJoiner(catalog, OWN_ORIGIN)
    recordings = iter_tracked_recordings(catalog, camera, start_us, end_us, reverse=True)
    earlier = () if start_us is None else reversed([*iter_overlapping_recordings(catalog, camera, start_us, start_us)])
    for manifest, recording in chain(recordings, earlier):
        if track_set := catalog.tracks.read_set(recording.lineage, OWN_ORIGIN):
            from_us, to_us = _to_media_range(recording, start_us, end_us)
            entries = (entry for entry in reversed(track_set.entries) if from_us <= entry.first_us < to_us)
            for batch in batched(entries, _NEWEST_BATCH_ROWS, strict=False):
                for piece in read_pieces(catalog, manifest, track_set, batch):
                    if (track := joiner.build_track(piece)).id == piece.id:
                        yield track


def _to_media_range(recording: Recording, start_us: int | None, end_us: int | None) -> tuple[float, float]:
    from_us = -math.inf if start_us is None else start_us - recording.ref.start_us
    return from_us, min(recording.duration_us, math.inf if end_us is None else end_us - recording.ref.start_us)


def find_track(catalog: Catalog, piece_id: str) -> ObjectTrack | None:
    """Return the track that has the piece `piece_id`, or None."""
    piece = find_piece(catalog, piece_id)
    return TrackJoiner(catalog, piece.record.origin).build_track(piece) if piece else None


def find_tracks(catalog: Catalog, piece_ids: Iterable[str]) -> list[ObjectTrack]:
    """Return the tracks of those `piece_ids` that exist."""
    return [track for piece_id in piece_ids if (track := find_track(catalog, piece_id))]
