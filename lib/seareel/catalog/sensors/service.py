"""Import, list, read and remove the readings of sensors."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import batched, pairwise
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from seareel import orm
from seareel.catalog import live_rows
from seareel.catalog.catalog import Catalog
from seareel.catalog.sensors import rows
from seareel.catalog.sensors.csv_files import read_sensor_file
from seareel.catalog.sensors.rows import Series
from seareel.core.errors import InputError
from seareel.core.files.paths import PathInput
from seareel.core.files.sensor_csv import SensorCsvOptions
from seareel.core.settings import CameraSettings, get_settings_at, validate_sensor_name
from seareel.core.timestamps import TimeInput, format_iso, parse_time_range, to_datetime

_BATCH_ROWS = 200


@dataclass(frozen=True)
class SensorVariable:
    """The number and time span of the readings of one variable of a sensor."""

    sensor: str
    variable: str
    readings: int
    first: datetime
    last: datetime


@dataclass(frozen=True)
class SensorImportReport:
    """The result of importing one file."""

    variables: tuple[SensorVariable, ...]
    """What the file holds, including any readings that the archive already had."""
    changed: int
    """The number of readings that were added or replaced."""
    averaged: int
    """The number of readings that were averaged with another of the same variable and time."""
    ignored_columns: tuple[str, ...]


class Sensors:
    """The sensor readings of an archive, `Archive.sensors`."""

    def __init__(self, open_catalog: Callable[..., Catalog]) -> None:
        self._open_catalog = open_catalog

    def import_csv(
        self,
        path: PathInput,
        sensor: str | None = None,
        *,
        camera: str | None = None,
        columns: Sequence[str] = (),
        time_column: str | None = None,
        timezone: str | None = None,
        day_first: bool | None = None,
        replace: bool = False,
    ) -> SensorImportReport:
        """Store the readings of a CSV file under the name `sensor`, which defaults to `camera` or the file's stem.

        `camera` adds the sensor to that camera's `sensors` setting. `columns` defaults to all numeric ones. Nothing is
        stored if a row is invalid, or if a reading differs from a stored one and `replace` is not set.
        """
        sensor = validate_sensor_name(sensor or camera or Path(path).stem)
        if camera is not None:
            self._open_catalog().cameras.select_cameras(camera)
        column_names = [columns] if isinstance(columns, str) else columns
        content = read_sensor_file(os.fspath(path), column_names, SensorCsvOptions(time_column, timezone, day_first))
        catalog = self._open_catalog(create=True)
        parts, merge = dict(_iter_hours(sensor, content.series_by_variable)), partial(_merge_block, replace=replace)
        try:
            # All of the file is checked before any of it is written.
            keys_to_update = [
                key for key, _, count in rows.iter_merged_blocks(catalog.db, parts.items(), merge) if count
            ]
            changed_counts = rows.update_blocks(catalog, ((key, parts[key]) for key in keys_to_update), merge)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if camera is not None:
            _attach_sensor(catalog, camera, sensor)
        return SensorImportReport(
            tuple(_summarize_parts(sensor, name, [series]) for name, series in content.series_by_variable.items()),
            sum(changed_counts),
            content.averaged_count,
            tuple(content.ignored_headers),
        )

    def list_variables(self, sensor: str | None = None) -> list[SensorVariable]:
        """Return the variables of `sensor`, or of all sensors."""
        db = self._open_catalog().db
        return [
            _summarize_parts(*pair, rows.iter_series_parts(db, *pair, None, None))
            for pair in select_variables(db, None if sensor is None else [sensor])
        ]

    def remove(self, sensor: str, start: TimeInput = None, end: TimeInput = None) -> int:
        """Remove the sensor's readings in the range, and return their count."""
        catalog, (start_us, end_us) = self._open_catalog(), parse_time_range(start, end)
        db = catalog.db
        parts = (
            (block.key, rows.select_range(block.series, start_us, end_us))
            for _, variable in select_variables(db, [sensor])
            for block in rows.iter_blocks(db, sensor, variable, start_us, end_us)
        )
        removed_count = sum(rows.update_blocks(catalog, parts, _subtract_readings))
        for readings in batched(live_rows.iter_readings(db, sensor, start_us, end_us), _BATCH_ROWS, strict=False):
            db.delete(live_rows.Reading, *(reading.key for reading in readings))
            removed_count += len(readings)
        return removed_count


