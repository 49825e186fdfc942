"""The objects in which an archive in S3 keeps its changes: numbered log entries, and snapshots that sum them up.

An entry is created only if its number is unused, which orders all writers. Entries are never deleted, since a writer
that is behind could otherwise reuse a number.
"""

import gzip
import io
import re
import secrets
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched
from typing import IO

import fsspec
import msgspec

from seareel.core.errors import DamageError, StoreError
from seareel.orm.stores.base import Cells, Table

_CONCURRENT_READS = 32


class DataReference(msgspec.Struct, frozen=True):
    """Where the value of a `data` cell is."""

    pack: str = msgspec.field(name="pack")
    offset: int = msgspec.field(name="offset")
    size: int = msgspec.field(name="size")
    crc32: int = msgspec.field(name="crc32")


class PutCells(msgspec.Struct, frozen=True, tag_field="op", tag="put"):
    table: Table = msgspec.field(name="table")
    key: bytes = msgspec.field(name="key")
    values: Cells = msgspec.field(name="property")
    references: dict[str, DataReference] = msgspec.field(name="data")


class DeleteCells(msgspec.Struct, frozen=True, tag_field="op", tag="delete"):
    table: Table = msgspec.field(name="table")
    key: bytes = msgspec.field(name="key")
    columns: tuple[str, ...] = msgspec.field(name="columns")


class DropTable(msgspec.Struct, frozen=True, tag_field="op", tag="drop"):
    table: Table = msgspec.field(name="table")


class RetirePack(msgspec.Struct, frozen=True, tag_field="op", tag="retire"):
    """No later entry may refer to `pack`, so it can be deleted."""

    pack: str = msgspec.field(name="pack")


class _EndMarker(msgspec.Struct, frozen=True, tag_field="op", tag="end"):
    """The last line of an object. By its random `id`, a writer whose reply was lost recognises its own entry."""

    id: str = msgspec.field(name="id")


type Change = PutCells | DeleteCells | DropTable | RetirePack
_LINE_DECODER = msgspec.json.Decoder(PutCells | DeleteCells | DropTable | RetirePack | _EndMarker)


class ChangeLog:
    """Reads and writes the log and the snapshots under one prefix. Its methods raise `OSError` if a request fails."""

    def __init__(self, file_system: fsspec.AbstractFileSystem, prefix: str) -> None:
        self._fs, self._prefix = file_system, prefix

    def _get_path(self, directory: str, number: int) -> str:
        return f"{self._prefix}/{directory}/{number:012}.jsonl.gz"

    def list_numbers(self, directory: str) -> list[int]:
        """Return the ascending numbers of the objects in `directory`, which is `log` or `snapshots`."""
        with suppress(FileNotFoundError):
            paths = self._fs.ls(f"{self._prefix}/{directory}", detail=False)
            return sorted(int(match[1]) for path in paths if (match := re.search(r"/(\d{12})\.jsonl\.gz$", path)))
        return []

    def create_log(self) -> None:
        """Create the first entry, which is empty. Raise `StoreError` if the server lets it be created twice."""
        if self.append_entry(1, []) and self.append_entry(1, []):
            self._fs.rm_file(self._get_path("log", 1))
            raise StoreError(
                f"s3://{self._prefix}: this server ignores If-None-Match, so concurrent writers would overwrite each "
                "other; upgrade it, or copy to a directory"
            )

    def append_entry(self, number: int, changes: Iterable[Change]) -> bool:
        """Create the entry `number`, and return False if another writer has created it."""
        _write_changes(content := io.BytesIO(), changes)
        try:
            self._fs.pipe_file(self._get_path("log", number), content.getvalue(), mode="create")
        except OSError:
            if (stored := self.read_entry(number)) is None:
                raise
            return stored == content.getvalue()
        return True

    def read_entry(self, number: int) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self._get_path("log", number)))
        return None

    def iter_entries(self, numbers: range) -> Iterator[bytes]:
        """Yield the content of each entry, which is empty for a missing one."""
        for batch in batched(numbers, _CONCURRENT_READS, strict=False):
            for result in self._fs.cat_ranges([self._get_path("log", number) for number in batch], None, None):
                if isinstance(result, BaseException) and not isinstance(result, FileNotFoundError):
                    raise result
                yield result if isinstance(result, bytes) else b""

    def iter_snapshot_changes(self, number: int) -> Iterator[Change]:
        with self._fs.open(self._get_path("snapshots", number), "rb") as file:
            yield from iter_changes(file)

    def replace_snapshots(self, number: int, changes: Iterable[Change]) -> None:
        """Store `changes` as the state after the entry `number`, and delete the earlier snapshots."""
        with tempfile.NamedTemporaryFile() as file:
            _write_changes(file, changes)
            file.flush()
            self._fs.put_file(file.name, self._get_path("snapshots", number))
        for old_number in self.list_numbers("snapshots"):
            if old_number < number:
                self._fs.rm_file(self._get_path("snapshots", old_number))


def iter_changes(file: IO[bytes]) -> Iterator[Change]:
    """Yield the changes of an entry or a snapshot. Raise `DamageError`, possibly after some, if it is corrupt."""
    is_complete = False
    try:
        with gzip.open(file) as lines:
            for change in map(_LINE_DECODER.decode, lines):
                if not (is_complete := isinstance(change, _EndMarker)):
                    yield change
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamageError("is corrupt") from error
    if not is_complete:
        raise DamageError("is missing or incomplete")


def _write_changes(file: IO[bytes], changes: Iterable[Change]) -> None:
    with gzip.open(file, "wb", compresslevel=1) as lines:
        lines.writelines(msgspec.json.encode(change) + b"\n" for change in changes)
        lines.write(msgspec.json.encode(_EndMarker(secrets.token_hex(16))) + b"\n")
