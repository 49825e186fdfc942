"""Ingest options and camera settings: their definitions, validation and precedence."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from seareel.core import timestamps
from seareel.core.errors import InputError
from seareel.core.files.path_pattern import compile_path_pattern
from seareel.core.segmentation_policy import POLICIES, SegmentationPolicy

MAX_CAMERA_NAME_LENGTH = 100
DEFAULT_LOCATION = "seareel-archive"
RUNNERS = ("inline", "local", "hadoop", "emr")
KEYFRAME = "keyframe"
MIN_CAPTURE_INTERVAL_SECONDS, MAX_CAPTURE_INTERVAL_SECONDS = 0.01, 86_400

HeaderClock = Literal["local", "utc"]
UnitFraction = Annotated[float, Meta(ge=0, le=1)]
MaskPolygon = Annotated[tuple[tuple[UnitFraction, UnitFraction], ...], Meta(min_length=3, max_length=1000)]
"""A polygon's (x, y) vertices as fractions of the upright frame's width and height, from its top left."""
CountingLine = Annotated[tuple[tuple[UnitFraction, UnitFraction], ...], Meta(max_length=2)]
"""A line segment's two ends, in the coordinates of `MaskPolygon`, or () for no line."""


@dataclass(frozen=True)
class Options:
    """Options for classifying and storing footage. None falls back to the camera's setting, then to the default."""

    profile: Literal["safe", "paper"] | None = None
    look_every: Annotated[float, Meta(gt=0, le=3600)] | Literal["keyframe"] | None = None
    sensitivity: Annotated[float, Meta(ge=0.25, le=4)] | None = None
    detail: Annotated[int, Meta(ge=160, le=1280)] | None = None
    q: Annotated[int, Meta(ge=1, le=1000)] | None = None
    threshold: Annotated[float, Meta(ge=0, le=255)] | None = None
    continuity: Annotated[float, Meta(ge=0, le=3600)] | None = None
    drop_audio: bool | None = None
    keep_all: bool | None = None
    smallest_animal: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    """The length of the smallest animal of interest, as a fraction of the frame's longer side. 0 means any."""


@dataclass(frozen=True)
class CameraSettings:
    """A change to a camera's settings. A field that is None leaves that setting unchanged."""

    timezone: str | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    depth_m: Annotated[float, Meta(ge=-9000, le=11000)] | None = None
    masks: Annotated[tuple[MaskPolygon, ...], Meta(max_length=100)] | None = None
    options: Options = Options()
    since_us: int | None = None
    """The capture time from which the change applies. None applies it to all footage."""
    counting_line: CountingLine | None = None
    """The line over which passages are counted. Like `sensors`, it also applies to footage that is already archived."""
    sensors: Annotated[tuple[str, ...], Meta(max_length=100)] | None = None
    """The names of the sensors beside the camera."""
    license: Annotated[str, Meta(max_length=500)] | None = None
    """The licence that clips' sidecars state. It also applies to footage that is already archived."""
    path_pattern: str | None = None
    """The pattern of the camera and the time in its files' paths, or "" for the built-in rules."""
    capture_interval: Annotated[float, Meta(ge=0, le=MAX_CAPTURE_INTERVAL_SECONDS)] | None = None
    """The seconds between the frames of its time-lapse files, or 0 if it records in real time."""
    header_clock: HeaderClock | None = None
    """Whether the time in its files' headers is local or UTC."""


class ResolvedOptions(msgspec.Struct, frozen=True):
    """`Options` with every default filled in. Its fields are hashed into a recording's version reservation."""

    profile: str = msgspec.field(name="profile", default="safe")
    look_every: float | str = msgspec.field(name="look_every", default=0.25)
    sensitivity: float = msgspec.field(name="sensitivity", default=1.0)
    detail: int = msgspec.field(name="detail", default=320)
    q: int = msgspec.field(name="q", default=10)
    threshold: float = msgspec.field(name="threshold", default=6.0)
    continuity: float = msgspec.field(name="continuity", default=2.0)
    drop_audio: bool = msgspec.field(name="drop_audio", default=False)
    keep_all: bool = msgspec.field(name="keep_all", default=False)
    smallest_animal: float = msgspec.field(name="smallest_animal", default=0.0)

    @property
    def policy(self) -> SegmentationPolicy:
        return POLICIES[self.profile]

    @property
    def keeps_reduced_audio(self) -> bool:
        """Whether a reduced segment stores the source's audio."""
        return self.policy.keeps_timelapse and not self.drop_audio

    @property
    def score_threshold(self) -> float:
        """The score that separates change from no change."""
        return 1.0 if self.policy.uses_camera_model else self.threshold


_PAPER_DEFAULTS = ResolvedOptions(profile="paper", look_every=KEYFRAME, continuity=3.0)


