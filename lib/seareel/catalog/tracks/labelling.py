"""Labels tracks. A track's label is an ordinary label with the box and time of its best frame."""

from collections.abc import Iterable
from dataclasses import dataclass

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.history import apply_label_change
from seareel.catalog.labels.rows import Label
from seareel.catalog.labels.validation import make_label
from seareel.catalog.tracks.object_track import ObjectTrack
from seareel.core.errors import InputError


@dataclass(frozen=True)
class LabelChange:
    """The result of `Tracks.label`."""

    labels: tuple[Label, ...]
    """The author's labels that now name the tracks."""
    replaced: tuple[Label, ...]
    """The author's earlier labels, which were removed."""
    id: str
    """The change's id for `Labels.undo`, which is empty if nothing changed."""


def label_tracks(
    catalog: Catalog, tracks: Iterable[ObjectTrack], *, name: str, taxon: str, note: str, author: str, by_model: bool
) -> LabelChange:
    """Rename the boxes that `author` has put on each track, or add one if there is none."""
    if not (name.strip() or taxon.strip()):
        raise InputError('a track\'s label needs a name or taxon; to reject the track, name it "not an animal"')

    def rename_label(label: Label) -> Label:
        return make_label(
            label.camera,
            label.start_us,
            label.end_us,
            name=name,
            taxon=taxon,
            count=label.count or None,
            box=label.box,
            note=note or label.note,
            author=author,
            nothing=False,
            by_model=by_model,
            recording=label.recording,
        )

    old_labels: dict[str, Label] = {}
    new_labels: dict[str, Label] = {}
    for track in tracks:
        time_us, box = track.best_sample.time_us, track.best_sample.box
        lineage = track.best_piece.recording.lineage
        new_label = rename_label(
            Label(key="", camera=track.camera, start_us=time_us, end_us=time_us + 1, box=box, recording=lineage)
        )
        own_labels = [label for label in track.labels if (label.author, label.by_model) == (new_label.author, by_model)]
        old_labels |= {label.key: label for label in own_labels}
        new_labels |= {label.key: label for label in [*map(rename_label, own_labels)] or [new_label]}
    signer = next((label.author for label in new_labels.values()), author)
    change = apply_label_change(catalog, signer, new_labels.values(), old_labels.values())
    # An unchanged label keeps its time.
    return LabelChange(
        tuple(old_labels.get(key, label) for key, label in new_labels.items()), change.replaced, change.id
    )
