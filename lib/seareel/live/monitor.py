"""Serves a watcher's health check and Prometheus metrics over HTTP."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import urlsplit

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seareel.core.errors import InputError
from seareel.core.timestamps import US_PER_SECOND
from seareel.live.status import CameraStatus, WatcherStatus
from seareel.maintenance.policy.storage import StorageReport

type _MetricDefinitions = dict[str, tuple[str, Callable[[CameraStatus], float]]]


def parse_listen_address(text: str) -> tuple[str, int]:
    """Parse `HOST:PORT` or `PORT` into (host, port). The default host is the loopback address."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise InputError("--listen: this is not an address; write it like 9473, 127.0.0.1:9473 or off")
    return host.strip("[]") or "127.0.0.1", int(port)


class MonitoringServer(ThreadingHTTPServer):
    """Serves `/health` and `/metrics` from a background thread, from construction until `close`."""

    def __init__(self, address: tuple[str, int], status: WatcherStatus) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _RequestHandler)
        self.status, self.registry = status, CollectorRegistry()
        self.registry.register(_MetricsCollector(status))
        ProcessCollector(registry=self.registry)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def server_bind(self) -> None:
        # HTTPServer would resolve its own host name, and wait for a DNS server that a ship may not have.
        TCPServer.server_bind(self)

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}"

    def handle_error(self, *_: object) -> None:
        """Ignore request errors, such as a client that disconnects."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    """Handles GET requests for `/health` and `/metrics`."""

    server: MonitoringServer
    timeout = 10

    def do_GET(self) -> None:
        path, status = urlsplit(self.path).path, self.server.status
        if path == "/metrics":
            self._send_body(200, CONTENT_TYPE_LATEST, generate_latest(self.server.registry))
        elif path == "/health":
            body = {
                "healthy": status.is_healthy,
                "problems": status.list_problems(),
                "cameras": status.list_camera_states(),
                "storage": status.storage,
            }
            self._send_body(200 if body["healthy"] else 503, "application/json", msgspec.json.encode(body) + b"\n")
        else:
            self._send_body(404, "text/plain", b"ask for /health or /metrics\n")

    def _send_body(self, status_code: int, content_type: str, body: bytes) -> None:
        self.send_response(status_code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class _MetricsCollector(Collector):
    """Converts a `WatcherStatus` to Prometheus metrics."""

    def __init__(self, status: WatcherStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, cameras = self._status, list(self._status.cameras.values())
        yield GaugeMetricFamily("seareel_healthy", "Whether the health check passes", status.is_healthy)
        yield GaugeMetricFamily("seareel_spool_used_ratio", "At 1, footage is dropped", status.spool_used_fraction)
        gauges: _MetricDefinitions = {
            "camera_up": (
                "Whether the camera is recording or waiting for files",
                lambda camera: camera.state in ("recording", "waiting"),
            ),
            "spool_bytes": ("Bytes waiting to be archived", lambda camera: camera.spool_bytes),
            "last_picture_timestamp_seconds": (
                "The newest frame's capture time",
                lambda camera: (camera.last_frame_us or 0) / US_PER_SECOND,
            ),
            "archived_timestamp_seconds": (
                "End time of archived footage",
                lambda camera: (camera.archived_us or 0) / US_PER_SECOND,
            ),
        }
        counters: _MetricDefinitions = {
            "pictures": ("Frames received", lambda camera: camera.frame_count),
            "received_bytes": ("Bytes received", lambda camera: camera.received_bytes),
            "dropped_pictures": (
                "Frames dropped because the spool was full",
                lambda camera: camera.dropped_frame_count,
            ),
            "reconnects": ("Times that the source was lost", lambda camera: camera.reconnect_count),
        }
        for family_type, definitions in ((GaugeMetricFamily, gauges), (CounterMetricFamily, counters)):
            for name, (description, get_value) in definitions.items():
                values = {camera.name: get_value(camera) for camera in cameras}
                yield _build_metric_family(family_type, name, description, "camera", values)
        yield _build_metric_family(CounterMetricFamily, "firings", "Times that a cue fired", "cue", status.firings)
        yield _build_metric_family(
            CounterMetricFamily, "failed_actions", "Actions that failed", "cue", status.failed_actions
        )
        yield _build_metric_family(CounterMetricFamily, "readings", "Readings received", "sensor", status.readings)
        if status.storage:
            yield from _iter_storage_metrics(status.storage)


def _iter_storage_metrics(storage: StorageReport) -> Iterator[Metric]:
    gauges = {
        "local_video_bytes": ("Video that is not on a tier", storage.local_bytes),
        "disk_free_bytes": ("Free space on the archive's disk", storage.free_bytes),
        "disk_full_days": ("Days until that disk is full, if nothing is freed", storage.days_until_full),
    }
    for name, (description, value) in gauges.items():
        if value is not None:
            yield GaugeMetricFamily(f"seareel_{name}", description, value)
    tier_bytes = {tier.url: tier.bytes for tier in storage.tiers}
    yield _build_metric_family(GaugeMetricFamily, "tier_bytes", "Size of a tier's objects", "tier", tier_bytes)


def _build_metric_family(
    family_type: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    description: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = family_type(f"seareel_{name}", description, labels=[label])
    for key, value in list(values.items()):
        family.add_metric([key], value)
    return family
