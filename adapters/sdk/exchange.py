"""The application's side of a turn.

The engine runs in its own thread, and posts orders: open an upstream request, read from it, write to the
reply. The reply's body carries these out while the application reads it. So every upstream request is made
where the SDK would make it, in the caller's own thread or task.
"""

import asyncio
import queue
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import anyio
import httpx2
from anthropic import APIConnectionError, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext

from ...errors import BridgeError
from ...runtime import Bridge
from ...upstream.api import UnreachableError, end_to_end
from .call import SdkRequest
from .engine_thread import EngineThread
from .functions import application_loop
from .thread_messages import Close, End, Open, Order, Post, Read, Start, Write

T = TypeVar("T")


class Exchange:
    def __init__(
        self, host: EngineThread, call: SdkRequest, post: Post, loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._call, self._began = call, time.monotonic()
        self._upstream: httpx2.Response | None = None
        # Why the latest upstream request broke. If the turn gives up, this is the caller's error.
        self._failure: APIConnectionError | None = None
        self.elapsed: timedelta | None = None

        async def turn(bridge: Bridge) -> None:
            application_loop.set(loop)
            await call.run(bridge, post)

        done, cancel = host.start(turn)
        done.add_done_callback(lambda done: post(End(done.exception())))
        # The turn holds no reference to this object, so a reply that is dropped unread cancels it too.
        self._cancel = weakref.finalize(self, cancel)
        self._cancel.atexit = False
        host.warn_once()

    @contextmanager
    def _answering(self, answer: Future[Any]) -> Iterator[None]:
        """Pass a connection error to the turn, which may retry.

        Any other error goes straight to the caller.
        """
        try:
            yield
        except APIConnectionError as error:
            self._failure = error
            with suppress(InvalidStateError):
                answer.set_exception(UnreachableError(error.message))

    def _opened(self, order: Open, response: httpx2.Response) -> None:
        self._upstream, self._failure = response, None
        _answer(order.answer, (response.status_code, end_to_end(response.headers)))

    def _check(self, order: Start | Write | End) -> Start | Write | End:
        match order:
            case Start(status=502) | Write(last=True) | End(error=UnreachableError()) if self._failure:
                raise self._failure
            case End(error=BaseException() as error):
                raise error
        return order

    def _response(
        self, start: Order, body: httpx2.SyncByteStream | httpx2.AsyncByteStream
    ) -> httpx2.Response:
        assert isinstance(start, Start)
        request = self._upstream.request if self._upstream else self._call.unsent()
        return httpx2.Response(start.status, headers=start.headers, stream=body, request=request)

    def _end(self) -> None:
        self._cancel()
        self.elapsed = timedelta(seconds=time.monotonic() - self._began)


class SyncExchange(Exchange, httpx2.SyncByteStream):
    def __init__(self, host: EngineThread, call: SdkRequest, call_next: CallNext) -> None:
        if host.is_this_thread:
            raise BridgeError("An async tool function cannot wait for a sync client. Use an async client.")
        self._call_next = call_next
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        super().__init__(host, call, self._orders.put, None)

    def response(self) -> APIResponse[Any]:
        response = self._response(self._next(), self)
        if not (self._call.streams and response.is_success):
            response.read()
        return self._call.wrap(APIResponse, response)

    def __iter__(self) -> Iterator[bytes]:
        while isinstance(order := self._next(), Write):
            yield order.data

    def close(self) -> None:
        self._end()
        self._close_upstream()

    def _close_upstream(self) -> None:
        if self._upstream:
            self._upstream.close()

    def _next(self) -> Start | Write | End:
        try:
            while True:
                match order := self._orders.get():
                    case Open():
                        with self._answering(order.answer):
                            response = self._call_next(self._call.outgoing(order.request)).http_response
                            self._chunks = response.iter_bytes()
                            self._opened(order, response)
                    case Read():
                        with self._answering(order.answer):
                            _answer(order.answer, next(self._chunks, b""))
                    case Close():
                        self._close_upstream()
                    case _:
                        return self._check(order)
        except BaseException:
            self.close()
            raise


class AsyncExchange(Exchange, httpx2.AsyncByteStream):
    def __init__(self, host: EngineThread, call: SdkRequest, call_next: AsyncCallNext) -> None:
        self._call_next = call_next
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        loop, put = asyncio.get_running_loop(), self._orders.put_nowait

        def post(order: Order) -> None:
            with suppress(RuntimeError):  # The loop is closed, so nobody is waiting.
                loop.call_soon_threadsafe(put, order)

        super().__init__(host, call, post, loop)

    async def response(self) -> AsyncAPIResponse[Any]:
        response = self._response(await self._next(), self)
        if not (self._call.streams and response.is_success):
            await response.aread()
        return self._call.wrap(AsyncAPIResponse, response)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(order := await self._next(), Write):
            yield order.data

    async def aclose(self) -> None:
        self._end()
        await self._close_upstream()

    async def _close_upstream(self) -> None:
        if self._upstream:
            with anyio.CancelScope(shield=True):
                await self._upstream.aclose()

    async def _next(self) -> Start | Write | End:
        try:
            while True:
                match order := await self._orders.get():
                    case Open():
                        with self._answering(order.answer):
                            sent = await self._call_next(self._call.outgoing(order.request))
                            self._chunks = sent.http_response.aiter_bytes()
                            self._opened(order, sent.http_response)
                    case Read():
                        with self._answering(order.answer):
                            _answer(order.answer, await anext(self._chunks, b""))
                    case Close():
                        await self._close_upstream()
                    case _:
                        return self._check(order)
        except BaseException:
            await self.aclose()
            raise


def _answer(answer: Future[T], value: T) -> None:
    with suppress(InvalidStateError):  # The turn has stopped waiting.
        answer.set_result(value)
