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
class Abilities:
    key: str
    # Why programmatic tool calling cannot be used. None where it can, or may.
    no_container: str | None = None
    # Whether the Models API says that it can. Other servers may take such a request, and ignore the code.
    has_container: bool = False
    prefetch: bool = True
    # The most tokens that a prompt may have. Zero where neither the Models API nor a refusal has said.
    context_window: int = 0
    asked: bool = False


class Capabilities:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: TTLCache[str, Abilities] = TTLCache(4096, ASK_AGAIN_SECONDS, time.monotonic)

    def of(self, upstream: Upstream, credential_id: str | None, model: str) -> Abilities:
        key = f"abilities:{digest(upstream.url, credential_id, model)}"
        return self._known.setdefault(key, Abilities(key))

    async def ask(self, abilities: Abilities, upstream: Upstream, request: Request, model: str) -> None:
        if abilities.asked:
            return
        with suppress(StoreError):
            if remembered := (await self._store.get(SHARED, [abilities.key]))[0]:
                abilities.no_container = remembered.decode()
        described = await _describe(upstream, request, model)
        with suppress(KeyError, TypeError):
            supported = described["capabilities"]["code_execution"]["supported"]
            abilities.has_container = supported is True
            if supported is False and not abilities.no_container:
                abilities.no_container = "the model has no programmatic tool calling"
        if type(window := described.get("max_input_tokens")) is int:
            abilities.context_window = abilities.context_window or window
        abilities.asked = True

    async def remember(self, abilities: Abilities, reason: str) -> None:
        abilities.no_container = reason
        with suppress(StoreError):
            await self._store.put(SHARED, {abilities.key: reason.encode()}, REMEMBER_SECONDS)


async def _describe(upstream: Upstream, request: Request, model: str) -> Json:
    question = Request("GET", f"/v1/models/{quote(model, safe='')}", request.headers)
    with anyio.move_on_after(MODELS_API_SECONDS), suppress(UnreachableError, *BAD_JSON):
        async with upstream.send(question) as response:
            if isinstance(described := loads(await response.read()), dict):
                return described
    return {}
