"""Access control, input validation and resource limits of the web server."""

import io
import socket
import subprocess
import threading
import time
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import uvicorn

from browser_fixtures import HTML_CAMERA_NAME, format_time, run_server
from seareel import Archive, InputError
from seareel.video.decode import Decoder
from seareel.web import export_worker
from seareel.web.access import PASSWORD_VARIABLE, READ_ONLY_PASSWORD_VARIABLE, AccessPolicy
from seareel.web.app import create_app
from seareel.web.guard import MAX_JSON_BYTES, MAX_UPLOAD_BYTES
from streaming_limits import is_idle

pytestmark = pytest.mark.xdist_group("web")

WRITER_PASSWORD, READER_PASSWORD = "a long pässword: one", "another long password"
LABEL = {"camera": "CAM", "start": format_time(13), "name": "fish"}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def send_raw_request(url, method, target, *headers, body=""):
    """Send an HTTP request without client-side normalization, and return the open socket."""
    url_parts = urlsplit(url)
    connection = socket.create_connection((url_parts.hostname, url_parts.port), 120)
    connection.sendall(
        "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {url_parts.netloc}", *headers, "", body]).encode()
    )
    return connection


def read_status_code(connection):
    with connection:
        return int(connection.recv(1000).split()[1])


def test_server_listens_only_on_loopback(server):
    listen_addresses = [
        connection.laddr.ip
        for connection in psutil.Process(server.process.pid).net_connections()
        if connection.status == "LISTEN"
    ]
    assert listen_addresses == ["127.0.0.1"]


@pytest.mark.parametrize(
    "host", ["example.org", "localhost.example.org", "127.0.0.1.example.org:80", "a@localhost", "192.0.2.1", ""]
)
def test_unknown_host_header_is_rejected(server, host):
    assert {server.http.get(path, headers={"Host": host}).status_code for path in ("", "api/cameras")} == {421}
    assert server.http.get("api/cameras", headers={"Host": "LocalHost:9"}).status_code == 200


@pytest.mark.parametrize(
    "remote_options", [("--host", "0.0.0.0"), ("--host", ""), ("--allow-host", "reel.example.org")]
)
def test_remote_access_requires_password(run_seareel, remote_options):
    assert PASSWORD_VARIABLE in run_seareel("serve", "--read-only", *remote_options, status=1).stderr


def test_weak_password_is_rejected_and_not_echoed():
    for secrets in ({"password": "hunter2"}, {"password": WRITER_PASSWORD, "read_only_password": WRITER_PASSWORD}):
        with pytest.raises(InputError) as error:
            AccessPolicy("0.0.0.0", **secrets)
        assert secrets["password"] not in str(error.value)
    access = AccessPolicy("0.0.0.0", ("Reel.example.org",), password=WRITER_PASSWORD)
    assert WRITER_PASSWORD not in repr(access)
    assert [access.is_allowed_host(name) for name in ("192.0.2.1", "reel.example.org", "example.org")] == [
        True,
        True,
        False,
    ]


def test_port_in_use_gives_one_line_error(run_seareel, server):
    assert (
        "already in use; choose another" in run_seareel("serve", "--port", urlsplit(server.url).port, status=1).stderr
    )


def test_passwords_determine_roles_over_https(server, tmp_path):
    pem = tmp_path / "both.pem"
    openssl_command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -out -"
    )
    pem.write_bytes(subprocess.run(openssl_command.split(), capture_output=True, check=True).stdout)
    secrets = {PASSWORD_VARIABLE: WRITER_PASSWORD, READ_ONLY_PASSWORD_VARIABLE: READER_PASSWORD}
    with (
        run_server(server.archive.location, "--host", "127.0.0.2", "--certificate", pem, **secrets) as https_server,
        httpx.Client(base_url=https_server.url, verify=False, trust_env=False, timeout=120) as http,
    ):
        assert https_server.url.startswith("https://127.0.0.2:")
        reader, writer = ("guest", READER_PASSWORD), ("Ásta", WRITER_PASSWORD)
        paths = http.get("api/openapi.json", auth=reader).json()["paths"]
        operations = [(method, path) for path, methods in paths.items() for method in methods if path != "/api/session"]
        assert {
            http.request(*operation).status_code for operation in [*operations, ("get", ""), ("get", "main.js")]
        } == {401}
        permitted = {
            operation
            for operation in operations
            if operation[0] != "get" and http.request(*operation, auth=reader).status_code != 403
        }
        assert permitted == {
            ("post", f"/api/{path}") for path in ("search/picture", "stills/search/picture", "exports")
        }
        response = http.post("api/session", json={"name": "guest", "password": READER_PASSWORD})
        assert "; Secure" in response.headers["Set-Cookie"]
        assert (http.get("api/about").json()["viewer"], http.post("api/labels", json=LABEL).status_code) == (
            "guest",
            403,
        )
        http.delete("api/session")
        assert (
            http.get("api/fragment", params={"camera": "CAM", "time": format_time(0)}, auth=reader).status_code == 200
        )
        assert http.post("api/labels", json=LABEL | {"author": "another"}, auth=writer).json()["author"] == "Ásta"
        failed_statuses = [http.get("", auth=("guest", f"wrong {n}")).status_code for n in range(25)]
        assert failed_statuses == [401] * 20 + [429] * 5


