"""`map_coalesced` and the store that merges the calls of its items."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seareel.core.coalescing import MAX_RUNNING_BYTES, call_in_batch, map_coalesced
from seareel.core.errors import DamageError, StoreError
from seareel.orm.stores import coalescing_store, open_store

COLUMN = "property:a"


class RecordingSquarer:
    """Squares numbers in batches, and records each batch. It raises `error` for a batch that has a negative one."""

    def __init__(self, error=None):
        self.batches, self._error = [], error

    def square_number(self, number):
        return call_in_batch("square", self._square_batch, number)

    def _square_batch(self, numbers):
        self.batches.append(numbers)
        if min(numbers) < 0:
            raise self._error
        return [number**2 for number in numbers]


def test_nested_items_share_each_batch():
    squarer = RecordingSquarer()
    results = map_coalesced(
        lambda numbers: map_coalesced(lambda number: squarer.square_number(squarer.square_number(number)), numbers),
        [[1, 2], [], [3]],
    )
    assert (results, squarer.batches) == ([[1, 16], [], [81]], [[1, 2, 3], [1, 4, 9]])


@given(st.lists(st.lists(st.integers(0, 2 * MAX_RUNNING_BYTES), max_size=6), max_size=4))
@settings(max_examples=50)
def test_running_items_stay_within_the_byte_limit(size_lists):
    squarer = RecordingSquarer()
    results = map_coalesced(lambda sizes: map_coalesced(squarer.square_number, sizes, lambda size: size), size_lists)
    assert results == [[size**2 for size in sizes] for sizes in size_lists]
    assert all(len(batch) == 1 or sum(batch) <= MAX_RUNNING_BYTES for batch in squarer.batches)


def test_corruption_fails_only_the_item_that_reads_it():
    squarer = RecordingSquarer(DamageError())

    def try_square(number):
        try:
            return squarer.square_number(number)
        except DamageError:
            return None

    assert map_coalesced(try_square, [2, -1, 3]) == [4, None, 9]


@pytest.mark.parametrize("error", [StoreError(), KeyboardInterrupt()])
def test_store_failure_ends_all_items_without_further_calls(error):
    squarer, ended = RecordingSquarer(error), []

    def square_twice(number):
        try:
            squarer.square_number(number)
        finally:
            ended.append(number)
            squarer.square_number(5)

    with pytest.raises(type(error)):
        map_coalesced(square_twice, [1, -1, 2], lambda _: MAX_RUNNING_BYTES // 2)
    assert (squarer.batches, ended) == ([[1, -1]], [1, -1])


def test_merged_scans_equal_separate_scans(tmp_path, monkeypatch):
    monkeypatch.setattr(coalescing_store, "_MAX_PAGE_ROWS", 4)
    with open_store(str(tmp_path / "archive"), create=True) as store:
        store.put_all("sources", {bytes([number]): {COLUMN: b"%d" % number} for number in range(0, 60, 2)})
        keys = st.integers(0, 64).map(lambda number: bytes([number]))

        @given(st.lists(st.tuples(keys, keys), max_size=5))
        @settings(max_examples=60)
        def check_ranges(key_ranges):
            merging_store = coalescing_store.CoalescingStore(store)
            merged = map_coalesced(lambda bounds: list(merging_store.scan("sources", *bounds, [COLUMN])), key_ranges)
            assert merged == [list(store.scan("sources", *bounds, [COLUMN])) for bounds in key_ranges]

        check_ranges()
