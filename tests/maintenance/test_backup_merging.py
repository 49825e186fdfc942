"""`copy` and `restore` discard nothing that only one archive has, and keep corrections."""

import itertools
import shutil
from contextlib import ExitStack
from datetime import timedelta
from typing import Annotated

import pytest
from PIL import Image

from clips import dump_rows, list_failed_findings, make_clip
from crash_injection import crash_at_write
from seareel import Archive, CameraSettings, InputError, Options, orm
from seareel.video.synthetic_scene import SyntheticAnimal

HOUR = timedelta(hours=1)
SPARSE_TIME = "2026-01-01T00:00:01Z"
FILE_NAME = "CAM_20260101T000000Z.mp4"


class Dive(orm.Row, table="merged_dives"):
    key: Annotated[str, orm.Key()]
    pilot: str


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """Archives of one clip with a fish: `intact` with a label and a still, and two replacements that keep less."""
    directory = tmp_path_factory.mktemp("merging")
    clip = make_clip(directory / FILE_NAME, 20, [SyntheticAnimal(9, 12)], audio="aac")
    Image.new("RGB", (16, 16)).save(image := directory / "CAM_20260101T000005Z.png")
    with Archive(directory / "intact") as archive:
        archive.ingest(clip, options=Options(keep_all=True))
        archive.labels.add("CAM", "2026-01-01T00:00:10Z", name="cod")
        archive.stills.add(image)
    for name, options in (("muted", Options(drop_audio=True)), ("paper", Options(profile="paper", threshold=255))):
        with Archive(shutil.copytree(directory / "intact", directory / name)) as archive:
            remove_label(archive, "cod")
            archive.ingest(clip, replace=True, options=options)
    return directory


@pytest.fixture
def clone_archive(templates, tmp_path):
    """Return a function that clones the directory of a template or of an archive, and opens the clone."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def clone(original="intact"):
            directory = tmp_path / f"clone-{next(numbers)}"
            if isinstance(original, Archive):
                original.close()
            shutil.copytree(original.location if isinstance(original, Archive) else templates / original, directory)
            return stack.enter_context(Archive(directory))

        yield clone


@pytest.fixture
def archive(clone_archive):
    return clone_archive()


@pytest.fixture
def backup(archive, tmp_path):
    with Archive(tmp_path / "backup") as opened:
        archive.copy(opened)
        yield opened


def copy_archive(source, target, **options):
    report = source.copy(target, **options)
    assert not report.problems and not list_failed_findings(target)
    return report


def list_label_names(archive):
    return sorted(label.name for label in archive.labels.list())


def get_intact_seconds(archive):
    return sum(segment.seconds for segment in archive.segments() if segment.intact)


def read_state(archive):
    return (
        [(segment.camera, segment.start, segment.seconds, segment.intact) for segment in archive.segments()],
        sorted((label.camera, label.start, label.name) for label in archive.labels.list()),
        [(still.camera, still.time) for still in archive.stills.list()],
        [camera.name for camera in archive.cameras()],
    )


def remove_label(archive, name):
    archive.labels.remove_all([label.id for label in archive.labels.list() if label.name == name])


@pytest.fixture(autouse=True)
def expire_stills_lock(monkeypatch):
    """An interruption leaves this process as the holder of the stills' lock."""
    monkeypatch.setattr("seareel.catalog.write_lease.is_process_dead", lambda *_: True)


@pytest.mark.parametrize("mirror", [False, True])
def test_clones_do_not_delete_each_others_labels(archive, backup, clone_archive, mirror):
    clone = clone_archive(archive)
    archive.labels.add("CAM", SPARSE_TIME, name="crab")
    clone.labels.add("CAM", SPARSE_TIME, name="eel")
    for source in (archive, clone, archive, clone):
        copy_archive(source, backup, mirror=mirror)
    assert list_label_names(backup) == ["cod", "crab", "eel"]


def test_concurrent_setting_and_row_changes_are_merged_or_reported(archive, backup, clone_archive):
    archive.set_camera("CAM", CameraSettings(depth_m=1, timezone="UTC"))
    archive.orm.save_all([Dive(key="a", pilot="base"), Dive(key="b", pilot="base")])
    clone = clone_archive(archive)
    for source in (archive, clone):
        copy_archive(source, backup)
    archive.set_camera("CAM", CameraSettings(depth_m=2))
    archive.orm.update(Dive, "a", pilot="first")
    clone.set_camera("CAM", CameraSettings(timezone="Europe/Oslo"))
    clone.orm.update(Dive, "b", pilot="second")

    def read_values():
        settings = backup.cameras()[0].changes[0]
        return settings.depth_m, settings.timezone, [dive.pilot for dive in backup.orm.scan(Dive)]

    for source in (archive, clone, archive):
        copy_archive(source, backup)
    assert read_values() == (2, "Europe/Oslo", ["first", "second"])
    clone.set_camera("CAM", CameraSettings(depth_m=3))
    clone.orm.update(Dive, "a", pilot="third")
    assert len(clone.copy(backup).problems) == 2
    assert read_values() == (2, "Europe/Oslo", ["first", "second"])
    copy_archive(clone, backup, mirror=True)
    assert read_values() == (3, "Europe/Oslo", ["third", "second"])


