"""The public interface to stills, `Archive.stills`."""

import logging
import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from copy import replace
from functools import cached_property

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.stills import cache, modification, pack_location, reader
from seareel.catalog.stills.names import parse_still_name
from seareel.catalog.stills.packs import PackStore
from seareel.catalog.stills.rows import METADATA_FIELDS, Still, build_still_conditions, iter_captures
from seareel.core import timestamps
from seareel.core.errors import DamageError, InputError, NoArchiveError, SeareelError, SourceError
from seareel.core.files.paths import PathInput
from seareel.core.settings import CameraSettings
from seareel.core.timestamps import US_PER_SECOND, TimeInput, parse_time_range
lazy from seareel.catalog.stills import image_files, importer, loader
lazy from seareel.catalog.stills.importer import AddReport
lazy from seareel.catalog.stills.origin import OriginResolver
lazy from seareel.catalog.stills.writer import Outcome
lazy from seareel.core.files.discovery import discover_required_files

MAX_THUMBNAIL_SIDE = 4096
_MAX_NAME_LENGTH = 1000
_MAX_MATCHES = 1000
_log = logging.getLogger(__name__)


class Stills:
    """Adds, finds, reads and removes the still images of an archive."""

    def __init__(self, open_catalog: Callable[..., Catalog]) -> None:
        self._open_catalog = open_catalog

    @cached_property
    def _cache(self) -> cache.StillQueryCache | None:
        return cache.StillQueryCache(url) if (url := os.environ.get(cache.REDIS_URL_VARIABLE)) else None

    def add(
        self,
        paths: PathInput | Iterable[PathInput],
        *,
        camera: str | None = None,
        time: TimeInput = None,
        timezone: str | None = None,
        on_still: Callable[[Still], object] | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> AddReport:
        """Add image files and directories. A file that fails is listed in the report's `problems`, and skipped.

        `on_still` is called with each still, new or not, once it is durably stored.
        """
        origin_resolver = OriginResolver(self._get_camera_settings, self._resolve_camera_name, camera, time, timezone)
        discovered = discover_required_files(paths, "pictures", image_files.IMAGE_SUFFIX_PATTERN)
        if time and len(discovered.files) > 1:
            raise InputError(
                f"--time is one image's time, but {len(discovered.files):,} were named; name one at a time"
            )
        report = importer.AddReport(problems=discovered.problems, ignored=discovered.ignored)
        if discovered.files:
            catalog = self._open_catalog(create=True)
            packs = pack_location.open_packs_for_writing(catalog)
            importer.add_files(catalog, packs, discovered.files, origin_resolver, report, on_still, progress)
            try:
                catalog.db.refresh(Still)
            except SeareelError as error:
                _log.warning("%s. The stills are stored, and the next search indexes them.", error)
        return report

    def add_bytes(
        self,
        data: bytes,
        source: str,
        *,
        camera: str | None = None,
        time: TimeInput = None,
        timezone: str | None = None,
    ) -> Still:
        """Add the image `data` under the file name `source`. Raise `SourceError` if it cannot be decoded."""
        return self.import_bytes(data, source, camera=camera, time=time, timezone=timezone)[0]

    def import_bytes(
        self,
        data: bytes,
        source: str,
        *,
        camera: str | None = None,
        time: TimeInput = None,
        timezone: str | None = None,
    ) -> tuple[Still, Outcome]:
        """Add the image as `add_bytes` does, and also return the field of `AddReport` that would count it."""
        origin_resolver = OriginResolver(self._get_camera_settings, self._resolve_camera_name, camera, time, timezone)
        _validate_file_name(source)
        try:
            still = loader.build_still(source, data, origin_resolver)
            still = replace(still, likeness=image_files.compute_appearance_vector(data))
        except SourceError as error:
            raise SourceError(f"{source}: {error}") from error
        catalog = self._open_catalog(create=True)
        packs = pack_location.open_packs_for_writing(catalog)
        return importer.save_loaded_stills(catalog, packs, [(still, data)], origin_resolver)[0]

    def _resolve_camera_name(self, camera: str) -> str:
        try:
            return self._open_catalog().cameras.resolve_current_name(camera)
        except NoArchiveError:
            return camera

    def _get_camera_settings(self, camera: str) -> Sequence[CameraSettings]:
        try:
            return self._open_catalog().cameras.get_camera(camera).changes
        except NoArchiveError:
            return ()

    def read(self, name: str) -> bytes:
        """Return exactly the bytes that were added, verified against the digest in `name`."""
        return reader.read_still(self._open_catalog(), name)

    def thumbnail(self, name: str, side: int = 320) -> bytes:
        """Return an upright JPEG whose sides are at most `side` pixels."""
        if not 1 <= side <= MAX_THUMBNAIL_SIDE:
            raise InputError(f"{side}: a thumbnail's side is 1 to {MAX_THUMBNAIL_SIDE:,} pixels")
        return image_files.render_thumbnail(self.read(name), side)

    def get(self, name: str | None = None, *, camera: str | None = None, time: TimeInput = None) -> Still:
        """Return the one still with this name or original name, or captured at `time`.

        A `time` without a fraction matches that whole second. Raise `InputError` if no image matches, or several do.
        """
        if name is None and time is None:
            raise InputError("no still is specified; give its name, its original name or its time")
        # Reading one row from the store is faster than validating a cache entry.
        if (location := parse_still_name(name or "")) and (
            still := self._open_catalog().db.get(Still, location.digest, fields=METADATA_FIELDS)
        ):
            return still
        time_us = None if time is None else timestamps.parse_time_us(time)
        end_us = None if time_us is None else time_us + (1 if time_us % US_PER_SECOND else US_PER_SECOND)
        matches = self._find_stills(camera, time_us, end_us, name, False, _MAX_MATCHES)
        matches = [still for still in matches if time_us is not None and still.time_us == time_us] or matches
        query_text = " ".join(str(part) for part in (name, camera, time) if part)
        if not matches:
            raise reader.build_unknown_still_error(query_text)
        if len(names := [*dict.fromkeys(still.name for still in matches)]) > 1:
            example_names = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
            raise InputError(
                f"{query_text}: several images match; add --camera or --at, or name one of {example_names}"
            )
        return matches[0]

    def remove(self, stills: Iterable[Still]) -> int:
        """Permanently remove `stills`, as returned by `list` or `get`, and return the number of bytes freed."""
        return modification.remove_stills(self._open_catalog(), [*stills])

    def captures(self, name: str) -> Sequence[Still]:
        """Return every capture of the image with this name, or those of the one image with this original name."""
        if not (location := parse_still_name(name)):
            return self._find_stills(None, None, None, self.get(name).original, False, None)
        if not (captures := [*iter_captures(self._open_catalog().db, location.digest)]):
            raise reader.build_unknown_still_error(name)
        return captures

    def folder(self) -> str | None:
        """Return the pack directory, or None for an HBase archive that has had no stills yet."""
        directory = pack_location.get_pack_directory(self._open_catalog())
        return directory and directory.removeprefix("file://")

    def set_folder(self, folder: PathInput) -> None:
        """Set the pack directory. The packs of any existing stills must have been moved there first."""
        packs, catalog = PackStore(os.fspath(folder)), self._open_catalog(create=True)
        if still := next(catalog.db.scan(Still), None):
            try:
                packs.read_image(reader.get_still_location(still))
            except DamageError as error:
                raise InputError(
                    f"{folder}: the packs are not there; first move all that is in {self.folder()}"
                ) from error
        packs.create_directory()
        pack_location.set_pack_directory(catalog, os.fspath(folder))

    def _find_stills(
        self,
        camera: str | None,
        start_us: int | None,
        end_us: int | None,
        original: str | None,
        undated: bool,
        limit: int | None,
    ) -> Sequence[Still]:
        def run_query() -> list[Still]:
            hits = catalog.db.find(
                Still, *query_conditions, rank=orm.Order("time_us"), limit=limit, fields=METADATA_FIELDS
            )
            return sorted((hit.row for hit in hits), key=_get_sort_key)

        catalog = self._open_catalog()
        query_conditions = build_still_conditions(camera, start_us, end_us, original, undated)
        return (
            self._cache.get_or_query(catalog._store, (query_conditions, limit), run_query)
            if self._cache
            else run_query()
        )

    def count(self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None) -> int:
        """Return the number of stills that `list` would return."""
        return self._open_catalog().db.count(Still, *build_still_conditions(camera, *parse_time_range(start, end)))

    def list(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        original: str | None = None,
        undated: bool = False,
        limit: int | None = None,
    ) -> Sequence[Still]:
        """Return the matching stills without their features, ordered by time, with the undated ones last."""
        return self._find_stills(camera, *parse_time_range(start, end), original, undated, limit)


def _validate_file_name(source: str) -> None:
    """Reject control characters and surrogates. `isprintable` would also reject the spaces and joiners of scripts."""
    is_valid_length = source.rpartition("/")[2] and len(source) <= _MAX_NAME_LENGTH
    if not is_valid_length or any(unicodedata.category(character) in ("Cc", "Cs") for character in source):
        raise InputError(f"{source[:100]!r}: a file's name is 1 to {_MAX_NAME_LENGTH:,} printable characters")


def _get_sort_key(still: Still) -> tuple[bool, int, str]:
    return still.time_us is None, still.time_us or 0, still.source
