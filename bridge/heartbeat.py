"""Work that is repeated for as long as a turn lasts."""

import asyncio
from collections.abc import Awaitable, Callable


class Heartbeat:
    """Calls `beat` every `seconds`.

    Until the first beat it holds only a timer, which costs less than a task.
    """

    def __init__(self, seconds: float, beat: Callable[[], Awaitable[None]]) -> None:
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(seconds, self._start, seconds, beat)

    def stop(self) -> None:
        self._pending.cancel()

    def _start(self, seconds: float, beat: Callable[[], Awaitable[None]]) -> None:
        async def repeat() -> None:
            while True:
                await beat()
                await asyncio.sleep(seconds)

        self._pending = asyncio.create_task(repeat())
