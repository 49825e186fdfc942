"""Random sequences of operations, some of which crash at a write, checked against a model of what must survive.

To add an operation, add a rule that calls `run_operation` and then updates the `ArchiveModel` of each archive that
it changes. A model is a lower bound: an operation that crashes may have had any part of its effect.
"""

import itertools
import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from clips import FRAME_RATE, list_failed_findings, make_clip, read_packets, read_stored_packets
from crash_injection import crash_at_write
from seareel import Archive, InputError, Options, TierOfflineError
from seareel.video.synthetic_scene import SyntheticAnimal
from tier_fixtures import assert_no_garbage, get_tiers, take_offline

EXAMPLE_COUNT = int(os.environ.get("SEAREEL_STATEFUL_EXAMPLES", "12"))
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
CLIP_SECONDS = 8
CLIP_COUNT = 3
# The last clip is not in the initial archive. Only the second has an event.
INITIAL_POSITIONS = {0: ("CAM", 0), 1: ("CAM", 10)}
EVENT_GOPS = {(1, 1)}

clip_indexes = st.integers(0, CLIP_COUNT - 1)
cameras = st.sampled_from(["CAM", "VENT"])
# A shift of 3 s puts a recording on part of its old time, and one of 10 s on its neighbour's.
shifts = st.sampled_from([3, -3, 10, -10, 3600])
crash_points = st.none() | st.sampled_from(range(1, 60))
segment_indexes = st.integers(0, 5)
# Seconds from a segment's start: one GOP, a range that starts before it, and one that reaches the next recording.
label_bounds = st.sampled_from([(0, 1), (-2, 3), (1, 15)])
tier_names = st.sampled_from(["cold", "colder"])
archive_names = st.sampled_from(["primary", "primary", "backup"])


def to_time(seconds):
    return None if seconds is None else EPOCH + timedelta(seconds=seconds)


def to_seconds(time):
    return round((time - EPOCH).total_seconds())


def get_clip_index(segment):
    return int(Path(segment.source).stem)


def list_gops(segment):
    """Return a (clip index, second) pair for each GOP of `segment`. A GOP lasts one second."""
    first = round(segment.offset)
    return {(get_clip_index(segment), second) for second in range(first, first + round(segment.seconds))}


def list_covered_gops(segment, label):
    """Return the GOPs of `segment` that `label` overlaps."""
    start = to_seconds(segment.start) - round(segment.offset)
    return {
        (clip_index, second)
        for clip_index, second in list_gops(segment)
        if label.camera == segment.camera
        and label.start < to_time(start + second + 1)
        and to_time(start + second) < label.end
    }


def has_overlap(positions):
    pairs = itertools.pairwise(sorted(positions.values()))
    return any(first[0] == second[0] and second[1] - first[1] < CLIP_SECONDS for first, second in pairs)


@dataclass
class ArchiveModel:
    location: Path
    intact_gops: set = field(default_factory=set)
    """The GOPs that must be stored bit-exact."""
    labelled_gops: dict = field(default_factory=dict)
    """For each label name, the GOPs that it must cover."""

    @property
    def protected_gops(self):
        return self.intact_gops & set().union(*self.labelled_gops.values())


