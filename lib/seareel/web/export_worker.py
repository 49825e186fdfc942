"""Validates an export request, and writes the export as one file in a child process."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import ClassVar, Literal

from seareel.archive import Archive
from seareel.core import timestamps
from seareel.core.errors import InputError, SeareelError
from seareel.search.query import Match

MAX_EXPORT_BYTES = 4_000_000_000
MAX_EXPORT_HOURS = 6
MAX_REEL_SEGMENTS = 300
_TABLE_KINDS = ("events", "counts", "labels", "tracks")
_SINGLE_CAMERA_KINDS = ("clip", "biigle", "viame", "coco", "ifdo")


@dataclass(frozen=True)
class Export:
    """An export request."""

    # With a length limit, Pydantic also rejects strings that are not valid Unicode.
    __pydantic_config__: ClassVar = {"extra": "forbid", "str_max_length": 10_000}

    kind: Literal[
        "clip", "events", "counts", "labels", "tracks", "biigle", "viame", "coco", "ifdo", "camtrap", "dwc", "reel"
    ]
    camera: str | None = None
    start: str | None = None
    end: str | None = None
    dense_only: bool = True
    container: Literal["mp4", "mkv", "mov", "bin"] = "mp4"
    stream: int | None = None
    """For a clip, the index in the source of a secondary video stream, or of a data stream if `container` is `bin`."""
    exact: bool = False
    period: str = "1h"
    timezone: str = "UTC"
    header: dict[str, str] = field(default_factory=dict)
    """The iFDO header fields, or the metadata of Camtrap DP or Darwin Core."""
    taxa: dict[str, dict[str, str]] = field(default_factory=dict)
    """For Camtrap DP and Darwin Core, the scientific `name` and optional `id` of each common name."""
    tracks: bool = False
    """Whether to include automatic tracks and models' names. For `counts`, whether to count the tracks."""
    keys: tuple[str, ...] = ()
    """The segment keys of a reel."""

    @property
    def scope(self) -> tuple[str | None, str | None, str | None]:
        return self.camera, self.start, self.end

    @property
    def metadata(self) -> dict[str, object]:
        return {**self.header, "taxa": self.taxa}


def check_export_limits(archive: Archive, export: Export) -> None:
    """Raise `InputError` if `export` has too much video for a browser download. Only the stored totals are read."""
    if export.kind == "reel" and not 0 < len(export.keys) <= MAX_REEL_SEGMENTS:
        raise InputError(f"a reel from the page has 1 to {MAX_REEL_SEGMENTS} results; use `seareel search` for more")
    if export.kind in _SINGLE_CAMERA_KINDS and not export.camera:
        raise InputError("video is exported from one camera at a time; choose one")
    if export.kind not in (*_SINGLE_CAMERA_KINDS, "camtrap"):
        return
    all_stats = archive.review.overview(*export.scope)
    is_dense_only = export.dense_only or export.kind == "camtrap"
    seconds = sum(
        stats.dense_seconds if is_dense_only else stats.usable_seconds + stats.blind_seconds for stats in all_stats
    )
    stored_bytes = sum(stats.stored_bytes for stats in all_stats)
    if seconds > MAX_EXPORT_HOURS * 3600 or stored_bytes > MAX_EXPORT_BYTES:
        raise InputError(
            f"{export.camera or 'all cameras'}: that is {timestamps.format_duration(seconds)} of video in "
            f"{stored_bytes / 1e9:.1f} GB, and the page exports at most {MAX_EXPORT_HOURS} h and "
            f"{MAX_EXPORT_BYTES // 10**9} GB; choose a shorter time, or use the `seareel` command"
        )


def write_export(archive: Archive, export: Export, directory: Path) -> Path:
    """Write `export` into `directory`, and return the path of its CSV or ZIP file."""
    time_parts = [timestamps.format_compact(timestamps.parse_time_us(export.start))[:15] + "Z"] if export.start else []
    camera_part = re.sub(r"[^A-Za-z0-9_]+", "-", export.camera or "all").strip("-")[:60] or "camera"
    stem = "_".join([camera_part, *time_parts, export.kind])
    zip_path = directory / f"{stem}.zip"
    if export.kind in _TABLE_KINDS:
        _write_table(archive, export, csv_path := directory / f"{stem}.csv")
        return csv_path
    if export.kind == "reel":
        reel = archive.reel([_load_match(archive, key) for key in export.keys], directory / "reel.mp4")
        return _move_into_zip([reel.path, reel.sidecar], directory / "reel.zip")
    if export.kind == "dwc":
        archive.exchange.darwin_core(
            zip_path,
            *export.scope,
            metadata=export.metadata,
            period=export.period,
            timezone=export.timezone,
            tracks=export.tracks,
        )
        return zip_path
    return _move_into_zip(_write_clips(archive, export, directory / stem), zip_path)


def _write_table(archive: Archive, export: Export, path: Path) -> None:
    if export.kind == "events":
        archive.exchange.events(path, *export.scope)
    elif export.kind == "counts":
        archive.exchange.counts(
            path, *export.scope, period=export.period, timezone=export.timezone, automatic=export.tracks
        )
    elif export.kind == "labels":
        archive.labels.export_csv(path, *export.scope)
    else:
        archive.tables.write(archive.tables.tracks(*export.scope), path)


def _write_clips(archive: Archive, export: Export, stem_path: Path) -> Sequence[Path]:
    """Write the clips and their metadata, in the directory `stem_path` or under its name, and return their paths."""
    exchange, dense_only, tracks = archive.exchange, export.dense_only, export.tracks
    if export.kind == "camtrap":
        return exchange.camtrap(stem_path, *export.scope, metadata=export.metadata, tracks=tracks).files
    assert export.camera
    scope = export.camera, export.start, export.end
    if export.kind == "clip":
        clips = archive.export(
            export.camera,
            stem_path.with_suffix(f".{export.container}"),
            export.start,
            export.end,
            dense_only=dense_only,
            stream=export.stream,
            exact=export.exact,
        )
        return [path for clip in clips for path in (clip.path, clip.sidecar)]
    if export.kind == "biigle":
        return exchange.biigle(stem_path, *scope, dense_only=dense_only).files
    if export.kind == "ifdo":
        return exchange.ifdo(stem_path, *scope, dense_only=dense_only, header=export.header, tracks=tracks).files
    write_bundle = exchange.coco if export.kind == "coco" else exchange.viame
    return write_bundle(stem_path, *scope, dense_only=dense_only, tracks=tracks).files


def _load_match(archive: Archive, key: str) -> Match:
    return next(
        Match(segment, 0, None) for segment in archive.segments(*archive.labels.span_of(key)) if segment.key == key
    )


def _move_into_zip(files: Sequence[Path], zip_path: Path) -> Path:
    with zipfile.ZipFile(zip_path, "w") as zip_file:
        for path in files:
            zip_file.write(path, path.relative_to(zip_path.parent))
            path.unlink()
    return zip_path


def run_export(connection: Connection, location: str, export: Export, directory: Path) -> None:
    """Write `export` in the child process, and send the file's path, or an `InputError` that the user may see."""
    result: Path | InputError
    try:
        with Archive(location) as archive:
            result = write_export(archive, export, directory)
    except SeareelError as error:
        result = InputError(str(error).replace(f"{directory}/", ""))
    connection.send(result)
