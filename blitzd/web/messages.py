"""What is sent to a site, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from blitzd.core.sites import Site

MAX_BYTES = 20 * 2**20
"""The limit on a reply's body, after decompression."""


@dataclass(frozen=True)
class Request:
    site: Site
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    json: object = None
    """A JSON body, which makes the request a POST."""


@dataclass(frozen=True)
class Reply:
    status: int
    media_type: str
    charset: str | None
    body: bytes
    location: str
