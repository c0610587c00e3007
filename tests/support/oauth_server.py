"""An MCP server on the loopback that demands OAuth, built on the SDK. Its user agrees to everything."""

import asyncio
import socket
import time
from contextlib import asynccontextmanager
from secrets import token_hex

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Provider:
    def __init__(self, url):
        self.url = url
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.refreshes = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        fields = params.model_dump(exclude={"state", "scopes"})
        code = AuthorizationCode(
            code=token_hex(), scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **fields
        )
        self.codes[code.code] = code
        return construct_redirect_uri(str(params.redirect_uri), code=code.code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        """Each works once."""
        del self.refresh[token.token]
        self.refreshes += 1
        return self._issue(client)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.lapse()

    def expire(self):
        for token in self.access.values():
            token.expires_at = 1

    def lapse(self):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client):
        access, refresh, owner = token_hex(), token_hex(), {"client_id": client.client_id, "scopes": []}
        self.access[access] = AccessToken(token=access, resource=self.url, **owner)
        self.refresh[refresh] = RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@asynccontextmanager
async def oauth_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        provider = Provider(f"{origin}/mcp")
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=provider.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        )
        tracker = MCPServer("tracker", auth_server_provider=provider, auth=settings)
        tracker.add_tool(lambda: "3 are open", name="issues")
        config = uvicorn.Config(tracker.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield provider
        finally:
            server.should_exit = True
            await serving
