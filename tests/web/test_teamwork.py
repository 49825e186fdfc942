"""The review, audit, masks and sign-in flows in Chromium: with two people, a failing request and a reload."""

import re

import pytest
from playwright.sync_api import expect

from browser_fixtures import (
    SECOND,
    START_US,
    drag_mouse,
    format_time,
    get_displayed_frame_number,
    run_server,
    wait_for_clock,
)
from clips import dump_rows, make_clip
from seareel import CameraSettings
from seareel.web.access import PASSWORD_VARIABLE, READ_ONLY_PASSWORD_VARIABLE

pytestmark = pytest.mark.xdist_group("web")
expect.set_options(timeout=60_000)

EVENT_SECONDS = 0, 60, 120
PASSWORD, READER_PASSWORD = "a long pässword: one", "another long password"


@pytest.fixture(scope="module", autouse=True)
def _ingest_team_camera(server, tmp_path_factory):
    """Give camera TEAM three events, of clips too short to classify. The last has two overlapping recordings."""
    directory = tmp_path_factory.mktemp("team")
    for seconds in (*EVENT_SECONDS, EVENT_SECONDS[-1] + 1):
        time_text = re.sub(r"[-:]", "", format_time(seconds))[:15]
        make_clip(directory / f"TEAM_{time_text}Z.mp4", 3, size=(160, 90), seed=seconds)
    assert server.archive.ingest(directory).archived == 4


@pytest.fixture
def open_page(browser, server):
    """Yield a function that opens a view as a named person. Afterwards, remove all labels and leases."""
    pages, script_errors = [], []

    def open_named_page(name, route, url=server.url):
        pages.append(page := browser.new_context(viewport={"width": 500, "height": 700}).new_page())
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: script_errors.append(str(error)))
        page.add_init_script(f"localStorage.author ??= '{name}'")
        page.goto(f"{url}#/{route}")
        return page

    yield open_named_page
    for page in pages:
        page.context.close()
    catalog = server.archive._open_catalog()
    catalog._store.delete_all(
        "archive", [key for key, _ in catalog._store.scan("archive", b"leases/", b"leases0", ["property"])]
    )
    server.archive.labels.remove_all([label.id for label in server.archive.labels.list()])
    assert script_errors == []


@pytest.fixture
def list_labels(server):
    return lambda: [(label.author, label.name or label.verdict, label.count) for label in server.archive.labels.list()]


def wait_for_event(page, index):
    """Wait until the event plays, and pause it, since it would loop and take CPU time."""
    wait_for_clock(page, EVENT_SECONDS[index], EVENT_SECONDS[index] + 4)
    page.keyboard.press("k")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def fail_requests(page, pattern, times=1):
    page.route(pattern, lambda route: route.fulfill(status=503, json={"error": "the store is down"}), times=times)


def expect_notice(page, text):
    expect(page.locator("#notices")).to_contain_text(text)


def mark_empty(page):
    """Play the paused interval quickly, and mark it empty as soon as that is allowed."""
    press_keys(page, "]", "]", "]", "k")
    expect(page.get_by_role("button", name="Nothing there")).to_have_attribute("aria-disabled", "false")
    page.keyboard.press("x")


