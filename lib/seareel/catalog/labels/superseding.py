"""Decides when a person's new label is a correction of one of their earlier labels."""

from collections.abc import Sequence
from copy import replace

from seareel.catalog.labels.rows import Label, assign_label_key, has_same_interval


def is_superseded_by(old: Label, new: Label) -> bool:
    """Return whether one person made both labels, on the same footage, and only one of them can be meant.

    Without a box, two names may be two species. A note contradicts nothing.
    """
    if old.by_model or new.by_model or old.key == new.key or not has_same_interval(old, new):
        return False
    if (old.author, old.camera, old.recording, old.box) != (new.author, new.camera, new.recording, new.box):
        return False
    if not all(label.verdict or label.name or label.taxon for label in (old, new)):
        return False
    verdicts = {old.verdict, new.verdict}
    if "nothing" in verdicts:
        return "" not in verdicts
    return bool(new.box) or _has_same_name(old, new)


def inherit_details(new: Label, superseded: Sequence[Label]) -> Label:
    """Return `new`, with the taxon and note that it lacks taken from a superseded label of the same name."""
    for old in superseded:
        if old.verdict == new.verdict and _has_same_name(old, new):
            new = replace(new, taxon=new.taxon or old.taxon, note=new.note or old.note)
    return assign_label_key(new)


def _has_same_name(first: Label, second: Label) -> bool:
    if first.taxon and first.taxon == second.taxon:
        return True
    return (first.name.casefold() or first.taxon) == (second.name.casefold() or second.taxon)
