"""Decides what one application of the policies does.

Ages are applied first. Then, while space is short, video is moved, reduced and deleted in that order, each oldest
first across cameras. A step runs to its end for every camera before the next, more lossy one begins.
"""

import heapq
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from seareel.catalog.catalog import Catalog
from seareel.catalog.corrections import check_no_unfinished_correction
from seareel.catalog.dirty_markers import US_PER_DAY
from seareel.catalog.records import Segment
from seareel.catalog.retention_rows import StoredPolicies
from seareel.catalog.segments import has_video_payload
from seareel.core.batching import iter_bounded_batches
from seareel.core.errors import DamageError, InputError, TierOfflineError
from seareel.core.files.filesystems import is_local_path
from seareel.core.sizes import format_bytes
from seareel.maintenance.policy.candidates import CandidateFinder, SegmentGroup
from seareel.maintenance.policy.executor import DryRunExecutor, Executor
from seareel.maintenance.policy.report import ActionCallback, ActionKind, RetentionAction, RetentionReport, Trigger
from seareel.maintenance.policy.settings import RetentionPolicy, resolve_policy
from seareel.orm.stores import DiskFullError
lazy from seareel.maintenance.policy.reduction import Reduction, build_reduction
lazy from seareel.video.decode import DecodeError

_MAX_TIME_US = 1 << 62
# Each batch ends with a partly filled object, and the lease is renewed only between batches.
_MOVE_BATCH_RECORDINGS, _MOVE_BATCH_BYTES = 5000, 1 << 30
# A move frees up to this much more than is missing, so that frequent runs do not write many small objects.
_MAX_MOVE_HEADROOM_BYTES = 64 << 20


@dataclass
class _Shortage:
    """A limit on space that was exceeded when the run began."""

    trigger: Trigger
    subject: str
    limit_bytes: int
    missing_bytes: int
    cameras: list[str]
    """The cameras whose policy has this limit."""

    def is_relieved_by(self, camera: str) -> bool:
        return self.trigger == "free space" or camera in self.cameras


