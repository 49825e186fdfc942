"""Seareel: an archive for fixed seafloor cameras."""

from seareel.archive import Archive
from seareel.catalog.records import Segment
from seareel.core.errors import DamageError, InputError, SeareelError, StoreError, TierOfflineError
from seareel.core.settings import CameraSettings, Options
from seareel.search.query import Archived, Effort, Match

__all__ = [
    "Archive",
    "Archived",
    "CameraSettings",
    "DamageError",
    "Effort",
    "InputError",
    "Match",
    "Options",
    "SeareelError",
    "Segment",
    "StoreError",
    "TierOfflineError",
]
