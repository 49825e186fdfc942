"""Storing, retrieving, removing, copying and repairing stills."""

import io
import shutil
import socket
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from copy import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from crash_injection import kill_at_each_write
from seareel import Archive, orm
from seareel.catalog import write_lease
from seareel.catalog.stills import image_files, loader, packs, writer
from seareel.catalog.stills.names import get_pack_path, parse_still_name
from seareel.catalog.stills.rows import Still
from seareel.core import timestamps
from seareel.core.errors import DamageError, InputError, SourceError
from seareel.core.files.filesystems import open_filesystem
from seareel.core.files.sequencefile import read_records
from seareel.core.settings import CameraSettings
from seareel.maintenance.stills import copy_stills, repair_stills, verify_stills


def make_image(seed, format="JPEG", size=(48, 32), **tags):
    exif = Image.Exif()
    for name, value in tags.items():
        (exif if name in ("Model", "Orientation") else exif.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = value
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format, **({"exif": exif} if tags else {}))
    return buffer.getvalue()


def write_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return directory


def write_image_series(directory, numbers):
    return write_files(
        directory, {f"CAM_20260{1 + n % 2}01T00{n // 60:02}{n % 60:02}Z.jpg": make_image(n) for n in numbers}
    )


def list_pack_keys(archive):
    """Return the record keys of each pack, by path."""
    file_system, root = open_filesystem(archive.stills.folder())
    keys_by_path = {}
    for path in (path for path in file_system.find(root) if path.endswith(".seq")):
        with file_system.open(path) as file:
            keys_by_path[path] = [record.key for record in read_records(file, path)]
    return keys_by_path


def assert_stills_match_sources(archive, count):
    stills = archive.stills.list()
    assert len(stills) == count
    assert all(archive.stills.read(still.name) == Path(still.source).read_bytes() for still in stills)


def get_pack_file(archive, name):
    return Path(archive.stills.folder(), get_pack_path(parse_still_name(name).pack))


def corrupt_still(archive, name):
    content = bytearray((path := get_pack_file(archive, name)).read_bytes())
    content[parse_still_name(name).offset + 200] ^= 1
    path.write_bytes(content)


@pytest.fixture(params=["embedded", "hbase", "s3"])
def any_archive(request, tmp_path):
    with Archive(request.getfixturevalue("hbase_url") if request.param == "hbase" else tmp_path / "a") as opened:
        if request.param != "embedded":
            opened.stills.set_folder(request.getfixturevalue("hdfs_url" if request.param == "hbase" else "s3_url"))
        yield opened


def test_stills_are_packed_by_month_and_read_bit_exact(any_archive, tmp_path):
    stills, directory = any_archive.stills, write_image_series(tmp_path / "in", range(6))
    write_files(directory, {"it's *.png": make_image(7, "PNG"), "notes.txt": b"dive 7"})
    report = stills.add(directory)
    assert (report.added, report.problems, len(report.ignored)) == (7, [], 1)
    assert [still.name.split("-")[0] for still in stills.list()] == ["202601"] * 3 + ["202602"] * 3 + ["undated"]
    assert_stills_match_sources(any_archive, 7)
    report = stills.add(write_image_series(directory, range(8, 10)))
    assert (report.added, report.known) == (2, 7)
    assert_stills_match_sources(any_archive, 9)
    record_counts = sorted(map(len, list_pack_keys(any_archive).values()))
    assert record_counts == ([1, 1, 1, 3, 3] if stills.folder().startswith("s3") else [1, 4, 4])

    third = stills.get("CAM_20260201T000003Z.jpg")
    assert third == stills.get(time="2026-02-01T00:00:03", camera="CAM") == stills.get(third.name)
    assert stills.list(undated=True) == [stills.get("it's *.png")]
    assert len(stills.list("CAM", "2026-01-01T00:00:02", "2026-02-01")) == 3
    for invalid_name in ("*.jpg", third.name[:-4] + "0000", "202601-0000000000-96-" + "0" * 24, "../../etc"):
        for lookup in (stills.get, stills.read):
            with pytest.raises(InputError, match="no such still"):
                lookup(invalid_name)


