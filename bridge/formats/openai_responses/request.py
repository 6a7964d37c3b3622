"""A Responses request, as the loop reads it: with the history that the API holds for it, if any."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from ...core.blocks import assistant, user
from ...core.events import BlocksReplaced
from ...core.rebuild import rebuild
from ...jsonio import Json, digest, dumps
from ...upstream.api import Request
from ..call_ids import is_distinct
from ..openai.activity import without_activity
from ..openai.blocks import FINGERPRINT, RAW
from ..openai.request import SYSTEM_ROLES, OpenAIRequest
from ..openai.tools import read_tool
from .items import block_of, kind_of, read, written
from .links import Link
from .parsing import Parsed

# On the last block of a reply that was read from a link: the link's id.
LINK = "openai_link"


class Held(NamedTuple):
    """Of a history that the API holds and the bridge has no link to: its open calls, and its size."""

    calls: list[Json]
    tokens: int


class ResponsesRequest(OpenAIRequest):
    format = "responses"

    def __init__(
        self,
        http: Request,
        parsed: Parsed,
        chain: Sequence[Link],
        known_items: Mapping[str, Json],
        answered: set[str],
        held: Held | None,
    ) -> None:
        """`chain` has the replies that it goes on from, and `known_items` those that it refers to."""
        raw, self.chain, self.conversation = parsed.raw, chain, parsed.conversation
        follows = parsed.follows
        self.is_chained, self.is_stored = bool(follows), parsed.is_stored
        self.root = chain[-1].root if chain else follows
        self.held_cuts = chain[0].cuts if chain else ()
        self.is_compact_call = http.target.partition("?")[0].rstrip("/").endswith("/compact")
        self.is_compaction = self.is_compact_call or _ends_in(parsed.items, "compaction_trigger")
        # Hidden calls that the API has in its conversation and that nothing has answered.
        self.abandoned: list[str] = []
        # Calls whose results its conversation has, and those that the current round answers.
        self.answered, self.answering = answered, set[str]()
        # Set with each round: the names of our tools, and for a compaction the ids of the hidden calls.
        self.our_tools: list[str] = []
        self.hidden_calls: set[str] = set()

        items = _own_items(parsed.items, known_items)
        untouched = _untouched_input(parsed, items, chain)
        # Codex retries a broken stream with the items that it has got.
        while len(items) > 1 and _ends_in(items, "reasoning"):
            items = items[:-1]
        lead = chain[-1].lead if chain else list(takewhile(_is_lead, items[:-1]))
        # The loop reads the held calls as a reply before the new items. They never go upstream.
        calls, self.held_tokens = held or ([], 0)
        self.held_calls: set[str] = {call["call_id"] for call in calls}
        if held and not calls:
            self.left_whole_because = "the bridge cannot find the calls that these results answer"
        self.new_messages = read(items if chain else [*calls, *items[len(lead) :]])
        self.origin = digest(follows, chain and chain[-1].id, items) if self.is_stored or follows else ""
        messages = [*(message for link in chain for message in _messages_of(link)), *self.new_messages]
        tools = [read_tool(tool.get("type", "function"), tool) for tool in raw.get("tools") or ()]
        super().__init__(
            http.with_body(dumps(untouched)) if untouched else http,
            raw,
            parsed.tools_key,
            lead=lead,
            messages=messages or [user([])],
            tools=[*tools, *_tools_in(lead, messages)],
            output_format=(raw.get("text") or {}).get("format"),
        )
        self.body["metadata"]["root"] = self.root
        for index, message in enumerate(messages):
            if message["role"] == "user" and message["content"][0].get(RAW, {}).get("type") == "compaction":
                self.summary_at = index
        if self.is_compaction:
            self.add_nothing("the request compacts its history")
        if raw.get("background"):
            self.untouched_because = "the response runs in the background"
        elif raw.get("prompt"):
            self.untouched_because = "a stored prompt may have tools, which the bridge's would replace"
        elif not messages:
            self.untouched_because = "the request has no input"

    @property
    def has_tools_as_items(self) -> bool:
        """Codex's default models get their tools in a first item, and may not take a `tools` field."""
        opens_with_tools = bool(self.lead) and self.lead[0].get("type") == "additional_tools"
        return opens_with_tools and not (self.raw.get("tools") or self.is_chained)

    def drop_thinking(self) -> None:
        if not self.is_chained:
            items = written(rebuild(self.messages, (), BlocksReplaced()), {}, is_stored=self.is_stored)
            self.http = self.http.with_body(dumps({**self.raw, "input": [*self.lead, *items]}))

    def fingerprinted(self, message: Json) -> Json:
        """With digests in place of the user's words, so that a link need not hold those."""
        if message["role"] != "user":
            return message
        content = message["content"]
        return user([_fingerprint(block) if block["type"] == "text" else block for block in content])

    def reply_keys(self, index: int, content: list[Json], *, only_best: bool = False) -> list[str]:
        """Also key a reply by its items' ids, which stay the same when the instructions change."""
        keys = []
        if not any(block["type"] == "tool_use" for block in content):
            ids = (block.get(RAW, {}).get("id") for block in reversed(content))
            keys = [f"reply:{digest(each)}:item" for each in ids if each and is_distinct(each)]
        return keys if keys and only_best else keys + super().reply_keys(index, content, only_best=only_best)


def _own_items(items: list[Json], known: Mapping[str, Json]) -> list[Json]:
    """With our items in place of their references, and no activity. The same list if nothing changes."""
    if known:
        items = [known.get(i.get("id", ""), i) if kind_of(i) == "item_reference" else i for i in items]
    return without_activity(items, when_empty=None)


def _untouched_input(parsed: Parsed, items: list[Json], chain: Sequence[Link]) -> Json | None:
    """The body for passing the request on, where the client's own would not make sense to the API."""
    if not chain:
        return None if items is parsed.items else {**parsed.raw, "input": items}
    last = {} if parsed.conversation else {"previous_response_id": chain[-1].rounds[-1]}
    return {**parsed.raw, **last, "input": [*chain[-1].held, *items]}


def _messages_of(link: Link) -> list[Json]:
    blocks = [block_of(item) for item in without_activity(link.output, when_empty=None)]
    return [*link.messages, assistant([*blocks, {"type": FINGERPRINT, LINK: link.id}])]


def _tools_in(lead: list[Json], messages: list[Json]) -> Iterator[Json]:
    """The tools that items in the history add.

    They count as deferred, as they are not in the prompt's prefix.
    """
    items = [*lead, *(b[RAW] for message in messages for b in message["content"] if RAW in b)]
    for item in items:
        if item.get("type") in ("additional_tools", "tool_search_output"):
            for tool in item.get("tools") or ():
                yield {**read_tool(tool.get("type", "function"), tool), "defer_loading": True}


def _fingerprint(text: Json) -> Json:
    return {"type": FINGERPRINT, "of": digest(text["text"])}


def _is_lead(item: Json) -> bool:
    return item.get("role") in SYSTEM_ROLES


def _ends_in(items: list[Json], kind: str) -> bool:
    return bool(items) and items[-1].get("type") == kind
