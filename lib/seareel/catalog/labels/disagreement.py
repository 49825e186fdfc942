"""Finds the labels on which people contradict each other. Models' labels and notes take no part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from seareel.catalog.labels.names import NameTable, is_animal_name
from seareel.catalog.labels.rows import ROUNDING_TOLERANCE_US, Label, has_same_interval
from seareel.core.image.trajectory import compute_iou

# Two boxes on one frame are the same object from this overlap on.
_MIN_BOX_IOU = 0.5
_GENERIC_NAMES = ("", "animal")
_MAX_DESCRIBED_CLAIMS = 12


def find_disputed_labels(labels: Iterable[Label]) -> list[Label]:
    """Return, in order of start, those of one camera's `labels` that another person's label contradicts."""
    claims = [label for label in labels if not label.by_model and (label.verdict or label.name or label.taxon)]
    if len({label.author for label in claims}) < 2:
        return []
    claims.sort(key=lambda label: (label.start_us, label.key))
    comparison, disputed_keys = _LabelComparison(claims), set[str]()
    for first, second in comparison.pairs:
        if first.author != second.author and comparison.is_contradiction(first, second):
            disputed_keys |= {first.key, second.key}
    return [label for label in claims if label.key in disputed_keys]


def describe_disagreement(labels: Iterable[Label]) -> str:
    """Return what each person says in the disputed `labels`, such as `ann: cod x2; bob: nothing there`, or ""."""
    claims = sorted({f"{label.author}: {describe_label(label)}" for label in find_disputed_labels(labels)})
    omitted_count = len(claims) - _MAX_DESCRIBED_CLAIMS
    return "; ".join(claims[:_MAX_DESCRIBED_CLAIMS]) + (f"; and {omitted_count:,} more" if omitted_count > 0 else "")


def describe_label(label: Label) -> str:
    """Return what `label` says, such as `cod x2`."""
    if label.verdict == "nothing":
        return "nothing there"
    name = label.name or label.taxon or ("animal" if label.verdict else "a note")
    return name if label.count is None else f"{name} x{label.count}"


class _LabelComparison:
    """Compares the overlapping labels among `claims`, which are sorted by start."""

    def __init__(self, claims: Sequence[Label]) -> None:
        names = NameTable.from_labels(claims)
        self._name_by_key = {label.key: names.resolve(label.name, label.taxon)[0].casefold() for label in claims}
        self.pairs = list(_iter_overlapping_pairs(claims))
        self._sighted_names: dict[tuple[str, str], set[str]] = defaultdict(set)
        """For a label's key and an author, the names that this author saw in the time of that label."""
        for pair in self.pairs:
            for label, other in (pair, pair[::-1]):
                if other.verdict == "seen":
                    self._sighted_names[label.key, other.author].add(self._name_by_key[other.key])

    def is_contradiction(self, first: Label, second: Label) -> bool:
        name, other_name = self._name_by_key[first.key], self._name_by_key[second.key]
        for denial, sighting in ((first, second), (second, first)):
            if denial.verdict == "nothing":
                # A person's own sighting is an exception to their "nothing".
                has_exception = bool(self._sighted_names[sighting.key, denial.author])
                return sighting.verdict == "seen" and is_animal_name(sighting.name) and not has_exception
            if denial.count == 0 and not denial.box:
                return sighting.verdict == "seen" and name == other_name
        if first.box and second.box:
            if compute_iou(first.box, second.box) < _MIN_BOX_IOU:
                return False
        elif first.box or second.box or not has_same_interval(first, second):
            return False
        if name == other_name or {name, other_name} <= {*_GENERIC_NAMES}:
            return None not in (first.count, second.count) and first.count != second.count
        if name in _GENERIC_NAMES or other_name in _GENERIC_NAMES:
            return is_animal_name(name) != is_animal_name(other_name)
        # Where one person lists a further species, the other has not denied it.
        return bool(first.box) or not (
            name in self._sighted_names[first.key, second.author]
            or other_name in self._sighted_names[second.key, first.author]
        )


def _iter_overlapping_pairs(labels: Sequence[Label]) -> Iterator[tuple[Label, Label]]:
    """Yield the pairs of `labels`, which are sorted by start, that share footage by more than a rounding error."""
    active_labels: list[Label] = []
    for label in labels:
        active_labels = [earlier for earlier in active_labels if earlier.end_us > label.start_us]
        for earlier in active_labels:
            overlap_us = min(earlier.end_us, label.end_us) - label.start_us
            shorter_us = min(earlier.end_us - earlier.start_us, label.end_us - label.start_us)
            shares_recording = len({earlier.recording, label.recording} - {""}) < 2
            if shares_recording and overlap_us >= min(ROUNDING_TOLERANCE_US, shorter_us):
                yield earlier, label
        active_labels.append(label)
