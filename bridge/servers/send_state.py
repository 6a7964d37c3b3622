"""How far a request got, which decides whether it may be sent again."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from ..jsonio import Json

# The methods that page, and where each puts its items.
LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}

# Takes the params of `elicitation/create` to a person, and returns the result to send back.
Elicit = Callable[[Json], Awaitable[Json]]


class Progress(NamedTuple):
    """A server's progress notification for a running call."""

    done: float
    total: float | None
    message: str | None


OnProgress = Callable[[Progress], None]


@dataclass(slots=True, eq=False)
class SendState:
    elicit: Elicit | None = None
    on_progress: OnProgress | None = None
    # True from the moment the request leaves, until there is proof that the server did not take it.
    sent: bool = False
    # The server has asked for input, so the call has started, whatever happens to later rounds.
    begun: bool = False
    # Whether the HTTP response was a success. If it was not, the fields below say what it was.
    accepted: bool = False
    status: int | None = None
    retry_after: str | None = None
    missing_scopes: tuple[str, ...] = ()
    session_lost: bool = False

    def mark_sent(self) -> None:
        """The request goes out, perhaps not for the first time."""
        self.sent, self.accepted, self.session_lost = True, False, False
        self.status, self.retry_after, self.missing_scopes = None, None, ()

    @property
    def may_have_run(self) -> bool:
        return self.sent or self.begun


# The request that this task, or the SDK task that works for it, is sending.
current_send: ContextVar[SendState | None] = ContextVar("current_send", default=None)


class Failure(Exception):
    """The request got no result. Callers put the server's name before the message."""


class NotSentError(Failure):
    """The connection or its session was gone, and the request did not run."""


class JsonRpcError(Failure):
    """The server answered with a JSON-RPC error."""