class ArchiveMachine(RuleBasedStateMachine):
    def __init__(self, template_directory):
        super().__init__()
        self.clip_paths = sorted((template_directory / "in").iterdir())
        self.directory = Path(tempfile.mkdtemp(dir=template_directory))
        self.primary = ArchiveModel(shutil.copytree(template_directory / "archive", self.directory / "primary"))
        self.backup = ArchiveModel(self.directory / "backup")
        self.positions = dict(INITIAL_POSITIONS)
        """For each clip of the primary archive, its camera and start once `unfinished_operation` has run."""
        self.former_positions = set()
        self.unfinished_operation = None
        self.label_numbers = itertools.count()
        self.point_labels = {}
        """For each label name that is on exactly one GOP of the primary archive, that GOP."""
        self.backup_label_names = set()
        segments = self.list_segments(self.primary)
        self.primary.intact_gops = {gop for segment in segments for gop in list_gops(segment)}

    def list_segments(self, model):
        if not (model.location / "archive.sqlite").exists():
            return []
        with Archive(model.location) as archive:
            return list(archive.segments())

    def run_operation(self, operation, crash_point, model=None):
        """Call `operation(archive)`, and return whether it finished."""
        with crash_at_write(crash_point) as result, Archive((model or self.primary).location) as archive:
            operation(archive)
        return not result.crashed

    def run_move(self, operation, crash_point, new_positions):
        """Run an operation that takes clips to `new_positions`. After a crash, `rerun_operation` finishes it."""
        if new_positions and not has_overlap(self.positions | new_positions):
            self.positions |= new_positions
            self.unfinished_operation = operation
            self.rerun_operation(crash_point)

    def run_transfer(self, transfer, crash_point):
        """Call `transfer(primary, backup)`, and return whether it finished without a problem."""
        problems = []

        def operation(primary):
            with Archive(self.backup.location) as backup:
                problems.extend(transfer(primary, backup).problems)

        try:
            finished = self.run_operation(operation, crash_point)
        except InputError as error:
            assert self.unfinished_operation, error
            return False
        assert not problems or self.unfinished_operation
        return finished and not problems

    def select_clips(self, clip_index, range_kind):
        """Return a camera, a range that starts or ends at a clip, and the positions of the clips in that range."""
        camera, start = self.positions[sorted(self.positions)[clip_index % len(self.positions)]]
        first, stop = (start if range_kind == "from" else None), (start + 1 if range_kind == "to" else None)
        selected = {
            index: position
            for index, position in self.positions.items()
            if position[0] == camera
            and (first is None or position[1] >= first)
            and (stop is None or position[1] < stop)
        }
        return camera, (to_time(first), to_time(stop)), selected

    @initialize(segment_index=segment_indexes, bounds=label_bounds, has_backup=st.booleans(), has_tier=st.booleans())
    def prepare_archives(self, segment_index, bounds, has_backup, has_tier):
        """Most rules are only of interest with a label, a backup or a tier, and an example uses a subset of them."""
        self.add_label("primary", segment_index, bounds)
        if has_backup:
            self.copy(mirror=False, crash_point=None)
        if has_tier:
            self.move_to_tier("primary", "cold", first_segment_index=0, crash_point=None)

    @precondition(lambda self: self.unfinished_operation)
    @rule(crash_point=crash_points)
    def rerun_operation(self, crash_point):
        if self.run_operation(self.unfinished_operation, crash_point):
            self.unfinished_operation = None

    @precondition(lambda self: not self.unfinished_operation)
    @rule(clip_index=clip_indexes, camera=cameras, shift=shifts, keep_all=st.booleans(), crash_point=crash_points)
    def ingest(self, clip_index, camera, shift, keep_all, crash_point):
        """Ingest a new clip, or move an archived one with `replace`."""
        start = self.positions.get(clip_index, (camera, 30))[1] + shift
        if (clip_index, camera, start) in self.former_positions:
            # The ingest would follow the pointer that a correction left there.
            return

        def operation(archive):
            if not keep_all:
                self.primary.intact_gops -= self.list_reducible_gops({clip_index})
            path, options = self.clip_paths[clip_index], Options(keep_all=keep_all)
            assert not archive.ingest(path, camera=camera, start=to_time(start), options=options, replace=True).problems
            if keep_all:
                self.primary.intact_gops |= {(clip_index, second) for second in range(CLIP_SECONDS)}

        self.run_move(operation, crash_point, {clip_index: (camera, start)})

    @precondition(lambda self: not self.unfinished_operation)
    @rule(
        clip_index=clip_indexes,
        range_kind=st.sampled_from(["all", "from", "to"]),
        shift=shifts,
        crash_point=crash_points,
    )
    def retime(self, clip_index, range_kind, shift, crash_point):
        camera, time_range, selected = self.select_clips(clip_index, range_kind)
        self.former_positions |= {(index, *position) for index, position in selected.items()}
        new_positions = {index: (camera, start + shift) for index, (_, start) in selected.items()}
        self.run_move(
            lambda archive: archive.retime(camera, timedelta(seconds=shift), *time_range), crash_point, new_positions
        )

    @precondition(lambda self: not self.unfinished_operation)
    @rule(clip_index=clip_indexes, range_kind=st.sampled_from(["all", "from", "to"]), crash_point=crash_points)
    def rename_camera(self, clip_index, range_kind, crash_point):
        camera, time_range, selected = self.select_clips(clip_index, range_kind)
        self.former_positions |= {(index, *position) for index, position in selected.items()}
        new_camera = "VENT" if camera == "CAM" else "CAM"
        new_positions = {index: (new_camera, start) for index, (_, start) in selected.items()}
        self.run_move(
            lambda archive: archive.rename_camera(camera, new_camera, *time_range), crash_point, new_positions
        )

    @rule(archive_name=archive_names, segment_index=segment_indexes, bounds=label_bounds)
    def add_label(self, archive_name, segment_index, bounds):
        model = getattr(self, archive_name)
        if not (segments := self.list_segments(model)):
            return
        segment, name = segments[segment_index % len(segments)], f"label-{next(self.label_numbers)}"
        start, end = (to_time(to_seconds(segment.start) + bound) for bound in bounds)
        with Archive(model.location) as archive:
            label = archive.labels.add(segment.camera, start, end, name=name)
        # An interrupted operation may leave overlapping recordings. The label is then about the chosen one.
        is_settled = model is self.primary and not self.unfinished_operation
        labelled = [candidate for candidate in segments if is_settled or candidate.recording == segment.recording]
        model.labelled_gops[name] = {gop for candidate in labelled for gop in list_covered_gops(candidate, label)}
        if model is self.backup:
            self.backup_label_names.add(name)
        elif is_settled and bounds == (0, 1):
            (self.point_labels[name],) = model.labelled_gops[name]

    @precondition(lambda self: self.primary.labelled_gops and not self.unfinished_operation)
    @rule(label_index=st.integers(0, 5))
    def remove_label(self, label_index):
        name = sorted(self.primary.labelled_gops)[label_index % len(self.primary.labelled_gops)]
        with Archive(self.primary.location) as archive:
            archive.labels.remove_all([label.id for label in archive.labels.list() if label.name == name])
        del self.primary.labelled_gops[name]
        self.point_labels.pop(name, None)

    def list_reducible_gops(self, selected_clips):
        """Return the GOPs of these clips that have neither an event nor a label."""
        gops = {gop for gop in self.primary.intact_gops if gop[0] in selected_clips}
        return gops - EVENT_GOPS - self.primary.protected_gops

    @rule(crash_point=crash_points)
    def shrink(self, crash_point):
        self.primary.intact_gops -= self.list_reducible_gops(range(CLIP_COUNT))
        self.run_operation(Archive.shrink, crash_point)

    @rule(segment_index=segment_indexes, crash_point=crash_points)
    def delete(self, segment_index, crash_point):
        if not (segments := self.list_segments(self.primary)):
            return
        target = segments[segment_index % len(segments)]
        try:
            self.run_operation(lambda archive: archive.delete(target.camera, target.start, target.end), crash_point)
        except InputError as error:
            assert "labels, so nothing was deleted" in str(error)
            return
        in_range = (
            s for s in segments if s.camera == target.camera and target.start <= s.start and s.end <= target.end
        )
        self.primary.intact_gops -= {
            gop for segment in in_range for gop in list_gops(segment)
        } - self.primary.protected_gops

    @rule(mirror=st.booleans(), crash_point=crash_points)
    def copy(self, mirror, crash_point):
        primary, backup = self.primary, self.backup
        if mirror:
            kept_names = primary.labelled_gops.keys() | self.backup_label_names
            backup.labelled_gops = {name: gops for name, gops in backup.labelled_gops.items() if name in kept_names}
            backup.intact_gops &= primary.intact_gops | backup.protected_gops
        if self.run_transfer(lambda source, target: source.copy(target, mirror=mirror), crash_point):
            backup.intact_gops |= primary.intact_gops
            backup.labelled_gops |= primary.labelled_gops

    @precondition(lambda self: self.backup.intact_gops)
    @rule(crash_point=crash_points)
    def restore(self, crash_point):
        self.backup_label_names.clear()
        if self.run_transfer(Archive.restore, crash_point):
            self.primary.intact_gops |= self.backup.intact_gops

    def get_tier_directory(self, model, tier_name):
        return self.directory / f"{model.location.name}-tiers" / tier_name

    @rule(
        archive_name=archive_names, tier_name=tier_names, first_segment_index=segment_indexes, crash_point=crash_points
    )
    def move_to_tier(self, archive_name, tier_name, first_segment_index, crash_point):
        model = getattr(self, archive_name)
        if segments := self.list_segments(model):
            rows = [segment.row for segment in segments[first_segment_index % len(segments) :]]

            def operation(archive):
                assert not get_tiers(archive).move_segments(rows, self.get_tier_directory(model, tier_name)).problems

            self.run_operation(operation, crash_point, model)

    @rule(crash_point=crash_points)
    def collect_garbage(self, crash_point):
        self.run_operation(lambda archive: get_tiers(archive).collect_garbage(), crash_point)

    @precondition(lambda self: self.get_tier_directory(self.primary, "cold").exists())
    @rule(name=st.sampled_from(["shrink", "delete", "move"]), segment_index=segment_indexes, crash_point=crash_points)
    def run_with_offline_tier(self, name, segment_index, crash_point):
        with take_offline(self.get_tier_directory(self.primary, "cold")), suppress(TierOfflineError):
            if name == "shrink":
                self.shrink(crash_point)
            elif name == "delete":
                self.delete(segment_index, crash_point)
            else:
                self.move_to_tier("primary", "colder", segment_index, crash_point)

    @rule(
        steps=st.sets(st.sampled_from(["move", "reduce", "delete"]), min_size=1),
        is_short=st.booleans(),
        is_tier_offline=st.booleans(),
        crash_point=crash_points,
    )
    def apply_retention_policy(self, steps, is_short, is_tier_offline, crash_point):
        """Apply `steps` by age or under a quota. Every event is marked as empty, which a named label disputes."""
        tier_directory = self.get_tier_directory(self.primary, "cold")
        changes = {"move_to": tier_directory} if "move" in steps else {}
        if is_short:
            changes |= {"quota": 1, "reduce_empty": "reduce" in steps, "delete_unlabelled": "delete" in steps}
        else:
            changes |= {f"{step}_after_days": 1 for step in steps}
        with Archive(self.primary.location) as archive:
            archive.retention.set_policy(**changes)
            events = list(archive.events()) if "reduce" in steps else []
            marks = [archive.labels.add(event.camera, event.start, event.end, nothing=True) for event in events]
        if "reduce" in steps:
            dense_segments = (segment for segment in self.list_segments(self.primary) if segment.kind == "dense")
            dense_gops = {gop for segment in dense_segments for gop in list_gops(segment)}
            self.primary.intact_gops -= dense_gops - self.primary.protected_gops
        # Under a quota, a policy with a tier never deletes what it could move, even if the tier is offline.
        if "delete" in steps and not (is_short and "move" in steps):
            self.primary.intact_gops = self.primary.protected_gops
        with take_offline(tier_directory) if is_tier_offline and tier_directory.exists() else nullcontext():
            self.run_operation(lambda archive: archive.retention.apply_policy(), crash_point)
        with Archive(self.primary.location) as archive:
            archive.retention.clear_policy()
            archive.labels.remove_all([mark.id for mark in marks])

    @invariant()
    def check_footage_and_labels(self):
        for model in (self.primary, self.backup):
            if model.intact_gops or model.labelled_gops:
                with Archive(model.location) as archive:
                    self.check_archive(model, archive)

    def check_archive(self, model, archive):
        segments, labels = list(archive.segments()), list(archive.labels.list())
        intact_segments = [segment for segment in segments if segment.intact]
        assert not model.intact_gops - {gop for segment in intact_segments for gop in list_gops(segment)}
        covered_gops = defaultdict(set)
        for segment, label in itertools.product(intact_segments, labels):
            covered_gops[label.name] |= list_covered_gops(segment, label)
        for name, gops in model.labelled_gops.items():
            assert name in {label.name for label in labels}
            assert not (gops & model.intact_gops) - covered_gops[name], name
        if model is self.primary and not self.unfinished_operation:
            for segment in segments:
                position = segment.camera, to_seconds(segment.start) - round(segment.offset)
                assert position == self.positions[get_clip_index(segment)]
            for name, (clip_index, second) in self.point_labels.items():
                camera, start = self.positions[clip_index]
                actual = [(label.camera, to_seconds(label.start)) for label in labels if label.name == name]
                assert actual == [(camera, start + second)], name

    def teardown(self):
        if self.unfinished_operation:
            self.rerun_operation(None)
            self.check_footage_and_labels()
        for model in (model for model in (self.primary, self.backup) if model.intact_gops):
            with Archive(model.location) as archive:
                assert not list_failed_findings(archive)
                for segment in (segment for segment in archive.segments() if segment.intact):
                    first, stop = (
                        round(segment.offset * FRAME_RATE),
                        round((segment.offset + segment.seconds) * FRAME_RATE),
                    )
                    actual = [bytes(packet.data) for packet in read_stored_packets(archive, [segment])]
                    assert actual == read_packets(segment.source)[first:stop]
                get_tiers(archive).collect_garbage()
                assert_no_garbage(archive, self.get_tier_directory(model, ""))
        shutil.rmtree(self.directory)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stateful")
    with Archive(directory / "archive") as archive:
        for index in range(CLIP_COUNT):
            animals = [SyntheticAnimal(1, 2)] if index == 1 else []
            path = make_clip(directory / "in" / f"{index}.mp4", CLIP_SECONDS, animals, size=(160, 90), flakes=index)
            if index in INITIAL_POSITIONS:
                camera, start = INITIAL_POSITIONS[index]
                archive.ingest(path, camera=camera, start=to_time(start), options=Options(keep_all=True))
    return directory


def test_no_sequence_of_operations_loses_footage_or_labels(template_directory):
    run_settings = settings(max_examples=EXAMPLE_COUNT, stateful_step_count=20, phases=[Phase.generate])
    run_state_machine_as_test(lambda: ArchiveMachine(template_directory), settings=run_settings)
