"""Password checks with a rate limit, and the sessions of the people who have signed in."""

import base64
import secrets

from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from seareel.catalog.labels.validation import normalize_author
from seareel.core.errors import InputError
from seareel.web.access import AccessPolicy, User

SESSION_SECONDS = 14 * 86_400
_MAX_FAILED_LOGINS = 20
_LOCKOUT_SECONDS = 60
_MAX_SESSIONS = 10_000


class Authenticator:
    """Checks passwords and session tokens. It is not thread-safe, so use it only in the event loop."""

    def __init__(self, access: AccessPolicy) -> None:
        self._access = access
        self._failed_logins: TTLCache[str, int] = TTLCache(10_000, _LOCKOUT_SECONDS)
        self._user_by_token: TTLCache[str, User] = TTLCache(_MAX_SESSIONS, SESSION_SECONDS)

    def check_password(self, client_address: str, name: str, password: str) -> User | None:
        """Return the user, or None for a wrong password. After too many of those, raise HTTP 429 without checking."""
        if self._failed_logins.get(client_address, 0) >= _MAX_FAILED_LOGINS:
            raise HTTPException(429, "too many wrong passwords; wait a minute", {"Retry-After": str(_LOCKOUT_SECONDS)})
        try:
            user = self._access.authenticate_user(normalize_author(name), password)
        except InputError as error:
            raise HTTPException(400, str(error)) from error
        if user is None:
            self._failed_logins[client_address] = self._failed_logins.get(client_address, 0) + 1
        return user

    def open_session(self, user: User) -> str:
        """Return a new token for `user`."""
        self._user_by_token[token := secrets.token_urlsafe()] = user
        return token

    def find_session_user(self, token: str) -> User | None:
        """Return the user of `token`, or None. A token cannot be guessed, so the rate limit does not apply."""
        return self._user_by_token.get(token)

    def close_session(self, token: str) -> None:
        self._user_by_token.pop(token, None)


def get_client_address(connection: HTTPConnection) -> str:
    return connection.client.host if connection.client else ""


def get_cookie_name(connection: HTTPConnection) -> str:
    """Return the session cookie's name. It includes the port, since browsers share cookies among a host's ports."""
    port = connection.headers["host"].rpartition(":")[2]
    return f"seareel-{port}" if port.isdigit() else "seareel"


def parse_basic_credentials(header: str) -> tuple[str, str]:
    """Return (name, password) from an `Authorization` header, or empty strings if it is not valid Basic."""
    scheme, _, encoded = header.partition(" ")
    try:
        name, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return "", ""
    return (name, password) if scheme.lower() == "basic" else ("", "")
