"""`Tiers`, the operations on an archive's storage tiers."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import batched

from seareel.catalog.records import SegmentRow
from seareel.catalog.segments import SegmentTable, has_video_payload
from seareel.catalog.tiers.records import TierUsage
from seareel.catalog.tiers.storage import TierStorage
from seareel.orm.stores import Store
lazy from seareel.catalog.tiers.audit import AuditEntry, audit_tier
lazy from seareel.catalog.tiers.collector import Collector
lazy from seareel.catalog.tiers.mover import Mover, MoveReport

_BATCH_ROWS = 500


class Tiers:
    """Moves full-quality video to tiers, and reports on them. `SegmentTable` reads through them by itself."""

    def __init__(self, store: Store, storage: TierStorage, segments: SegmentTable) -> None:
        self._store, self._storage, self._segments = store, storage, segments

    def register_tier(self, location: str | os.PathLike[str]) -> str:
        """Create the tier at `location`, or record that a known one is now there, and return its URL."""
        return self._storage.registry.register_tier(location).url

    def list_urls(self) -> list[str]:
        return sorted(set(self._storage.registry.read_urls().values()))

    def check_online(self, url: str) -> None:
        """Raise `TierOfflineError` unless the registered tier at `url` can be read."""
        for tier_id, tier_url in self._storage.registry.read_urls().items():
            if tier_url == url:
                self._storage.registry.get_directory(tier_id).check_online()

    def list_usage(self) -> list[TierUsage]:
        """Return the size of each tier, from the archive's rows alone."""
        urls = self._storage.registry.read_urls()
        totals = self._storage.objects.compute_totals() if urls else {}
        usage = []
        for url in sorted(set(urls.values())):
            tier_totals = [totals.get(tier_id, (0, 0)) for tier_id in urls if urls[tier_id] == url]
            usage.append(TierUsage(url, *map(sum, zip(*tier_totals, strict=True))))
        return usage

    def locate_video(self, rows: Iterable[SegmentRow]) -> dict[bytes, str]:
        """Return the URL of the tier of each row whose video has been moved, by row key. No tier is accessed."""
        urls, url_by_key = self._storage.registry.read_urls(), dict[bytes, str]()
        row_keys = (row.key for row in rows if has_video_payload(row))
        for key_batch in batched(row_keys if urls else (), _BATCH_ROWS, strict=False):
            references = self._storage.find_committed_references(key_batch)
            url_by_key |= {key: urls[item.tier_id] for key, item in references.items() if item.tier_id in urls}
        return url_by_key

    def move_segments(
        self,
        rows: Iterable[SegmentRow],
        location: str | os.PathLike[str],
        progress: Callable[[MoveReport], object] | None = None,
    ) -> MoveReport:
        """Move the video of `rows` to the tier at `location`, from the store or from another tier, and free its space.

        Raise `TierOfflineError` if the tier fails. What was moved until then stays moved, and the rest stays in place.
        """
        report = MoveReport()
        with self._store.allow_reserve_space():
            directory = self._storage.registry.register_tier(location)
            self._storage.claims.exchange_claims(directory)
            self.collect_garbage()
            try:
                unmoved_rows = self._iter_unmoved_rows(rows, directory.url)
                for object_report in Mover(self._storage, self._segments).move_rows(unmoved_rows, directory):
                    report += object_report
                    if progress:
                        progress(report)
            finally:
                self.collect_garbage()
        return report

    def _iter_unmoved_rows(self, rows: Iterable[SegmentRow], url: str) -> Iterator[SegmentRow]:
        for batch in batched(filter(has_video_payload, rows), _BATCH_ROWS, strict=False):
            url_by_key = self.locate_video(batch)
            yield from {row.key: row for row in batch if url_by_key.get(row.key) != url}.values()

    def collect_garbage(self) -> None:
        """Delete or repack the objects that have lost references, and complete or undo interrupted moves."""
        if next(self._storage.objects.iter_checks(), None):
            Collector(self._store, self._storage, self._segments).collect_garbage()

    def audit_objects(self) -> Iterator[AuditEntry]:
        """Compare the listed objects with each tier's files, and bring this archive's claims up to date."""
        for tier_id in self._storage.registry.read_urls():
            yield from audit_tier(self._storage, self._storage.registry.get_directory(tier_id))
