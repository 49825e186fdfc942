"""The rows of cameras: their dated settings and their background models."""

from collections.abc import Callable, Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from urllib.parse import unquote

from seareel.catalog import cells, keys
from seareel.core.errors import DamageError, InputError
from seareel.core.limits import MAX_CELL_BYTES
from seareel.core.settings import CameraSettings, merge_settings
from seareel.orm.rows import DamagedRowError
from seareel.orm.stores import Store

_CAMERA_COLUMN = "property:camera"
_MODEL_COLUMN_PREFIX = "data:model"


@dataclass(frozen=True)
class Camera:
    """A camera's row. An empty `name` means that the row does not exist."""

    name: str = ""
    changes: tuple[CameraSettings, ...] = ()
    """The settings changes, ordered by the time from which they apply."""
    longest_us: int = 0
    """An upper bound on segment duration, so a scan of a time range starts at most this much earlier."""
    renamed_to: str = ""
    """The successor of a renamed camera, which is empty and unlisted. Its time zone still dates its old file names."""

    def compute_revision(self, setting: str) -> str:
        """Return a hash of all dated values of `setting`, a field of `CameraSettings`."""
        values = [(change.since_us, getattr(change, setting)) for change in self.changes]
        return keys.compute_short_hash(cells.encode_record([entry for entry in values if entry[1] is not None]))


class StaleSettingError(InputError):
    """A setting has changed since the caller read it."""


