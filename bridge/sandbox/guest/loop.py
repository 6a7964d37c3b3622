"""One event loop for the whole session, which waits on the bridge instead of on sockets.

It can be entered again while it runs, so that `asyncio.run` works beside top-level `await`.
WASI has no threads: work that is handed to one runs at once, in line.
"""

import asyncio
import concurrent.futures
import errno
import heapq
import threading
import time
from typing import Any

from .channel import channel

# How often a busy loop checks for the results of calls.
POLL_SECONDS = 0.005
# asyncio's own limit on one wait. It also keeps an infinite sleep out of the JSON.
LONGEST_WAIT = 86_400.0
CLEANUP_PASSES = 100


class Loop(asyncio.BaseEventLoop):
    _ready: Any
    _scheduled: list[Any]
    next_poll = 0.0

    def time(self) -> float:
        return channel.clock()

    def step(self) -> None:
        ready, timers = self._ready, self._scheduled
        while timers and timers[0].cancelled():
            heapq.heappop(timers)
        if not ready:
            if timers:
                channel.wait(min(max(timers[0].when() - self.time(), 0), LONGEST_WAIT))
            elif channel.pending:
                channel.wait(None)
            else:
                raise RuntimeError("deadlock: the script awaits something that nothing is left to finish")
            self.next_poll = 0
        elif channel.pending or channel.cancels:
            self.poll()
        if timers:
            now = self.time()
            while timers and timers[0].when() <= now:
                ready.append(heapq.heappop(timers))
        self.run_ready()

    def poll(self) -> None:
        now = self.time()
        if not self.next_poll:
            self.next_poll = now + POLL_SECONDS
        elif now >= self.next_poll:
            channel.wait(0)
            self.next_poll = 0

    def run_ready(self) -> None:
        ready = self._ready
        for _ in range(len(ready)):
            # A nested run may have emptied the queue.
            if ready and not (handle := ready.popleft())._cancelled:
                handle._run()

    def run_until_complete(self, future: Any) -> Any:
        outer_loop = asyncio._get_running_loop()
        outer_task = asyncio.current_task() if outer_loop else None
        if outer_task:
            asyncio._leave_task(self, outer_task)
        asyncio._set_running_loop(self)
        try:
            future = asyncio.ensure_future(future, loop=self)
            while not future.done():
                self.step()
            return future.result()
        finally:
            if asyncio.isfuture(future) and future.done() and not future.cancelled():
                future.exception()  # Mark the exception as retrieved, or asyncio logs it too.
            asyncio._set_running_loop(outer_loop)
            if outer_task:
                asyncio._enter_task(self, outer_task)

    def cancel_tasks(self) -> None:
        """Give unfinished tasks a short chance to unwind, and leave nothing for the next script."""
        asyncio._set_running_loop(self)
        try:
            for task in asyncio.all_tasks(self):
                task._log_destroy_pending = False  # type: ignore[attr-defined]
                task.cancel()
            for _ in range(CLEANUP_PASSES):
                if not self._ready:
                    break
                self.run_ready()
        finally:
            self._ready.clear()
            self._scheduled.clear()
            self.next_poll = 0
            asyncio._set_running_loop(None)

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), asyncio.CancelledError | KeyboardInterrupt | SystemExit):
            super().call_exception_handler(context)

    def close(self) -> None:
        """Does nothing: the loop lasts as long as the session."""

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        """Does nothing: the executor has no threads."""

    async def _make_subprocess_transport(self, *args: object, **keywords: object) -> None:
        raise OSError(errno.ENOTSUP, "processes are not supported")

    def _write_to_self(self) -> None:
        """Does nothing: no other thread can wake the loop."""


def run(main: Any, *, debug: bool | None = None, loop_factory: object = None) -> Any:
    if not asyncio.iscoroutine(main):
        raise ValueError(f"a coroutine was expected, got {main!r}")
    if loop.is_running():
        # In a nested run, we cannot tell which tasks `main` started. They are cancelled when the script ends.
        return loop.run_until_complete(main)
    try:
        return loop.run_until_complete(main)
    finally:
        if not channel.stopped and (left := asyncio.all_tasks(loop)):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left))


def sleep(seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    end = channel.clock() + seconds
    while (left := end - channel.clock()) > 0:
        channel.wait(min(left, LONGEST_WAIT))


def submit(executor: object, function: Any, /, *args: Any, **keywords: Any) -> Any:
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    try:
        future.set_result(function(*args, **keywords))
    except Exception as error:
        future.set_exception(error)
    return future


def install() -> None:
    replacements: list[tuple[object, str, object]] = [
        (asyncio, "run", run),
        (asyncio, "new_event_loop", lambda: loop),
        (asyncio.events, "new_event_loop", lambda: loop),
        (asyncio, "get_event_loop", lambda: loop),
        (time, "sleep", sleep),
        (concurrent.futures.ThreadPoolExecutor, "submit", submit),
        (threading.Thread, "start", lambda thread: thread.run()),
        (threading.Thread, "join", lambda thread, timeout=None: None),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)
    asyncio.set_event_loop(loop)


loop = Loop()
