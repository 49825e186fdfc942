"""Links the boxes of consecutive frames into trajectories."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from seareel.core.image.association import (
    MAX_REST_US,
    VELOCITY_SAMPLE_COUNT,
    FloatArray,
    compute_motion_costs,
    solve_assignment,
)
from seareel.core.image.trajectory import BoxSample
from seareel.core.timestamps import US_PER_SECOND

# The lowest cost of a match in which the box or the trajectory is weak.
_WEAK_COST = 0.9
# Weak boxes are common in clutter, so one continues a trajectory only below this cost and within this time.
_MAX_WEAK_COST, _MAX_WEAK_GAP_US = 0.9, 11 * US_PER_SECOND // 10
# The cost of a change in appearance by one level.
_APPEARANCE_COST = 0.001


class BoxTraits(NamedTuple):
    """What is known of a box besides its position."""

    is_weak: bool = False
    """Whether it may well be clutter."""
    appearance: tuple[float, ...] = (0,)
    """8-bit levels that change little along a trajectory."""


_WEAK_TRAITS = BoxTraits(is_weak=True)


@dataclass
class _Tail:
    """The end of a trajectory."""

    samples: deque[BoxSample] = field(default_factory=lambda: deque(maxlen=VELOCITY_SAMPLE_COUNT))
    traits: BoxTraits = _WEAK_TRAITS
    """Those of its last strong box, if it has one."""


class TrackLinker:
    """Numbers trajectories from 0. Its memory is bounded by the number of objects in the last `MAX_REST_US`."""

    def __init__(self, aspect: float) -> None:
        """`aspect` is the upright frame's width over its height."""
        self._aspect = aspect
        self._tails: dict[int, _Tail] = {}
        self._numbers = count()

    def list_strong_tails(self) -> list[Sequence[BoxSample]]:
        """Return the last samples of each recent trajectory that has a strong box."""
        return [tail.samples for tail in self._tails.values() if not tail.traits.is_weak]

    def add_frame(self, time_us: int, samples: Sequence[BoxSample], traits: Sequence[BoxTraits] = ()) -> list[int]:
        """Return the number of the trajectory of each of `samples`, which all have `time_us`.

        `traits` is empty or has an entry for each sample. Strong samples and trajectories have precedence.
        """
        traits = traits or [BoxTraits()] * len(samples)
        self._tails = tails = {
            number: tail
            for number, tail in self._tails.items()
            if time_us - tail.samples[-1].time_us <= (_MAX_WEAK_GAP_US if tail.traits.is_weak else MAX_REST_US)
        }
        number_by_index = {}
        if tails and samples:
            active_numbers = list(tails)
            assignment = solve_assignment(self._compute_costs(list(tails.values()), samples, traits))
            number_by_index = {column: active_numbers[row] for row, column in assignment.items()}
        numbers = []
        for index, (sample, sample_traits) in enumerate(zip(samples, traits, strict=True)):
            numbers.append(number := number_by_index[index] if index in number_by_index else next(self._numbers))
            tail = tails.setdefault(number, _Tail())
            tail.samples.append(sample)
            if tail.traits.is_weak or not sample_traits.is_weak:
                tail.traits = sample_traits
        return numbers

    def _compute_costs(
        self, tails: Sequence[_Tail], samples: Sequence[BoxSample], traits: Sequence[BoxTraits]
    ) -> FloatArray:
        are_tails_weak, tail_appearances = map(np.array, zip(*(tail.traits for tail in tails), strict=True))
        are_samples_weak, appearances = map(np.array, zip(*traits, strict=True))
        is_weak_pair = are_tails_weak[:, None] | are_samples_weak
        costs = compute_motion_costs([tail.samples for tail in tails], samples, self._aspect, may_dart=~is_weak_pair)
        costs += _APPEARANCE_COST * np.linalg.norm(tail_appearances[:, None] - appearances, axis=2)
        gaps_us = samples[0].time_us - np.array([[tail.samples[-1].time_us] for tail in tails])
        weak_costs = np.where(gaps_us <= _MAX_WEAK_GAP_US, costs / _MAX_WEAK_COST, 1)
        return np.where(is_weak_pair, _WEAK_COST + (1 - _WEAK_COST) * weak_costs, costs)
