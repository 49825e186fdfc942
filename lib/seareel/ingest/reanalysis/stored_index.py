"""Copies a recording's stored packets to scratch storage, with a `PacketIndex` like that of its source file.

Intact segments get the GOPs that their source had. A reduced segment gets context GOPs, so that a model is learnt from
the empty time too, and not only from the events. They consist of its time-lapse, which shows how the clutter moves. In
a recording that may be written again, which must keep its list of tracks, they consist of its one keyframe.
"""

import zlib
from collections.abc import Iterator, Sequence
from copy import replace
from typing import IO

import msgspec
import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.catalog.records import Recording, SegmentRow
from seareel.core.files.discovery import DiscoveredFile
from seareel.core.image.yuv import Array
from seareel.core.timestamps import US_PER_SECOND
from seareel.ingest.messages import ProbedSource
from seareel.ingest.reanalysis.messages import IndexedRecording, StoredRecording
from seareel.ingest.reanalysis.selection import is_intact
from seareel.ingest.sources import Source
from seareel.ingest.task_context import TaskContext
from seareel.ingest.windows import split_into_windows
from seareel.video.packet_index import PacketIndex
from seareel.video.packets import BORROWED_FLAG, Packet
from seareel.video.scale import compute_scaled_size
from seareel.video.timelapse import TIMELAPSE_STREAM
from seareel.video.timeline import GOP_DTYPE, MIN_DROPOUT_SECONDS, PACKET_DTYPE, find_gops

_STORED_FORMAT = "stored"
# A keyframe is repeated at this interval. Without its full weight, a short event could outnumber the empty view and
# become the background. If one keyframe is most of the samples, no other frame fits the model, and all are kept.
_CONTEXT_GOP_US = US_PER_SECOND // 4


def index_stored_recording(context: TaskContext, stored: StoredRecording) -> IndexedRecording | None:
    """Write the recording's packets and their index to scratch storage. Return None if it has no usable GOP."""
    recording, ref = stored.recording, stored.manifest.ref
    packets_key = f"packets-{ref.id}"
    with context.scratch.open_writer(packets_key) as file:
        builder = _IndexBuilder(context.catalog, recording, file, uses_timelapse=not stored.candidate_offsets_us)
        indexed_offsets_us = {row.offset_us for run in _iter_runs(stored.rows) if builder.add_run(run) for row in run}
    if not indexed_offsets_us:
        return None
    packet_index = PacketIndex(
        url=context.scratch.get_url(packets_key),
        size=builder.byte_count,
        format=_STORED_FORMAT,
        can_read_directly=True,
        checksum=recording.checksum,
        tracks=tuple(builder.tracks),
        primary_stream=recording.tracks[stored.rows[0].track].stream,
        origin_us=recording.origin_us,
        packets=np.concatenate(builder.packet_tables),
        gops=np.concatenate(builder.gop_tables),
        error_message="",
    )
    stored = replace(stored, candidate_offsets_us=tuple(sorted(indexed_offsets_us & {*stored.candidate_offsets_us})))
    context.scratch.write_bytes(stored.scratch_key, msgspec.msgpack.encode(stored))
    file_entry = DiscoveredFile(ref.key.decode(), recording.size, "")
    probed_source = ProbedSource(
        source=Source(file_entry, ref.camera, ref.start_us, recording.start_from),
        packet_index_key=context.scratch.write_packet_index(file_entry.path, packet_index),
        first_packet_digest="",
        checksum=recording.checksum,
        digest=recording.digest,
        video_packet_count=len(packet_index.video_row_indexes),
        error_message="",
        windows=split_into_windows(packet_index),
    )
    return IndexedRecording(stored, probed_source)


def _iter_runs(rows: Sequence[SegmentRow]) -> Iterator[list[SegmentRow]]:
    """Yield each reduced row by itself, and each run of adjacent intact rows of one track."""
    run: list[SegmentRow] = []
    for row in rows:
        if run and not (
            is_intact(row) and is_intact(run[-1]) and (row.start_us, row.track) == (run[-1].end_us, run[-1].track)
        ):
            yield run
            run = []
        run.append(row)
    if run:
        yield run


