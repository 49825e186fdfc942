"""Decides a track's name: from people's labels if there are any, and otherwise from a model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from seareel.catalog.labels.names import NOT_AN_ANIMAL, NameTable, is_animal_name
from seareel.catalog.labels.rows import Label
from seareel.catalog.tracks.prediction import Prediction


@dataclass(frozen=True)
class TrackName:
    """What a track is called, and by whom."""

    name: str = ""
    """Empty if nobody has named it."""
    taxon: str = ""
    named_by: Literal["person", "model", ""] = ""
    author: str = ""
    """The person or the model."""
    confidence: float | None = None
    """The model's probability that `name` is correct."""
    created_us: int | None = None
    labels: tuple[Label, ...] = ()
    """The people's labels that give `name`."""
    is_checked: bool = False
    """Whether a person labelled this very track, rather than a time range that contains it."""
    is_disputed: bool = False
    """Whether other labels on the track give another name."""

    @property
    def is_animal(self) -> bool:
        """False for a false detection or debris. An unnamed track counts as an animal."""
        return is_animal_name(self.name)

    @classmethod
    def from_prediction(cls, prediction: Prediction) -> TrackName:
        return cls(
            prediction.name, prediction.taxon, "model", prediction.model, prediction.probability, prediction.created_us
        )


def gives_name(label: Label) -> bool:
    """Return whether `label` is a person's statement of what an object is."""
    return not label.by_model and bool(label.name or label.taxon) and label.count != 0


def resolve_track_name(
    boxed_labels: Sequence[Label], range_labels: Sequence[Label], model_name: TrackName
) -> TrackName:
    """Return the name that people's labels give a track, or else `model_name`.

    `boxed_labels` match the track's box, and take precedence over `range_labels`, which cover its time.
    """
    if groups := _group_by_name(boxed_labels):
        # The name with the most authors wins, then the one with the most labels, then the latest.
        winners = max(
            groups, key=lambda group: (len({label.author for label in group}), len(group), group[-1].created_us or 0)
        )
        return _build_track_name(winners, is_checked=True, is_disputed=len(groups) > 1)
    if len(groups := _group_by_name(range_labels)) == 1:
        return _build_track_name(groups[0])
    if any(label.verdict == "seen" and not label.by_model for label in (*boxed_labels, *range_labels)):
        # A person saw an animal but did not say which this is. A model may name it, but may not reject it.
        return model_name if model_name.is_animal else TrackName()
    if dismissals := [label for label in range_labels if label.verdict == "nothing"]:
        latest = max(dismissals, key=lambda label: label.created_us or 0)
        return TrackName(NOT_AN_ANIMAL, "", "person", latest.author, None, latest.created_us, tuple(dismissals))
    return model_name


def _group_by_name(labels: Iterable[Label]) -> list[list[Label]]:
    """Group the labels that give a name by that name or its taxon. Each group is in order of creation."""
    named_labels = sorted(filter(gives_name, labels), key=lambda label: (label.created_us or 0, label.key))
    if len(named_labels) < 2:
        return [[label] for label in named_labels]
    names, groups = NameTable.from_labels(named_labels), defaultdict(list)
    for label in named_labels:
        groups[names.resolve(label.name, label.taxon)].append(label)
    return list(groups.values())


def _build_track_name(labels: Sequence[Label], *, is_checked: bool = False, is_disputed: bool = False) -> TrackName:
    latest = labels[-1]
    name, taxon = NameTable.from_labels(labels).resolve(latest.name, latest.taxon)
    return TrackName(
        name, taxon, "person", latest.author, None, latest.created_us, tuple(labels), is_checked, is_disputed
    )