def test_two_reviewers_share_work_disagree_and_undo(open_page, server, list_labels):
    rows_before = dump_rows(server.archive)
    ann = open_page("ann", "review?camera=TEAM")
    wait_for_event(ann, 0)
    bob = open_page("bob", "review?camera=TEAM")
    wait_for_event(bob, 1)
    expect(bob.locator("aside h3")).to_have_text("3 events to review")
    expect(bob.locator(".stretch").first).to_contain_text("with ann")
    press_keys(ann, "2", "Enter")
    wait_for_event(ann, 2)
    expect(bob.locator(".stretch").first).to_contain_text("animal × 2")
    ann.keyboard.press("q")
    expect(ann.locator(".empty")).to_contain_text("being reviewed by bob")

    bob.keyboard.press("p")
    wait_for_event(bob, 0)
    mark_empty(bob)
    expect(bob.locator(".stretch").first).to_contain_text("Disputed")
    ann.goto(f"{server.url}#/review?camera=TEAM&show=disputed")
    expect(ann.locator(".disagreement")).to_contain_text("ann: animal x2; bob: nothing there")

    ann.locator(".labels li", has_text="bob").get_by_role("button", name="Remove").click()
    ann.get_by_role("dialog").get_by_role("button", name="Remove it").click()
    expect(ann.locator(".disagreement")).to_be_hidden()
    bob.keyboard.press("u")
    expect_notice(bob, "Nothing of that change was left")
    ann.reload()
    wait_for_event(ann, 0)
    ann.keyboard.press("u")
    expect(ann.locator(".disagreement")).to_contain_text("bob: nothing there")
    bob.get_by_role("button", name="History").click()
    expect(bob.locator(".history li", has_text="removed Nothing there").first).to_contain_text("Undone")
    bob.locator(".history li", has_text="animal × 2").first.get_by_role("button", name="Undo").click()
    expect(ann.locator(".labels li")).to_have_count(1)
    assert list_labels() == [("bob", "nothing", None), ("ann", "animal", None)]
    assert dump_rows(server.archive) == rows_before


def test_keys_label_one_event_and_corrections_replace(open_page, server, list_labels):
    page = open_page("", "review?camera=TEAM")
    wait_for_event(page, 0)
    page.get_by_label("Name", exact=True).fill("cod")
    page.get_by_label("Taxon").fill("126436")
    press_keys(page, "Escape", "1", "2", "Enter")
    # A blank name signs nothing, and the Enter that confirms a name adds no second label.
    for name in (" ", "ann"):
        assert list_labels() == []
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
    wait_for_event(page, 1)
    assert list_labels() == [("ann", "cod", 12)]

    page.get_by_label("Note").fill("for another event")
    press_keys(page, "Escape", "7", "n")
    wait_for_event(page, 2)
    page.keyboard.press("Shift+Q")
    expect(page.locator(".labels li")).to_have_count(1)
    fail_requests(page, "**/label-changes/assign*")
    press_keys(page, "3", "Enter")
    expect_notice(page, "the store is down")
    page.keyboard.press("Enter")
    wait_for_event(page, 1)
    details = [(label.name, label.count, label.taxon, label.note) for label in server.archive.labels.list()]
    assert details == [("cod", 12, "126436", ""), ("animal", 3, "", "")]

    page.reload()
    wait_for_event(page, 1)
    page.keyboard.press("w")
    expect(page.get_by_text("Every event is reviewed")).to_be_visible()
    page.goto(f"{server.url}#/review?camera=TEAM&show=all")
    wait_for_event(page, 0)
    expect(page.locator(".labels li")).to_have_count(1)
    press_keys(page, "2", "w")
    wait_for_event(page, 1)
    expect(page.locator(".labels li")).to_have_count(1)
    page.keyboard.press("q")
    wait_for_event(page, 2)
    page.keyboard.press("p")
    wait_for_event(page, 1)
    page.keyboard.press("p")
    wait_for_event(page, 0)
    expect(page.get_by_label("Name", exact=True)).to_have_value("cod")
    press_keys(page, "n", "n")
    wait_for_event(page, 2)
    mark_empty(page)
    expect_notice(page, "last event")
    assert list_labels() == [("ann", "cod", 2), ("ann", "animal", None), ("ann", "nothing", None)]


def test_box_names_its_frame_and_recording_and_leaves_the_event_open(open_page, server):
    page = open_page("ann", f"review?camera=CAM&time={format_time(13)}")
    wait_for_clock(page, 10, 17)
    drag_mouse(page, ".drawing", 0.8, 0.8, 0.95, 0.95)
    page.keyboard.press("q")
    expect_notice(page, "not yet reviewed")
    expect(page.locator(".drawing .saved")).to_have_count(1)
    (label,) = server.archive.labels.list()
    assert label.box == pytest.approx((0.8, 0.8, 0.95, 0.95), abs=0.01)
    assert label.start_us == START_US + get_displayed_frame_number(page) * SECOND // 10
    assert label.recording == next(server.archive.segments("CAM")).recording.lineage


