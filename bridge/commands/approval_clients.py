"""The two ways to reach the calls that wait for a person: the store, and a running bridge's HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

import anyio
import msgspec

from ..config import Config
from ..errors import BridgeError
from ..gate import ApprovalRequest, Approvals
from ..gate.operators import known_operator_token
from ..jsonio import BAD_JSON, Json, dumps
from ..store.factory import open_store_or_empty
from ..upstream import api

_SECONDS = 15


def require_shared_store(config: Config) -> None:
    if config.store_is_in_memory:
        raise BridgeError(
            "A memory:// store is inside the running bridge. "
            f"Reach it with --url, such as --url http://127.0.0.1:{config.port}"
        )


class StoreApprovals:
    def __init__(self, config: Config) -> None:
        require_shared_store(config)
        self._config = config

    async def pending(self) -> list[ApprovalRequest]:
        async with self._approvals() as approvals:
            return await approvals.pending()

    async def answer(self, id: str, approve: bool) -> bool:
        async with self._approvals() as approvals:
            return await approvals.answer(id, approve)

    @asynccontextmanager
    async def _approvals(self) -> AsyncIterator[Approvals]:
        async with open_store_or_empty(self._config) as store:
            yield Approvals(self._config.approvals, store)


class RemoteBridge:
    def __init__(self, config: Config, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise BridgeError("--url should start with http:// or https://")
        self._url, self._token = url, known_operator_token(config)
        if not self._token:
            raise BridgeError("--url takes the operator's token. Set BRIDGE_OPERATOR_TOKEN.")

    async def pending(self) -> list[ApprovalRequest]:
        try:
            return msgspec.json.decode(await self._send("GET", "") or b"", type=list[ApprovalRequest])
        except BAD_JSON:
            raise BridgeError("What answers at --url is not a bridge. Give its base URL.") from None

    async def answer(self, id: str, approve: bool) -> bool:
        return await self._send("POST", f"/{quote(id, safe='')}", {"approve": approve}) is not None

    async def _send(self, method: str, rest: str, body: Json | None = None) -> bytes | None:
        """None for a 404."""
        try:
            with anyio.fail_after(_SECONDS):
                async with self.open(method, f"/approvals{rest}", body) as response:
                    return await response.read() if response.status == 200 else None
        except TimeoutError:
            raise BridgeError(f"The bridge did not answer in {_SECONDS} s.") from None

    @asynccontextmanager
    async def open(self, method: str, path: str, body: Json | None = None) -> AsyncIterator[api.Response]:
        """A response with the status 200 or 404."""
        from ..upstream.http import HttpUpstream

        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        request = api.Request(method, path, headers, dumps(body) if body else b"")
        try:
            async with HttpUpstream(self._url) as bridge, bridge.send(request) as response:
                if response.status == 401:
                    raise BridgeError(
                        "The bridge refused the token. Set BRIDGE_OPERATOR_TOKEN to its operator's token."
                    )
                if response.status not in (200, 404):
                    reply = await response.read()
                    raise BridgeError(f"The bridge answered with status {response.status}: {reply[:300]!r}")
                yield response
        except ValueError as error:
            raise BridgeError(f"--url or the operator's token cannot be used: {error}") from None


ApprovalClient = StoreApprovals | RemoteBridge
