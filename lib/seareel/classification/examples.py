"""Finds what people have labelled: tracks, and boxes that are on no track."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.names import NameTable
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.records import RecordingRef
from seareel.catalog.tracks.label_matching import LABEL_TOLERANCE_US
from seareel.catalog.tracks.naming import gives_name
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import iter_tracks
from seareel.classification.linear_model import ClassName
from seareel.core.errors import InputError
from seareel.core.image.trajectory import BoxSample
from seareel.core.intervals import Interval, merge_intervals
from seareel.core.timestamps import US_PER_SECOND

MAX_NAMES = 500
MAX_EXAMPLES = 3000
"""The limit on the examples that are fitted, which keeps training to seconds. Each name has an equal part of it."""
# Labels that are closer than this share one scan of the tracks.
_SCAN_MARGIN_US = LABEL_TOLERANCE_US + 5 * US_PER_SECOND


@dataclass(frozen=True)
class LabelledObject:
    """A track or a box that a person has named."""

    class_name: ClassName
    recording: RecordingRef
    interval: Interval
    """The capture time of the box, or of the track's first piece."""
    piece_ids: tuple[str, ...] = ()
    box_sample: BoxSample | None = None
    is_checked: bool = True


@dataclass(frozen=True)
class LabelledObjects:
    """The result of `find_labelled_objects`."""

    objects: list[LabelledObject]
    unused_label_count: int
    """The people's labels with a name that fall on no track and have no box on intact footage."""


def find_labelled_objects(catalog: Catalog, origin: str) -> LabelledObjects:
    """Return up to `MAX_EXAMPLES` objects from all cameras. Only labelled time is read."""
    labels_by_camera = {
        camera.name: [
            label
            for label in iter_overlapping_labels(catalog.db, camera.name, None, None)
            if gives_name(label) or (label.verdict == "nothing" and not label.by_model)
        ]
        for camera in catalog.cameras.list_cameras()
    }
    names = NameTable.from_labels(label for labels in labels_by_camera.values() for label in labels)
    objects, unused_label_count = [], 0
    for camera, labels in labels_by_camera.items():
        used_keys: set[str] = set()
        for track in _iter_tracks_near_labels(catalog, camera, labels, origin):
            # A disputed track may follow two animals in turn, so its boxes are used instead.
            if (naming := track.naming).named_by == "person" and not naming.is_disputed:
                used_keys.update(label.key for label in naming.labels)
                first, piece_ids = track.pieces[0], tuple(piece.id for piece in track.pieces)
                class_name, interval = names.resolve(naming.name, naming.taxon), (first.start_us, first.end_us)
                objects.append(
                    LabelledObject(class_name, first.recording.ref, interval, piece_ids, None, naming.is_checked)
                )
        for label in (label for label in labels if gives_name(label) and label.key not in used_keys):
            if box_object := _build_box_object(catalog, label, names):
                objects.append(box_object)
            else:
                unused_label_count += 1
    return LabelledObjects(_limit_examples(objects), unused_label_count)


def _iter_tracks_near_labels(
    catalog: Catalog, camera: str, labels: Sequence[Label], origin: str
) -> Iterator[ObjectTrack]:
    intervals = sorted((label.start_us - _SCAN_MARGIN_US, label.end_us + _SCAN_MARGIN_US) for label in labels)
    seen_ids: set[str] = set()
    for interval in merge_intervals(intervals):
        for track in iter_tracks(catalog, camera, *interval, origin):
            if track.id not in seen_ids:
                seen_ids.add(track.id)
                yield track


def _build_box_object(catalog: Catalog, label: Label, names: NameTable) -> LabelledObject | None:
    if not label.box:
        return None
    interval = label.start_us, label.start_us + 1
    for segment in catalog.iter_visible_segments(label.camera, *interval):
        if segment.intact and label.recording in ("", segment.recording.lineage):
            class_name, sample = names.resolve(label.name, label.taxon), BoxSample(label.start_us, *label.box)
            return LabelledObject(class_name, segment.recording.ref, interval, box_sample=sample)
    return None


def _limit_examples(objects: Sequence[LabelledObject]) -> list[LabelledObject]:
    """Return `objects`, less the surplus of the commonest names. The choice is stable as labels are added."""
    objects_by_class: dict[ClassName, list[LabelledObject]] = defaultdict(list)
    for labelled_object in objects:
        objects_by_class[labelled_object.class_name].append(labelled_object)
    if len(objects_by_class) > MAX_NAMES:
        raise InputError(
            f"the labels have {len(objects_by_class):,} different names, and a classifier learns at most {MAX_NAMES}; "
            "give the names of one kind the same taxon"
        )
    selected: list[LabelledObject] = []
    for index, members in enumerate(sorted(objects_by_class.values(), key=len)):
        quota = (MAX_EXAMPLES - len(selected)) // (len(objects_by_class) - index)
        selected += heapq.nsmallest(quota, members, key=_get_selection_rank)
    return selected


def _get_selection_rank(labelled_object: LabelledObject) -> tuple[bool, str]:
    """Rank objects that were labelled singly first, and otherwise pseudo-randomly."""
    identity = labelled_object.piece_ids or labelled_object.box_sample
    return not labelled_object.is_checked, keys.compute_short_hash(cells.encode_record(identity))
