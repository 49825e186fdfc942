"""The records that rows hold. Times are microseconds of capture time, or of media time if named `offset`."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from seareel.catalog import keys
from seareel.core.intervals import Interval, merge_intervals, subtract_intervals
from seareel.core.settings import CameraSettings, ResolvedOptions
from seareel.core.timestamps import US_PER_SECOND, to_datetime
from seareel.video.packets import Track

# File names give a start to the second, so consecutive files may seem this far apart.
JOIN_TOLERANCE_US = 3 * US_PER_SECOND // 2
PayloadType = Literal["video", "reduced"]
"""`video` is the source's packets, and `reduced` is their reduced substitute."""


class RecordingRef(msgspec.Struct, frozen=True):
    """The identity of a recording, which forms its row key."""

    camera: str = msgspec.field(name="camera")
    start_us: int = msgspec.field(name="start_us")
    id: str = msgspec.field(name="id")

    @property
    def key(self) -> bytes:
        return keys.build_recording_key(self.camera, self.start_us, self.id)

    @property
    def is_supplement(self) -> bool:
        """Whether it holds footage of another recording that `copy` or `restore` could not merge into that one."""
        return "_" in self.id


class Destination(msgspec.Struct, frozen=True):
    """The camera and the time shift to which a recording or label moves."""

    camera: str = msgspec.field(name="camera")
    shift_us: int = msgspec.field(name="shift_us")

    @classmethod
    def from_refs(cls, old: RecordingRef, new: RecordingRef) -> Destination:
        return cls(new.camera, new.start_us - old.start_us)


class AnalysedStream(msgspec.Struct, frozen=True):
    """A video stream that the detector has analysed, and the names of its camera models."""

    stream: int = msgspec.field(name="stream")
    models: tuple[str, ...] = msgspec.field(name="models")


class Recording(msgspec.Struct, frozen=True):
    """One version of a source file, as it was archived."""

    ref: RecordingRef = msgspec.field(name="ref")
    version: int = msgspec.field(name="version")
    source: str = msgspec.field(name="source")
    start_from: str = msgspec.field(name="start_from")
    """`option`, `name`, `container` or `chapter`."""
    duration_us: int = msgspec.field(name="duration_us")
    gaps: tuple[Interval, ...] = msgspec.field(name="gaps")
    """The intervals of media time that have no frames, because the timestamps jumped."""
    origin_us: int = msgspec.field(name="origin_us")
    """The timestamp of the first frame on the tracks' own clock."""
    tracks: tuple[Track, ...] = msgspec.field(name="tracks")
    size: int = msgspec.field(name="size")
    checksum: str = msgspec.field(name="checksum")
    digest: str = msgspec.field(name="digest")
    """The digest of all packets. See `PacketIndex.digest`."""
    settled_packets: int = msgspec.field(name="settled_packets")
    settled_digest: str = msgspec.field(name="settled_digest")
    """The digest of the first `settled_packets` video packets, which would stay the same if the file grew."""
    fault: str = msgspec.field(name="fault")
    method: ResolvedOptions = msgspec.field(name="method")
    camera_settings: tuple[CameraSettings, ...] = msgspec.field(name="camera_settings")
    detector: int = msgspec.field(name="detector")
    models: tuple[str, ...] = msgspec.field(name="models")
    all_dense: bool = msgspec.field(name="all_dense")
    retimed: str = msgspec.field(name="retimed", default="")
    """The mark of the last correction of its clock."""
    first_id: str | msgspec.UnsetType = msgspec.field(name="lineage", default=msgspec.UNSET)
    """Its `lineage`, or unset while that is the id in `ref`."""
    analysed_streams: tuple[AnalysedStream, ...] | msgspec.UnsetType = msgspec.field(
        name="analysed_streams", default=msgspec.UNSET
    )
    """The primary stream and then the secondary ones, or unset if only the primary stream was analysed."""

    @property
    def video_streams(self) -> list[int]:
        """The indexes in the source of its video streams, in ascending order. A cover picture is not one."""
        if self.analysed_streams:
            return sorted(entry.stream for entry in self.analysed_streams)
        return sorted({track.stream for track in self.tracks if track.kind == "video" and not track.is_picture})

    def get_models(self, secondary_stream: int | None = None) -> tuple[str, ...]:
        """Return the names of one video stream's camera models, by default those of the primary stream."""
        primary, *secondaries = self.analysed_streams or [AnalysedStream(0, self.models)]
        models_by_stream = {None: primary.models} | {entry.stream: entry.models for entry in secondaries}
        return models_by_stream.get(secondary_stream, ())

    @property
    def lineage(self) -> str:
        """The id that it had when it was first archived. Its tracks are stored under it, so they never move."""
        return self.first_id or self.ref.id

    @property
    def capture_interval(self) -> float:
        """The seconds between the frames of a time-lapse source, or 0 if the source's own timestamps are stored."""
        return next((settings.capture_interval or 0.0 for settings in self.camera_settings), 0.0)

    def with_lineage(self, lineage: str) -> Recording:
        return replace(self, first_id=msgspec.UNSET if lineage == self.ref.id else lineage)

    def with_ref(self, ref: RecordingRef) -> Recording:
        """Return this version under `ref`, with the dates of its camera settings shifted as its start is."""
        shift_us = ref.start_us - self.ref.start_us
        settings = (
            replace(change, since_us=change.since_us and change.since_us + shift_us) for change in self.camera_settings
        )
        return replace(self, ref=ref, camera_settings=tuple(settings)).with_lineage(self.lineage)


