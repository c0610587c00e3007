"""Who may use the page. It can start commands, so being able to reach its port must not be enough."""

import secrets
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from blitzctl.web.documents import FRAME_SCRIPTS, ORIGIN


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
        host = request.headers.get("Host", "")
        # Any other host name means DNS rebinding by another site.
        if host not in (f"127.0.0.1:{self.port}", f"localhost:{self.port}"):
            raise web.HTTPForbidden(text="This page is served only as 127.0.0.1 or localhost.")
        token, _, path = request.raw_path.partition("?")[0].removeprefix("/").partition("/")
        request[ORIGIN] = f"http://{host}"
        # Browsers omit Origin only where another site could not read the response.
        origins = [None, f"http://{host}"]
        if path in FRAME_SCRIPTS:
            origins.append("null")  # The diagram frame is sandboxed, so it has no origin.
        if request.headers.get("Origin") not in origins:
            raise web.HTTPForbidden(text="Another site may not use this page.")
        given = token.encode(errors="replace")
        if self._one_use_token and secrets.compare_digest(given, self._one_use_token.encode()):
            self._one_use_token = None
            raise web.HTTPFound(f"/{self.token}/")
        if not secrets.compare_digest(given, self.token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `blitz ui` printed.")
        if request.path == f"/{self.token}":
            raise web.HTTPFound(f"/{self.token}/")
        return await handler(request)
