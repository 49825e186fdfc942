"""Runs the web application under Uvicorn."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Callable

import uvicorn

from seareel.archive import Archive
from seareel.core.errors import InputError
from seareel.web.access import AccessPolicy
from seareel.web.app import create_app


def _is_unrelated_to_shutdown(record: logging.LogRecord) -> bool:
    """Return False for Uvicorn's reports of the requests that it cancels when the user stops the server."""
    is_cancellation = isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not is_cancellation and "timeout graceful shutdown exceeded" not in str(record.msg)


def run_server(
    archive: Archive,
    access: AccessPolicy,
    port: int,
    tls: tuple[str, str | None] | None,
    on_ready: Callable[[str], object],
) -> None:
    """Serve `archive` until interrupted. `tls` is (certificate file, key file). `on_ready` receives the page's URL."""
    # A store that cannot be opened fails here, and not on each request.
    if archive.exists():
        archive.cameras()
    config = uvicorn.Config(
        create_app(archive, access),
        ws="none",
        log_level="error",
        server_header=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=2,
        ssl_certfile=tls[0] if tls else None,
        ssl_keyfile=tls[1] if tls else None,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_unrelated_to_shutdown)
    try:
        config.load()
    except ssl.SSLError as error:
        raise InputError(f"{config.ssl_certfile}: not a certificate with its key; give both as PEM files") from error
    is_ipv6 = ":" in access.host
    try:
        listener = socket.create_server((access.host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"{access.host} port {port}: {cause.lower()}; choose another --host or --port") from error
    with listener:
        # With Nagle's algorithm, each small response waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host_name = (
            socket.gethostname() if access.host in ("0.0.0.0", "::") else f"[{access.host}]" if is_ipv6 else access.host
        )
        on_ready(f"{'https' if tls else 'http'}://{host_name}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])
