"""The directory in which an archive keeps its packs."""

import getpass
import os
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from seareel.catalog import cells
from seareel.catalog.catalog import Catalog
from seareel.catalog.keys import STILLS_ROW_KEY
from seareel.catalog.stills.packs import PackStore
from seareel.core.errors import InputError, StoreError
from seareel.core.files.filesystems import to_absolute_url
lazy from seareel.orm.stores.hbase_address import parse_address

_DIRECTORY_COLUMN = "property:folder"


def get_pack_directory(catalog: Catalog) -> str | None:
    """Return the URL of the pack directory, or None for an HBase archive that has not needed one yet.

    The default of any other archive is not stored, so that its directory or prefix can be moved.
    """
    stored_url = cells.read_record(catalog._store, "archive", STILLS_ROW_KEY, _DIRECTORY_COLUMN, str)
    is_in_hbase = catalog.location.startswith("hbase://")
    return stored_url or (None if is_in_hbase else to_absolute_url(f"{catalog.location}/stills"))


def set_pack_directory(catalog: Catalog, url: str) -> None:
    cells.update_record(
        catalog._store, "archive", STILLS_ROW_KEY, _DIRECTORY_COLUMN, "", lambda _: to_absolute_url(url)
    )


def open_packs_for_writing(catalog: Catalog) -> PackStore:
    """Return the archive's packs. If no directory is set, create and store the default one on HDFS."""
    if directory := get_pack_directory(catalog):
        return PackStore(directory)
    default_url = _get_default_hdfs_directory(catalog.location)
    try:
        PackStore(default_url).create_directory()
    except StoreError as error:
        raise InputError(
            f"{default_url}: the packs of stills cannot go here ({str(error.__cause__).splitlines()[0][:100]}); "
            "name a directory on HDFS, S3 or a shared disk with `seareel stills packs DIRECTORY`"
        ) from error
    return PackStore(
        cells.update_record(
            catalog._store,
            "archive",
            STILLS_ROW_KEY,
            _DIRECTORY_COLUMN,
            "",
            lambda stored_url: stored_url or default_url,
        )
    )


def _get_default_hdfs_directory(location: str) -> str:
    """Return a directory under the user's home on the HDFS of `core-site.xml`, or else on that of the HBase host."""
    address = parse_address(location)
    root = f"hdfs://{address.host}:8020"
    with suppress(OSError, ElementTree.ParseError):
        core_site = ElementTree.parse(Path(os.environ.get("HADOOP_CONF_DIR", "/etc/hadoop/conf"), "core-site.xml"))
        default_filesystem = (core_site.findtext("property[name='fs.defaultFS']/value") or "").strip()
        root = default_filesystem.rstrip("/") if default_filesystem.startswith("hdfs://") else root
    user = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    return f"{root}/user/{user}/seareel/{address.name}/stills"
