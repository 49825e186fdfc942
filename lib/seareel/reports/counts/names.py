"""Decide which names get a row in a table of counts, and which spellings each row includes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from seareel.catalog.labels.names import NameTable, RawName, is_animal_name, is_false_detection_name

ANY_ANIMAL = "(any)"
UNNAMED = "(unnamed)"


@dataclass(frozen=True)
class CountedName:
    """The subject of a row."""

    name: str
    taxon: str
    is_animal: bool
    spellings: frozenset[RawName]


class NameIndex:
    """Groups `spellings` by taxon, or else by name in any letter case, as the counts of human labels associate them."""

    def __init__(self, label_counts: Mapping[RawName, int], spellings: Iterable[RawName]) -> None:
        spellings = sorted(set(spellings))
        # A spelling that only a model uses is grouped as if one label had it.
        labelled_names = {name.casefold() for name, _ in label_counts}
        model_counts = {spelling: 1 for spelling in spellings if spelling[0].casefold() not in labelled_names}
        table = NameTable({**label_counts, **model_counts})
        self._canonical_by_spelling = {spelling: table.resolve(*spelling) for spelling in spellings}

    def list_counted_names(self, used_spellings: Iterable[RawName]) -> list[CountedName]:
        """Return `ANY_ANIMAL`, and then in alphabetical order each name of `used_spellings` but false detections."""
        spellings_by_name: dict[RawName, set[RawName]] = defaultdict(set)
        for spelling, canonical in self._canonical_by_spelling.items():
            spellings_by_name[canonical].add(spelling)
        used_names = {self._canonical_by_spelling[spelling] for spelling in used_spellings}
        animal_spellings = frozenset(
            spelling for spelling in self._canonical_by_spelling if is_animal_name(spelling[0])
        )
        return [
            CountedName(ANY_ANIMAL, "", True, animal_spellings),
            *(
                CountedName(name or UNNAMED, taxon, is_animal_name(name), frozenset(spellings_by_name[name, taxon]))
                for name, taxon in sorted(used_names, key=lambda used: (used[0].casefold(), used[1]))
                if not is_false_detection_name(name)
            ),
        ]
