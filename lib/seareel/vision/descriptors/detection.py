"""Extract the foreground objects of one frame as detections."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from seareel.core.image.attributes import Box
from seareel.core.image.trajectory import CROP_SCALE, MIN_CROP_FRACTION, BoxSample, compute_union
from seareel.core.image.yuv import Array, to_bgr
from seareel.video.transform import DisplayTransform
from seareel.vision.descriptors.school import is_school
from seareel.vision.morphology import get_square_kernel
from seareel.vision.motion.results import ObjectMask

CROP_SIDE = 224
"""The input size of image models, in pixels."""
MAX_DETECTIONS_PER_FRAME = 64
"""Only the largest objects are tracked, which bounds the time and memory that a school takes."""
MAX_SHADOW_CONTRAST = 0.7
"""A fin, a shadow or stirred sediment has under this fraction of its animal's contrast."""
_MAX_BACKGROUND_SIDE = 64
# The standard Huffman tables would be a third of a small crop's bytes.
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 85, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
_TRUNCATED_WEIGHT = 0.3
# Objects with a box of this area and a score below this are most of those in a frame, and nearly all noise.
_MAX_SPECK_PIXELS, _MAX_WEAK_SPECK_SCORE = 64, 0.8
# An animal with this fraction of the frame casts a shadow and changes the exposure. Those differences are smooth, so
# its box is cut to leave out this fraction of the energy of the new edges on each side, less a margin in pixels.
_MIN_RELIGHTING_AREA, _TRIMMED_EDGE_FRACTION, _TRIM_MARGIN = 0.1, 0.01, 2
# A fragment overlaps the animal's box by this fraction of its own, or has under this fraction of that one's area and
# lies within this many of its lengths.
_MIN_FRAGMENT_OVERLAP, _MAX_FRAGMENT_AREA, _MAX_FRAGMENT_GAP = 0.6, 0.15, 0.3


@dataclass(frozen=True)
class Crop:
    """The pixels of a detection."""

    jpeg: bytes
    """The object and its surroundings, cropped from the full-resolution frame."""
    background_png: bytes
    """The same region of the background, downscaled, with the object's mask as its alpha channel."""
    water_bgr: tuple[float, ...]
    """The mean colour of the background frame."""


@dataclass(frozen=True)
class Detection:
    """One foreground object in one frame. Coordinates and images are in the upright orientation."""

    time_us: int
    box: Box
    aspect: float
    """The frame's width over its height."""
    difference: float
    """The fraction of the frame that the object covers, times its mean contrast with the background."""
    score: float
    object_bgr: tuple[float, ...]
    """The mean colour of the object."""
    contrast: float
    """Its mean difference from the background, summed over the colour channels."""
    is_crowded: bool = False
    """Whether its frame had a school, or more than `MAX_DETECTIONS_PER_FRAME` objects."""
    crop: Crop | None = None

    @property
    def sample(self) -> BoxSample:
        return BoxSample(self.time_us, *self.box)

    @property
    def quality(self) -> float:
        """How well it shows the object: its `difference`, reduced if the frame's edge truncates it."""
        return self.difference * (1 if min(self.box) > 0 and max(self.box) < 1 else _TRUNCATED_WEIGHT)

    @property
    def area(self) -> float:
        """The fraction of the frame that its box covers."""
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])

    @property
    def size(self) -> tuple[float, float]:
        """The width and the height of its box, in frame widths."""
        return self.box[2] - self.box[0], (self.box[3] - self.box[1]) / self.aspect

    def measure_gap(self, other: Detection) -> float:
        """Return the larger of the boxes' horizontal and vertical gaps in frame widths, negative if they overlap."""
        (left, top, right, bottom), (x0, y0, x1, y1) = self.box, other.box
        return max(x0 - right, left - x1, (y0 - bottom) / self.aspect, (top - y1) / self.aspect)