def select_variables(db: orm.Database, sensors: Sequence[str] | None) -> list[tuple[str, str]]:
    """Return the (sensor, variable) pairs of `sensors`, or all for None. Raise `InputError` for an unknown sensor."""
    pairs = rows.list_variables(db)
    known_sensors = list(dict.fromkeys(sensor for sensor, _ in pairs))
    for sensor in sensors or ():
        if sensor not in known_sensors:
            raise InputError(
                f"{sensor}: the archive has no such sensor; it has {', '.join(known_sensors[:20]) or 'none'}"
            )
    return [pair for pair in pairs if sensors is None or pair[0] in sensors]


def _attach_sensor(catalog: Catalog, camera: str, sensor: str) -> None:
    """Add `sensor` to the camera's undated `sensors` setting, unless a setting already names it."""
    changes = catalog.cameras.get_camera(camera).changes
    if not any(sensor in (change.sensors or ()) for change in changes):
        undated = get_settings_at((change for change in changes if change.since_us is None), 0)
        catalog.cameras.update_settings(camera, CameraSettings(sensors=(*(undated.sensors or ()), sensor)))


def _summarize_parts(sensor: str, variable: str, parts: Iterable[Series]) -> SensorVariable:
    counts, firsts_us, lasts_us = zip(*((len(times), times[0], times[-1]) for times, _ in parts), strict=True)
    return SensorVariable(
        sensor, variable, sum(counts), to_datetime(int(min(firsts_us))), to_datetime(int(max(lasts_us)))
    )


def _iter_hours(sensor: str, series_by_variable: Mapping[str, Series]) -> Iterator[tuple[str, Series]]:
    """Yield (block key, readings) for each variable and hour."""
    for variable, (times_us, values) in series_by_variable.items():
        _, first_indexes = np.unique(times_us // rows.BLOCK_US, return_index=True)
        for first, stop in pairwise([*first_indexes.tolist(), len(times_us)]):
            key = rows.build_block_key(sensor, variable, int(times_us[first]))
            yield key, Series(times_us[first:stop], values[first:stop])


def _subtract_readings(_key: str, stored: Series, removed: Series) -> tuple[Series, int]:
    is_kept = ~np.isin(stored.times_us, removed.times_us)
    return Series(stored.times_us[is_kept], stored.values[is_kept]), int((~is_kept).sum())


def _merge_block(key: str, stored: Series, new: Series, *, replace: bool) -> tuple[Series, int]:
    """Return the merged readings of one hour, and how many of them differ from `stored`."""
    sensor, variable, _ = map(unquote, key.split("/"))
    subject = f"{variable} of the sensor {sensor}"
    shared_times_us, stored_indexes, new_indexes = np.intersect1d(
        stored.times_us, new.times_us, assume_unique=True, return_indices=True
    )
    differing_times_us = shared_times_us[stored.values[stored_indexes] != new.values[new_indexes]]
    if len(differing_times_us) and not replace:
        raise InputError(
            f"{subject} already has another value at {format_iso(int(differing_times_us[0]))}; "
            "give --replace to overwrite it, or another --sensor"
        )
    merged = rows.merge_series(new, stored)
    if len(merged.values) > rows.MAX_BLOCK_READINGS:
        raise InputError(f"{subject} has over {rows.MAX_BLOCK_READINGS:,} readings in one hour; average them first")
    return merged, len(merged.values) - len(stored.values) + len(differing_times_us)
