"""The page's HTML documents, and the content security policy of every response."""

import base64
import hashlib
import re
from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).parent / "static"
FRAME_SCRIPTS = ("vendor/mermaid/mermaid.min.js", "parts/diagram/frame.js")
ORIGIN = web.RequestKey("origin", str)
"""The origin that the browser asked, which behind a proxy is not the one that was asked here."""

_POLICY = "Content-Security-Policy"
_ALLOW_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'"
_HEADERS = {
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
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
        f"connect-src ws{request[ORIGIN].removeprefix('http')}; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'",
    )


async def diagram_frame(request: web.Request) -> web.Response:
    """Mermaid writes markup and styles. It does that here, with no origin and no network."""
    return _document(
        (STATIC / "diagram.html").read_text(),
        f"script-src {request[ORIGIN]}; style-src 'unsafe-inline'; frame-ancestors 'self'; "
        "sandbox allow-scripts",
    )


def pairing_page(status: int = 200) -> web.Response:
    policy = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-ancestors 'none'"
    response = _document((STATIC / "pair.html").read_text(), policy)
    response.set_status(status)
    return response


def _document(text: str, policy: str) -> web.Response:
    return web.Response(text=text, content_type="text/html", headers={_POLICY: f"{_ALLOW_NOTHING}; {policy}"})