class FrameObjects:
    """The connected components of one frame's object mask."""

    def __init__(self, time_us: int, frame: Array, objects: ObjectMask, transform: DisplayTransform) -> None:
        mask = transform.render_image(objects.mask, is_mask=True)
        # Morphological closing joins the parts of an animal whose markings match the background.
        self._mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, get_square_kernel(5))
        outlines, _ = cv2.findContours(self._mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        self._frame_bgr, self._background_bgr = (
            transform.render_image(to_bgr(yuv_frame)) for yuv_frame in (frame, objects.background)
        )
        self._is_crowded = len(outlines) > MAX_DETECTIONS_PER_FRAME or is_school(objects.magnitudes)
        largest = heapq.nlargest(MAX_DETECTIONS_PER_FRAME, outlines, key=cv2.contourArea)
        scores = transform.render_image(objects.scores, is_mask=True)
        largest = [outline for outline in largest if not _is_weak_speck(outline, scores)]
        candidates = [self._measure_object(time_us, outline, scores) for outline in largest]
        indexes = select_whole_objects(candidates)
        self._outline_groups = [[largest[index]] for index in indexes]
        self.detections = [candidates[index] for index in indexes]
        """The largest first, without crops."""

    @cached_property
    def _water_bgr(self) -> tuple[float, ...]:
        return tuple(cv2.mean(self._background_bgr)[:3])

    def _fill_outlines(self, outlines: Sequence[Array], rows: slice, columns: slice) -> Array:
        """Return a region's uint8 mask, which is 255 on the objects with these `outlines`."""
        region_mask = self._mask[rows, columns]
        filled = np.zeros(region_mask.shape, np.uint8)
        cv2.drawContours(filled, outlines, -1, (255,), cv2.FILLED, offset=(-columns.start, -rows.start))
        return np.asarray(filled * region_mask)

    def _measure_object(self, time_us: int, outline: Array, scores: Array) -> Detection:
        x, y, w, h = cv2.boundingRect(outline)
        height, width = self._mask.shape
        region = slice(y, y + h), slice(x, x + w)
        object_mask, pixels = self._fill_outlines([outline], *region), self._frame_bgr[region]
        score = cv2.minMaxLoc(scores[region], object_mask)[1]
        difference = cv2.absdiff(pixels, self._background_bgr[region])
        if w * h >= _MIN_RELIGHTING_AREA * width * height:
            object_mask = _trim_smooth_borders(object_mask, pixels, self._background_bgr[region])
            left, top, w, h = cv2.boundingRect(object_mask)
            x, y = x + left, y + top
        contrast, area = cv2.mean(difference, object_mask), cv2.countNonZero(object_mask)
        return Detection(
            time_us=time_us,
            box=(x / width, y / height, (x + w) / width, (y + h) / height),
            aspect=width / height,
            difference=sum(contrast) * area / (width * height),
            score=score,
            object_bgr=tuple(cv2.mean(pixels, object_mask)[:3]),
            contrast=sum(contrast),
            is_crowded=self._is_crowded,
        )

    def merge_parts(self, groups: Iterable[Sequence[int]]) -> None:
        """Replace each of the disjoint `groups` of indexes into `detections` with one, which extends the first."""
        merged_indexes = set[int]()
        for first_index, *other_indexes in list(groups):
            parts = [self.detections[index] for index in (first_index, *other_indexes)]
            self.detections[first_index] = replace(
                parts[0],
                box=compute_union(part.box for part in parts),
                difference=sum(part.difference for part in parts),
                score=max(part.score for part in parts),
            )
            self._outline_groups[first_index] += [self._outline_groups[index][0] for index in other_indexes]
            merged_indexes.update(other_indexes)
        for index in sorted(merged_indexes, reverse=True):
            del self.detections[index], self._outline_groups[index]

    def crop_detection(self, index: int, crop_frame: Callable[[Box], Array]) -> Detection:
        """Return `detections[index]` with its crop. `crop_frame` returns a box's upright BGR at full resolution."""
        height, width = self._mask.shape
        left, top, right, bottom = self.detections[index].box
        x, y, w, h = left * width, top * height, (right - left) * width, (bottom - top) * height
        side = round(max(CROP_SCALE * max(w, h) + 2, MIN_CROP_FRACTION * max(width, height)))
        columns, rows = _make_centred_slice(x + w / 2, side, width), _make_centred_slice(y + h / 2, side, height)
        alpha = self._fill_outlines(self._outline_groups[index], rows, columns)
        background_crop = np.dstack([self._background_bgr[rows, columns], alpha])
        if side > _MAX_BACKGROUND_SIDE:
            scale = _MAX_BACKGROUND_SIDE / side
            background_crop = cv2.resize(background_crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        crop_box = columns.start / width, rows.start / height, columns.stop / width, rows.stop / height
        crop = Crop(
            jpeg=cv2.imencode(".jpg", crop_frame(crop_box), _JPEG_OPTIONS)[1].tobytes(),
            background_png=cv2.imencode(".png", background_crop)[1].tobytes(),
            water_bgr=self._water_bgr,
        )
        return replace(self.detections[index], crop=crop)


def _is_weak_speck(outline: Array, scores: Array) -> bool:
    x, y, w, h = cv2.boundingRect(outline)
    return w * h <= _MAX_SPECK_PIXELS and bool(scores[y : y + h, x : x + w].max() < _MAX_WEAK_SPECK_SCORE)


def _trim_smooth_borders(mask: Array, frame_bgr: Array, background_bgr: Array) -> Array:
    """Return `mask` within the box that has nearly all of the edges that only the frame has. All have one size."""
    frame_edges, background_edges = (
        cv2.morphologyEx(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), cv2.MORPH_GRADIENT, get_square_kernel(3))
        for bgr in (frame_bgr, background_bgr)
    )
    new_edges = cv2.subtract(frame_edges, cv2.dilate(background_edges, get_square_kernel(3))) & mask
    energy, bounds = np.square(new_edges, dtype=np.float32), []
    for axis in (1, 0):
        totals = energy.sum(axis=axis).cumsum()
        first, last = totals.searchsorted(totals[-1] * np.array([_TRIMMED_EDGE_FRACTION, 1 - _TRIMMED_EDGE_FRACTION]))
        bounds.append(slice(max(0, first - _TRIM_MARGIN), last + 1 + _TRIM_MARGIN))
    trimmed = np.zeros_like(mask)
    trimmed[*bounds] = mask[*bounds]
    return trimmed if new_edges.any() and trimmed.any() else mask


def select_whole_objects(detections: Sequence[Detection]) -> list[int]:
    """Return the indexes of one frame's `detections`, largest first, that are not fragments of an earlier one."""
    indexes: list[int] = []
    for index, detection in enumerate(detections):
        if not any(_is_fragment(detection, detections[earlier]) for earlier in indexes):
            indexes.append(index)
    return indexes


def _is_fragment(part: Detection, whole: Detection) -> bool:
    if part.contrast >= MAX_SHADOW_CONTRAST * whole.contrast:
        return False
    if part.area < _MAX_FRAGMENT_AREA * whole.area:
        return part.measure_gap(whole) < _MAX_FRAGMENT_GAP * max(whole.size)
    return part.measure_gap(whole) < -_MIN_FRAGMENT_OVERLAP * min(part.size)


def _make_centred_slice(centre: float, length: int, limit: int) -> slice:
    """Return a slice of `length` around `centre`, shifted and clipped to lie within [0, `limit`)."""
    start = max(0, min(round(centre - length / 2), limit - length))
    return slice(start, min(start + length, limit))
