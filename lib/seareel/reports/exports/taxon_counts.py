"""Reduce the labels or tracks of an interval to one MaxN per taxon."""

from collections import defaultdict
from collections.abc import Iterable
from copy import replace
from dataclasses import dataclass
from typing import Literal

from seareel.catalog.labels.disagreement import describe_disagreement, find_disputed_labels
from seareel.catalog.labels.names import is_animal_name
from seareel.catalog.labels.rows import Label
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.catalog.tracks.reader import iter_tracks
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.intervals import Interval, clip_intervals, overlaps_any
from seareel.reports.counts.estimates import compute_peak_overlap
from seareel.reports.exports.dataset import Dataset
from seareel.reports.exports.max_n import compute_max_n
from seareel.reports.exports.taxa import ANIMALIA, Taxon
from seareel.reports.review_state import filter_relevant_labels


@dataclass(frozen=True)
class TaxonCount:
    """The MaxN of a taxon, according to people or to models."""

    taxon: Taxon
    max_n: int
    named_by: Literal["person", "model"]
    names: str
    """The names that were used for it. This and `authors` are lists, separated by ` | `."""
    authors: str
    created_us: int | None
    """The time of the latest label or prediction."""
    confidence: float | None = None
    """The highest that a model gave."""
    disagreement: str = ""
    """What each person says in the interval, if one of the taxon's sightings is contradicted."""


def join_values(values: Iterable[str]) -> str:
    """Return the distinct non-empty `values` as a list in the form that both standards recommend."""
    return " | ".join(sorted({value.replace("|", "/") for value in values if value}))


def count_sightings(dataset: Dataset, camera: str, labels: Iterable[Label], interval: Interval) -> list[TaxonCount]:
    """Count people's sightings of animals, as the reviewed counts do: a box on a track counts for the whole track.

    Unnamed animals count only as far as they exceed the named ones.
    """
    taxa = dataset.taxa
    tracks_by_taxon: dict[Taxon, list[ObjectTrack]] = defaultdict(list)
    for track in iter_tracks(dataset.catalog, camera, *interval, OWN_ORIGIN):
        if (
            track.naming.is_checked
            and track.naming.is_animal
            and overlaps_any(interval, [(track.start_us, track.end_us)])
        ):
            tracks_by_taxon[taxa.get_taxon(track.naming.name, track.naming.taxon)].append(track)
    labels_by_taxon: dict[Taxon, list[Label]] = defaultdict(list)
    relevant_labels = filter_relevant_labels(labels, *interval)
    disputed_keys = {label.key for label in find_disputed_labels(relevant_labels)}
    for label in relevant_labels:
        if label.verdict == "seen" and not label.by_model and is_animal_name(label.name):
            name, identifier = taxa.names.resolve(label.name, label.taxon)
            labels_by_taxon[taxa.get_taxon(label.name, label.taxon)].append(replace(label, name=name, taxon=identifier))
    max_n_by_taxon = {taxon: compute_max_n(taxon_labels) for taxon, taxon_labels in labels_by_taxon.items()}
    if ANIMALIA in labels_by_taxon and len(labels_by_taxon) > 1:
        named_labels = [label for taxon, entries in labels_by_taxon.items() if taxon != ANIMALIA for label in entries]
        animalia_labels = labels_by_taxon[ANIMALIA]
        surplus = compute_max_n([*named_labels, *animalia_labels]) - compute_max_n(named_labels)
        explicit_labels = [label for label in animalia_labels if label.name]
        max_n_by_taxon[ANIMALIA] = max(surplus, compute_max_n(explicit_labels))
    for taxon, tracks in tracks_by_taxon.items():
        max_n_by_taxon[taxon] = max(max_n_by_taxon.get(taxon, 0), _compute_track_max_n(tracks, interval))
        labels_by_taxon[taxon] += (label for track in tracks for label in track.naming.labels)
    return [
        TaxonCount(
            taxon,
            max_n_by_taxon[taxon],
            "person",
            join_values(label.name for label in taxon_labels),
            join_values(label.author for label in taxon_labels),
            max(label.created_us or 0 for label in taxon_labels) or None,
            disagreement=describe_disagreement(relevant_labels)
            if any(label.key in disputed_keys for label in taxon_labels)
            else "",
        )
        for taxon, taxon_labels in sorted(labels_by_taxon.items())
        if max_n_by_taxon[taxon]
    ]


def count_predictions(dataset: Dataset, camera: str, interval: Interval) -> list[TaxonCount]:
    """Count the tracks that a model has named as animals and no person has named, if the data set includes tracks."""
    if dataset.track_origin is None:
        return []
    taxa = dataset.taxa
    tracks_by_taxon: dict[Taxon, list[ObjectTrack]] = defaultdict(list)
    for track in iter_tracks(dataset.catalog, camera, *interval, dataset.track_origin):
        if track.naming.named_by == "model" and track.naming.name and track.naming.is_animal:
            tracks_by_taxon[taxa.get_taxon(track.naming.name, track.naming.taxon)].append(track)
    return [
        TaxonCount(
            taxon,
            max_n,
            "model",
            join_values(track.naming.name for track in taxon_tracks),
            join_values(track.naming.author for track in taxon_tracks),
            max(track.naming.created_us or 0 for track in taxon_tracks) or None,
            max(track.naming.confidence or 0 for track in taxon_tracks) or None,
        )
        for taxon, taxon_tracks in sorted(tracks_by_taxon.items())
        if (max_n := _compute_track_max_n(taxon_tracks, interval))
    ]


def _compute_track_max_n(tracks: Iterable[ObjectTrack], interval: Interval) -> int:
    """Return the most simultaneous tracks in any one recording, since overlapping ones show the same animals."""
    intervals_by_recording: dict[str, list[Interval]] = defaultdict(list)
    for piece in (piece for track in tracks for piece in track.pieces):
        intervals_by_recording[piece.recording.ref.id] += clip_intervals([(piece.start_us, piece.end_us)], interval)
    return max(map(compute_peak_overlap, intervals_by_recording.values()))
