"""The files of one tier, on any file system that `open_filesystem` supports.

URL/ID/seareel-tier.txt       the marker, whose absence means that the tier is offline and not that it is empty
URL/ID/objects/XX/NAME.seq    an object; XX is the start of NAME
URL/ID/claims/INSTANCE.json   the claim of one copy of the archive
"""

import errno
import os
import posixpath
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from fsspec import AbstractFileSystem

from seareel.core.errors import DamageError, InputError, TierOfflineError
from seareel.core.files.filesystems import open_filesystem
from seareel.core.files.paths import TIER_MARKER_NAME

OBJECT_BYTES = 64 << 20
"""The size up to which payloads are packed into one object. A larger payload is an object by itself."""

_MARKER_CONTENT = b"This directory holds the only copy of video that a Seareel archive has moved. Do not change it.\n"
# S3 gets a smaller object in one request, so that a crash leaves no parts of it.
_S3_PART_BYTES = 2 * OBJECT_BYTES
_READ_BACK_BYTES = 16 << 20
_OFFLINE_REMEDY = "mount or reconnect it, check its permissions, then try again"


def get_display_url(url: str) -> str:
    return url.removeprefix("file://")


class TierDirectory:
    """The directory of one tier. Every failure to reach it raises `TierOfflineError`. Threads may share it."""

    def __init__(self, url: str, tier_id: str) -> None:
        self.url, self.tier_id = url, tier_id
        self._is_local, self._is_s3 = url.startswith("file://"), url.startswith("s3://")
        self._last_failure: tuple[float, str] = 0.0, ""

    @cached_property
    def _filesystem_and_root(self) -> tuple[AbstractFileSystem, str]:
        return open_filesystem(f"{self.url}/{self.tier_id}")

    @property
    def _fs(self) -> AbstractFileSystem:
        return self._filesystem_and_root[0]

    def _get_path(self, relative_path: str) -> str:
        return f"{self._filesystem_and_root[1]}/{relative_path}"

    def get_object_url(self, name: str) -> str:
        return get_display_url(f"{self.url}/{self.tier_id}/{_get_object_path(name)}")

    def get_claim_url(self, instance_id: str) -> str:
        return get_display_url(f"{self.url}/{self.tier_id}/claims/{instance_id}.json")

    @contextmanager
    def _translate_errors(self, *, is_write: bool = False) -> Iterator[None]:
        """Convert I/O errors. After a failed read, fail at once for as long as it took, so timeouts do not add up."""
        start_time, (retry_time, message) = time.monotonic(), self._last_failure
        if start_time < retry_time:
            raise TierOfflineError(message, self.url)
        try:
            yield
        except (OSError, InputError) as error:
            cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].replace("; ", ", ").rstrip(".")
            if is_write:
                message = f"this tier cannot be written to ({cause}); check that it is reachable and has free space"
                raise TierOfflineError(f"{get_display_url(self.url)}: {message}", self.url) from error
            message = f"{get_display_url(self.url)}: this tier is offline ({cause}); {_OFFLINE_REMEDY}"
            if (elapsed_seconds := time.monotonic() - start_time) > 1:
                self._last_failure = time.monotonic() + elapsed_seconds, message
            raise TierOfflineError(message, self.url) from error

    def create_marker(self) -> None:
        self._replace_file(TIER_MARKER_NAME, _MARKER_CONTENT)

    def check_online(self) -> None:
        with self._translate_errors():
            try:
                self._fs.cat_file(self._get_path(TIER_MARKER_NAME), start=0, end=1)
            except FileNotFoundError as error:
                raise OSError(f"{self.tier_id}/{TIER_MARKER_NAME} is not there") from error

    def list_sibling_ids(self) -> list[str]:
        """Return the names of the entries at the tier's URL, among which are the ids of all tiers there."""
        with self._translate_errors(), suppress(FileNotFoundError):
            paths = self._fs.ls(posixpath.dirname(self._filesystem_and_root[1]), detail=False)
            return [posixpath.basename(path) for path in paths]
        return []

    def read_range(self, name: str, offset: int, size: int) -> bytes:
        """Return up to `size` bytes of an object. Raise `DamageError` if the tier is online and lacks the object."""
        with self._translate_errors(), suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self._get_path(_get_object_path(name)), start=offset, end=offset + size))
        self.check_online()
        raise DamageError(f"{self.get_object_url(name)}: this object is missing; run `seareel verify`")

    def write_object(self, name: str, parts: Iterable[bytes]) -> None:
        # Writing below an empty mount point would fill the wrong disk.
        self.check_online()
        with self._translate_errors(is_write=True):
            self._write_durably(_get_object_path(name), parts)

    def _write_durably(self, relative_path: str, parts: Iterable[bytes]) -> None:
        path = self._get_path(relative_path)
        if not self._is_s3:  # There, `makedirs` would create the bucket.
            self._fs.makedirs(posixpath.dirname(path), exist_ok=True)
        with self._fs.open(path, "wb", block_size=_S3_PART_BYTES) as file:
            for part in parts:
                file.write(part)
            if self._is_local:
                file.flush()
                os.fsync(file.fileno())
                if hasattr(os, "posix_fadvise"):  # The read-back must come from the device, not from the page cache.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for _ in range(relative_path.count("/") + 2 if self._is_local else 0):
            _sync_directory(path := os.path.dirname(path))

    def check_object(self, name: str, size: int, crc32: int) -> None:
        """Read a whole object, and raise `DamageError` unless it has this `size` and `crc32`."""
        actual_size = actual_crc32 = 0
        for offset in range(0, size, _READ_BACK_BYTES):
            block = self.read_range(name, offset, _READ_BACK_BYTES)
            actual_size, actual_crc32 = actual_size + len(block), zlib.crc32(block, actual_crc32)
        if (actual_size, actual_crc32) != (size, crc32):
            raise DamageError(f"{self.get_object_url(name)}: this object fails its checksum; run `seareel verify`")

    def delete_object(self, name: str, *, is_complete: bool) -> None:
        """Delete an object if it exists, and unless `is_complete`, the parts of an unfinished upload too."""
        with self._translate_errors(is_write=True):
            path = self._get_path(_get_object_path(name))
            if self._is_s3 and not is_complete:
                bucket, key, _ = self._fs.split_path(path)
                for upload in self._fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads", ()):
                    self._fs.abort_mpu(bucket, upload["Key"], upload["UploadId"])
            with suppress(FileNotFoundError):
                self._fs.rm_file(path)
                return
        self.check_online()

    def list_objects(self) -> dict[str, int]:
        """Return the size of each object by its name."""
        return self._list_files("objects", ".seq")

    def read_claims(self) -> dict[str, bytes]:
        """Return the content of each claim by the id of its instance."""
        instance_ids = self._list_files("claims", ".json")
        with self._translate_errors():
            return {name: self._fs.cat_file(self._get_path(f"claims/{name}.json")) for name in instance_ids}

    def write_claim(self, instance_id: str, content: bytes) -> None:
        self._replace_file(f"claims/{instance_id}.json", content)

    def _list_files(self, directory: str, suffix: str) -> dict[str, int]:
        # Except on S3, `find` would by default omit a directory that it cannot read.
        options = {} if self._is_s3 else {"on_error": _raise_unless_missing}
        with self._translate_errors():
            entries = self._fs.find(self._get_path(directory), detail=True, **options)
        # A listing of an unmounted directory is empty, and not an error.
        self.check_online()
        return {
            posixpath.basename(path).removesuffix(suffix): info["size"]
            for path, info in entries.items()
            if path.endswith(suffix)
        }

    def _replace_file(self, relative_path: str, content: bytes) -> None:
        """Write a small file atomically."""
        temporary_path = relative_path if self._is_s3 else f"{relative_path}.{secrets.token_hex(4)}.part"
        with self._translate_errors(is_write=True):
            self._write_durably(temporary_path, [content])
            if not self._is_s3:
                self._fs.mv(self._get_path(temporary_path), self._get_path(relative_path))
            if self._is_local:
                _sync_directory(os.path.dirname(self._get_path(relative_path)))


def _get_object_path(name: str) -> str:
    # HDFS allows about a million entries in a directory.
    return f"objects/{name[:2]}/{name}.seq"


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot flush a directory.
            raise
    finally:
        os.close(descriptor)