class VersionReservation(msgspec.Struct, frozen=True):
    """A version that is being written, with all the inputs that determine its rows."""

    version: int = msgspec.field(name="version")
    request: str = msgspec.field(name="request")
    """A hash of the source's bytes and of the settings."""
    models: tuple[str, ...] = msgspec.field(name="models")
    """The camera model of each window, or an empty name where there is none."""
    deleted: tuple[Interval, ...] = msgspec.field(name="deleted")
    labelled: tuple[Interval, ...] = msgspec.field(name="labelled", default=())
    """The capture time that must stay intact."""
    dense: tuple[Interval, ...] = msgspec.field(name="dense", default=())
    """The capture time that was dense in the version that this one repairs, and therefore stays dense."""


class DeletedSpan(msgspec.Struct, frozen=True):
    """The classification of a run of deleted segments. Its fields are those of `SegmentRow`."""

    offset_us: int = msgspec.field(name="offset_us")
    duration_us: int = msgspec.field(name="duration_us")
    dense: bool = msgspec.field(name="dense")
    blind: str = msgspec.field(name="blind")
    reason: str = msgspec.field(name="reason")
    score: float = msgspec.field(name="score")
    position: tuple[float | None, float | None, float | None] = msgspec.field(name="position")

    @classmethod
    def from_row(cls, row: SegmentRow) -> DeletedSpan:
        return cls(row.offset_us, row.duration_us, row.dense, row.blind, row.reason, row.score, row.position)

    @property
    def offsets_us(self) -> Interval:
        return self.offset_us, self.offset_us + self.duration_us

    def with_offsets(self, start_us: int, end_us: int) -> DeletedSpan:
        return replace(self, offset_us=start_us, duration_us=end_us - start_us)

    def to_row(self, recording: Recording) -> SegmentRow:
        """Return a row of `recording` that has no payloads."""
        no_video: dict[str, Any] = {"held": "", "track": 0, "size": (0, 0), "source_bytes": 0}
        return SegmentRow(recording.ref, recording.version, **msgspec.structs.asdict(self) | no_video)


def _subtract_from_spans(spans: Iterable[DeletedSpan], removed_offsets_us: Iterable[Interval]) -> Iterator[DeletedSpan]:
    """Yield the parts of the sorted, disjoint `spans` that lie outside `removed_offsets_us`."""
    removed = list(merge_intervals(removed_offsets_us))
    for span in spans:
        first = bisect_right(removed, span.offset_us, key=lambda interval: interval[1])
        stop = bisect_right(removed, span.offsets_us[1], key=lambda interval: interval[0])
        yield from (span.with_offsets(*part) for part in subtract_intervals([span.offsets_us], removed[first:stop]))


class Rollback(msgspec.Struct, frozen=True):
    """What undoes a retention policy's change, until its rows are deleted. See `catalog.label_guard`."""

    version: int = msgspec.field(name="version")
    """The version that is committed once the change has been made."""
    previous: Recording = msgspec.field(name="previous")
    intervals: tuple[Interval, ...] = msgspec.field(name="intervals")
    """The capture time that is deleted or reduced, in ascending order."""


