"""Matches each source file to a recording: a new one, an archived one, or one whose file has grown."""

from copy import replace
from dataclasses import dataclass
from typing import Literal

from seareel.catalog import consistency, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef
from seareel.catalog.source_matching import has_grown
from seareel.ingest.earlier_recordings import EarlierRecordings
from seareel.ingest.messages import ProbedSource
from seareel.ingest.task_context import TaskContext

type ArchiveState = Literal["new", "grown", "archived", "corrupt", "duplicate"]


@dataclass(frozen=True)
class IdentifiedSource:
    """A probed source file with the manifest of the recording that it belongs to."""

    probed_source: ProbedSource
    manifest: RecordingManifest
    state: ArchiveState
    """`corrupt` refers to the archived recording, and `duplicate` to another file of the same batch."""
    warning: str = ""
    """The message for a file whose recording has another camera or start than the file resolves to."""


def identify_sources(context: TaskContext, batch: list[ProbedSource]) -> list[IdentifiedSource]:
    """Match each file of `batch` to a recording.

    Files with the same camera, start and first packet are one recording, unless their later packets differ.
    """
    claimed_recordings: dict[RecordingRef, ProbedSource] = {}
    identified_sources = []
    earlier_recordings = EarlierRecordings(context.catalog, [item.source for item in batch], context.request.replace)
    for probed_source in sorted(batch, key=_get_claim_order):
        source, duration_us = probed_source.source, probed_source.windows[-1].end_us
        for content_digest in (probed_source.first_packet_digest, probed_source.digest):
            recording_id = keys.compute_recording_id(source.camera, source.start_us, content_digest)
            ref = RecordingRef(source.camera, source.start_us, recording_id)
            manifest = context.catalog.recordings.resolve_moved_manifest(ref, ignore_corruption=True)
            if not manifest.version_count:
                # If the manifest is lost, a shorter file must not replace valid segment rows.
                manifest = consistency.build_placeholder_manifest(context.catalog, manifest.ref, duration_us)
                if manifest.max_duration_us > duration_us:
                    continue
            state = _get_archive_state(context, probed_source, manifest, claimed_recordings.get(manifest.ref))
            warning = ""
            for candidate in earlier_recordings.iter_candidates(probed_source) if state == "new" else ():
                prior_claimant = claimed_recordings.get(candidate.ref)
                if candidate_state := _get_archive_state(context, probed_source, candidate, prior_claimant):
                    state, manifest = candidate_state, candidate
                    warning = (
                        f"it is archived already, under camera {candidate.ref.camera} and the start it had then; "
                        "`seareel retime` and `seareel camera rename` correct those"
                    )
                    break
            if state:
                probed_source = replace(probed_source, source=replace(source, start_us=manifest.ref.start_us))
                if state in ("new", "grown", "corrupt") or context.request.replace:
                    claimed_recordings.setdefault(manifest.ref, probed_source)
                identified_sources.append(IdentifiedSource(probed_source, manifest, state, warning))
                break
    return identified_sources


def _get_claim_order(probed_source: ProbedSource) -> tuple[int, int, str]:
    """Return a sort key that puts the longest of the files with one start first."""
    return probed_source.source.start_us, -probed_source.video_packet_count, probed_source.source.file.path


def _is_corrupt(catalog: Catalog, manifest: RecordingManifest, recording: Recording) -> bool:
    model_errors = (consistency.check_camera_model(catalog, manifest.ref.camera, name) for name in recording.models)
    # Video on an offline tier was checked when it was moved, and must not stop the ingest of other files.
    return bool(consistency.verify_recording(catalog, manifest, on_offline=lambda _: None)[1] or any(model_errors))


def _get_archive_state(
    context: TaskContext, probed_source: ProbedSource, manifest: RecordingManifest, prior_claimant: ProbedSource | None
) -> ArchiveState | None:
    """Return the value of `IdentifiedSource.state`, or None if the file is not the recording of `manifest`.

    `prior_claimant` is the file of the same batch that has already claimed this recording, if any.
    """
    if prior_claimant:
        return "duplicate" if prior_claimant.digest == probed_source.digest else None
    if not (recording := manifest.committed):
        return "new"
    if not recording.digest:
        return "corrupt" if probed_source.windows[-1].end_us >= recording.duration_us else None
    if recording.digest == probed_source.digest:
        should_verify = not (context.request.replace or context.request.dry_run)
        return "corrupt" if should_verify and _is_corrupt(context.catalog, manifest, recording) else "archived"
    return "grown" if has_grown(context.get_packet_index(probed_source.packet_index_key), recording) else None
