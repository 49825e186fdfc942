"""The page's storage panel."""

import time

from playwright.sync_api import expect

from row_fixtures import DAY, ORIGIN_US, add_recording


def test_storage_panel_shows_tiers_and_forecast_and_recovers_from_failure(page, server, tmp_path):
    archive = server.archive
    add_recording(archive, time.time() - ORIGIN_US / 1e6 - DAY, [("sparse", 10)], "RECENT")
    page.show("overview")
    panel = page.get_by_role("region", name="Storage")
    expect(panel).to_contain_text("No retention policy", timeout=60_000)
    expect(panel).to_contain_text("at 70 B a day, if nothing is freed")
    archive.retention.set_policy(move_to=tmp_path / "<b>cold", move_after_days=30)
    archive.retention.apply_policy()
    page.route("**/api/storage*", lambda route: route.fulfill(status=500, json={"error": "no store"}), times=1)
    page.reload()
    expect(panel.get_by_role("alert")).to_contain_text("could not be measured: no store", timeout=60_000)
    panel.get_by_role("button", name="Try again").click()
    expect(panel).to_contain_text(f"Tier {tmp_path}/<b>cold", timeout=60_000)
    expect(panel).to_contain_text("A retention policy is set")
    assert server.http.get("/api/storage").json()["tiers"][0]["bytes"] > 0
    page.faults[:] = [fault for fault in page.faults if "500" not in fault]
