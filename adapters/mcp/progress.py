"""Progress notifications for one call: its steps, its servers' own progress, and a sign of life."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp.server.context import ServerRequestContext
from msgspec.structs import replace

from ...activity.narrator import Narrator
from ...gate import CallContext
from ...report.step import Step

# Clients give up on a silent call, some after a minute.
PROGRESS_SECONDS = 10.0
_WAITING = 200
_LAST_WORDS_SECONDS = 1


class Notice(NamedTuple):
    message: str | None
    # A server's own figures, if it is a server's.
    done: float = 0
    total: float | None = None


Notify = Callable[[Notice], None]


@asynccontextmanager
async def notifying(request: ServerRequestContext) -> AsyncIterator[Notify | None]:
    """None if the client has not asked for progress."""
    if "progress_token" not in (request.meta or {}):
        yield None
        return
    send, receive = anyio.create_memory_object_stream[Notice](_WAITING)

    def notify(notice: Notice) -> None:
        # A stateless client's call can outlast its request.
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError, anyio.BrokenResourceError):
            send.send_nowait(notice)

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_relay, request, receive)
            with send:
                yield notify
            tasks.cancel_scope.deadline = anyio.current_time() + _LAST_WORDS_SECONDS
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        receive.close()


async def _relay(request: ServerRequestContext, notices: MemoryObjectReceiveStream[Notice]) -> None:
    value = 0.0
    with suppress(anyio.EndOfStream):
        while True:
            notice = Notice("Still running")
            with anyio.move_on_after(PROGRESS_SECONDS):
                notice = await notices.receive()
            # MCP requires progress to rise, so a server's own value is used only when it does.
            value = max(notice.done, round(value + 0.001, 3))
            total = notice.total if notice.total and notice.total >= value else None
            await request.session.report_progress(value, total, notice.message)


def relaying(context: CallContext, narrator: Narrator, notify: Notify) -> CallContext:
    """Send each step, and all of the servers' progress, of which the steps have only some."""

    def on_step(step: Step) -> None:
        if step.kind != "progress":
            notify(Notice(step.text))

    narrator.listeners.append(on_step)
    return replace(
        context, progress=lambda call, report: notify(Notice(report.message, report.done, report.total))
    )