class RecordingManifest(msgspec.Struct, frozen=True):
    """A recording's row: its committed and pending versions. It is one cell, and changes only by compare-and-set."""

    ref: RecordingRef = msgspec.field(name="ref")
    committed: Recording | None = msgspec.field(name="committed", default=None)
    pending: VersionReservation | None = msgspec.field(name="pending", default=None)
    version_count: int = msgspec.field(name="versions", default=0)
    """The number of versions ever reserved. Numbers are not reused, so a revoked version can be removed at any time."""
    max_duration_us: int = msgspec.field(name="reach_us", default=0)
    """The longest duration of any version."""
    deleted: tuple[Interval, ...] = msgspec.field(name="deleted", default=())
    """The capture time that the user, or the retention policy, has deleted."""
    has_stale_rows: bool = msgspec.field(name="untidy", default=False)
    """Whether rows of a revoked version, or of deleted time, may remain."""
    moved_to: RecordingRef | None = msgspec.field(name="moved_to", default=None)
    """The recording's new identity after a correction. It applies only while nothing is committed."""
    deleted_spans: tuple[DeletedSpan, ...] | msgspec.UnsetType = msgspec.field(
        name="deleted_spans", default=msgspec.UNSET
    )
    """Sorted and disjoint. They apply only within `deleted`: read them with `list_deleted_spans`."""
    rollback: Rollback | msgspec.UnsetType = msgspec.field(name="rollback", default=msgspec.UNSET)

    @property
    def is_lost(self) -> bool:
        """Whether the manifest is empty, or was rebuilt from its segments."""
        return not self.version_count or bool(self.committed and not self.committed.digest and not self.pending)

    def is_visible(self, version: int, start_us: int) -> bool:
        """Return whether the segment of `version` that starts at `start_us` is committed and not deleted."""
        is_committed = self.committed is not None and self.committed.version == version
        return is_committed and not any(start <= start_us < end for start, end in self.deleted)

    @property
    def deleted_offsets_us(self) -> list[Interval]:
        return [(start - self.ref.start_us, end - self.ref.start_us) for start, end in self.deleted]

    def with_deleted_time(self, intervals: Iterable[Interval]) -> RecordingManifest:
        """Return this manifest with `intervals` deleted. A pending version is revoked, since it could restore them."""
        deleted = tuple(merge_intervals([*self.deleted, *intervals]))
        return replace(self, deleted=deleted, pending=None, has_stale_rows=True)

    def list_deleted_spans(self) -> list[DeletedSpan]:
        """Return the classification of the time that is deleted now, as far as it is known."""
        if not self.deleted_spans:
            return []
        kept_offsets_us = subtract_intervals([span.offsets_us for span in self.deleted_spans], self.deleted_offsets_us)
        return list(_subtract_from_spans(self.deleted_spans, kept_offsets_us))

    def with_deleted_spans(
        self, spans: Iterable[DeletedSpan], discarded_offsets_us: Iterable[Interval] = ()
    ) -> RecordingManifest:
        """Return this manifest with `spans` in place of those that overlap them or `discarded_offsets_us`."""
        new_spans = list(spans)
        replaced_offsets_us = [*discarded_offsets_us, *(span.offsets_us for span in new_spans)]
        old_spans = _subtract_from_spans(self.deleted_spans or (), replaced_offsets_us)
        joined: list[DeletedSpan] = []
        for span in sorted([*old_spans, *new_spans], key=lambda span: span.offset_us):
            if (
                joined
                and joined[-1].offsets_us[1] == span.offset_us
                and replace(joined[-1].with_offsets(*span.offsets_us), score=span.score) == span
            ):
                last = joined[-1].with_offsets(joined[-1].offset_us, span.offsets_us[1])
                joined[-1] = replace(last, score=max(last.score, span.score))
            else:
                joined.append(span)
        return replace(self, deleted_spans=tuple(joined) or msgspec.UNSET)

    def iter_uncovered_intervals(self, covered: Iterable[Interval], start_us: int, end_us: int) -> Iterator[Interval]:
        """Yield the parts of [`start_us`, `end_us`) that should have segments and lie outside `covered`."""
        if self.committed:
            origin_us = self.ref.start_us
            expected = max(start_us, origin_us), min(end_us, origin_us + self.committed.duration_us)
            gaps = [(origin_us + start, origin_us + end) for start, end in self.committed.gaps]
            yield from subtract_intervals([expected], [*covered, *gaps, *self.deleted])


class Payload(msgspec.Struct, frozen=True):
    """The chunk count, size in bytes and checksum of a stored payload."""

    chunks: int = msgspec.field(name="chunks")
    bytes: int = msgspec.field(name="bytes")
    crc: int = msgspec.field(name="crc")


