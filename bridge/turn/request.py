"""The client's request, fingerprinted so that its replies can be found again."""

from functools import cached_property
from hashlib import sha256

from ..errors import RequestError
from ..jsonio import Json, canonical, digest
from ..upstream.api import Request
from .blocks import THINKING, blocks_of
from .parsing import parse

# Claude Code's first system block differs between requests, and the API takes it off the prompt.
_ATTRIBUTION = "x-anthropic-billing-header:"
TOO_DEEP = "The request is nested too deeply."


class ClientRequest:
    def __init__(self, http: Request) -> None:
        self.http = http
        # `tools_key` is empty unless there are many tools.
        self.body, self.tools_key = parse(http.body)
        if not self.body["messages"]:
            raise RequestError(400, "messages: at least one message is required")
        self.model: str = self.body["model"]
        self.messages: list[Json] = self.body["messages"]
        self.tool_choice: Json = self.body.get("tool_choice") or {}
        self.streams = bool(self.body.get("stream"))
        self.thinks_manually = (self.body.get("thinking") or {}).get("type") == "enabled"
        self.from_claude_code = http.headers.get("user-agent", "").startswith("claude-cli/")
        # The SDKs say so when they send a request again.
        self.is_retry = http.headers.get("x-stainless-retry-count", "0") != "0"
        texts = (block.get("text") or "" for block in blocks_of(self.body, "system"))
        self.system = [text for text in texts if not text.startswith(_ATTRIBUTION)]
        self._keys: dict[int, str] = {}

    @property
    def has_replies(self) -> bool:
        return any(message["role"] == "assistant" for message in self.messages[:-1])

    @cached_property
    def prefixes(self) -> list[str]:
        """For each n, a digest of the system prompt and the first n messages."""
        running = sha256(canonical(self.system))
        digests = [running.hexdigest()[:32]]
        for message in self.messages:
            running.update(canonical((message["role"], _essence(message))))
            digests.append(running.hexdigest()[:32])
        return digests

    def key(self, count: int) -> str:
        """A name for this conversation as it stood after `count` messages."""
        if count not in self._keys:
            self._keys[count] = digest(self.prefixes[count], self.body.get("metadata"))
        return self._keys[count]

    @property
    def own_key(self) -> str:
        return self.key(len(self.messages))

    def reply_keys(self, index: int, content: list[Json]) -> list[str]:
        """The keys of a reply at `index`, best first. A client may drop thinking, but not a call."""
        calls = [block["id"] for block in content if block["type"] == "tool_use" and block.get("id")]
        signed = [b.get("signature") or b.get("data") for b in content if b["type"] in THINKING]
        names = [*calls[:1], *filter(None, signed[-1:])]
        if not calls:
            names.append((self.key(index), reply_digest(content)))
        return [f"reply:{digest(name)}" for name in names]


def reply_digest(content: list[Json]) -> str:
    """Tells a reply from an edited one, however the client joins, trims or splits its text."""
    text = "".join(block.get("text") or "" for block in content if block["type"] == "text")
    return digest("".join(text.split()), [b.get("id") for b in content if b["type"] == "tool_use"])


def _essence(holder: Json) -> list[object]:
    """Content without what clients change freely: cache markers, nulls, thinking and string form."""
    content = holder.get("content") or []
    if isinstance(content, str):
        return [content]
    essence: list[object] = []
    for block in content:
        kind = block["type"]
        if kind == "text":
            essence.append(block.get("text"))
        elif kind == "tool_use":
            essence.append((block.get("id"), block.get("name"), block.get("input")))
        elif kind == "tool_result":
            essence.append((block.get("tool_use_id"), bool(block.get("is_error")), _essence(block)))
        elif kind not in THINKING:
            essence.append({k: v for k, v in block.items() if v is not None and k != "cache_control"})
    return essence
