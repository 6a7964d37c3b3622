"""All that can happen in a turn. These structs are the store's format: add fields only with defaults.

Every word that the model reads is held in an event as text, so that a later version of the bridge
restores the same bytes.
"""

from typing import Literal

import msgspec

from ..config.models import Engine
from ..jsonio import Json
from ..report.turn_log import CallDetails, Pass
from ..result import Result
from ..sandbox import Variables


class ToolPlan(msgspec.Struct, omit_defaults=True):
    """What the bridge adds to a conversation's requests. It is frozen until the history is rebuilt."""

    engine: Engine
    # "bridge", "bm25", "regex", "off", "shared" for the client's own server-side search, or "deferred"
    # for a client that loads its MCP tools with a tool of its own.
    search: str
    # The bridge's own tools, by their usual name, as this conversation calls them.
    names: dict[str, str]
    tools: list[Json]
    # MCP tools that are offered from the start, without a search.
    loaded: list[str] = []
    # The code execution version that may call tools, and whether the bridge declared it.
    caller: str | None = None
    own_code: bool = False
    # Found tools whose old definitions cannot be used with this plan.
    dropped: list[str] = []
    reason: str = ""
    # For "deferred": the bridge's own tools, which are sent deferred as well.
    deferred: list[Json] = []
    # In the container: whether the model may also call tools itself, and those that it may not.
    direct_too: bool = False
    code_only: list[str] = []
    # If not 0, `tools` are defined in a message that follows this many others.
    inline_at: int = 0

    @property
    def can_read_results(self) -> bool:
        """A plan without tools is for a client that gets only tables of its own results."""
        return bool(self.tools or self.deferred)

    @property
    def calling_mode(self) -> str:
        return self.caller or self.engine


class Found(msgspec.Struct):
    """A tool that a search loaded."""

    # `ToolPlan.calling_mode` at the time. The definition is valid only under the same mode.
    calling_mode: str = msgspec.field(name="style")
    # None on the local engine, where a search answers with text.
    definition: Json | None


class Workspace(msgspec.Struct, frozen=True):
    """A container."""

    id: str
    # The last turn that ran code in it. Only the conversation that has that turn may go on with it.
    last_turn_id: str = msgspec.field(name="mark")
    # True only in records of store format 1, where it could be a sandbox process.
    local: bool = False


class Write(msgspec.Struct, omit_defaults=True):
    """A call that may have changed something: one of ours that is not read-only, or a client's."""

    name: str
    arguments: Json
    # When it was sent, in seconds since the epoch. Zero if that is not known.
    at: float = 0
    # None while the outcome is unknown.
    result: Result | None = None
    # Set if it may be another person's: the part of its arguments that the model may be told.
    shown: Json | None = None


class ShortResult(msgspec.Struct):
    # `Result.id` of what the client sent.
    sent_id: str
    text: str


class _Event(msgspec.Struct, tag=True, omit_defaults=True):
    pass


# The turn and its tools


class TurnStarted(_Event):
    # Digests of what it follows: the client's history, the client's tools, and the earlier records.
    prefix: str
    tools: str
    lineage: str
    # The record whose open script or search this turn goes on with.
    follows: str | None = None


class ToolsOffered(_Event):
    """The history is rebuilt here: it goes on under this plan, without the thinking so far."""

    plan: ToolPlan
    # The plan changes nothing that the thinking is bound to, so nothing is rebuilt.
    keeps_history: bool = False


class ToolsFound(_Event):
    tools: dict[str, Found]
    # Tools that the conversation found earlier, and whose searches may be gone from its history.
    known: list[str] = []


class WorkspaceChanged(_Event):
    workspace: Workspace | None


class VariablesChanged(_Event):
    """What the next local script starts from. Every turn repeats it, so that it outlives compaction."""

    variables: Variables | None


class ConversationNamed(_Event):
    """The name of its sessions with isolated servers. Every turn repeats it, so that it outlives trimming."""

    name: str


class TurnEnded(_Event):
    # The digest of the client's reply, and the ids of the calls that the client has seen and may answer.
    reply: str
    shown: list[str] = []
    # Every tool found in the conversation, so that they outlive compaction.
    known: list[str] = []
    workspace: Workspace | None = None


# Messages


class ModelResponded(_Event):
    content: list[Json]
    stop_reason: str | None = None
    # The calls that went straight to the client, because the tools are its own.
    for_client: list[str] = []
    # False where the API only passed on the next calls of a script, and the model did not run.
    is_pass: bool = True
    # The bridge hung up at a script's result, because the model had to be told something first.
    cut_short: bool = False
    # The turn had reached its limit of rounds, and the model was made to answer.
    is_last: bool = False
    # The size of the context after this response, by the API's own count.
    context_tokens: int = 0
    # The ids of the cut results that went whole with this round into a history that the API holds.
    originals: list[str] = []


