"""Summarizes the tracks that pass through a segment as its search features."""

import math
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import TypedDict, cast

import cv2
import numpy as np

from seareel import orm
from seareel.core.image import appearance
from seareel.core.image.attributes import MOTION_MAP_SIDE, Box, box_to_motion_map
from seareel.core.image.sighting import Sighting
from seareel.core.image.yuv import Array
from seareel.vision.descriptors import shape_texture
from seareel.vision.descriptors.colour import classify_colours
from seareel.vision.descriptors.detection import Crop, Detection
from seareel.vision.morphology import get_square_kernel
from seareel.vision.tracker import TrackSpan

MAX_SIGHTINGS = 8
"""The limit per segment. A sighting with a new combination of colours is stored even above it."""
# Only the largest are described, so that a shoal costs no more than a few fish.
_MAX_DESCRIBED_TRACKS = 40
# An object whose mean colour is this near a described one's has no new colour.
_SAME_COLOUR_LEVELS = 20
_MAX_COLOUR_SAMPLE_PIXELS = 1000
# Marine snow and an encoder's artefacts have these colours, and stay below this score.
_CLUTTER_COLOURS, _MAX_CLUTTER_SCORE = {"black", "grey", "white"}, 4.0


class ObjectFeatures(TypedDict):
    """The descriptions of a segment's objects, in one order. The keys are those of the catalog's `Features`."""

    sightings: tuple[Sighting, ...]
    crops: tuple[bytes, ...]
    likeness: orm.Vectors | None
    """The appearance vectors."""


@dataclass(frozen=True, eq=False)
class _TrackedObject:
    """A sighting, with the pixels from which its appearance vector is computed."""

    sighting: Sighting
    object_bgr: tuple[float, ...]
    crop_jpeg: bytes
    crop_bgr: Array
    body_mask: Array
    """A uint8 mask of the object in `crop_bgr`."""
    is_confirmed: bool

    @property
    def resembles_clutter(self) -> bool:
        """Whether it is unconfirmed, faint and without a hue. It would put an animal's segment under a wrong colour."""
        is_faint = self.sighting.score < _MAX_CLUTTER_SCORE
        return not self.is_confirmed and is_faint and set(self.sighting.colours) <= _CLUTTER_COLOURS


def build_segment_features(spans: Iterable[TrackSpan], origin_us: int, *, has_tracks: bool) -> ObjectFeatures:
    """Return a segment's sightings, crops and appearance vectors, the most distinct from the background first.

    `origin_us` is the capture time of media time 0. With `has_tracks`, the crop of a confirmed trajectory is empty,
    since its track stores one.
    """
    spans = list(spans)
    # A glimpse beside an animal is usually its shadow or wake. It is described only if there is nothing else.
    tracked_objects = _select_objects([span for span in spans if not span.trajectory.is_glimpse] or spans, origin_us)
    vectors = [
        appearance.compute_appearance_vectors(tracked_object.crop_bgr, tracked_object.body_mask).combined
        for tracked_object in tracked_objects
    ]
    return ObjectFeatures(
        sightings=tuple(tracked_object.sighting for tracked_object in tracked_objects),
        crops=tuple(b"" if has_tracks and each.is_confirmed else each.crop_jpeg for each in tracked_objects),
        likeness=orm.Vectors(np.array(vectors, np.float16)) if tracked_objects else None,
    )


