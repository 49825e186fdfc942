"""Contract tests for every store backend."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster_fixtures import delete_all_rows
from seareel.core.limits import MAX_CELL_BYTES
from seareel.orm.stores import open_store
from seareel.orm.stores.base import CellSwap

COLUMN_A, COLUMN_B = "property:a", "property:b"


@pytest.fixture(scope="module")
def sequencefile_url(new_hbase_url, hdfs_root):
    url = new_hbase_url()
    open_store(f"{url}?placement=sequencefile&files={hdfs_root}", create=True).close()
    return url


@pytest.fixture(params=["embedded", "hbase", "hbase with sequence files", "s3"])
def store(request, tmp_path):
    if request.param == "embedded":
        location = str(tmp_path / "archive")
    elif request.param in ("hbase", "s3"):
        location = request.getfixturevalue(f"{request.param}_url")
    else:
        delete_all_rows(location := request.getfixturevalue("sequencefile_url"))
    with open_store(location, create=True) as store:
        yield store


def test_get_returns_the_named_cells_or_family(store):
    store.put("segments", b"k", {COLUMN_A: b"1", COLUMN_B: b"", "data:video": b"\0\xff"})
    assert store.get("segments", b"k", [COLUMN_A, "property:absent"]) == {COLUMN_A: b"1"}
    assert store.get("segments", b"k", ["property"]) == {COLUMN_A: b"1", COLUMN_B: b""}
    assert store.get("segments", b"k", ["data:video"]) == {"data:video": b"\0\xff"}
    assert store.get("cameras", b"k", ["property"]) == {}


def test_maximum_cell_is_accepted_and_oversized_put_writes_nothing(store):
    store.put("segments", b"k", {"data:video": b"x" * MAX_CELL_BYTES})
    assert len(store.get("segments", b"k", ["data"])["data:video"]) == MAX_CELL_BYTES
    with pytest.raises(ValueError, match="at most"):
        store.put("segments", b"big", {COLUMN_A: b"1", "data:video": b"x" * (MAX_CELL_BYTES + 1)})
    assert store.get("segments", b"big", ["property"]) == {}


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_half_open_and_in_byte_order(store, reverse):
    keys = sorted([bytes([n]) for n in range(0, 256, 3)] + [b"\x09\0", b"\x09\xff", b"\xf0\0"])
    for key in keys:
        store.put("segments", key, {COLUMN_A: key, COLUMN_B: b"x", "data:video": b"v"})
    store.put("segments", b"\x10", {COLUMN_B: b"lacks a"})
    expected = [(key, {COLUMN_A: key}) for key in keys if b"\x09" <= key < b"\xf0"]
    assert list(store.scan("segments", b"\x09", b"\xf0", [COLUMN_A], reverse=reverse)) == sorted(
        expected, reverse=reverse
    )
    assert [key for key, _ in store.scan("segments", b"", None, [COLUMN_A], reverse=reverse)] == sorted(
        keys, reverse=reverse
    )


def test_rows_can_be_deleted_during_a_scan(store):
    for n in range(50):
        store.put("segments", b"%03d" % n, {COLUMN_A: b"1", "data:video": b"v"})
    for key, _ in store.scan("segments", b"", None, ["property"]):
        store.delete("segments", key)
    assert list(store.scan("segments", b"", None, ["property"])) == []
    assert store.get("segments", b"007", ["data"]) == {}


def test_delete_removes_single_cells_and_later_put_is_visible(store):
    store.put("segments", b"k", {COLUMN_A: b"1", "data:video": b"v", "data:reduced": b"r"})
    store.delete("segments", b"k", ["data:video", "data:absent"])
    assert store.get("segments", b"k", ["property", "data"]) == {COLUMN_A: b"1", "data:reduced": b"r"}
    for n in range(20):
        store.delete("segments", b"k")
        store.put("segments", b"k", {COLUMN_A: b"%d" % n})
        assert store.get("segments", b"k", [COLUMN_A]) == {COLUMN_A: b"%d" % n}


def test_compare_and_set_succeeds_for_exactly_one_writer(store):
    with ThreadPoolExecutor(8) as pool:
        successes = list(
            pool.map(lambda n: store.compare_and_set("recordings", b"k", COLUMN_A, None, b"%d" % n), range(8))
        )
    assert successes.count(True) == 1
    assert not store.compare_and_set("recordings", b"k", COLUMN_A, b"stale", b"new")
    assert store.compare_and_set("recordings", b"k", COLUMN_A, b"%d" % successes.index(True), b"new")
    assert store.get("recordings", b"k", [COLUMN_A]) == {COLUMN_A: b"new"}


def test_compare_and_set_loses_no_concurrent_increment(store):
    def increment_cell(_):
        while True:
            current = store.get("recordings", b"k", [COLUMN_A]).get(COLUMN_A)
            if store.compare_and_set("recordings", b"k", COLUMN_A, current, b"%d" % (int(current or 0) + 1)):
                return

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_cell, range(20)))
    assert store.get("recordings", b"k", [COLUMN_A]) == {COLUMN_A: b"20"}


def test_compare_and_set_distinguishes_empty_from_absent_cell(store):
    assert not store.compare_and_set("recordings", b"k", COLUMN_A, b"", b"1")
    assert store.compare_and_set("recordings", b"k", COLUMN_A, None, b"")
    assert not store.compare_and_set("recordings", b"k", COLUMN_A, None, b"1")
    assert store.compare_and_set("recordings", b"k", COLUMN_A, b"", b"1")


def test_batch_of_swaps_reports_each_result(store):
    store.put("recordings", b"old", {COLUMN_A: b"1"})
    swaps = [(b"new", None, b"a"), (b"old", b"stale", b"b"), (b"new", None, b"a"), (b"old", b"1", b"c")]
    results = store.compare_and_set_all("recordings", [CellSwap(key, COLUMN_A, *values) for key, *values in swaps])
    assert results == [True, False, False, True]
    assert dict(store.scan("recordings", b"", None, [COLUMN_A])) == {b"new": {COLUMN_A: b"a"}, b"old": {COLUMN_A: b"c"}}


def test_empty_column_list_selects_nothing_and_family_includes_all_cells(store):
    store.put("segments", b"k", {COLUMN_A: b"1", COLUMN_B: b"2", "data:video": b"v"})
    store.put("segments", b"k", {})
    store.delete("segments", b"k", [])
    assert store.get("segments", b"k", []) == {}
    assert list(store.scan("segments", b"", None, [])) == []
    assert store.get("segments", b"k", ["property", COLUMN_A]) == {COLUMN_A: b"1", COLUMN_B: b"2"}
    assert list(store.scan("segments", b"", None, ["property", COLUMN_A, "data"])) == [
        (b"k", {COLUMN_A: b"1", COLUMN_B: b"2"})
    ]


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_handles_adjacent_and_empty_bounds(store, reverse):
    keys = [b"\0", b"\0\0", b"a", b"a\0", b"a\xff", b"a" + b"\xff" * 12, b"b", b"b'\")", b"\xff"]
    for key in keys:
        store.put("sources", key, {COLUMN_A: b"1"})
    for start in [b"", *keys]:
        for stop in [b"", *keys]:
            actual = [key for key, _ in store.scan("sources", start, stop, [COLUMN_A], reverse=reverse)]
            assert actual == sorted((key for key in keys if start <= key < stop), reverse=reverse)


def test_threads_read_their_own_writes(store):
    def round_trip(n):
        cells = {"data:video": bytes([n]) * 200_000}
        store.put("segments", b"%d" % n, cells)
        return store.get("segments", b"%d" % n, ["data:video"]) == cells

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(round_trip, range(24)))


def test_reclaim_preserves_live_cells(store):
    store.put("models", b"k", {"data:model": b"m" * 200_000})
    store.put("segments", b"k", {"data:video": b"v" * 200_000, "data:reduced": b"r" * 200_000})
    store.delete("segments", b"k", ["data:video"])
    store.reclaim_space()
    assert store.get("segments", b"k", ["data"]) == {"data:reduced": b"r" * 200_000}
    assert store.get("models", b"k", ["data"]) == {"data:model": b"m" * 200_000}


def test_batches_are_written_read_and_deleted(store):
    rows = {b"%04d" % n: {COLUMN_A: b"%d" % n * 200, "data:se": b"s"} for n in range(3000)}
    store.put_all("segments", rows)
    assert store.get_all("segments", [*rows, b"absent"], [COLUMN_A, "data:se"]) == rows
    store.delete_all("segments", list(rows)[1:])
    assert store.get_all("segments", list(rows), ["data"]) == {b"0000": {"data:se": b"s"}}


@pytest.mark.parametrize("store", ["embedded", "hbase", "s3"], indirect=True)
def test_table_is_created_by_concurrent_writers_and_empty_after_drop(store):
    def is_empty():
        store.delete_all("user.new", [b"0", b"1"])
        contents = (
            store.get_all("user.new", [b"0", b"1"], [COLUMN_A]),
            list(store.scan("user.new", b"", None, [COLUMN_A])),
        )
        return contents == ({}, []) and "user.new" not in store.list_tables()

    assert is_empty()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: store.put("user.new", b"%d" % n, {COLUMN_A: b"1"}), range(4)))
    assert len(list(store.scan("user.new", b"", None, [COLUMN_A]))) == 4
    assert "user.new" in store.list_tables()
    store.drop_table("user.new")
    assert is_empty()