class RoundEnded(_Event):
    """One request to the API, whether it worked or not. Only the turn's log reads it."""

    started: float
    seconds: float
    outcome: str
    passes: list[Pass] = []


class MessagesAdded(_Event):
    """Messages that the bridge wrote, such as a prefetch."""

    messages: list[Json]
    # They are the work of another attempt, whose own record may hold them too.
    salvaged: bool = False


class PrefetchWithdrawn(_Event):
    """The API refused the search that the bridge made on the model's behalf."""

    call_id: str
    tools: list[str]


class NoteQueued(_Event):
    """Words for the model, which wait until no call is open."""

    text: str


class QueueDelivered(_Event):
    """The queued notes enter the history, and then the client's messages that waited behind a script."""


class BlocksReplaced(_Event):
    """Hidden calls and results, by call id, are replaced or (for None) removed at the next rebuild."""

    calls: dict[str, Json | None] = {}
    results: dict[str, Json | None] = {}


class ResultsShortened(_Event):
    """The model reads these in place of the client's results, by call id."""

    results: dict[str, ShortResult]


# Calls


class WriteStarted(_Event):
    """A call that is not read-only is about to be sent. The journal has this before the server does."""

    id: str
    name: str
    arguments: Json
    at: float
    script: str | None = None


class WriteFinished(_Event):
    id: str
    # None if the outcome is unknown.
    result: Result | None
    # False only if it surely never left the bridge.
    was_sent: bool = True


class WriteSkipped(_Event):
    """A write was not sent: it got a recorded result, it is in doubt, or a new message waits."""

    name: str
    arguments: Json
    why: Literal["replayed", "in_doubt", "new_message"]
    script: str | None = None


class WritesInherited(_Event):
    """Writes of an earlier attempt, which this turn must not repeat unawares."""

    in_doubt: list[Write] = []
    recorded: list[Write] = []


class CallSentToClient(_Event):
    """A call to an adopted tool. `block` is the `tool_use` that the client gets."""

    id: str
    name: str
    arguments: Json
    block: Json
    at: float
    script: str | None = None


class CallFinished(CallDetails, _Event):
    """How any call ended, be it a read, a write, a refusal or a search."""

    id: str
    name: str
    arguments: Json
    outcome: str
    script: str | None = None
    is_write: bool = False
    # What the model must know about the call, beside its result.
    note: str = ""
    # The start of the result, for the activity.
    head: str = ""
    # As `Tool.is_unlabelled`.
    is_unlabelled: bool = False
    # For an adopted tool, the client's spelling of `name`.
    client_name: str = ""

    @property
    def shown_name(self) -> str:
        """The name that people know the tool by."""
        return self.client_name or self.name


class CallAnswered(_Event):
    """The `tool_result` for one of the model's calls. It is held until all of them have one."""

    id: str
    block: Json
    script: str | None = None


class ResultsSent(_Event):
    """The held results enter the history as one message."""


class CallsClosed(_Event):
    """Every open call ends with `reason`, but for the server calls in `spare`."""

    reason: str
    spare: list[str] = []


# Scripts


class ScriptStarted(_Event):
    id: str
    # Empty when a paused script goes on.
    code: str = ""
    at: float = 0


class ScriptPaused(_Event):
    """A local script waits for the client to answer its calls."""

    id: str
    # The id by which the sandboxes resume it, and the script's own id for each call that the client got.
    pause_id: str = ""
    calls: dict[str, str] = {}


class ScriptEnded(_Event):
    id: str
    output: str = ""
    failed: bool = False
    # The model will likely run it again, so its writes get their recorded results once.
    interrupted: bool = False
    at: float = 0


Event = (
    TurnStarted
    | ToolsOffered
    | ToolsFound
    | WorkspaceChanged
    | VariablesChanged
    | ConversationNamed
    | TurnEnded
    | ModelResponded
    | RoundEnded
    | MessagesAdded
    | PrefetchWithdrawn
    | NoteQueued
    | QueueDelivered
    | BlocksReplaced
    | ResultsShortened
    | WriteStarted
    | WriteFinished
    | WriteSkipped
    | WritesInherited
    | CallSentToClient
    | CallFinished
    | CallAnswered
    | ResultsSent
    | CallsClosed
    | ScriptStarted
    | ScriptPaused
    | ScriptEnded
)
