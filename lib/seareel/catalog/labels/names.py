"""Decides which names denote the same thing, and which denote an animal."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from seareel.catalog.labels.rows import Label

type RawName = tuple[str, str]
"""A (name, taxon) as a label or a prediction spells it."""

NOT_AN_ANIMAL = "not an animal"
"""The name of a track or box that is a false detection."""

_NOT_AN_ANIMAL_SPELLINGS = frozenset({"not an animal", "not animal", "non animal", "false positive", "false detection"})
_NON_ANIMAL_NAMES = _NOT_AN_ANIMAL_SPELLINGS | {
    *("debris", "detritus", "litter", "rubbish", "trash", "plastic", "leaf", "leaves", "stick", "wood"),
    *("weed", "seaweed", "kelp", "algae", "seagrass", "vegetation", "plant"),
    *("bubble", "particle", "marine snow", "sediment", "sediment cloud", "sand", "sandy seabed", "rock"),
    *("light", "sunbeam", "glare", "reflection", "shadow", "noise", "artefact", "artifact", "empty water"),
    *("hydrothermal vent", "underwater robot", "rov", "diver", "scuba diver"),
}


def _normalize_name(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold())).strip()


def is_false_detection_name(name: str) -> bool:
    """Return whether `name` is a spelling of `NOT_AN_ANIMAL`."""
    return _normalize_name(name) in _NOT_AN_ANIMAL_SPELLINGS


def is_animal_name(name: str) -> bool:
    """Return False if the whole of `name` is `NOT_AN_ANIMAL` or a common word for debris, plants or artefacts."""
    normalized = _normalize_name(name)
    return normalized not in _NON_ANIMAL_NAMES and normalized.removesuffix("s") not in _NON_ANIMAL_NAMES


class NameTable:
    """Maps all names of one taxon, and all spellings of one name, to the spelling that is used most."""

    def __init__(self, usage_counts: Mapping[RawName, int]) -> None:
        taxa_by_name: dict[str, set[str]] = defaultdict(set)
        for name, taxon in usage_counts:
            if name and taxon:
                taxa_by_name[name.casefold()].add(taxon)
        # A name that is used with several taxa identifies none of them.
        self._taxon_by_name = {name: min(taxa) for name, taxa in taxa_by_name.items() if len(taxa) == 1}
        self._spelling_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for (name, taxon), count in sorted(usage_counts.items()):
            if name:
                self._spelling_counts[self._build_group_key(name, taxon)][name] += count

    @classmethod
    def from_labels(cls, labels: Iterable[Label]) -> NameTable:
        return cls(Counter((label.name, label.taxon) for label in labels))

    def resolve(self, name: str, taxon: str = "") -> tuple[str, str]:
        """Return the canonical (name, taxon). A taxon that has no name is its own name."""
        group_key = self._build_group_key(name, taxon)
        spellings = self._spelling_counts.get(group_key)
        return spellings.most_common(1)[0][0] if spellings else name or taxon, group_key[1]

    def _build_group_key(self, name: str, taxon: str) -> tuple[str, str]:
        taxon = taxon or self._taxon_by_name.get(name.casefold(), "")
        return ("", taxon) if taxon else (name.casefold(), "")
