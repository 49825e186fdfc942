"""The results of verification and repair."""

from collections.abc import Mapping
from dataclasses import dataclass

from seareel.core.errors import DamageError

BACKUP_REPAIR_COMMAND = "`verify --mend-from COPY`"


@dataclass(frozen=True)
class Finding:
    """One result of verification or repair."""

    subject: str
    """A source file, a camera, a tier, or a row's key."""
    ok: bool
    message: str
    offline: bool = False
    """Whether it failed because a tier is offline. Nothing is then known to be corrupt."""


def build_error_finding(error: DamageError, remedy: str) -> Finding:
    """Return a failed finding with the subject and cause of `error`, and with `remedy` in place of its own."""
    subject, _, message = str(error).partition(": ")
    return Finding(subject, False, f"{message.partition('; ')[0]}; {remedy}")


def describe_offline_tiers(recording_counts: Mapping[str, int], omitted_action: str) -> list[str]:
    """Return a message for each `TierOfflineError` message in `recording_counts`, with the recordings that it hit."""
    messages = []
    for error_message, count in recording_counts.items():
        subject, _, cause = error_message.partition(": ")
        count_text = "1 recording was" if count == 1 else f"{count:,} recordings were"
        messages.append(f"{subject}: {count_text} not {omitted_action}: {cause}")
    return messages
