"""Compute a camera's totals for a time range, and its activity by day and by hour of day."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.catalog.events import CameraStats
from seareel.catalog.rollups.builder import US_PER_HOUR
from seareel.catalog.rollups.period_rollup import Int64Array, SegmentTotals
from seareel.catalog.rollups.reader import RollupReader
from seareel.core.timestamps import US_PER_SECOND, to_datetime
from seareel.reports.calendar_bins import compute_local_steps
from seareel.reports.counts.hourly_totals import measure_animals

UNRECORDED_COLUMN = 7
"""The index of the unrecorded time in `measure_animal_columns`."""
_HOUR_NAMES = [f"{hour:02}" for hour in range(24)]


@dataclass(frozen=True)
class ActivityBin:
    """The activity in one day, or in one hour of the day across all days."""

    name: str
    """A day such as 2026-01-31, or an hour of the day such as 07."""
    dense_us: int
    usable_us: int
    blind_us: int
    unrecorded_us: int
    events: int
    active_share: float | None
    """The fraction of usable time that is dense.

    None, which means missing and not zero, if there is no usable time.
    """
    events_per_hour: float | None
    """Events per hour of usable time. None if there is no usable time."""
    deleted_us: int
    """The recorded time whose video has been deleted. It still counts in the other fields."""


@dataclass(frozen=True)
class AnimalBin:
    """The animals in one day, one hour, or one hour of the day across all days."""

    name: str
    """A day such as 2026-01-31, an hour such as 2026-01-31T07, or an hour of the day such as 07."""
    animals: int | None
    """The tracks that begin in usable time and are not named as non-animals. None if that is unknown."""
    model_named: int
    """How many of those have a model's name and no person's."""
    animals_per_hour: float | None
    """Per hour of usable time that has been tracked."""
    is_lower_bound: bool
    """Whether a frame reached the track limit, or some usable time is untracked."""
    usable_us: int
    blind_us: int
    unrecorded_us: int
    untracked_us: int
    deleted_us: int
    """The recorded time whose video has been deleted. It still counts in the other fields."""


@dataclass(frozen=True)
class AnimalActivity:
    """A camera's animals in the local time of `timezone`."""

    camera: str
    timezone: str
    days: tuple[AnimalBin, ...]
    hours: tuple[AnimalBin, ...]
    """One bin for each hour of the day."""
    calendar: tuple[AnimalBin, ...]
    """One bin for each hour of each day that has footage."""


@dataclass(frozen=True)
class Activity:
    """A camera's activity by day and by hour of day, in the local time of `timezone`."""

    camera: str
    timezone: str
    days: tuple[ActivityBin, ...]
    hours: tuple[ActivityBin, ...]


def compute_camera_stats(reader: RollupReader, start_us: int | None, end_us: int | None) -> CameraStats | None:
    """Return the camera's totals in the range, or None if it has no footage there."""
    if not (rollups := list(reader.iter_rollups(start_us, end_us))):
        return None
    start_us = rollups[0].first_us if start_us is None else start_us
    end_us = max(rollup.last_us for rollup in rollups) if end_us is None else end_us
    counts = SegmentTotals(*map(sum, zip(rollups[0].carried, *(rollup.begun for rollup in rollups), strict=True)))
    # An event that began before the range is in it too.
    carried_events = next(
        (rollup.events_carried for rollup in rollups if rollup.events_carried or rollup.events_begun), 0
    )
    blind_us = sum(rollup.blind_us for rollup in rollups)
    sparse_us = sum(rollup.sparse_us for rollup in rollups)
    dense_us = sum(rollup.dense_us for rollup in rollups)
    shared_recording_ids = {recording_id for rollup in rollups for recording_id in rollup.shared_recording_ids}
    return CameraStats(
        camera=reader.camera,
        start=to_datetime(start_us),
        end=to_datetime(end_us),
        recordings=len(shared_recording_ids) + sum(rollup.contained_recording_count for rollup in rollups),
        events=carried_events + sum(rollup.events_begun for rollup in rollups),
        usable_seconds=(dense_us + sparse_us) / US_PER_SECOND,
        dense_seconds=dense_us / US_PER_SECOND,
        sparse_seconds=sparse_us / US_PER_SECOND,
        blind_seconds=blind_us / US_PER_SECOND,
        unrecorded_seconds=(end_us - start_us - sum(rollup.recorded_us for rollup in rollups)) / US_PER_SECOND,
        deleted_seconds=sum(rollup.deleted_us for rollup in rollups) / US_PER_SECOND,
        control_seconds=sum(rollup.control_us for rollup in rollups) / US_PER_SECOND,
        **counts._asdict(),
    )


