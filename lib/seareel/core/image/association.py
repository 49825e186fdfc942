"""Assigns boxes to the trajectories that they continue, within a recording and between consecutive recordings."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
lazy import lap

from seareel.core.image.trajectory import BoxSample, compute_iou, interpolate_box
from seareel.core.timestamps import US_PER_SECOND

type FloatArray = NDArray[np.float64]

MAX_GAP_US = 2 * US_PER_SECOND
"""The longest time without a detection that a trajectory continues across."""
MAX_REST_US = 10 * US_PER_SECOND
"""The same for an animal that was almost still and is found again where it was, since it fades into the background."""
VELOCITY_SAMPLE_COUNT = 4
"""The number of a trajectory's last samples that association reads."""
# A box may miss the predicted position by this many object lengths, plus this many frame widths per second.
_GATE_LENGTHS, _GATE_WIDTHS_PER_SECOND = 1.0, 0.1
# Samples that span less than this give no reliable velocity, so the gate must hold the whole displacement.
_MIN_BASELINE_SECONDS = 0.15
_INITIAL_GATE_WIDTHS_PER_SECOND = 0.5
# Then it may also be a darting animal: this is the cost of a match, and of a speed of this many widths or lengths per
# second, whichever is less, for at most this long.
_DART_COSTS, _DART_WIDTHS_PER_SECOND, _DART_LENGTHS_PER_SECOND, _MAX_DART_SECONDS = (0.5, 0.3), 2.2, 25, 0.35
# A resting animal is slower than this many lengths per second. This is the cost of a match, and of moving a length.
_REST_LENGTHS_PER_SECOND, _REST_COSTS = 0.3, (0.4, 0.5)
# The fraction of the predicted displacement by which the gate widens.
_GATE_DISPLACEMENTS = 0.3
# The cost of a change in size by a factor of e, and of the longest gap.
_SIZE_COST, _GAP_COST = 0.4, 0.2
# Where recordings overlap, one animal's boxes have this mean IoU at one of these errors of the clock.
_MIN_OVERLAP_IOU, _CLOCK_ERRORS_US = 0.4, range(-US_PER_SECOND, US_PER_SECOND + 1, US_PER_SECOND // 4)


def compute_motion_costs(
    trajectories: Sequence[Sequence[BoxSample]],
    candidates: Sequence[BoxSample],
    aspect: float,
    *,
    may_dart: NDArray[np.bool] | bool = True,
) -> FloatArray:
    """Return the cost of continuing each trajectory (rows) with each candidate (columns). Below 1 permits a match.

    Velocity is assumed constant. `aspect` is the upright frame's width over its height. `may_dart` selects the
    pairs that may be several lengths apart.
    """
    last_times, last_centres, last_lengths = _measure_samples([samples[-1] for samples in trajectories], aspect)
    earlier = [samples[-min(len(samples), VELOCITY_SAMPLE_COUNT)] for samples in trajectories]
    earlier_times, earlier_centres, _ = _measure_samples(earlier, aspect)
    times, centres, lengths = _measure_samples(candidates, aspect)
    baselines = last_times - earlier_times
    velocities = (last_centres - earlier_centres) / np.maximum(baselines, _MIN_BASELINE_SECONDS)
    elapsed = times.T - last_times
    errors = np.abs(centres.T - last_centres - velocities * elapsed)
    has_velocity, longer_lengths = baselines >= _MIN_BASELINE_SECONDS, np.maximum(last_lengths, lengths.T)
    gate_speeds = np.where(has_velocity, _GATE_WIDTHS_PER_SECOND, _INITIAL_GATE_WIDTHS_PER_SECOND)
    gates = _GATE_LENGTHS * longer_lengths + (gate_speeds + _GATE_DISPLACEMENTS * np.abs(velocities)) * np.abs(elapsed)
    reaches = np.minimum(_DART_WIDTHS_PER_SECOND, _DART_LENGTHS_PER_SECOND * longer_lengths) * elapsed
    is_dart = may_dart & ~has_velocity & (elapsed <= _MAX_DART_SECONDS) & (errors < reaches)
    dart_costs = np.where(is_dart, _DART_COSTS[0] + _DART_COSTS[1] * errors / np.maximum(reaches, 1e-9), 1)
    costs: FloatArray = np.minimum(errors / gates, dart_costs) + _GAP_COST * elapsed * US_PER_SECOND / MAX_GAP_US
    is_resting = has_velocity & (np.abs(velocities) < _REST_LENGTHS_PER_SECOND * last_lengths)
    # What is last seen at the frame's edge has probably left.
    is_resting &= np.array([[min(samples[-1].box) > 0 and max(samples[-1].box) < 1] for samples in trajectories])
    rest_costs = _REST_COSTS[0] + _REST_COSTS[1] * np.abs(centres.T - last_centres) / longer_lengths
    rest_costs = np.where(is_resting, rest_costs + _GAP_COST * elapsed * US_PER_SECOND / MAX_REST_US, 1)
    costs = np.where(elapsed * US_PER_SECOND <= MAX_GAP_US, costs, rest_costs)
    costs += _SIZE_COST * np.abs(np.log(lengths.T / last_lengths))
    return np.where((elapsed > 0) & (elapsed * US_PER_SECOND <= MAX_REST_US), costs, 1.0)


def compute_overlap_costs(
    earlier: Sequence[Sequence[BoxSample]], later: Sequence[Sequence[BoxSample]], shift_us: int
) -> FloatArray:
    """Return the cost of each of `earlier` (rows) being each of `later` (columns), in two recordings of one time.

    `shift_us` converts the times of `later` to those of `earlier`, to within a second. Below 1 permits a match.
    """
    costs = np.ones((len(earlier), len(later)))
    for (row, samples), (column, later_samples) in product(enumerate(earlier), enumerate(later)):
        for error_us in _CLOCK_ERRORS_US:
            first_samples = later_samples[:VELOCITY_SAMPLE_COUNT]
            boxes = (interpolate_box(samples, each.time_us + shift_us + error_us) for each in first_samples)
            if ious := [compute_iou(box, each.box) for box, each in zip(boxes, first_samples, strict=True) if box]:
                costs[row, column] = min(costs[row, column], (1 - sum(ious) / len(ious)) / (1 - _MIN_OVERLAP_IOU))
    return costs


def _measure_samples(
    samples: Sequence[BoxSample], aspect: float
) -> tuple[FloatArray, NDArray[np.complex128], FloatArray]:
    """Return columns of the samples' seconds, centres (x + iy) and longer sides, the last two in frame widths."""
    times_us, left, top, right, bottom = np.array(samples, np.float64).T[..., None]
    longer_sides: FloatArray = np.maximum(right - left, (bottom - top) / aspect)
    lengths = np.maximum(longer_sides, 1e-4)
    return times_us / US_PER_SECOND, (left + right) / 2 + 1j * (top + bottom) / 2 / aspect, lengths


def solve_assignment(costs: FloatArray) -> dict[int, int]:
    """Return the one-to-one map from rows to columns with the lowest total cost, in which every cost is below 1."""
    _, columns, _ = lap.lapjv(costs, extend_cost=True, cost_limit=0.999)
    return {row: column for row, column in enumerate(columns.tolist()) if column >= 0}
