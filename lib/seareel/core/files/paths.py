"""Normalize the paths that callers pass, and recognise the paths that belong to an archive."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

PathInput = str | os.PathLike[str]

DATABASE_NAME = "archive.sqlite"
TIER_MARKER_NAME = "seareel-tier.txt"
# Other entries of an archive's directory are the user's. Some file systems ignore case.
_ARCHIVE_ENTRY_PATTERN = re.compile(
    r"archive\.(sqlite.*|new|damaged-.*|reserve.*)|machine|needs-repair|index|stills|spool|scratch", re.IGNORECASE
)


def find_owning_archive(path: PathInput) -> Path | None:
    """Return the directory of the archive that reserves `path`, as named or with symlinks resolved, or None."""
    for candidate in (Path(os.path.realpath(path)), Path(os.path.abspath(path))):
        for entry in (candidate, *candidate.parents):
            if _ARCHIVE_ENTRY_PATTERN.fullmatch(entry.name) and os.path.isfile(entry.with_name(DATABASE_NAME)):
                return entry.parent
    return None


def to_path_strings(paths: PathInput | Iterable[PathInput]) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def is_parquet_path(path: PathInput) -> bool:
    return os.fspath(path).lower().endswith(".parquet")
