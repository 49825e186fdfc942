"""Routes for video fragments, audio and single frames."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from seareel.playback.streaming.fragments import CODECS
from seareel.playback.streaming.schedule import PlaybackMode, RecordingSpan
from seareel.playback.streaming.snapshots import Snapshot
from seareel.web.routes.common import (
    ArchiveDependency,
    CameraParameter,
    OptionalTimeParameter,
    TimeParameter,
    describe_binary_response,
    run_in_cancellable_thread,
)

router = APIRouter(tags=["streams"], default_response_class=Response)

_NO_STORE_HEADERS = {"Cache-Control": "no-store"}
StreamParameter = Annotated[int | None, Query(description="The index in the source of a secondary video stream")]
RecordingParameter = Annotated[
    str | None, Query(max_length=100, description="A recording's lineage, which selects among overlapping recordings")
]


@router.get("/fragment", responses=describe_binary_response("video/mp4"))
async def fragment(
    request: Request,
    archive: ArchiveDependency,
    camera: CameraParameter,
    time: TimeParameter,
    end: OptionalTimeParameter = None,
    mode: PlaybackMode = "natural",
    speed: Annotated[float, Query(description="The playback rate of sparse footage in fast mode")] = 60,
    plays: Annotated[str, Query(description="The codecs that the client can play, comma-separated")] = CODECS[0],
    follows: Annotated[bool, Query(description="The client has just played the footage before `time`")] = False,
    stream: StreamParameter = None,
    recording: RecordingParameter = None,
) -> Response:
    """Return a few seconds of video from `time`, or from the next footage after it.

    The MP4 starts with a `free` box of JSON, which describes the video and gives `next_us`, the time to request next.
    """
    codecs = plays.split(",")
    result = await run_in_cancellable_thread(
        request,
        lambda cancel_event: archive.streams.fragment(
            camera,
            time,
            end,
            mode=mode,
            speed=speed,
            plays=codecs,
            follows=follows,
            stream=stream,
            recording=recording,
            cancel_event=cancel_event,
        ),
    )
    return Response(result.encode(), headers=_NO_STORE_HEADERS, media_type="video/mp4")


@router.get("/recording-spans", response_class=JSONResponse)
def list_recording_spans(
    archive: ArchiveDependency, camera: CameraParameter, start: TimeParameter, end: TimeParameter
) -> list[RecordingSpan]:
    """List the intervals of the range in which each recording has footage, in order of start."""
    return archive.streams.list_recording_spans(camera, start, end)


@router.get("/picture-before", response_class=JSONResponse)
def picture_before(
    archive: ArchiveDependency,
    camera: CameraParameter,
    time: TimeParameter,
    stream: StreamParameter = None,
    recording: RecordingParameter = None,
) -> int | None:
    """Return the capture time of the last frame before `time`, across any gap."""
    return archive.streams.get_previous_frame_time(camera, time, stream, recording)


@router.get("/sound", responses=describe_binary_response("audio/mp4") | {204: {"description": "There is no audio"}})
def sound(
    archive: ArchiveDependency,
    camera: CameraParameter,
    time: TimeParameter,
    end: TimeParameter,
    recording: RecordingParameter = None,
) -> Response:
    """Return a fragment's audio. The `Seareel-Time-Us` header gives its start time."""
    if not (audio := archive.streams.get_audio(camera, time, end, recording)):
        return Response(status_code=204)
    return Response(
        audio.data, headers=_NO_STORE_HEADERS | {"Seareel-Time-Us": str(audio.start_us)}, media_type="audio/mp4"
    )


@router.get("/thumbnail", responses=describe_binary_response("image/jpeg"))
def thumbnail(
    archive: ArchiveDependency,
    camera: CameraParameter,
    time: TimeParameter,
    end: OptionalTimeParameter = None,
    width: int = 240,
    event_start: OptionalTimeParameter = None,
    event_end: OptionalTimeParameter = None,
    recording: RecordingParameter = None,
) -> Response:
    """Return a small JPEG from near `time` or, if `end` is given, from the first footage before `end`.

    If there is an animal from `event_start` to `event_end`, it shows that animal in its best frame instead.
    """
    snapshot = archive.streams.get_thumbnail(
        camera, time, end, width=width, event=(event_start, event_end), recording=recording
    )
    return _build_image_response(snapshot, "image/jpeg")


@router.get("/frame", responses=describe_binary_response("image/jpeg", "image/png"))
async def frame(
    request: Request,
    archive: ArchiveDependency,
    camera: CameraParameter,
    time: TimeParameter,
    format: Literal["jpg", "png"] = "jpg",
    stream: StreamParameter = None,
    recording: RecordingParameter = None,
) -> Response:
    """Return the full-size frame at `time`, or in reduced footage the last one before it.

    The `Seareel-Time-Us` header gives the frame's capture time, and `Seareel-Recording` its recording.
    """
    snapshot = await run_in_cancellable_thread(
        request, lambda cancel_event: archive.streams.get_frame(camera, time, format, cancel_event, stream, recording)
    )
    return _build_image_response(snapshot, "image/png" if format == "png" else "image/jpeg")


def _build_image_response(snapshot: Snapshot, media_type: str) -> Response:
    headers = {
        "Seareel-Time-Us": str(snapshot.time_us),
        "Seareel-Recording": snapshot.recording,
        "Cache-Control": "private, max-age=300",
    }
    return Response(snapshot.data, headers=headers, media_type=media_type)
