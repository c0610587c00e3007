"""A web site on the loopback, which keeps the requests that it gets."""

import inspect

from aiohttp import web
from aiohttp.test_utils import RawTestServer


class LocalSite:
    def __init__(self):
        self.answers = {}
        self.requests = []
        self._server = RawTestServer(self._serve)

    async def __aenter__(self):
        await self._server.start_server()
        self.port = self._server.port
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    def put(self, path, body=b"", kind="text/html", status=200, **headers):
        body = body.encode() if isinstance(body, str) else body
        headers = {"Content-Type": kind, **{name.replace("_", "-"): value for name, value in headers.items()}}
        self.answers[path] = lambda _: web.Response(body=body, status=status, headers=headers)

    @property
    def paths(self):
        return [request.path for request in self.requests]

    async def _serve(self, request):
        self.requests.append(request)
        answer = self.answers.get(request.path, lambda _: web.Response(status=404))(request)
        return await answer if inspect.isawaitable(answer) else answer
