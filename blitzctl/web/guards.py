"""Who may use the page. It can start commands, so being able to reach its port must not be enough."""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

STATIC = Path(__file__).parent / "static"

_FRAME_SCRIPTS = ("vendor/mermaid/mermaid.min.js", "parts/diagram/frame.js")

_POLICY = "Content-Security-Policy"
_ALLOW_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'"
_HEADERS = {
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def _secret() -> str:
    return secrets.token_urlsafe(24)


@dataclass
class Guards:
    """The token is the first part of every path. A cookie would also go to every other port of 127.0.0.1."""

    port: int
    token: str = field(default_factory=_secret, repr=False)
    _one_use_token: str | None = field(default=None, repr=False)

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}/{self.token}/"

    def address_for_one_use(self) -> str:
        """A single-use address for a browser's command line, which other users can read."""
        self._one_use_token = _secret()
        return f"http://127.0.0.1:{self.port}/{self._one_use_token}/"

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host")
        # Any other host name means DNS rebinding by another site.
        if host not in (f"127.0.0.1:{self.port}", f"localhost:{self.port}"):
            raise web.HTTPForbidden(text="This page is served only as 127.0.0.1 or localhost.")
        token, _, path = request.raw_path.partition("?")[0].removeprefix("/").partition("/")
        # Browsers omit Origin only where another site could not read the response.
        origins = [None, f"http://{host}"]
        if path in _FRAME_SCRIPTS:
            origins.append("null")  # The diagram frame is sandboxed, so it has no origin.
        if request.headers.get("Origin") not in origins:
            raise web.HTTPForbidden(text="Another site may not use this page.")
        given = token.encode(errors="replace")
        if self._one_use_token and secrets.compare_digest(given, self._one_use_token.encode()):
            self._one_use_token = None
            raise web.HTTPFound(f"/{self.token}/")
        if not secrets.compare_digest(given, self.token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `blitz ui` printed.")
        return await handler(request)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """A response with no policy of its own, such as a model's SVG, can run and load nothing."""
        response.headers.update(_HEADERS)
        response.headers.setdefault(_POLICY, f"{_ALLOW_NOTHING}; style-src 'unsafe-inline'; sandbox")


async def page(request: web.Request) -> web.Response:
    text = (STATIC / "index.html").read_text()
    [import_map] = re.findall(r'<script type="importmap">(.*?)</script>', text, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()
    return _document(
        text,
        f"script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self' blob:; frame-src 'self'; "
        f"connect-src ws://{request.host}; frame-ancestors 'none'; require-trusted-types-for 'script'",
    )


async def diagram_frame(request: web.Request) -> web.Response:
    """Mermaid writes markup and styles. It does that here, with no origin and no network."""
    return _document(
        (STATIC / "diagram.html").read_text(),
        f"script-src http://{request.host}; style-src 'unsafe-inline'; frame-ancestors 'self'; "
        "sandbox allow-scripts",
    )


def _document(text: str, policy: str) -> web.Response:
    return web.Response(text=text, content_type="text/html", headers={_POLICY: f"{_ALLOW_NOTHING}; {policy}"})
