"""Relates labels to recordings. A label that names a recording applies to no other recording at its time.

If the named recording is no longer there, as after `ingest --replace`, the label applies to all that are.
"""

from collections.abc import Iterable, Iterator

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.rows import Label
from seareel.catalog.records import Recording
from seareel.core.errors import InputError
from seareel.core.timestamps import format_iso


def find_labelled_recording(catalog: Catalog, label: Label) -> Recording | None:
    """Return the recording that `label` names or, if it names none, the first with footage at its time."""
    recordings = _iter_recordings(catalog, label.camera, label.start_us, label.end_us)
    return next((recording for recording in recordings if label.recording in ("", recording.lineage)), None)


def resolve_lineage(catalog: Catalog, label: Label) -> str:
    """Return the lineage for `label.recording`, which is a lineage or an id. Raise `InputError` if it is unknown."""
    for recording in _iter_recordings(catalog, label.camera, label.start_us, label.end_us):
        if label.recording in (recording.lineage, recording.ref.id):
            return recording.lineage
    raise InputError(
        f"recording {label.recording[:80]}: it has no footage of {label.camera} at {format_iso(label.start_us)}; "
        "list the segments again, or leave out the recording"
    )


def filter_labels_by_recording(catalog: Catalog, labels: Iterable[Label], recording: Recording | None) -> list[Label]:
    """Return `labels` without those that name a recording other than `recording`. None selects all."""
    exists_by_lineage: dict[str, bool] = {}

    def names_other_recording(label: Label) -> bool:
        if recording is None or label.recording in ("", recording.lineage):
            return False
        if label.recording not in exists_by_lineage:
            exists_by_lineage[label.recording] = find_labelled_recording(catalog, label) is not None
        return exists_by_lineage[label.recording]

    return [label for label in labels if not names_other_recording(label)]


def _iter_recordings(catalog: Catalog, camera: str, start_us: int, end_us: int) -> Iterator[Recording]:
    """Yield the recording of each visible segment in the interval. An unknown or renamed camera has none."""
    camera_row = catalog.cameras.get_camera(camera)
    if camera_row.name and not camera_row.renamed_to:
        for segment in catalog.iter_visible_segments(camera, start_us, end_us, lambda _: None):
            yield segment.recording
