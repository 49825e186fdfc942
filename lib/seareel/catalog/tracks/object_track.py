"""`ObjectTrack`, one object through time, as readers see it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from statistics import median

from seareel.catalog.labels.rows import Label
from seareel.catalog.records import Recording
from seareel.catalog.tracks.naming import TrackName, resolve_track_name
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.records import PieceRecord
from seareel.core.image.attributes import Box
from seareel.core.image.trajectory import BoxSample, interpolate_box
from seareel.core.timestamps import US_PER_SECOND, CameraInterval

# A net displacement below this many of the object's lengths has no direction.
_MIN_DISPLACEMENT_LENGTHS = 0.5
# The first and last boxes are the least reliable, so each end of a track is the median of up to this many.
_MAX_END_BOX_COUNT = 5
# A track with fewer boxes may be a false one.
_CONVINCING_BOX_COUNT = 8


@dataclass(frozen=True)
class TrackPiece:
    """The part of a track that lies in one recording."""

    id: str
    recording: Recording
    record: PieceRecord
    """Its `boxes` have media times."""
    prediction: Prediction | None = None
    labels: tuple[Label, ...] = ()
    is_video_deleted: bool = False
    """Whether the footage of its best frame has been deleted."""
    range_labels: tuple[Label, ...] = ()
    """The people's labels without a box that cover it."""
    previous_id: str | None = None
    """This and `next_id` are those of its `PieceEdit`, if it has one."""
    next_id: str | None = None

    @property
    def start_us(self) -> int:
        return self.recording.ref.start_us + self.record.boxes[0].time_us

    @property
    def end_us(self) -> int:
        return self.recording.ref.start_us + self.record.boxes[-1].time_us + 1

    @property
    def best_sample(self) -> BoxSample:
        """The box of its best frame, with the capture time."""
        return self.record.boxes[self.record.best_index].shift_time(self.recording.ref.start_us)


