"""A conversation as the model knows it, and how far the current turn has got."""

from collections.abc import Iterable
from copy import copy, deepcopy

import msgspec

from ..jsonio import Json
from ..results import CUT_MARK, has_table
from ..sandbox import Variables
from .blocks import script_of
from .calls import PAUSED, Call, ScriptAccount
from .events import BlocksReplaced, Found, ModelResponded, ToolPlan, Workspace, Write
from .guards import WriteGuards
from .memo import MessageMemo
from .rebuild import rebuild
from .transcript import Transcript


class TurnState(msgspec.Struct, eq=False):
    """`apply` changes it, one event at a time. `history.restore` adds the client's own messages."""

    transcript: Transcript = msgspec.field(default_factory=Transcript)
    # Every call whose result has not been sent to its caller, by id. Server calls are in `transcript`.
    calls: dict[str, Call] = {}
    scripts: dict[str, ScriptAccount] = {}
    guards: WriteGuards = msgspec.field(default_factory=WriteGuards)
    # What waits for the open calls to end: the bridge's notes, and the client's messages.
    notes: list[str] = []
    queued: list[Json] = []

    plan: ToolPlan | None = None
    loaded_definitions: dict[str, Found] = {}
    # The names of all tools ever found, in order.
    ever_found: dict[str, None] = {}
    workspace: Workspace | None = None
    variables: Variables | None = None
    conversation: str = ""
    # The ids of the calls that the client was given in the last reply.
    shown: list[str] = []

    # The number of messages up to the last reply that has no record, and so lacks any hidden rounds it had.
    unknown_until: int = 0

    # The messages before this index go upstream as `rebuild` leaves them.
    rebuilt_until: int = 0
    rebuilt: list[Json] | None = None
    replaced: BlocksReplaced = msgspec.field(default_factory=BlocksReplaced)
    # What the wire format has made of each message that goes upstream.
    memo: MessageMemo = msgspec.field(default_factory=MessageMemo)
    # The API's last count of the context, and how many messages it covered.
    context_tokens: int = 0
    counted_until: int = 0

    # The ids of the client's results that were shortened, and whether the model has seen a cut or a table.
    shortened: set[str] = set()
    has_cuts: bool = False
    has_tables: bool = False
    saved_chars: int = 0
    # The ids of the cut results whose originals the API holds as well.
    held_originals: set[str] = set()

    # The rest starts anew with each turn.
    writes: list[Write] = []
    passes: int = 0
    pauses: int = 0
    # The latest response, until a message follows it.
    response: ModelResponded | None = None

    def copy(self) -> "TurnState":
        """One that events can change apart from this. They never change a message or a block in place."""
        other = copy(self)
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), list | dict | set):
                setattr(other, name, copy(value))
        other.transcript = self.transcript.copy()
        other.replaced = BlocksReplaced(dict(self.replaced.calls), dict(self.replaced.results))
        other.calls, other.scripts, other.guards, other.writes = deepcopy(
            (self.calls, self.scripts, self.guards, self.writes)
        )
        return other

    @property
    def unanswered(self) -> list[Call]:
        """The calls in the history that have no result yet."""
        return [call for call in self.calls.values() if call.block and call.answer is None]

    @property
    def paused_script(self) -> str | None:
        return next((call.id for call in self.calls.values() if call.state is PAUSED), None)

    @property
    def is_open(self) -> bool:
        """Whether a script or a search is under way, so that only results may go upstream."""
        return bool(self.transcript.running or (self.calls and self.paused_script))

    @property
    def is_just_rebuilt(self) -> bool:
        return self.rebuilt_until == len(self.transcript.messages)

    def note_shown(self, result_text: str) -> None:
        self.has_cuts |= CUT_MARK in result_text
        self.has_tables |= has_table(result_text)

    def messages(self) -> list[Json]:
        """The history as it goes upstream."""
        messages = self.transcript.messages
        if self.rebuilt is None:
            dropped = set(self.plan.dropped if self.plan else ())
            self.rebuilt = rebuild(messages[: self.rebuilt_until], dropped, self.replaced)
        return self.rebuilt + messages[self.rebuilt_until :]

    def add_messages(self, messages: Iterable[Json]) -> None:
        """A `tool_use` in them opens a call, and a `tool_result` ends one."""
        self.response = None
        for message in messages:
            for block in self.transcript.append(message):
                if block["type"] == "tool_result":
                    self.calls.pop(block.get("tool_use_id", ""), None)
                else:
                    id, name, arguments = block.get("id", ""), block.get("name", ""), block.get("input", {})
                    self.calls[id] = Call(id, name, arguments, script_of(block), block)

    def account(self, script: str) -> ScriptAccount:
        if script not in self.scripts:
            self.scripts[script] = ScriptAccount()
        return self.scripts[script]