def test_read_only_mode_overrides_writer_password():
    assert (
        not AccessPolicy(read_only=True, password=WRITER_PASSWORD)
        .authenticate_user("keeper", WRITER_PASSWORD)
        .can_write
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Referer": "http://example.org/page"},
    ],
)
def test_cross_site_requests_are_rejected(server, headers):
    responses = [
        server.http.request(method, "api/labels", json=LABEL, headers=headers) for method in ("GET", "POST", "OPTIONS")
    ]
    assert [response.status_code for response in responses] == [403] * 3
    assert not any(name.startswith("access-control") for response in responses for name in response.headers)
    assert server.http.get("", headers=headers).status_code == 200


def test_cross_site_page_can_only_link_to_server(server, browser, tmp_path):
    (tmp_path / "index.html").write_text(f'<a href="{server.url}#/search">link</a><iframe src="{server.url}"></iframe>')
    script = """async ([url, label, time]) => {
      const loads = (tag, path) => new Promise((resolve) => {
        const [onload, onerror] = [() => resolve(true), () => resolve(false)];
        const element = document.body.appendChild(document.createElement(tag));
        Object.assign(element, { onload, onloadeddata: onload, onerror, src: url + path });
      });
      await fetch(url + "api/labels", { method: "POST", mode: "no-cors", body: JSON.stringify(label) }).catch(() => {});
      const read = await fetch(url + "api/cameras").then(() => true, () => false);
      const where = `?camera=CAM&time=${time}`;
      return [read, await loads("img", "api/frame" + where), await loads("video", "api/fragment" + where)];
    }"""
    before = list(server.archive.labels.list())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://localhost:{other_site.server_port}/")
        assert page.evaluate(script, [server.url, LABEL, format_time(13)]) == [False] * 3
        assert page.frames[1].locator(".brand").count() == 0
        page.click("a")
        page.wait_for_selector(".result")
        page.close()
        other_site.shutdown()
    assert list(server.archive.labels.list()) == before


@pytest.mark.parametrize("path", ["", "api/cameras", "api/none", "api/frame"])
def test_every_response_forbids_embedding(server, path):
    headers = server.http.get(path).headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert (headers["Cross-Origin-Resource-Policy"], headers["X-Content-Type-Options"]) == ("same-origin", "nosniff")


def test_no_request_reads_a_file_outside_the_archive(server, tmp_path):
    (outside := tmp_path / "outside.jpg").write_bytes(server.get("frame", camera="CAM", time=format_time(13)).content)
    for path, name in (
        ("search", "like"),
        ("stills/search", "like"),
        ("still", "name"),
        ("still/thumbnail", "name"),
        ("crop", "key"),
    ):
        assert server.get(path, **{name: str(outside)}).status_code == 400
    assert server.get("download", id=f"../{tmp_path.name}").status_code == 404
    for target in ("/../app.py", "/%2e%2e/app.py", "/views/..%2f..%2fapp.py", f"/{outside}"):
        assert read_status_code(send_raw_request(server.url, "GET", target)) == 404
    assert (
        server.http.post("api/exports", json={"kind": "ifdo", "camera": "CAM", "header": str(outside)}).status_code
        == 422
    )


def test_markup_is_escaped_in_file_names_and_headers(server):
    export = server.http.post(
        "api/exports", json={"kind": "clip", "camera": HTML_CAMERA_NAME, "container": "mov"}
    ).json()
    response = server.get("download", id=export["id"])
    stem = "img-src-x-onerror-window-ran-1_clip"
    assert response.headers["Content-Disposition"] == f'attachment; filename="{stem}.zip"'
    assert zipfile.ZipFile(io.BytesIO(response.content)).namelist() == [f"{stem}.mov", f"{stem}.mov.json"]
    image_bytes = server.get("frame", camera="CAM", time=format_time(13)).content
    still = server.http.post("api/stills", params={"file_name": '../a"; b=é.html'}, content=image_bytes).json()
    response = server.get("still", name=still["name"])
    assert response.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%22%3B%20b%3D%C3%A9.html"
    assert (response.content, response.headers["Content-Type"]) == (image_bytes, "application/octet-stream")


