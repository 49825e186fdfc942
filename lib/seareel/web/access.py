"""The server's access policy: its bind address, allowed host names, passwords and write permission."""

import hmac
import ipaddress
import os
import socket
from dataclasses import dataclass, field

from seareel.core.errors import InputError

PASSWORD_VARIABLE = "SEAREEL_PASSWORD"
READ_ONLY_PASSWORD_VARIABLE = "SEAREEL_READ_ONLY_PASSWORD"
_MIN_PASSWORD_LENGTH = 12


@dataclass(frozen=True)
class User:
    """The user who made a request. `name` is empty if the server requires no password."""

    name: str
    can_write: bool
    is_signed_in: bool = False


@dataclass(frozen=True)
class AccessPolicy:
    """Access settings. Construction raises `InputError` for a weak password, or remote access without a password."""

    host: str = "127.0.0.1"
    allowed_hosts: tuple[str, ...] = ()
    """Additional host names that clients may use, such as that of a proxy."""
    read_only: bool = False
    password: str = field(default="", repr=False)
    read_only_password: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        for variable, secret in (
            (PASSWORD_VARIABLE, self.password),
            (READ_ONLY_PASSWORD_VARIABLE, self.read_only_password),
        ):
            if 0 < len(secret) < _MIN_PASSWORD_LENGTH:
                raise InputError(
                    f"{variable}: this is too easy to guess; use at least {_MIN_PASSWORD_LENGTH} characters"
                )
        if self.password and self.password == self.read_only_password:
            raise InputError(f"{READ_ONLY_PASSWORD_VARIABLE}: it is the same as {PASSWORD_VARIABLE}; choose another")
        if not self.requires_password and (self.allowed_hosts or not _is_loopback(self.host)):
            raise InputError(
                f"{(*self.allowed_hosts, self.host)[0]}: other machines could reach the archive this way; "
                f"first set {PASSWORD_VARIABLE}, {READ_ONLY_PASSWORD_VARIABLE} or both in the environment"
            )

    @classmethod
    def from_environment(cls, host: str, allowed_hosts: tuple[str, ...], read_only: bool) -> AccessPolicy:
        passwords = os.environ.get(PASSWORD_VARIABLE, ""), os.environ.get(READ_ONLY_PASSWORD_VARIABLE, "")
        return cls(host, allowed_hosts, read_only, *passwords)

    @property
    def requires_password(self) -> bool:
        return bool(self.password or self.read_only_password)

    def is_allowed_host(self, host_name: str) -> bool:
        """Return whether a request may use `host_name`. Rejecting unknown names prevents DNS rebinding."""
        if _is_loopback(host_name) or host_name in (allowed.lower() for allowed in (self.host, *self.allowed_hosts)):
            return True
        return not _is_loopback(self.host) and (
            _parse_ip_address(host_name) is not None or host_name == socket.gethostname().lower()
        )

    def authenticate_user(self, name: str, password: str) -> User | None:
        """Return the user with the permission that `password` grants, or None if the password is wrong."""
        for secret, can_write in ((self.password, not self.read_only), (self.read_only_password, False)):
            if secret and hmac.compare_digest(password.encode(errors="replace"), os.fsencode(secret)):
                return User(name, can_write, is_signed_in=True)
        return None


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return name.lower() == "localhost" or bool((address := _parse_ip_address(name)) and address.is_loopback)
