"""Runs a search: backfills the candidates' missing features and embeddings, and then queries the index."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, islice

from seareel import orm
from seareel.catalog.catalog import Catalog
from seareel.catalog.segments import ALL_MODELS, StoredSegment
from seareel.core.errors import InputError, JobError
from seareel.core.jobs import JobRunner, ProgressCallback
from seareel.core.timestamps import parse_time_range
from seareel.orm.stores import ReadOnlyError
from seareel.search.query import Backlog, Effort, Match, Query, Results, StillMatch
from seareel.search.segments import BY_SCORE, SegmentSearch
lazy from seareel.catalog.stills.rows import METADATA_FIELDS, Still, build_still_conditions
lazy from seareel.search.backfill import BackfillTask, backfill_embeddings, backfill_features
lazy from seareel.search.ranking import build_ranking
lazy from seareel.search.text_scoring import Embedder
lazy from seareel.search.vocabulary import find_appearance_hints

_TASKS_PER_JOB = 20_000
# The index also contains the uncommitted rows of a running ingest, which must not count against `Effort.most`.
_HIDDEN_ROW_ALLOWANCE = 10_000
_UNDESCRIBED = [orm.Equals("undescribed", True)]
_Conditions = Sequence[orm.Condition]


def search_segments(catalog: Catalog, query: Query, effort: Effort, runner: JobRunner | None) -> Results[Match]:
    """Return the segments that match `query`, after backfilling as many candidates as `effort` allows."""
    segment_search, backfiller = SegmentSearch(catalog, query), _Backfiller(catalog, effort, runner)
    ranking = build_ranking(catalog, query, effort, for_stills=False) if query.is_ranked else None
    if segment_search.feature_conditions or ranking:
        backfiller.backfill_segments(segment_search, _UNDESCRIBED)
    if ranking and (embedder := ranking.embedder):
        # Segments that still lack features were counted in the backlog above, and do not match feature conditions.
        backfiller.backfill_segments(
            segment_search,
            [*segment_search.feature_conditions, _build_unembedded_condition(embedder)],
            embedder,
            _build_priority_tiers(query, embedder),
        )
    return Results(segment_search.find_matches(ranking), backfiller.backlog)


def search_stills(catalog: Catalog, query: Query, effort: Effort, runner: JobRunner | None) -> Results[StillMatch]:
    """Return the stills that match `query`, by score if it is ranked and otherwise by time."""
    if query != Query(
        **{name: getattr(query, name) for name in ("camera", "start", "end", "text", "like", "by", "limit")}
    ):
        raise InputError("stills are searched by camera, time, text and likeness; leave the other filters out")
    scope, backfiller = _build_still_conditions(query), _Backfiller(catalog, effort, runner)
    if not query.is_ranked:
        hits = catalog.db.find(Still, *scope, rank=orm.Order("time_us"), limit=query.limit, fields=METADATA_FIELDS)
        return Results((StillMatch(hit.row, 0.0) for hit in hits), backfiller.backlog)
    ranking = build_ranking(catalog, query, effort, for_stills=True)
    if ranking.embedder:
        backfiller.backfill_stills(scope, ranking.embedder)
    matches = []
    for hit in catalog.db.find(
        Still, *scope, rank=ranking.nearest_clause, limit=query.limit + ranking.extra_candidate_count
    ):
        (vector,), (score,) = ranking.score_row(hit.row)
        matches.append(StillMatch(hit.row, float(score), ranking.predict_label(vector)))
    return Results(sorted(matches, key=lambda match: -match.score)[: query.limit], backfiller.backlog)


def run_backfill(
    catalog: Catalog, query: Query, effort: Effort, runner: JobRunner | None, *, recompute: bool, embed: bool
) -> Backlog:
    """Compute the missing features of the segments in `query`, or all of their features if `recompute` is set.

    If `embed` is set, also compute the missing embeddings of those segments and of the stills in `query`.
    """
    segment_search, backfiller = SegmentSearch(catalog, query), _Backfiller(catalog, effort, runner, must_write=True)
    backfiller.backfill_segments(segment_search, [] if recompute else _UNDESCRIBED)
    if embed:
        embedder = Embedder(catalog.db, effort)
        backfiller.backfill_segments(segment_search, [_build_unembedded_condition(embedder)], embedder)
        backfiller.backfill_stills(_build_still_conditions(query), embedder)
    return backfiller.backlog


def _build_still_conditions(query: Query) -> _Conditions:
    return build_still_conditions(query.camera, *parse_time_range(query.start, query.end))


def _build_unembedded_condition(embedder: Embedder) -> orm.Condition:
    return orm.Not(orm.AnyOf("settled_for", [embedder.model_name, ALL_MODELS]))


def _build_priority_tiers(query: Query, embedder: Embedder) -> list[_Conditions]:
    """Return progressively broader conditions. They set the order of the backfill and do not filter results."""
    hints = find_appearance_hints(query.text or "", embedder.vocabulary)
    columns = ("colours", hints.colours), ("shapes", hints.shapes)
    hint_conditions: list[orm.Condition] = [orm.AnyOf(column, sorted(names)) for column, names in columns if names]
    return [hint_conditions, [orm.Either(*hint_conditions)]] if hint_conditions else []


class _Backfiller:
    """Computes missing features, or embeddings if given an embedder, for up to `Effort.most` rows."""

    def __init__(self, catalog: Catalog, effort: Effort, runner: JobRunner | None, *, must_write: bool = False) -> None:
        """If `runner` is None, the work runs in the calling thread.

        Unless `must_write` is set, a store that is read-only or full stops the work and is reported in `backlog`.
        """
        self._catalog, self._db, self._effort, self._runner = catalog, catalog.db, effort, runner
        self._must_write, self._is_read_only = must_write, False
        self.backlog = Backlog()

    @property
    def _remaining_budget(self) -> int | None:
        if self._is_read_only:
            return 0
        return None if self._effort.most is None else max(0, self._effort.most - self.backlog.done)

    def backfill_segments(
        self,
        segment_search: SegmentSearch,
        missing_conditions: _Conditions,
        embedder: Embedder | None = None,
        priority_tiers: Iterable[_Conditions] = (),
    ) -> None:
        """Backfill the visible segments that satisfy `missing_conditions`, those in `priority_tiers` first."""
        # Usually no row is pending, and then no label has to be read.
        if not self._db.count(StoredSegment, *segment_search.scope_conditions, *missing_conditions):
            return
        scopes = [[*scope, *missing_conditions] for scope in segment_search.iter_scopes()]
        limit = self._remaining_budget and self._remaining_budget + _HIDDEN_ROW_ALLOWANCE
        pending_count = sum(self._db.count(StoredSegment, *scope) for scope in scopes)
        hidden_keys = set[str]()
        condition_sets = ([*scope, *tier] for tier in (*priority_tiers, []) for scope in scopes)
        candidate_keys = (
            key
            for conditions in condition_sets
            for key, _ in self._db.find_keys(StoredSegment, *conditions, rank=BY_SCORE, limit=limit)
        )

        def iter_visible_keys() -> Iterator[str]:
            for key_batch in batched(dict.fromkeys(candidate_keys), 500, strict=False):
                visible_keys = {segment.key for segment, _ in segment_search.iter_visible_segments(key_batch, ())}
                hidden_keys.update(set(key_batch) - visible_keys)
                yield from (key for key in key_batch if key in visible_keys)

        keys = list(islice(iter_visible_keys(), self._remaining_budget))
        self._process_keys(keys, pending_count - len(hidden_keys), embedder, are_stills=False)

    def backfill_stills(self, scope: _Conditions, embedder: Embedder) -> None:
        conditions = [*scope, orm.Not(orm.Equals("recognised", embedder.model_name))]
        if pending_count := self._db.count(Still, *conditions):
            keys = [key for key, _ in self._db.find_keys(Still, *conditions, limit=self._remaining_budget)]
            self._process_keys(keys, pending_count, embedder, are_stills=True)

    def _process_keys(
        self, keys: list[str], pending_count: int, embedder: Embedder | None, *, are_stills: bool
    ) -> None:
        """Backfill `keys` in batches and update `backlog`. `pending_count` includes the rows beyond the budget."""
        backlog, progress = self.backlog, self._effort.progress
        backlog.left += max(0, pending_count - len(keys))
        for offset in range(0, len(keys), _TASKS_PER_JOB):
            tasks = [BackfillTask(key, are_stills) for key in keys[offset : offset + _TASKS_PER_JOB]]
            batch_progress = partial(_report_batch_progress, progress, offset, len(keys)) if progress else None
            try:
                problems = list(self._run_tasks(tasks, embedder, batch_progress))
            except ReadOnlyError as error:
                if self._must_write:
                    raise
                self._is_read_only = True
                backlog.left += len(keys) - offset
                backlog.problems.append(str(error))
                return
            backlog.done += len(tasks) - len(problems)
            # An offline tier gives the same message for each of its segments.
            backlog.problems = list(dict.fromkeys([*backlog.problems, *problems]))

    def _run_tasks(
        self, tasks: list[BackfillTask], embedder: Embedder | None, progress: ProgressCallback | None
    ) -> Iterator[str]:
        """Run `tasks`, in this thread or as a job, and yield an error message for each corrupt row."""
        catalog = self._catalog
        if self._runner is None:
            backfill_row = partial(backfill_embeddings, weights=embedder.weights) if embedder else backfill_features
            yield from filter(None, (backfill_row(catalog, task) for task in tasks))
            return
        for key, message in self._runner.run_job(
            "recognise" if embedder else "describe",
            tasks,
            catalog.location,
            parameters=embedder.model_name if embedder else None,
            local_directory=embedder.weights.directory if embedder else None,
            progress=progress,
        ):
            if key == "read_only":
                raise ReadOnlyError(message)
            if key == "stopped":
                raise JobError(message)
            yield message


def _report_batch_progress(progress: ProgressCallback, offset: int, total: int, completed_count: int, _: int) -> None:
    """Report the progress of a batch that starts at `offset` as progress of all `total` rows."""
    progress(offset + completed_count, total)
