"""The orders that the engine's thread posts to the application's thread, and the two classes that do so."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from ...upstream.api import Request, Response


@dataclass(frozen=True, slots=True)
class Open:
    """Send this upstream, and answer with the status and headers."""

    request: Request
    answer: Future[tuple[int, dict[str, str]]] = field(default_factory=Future)


@dataclass(frozen=True, slots=True)
class Read:
    """Answer with the next bytes from upstream, or with none at their end."""

    answer: Future[bytes] = field(default_factory=Future)


class Close:
    """No more is wanted of the upstream response."""


@dataclass(frozen=True, slots=True)
class Start:
    status: int
    headers: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Write:
    data: bytes
    last: bool


@dataclass(frozen=True, slots=True)
class End:
    error: BaseException | None


Order = Open | Read | Close | Start | Write | End
Post = Callable[[Order], None]


@dataclass(frozen=True, slots=True)
class SdkUpstream:
    url: str
    platform: str | None
    post: Post

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        self.post(order := Open(request))
        try:
            yield Response(*await asyncio.wrap_future(order.answer), self._chunks())
        finally:
            self.post(Close())

    async def _chunks(self) -> AsyncIterator[bytes]:
        while True:
            self.post(order := Read())
            if not (chunk := await asyncio.wrap_future(order.answer)):
                return
            yield chunk


class SdkCaller:
    """The client's end of a turn.

    It needs no backpressure: upstream is read only as the application reads.
    """

    def __init__(self, post: Post) -> None:
        self._post = post
        self.started = False

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        self._post(Start(status, headers))

    async def send(self, data: bytes, *, last: bool = False) -> None:
        self._post(Write(data, last))
