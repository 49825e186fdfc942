"""What is learnt about one camera, and its serialization."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import msgspec
import numpy as np

from seareel.core.image.yuv import Array, get_luma
from seareel.vision.motion.network_input import ACTIVITY_CHANNELS, build_unknown_activity
from seareel.vision.motion.parameters import LOGIT_CHANNELS, OUTLIER_CHANNELS

OFFSET_STEPS_PER_LOGIT = 8
_ARRAY_FIELDS = ("background", "activity", "threshold_offsets")


@dataclass(frozen=True, eq=False)
class View:
    """One position of the camera under one lighting. Arrays are uint8, and the field names are the stored keys."""

    background: Array
    """The empty view, in the (3h/2, w) YUV frame layout."""
    activity: Array
    """The network's activity input: how each cell usually differs from the background."""
    threshold_offsets: Array
    """How far clutter raises the threshold of each logit, in units of 1 / `OFFSET_STEPS_PER_LOGIT`."""
    doubt: str = ""
    """Why no footage of this view can be classified as empty: `busy`, `resting` or `view changed`. Otherwise empty."""
    preset: int = 1
    """The number of the camera's position."""
    clear_misfit: float = 255.0
    """The luma difference from the background, in levels, that most pixels of a clear frame stay within."""
    seen_us: int = 0
    """The start of the last period in which the camera had this view."""
    threshold_reductions: Sequence[float] = ()
    """How far each size class's threshold is lowered because the preset is quiet, in logits."""

    def compute_threshold_changes(self) -> Array:
        """Return the float32 logits that are added to the threshold of each channel and cell."""
        changes: Array = self.threshold_offsets / np.float32(OFFSET_STEPS_PER_LOGIT)
        changes[: len(self.threshold_reductions)] -= np.reshape(self.threshold_reductions, (-1, 1, 1))
        return changes


def build_unadapted_view(background: Array, doubt: str = "", clear_misfit: float = 255.0) -> View:
    """Return a view of which only the background is known."""
    activity = build_unknown_activity(*get_luma(background).shape)
    offsets = np.zeros((LOGIT_CHANNELS, *activity.shape[1:]), np.uint8)
    # Nothing is an outlier until the usual is known.
    offsets[-OUTLIER_CHANNELS:] = 255
    return View(background, activity, offsets, doubt, clear_misfit=clear_misfit)


@dataclass(frozen=True, eq=False)
class CameraModel:
    """A camera's views, the most frequent first."""

    views: tuple[View, ...]
    resting_since_us: int | None = None
    """When an earlier model was first needed to recover the background behind an object that is still there."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The (h, w) of the frames that the model applies to."""
        return get_luma(self.views[0].background).shape

    def encode(self) -> bytes:
        """Serialize the model as MessagePack, with each array as a PNG."""
        return msgspec.msgpack.encode(self, enc_hook=_encode_png)

    @classmethod
    def decode(cls, encoded: bytes) -> CameraModel:
        """Deserialize the output of `encode`, or a model of detector version 1 or 2, whose backgrounds still apply."""
        fields = msgspec.msgpack.decode(encoded)
        views = [_decode_view(view_fields) for view_fields in fields.get("views", ())] or [
            build_unadapted_view(_decode_png(png), fields.get("doubt", ""), fields.get("misfit", 255.0))
            for png in fields["backgrounds"]
        ]
        return cls(tuple(views), fields.get("resting_since_us"))


def _decode_view(fields: dict[str, Any]) -> View:
    arrays: dict[str, Any] = {name: _decode_png(fields[name]) for name in _ARRAY_FIELDS}
    for name, channel_count in (("activity", ACTIVITY_CHANNELS), ("threshold_offsets", LOGIT_CHANNELS)):
        arrays[name] = arrays[name].reshape(channel_count, -1, arrays[name].shape[1])
    return View(**fields | arrays)


def _encode_png(array: Array) -> bytes:
    return cv2.imencode(".png", array.reshape(-1, array.shape[-1]))[1].tobytes()


def _decode_png(png: bytes) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE))
