"""ASGI middleware that checks the host, origin, credentials and size of every request before it is routed."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seareel.web.access import AccessPolicy, User
from seareel.web.sessions import Authenticator, get_client_address, get_cookie_name, parse_basic_credentials

MAX_UPLOAD_BYTES = 64_000_000
MAX_JSON_BYTES = 1_000_000
_MAX_QUERY_BYTES = 8_000

_UPLOAD_PATHS = {"/api/search/picture", "/api/stills/search/picture", "/api/stills"}
# These POST requests change nothing. Every other request except GET and HEAD needs write permission.
_READ_ONLY_POST_PATHS = {"/api/search/picture", "/api/stills/search/picture", "/api/exports"}
_SIGN_IN_PAGE = Path(__file__).with_name("page") / "sign-in.html"
# These need no credentials: signing in and out, and the files of the sign-in page.
_PUBLIC_PATHS = {"/api/session", "/sign-in.js", "/styles/base.css", "/styles/sign-in.css", "/icon.svg"}
_HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; media-src blob:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class SecurityMiddleware:
    """Rejects requests that violate the access policy, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, access: AccessPolicy) -> None:
        self._app, self._access = app, access
        self._authenticator = Authenticator(access)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                response_headers = MutableHeaders(scope=message)
                response_headers.update(_SECURITY_HEADERS)
                response_headers.setdefault("Cache-Control", "private, no-cache")
            await send(message)

        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_host(headers)
            _check_same_origin(scope, headers)
            user = None
            if scope["path"] not in _PUBLIC_PATHS:
                if not (user := self._authenticate_request(HTTPConnection(scope))):
                    return await _build_challenge(scope, headers)(scope, receive, send_with_headers)
                is_write = scope["method"] not in ("GET", "HEAD") and scope["path"] not in _READ_ONLY_POST_PATHS
                if is_write and not user.can_write:
                    raise HTTPException(403, "you may only read this archive; ask its administrator for write access")
            receive = _limit_request_size(scope, headers, receive)
        except HTTPException as error:
            response = JSONResponse({"error": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, send_with_headers)
        state = {**scope.get("state", {}), "authenticator": self._authenticator}
        return await self._app({**scope, "user": user, "state": state}, receive, send_with_headers)

    def _check_host(self, headers: Headers) -> None:
        host = _HOST_PATTERN.fullmatch(headers.get("host", "").lower())
        if not (host and self._access.is_allowed_host(host["ipv6"] or host["name"])):
            raise HTTPException(421, "this host name is not allowed for the server; start it with --allow-host NAME")

    def _authenticate_request(self, connection: HTTPConnection) -> User | None:
        """Return the user of the request's session or Basic credentials, or None if it has no valid ones."""
        if not self._access.requires_password:
            return User("", not self._access.read_only)
        if user := self._authenticator.find_session_user(connection.cookies.get(get_cookie_name(connection), "")):
            return user
        if authorization := connection.headers.get("authorization"):
            credentials = parse_basic_credentials(authorization)
            return self._authenticator.check_password(get_client_address(connection), *credentials)
        return None


def _build_challenge(scope: Scope, headers: Headers) -> Response:
    """Return the 401 response. A browser gets no Basic challenge, because it could not sign out of that."""
    is_navigation = "text/html" in headers.get("accept", "")
    scheme = "Cookie" if is_navigation or "referer" in headers else "Basic"
    challenge = {"WWW-Authenticate": f'{scheme} realm="Seareel", charset="UTF-8"'}
    if is_navigation and scope["path"] in ("/", "/index.html"):
        return HTMLResponse(_SIGN_IN_PAGE.read_bytes(), 401, challenge)
    return JSONResponse(
        {"error": "give your name, which signs your labels, and this archive's password"}, 401, challenge
    )


def _check_same_origin(scope: Scope, headers: Headers) -> None:
    """Reject every cross-origin request except navigation to the page itself.

    Over plain HTTP to another machine, browsers send no Sec-Fetch headers. They still send `Origin` with every write,
    and `_SECURITY_HEADERS` prevent them from displaying or embedding a response.
    """
    if scope["method"] == "GET" and scope["path"] == "/" and headers.get("sec-fetch-dest", "document") == "document":
        return
    if fetch_site := headers.get("sec-fetch-site"):
        is_same_origin = fetch_site in ("same-origin", "none")
    else:
        source = headers.get("origin") or headers.get("referer")
        try:
            is_same_origin = source is None or urlsplit(source).netloc.lower() == headers["host"].lower()
        except ValueError:
            is_same_origin = False
    if not is_same_origin:
        raise HTTPException(403, "another site made this request; open Seareel's own page")


def _limit_request_size(scope: Scope, headers: Headers, receive: Receive) -> Receive:
    """Reject an oversized query or `Content-Length`, and return a `receive` that raises once the body is too large."""
    if len(scope["query_string"]) > _MAX_QUERY_BYTES:
        raise HTTPException(414, f"this URL is too long; a query has at most {_MAX_QUERY_BYTES:,} bytes")
    max_bytes = remaining_bytes = MAX_UPLOAD_BYTES if scope["path"] in _UPLOAD_PATHS else MAX_JSON_BYTES
    too_large_error = HTTPException(413, f"the request body is too large; send at most {max_bytes // 1_000_000} MB")
    if int(headers.get("content-length", 0)) > max_bytes:
        raise too_large_error

    async def receive_limited() -> Message:
        nonlocal remaining_bytes
        message = await receive()
        remaining_bytes -= len(message.get("body", b""))
        if remaining_bytes < 0:
            raise too_large_error
        return message

    return receive_limited
