"""Decide which GOPs to keep, from the classification of each GOP and its neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from seareel.core.timestamps import US_PER_SECOND

REASON_CHANGE = "change"
REASON_MARGIN = "margin"
REASON_NO_CHANGE = "no change"
REASON_UNCLEAR = "unclear"
REASON_UNDECODABLE = "undecodable"
REASON_UNMODELLED = "unmodelled"
REASON_VIEW_CHANGED = "view changed"

# An animal enters the frame shortly before it is large enough to be detected.
_LEAD_US = US_PER_SECOND // 2
_MAX_HINT_GAP_US = 3 * US_PER_SECOND
_MIN_FROZEN_US = 10 * US_PER_SECOND


@dataclass(frozen=True)
class GopClassification:
    """The detector's result for one GOP, before its neighbours are considered."""

    score: float
    keep_reason: str = ""
    """Why the GOP must be kept, or an empty string."""
    detection_offset_us: int = 0
    """The offset from the GOP's start of the sample that caused `keep_reason`."""
    hint_offsets_us: tuple[int, int] | None = None
    """The offsets from the GOP's start of the first and last hint: a sample whose score was nearly 1."""
    blind_reason: str = ""
    """Why an animal would not have been visible, or an empty string."""
    keyframe_checksum: int = 0
    """A checksum of the decoded keyframe."""
    frame_size: tuple[int, int] | None = None
    """The (width, height) of the GOP's frames, if it differs from the track's."""
    preset: int = 0
    """The number of the pan-tilt position in the GOP's first frame, or 0."""
    ends_empty: bool = False
    """Whether the last sample of a kept GOP gave no reason to keep it, and no hint."""


UNDECODABLE_CLASSIFICATION = GopClassification(0, REASON_UNDECODABLE, blind_reason=REASON_UNDECODABLE)


@dataclass(frozen=True)
class ClassifiedGop:
    """A GOP's time range and its classification."""

    start_us: int
    end_us: int
    is_open: bool
    """Whether the GOP has frames that precede its keyframe. Those frames were not analyzed."""
    classification: GopClassification


def select_events_with_margins(gops: Sequence[ClassifiedGop], bridge_us: int) -> list[str]:
    """Return the reason to keep each GOP, or an empty string to reduce it.

    The GOPs next to an event that may contain its animal are kept too, as is a gap of up to `bridge_us`.
    """
    reasons = [gop.classification.keep_reason for gop in gops]
    for index, gop in enumerate(gops):
        if gop.classification.keep_reason:
            for direction in (-1, 1):
                _extend_event(gops, reasons, index, direction)
    kept_indexes = [index for index, reason in enumerate(reasons) if reason]
    for previous_index, next_index in pairwise(kept_indexes):
        if gops[next_index].start_us - gops[previous_index].end_us <= bridge_us:
            reasons[previous_index + 1 : next_index] = [REASON_MARGIN] * (next_index - previous_index - 1)
    return reasons


def _extend_event(gops: Sequence[ClassifiedGop], reasons: list[str], index: int, direction: int) -> None:
    """Mark in `reasons` the neighbours of GOP `index` that may contain the same animal. `direction` is -1 or 1."""
    event_gop = inner_gop = gops[index]
    while 0 <= (index := index + direction) < len(gops) and not gops[index].classification.keep_reason:
        gop = gops[index]
        earlier, later = (gop, inner_gop) if direction < 0 else (inner_gop, gop)
        distance_us = event_gop.start_us - gop.end_us if direction < 0 else gop.start_us - event_gop.end_us
        is_within_margin = (
            distance_us + event_gop.classification.detection_offset_us < _LEAD_US
            if direction < 0
            else distance_us == 0 and gop.is_open and not event_gop.classification.ends_empty
        )
        if earlier.end_us != later.start_us or not (is_within_margin or _has_hint_near_event(gop, event_gop)):
            return
        reasons[index], inner_gop = REASON_MARGIN, gop


def _has_hint_near_event(gop: ClassifiedGop, event_gop: ClassifiedGop) -> bool:
    """Return whether `gop` has a hint shortly before the detection in `event_gop`, or shortly after that GOP."""
    if not gop.classification.hint_offsets_us:
        return False
    first_us, last_us = (gop.start_us + offset_us for offset_us in gop.classification.hint_offsets_us)
    gap_us = (
        first_us - event_gop.end_us
        if gop.start_us > event_gop.start_us
        else event_gop.start_us + event_gop.classification.detection_offset_us - last_us
    )
    return gap_us < _MAX_HINT_GAP_US


def select_long_runs(gops: Sequence[ClassifiedGop], min_gop_count: int) -> list[str]:
    """Return the reason to keep each GOP, or an empty string to reduce it.

    GOPs with change are kept only in runs of at least `min_gop_count`. Undecodable GOPs are always kept.
    """
    reasons: list[str] = []
    for keep_reason, group in groupby(gop.classification.keep_reason for gop in gops):
        gop_count = len(list(group))
        reasons += ["" if keep_reason == REASON_CHANGE and gop_count < min_gop_count else keep_reason] * gop_count
    return reasons


def get_blind_reasons(gops: Sequence[ClassifiedGop]) -> list[str]:
    """Return each GOP's `blind_reason`, or `frozen` for a long run of identical keyframes.

    A working sensor's noise never produces the same keyframe twice.
    """
    reasons: list[str] = []
    for checksum, group in groupby(gops, lambda gop: gop.classification.keyframe_checksum):
        run = list(group)
        is_frozen = checksum and len(run) > 1 and run[-1].end_us - run[0].start_us >= _MIN_FROZEN_US
        reasons += [gop.classification.blind_reason or ("frozen" if is_frozen else "") for gop in run]
    return reasons
