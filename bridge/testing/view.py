"""What a scripted model sees, and what it can do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..jsonio import Json


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Call:
    """A direct call: `tool_use`, or `server_tool_use` if the name is a server tool's."""

    name: str
    input: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Script:
    code: str


@dataclass(frozen=True)
class Stop:
    """End the response with this stop reason. The server calls of this pass do not run yet."""

    reason: str


@dataclass(frozen=True)
class PauseTurn(Stop):
    reason: str = "pause_turn"


@dataclass(frozen=True)
class Refuse(Stop):
    """Decline after the steps before this one. The request's next fallback model, if any, takes over.

    With `in_call` the last call is still open, and a streaming request gets no fallback.
    """

    reason: str = "refusal"
    in_call: bool = False


Step = Say | Call | Script | Stop


@dataclass(frozen=True)
class Outcome:
    """A call with its result. A script's is named `code_execution`, and its text is stdout, then stderr."""

    name: str
    input: Json
    text: str
    is_error: bool


@dataclass(frozen=True)
class View:
    """The context of one model pass. It has no unfound tool, and no call that a script made."""

    model: str
    system: str = field(repr=False)
    tools: dict[str, Json] = field(repr=False)
    messages: list[Json] = field(repr=False)
    tool_choice: Json
    question: str
    # The outcomes since the question, and those before it.
    results: list[Outcome]
    earlier: list[Outcome] = field(repr=False)
    pieces: list[str] = field(repr=False)
    tokens: int
    effort: str | None
    # The schema that each text of this pass has to follow.
    output_schema: Json | None
    # The pass is to write a summary for a compaction request.
    summarizing: bool

    @cached_property
    def text(self) -> str:
        return "\n".join(self.pieces)


Model = Callable[[View], Sequence[Step]]
Pass = Step | Sequence[Step]


def steps(*passes: Pass | Callable[[View], Pass]) -> Model:
    """A model that plays these passes in order, and from then on says the last result's text."""
    remaining = iter(passes)

    def model(view: View) -> Sequence[Step]:
        planned = next(remaining, None)
        if planned is None:
            text = view.results[-1].text if view.results else ""
            return [Say(text if text.strip() else "Done.")]
        chosen = planned(view) if callable(planned) else planned
        return [chosen] if isinstance(chosen, Step) else chosen

    return model
