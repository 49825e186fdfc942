"""The store in S3, on a real server: several clients, lost replies, garbage collection and corrupt objects."""

import pytest

from seareel.core.errors import DamageError, InputError, NoArchiveError, StoreError
from seareel.core.files.filesystems import open_filesystem
from seareel.orm.stores import open_store, s3_store
from seareel.orm.stores.s3_packs import DataPacks

COLUMN, VIDEO = "property:a", "data:video"


@pytest.fixture
def store(s3_url):
    with open_store(s3_url, create=True) as opened:
        yield opened


def list_objects(url):
    file_system, path = open_filesystem(url)
    return {name: info["size"] for name, info in file_system.find(path, detail=True).items()}


def read_videos(url):
    with open_store(url) as store:
        return {key: row[VIDEO] for key, row in store.get_all("segments", [b"a", b"b", b"c"], [VIDEO]).items()}


def test_client_that_is_behind_loses_a_swap_and_keeps_its_puts(store, s3_url):
    with open_store(s3_url) as other:
        assert store.compare_and_set("recordings", b"k", COLUMN, None, b"same")
        assert not other.compare_and_set("recordings", b"k", COLUMN, None, b"same")
        store.put("segments", b"a", {VIDEO: b"1"})
        other.put("segments", b"b", {VIDEO: b"2"})
    assert read_videos(s3_url) == {b"a": b"1", b"b": b"2"}


def test_swap_succeeds_when_its_request_is_repeated_after_a_lost_reply(store, s3_url, monkeypatch):
    file_system = open_filesystem(s3_url)[0]
    pipe_file = file_system.pipe_file
    monkeypatch.setattr(file_system, "pipe_file", lambda *args, **options: [pipe_file(*args, **options) for _ in "12"])
    assert store.compare_and_set("recordings", b"k", COLUMN, None, b"1")


def test_reclaim_frees_deleted_values_while_another_client_reads(store, s3_url):
    file_system, path = open_filesystem(s3_url)
    file_system.pipe_file(foreign_path := f"{path}/packs/notes.pack", b"mine")
    store.put_all("segments", {b"a": {VIDEO: b"1" * 100}, b"b": {VIDEO: b"2" * 900}})
    store.put("segments", b"c", {VIDEO: b"3" * 50})
    with open_store(s3_url) as reader:
        store.delete_all("segments", [b"b", b"c"])
        store.reclaim_space()
        assert reader.get("segments", b"a", [VIDEO]) == {VIDEO: b"1" * 100}
    sizes = list_objects(f"{s3_url}/packs")
    assert (sizes.pop(foreign_path), list(sizes.values())) == (4, [100])


def test_reclaim_between_upload_and_commit_loses_nothing(store, s3_url, monkeypatch):
    write_pack = DataPacks.write_pack

    def upload_then_reclaim(*arguments):
        monkeypatch.setattr(DataPacks, "write_pack", write_pack)
        references = write_pack(*arguments)
        with open_store(s3_url) as other:
            other.reclaim_space()
        assert not list_objects(f"{s3_url}/packs")
        return references

    monkeypatch.setattr(DataPacks, "write_pack", upload_then_reclaim)
    store.put("segments", b"a", {VIDEO: b"1"})
    assert read_videos(s3_url) == {b"a": b"1"}


def test_snapshot_and_log_each_replace_the_other(store, s3_url, monkeypatch):
    monkeypatch.setattr(s3_store, "_SNAPSHOT_INTERVAL_ENTRIES", 1)
    file_system = open_filesystem(s3_url)[0]
    for key in (b"a", b"b"):
        store.put("segments", key, {VIDEO: key, COLUMN: b"1"})
        store.reclaim_space()
    store.put("segments", b"c", {VIDEO: b"c"})
    (snapshot_path,) = list_objects(f"{s3_url}/snapshots")
    for path in (snapshot_path, sorted(list_objects(f"{s3_url}/log"))[1]):
        content = file_system.cat_file(path)
        file_system.pipe_file(path, content[:-9])
        assert read_videos(s3_url) == {b"a": b"a", b"b": b"b", b"c": b"c"}
        file_system.pipe_file(path, content)


@pytest.mark.parametrize("content", [None, b"other bytes"])
def test_lost_log_entry_is_reported_and_the_rest_stays_readable(store, s3_url, content):
    for key in (b"a", b"b"):
        store.put("segments", key, {VIDEO: key})
    file_system, path = open_filesystem(s3_url)[0], sorted(list_objects(f"{s3_url}/log"))[1]
    file_system.pipe_file(path, content) if content else file_system.rm_file(path)
    assert read_videos(s3_url) == {b"b": b"b"}
    with open_store(s3_url) as damaged:
        assert "log entry 2" in str(damaged.check_integrity())
        with pytest.raises(DamageError, match="log entry 2"):
            damaged.reclaim_space()
    assert len(list_objects(f"{s3_url}/packs")) == 2


@pytest.mark.parametrize("content", [None, b"", b"12XX"])
def test_missing_truncated_or_changed_pack_is_corruption(store, s3_url, content):
    store.put_all("segments", {b"a": {VIDEO: b"12"}, b"b": {VIDEO: b"34"}})
    file_system, (path,) = open_filesystem(s3_url)[0], list_objects(f"{s3_url}/packs")
    file_system.rm_file(path) if content is None else file_system.pipe_file(path, content)
    with pytest.raises(DamageError, match="missing or corrupt"):
        store.get("segments", b"b", [VIDEO])


def test_server_without_conditional_writes_is_refused(s3_url, monkeypatch):
    file_system = open_filesystem(s3_url)[0]
    pipe_file = file_system.pipe_file
    monkeypatch.setattr(file_system, "pipe_file", lambda path, data, **_: pipe_file(path, data))
    with pytest.raises(StoreError, match="ignores If-None-Match"):
        open_store(s3_url, create=True)
    assert not list_objects(s3_url)


def test_invalid_location_is_named_without_its_credentials(s3_url):
    with pytest.raises(NoArchiveError, match="no archive here"):
        open_store(s3_url)
    with pytest.raises(StoreError, match=r"s3://no-such-bucket/x: .*bucket does not exist"):
        open_store("s3://no-such-bucket/x", create=True)
    with pytest.raises(InputError, match="BUCKET/PREFIX") as raised:
        open_store("s3://key:se/cret@bucket/x")
    assert "cret" not in str(raised.value)
