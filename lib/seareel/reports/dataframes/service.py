"""The public interface to DataFrames and Parquet files, `Archive.tables`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from importlib.util import find_spec
from itertools import batched, chain
from pathlib import Path
from typing import Any, TextIO, TypedDict, Unpack

import numpy as np
lazy import pandas as pd

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.rows import iter_overlapping_labels, list_labelled_cameras
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.catalog.sensors.rows import iter_series_parts, merge_series
from seareel.catalog.sensors.service import select_variables
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.errors import InputError
from seareel.core.files import csv_io
from seareel.core.files.atomic_write import write_atomically
from seareel.core.files.output_guard import check_output_path
from seareel.core.files.paths import PathInput, is_parquet_path
from seareel.core.timestamps import US_PER_SECOND, TimeInput, parse_time_range, parse_timezone, to_datetime
from seareel.reports.counts import table
from seareel.reports.counts.observations import validate_origin
from seareel.reports.counts.periods import parse_period
from seareel.reports.dataframes import columns, sensor_join
from seareel.reports.exports import tables

DEFAULT_TOLERANCE_SECONDS = 1800
_MAX_TOLERANCE_SECONDS = 366 * 86_400
_BATCH_ROWS = 5000


class SensorJoin(TypedDict, total=False):
    """The options with which a table gets the readings that are nearest to the middle of each row."""

    sensors: bool | str | Sequence[str]
    """The names of sensors, or True for those in each camera's settings."""
    tolerance: float | timedelta
    """The largest distance of a reading from a row, in seconds. The default is half an hour."""


