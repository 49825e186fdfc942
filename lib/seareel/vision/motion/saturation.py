"""Keeps the colour differences in strongly coloured water within the range that the network was trained on."""

import cv2
import numpy as np

from seareel.core.image.yuv import NEUTRAL_CHROMA, Array, split_planes
from seareel.vision.motion.network_input import ZERO_LEVEL
from seareel.vision.motion.parameters import PARAMETERS


class SaturationLimiter:
    """Scales down the part of a chroma residual that lies between the background's colour and grey.

    In green or blue water, a grey particle would otherwise differ from the background as a red animal does.
    """

    def __init__(self, background: Array) -> None:
        colour = np.array([plane.mean() for plane in split_planes(background)[1:]]) - NEUTRAL_CHROMA
        saturation = float(np.hypot(*colour))
        self._matrix = None
        if saturation > PARAMETERS.max_saturation_levels:
            excess_fraction = 1 - PARAMETERS.max_saturation_levels / saturation
            self._matrix = np.eye(2) - excess_fraction * np.outer(colour, colour) / saturation**2

    def limit_residual(self, residual: Array) -> Array:
        """Return the quantized `residual` as it would be in less strongly coloured water."""
        if self._matrix is None:
            return residual
        limited = residual.copy()
        _, u, v = split_planes(residual)
        for plane, (u_weight, v_weight) in zip(split_planes(limited)[1:], self._matrix.tolist(), strict=True):
            plane[:] = cv2.addWeighted(u, u_weight, v, v_weight, ZERO_LEVEL * (1 - u_weight - v_weight))
        return limited
