"""Backfills the features or embeddings of one row. Each result is stored at once, so it is computed only once."""

from dataclasses import dataclass

import numpy as np

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.segments import StoredSegment
from seareel.catalog.stills.rows import Still
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.image import appearance
from seareel.search.thumbnails import decode_still, read_segment_crops
from seareel.tracking.stored_footage import extract_stored_detections
from seareel.tracking.writer import describe_detections
from seareel.vision.embeddings.registry import ModelWeights, load_model


@dataclass(frozen=True)
class BackfillTask:
    """The key of one segment or still that lacks features or embeddings."""

    key: str
    is_still: bool = False


def backfill_features(catalog: Catalog, task: BackfillTask) -> str:
    """Compute and store a segment's features. Return an error message if it is corrupt or offline, else ""."""
    try:
        if segment := catalog.get_segment(task.key):
            features = describe_detections(segment.row, extract_stored_detections(catalog, segment))
            catalog.segments.put_features(segment.row, features)
    except (DamageError, TierOfflineError) as error:
        return str(error)
    return ""


def backfill_embeddings(catalog: Catalog, task: BackfillTask, weights: ModelWeights) -> str:
    """Compute and store a row's embeddings. Return an error message if it is corrupt or offline, else ""."""
    row_type: type[Still | StoredSegment] = Still if task.is_still else StoredSegment
    try:
        row = catalog.db.get(row_type, task.key, fields=["se", "recognised"])
        if not isinstance(row, Still | StoredSegment) or weights.name in row.recognised:
            return ""
        vectors_by_model, images = dict(row.se or {}), []
        if isinstance(row, Still):
            # One image may be stored under several names and times, which share its embedding.
            canonical_still = catalog.db.get(Still, row.digest, fields=["se"])
            vectors_by_model |= canonical_still.se if canonical_still and canonical_still.se else {}
            images = [] if weights.name in vectors_by_model else [decode_still(catalog, row.name)]
        elif segment := catalog.get_segment_if_visible(row.row):
            images = [appearance.decode_image(crop, task.key) for crop in read_segment_crops(catalog, segment)]
        else:
            return ""
        if images:
            vectors_by_model[weights.name] = load_model(weights).embed_images(images).astype(np.float16)
        catalog.db.update(
            row_type, task.key, se=orm.Vectors(vectors_by_model), recognised=(*row.recognised, weights.name)
        )
    except (DamageError, TierOfflineError) as error:
        return str(error)
    return ""
