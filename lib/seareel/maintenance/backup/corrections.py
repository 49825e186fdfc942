"""Find where one archive's recordings, labels and firings belong, given the corrections made in another.

A label follows its footage, and a revoked manifest points to its footage's new identity, so no log of corrections
is needed.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.moves import RecordingMove, group_spans, split_label
from seareel.catalog.labels.rows import Label
from seareel.catalog.live_rows import Firing
from seareel.catalog.records import Destination, RecordingManifest, RecordingRef
from seareel.core.intervals import Interval, merge_intervals, overlaps_any
from seareel.maintenance.backup.writer import get_primary_ref


class RecordingIndex:
    """A snapshot of where an archive's recordings are, and where its revoked ones went."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        cameras = catalog.cameras.list_cameras(include_renamed=True)
        self._renamed = {camera.name: camera.renamed_to for camera in cameras if camera.renamed_to}
        self.camera_names = {camera.name for camera in cameras}
        self.committed: dict[str, list[RecordingRef]] = defaultdict(list)
        """For each camera, the recordings in order of start."""
        self.ends_us: dict[RecordingRef, int] = {}
        self.revoked: dict[RecordingRef, RecordingManifest] = {}
        self.digests: dict[RecordingRef, str] = {}
        self.lineages: dict[RecordingRef, str] = {}
        self._longest_us = 0
        for name in sorted(self.camera_names):
            for manifest in catalog.recordings.iter_manifests(name, on_corruption=lambda _: None):
                if manifest.committed:
                    self.committed[name].append(manifest.ref)
                    self.ends_us[manifest.ref] = manifest.ref.start_us + manifest.committed.duration_us
                    self.digests[manifest.ref] = manifest.committed.digest
                    self.lineages[manifest.ref] = manifest.committed.lineage
                    self._longest_us = max(self._longest_us, manifest.committed.duration_us)
                elif manifest.moved_to or not manifest.pending:
                    self.revoked[manifest.ref] = manifest

    @cached_property
    def _refs_by_digest(self) -> dict[str, RecordingRef]:
        return {digest: ref for ref, digest in self.digests.items() if digest and ref == get_primary_ref(ref)}

    def find_successor(self, ref: RecordingRef, digest: str) -> RecordingRef | None:
        """Return the committed recording that replaced `ref`, if `ref` is revoked."""
        if ref not in self.revoked:
            return None
        manifest = self.catalog.recordings.resolve_moved_manifest(ref, ignore_corruption=True)
        # `ingest --replace` under another camera or start revokes a manifest without leaving a pointer.
        return manifest.ref if manifest.ref in self.digests else self._refs_by_digest.get(digest)

    def resolve_camera(self, name: str) -> str:
        visited = {name}
        while (successor := self._renamed.get(name)) and successor not in visited:
            visited.add(name := successor)
        return name

    def list_overlapping(self, camera: str, span: Interval) -> list[RecordingRef]:
        first, last = (self._find_insertion_index(camera, time_us) for time_us in (span[0] - self._longest_us, span[1]))
        return [ref for ref in self.committed[camera][first:last] if self.ends_us[ref] > span[0]]

    def list_adjacent(self, camera: str, time_us: int) -> list[RecordingRef]:
        index = self._find_insertion_index(camera, time_us)
        return self.committed[camera][max(index - 1, 0) : index + 1]

    def _find_insertion_index(self, camera: str, time_us: int) -> int:
        return bisect_left(self.committed[camera], time_us, key=lambda ref: ref.start_us)


