"""`seareel watch` on real streams, growing files and directories, including failure recovery."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from clips import CLIP_STEM, list_failed_findings, make_clip, read_packets, read_stored_packets
from cluster_fixtures import skip_missing_dependency
from seareel import Archive
from seareel.catalog.live_rows import CameraState, Grace
from seareel.core.errors import InputError
from seareel.core.settings import CameraSettings, Options
from seareel.core.urls import redact_url
from seareel.live.grace import end_expired_grace_periods
from seareel.live.status import get_current_time_us
from tcp_relay import Relay
from watch_fixtures import (
    URL_ENCODED_PASSWORD,
    TcpCamera,
    fetch_url,
    get_free_port,
    get_media_intervals,
    make_burst_script,
    record_camera,
    run_rtsp_server,
    run_watch_command,
    run_watcher,
    split_by_frame,
    wait_until,
)

DAY_US = 86_400_000_000


@pytest.fixture(scope="module")
def stream_clip(tmp_path_factory):
    """Return a 30 s clip with a fish from 12 to 15 s."""
    return make_clip(tmp_path_factory.mktemp("stream") / "stream.ts")


@pytest.fixture(scope="module")
def short_clip(tmp_path_factory):
    return make_clip(tmp_path_factory.mktemp("short") / "short.ts", 3)


def read_video_packets(archive, camera="CAM"):
    return [packet.data for packet in read_stored_packets(archive, archive.segments(camera))]


def list_spool_files(archive):
    return [path for path in Path(archive.location, "spool").glob("*/*") if path.suffix in (".open", ".spool")]


def test_rtsp_reconnects_and_password_is_never_exposed(archive, run_seareel, tmp_path, monkeypatch):
    clip = make_clip(tmp_path / "clip.mp4", 60)
    port = get_free_port()
    listen_port = get_free_port()
    log = tmp_path / "log"
    monkeypatch.setenv("CAMERA_PASSWORD", URL_ENCODED_PASSWORD)
    url = f"rtsp://admin:${{CAMERA_PASSWORD}}@127.0.0.1:{port}/seabed"
    health_url = f"http://127.0.0.1:{listen_port}/health"
    wrong_password_url = f"rtsp://admin:hunter2-wrong@127.0.0.1:{port}/seabed"

    def has_recorded(seconds):
        states = [state for state in archive.live.states() if state.camera == "CAM" and state.state == "recording"]
        return states and fetch_url(health_url)[1]["cameras"][0]["picture_us"] > states[0].since_us + seconds * 1e6

    start_us = get_current_time_us()
    with run_watch_command(
        archive, log, url, wrong_password_url, "--camera", "CAM", "--camera", "BAD", "--listen", listen_port
    ):
        with run_rtsp_server(clip, port, "sound"):
            wait_until(lambda: has_recorded(1.5) and "401" in log.read_text())
            code, health_report = fetch_url(health_url)
            assert code == 503 and "BAD" in health_report["problems"][0]
            assert "401" in run_seareel("health", status=1).stderr
            assert run_seareel("health", "--camera", "CAM", "--json").json[0]["width"] == 320
        wait_until(lambda: archive.live.states()[1].state == "reconnecting")
        time.sleep(1)
        with run_rtsp_server(clip, port, "sound"):
            wait_until(lambda: has_recorded(1.5))
            metrics = fetch_url(health_url.replace("health", "metrics"))[1]
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    }
    assert [values["seareel_camera_up", name] for name in ("CAM", "BAD")] == [1, 0]
    assert values["seareel_reconnects_total", "CAM"] == 1

    (_, gap_start), (gap_end, _) = get_media_intervals(archive, kind=None)
    assert gap_end - gap_start >= 1
    segments = list(archive.segments())
    assert start_us < segments[0].row.start_us and segments[-1].row.end_us < get_current_time_us()
    assert {segment.source for segment in segments} == {f"rtsp://127.0.0.1:{port}/seabed"}
    assert not any(segment.row.blind for segment in segments) and read_stored_packets(archive, segments, "audio")
    # RTP changes a packet's framing but not its payload.
    first = read_stored_packets(archive, segments[:1])
    assert [packet.data[-40:] for packet in first[:10]] == [data[-40:] for data in read_packets(clip)[:10]]
    assert [state.state for state in archive.live.states()] == ["stopped"] * 2 and not list_spool_files(archive)
    files = [log, *(path for path in Path(archive.location).rglob("*") if path.is_file())]
    assert not any(b"hunter2" in path.read_bytes() for path in files) and "hunter2" not in metrics + str(health_report)


def test_udp_stream_is_joined_midway(archive, short_clip):
    port = get_free_port(socket.SOCK_DGRAM)
    data = b"".join(part for _, part in split_by_frame(short_clip)[5:])
    with (
        run_watcher(archive, [f"udp://127.0.0.1:{port}"], stall_seconds=1) as watcher,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        wait_until(lambda: any(connection.laddr.port == port for connection in psutil.Process().net_connections("udp")))
        for offset in range(0, len(data), 1316):
            sender.sendto(data[offset : offset + 1316], ("127.0.0.1", port))
            time.sleep(0.001)
        wait_until(lambda: watcher.status.cameras["CAM"].reconnect_count)
    assert (
        len(read_video_packets(archive)) >= 18
        and read_video_packets(archive) == read_packets(short_clip)[10:][: len(read_video_packets(archive))]
    )


def test_stall_creates_gap_and_clock_or_size_change_loses_nothing(archive, short_clip, tmp_path):
    shifted_clip, larger_clip = (
        make_clip(tmp_path / "b.ts", 3, shift=5000),
        make_clip(tmp_path / "c.ts", 3, size=(480, 270)),
    )
    finished = threading.Event()
    record_camera(
        archive,
        lambda send: (make_burst_script(short_clip)(send), finished.wait()),
        make_burst_script(short_clip, shifted_clip, larger_clip),
        stall_seconds=1,
    )
    finished.set()
    (_, stalled), (resumed, end) = get_media_intervals(archive, kind=None)
    assert stalled > 2.7 and resumed - stalled >= 1 and end - resumed == pytest.approx(9)
    assert read_video_packets(archive)[-90:] == [
        data for clip in (short_clip, shifted_clip, larger_clip) for data in read_packets(clip)
    ]
    assert list(archive.segments())[-1].row.size == (480, 270) and not list_failed_findings(archive)


def test_kill_loses_only_in_flight_packets_and_restart_archives_spool(archive, stream_clip, short_clip, tmp_path):
    finished, listen_port = threading.Event(), get_free_port()
    camera = TcpCamera(lambda send: (make_burst_script(stream_clip)(send), finished.wait()))
    options = "--listen", listen_port, "--recording-seconds", 20, "--stall-seconds", 100
    with run_watch_command(archive, tmp_path / "log", camera.url, "--camera", "CAM", *options) as process:
        wait_until(lambda: list_spool_files(archive))
        wait_until(
            lambda: (
                'seareel_pictures_total{camera="CAM"} 298' in fetch_url(f"http://127.0.0.1:{listen_port}/metrics")[1]
            )
        )
        with pytest.raises(InputError, match="another watcher"):
            archive.live.watch([camera.url], ["CAM"]).run()
        (child,) = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
    finished.set()
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    with run_watcher(archive, [TcpCamera(make_burst_script(short_clip)).url], ["OTHER"]) as watcher:
        wait_until(lambda: watcher.status.cameras["OTHER"].reconnect_count)
    assert read_video_packets(archive) == read_packets(stream_clip)[:298]
    assert (
        get_media_intervals(archive) == [(11, 15)]
        and not list_spool_files(archive)
        and not list_failed_findings(archive)
    )


def test_archiver_process_is_restarted(archive, short_clip):
    resume, existing_children = threading.Event(), set(psutil.Process().children())
    with run_watcher(
        archive, [TcpCamera(lambda send: (resume.wait(), make_burst_script(short_clip)(send))).url], stall_seconds=100
    ) as watcher:
        (child,) = wait_until(lambda: set(psutil.Process().children()) - existing_children)
        child.kill()
        wait_until(lambda: any("died" in problem for problem in watcher.status.list_problems()))
        resume.set()
        wait_until(lambda: watcher.status.cameras["CAM"].archived_us)
    assert read_video_packets(archive) == read_packets(short_clip)


class OutageRelay(Relay):
    """A relay that drops every connection while `down` is true."""

    down = True

    def _forward_data(self, source, target, is_response):
        if self.down:
            self.close_connections()
        super()._forward_data(source, target, is_response)


def test_store_outage_loses_nothing_and_two_watchers_share_hbase(hbase_url, stream_clip, short_clip, tmp_path):
    relay, cues = OutageRelay(9090), tmp_path / "cues.toml"
    cues.write_text('[[cue]]\nname = "fish"\npattern = [{camera = "CAM", motion = true}]')
    with Archive(hbase_url.replace(":9090", f":{relay.port}") + "?wait=0.1") as relayed, Archive(hbase_url) as direct:
        source, spool = TcpCamera(make_burst_script(stream_clip)).url, tmp_path / "spool"
        with run_watcher(relayed, [source], cues=cues, spool=str(spool), recording_seconds=20, listen="0") as watcher:
            wait_until(lambda: len(list(spool.glob("*/*.spool"))) == 2 and list(spool.glob("*/*.rows")))
            wait_until(
                lambda: any(
                    "the spool holds" in problem for problem in fetch_url(f"{watcher.url}/health")[1]["problems"]
                )
            )
            with run_watcher(
                direct, [TcpCamera(make_burst_script(short_clip)).url], ["TWO"], spool=str(tmp_path / "other")
            ) as second:
                wait_until(lambda: second.status.cameras["TWO"].archived_us)
                assert [camera.name for camera in direct.cameras()] == ["TWO"]
                relay.down = False
                wait_until(lambda: not list(spool.glob("*/*.spool")))
        assert read_video_packets(direct) == read_packets(stream_clip) and read_video_packets(
            direct, "TWO"
        ) == read_packets(short_clip)
        assert [state.camera for state in direct.live.states()] == ["CAM", "TWO"]
        assert [firing.cue for firing in direct.live.firings()] == ["fish"]
    relay.close()


def test_full_spool_warns_before_dropping_and_keeps_oldest_data(stream_clip, tmp_path, caplog):
    parts, resume = [part for _, part in split_by_frame(stream_clip)], [threading.Event(), threading.Event()]

    def send_in_batches(send):
        for batch, event in zip((parts[:120], parts[120:250], parts[250:]), (*resume, None), strict=True):
            send(b"".join(batch))
            if event:
                event.wait()

    spool, limit = tmp_path / "spool", sum(map(len, read_packets(stream_clip)[:200])) / 1e9
    with (
        Archive(f"hbase://127.0.0.1:{get_free_port()}/down?wait=0") as unreachable,
        run_watcher(
            unreachable,
            [TcpCamera(send_in_batches).url],
            spool=str(spool),
            spool_gigabytes=limit,
            listen="0",
            stall_seconds=100,
        ) as watcher,
    ):
        camera = watcher.status.cameras["CAM"]
        wait_until(lambda: re.search(r"the spool is [56]0% full", caplog.text))
        assert fetch_url(f"{watcher.url}/health")[0] == 503 and not camera.dropped_frame_count
        resume[0].set()
        wait_until(lambda: "DROPPED" in caplog.text and camera.frame_count >= 248)
        resume[1].set()
        wait_until(lambda: camera.reconnect_count)
    assert camera.dropped_frame_count >= 50 and "wait in the spool" in caplog.text
    with Archive(tmp_path / "archive") as archive:
        with run_watcher(archive, [f"tcp://127.0.0.1:{get_free_port()}"], spool=str(spool)):
            pass
        assert read_video_packets(archive) == read_packets(stream_clip)[: 300 - camera.dropped_frame_count]


def test_grace_period_expires_but_keep_all_does_not(archive, stream_clip):
    archive.set_camera("TRIAL", CameraSettings(options=Options(keep_all=True)))
    names = ["CAM", "TRIAL", "LABELLED"]
    with run_watcher(archive, [TcpCamera(make_burst_script(stream_clip)).url for _ in names], names) as watcher:
        wait_until(lambda: all(camera.reconnect_count for camera in watcher.status.cameras.values()))
    archive.labels.add("LABELLED", next(archive.segments("LABELLED")).start, name="worm")

    def list_intact_flags():
        return {
            name: [segment.intact for segment in archive.segments(name, kind="sparse") if segment.row.held != "control"]
            for name in names
        }

    end_expired_grace_periods(archive._open_catalog(), get_current_time_us() + 6 * DAY_US)
    assert all(flags and all(flags) for flags in list_intact_flags().values())
    end_expired_grace_periods(archive._open_catalog(), get_current_time_us() + 7 * DAY_US)
    flags = list_intact_flags()
    assert not all(flags["CAM"]) and all(flags["TRIAL"]) and flags["LABELLED"][0] and not all(flags["LABELLED"])
    assert not list(archive.orm.scan(Grace)) and not list_failed_findings(archive)


def test_shrink_ends_grace_period_only_on_request_even_after_rename(archive, stream_clip):
    record_camera(archive, make_burst_script(stream_clip))
    assert archive.shrink().graced
    archive.rename_camera("CAM", "VENT")
    assert archive.shrink().graced and all(segment.intact for segment in archive.segments())
    assert archive.shrink(end_grace=True).segments


def test_watcher_shrinks_segments_after_grace_period(archive, stream_clip):
    record_camera(archive, make_burst_script(stream_clip), grace_days=1e-9)
    assert not all(segment.intact for segment in archive.segments()) and get_media_intervals(archive) == [(11, 15)]


def test_growing_file_is_followed_across_restart_and_not_modified(archive, stream_clip, tmp_path):
    data, growing_path = stream_clip.read_bytes(), tmp_path / f"{CLIP_STEM}.ts"
    growing_path.write_bytes(data[: len(data) // 3])
    with run_watcher(archive, [growing_path], [], stall_seconds=0.5) as watcher:
        camera = watcher.status.cameras["CAM"]
        wait_until(lambda: camera.frame_count)
        with growing_path.open("ab") as file:
            file.write(data[len(data) // 3 : 2 * len(data) // 3])
        wait_until(lambda: camera.state == "waiting" and camera.frame_count > 150)
    with growing_path.open("ab") as file:
        file.write(data[2 * len(data) // 3 :])
    for _ in range(2):
        with run_watcher(archive, [growing_path], [], stall_seconds=0.5) as watcher:
            wait_until(lambda: watcher.status.cameras["CAM"].state == "waiting")
    (stats,) = archive.stats()
    assert (stats.start.isoformat(), stats.unrecorded_seconds) == ("2026-01-01T00:00:00+00:00", 0)
    assert stats.usable_seconds == 30 and sum(segment.seconds for segment in archive.segments()) <= 32
    assert {segment.source for segment in archive.segments()} == {
        str(growing_path)
    } and growing_path.read_bytes() == data
    assert set(read_packets(stream_clip)[120:150]) <= {
        packet.data for packet in read_stored_packets(archive, archive.segments(kind="dense"))
    }


def test_partially_copied_file_is_not_ingested(archive, short_clip, tmp_path):
    directory, mp4 = tmp_path / "in", make_clip(tmp_path / "clip.mp4", 3).read_bytes()
    directory.mkdir()
    ts = short_clip.read_bytes()
    half = len(ts) // 376 * 188
    with run_watcher(archive, [directory], [], stall_seconds=0.5) as watcher:
        # One copy stalls at a valid packet boundary. Another is interrupted and later resumed.
        with (directory / "OPEN_20260101T000000Z.ts").open("wb", 0) as stalled:
            stalled.write(ts[:half])
            (directory / "CUT_20260101T000000Z.mp4").write_bytes(mp4[: len(mp4) // 2])
            (directory / "nameless.ts").write_bytes(ts)
            for name in ("FIRST", "SECOND"):
                shutil.copy(short_clip, directory / f"{name}_20260101T000000Z.ts")
                wait_until(lambda: name in watcher.status.cameras)  # noqa: B023
            assert [camera.name for camera in archive.cameras()] == ["FIRST", "SECOND"]
            stalled.write(ts[half:])
        (directory / "CUT_20260101T000000Z.mp4").write_bytes(mp4)
        wait_until(lambda: {"OPEN", "CUT"} <= set(watcher.status.cameras))
    assert {(segment.recording.version, segment.recording.duration_us) for segment in archive.segments()} == {
        (1, 3_000_000)
    }
    assert len(os.listdir(directory)) == 5 and not list_failed_findings(archive, directory)


def test_static_http_file_is_not_recorded_repeatedly(archive, tmp_path):
    make_clip(tmp_path / "clip.mkv", 2)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        with run_watcher(archive, [f"http://127.0.0.1:{server.server_port}/clip.mkv"]) as watcher:
            wait_until(lambda: any("seareel ingest" in problem for problem in watcher.status.list_problems()))
        server.shutdown()
    assert not archive.cameras()


def test_camera_state_becomes_stale_without_heartbeat(archive, run_seareel):
    for name, age_us in (("NEW", 0), ("OLD", 60_000_000)):
        archive.orm.save(
            CameraState(
                camera=name,
                state="recording",
                source="",
                host="ship",
                since_us=0,
                reported_us=get_current_time_us() - age_us,
            )
        )
    assert [(state.state, state.healthy) for state in archive.live.states()] == [("recording", True), ("stale", False)]
    assert "OLD: its watcher on ship" in run_seareel("health", status=1).stderr


@pytest.mark.parametrize(
    ("sources", "cameras", "message"),
    [
        (["rtsp://admin:hunter2@127.0.0.1/a"], [], "give --camera"),
        (["rtsp://admin:hun/ter2@127.0.0.1/a"], ["A"], "%2F"),
        (["rtsp://admin:hunter2@127.0.0.1:port/a"], ["A"], "host or port"),
        (["rtsp://admin:hunter2"], ["A"], "host or port"),
        (["rtsp:/admin:hunter2@127.0.0.1/a"], ["A"], "not a file, directory or URL"),
        (["file://admin:hunter2@127.0.0.1/a"], ["A"], "must begin"),
        (["A"], ["rtsp://admin:hunter2@127.0.0.1/a"], "was given a URL"),
        (["rtsp://admin:${NOT_SET}@127.0.0.1/a"], ["A"], "no variable NOT_SET"),
        (["rtsp://127.0.0.1/a", "rtsp://127.0.0.1/b"], ["A"], "one --camera for each"),
        (["rtsp://127.0.0.1/a", "rtsp://127.0.0.1/b"], ["A", "A"], "its own name"),
        (["absent.ts"], ["A"], "no such file"),
    ],
)
def test_invalid_request_error_omits_password(archive, sources, cameras, message):
    with pytest.raises(InputError, match=message) as error_info:
        archive.live.watch(sources, cameras)
    assert "ter2" not in str(error_info.value) and not os.path.exists(archive.location)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hun@ter2@cam:554/h264",
        "rtsp://admin:hun#ter2@cam/h264",
        "rtsp://cam/user=admin_password=hunter2_channel=1_stream=0.sdp",
        "http://cam/videostream.asf?user=admin&pwd=hunter2&resolution=32",
        "http://cam/flv?port=1935&user=admin&Password=hunter2",
        "http://cam/video.cgi?u=admin&p=hunter2",
        "srt://cam:9000?passphrase=hunter2",
    ],
)
def test_passwords_are_redacted_in_all_url_forms(url):
    assert "ter2" not in redact_url(url)


def test_environment_secret_is_not_expanded_in_status(archive, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    watcher = archive.live.watch(["rtsps://127.0.0.1:7441/${SECRET}"], ["CAM"])
    assert watcher.status.list_camera_states()[0].source == "rtsps://127.0.0.1:7441/${SECRET}"


def test_systemd_units_are_valid(tmp_path):
    if not shutil.which("systemd-analyze"):
        skip_missing_dependency("systemd is not installed")
    for template in (Path(__file__).parents[2] / "systemd").iterdir():
        unit = template.read_text().replace("/opt/seareel/bin/seareel", sys.executable)
        (tmp_path / template.name.replace("@", "@reef")).write_text(unit)
    result = subprocess.run(["systemd-analyze", "verify", *tmp_path.glob("*@reef.*")], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
