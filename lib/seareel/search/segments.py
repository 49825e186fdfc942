"""Finds segments through the search index, and verifies each hit against its stored row."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import batched, islice

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.labels.rows import Label
from seareel.catalog.records import RecordingManifest, RecordingRef, Segment, SegmentRow
from seareel.catalog.segments import StoredSegment
from seareel.core.image.attributes import box_to_motion_map, list_motion_cells
from seareel.core.timestamps import parse_time_range
from seareel.search.query import Match, Query
lazy from seareel.search.ranking import Ranking

_COLUMNS = {"colour": "colours", "shape": "shapes", "texture": "textures"}
_MAX_KEYS_PER_QUERY = 20_000
BY_SCORE = orm.Order("score", descending=True)


class SegmentSearch:
    """Translates one query into index conditions and collects its matches."""

    def __init__(self, catalog: Catalog, query: Query) -> None:
        self._catalog, self._query = catalog, query
        self._start_us, self._end_us = parse_time_range(query.start, query.end)
        self._cameras = catalog.cameras.select_cameras(query.camera)
        self._max_segment_us = max((camera.longest_us for camera in self._cameras), default=0)
        self._manifests: dict[RecordingRef, RecordingManifest] = {}

    @property
    def feature_conditions(self) -> list[orm.Condition]:
        """The conditions that only a segment with features can satisfy."""
        query = self._query
        conditions: list[orm.Condition] = [
            orm.AnyOf(_COLUMNS[feature], sorted(names)) for feature, names in query.feature_names.items() if names
        ]
        if query.region:
            conditions.append(orm.AnyOf("moved_in", list_motion_cells(box_to_motion_map(query.region))))
        return conditions

    @cached_property
    def scope_conditions(self) -> list[orm.Condition]:
        """The camera, time, kind and position conditions."""
        query, conditions = self._query, self._build_overlap_conditions(self._start_us, self._end_us)
        if self._start_us is not None:
            conditions.append(orm.Between("start_us", self._start_us - self._max_segment_us))
        if query.kind or query.note is None or query.is_ranked or self.feature_conditions:
            conditions.append(orm.Equals("dense", query.kind != "sparse"))
        if query.near:
            conditions.append(orm.Near("position", *query.near))
        return conditions

    def iter_scopes(self) -> Iterator[list[orm.Condition]]:
        """Yield `scope_conditions`, or for a query with `note`, one copy restricted to each page of labelled keys."""
        if self._query.note is None:
            yield self.scope_conditions
        else:
            yield from (
                [*self.scope_conditions, orm.AnyOf("key", keys)]
                for keys in batched(self._iter_labelled_keys(), _MAX_KEYS_PER_QUERY, strict=False)
            )

    def _build_overlap_conditions(self, start_us: int | None, end_us: int | None) -> list[orm.Condition]:
        conditions: list[orm.Condition] = [orm.Equals("camera", self._query.camera)] if self._query.camera else []
        conditions += [] if start_us is None else [orm.Between("end_us", start_us + 1)]
        return conditions if end_us is None else [*conditions, orm.Between("start_us", None, end_us)]

    def _iter_labelled_keys(self) -> Iterator[str]:
        """Yield the distinct keys of the segments that overlap a matching label, ordered by the label's score."""
        db, max_segment_us, seen_keys = self._catalog.db, self._max_segment_us, set[bytes]()
        # A segment may extend beyond the time range, and its label may lie in that part.
        start_us = None if self._start_us is None else self._start_us - max_segment_us
        end_us = None if self._end_us is None else self._end_us + max_segment_us
        conditions = orm.Matches("words", self._query.note or ""), *self._build_overlap_conditions(start_us, end_us)
        for label_keys in batched((key for key, _ in db.find_keys(Label, *conditions, limit=None)), 100, strict=False):
            for label in db.get_all(Label, label_keys).values():
                first_us = label.start_us if start_us is None else max(label.start_us, start_us)
                last_us = label.end_us if end_us is None else min(label.end_us, end_us)
                for row in self._catalog.segments.scan_rows(label.camera, first_us - max_segment_us, last_us):
                    if isinstance(row, SegmentRow) and row.end_us > first_us and (key := row.key) not in seen_keys:
                        seen_keys.add(key)
                        yield key.decode()

    def find_matches(self, ranking: Ranking | None) -> list[Match]:
        """Return up to `limit` matches, the best first."""
        limit = self._query.limit
        if self._query.note and not ranking:
            return list(islice(self._iter_matches_by_label(), limit))
        candidate_count = limit + (ranking.extra_candidate_count if ranking else 0)
        candidates = [
            match
            for scope in self.iter_scopes()
            for match in islice(self._iter_matches(scope, ranking, candidate_count), candidate_count)
        ]
        return sorted(candidates, key=lambda match: -match.score)[:limit]

    def _iter_matches_by_label(self) -> Iterator[Match]:
        """Yield matches in label order. Pages start small, because the first labels usually fill the limit."""
        labelled_keys, page_size = self._iter_labelled_keys(), self._query.limit
        while keys := list(islice(labelled_keys, page_size := min(2 * page_size, _MAX_KEYS_PER_QUERY))):
            match_by_key = {
                match.segment.key: match
                for match in self._iter_matches([*self.scope_conditions, orm.AnyOf("key", keys)], None, None)
            }
            yield from (match_by_key[key] for key in keys if key in match_by_key)

    def _iter_matches(self, scope: list[orm.Condition], ranking: Ranking | None, limit: int | None) -> Iterator[Match]:
        """Yield verified matches, querying again with a larger `limit` until the index is exhausted.

        A hit is rejected if its version is not visible, or if no single sighting satisfies all of the filters.
        """
        db, seen_keys = self._catalog.db, set[str]()
        rank = ranking.nearest_clause if ranking else BY_SCORE
        fields = ["sightings", *([rank.column] if ranking else [])]
        while True:
            hits = db.find_keys(StoredSegment, *scope, *self.feature_conditions, rank=rank, limit=limit)
            keys = [key for key, _ in hits]
            for key_batch in batched((key for key in keys if key not in seen_keys), 500, strict=False):
                for segment, row in self.iter_visible_segments(key_batch, fields):
                    if match := self._build_match(segment, row, ranking):
                        yield match
            if limit is None or len(keys) < limit:
                return
            seen_keys, limit = seen_keys.union(keys), 4 * limit

    def iter_visible_segments(
        self, keys: Collection[str], fields: Collection[str]
    ) -> Iterator[tuple[Segment, StoredSegment]]:
        """Yield the segment and the stored row for each of `keys` that is visible to readers."""
        rows = self._catalog.db.get_all(StoredSegment, keys, fields=fields).values()
        # Each manifest is read once, so that one search never mixes two versions of a recording.
        self._manifests |= self._catalog.recordings.read_manifests(
            {row.row.recording for row in rows}.difference(self._manifests)
        )
        for row in rows:
            if segment := self._catalog.get_segment_if_visible(row.row, self._manifests.__getitem__):
                yield segment, row

    def _is_in_range(self, time_us: int) -> bool:
        is_before_end = self._end_us is None or time_us < self._end_us
        return is_before_end and (self._start_us is None or self._start_us <= time_us)

    def _build_match(self, segment: Segment, row: StoredSegment, ranking: Ranking | None) -> Match | None:
        """Return the match for the row's best matching sighting, or None if it has sightings and none matches."""
        sightings = row.sightings or ()
        matching_indexes = [index for index, sighting in enumerate(sightings) if self._query.matches_sighting(sighting)]
        if sightings and not matching_indexes:
            return None
        # A segment may extend beyond the time range, and should then be represented by a sighting within it.
        in_range_indexes = [index for index in matching_indexes if self._is_in_range(sightings[index].time_us)]
        matching_indexes = in_range_indexes or matching_indexes
        sighting_index = matching_indexes[0] if matching_indexes else 0
        score, prediction = row.score, None
        if ranking:
            vectors, scores = ranking.score_row(row)
            sighting_index = max(matching_indexes or [0], key=lambda candidate_index: scores[candidate_index])
            score, prediction = float(scores[sighting_index]), ranking.predict_label(vectors[sighting_index])
        return Match(segment, score, sightings[sighting_index] if sightings else None, sighting_index, prediction)
