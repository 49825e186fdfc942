"""Routes for exports: one request creates the file, and another downloads it."""

import threading
from dataclasses import dataclass

import anyio
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, ConfigDict

from seareel.core.settings import CameraSettings, get_settings_at
from seareel.reports.exports.dataset_fields import DATASET_FIELDS, SAMPLING_DESIGNS
from seareel.reports.exports.ifdo_header import IFDO_FIELDS
from seareel.web import export_worker
from seareel.web.downloads import Download, DownloadManager
from seareel.web.export_worker import Export
from seareel.web.routes.common import ArchiveDependency, CameraParameter, describe_binary_response, run_until_disconnect

router = APIRouter(tags=["exports"])


@dataclass(frozen=True)
class DatasetFields:
    """The metadata of Camtrap DP and Darwin Core."""

    descriptions: dict[str, str]
    sampling_designs: tuple[str, ...]


class Position(BaseModel):
    """A camera's position in decimal degrees, and its depth in metres."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    latitude: float | None
    longitude: float | None
    depth_m: float | None = None


@router.get("/dataset-fields")
def get_dataset_fields() -> DatasetFields:
    """Return the fields of the `header` of a Camtrap DP or Darwin Core export."""
    return DatasetFields(DATASET_FIELDS, SAMPLING_DESIGNS)


@router.get("/positions")
def list_positions(archive: ArchiveDependency) -> dict[str, Position]:
    """Return the position of each camera that has footage, as it was at the start of that footage."""
    settings_by_camera = {
        camera.name: get_settings_at(camera.changes, extent[0])
        for camera in archive.cameras()
        if (extent := archive.review.extent(camera.name))
    }
    return {
        name: Position.model_validate(settings, from_attributes=True) for name, settings in settings_by_camera.items()
    }


@router.put("/position", status_code=204)
def set_position(archive: ArchiveDependency, camera: CameraParameter, position: Position) -> None:
    """Set the position that applies to the camera's footage until any dated change of its settings."""
    archive.set_camera(archive.cameras(camera)[0].name, CameraSettings(**position.model_dump()))


@router.get("/ifdo-fields")
def ifdo_fields() -> dict[str, str]:
    """Return the fields that the `header` of an iFDO export requires, with their descriptions."""
    return dict(IFDO_FIELDS)


@router.post("/exports", status_code=201)
async def make_export(request: Request, archive: ArchiveDependency, export: Export) -> Download:
    """Create an export, and respond when its file is complete. Disconnecting earlier cancels the export."""
    downloads: DownloadManager = request.app.state.downloads
    await anyio.to_thread.run_sync(export_worker.check_export_limits, archive, export)
    return await run_until_disconnect(
        request, lambda: downloads.create_download(archive.location, export), threading.Event()
    )


@router.get("/download", response_class=FileResponse, responses=describe_binary_response("application/zip", "text/csv"))
async def download(request: Request, id: str) -> FileResponse:
    """Download an export's file, which is kept for up to an hour."""
    if not (path := request.app.state.downloads.get_path(id)):
        raise HTTPException(404, "this export has expired; create it again")
    return FileResponse(path, filename=path.name, headers={"Cache-Control": "no-store"})
