"""The public interface to tracks, `Archive.tracks`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

from seareel.catalog.catalog import Catalog
from seareel.catalog.tracks import editing, reader
from seareel.catalog.tracks.labelling import LabelChange, label_tracks
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import InputError
from seareel.core.files.atomic_write import write_image
from seareel.core.files.paths import PathInput
from seareel.core.timestamps import TimeInput, parse_time_range, parse_time_us
lazy from seareel.catalog.tracks.cropping import crop_sample


class Tracks:
    """Lists and reads the tracks of an archive."""

    def __init__(self, open_catalog: Callable[..., Catalog]) -> None:
        self._open_catalog = open_catalog

    def get(self, id: str) -> ObjectTrack:
        """Return the track with `id`, which may also be the id of a later piece of it."""
        if not (track := reader.find_track(self._open_catalog(), id)):
            raise InputError(f"{id[:80]}: no track has this id; `seareel tracks` prints them")
        return track

    def find(self, ids: Iterable[str]) -> Sequence[ObjectTrack]:
        """Return the tracks of those `ids` that still exist."""
        return reader.find_tracks(self._open_catalog(), ids)

    def read_crops(self, track: ObjectTrack) -> list[bytes]:
        """Return the track's JPEG crops, the best first. An imported track may have none."""
        table, best_piece = self._open_catalog().tracks, track.best_piece
        pieces = sorted(track.pieces, key=lambda piece: piece is not best_piece)
        return [crop for piece in pieces for crop in table.read_crops(piece.id, piece.record)]

    def render_crop(self, track: ObjectTrack) -> bytes | None:
        """Return the track's best JPEG crop, from its footage if none is stored, or None if that is not intact."""
        catalog, piece = self._open_catalog(), track.best_piece
        if crops := catalog.tracks.read_crops(piece.id, piece.record):
            return crops[0]
        record = piece.record
        return crop_sample(catalog, piece.recording.ref, record.boxes[record.best_index], record.aspect)

    def label(
        self,
        ids: Iterable[str] | str,
        *,
        name: str = "",
        taxon: str = "",
        note: str = "",
        author: str | None = None,
        by_model: bool = False,
    ) -> LabelChange:
        """Give tracks a name, replacing the one that `author` gave them before. If an id is unknown, nothing changes.

        The name "not an animal" rejects a track.
        """
        tracks = [self.get(track_id) for track_id in dict.fromkeys([ids] if isinstance(ids, str) else ids)]
        return label_tracks(
            self._open_catalog(), tracks, name=name, taxon=taxon, note=note, author=author or "", by_model=by_model
        )

    def split(self, id: str, time: datetime | str) -> tuple[ObjectTrack, ObjectTrack]:
        """Split a track that follows two animals in turn, and return its parts before `time` and from `time` on."""
        earlier_id, later_id = editing.split_track(self._open_catalog(), self.get(id), parse_time_us(time))
        return self.get(earlier_id), self.get(later_id)

    def merge(self, ids: Sequence[str]) -> ObjectTrack:
        """Merge tracks that follow one animal, one after another, and return the result."""
        if len(ids) > editing.MAX_MERGED_TRACKS:
            raise InputError(f"{len(ids):,} tracks: merge at most {editing.MAX_MERGED_TRACKS} at a time")
        return self.get(editing.merge_tracks(self._open_catalog(), [self.get(track_id) for track_id in ids]))

    def save_crop(self, id: str, path: PathInput) -> None:
        """Write the best crop of the track `id` to a JPEG file."""
        if Path(path).suffix.lower() not in (".jpg", ".jpeg"):
            raise InputError(f"{path}: a crop is a JPEG; name it .jpg")
        if not (crop := self.render_crop(self.get(id))):
            raise InputError(f"{id}: this track has no crop, and its footage is not intact; restore the footage")
        write_image(Path(path), crop)

    def list_newest_animals(
        self, camera: str, start: TimeInput = None, end: TimeInput = None, *, limit: int = 6
    ) -> Sequence[ObjectTrack]:
        """Return the latest tracks of animals that start in the range and have a crop, the latest first."""
        catalog = self._open_catalog()
        (camera_row,) = catalog.cameras.select_cameras(camera)
        tracks = reader.iter_newest_tracks(catalog, camera_row.name, *parse_time_range(start, end))
        animals = (track for track in tracks if track.is_animal and track.best_piece.record.crop_crcs)
        return [*islice(animals, limit)]

    def count_untracked(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> int:
        """Return the number of recordings in the range whose tracks `Archive.fill_tracks` has yet to compute."""
        recordings = reader.iter_recordings_to_track(self._open_catalog(), camera, *parse_time_range(start, end))
        return sum(1 for _ in recordings)

    def count_by_origin(
        self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None
    ) -> dict[str, int]:
        """Return the number of pieces that each origin has in the recordings that overlap the range."""
        counts = Counter[str]()
        for _, _, sets in reader.iter_recording_sets(self._open_catalog(), camera, *parse_time_range(start, end)):
            counts.update({origin: len(track_set.entries) for origin, track_set in sets.items()})
        return dict(sorted((+counts).items()))

    def validate_origin(self, origin: str, camera: str | None, start: TimeInput, end: TimeInput) -> None:
        """Raise `InputError` if no recording has `origin`. The range is searched first, since that is quicker."""
        if not (origin == OWN_ORIGIN or self._has_origin(origin, camera, start, end) or self._has_origin(origin)):
            known_origins = ", ".join(sorted({OWN_ORIGIN, *self.count_by_origin()}))
            raise InputError(f"{origin[:120]}: no tracks have this origin; use one of {known_origins}")

    def _has_origin(
        self, origin: str, camera: str | None = None, start: TimeInput = None, end: TimeInput = None
    ) -> bool:
        recording_sets = reader.iter_recording_sets(self._open_catalog(), camera, *parse_time_range(start, end))
        return any(origin in sets for _, _, sets in recording_sets)

    def list(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        name: str | None = None,
        origin: str = OWN_ORIGIN,
    ) -> Iterator[ObjectTrack]:
        """Yield the whole tracks of one `origin` that overlap the range, ordered by camera and then by time.

        `name` is compared with `ObjectTrack.name`, ignoring case.
        """
        self.validate_origin(origin, camera, start, end)
        tracks = reader.iter_tracks(self._open_catalog(), camera, *parse_time_range(start, end), origin)
        if name is None:
            return tracks
        return (track for track in tracks if (track.name or "").casefold() == name.strip().casefold())
