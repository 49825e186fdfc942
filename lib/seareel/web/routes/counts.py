"""Routes for charts of automatic counts."""

import io
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from seareel.catalog.tracks.records import OWN_ORIGIN
from seareel.core.files.csv_io import write_csv
from seareel.reports.counts.chart import CountChart
from seareel.reports.counts.names import ANY_ANIMAL
from seareel.reports.counts.table import COUNT_HEADERS
from seareel.web.routes.common import (
    ArchiveDependency,
    CameraParameter,
    OptionalTimeParameter,
    describe_binary_response,
)
from seareel.web.routes.tracks import OriginParameter

router = APIRouter(tags=["counts"])


def _build_chart(
    archive: ArchiveDependency,
    camera: CameraParameter,
    start: OptionalTimeParameter = None,
    end: OptionalTimeParameter = None,
    name: Annotated[str, Query(min_length=1, max_length=1000)] = ANY_ANIMAL,
    period: Annotated[str, Query(max_length=20)] = "1h",
    timezone: Annotated[str, Query(max_length=100)] = "UTC",
    origin: OriginParameter = OWN_ORIGIN,
) -> CountChart:
    return archive.counts.chart(camera, start, end, name=name, period=period, timezone=timezone, origin=origin)


ChartDependency = Annotated[CountChart, Depends(_build_chart)]


@router.get("/counts")
def get_count_chart(chart: ChartDependency) -> CountChart:
    """Return the MaxN, tracks and passages of one name in each period, with their intervals and missing time.

    An open bound is at most two days of hours, or a month of days, from the other. By default the range is the latest.
    """
    return chart


@router.get("/counts.csv", response_class=Response, responses=describe_binary_response("text/csv"))
def get_count_table(chart: ChartDependency) -> Response:
    """Return the rows of `/counts` as `seareel export-counts --automatic` writes them."""
    write_csv(file := io.StringIO(), COUNT_HEADERS, (bar.row.to_cells() for bar in chart.bars))
    # Without a byte order mark, Excel would read the file in a legacy encoding.
    return Response(file.getvalue().encode("utf-8-sig"), media_type="text/csv")
