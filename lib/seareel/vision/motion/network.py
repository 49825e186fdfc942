"""Runs the scoring network on OpenCV."""

import threading
from dataclasses import dataclass
from importlib.resources import files

import cv2
import numpy as np

from seareel.core.image.yuv import Array, get_luma
from seareel.vision.motion import network_input
from seareel.vision.motion.lighting import IlluminationCompensator
from seareel.vision.motion.masks import MaskFiller
from seareel.vision.motion.outliers import measure_outliers
from seareel.vision.motion.registration import ShiftCompensator
from seareel.vision.motion.saturation import SaturationLimiter
from seareel.vision.motion.size_classes import SizeClass

_thread_state = threading.local()


@dataclass(frozen=True, eq=False)
class NetworkOutput:
    """The network's logits for one padded frame."""

    logits: Array
    """(channels, rows, columns): that an animal of each `SizeClass` is in each cell, then `measure_outliers`."""
    quarter_logits: Array
    """(4, rows, columns): that an animal covers each quarter of each cell, row by row."""


class BackgroundScorer:
    """Scores frames against one background."""

    def __init__(self, background: Array, activity: Array | None = None, ignored_mask: Array | None = None) -> None:
        """Without `activity`, the network is told that the view's clutter is unknown.

        It sees nothing within `ignored_mask`, an (h, w) boolean mask, since that would raise the logits around it.
        """
        self._filler = MaskFiller(background, ignored_mask) if ignored_mask is not None and ignored_mask.any() else None
        self._compensator = IlluminationCompensator(background)
        self._shift_compensator = ShiftCompensator(get_luma(background))
        self._saturation_limiter = SaturationLimiter(background)
        if activity is None:
            activity = network_input.build_unknown_activity(*get_luma(background).shape)
        self._activity = activity

    def compute_residual(self, frame: Array) -> Array:
        """Return the quantized difference of `frame` from the background under the frame's lighting."""
        residual = self._compensator.compute_residual(self._filler.fill_frame(frame) if self._filler else frame)[0]
        self._shift_compensator.remove_shift(get_luma(residual))
        if self._filler:
            residual[self._filler.ignored_samples] = 0
        return network_input.quantize_residual(residual)

    def run_network(self, frame: Array, residual: Array, previous_residual: Array | None = None) -> NetworkOutput:
        network = _get_network()
        frame = self._filler.fill_frame(frame) if self._filler else frame
        limited_residual = self._saturation_limiter.limit_residual(residual)
        frame_input = network_input.build_frame_input(frame, limited_residual, previous_residual)
        network.setInput(network_input.to_network_levels(frame_input, is_frame_input=True), "frame")
        cell_input = network_input.build_cell_input(self._activity, limited_residual)
        network.setInput(network_input.to_network_levels(cell_input, is_frame_input=False), "cells")
        outputs = np.array(network.forward()[0])
        logits = np.concatenate([outputs[: len(SizeClass)], measure_outliers(cell_input, residual)])
        return NetworkOutput(logits, outputs[len(SizeClass) :])


def _get_network() -> cv2.dnn.Net:
    """Return this thread's network. One instance cannot run in two threads."""
    if not hasattr(_thread_state, "network"):
        weights = files(__package__).joinpath("scorer.onnx").read_bytes()
        _thread_state.network = cv2.dnn.readNetFromONNX(np.frombuffer(weights, np.uint8))
    network: cv2.dnn.Net = _thread_state.network
    return network
