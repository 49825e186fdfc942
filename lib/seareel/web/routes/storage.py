"""The route for the sizes of the local video and of the tiers."""

from fastapi import APIRouter

from seareel.maintenance.policy.storage import StorageReport
from seareel.web.routes.common import ArchiveDependency

router = APIRouter(tags=["storage"])


@router.get("/storage")
def get_storage(archive: ArchiveDependency) -> StorageReport:
    """Return the size of the local video and of each tier, and the days until the disk is full."""
    return archive.retention.measure_storage()
