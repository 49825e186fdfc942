"""Export CSV tables for analysis, and directories of clips for annotation tools and data centres."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from seareel.catalog.catalog import Catalog
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core import timestamps
from seareel.core.errors import InputError
from seareel.core.files import csv_io
from seareel.core.files.output_guard import check_output_path
from seareel.core.files.paths import PathInput, is_parquet_path
from seareel.core.timestamps import TimeInput, parse_time_range
from seareel.reports.calendar_bins import CalendarPeriod
from seareel.reports.counts import table
from seareel.reports.counts.periods import parse_period
from seareel.reports.exports import tables
from seareel.reports.exports.metadata_file import read_metadata_file
lazy from seareel.catalog.secondary_streams import describe_streams, select_stream_slices
lazy from seareel.catalog.segment_slices import clip_segments
lazy from seareel.playback.clips.export import list_slices
lazy from seareel.reports.exports import biigle, camtrap, coco, ifdo, viame
lazy from seareel.reports.exports.annotations import resolve_track_origin
lazy from seareel.reports.exports.bundle import Bundle, BundleFootage
lazy from seareel.reports.exports.darwin_core import DarwinCoreSummary, write_darwin_core_archive
lazy from seareel.reports.exports.dataset import COMMON_REQUIRED_FIELDS, Dataset, build_dataset
lazy from seareel.reports.exports.runs import list_contiguous_runs


class Exchange:
    """The exports of an archive, `Archive.exchange`.

    A table is written to a path or an open text file. A directory must be new or empty, and is left empty on failure.
    With `tracks`, an export has tracks and models' names as well as people's labels. True selects Seareel's own
    tracks, and a string those of another origin.
    """

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        self._open_catalog = open_catalog

    def events(
        self, path: PathInput | TextIO, camera: str | None = None, start: TimeInput = None, end: TimeInput = None
    ) -> int:
        """Write a CSV row for each event that overlaps the range, with its human labels, and return the row count."""
        catalog, time_range = self._open_catalog(), parse_time_range(start, end)
        camera_rollups = open_rollup_readers(catalog, camera)
        rows = (row for rollups in camera_rollups for row in tables.iter_event_rows(catalog, rollups, *time_range))
        return self._write_table(path, tables.EVENT_HEADERS, rows)

    def counts(
        self,
        path: PathInput | TextIO,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        period: str = "1h",
        timezone: str = "UTC",
        automatic: bool = False,
        origin: str = OWN_ORIGIN,
    ) -> int:
        """Write a CSV row with the MaxN for each camera, period and name, and return the row count.

        With `automatic`, the rows are those of `Counts.estimate` for the tracks of `origin`.
        """
        catalog, zone = self._open_catalog(), timestamps.parse_timezone(timezone)
        arguments = (
            catalog,
            open_rollup_readers(catalog, camera),
            *parse_time_range(start, end),
            parse_period(period),
            zone,
        )
        if automatic:
            rows = (row.to_cells() for row in table.CountTable(*arguments, origin).iter_rows())
            return self._write_table(path, table.COUNT_HEADERS, rows)
        return self._write_table(path, tables.COUNT_HEADERS, tables.iter_count_rows(*arguments))

    def _write_table(
        self, path: PathInput | TextIO, headers: Sequence[str], rows: Iterator[list[csv_io.CellValue]]
    ) -> int:
        if isinstance(path, str | os.PathLike):
            check_output_path(path, self._open_catalog().recordings.is_source)
            if is_parquet_path(path):
                raise InputError(f"{path}: this call writes CSV; write Parquet with `Archive.tables.write`")
        return csv_io.write_csv(path, headers, rows)

    def biigle(
        self,
        folder: PathInput,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        dense_only: bool = True,
        stream: int | None = None,
    ) -> Bundle:
        """Write browser-compatible clips and BIIGLE's `metadata.csv` to `folder`.

        `stream` is the index of a video stream in the source, and defaults to the primary one.
        """
        footage = self._select_footage(camera, start, end, dense_only, stream=stream)
        with footage.open(folder, biigle.CLIP_REQUIREMENTS) as writer:
            biigle.write_metadata_csv(writer.iter_clips(), writer.directory)
        return writer.build_bundle()

    def viame(
        self,
        folder: PathInput,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        dense_only: bool = True,
        tracks: bool | str = False,
    ) -> Bundle:
        """Write clips to `folder`, each with a VIAME CSV file of its annotations."""
        footage = self._select_footage(camera, start, end, dense_only, tracks)
        with footage.open(folder, viame.CLIP_REQUIREMENTS) as writer:
            for clip, annotations in writer.iter_annotated_clips():
                viame.write_tracks_csv(clip, annotations)
        return writer.build_bundle()

    def coco(
        self,
        folder: PathInput,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        dense_only: bool = True,
        tracks: bool | str = False,
    ) -> Bundle:
        """Write clips, a JPEG file of each frame that has a box, and `coco.json` to `folder`."""
        with self._select_footage(camera, start, end, dense_only, tracks).open(folder) as writer:
            coco.write_coco(writer.iter_annotated_clips(), writer.directory)
        return writer.build_bundle()

    def ifdo(
        self,
        folder: PathInput,
        camera: str,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        header: Mapping[str, object] | PathInput,
        dense_only: bool = True,
        tracks: bool | str = False,
    ) -> Bundle:
        """Write clips and `ifdo.json` to `folder`.

        `header` maps the `IFDO_FIELDS` and any other fields to values, or is the path of a YAML or JSON file of them.
        """
        user_header = header if isinstance(header, Mapping) else read_metadata_file(header)
        footage = self._select_footage(camera, start, end, dense_only, tracks)
        complete_header = ifdo.build_header(user_header, [run.position for run in footage.runs])
        with footage.open(folder) as writer:
            ifdo.write_ifdo(writer.iter_annotated_clips(), complete_header, writer.directory)
        return writer.build_bundle()

    def camtrap(
        self,
        folder: PathInput,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        metadata: Mapping[str, object] | PathInput,
        tracks: bool | str = False,
    ) -> Bundle:
        """Write a Camtrap DP package to `folder`, with a clip of each event.

        `metadata` maps the `DATASET_FIELDS` to values, or is the path of a YAML or JSON file of them.
        """
        catalog, time_range = self._open_catalog(), parse_time_range(start, end)
        dataset = self._build_dataset(camera, time_range, metadata, camtrap.REQUIRED_FIELDS, tracks)
        runs = []
        for name in dict.fromkeys(deployment.camera for deployment in dataset.deployments):
            segments = (segment for segment in catalog.iter_visible_segments(name, *time_range) if segment.row.dense)
            if slices := list(clip_segments(segments, *time_range)):
                runs += list_contiguous_runs(catalog, slices, dataset.track_origin is not None)
        with BundleFootage(catalog, runs, dataset.track_origin).open(folder, camtrap.CLIP_REQUIREMENTS) as writer:
            camtrap.write_package(dataset, writer.iter_annotated_clips(), writer.directory)
        return writer.build_bundle()

    def darwin_core(
        self,
        path: PathInput,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        metadata: Mapping[str, object] | PathInput,
        period: str = "day",
        timezone: str = "UTC",
        tracks: bool | str = False,
    ) -> DarwinCoreSummary:
        """Write a Darwin Core Archive to the ZIP file `path`, with one sampling event per camera and `period`."""
        calendar_period, zone = CalendarPeriod.parse(period), timestamps.parse_timezone(timezone)
        check_output_path(path, self._open_catalog().recordings.is_source)
        dataset = self._build_dataset(camera, parse_time_range(start, end), metadata, COMMON_REQUIRED_FIELDS, tracks)
        return write_darwin_core_archive(dataset, calendar_period, zone, Path(path))

    def _build_dataset(
        self,
        camera: str | None,
        time_range: tuple[int | None, int | None],
        metadata: Mapping[str, object] | PathInput,
        required_fields: Sequence[str],
        tracks: bool | str,
    ) -> Dataset:
        values = metadata if isinstance(metadata, Mapping) else read_metadata_file(metadata)
        origin = resolve_track_origin(catalog := self._open_catalog(), camera, time_range, tracks)
        return build_dataset(catalog, camera, time_range, values, required_fields, origin)

    def _select_footage(
        self,
        camera: str,
        start: TimeInput,
        end: TimeInput,
        dense_only: bool,
        tracks: bool | str = False,
        stream: int | None = None,
    ) -> BundleFootage:
        catalog, time_range = self._open_catalog(), parse_time_range(start, end)
        slices = list_slices(catalog, camera, *time_range, dense_only)
        if stream is not None:
            streams = describe_streams(slices[0].segment.recording)
            if not (slices := select_stream_slices(slices, stream)):
                raise InputError(f"stream {stream}: the footage has no such video stream; it has {streams}")
        origin = resolve_track_origin(catalog, camera, time_range, tracks)
        return BundleFootage(catalog, list_contiguous_runs(catalog, slices, origin is not None), origin)
