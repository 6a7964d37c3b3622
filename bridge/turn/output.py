"""Getting the reply, or an error, to the client."""

import asyncio

from ..formats.base import ReplyWriter, UpstreamError
from ..heartbeat import Heartbeat
from ..upstream.api import Client

PING_SECONDS = 10.0


class Output:
    def __init__(self, client: Client, reply: ReplyWriter, headers: dict[str, str]) -> None:
        self.client, self.reply = client, reply
        # The bridge's own headers, and those of the latest upstream response.
        self.headers = headers
        self.upstream_headers: dict[str, str] = {}
        # All of the body so far, if `keep_sent` was called.
        self._sent: list[bytes] | None = None
        self._started = self._ended = False
        self._lock = asyncio.Lock()
        self._pings: Heartbeat | None = None
        self._flushes: set[asyncio.Task[None]] = set()

    def keep_sent(self) -> None:
        self._sent = []

    @property
    def sent(self) -> bytes:
        return b"".join(self._sent or ())

    async def flush(self) -> None:
        if self.reply.streams:
            async with self._lock:
                if data := self.reply.take():
                    await self._send(data, last=False)

    def flush_soon(self) -> None:
        """For callers that cannot wait."""
        if self.reply.streams:
            flush = asyncio.create_task(self.flush())
            self._flushes.add(flush)
            flush.add_done_callback(self._flushes.discard)

    def stop_pings(self) -> None:
        if self._pings:
            self._pings.stop()
        for flush in self._flushes:
            flush.cancel()

    async def finish(self, data: bytes) -> None:
        self._ended = True
        async with self._lock:
            await self._send(data, last=True)

    async def fail(self, error: UpstreamError) -> None:
        if self._started:
            await self.finish(self.reply.take() + self.reply.error_event(error))
        else:
            self._ended = True
            await self.client.start(error.status, {**error.headers, **self.headers})
            await self.client.send(error.body, last=True)

    async def _ping(self) -> None:
        if not self._ended:
            self.reply.ping()
            await self.flush()

    async def _send(self, data: bytes, *, last: bool) -> None:
        if self._sent is not None:
            self._sent.append(data)
        if not self._started:
            self._started = True
            # Pings start only now. Until the reply has begun, an upstream error can still set the status.
            self._pings = None if last else Heartbeat(PING_SECONDS, self._ping)
            kind = "text/event-stream; charset=utf-8" if self.reply.streams else "application/json"
            headers = {**self.upstream_headers, "content-type": kind, **self.headers}
            await self.client.start(200, headers | {"content-length": str(len(data))} if last else headers)
        await self.client.send(data, last=last)
