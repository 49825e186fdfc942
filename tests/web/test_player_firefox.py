"""The player's tests that depend most on the browser's media pipeline, in Firefox through WebDriver BiDi."""

import pytest
import test_player
import test_watch_view

from firefox_page import launch_firefox

pytestmark = pytest.mark.xdist_group("web")


@pytest.fixture(scope="module")
def page(server, tmp_path_factory):
    with launch_firefox(tmp_path_factory.mktemp("firefox"), server.url) as firefox_page:
        yield firefox_page


recordings = test_watch_view.recordings
test_frame_steps_cross_segments_and_gaps = test_player.test_frame_steps_cross_segments_and_gaps
test_clock_never_runs_backwards_through_overlap = test_watch_view.test_clock_never_runs_backwards_through_overlap
test_range_counts_as_played_only_after_every_frame_of_each_recording = (
    test_watch_view.test_range_counts_as_played_only_after_every_frame_of_each_recording
)


@pytest.mark.parametrize("name", ["b-frames", "uneven", "prores"])
def test_seek_and_frame_steps_show_expected_frame(page, name):
    test_player.test_seek_and_frame_steps_show_expected_frame(page, name)
