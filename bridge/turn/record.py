"""What is stored of a turn. A change here is a change to the store's format."""

import msgspec

from ..config.models import Engine
from ..jsonio import Json
from ..result import Result


class Setup(msgspec.Struct, omit_defaults=True):
    """What the bridge adds to a conversation's requests. It is frozen until the history is rebuilt."""

    engine: Engine
    # "bridge", "bm25", "regex", "off", "shared" for the client's own server-side search, or "client".
    search: str
    # The bridge's own tools, by their usual name, as this conversation calls them.
    names: dict[str, str]
    tools: list[Json]
    # MCP tools that are offered from the start, without a search.
    loaded: list[str] = []
    # The code execution version that may call tools, and whether the bridge declared it.
    caller: str | None = None
    own_code: bool = False
    # Found tools whose old definitions cannot be used with this setup.
    dropped: list[str] = []
    # How many of its record's messages came before it.
    since: int = 0
    reason: str = ""
    # For "client": the tools that Claude Code's search can load, and what is added to its list of names.
    deferred: list[Json] = []
    listing: str = ""


class Found(msgspec.Struct):
    # `Setup.caller`, or else the engine: a definition holds only where this is the same.
    style: str
    # None on the local engine, where a search answers with text.
    definition: Json | None


class Call(msgspec.Struct, omit_defaults=True):
    """A call that may change something: one of ours that is not read-only, or a client's."""

    id: str
    name: str
    arguments: Json
    script: str | None = None
    # None while the outcome is unknown.
    result: Result | None = None


class Workspace(msgspec.Struct, frozen=True):
    """A container or a sandbox session."""

    id: str
    # The last turn that ran code in it. Only the conversation that has that turn may go on with it.
    mark: str
    local: bool


class Record(msgspec.Struct, omit_defaults=True):
    # Digests of what it followed: the visible history, the client's tools, and earlier records.
    prefix: str
    tools: str
    lineage: str
    # The upstream messages behind the reply, and the digest and call ids of what the client got.
    messages: list[Json]
    reply: str = ""
    shown: list[str] = []
    # Present where the conversation began or was rebuilt.
    setup: Setup | None = None
    found: dict[str, Found] = {}
    # Every tool found in the conversation, so that they outlive compaction.
    known: list[str] = []
    workspace: Workspace | None = None
    # The record whose open script or results this one goes on from.
    follows: str | None = None
    # The rest is for a reply that ends with calls for the client.
    held: list[Json] = []
    lent: list[Call] = []
    # The `run_python` call whose script waits for the client.
    suspended: str | None = None
    carried: list[Json] = []
    writes: list[Call] = []
    replay: list[Call] = []
