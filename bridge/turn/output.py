"""Getting the reply, or an error, to the client."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from ..upstream import sse
from ..upstream.api import Client
from .failures import RoundError
from .heartbeat import Heartbeat
from .merge import Reply

PING_SECONDS = 10.0


class Output:
    def __init__(self, client: Client, reply: Reply, headers: dict[str, str]) -> None:
        self.client, self.reply = client, reply
        # The bridge's own headers, and those of the latest upstream response.
        self.headers = headers
        self.upstream_headers: dict[str, str] = {}
        self._started = self._ended = False
        self._lock = anyio.Lock(fast_acquire=True)

    async def flush(self) -> None:
        if self.reply.streams:
            async with self._lock:
                if data := self.reply.take():
                    await self._send(data, last=False)

    @contextmanager
    def pinging(self) -> Iterator[None]:
        heartbeat = Heartbeat(PING_SECONDS, self._ping)
        try:
            yield
        finally:
            heartbeat.stop()

    async def finish(self, data: bytes) -> None:
        self._ended = True
        async with self._lock:
            await self._send(data, last=True)

    async def fail(self, error: RoundError) -> None:
        if self._started:
            await self.finish(self.reply.take() + sse.encode(error.event()))
        else:
            self._ended = True
            await self.client.start(error.status, {**error.headers, **self.headers})
            await self.client.send(error.body, last=True)

    async def _ping(self) -> None:
        """Until the reply has begun, an upstream error must still be able to set the status."""
        if self.reply.head and not self._ended:
            self.reply.emit({"type": "ping"})
            await self.flush()

    async def _send(self, data: bytes, *, last: bool) -> None:
        if not self._started:
            self._started = True
            kind = "text/event-stream; charset=utf-8" if self.reply.streams else "application/json"
            headers = {**self.upstream_headers, "content-type": kind, **self.headers}
            await self.client.start(200, headers | {"content-length": str(len(data))} if last else headers)
        await self.client.send(data, last=last)