def test_box_is_drawn_only_on_its_recording(open_page, server):
    *_, earlier, later = dict.fromkeys(segment.recording.lineage for segment in server.archive.segments("TEAM"))
    server.archive.labels.add("TEAM", format_time(122), box=(0, 0, 0.5, 0.5), recording=later)
    page = open_page("ann", f"review?camera=TEAM&time={format_time(121)}")
    wait_for_event(page, 2)
    page.locator(".scrub").fill("0.5")
    for recording, box_count in ((later, 1), (earlier, 0)):
        page.get_by_label("Recording", exact=True).select_option(recording)
        expect(page.locator(".drawing .saved")).to_have_count(box_count)


def test_audit_needs_playback_and_shows_sensitivity(open_page, server, list_labels):
    ann = open_page("ann", "overview")
    fail_requests(ann, "**/api/sensitivity*", None)
    fail_requests(ann, "**/api/fragment*", None)
    ann.goto(f"{server.url}#/audit?camera=CAM")
    expect(ann.locator(".message")).to_contain_text("the store is down")
    expect(ann.locator(".sensitivity")).to_contain_text("Not measured")
    ann.keyboard.press("q")
    expect_notice(ann, "the video has failed")

    ann.unroute("**/api/fragment*")
    ann.reload()
    wait_for_clock(ann, 50, 60)
    ann.locator(".scrub").fill("0.95")
    wait_for_clock(ann, 59.8)
    ann.keyboard.press("x")
    expect_notice(ann, "Watch all of this control")
    assert list_labels() == []

    bob = open_page("bob", "audit?camera=CAM")
    expect(bob.locator(".empty")).to_contain_text("being reviewed by ann")
    ann.locator(".stretch").click()
    wait_for_clock(ann, 50, 59)
    ann.keyboard.press("k")
    mark_empty(ann)
    expect(bob.locator(".estimate")).to_contain_text("0% to 97.5%")
    expect(bob.locator(".empty")).to_contain_text("Every control is reviewed")
    bob.wait_for_selector(".sensitivity table")
    fractions = server.get("sensitivity", camera="CAM").json()["sensitivity"]["found_fractions"]
    expect(bob.locator(".sensitivity tbody td")).to_have_text(
        [f"{int(100 * fraction + 0.5)}%" for row in fractions for fraction in row]
    )

    ann.get_by_role("link", name="Close calls").click()
    expect(ann.locator(".stretch").first).to_contain_text("score")
    ann.wait_for_selector(".clock[datetime]")
    ann.keyboard.press("q")
    expect(ann.locator(".state.seen")).to_have_count(1)
    assert server.archive.review.audit("CAM").estimate.misses == 0


def open_masks(open_page, name, camera):
    page = open_page(name, f"masks?camera={camera}")
    page.wait_for_function("() => document.querySelector('.canvas img')?.naturalWidth")
    return page


