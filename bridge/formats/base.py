"""What the turn loop needs of a wire format.

The loop holds a conversation as messages of typed blocks, as the Messages API does. It reads only their
roles, types, ids, names and inputs, so whatever else a provider puts in them passes through untouched.
"""

import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Literal, Protocol

from ..core.memo import MessageMemo
from ..core.state import TurnState
from ..errors import RequestError
from ..jsonio import Json
from ..report.turn_log import Pass
from ..store.base import Store
from ..upstream.api import Request
from .request import ClientRequest

_MAX_WAIT_SECONDS = 30


class Cause(Flag):
    """What a refusal is about, as far as its wording tells."""

    UNKNOWN = 0
    SIGNATURE = auto()
    CONTAINER = auto()
    SCRIPT_LEFT_OPEN = auto()
    SERVER_CALL_LEFT_OPEN = auto()
    # Code execution, deferred tools or anything else that the bridge adds.
    ADDITIONS = auto()
    # The model takes no function tools at all, or none with the request's other settings.
    ANY_TOOLS = auto()
    CREDIT_TOKEN = auto()
    CONTEXT_WINDOW = auto()
    # An image or a document, and more of them or their pages than one request may have.
    FILE = auto()
    TOO_MANY_FILES = auto()


@dataclass(eq=False)
class UpstreamError(Exception):
    """A round that failed. It reaches the client with this status, these headers and this body."""

    status: int
    headers: dict[str, str]
    body: bytes
    cause: Cause = Cause.UNKNOWN
    # For a prompt that is too long: its tokens and the most that fit, where the API says so.
    tokens: int = 0
    window: int = 0
    # The positions of the message and of its block that the API names.
    place: tuple[int, int] | None = None

    @property
    def text(self) -> str:
        return self.body[:4000].decode(errors="replace")

    def find_causes(self, known: Iterable[tuple[Cause, Container[int], re.Pattern[str]]]) -> None:
        """`known` has each cause with the statuses and the words that tell of it."""
        for cause, statuses, words in known:
            if self.status in statuses and words.search(self.text):
                self.cause |= cause

    def wait_before_retry(self, tries: int) -> float | None:
        """None if trying again soon would not help."""
        is_passing = self.status in (408, 429) or self.status >= 500
        if not is_passing or self.headers.get("x-should-retry") == "false":
            return None
        wait: float = 0.25 * 4**tries
        with suppress(KeyError, ValueError):
            wait = float(self.headers["retry-after"])
        return wait if 0 <= wait <= _MAX_WAIT_SECONDS else None


# "prefix" is the tools and the system prompt.
Caching = Literal["all", "prefix", "tools", "nothing"]


@dataclass(slots=True)
class RoundRequest:
    """What one round sends in place of the client's own fields."""

    messages: list[Json]
    tools: list[Json]
    tool_choice: Json = field(default_factory=dict)
    container: str | Json | None = None
    # Fields that the client meant for one request, such as a credit token, go with the first round only.
    is_first: bool = True
    memo: MessageMemo = field(default_factory=MessageMemo)
    # How much of the prompt the bridge asks to have cached, where that is a choice.
    caching: Caching = "all"

    @property
    def is_last(self) -> bool:
        """The model must answer without tools."""
        return self.tool_choice == {"type": "none"}


class ResponseReader(Protocol):
    content: list[Json]
    # `stop_reason` and its companions.
    stop: Json
    container: Json | None
    done: bool
    cut_short: bool

    @property
    def context_tokens(self) -> int: ...

    @property
    def has_output(self) -> bool: ...

    def feed(self, chunk: bytes) -> None: ...

    def end(self) -> None:
        """The stream is over. Raises unless the response was whole."""

    def bill(self, model: str) -> list[Pass]:
        """Add what this response cost to the reply's usage, whether it was whole or not."""


class ReplyWriter(Protocol):
    streams: bool
    content: list[Json]
    # None until the reply has begun.
    head: Json | None

    def open(self) -> Json: ...

    def add(self, block: Json) -> None: ...

    def ping(self) -> None: ...

    def take(self) -> bytes:
        """The bytes of a stream that are ready."""

    def finish(self, stop: Json, *, last_input: bool) -> bytes:
        """The rest of the stream, or the whole body. `last_input` gives the last pass's input counts."""

    def error_event(self, error: UpstreamError) -> bytes: ...


class WireFormat(Protocol):
    def parse_request(self, http: Request) -> ClientRequest: ...

    def build_request(self, request: ClientRequest, round: RoundRequest) -> bytes: ...

    def encode_ahead(self, messages: list[Json], memo: MessageMemo) -> None:
        """Put in `memo` what `build_request` will look for there, if a round starts with these messages."""

    def reply_writer(self, request: ClientRequest) -> ReplyWriter: ...

    def response_reader(
        self,
        request: ClientRequest,
        reply: ReplyWriter,
        show: Callable[[Json], Json | None],
        ends_after: Callable[[list[Json]], bool],
    ) -> ResponseReader:
        """`show` gives the client's version of a block, or None. `ends_after` cuts the response short."""

    def upstream_error(self, status: int, headers: dict[str, str], body: bytes) -> UpstreamError: ...

    def own_error(self, error: RequestError) -> UpstreamError:
        """An error of the bridge's, in the shape of the provider's."""

    def amend(self, request: ClientRequest, error: UpstreamError) -> bool:
        """Apply a remedy that is particular to this format.

        Returns whether the round should be tried again.
        """

    async def save_reply(self, store: Store, owner: str, reply: ReplyWriter, state: TurnState) -> None:
        """Store what a later request may refer to by id, in place of sending it."""