def test_a_still_that_two_archives_corrected_differently_is_reported(archive, backup):
    for target in (archive, backup):
        image = target.stills.read(target.stills.list()[0].name)
        target.stills.add_bytes(image, "x.png", camera="LAPSE", time=SPARSE_TIME)
    archive.retime("LAPSE", HOUR)
    backup.retime("LAPSE", 2 * HOUR)
    assert "x.png" in archive.copy(backup).problems[0]
    assert [still.time.hour for still in backup.stills.list(camera="LAPSE")] == [2]


def test_reduced_footage_and_removed_rows_stay_in_the_backup_until_mirrored(archive, backup, run_seareel):
    expected = read_state(archive)
    archive.orm.save(dive := Dive(key="a", pilot="base"))
    copy_archive(archive, backup)

    def discard_data():
        remove_label(archive, "cod")
        archive.orm.delete(Dive, "a")
        return archive.shrink().bytes

    freed_bytes = discard_data()
    report = copy_archive(archive, backup)
    assert (report.kept_bytes, report.kept_labels, report.kept_rows) == (freed_bytes, 1, 1) and freed_bytes
    assert read_state(backup) == expected
    assert "Restored 1 label and 1 other row" in run_seareel("restore", backup.location).stdout
    assert read_state(archive) == expected and archive.orm.get(Dive, "a") == dive and not list_failed_findings(archive)
    discard_data()
    report = copy_archive(archive, backup, mirror=True)
    assert (report.kept_bytes, report.kept_labels, report.kept_rows) == (0, 0, 0)
    assert dump_rows(backup) == dump_rows(archive) and not list_label_names(backup) and not backup.orm.get(Dive, "a")


@pytest.mark.parametrize("template", ["muted", "paper"])
def test_replacement_with_less_footage_leaves_backup_intact(backup, clone_archive, template):
    replaced = clone_archive(template)
    assert get_intact_seconds(replaced) < 20
    assert copy_archive(replaced, backup).kept_bytes and get_intact_seconds(backup) == 20
    assert copy_archive(replaced, backup).copied == 0
    before = dump_rows(replaced)
    assert not replaced.mend(backup) and dump_rows(replaced) == before
    assert (
        not replaced.restore(backup).problems
        and get_intact_seconds(replaced) == 20
        and not list_failed_findings(replaced)
    )


def test_backup_keeps_audio_dropped_by_replacement(archive, backup, clone_archive):
    archive.shrink()
    copy_archive(archive, backup, mirror=True)
    expected = [segment.bytes for segment in backup.segments()]
    muted = clone_archive("muted")
    for _ in range(2):
        assert [segment.bytes for segment in muted.segments()] != expected
        copy_archive(muted, backup)
        muted.retime("CAM", HOUR)
    muted.restore(backup)
    assert [segment.bytes for segment in muted.segments()] == expected


def test_unmergeable_versions_are_both_kept(archive, backup, clone_archive):
    archive.delete("CAM", end="2026-01-01T00:00:08Z")
    copy_archive(archive, backup, mirror=True)
    paper = clone_archive("paper")

    def list_intact_seconds(target):
        segments = [segment for segment in target.segments() if segment.intact]
        return {t for s in segments for t in range(round(s.offset), round(s.offset + s.seconds))}

    expected = list_intact_seconds(backup)
    assert expected == set(range(8, 20))
    assert [(segment.seconds, segment.intact) for segment in paper.segments()] == [(20, False)]
    assert len(copy_archive(paper, backup).supplements) == 1 and copy_archive(paper, backup).copied == 0
    paper.retime("CAM", HOUR)
    copy_archive(paper, backup)
    assert {segment.start.hour for segment in backup.segments()} == {1} and list_intact_seconds(backup) == expected
    assert paper.restore(backup).segments and not paper.restore(backup).segments
    assert list_intact_seconds(paper) == expected and not list_failed_findings(paper)
    copy_archive(paper, backup)
    assert read_state(backup) == read_state(paper)


@pytest.mark.parametrize("discard", [Archive.shrink, lambda archive: archive.delete("CAM", labelled=True)])
def test_mirror_keeps_footage_labelled_in_backup(archive, backup, discard):
    backup.labels.add("CAM", SPARSE_TIME, name="crab")
    discard(archive)
    archive.retime("CAM", HOUR)
    assert copy_archive(archive, backup, mirror=True).kept_bytes
    intact_segments = [(segment.start.hour, segment.kind) for segment in backup.segments() if segment.intact]
    assert intact_segments == [(1, "sparse"), (1, "dense")]


def test_replacement_with_new_start_does_not_duplicate_backup_footage(archive, backup, templates):
    backup.labels.add("CAM", SPARSE_TIME, name="crab")
    archive.ingest(templates / FILE_NAME, replace=True, start="2026-01-01T05:00Z")
    copy_archive(archive, backup)
    assert get_intact_seconds(backup) == 20 and list_label_names(backup) == ["cod", "crab"]
    assert {row.start.hour for row in (*backup.segments(), *backup.labels.list())} == {5}


