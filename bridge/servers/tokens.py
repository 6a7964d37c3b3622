"""Reports each token that OAuth gives the bridge, so that it can be redacted before a server echoes it."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

import httpx2
from mcp.client.oauth import FileOAuthStore, StoreKey

OnToken = Callable[[str], None]

_SAVED_SECRET = re.compile(r'"(?:access_token|refresh_token|id_token|client_secret)": ?"([^"]+)"')


class ReportingAuth(httpx2.Auth):
    """Reports the bearer token of each request that another `Auth` signs."""

    def __init__(self, auth: httpx2.Auth, on_token: OnToken) -> None:
        self._auth, self._on_token = auth, on_token

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            with suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    self._on_token(request.headers.get("authorization", "").removeprefix("Bearer "))
                    request = await flow.asend((yield request))


class ReportingStore(FileOAuthStore):
    """Reports the secrets of a saved sign-in. A tool that reads files could show its refresh token too."""

    def __init__(self, folder: Path, on_token: OnToken) -> None:
        super().__init__(folder, encryption_key=None)
        self._on_token = on_token

    async def get(self, key: StoreKey) -> str | None:
        return self._reported(await super().get(key))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        return await super().compare_and_set(key, expected, self._reported(value), ttl)

    def _reported(self, value: str | None) -> str | None:
        for secret in _SAVED_SECRET.findall(value or ""):
            self._on_token(secret)
        return value
