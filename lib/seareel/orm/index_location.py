"""Locate and open an archive's index. The location is stored in the archive, so that every client uses the same."""

import hashlib
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from seareel.core.errors import InputError
from seareel.orm.indexes.base import Index
from seareel.orm.stores import Store
from seareel.orm.table_copy import get_or_create_archive_id
lazy from seareel.orm.indexes.embedded import EmbeddedIndex
lazy from seareel.orm.indexes.opensearch import OpenSearchIndex

EMBEDDED_INDEX = "embedded"
_INDEX_LOCATION_CELL = "property:index"


def read_index_location(store: Store) -> str:
    """Return the stored index location: `embedded` (the default) or the URL of OpenSearch."""
    cells = store.get("archive", b"archive", [_INDEX_LOCATION_CELL])
    return cells.get(_INDEX_LOCATION_CELL, EMBEDDED_INDEX.encode()).decode()


def write_index_location(store: Store, index_location: str) -> None:
    store.put("archive", b"archive", {_INDEX_LOCATION_CELL: index_location.encode()})


def open_index(store: Store, archive_location: str, index_location: str) -> Index:
    """Open the index at `index_location` for the archive whose store is `store`."""
    if index_location == EMBEDDED_INDEX:
        return EmbeddedIndex(_resolve_index_directory(archive_location))
    _validate_index_url(index_location)
    if not find_spec("opensearchpy"):
        raise InputError(f"{index_location}: OpenSearch needs its client; install Seareel with its extra `opensearch`")
    archive_id = get_or_create_archive_id(store)
    return OpenSearchIndex(index_location, archive_id.decode() if archive_id else _hash_location(archive_location))


def create_temporary_directory() -> TemporaryDirectory[str]:
    """Create a directory on the temporary file system with the most free space.

    The default temporary directory is often on the archive's own disk, which may be full.
    """
    parents = (os.environ.get("TMPDIR", "/tmp"), "/var/tmp", "/dev/shm")
    writable_parents = (parent for parent in parents if os.access(parent, os.W_OK))
    parent_directory = max(writable_parents, key=lambda parent: shutil.disk_usage(parent).free, default=None)
    return TemporaryDirectory(prefix="seareel-", dir=parent_directory)


def _validate_index_url(url: str) -> None:
    if "@" in url:
        raise InputError("the index's address is stored in the archive; put USER:PASSWORD in SEAREEL_OPENSEARCH_AUTH")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{url}: an index is `{EMBEDDED_INDEX}`, or OpenSearch at http://HOST:PORT or https://HOST:PORT"
        )


def _resolve_index_directory(archive_location: str) -> Path:
    """Return the embedded index's directory: inside a writable local archive, and otherwise in the user's cache."""
    index_directory = Path(archive_location, "index")
    existing_directory = index_directory if index_directory.exists() else archive_location
    if "://" not in archive_location and os.access(existing_directory, os.W_OK):
        return index_directory
    default_cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seareel", "index")
    cache_directory = Path(os.environ.get("SEAREEL_INDEX_CACHE") or default_cache_directory)
    return cache_directory.absolute() / _hash_location(archive_location)


def _hash_location(location: str) -> str:
    """Return a short hash of an archive's path, or of its URL without the query."""
    address = location.partition("?")[0] if "://" in location else location
    return hashlib.sha256(os.fsencode(address)).hexdigest()[:16]
