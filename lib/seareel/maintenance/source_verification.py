"""Checks source files against the archive, and reports what deleting each would lose."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from seareel.catalog import consistency
from seareel.catalog.archived_files import find_archived_file
from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.catalog.source_matching import contains_recording, has_grown
from seareel.core.errors import DamageError, SourceError, TierOfflineError
from seareel.core.files.discovery import DiscoveredFile, OtherFile, Problem, walk_paths
from seareel.core.files.filesystems import is_local_path
from seareel.core.files.paths import TIER_MARKER_NAME
from seareel.core.timestamps import US_PER_SECOND, format_duration
from seareel.maintenance.findings import Finding
from seareel.maintenance.range_verification import describe_caveat
from seareel.video.container import open_container, open_file_prefix
from seareel.video.packet_index import SPOOL_FORMAT, PacketIndex, probe_source
from seareel.video.packet_ranges import assign_segment_packets
from seareel.video.packets import BORROWED_FLAG
from seareel.video.probe import contains_video, is_sidecar
from seareel.video.unstored_content import find_unstored_content, find_unstored_details

_DATABASE_NAME = "archive.sqlite"
_ARCHIVE_ENTRY_NAME = re.compile(r"archive\.(sqlite|damaged-).*|index|machine|scratch|spool|stills")
_COMPARED_FIELDS = ["track", "pts", "dts", "size", "crc"]
_USUAL_KEYFRAME_INTERVAL_SECONDS = 60


def verify_sources(
    catalog: Catalog, paths: Sequence[str], camera: str | None, corrupt_refs: set[RecordingRef]
) -> Iterator[Finding]:
    """Yield a finding for each video file under `paths`, whatever its name, and for each path that cannot be read.

    A file is matched to its recording by content. Recordings that turn out to be corrupt are added to `corrupt_refs`.
    """
    refs_by_digest = defaultdict[str, list[RecordingRef]](list)
    for camera_row in catalog.cameras.select_cameras(camera):
        for manifest in catalog.recordings.iter_manifests(camera_row.name, on_corruption=lambda _: None):
            if manifest.committed:
                refs_by_digest[manifest.committed.digest].append(manifest.ref)
    archive_directory = os.path.realpath(catalog.location) if is_local_path(catalog.location) else None
    other_paths = []
    is_empty, contains_archive = True, False

    def is_archive_entry(path: str) -> bool:
        nonlocal contains_archive
        parent, name = os.path.split(path)
        matches = bool(_ARCHIVE_ENTRY_NAME.fullmatch(name)) and os.path.realpath(parent) == archive_directory
        contains_archive |= matches
        return matches

    for entry in walk_paths(paths, is_archive_entry):
        path, is_offline = entry.path.encode(errors="replace").decode(), False
        try:
            if isinstance(entry, Problem):
                ok, message = False, entry.message
            elif _is_video(entry) or find_archived_file(catalog, entry.path, ignore_corruption=True):
                ok, message = _verify_file(catalog, entry, refs_by_digest, corrupt_refs)
            else:
                other_paths.append(path)
                continue
        except SourceError as error:
            ok, message = False, f"keep it: {error}"
        except TierOfflineError as error:
            ok, message, is_offline = False, f"keep it: {error}", True
        is_empty = False
        yield Finding(path, ok, message, is_offline)
    if is_empty:
        yield Finding(", ".join(paths), False, "no video files there; check the path")
    if other_paths:
        others_text = f", like {len(other_paths) - 1:,} more there" * (len(other_paths) > 1)
        yield Finding(other_paths[0], True, f"no video was found in it{others_text}, so it is not archived as footage")
    if contains_archive:
        yield Finding(
            catalog.location,
            False,
            "keep it: the archive itself is in that directory, so deleting the directory "
            "would lose everything; verify the sources by their own directory",
        )


def _is_video(entry: DiscoveredFile | OtherFile) -> bool:
    """Return whether `entry` is video. An unreadable file with a video suffix is, since it may be corrupt."""
    if PurePosixPath(entry.path).name == _DATABASE_NAME:
        raise SourceError(
            "it is another Seareel archive, whose footage is not checked; `copy` it and move it elsewhere"
        )
    if PurePosixPath(entry.path).name == TIER_MARKER_NAME:
        raise SourceError(
            "it marks a tier, which may hold an archive's only copy of its video; do not delete that directory"
        )
    if not entry.size:
        return isinstance(entry, DiscoveredFile)
    with open_file_prefix(entry.path, entry.size) as file:
        return not is_sidecar(file) if isinstance(entry, DiscoveredFile) else contains_video(file)


def _verify_file(
    catalog: Catalog,
    file: DiscoveredFile | OtherFile,
    refs_by_digest: dict[str, list[RecordingRef]],
    corrupt_refs: set[RecordingRef],
) -> tuple[bool, str]:
    archived = find_archived_file(catalog, file.path, ignore_corruption=True)
    indexed_interval = archived.recording.capture_interval if archived else 0.0
    try:
        packet_index = probe_source(file.path, file.size, indexed_interval)
    except SourceError as error:
        if isinstance(file, DiscoveredFile):
            raise
        raise SourceError("it contains video that cannot be ingested as it is; extract or repair that first") from error
    digest, failures = packet_index.compute_digest(), []
    # One file can be archived under several cameras, and one complete recording is enough.
    for ref in refs_by_digest.get(digest, ()):
        try:
            manifest = catalog.recordings.read_manifest(ref)
            if manifest.committed and manifest.committed.digest == digest:
                if (interval := manifest.committed.capture_interval) != indexed_interval:
                    packet_index, indexed_interval = probe_source(file.path, file.size, interval), interval
                segments = _check_recording(catalog, packet_index, manifest, manifest.committed)
                unstored_details = _check_container(packet_index)
                return True, _describe_losses(packet_index, manifest.committed, segments, unstored_details)
        except SourceError as error:
            failures.append(f"keep it: {error}")
        except DamageError as error:
            corrupt_refs.add(ref)
            failures.append(f"keep it, and ingest it again to repair the archive: {str(error).partition('; ')[0]}")
    return False, failures[0] if failures else _describe_unarchived(catalog, file, packet_index)


def _describe_unarchived(catalog: Catalog, file: DiscoveredFile | OtherFile, packet_index: PacketIndex) -> str:
    archived = find_archived_file(catalog, file.path, ignore_corruption=True)
    is_hidden = any(part.startswith(".") for part in PurePosixPath(file.path).parts)
    remedy = "ingest it by its own path" if is_hidden or isinstance(file, OtherFile) else "ingest it"
    if not archived:
        return f"keep it: it is not archived, so deleting it would lose footage; {remedy}"
    previous = archived.recording
    if previous.ref.camera != catalog.cameras.resolve_current_name(file.parsed_name.camera or ""):
        remedy += f" with --camera {previous.ref.camera}"
    if previous.capture_interval:
        remedy += f" {'and' if '--camera' in remedy else 'with'} --capture-interval {previous.capture_interval:g}"
    if has_grown(packet_index, previous):
        state = "it has grown since it was archived"
    elif contains_recording(packet_index, previous, previous.origin_us - packet_index.origin_us):
        return f"keep it: `watch` archived it in parts, which may be incomplete; {remedy}, which replaces the parts"
    else:
        state = "it has changed since it was archived"
    return f"keep it: {state}, so deleting it would lose footage; {remedy}"


def _check_recording(
    catalog: Catalog, packet_index: PacketIndex, manifest: RecordingManifest, recording: Recording
) -> list[Segment]:
    """Return the recording's segments. Raises `SourceError` or `DamageError` unless they cover the whole file."""
    rows, errors = consistency.verify_recording(catalog, manifest)
    if errors:
        raise errors[0]
    if manifest.deleted:
        deleted = format_duration(sum(end - start for start, end in manifest.deleted) / US_PER_SECOND)
        raise SourceError(f"{deleted} of it was deleted from the archive; to restore that, ingest it with --replace")
    segments = [Segment(row, recording) for row in rows]
    if any(segment.has_unanalysed_stream and not segment.row.dense for segment in segments):
        raise SourceError("only one of its video streams was analysed for animals; ingest it with --replace")
    bounds_us = [(row.offset_us, row.offset_us + row.duration_us) for row in rows]
    runs = [(first, stop) for first, stop in np.searchsorted(packet_index.gops["start_us"], bounds_us).tolist()]
    for segment, part in zip(segments, assign_segment_packets(packet_index, runs), strict=True):
        source_packets = packet_index.packets[part.owned_rows][_COMPARED_FIELDS]
        if segment.intact and _read_packets(catalog, segment.row) != source_packets.tolist():
            raise SourceError(f"{segment.key} differs from it; ingest it with --replace")
    if source_error := recording.fault or packet_index.error_message:
        raise SourceError(f"{source_error}, and only what could be read is archived")
    return segments


