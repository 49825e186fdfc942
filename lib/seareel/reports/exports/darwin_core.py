"""Write a Darwin Core Archive: an event core of deployments and their periods, with occurrences and measurements."""

import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from datetime import tzinfo
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from seareel.core.files.atomic_write import write_atomically
from seareel.core.intervals import Interval
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.exports.darwin_core_xml import EVENTS, MEASUREMENTS, OCCURRENCES, Table, build_eml, build_meta_xml
from seareel.reports.exports.dataset import Dataset, Deployment
from seareel.reports.exports.identifiers import derive_uuid
from seareel.reports.exports.records import Record, format_seconds, open_record_writer
from seareel.reports.exports.sampling_periods import SamplingPeriod, iter_sampling_periods
from seareel.reports.exports.taxon_counts import TaxonCount

_NERC_URL = "http://vocab.nerc.ac.uk/collection"
_DURATION_FIELDS: Record = {
    "measurementType": "duration of usable video",
    "measurementTypeID": f"{_NERC_URL}/P01/current/AZDRZZ01/",
    "measurementUnit": "seconds",
    "measurementUnitID": f"{_NERC_URL}/P06/current/UTBB/",
}
_MAX_N_FIELDS: Record = {
    "measurementType": "MaxN",
    "measurementTypeID": f"{_NERC_URL}/P01/current/OCOUNT01/",
    "measurementUnit": "individuals",
    "measurementMethod": "The largest number of individuals visible at once",
}
_ABSENCE_REMARK = "Not seen in any video in which motion was detected, all of which was reviewed"


@dataclass(frozen=True)
class DarwinCoreSummary:
    """The numbers of records in a Darwin Core Archive."""

    event_count: int
    presence_count: int
    absence_count: int


def write_darwin_core_archive(dataset: Dataset, period: CalendarPeriod, zone: tzinfo, path: Path) -> DarwinCoreSummary:
    """Write the ZIP file `path` atomically."""
    tables, record_counts = (EVENTS, OCCURRENCES, MEASUREMENTS), Counter[object]()
    with write_atomically(path) as temporary_path, TemporaryDirectory() as directory:
        event_file, occurrence_file, measurement_file = (
            open_record_writer(Path(directory, table.file_name), table.columns) for table in tables
        )
        with event_file as write_event, occurrence_file as write_occurrence, measurement_file as write_measurement:
            writers = dict(zip(tables, (write_event, write_occurrence, write_measurement), strict=True))
            for table, record in _iter_records(dataset, period, zone):
                writers[table](record)
                record_counts[record.get("occurrenceStatus", table)] += 1
        with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as zip_file:
            zip_file.writestr("meta.xml", build_meta_xml())
            zip_file.writestr("eml.xml", build_eml(dataset))
            for table in tables:
                zip_file.write(Path(directory, table.file_name), table.file_name)
    return DarwinCoreSummary(record_counts[EVENTS], record_counts["present"], record_counts["absent"])


def _iter_records(dataset: Dataset, period: CalendarPeriod, zone: tzinfo) -> Iterator[tuple[Table, Record]]:
    previous_deployment = None
    for deployment, sampling_period in iter_sampling_periods(dataset, period, zone):
        if deployment is not previous_deployment:
            record = _build_event_record(dataset, deployment, (deployment.start_us, deployment.end_us))
            yield EVENTS, record | {"eventID": str(deployment.uuid), "eventType": "deployment"}
            previous_deployment = deployment
        # Not its end, so that the last period keeps its identifier as footage is added.
        identity = deployment.camera, deployment.position, sampling_period.interval[0], astuple(period)
        event_id = str(derive_uuid("period", *identity))
        record = _build_event_record(dataset, deployment, sampling_period.interval)
        record |= {"eventID": event_id, "parentEventID": str(deployment.uuid), "eventType": "survey"}
        yield EVENTS, record | {"sampleSizeValue": sampling_period.usable_seconds, "sampleSizeUnit": "second"}
        measurement: Record = {"eventID": event_id, "measurementID": str(derive_uuid("duration", event_id))}
        yield MEASUREMENTS, measurement | _DURATION_FIELDS | {"measurementValue": sampling_period.usable_seconds}
        for count in sampling_period.counts:
            occurrence_id = str(derive_uuid("occurrence", event_id, count.taxon.scientific_name))
            identifiers: Record = {"eventID": event_id, "occurrenceID": occurrence_id}
            yield OCCURRENCES, identifiers | _build_occurrence_record(dataset, count, sampling_period)
            measurement = {"measurementID": str(derive_uuid("MaxN", occurrence_id)), "measurementValue": count.max_n}
            yield MEASUREMENTS, identifiers | measurement | _MAX_N_FIELDS


def _build_event_record(dataset: Dataset, deployment: Deployment, interval: Interval) -> Record:
    """Return the terms of every event. GBIF does not inherit all of them from the parent."""
    latitude, longitude, depth_m = deployment.position
    underwater_depth_m = depth_m if depth_m is not None and depth_m >= 0 else None
    return {
        "eventDate": f"{format_seconds(interval[0])}/{format_seconds(interval[1] - 1)}",
        "samplingProtocol": "fixed underwater video camera",
        "locationID": str(derive_uuid("location", deployment.position)),
        "locationRemarks": f"Camera {deployment.camera}",
        "decimalLatitude": latitude,
        "decimalLongitude": longitude,
        "geodeticDatum": "EPSG:4326",
        "coordinateUncertaintyInMeters": dataset.uncertainty_m,
        "minimumDepthInMeters": underwater_depth_m,
        "maximumDepthInMeters": underwater_depth_m,
        "datasetName": dataset.fields["title"],
        "rightsHolder": dataset.fields["organization"],
        "license": dataset.license.url,
    }


def _build_occurrence_record(dataset: Dataset, count: TaxonCount, sampling_period: SamplingPeriod) -> Record:
    is_predicted = count.named_by == "model"
    remark = "" if sampling_period.is_reviewed or is_predicted else "Not all of the video was reviewed"
    identification_remarks = (
        f"Highest probability: {count.confidence:.2f}" if count.confidence else "",
        count.disagreement and f"Reviewers disagree: {count.disagreement}",
    )
    references = dataset.fields.get("identification-references")
    return {
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present" if count.max_n else "absent",
        "occurrenceRemarks": remark if count.max_n else _ABSENCE_REMARK,
        "scientificName": count.taxon.scientific_name,
        "scientificNameID": count.taxon.uri,
        "kingdom": "Animalia",
        "verbatimIdentification": count.names,
        "organismQuantity": count.max_n,
        "organismQuantityType": "individuals (MaxN)",
        "identifiedBy": count.authors,
        "dateIdentified": format_seconds(count.created_us) if count.created_us else None,
        "identificationVerificationStatus": "PredictedByMachine" if is_predicted else "ValidatedByHuman",
        "identificationReferences": " | ".join(filter(None, (references, f"Seareel {version('seareel')}"))),
        "identificationRemarks": "; ".join(filter(None, identification_remarks)),
    }
