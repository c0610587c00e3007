"""OAuth, by the SDK, which takes a second to import."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import httpx2
from mcp.client.oauth import (
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthStore,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    authorize_in_browser,
)

from blitz.errors import BlitzError, UsageError
from blitz.text import one_line, sendable
from blitzd.mcp.server import Entry, Server
from blitzd.models.direct_route.network import proxy_for, tls_context, tls_files_of


class _CallersRoute(httpx2.AsyncBaseTransport):
    """Sends one request by the caller's proxy for its host, which is often not the MCP server's."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._opened: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy, verify = proxy_for(str(request.url), self._env), tls_context(tls_files_of(self._env))
        self._opened.append(httpx2.AsyncHTTPTransport(proxy=proxy, verify=verify, trust_env=False))
        return await self._opened[-1].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._opened:
            await transport.aclose()


class _RegisteredSteps(OAuthSteps):
    """The SDK wants a registered client's issuer beforehand, and a server's definition does not give it."""

    def __init__(self, client_id: str) -> None:
        self._client_id = client_id

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        return RegisteredClient(issuer=discovery.authorization_server.issuer, client_id=self._client_id)


def user_auth(entry: Entry, store: OAuthStore, env: Mapping[str, str]) -> UserAuth:
    oauth = entry.oauth
    settings = ServerSettings(
        scopes=oauth.scopes.split() or None,
        # The form that Claude Code uses, and so the one that such clients are registered with.
        redirect_uri=f"http://localhost:{oauth.callback_port}/callback" if oauth.callback_port else None,
        allow_fixed_redirect_uri=bool(oauth.callback_port),
    )
    app = OAuthApp(
        "Blitz",
        store=store,
        steps=_RegisteredSteps(oauth.client_id) if oauth.client_id else None,
        server_settings={entry.url: settings},
        http_client_factory=lambda: httpx2.AsyncClient(transport=_CallersRoute(env), trust_env=False),
    )
    return app.auth(entry.url, user_id="user")


async def log_in(server: Server, auth: UserAuth, show: Callable[[str], Awaitable[object]]) -> None:
    """`show` is given the address that the person must open. Raises BlitzError."""
    try:
        await authorize_in_browser(auth, open_url=show)
    except PreRegistrationRequiredError:
        raise UsageError(
            f"{server.name} takes only clients that were registered beforehand. Register one, and give the "
            'server `oauth = { client_id = "…", callback_port = PORT }`, or a key in `headers`.'
        ) from None
    except (OAuthError, ValueError) as error:
        cause = one_line(sendable(server.redact(str(error))), 300).rstrip(".")
        raise BlitzError(f"can't log in to {server.name}: {cause}.") from None
