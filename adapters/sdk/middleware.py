"""What an application uses: `attach`, and the middleware behind it."""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, overload

import anyio
from anthropic import APIRequest, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext, Middleware

from ...config.loading import load_settings
from ...errors import ConfigError
from .call import SdkRequest, is_turn, without_bridge_headers
from .engine_thread import EngineThread
from .exchange import AsyncExchange, SyncExchange
from .functions import register
from .logs import divert_logs


class SdkClient(Protocol):
    @property
    def middleware(self) -> tuple[Any, ...]: ...

    def copy(self, *, middleware: Any) -> Self: ...


C = TypeVar("C", bound=SdkClient)
F = TypeVar("F", bound=Callable[..., Any])


class BridgeMiddleware(Middleware):
    """A running bridge, for any number of sync and async clients.

    `config` is an MCP client's JSON file or a `bridge.toml`. `settings` are the top-level keys of
    `bridge.toml`, and win over the file. `allow` has globs of tools to let in though they are not
    read-only. `tools` and `read_only_tools` are Python functions.

    It stops when it is closed or dropped, or when the program ends.
    """

    def __init__(
        self,
        config: Path | str | None = None,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        read_only_tools: Iterable[Callable[..., Any]] = (),
        allow: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        if not isinstance(config, str | os.PathLike | None):
            raise ConfigError("`config` is the path of a file. Give settings as keywords: servers={...}.")
        if callable(tools) or callable(read_only_tools):
            raise ConfigError("`tools` and `read_only_tools` each take a list of functions.")
        divert_logs()
        globs = [allow] if isinstance(allow, str) else allow
        self._engine = EngineThread(load_settings(config, globs, settings, "the keyword {}".format))
        # The thread's own exit handler comes later, after those of the application that may still use it.
        weakref.finalize(self, self._engine.stop).atexit = False
        try:
            for function in read_only_tools:
                self.tool(function, read_only=True)
            for function in tools:
                self.tool(function)
        except BaseException:
            self.close()
            raise

    def attach(self, client: C) -> C:
        """A copy of `client` that uses this bridge, in place of any other."""
        if not isinstance(getattr(client, "middleware", None), Iterable):
            raise ConfigError("attach() takes a client of the Anthropic SDK first, such as Anthropic().")
        others = [each for each in client.middleware if not isinstance(each, BridgeMiddleware)]
        return client.copy(middleware=[*others, self])

    @overload
    def tool(self, function: F, /, *, read_only: bool = False) -> F: ...

    @overload
    def tool(self, /, *, read_only: bool = False) -> Callable[[F], F]: ...

    def tool(self, function: F | None = None, /, *, read_only: bool = False) -> F | Callable[[F], F]:
        """Offer a function as the tool `app__<name>`. Unless it is read-only, a rule must let it in."""

        def add(function: F) -> F:
            self._engine.call(lambda bridge: register(bridge, function, read_only))
            return function

        return add if function is None else add(function)

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        if not is_turn(request):
            return call_next(without_bridge_headers(request))
        return SyncExchange(self._engine, SdkRequest(request, call_next), call_next).response()

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        if not is_turn(request):
            return await call_next(without_bridge_headers(request))
        return await AsyncExchange(self._engine, SdkRequest(request, call_next), call_next).response()

    def close(self) -> None:
        """Cancel the running turns, and wait until the servers and sandboxes have ended."""
        self._engine.close()

    async def aclose(self) -> None:
        self._engine.stop()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def attach(client: C, config: Path | str | None = None, **options: Any) -> C:
    """A copy of `client` with a bridge of its own. The options are those of `BridgeMiddleware`."""
    return BridgeMiddleware(config, **options).attach(client)
