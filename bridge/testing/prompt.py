"""A request as the model would read it, built block by block in one sweep."""

import re
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from ..jsonio import Json, canonical, dumps, estimate_tokens
from .blocks import (
    THINKING,
    as_blocks,
    effort_of,
    invalid,
    is_code_execution,
    is_programmatic,
    is_server_result,
    is_turn_scoped,
    output_schema,
    plain,
    references,
    result_text,
)
from .models import traits
from .request_rules import marker_ttl
from .signatures import Fingerprint
from .switches import Switches
from .view import Outcome, View

TOOL_USE_TOKENS = 500
CODE_EXECUTION_TOKENS = 2400
IMAGE_TOKENS = 1500
ATTRIBUTION = "x-anthropic-billing-header:"
# A model tells the bridge's notes from its user's words.
BRIDGE_NOTE = "[ptc-bridge]"
REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)


class Prefix(NamedTuple):
    """The prompt up to the end of one block."""

    key: bytes
    tokens: int
    path: str


class Prompt:
    def __init__(self, body: Json, switches: Switches) -> None:
        self._body = body
        self._switches = switches
        self._hash = sha256(body["model"].encode())
        self._pieces: list[str] = []
        self._blocks: list[tuple[str, Json]] = []
        self._calls: dict[str, Json] = {}
        self._outcomes: list[Outcome] = []
        self._question = ""
        self._asked_at = 0
        self._effort = effort_of(body)
        self.traits = traits(body["model"])
        self.fingerprint = Fingerprint()
        self.offered: dict[str, Json] = {t["name"]: t for t in body.get("tools", ()) if "name" in t}
        self.loaded: dict[str, Json] = {}
        self.tokens = 0
        self.prefixes: list[Prefix] = []
        # The TTL of each cache marker, by its index in `prefixes`.
        self.markers: dict[int, str] = {}
        self.dropped: list[Json] = []
        # The latest `tool_addition` or `tool_removal` for each tool.
        self.tool_changes: dict[str, Json] = {}

        self._read_tools()
        self._read_system()
        self._hash.update(canonical([self._tool_choice, body.get("thinking"), output_schema(body)]))
        self._read_messages()
        if ttl := marker_ttl(body):
            self.markers.setdefault(len(self.prefixes) - 1, ttl)

    @property
    def _tool_choice(self) -> Json:
        return self._body.get("tool_choice") or {"type": "auto"}

    @property
    def thinks(self) -> bool:
        thinking = self._body.get("thinking")
        return thinking["type"] in ("enabled", "adaptive") if thinking else self.traits.thinks_by_default

    def view(self) -> View:
        return View(
            model=self._body["model"],
            system=self._system,
            tools=dict(self.loaded),
            messages=[
                {"role": role, "content": [block for _, block in turn]}
                for role, turn in groupby(self._blocks, lambda pair: pair[0])
            ],
            tool_choice=self._tool_choice,
            question=self._question,
            results=self._outcomes[self._asked_at :],
            earlier=self._outcomes[: self._asked_at],
            pieces=list(self._pieces),
            tokens=self.tokens,
            effort=self._effort,
            output_schema=output_schema(self._body),
            summarizing=bool(self._body.get("compaction")),
        )

    def _read_tools(self) -> None:
        tools = self._body.get("tools", ())
        self.tokens += TOOL_USE_TOKENS if tools else 0
        for index, tool in enumerate(tools):
            if not tool.get("defer_loading"):
                self._load(tool)
                self._close(f"tools.{index}", marker_ttl(tool))

    def _read_system(self) -> None:
        texts = []
        for index, block in enumerate(as_blocks(self._body.get("system"))):
            if index or not block["text"].startswith(ATTRIBUTION):
                texts.append(block["text"])
                self._bind(plain(block))
                self._show(block["text"])
                self._close(f"system.{index}", marker_ttl(block))
        self._system = "\n".join(texts)

    def _read_messages(self) -> None:
        messages = self._body["messages"]
        latest = max((n for n, m in enumerate(messages) if m["role"] == "assistant"), default=None)
        last_user = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=0)
        for number, message in enumerate(messages):
            blocks = as_blocks(message.get("content"))
            if effort := effort_of(message):
                self._effort = effort
                self._bind(message["output_config"])
            if is_turn_scoped(message):
                self._read_turn_scoped(blocks, cleared=number < last_user)
                continue
            for index, block in enumerate(blocks):
                self.add(message["role"], block, f"messages.{number}.content.{index}", number == latest)
            # Claude Code puts "Tool loaded." beside the references that it returns. That is no question.
            if message["role"] == "user" and not any(map(references, blocks)):
                texts = (REMINDER.sub("", b["text"]).strip() for b in blocks if b["type"] == "text")
                if question := "\n".join(text for text in texts if text and not text.startswith(BRIDGE_NOTE)):
                    self._question, self._asked_at = question, len(self._outcomes)

    def _read_turn_scoped(self, blocks: list[Json], *, cleared: bool) -> None:
        """Thinking is bound to such a message even once it is cleared. It is never cached."""
        for block in map(plain, blocks):
            self.fingerprint.extend(canonical(["turn-scoped", block]))
            if not cleared:
                self._blocks.append(("system", block))
                self._show(block["text"])

    def add(self, role: str, block: Json, path: str = "response", latest: bool = False) -> None:
        # Blank text cannot be sent back, so no thinking is bound to it.
        if block["type"] == "fallback" or (block["type"] == "text" and block["text"].isspace()):
            return
        seen = plain(block)
        if block["type"] in ("tool_use", "server_tool_use"):
            self._calls[block["id"]] = block
        call = self._calls.get(block.get("tool_use_id", ""))
        if is_programmatic(call or block):
            if self._switches.fingerprint_programmatic:
                self.fingerprint.extend(canonical(seen))
            return
        if block["type"] not in THINKING:
            self._bind([role, seen])
        elif block["type"] == "redacted_thinking" or self._keeps(block, path, latest):
            self._hash.update(canonical(seen))
        else:
            return
        self._blocks.append((role, seen))
        self._render(seen, call)
        parts = as_blocks(block.get("content")) if block["type"] == "tool_result" else []
        self._close(path, next(filter(None, map(marker_ttl, [block, *parts])), None))

    def _keeps(self, block: Json, path: str, latest: bool) -> bool:
        bound = self.traits.binds_thinking and self._switches.check_thinking_prefix
        if not self._switches.check_signatures or self.fingerprint.admit(
            block, path, latest=latest, bound=bound
        ):
            return True
        binding = self._body.get("thinking", {}).get("block_binding") or {}
        if binding.get("prefix_mismatch_behavior") != "drop_block":
            raise invalid(
                f"{path}: Invalid `signature` in `thinking` block. The block is bound to a different "
                "conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` "
                'to "drop_block".'
            )
        self.dropped.append({"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"})
        return False

    def _render(self, block: Json, call: Json | None) -> None:
        match block["type"]:
            case "text" | "thinking" as field:
                self._show(block[field])
            case "tool_use" | "server_tool_use":
                self._show(f"{block['name']} {dumps(block['input']).decode()}")
            case "image":
                self.tokens += IMAGE_TOKENS
            case "tool_addition" | "tool_removal":
                self._change_tool(block)
            case "compaction":
                self._show(block.get("content", ""))
                for change in block.get("tool_changes", ()):
                    self._render(change, None)
            case _ if call:
                self._render_result(block, call)
            case _:
                self._show(dumps(block).decode())

    def _change_tool(self, change: Json) -> None:
        named = change["tool"]
        if named["type"].startswith("mcp_"):
            return
        tool = named.get("definition") or self._referenced(named.get("name"))
        name = tool.get("name", "")
        if change["type"] == "tool_addition":
            self.offered[name] = tool
            self._load(tool)
        else:
            self.loaded.pop(name, None)
        # A summary stands in for the message that defined a tool, so it holds the definition or nothing.
        if any(tool is declared for declared in self._body.get("tools", ())):
            self.tool_changes[name] = change
        elif change["type"] == "tool_addition":
            self.tool_changes[name] = change | {
                "tool": {"type": "tool_definition", "definition": plain(tool)}
            }
        else:
            self.tool_changes.pop(name, None)

    def _render_result(self, block: Json, call: Json) -> None:
        text, content = result_text(block), block.get("content")
        self._show(text)
        for name in references(block):
            self._load(self._referenced(name))
        if is_server_result(block) and isinstance(content, dict):
            failed = "error_code" in content or content.get("return_code")
        else:
            failed = block.get("is_error")
            self.tokens += IMAGE_TOKENS * sum(
                part["type"] != "text" and "source" in part for part in content or ()
            )
        self._outcomes.append(Outcome(call["name"], call["input"], text, bool(failed)))

    def _referenced(self, name: str) -> Json:
        if name not in self.offered:
            raise invalid(
                f"Tool reference '{name}' not found in available tools", "tool_reference_unresolved"
            )
        return self.offered[name]

    def _load(self, tool: Json) -> None:
        seen = plain(tool)
        if "name" in tool:
            self.loaded[tool["name"]] = seen
        self._bind(seen)
        if is_code_execution(tool):
            self.tokens += CODE_EXECUTION_TOKENS
        self._show(f"{tool.get('name', '')} {tool.get('description', '')}")
        for key in ("input_schema", "input_examples"):
            if key in seen:
                self._show(dumps(seen[key]).decode())

    def _bind(self, value: object) -> None:
        data = canonical(value)
        self._hash.update(data)
        self.fingerprint.extend(data)

    def _show(self, text: str) -> None:
        self._pieces.append(text)
        self.tokens += estimate_tokens(text)

    def _close(self, path: str, ttl: str | None) -> None:
        if ttl:
            self.markers[len(self.prefixes)] = ttl
        self.prefixes.append(Prefix(self._hash.digest(), self.tokens, path))
