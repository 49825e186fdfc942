"""Behaviour of the HBase store beyond the contract in test_store.py."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec

import happybase
import pytest

from cluster_fixtures import skip_missing_dependency
from seareel.core.errors import DamageError, InputError, NoArchiveError, StoreError
from seareel.core.files.filesystems import open_filesystem
from seareel.core.files.sequencefile import read_records
from seareel.core.limits import MAX_CELL_BYTES
from seareel.orm.stores import BUILTIN_TABLES, open_store
from seareel.orm.stores.hbase_schema import DEFAULT_PLACEMENT
from tcp_relay import Relay

PROPERTY_COLUMN, VIDEO_COLUMN = "property:a", "data:video"


def get_archive_name(url):
    return url.rpartition("/")[2]


def get_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get_open_error(error_type, url, **options):
    """Assert that opening `url` raises `error_type` with a one-line message that names it, and return the message."""
    with pytest.raises(error_type) as exception_info:
        open_store(url, **options)
    assert "\n" not in str(exception_info.value)
    assert url.partition("?")[0] in str(exception_info.value)
    return str(exception_info.value)


def read_table_descriptor(table):
    """Return the table's serialised schema from HBase's directory in HDFS."""
    fs, directory = open_filesystem(f"hdfs://127.0.0.1:8020/hbase/data/default/{table}/.tabledesc")
    return fs.cat_file(max(fs.ls(directory, detail=False)))


@pytest.fixture
def relay(cluster):
    with closing(Relay(9090)) as tcp_relay:
        yield tcp_relay


@pytest.fixture
def proxied_store(relay, hbase_url):
    with open_store(f"hbase://127.0.0.1:{relay.port}/{get_archive_name(hbase_url)}?timeout=3&retry=1") as store:
        yield store


@pytest.mark.parametrize(
    "url_suffix",
    ["", "/a/b", "/a b", "x/a", "/a?transport=http", "/a?speed=9", "/a?timeout=0", "/a?placement=sequencefile"],
)
def test_malformed_url_is_rejected(url_suffix):
    get_open_error(InputError, f"hbase://127.0.0.1:1{url_suffix}")


def test_embedded_store_does_not_import_happybase(tmp_path):
    code = (
        "import sys, seareel.orm.stores as s; s.open_store(sys.argv[1], create=True); print('happybase' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path]) == b"False\n"


def test_unreachable_server_raises_store_error():
    assert "cannot connect" in get_open_error(StoreError, f"hbase://127.0.0.1:{get_free_port()}/a?wait=0")


@pytest.mark.parametrize(
    "url_suffix", ["8020/a?", "8088/a?", "9091/a?", "9090/a?transport=framed&", "9090/a?protocol=compact&"]
)
def test_wrong_port_transport_or_protocol_raises_store_error(cluster, url_suffix):
    assert "transport=" in get_open_error(StoreError, f"hbase://127.0.0.1:{url_suffix}wait=0&timeout=1")


def test_tables_are_not_created_without_create_flag_or_admin_server(new_hbase_url):
    url = new_hbase_url()
    assert "no archive" in get_open_error(NoArchiveError, url)
    assert "placement=family" in get_open_error(
        StoreError, f"{url}?placement=mob&admin-port={get_free_port()}", create=True
    )
    assert not [
        table for table in happybase.Connection("127.0.0.1").tables() if get_archive_name(url).encode() in table
    ]


def test_tables_have_two_families_and_one_version(hbase_url):
    for table in BUILTIN_TABLES:
        families = happybase.Connection("127.0.0.1").table(f"{get_archive_name(hbase_url)}_{table}").families()
        settings = {name: (family["max_versions"], family["block_cache_enabled"]) for name, family in families.items()}
        assert settings == {b"property": (1, True), b"data": (1, False)}
    assert DEFAULT_PLACEMENT == "mob"
    assert b"\x06IS_MOB\x12\x04true" in read_table_descriptor(f"{get_archive_name(hbase_url)}_segments")


def test_concurrent_creation_succeeds_and_placement_persists(new_hbase_url):
    url = new_hbase_url()

    def create_and_write(n):
        with open_store(f"{url}?placement=deferred", create=True) as store:
            store.put("segments", b"%d" % n, {PROPERTY_COLUMN: b"1"})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(create_and_write, range(3)))
    with open_store(url, create=True) as store:
        assert len(list(store.scan("segments", b"", None, [PROPERTY_COLUMN]))) == 3
        assert list(store.scan("archive", b"", None, ["property"])) == []
    assert b"hbase.hstore.compaction.min\x12\x0216" in read_table_descriptor(f"{get_archive_name(url)}_segments")
    assert "created with placement=deferred" in get_open_error(InputError, f"{url}?placement=family")


def test_framed_transport_and_compact_protocol_are_supported(cluster, hbase_url, tmp_path):
    port = get_free_port()
    command = f"hbase org.apache.hadoop.hbase.thrift.ThriftServer -b 127.0.0.1 -p {port} -f -c start".split()
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            url = f"hbase://127.0.0.1:{port}/{get_archive_name(hbase_url)}"
            with open_store(f"{url}?transport=framed&protocol=compact&wait=90") as store:
                store.put("segments", b"k", {VIDEO_COLUMN: b"v" * MAX_CELL_BYTES})
                assert store.get("segments", b"k", [VIDEO_COLUMN]) == {VIDEO_COLUMN: b"v" * MAX_CELL_BYTES}
                assert store.compare_and_set("segments", b"k", PROPERTY_COLUMN, None, b"1")
                assert list(store.scan("segments", b"", None, [PROPERTY_COLUMN], reverse=True)) == [
                    (b"k", {PROPERTY_COLUMN: b"1"})
                ]
            assert "transport=buffered" in get_open_error(StoreError, f"{url}?wait=0&timeout=1")
        finally:
            server.kill()


def test_scan_transfers_no_video_cells(relay, proxied_store):
    proxied_store.put("segments", b"k", {PROPERTY_COLUMN: b"1", VIDEO_COLUMN: b"v" * 1_000_000})
    assert list(proxied_store.scan("segments", b"", None, ["property", "data"])) == [(b"k", {PROPERTY_COLUMN: b"1"})]
    assert relay.bytes_returned < 10_000


def test_scan_resumes_after_disconnect(relay, proxied_store):
    keys = [b"%03d" % n for n in range(90)]
    for key in keys:
        proxied_store.put("segments", key, {PROPERTY_COLUMN: b"1"})
    scanned_keys = []
    for key, _ in proxied_store.scan("segments", b"", None, [PROPERTY_COLUMN]):
        scanned_keys.append(key)
        relay.close_connections()
    assert scanned_keys == keys


def test_compare_and_set_succeeds_when_reply_is_lost(relay, proxied_store):
    relay.drop_reply_to = b"checkAndPut"
    assert proxied_store.compare_and_set("recordings", b"k", PROPERTY_COLUMN, None, b"new")
    assert relay.drop_reply_to is None
    assert not proxied_store.compare_and_set("recordings", b"k", PROPERTY_COLUMN, None, b"new")


def test_unresponsive_server_times_out_and_store_reconnects(relay, proxied_store):
    relay.is_stalled = True
    with pytest.raises(StoreError, match="no answer in 3 s"):
        proxied_store.get("segments", b"k", [PROPERTY_COLUMN])
    relay.is_stalled = False
    assert proxied_store.get("segments", b"k", [PROPERTY_COLUMN]) == {}


def test_sequence_files_store_video_and_reclaim_removes_only_unreferenced_records(new_hbase_url, tmp_path):
    url = new_hbase_url()
    videos = {b"%d" % n: bytes([n]) * 100_000 for n in range(4)}
    with open_store(f"{url}?placement=sequencefile&files={tmp_path}", create=True) as store:
        for key, video in videos.items():
            store.put("segments", key, {VIDEO_COLUMN: video})
    (original_file,) = tmp_path.rglob("*.seq")
    with original_file.open("rb") as file:
        assert [record.value for record in read_records(file, "first")] == list(videos.values())

    with open_store(url) as store:
        for key in (b"0", b"1", b"3"):
            store.delete("segments", key)
        store.reclaim_space()
        assert original_file.exists(), "a recent file may still have a writer"
        os.utime(original_file, (0, 0))
        store.reclaim_space()
        (compacted_file,) = tmp_path.rglob("*.seq")
        assert compacted_file.stat().st_size < 101_000
        assert store.get("segments", b"2", [VIDEO_COLUMN]) == {VIDEO_COLUMN: videos[b"2"]}

        compacted_file.write_bytes(compacted_file.read_bytes()[:-1] + b"?")
        with pytest.raises(DamageError, match="checksum"):
            store.get("segments", b"2", [VIDEO_COLUMN])
        compacted_file.unlink()
        with pytest.raises(DamageError, match="missing"):
            store.get("segments", b"2", [VIDEO_COLUMN])


@pytest.mark.parametrize("client", ["hdfs-native", "pydoop"])
def test_sequence_file_is_readable_after_writer_crashes_during_append(new_hbase_url, hdfs_url, client, monkeypatch):
    if client == "hdfs-native":
        monkeypatch.setattr("seareel.core.files.filesystems.find_spec", lambda name: None)
    elif not find_spec("pydoop"):
        skip_missing_dependency("pydoop is not installed; run `python hadoop-conf/cluster install-pydoop`")
    crash_script = (
        "import os, sys, time, hdfs_native; file = hdfs_native.Client('hdfs://127.0.0.1:8020').append(sys.argv[1]);"
        "file.write(bytes(300_000)); time.sleep(0.5); os._exit(0)"
    )
    with open_store(f"{new_hbase_url()}?placement=sequencefile&files={hdfs_url}", create=True) as store:
        store.put("segments", b"1", {VIDEO_COLUMN: b"first"})
        fs, directory = open_filesystem(hdfs_url)
        subprocess.run([sys.executable, "-c", crash_script, *fs.find(directory)], check=True)
        assert store.get("segments", b"1", [VIDEO_COLUMN]) == {VIDEO_COLUMN: b"first"}
        store.put("segments", b"2", {VIDEO_COLUMN: b"second"})
        assert store.get("segments", b"2", [VIDEO_COLUMN]) == {VIDEO_COLUMN: b"second"}


def test_sequence_files_round_trip_on_s3(new_hbase_url, s3_url):
    with open_store(f"{new_hbase_url()}?placement=sequencefile&files={s3_url}", create=True) as store:
        cells = {VIDEO_COLUMN: b"v" * 200_000, "data:video.1": b"w"}
        store.put("segments", b"k", cells)
        store.reclaim_space()
        assert store.get("segments", b"k", ["data"]) == cells
    fs, directory = open_filesystem(s3_url)
    assert len(fs.find(directory)) == 1


@pytest.mark.slow
def test_store_reconnects_after_idle_timeout(hbase_url):
    with open_store(f"{hbase_url}?retry=0") as store:
        store.put("segments", b"k", {PROPERTY_COLUMN: b"1"})
        time.sleep(65)
        assert store.compare_and_set("segments", b"k", PROPERTY_COLUMN, b"1", b"2")


@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["thrift", "hbase"])
def test_writer_survives_daemon_restart(cluster, hbase_url, daemon):
    writing, restarted = threading.Event(), threading.Event()

    def write_rows(store):
        row_count = 0
        while not restarted.is_set():
            store.put("segments", b"%05d" % row_count, {VIDEO_COLUMN: b"%05d" % row_count * 30_000})
            assert store.compare_and_set("segments", b"%05d" % row_count, PROPERTY_COLUMN, None, b"done")
            row_count += 1
            writing.set()
            time.sleep(0.01)
        return row_count

    with open_store(hbase_url) as store, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_rows, store)
        try:
            assert writing.wait(60)
            cluster("restart", daemon)
        finally:
            restarted.set()
        keys = [b"%05d" % n for n in range(writer.result())]
        assert [key for key, _ in store.scan("segments", b"", None, [PROPERTY_COLUMN])] == keys
        assert all(store.get("segments", key, [VIDEO_COLUMN]) == {VIDEO_COLUMN: key * 30_000} for key in keys)
