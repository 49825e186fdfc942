"""Routes for the shapes that are drawn on a camera's view: its masks and its counting line."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field

from seareel.archive import Archive
from seareel.catalog.cameras import StaleSettingError
from seareel.core import timestamps
from seareel.core.settings import CameraSettings, get_settings_at
from seareel.web.routes.common import ArchiveDependency, CameraParameter, TimeParameter

router = APIRouter(tags=["cameras"])

Points = tuple[tuple[float, float], ...]
Polygons = tuple[Points, ...]


@dataclass(frozen=True)
class Masks:
    """A set of masks, and the time from which they apply."""

    masks: Polygons
    since_us: int | None


@dataclass(frozen=True)
class Line:
    """A counting line, which has two points or none, and the time from which it applies."""

    line: Points
    since_us: int | None


@dataclass(frozen=True)
class Drawings:
    """Every dated version of a camera's masks and counting line, in time order."""

    masks: list[Masks]
    masks_revision: str
    lines: list[Line]
    line_revision: str


class _DatedChange(BaseModel):
    """A change that applies to footage captured from `since` onwards."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    since: Annotated[str | None, Field(max_length=64)] = None
    revision: Annotated[
        str | None, Field(max_length=64, description="From `drawings`. If it is out of date, the status is 409.")
    ] = None


class NewMasks(_DatedChange):
    """Masks to save."""

    masks: Annotated[Polygons, Field(description="Vertices, as fractions of the upright frame from its top left")]


class NewLine(_DatedChange):
    """A counting line to save."""

    line: Annotated[Points, Field(description="Two points as in a mask, or none to remove the line")]


@router.get("/drawings")
def get_drawings(archive: ArchiveDependency, camera: CameraParameter) -> Drawings:
    """Return the camera's masks and counting lines of all dates, with the revisions that a save should name."""
    (camera_row,) = archive.cameras(camera)
    changes = camera_row.changes
    return Drawings(
        [Masks(change.masks, change.since_us) for change in changes if change.masks is not None],
        camera_row.compute_revision("masks"),
        [Line(change.counting_line, change.since_us) for change in changes if change.counting_line is not None],
        camera_row.compute_revision("counting_line"),
    )


@router.get("/masks")
def masks(archive: ArchiveDependency, camera: CameraParameter, time: TimeParameter) -> Masks:
    """Return the masks that apply to footage captured at `time`, and the time from which they apply."""
    time_us, (camera_row,) = timestamps.parse_time_us(time), archive.cameras(camera)
    active_settings = get_settings_at((change for change in camera_row.changes if change.masks is not None), time_us)
    return Masks(active_settings.masks or (), active_settings.since_us)


@router.put("/masks", status_code=204)
def set_masks(archive: ArchiveDependency, camera: CameraParameter, new: NewMasks) -> None:
    """Replace the masks for footage ingested from now on. An animal inside a mask is not detected."""
    _save_setting(archive, camera, "masks", CameraSettings(masks=new.masks), new)


@router.put("/counting-line", status_code=204)
def set_counting_line(archive: ArchiveDependency, camera: CameraParameter, new: NewLine) -> None:
    """Replace the counting line. It also applies to footage that is already archived."""
    _save_setting(archive, camera, "counting_line", CameraSettings(counting_line=new.line), new)


def _save_setting(
    archive: Archive,
    camera: str,
    setting: Literal["masks", "counting_line"],
    settings: CameraSettings,
    change: _DatedChange,
) -> None:
    revisions = None if change.revision is None else {str(setting): change.revision}
    try:
        archive.set_camera(archive.cameras(camera)[0].name, settings, change.since, revisions=revisions)
    except StaleSettingError as error:
        raise HTTPException(409, str(error)) from error
