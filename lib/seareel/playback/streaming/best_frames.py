"""Finds the frame of an event that shows an animal best."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from cachetools import LRUCache, cached

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Segment
from seareel.catalog.secondary_streams import parse_reason_stream
from seareel.catalog.segments import StoredSegment
from seareel.catalog.tracks.reader import iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import DamageError
from seareel.core.image.trajectory import BoxSample
from seareel.core.intervals import Interval
from seareel.tracking.stored_footage import extract_stored_detections

# An event may last hours, so only its first tracks and segments compete. A short track may be a false one.
_MAX_COMPARED_TRACKS, _MAX_COMPARED_SEGMENTS, _CONVINCING_BOX_COUNT = 200, 200, 8
_CACHED_SEGMENT_COUNT = 10_000


@dataclass(frozen=True)
class BestFrame:
    """An animal's box, with its capture time, and the lineage of the recording that shows it."""

    sample: BoxSample
    recording: str


class BestFrameFinder:
    """Uses tracks, or in footage without them the search features, or else the detector. It is thread-safe."""

    def __init__(self) -> None:
        cache: LRUCache[str, BoxSample | None] = LRUCache(_CACHED_SEGMENT_COUNT)
        cache_by_segment = cached(cache, lambda _, segment: segment.key, condition=threading.Condition())
        self._detect_best_sample = cache_by_segment(_detect_best_sample)

    def find(self, catalog: Catalog, camera: str, event: Interval, recording: str | None) -> BestFrame | None:
        """Return the best frame in `event`, only of `recording` if that is given, or None if it has no animal."""
        tracked = (
            (score, frame)
            for score, frame in _iter_tracked_frames(catalog, camera, event)
            if not recording or frame.recording == recording
        )
        if best := max(tracked, key=lambda entry: entry[0], default=None):
            return best[1]
        segments = islice(catalog.iter_visible_segments(camera, *event), _MAX_COMPARED_SEGMENTS)
        dense = [
            segment for segment in segments if segment.row.dense and recording in (None, "", segment.recording.lineage)
        ]
        segment = max(dense, key=lambda segment: segment.row.score, default=None)
        # Features describe only the primary stream.
        if not segment or parse_reason_stream(segment.row.reason) is not None:
            return None
        stored = catalog.db.get(StoredSegment, segment.key, fields=["sightings"])
        if stored and stored.sightings is not None:
            sighting = max(stored.sightings, key=lambda sighting: sighting.score, default=None)
            sample = BoxSample(sighting.time_us, *sighting.box) if sighting else None
        else:
            sample = self._detect_best_sample(catalog, segment)
        if sample and segment.row.start_us <= sample.time_us < segment.row.end_us:
            return BestFrame(sample, segment.recording.lineage)
        return None


def _iter_tracked_frames(
    catalog: Catalog, camera: str, event: Interval
) -> Iterator[tuple[tuple[bool, float], BestFrame]]:
    """Yield (score, best frame) for each piece of a track whose best frame is in `event`."""
    for track in islice(iter_tracks(catalog, camera, *event, OWN_ORIGIN), _MAX_COMPARED_TRACKS):
        score = track.is_animal, track.length * min(len(track.boxes), _CONVINCING_BOX_COUNT)
        for piece in track.pieces:
            if event[0] <= piece.best_sample.time_us < event[1] and not piece.is_video_deleted:
                yield score, BestFrame(piece.best_sample, piece.recording.lineage)


def _detect_best_sample(catalog: Catalog, segment: Segment) -> BoxSample | None:
    with suppress(DamageError):
        detections = extract_stored_detections(catalog, segment)
        if best := max(detections, key=lambda detection: detection.quality, default=None):
            return best.sample.shift_time(segment.recording.ref.start_us)
    return None
