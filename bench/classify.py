"""How many boxes the classifier names correctly in clips that it was not taught from.

python bench/classify.py FOOTAGE [--archive DIRECTORY] [--origin annotated|seareel] [--split tuning|validation]

FOOTAGE has videos, each with a NAME.truth.json whose `boxes` are rows of [seconds, left, top, right, bottom, name].
Every third clip is for validation, and is named after teaching from all the others. Those others are for tuning, and
are cross-validated. The origin `annotated` has the annotators' boxes as tracks, which measures the classifier alone.
The origin `seareel` has the tracks of ingest. An archive that is kept makes later runs take seconds.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seareel import Archive
from seareel.catalog.tracks.records import OWN_ORIGIN, NewPiece, PieceRecord
from seareel.core.image.trajectory import BoxSample, compute_iou, interpolate_box
from seareel.core.settings import Options
from seareel.core.timestamps import US_PER_SECOND, to_datetime
from seareel.vision.track_linker import TrackLinker

ANNOTATED_ORIGIN = "annotated"
TAUGHT_BOXES_PER_CLIP = 20
TUNING_FOLD_COUNT = 7
MIN_IOU, TIME_TOLERANCE_US = 0.3, 150_000


class Clip(NamedTuple):
    recording: object
    aspect: float
    boxes: list[tuple[BoxSample, str]]


def load_clips(archive: Archive, footage: Path) -> list[Clip]:
    """Ingest the videos that have named boxes, and return them in order of file name."""
    boxes_by_path = {}
    for path in sorted(footage.absolute().iterdir()):
        if (truth_path := path.with_suffix(".truth.json")).exists():
            rows = sorted(json.loads(truth_path.read_bytes()).get("boxes", []))
            if boxes := [(BoxSample(round(row[0] * US_PER_SECOND), *row[1:5]), row[5]) for row in rows if row[5]]:
                boxes_by_path[str(path)] = boxes
    archive.ingest(boxes_by_path, timezone="UTC", options=Options(keep_all=True))
    segments = {segment.recording.source: segment for segment in archive.segments()}
    return [
        Clip(segments[path].recording, segments[path].row.size[0] / segments[path].row.size[1], boxes)
        for path, boxes in boxes_by_path.items()
    ]


def link_annotated_boxes(clip: Clip) -> list[NewPiece]:
    """Link the clip's boxes by their motion, without their names."""
    linker, samples_by_number = TrackLinker(clip.aspect), defaultdict(list)
    for time_us, group in groupby((sample for sample, _ in clip.boxes), lambda sample: sample.time_us):
        samples = list(group)
        for number, sample in zip(linker.add_frame(time_us, samples), samples, strict=True):
            samples_by_number[number].append(sample)
    return [NewPiece(PieceRecord("", clip.aspect, tuple(samples))) for samples in samples_by_number.values()]


def replace_labels(archive: Archive, clips: list[Clip]) -> None:
    archive.labels.remove_all([label.id for label in archive.labels.list()])
    for clip in clips:
        ref = clip.recording.ref
        for index in np.unique(np.linspace(0, len(clip.boxes) - 1, TAUGHT_BOXES_PER_CLIP).round().astype(int)):
            sample, name = clip.boxes[index]
            archive.labels.add(ref.camera, to_datetime(ref.start_us + sample.time_us), box=sample.box, name=name)


def score_clip(archive: Archive, clip: Clip, origin: str) -> list[tuple[float, bool] | None]:
    """Return (confidence, is correct) for each box, or None if it is on no track with a prediction."""
    ref = clip.recording.ref
    time_range = to_datetime(ref.start_us), to_datetime(ref.start_us + clip.recording.duration_us)
    tracks = [track for track in archive.tracks.list(ref.camera, *time_range, origin=origin) if track.prediction]
    results = []
    for sample, name in clip.boxes:
        boxes = (interpolate_box(track.boxes, ref.start_us + sample.time_us, TIME_TOLERANCE_US) for track in tracks)
        iou, index = max(((compute_iou(sample.box, box), i) for i, box in enumerate(boxes) if box), default=(0, 0))
        results.append((tracks[index].prediction.probability, tracks[index].name == name) if iou >= MIN_IOU else None)
    return results


def measure_split(archive: Archive, folds: list[tuple[list[Clip], list[Clip]]], origin: str) -> str:
    """Return a table row for the (taught clips, scored clips) of `folds`."""
    results = []
    for taught_clips, scored_clips in folds:
        replace_labels(archive, taught_clips)
        archive.classifier.classify(origin=origin)
        results += [result for clip in scored_clips for result in score_clip(archive, clip, origin)]
    confidences, is_correct = np.array(sorted(filter(None, results))).T
    uncertain_error_fraction = (1 - is_correct[: len(is_correct) // 4]).sum() / max(1, (1 - is_correct).sum())
    fractions = len(is_correct) / len(results), is_correct.mean(), confidences.mean(), uncertain_error_fraction
    return f"{len(results):,} | " + " | ".join(f"{fraction:.0%}" for fraction in fractions)


def measure_retraining(archive: Archive, origin: str) -> str:
    track = archive.track_review.list_uncertain(origin=origin, limit=1)[0]
    archive.tracks.label(track.id, name=track.name)
    start_time = time.process_time()
    report = archive.classifier.classify(origin=origin)
    return (
        f"After one more label: {report.predicted_count:,} tracks in {time.process_time() - start_time:.1f} s of "
        f"processor time, with {report.embedded_crop_count} new crops."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--archive", type=Path, help="a directory for this benchmark alone, whose labels it replaces")
    parser.add_argument("--origin", choices=[ANNOTATED_ORIGIN, OWN_ORIGIN], action="append")
    parser.add_argument("--split", choices=["tuning", "validation"], action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Archive(arguments.archive or directory) as archive:
        clips = load_clips(archive, arguments.footage)
        pieces = [(clip.recording, link_annotated_boxes(clip)) for clip in clips]
        archive._open_catalog().tracks.replace_tracks(ANNOTATED_ORIGIN, pieces)
        validation_clips = clips[2::3]
        tuning_clips = [clip for clip in clips if clip not in validation_clips]
        held_out = [tuning_clips[index::TUNING_FOLD_COUNT] for index in range(TUNING_FOLD_COUNT)]
        folds_by_split = {
            "tuning": [([clip for clip in tuning_clips if clip not in scored], scored) for scored in held_out],
            "validation": [(tuning_clips, validation_clips)],
        }
        for origin in arguments.origin or [ANNOTATED_ORIGIN, OWN_ORIGIN]:
            print("| tracks | split | boxes | on a track | of those, named correctly | mean confidence ", end="")
            print("| errors in the least certain quarter |\n|---|---|---|---|---|---|---|")
            for split in arguments.split or folds_by_split:
                print(f"| {origin} | {split} | {measure_split(archive, folds_by_split[split], origin)} |", flush=True)
            print(measure_retraining(archive, origin))


if __name__ == "__main__":
    main()
