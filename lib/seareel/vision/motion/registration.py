"""Compensates for a shift of under a pixel, as a pan-tilt head leaves when it returns, or a mount when it shakes."""

import cv2
import numpy as np

from seareel.core.image.yuv import Array

# In pixels. The third limit is on the change of sharpness, which averaging shifted samples into a background causes.
_MAX_COEFFICIENTS = np.array([0.7, 0.7, 0.15])
_MIN_COEFFICIENT = 0.02
# From this shift, the outermost pixels show too much that is outside the background to be compared with it.
_MIN_BORDER_SHIFT = 0.15
# In squared levels per pixel. It keeps the fit near zero in a featureless view.
_REGULARIZATION = 2.0


class ShiftCompensator:
    """Fits a residual with the derivatives of the background's luma."""

    def __init__(self, luma: Array) -> None:
        self._derivatives = [
            cv2.Sobel(luma, cv2.CV_32F, 1, 0, ksize=1, scale=0.5),
            cv2.Sobel(luma, cv2.CV_32F, 0, 1, ksize=1, scale=0.5),
            cv2.Laplacian(luma, cv2.CV_32F),
        ]
        basis = np.array([derivative[::4].ravel() for derivative in self._derivatives], np.float64)
        covariance = basis @ basis.T + _REGULARIZATION * basis.shape[1] * np.eye(len(basis))
        self._projection = (np.linalg.inv(covariance) @ basis).astype(np.float32)

    def remove_shift(self, residual: Array) -> None:
        """Subtract, in place, the part of the float32 luma `residual` that one small shift of the view explains."""
        coefficients = np.clip(self._projection @ residual[::4].ravel(), -_MAX_COEFFICIENTS, _MAX_COEFFICIENTS)
        if np.abs(coefficients).max() >= _MIN_COEFFICIENT:
            for derivative, coefficient in zip(self._derivatives, coefficients.tolist(), strict=True):
                cv2.scaleAdd(derivative, -coefficient, residual, dst=residual)
        if np.abs(coefficients[:2]).max() >= _MIN_BORDER_SHIFT:
            residual[[0, -1]] = residual[:, [0, -1]] = 0
