"""Reduces dense segments that a person has marked as empty, by writing a new version of their recording."""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import chain, islice

from seareel.catalog import cells, keys
from seareel.catalog.catalog import Catalog
from seareel.catalog.consistency import iter_visible_rows
from seareel.catalog.records import Payload, RecordingManifest, Rollback, Segment, SegmentRow, VersionReservation
from seareel.catalog.rollups.period_rollup import REASON_MARKED_EMPTY
from seareel.catalog.segment_reader import SegmentReader
from seareel.catalog.version_writer import VersionWriter
from seareel.core.image.yuv import Array
from seareel.core.settings import KEYFRAME
from seareel.core.timestamps import US_PER_SECOND
from seareel.maintenance.segment_copy import list_segment_sources
from seareel.video.packets import BORROWED_FLAG, HIDDEN_FLAG, KEYFRAME_FLAG
from seareel.video.payload import PayloadWriter
from seareel.video.scale import downscale_frame
from seareel.video.timelapse import build_timelapse_track, encode_timelapse

REQUEST_PREFIX = "retention of "
"""The start of the `request` of a reduction's version reservation."""


@dataclass(frozen=True)
class Reduction:
    """A dense row, and the sparse row and payload chunks that replace it."""

    old_row: SegmentRow
    row: SegmentRow
    chunks: Sequence[bytes]


def build_reduction(catalog: Catalog, segment: Segment) -> Reduction | None:
    """Encode the segment's reduced payload. Return None if it has no decodable start, or would not become smaller."""
    reader, row, recording = SegmentReader(catalog, segment), segment.row, segment.recording
    own_video = (packet for packet in reader.iter_video_packets() if not packet.flags & BORROWED_FLAG)
    # The keyframe's second field may be a packet of its own.
    keyframe_packets = list(islice(own_video, 1 + reader.track.interlaced))
    samples = _iter_samples(reader)
    if not (keyframe_packets and keyframe_packets[0].flags & KEYFRAME_FLAG and (first_sample := next(samples, None))):
        return None
    end_us = recording.origin_us + row.offset_us + row.duration_us
    timelapse = encode_timelapse(chain([first_sample], samples), end_us, len(reader.tracks))
    dropped_kinds = ("video", "audio") if recording.method.drop_audio else ("video",)
    other_packets = (
        packet
        for packet in reader.iter_packets()
        if reader.tracks[packet.track].kind not in dropped_kinds and not packet.flags & BORROWED_FLAG
    )
    chunks: list[bytes] = []
    tracks = (*reader.tracks, build_timelapse_track(first_sample[1], reader.track))
    writer = PayloadWriter(tracks, lambda _, chunk: chunks.append(chunk))
    for packet in chain(timelapse, keyframe_packets, other_packets):
        writer.add_packet(packet)
    writer.flush()
    if writer.total_bytes >= segment.bytes:
        return None
    payload = Payload(writer.chunk_count, writer.total_bytes, writer.crc)
    return Reduction(row, replace(row, dense=False, reason=REASON_MARKED_EMPTY, payloads={"reduced": payload}), chunks)


def _iter_samples(reader: SegmentReader) -> Iterator[tuple[int, Array]]:
    """Yield (time on the source's clock, downscaled frame) at the rate at which the recording was analysed."""
    row, recording = reader.segment.row, reader.segment.recording
    look_every = recording.method.look_every
    interval_us = round(US_PER_SECOND * (1.0 if look_every == KEYFRAME else float(look_every))) or 1
    next_us = row.start_us
    for time_us, frame in reader.iter_frames(skip_flags=HIDDEN_FLAG | BORROWED_FLAG):
        if next_us <= time_us < row.end_us:
            next_us = time_us + interval_us - (time_us - row.start_us) % interval_us
            yield (
                recording.origin_us + time_us - recording.ref.start_us,
                downscale_frame(frame, recording.method.detail),
            )


def write_reductions(catalog: Catalog, manifest: RecordingManifest, reductions: Sequence[Reduction]) -> bool:
    """Commit a version with `reductions`. Return False if the recording was changed or labelled meanwhile."""
    assert manifest.committed
    old, ref, writer = manifest.committed, manifest.ref, VersionWriter(catalog)
    sources = list_segment_sources(catalog, manifest, old)
    request = REQUEST_PREFIX + keys.compute_short_hash(cells.encode_record([entry.row for entry in reductions]))
    if not (
        reservation := writer.reserve_version(
            manifest, VersionReservation(0, request, (), manifest.deleted), old.duration_us
        )
    ):
        return False
    recording = replace(old, version=reservation.version, all_dense=False)
    reduction_by_key = {reduction.old_row.key: reduction for reduction in reductions}
    intervals = tuple((reduction.row.start_us, reduction.row.end_us) for reduction in reductions)
    try:
        for source in sources:
            if reduction := reduction_by_key.get(source.row.key):
                row = replace(reduction.row, version=recording.version)
                for index, chunk in enumerate(reduction.chunks):
                    writer.write_chunk(row, "reduced", index, chunk)
                writer.write_segment(row)
            else:
                writer.copy_segment(replace(source.row, version=recording.version), source)
        # `shrink` and `restore` change committed rows without changing the manifest.
        current_rows = [row.resolve_pending_shrink() for row in iter_visible_rows(catalog, manifest)]
        if current_rows == [source.row for source in sources]:
            rollback = Rollback(recording.version, old, intervals)
            catalog.recordings.update_manifest(
                ref, lambda current: replace(current, rollback=rollback) if current.pending == reservation else current
            )
            with catalog.allow_reserve_space(tuple):
                writer.commit_version(recording)
    finally:
        if not (is_committed := catalog.recordings.read_manifest(ref).committed == recording):
            with catalog.allow_reserve_space(tuple):
                writer.revoke_reservation(ref, recording.version)
    return is_committed
