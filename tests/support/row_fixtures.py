"""Helpers that insert recordings as rows without video, and naive reference implementations of the statistics."""

import math

from seareel.catalog import keys
from seareel.catalog.events import iter_events
from seareel.catalog.records import Payload, Recording, RecordingRef, SegmentRow, VersionReservation
from seareel.catalog.version_writer import VersionWriter
from seareel.core import timestamps
from seareel.core.intervals import merge_intervals
from seareel.core.settings import ResolvedOptions
from seareel.core.timestamps import US_PER_SECOND

ORIGIN_US = timestamps.parse_time_us("2026-02-01")
HOUR, DAY = 3600, 86_400


def offset_to_datetime(seconds):
    """Return the time that is `seconds` after `ORIGIN_US`."""
    return timestamps.to_datetime(ORIGIN_US + round(seconds * US_PER_SECOND))


def stage_recording(archive, start, parts, camera="CAM", name="", profile="safe"):
    """Reserve a version and write its segment rows without committing it.

    Each of `parts` is (type, seconds) or (type, seconds, score). A type is dense, sparse, control, trial (sparse but
    not yet reduced), dark, dark-control, undecodable or gap.
    """
    catalog, start_us = archive._open_catalog(create=True), ORIGIN_US + round(start * US_PER_SECOND)
    ref = RecordingRef(camera, start_us, keys.compute_recording_id(camera, start_us, name))
    total_us = sum(round(part[1] * US_PER_SECOND) for part in parts)
    writer = VersionWriter(catalog)
    reservation = writer.reserve_version(
        catalog.recordings.read_manifest(ref), VersionReservation(0, repr(parts), (), ()), total_us
    )
    offset_us, gaps = 0, []
    for part_type, seconds, *score in parts:
        dense, length_us = part_type in ("dense", "undecodable"), round(seconds * US_PER_SECOND)
        payload_names = (
            ["video", "reduced"]
            if part_type == "trial"
            else ["video" if dense or "control" in part_type else "reduced"]
        )
        row = SegmentRow(
            recording=ref,
            version=reservation.version,
            offset_us=offset_us,
            duration_us=length_us,
            dense=dense,
            reason="no change" if not dense else "change" if part_type == "dense" else part_type,
            score=score[0] if score else 2.0 if dense else 0.0,
            blind="dark" if "dark" in part_type else part_type if part_type == "undecodable" else "",
            held="control" if "control" in part_type else "keep-all" if part_type == "trial" else "",
            track=0,
            size=(320, 180),
            source_bytes=1000 + length_us // 1000,
            payloads={
                payload_name: Payload(0, 900 if payload_name == "video" else 70, 0) for payload_name in payload_names
            },
        )
        if part_type == "gap":
            gaps.append((offset_us, offset_us + length_us))
        else:
            writer.write_segment(row)
        offset_us += length_us
    unused_fields = {"digest": "none"} | dict.fromkeys(
        ("source", "start_from", "checksum", "settled_digest", "fault"), ""
    )
    unused_fields |= dict.fromkeys(("tracks", "camera_settings", "models"), ()) | {"gaps": tuple(gaps)}
    unused_fields |= dict.fromkeys(("origin_us", "size", "settled_packets", "detector"), 0)
    return Recording(
        ref,
        reservation.version,
        duration_us=total_us,
        method=ResolvedOptions(profile),
        all_dense=False,
        **unused_fields,
    )


def add_recording(archive, *arguments, **options):
    """Stage a recording with `stage_recording`, commit it and return it."""
    recording = stage_recording(archive, *arguments, **options)
    VersionWriter(archive._open_catalog()).commit_version(recording)
    return recording


def compute_expected_durations(rows, start_us, end_us):
    """Return the dense, sparse, blind and unrecorded durations in microseconds."""

    def get_covered_us(intervals):
        return sum(max(0, min(b, end_us) - max(a, start_us)) for a, b in merge_intervals(intervals))

    dense = get_covered_us((row.start_us, row.end_us) for row in rows if row.dense and not row.blind)
    usable = get_covered_us((row.start_us, row.end_us) for row in rows if not row.blind)
    recorded = get_covered_us((row.start_us, row.end_us) for row in rows)
    return dense, usable - dense, recorded - usable, end_us - start_us - recorded


def compute_expected_stats(archive, start=None, end=None, deleted_rows=()):
    """Return the expected fields of CAM's statistics, computed from a scan of its segments and from `deleted_rows`."""
    segments = list(archive.segments("CAM", start, end))
    rows = [segment.row for segment in segments]
    start_us, end_us = timestamps.to_us(start) if start else -math.inf, timestamps.to_us(end) if end else math.inf
    deleted_rows = [row for row in deleted_rows if row.start_us < end_us and start_us < row.end_us]
    if not (recorded_rows := sorted(rows + deleted_rows, key=lambda row: row.start_us)):
        return []
    start_us = start_us if start else recorded_rows[0].start_us
    end_us = end_us if end else max(row.end_us for row in recorded_rows)
    dense, sparse, blind, unrecorded = compute_expected_durations(recorded_rows, start_us, end_us)
    deleted_seconds = (compute_expected_durations(rows, start_us, end_us)[-1] - unrecorded) / US_PER_SECOND
    control_intervals = merge_intervals((row.start_us, row.end_us) for row in rows if row.held == "control")
    control = sum(min(high, end_us) - max(low, start_us) for low, high in control_intervals)
    counts = len({row.recording for row in rows}), len(rows), len(list(iter_events(recorded_rows)))
    durations = (
        duration_us / US_PER_SECOND for duration_us in (dense + sparse, dense, sparse, blind, unrecorded, control)
    )
    shrinkable = sum(row.payloads["video"].bytes for row in rows if len(row.payloads) > 1)
    sizes = sum(row.source_bytes for row in rows), sum(segment.bytes for segment in segments), shrinkable, 0
    return [("CAM", *map(timestamps.to_datetime, (start_us, end_us)), *counts, *durations, *sizes, deleted_seconds)]
