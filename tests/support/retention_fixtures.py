"""Helpers for tests of the retention policy."""

import time

from click.testing import CliRunner

from seareel.cli import seareel as command_group
from seareel.core.timestamps import to_datetime


def apply_policy(archive, **options):
    """Apply the policy, and return its report and its actions."""
    actions = []
    return archive.retention.apply_policy(on_action=actions.append, **options), actions


def apply_as_predicted(archive):
    """Apply the policy, after asserting that a dry run lists the same actions and changes no segment."""
    segments = list(archive.segments())
    _, predicted_actions = apply_policy(archive, dry_run=True)
    assert list(archive.segments()) == segments
    report, actions = apply_policy(archive)
    assert actions == predicted_actions
    return report, actions


def mark_events_empty(archive):
    events = list(archive.events())
    for event in events:
        archive.labels.add(event.camera, event.start, event.end, nothing=True, author="ana")
    return events


def get_age_days(capture_time):
    return (to_datetime(time.time_ns() // 1000) - capture_time).total_seconds() / 86_400


def count_stored_rows(archive):
    return sum(1 for _ in archive._open_catalog()._store.scan("segments", b"", None, ["property"]))


def invoke_cli(archive, *arguments, **options):
    return CliRunner().invoke(
        command_group, [*map(str, arguments), "--archive", archive.location], catch_exceptions=False, **options
    )
