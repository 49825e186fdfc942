"""Review queues and charts of counts, and the index of each day's tracks from which both are read."""

import random
from collections import Counter

import pytest

from row_fixtures import DAY, HOUR, add_recording, offset_to_datetime
from seareel import CameraSettings, InputError
from seareel.catalog.tracks.prediction import Prediction
from seareel.core.timestamps import to_us
from seareel.reports.counts.observations import TrackObserver
from seareel.reports.counts.track_index import TrackIndex
from track_fixtures import add_tracks, make_piece

NAMES = ("cod", "ling", "not an animal")


def add_predicted_tracks(archive, generator):
    """Give two cameras a recording across each of three midnights, with a track on the midnight and five others."""
    for camera in ("A", "B"):
        for day in range(1, 4):
            recording = add_recording(archive, day * DAY - 30, [("dense", 60)], camera)
            add_tracks(archive, recording, [make_piece(start, start + 4) for start in (1, 10, 20, 28, 40, 50)])
    predict_randomly(archive, generator)


def predict_randomly(archive, generator):
    tracks = [track for track in archive.tracks.list() if generator.random() < 0.9]
    predictions = {track.id: Prediction(generator.choice(NAMES), generator.random(), "model", 1) for track in tracks}
    archive._open_catalog().tracks.write_predictions(predictions, [track.pieces[0].recording for track in tracks])


def get_expected_group(track):
    naming = track.naming
    return "disputed" if naming.is_disputed else "checked" if naming.is_checked else "unchecked", naming.name


@pytest.mark.parametrize("seed", range(3))
def test_queues_match_tracks_after_random_changes(archive, seed):
    add_predicted_tracks(archive, generator := random.Random(seed))
    track_ids, change_ids = [track.id for track in archive.tracks.list()], []
    for _ in range(15):
        action, author = generator.randrange(6), generator.choice(["ann", "bob"])
        if action == 0:
            predict_randomly(archive, generator)
        elif action == 1 and change_ids:
            archive.labels.undo(change_ids.pop(), author=author)
        elif action == 2:
            midnight = generator.randint(1, 3) * DAY
            archive.labels.add("A", *map(offset_to_datetime, (midnight, midnight + 15)), nothing=True, author=author)
        else:
            change = archive.tracks.label(generator.sample(track_ids, 4), name=generator.choice(NAMES), author=author)
            change_ids += filter(None, [change.id])
        bounds = sorted(generator.sample([DAY - 12, DAY, 2 * DAY + 1, 3 * DAY, 3 * DAY + 11], 2))
        scope = generator.choice([None, "A"]), *(generator.choice([None, offset_to_datetime(time)]) for time in bounds)
        tracks = list(archive.tracks.list(*scope))
        page = archive.track_review.read_page(*scope, name="cod", offset=1, limit=3)
        totals = {(group.queue, group.name): group.total for group in page.groups if group.queue != "sample"}
        assert totals == Counter(map(get_expected_group, tracks))
        expected = [track for track in tracks if get_expected_group(track) == ("unchecked", "cod")]
        assert page.tracks == sorted(expected, key=lambda track: track.naming.confidence)[1:4]


def test_unnamed_tracks_come_clearest_first(archive):
    pieces = [make_piece(0, 3, size=0.05), make_piece(5, 5.25, size=0.1), make_piece(10, 13, size=0.1)]
    add_tracks(archive, add_recording(archive, 0, [("dense", 60)]), pieces)
    page = archive.track_review.read_page()
    assert (page.group.name, page.group.total) == ("", 3)
    assert [track.start.second for track in page.tracks] == [10, 0, 5]


def test_leased_tracks_are_left_out_for_other_holders(archive):
    add_predicted_tracks(archive, random.Random(0))
    first = archive.track_review.read_page(holder="one")
    archive.labels.leases.claim("tracks", "one", "ann", [track.id for track in first.tracks[:2]])
    second = archive.track_review.read_page(holder="two")
    assert (second.tracks, second.skipped) == (first.tracks[2:], {"ann": 2})
    archive.labels.leases.claim("tracks", "one", "ann", [track.id for track in first.tracks])
    assert archive.track_review.read_page(holder="two").group != first.group
    assert archive.track_review.read_page(holder="one").tracks == first.tracks


def test_label_rebuilds_no_day_and_first_page_reads_few_days(archive, monkeypatch):
    add_predicted_tracks(archive, random.Random(0))
    archive.counts.refresh_index()
    monkeypatch.setattr(TrackObserver, "observe_track", None)
    archive.tracks.label(next(archive.tracks.list()).id, name="crab", author="ann")
    assert archive.track_review.read_page(queue="checked").group.name == "crab"
    read_days, read_day = [], TrackIndex.read_day
    monkeypatch.setattr(TrackIndex, "read_day", lambda index, day: read_days.append(day) or read_day(index, day))
    assert len(archive.track_review.read_page(limit=1).tracks) == len(read_days) == 1


def test_chart_locates_footage_and_pages_through_range(archive):
    pieces = [
        make_piece(10, 20),
        make_piece(15, 25, (0.1, 0.2), (0.9, 0.2)),
        make_piece(40, 44, (0.9, 0.5), (0.1, 0.5)),
    ]
    add_tracks(archive, add_recording(archive, 0, [("dense", 60)]), pieces)
    add_tracks(archive, add_recording(archive, 50 * HOUR, [("sparse", 60)]), [])
    archive.counts.refresh_index()
    archive.set_camera("CAM", CameraSettings(counting_line=((0.5, 0), (0.5, 1))))
    latest = archive.counts.chart("CAM")
    assert (len(latest.bars), latest.has_earlier, latest.has_later) == (48, True, False)
    assert [bar.row.max_n for bar in latest.bars[-2:]] == [None, 0]
    earlier = archive.counts.chart("CAM", None, latest.bars[0].row.start)
    assert (len(earlier.bars), earlier.has_earlier, earlier.has_later) == (3, False, True)
    bar = earlier.bars[0]
    assert bar.row == next(archive.counts.estimate("CAM"))
    moments = [moment.time_us for moment in (bar.peak, bar.first_forward, bar.first_back)]
    assert moments == [to_us(offset_to_datetime(seconds)) for seconds in (15, 15, 42)]
    assert archive.counts.chart("CAM", name="crab", period="day").bars[0].row.max_n == 0
    with pytest.raises(InputError, match="at most 1,000 periods"):
        archive.counts.chart("CAM", "2000-01-01", "2030-01-01")


def test_deleted_video_keeps_its_tracks_in_counts_and_queues(archive):
    add_tracks(archive, add_recording(archive, 0, [("dense", 60)]), [make_piece(10, 20)])
    add_recording(archive, HOUR, [("dense", 60)])
    archive.delete("CAM")
    rows = [bar.row for bar in archive.counts.chart("CAM").bars]
    assert [(row.tracks, row.usable_seconds, row.deleted_seconds) for row in rows] == [(1, 60, 60), (None, 60, 60)]
    assert len(archive.track_review.read_page().tracks) == 1