def test_stale_masks_are_refused_and_merged(open_page, server):
    server.archive.set_camera("raw", CameraSettings(masks=(((0, 0.9), (0.1, 0.9), (0, 1)),)))
    ann, bob = open_masks(open_page, "ann", "raw"), open_masks(open_page, "bob", "raw")
    ann.get_by_role("button", name="Remove").click()
    drag_mouse(ann, ".drawing", 0.1, 0.1, 0.4, 0.3)
    fail_requests(ann, "**/api/masks*")
    for notice in ("the store is down", "Saved"):
        ann.get_by_role("button", name="Save").click()
        expect_notice(ann, notice)
    for corner in ((0.5, 0.5), (0.9, 0.5), (0.7, 0.9), (0.5, 0.5)):
        drag_mouse(bob, ".drawing", *corner, *corner)
    bob.get_by_role("button", name="Save").click()
    expect(bob.get_by_role("alert")).to_contain_text("merged with yours")
    assert len(server.archive.cameras("raw")[0].changes[0].masks) == 1

    bob.get_by_label("Picture of").fill(format_time(1))
    bob.keyboard.press("Enter")
    bob.wait_for_url(re.compile("time="))
    bob.reload()
    expect(bob.locator(".drawing .unsaved")).to_have_count(1)
    bob.get_by_role("button", name="Save").click()
    expect_notice(bob, "Saved")
    box, triangle = server.archive.cameras("raw")[0].changes[0].masks
    assert [*box[0], *box[2], *triangle[2]] == pytest.approx([0.1, 0.1, 0.4, 0.3, 0.7, 0.9], abs=0.01)

    drag_mouse(bob, ".drawing", 0.6, 0.1, 0.9, 0.3)
    bob.get_by_label("For footage taken since").fill("2031-01-01")
    bob.keyboard.press("Enter")
    expect(bob.get_by_role("button", name="Since 2031")).to_contain_text("3 masks")
    ann.evaluate("() => sessionStorage.clear()")
    ann.reload()
    expect(ann.locator(".drawing .mask")).to_have_count(3)
    ann.get_by_role("button", name="Since the beginning").click()
    expect(ann.locator(".drawing .mask")).to_have_count(2)


def test_counting_line_is_drawn_and_a_stale_one_refused(open_page, server):
    def get_line():
        return [value for point in server.archive.cameras("vp9")[0].changes[0].counting_line for value in point]

    page = open_masks(open_page, "ann", "vp9")
    page.get_by_role("button", name="Counting line").click()
    drag_mouse(page, ".drawing", 0.5, 0.1, 0.5, 0.9)
    server.archive.set_camera("vp9", CameraSettings(counting_line=((0, 0), (1, 1))))
    page.reload()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("somebody else has changed the line")
    assert get_line() == [0, 0, 1, 1]
    page.get_by_role("button", name="Reverse").click()
    page.get_by_role("button", name="Save").click()
    expect_notice(page, "Saved")
    assert get_line() == pytest.approx([0.5, 0.9, 0.5, 0.1], abs=0.01)


def test_sign_in_survives_wrong_passwords_and_ends_on_sign_out(open_page, server, list_labels):
    def sign_in(page, name, password):
        page.get_by_label("Your name").fill(name)
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")

    passwords = {PASSWORD_VARIABLE: PASSWORD, READ_ONLY_PASSWORD_VARIABLE: READER_PASSWORD}
    with run_server(server.archive.location, **passwords) as guarded:
        page = open_page("somebody else", "review?camera=TEAM", guarded.url)
        fail_requests(page, "**/api/session")
        attempts = ("Ásta", PASSWORD, "is down"), (" \u200b", PASSWORD, "is blank"), ("Ásta", "guess", "is wrong")
        for name, password, message in attempts:
            sign_in(page, name, password)
            expect(page.get_by_role("alert")).to_contain_text(message)
        sign_in(page, "Ásta", PASSWORD)
        wait_for_event(page, 0)
        label = {"camera": "CAM", "start": format_time(13), "name": "fish"}
        assert guarded.http.post("api/labels", json=label, auth=(" ", PASSWORD)).status_code == 400

        guesses = [guarded.http.post("api/session", json={"name": "eve", "password": f"{n}"}) for n in range(20)]
        assert [response.status_code for response in guesses] == [401] * 19 + [429]
        assert guarded.http.get("api/about", auth=("eve", PASSWORD)).status_code == 429
        page.reload()
        wait_for_event(page, 0)
        page.keyboard.press("q")
        wait_for_event(page, 1)
        assert list_labels() == [("Ásta", "animal", None)]

        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Password")).to_be_visible()
        assert guarded.http.get("api/about", headers={"Cookie": "{name}={value}".format(**cookie)}).status_code == 401
        assert server.archive.labels.leases.list_taken("events/TEAM", "") == {}