class CameraTable:
    """Reads and updates the `cameras` and `models` tables."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list_cameras(self, *, include_renamed: bool = False) -> list[Camera]:
        """Return the cameras, sorted by name."""
        rows = self._store.scan("cameras", b"", None, [_CAMERA_COLUMN])
        cameras = (cells.decode_record(row[_CAMERA_COLUMN], Camera, key) for key, row in rows)
        listed = (camera for camera in cameras if include_renamed or not camera.renamed_to)
        return sorted(listed, key=lambda camera: camera.name)

    def list_names(self, on_corruption: Callable[[DamagedRowError], object] | None = None) -> list[str]:
        """Return the names of the cameras that have segments or a valid row.

        The error for a corrupt or missing row is passed to `on_corruption`, or raised if that is None.
        """
        errors: list[DamagedRowError] = []
        cameras = cells.scan_records(
            self._store, "cameras", (b"", None), _CAMERA_COLUMN, Camera, _get_row_key, on_corruption=errors.append
        )
        is_listed_by_name = {camera.name: not camera.renamed_to for camera in cameras}
        for name in set(self._iter_names_with_segments()) - is_listed_by_name.keys():
            is_listed_by_name[name] = True
            if all(error.key != keys.build_camera_key(name) for error in errors):
                errors.append(DamagedRowError(keys.build_camera_key(name), "is missing; run `seareel verify`"))
        for error in errors:
            if on_corruption is None:
                raise error
            on_corruption(error)
        return sorted(name for name, is_listed in is_listed_by_name.items() if is_listed)

    def _iter_names_with_segments(self) -> Iterator[str]:
        start_key = b""
        while first_row := next(self._store.scan("segments", start_key, None, ["property"]), None):
            yield unquote(prefix := first_row[0].partition(b"/")[0])
            start_key = max(prefix + b"0", first_row[0] + b"\0")

    def restore_row(self, camera: Camera) -> None:
        """Write `camera` if its row is corrupt or missing."""
        key = keys.build_camera_key(camera.name)
        cells.update_record(
            self._store,
            "cameras",
            key,
            _CAMERA_COLUMN,
            Camera(),
            lambda current: current if current.name else camera,
            ignore_corruption=True,
        )

    def get_camera(self, name: str) -> Camera:
        """Return the camera's row, or an empty `Camera` if there is none."""
        key = keys.build_camera_key(name)
        return cells.read_record(self._store, "cameras", key, _CAMERA_COLUMN, Camera) or Camera()

    def resolve_current_name(self, name: str) -> str:
        """Return the name that the camera `name` has after any renames."""
        visited = {name}
        while (successor := self.get_camera(name).renamed_to) and successor not in visited:
            visited.add(name := successor)
        return name

    def select_cameras(self, name: str | None) -> list[Camera]:
        """Return the camera `name`, or all cameras for None. Raise `InputError` if it is unknown or renamed."""
        if name is None:
            self.list_names()
            return self.list_cameras()
        if not (camera := self.get_camera(name)).name:
            known_names = ", ".join(camera.name for camera in self.list_cameras()[:20]) or "none"
            raise InputError(f"{name}: the archive has no such camera; it has {known_names}")
        if camera.renamed_to:
            raise InputError(f"{name}: this camera has been renamed; it is now {camera.renamed_to}")
        return [camera]

    def update_settings(
        self, name: str, settings: CameraSettings, revisions: Mapping[str, str] | None = None
    ) -> Camera:
        """Merge `settings` into the camera's entry for `settings.since_us`, and return the updated row.

        Raise `StaleSettingError` unless each setting in `revisions` still has that revision.
        """

        def apply(camera: Camera) -> Camera:
            for setting, revision in (revisions or {}).items():
                if camera.compute_revision(setting) != revision:
                    raise StaleSettingError(
                        f"{name}: someone has changed its {setting.replace('_', ' ')} since you read the settings; "
                        "read them again, and merge your change"
                    )
            settings_by_time = {old.since_us: old for old in camera.changes}
            settings_by_time[settings.since_us] = merge_settings(
                settings_by_time.get(settings.since_us, CameraSettings()), settings
            )
            ordered = sorted(settings_by_time.values(), key=lambda entry: (entry.since_us is not None, entry.since_us))
            return replace(camera, name=name, changes=tuple(ordered), renamed_to="")

        return self._update_row(name, apply)

    def inherit_settings(self, name: str, predecessor: Camera) -> None:
        """Give the camera `name` the settings of `predecessor`, unless it is in use and has settings of its own."""

        def apply(camera: Camera) -> Camera:
            if not predecessor.name:
                return camera
            own_settings = () if camera.renamed_to else camera.changes
            return replace(camera, name=name, changes=own_settings or predecessor.changes, renamed_to="")

        self._update_row(name, apply)

    def mark_renamed(self, name: str, successor: str) -> None:
        self._update_row(name, lambda camera: replace(camera, renamed_to=successor) if camera.name else camera)

    def _update_row(self, name: str, apply: Callable[[Camera], Camera]) -> Camera:
        return cells.update_record(self._store, "cameras", keys.build_camera_key(name), _CAMERA_COLUMN, Camera(), apply)

    def register_segment_duration(self, name: str, duration_us: int) -> int:
        """Create the camera's row if needed, raise its `longest_us` to cover `duration_us`, and return that bound."""
        # A power of two, so that the row seldom changes.
        longest_us = max(1 << 26, 1 << duration_us.bit_length())

        def apply(camera: Camera) -> Camera:
            return replace(camera, name=name, longest_us=max(camera.longest_us, longest_us), renamed_to="")

        return self._update_row(name, apply).longest_us

    def put_model(self, camera_name: str, encoded: bytes) -> None:
        """Store an encoded camera model under its hash, split into cells."""
        key = keys.build_model_key(camera_name, keys.compute_short_hash(encoded))
        for offset in range(0, len(encoded), MAX_CELL_BYTES):
            column = f"{_MODEL_COLUMN_PREFIX}.{offset // MAX_CELL_BYTES}"
            model_cells = {column: encoded[offset : offset + MAX_CELL_BYTES]}
            # Scans find a model by its size, so one write completes both.
            if offset + MAX_CELL_BYTES >= len(encoded):
                model_cells["property:bytes"] = b"%d" % len(encoded)
            self._store.put("models", key, model_cells)

    def read_model(self, camera_name: str, model_hash: str) -> bytes:
        """Return an encoded camera model. Raise `DamageError` if it is missing or does not match `model_hash`."""
        parts = self._store.get("models", keys.build_model_key(camera_name, model_hash), ["data"])
        encoded = b"".join(part for _, part in sorted(parts.items()))
        if keys.compute_short_hash(encoded) != model_hash:
            raise DamageError(f"{camera_name}: its camera model {model_hash} is damaged or missing")
        return encoded


def _get_row_key(camera: Camera) -> bytes:
    return keys.build_camera_key(camera.name)
