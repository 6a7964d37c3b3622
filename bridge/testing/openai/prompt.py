"""A request of either format as the model would read it, and the automatic prefix cache."""

from collections import OrderedDict
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from ...jsonio import BAD_JSON, Json, canonical, dumps, loads
from ..prompt import BRIDGE_NOTE, IMAGE_TOKENS, REMINDER, TOOL_USE_TOKENS, Prefix
from ..switches import Switches
from ..view import Outcome, View
from .rules import gpt_version

THOUGHT = "Choosing the next step."
MIN_CACHED_TOKENS = 1024
CACHE_SECONDS = 300
MAX_ENTRIES = 200_000


class Prompt:
    """Tokens are counted, and the `View` is laid out, as for Messages. So bills and models carry over.

    A tool in a namespace is `namespace.name` there. A result is an error if its text says so.
    """

    def __init__(self, body: Json, schema: Json | None, effort: str | None, switches: Switches) -> None:
        self.model: str = body["model"]
        self._schema, self.effort, self._count = schema, effort, switches.count_text
        self.tool_choice = _as_messages_choice(body.get("tool_choice"))
        self._hash = sha256(canonical([self.model, schema]))
        self._system: list[str] = []
        self._pieces: list[str] = []
        self._blocks: list[tuple[str, Json]] = []
        self._calls: dict[str, Json] = {}
        self._outcomes: list[Outcome] = []
        self._question, self._asked_at = "", 0
        self.tools: dict[str, Json] = {}
        self.tokens = 0
        self.prefixes: list[Prefix] = []
        self.summarizing = False

    def add_tool(self, name: str, kind: str, tool: Json, path: str) -> None:
        self.tokens += 0 if self.tools else TOOL_USE_TOKENS
        description, schema = tool.get("description") or "", tool.get("parameters") or {}
        self.tools[name] = {"type": kind, "name": name, "description": description, "input_schema": schema}
        self._show(f"{name} {description}")
        self._show(dumps(schema).decode())
        self._close([name, tool], path)

    def add_message(self, role: str, parts: list[Json], path: str) -> None:
        texts = self._read_parts(parts)
        if role in ("system", "developer") and not self._blocks:
            self._system += texts
        else:
            self._blocks += [(role, {"type": "text", "text": text}) for text in texts]
        if role == "user":
            asked = (REMINDER.sub("", text).strip() for text in texts)
            if question := "\n".join(text for text in asked if text and not text.startswith(BRIDGE_NOTE)):
                self._question, self._asked_at = question, len(self._outcomes)
        self._close([role, [part.get("text", part) for part in parts]], path)

    def add_reasoning(self, text: str, path: str) -> None:
        self._blocks.append(("assistant", {"type": "thinking", "thinking": text}))
        self._show(text)
        self._close(["reasoning", text], path)

    def add_call(self, call_id: str, name: str, arguments: str, path: str) -> None:
        try:
            parsed = loads(arguments)
        except BAD_JSON:
            parsed = None
        given = parsed if isinstance(parsed, dict) else {"input": arguments}
        self._calls[call_id] = {"type": "tool_use", "id": call_id, "name": name, "input": given}
        self._blocks.append(("assistant", self._calls[call_id]))
        self._show(f"{name} {arguments}")
        self._close([call_id, name, arguments], path)

    def add_result(self, call_id: str, parts: list[Json], path: str) -> None:
        call, text = self._calls[call_id], "\n".join(self._read_parts(parts))
        self._blocks.append(("user", {"type": "tool_result", "tool_use_id": call_id, "content": text}))
        self._outcomes.append(Outcome(call["name"], call["input"], text, text.startswith("Error")))
        self._close([call_id, [part.get("text", part) for part in parts]], path)

    def view(self) -> View:
        return View(
            model=self.model,
            system="\n".join(self._system),
            tools=dict(self.tools),
            messages=[
                {"role": role, "content": [block for _, block in turn]}
                for role, turn in groupby(self._blocks, lambda pair: pair[0])
            ],
            tool_choice=self.tool_choice,
            question=self._question,
            results=self._outcomes[self._asked_at :],
            earlier=self._outcomes[: self._asked_at],
            pieces=list(self._pieces),
            tokens=self.tokens,
            effort=self.effort,
            output_schema=self._schema,
            summarizing=self.summarizing,
        )

    def _read_parts(self, parts: list[Json]) -> list[str]:
        texts = [part.get("text", part.get("refusal")) for part in parts]
        self.tokens += IMAGE_TOKENS * texts.count(None)
        for text in filter(None, texts):
            self._show(text)
        return list(filter(None, texts))

    def _show(self, text: str) -> None:
        self._pieces.append(text)
        self.tokens += self._count(text)

    def _close(self, value: object, path: str) -> None:
        # The order of keys counts: the cache is of the text as it was sent.
        self._hash.update(dumps(value))
        self.prefixes.append(Prefix(self._hash.digest(), self.tokens, path))


def _as_messages_choice(choice: object) -> Json:
    if isinstance(choice, dict):
        name = choice.get("function", choice).get("name")
        return {"type": "tool", "name": name} if name else {"type": "auto"}
    return {"type": "any" if choice == "required" else choice or "auto"}


class Usage(NamedTuple):
    """`input` includes the tokens that were read from the cache and written to it."""

    input: int = 0
    read: int = 0
    written: int = 0
    output: int = 0

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(self, other, strict=True)))

    def named(self, input: str, output: str) -> Json:
        return {
            f"{input}_tokens": self.input,
            f"{input}_tokens_details": {"cached_tokens": self.read, "cache_write_tokens": self.written},
            f"{output}_tokens": self.output,
            f"{output}_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.input + self.output,
        }


class PrefixCache:
    def __init__(self) -> None:
        self._used_at: OrderedDict[bytes, float] = OrderedDict()

    def bill(self, prompt: Prompt, now: float) -> Usage:
        """Read the longest prefix that is cached, and cache the rest. Writes are counted from GPT-5.6."""
        read = cached = 0
        for prefix in prompt.prefixes:
            if prefix.tokens >= MIN_CACHED_TOKENS:
                used_at = self._used_at.pop(prefix.key, None)
                if used_at is not None and now < used_at + CACHE_SECONDS:
                    read = prefix.tokens
                self._used_at[prefix.key], cached = now, prefix.tokens
        while len(self._used_at) > MAX_ENTRIES:
            self._used_at.popitem(last=False)
        return Usage(prompt.tokens, read, cached - read if gpt_version(prompt.model) >= (5, 6) else 0)
