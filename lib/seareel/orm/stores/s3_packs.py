"""The objects in which an archive in S3 keeps the values of `data` cells. Each is written once, by one write."""

import errno
import re
import uuid
import zlib
from collections.abc import Mapping
from contextlib import suppress

import fsspec

from seareel.core.errors import DamageError
from seareel.orm.stores.base import CellAddress
from seareel.orm.stores.s3_log import DataReference

# Reading this many unneeded bytes takes less time than another request.
_MAX_GAP_BYTES = 64 << 10


class DataPacks:
    """Reads and writes the packs under one prefix. Its methods raise `OSError` if a request fails."""

    def __init__(self, file_system: fsspec.AbstractFileSystem, prefix: str) -> None:
        self._fs, self._directory = file_system, f"{prefix}/packs"

    def _get_path(self, pack: str) -> str:
        return f"{self._directory}/{pack}.pack"

    def write_pack(self, values: Mapping[CellAddress, bytes]) -> dict[CellAddress, DataReference]:
        pack, offset, references = uuid.uuid4().hex, 0, {}
        for address, value in values.items():
            references[address] = DataReference(pack, offset, len(value), zlib.crc32(value))
            offset += len(value)
        if values:
            self._fs.pipe_file(self._get_path(pack), b"".join(values.values()))
        return references

    def read_values(self, references: Mapping[CellAddress, DataReference]) -> dict[CellAddress, bytes]:
        """Read the values, with one request for each run of them. Raise `DamageError` if one is missing or corrupt."""
        runs: list[list[tuple[CellAddress, DataReference]]] = []
        for address, reference in sorted(references.items(), key=lambda item: (item[1].pack, item[1].offset)):
            last = runs[-1][-1][1] if runs else None
            if not last or last.pack != reference.pack or reference.offset > last.offset + last.size + _MAX_GAP_BYTES:
                runs.append([])
            runs[-1].append((address, reference))
        paths = [self._get_path(run[0][1].pack) for run in runs]
        starts = [run[0][1].offset for run in runs]
        ends = [max(reference.offset + reference.size for _, reference in run) for run in runs]
        values, results = {}, self._fs.cat_ranges(paths, starts, ends) if runs else []
        for run, path, start, result in zip(runs, paths, starts, results, strict=True):
            # A range beyond the end of a truncated object gives EINVAL.
            if isinstance(result, FileNotFoundError) or getattr(result, "errno", None) == errno.EINVAL:
                result = b""
            elif isinstance(result, BaseException):
                raise result
            for address, reference in run:
                values[address] = value = result[reference.offset - start : reference.offset - start + reference.size]
                if (len(value), zlib.crc32(value)) != (reference.size, reference.crc32):
                    raise DamageError(f"s3://{path}: this object is missing or corrupt; run `seareel verify`")
        return values

    def list_sizes(self) -> dict[str, int]:
        """Return the size of each pack by name. An object with any other kind of name is not the archive's."""
        with suppress(FileNotFoundError):
            return {
                match[1]: info["size"]
                for info in self._fs.ls(self._directory, detail=True)
                if (match := re.search(r"/([0-9a-f]{32})\.pack$", info["name"]))
            }
        return {}

    def delete_pack(self, pack: str) -> None:
        self._fs.rm_file(self._get_path(pack))
