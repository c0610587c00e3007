"""Hosts and addresses in one spelling, so that no other spelling gets past a rule."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_PATTERN = re.compile(
    r"(?:https?://)?(\*\.)?(\[[^]]+\]|[^:/]+|[\da-f:]*::[\da-f:]*)(?::(\d{1,5}|\*))?(?:/\**)?"
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class Site:
    host: str
    port: int

    @classmethod
    def at(cls, host: str, port: int) -> Self:
        """Raises ValueError."""
        return cls(_canonical(host), port)

    @classmethod
    def of(cls, url: str) -> Self:
        """Raises ValueError, also for what browsers and libraries would read in different ways."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError("it must start with http:// or https://")
        if "@" in parts.netloc:
            raise ValueError("it must hold no user name or password")
        if "\\" in parts.netloc or not parts.hostname or parts.port == 0:
            raise ValueError("it names no host")
        return cls.at(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))

    @property
    def is_plainly_local(self) -> bool:
        """Whether the host is local, as far as can be told with no DNS look-up."""
        with suppress(ValueError):
            return not is_public(self.host)
        return self.host.rpartition(".")[2] == "localhost"

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port in (80, 443) else f"{host}:{self.port}"


@dataclass(frozen=True)
class SitePattern:
    """A host, `*.NAME` for its subdomains, or `*`. With no `:port` it matches every port."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        if form := _PATTERN.fullmatch(text.lower()):
            with suppress(ValueError):
                host = "*" if form[2] == "*" else (form[1] or "") + _canonical(form[2].strip("[]"))
                return cls(host, None if form[3] in (None, "*") else int(form[3]))
        raise ValueError("name a host with no path, like a.example, *.a.example or localhost:3000")

    def covers(self, site: Site) -> bool:
        is_under = self.host.startswith("*") and site.host.endswith(self.host[1:])
        return self.names(site) or (is_under and self.port in (None, site.port))

    def names(self, site: Site) -> bool:
        return self.host == site.host and self.port in (None, site.port)


def is_public(address: str) -> bool:
    """Raises ValueError for a host name, as opposed to an IP address."""
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address):
        if parsed in _NAT64:
            return is_public(str(ipaddress.IPv4Address(parsed.packed[-4:])))
        if inner := parsed.ipv4_mapped or parsed.sixtofour:
            return is_public(str(inner))
        if parsed.is_site_local:
            return False
    return parsed.is_global and not parsed.is_multicast and not parsed.is_reserved


def _canonical(host: str) -> str:
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    if not host.isascii():
        import yarl

        host = yarl.URL.build(host=host).raw_host or ""
    host = host.lower().removesuffix(".")
    if not _NAME.fullmatch(host) or len(host) > 253:
        raise ValueError("its host is not a valid name")
    # 2130706433, 0x7f.1 and 0177.0.0.1 are addresses too.
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return host