class Tables:
    """The tables of an archive as DataFrames. Timestamps have a time zone, and an empty table has the usual dtypes."""

    def __init__(self, open_catalog: Callable[[], Catalog]) -> None:
        if not (find_spec("pandas") and find_spec("pyarrow")):
            raise InputError(
                "DataFrames and Parquet need pandas and pyarrow; install them with `pip install 'seareel[pandas]'`"
            )
        self._open_catalog = open_catalog

    def events(
        self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None, **join: Unpack[SensorJoin]
    ) -> pd.DataFrame:
        """Return the events that overlap the range, with people's labels."""
        catalog, time_range = self._open_catalog(), parse_time_range(start, end)
        camera_rollups = open_rollup_readers(catalog, camera)
        rows = (row for rollups in camera_rollups for row in tables.iter_event_rows(catalog, rollups, *time_range))
        return self._build_table(columns.EVENTS, rows, camera, **join)

    def segments(
        self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None, **join: Unpack[SensorJoin]
    ) -> pd.DataFrame:
        """Return the segments that overlap the range."""
        segments = self._open_catalog().iter_visible_segments(camera, *parse_time_range(start, end))
        return self._build_table(columns.SEGMENTS, segments, camera, **join)

    def tracks(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        origin: str = OWN_ORIGIN,
        **join: Unpack[SensorJoin],
    ) -> pd.DataFrame:
        """Return the tracks that overlap the range, each with its name and its best box."""
        tracks = self._iter_tracks(camera, start, end, origin)
        return self._build_table(columns.TRACKS, tracks, camera, **join)

    def boxes(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        origin: str = OWN_ORIGIN,
        **join: Unpack[SensorJoin],
    ) -> pd.DataFrame:
        """Return every box of the tracks that overlap the range."""
        rows = (
            (track.camera, track.id, to_datetime(sample.time_us), *sample.box)
            for track in self._iter_tracks(camera, start, end, origin)
            for sample in track.boxes
        )
        return self._build_table(columns.BOXES, rows, camera, **join)

    def labels(
        self, camera: str | None = None, start: TimeInput = None, end: TimeInput = None, **join: Unpack[SensorJoin]
    ) -> pd.DataFrame:
        """Return the labels that overlap the range, by people and by models."""
        catalog, time_range = self._open_catalog(), parse_time_range(start, end)
        cameras = list_labelled_cameras(catalog.db)
        if camera is not None:
            cameras = [camera if camera in cameras else catalog.cameras.select_cameras(camera)[0].name]
        labels = (label for name in cameras for label in iter_overlapping_labels(catalog.db, name, *time_range))
        return self._build_table(columns.LABELS, labels, camera, **join)

    def counts(
        self,
        camera: str | None = None,
        start: TimeInput = None,
        end: TimeInput = None,
        *,
        period: str = "1h",
        timezone: str = "UTC",
        automatic: bool = False,
        origin: str = OWN_ORIGIN,
        **join: Unpack[SensorJoin],
    ) -> pd.DataFrame:
        """Return the reviewed counts, or with `automatic` those from tracks. `start` and `end` are in `timezone`."""
        catalog, zone = self._open_catalog(), parse_timezone(timezone)
        arguments = (
            catalog,
            open_rollup_readers(catalog, camera),
            *parse_time_range(start, end),
            parse_period(period),
            zone,
        )
        if automatic:
            frame = self._build_table(
                columns.AUTOMATIC_COUNTS, table.CountTable(*arguments, origin).iter_rows(), camera, **join
            )
        else:
            frame = self._build_table(columns.REVIEWED_COUNTS, tables.iter_count_rows(*arguments), camera, **join)
        return frame.assign(start=frame["start"].dt.tz_convert(zone), end=frame["end"].dt.tz_convert(zone))

    def readings(self, sensor: str, start: TimeInput = None, end: TimeInput = None) -> pd.DataFrame:
        """Return a sensor's readings, with the column `time` and one for each variable."""
        db, time_range = self._open_catalog().db, parse_time_range(start, end)
        series_by_variable = {
            variable: merge_series(*iter_series_parts(db, sensor, variable, *time_range))
            for _, variable in select_variables(db, [sensor])
        }
        frame = pd.DataFrame({name: pd.Series(values, times) for name, (times, values) in series_by_variable.items()})
        frame.insert(0, "time", pd.to_datetime(frame.index, unit="us", utc=True).astype(columns.TIME))
        return frame.reset_index(drop=True)

    def write(self, frame: pd.DataFrame, path: PathInput | TextIO) -> int:
        """Write `frame` as Parquet if `path` ends in `.parquet` and otherwise as CSV, and return its row count."""
        if isinstance(path, str | os.PathLike):
            check_output_path(path, self._open_catalog().recordings.is_source)
            if is_parquet_path(path):
                with write_atomically(Path(path)) as temporary_path:
                    frame.to_parquet(temporary_path, index=False)
                return len(frame)
        cells = frame.astype(object).where(frame.notna(), None)
        return csv_io.write_csv(path, list(frame.columns), cells.itertuples(index=False))

    def _iter_tracks(self, camera: str | None, start: TimeInput, end: TimeInput, origin: str) -> Iterator[ObjectTrack]:
        catalog = self._open_catalog()
        return iter_tracks(catalog, camera, *parse_time_range(start, end), validate_origin(catalog, origin))

    def _build_table(
        self,
        table_columns: Mapping[str, columns.Column],
        records: Iterable[object],
        camera: str | None,
        sensors: bool | str | Sequence[str] = False,
        tolerance: float | timedelta = DEFAULT_TOLERANCE_SECONDS,
    ) -> pd.DataFrame:
        tolerance_seconds = tolerance.total_seconds() if isinstance(tolerance, timedelta) else tolerance
        if not isinstance(tolerance_seconds, int | float) or not 0 <= tolerance_seconds <= _MAX_TOLERANCE_SECONDS:
            raise InputError(f"tolerance {tolerance}: give a number of seconds from 0 to {_MAX_TOLERANCE_SECONDS:,}")
        # Batches bound the number of records, such as tracks with their boxes, that are in memory at once.
        batches = chain([()], batched(records, _BATCH_ROWS, strict=False))
        frame = pd.concat([_build_frame(table_columns, batch) for batch in batches], ignore_index=True)
        if not sensors:
            return frame
        catalog, tolerance_us = self._open_catalog(), round(tolerance_seconds * US_PER_SECOND)
        bounds = ["time", "time"] if "time" in frame else ["start", "end"]
        starts_us, ends_us = (frame[name].to_numpy("datetime64[us]").astype(np.int64) for name in bounds)
        times_us = (starts_us + ends_us) // 2
        if sensors is True:
            cameras = catalog.cameras.list_names() if camera is None else [camera]
            joined = sensor_join.join_camera_sensors(
                catalog, cameras, frame["camera"].to_numpy(), times_us, tolerance_us
            )
        else:
            names = [sensors] if isinstance(sensors, str) else sensors
            joined = sensor_join.join_named_sensors(catalog, names, times_us, tolerance_us)
        for name, values in joined:
            if name in frame:
                raise InputError(f"{name}: two columns would have this name; import that sensor under another name")
            frame[name] = values
        return frame


def _build_frame(table_columns: Mapping[str, columns.Column], records: Sequence[Any]) -> pd.DataFrame:
    """Return the table of `records`, in which empty text is a missing value."""
    return pd.DataFrame(
        {
            name: pd.Series([None if (value := get_value(record)) == "" else value for record in records], dtype=dtype)
            for name, (dtype, get_value) in table_columns.items()
        }
    )