def compute_activity(
    reader: RollupReader, start_us: int, end_us: int, zone: tzinfo
) -> tuple[tuple[ActivityBin, ...], tuple[ActivityBin, ...]]:
    """Return the activity bins by day and by hour of day, in the local time of `zone`."""
    edges, wall_times_us = compute_local_steps(start_us, end_us, zone, US_PER_HOUR)
    measurements = np.column_stack([reader.measure_bins(edges), reader.measure_missing_video(edges)])
    wall_hours = wall_times_us // US_PER_HOUR
    days, day_indexes = np.unique(wall_hours // 24, return_inverse=True)
    by_day = _aggregate_bins(days.astype("M8[D]").astype(str).tolist(), day_indexes, measurements)
    return by_day, _aggregate_bins(_HOUR_NAMES, wall_hours % 24, measurements)


def compute_animal_activity(
    catalog: Catalog, reader: RollupReader, start_us: int, end_us: int, zone: tzinfo
) -> tuple[tuple[AnimalBin, ...], tuple[AnimalBin, ...], tuple[AnimalBin, ...]]:
    """Return the animal bins by day, by hour of day and by hour, in the local time of `zone`."""
    edges, wall_times_us = compute_local_steps(start_us, end_us, zone, US_PER_HOUR)
    measurements = measure_animal_columns(catalog, reader, edges)
    wall_hours, has_footage = wall_times_us // US_PER_HOUR, measurements[:, UNRECORDED_COLUMN] < np.diff(edges)
    days, day_indexes = np.unique(wall_hours // 24, return_inverse=True)
    hours, hour_indexes = np.unique(wall_hours[has_footage], return_inverse=True)
    return (
        aggregate_animal_bins(days.astype("M8[D]").astype(str).tolist(), day_indexes, measurements),
        aggregate_animal_bins(_HOUR_NAMES, wall_hours % 24, measurements),
        aggregate_animal_bins(hours.astype("M8[h]").astype(str).tolist(), hour_indexes, measurements[has_footage]),
    )


def measure_animal_columns(catalog: Catalog, reader: RollupReader, edges: Int64Array) -> Int64Array:
    """Return a row per bin: `measure_animals`, then the blind, sparse, dense, unrecorded and deleted microseconds."""
    footage_us, missing_us = reader.measure_bins(edges)[:, :3], reader.measure_missing_video(edges)
    return np.column_stack([measure_animals(catalog, reader, edges), footage_us, missing_us])


def aggregate_animal_bins(
    names: Sequence[str], bin_indexes: Int64Array, measurements: Int64Array
) -> tuple[AnimalBin, ...]:
    """Sum the rows of `measure_animal_columns` into one bin per name. `bin_indexes` are indexes into `names`."""
    bins = []
    for name, sums in _sum_by_bin(names, bin_indexes, measurements):
        animal_count, model_count, crowded_count, untracked_us, *durations_us = sums
        blind_us, sparse_us, dense_us, unrecorded_us, deleted_us = durations_us
        usable_us = sparse_us + dense_us
        # Empty water beside an untracked event is not a zero.
        is_known = usable_us > 0 and (animal_count > 0 or not untracked_us)
        bins.append(
            AnimalBin(
                name,
                animal_count if is_known else None,
                model_count,
                animal_count * US_PER_HOUR / (usable_us - untracked_us) if is_known else None,
                bool(crowded_count or untracked_us),
                usable_us,
                blind_us,
                unrecorded_us,
                untracked_us,
                deleted_us,
            )
        )
    return tuple(bins)


def _sum_by_bin(
    names: Sequence[str], bin_indexes: Int64Array, measurements: Int64Array
) -> Iterator[tuple[str, list[int]]]:
    """Yield each name with the sum of its rows of `measurements`. `bin_indexes` gives each row's index in `names`."""
    sums = np.zeros((len(names), measurements.shape[1]), np.int64)
    np.add.at(sums, bin_indexes, measurements)
    return zip(names, sums.tolist(), strict=True)


def _aggregate_bins(names: Sequence[str], bin_indexes: Int64Array, measurements: Int64Array) -> tuple[ActivityBin, ...]:
    bins = []
    for name, sums in _sum_by_bin(names, bin_indexes, measurements):
        blind_us, sparse_us, dense_us, event_count, unrecorded_us, deleted_us = sums
        usable_us = dense_us + sparse_us
        share, rate = (dense_us / usable_us, event_count * US_PER_HOUR / usable_us) if usable_us else (None, None)
        bins.append(
            ActivityBin(name, dense_us, usable_us, blind_us, unrecorded_us, event_count, share, rate, deleted_us)
        )
    return tuple(bins)
