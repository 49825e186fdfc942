"""Links the detections of a recording into trajectories, one segment at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from seareel.core.image.association import MAX_REST_US
from seareel.core.image.trajectory import MAX_BOXES, BoxSample
from seareel.vision.descriptors.detection import MAX_SHADOW_CONTRAST, Crop, Detection
from seareel.vision.track_evidence import has_enough_evidence
from seareel.vision.track_linker import BoxTraits, TrackLinker

# An animal raises the scores around it. So a fainter detection within this many frame widths of another is no evidence
# if it has under this fraction of that one's score, or a lower score and under this fraction of its area.
_HALO_GAP, _HALO_SCORE_FRACTION, _HALO_AREA_FRACTION = 0.1, 0.5, 0.25
# Nor is one within this many lengths of a larger one, since it may be a part of it.
_PART_GAP_LENGTHS = 0.05
# One animal can look like a school for a moment.
_MIN_CROWDED_SAMPLE_COUNT = 3


@dataclass
class Trajectory:
    """The boxes of one object, with its best crop."""

    aspect: float
    samples: list[BoxSample] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    """Those of its detections that are not in the halo of another."""
    cropped_detection: Detection | None = None
    crowded_count: int = 0
    """The number of its samples that are in a crowded frame."""

    @property
    def is_crowded(self) -> bool:
        return self.crowded_count >= min(_MIN_CROWDED_SAMPLE_COUNT, len(self.samples))

    @property
    def is_confirmed(self) -> bool:
        """Whether the detector is sure enough to count it."""
        # The fish of a school may each be faint, and without their tracks it would count as no animals.
        is_in_school = self.crowded_count >= max(_MIN_CROWDED_SAMPLE_COUNT, len(self.samples) / 2)
        is_detected = max(self.scores, default=0) >= 1
        return (is_in_school and is_detected) or has_enough_evidence(self.samples, self.scores, self.aspect)

    @property
    def is_glimpse(self) -> bool:
        """Whether it reached the detector's threshold at most once, and is unconfirmed."""
        return sum(score >= 1 for score in self.scores) < 2 and not self.is_confirmed

    def add_detection(self, detection: Detection, *, is_halo: bool) -> None:
        self.samples.append(detection.sample)
        if not is_halo:
            self.scores.append(detection.score)
        self.crowded_count += detection.is_crowded
        if detection.crop and not (self.cropped_detection and self.cropped_detection.quality >= detection.quality):
            self.cropped_detection = detection


def _is_in_halo(detection: Detection, other: Detection) -> bool:
    if detection is other or (gap := detection.measure_gap(other)) >= _HALO_GAP:
        return False
    is_minor = detection.score < other.score and (
        detection.score < _HALO_SCORE_FRACTION * other.score or detection.area < _HALO_AREA_FRACTION * other.area
    )
    is_part = detection.area < other.area and gap < _PART_GAP_LENGTHS * max(other.size)
    return is_part or (is_minor and detection.contrast < MAX_SHADOW_CONTRAST * other.contrast)


@dataclass(frozen=True)
class TrackSpan:
    """The part of a trajectory that lies in one segment."""

    detections: Sequence[Detection]
    trajectory: Trajectory

    @cached_property
    def best_detection(self) -> Detection:
        return max(self.detections, key=lambda detection: (bool(detection.crop), detection.quality))

    @property
    def crop(self) -> Crop | None:
        """The crop of `best_detection`, or else the best from an earlier segment."""
        earlier = self.trajectory.cropped_detection
        return self.best_detection.crop or (earlier.crop if earlier else None)


def link_detections(linker: TrackLinker, detections: Sequence[Detection]) -> list[int]:
    """Add one frame's `detections` to `linker`, and return the numbers of their trajectories."""
    traits = [BoxTraits(each.score < 1, (*each.object_bgr, each.contrast)) for each in detections]
    return linker.add_frame(detections[0].time_us, [each.sample for each in detections], traits)


class ObjectTracker:
    """Holds only the trajectories that have not been popped, so its memory does not grow with the recording."""

    def __init__(self) -> None:
        self._linker: TrackLinker | None = None
        self._trajectories: dict[int, Trajectory] = {}
        self._full_trajectories: list[Trajectory] = []

    def add_segment(self, detections: Iterable[Detection]) -> list[TrackSpan]:
        """Link the detections of the next segment, and return their spans."""
        detections_by_number: dict[int, list[Detection]] = defaultdict(list)
        for _, group in groupby(sorted(detections, key=attrgetter("time_us")), attrgetter("time_us")):
            frame_detections = list(group)
            self._linker = self._linker or TrackLinker(frame_detections[0].aspect)
            numbers = link_detections(self._linker, frame_detections)
            for number, detection in zip(numbers, frame_detections, strict=True):
                trajectory = self._trajectories.setdefault(number, Trajectory(detection.aspect))
                if len(trajectory.samples) == MAX_BOXES:
                    self._full_trajectories.append(trajectory)
                    self._trajectories[number] = trajectory = Trajectory(detection.aspect)
                is_halo = any(_is_in_halo(detection, other) for other in frame_detections)
                trajectory.add_detection(detection, is_halo=is_halo)
                detections_by_number[number].append(detection)
        return [TrackSpan(span, self._trajectories[number]) for number, span in detections_by_number.items()]

    def pop_finished(self, time_us: float) -> Iterator[Trajectory]:
        """Remove and yield the trajectories that no detection from `time_us` on can continue."""
        while self._full_trajectories:
            yield self._full_trajectories.pop()
        for number, trajectory in list(self._trajectories.items()):
            if trajectory.samples[-1].time_us < time_us - MAX_REST_US:
                yield self._trajectories.pop(number)
