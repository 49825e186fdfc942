"""Checks one camera's recordings and segment rows in a range of start times. This is the work of the verify job."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from seareel.catalog import consistency
from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, SegmentRow
from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.catalog.tracks.transfer import LineageRows
from seareel.core.coalescing import map_coalesced
from seareel.core.errors import DamageError, TierOfflineError
from seareel.core.settings import KEYFRAME, ResolvedOptions
from seareel.maintenance.findings import BACKUP_REPAIR_COMMAND, Finding, build_error_finding
from seareel.maintenance.tracks import verify_tracks

_ROW_REMEDY = f"use {BACKUP_REPAIR_COMMAND}, or ingest: its source repairs it, and any other file rebuilds it"


@dataclass(frozen=True)
class TimeRange:
    """A range of a camera's row keys. A bound of None is open."""

    camera: str
    start_us: int | None
    end_us: int | None


@dataclass
class RangeReport:
    """The result of checking one `TimeRange`."""

    camera: str
    segment_count: int = 0
    """The segments that were read in full."""
    findings: list[Finding] = field(default_factory=list)
    corrupt_refs: list[RecordingRef] = field(default_factory=list)
    caveat_counts: dict[str, int] = field(default_factory=dict)
    offline_counts: dict[str, int] = field(default_factory=dict)
    """The number of segments that could not be read from each tier, by its URL."""
    unreadable_rows: list[Finding] = field(default_factory=list)
    """The corrupt segment rows of any version. One that is visible is also in the `findings` of its recording."""


@dataclass
class _RecordingResult:
    manifest: RecordingManifest
    segment_count: int = 0
    errors: list[DamageError] = field(default_factory=list)
    track_errors: list[DamageError] = field(default_factory=list)
    offline_errors: list[TierOfflineError] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def verify_range(catalog: Catalog, time_range: TimeRange) -> RangeReport:
    """Read every byte of the recordings that start in the range, and check the segment rows that start in it."""
    report = RangeReport(time_range.camera)
    with _report_abort(report):
        _verify_into_report(catalog, time_range, report)
    return report


@contextmanager
def _report_abort(report: RangeReport) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        if (
            finding := Finding(report.camera, False, f"not all of it could be checked: {error}")
        ) not in report.findings:
            report.findings.append(finding)


def _verify_into_report(catalog: Catalog, time_range: TimeRange, report: RangeReport) -> None:
    def try_recording(manifest: RecordingManifest) -> _RecordingResult | None:
        with _report_abort(report):
            return _verify_recording(catalog, manifest)
        return None

    key_range = time_range.camera, time_range.start_us, time_range.end_us
    # List the segments first: a segment's manifest is always written before the segment.
    owner_refs = set[RecordingRef]()
    for row in catalog.segments.scan_rows(*key_range):
        if isinstance(row, SegmentRow):
            owner_refs.add(row.recording)
        else:
            report.unreadable_rows.append(build_error_finding(row, _ROW_REMEDY))
    manifests = list(
        catalog.recordings.iter_manifests(
            *key_range, on_corruption=lambda error: report.findings.append(build_error_finding(error, _ROW_REMEDY))
        )
    )
    results = list(filter(None, map_coalesced(try_recording, manifests)))
    recordings = [(result.manifest.committed, result) for result in results if result.manifest.committed]
    model_hashes = list({model_hash for recording, _ in recordings for model_hash in recording.models})
    model_errors = map_coalesced(
        partial(consistency.check_camera_model, catalog, time_range.camera),
        model_hashes,
        lambda _: consistency.ESTIMATED_MODEL_BYTES,
    )
    error_by_model = dict(zip(model_hashes, model_errors, strict=True))
    for recording, result in recordings:
        report.segment_count += result.segment_count - len(result.offline_errors)
        if errors := [*result.errors, *filter(None, map(error_by_model.get, recording.models))]:
            report.corrupt_refs.append(recording.ref)
            report.findings += (build_error_finding(error, _describe_remedy(recording.source)) for error in errors)
        report.findings += (
            build_error_finding(error, _describe_track_remedy(recording)) for error in result.track_errors
        )
    report.caveat_counts = dict(Counter(caveat for result in results for caveat in result.caveats if caveat))
    report.offline_counts = dict(Counter(error.url for result in results for error in result.offline_errors))
    report.findings += _iter_orphan_findings(catalog, time_range, owner_refs - {manifest.ref for manifest in manifests})


def _verify_recording(catalog: Catalog, manifest: RecordingManifest) -> _RecordingResult:
    result = _RecordingResult(manifest)
    if manifest.pending:
        result.caveats.append("began an ingest that has not finished; run it again if it is not running")
    on_offline = result.offline_errors.append
    rows, errors = consistency.verify_recording(catalog, manifest, on_offline) if manifest.committed else ([], [])
    if errors and (manifest := catalog.recordings.read_manifest(manifest.ref)).committed:
        # It may have been replaced or shrunk during the first check.
        result.offline_errors.clear()
        rows, errors = consistency.verify_recording(catalog, manifest, on_offline)
    result.manifest, result.segment_count, result.errors = manifest, len(rows), errors
    if manifest.committed:
        result.caveats.append(describe_caveat(manifest.committed.method))
        if not manifest.ref.is_supplement:
            track_sets, result.track_errors = verify_tracks(LineageRows(catalog.tracks, manifest.committed))
            if OWN_ORIGIN not in track_sets and not result.track_errors:
                result.caveats.append("have no tracks; `seareel tracks fill` computes them")
    return result


def _iter_orphan_findings(catalog: Catalog, time_range: TimeRange, refs: set[RecordingRef]) -> Iterator[Finding]:
    """Yield a finding for each segment row in the range that belongs to one of `refs` and has no valid manifest."""
    read_manifest = partial(catalog.recordings.read_manifest, ignore_corruption=True)
    ordered_refs = list(refs)
    orphaned_ids = {
        ref.id
        for ref, manifest in zip(ordered_refs, map_coalesced(read_manifest, ordered_refs), strict=True)
        if manifest.ref != ref or manifest == RecordingManifest(ref)
    }
    owners = catalog.segments.iter_row_owners(time_range.camera, time_range.start_us, time_range.end_us)
    for key, recording_id, _ in owners if orphaned_ids else ():
        if recording_id in orphaned_ids:
            yield Finding(key.decode(errors="replace"), False, f"its recording's row is lost; {_ROW_REMEDY}")


def _describe_track_remedy(recording: Recording) -> str:
    return (
        f"it holds tracks of {recording.ref.key.decode()}: use {BACKUP_REPAIR_COMMAND}, or repeat what wrote it: "
        "`tracks fill --again`, `classify`, or the import"
    )


def _describe_remedy(source: str) -> str:
    is_file = source.partition("://")[0] in (source, "hdfs", "s3") and source
    ingest_remedy = f"ingest {source} again, or " if is_file else ""
    return f"{ingest_remedy}use {BACKUP_REPAIR_COMMAND}; failing that, `delete` that time"


def describe_caveat(method: ResolvedOptions) -> str:
    """Return a clause that says how `method` can miss animals, or "" if it is as safe as the default."""
    if method.policy.caveat:
        return method.policy.caveat
    if method.look_every == KEYFRAME or float(method.look_every) > float(ResolvedOptions().look_every):
        sampling_text = (
            "keyframes only" if method.look_every == KEYFRAME else f"one frame every {method.look_every:g} s"
        )
        return f"were analysed using {sampling_text}, so a brief animal may have been missed"
    return ""
