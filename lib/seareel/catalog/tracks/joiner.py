"""Joins pieces across consecutive recordings. Links are derived on reading, so files may arrive in any order."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

lazy import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import JOIN_TOLERANCE_US, Recording, RecordingManifest, RecordingRef
from seareel.catalog.tracks.object_track import ObjectTrack, TrackPiece
from seareel.catalog.tracks.piece_reader import find_linked_piece, read_pieces, select_entries
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.image.association import MAX_REST_US, compute_motion_costs, compute_overlap_costs, solve_assignment
from seareel.core.timestamps import US_PER_SECOND

_CACHED_BOUNDARIES = 64
# The preceding recording is sought among this many, since a camera's recordings may overlap.
_MAX_PRECEDING_CANDIDATES = 4
# A triggered camera starts each file with buffered seconds, which may repeat this much of the previous file.
_MAX_OVERLAP_US = 20 * US_PER_SECOND
_REACH_US = _MAX_OVERLAP_US + MAX_REST_US


class TrackJoiner:
    """Builds the whole tracks of one origin. Use one per listing, since it caches what it has read."""

    def __init__(self, catalog: Catalog, origin: str) -> None:
        self._catalog, self._origin = catalog, origin
        self._get_links = lru_cache(_CACHED_BOUNDARIES)(self._link_to_next_recording)
        self._get_previous_ref = lru_cache(_CACHED_BOUNDARIES)(self._find_previous_ref)

    def build_track(self, piece: TrackPiece) -> ObjectTrack:
        """Return the track that `piece` belongs to."""
        pieces = [piece]
        while earlier := self._find_earlier_piece(pieces[0]):
            pieces.insert(0, earlier)
        while later := self._find_later_piece(pieces[-1]):
            pieces.append(later)
        return ObjectTrack.from_pieces(tuple(pieces))

    def _find_earlier_piece(self, piece: TrackPiece) -> TrackPiece | None:
        if piece.previous_id is not None:
            return find_linked_piece(self._catalog, piece, is_later=False)
        if piece.record.boxes[0].time_us < _REACH_US and (ref := self._get_previous_ref(piece.recording.ref)):
            return next((tail for tail, head in self._get_links(ref) if head.id == piece.id), None)
        return None

    def _find_later_piece(self, piece: TrackPiece) -> TrackPiece | None:
        if piece.next_id is not None:
            return find_linked_piece(self._catalog, piece, is_later=True)
        if piece.record.boxes[-1].time_us < piece.recording.duration_us - _REACH_US:
            return None
        return next((head for tail, head in self._get_links(piece.recording.ref) if tail.id == piece.id), None)

    def _find_previous_ref(self, ref: RecordingRef) -> RecordingRef | None:
        candidates = iter_tracked_recordings(self._catalog, ref.camera, None, ref.start_us, reverse=True)
        overlaps = (
            (recording.ref.start_us + recording.duration_us - ref.start_us, recording.ref)
            for _, recording in islice(candidates, _MAX_PRECEDING_CANDIDATES)
        )
        adjacent = (overlap for overlap in overlaps if -JOIN_TOLERANCE_US <= overlap[0] <= _MAX_OVERLAP_US)
        return min(adjacent, key=lambda overlap: abs(overlap[0]), default=(0, None))[1]

    def _link_to_next_recording(self, ref: RecordingRef) -> list[tuple[TrackPiece, TrackPiece]]:
        """Return (piece of `ref`, piece of the recording that follows it) for each object that crosses the boundary."""
        manifest = self._catalog.recordings.read_manifest(ref)
        if not (recording := manifest.committed) or not (next_manifest := self._find_next_manifest(recording)):
            return []
        overlap_us = ref.start_us + recording.duration_us - next_manifest.ref.start_us
        # File names give a start only to the second, so a recording that nearly adjoins this one is taken to.
        overlap_us = overlap_us if overlap_us > JOIN_TOLERANCE_US else 0
        shift_us = recording.duration_us - overlap_us
        tails = self._read_linkable_pieces(manifest, shift_us - MAX_REST_US, recording.duration_us)
        heads = self._read_linkable_pieces(next_manifest, 0, overlap_us + MAX_REST_US) if tails else []
        # A person's edit has decided the links of the others.
        tails = [tail for tail in tails if tail.next_id is None]
        heads = [head for head in heads if head.previous_id is None]
        if not (tails and heads):
            return []
        tail_boxes = [tail.record.boxes for tail in tails]
        first_samples = [head.record.boxes[0].shift_time(shift_us) for head in heads]
        costs = compute_motion_costs(tail_boxes, first_samples, tails[0].record.aspect)
        if overlap_us:
            costs = np.minimum(
                costs, compute_overlap_costs(tail_boxes, [head.record.boxes for head in heads], shift_us)
            )
        costs += [[tail.record.class_name != head.record.class_name for head in heads] for tail in tails]
        return [(tails[row], heads[column]) for row, column in solve_assignment(costs).items()]

    def _find_next_manifest(self, recording: Recording) -> RecordingManifest | None:
        ref, end_us = recording.ref, recording.ref.start_us + recording.duration_us
        start_range = max(end_us - _MAX_OVERLAP_US, ref.start_us + 1), end_us + JOIN_TOLERANCE_US + 1
        manifests = (manifest for manifest, _ in iter_tracked_recordings(self._catalog, ref.camera, *start_range))
        following = (manifest for manifest in manifests if self._get_previous_ref(manifest.ref) == ref)
        return min(following, key=lambda manifest: abs(manifest.ref.start_us - end_us), default=None)

    def _read_linkable_pieces(self, manifest: RecordingManifest, start_us: int, end_us: int) -> list[TrackPiece]:
        """Return the pieces in the media time range. Another detector's single boxes are detections, not tracks."""
        assert manifest.committed
        if not (track_set := self._catalog.tracks.read_set(manifest.committed.lineage, self._origin)):
            return []
        pieces = read_pieces(self._catalog, manifest, track_set, select_entries(track_set, start_us, end_us))
        return [piece for piece in pieces if self._origin == OWN_ORIGIN or len(piece.record.boxes) > 1]


def iter_tracked_recordings(
    catalog: Catalog, camera: str, start_us: int | None, end_us: int | None, *, reverse: bool = False
) -> Iterator[tuple[RecordingManifest, Recording]]:
    """Yield the committed recordings that start in the range, except supplements, which repeat another's footage."""
    for manifest in catalog.recordings.iter_manifests(camera, start_us, end_us, reverse=reverse):
        if manifest.committed and not manifest.ref.is_supplement:
            yield manifest, manifest.committed
