"""Who may use the page at its public address: a paired device, and only from the page itself."""

import time
from collections import deque
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from blitzctl.web.devices import Devices
from blitzctl.web.documents import FRAME_SCRIPTS, ORIGIN, pairing_page

_COOKIE = "__Host-blitz-device"
# The longest that browsers keep one. Each visit renews it.
_COOKIE_SECONDS = 400 * 24 * 3600
_MAX_GUESSES, _GUESS_SECONDS = 10, 60
# They are the same in every copy of Blitz. The diagram frame has no origin, so it sends no cookie.
_OPEN_FILES = ("pair.js", "icon.svg", "styles/base.css", "styles/parts.css", *FRAME_SCRIPTS)
_PLATFORMS = ("iPhone", "iPad", "Android", "Windows", "Macintosh", "Linux")
_BROWSERS = {
    "Firefox": "Firefox",
    "FxiOS": "Firefox",
    "Edg": "Edge",
    "Chrome": "Chrome",
    "CriOS": "Chrome",
    "Safari": "Safari",
}


@dataclass
class PublicGate:
    origin: str
    devices: Devices
    port: int
    """The proxy's target. The local address has another port, so its token opens nothing here."""
    _guesses: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_GUESSES))
    """When the last wrong codes came. They count together, since a proxy hides who sent each."""

    @property
    def hosts(self) -> set[str]:
        """Some proxies pass the host without its port, and some put their target in its place."""
        url = urlsplit(self.origin)
        bare = url.netloc.removesuffix(f":{url.port}")
        return {bare, f"{bare}:{url.port or 443}", f"127.0.0.1:{self.port}", f"localhost:{self.port}"}

    def is_paired(self, request: web.Request) -> bool:
        return self.devices.knows(request.cookies.get(_COOKIE, ""))

    @web.middleware
    async def check_host(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Host", "").lower() not in self.hosts:
            raise web.HTTPForbidden(text="This page is served only at its --public-url.")
        request[ORIGIN] = self.origin
        return await self._check_device(request, handler)

    async def _check_device(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        path, origin = request.raw_path.partition("?")[0].removeprefix("/"), request.headers.get("Origin")
        # A browser always names its origin when it acts. A cookie alone comes with any site's request.
        acts = request.method != "GET" or "Upgrade" in request.headers or path == "api"
        if origin != self.origin and (acts or origin not in (None, *["null"] * (path in FRAME_SCRIPTS))):
            raise web.HTTPForbidden(text="Another site may not use this page.")
        if (
            path
            and path not in ("pair", *FRAME_SCRIPTS)
            and request.headers.get("Sec-Fetch-Site", "").endswith("-site")
        ):
            raise web.HTTPForbidden(text="Another site may not use this page.")
        if path == "pair":
            return await self._pair(request) if acts else pairing_page()
        if path in _OPEN_FILES:
            return await handler(request)
        if not self.is_paired(request):
            if path:
                raise web.HTTPForbidden(text="This device is not paired.")
            return pairing_page(status=403)
        response = await handler(request)
        if not path:
            self._keep_paired(response, request.cookies[_COOKIE])
        return response

    async def _pair(self, request: web.Request) -> web.Response:
        code = (await request.content.read(100)).decode(errors="replace")
        if len(self._guesses) == _MAX_GUESSES and time.monotonic() - self._guesses[0] < _GUESS_SECONDS:
            raise web.HTTPTooManyRequests(
                text="Too many wrong codes. Try again in a minute.",
                headers={"Retry-After": str(_GUESS_SECONDS)},
            )
        if not (secret := self.devices.pair(code, _device_name(request.headers.get("User-Agent", "")))):
            self._guesses.append(time.monotonic())
            raise web.HTTPForbidden(text="That code is wrong, used or too old. Get a new one.")
        response = web.Response(status=204)
        self._keep_paired(response, secret)
        return response

    def _keep_paired(self, response: web.StreamResponse, secret: str) -> None:
        self.devices.note_seen(secret)
        # Lax, so that a link in a notification opens the page.
        response.set_cookie(
            _COOKIE, secret, max_age=_COOKIE_SECONDS, secure=True, httponly=True, samesite="Lax"
        )


def _device_name(agent: str) -> str:
    browser = next((name for mark, name in _BROWSERS.items() if mark in agent), "A browser")
    return next((f"{browser} on {name}" for name in _PLATFORMS if name in agent), browser)
