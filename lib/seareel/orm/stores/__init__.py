"""The storage back ends for rows: an embedded SQLite store, HBase, and S3 for backups."""

from pathlib import Path

from seareel.core.errors import InputError
from seareel.orm.stores.base import (
    BUILTIN_TABLES,
    CellAddress,
    Cells,
    DiskFullError,
    ReadOnlyError,
    Store,
    StoreCorruptionError,
    Table,
)
from seareel.orm.stores.embedded import EmbeddedStore

# happybase parses its Thrift interface on import, which would slow down commands on an embedded store.
lazy from seareel.orm.stores.hbase import open_hbase_store
lazy from seareel.orm.stores.s3_store import S3Store

__all__ = [
    "BUILTIN_TABLES",
    "CellAddress",
    "Cells",
    "DiskFullError",
    "ReadOnlyError",
    "Store",
    "StoreCorruptionError",
    "Table",
    "open_store",
]


def open_store(location: str, *, create: bool = False) -> Store:
    """Open the store at `location`, which is a directory, `hbase://HOST:PORT/NAME` or `s3://BUCKET/PREFIX`.

    With `create`, create it if needed.
    """
    if location.startswith("hbase://"):
        return open_hbase_store(location, create=create)
    if location.startswith("s3://"):
        return S3Store(location, create=create)
    if "://" in location:
        raise InputError(
            f"{location}: an archive is a directory, hbase://HOST:PORT/NAME or s3://BUCKET/PREFIX; name one of those"
        )
    return EmbeddedStore(Path(location), create=create)