def _read_packets(catalog: Catalog, row: SegmentRow) -> list[tuple[int, ...]]:
    packets = (packet for packet in catalog.segments.read_packets(row, "video")[1] if not packet.flags & BORROWED_FLAG)
    return [(packet.track, packet.pts, packet.dts, len(packet.data), zlib.crc32(packet.data)) for packet in packets]


def _check_container(packet_index: PacketIndex) -> list[str]:
    """Return the file's unstored details. Raises `SourceError` if footage or an attachment is unstored."""
    if packet_index.format == SPOOL_FORMAT:
        return []
    with open_file_prefix(packet_index.url, packet_index.size) as file, open_container(file) as container:
        if unstored := ", ".join(find_unstored_content(container, file, packet_index)):
            raise SourceError(f"the archive does not store {unstored}; extract that before you delete the file")
        return list(find_unstored_details(container, packet_index))


def _describe_losses(
    packet_index: PacketIndex, recording: Recording, segments: Sequence[Segment], unstored_details: Sequence[str]
) -> str:
    """Return the message for a fully archived file: what is bit-exact, and what deleting the file would lose."""
    method = recording.method
    losses, notes = [], []
    if reduced_seconds := [segment.seconds for segment in segments if not segment.intact]:
        other_kinds = {track.kind for track in recording.tracks if track.stream != packet_index.primary_stream}
        lost_tracks = "the full video"
        if "audio" in other_kinds and not method.keeps_reduced_audio:
            lost_tracks += " and the audio"
        if other_kinds - {"audio"} and not method.policy.keeps_timelapse:
            lost_tracks += " and the other tracks"
        reduced_us = sum(segment.row.duration_us for segment in segments if not segment.intact)
        losses.append(f"{lost_tracks} of {format_duration(reduced_us / US_PER_SECOND)} in which no change was seen")
        if caveat := describe_caveat(method):
            notes.append(f"recordings like it {caveat}")
        if max(reduced_seconds) > _USUAL_KEYFRAME_INTERVAL_SECONDS and method.policy.keeps_timelapse:
            keyframe_interval = format_duration(max(reduced_seconds))
            notes.append(f"its GOPs are long, so full-resolution frames are up to {keyframe_interval} apart")
    if recording.checksum != packet_index.checksum:
        losses.append("changes to its header or tags")
    losses += unstored_details
    intact = format_duration(sum(segment.seconds for segment in segments if segment.intact))
    summary = f"{intact} is archived bit-exact; deleting it would lose {' and '.join(losses) or 'no packet'}"
    return summary + "".join(f" ({note})" for note in notes)
