"""An open call, the states that it can be in, and what is known of each open script."""

from dataclasses import dataclass, field
from enum import Enum, auto

from ..jsonio import Json
from .events import CallFinished, ScriptPaused, Write


class CallState(Enum):
    REQUESTED = auto()
    RUNNING = auto()
    PAUSED = auto()
    WITH_CLIENT = auto()
    DONE = auto()
    OUTCOME_UNKNOWN = auto()
    SENT_TO_MODEL = auto()


REQUESTED, RUNNING, PAUSED, WITH_CLIENT, DONE, OUTCOME_UNKNOWN, SENT_TO_MODEL = CallState

# Every legal move. Only a write that never left the bridge goes back to REQUESTED, so none is sent twice.
MOVES: dict[CallState, tuple[CallState, ...]] = {
    REQUESTED: (RUNNING, WITH_CLIENT, DONE),
    RUNNING: (REQUESTED, PAUSED, DONE, OUTCOME_UNKNOWN),
    PAUSED: (RUNNING, DONE),
    WITH_CLIENT: (DONE, OUTCOME_UNKNOWN),
    DONE: (SENT_TO_MODEL,),
    OUTCOME_UNKNOWN: (SENT_TO_MODEL,),
    SENT_TO_MODEL: (),
}


class IllegalMoveError(Exception):
    """The events do not fit the state. It is a bug, or a stored list that is out of order."""


@dataclass(slots=True, eq=False)
class Call:
    id: str
    name: str
    arguments: Json
    # The id of the script that made it, or None if the model did.
    script: str | None = None
    # Its `tool_use` in the history. A local script's calls have none.
    block: Json | None = None
    state: CallState = REQUESTED
    write: Write | None = None
    answer: Json | None = None

    def move(self, to: CallState) -> None:
        if to not in MOVES[self.state]:
            raise IllegalMoveError(f"call {self.id} cannot go from {self.state.name} to {to.name}")
        self.state = to


@dataclass(slots=True)
class ScriptAccount:
    """What an open script has done that its own output may not show."""

    writes: list[Write] = field(default_factory=list)
    # Those of `writes` that were not sent again, and got a recorded result.
    replayed: list[Write] = field(default_factory=list)
    # Its calls that failed or carry a note.
    remarks: list[CallFinished] = field(default_factory=list)
    # One of its writes was withheld, so the model may want to run it again.
    was_hindered: bool = False
    # Where a local script last waited for the client.
    pause: ScriptPaused | None = None
