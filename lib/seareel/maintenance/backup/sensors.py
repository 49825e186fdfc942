"""Transfers imported sensor readings for `restore`, and for a `copy` of one camera or time range."""

from seareel.catalog.catalog import Catalog
from seareel.catalog.sensors import rows
from seareel.catalog.sensors.rows import SeriesBlock
from seareel.maintenance.selection import Selection


def add_missing_readings(source: Catalog, target: Catalog, selection: Selection) -> int:
    """Add the selected readings that only `source` has to `target`, and return the number of rows written.

    A camera selects the sensors that its settings name in either archive. A corrupt row of `source` is skipped.
    """
    cameras = [catalog.cameras.get_camera(selection.camera) for catalog in (source, target) if selection.camera]
    sensors = {sensor for camera in cameras for change in camera.changes for sensor in change.sensors or ()}
    selected_blocks = (
        row
        for row in source.db.scan_with_damage(SeriesBlock)
        if isinstance(row, SeriesBlock) and (not cameras or row.sensor in sensors)
    )
    parts = (
        (block.key, rows.select_range(block.series, selection.start_us, selection.end_us)) for block in selected_blocks
    )
    return len(rows.update_blocks(target, parts, _add_missing))


def _add_missing(_key: str, stored: rows.Series, offered: rows.Series) -> tuple[rows.Series, int]:
    merged = rows.merge_series(stored, offered)
    return merged, len(merged.values) - len(stored.values)
