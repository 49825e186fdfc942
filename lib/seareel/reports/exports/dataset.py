"""Collect and validate what Camtrap DP and Darwin Core both need: metadata, deployments and scientific names."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from seareel.catalog.cameras import Camera
from seareel.catalog.catalog import Catalog
from seareel.catalog.deletions import iter_recorded_segments
from seareel.catalog.labels.names import is_animal_name
from seareel.catalog.labels.rows import iter_overlapping_labels
from seareel.catalog.rollups.label_days import count_label_names
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.catalog.segment_slices import clip_segments
from seareel.catalog.tracks.reader import iter_tracks
from seareel.core.errors import InputError
from seareel.core.files.csv_io import normalize_name
from seareel.core.timestamps import CameraInterval
from seareel.playback.clips.sidecar import Position, resolve_position
from seareel.reports.exports.dataset_fields import DATASET_FIELDS, SAMPLING_DESIGNS
from seareel.reports.exports.identifiers import derive_uuid
from seareel.reports.exports.taxa import TaxonTable, parse_taxa

COMMON_REQUIRED_FIELDS = ("title", "description", "contact", "email", "organization", "license")

_UNCERTAINTY_FIELD = "coordinate-uncertainty-meters"
_MAX_LISTED_NAMES = 50
_FIELD_BY_SPELLING = {
    normalize_name(spelling): name
    for name in DATASET_FIELDS
    for spelling in (name, name.replace("license", "licence").replace("meters", "metres").replace("ization", "isation"))
}


class License(NamedTuple):
    spdx_id: str
    title: str
    url: str


# GBIF and OBIS accept no others.
_LICENSES = (
    License("CC0-1.0", "Public Domain (CC0 1.0)", "http://creativecommons.org/publicdomain/zero/1.0/legalcode"),
    License(
        "CC-BY-4.0",
        "Creative Commons Attribution (CC-BY) 4.0 License",
        "http://creativecommons.org/licenses/by/4.0/legalcode",
    ),
    License(
        "CC-BY-NC-4.0",
        "Creative Commons Attribution Non Commercial (CC-BY-NC) 4.0 License",
        "http://creativecommons.org/licenses/by-nc/4.0/legalcode",
    ),
)
_LICENSE_BY_SPELLING = {
    normalize_name(spelling): entry
    for entry in _LICENSES
    for spelling in (entry.spdx_id, entry.spdx_id.rpartition("-")[0])
}
_DESIGN_BY_SPELLING = {normalize_name(design): design for design in SAMPLING_DESIGNS}


@dataclass(frozen=True)
class Deployment(CameraInterval):
    """The time from a camera's first footage at one position to its last."""

    position: Position
    uuid: UUID


@dataclass(frozen=True)
class Dataset:
    """The validated inputs of an export."""

    catalog: Catalog
    fields: Mapping[str, str]
    """The text fields that the user gave, by their names in `DATASET_FIELDS`."""
    deployments: Sequence[Deployment]
    taxa: TaxonTable
    track_origin: str | None

    @property
    def license(self) -> License:
        return _LICENSE_BY_SPELLING[normalize_name(self.fields["license"])]

    @property
    def sampling_design(self) -> str:
        return _DESIGN_BY_SPELLING[normalize_name(self.fields["sampling-design"])]

    @property
    def uncertainty_m(self) -> int | None:
        """In whole metres, as Camtrap DP requires."""
        text = self.fields.get(_UNCERTAINTY_FIELD)
        return max(1, math.ceil(float(text))) if text else None

    @property
    def uuid(self) -> UUID:
        return derive_uuid("data set", self.fields["organization"], self.fields["title"])

    @property
    def bounding_box(self) -> tuple[float, float, float, float]:
        """The west, south, east and north limits of the deployments."""
        latitudes = [deployment.position.latitude or 0 for deployment in self.deployments]
        longitudes = [deployment.position.longitude or 0 for deployment in self.deployments]
        return min(longitudes), min(latitudes), max(longitudes), max(latitudes)

    @property
    def time_range(self) -> tuple[int, int]:
        """The first and the last microsecond of footage."""
        return min(entry.start_us for entry in self.deployments), max(entry.end_us for entry in self.deployments) - 1


def build_dataset(
    catalog: Catalog,
    camera: str | None,
    time_range: tuple[int | None, int | None],
    metadata: Mapping[str, object],
    required_fields: Sequence[str],
    track_origin: str | None,
) -> Dataset:
    """Return the data set, or raise one `InputError` that lists everything that is missing or invalid."""
    values = _normalize_field_names(metadata)
    taxon_by_name = parse_taxa(values.pop("taxa", {}))
    fields = {name: _normalize_text(name, value) for name, value in values.items()}
    deployments = [
        deployment
        for camera_row in catalog.cameras.select_cameras(camera)
        for deployment in _list_deployments(catalog, camera_row, time_range)
    ]
    if not deployments:
        raise InputError(f"{camera or 'the archive'}: no footage in that time; `seareel segments` lists what there is")
    cameras = dict.fromkeys(deployment.camera for deployment in deployments)
    camera_rollups = [rollups for name in cameras for rollups in open_rollup_readers(catalog, name)]
    taxa = TaxonTable(count_label_names(catalog, camera_rollups, include_models=True), taxon_by_name)
    dataset = Dataset(catalog, fields, deployments, taxa, track_origin)
    if problems := [*_iter_field_problems(fields, required_fields), *_iter_content_problems(dataset)]:
        raise InputError(f"this cannot be published yet: {'; '.join(problems)}")
    return dataset


