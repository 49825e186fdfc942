"""Applies the retention policy and measures storage while a watcher runs."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from seareel.catalog.catalog import Catalog
from seareel.catalog.rollups.builder import US_PER_HOUR
from seareel.core.errors import NoArchiveError, SeareelError
from seareel.core.files.filesystems import is_local_path
from seareel.core.sizes import format_bytes
from seareel.live.status import describe_unexpected_error, get_current_time_us, log
from seareel.maintenance.policy.application import apply_stored_policies
from seareel.maintenance.policy.report import RetentionReport
from seareel.maintenance.policy.storage import StorageReport, measure_storage

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 60.0, 600.0
# Each round recomputes the current day's rollups of every camera. Its interval limits it to this CPU fraction.
_MAX_CPU_FRACTION = 0.02


class RetentionWorker:
    """Runs in a thread of the archiver process, so that a slow tier does not delay archiving the spool."""

    def __init__(
        self, location: str, report_problem: Callable[[str], object], report_storage: Callable[[StorageReport], object]
    ) -> None:
        self._location, self._report_problem, self._report_storage = location, report_problem, report_storage
        self._applied_hour_us: int | None = None

    def start(self) -> None:
        """Run rounds until the process exits. A round may be killed at any point."""
        threading.Thread(target=self._run_rounds, name="retention", daemon=True).start()

    def _run_rounds(self) -> None:
        while True:
            started_at = time.thread_time()
            self.run_round()
            idle_seconds = (time.thread_time() - started_at) / _MAX_CPU_FRACTION
            time.sleep(min(max(idle_seconds, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS))

    def run_round(self) -> None:
        """Apply the policy once, and report its first problem, or that it has none."""
        try:
            with closing(Catalog(self._location)) as catalog:
                self._report_storage(measure_storage(catalog, get_current_time_us()))
                # Ages advance by whole hours, so that a tier gets objects of a useful size.
                hour_us = get_current_time_us() // US_PER_HOUR * US_PER_HOUR
                # In HBase, each run that frees space requests compactions, and no local disk is at stake.
                if hour_us == self._applied_hour_us and not is_local_path(self._location):
                    return
                report = apply_stored_policies(catalog, hour_us)
                self._applied_hour_us = None if report.problems else hour_us
                if report.has_actions:
                    _log_totals(report)
                    self._report_storage(measure_storage(catalog, get_current_time_us()))
            problem = next(iter(report.problems), "")
        except NoArchiveError:
            problem = ""
        except (SeareelError, OSError) as error:
            problem = str(error)
        except Exception as error:  # noqa: BLE001
            problem = f"applying the retention policy failed with {describe_unexpected_error(error)}"
        self._report_problem(problem)


def _log_totals(report: RetentionReport) -> None:
    for verb, totals in (("moved", report.moved), ("reduced", report.reduced), ("deleted", report.deleted)):
        if totals.segments:
            log.info("retention: %s %d segments, freeing %s", verb, totals.segments, format_bytes(totals.bytes))