class PolicyRun:
    """One application of `policies`. `before_action` is called before each action, and may raise to stop the run."""

    def __init__(
        self,
        catalog: Catalog,
        policies: StoredPolicies,
        now_us: int,
        *,
        dry_run: bool,
        on_action: ActionCallback | None = None,
        before_action: Callable[[], object] = lambda: None,
    ) -> None:
        self._catalog, self._stored, self._now_us, self._dry_run = catalog, policies, now_us, dry_run
        self._on_action, self._before_action = on_action, before_action
        self._executor = DryRunExecutor(catalog) if dry_run else Executor(catalog)
        self._report = RetentionReport()
        self._policies: dict[str, RetentionPolicy] = {}
        self._finders: dict[str, CandidateFinder] = {}
        self._shortages: list[_Shortage] = []
        self._failed_tiers: set[str] = set()
        self._has_unmovable_camera = False

    def apply_policies(self) -> RetentionReport:
        """Act on every camera that has a policy."""
        self._open_cameras()
        self._shortages = self._measure_shortages()
        for name, policy in self._policies.items():
            self._apply_lossy_ages(name, policy)
        self._move_oldest(None)
        for shortage in self._iter_unmet_shortages():
            self._move_oldest(shortage)
        if any(self._iter_unmet_shortages()) and not self._dry_run:
            self._confirm_shortages()
        for relieve in (self._relieve_by_reducing, self._relieve_by_deleting):
            for shortage in self._iter_unmet_shortages():
                relieve(shortage)
        if self._report.is_lossy and not self._dry_run:
            self._reclaim_space()
        for shortage in self._iter_unmet_shortages():
            self._report.add_problem(self._describe_shortage(shortage))
        return self._report

    def _iter_unmet_shortages(self) -> Iterator[_Shortage]:
        return (shortage for shortage in self._shortages if shortage.missing_bytes > 0)

    def _confirm_shortages(self) -> None:
        """Measure again before anything is lost for space.

        Space may have been freed during a long move, and the rollups may have lacked the moves of a run that died.
        """
        self._open_cameras()
        for expected, actual in zip(self._shortages, self._measure_shortages(), strict=False):
            if (expected.trigger, expected.cameras) == (actual.trigger, actual.cameras):
                expected.missing_bytes = min(expected.missing_bytes, actual.missing_bytes)

    def _open_cameras(self) -> None:
        """Resolve the policies. A camera that is being corrected, or whose sizes are unknown, is left alone."""
        for camera in self._catalog.cameras.select_cameras(None):
            if policy := resolve_policy(self._stored, camera.name):
                try:
                    check_no_unfinished_correction(self._catalog, [camera.name])
                    finder = CandidateFinder(self._catalog, camera, self._report.add_problem, dry_run=self._dry_run)
                except (InputError, DamageError) as error:
                    self._report.add_problem(str(error))
                    # Like a failed tier, this keeps space from being freed by a move.
                    self._has_unmovable_camera |= bool(policy.move_to)
                else:
                    self._policies[camera.name], self._finders[camera.name] = policy, finder

    def _measure_shortages(self) -> list[_Shortage]:
        """Return the exceeded quotas, and then the unmet minimums of free space, which the quotas may relieve."""
        shortages, location = [], self._catalog.location
        quota_cameras: dict[tuple[str, int], list[str]] = {}
        for name, policy in self._policies.items():
            if policy.quota:
                subject = name if "quota" in self._stored.cameras.get(name, {}) else location
                quota_cameras.setdefault((subject, policy.quota), []).append(name)
        for (subject, quota), names in sorted(quota_cameras.items(), key=lambda item: item[0][0] == location):
            used_bytes = sum(self._finders[name].local_bytes for name in names)
            shortages.append(_Shortage("quota", subject, quota, used_bytes - quota, names))
        minimums = sorted({policy.min_free for policy in self._policies.values() if policy.min_free}, reverse=True)
        if minimums and is_local_path(location):
            if shutil.disk_usage(location).free < minimums[0] and not self._dry_run:
                # The end of a grace period leaves free pages in the file.
                self._reclaim_space()
            free_bytes = shutil.disk_usage(location).free
            for minimum in minimums:
                names = [name for name, policy in self._policies.items() if policy.min_free == minimum]
                shortages.append(_Shortage("free space", location, minimum, minimum - free_bytes, names))
        return shortages

    def _reclaim_space(self) -> None:
        try:
            with self._catalog.allow_reserve_space(tuple):
                self._catalog.reclaim_space()
        except DiskFullError:
            # With no reserve left, only a deletion can make room for the log. The next run reclaims the rest.
            return

    def _get_cutoff_us(self, age_days: float) -> int:
        return self._now_us - round(age_days * US_PER_DAY)

    def _apply_lossy_ages(self, camera: str, policy: RetentionPolicy) -> None:
        """Delete and reduce what is old enough. This comes first, since moving that video would be wasted."""
        finder, update_segments = self._finders[camera], self._executor.update_segments
        try:
            if policy.delete_after_days is not None:
                cutoff_us = self._get_cutoff_us(policy.delete_after_days)
                for group in finder.iter_deletable(cutoff_us, "delete-by-age", update_segments):
                    self._delete_group(group, "age")
            if policy.reduce_after_days is not None:
                self._reduce_groups([camera], self._get_cutoff_us(policy.reduce_after_days), None)
        except DamageError as error:
            self._report.add_problem(str(error))

    def _move_oldest(self, shortage: _Shortage | None) -> None:
        """Move what is old enough, or as much as `shortage` needs. If a tier fails, go on with the others."""
        cutoffs_us = dict.fromkeys(shortage.cameras if shortage else (), _MAX_TIME_US)
        for name, policy in () if shortage else self._policies.items():
            if policy.move_after_days is not None:
                cutoffs_us[name] = self._get_cutoff_us(policy.move_after_days)
        failure_count = -1
        while failure_count < len(self._failed_tiers) and not (shortage and shortage.missing_bytes <= 0):
            failure_count = len(self._failed_tiers)
            searches = (
                self._finders[name].iter_movable(cutoff_us)
                for name, cutoff_us in cutoffs_us.items()
                if self._policies[name].move_to not in (None, *self._failed_tiers)
            )
            self._move_groups(_merge_by_age(searches), shortage)

    def _relieve_by_reducing(self, shortage: _Shortage) -> None:
        try:
            names = [name for name in shortage.cameras if self._policies[name].reduce_empty]
            self._reduce_groups(names, _MAX_TIME_US, shortage)
        except DamageError as error:
            self._report.add_problem(str(error))

    def _relieve_by_deleting(self, shortage: _Shortage) -> None:
        searches = []
        for name in shortage.cameras:
            policy = self._policies[name]
            if policy.delete_unlabelled and (policy.delete_if_tier_fails or not self._has_failed_tier(shortage)):
                spares_video = bool(policy.move_to) and policy.move_to not in self._failed_tiers
                search_name = "delete-reduced" if spares_video else "delete-local"
                select = partial(self._select_local, spares_video=spares_video)
                searches.append(
                    self._finders[name].iter_deletable(self._get_cutoff_us(policy.keep_days), search_name, select)
                )
        try:
            for group in _merge_by_age(searches):
                self._delete_group(_take_bytes(group, shortage.missing_bytes, _get_stored_bytes), shortage.trigger)
                if shortage.missing_bytes <= 0:
                    break
        except DamageError as error:
            self._report.add_problem(str(error))

    def _has_failed_tier(self, shortage: _Shortage) -> bool:
        return self._has_unmovable_camera or any(
            policy.move_to in self._failed_tiers and shortage.is_relieved_by(name)
            for name, policy in self._policies.items()
        )

    def _select_local(self, segments: Sequence[Segment], *, spares_video: bool = False) -> SegmentGroup:
        """Drop the segments whose video is on a tier, and with `spares_video` all that could be moved there."""
        current = self._executor.update_segments(segments)
        if spares_video:
            return [segment for segment in current if not segment.intact]
        moved_keys = self._executor.find_moved_keys(current)
        return [segment for segment in current if segment.row.key not in moved_keys]

    def _move_groups(self, groups: Iterable[SegmentGroup], shortage: _Shortage | None) -> None:
        """Move `groups` to their cameras' tiers, or as many as `shortage` needs. Stop if a tier fails."""
        failure_count = len(self._failed_tiers)
        movable_groups = self._iter_groups_to_move(groups, shortage)
        for batch in iter_bounded_batches(movable_groups, _sum_video_bytes, _MOVE_BATCH_RECORDINGS, _MOVE_BATCH_BYTES):
            groups_by_url: dict[str, list[SegmentGroup]] = {}
            for group in batch:
                groups_by_url.setdefault(self._policies[group[0].camera].move_to or "", []).append(group)
            for url in groups_by_url:
                self._move_batch(groups_by_url[url], url, shortage.trigger if shortage else "age")
            if len(self._failed_tiers) > failure_count:
                return

    def _iter_groups_to_move(
        self, groups: Iterable[SegmentGroup], shortage: _Shortage | None
    ) -> Iterator[SegmentGroup]:
        remaining_bytes = _MAX_TIME_US
        if shortage:
            remaining_bytes = shortage.missing_bytes + min(shortage.limit_bytes // 100, _MAX_MOVE_HEADROOM_BYTES)
        for group in groups:
            local = [segment for segment in self._select_local(group) if has_video_payload(segment.row)]
            if selected := _take_bytes(local, remaining_bytes, _get_video_bytes):
                yield selected
            if (remaining_bytes := remaining_bytes - _sum_video_bytes(selected)) <= 0:
                return

    def _move_batch(self, groups: Sequence[SegmentGroup], url: str, trigger: Trigger) -> None:
        self._before_action()
        segments = [segment for group in groups for segment in group]
        try:
            self._executor.move_segments(segments, url, self._report.add_problem)
        except (TierOfflineError, DiskFullError) as error:
            self._failed_tiers.add(url)
            self._report.add_problem(str(error))
        moved_keys = self._executor.find_moved_keys(segments)
        for group in groups:
            if moved := [segment for segment in group if segment.row.key in moved_keys]:
                self._record_action("move", trigger, moved, _sum_video_bytes(moved), _sum_video_bytes(moved), url)

    def _reduce_groups(self, cameras: Sequence[str], cutoff_us: int, shortage: _Shortage | None) -> None:
        """Reduce the empty events of `cameras`, all of them or as many of the local ones as `shortage` needs."""
        reductions: dict[bytes, Reduction] = {}

        def select(segments: SegmentGroup) -> SegmentGroup:
            current = self._select_local(segments) if shortage else self._executor.update_segments(segments)
            # A person may have seen only one of several video streams.
            candidates = [entry for entry in current if entry.row.dense and len(entry.recording.video_streams) <= 1]
            for segment in candidates:
                if reduction := self._build_reduction(segment):
                    reductions[segment.row.key] = reduction
            return [segment for segment in candidates if segment.row.key in reductions]

        search_name = "reduce-local" if shortage else "reduce-by-age"
        try:
            for group in _merge_by_age(
                self._finders[name].iter_reducible(cutoff_us, search_name, select) for name in cameras
            ):
                self._reduce_group(group, [reductions.pop(segment.row.key) for segment in group], shortage)
                if shortage and shortage.missing_bytes <= 0:
                    return
        except (TierOfflineError, DiskFullError) as error:
            self._report.add_problem(str(error))

    def _build_reduction(self, segment: Segment) -> Reduction | None:
        try:
            return build_reduction(self._catalog, segment)
        except DecodeError:
            return None

    def _reduce_group(self, group: SegmentGroup, reductions: Sequence[Reduction], shortage: _Shortage | None) -> None:
        self._before_action()
        tier_bytes = self._measure_tier_bytes(group)
        if self._executor.reduce_segments(group[0], reductions):
            added_bytes = sum(reduction.row.payloads["reduced"].bytes for reduction in reductions)
            freed_bytes = sum(map(_get_stored_bytes, group)) - tier_bytes - added_bytes
            self._record_action("reduce", shortage.trigger if shortage else "age", group, freed_bytes, -tier_bytes)

    def _delete_group(self, group: SegmentGroup, trigger: Trigger) -> None:
        self._before_action()
        tier_bytes = self._measure_tier_bytes(group)
        if self._executor.delete_segments(group):
            self._record_action("delete", trigger, group, sum(map(_get_stored_bytes, group)) - tier_bytes, -tier_bytes)

    def _measure_tier_bytes(self, group: SegmentGroup) -> int:
        moved_keys = self._executor.find_moved_keys(group)
        return _sum_video_bytes([segment for segment in group if segment.row.key in moved_keys])

    def _record_action(
        self,
        kind: ActionKind,
        trigger: Trigger,
        group: SegmentGroup,
        freed_bytes: int,
        tier_bytes: int,
        url: str | None = None,
    ) -> None:
        first = group[0]
        interval = first.camera, first.row.start_us, group[-1].row.end_us
        action = RetentionAction(*interval, kind, trigger, first.source, len(group), freed_bytes, tier_bytes, url)
        self._report.add_action(action)
        for shortage in self._shortages:
            shortage.missing_bytes -= freed_bytes * shortage.is_relieved_by(first.camera)
        if self._on_action:
            self._on_action(action)

    def _describe_shortage(self, shortage: _Shortage) -> str:
        missing, limit = format_bytes(shortage.missing_bytes), format_bytes(shortage.limit_bytes)
        verb = "would remain" if self._dry_run else "remains"
        state = f"its local video {verb} {missing} over its quota of {limit}"
        if shortage.trigger == "free space":
            state = f"its disk {verb} {missing} short of {limit} free"
        policies = [self._policies[name] for name in shortage.cameras]
        if self._has_failed_tier(shortage) and not all(policy.delete_if_tier_fails for policy in policies):
            cause = "nothing is deleted while a tier fails or video cannot be moved"
            return f"{shortage.subject}: {state}, and {cause}; resolve that first"
        if any(policy.delete_unlabelled for policy in policies):
            return f"{shortage.subject}: {state}, and the rest is labelled or within --keep-days; add space or a tier"
        return f"{shortage.subject}: {state}; add space, or allow more with `seareel retention set`"


def _merge_by_age(searches: Iterable[Iterator[SegmentGroup]]) -> Iterator[SegmentGroup]:
    return heapq.merge(*searches, key=lambda group: group[0].row.start_us)


def _take_bytes(group: SegmentGroup, byte_count: int, get_bytes: Callable[[Segment], int]) -> SegmentGroup:
    """Return the shortest prefix of `group` that has `byte_count` bytes, or all of it."""
    for index, segment in enumerate(group):
        if (byte_count := byte_count - get_bytes(segment)) <= 0:
            return group[: index + 1]
    return group


def _get_stored_bytes(segment: Segment) -> int:
    return segment.bytes


def _get_video_bytes(segment: Segment) -> int:
    return segment.row.payloads["video"].bytes


def _sum_video_bytes(group: Sequence[Segment]) -> int:
    return sum(map(_get_video_bytes, group))
