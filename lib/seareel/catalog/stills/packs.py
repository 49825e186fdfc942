"""Read and write packs: append-only SequenceFiles that each hold images of one period."""

import io
import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO

from fsspec.implementations.local import LocalFileSystem

from seareel.catalog.stills.names import StillLocation, compute_digest, generate_pack_name, get_pack_path
from seareel.catalog.write_lease import OpenPacks
from seareel.core.errors import DamageError
from seareel.core.files.filesystems import open_filesystem, translate_os_errors
from seareel.core.files.hdfs import BeingWrittenError
from seareel.core.files.sequencefile import SequenceFileWriter, read_record

# One block of HDFS.
MAX_PACK_BYTES = 128 << 20
# This much is read with a record's header, so a small image takes one round trip.
_READ_AHEAD_BYTES = 16 << 10
_MAX_IDLE_FILES = 256
# An append is one write of what is already in memory.
_APPEND_POLLS, _APPEND_POLL_SECONDS = 100, 0.1
_REMEDY = "add its file again, or repair it with `seareel verify --mend-from COPY`"


class PackStore:
    """The packs under one local, HDFS or S3 directory."""

    def __init__(self, url: str) -> None:
        self.url = url.removeprefix("file://")
        with translate_os_errors(self.url):
            self._fs, self._directory = open_filesystem(url)
        self._is_local = isinstance(self._fs, LocalFileSystem)
        # Opening a file on HDFS costs more than reading an image from it.
        self._idle_files: dict[str, BinaryIO] = {}

    def _get_path(self, pack: str) -> str:
        return f"{self._directory}/{get_pack_path(pack)}"

    def create_directory(self) -> None:
        with translate_os_errors(self.url):
            self._fs.makedirs(self._directory, exist_ok=True)

    def read_image(self, location: StillLocation) -> bytes:
        """Return the image at `location` with one seek. Raise `DamageError` if it is missing or fails its digest."""
        if file := self._idle_files.pop(location.pack, None):
            # The pack may have grown, or been replaced, since this was opened.
            with suppress(OSError, DamageError):
                return self._read_verified_image(file, location)
        with translate_os_errors(self.url):
            try:
                return self._read_with_retry(location.pack, lambda file: self._read_verified_image(file, location))
            except FileNotFoundError as error:
                raise DamageError(f"{location}: its pack is missing from {self.url}; {_REMEDY}") from error

    def _read_with_retry(self, pack: str, read: Callable[[BinaryIO], bytes]) -> bytes:
        """Open `pack` and call `read`. While a writer holds the file, retry, and finally revoke its lease."""

        def open_and_read() -> bytes:
            return read(self._fs.open(self._get_path(pack), "rb", block_size=_READ_AHEAD_BYTES))

        for _ in range(_APPEND_POLLS):
            with suppress(BeingWrittenError):
                return open_and_read()
            time.sleep(_APPEND_POLL_SECONDS)
        # A dead writer would hold the file for 20 minutes. A live one continues in a new pack.
        self._fs.recover_lease(self._get_path(pack))
        return open_and_read()

    def _read_verified_image(self, file: BinaryIO, location: StillLocation) -> bytes:
        """Read and verify one image, and then close `file` or keep it for reuse."""
        try:
            data = read_record(file, location.offset, location.pack).value
        except DamageError:
            data = b""
        except BaseException:
            file.close()
            raise
        is_valid = compute_digest(data) == location.digest
        if is_valid and not self._is_local:
            if len(self._idle_files) >= _MAX_IDLE_FILES:
                self._idle_files = {}
            self._idle_files[location.pack] = file
        else:
            file.close()
        if not is_valid:
            raise DamageError(
                f"{location}: its bytes in {self.url}/{get_pack_path(location.pack)} fail their checksum; {_REMEDY}"
            )
        return data

    def append_images(
        self, period: str, images: Sequence[tuple[str, bytes]], open_packs: OpenPacks
    ) -> list[StillLocation]:
        """Append `images`, as (original name, bytes), durably to a pack of `period`, and return their locations."""
        with translate_os_errors(self.url):
            # Remove the entry first, so that nothing is appended to the pack after a failure.
            pack, size = open_packs.pop(period, ("", 0))
            if pack:
                with suppress(OSError):
                    if self._fs.size(self._get_path(pack)) == size:
                        return self._append_to_pack(period, pack, size, images, open_packs)
            return self._append_to_pack(period, generate_pack_name(period), 0, images, open_packs)

    def _append_to_pack(
        self, period: str, pack: str, size: int, images: Sequence[tuple[str, bytes]], open_packs: OpenPacks
    ) -> list[StillLocation]:
        writer, records = SequenceFileWriter(pack), io.BytesIO()
        writer.size = size
        locations = [
            StillLocation(pack, writer.append_record(records, key, data), compute_digest(data)) for key, data in images
        ]
        if size:
            self._write_file(self._get_path(pack), "ab", records.getbuffer())
        else:
            self._write_pack_atomically(pack, records.getbuffer())
        # An object in S3 cannot grow.
        if writer.size < MAX_PACK_BYTES and not self.url.startswith("s3://"):
            open_packs[period] = pack, writer.size
        return locations

    def extend_pack_from(self, source: PackStore, pack: str) -> int:
        """Copy `pack` from `source` if this store's version is a prefix of it, and return the number of bytes added."""
        source_bytes, target_bytes = source._read_pack(pack), self._read_pack(pack)
        if len(source_bytes) == len(target_bytes) or not source_bytes.startswith(target_bytes):
            return 0
        with translate_os_errors(self.url):
            self._write_pack_atomically(pack, source_bytes)
        return len(source_bytes) - len(target_bytes)

    def delete_pack(self, pack: str) -> None:
        with translate_os_errors(self.url), suppress(FileNotFoundError):
            self._fs.rm_file(self._get_path(pack))

    def _read_pack(self, pack: str) -> bytes:
        """Return all bytes of `pack`, or b"" if it does not exist."""

        def read_and_close(file: BinaryIO) -> bytes:
            with file:
                return file.read()

        with translate_os_errors(self.url), suppress(FileNotFoundError):
            return self._read_with_retry(pack, read_and_close)
        return b""

    def _write_pack_atomically(self, pack: str, content: bytes | memoryview) -> None:
        """Write `pack` under a temporary name and rename it, because a truncated SequenceFile can appear complete."""
        path = self._get_path(pack)
        directory = path.rpartition("/")[0]
        if self.url.startswith("s3://"):
            return self._write_file(path, "wb", content)
        self._fs.makedirs(directory, exist_ok=True)
        temporary_path = f"{directory}/.{uuid.uuid4().hex}.part"
        try:
            self._write_file(temporary_path, "wb", content)
        except BaseException:
            with suppress(OSError):
                self._fs.rm_file(temporary_path)
            raise
        self._fs.mv(temporary_path, path)
        for parent in (directory, self._directory, os.path.dirname(self._directory)) if self._is_local else ():
            _fsync_directory(parent)
        return None

    def _write_file(self, path: str, mode: str, content: bytes | memoryview) -> None:
        with self._fs.open(path, mode) as file:
            file.write(content)
            if self._is_local:
                file.flush()
                os.fsync(file.fileno())


def _fsync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