def _normalize_field_names(metadata: Mapping[str, object]) -> dict[str, object]:
    """Return the non-empty values of `metadata` by canonical field name."""
    values: dict[str, object] = {}
    for spelling, value in metadata.items():
        if not (name := _FIELD_BY_SPELLING.get(normalize_name(str(spelling)))):
            remedy = f"use one of {', '.join(DATASET_FIELDS)}, and indent the lines below `taxa:`"
            raise InputError(f"{str(spelling)[:60]}: the metadata has no such field; {remedy}")
        if name in values:
            raise InputError(f"{spelling}: the metadata gives {name} twice; keep one")
        if value is not None and str(value).strip():
            values[name] = value
    return values


def _normalize_text(field_name: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(f"{field_name}: this field takes one value, not a list or mapping; put quotes around it")
    # XML cannot hold control characters or lone surrogates.
    return " ".join(re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", str(value)).split())


def _iter_field_problems(fields: Mapping[str, str], required_fields: Sequence[str]) -> Iterator[str]:
    if missing := [name for name in required_fields if not fields.get(name)]:
        yield f"give {', '.join(missing)} in the --metadata file, which --template prints"
    for name, text in fields.items():
        if name == "license" and normalize_name(text) not in _LICENSE_BY_SPELLING:
            yield f"change license {text[:60]!r} to CC0, CC-BY or CC-BY-NC, since GBIF and OBIS accept no others"
        elif name == "sampling-design" and normalize_name(text) not in _DESIGN_BY_SPELLING:
            yield f"change sampling-design {text[:60]!r} to one of {', '.join(SAMPLING_DESIGNS)}"
        elif name == "email" and not re.fullmatch(r"[^\s@]+@[^\s@]+\.[^\s@]+", text):
            yield f"change email {text[:60]!r} to one address"
        elif name == "media-url" and (not re.fullmatch(r"https?://\S+", text) or ".." in text):
            yield f"change media-url {text[:60]!r} to a URL that begins with https://"
        elif name == _UNCERTAINTY_FIELD and not re.fullmatch(r"\d{1,7}(\.\d+)?", text):
            yield f"change {name} {text[:60]!r} to a number such as 2.5"


def _iter_content_problems(dataset: Dataset) -> Iterator[str]:
    if cameras := sorted({entry.camera for entry in dataset.deployments if entry.position.latitude is None}):
        yield f"give a position to {_format_names(cameras)} with `seareel camera set ID --position LAT,LON`"
    unresolved_names = {
        dataset.taxa.names.resolve(name, taxon)[0]
        for name, taxon in sorted(set(_iter_used_names(dataset)))
        if is_animal_name(name) and not dataset.taxa.register_name(name, taxon)
    }
    if unresolved_names:
        yield f"give scientific names for {_format_names(unresolved_names)} under `taxa:` in the metadata"


def _format_names(names: Iterable[str]) -> str:
    sorted_names = sorted(names)
    surplus = len(sorted_names) - _MAX_LISTED_NAMES
    return ", ".join(map(repr, sorted_names[:_MAX_LISTED_NAMES])) + (f" and {surplus:,} more" if surplus > 0 else "")


def _iter_used_names(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the (name, taxon) of each label and track that the export includes."""
    for deployment in dataset.deployments:
        scope = deployment.camera, deployment.start_us, deployment.end_us
        for label in iter_overlapping_labels(dataset.catalog.db, *scope):
            if (label.verdict == "seen" or label.count == 0) and (dataset.track_origin or not label.by_model):
                yield label.name, label.taxon
        if dataset.track_origin is not None:
            for track in iter_tracks(dataset.catalog, *scope, dataset.track_origin):
                yield track.naming.name, track.naming.taxon


def _list_deployments(catalog: Catalog, camera: Camera, time_range: tuple[int | None, int | None]) -> list[Deployment]:
    """Return the camera's deployments in the range. Their UUIDs do not depend on the range, or on later footage."""
    deployments: list[Deployment] = []
    move_times_us = [
        change.since_us
        for change in camera.changes
        if change.since_us and (change.latitude, change.depth_m) != (None, None)
    ]
    for segment_slice in clip_segments(iter_recorded_segments(catalog, camera.name, *time_range), *time_range):
        position = resolve_position(segment_slice.segment, camera.changes)
        if deployments and deployments[-1].position == position:
            deployments[-1] = replace(deployments[-1], end_us=max(deployments[-1].end_us, segment_slice.end_us))
        else:
            # A camera that returns to an earlier position starts another deployment.
            moved_us = max((time_us for time_us in move_times_us if time_us <= segment_slice.start_us), default=None)
            uuid = derive_uuid("deployment", camera.name, position, moved_us)
            if any(deployment.uuid == uuid for deployment in deployments):
                # Footage that was copied from another camera has positions that the settings do not record.
                uuid = derive_uuid("deployment", uuid, segment_slice.start_us)
            deployments.append(Deployment(camera.name, segment_slice.start_us, segment_slice.end_us, position, uuid))
    return deployments