def test_markup_is_escaped_in_every_view(page, server):
    server.archive.labels.add(
        HTML_CAMERA_NAME,
        format_time(1),
        name=HTML_CAMERA_NAME,
        taxon=HTML_CAMERA_NAME,
        note=HTML_CAMERA_NAME,
        author=HTML_CAMERA_NAME,
    )
    server.archive.stills.add_bytes(
        server.get("frame", camera="CAM", time=format_time(33)).content,
        HTML_CAMERA_NAME + "<b>.jpg",
        camera=HTML_CAMERA_NAME,
    )
    ready_selectors = {
        "watch": ".state.seen",
        "review": ".labels li",
        "search": ".result",
        "stills": ".result",
        "export": ".kinds",
    }
    for view, selector in (ready_selectors | {"overview": ".facts", "audit": ".figures", "masks": ".canvas"}).items():
        page.show(view, camera=HTML_CAMERA_NAME, **({"show": "all"} if view == "review" else {}))
        page.wait_for_selector(f".{view} {selector}")
        assert HTML_CAMERA_NAME in page.locator("main").text_content()
        assert page.evaluate("() => [window.ran, document.querySelector('img[src=x]')]") == [None, None]


def test_oversized_body_is_rejected_before_reading(server):
    for path, max_bytes in (("/api/stills", MAX_UPLOAD_BYTES), ("/api/labels", MAX_JSON_BYTES)):
        assert read_status_code(send_raw_request(server.url, "POST", path, f"Content-Length: {max_bytes + 1}")) == 413
    assert server.http.post("api/labels", content=iter([b" " * MAX_JSON_BYTES, b"{}"])).status_code == 413


@pytest.mark.parametrize(
    ("path", "params"),
    [
        ("timeline", {"bins": 10**9}),
        ("timeline", {"start": "yesterday-ish"}),
        ("events", {"limit": 10**9}),
        ("fragment", {"speed": 10**9}),
        ("fragment", {"camera": "nobody"}),
        ("thumbnail", {"width": 10**5}),
        ("labels", {"camera": "x" * 10_000}),
    ],
)
def test_out_of_range_parameter_gives_one_line_error(server, path, params):
    response = server.get(
        path, **{"camera": "CAM", "time": format_time(0), "start": format_time(0), "end": format_time(9)} | params
    )
    assert response.is_client_error
    assert len(response.json()["error"].splitlines()) == 1


def test_oversized_export_is_rejected_before_starting(server, monkeypatch):
    monkeypatch.setattr(export_worker, "MAX_EXPORT_HOURS", 0.01)
    export_worker.check_export_limits(server.archive, export_worker.Export("clip", "CAM"))
    with pytest.raises(InputError, match="choose a shorter time"):
        export_worker.check_export_limits(server.archive, export_worker.Export("clip", "CAM", dense_only=False))


def test_client_disconnect_cancels_export(server):
    request_body = '{"kind": "clip", "camera": "MIXED", "dense_only": false}'
    headers = f"Content-Length: {len(request_body)}", "Content-Type: application/json"
    with send_raw_request(server.url, "POST", "/api/exports", *headers, body=request_body):
        (worker,) = wait_until(psutil.Process(server.process.pid).children)
        wait_until(lambda: export_worker.__name__ in worker.cmdline())
        # A suspended worker can exit only if the server kills it.
        worker.suspend()
    wait_until(lambda: not worker.is_running())


def test_client_disconnect_cancels_transcode_and_releases_slot(populated_archive_path, monkeypatch):
    original, decoded, resume, cancel_events = Decoder._prepare_packet, [], threading.Event(), []
    monkeypatch.setattr(
        Decoder, "_prepare_packet", lambda *arguments: (decoded.append(1), resume.wait(120)) and original(*arguments)
    )
    with Archive(populated_archive_path) as archive, socket.create_server(("127.0.0.1", 0)) as listener:
        archive.streams.set_limits(max_transcodes=1)
        fragment = archive.streams.fragment

        def record_cancel_event(*args, **kwargs):
            cancel_events.append(kwargs["cancel_event"])
            return fragment(*args, **kwargs)

        monkeypatch.setattr(archive.streams, "fragment", record_cancel_event)
        http_server = uvicorn.Server(uvicorn.Config(create_app(archive, AccessPolicy()), log_config=None, ws="none"))
        (thread := threading.Thread(target=http_server.run, args=([listener],), daemon=True)).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with send_raw_request(url, "GET", f"/api/fragment?camera=prores&time={format_time(0)}"):
            wait_until(lambda: decoded)
            busy_response = httpx.get(
                f"{url}/api/fragment?camera=mjpeg&time={format_time(0)}", trust_env=False, timeout=120
            )
            assert (busy_response.status_code, busy_response.headers["Retry-After"]) == (429, "1")
        assert cancel_events[0].wait(120)
        resume.set()
        wait_until(lambda: is_idle(archive.streams.transcode_limiter))
        assert (len(decoded), archive.streams.video_cache.currsize) == (1, 0)
        http_server.should_exit = True
        thread.join()
