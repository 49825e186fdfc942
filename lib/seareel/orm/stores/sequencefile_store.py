"""The `sequencefile` placement: video is stored in SequenceFiles, and its HBase cells hold references to it.

A record is written, and its file closed, before its cell. A crash therefore leaves at most an unreferenced
record, which `reclaim_space` removes. Each open store appends to its own file.
"""

import os
import threading
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated

import msgspec
from fsspec.implementations.local import LocalFileSystem
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from seareel.core.errors import DamageError
from seareel.core.files.filesystems import open_filesystem, translate_os_errors
from seareel.core.files.hdfs import BeingWrittenError
from seareel.core.files.sequencefile import SequenceFileWriter, read_record
from seareel.orm.stores.base import Cells, CellSwap, Store, Table, validate_cell_sizes
lazy from seareel.orm.stores.hbase import HBaseStore

_MAX_FILE_BYTES = 1 << 30
# A writer abandons a file after the idle timeout, so `reclaim_space` may safely rewrite a much older one.
_WRITER_IDLE_TIMEOUT_SECONDS = 600
_INACTIVE_FILE_SECONDS = 3600
_REWRITE_BELOW_LIVE_FRACTION = 0.75
_retry_on_os_error = retry(
    retry=retry_if_exception_type(OSError), stop=stop_after_attempt(5), wait=wait_exponential(0.1), reraise=True
)


class _RecordReference(msgspec.Struct, frozen=True):
    """The content of a video cell: the location, size and checksum of its record."""

    file: Annotated[str, msgspec.Meta(pattern=r"^\w\w/\w+\.seq$")] = msgspec.field(name="file")
    offset: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = msgspec.field(name="offset")
    size: int = msgspec.field(name="size")
    crc32: int = msgspec.field(name="crc32")


