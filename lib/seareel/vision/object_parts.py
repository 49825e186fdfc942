"""Finds the parts into which an animal's outline falls where some of its body matches the background."""

from collections.abc import Iterable, Iterator, Sequence

from seareel.core.image.attributes import Box
from seareel.core.image.trajectory import BoxSample, compute_iou, compute_union
from seareel.core.timestamps import US_PER_SECOND
from seareel.vision.descriptors.detection import Detection

# An animal's extent is the largest of its boxes in this time.
_EXTENT_US = US_PER_SECOND
# A part has this fraction of its box within that extent, and is within this many lengths of the largest part.
_MIN_INSIDE_FRACTION, _MAX_GAP_LENGTHS = 0.6, 0.2
# Together the parts must overlap the extent by this much more than the largest does.
_MIN_IOU_GAIN = 0.15
# An object that overlaps another animal's extent by this much is that animal.
_MIN_RIVAL_IOU = 0.4


def iter_part_groups(detections: Sequence[Detection], tails: Iterable[Sequence[BoxSample]]) -> Iterator[list[int]]:
    """Yield disjoint groups of indexes into one frame's `detections` that each fill the extent of one of `tails`.

    A group starts with its largest part.
    """
    earliest_us, unused_indexes = detections[0].time_us - _EXTENT_US, list(range(len(detections)))
    recent_boxes = ([sample.box for sample in tail if sample.time_us >= earliest_us] for tail in tails)
    extents = [max(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1])) for boxes in recent_boxes if boxes]
    for extent in extents:
        indexes = [index for index in unused_indexes if _is_mostly_inside(detections[index], extent)]
        if len(indexes) < 2:
            continue
        largest_index, *other_indexes = sorted(indexes, key=lambda index: -detections[index].area)
        largest = detections[largest_index]
        max_gap = _MAX_GAP_LENGTHS * max(extent[2] - extent[0], (extent[3] - extent[1]) / largest.aspect)
        group = [largest_index] + [
            index
            for index in other_indexes
            if detections[index].measure_gap(largest) <= max_gap
            and all(compute_iou(detections[index].box, box) < _MIN_RIVAL_IOU for box in extents if box is not extent)
        ]
        union = compute_union(detections[index].box for index in group)
        if compute_iou(union, extent) >= compute_iou(largest.box, extent) + _MIN_IOU_GAIN:
            unused_indexes = [index for index in unused_indexes if index not in group]
            yield group


def _is_mostly_inside(detection: Detection, box: Box) -> bool:
    left, top, right, bottom = detection.box
    width = min(right, box[2]) - max(left, box[0])
    return width > 0 and width * (min(bottom, box[3]) - max(top, box[1])) >= _MIN_INSIDE_FRACTION * detection.area