def test_hadoop_reads_appended_pack(cluster, new_hbase_url, tmp_path):
    # The shared archive's directory may contain other tests' packs.
    with Archive(new_hbase_url()) as archive:
        for n in range(3):
            archive.stills.add_bytes(make_image(n, "BMP", (200, 150)), f"{n}.bmp")
        system, root = open_filesystem(directory := archive.stills.folder())
        try:
            assert directory.startswith("hdfs://127.0.0.1:8020/user/")
            (path,) = list_pack_keys(archive)
            lines = cluster("run", "hadoop", "fs", "-text", path).stdout.splitlines()
        finally:
            system.rm(root.rpartition("/")[0], recursive=True)
    assert lines == [f"{n}.bmp\t{make_image(n, 'BMP', (200, 150)).hex(' ')}" for n in range(3)]


def test_still_is_readable_while_crashed_writer_holds_hdfs_lease(archive, hdfs_url, monkeypatch):
    archive.stills.set_folder(hdfs_url)
    first = archive.stills.add_bytes(make_image(1), "1.jpg")
    (path,) = list_pack_keys(archive)
    crash_script = (
        f"import hdfs_native, os; f = hdfs_native.Client('hdfs://127.0.0.1:8020').append({path!r}); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash_script], check=True)
    monkeypatch.setattr(packs, "_APPEND_POLLS", 2)
    second = archive.stills.add_bytes(make_image(2), "2.jpg")
    assert [archive.stills.read(entry.name) for entry in (first, second)] == [make_image(1), make_image(2)]


def test_duplicate_image_is_stored_once_and_found_by_each_name_and_time(archive, tmp_path):
    identical_files = {f"CAM_20260101T00000{n}Z.jpg": make_image(0) for n in range(3)}
    assert archive.stills.add(write_files(tmp_path / "in", identical_files)).added == 3
    name = archive.stills.get(time="2026-01-01T00:00:02").name
    archive.orm.update(Still, parse_still_name(name).digest, recognised=("model",))
    assert archive.stills.add(shutil.copytree(tmp_path / "in", tmp_path / "moved")).known == 3
    for hour in (1, 2, 2):
        archive.stills.add_bytes(make_image(0), "latest.jpg", time=f"2026-03-01T0{hour}:00Z")
    assert [still.name for still in archive.stills.list()] == [name] * 5
    assert [archive.stills.get(original).original for original in identical_files] == [*identical_files]
    assert [len(keys) for keys in list_pack_keys(archive).values()] == [1]
    assert archive.orm.get(Still, parse_still_name(name).digest).recognised == ("model",)
    archive.stills.add_bytes(make_image(1), "latest.jpg")
    with pytest.raises(InputError, match="several images match"):
        archive.stills.get("latest.jpg")


CAPTURE_TIME_TAGS = {"DateTimeOriginal": "2026:07:01 14:00:00"}


@pytest.mark.parametrize(
    ("name", "tags", "options", "camera", "time"),
    [
        ("a.jpg", {}, {}, None, None),
        ("a.jpg", CAPTURE_TIME_TAGS, {}, None, None),
        ("a.jpg", CAPTURE_TIME_TAGS, {"timezone": "Europe/Oslo"}, None, "2026-07-01T12:00Z"),
        ("a.jpg", CAPTURE_TIME_TAGS, {"camera": "OSLO"}, "OSLO", "2026-07-01T12:00Z"),
        (
            "a.jpg",
            CAPTURE_TIME_TAGS | {"OffsetTimeOriginal": "-03:00", "SubsecTimeOriginal": "25"},
            {},
            None,
            "2026-07-01T17:00:00.25",
        ),
        ("a.jpg", {"DateTimeOriginal": "0000:00:00 00:00:00", "Model": "Z8"}, {"timezone": "UTC"}, None, None),
        (
            "a.jpg",
            {"Model": "Z8", "BodySerialNumber": "301"},
            {"time": "2026-05-05T05:05Z"},
            "Z8 301",
            "2026-05-05T05:05",
        ),
        ("B_20260101T000000Z.jpg", CAPTURE_TIME_TAGS | {"OffsetTimeOriginal": "+00:00"}, {}, "B", "2026-01-01T00:00Z"),
        ("20231016-173101-IPC608_8B64_165.jpg", {}, {}, "IPC608_8B64_165", None),
        ("OSLO_20261025T023000.jpg", {}, {}, "OSLO", None),
    ],
)
def test_capture_time_is_set_only_from_reliable_sources(archive, name, tags, options, camera, time):
    archive.set_camera("OSLO", CameraSettings(timezone="Europe/Oslo"))
    still = archive.stills.add_bytes(make_image(0, **tags), name, **options)
    assert (still.camera, still.time_us) == (camera, time and timestamps.parse_time_us(time))


def test_readding_with_timezone_sets_or_corrects_capture_time(archive, tmp_path):
    directory = write_files(tmp_path / "in", {"CAM_20260101T120000.jpg": make_image(0)})
    assert archive.stills.add(directory).unzoned == 1
    for zone, updated, hour in (("+02:00", 1, 10), (None, 0, 10), ("UTC", 1, 12)):
        assert archive.stills.add(directory, timezone=zone).updated == updated
        assert [still.time.hour for still in archive.stills.list()] == [hour]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_size_and_thumbnail_apply_exif_orientation(archive, format):
    still = archive.stills.add_bytes(make_image(0, format, (64, 32), Orientation=6), "turned")
    assert (still.width, still.height, still.media_type) == (32, 64, f"image/{format.lower()}")
    assert Image.open(io.BytesIO(archive.stills.thumbnail(still.name, 16))).size == (8, 16)


def test_similarity_search_ranks_identical_still_first(archive):
    red, blue = (io.BytesIO() for _ in range(2))
    Image.new("RGB", (2000, 1500), "red").save(red, "JPEG")
    Image.new("RGB", (20, 15), "blue").save(blue, "PNG")
    for name, data in (("red", red), ("blue", blue)):
        archive.stills.add_bytes(data.getvalue(), name)
    ranking = orm.Nearest("likeness", image_files.compute_appearance_vector(blue.getvalue())[""][0])
    assert [hit.row.source for hit in archive.orm.find(Still, rank=ranking)] == ["blue", "red"]


def make_png_with_declared_size(width, height):
    """Return a small PNG whose header declares `width` by `height` pixels."""
    data = make_image(0, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_invalid_images_are_reported_and_others_are_added(archive, run_seareel, tmp_path):
    invalid_files = {
        "cut.jpg": (make_image(1, size=(640, 480))[:-2000], "it is corrupt"),
        "cut.png": (make_image(1, "PNG")[:-100], "it is corrupt"),
        "empty.jpg": (b"", "it is corrupt"),
        "huge.png": (make_png_with_declared_size(13_000, 13_000), "it has more than"),
        "huger.png": (make_png_with_declared_size(100_000, 100_000), "it has more than"),
        "long.jpg": (make_image(1), "it has 50,000,000,000 bytes"),
    }
    directory = write_files(
        write_image_series(tmp_path / "in", range(2)), {name: data for name, (data, _) in invalid_files.items()}
    )
    with (directory / "long.jpg").open("r+b") as sparse:
        sparse.truncate(50_000_000_000)
    result = run_seareel("stills", "add", directory, tmp_path / "absent.jpg", "--json", status=1)
    (directory / "long.jpg").unlink()
    assert len(result.json) == 2
    assert result.stderr.count("\n") == len(invalid_files) + 1
    assert all(f"{name}: {message}" in result.stderr for name, (_, message) in invalid_files.items())
    assert_stills_match_sources(archive, 2)
    with pytest.raises(SourceError, match=r"cut\.jpg: it is corrupt"):
        archive.stills.add_bytes(invalid_files["cut.jpg"][0], "cut.jpg")


@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP"]), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255))))
def test_fuzzed_image_is_decoded_or_rejected(format, changes):
    data = bytearray(make_image(0, format, Orientation=6, **CAPTURE_TIME_TAGS))
    for offset, value in changes[:4]:
        data[offset] = value
    try:
        header = image_files.read_image_header(bytes(data))
        assume(header.width * header.height < 1_000_000)
        assert image_files.compute_appearance_vector(bytes(data))[""].shape == (1, 128)
    except SourceError as error:
        assert "\n" not in str(error)


def test_process_pool_writes_same_rows_as_thread_pool(archive, tmp_path, monkeypatch):
    directory = write_files(write_image_series(tmp_path / "in", range(5)), {"cut.jpg": make_image(9)[:-300]})
    by_threads = archive.stills.add(directory)
    monkeypatch.setattr(loader, "_MIN_FILES_FOR_PROCESSES", 1)
    with Archive(tmp_path / "other") as other:
        assert other.stills.add(directory) == by_threads
        first, second = ([replace(row, name="") for row in target.orm.scan(Still)] for target in (archive, other))
    assert (len(first), len(by_threads.problems)) == (5, 1)
    assert first == second


def test_stills_are_added_from_url(archive, s3_url):
    system, root = open_filesystem(s3_url)
    system.pipe(f"{root}/dive/a.jpg", make_image(0))
    assert archive.stills.add(s3_url).added == 1
    still = archive.stills.get("a.jpg")
    assert (still.source, archive.stills.read(still.name)) == (f"{s3_url}/dive/a.jpg", make_image(0))


CRASH_PATCHES = {
    "in an append": "packs.PackStore._write_file = "
    "lambda _, path, mode, data: (open(path, mode, 0).write(data[:99]), die())",
    "before the rows": "orm.Database.save_all = die",
    "after the rows": "save = orm.Database.save_all; orm.Database.save_all = lambda *args: (save(*args), die())",
}


@pytest.mark.parametrize("crash_point", CRASH_PATCHES)
def test_rerun_after_crash_adds_remaining_stills(archive, tmp_path, crash_point):
    archive.stills.add(write_image_series(tmp_path / "in", range(2)))
    script = (
        "import os, sys; from seareel import Archive, orm; from seareel.catalog.stills import packs\n"
        f"die = lambda *_: os._exit(9)\n{CRASH_PATCHES[crash_point]}\nArchive(sys.argv[1]).stills.add(sys.argv[2])"
    )
    directory = write_image_series(tmp_path / "in", range(2, 8))
    assert subprocess.run([sys.executable, "-c", script, archive.location, directory]).returncode == 9
    assert_stills_match_sources(archive, 8 if crash_point == "after the rows" else 2)
    archive.stills.add(directory)
    assert_stills_match_sources(archive, 8)


def test_concurrent_processes_store_each_image_once(archive, tmp_path):
    script = (
        "import sys; from seareel import Archive; from seareel.catalog.stills import writer; writer._BATCH_STILLS = 5\n"
        "print(flush=True); input(); print(Archive(sys.argv[1]).stills.add(sys.argv[2]).added)"
    )
    command = [sys.executable, "-c", script, archive.location, write_image_series(tmp_path / "in", range(100))]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(lambda process: int(process.communicate(b"\n")[0]), processes)) == 100
    assert_stills_match_sources(archive, 100)
    assert sorted(map(len, list_pack_keys(archive).values())) == [50, 50]


def test_stalled_writer_loses_lease_and_its_packs_are_not_reused(archive, monkeypatch):
    first = archive.stills.add_bytes(make_image(1), "1.jpg")
    monkeypatch.setattr(write_lease, "_LEASE_TIMEOUT_SECONDS", 0.1)
    with write_lease.acquire_write_lease(archive._open_catalog()._store):
        second = archive.stills.add_bytes(make_image(2), "2.jpg")
    assert parse_still_name(first.name).pack != parse_still_name(second.name).pack
    assert (
        parse_still_name(archive.stills.add_bytes(make_image(3), "3.jpg").name).pack
        == parse_still_name(second.name).pack
    )


def test_full_pack_is_not_appended_to(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "MAX_PACK_BYTES", 3 * len(make_image(0)))
    monkeypatch.setattr(writer, "_BATCH_STILLS", 4)
    archive.stills.add(write_image_series(tmp_path / "in", range(0, 16, 2)))
    assert [len(keys) for keys in list_pack_keys(archive).values()] == [4, 4]


def test_remove_compacts_packs_and_keeps_other_names_valid(any_archive, tmp_path):
    any_archive.stills.add(write_image_series(tmp_path / "in", range(6)))
    removed, *others = any_archive.stills.list()
    assert any_archive.stills.remove([removed]) == removed.size
    assert sorted(key for keys in list_pack_keys(any_archive).values() for key in keys) == [
        still.original for still in others
    ]
    assert all(any_archive.stills.read(still.name) == Path(still.source).read_bytes() for still in others)
    with pytest.raises(InputError, match="no such still"):
        any_archive.stills.read(removed.name)
    assert any_archive.stills.add(tmp_path / "in").added == 1
    assert_stills_match_sources(any_archive, 6)


def test_image_is_retained_while_any_capture_references_it(archive, run_seareel, tmp_path):
    archive.stills.add(write_files(tmp_path / "in", {f"CAM_2026010{n}T000000Z.jpg": make_image(0) for n in (1, 2, 3)}))
    assert "nothing was deleted" in run_seareel("stills", "remove", "--camera", "CAM", status=1).stderr
    assert "either names" in run_seareel("stills", "remove", "--yes", status=2).stderr
    assert "Removed 1 still and freed 0 B" in run_seareel("stills", "remove", "--to", "2026-01-02", "--yes").stdout
    assert_stills_match_sources(archive, 2)
    assert "Removed 2 stills" in run_seareel("stills", "remove", archive.stills.list()[0].name, "--yes").stdout
    assert not archive.stills.list() and not list_pack_keys(archive)


def test_remove_is_lossless_and_resumable_after_kill_at_any_write(archive, tmp_path):
    archive.stills.add(write_image_series(tmp_path / "in", (0, 2, 4)))
    name = archive.stills.list()[1].original
    archive.close()

    def prepare_archive(archive_copy):
        shutil.copytree(archive.location, archive_copy.location)

    for killed in kill_at_each_write(tmp_path, prepare_archive, "stills", "remove", "--original", name, "--yes"):
        killed.stills.remove(killed.stills.list(original=name))
        assert_stills_match_sources(killed, 2)
        assert name not in {key for keys in list_pack_keys(killed).values() for key in keys}


def test_stills_only_camera_can_be_retimed_and_renamed(archive, tmp_path):
    archive.stills.add(write_image_series(tmp_path / "in", (0, 1)))
    assert archive.retime("CAM", timedelta(hours=5), end="2026-02-01").stills == 1
    assert archive.rename_camera("CAM", "LAPSE").stills == archive.stills.add(tmp_path / "in").known == 2
    assert [(still.camera, still.time.hour) for still in archive.stills.list()] == [("LAPSE", 5), ("LAPSE", 0)]


def test_removed_still_is_restored_from_backup(archive, tmp_path):
    archive.stills.add(write_image_series(tmp_path / "in", range(4)))
    with Archive(tmp_path / "spare") as backup:
        assert archive.copy(backup, camera="CAM").stills == 4
        archive.stills.remove(archive.stills.list(end="2026-02-01"))
        assert not archive.copy(backup).stills
        assert archive.restore(backup, "CAM").stills == 2
    assert_stills_match_sources(archive, 4)


def test_copy_preserves_names_and_is_incremental(archive, any_archive, tmp_path):
    archive.stills.add(write_image_series(tmp_path / "in", range(4)))
    assert copy_stills(archive._open_catalog(), any_archive._open_catalog(create=True)).copied == 4
    assert (unchanged_report := copy_stills(archive._open_catalog(), any_archive._open_catalog())).unchanged == 4
    assert (unchanged_report.copied, unchanged_report.bytes) == (0, 0)
    archive.stills.add(write_files(write_image_series(tmp_path / "in", [4]), {"twin.jpg": make_image(0)}))
    archive.orm.update(Still, archive.stills.list()[0].key, recognised=("model",))
    incremental_report = copy_stills(archive._open_catalog(), any_archive._open_catalog())
    assert (incremental_report.copied, incremental_report.problems) == (3, [])
    assert len(make_image(4)) < incremental_report.bytes < 2 * len(make_image(4))
    assert list(any_archive.orm.scan(Still)) == list(archive.orm.scan(Still))
    assert_stills_match_sources(any_archive, 6)


def test_diverged_archives_are_copied_without_loss(archive, tmp_path):
    archive.stills.add(write_image_series(tmp_path / "in", [0]))
    archive.close()
    with Archive(shutil.copytree(archive.location, tmp_path / "spare")) as backup:
        backup_still = backup.stills.add_bytes(make_image(2), "2", time="2026-01-05T00:00Z")
        primary_still = archive.stills.add_bytes(make_image(4), "4", time="2026-01-05T00:00Z")
        assert replace(parse_still_name(primary_still.name), digest="") == replace(
            parse_still_name(backup_still.name), digest=""
        )
        assert copy_stills(archive._open_catalog(), backup._open_catalog()).copied == 1
        assert [backup.stills.read(still.name) for still in (backup_still, primary_still)] == [
            make_image(2),
            make_image(4),
        ]


def test_corruption_is_detected_and_repaired(archive, tmp_path):
    archive.stills.add(write_image_series(tmp_path / "in", range(4)))
    first, valid_name, *february = (still.name for still in archive.stills.list())
    with Archive(tmp_path / "spare") as backup, Archive(tmp_path / "late") as late_backup:
        copy_stills(archive._open_catalog(), backup._open_catalog(create=True))
        corrupt_still(archive, first)
        get_pack_file(archive, february[0]).unlink()
        with pytest.raises(DamageError, match="fail their checksum"):
            archive.stills.read(first)
        assert {finding.subject for finding in verify_stills(archive._open_catalog()) if not finding.ok} == {
            first,
            *february,
        }
        assert len(copy_stills(archive._open_catalog(), late_backup._open_catalog(create=True)).problems) == 3
        assert [still.name for still in late_backup.stills.list()] == [valid_name]
        assert len(list(repair_stills(archive._open_catalog(), backup._open_catalog()))) == 3
    assert [(finding.ok, finding.message) for finding in verify_stills(archive._open_catalog())] == [
        (True, "4 passed verification")
    ]
    assert archive.stills.read(first) == make_image(0)
    assert [still.name for still in archive.stills.list()[2:]] == february


def test_readding_source_repairs_corrupt_still(archive, tmp_path):
    directory = write_files(write_image_series(tmp_path / "in", range(3)), {"twin.jpg": make_image(0)})
    archive.stills.add(directory)
    corrupt_still(archive, original_name := archive.stills.get("twin.jpg").name)
    (directory / "twin.jpg").rename(tmp_path / "twin.jpg")
    report = archive.stills.add(directory)
    assert (report.added, report.known, report.mended) == (0, 2, 1)
    assert [finding.ok for finding in verify_stills(archive._open_catalog())] == [True]
    assert archive.stills.read(original_name) == make_image(0)


def test_set_folder_requires_packs_to_be_moved_first(archive, tmp_path):
    name = archive.stills.add_bytes(make_image(0), "a.jpg").name
    archive.stills.read(name)
    with pytest.raises(InputError, match="first move"):
        archive.stills.set_folder(tmp_path / "disk")
    shutil.move(archive.stills.folder(), tmp_path / "disk")
    archive.stills.set_folder(tmp_path / "disk")
    assert archive.stills.read(name) == make_image(0)


def test_stills_commands_add_list_and_get(run_seareel, tmp_path):
    directory = write_files(write_image_series(tmp_path / "in", [0]), {"B_20260101T000000.jpg": make_image(1)})
    assert "add them again with --timezone" in run_seareel("stills", "add", directory).stdout
    dated, undated = run_seareel("stills", "list", "--json").json
    assert (dated["source"], undated["time"]) == (f"{directory}/CAM_20260101T000000Z.jpg", None)
    run_seareel("stills", "get", undated["name"], "-o", "out.jpg")
    run_seareel("stills", "get", "--at", dated["time"], "-o", ".")
    assert [(tmp_path / name).read_bytes() for name in (dated["original"], "out.jpg")] == [make_image(0), make_image(1)]
    assert "no such still" in run_seareel("stills", "get", "other.jpg", "-o", "out.jpg", status=1).stderr
    assert (tmp_path / "out.jpg").read_bytes() == make_image(1)


@pytest.fixture
def redis_client(redis_url, monkeypatch):
    import redis

    monkeypatch.setenv("SEAREEL_REDIS", redis_url)
    with redis.Redis.from_url(redis_url) as client:
        yield client


def test_cache_is_used_until_stills_change(archive, redis_client, monkeypatch):
    first = archive.stills.add_bytes(make_image(1), "a.jpg").name
    archive.orm.refresh(Still)
    first_still = archive.stills.get("a.jpg")
    with monkeypatch.context() as patch:
        patch.delattr(orm.Database, "find")
        assert archive.stills.get("a.jpg") == first_still
    monkeypatch.delenv("SEAREEL_REDIS")
    with Archive(archive.location) as without_cache:
        second = without_cache.stills.add_bytes(make_image(2), "a.jpg").name
    assert {still.name for still in archive.stills.list(original="a.jpg")} == {first, second}
    archive.orm.delete(Still, first_still.key)
    assert archive.stills.get("a.jpg").name == second


def test_shared_stale_or_corrupt_cache_gives_correct_results(redis_client, tmp_path):
    def list_originals(directory, seed=None):
        with Archive(tmp_path / directory) as archive:
            if seed:
                archive.stills.add_bytes(make_image(seed), f"{seed}.jpg", camera="CAM")
            archive.orm.refresh(Still)
            return sorted(still.original for still in archive.stills.list("CAM"))

    assert (list_originals("one", 1), list_originals("two", 2)) == (["1.jpg"], ["2.jpg"])
    shutil.copytree(tmp_path / "one", tmp_path / "backup")
    assert list_originals("one", 3) == ["1.jpg", "3.jpg"]
    shutil.rmtree(tmp_path / "one")
    shutil.copytree(tmp_path / "backup", tmp_path / "one")
    assert (list_originals("one"), list_originals("one", 4)) == (["1.jpg"], ["1.jpg", "4.jpg"])
    before = set(redis_client.keys("seareel:stills:*"))
    assert list_originals("three", 5) == ["5.jpg"]
    key, *_ = (key for key in set(redis_client.keys("seareel:stills:*")) - before if b"5.jpg" in redis_client.get(key))
    redis_client.set(key, redis_client.get(key).replace(b"5.jpg", b"9.jpg"), ex=60)
    assert list_originals("three") == ["5.jpg"]


@pytest.mark.parametrize("state", ["down", "silent"])
def test_unreachable_cache_falls_back_to_store(archive, monkeypatch, state):
    pytest.importorskip("redis")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if state == "silent":
            server.listen()
        monkeypatch.setenv("SEAREEL_REDIS", f"redis://127.0.0.1:{server.getsockname()[1]}")
        name = archive.stills.add_bytes(make_image(1), "a.jpg").name
        assert [archive.stills.get("a.jpg").name for _ in range(3)] == [name] * 3