@pytest.mark.parametrize("recovery", ["restore", "copy back", "copy, then restore"])
def test_recovered_labels_and_stills_have_their_corrected_camera_and_time(archive, backup, clone_archive, recovery):
    control = clone_archive(archive)
    remove_label(archive, "cod")
    for target in (archive, control):
        target.retime("CAM", HOUR)
    archive.stills.remove(archive.stills.list())
    archive.shrink()
    for target in (archive, control):
        target.rename_camera("CAM", "VENT")
    if recovery == "copy, then restore":
        copy_archive(archive, backup)
        assert read_state(backup) == read_state(control)
    if recovery == "copy back":
        # A copy does not reverse a removal, but an undo does.
        assert not backup.copy(archive).problems
        assert "cod" not in [label.name for label in archive.labels.list()]
        archive.labels.undo(archive.labels.get_latest_change_id())
    for _ in range(2):
        assert not (backup.copy(archive) if recovery == "copy back" else archive.restore(backup)).problems
        assert read_state(archive) == read_state(control) and not list_failed_findings(archive)


def test_a_label_that_was_copied_before_its_footage_follows_a_correction(templates, tmp_path):
    with Archive(tmp_path / "source") as source, Archive(tmp_path / "target") as target:
        source.labels.add("CAM", SPARSE_TIME, name="crab")
        source.copy(target)
        source.ingest(templates / FILE_NAME)
        remove_label(source, "crab")
        source.retime("CAM", HOUR)
        copy_archive(source, target)
        assert [label.start.hour for label in target.labels.list()] == [1]


def test_a_label_across_a_moved_and_an_unmoved_recording_is_split_as_in_the_source(archive, backup, tmp_path):
    archive.ingest(make_clip(tmp_path / "CAM_20260101T000100Z.mp4", 1))
    archive.labels.add("CAM", SPARSE_TIME, "2026-01-01T00:02Z", name="crab")
    copy_archive(archive, backup)
    archive.retime("CAM", HOUR, start="2026-01-01T00:01Z")
    expected = list(archive.labels.list())
    for source, target in ((backup, archive), (archive, backup)):
        copy_archive(source, target)
        assert list(target.labels.list()) == expected and len(expected) == 3


@pytest.mark.parametrize("is_reversed", [False, True])
def test_old_backup_does_not_revert_correction(archive, backup, is_reversed):
    archive.labels.add("CAM", "2026-01-01T00:00:15Z", "2026-01-01T00:00:30Z", name="crab")
    archive.set_camera("CAM", CameraSettings(depth_m=1))
    copy_archive(archive, backup)
    archive.retime("CAM", timedelta(seconds=3))
    archive.rename_camera("CAM", "VENT")
    if is_reversed:
        copy_archive(archive, backup)
        archive.rename_camera("VENT", "CAM")
        archive.retime("CAM", timedelta(seconds=-3))
    archive.set_camera(archive.cameras()[0].name, CameraSettings(depth_m=2))
    expected = read_state(archive)
    for source, target in ((backup, archive), (archive, backup)):
        copy_archive(source, target)
        assert read_state(target) == expected and target.cameras()[0].changes[0].depth_m == 2


@pytest.mark.parametrize("operation", ["copy", "mirror", "restore"])
def test_interrupted_run_keeps_labelled_footage_and_rerun_is_idempotent(archive, backup, clone_archive, operation):
    backup.labels.add("CAM", "2026-01-01T00:00:04Z", name="crab")
    archive.shrink()
    archive.retime("CAM", timedelta(seconds=1))
    archive.stills.remove(archive.stills.list())

    def run_operation(target):
        return target.restore(backup) if operation == "restore" else archive.copy(target, mirror=operation == "mirror")

    initial = archive if operation == "restore" else backup
    run_operation(control := clone_archive(initial))
    control.shrink()
    assert [label.start.second for label in control.labels.list()] == [5, 11] and next(control.segments()).intact
    # A mirror makes the writes of a plain copy and a few more, so every fourth is enough.
    for write_number in itertools.count(1, 4 if operation == "mirror" else 1):
        target = clone_archive(initial)
        with crash_at_write(write_number) as result:
            run_operation(target)
        if not result.crashed:
            break
        target.shrink()
        assert operation == "restore" or any(segment.intact and not segment.offset for segment in target.segments())
        assert not run_operation(target).problems
        target.shrink()
        assert read_state(target) == read_state(control), write_number
        target.close()
    assert write_number > 5


def test_copy_during_interrupted_correction_converges(archive, backup, clone_archive):
    shift = timedelta(seconds=3)
    for write_number in itertools.count(2, 4):
        source, target = clone_archive(archive), clone_archive(backup)
        with crash_at_write(write_number):
            source.retime("CAM", shift)
        if not source._open_catalog()._store.get("archive", b"retiming/CAM", ["property"]):
            break
        assert not source.copy(target).problems
        with pytest.raises(InputError, match="has not finished"):
            source.restore(target)
        source.retime("CAM", shift)
        assert not source.copy(target).problems
        assert read_state(target) == read_state(source), write_number
    assert write_number > 10
