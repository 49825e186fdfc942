"""Write an iFDO 2.1 file from the user's header, the archive's metadata, and each clip's UUID, hash and annotations."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ifdo import ImageSetHeader  # type: ignore[import-untyped]
from pydantic import ValidationError

from seareel.core.errors import InputError
from seareel.core.files import csv_io
from seareel.core.timestamps import US_PER_SECOND, format_iso, to_datetime
from seareel.playback.clips.sidecar import Position, compute_sha256
from seareel.reports.exports.annotations import Annotation, Identification, scale_box
from seareel.reports.exports.clips import ExportedClip
from seareel.reports.exports.identifiers import derive_uuid
from seareel.reports.exports.ifdo_header import IFDO_FIELDS
from seareel.video.clipfile import embed_identifier

_IFDO_VERSION = "v2.1.0"
_POSITION_FIELDS = ("image-latitude", "image-longitude", "image-altitude-meters")
_UNCERTAINTY_FIELD = "image-coordinate-uncertainty-meters"
_NAMED_OBJECT_FIELDS = tuple(
    f"image-{name}" for name in ("context", "project", "event", "platform", "sensor", "pi", "license")
)
# These describe the files that are written now, whatever a header from another set says.
_GENERATED_FIELDS = (
    "image-set-uuid",
    "image-set-ifdo-version",
    "image-datetime",
    "image-datetime-format",
    "image-set-local-path",
    "image-annotations",
    "image-annotation-labels",
    "image-annotation-creators",
)
_FIELD_BY_SPELLING = {
    csv_io.normalize_name(spelling): name
    for name in (field.replace("_", "-") for field in ImageSetHeader.model_fields)
    for british in (name, name.replace("license", "licence").replace("meters", "metres"))
    for spelling in (british, british.removeprefix("image-"))
    if name not in ("image-uuid", "image-hash-sha256")
}


def build_header(user_header: Mapping[str, object], positions: Sequence[Position]) -> dict[str, Any]:
    """Validate `user_header`, and return the complete header except what the clips' content determines.

    `user_header` may be a whole iFDO document. `positions` are those of the clips.
    """
    nested_header = user_header.get("image-set-header")
    header = _normalize_field_names(nested_header if isinstance(nested_header, Mapping) else user_header)
    position_fields = [_position_to_fields(position) for position in positions]
    missing_position_fields = [name for name in _POSITION_FIELDS if not all(name in item for item in position_fields)]
    if missing := [name for name in (*IFDO_FIELDS, *missing_position_fields) if name not in header]:
        raise InputError(f"{', '.join(missing)}: required by iFDO, and unknown to Seareel; add to the header")
    for name in ("image-set-handle", "image-handle"):
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*:\S+", str(header[name])):
            raise InputError(f"{name} {str(header[name])[:80]!r}: this is not a URL; begin it like https://")
    header |= {name: {"name": header[name]} for name in _NAMED_OBJECT_FIELDS if isinstance(header[name], str)}
    creators = header["image-creators"]
    creators = [item.strip() for item in creators.split(";") if item.strip()] if isinstance(creators, str) else creators
    if isinstance(creators, list):
        header["image-creators"] = [{"name": item} if isinstance(item, str) else item for item in creators]
    generated = {"image-set-uuid": "", "image-set-ifdo-version": _IFDO_VERSION, "image-set-local-path": "."}
    defaults = {"image-coordinate-reference-system": "EPSG:4326", "image-acquisition": "video"}
    try:
        model = ImageSetHeader.model_validate(defaults | position_fields[0] | header | generated)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"{first_error['loc'][0]}: {first_error['msg'].lower()}; correct it in the header") from error
    validated: dict[str, Any] = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    for name, minimum in ((_UNCERTAINTY_FIELD, 0), ("image-altitude-meters", -11_000)):
        if validated.get(name) is None or not minimum <= validated[name] < math.inf:
            raise InputError(f"{name} {header[name]}: this is out of range; give a number from {minimum:,} up")
    return validated


def _normalize_field_names(user_header: Mapping[str, object]) -> dict[str, Any]:
    """Return the header under canonical field names, without empty or generated fields.

    A field may be spelt in any case, and without `image-`.
    """
    header: dict[str, Any] = {}
    for spelling, raw_value in user_header.items():
        if not (name := _FIELD_BY_SPELLING.get(csv_io.normalize_name(spelling))):
            raise InputError(f"{spelling[:60]}: an iFDO's header has no such field; correct it, or leave it out")
        if name in header:
            raise InputError(f"{spelling}: the header gives {name} twice; keep one")
        value = raw_value.strip() if isinstance(raw_value, str) else raw_value
        if value not in (None, "", [], {}) and name not in _GENERATED_FIELDS:
            header[name] = value
    return header


def _position_to_fields(position: Position) -> dict[str, float]:
    values = position.latitude, position.longitude, position.altitude_m
    return {name: value for name, value in zip(_POSITION_FIELDS, values, strict=True) if value is not None}


def write_ifdo(
    annotated_clips: Iterable[tuple[ExportedClip, Sequence[Annotation]]], header: Mapping[str, Any], directory: Path
) -> None:
    """Embed a UUID in each clip, and write `ifdo.json` to `directory`."""
    header = dict(header)
    handle_template = header.pop("image-handle")
    if "{name}" not in handle_template and "{uuid}" not in handle_template:
        handle_template = handle_template.rstrip("/") + "/{name}"
    items, labels_by_id, creators_by_id = {}, {}, {}
    for clip, annotations in annotated_clips:
        embed_identifier(clip.path, clip.uuid)
        start_text = f"{to_datetime(clip.start_us):%Y-%m-%d %H:%M:%S.%f}"
        header.setdefault("image-datetime", start_text)
        item: dict[str, Any] = {
            "image-uuid": str(clip.uuid),
            "image-hash-sha256": compute_sha256(clip.path),
            "image-handle": handle_template.replace("{name}", clip.path.name).replace("{uuid}", str(clip.uuid)),
            "image-datetime": start_text,
            **_position_to_fields(clip.run.position),
        }
        for annotation in annotations:
            label, creator = _describe_label(annotation.identification), _describe_creator(annotation.identification)
            labels_by_id[label["id"]], creators_by_id[creator["id"]] = label, creator
            item.setdefault("image-annotations", []).append(_build_annotation(annotation, clip, label, creator))
        items[clip.path.name] = [item]
    clip_uuids = [item["image-uuid"] for (item,) in items.values()]
    header["image-set-uuid"] = set_uuid = str(derive_uuid("image set", header["image-set-name"], clip_uuids))
    header["image-set-handle"] = header["image-set-handle"].replace("{uuid}", set_uuid)
    if labels_by_id:
        header["image-annotation-labels"] = list(labels_by_id.values())
        header["image-annotation-creators"] = list(creators_by_id.values())
    document = {"image-set-header": header, "image-set-items": items}
    (directory / "ifdo.json").write_text(json.dumps(document, indent=1) + "\n")


def _describe_label(identification: Identification) -> dict[str, str]:
    return {"id": identification.taxon or identification.display_name, "name": identification.display_name}


def _describe_creator(identification: Identification) -> dict[str, str]:
    """Return the entry of `image-annotation-creators`. Readers show only its name, so that marks a model too."""
    if identification.named_by == "person":
        return {"id": identification.author, "name": identification.author}
    model_name = identification.author or "Seareel tracker"
    return {"id": f"model:{model_name}", "name": f"{model_name} (model)", "type": "AI"}


def _build_annotation(
    annotation: Annotation, clip: ExportedClip, label: Mapping[str, str], creator: Mapping[str, str]
) -> dict[str, object]:
    """Return an entry of `image-annotations`, whose `frames` are seconds, and whose rectangles have four corners."""
    frame_indexes = sorted({*annotation.box_by_frame, annotation.frames[0], annotation.frames[-1]})
    coordinates = []
    for index in frame_indexes if annotation.box_by_frame else ():
        box = annotation.box_by_frame.get(index) or annotation.box_by_frame[frame_indexes[0]]
        left, top, right, bottom = scale_box(box, clip.size)
        coordinates.append([left, top, right, top, right, bottom, left, bottom])
    identification = annotation.identification
    # The field is required. If the time is unknown, the capture time is the earliest that it can be.
    created_us = identification.created_us or clip.start_us + clip.frame_times_us[frame_indexes[0]]
    label_use: dict[str, object] = {
        "label": label["id"],
        "annotator": creator["id"],
        "created-at": format_iso(created_us),
    }
    if identification.confidence is not None:
        label_use["confidence"] = round(identification.confidence, 4)
    return {
        "shape": "rectangle" if coordinates else "whole-image",
        "coordinates": coordinates,
        "frames": [clip.frame_times_us[index] / US_PER_SECOND for index in frame_indexes],
        "labels": [label_use],
    } | ({"disputed": True} if annotation.is_disputed else {})
