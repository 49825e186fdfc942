"""The code that the `classify` job's tasks run."""

from dataclasses import dataclass

import numpy as np

from seareel.catalog.records import RecordingRef
from seareel.catalog.tracks.prediction import Prediction
from seareel.catalog.tracks.reader import iter_tracks
from seareel.classification.embeddings import CropEmbedder
from seareel.classification.linear_model import LinearModel
from seareel.core.image.trajectory import BoxSample
from seareel.core.intervals import Interval

OBJECTS_PER_TASK = 100


@dataclass(frozen=True)
class ClassifyParameters:
    """What all tasks of one job share."""

    origin: str
    model_name: str
    for_words: bool
    classifier: LinearModel | None
    """None if the job only embeds."""


@dataclass(frozen=True)
class ClassifyTask:
    """Some tracks and labelled boxes of one recording."""

    recording: RecordingRef
    interval: Interval
    """A capture time that overlaps each of the tracks."""
    track_ids: tuple[str, ...]
    """The id of a track's later piece is ignored, since the task that has its first piece handles all of it."""
    box_samples: tuple[BoxSample, ...] = ()


@dataclass
class TaskResult:
    """The counts of one task."""

    embedded_crop_count: int = 0
    predicted_count: int = 0
    labelled_count: int = 0
    unembedded_count: int = 0
    """The tracks that have neither intact footage nor a stored crop."""


def run_classify_task(embedder: CropEmbedder, task: ClassifyTask, parameters: ClassifyParameters) -> TaskResult:
    """Embed what is not cached and, given a classifier, store a prediction for each track that no person has named."""
    catalog, classifier, track_ids = embedder.catalog, parameters.classifier, set(task.track_ids)
    nearby_tracks = iter_tracks(catalog, task.recording.camera, *task.interval, parameters.origin)
    tracks = [track for track in nearby_tracks if track.id in track_ids]
    result = TaskResult(embedder.embed_boxes(task.recording, task.box_samples))
    if classifier:
        result.labelled_count = sum(track.naming.named_by == "person" for track in tracks)
        tracks = [track for track in tracks if track.naming.named_by != "person"]
    embeddings_by_piece_id, crop_count = embedder.embed_pieces([piece for track in tracks for piece in track.pieces])
    result.embedded_crop_count += crop_count
    if not classifier:
        return result
    predictions: dict[str, Prediction] = {}
    for track in tracks:
        piece_ids = [piece.id for piece in track.pieces]
        if embeddings := [embeddings_by_piece_id[key] for key in piece_ids if key in embeddings_by_piece_id]:
            predictions |= dict.fromkeys(piece_ids, classifier.predict_name(np.concatenate(embeddings)))
            result.predicted_count += 1
        else:
            result.unembedded_count += 1
    catalog.tracks.write_predictions(predictions, [piece.recording for track in tracks for piece in track.pieces])
    return result
