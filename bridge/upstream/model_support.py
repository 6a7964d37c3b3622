"""What an upstream, credential and model can do: asked once, and learned from refusals."""

import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import anyio
from cachetools import TTLCache

from ..errors import StoreError
from ..jsonio import BAD_JSON, Json, digest, loads
from ..store.base import SHARED, Store
from .api import Request, UnreachableError, Upstream

ASK_AGAIN_SECONDS = 600
REMEMBER_SECONDS = 24 * 3600
MODELS_API_SECONDS = 5


@dataclass
class ModelSupport:
    key: str
    # Why programmatic tool calling cannot be used. None where it can, or may.
    no_container: str | None = None
    # Whether the Models API says that it can. Other servers may take such a request, and ignore the code.
    has_container: bool = False
    prefetch: bool = True
    # False once it has refused tools that are defined in a message.
    inline_tools: bool = True
    # The most tokens that a prompt may have. Zero where neither the Models API nor a refusal has said.
    context_window: int = 0
    asked: bool = False


class ModelSupportCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: TTLCache[tuple[object, ...], ModelSupport] = TTLCache(
            4096, ASK_AGAIN_SECONDS, time.monotonic
        )

    def of(self, upstream: Upstream, credential_id: str | None, model: str) -> ModelSupport:
        key = upstream.url, credential_id, model
        try:
            return self._known[key]
        except KeyError:
            return self._known.setdefault(key, ModelSupport(f"abilities:{digest(*key)}"))

    async def ask(self, support: ModelSupport, upstream: Upstream, request: Request, model: str) -> None:
        if support.asked:
            return
        with suppress(StoreError):
            if remembered := (await self._store.get(SHARED, [support.key]))[0]:
                support.no_container = remembered.decode()
        described = await _describe(upstream, request, model)
        with suppress(KeyError, TypeError):
            supported = described["capabilities"]["code_execution"]["supported"]
            support.has_container = supported is True
            if supported is False and not support.no_container:
                support.no_container = "the model has no programmatic tool calling"
        if type(window := described.get("max_input_tokens")) is int:
            support.context_window = support.context_window or window
        support.asked = True

    async def remember(self, support: ModelSupport, reason: str) -> None:
        support.no_container = reason
        with suppress(StoreError):
            await self._store.put(SHARED, {support.key: reason.encode()}, REMEMBER_SECONDS)


async def _describe(upstream: Upstream, request: Request, model: str) -> Json:
    question = Request("GET", f"/v1/models/{quote(model, safe='')}", request.headers)
    with anyio.move_on_after(MODELS_API_SECONDS), suppress(UnreachableError, *BAD_JSON):
        async with upstream.send(question) as response:
            if isinstance(described := loads(await response.read()), dict):
                return described
    return {}
