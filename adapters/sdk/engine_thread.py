"""The engine, on a thread of its own. `EngineThread`'s public methods are for any other thread."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

import anyio
import structlog

from ...config import Config
from ...errors import BridgeError
from ...runtime import Bridge, open_bridge
from .logs import scrubbers

log = structlog.get_logger()

# A child that outlasts this is ended by its watchdog when the program exits.
_CLOSE_SECONDS = 15
_CLOSED = "The bridge is closed."


class EngineThread:
    def __init__(self, config: Config) -> None:
        """Raises what opening the bridge raises. The servers connect in the background."""
        self._pid = os.getpid()
        self._stopping = self._has_warned = False
        self._stop_signal: SimpleQueue[None] = SimpleQueue()
        self._unfinished: set[Future[None]] = set()
        opened: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, args=(config, opened), name="bridge", daemon=True)
        atexit.register(self.close)
        self._thread.start()
        opened.result()

    @property
    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def start(self, work: Callable[[Bridge], Awaitable[None]]) -> tuple[Future[None], Callable[[], None]]:
        """Begin `work` with the caller's context variables. Gives its outcome, and a way to cancel it."""
        if os.getpid() != self._pid:
            raise BridgeError("A bridge does not survive a fork. Make it in the process that uses it.")
        done: Future[None] = Future()
        scope: anyio.CancelScope

        async def run() -> None:
            try:
                with scope:
                    await work(self._bridge)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)
            self._unfinished.discard(done)

        def begin() -> None:
            nonlocal scope
            scope = anyio.CancelScope()
            if not self._tasks.cancel_scope.cancel_called:
                self._tasks.start_soon(run)

        # Register the future before checking for shutdown, so that either the check or the exiting thread
        # fails it.
        self._unfinished.add(done)
        if self._stopping:
            self._unfinished.discard(done)
            raise BridgeError(_CLOSED)
        self._soon(begin)
        return done, lambda: self._soon(lambda: scope.cancel())

    def call(self, work: Callable[[Bridge], None]) -> None:
        async def run(bridge: Bridge) -> None:
            work(bridge)

        if self.is_this_thread:
            work(self._bridge)
        else:
            self.start(run)[0].result()

    def warn_once(self) -> None:
        """Log the config's warnings at the first request.

        Before that, a rule may name a function not yet registered.
        """
        if not self._has_warned:
            self._has_warned = True
            self.start(_warn)

    def stop(self) -> None:
        """Never waits or locks, so the garbage collector may call it."""
        self._stopping = True
        self._stop_signal.put(None)

    def close(self) -> None:
        self.stop()
        if not self.is_this_thread:
            self._thread.join(_CLOSE_SECONDS)

    def _soon(self, callback: Callable[[], None]) -> None:
        """Callbacks run in order, each in a task, which anyio needs."""

        async def task() -> None:
            callback()

        if os.getpid() == self._pid:
            with suppress(RuntimeError):  # The loop has ended, and all its work with it.
                self._loop.call_soon_threadsafe(lambda: self._loop.create_task(task()))

    def _run(self, config: Config, opened: Future[None]) -> None:
        try:
            anyio.run(self._serve, config, opened)
        except BaseException as error:
            if not opened.done():
                opened.set_exception(error)
            elif threading.main_thread().is_alive():  # At exit, asyncio's own last step may want a thread.
                log.exception("the bridge has stopped")
        finally:
            self.stop()
            atexit.unregister(self.close)
            for done in self._unfinished.copy():
                done.set_exception(BridgeError(_CLOSED))

    async def _serve(self, config: Config, opened: Future[None]) -> None:
        async with open_bridge(config) as self._bridge, anyio.create_task_group() as self._tasks:
            scrubbers.add(self._bridge.gate.scrub)
            self._loop = asyncio.get_running_loop()
            opened.set_result(None)
            self._tasks.start_soon(self._bridge.load_search_model)
            # Closing needs a worker thread, and Python 3.12 starts none at exit. This wait keeps one.
            await anyio.to_thread.run_sync(self._stop_signal.get, abandon_on_cancel=True)
            self._tasks.cancel_scope.cancel()


async def _warn(bridge: Bridge) -> None:
    for warning in await bridge.gate.warnings(how_to_allow="an argument such as allow=['{}']"):
        log.warning(warning)
