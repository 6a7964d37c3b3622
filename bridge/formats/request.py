"""The client's request, with the fingerprints by which its replies and its retries are found again."""

import re
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from hashlib import sha256
from operator import itemgetter
from typing import TYPE_CHECKING, Self

import msgspec

from ..core.blocks import THINKING, after_fallback, blocks_of
from ..errors import RequestError
from ..jsonio import Json, canonical, digest
from ..upstream.api import Request

if TYPE_CHECKING:
    from _hashlib import HASH

# About 10,000 tokens. Tool lists above this size are adopted, and their parsed form is cached.
MANY_TOOLS_BYTES = 40_000
# A model's name is kept in memory and in logs, so it needs a bound. This one has room for an ARN.
_MAX_MODEL_CHARS = 4096
# A client that caches its history has a marker within this many messages of the end.
_NEAR_THE_END = 4
TOO_DEEP = "The request is nested too deeply."
# Claude Code's first system block differs between requests, and the API takes it off the prompt.
_ATTRIBUTION = "x-anthropic-billing-header:"
# Version 5.1 and later. The Models API does not tell.
_BINDS_THINKING = re.compile(r"claude-[a-z]+-(?:5[-.][1-9](?!\d)|[6-9](?!\d))")


class Hashed(msgspec.Struct):
    """The digests of a request's first messages, and the hash from which the next ones follow."""

    digests: list[str]
    running: "HASH"