class SegmentRow(msgspec.Struct, frozen=True):
    """The stored metadata of one segment."""

    recording: RecordingRef = msgspec.field(name="recording")
    version: int = msgspec.field(name="version")
    offset_us: int = msgspec.field(name="offset_us")
    duration_us: int = msgspec.field(name="duration_us")
    dense: bool = msgspec.field(name="dense")
    reason: str = msgspec.field(name="reason")
    score: float = msgspec.field(name="score")
    blind: str = msgspec.field(name="blind")
    held: str = msgspec.field(name="held")
    """Why a sparse segment is intact: `control`, `small`, `keep-all` or `labelled`."""
    track: int = msgspec.field(name="track")
    """The index of this segment's video track in the recording's `tracks`."""
    size: tuple[int, int] = msgspec.field(name="size")
    source_bytes: int = msgspec.field(name="source_bytes")
    payloads: dict[PayloadType, Payload] = msgspec.field(name="payloads", default_factory=dict)
    repeats: float | None = msgspec.field(name="repeats", default=None)
    """In the paper profile, how many times the first GOP fills the segment."""
    position: tuple[float | None, float | None, float | None] = msgspec.field(
        name="position", default=(None, None, None)
    )
    """Latitude, longitude and depth in metres."""
    follows_lost_frames: bool | msgspec.UnsetType = msgspec.field(name="time_unreliable", default=msgspec.UNSET)
    """True or unset. An unset field is not encoded, so that an ordinary row has the bytes that release 0.2 writes."""
    preset: int | msgspec.UnsetType = msgspec.field(name="preset", default=msgspec.UNSET)
    """The number of a pan-tilt camera's position. It is unset for a fixed camera, and between two positions."""

    @property
    def time_unreliable(self) -> bool:
        """Whether a source that is timed by frame count lost frames earlier, so that `offset_us` may be too low."""
        return bool(self.follows_lost_frames)

    def to_reduced(self) -> SegmentRow:
        """Return the row that `shrink` makes of this one, which must have both payloads."""
        return replace(self, held="", payloads={"reduced": self.payloads["reduced"]})

    def resolve_pending_shrink(self) -> SegmentRow:
        """Return the reduced row if this one is being shrunk, or else this row."""
        return self.to_reduced() if self.held == "shrinking" else self

    @property
    def start_us(self) -> int:
        return self.recording.start_us + self.offset_us

    @property
    def end_us(self) -> int:
        return self.start_us + self.duration_us

    @property
    def key(self) -> bytes:
        return keys.build_segment_key(self.recording.camera, self.start_us, self.recording.id, self.version, self.dense)


@dataclass(frozen=True)
class Segment:
    """A visible segment: its row and its recording's committed version."""

    row: SegmentRow
    recording: Recording

    @property
    def key(self) -> str:
        return self.row.key.decode()

    @property
    def camera(self) -> str:
        return self.row.recording.camera

    @property
    def kind(self) -> str:
        return "dense" if self.row.dense else "sparse"

    @property
    def start(self) -> datetime:
        return to_datetime(self.row.start_us)

    @property
    def end(self) -> datetime:
        return to_datetime(self.row.end_us)

    @property
    def seconds(self) -> float:
        return self.row.duration_us / US_PER_SECOND

    @property
    def source(self) -> str:
        return self.recording.source

    @property
    def offset(self) -> float:
        return self.row.offset_us / US_PER_SECOND

    @property
    def bytes(self) -> int:
        return sum(payload.bytes for payload in self.row.payloads.values())

    @property
    def preset(self) -> int | None:
        """The number of a pan-tilt camera's position."""
        return self.row.preset or None

    @property
    def intact(self) -> bool:
        """Whether it has all of the source's packets, as every dense segment does."""
        return "video" in self.row.payloads and self.row.held != "shrinking"

    @property
    def track(self) -> Track:
        return replace(self.recording.tracks[self.row.track], width=self.row.size[0], height=self.row.size[1])

    @property
    def has_unanalysed_stream(self) -> bool:
        """Whether it was classified without one of its video streams. Release 0.2 analysed only the primary one."""
        return not self.recording.analysed_streams and len(self.recording.video_streams) > 1

    def capture_us(self, track: Track, ticks: int) -> int:
        """Return the capture time of the timestamp `ticks` of `track` in this segment's payloads."""
        return self.recording.ref.start_us + track.ticks_to_us(ticks) - self.recording.origin_us


class SourceRecord(msgspec.Struct, frozen=True):
    """The size and modification time of a source file when it was last archived."""

    recording: RecordingRef = msgspec.field(name="recording")
    size: int = msgspec.field(name="size")
    modified: str = msgspec.field(name="modified")
    fault: str = msgspec.field(name="fault")
