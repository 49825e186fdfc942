"""Count a camera's animals by hour, at a cost that does not depend on the number of tracks."""

import numpy as np

from seareel.catalog.catalog import Catalog
from seareel.catalog.rollups.period_rollup import Int64Array
from seareel.catalog.rollups.reader import RollupReader
from seareel.reports.counts.track_index import STEP_US, TOTAL_COLUMN_COUNT, TrackIndex, list_step_edges


def measure_animals(catalog: Catalog, rollups: RollupReader, edges: Int64Array) -> Int64Array:
    """Return the animals, those of them that a model named, the crowded tracks and the untracked microseconds per bin.

    The result has the shape (len(edges) - 1, 4). A day's observations are read only if one of the ascending `edges` in
    it is not on a quarter of an hour.
    """
    index = TrackIndex(catalog, rollups, (int(edges[0]), int(edges[-1])))
    # The first and last rows collect the steps before and after the range.
    bin_totals = np.zeros((len(edges) + 1, TOTAL_COLUMN_COUNT), np.int64)
    for day, summary in index.read_summaries().items():
        steps, totals = list_step_edges(day), summary.step_totals
        first, stop = edges.searchsorted(steps[[0, -1]])
        if (edges[first:stop] % STEP_US).any():
            steps = np.union1d(steps, edges[first:stop])
            totals = index.count_animals(index.read_day(day), steps)
        np.add.at(bin_totals, edges.searchsorted(steps[:-1], "right"), totals)
    return bin_totals[1:-1]