class ClientRequest:
    # Whether its API has Anthropic's code execution and tool search.
    has_server_tools = True
    # `untouched_because` is why the request must pass untouched. `adds_nothing_because` is why it gets its
    # hidden rounds back but none of the bridge's tools.
    untouched_because = adds_nothing_because = ""
    # Why its new results cannot be shortened, if they have a shorter form.
    left_whole_because = ""
    # The index of a message that stands for the replies to the user's messages before it.
    summary_at = -1
    # Whether the API holds the earlier messages, so that nothing in them can be changed.
    is_chained = False
    # Where no record tells of those messages: their size, and the ids of the cut results in them.
    held_tokens = 0
    held_cuts: Sequence[str] = ()

    def __init__(self, http: Request, body: Json, tools_key: str = "") -> None:
        """`tools_key` is a digest of the tools if they are many, and else empty."""
        if not body["messages"]:
            raise RequestError(400, "messages: at least one message is required")
        if len(body["model"]) > _MAX_MODEL_CHARS:
            raise RequestError(400, f"model: a name has at most {_MAX_MODEL_CHARS:,} characters")
        self.http, self.body, self.tools_key = http, body, tools_key
        self.model: str = body["model"]
        self.messages: list[Json] = body["messages"]
        self.tool_choice: Json = body.get("tool_choice") or {}
        # As sent, with their tokens. Those that the bridge takes over are later removed from `body`.
        self.connectors = body.get("mcp_servers")
        self.streams = bool(body.get("stream"))
        self.thinks_manually = (body.get("thinking") or {}).get("type") == "enabled"
        self.has_output_format = bool(
            (body.get("output_config") or {}).get("format") or body.get("output_format")
        )
        self.system = [
            text
            for block in blocks_of(body, "system")
            if not (text := block.get("text") or "").startswith(_ATTRIBUTION)
        ]
        self._reply_digests: dict[int, str] = {}
        self._hashed: Hashed | None = None

    @property
    def is_cached(self) -> bool:
        """Whether a change to its prefix costs it the prompt cache."""
        return b'"cache_control"' in self.http.body

    @property
    def caches_messages(self) -> bool:
        """Whether it asks to have its history cached, up to its last few messages."""
        last = (block for message in self.messages[-_NEAR_THE_END:] for block in blocks_of(message))
        return bool(self.body.get("cache_control")) or any(block.get("cache_control") for block in last)

    @property
    def has_replies(self) -> bool:
        return "assistant" in map(itemgetter("role"), self.messages[:-1])

    @property
    def has_thinking(self) -> bool:
        replies = (message for message in self.messages if message["role"] == "assistant")
        return any(block["type"] in THINKING for reply in replies for block in blocks_of(reply))

    @property
    def binds_thinking(self) -> bool:
        """Whether its model refuses thinking once anything before that has changed."""
        return self.has_server_tools and _BINDS_THINKING.search(self.model) is not None

    @property
    def one_turn_instructions(self) -> list[Json]:
        """The trailing system messages that last for one turn.

        Any user message clears them, even a tool result.
        """
        found: list[Json] = []
        for message in reversed(self.messages):
            if message["role"] != "system":
                break
            texts = [block for block in blocks_of(message) if block["type"] == "text"]
            if texts and message.get("clear_at") == "next_user_message":
                content = [{"type": "text", "text": block.get("text")} for block in texts]
                found.insert(0, {"role": "system", "content": content, "clear_at": message["clear_at"]})
        return found

    @cached_property
    def prefixes(self) -> list[str]:
        """For each n, a digest of the system prompt and the first n messages."""
        return self.hash_messages(len(self.messages), self._hashed).digests

    def hash_messages(self, count: int, start: Hashed | None = None) -> Hashed:
        """The `prefixes` up to `count`, which it need not work out again. `start` has the first of them."""
        running = start.running.copy() if start else sha256(canonical(self.system))
        digests = list(start.digests) if start else [running.hexdigest()[:32]]
        for message in self.messages[len(digests) - 1 : count]:
            running.update(canonical((message["role"], _normalized_content(self.fingerprinted(message)))))
            digests.append(running.hexdigest()[:32])
        self._hashed = Hashed(digests, running)
        return self._hashed

    def add_nothing(self, because: str) -> bool:
        """Go on with the hidden rounds and only the client's tools. False if the format cannot."""
        return False

    def drop_thinking(self) -> None:
        """Change what is passed on untouched, if the format can, so that it needs no hidden round."""

    def fingerprinted(self, message: Json) -> Json:
        """The form of a message from which `prefixes` are made."""
        return message

    def key(self, count: int) -> str:
        """A name for this conversation as it stood after `count` messages."""
        return digest(self.prefixes[count], self.body.get("metadata"))

    def repeat_key(self, count: int) -> str:
        """A name for the last user message among the first `count`, after the reply or prompt before it."""
        asked, before = None, digest(self.system)
        for index in reversed(range(count)):
            message = self.messages[index]
            if message["role"] == "assistant" and asked is not None:
                before = self.reply_digest(index, blocks_of(message))
                break
            if message["role"] == "user" and asked is None:
                # Claude Code puts a line break after a text when it joins the next message to it.
                asked = [p.rstrip() if isinstance(p, str) else p for p in _normalized_content(message)]
        return digest(before, asked, self.body.get("metadata"))

    @cached_property
    def place(self) -> str:
        """A name for what comes before the user's last message: a reply, or a prompt without its clock."""
        replies = (
            n for n, message in reversed(list(enumerate(self.messages))) if message["role"] == "assistant"
        )
        if (index := next(replies, None)) is None:
            return digest(canonical(self.system).translate(None, b"0123456789").decode())
        return self.reply_digest(index, blocks_of(self.messages[index]))

    def cut_to(self, count: int, blocks: int) -> Self:
        """This request with only `count` messages, the last with only its first `blocks` blocks."""
        shorter, last = copy(self), self.messages[count - 1]
        shorter.messages = [*self.messages[: count - 1], {**last, "content": last["content"][:blocks]}]
        vars(shorter).pop("prefixes", None)
        shorter._hashed = None
        return shorter

    def reply_keys(self, index: int, content: list[Json], *, only_best: bool = False) -> list[str]:
        """The keys of a reply at `index`, best first. A client may drop thinking, but not a call."""
        call = signature = None
        for block in after_fallback(content):
            if (kind := block["type"]) == "tool_use":
                call = call or block.get("id")
            elif kind in THINKING:
                signature = block.get("signature") or block.get("data")
        if only_best and (call or signature):
            return [f"reply:{digest(call or signature)}"]
        by_text = None if call else (self.key(index), self.reply_digest(index, content))
        return [f"reply:{digest(name)}" for name in (call, signature, by_text) if name]

    def reply_digest(self, index: int, content: list[Json]) -> str:
        """Tells a reply from an edited one, however the client joins, trims or splits its text."""
        if index not in self._reply_digests:
            words: list[str] = []
            calls = []
            for block in after_fallback(content):
                if (kind := block["type"]) == "text":
                    words += (block.get("text") or "").split()
                elif kind == "tool_use":
                    calls.append(block.get("id"))
            self._reply_digests[index] = digest("".join(words), calls)
        return self._reply_digests[index]


def _normalized_content(holder: Json) -> list[object]:
    """Content without what clients change freely: cache markers, nulls, thinking and string form."""
    content = holder.get("content") or []
    if isinstance(content, str):
        return [content]
    parts: list[object] = []
    for block in content:
        kind = block["type"]
        if kind == "text":
            parts.append(block.get("text"))
        elif kind == "tool_use":
            parts.append((block.get("id"), block.get("name"), block.get("input")))
        elif kind == "tool_result":
            parts.append((block.get("tool_use_id"), bool(block.get("is_error")), _normalized_content(block)))
        elif kind not in THINKING:
            parts.append({k: v for k, v in block.items() if v is not None and k != "cache_control"})
    return parts