@dataclass(frozen=True)
class ObjectTrack(CameraInterval):
    """One object through time, joined across consecutive recordings. Times are capture times."""

    camera: str
    start_us: int
    end_us: int
    """One microsecond after its last box."""
    pieces: tuple[TrackPiece, ...]

    @classmethod
    def from_pieces(cls, pieces: tuple[TrackPiece, ...]) -> ObjectTrack:
        start_us, end_us = min(piece.start_us for piece in pieces), max(piece.end_us for piece in pieces)
        return cls(pieces[0].recording.ref.camera, start_us, end_us, pieces)

    @property
    def id(self) -> str:
        return self.pieces[0].id

    @property
    def origin(self) -> str:
        return self.pieces[0].record.origin

    @cached_property
    def boxes(self) -> list[BoxSample]:
        """The samples of all pieces, in order of capture time. Where recordings overlap, the earlier one's are used."""
        samples: list[BoxSample] = []
        for _, pieces in groupby(self.pieces, lambda piece: piece.recording.ref):
            shifted = (each.shift_time(piece.recording.ref.start_us) for piece in pieces for each in piece.record.boxes)
            samples += sorted(each for each in shifted if not samples or each.time_us > samples[-1].time_us)
        return samples

    def get_box_at(self, time_us: int) -> Box | None:
        """Return the interpolated box at `time_us`, or None if that is outside the track."""
        return interpolate_box(self.boxes, time_us)

    @property
    def best_piece(self) -> TrackPiece:
        """The piece with the most samples among those that have crops."""
        return max(self.pieces, key=lambda piece: (bool(piece.record.crop_crcs), len(piece.record.boxes)))

    @property
    def best_sample(self) -> BoxSample:
        return self.best_piece.best_sample

    @property
    def labels(self) -> tuple[Label, ...]:
        """The labels whose box matches this track, by people and by models."""
        return tuple(dict.fromkeys(label for piece in self.pieces for label in piece.labels))

    @cached_property
    def naming(self) -> TrackName:
        """Its name and who gave it: a person, else the classifier, else the detector that made it."""
        if self.prediction:
            model_name = TrackName.from_prediction(self.prediction)
        elif self.class_name:
            model_name = TrackName(self.class_name, "", "model", self.origin, self.confidence)
        else:
            model_name = TrackName()
        range_labels = tuple(dict.fromkeys(label for piece in self.pieces for label in piece.range_labels))
        return resolve_track_name(self.labels, range_labels, model_name)

    @property
    def prediction(self) -> Prediction | None:
        """The latest prediction of any piece."""
        predictions = filter(None, (piece.prediction for piece in self.pieces))
        return max(predictions, key=lambda prediction: prediction.created_us, default=None)

    @property
    def predicted_name(self) -> str | None:
        """The classifier's name, or else the class that another detector gave."""
        return self.prediction.name if self.prediction else self.class_name or None

    @property
    def name(self) -> str | None:
        """A person's name for it, or else a model's. `naming` tells which."""
        return self.naming.name or None

    @property
    def is_animal(self) -> bool:
        return self.naming.is_animal

    @property
    def class_name(self) -> str:
        return self.best_piece.record.class_name

    @property
    def confidence(self) -> float | None:
        """The highest confidence that another detector gave a box."""
        return max((value for piece in self.pieces for value in piece.record.confidences), default=None)

    @property
    def is_crowded(self) -> bool:
        """Whether some objects beside it were not tracked, so that a count at its time is a lower bound."""
        return any(piece.record.is_crowded for piece in self.pieces)

    @property
    def is_video_deleted(self) -> bool:
        return self.best_piece.is_video_deleted

    @cached_property
    def length(self) -> float:
        """The median longer side of its boxes in frame widths, from those that the frame's edge does not cut if any."""
        whole_samples = [sample for sample in self.boxes if min(sample.box) > 0 and max(sample.box) < 1]
        return median(
            max(sample.right - sample.left, (sample.bottom - sample.top) / self._aspect)
            for sample in whole_samples or self.boxes
        )

    @property
    def clarity(self) -> float:
        """A score for choosing the tracks that show an animal best: the larger and the longer in view, the higher."""
        box_count = sum(len(piece.record.boxes) for piece in self.pieces)
        return self.length * min(box_count, _CONVINCING_BOX_COUNT)

    @property
    def speed(self) -> float | None:
        """The mean speed of its centre in frame widths per second, or None if it has one box."""
        duration_us = self.boxes[-1].time_us - self.boxes[0].time_us
        distance = sum(math.hypot(*self._measure_displacement(*pair)) for pair in pairwise(self.boxes))
        return distance * US_PER_SECOND / duration_us if duration_us else None

    @cached_property
    def heading(self) -> float | None:
        """The degrees clockwise from up of its net displacement, or None if that is under half its length."""
        count = max(1, min(_MAX_END_BOX_COUNT, len(self.boxes) // 4))
        first, last = _compute_median_sample(self.boxes[:count]), _compute_median_sample(self.boxes[-count:])
        rightward, downward = self._measure_displacement(first, last)
        if math.hypot(rightward, downward) <= _MIN_DISPLACEMENT_LENGTHS * self.length:
            return None
        return math.degrees(math.atan2(rightward, -downward)) % 360

    @property
    def direction(self) -> str | None:
        """`up`, `right`, `down` or `left`, whichever is nearest to `heading`."""
        heading = self.heading
        return None if heading is None else ("up", "right", "down", "left")[round(heading / 90) % 4]

    @property
    def _aspect(self) -> float:
        return self.pieces[0].record.aspect

    def _measure_displacement(self, first: BoxSample, second: BoxSample) -> tuple[float, float]:
        """Return how far the centre moves right and down, in frame widths."""
        (x0, y0), (x1, y1) = first.centre, second.centre
        return x1 - x0, (y1 - y0) / self._aspect


def _compute_median_sample(samples: list[BoxSample]) -> BoxSample:
    left, top, right, bottom = map(median, zip(*(sample.box for sample in samples), strict=True))
    return BoxSample(samples[0].time_us, left, top, right, bottom)
