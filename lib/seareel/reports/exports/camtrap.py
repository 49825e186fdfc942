"""Write a Camtrap DP package: deployments, clips as media, and observations of events and of media."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from seareel.catalog.labels.names import is_animal_name
from seareel.catalog.labels.rows import Label, iter_overlapping_labels
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.core.intervals import Interval, clip_intervals, merge_intervals
from seareel.core.timestamps import US_PER_SECOND, to_datetime
from seareel.reports import events
from seareel.reports.exports.annotations import Annotation
from seareel.reports.exports.clips import ClipRequirements, ExportedClip
from seareel.reports.exports.dataset import COMMON_REQUIRED_FIELDS, Dataset, Deployment
from seareel.reports.exports.identifiers import derive_uuid
from seareel.reports.exports.records import Record, format_seconds, open_record_writer
from seareel.reports.exports.taxa import Taxon
from seareel.reports.exports.taxon_counts import count_predictions, count_sightings, join_values
from seareel.reports.review_state import filter_relevant_labels, find_labels_by_interval

REQUIRED_FIELDS = (*COMMON_REQUIRED_FIELDS, "sampling-design")
# The standard's timestamps have no fraction of a second.
CLIP_REQUIREMENTS = ClipRequirements(starts_on_whole_second=True)

_SPECIFICATION_URL = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
# A table must have all of its schema's columns, in order.
_COLUMNS_BY_TABLE = {
    "deployments": """
        deploymentID locationID locationName latitude longitude coordinateUncertainty deploymentStart deploymentEnd
        setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth cameraTilt cameraHeading detectionDistance
        timestampIssues baitUse featureType habitat deploymentGroups deploymentTags deploymentComments""",
    "media": """
        mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype exifData favorite
        mediaComments""",
    "observations": """
        observationID deploymentID mediaID eventID eventStart eventEnd observationLevel observationType cameraSetupType
        scientificName count lifeStage sex behavior individualID individualPositionRadius individualPositionAngle
        individualSpeed bboxX bboxY bboxWidth bboxHeight classificationMethod classifiedBy classificationTimestamp
        classificationProbability observationTags observationComments""",
}
_METHOD_BY_NAMER = {"person": "human", "model": "machine", "": None}
_MEDIA_TYPE_BY_SUFFIX = {".mp4": "video/mp4", ".mov": "video/quicktime"}


def write_package(
    dataset: Dataset, annotated_clips: Iterable[tuple[ExportedClip, Sequence[Annotation]]], directory: Path
) -> None:
    """Write the three tables and `datapackage.json` to `directory`, which also receives the clips."""
    builder = _ObservationBuilder(dataset)
    deployment_file, media_file, observation_file = (
        open_record_writer(directory / f"{table}.csv", columns.split()) for table, columns in _COLUMNS_BY_TABLE.items()
    )
    with deployment_file as write_deployment, media_file as write_media, observation_file as write_observation:
        for deployment in dataset.deployments:
            write_deployment(_build_deployment_record(dataset, deployment))
            for record in builder.iter_event_records(deployment):
                write_observation(record)
        for clip, annotations in annotated_clips:
            write_media(media_record := _build_media_record(dataset, clip))
            for record in builder.iter_media_records(clip, annotations):
                write_observation({name: media_record[name] for name in ("mediaID", "deploymentID")} | record)
    descriptor = _build_descriptor(dataset, builder.observed_taxa)
    (directory / "datapackage.json").write_text(json.dumps(descriptor, indent=1) + "\n")


def _build_deployment_record(dataset: Dataset, deployment: Deployment) -> Record:
    (rollups,) = open_rollup_readers(dataset.catalog, deployment.camera)
    _, sparse_us, dense_us, _ = rollups.measure_bins(np.array([deployment.start_us, deployment.end_us]))[0].tolist()
    latitude, longitude, depth_m = deployment.position
    return {
        "deploymentID": str(deployment.uuid),
        "locationID": str(derive_uuid("location", deployment.position)),
        "locationName": deployment.camera,
        "latitude": latitude,
        "longitude": longitude,
        "coordinateUncertainty": dataset.uncertainty_m,
        "deploymentStart": format_seconds(deployment.start_us),
        "deploymentEnd": format_seconds(deployment.end_us, round_up=True),
        "cameraID": deployment.camera,
        # A negative depth is an altitude, which is not the height above the ground that `cameraHeight` is.
        "cameraDepth": depth_m if depth_m is not None and depth_m >= 0 else None,
        "deploymentTags": f"usableSeconds:{round((sparse_us + dense_us) / US_PER_SECOND)}",
    }


def _build_media_record(dataset: Dataset, clip: ExportedClip) -> Record:
    first_slice, media_url = clip.run.slices[0].segment_slice, dataset.fields.get("media-url")
    deployment = next(
        entry
        for entry in dataset.deployments
        if (entry.camera, entry.position) == (clip.camera, clip.run.position) and first_slice.start_us < entry.end_us
    )
    return {
        "mediaID": str(clip.uuid),
        "deploymentID": str(deployment.uuid),
        "captureMethod": "activityDetection",
        "timestamp": format_seconds(clip.start_us),
        "filePath": f"{media_url.rstrip('/')}/{clip.path.name}" if media_url else clip.path.name,
        "filePublic": bool(media_url),
        "fileName": clip.path.name,
        "fileMediatype": _MEDIA_TYPE_BY_SUFFIX[clip.path.suffix],
    }


class _ObservationBuilder:
    """Builds the observation records, and collects the taxa that they name."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.observed_taxa: set[Taxon] = set()

    def iter_event_records(self, deployment: Deployment) -> Iterator[Record]:
        """Yield the event-level records, which exclude each other, so that their counts can be summed."""
        for interval, labels, state in self._iter_events(deployment):
            event_uuid = derive_uuid("event", deployment.camera, deployment.position, interval[0])
            shared_fields: Record = {"deploymentID": str(deployment.uuid), "eventID": str(event_uuid)}
            shared_fields |= {"observationLevel": "event", **_format_interval(interval)}
            for record in self._list_event_classifications(deployment.camera, interval, labels, state):
                key = record.get("scientificName") or record["observationType"]
                yield {"observationID": str(derive_uuid("observation", event_uuid, key))} | shared_fields | record

    def _iter_events(self, deployment: Deployment) -> Iterator[tuple[Interval, Sequence[Label], str]]:
        """Yield each event's (interval, labels, review state), then those of sightings that overlap no event."""
        catalog, bounds = self._dataset.catalog, (deployment.start_us, deployment.end_us)
        (rollups,) = open_rollup_readers(catalog, deployment.camera)
        sightings_by_key = {
            label.key: label
            for label in iter_overlapping_labels(catalog.db, deployment.camera, *bounds)
            if label.verdict == "seen" and not label.by_model
        }
        for event in events.attach_labels(
            catalog.db, deployment.camera, events.iter_overlapping_events(rollups.with_deleted_video(), *bounds)
        ):
            for label in filter_relevant_labels(event.labels, event.start_us, event.end_us):
                sightings_by_key.pop(label.key, None)
            for interval in clip_intervals([(event.start_us, event.end_us)], bounds):
                yield interval, event.labels, event.state
        intervals = clip_intervals(merge_intervals(label.interval for label in sightings_by_key.values()), bounds)
        for interval, labels in zip(
            intervals, find_labels_by_interval(catalog.db, deployment.camera, intervals), strict=True
        ):
            relevant = [label for label in labels if label.key in sightings_by_key or label.verdict == "nothing"]
            yield interval, relevant, "seen"

    def _list_event_classifications(
        self, camera: str, interval: Interval, labels: Sequence[Label], state: str
    ) -> list[Record]:
        """Return what people say of an event, or else what a model says, or else that it is unclassified."""
        counts = count_sightings(self._dataset, camera, labels, interval)
        if not counts and state != "nothing":
            counts = count_predictions(self._dataset, camera, interval)
        if counts:
            return [
                self._describe_animal(count.taxon, count.max_n, count.names)
                | _describe_classification(count.named_by, count.authors, count.created_us, count.confidence)
                | {"observationComments": count.disagreement and f"Reviewers disagree: {count.disagreement}"}
                for count in counts
            ]
        if state != "nothing":
            return [{"observationType": "unclassified"}]
        dismissals = [label for label in labels if label.verdict == "nothing" and not label.by_model]
        authors = join_values(label.author for label in dismissals)
        created_us = max((label.created_us or 0 for label in dismissals), default=0)
        return [{"observationType": "blank"} | _describe_classification("person", authors, created_us, None)]

    def iter_media_records(self, clip: ExportedClip, annotations: Sequence[Annotation]) -> Iterator[Record]:
        """Yield a media-level record for each label and track that may be an animal, with one of its boxes."""
        for annotation in annotations:
            identification = annotation.identification
            if not is_animal_name(identification.name):
                continue
            first_us, last_us = (clip.frame_times_us[annotation.frames[index]] for index in (0, -1))
            record: Record = {
                "observationID": str(derive_uuid("observation", clip.uuid, annotation.uuid)),
                "observationLevel": "media",
                "observationType": "unclassified",
                "observationComments": annotation.note,
                **_format_interval((clip.start_us + first_us, clip.start_us + last_us)),
            }
            if identification.named_by:
                taxon = self._dataset.taxa.get_taxon(identification.name, identification.taxon)
                record |= self._describe_animal(taxon, annotation.count or 1, identification.name)
                record |= _describe_classification(
                    identification.named_by, identification.author, identification.created_us, identification.confidence
                )
            tags = [str(record.get("observationTags", "")), annotation.track_id and f"track:{annotation.track_id}"]
            if boxes := list(annotation.box_by_frame.items()):
                frame_index, (left, top, right, bottom) = boxes[len(boxes) // 2]
                sides = {"bboxX": left, "bboxY": top, "bboxWidth": right - left, "bboxHeight": bottom - top}
                record |= {name: float(f"{side:.6g}") for name, side in sides.items()}
                tags.append(f"bboxSeconds:{clip.frame_times_us[frame_index] / US_PER_SECOND}")
            yield record | {"observationTags": " | ".join(filter(None, tags))}

    def _describe_animal(self, taxon: Taxon, count: int, names: str) -> Record:
        self.observed_taxa.add(taxon)
        tags = " | ".join(f"name:{name}" for name in names.split(" | ") if name not in ("", taxon.scientific_name))
        return {
            "observationType": "animal",
            "scientificName": taxon.scientific_name,
            "count": count,
            "observationTags": tags,
        }


def _format_interval(interval: Interval) -> Record:
    return {"eventStart": format_seconds(interval[0]), "eventEnd": format_seconds(interval[1], round_up=True)}


def _describe_classification(named_by: str, authors: str, created_us: int | None, confidence: float | None) -> Record:
    return {
        "classificationMethod": _METHOD_BY_NAMER[named_by],
        "classifiedBy": authors,
        "classificationTimestamp": format_seconds(created_us) if created_us else None,
        "classificationProbability": confidence and round(confidence, 4),
    }


def _build_descriptor(dataset: Dataset, taxa: Iterable[Taxon]) -> dict[str, object]:
    fields = dataset.fields
    west, south, east, north = dataset.bounding_box
    start_date, end_date = (to_datetime(time_us).date().isoformat() for time_us in dataset.time_range)
    resource_fields = {
        "profile": "tabular-data-resource",
        "format": "csv",
        "mediatype": "text/csv",
        "encoding": "utf-8",
    }
    return {
        "profile": f"{_SPECIFICATION_URL}/camtrap-dp-profile.json",
        "id": str(dataset.uuid),
        "created": format_seconds(time.time_ns() // 1000),
        "title": fields["title"],
        "description": fields["description"],
        "contributors": [
            {
                "title": fields["contact"],
                "email": fields["email"],
                "organization": fields["organization"],
                "role": "contact",
            },
            {"title": fields["organization"], "role": "publisher"},
        ],
        "sources": [{"title": "Seareel", "version": version("seareel")}],
        "licenses": [
            {"name": dataset.license.spdx_id, "path": dataset.license.url, "scope": scope}
            for scope in ("data", "media")
        ],
        "project": {
            "title": fields["title"],
            "samplingDesign": dataset.sampling_design,
            "captureMethod": ["activityDetection"],
            "individualAnimals": False,
            "observationLevel": ["event", "media"],
        },
        "spatial": {
            "type": "Polygon",
            "coordinates": [[[west, south], [east, south], [east, north], [west, north], [west, south]]],
        },
        "temporal": {"start": start_date, "end": end_date},
        "taxonomic": [{"scientificName": name} | ({"taxonID": uri} if uri else {}) for name, uri in sorted(taxa)],
        "resources": [
            {"name": table, "path": f"{table}.csv", "schema": f"{_SPECIFICATION_URL}/{table}-table-schema.json"}
            | resource_fields
            for table in _COLUMNS_BY_TABLE
        ],
    }
