"""Resolve the names on labels and tracks to scientific names, which biodiversity standards require."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from seareel.catalog.labels.names import NameTable, RawName
from seareel.core.errors import InputError

_WORMS_LSID_PREFIX = "urn:lsid:marinespecies.org:taxname:"
_APHIA_ID_PATTERN = re.compile(r"(?:aphia ?id|worms)?[:= ]*(\d+)", re.IGNORECASE)
_URI_PATTERN = re.compile(r"(?:urn:|https?://)\S+")
# A genus or higher taxon, with an optional subgenus and up to two epithets.
_LATIN_NAME_PATTERN = re.compile(
    r"(?P<genus>[A-Z][a-z]+)(?: \([A-Z][a-z]+\))?(?: (?!spp$)(?P<epithet>[a-z-]{3,})(?: [a-z-]{3,})?)?"
)
# A capitalized English name has the same form.
_ENGLISH_ENDING_PATTERN = re.compile(
    r"(?:fish|crab|star|shark|shrimp|prawn|lobster|worm|whale|jelly|sponge|coral|urchin|salmon|herring|trout|squid|snail"
    r"|\b(?:eel|seal|cod|ray|skate|sole|bass|wrasse|anemone|cucumber|pen|turtle|dolphin|animal|unknown))s?$",
    re.IGNORECASE,
)


class Taxon(NamedTuple):
    """A scientific name, and its identifier as a URI, which may be empty."""

    scientific_name: str
    uri: str

    def may_overlap(self, other: Taxon) -> bool:
        """Return False if no animal can belong to both. Without a classification, that is known only of two species."""
        species = [_LATIN_NAME_PATTERN.fullmatch(taxon.scientific_name) for taxon in (self, other)]
        binomials = {(match["genus"], match["epithet"]) for match in species if match and match["epithet"]}
        return len(binomials) < 2


ANIMALIA = Taxon("Animalia", f"{_WORMS_LSID_PREFIX}2")


def _to_uri(identifier: str) -> str:
    """Return a taxon identifier as a URI, taking a number for a WoRMS AphiaID. Return "" for any other text."""
    if match := _APHIA_ID_PATTERN.fullmatch(identifier):
        return _WORMS_LSID_PREFIX + match[1]
    return identifier if _URI_PATTERN.fullmatch(identifier) else ""


def _is_latin_name(text: str) -> bool:
    return bool(_LATIN_NAME_PATTERN.fullmatch(text)) and not _ENGLISH_ENDING_PATTERN.search(text)


def parse_taxa(entries: object) -> dict[str, Taxon]:
    """Parse the metadata's `taxa` into a map from case-folded name to taxon."""
    if not isinstance(entries, Mapping):
        raise InputError("taxa: this is not a mapping; write indented lines such as `crab: Brachyura`")
    taxon_by_name = {}
    for name, entry in entries.items():
        fields = (
            {str(key).lower(): value for key, value in entry.items()} if isinstance(entry, Mapping) else {"name": entry}
        )
        if fields.keys() - {"name", "id"} or not isinstance(scientific_name := fields.get("name") or "", str):
            raise InputError(f"taxa, {str(name)[:60]}: write a scientific name, or `{{name: NAME, id: APHIA_ID}}`")
        if (identifier := str(fields.get("id") or "").strip()) and not _to_uri(identifier):
            raise InputError(f"taxa, {str(name)[:60]}: the id {identifier[:60]!r} is no AphiaID or URI; correct it")
        if scientific_name.strip():
            taxon = Taxon(" ".join(scientific_name.split()), _to_uri(identifier))
            taxon_by_name[" ".join(str(name).split()).casefold()] = taxon
    return taxon_by_name


class TaxonTable:
    """Resolves names from the user's `taxa`, or else from the taxon that labels give them."""

    def __init__(self, label_counts: Mapping[RawName, int], taxon_by_name: Mapping[str, Taxon]) -> None:
        self.names = NameTable(label_counts)
        # An entry for one spelling also serves the other names that labels give the same taxon.
        canonical_entries = {self.names.resolve(name)[0].casefold(): taxon for name, taxon in taxon_by_name.items()}
        self._taxon_by_name = canonical_entries | dict(taxon_by_name)
        self._uri_by_scientific_name = dict([ANIMALIA])

    def register_name(self, name: str, identifier: str) -> bool:
        """Return whether the name can be resolved. All registered names of one scientific name get the same URI."""
        if (taxon := self._find_taxon(name, identifier)) and taxon.uri:
            self._uri_by_scientific_name.setdefault(*taxon)
        return taxon is not None

    def get_taxon(self, name: str, identifier: str) -> Taxon:
        if not (taxon := self._find_taxon(name, identifier)):
            raise InputError(f"{name or identifier}: this name was first used during the export; run the export again")
        return Taxon(taxon.scientific_name, self._uri_by_scientific_name.get(taxon.scientific_name, taxon.uri))

    def _find_taxon(self, name: str, identifier: str) -> Taxon | None:
        """Return the taxon of a label's `name` and `taxon` fields, or None if its scientific name is unknown.

        A name counts as scientific only with an identifier, since many common names have the form of one.
        """
        if not (name or identifier):
            return ANIMALIA
        common_name, identifier = self.names.resolve(name, identifier)
        uri = _to_uri(identifier)
        if taxon := self._taxon_by_name.get(name.casefold()) or self._taxon_by_name.get(common_name.casefold()):
            # An identifier on the label may be that of a lower taxon than the one that the user maps its name to.
            is_same_taxon = taxon.scientific_name.casefold() == common_name.casefold()
            return Taxon(taxon.scientific_name, taxon.uri or (uri if is_same_taxon else ""))
        if _is_latin_name(identifier):
            return Taxon(identifier, "")
        return Taxon(common_name, uri) if identifier and _is_latin_name(common_name) else None
