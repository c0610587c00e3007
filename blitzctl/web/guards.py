"""Who may use the page. It can start commands, so being able to reach its port must not be enough."""

import secrets
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from blitzctl.web.documents import FRAME_SCRIPTS, ORIGIN
from blitzctl.web.public import PublicGate

_FORWARDING_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


def _secret() -> str:
    return secrets.token_urlsafe(24)


@dataclass
class Guards:
    """The token is the first part of every path. A cookie would also go to every other port of 127.0.0.1."""

    port: int
    public: PublicGate | None = None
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
        is_local = host in (f"127.0.0.1:{self.port}", f"localhost:{self.port}")
        # Any other host name means DNS rebinding by another site.
        if not (is_local or (self.public and host.lower() in self.public.hosts)):
            raise web.HTTPForbidden(
                text="This page is served only as 127.0.0.1 or localhost, or at its --public-url."
            )
        token, _, path = request.raw_path.partition("?")[0].removeprefix("/").partition("/")
        if self.public and not self._is_local_address(request, token, is_local=is_local):
            request[ORIGIN] = self.public.origin
            return await self.public.check_request(request, handler)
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
        return await handler(request)

    def admits(self, request: web.Request) -> bool:
        """Whether a request that has passed would still pass. A device may have been revoked since."""
        return not self.public or request[ORIGIN] != self.public.origin or self.public.is_paired(request)

    def _is_local_address(self, request: web.Request, token: str, *, is_local: bool) -> bool:
        """The token opens nothing through the proxy. Some proxies put their target's name in Host."""
        given = token.encode(errors="replace")
        is_known = any(
            secrets.compare_digest(given, each.encode()) for each in (self.token, self._one_use_token) if each
        )
        return is_local and is_known and not any(name in request.headers for name in _FORWARDING_HEADERS)