def resolve_options(camera_options: Options, ingest_options: Options) -> ResolvedOptions:
    """Combine `ingest_options`, `camera_options` and the profile's defaults, in that order of precedence."""
    profile = ingest_options.profile or camera_options.profile or "safe"
    # The two profiles count continuity in different units, so a camera's options apply to its own profile only.
    options = (
        _override_fields(camera_options, ingest_options)
        if profile == (camera_options.profile or "safe")
        else ingest_options
    )
    return _override_fields(_PAPER_DEFAULTS if profile == "paper" else ResolvedOptions(), options)


def validate_options_for_profile(options: Options, changes: Iterable[CameraSettings]) -> None:
    """Raise `InputError` for an option that has no effect on the profile that `options` or `changes` select."""
    profile = options.profile or next((change.options.profile for change in changes if change.options.profile), "safe")
    inapplicable_names = ("look_every", "sensitivity", "smallest_animal") if profile == "paper" else ("q", "threshold")
    for name in inapplicable_names:
        if getattr(options, name) not in (None, KEYFRAME):
            remedy = "leave it out" if profile == "paper" else "add --profile paper"
            raise InputError(f"--{name.replace('_', '-')} has no effect on the {profile} profile; {remedy}")


def get_settings_at(changes: Iterable[CameraSettings], time_us: int) -> CameraSettings:
    """Return the settings in effect at capture time `time_us`. `changes` must be ordered by `since_us`."""
    settings = CameraSettings()
    for change in changes:
        if change.since_us is None or change.since_us <= time_us:
            settings = merge_settings(settings, change)
    return settings


def iter_settings_intervals(
    changes: Sequence[CameraSettings], start_us: int, end_us: int
) -> Iterator[tuple[int, int, CameraSettings]]:
    """Split the range at each of `changes`, and yield (start, end, settings in effect) for each part."""
    times_us = [change.since_us for change in changes if change.since_us and start_us < change.since_us < end_us]
    return ((start, end, get_settings_at(changes, start)) for start, end in pairwise([start_us, *times_us, end_us]))


def merge_settings(base: CameraSettings, override: CameraSettings) -> CameraSettings:
    """Return `base` with every setting and option that `override` sets replaced."""
    return replace(_override_fields(base, override), options=_override_fields(base.options, override.options))


def _override_fields[ValueT](base: ValueT, override: Any) -> ValueT:
    """Return a copy of the dataclass `base` with each field of `override` that is not None."""
    values = {field.name: value for field in fields(override) if (value := getattr(override, field.name)) is not None}
    return replace(base, **values)  # type: ignore[arg-type]


def validate_settings[ValueT](settings: ValueT) -> ValueT:
    """Return a validated copy of an `Options` or `CameraSettings`. Raise `InputError` for an invalid field."""
    try:
        validated = msgspec.convert(msgspec.to_builtins(settings), type(settings))
    except msgspec.ValidationError as error:
        cause, _, field_path = str(error).replace("`", "").partition(" - at $.")
        raise InputError(f"{field_path.removeprefix('options.').replace('_', '-')}: {cause.lower()}") from error
    if isinstance(validated, CameraSettings):
        if validated.timezone is not None:
            timestamps.parse_timezone(validated.timezone)
        if validated.path_pattern:
            compile_path_pattern(validated.path_pattern)
        if 0 < (validated.capture_interval or 0) < MIN_CAPTURE_INTERVAL_SECONDS:
            raise InputError(f"capture-interval: expected 0, or at least {MIN_CAPTURE_INTERVAL_SECONDS} seconds")
        if (validated.latitude is None) != (validated.longitude is None):
            raise InputError("position: give both latitude and longitude")
        if validated.counting_line and len(set(validated.counting_line)) != 2:
            raise InputError(f"counting-line {validated.counting_line}: give two different points")
        for sensor in validated.sensors or ():
            validate_sensor_name(sensor)
    return validated


def resolve_location(archive: str | os.PathLike[str] | None) -> str:
    """Return the URL or absolute path of `archive`, falling back to `SEAREEL_ARCHIVE` and then to the default."""
    location = os.fspath(archive or os.environ.get("SEAREEL_ARCHIVE") or DEFAULT_LOCATION)
    if location.startswith("s3://"):
        return f"s3://{location.removeprefix('s3://').rstrip('/')}"
    return location if "://" in location else os.path.abspath(os.path.expanduser(location))


def validate_camera_name(name: str) -> str:
    """Return `name`, or raise `InputError` if it is not a valid camera name."""
    return _validate_name(name, "camera")


def validate_sensor_name(name: str) -> str:
    """Return `name`, or raise `InputError` if it is not a valid sensor name."""
    return _validate_name(name, "sensor")


def _validate_name(name: str, subject: str) -> str:
    if not 0 < len(name) <= MAX_CAMERA_NAME_LENGTH or not name.isprintable() or name != name.strip():
        rule = f"1 to {MAX_CAMERA_NAME_LENGTH} printable characters, with no space at either end"
        raise InputError(f"{name[:120]!r}: a {subject}'s name is {rule}")
    return name
