"""The cached summaries of labels, which follow the labels' journal."""

import random
from collections import Counter

import pytest

from row_fixtures import DAY, add_recording, offset_to_datetime
from seareel.catalog.labels.rows import Label
from seareel.catalog.rollups import label_days
from seareel.catalog.rollups.label_days import LabelDays, count_label_names, read_label_days
from seareel.catalog.rollups.reader import open_rollup_readers
from seareel.core.timestamps import to_us
from seareel.orm.journal import Journal

CAMERAS = "CAM", "CAM2"


@pytest.fixture(name="catalog")
def create_catalog(archive):
    for camera in CAMERAS:
        add_recording(archive, 0, [("dense", 600)] * 144 * 6, camera)
    return archive._open_catalog()


def add_label(archive, start, seconds=1, name="cod", camera="CAM"):
    return archive.labels.add(camera, offset_to_datetime(start), offset_to_datetime(start + seconds), name=name)


def count_names(catalog):
    return count_label_names(catalog, open_rollup_readers(catalog, "CAM"))


@pytest.mark.parametrize("seed", range(3))
def test_hash_changes_with_overlapping_labels_and_counts_match(archive, catalog, seed):
    rng, states = random.Random(seed), {}
    (rollups,) = open_rollup_readers(catalog, "CAM")
    for _ in range(60):
        if (labels := list(archive.labels.list())) and rng.random() < 0.4:
            archive.labels.remove(rng.choice(labels).id)
        else:
            seconds = rng.choice([1, DAY // 2, 3 * DAY])
            add_label(archive, rng.randrange(3 * DAY), seconds, rng.choice(["cod", "ling"]), rng.choice(CAMERAS))
        if rng.random() < 0.1:
            Journal(catalog._store, Label.__table__).clear()
        days = LabelDays(read_label_days(catalog, rollups))
        for day in range(6):
            time_range = offset_to_datetime(day * DAY), offset_to_datetime((day + 1) * DAY)
            label_ids = {label.id for label in archive.labels.list("CAM", *time_range)}
            assert states.setdefault((day, days.hash_versions(tuple(map(to_us, time_range)))), label_ids) == label_ids
        assert count_names(catalog) == Counter((label.name, label.taxon) for label in archive.labels.list("CAM"))


def test_only_labels_of_changed_day_are_read(archive, catalog, monkeypatch):
    for day in range(5):
        add_label(archive, day * DAY + 10)
    count_names(catalog)
    add_label(archive, 2 * DAY + 20, name="ling")
    read_labels, iter_labels = [], label_days.iter_overlapping_labels

    def record_labels(*arguments):
        read_labels.extend(labels := list(iter_labels(*arguments)))
        return iter(labels)

    monkeypatch.setattr(label_days, "iter_overlapping_labels", record_labels)
    for _ in range(2):
        assert count_names(catalog) == {("cod", ""): 5, ("ling", ""): 1}
    assert [label.name for label in read_labels] == ["cod", "ling"]


def test_write_whose_process_died_is_counted(archive, catalog):
    first_label, second_label = add_label(archive, 10), add_label(archive, 20)
    with pytest.raises(KeyboardInterrupt), Journal(catalog._store, "labels").record_change([first_label.key.encode()]):
        assert count_names(catalog).total() == 2
        catalog._store.delete_all("labels", [first_label.key.encode()])
        raise KeyboardInterrupt
    assert list(archive.labels.list()) == [second_label]
    assert count_names(catalog).total() == 1
