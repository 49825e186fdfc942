"""The actions and results of applying a retention policy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from seareel.core.timestamps import CameraInterval

type ActionKind = Literal["move", "reduce", "delete"]
type Trigger = Literal["age", "free space", "quota"]


@dataclass(frozen=True)
class RetentionAction(CameraInterval):
    """One step on segments of one recording. The interval runs from the first one's start to the last one's end."""

    kind: ActionKind
    trigger: Trigger
    source: str
    segments: int
    bytes: int
    """The local bytes that it frees. Reducing video that is on a tier adds a time-lapse, so that is negative."""
    tier_bytes: int
    """The bytes that it adds to a tier, which is negative if it frees them."""
    tier: str | None = None
    """The URL to which video is moved."""


@dataclass
class ActionTotals:
    """The sums of the fields of `RetentionAction` over one kind of action."""

    segments: int = 0
    bytes: int = 0
    tier_bytes: int = 0


@dataclass
class RetentionReport:
    """What `Retention.apply_policy` did, or would do."""

    moved: ActionTotals = field(default_factory=ActionTotals)
    reduced: ActionTotals = field(default_factory=ActionTotals)
    deleted: ActionTotals = field(default_factory=ActionTotals)
    problems: list[str] = field(default_factory=list)
    """Why the policy could not be met in full, such as an offline tier or space that is still short."""

    @property
    def is_lossy(self) -> bool:
        return bool(self.reduced.segments or self.deleted.segments)

    @property
    def has_actions(self) -> bool:
        return self.is_lossy or bool(self.moved.segments)

    def add_action(self, action: RetentionAction) -> None:
        totals = {"move": self.moved, "reduce": self.reduced, "delete": self.deleted}[action.kind]
        totals.segments += action.segments
        totals.bytes += action.bytes
        totals.tier_bytes += action.tier_bytes

    def add_problem(self, message: str) -> None:
        if message not in self.problems:
            self.problems.append(message)


type ActionCallback = Callable[[RetentionAction], object]