def _select_objects(spans: Iterable[TrackSpan], origin_us: int) -> list[_TrackedObject]:
    """Return the objects to store. The motion map of each other track is merged into a similarly coloured object."""
    ranked_spans = sorted(spans, key=lambda span: (not span.crop, -span.best_detection.quality))
    has_animal = any(span.crop and span.trajectory.is_confirmed for span in ranked_spans[:_MAX_DESCRIBED_TRACKS])
    selected: list[_TrackedObject] = []
    for rank, span in enumerate(ranked_spans):
        distances = [math.dist(existing.object_bgr, span.best_detection.object_bgr) for existing in selected]
        may_be_selected = len(selected) < MAX_SIGHTINGS or min(distances) > _SAME_COLOUR_LEVELS
        if span.crop and rank < _MAX_DESCRIBED_TRACKS and may_be_selected:
            candidate = _describe_span(span, span.crop, origin_us)
            if has_animal and candidate.resembles_clutter:
                continue
            similar_indexes = [
                index
                for index, existing in enumerate(selected)
                if set(candidate.sighting.colours) <= set(existing.sighting.colours)
            ]
            if len(selected) < MAX_SIGHTINGS or not similar_indexes:
                selected.append(candidate)
                continue
        elif not selected:
            break
        else:
            similar_indexes = [distances.index(min(distances))]
        # A region search still finds this track, through the last selected object of its colour.
        merge_target = selected[similar_indexes[-1]]
        motion_map = int(merge_target.sighting.motion, 16) | _compute_motion_map(span.detections)
        selected[similar_indexes[-1]] = replace(
            merge_target, sighting=replace(merge_target.sighting, motion=f"{motion_map:x}")
        )
    return selected


def _compute_motion_map(detections: Sequence[Detection]) -> int:
    """Return the bitmap of the cells that `detections` cover, interpolating linearly between them."""
    motion_map = box_to_motion_map(detections[0].box)
    for previous_box, next_box in pairwise(detection.box for detection in detections):
        motion_map |= box_to_motion_map(next_box)
        if step_count := int(MOTION_MAP_SIDE * math.dist(previous_box, next_box)):
            steps = np.linspace(previous_box, next_box, step_count + 2)[1:-1]
            motion_map = reduce(or_, map(box_to_motion_map, cast(list[Box], steps.tolist())), motion_map)
    return motion_map


def _describe_span(span: TrackSpan, crop: Crop, origin_us: int) -> _TrackedObject:
    best_detection = span.best_detection
    bgr, background_bgra = (
        cv2.imdecode(np.frombuffer(encoded_image, np.uint8), cv2.IMREAD_UNCHANGED)
        for encoded_image in (crop.jpeg, crop.background_png)
    )
    assert bgr is not None and background_bgra is not None
    body_mask, core_mask = _refine_body_mask(
        bgr, cv2.resize(background_bgra, bgr.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    )
    pixels = bgr[core_mask]
    left, top, right, bottom = (round(edge, 4) for edge in best_detection.box)
    sighting = Sighting(
        time_us=origin_us + best_detection.time_us,
        box=(left, top, right, bottom),
        colours=classify_colours(pixels[:: 1 + len(pixels) // _MAX_COLOUR_SAMPLE_PIXELS], np.array(crop.water_bgr)),
        shape=shape_texture.classify_shape(body_mask),
        texture=shape_texture.classify_texture(bgr, body_mask),
        score=round(max(detection.score for detection in span.detections), 2),
        motion=f"{_compute_motion_map(span.detections):x}",
    )
    return _TrackedObject(sighting, best_detection.object_bgr, crop.jpeg, bgr, body_mask, span.trajectory.is_confirmed)


def _refine_body_mask(bgr: Array, background_bgra: Array) -> tuple[Array, Array]:
    """Return the object's mask refined to the crop's resolution, and a mask of its interior without edge pixels.

    The alpha channel of `background_bgra` is the coarse mask from the downscaled frame.
    """
    coarse_mask = background_bgra[..., 3] >= max(1, background_bgra[..., 3].max() // 2)
    distance = cv2.absdiff(bgr, np.ascontiguousarray(background_bgra[..., :3])).sum(axis=2)
    distinct_mask = coarse_mask & (distance >= np.median(distance[coarse_mask]) / 2)
    body_mask = cv2.morphologyEx(distinct_mask.view(np.uint8), cv2.MORPH_CLOSE, get_square_kernel(5))
    edge_distance = cv2.distanceTransform(body_mask, cv2.DIST_L2, 3)
    return body_mask, distinct_mask & (edge_distance >= min(edge_distance[distinct_mask].max() / 2, 3))
