"""What a front door gives the gate with a call, and what it gets back."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, Protocol

import msgspec

from ..catalog import Tool
from ..jsonio import Json
from ..result import Result
from ..scope import Scope
from ..servers import Elicit, Progress
from .approvals import Ask

Status = Literal[
    "ok", "error", "refused", "invalid", "unknown_tool", "rate_limited", "replayed", "unknown_outcome"
]


class Journal(Protocol):
    """Keeps a call that is not read-only from running twice.

    `name` and `arguments` are as the model wrote them, before any key is mapped back.
    """

    def recall(self, name: str, arguments: Json, script: str | None) -> Result | None:
        """A recorded result to give in place of running the call."""

    async def begin(self, id: str, name: str, arguments: Json, script: str | None) -> None:
        """Record that the call is about to run. If this raises `BridgeError`, it does not run."""

    async def finish(self, id: str, result: Result | None, ran: bool) -> None:
        """Record the scrubbed result, None if unknown. `ran` is false only if it was surely never sent."""


class CallContext(msgspec.Struct, frozen=True):
    scope: Scope
    turn: str = ""
    journal: Journal | None = None
    # Asks the front door's own user to approve a call.
    ask: Ask | None = None
    # Answers a server's own questions. The gate scrubs them first.
    elicit: Elicit | None = None
    # Called with a call's id and its server's progress, after the gate has scrubbed that. It must not block.
    progress: Callable[[str, Progress], None] | None = None
    # A context manager that is entered, with the tool's name, while a server is running a call.
    while_sent: Callable[[str], AbstractContextManager[object]] = nullcontext
    # Runs a saved script, given its tool's name, its source and the arguments.
    run_script: Callable[[str, str, Json], Awaitable[Result]] | None = None


class Outcome(msgspec.Struct, frozen=True):
    result: Result
    # None if the tool is unknown, or hidden from this agent.
    tool: Tool | None
    status: Status
    seconds: float
    # "allow" or "deny", or for an ask "approved", "refused" or "expired". Empty if it never came to that.
    decision: str = ""
    # For the operator alone: why policy refused the call or asked a person, and who answered.
    rule: str = ""
    approver: str = ""