class _IndexBuilder:
    """Appends packets to a file, and collects the packet table and the GOP table that describe it."""

    def __init__(self, catalog: Catalog, recording: Recording, file: IO[bytes], *, uses_timelapse: bool) -> None:
        self._catalog, self._recording, self._file = catalog, recording, file
        self._uses_timelapse = uses_timelapse
        self.tracks = list(recording.tracks)
        self.packet_tables: list[Array] = []
        self.gop_tables: list[Array] = []
        self.byte_count = self._video_packet_count = 0

    def add_run(self, run: Sequence[SegmentRow]) -> bool:
        """Append the rows of `run`, and return whether their GOPs could be reconstructed."""
        if is_intact(run[0]):
            tables = [self._write_packets(self._iter_packets(row, is_first=row is run[0])) for row in run]
            track_index, gops = run[0].track, self._find_source_gops(run, tables)
        else:
            track_index, reduced_packets = self._read_reduced_packets(run[0])
            tables = [self._write_packets(reduced_packets)]
            gop_us = _CONTEXT_GOP_US if track_index == run[0].track else run[0].duration_us
            gops = _build_context_gops(run[0], track_index, len(tables[0]), gop_us)
        if gops is None:
            return False
        packets = np.concatenate(tables)
        packets["flags"] &= 0xFF ^ BORROWED_FLAG
        for column in ("first", "stop", "lead"):
            gops[column] += self._video_packet_count
        gops["starts_segment"][0] = True
        self._video_packet_count += int((packets["track"] == track_index).sum())
        self.packet_tables.append(packets)
        self.gop_tables.append(gops)
        return True

    def _read_reduced_packets(self, row: SegmentRow) -> tuple[int, Iterator[Packet]]:
        """Return the index in `tracks` and the packets of a reduced row's time-lapse, or else of its keyframe."""
        row_tracks, packets = self._catalog.segments.read_packets(row, "reduced")
        stored_index = track_index = row.track
        source_track, last_track = row_tracks[row.track], row_tracks[-1]
        if (
            self._uses_timelapse
            and last_track.stream == TIMELAPSE_STREAM
            and (last_track.width, last_track.height)
            == compute_scaled_size(source_track.width, source_track.height, self._recording.method.detail)
        ):
            # The sampler reads only the primary stream.
            track = replace(last_track, stream=source_track.stream)
            if track not in self.tracks:
                self.tracks.append(track)
            stored_index, track_index = len(row_tracks) - 1, self.tracks.index(track)
        return track_index, (packet._replace(track=track_index) for packet in packets if packet.track == stored_index)

    def _iter_packets(self, row: SegmentRow, *, is_first: bool) -> Iterator[Packet]:
        """Yield an intact row's packets, with the borrowed ones only if `is_first`."""
        _, packets = self._catalog.segments.read_packets(row, "video")
        return (packet for packet in packets if is_first or not packet.flags & BORROWED_FLAG)

    def _write_packets(self, packets: Iterator[Packet]) -> Array:
        table = []
        for packet in packets:
            table.append((*packet[:-1], len(packet.data), zlib.crc32(packet.data), self.byte_count))
            self._file.write(packet.data)
            self.byte_count += len(packet.data)
        return np.array(table, PACKET_DTYPE)

    def _find_source_gops(self, run: Sequence[SegmentRow], tables: Sequence[Array]) -> Array | None:
        """Return the GOPs of `run`, or None unless each row starts at a GOP, by both its time and its packets."""
        tracks, track_index = self._recording.tracks, run[0].track
        video_tracks = [index for index, track in enumerate(tracks) if track.stream == tracks[track_index].stream]
        video_masks: list[Array] = [np.isin(table["track"], video_tracks) for table in tables]
        video_tables: list[Array] = [table[mask] for table, mask in zip(tables, video_masks, strict=True)]
        video_packets = np.concatenate(video_tables)
        if (video_packets["track"] != track_index).any():
            return None
        borrowed_count = int(np.count_nonzero(video_packets["flags"] & BORROWED_FLAG))
        own_range = range(borrowed_count, len(video_packets))
        gops, origin_us = find_gops(video_packets, tracks[track_index], np.empty(0, np.int64), own_range)
        gops = gops[~gops["context"]]
        for column in ("start_us", "end_us"):
            gops[column] += origin_us - self._recording.origin_us
        first_packet_indexes = [borrowed_count, *np.cumsum([len(table) for table in video_tables[:-1]]).tolist()]
        row_starts = set(zip(first_packet_indexes, (row.offset_us for row in run), strict=True))
        end_us = run[-1].offset_us + run[-1].duration_us
        if not row_starts <= set(gops[["first", "start_us"]].tolist()) or gops["start_us"][-1] >= end_us:
            return None
        gops["has_dropout"][-1] |= end_us - gops["end_us"][-1] > MIN_DROPOUT_SECONDS * US_PER_SECOND
        gops["end_us"][-1] = end_us
        return np.asarray(gops)


def _build_context_gops(row: SegmentRow, track_index: int, packet_count: int, gop_us: int) -> Array:
    """Return GOPs of `gop_us` that cover `row`, and that all consist of the same packets."""
    end_us = row.offset_us + row.duration_us
    starts_us = np.arange(row.offset_us, end_us, gop_us)
    gops = np.zeros(len(starts_us), GOP_DTYPE)
    gops["start_us"], gops["end_us"] = starts_us, np.minimum(starts_us + gop_us, end_us)
    gops["stop"], gops["track"], gops["context"] = packet_count, track_index, True
    return gops