class SequenceFileStore(Store):
    """Wraps an `HBaseStore`, and redirects the video cells of the `segments` table to SequenceFiles."""

    def __init__(self, hbase_store: HBaseStore, directory_url: str) -> None:
        self._hbase_store = hbase_store
        self._url = directory_url
        with translate_os_errors(self._url):
            self._fs, self._directory = open_filesystem(directory_url)
        # An S3 object cannot be appended to.
        self._max_file_bytes = 0 if directory_url.startswith("s3://") else _MAX_FILE_BYTES
        self._lock = threading.Lock()
        self._active_file: tuple[str, SequenceFileWriter, float] | None = None

    def put_all(self, table: Table, rows: Mapping[bytes, Mapping[str, bytes]]) -> None:
        stored_rows = {key: dict(cells) for key, cells in rows.items()}
        for cells in rows.values():
            validate_cell_sizes(cells)
        video_cells = [
            (key, column, value)
            for key, cells in rows.items()
            for column, value in cells.items()
            if _is_video_column(table, column)
        ]
        with translate_os_errors(self._url):
            references = self._append_records(video_cells) if video_cells else []
        for (key, column, _), reference in zip(video_cells, references, strict=True):
            stored_rows[key][column] = reference
        self._hbase_store.put_all(table, stored_rows)

    @_retry_on_os_error
    def _append_records(self, cells: Sequence[tuple[bytes, str, bytes]]) -> list[bytes]:
        """Write each (key, column, value) durably as a record, and return their encoded references."""
        references = []
        with self._lock:
            name, writer = self._acquire_file()
            with self._fs.open(f"{self._directory}/{name}", "ab" if writer.size else "wb") as file:
                for key, column, value in cells:
                    offset = writer.append_record(file, f"{key.hex()} {column}", value)
                    references.append(_RecordReference(name, offset, len(value), zlib.crc32(value)))
                if isinstance(self._fs, LocalFileSystem):
                    file.flush()
                    os.fsync(file.fileno())
            self._active_file = name, writer, time.monotonic()
        return [msgspec.json.encode(reference) for reference in references]

    def _acquire_file(self) -> tuple[str, SequenceFileWriter]:
        """Return the name and writer of the file to append to, creating a file if the active one cannot be reused.

        The caller makes it active again after a complete record, so nothing is appended after a failed write.
        """
        active_file, self._active_file = self._active_file, None
        if active_file:
            name, writer, last_used_time = active_file
            is_usable = (
                writer.size < self._max_file_bytes and time.monotonic() - last_used_time < _WRITER_IDLE_TIMEOUT_SECONDS
            )
            if is_usable and self._fs.size(f"{self._directory}/{name}") == writer.size:
                return name, writer
        # HDFS allows about a million entries in a directory.
        file_id = uuid.uuid4().hex
        self._fs.makedirs(f"{self._directory}/{file_id[:2]}", exist_ok=True)
        return f"{file_id[:2]}/{file_id}.seq", SequenceFileWriter(file_id)

    def get_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        if not any(_is_video_column(table, column) for column in columns):
            return self._hbase_store.get_all(table, keys, columns)
        with suppress(OSError):
            return self._read_rows_by_file(table, keys, columns)
        return {key: cells for key in keys if (cells := self._get_with_video(table, key, columns))}

    def _read_rows_by_file(self, table: Table, keys: Sequence[bytes], columns: Sequence[str]) -> dict[bytes, Cells]:
        """Read the rows with one get, and open each file once. Raise `OSError` if a file is missing or in use."""
        rows = self._hbase_store.get_all(table, keys, columns)
        cells_by_file = defaultdict[str, list[tuple[Cells, str, _RecordReference]]](list)
        for cells in rows.values():
            for column in (column for column in cells if _is_video_column(table, column)):
                reference = _decode_reference(cells[column])
                cells_by_file[reference.file].append((cells, column, reference))
        for file_cells in cells_by_file.values():
            values = self._read_records([reference for _, _, reference in file_cells])
            for (cells, column, _), value in zip(file_cells, values, strict=True):
                cells[column] = value
        return rows

    def _get_with_video(self, table: Table, key: bytes, columns: Sequence[str]) -> Cells:
        with translate_os_errors(self._url):
            try:
                return self._read_row(table, key, columns)
            except FileNotFoundError as error:
                raise DamageError(f"{self._url}: a file of row {key!r} is missing; restore it from a copy") from error

    @_retry_on_os_error
    def _read_row(self, table: Table, key: bytes, columns: Sequence[str]) -> Cells:
        # A retry reads the cell again, since `reclaim_space` may just have moved its record.
        cells = self._hbase_store.get(table, key, columns)
        return {
            column: self._read_video_cell(cell) if _is_video_column(table, column) else cell
            for column, cell in cells.items()
        }

    def _read_video_cell(self, cell: bytes) -> bytes:
        """Return the video that `cell` refers to, recovering the file's lease if a writer still has it open."""
        reference = _decode_reference(cell)
        try:
            return self._read_records([reference])[0]
        except BeingWrittenError:
            pass
        with self._lock:  # The writer may be another thread of this store.
            try:
                return self._read_records([reference])[0]
            except BeingWrittenError:
                # A dead writer would hold the lease for 20 minutes. A live one continues in a new file.
                self._fs.recover_lease(f"{self._directory}/{reference.file}")
                return self._read_records([reference])[0]

    def _read_records(self, references: Sequence[_RecordReference]) -> list[bytes]:
        """Return the values of `references`, which are all in one file."""
        url, values = f"{self._url}/{references[0].file}", []
        with self._fs.open(f"{self._directory}/{references[0].file}", "rb", block_size=4096) as file:
            for reference in references:
                values.append(read_record(file, reference.offset, url).value)
                if zlib.crc32(values[-1]) != reference.crc32:
                    raise DamageError(
                        f"{url}: the record at byte {reference.offset:,} fails its checksum; restore it from a copy"
                    )
        return values

    def scan(
        self, table: Table, start: bytes, stop: bytes | None, columns: Sequence[str], *, reverse: bool = False
    ) -> Iterator[tuple[bytes, Cells]]:
        return self._hbase_store.scan(table, start, stop, columns, reverse=reverse)

    def delete_all(self, table: Table, keys: Sequence[bytes], columns: Sequence[str] | None = None) -> None:
        self._hbase_store.delete_all(table, keys, columns)

    def list_tables(self) -> list[Table]:
        return self._hbase_store.list_tables()

    def drop_table(self, table: Table) -> None:
        self._hbase_store.drop_table(table)

    def compare_and_set_all(self, table: Table, swaps: Sequence[CellSwap]) -> list[bool]:
        return self._hbase_store.compare_and_set_all(table, swaps)

    def reclaim_space(self) -> None:
        """Delete the inactive files with enough unreferenced data, after moving their referenced records."""
        with translate_os_errors(self._url):
            # List the files before reading the cells: an inactive file gains no new references.
            inactive_files = self._list_inactive_files()
            live_bytes: dict[str, int] = defaultdict(int)
            for _, _, _, reference in self._iter_references():
                live_bytes[reference.file] += reference.size
            files_to_delete = {
                name for name, size in inactive_files.items() if live_bytes[name] <= size * _REWRITE_BELOW_LIVE_FRACTION
            }
            for key, column, cell, reference in self._iter_references():
                if reference.file in files_to_delete:
                    (new_cell,) = self._append_records([(key, column, self._read_video_cell(cell))])
                    # If this fails, the cell was deleted or overwritten, and no longer needs the file.
                    self._hbase_store.compare_and_set("segments", key, column, cell, new_cell)
            for name in files_to_delete:
                self._fs.rm_file(f"{self._directory}/{name}")
        self._hbase_store.reclaim_space()

    def _list_inactive_files(self) -> dict[str, int]:
        """Return the size of each file that no writer can still append to, by relative name."""
        self._fs.invalidate_cache()
        return {
            path.removeprefix(f"{self._directory}/"): info["size"]
            for path, info in self._fs.find(self._directory, detail=True).items()
            if path.endswith(".seq") and time.time() - self._fs.modified(path).timestamp() > _INACTIVE_FILE_SECONDS
        }

    def _iter_references(self) -> Iterator[tuple[bytes, str, bytes, _RecordReference]]:
        """Yield (row key, column, cell, decoded reference) for every video cell."""
        for key, cells in self._hbase_store.scan_cells("segments", b"", None, ["data"], reverse=False):
            for column, cell in cells.items():
                if _is_video_column("segments", column):
                    yield key, column, cell, _decode_reference(cell)

    def close(self) -> None:
        self._hbase_store.close()


def _decode_reference(cell: bytes) -> _RecordReference:
    try:
        return msgspec.json.decode(cell, type=_RecordReference)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamageError(f"a cell does not say where its video is ({error}); run `seareel verify`") from error


def _is_video_column(table: Table, column: str) -> bool:
    """Return whether the cell or family `column` holds video. A segment's features are small, and stay in HBase."""
    return table == "segments" and (column == "data" or column.startswith(("data:video", "data:reduced")))
