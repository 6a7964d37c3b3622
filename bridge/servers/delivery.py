"""How far a request got, which decides whether it may be sent again."""

from collections.abc import Awaitable, Callable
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
    """A server's word on a call that is under way."""

    done: float
    total: float | None
    message: str | None


OnProgress = Callable[[Progress], None]


@dataclass(slots=True, eq=False)
class Delivery:
    elicit: Elicit | None = None
    on_progress: OnProgress | None = None
    # True from the moment the request leaves, until there is proof that the server did not take it.
    sent: bool = False
    # The server has asked for input, so it has begun, whatever becomes of later rounds.
    begun: bool = False
    # The HTTP response: a success, or else what it said.
    accepted: bool = False
    status: int | None = None
    retry_after: str | None = None
    missing_scopes: tuple[str, ...] = ()
    session_lost: bool = False

    def leave(self) -> None:
        """The request goes out, perhaps not for the first time."""
        self.sent, self.accepted, self.session_lost = True, False, False
        self.status, self.retry_after, self.missing_scopes = None, None, ()

    @property
    def may_have_run(self) -> bool:
        return self.sent or self.begun


class Failure(Exception):
    """There is no answer. The message goes on from the server's name."""


class Stale(Failure):
    """The connection or its session was gone, and the request did not run."""


class Rejected(Failure):
    """The server answered with a JSON-RPC error."""
