"""The HTTP API. Each route parses its input, calls one operation of the archive, and formats the result."""

from seareel.web.routes import (
    cameras,
    counts,
    drawings,
    exports,
    labels,
    live,
    overview,
    review,
    search,
    sessions,
    stills,
    storage,
    streams,
    track_review,
    tracks,
)

ROUTERS = tuple(
    module.router
    for module in (
        sessions,
        cameras,
        drawings,
        overview,
        review,
        streams,
        labels,
        tracks,
        track_review,
        counts,
        search,
        stills,
        storage,
        live,
        exports,
    )
)
