"""Merges versions of one recording into a version that has the footage of all of them.

Spans here are offsets from the recording's start, so versions from before and after a correction are comparable.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass

from seareel.catalog.catalog import Catalog
from seareel.catalog.consistency import count_bytes, iter_visible_rows
from seareel.catalog.records import Recording, RecordingManifest, SegmentRow
from seareel.catalog.source_matching import CLOCK_TOLERANCE_US
from seareel.core.intervals import Interval, subtract_intervals


@dataclass(frozen=True)
class VersionSegment:
    """A segment, with the archive and the version that store it."""

    catalog: Catalog
    recording: Recording
    row: SegmentRow

    @property
    def span(self) -> Interval:
        return self.row.offset_us, self.row.offset_us + self.row.duration_us

    @property
    def is_intact(self) -> bool:
        return "video" in self.row.payloads

    @property
    def byte_count(self) -> int:
        return count_bytes(self.row)


@dataclass(frozen=True)
class Version:
    """One version of a recording in one archive, with its segments and its deleted offsets."""

    catalog: Catalog
    recording: Recording
    segments: tuple[VersionSegment, ...]
    deleted: tuple[Interval, ...]


@dataclass(frozen=True)
class MergeResult:
    """The merged version, and the footage that could not be merged into it."""

    merged: Version
    remainders: tuple[Version, ...]
    """Footage that `merged` lacks and cannot take, because segment boundaries or tracks differ."""


def read_version(catalog: Catalog, manifest: RecordingManifest) -> Version:
    """Read the committed version of `manifest`. Corrupt and missing rows are omitted."""
    recording, start_us = manifest.committed, manifest.ref.start_us
    assert recording
    segments = tuple(
        VersionSegment(catalog, recording, row.resolve_pending_shrink()) for row in iter_visible_rows(catalog, manifest)
    )
    deleted = tuple((start - start_us, end - start_us) for start, end in manifest.deleted)
    return Version(catalog, recording, segments, deleted)


def merge_versions(
    preferred: Version, others: Iterable[Version], is_required: Callable[[VersionSegment], bool] = lambda _: True
) -> MergeResult:
    """Return `preferred` with each required segment of `others` that has footage which it lacks."""
    merged, remainders = preferred, []
    for other in others:
        merged, remainder = _merge_pair(merged, other, is_required)
        remainders += [replace(other, segments=remainder)] if remainder else []
    return MergeResult(merged, tuple(remainders))


def _merge_pair(
    preferred: Version, other: Version, is_required: Callable[[VersionSegment], bool]
) -> tuple[Version, tuple[VersionSegment, ...]]:
    kept: list[VersionSegment] = []
    taken: list[VersionSegment] = []
    remainder: list[VersionSegment] = []
    all_uncovered: list[VersionSegment] = []
    for preferred_group, other_group in _group_overlapping(preferred.segments, other.segments):
        lacking = (segment for segment in other_group if not _is_covered(segment, preferred_group))
        uncovered = [segment for segment in lacking if is_required(segment)]
        all_uncovered += uncovered
        if uncovered and all(_is_covered(segment, other_group) for segment in preferred_group):
            taken += other_group
        else:
            kept += preferred_group
            remainder += uncovered
    segments = sorted([*kept, *taken], key=lambda segment: segment.span)
    bases = (version for version in (preferred, other) if all(_can_hold(version.recording, part) for part in segments))
    if (base := next(bases, None)) is None:
        return preferred, tuple(all_uncovered)
    known_spans = [
        *preferred.deleted,
        *other.deleted,
        *(segment.span for segment in preferred.segments + other.segments),
    ]
    absent = subtract_intervals(known_spans, [segment.span for segment in segments])
    duration_us = base.recording.duration_us
    deleted = tuple((start, min(end, duration_us)) for start, end in absent if start < duration_us)
    return replace(base, segments=tuple(segments), deleted=deleted), tuple(remainder)


def _group_overlapping(
    first: Sequence[VersionSegment], second: Sequence[VersionSegment]
) -> Iterator[tuple[list[VersionSegment], list[VersionSegment]]]:
    """Split both lists at every offset that lies inside no segment of either."""
    tagged = [(segment, side) for side, segments in enumerate((first, second)) for segment in segments]
    group: tuple[list[VersionSegment], list[VersionSegment]] = [], []
    end_us = 0
    for segment, side in sorted(tagged, key=lambda item: item[0].span):
        if segment.span[0] >= end_us and any(group):
            yield group
            group = [], []
        group[side].append(segment)
        end_us = max(end_us, segment.span[1])
    if any(group):
        yield group


def _can_hold(recording: Recording, segment: VersionSegment) -> bool:
    tracks = segment.recording.tracks
    has_same_clock = recording.origin_us == segment.recording.origin_us
    return has_same_clock and recording.tracks[: len(tracks)] == tracks and segment.span[1] <= recording.duration_us


def _is_covered(segment: VersionSegment, others: Sequence[VersionSegment]) -> bool:
    """Return whether `others` have all the time of `segment`, and each kind of content that it has."""
    if any((other.span, other.row.payloads) == (segment.span, segment.row.payloads) for other in others):
        return True
    predicates: tuple[Callable[[VersionSegment], bool], ...] = (
        lambda _: True,
        lambda other: other.is_intact,
        lambda other: other.is_intact or other.row.repeats is None,
        _has_audio,
    )
    return not any(
        not is_within(segment.span, [other.span for other in others if predicate(other)]) and predicate(segment)
        for predicate in predicates
    )


def _has_audio(segment: VersionSegment) -> bool:
    recording = segment.recording
    if not any(track.kind == "audio" for track in recording.tracks):
        return False
    if segment.is_intact or recording.method.keeps_reduced_audio:
        return True
    # An earlier merge may have taken this segment from a version with another method.
    tracks, packets = segment.catalog.segments.read_packets(segment.row, "reduced")
    return any(tracks[packet.track].kind == "audio" for packet in packets)


def is_redundant(
    version: Version, catalog: Catalog, needs_intact: Callable[[VersionSegment], bool] = lambda _: True
) -> bool:
    """Return whether other recordings in `catalog` cover the capture time of `version`, intact wherever it is.

    An ingest revokes the partial recordings of a watched file once it has stored the whole file.
    """
    ref = version.recording.ref
    end_us = ref.start_us + version.recording.duration_us
    others = [
        ((other.row.start_us - CLOCK_TOLERANCE_US, other.row.end_us + CLOCK_TOLERANCE_US), other.intact)
        for other in catalog.iter_visible_segments(ref.camera, ref.start_us, end_us, lambda _: None)
        if other.recording.ref != ref
    ]
    return all(
        is_within(
            (segment.row.start_us, segment.row.end_us),
            [span for span, is_intact in others if is_intact or not (segment.is_intact and needs_intact(segment))],
        )
        for segment in version.segments
    )


def is_within(span: Interval, others: Iterable[Interval]) -> bool:
    """Return whether the union of `others` contains all of `span`."""
    return not any(subtract_intervals([span], others))