class Corrections:
    """The corrections that `corrected` has and `stale` lacks."""

    def __init__(self, stale: RecordingIndex, corrected: RecordingIndex, *, wins_ties: bool) -> None:
        self._stale, self._corrected, self._wins_ties = stale, corrected, wins_ties
        self.successors: dict[RecordingRef, RecordingRef] = {}
        """For each recording of `stale` that has moved, its ref in `corrected`."""
        for ref, digest in stale.digests.items():
            primary = ref if ref in corrected.revoked or ref in corrected.digests else get_primary_ref(ref)
            successor = corrected.find_successor(primary, stale.digests.get(primary, digest))
            if successor and self._is_later_move(primary, successor):
                self.successors[ref] = successor
        self._past_destinations: dict[str, set[Destination]] = defaultdict(set)
        self._unknown_moves: dict[str, list[tuple[RecordingRef, RecordingRef]]] = defaultdict(list)
        """The moves of recordings that `stale` has never had, although it may have labels at their time."""
        for ref in corrected.revoked:
            if successor := corrected.find_successor(ref, ""):
                self._past_destinations[ref.camera].add(Destination.from_refs(ref, successor))
                if ref not in stale.revoked and ref not in stale.digests and successor not in stale.digests:
                    self._unknown_moves[ref.camera].append((ref, successor))

    def _is_later_move(self, ref: RecordingRef, successor: RecordingRef) -> bool:
        """Return whether the move in `corrected` is the later one.

        After a correction and its reversal, each archive points to the other's ref. Each move adds a version, so the
        version counts decide.
        """
        if self._stale.find_successor(successor, self._corrected.digests[successor]) != ref:
            return True
        stale_count, corrected_count = (
            sum(
                manifest.version_count - bool(manifest.pending)
                for manifest in index.catalog.recordings.read_manifests((ref, successor)).values()
            )
            for index in (self._stale, self._corrected)
        )
        return corrected_count + self._wins_ties > stale_count

    def may_affect(self, camera: str) -> bool:
        is_renamed = self._corrected.resolve_camera(camera) != camera
        return is_renamed or bool(self.successors or self._past_destinations[camera])

    def resolve_camera(self, name: str) -> str:
        """Return the camera's name in `corrected`, unless `stale` has reversed that rename."""
        successor = self._corrected.resolve_camera(name)
        is_reversed = self._stale.resolve_camera(successor) == name
        return name if is_reversed and not self._has_moved_footage(name) else successor

    def _has_moved_footage(self, camera: str) -> bool:
        return any(ref in self.successors for ref in self._stale.committed[camera])

    def find_destinations[Row: (Label, Firing)](self, row: Row) -> list[tuple[Row, RecordingRef | None]]:
        """Return each row that a row of `stale` becomes, with the recording of `corrected` that it follows.

        The result includes `row` itself if any of its footage has not moved.
        """
        span = row.interval
        if refs := self._stale.list_overlapping(row.camera, span):
            if isinstance(row, Label):
                refs = [ref for ref in refs if self._stale.lineages[ref] == row.recording] or refs
            if isinstance(row, Label) and len(refs) > 1:
                return self._split_label(row, refs)
            return [self._follow_recording(row, ref) for ref in refs]
        # A row on no footage was moved if the other archive has the result, or if it lies between moved recordings.
        db = self._corrected.catalog.db
        for destination in self._past_destinations[row.camera]:
            if db.get_sound(type(row), [(candidate := row.with_destination(destination)).key]):
                return [(candidate, None)]
        for ref, successor in self._unknown_moves[row.camera]:
            former_span = ref.start_us, ref.start_us + self._corrected.revoked[ref].max_duration_us
            if overlaps_any(span, [former_span]) and not self._corrected.list_overlapping(row.camera, span):
                return [(row.with_destination(Destination.from_refs(ref, successor)), successor)]
        adjacent = [self._follow_recording(row, ref) for ref in self._stale.list_adjacent(row.camera, span[0])]
        if len(adjacent) == 2 and adjacent[0][0].key == adjacent[1][0].key != row.key:
            return adjacent[:1]
        camera = self.resolve_camera(row.camera)
        return [(row if camera == row.camera else row.with_destination(Destination(camera, 0)), None)]

    def _follow_recording[Row: (Label, Firing)](self, row: Row, ref: RecordingRef) -> tuple[Row, RecordingRef | None]:
        successor = self.successors.get(ref)
        return (row.with_destination(Destination.from_refs(ref, successor)), successor) if successor else (row, None)

    def _split_label(self, label: Label, refs: list[RecordingRef]) -> list[tuple[Label, RecordingRef | None]]:
        """Divide `label` as `move_labels` does, so that its parts have the keys that they have in `corrected`."""
        moves, stationary_spans = [], []
        followed: dict[Destination, RecordingRef] = {}
        for ref in refs:
            end_us = self._stale.ends_us[ref]
            if successor := self.successors.get(ref):
                destination = Destination.from_refs(ref, successor)
                followed.setdefault(destination, successor)
                moves.append(RecordingMove(ref, destination, end_us - ref.start_us))
            else:
                stationary_spans.append((ref.start_us, end_us))
        if not moves:
            return [(label, None)]
        label_move = split_label(label, group_spans(moves), list(merge_intervals(stationary_spans)))
        recordings = (followed[destination] for destination, _ in label_move.moved_spans)
        moved_labels = zip(label_move.build_moved_labels(), recordings, strict=True)
        return [*moved_labels, *((remaining, None) for remaining in label_move.build_remaining_labels())]
