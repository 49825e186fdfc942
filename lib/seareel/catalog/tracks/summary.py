"""`TrackSummary`, the fields of a track that the page displays."""

from dataclasses import dataclass
from typing import Literal

from seareel.catalog.tracks.object_track import ObjectTrack, TrackPiece

type BoxRow = tuple[int, float, float, float, float]
"""The capture time in microseconds, and the left, top, right and bottom in fractions of the upright frame."""


@dataclass(frozen=True)
class PieceSummary:
    """The part of a track that lies in one recording."""

    id: str
    recording: str
    """The recording's lineage."""
    start_us: int
    end_us: int
    boxes: list[BoxRow]
    """Empty unless boxes were requested."""


@dataclass(frozen=True)
class TrackOpinion:
    """The name that one person gave a track."""

    author: str
    name: str


@dataclass(frozen=True)
class TrackSummary:
    """A track with its name, and the position of its best frame."""

    id: str
    camera: str
    start_us: int
    end_us: int
    recording: str
    """The lineage of the recording that has the best frame."""
    best: BoxRow
    name: str
    taxon: str
    named_by: Literal["person", "model", ""]
    author: str
    confidence: float | None
    predicted_name: str
    is_animal: bool
    is_checked: bool
    is_disputed: bool
    opinions: list[TrackOpinion]
    has_crop: bool
    is_video_deleted: bool
    pieces: list[PieceSummary]


def summarize_track(track: ObjectTrack, *, include_boxes: bool = False) -> TrackSummary:
    naming = track.naming
    named_labels = (label for label in track.labels if not label.by_model and (label.name or label.taxon))
    return TrackSummary(
        track.id,
        track.camera,
        track.start_us,
        track.end_us,
        track.best_piece.recording.lineage,
        track.best_sample,
        naming.name,
        naming.taxon,
        naming.named_by,
        naming.author,
        naming.confidence,
        track.predicted_name or "",
        naming.is_animal,
        naming.is_checked,
        naming.is_disputed,
        list(dict.fromkeys(TrackOpinion(label.author, label.name or label.taxon) for label in named_labels)),
        bool(track.best_piece.record.crop_crcs),
        track.is_video_deleted,
        [_summarize_piece(piece, include_boxes) for piece in track.pieces],
    )


def _summarize_piece(piece: TrackPiece, include_boxes: bool) -> PieceSummary:
    ref = piece.recording.ref
    boxes: list[BoxRow] = [sample.shift_time(ref.start_us) for sample in piece.record.boxes] if include_boxes else []
    return PieceSummary(piece.id, piece.recording.lineage, piece.start_us, piece.end_us, boxes)
