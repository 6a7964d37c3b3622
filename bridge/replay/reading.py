"""Reads saved conversations: bodies of Messages requests, lists of messages, and Claude Code's logs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..errors import BridgeError
from ..jsonio import BAD_JSON, Json, dumps, loads, why_unreadable
from ..report.prices import prompt_tokens
from ..report.usage import passes_of
from .runs import BYTES_PER_TOKEN, Run, Step, tokens_in

# Claude Code always has these, and by them the bridge knows a coding client.
_CLAUDE_CODE_TOOLS = ("Bash", "Edit")
_OPENAI_ROLES = ("tool", "function", "developer")


class _Message(msgspec.Struct):
    role: str
    content: str | list[Json] = ""
    # Only in logs, where each block of a reply has a line of its own, under one id.
    id: str | None = None
    model: str | None = None
    usage: Json | None = None
    stop_reason: str | None = None


class _Request(msgspec.Struct):
    messages: list[_Message]
    id: str | int | None = None
    model: str | None = None
    system: str | list[Json] | None = None
    tools: list[Json] | None = None


class _LogLine(msgspec.Struct, rename="camel"):
    type: str
    subtype: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    message: Any = None


def read_runs(text: str) -> list[Run]:
    """The conversations that have a reply. The file is one JSON value, or has one on each line."""
    values = _values(text)
    try:
        if any(_has(value, "sessionId") for value in values):
            return list(_from_log(msgspec.convert(values, list[_LogLine])))
        if all(_has(value, "role") for value in values):
            values = [values]
        runs = [_from_request(number, value) for number, value in enumerate(values, 1)]
    except msgspec.ValidationError as error:
        raise BridgeError(f"The file is not a Messages request or a Claude Code log: {error}") from None
    return [run for run in runs if run.steps]


def is_one_request(text: str) -> bool:
    """Whether a file is the body of one request, which names its model."""
    try:
        return msgspec.json.decode(text, type=_Request).model is not None
    except BAD_JSON:
        return False


def with_subagents(log: Path) -> list[Path]:
    """A file, and the logs of its subagents, which Claude Code keeps in a folder of the session's name."""
    return [log, *sorted((log.parent / log.stem / "subagents").rglob("agent-*.jsonl"))]


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _values(text: str) -> list[Any]:
    if not text.strip():
        return []
    try:
        return [loads(text)]
    except BAD_JSON as error:
        problem = why_unreadable(text, error)
    values = []
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            values += [loads(line)] if line.strip() else []
        except BAD_JSON as error:
            if not values:
                raise BridgeError(f"The file is not valid JSON: {problem}") from None
            # The last line of a log that is still being written may be half there.
            if number < len(lines):
                why = why_unreadable(line, error)
                raise BridgeError(f"Line {number} of the file is not valid JSON: {why}") from None
    return values


def _from_request(number: int, value: Any) -> Run:
    body = {"messages": value} if isinstance(value, list) else value
    if _is_openai(body):
        raise BridgeError("The file is in one of OpenAI's formats, and only the Messages format is replayed.")
    request = msgspec.convert(body, _Request)
    question, steps = _conversation(request.messages)
    name = str(request.id or f"conversation {number}")
    return Run(
        name, _text(request.system), _tools(request.tools or [], steps), question, steps, request.model
    )


def _is_openai(body: Any) -> bool:
    """Read as Messages, such a conversation would lose its calls, and so show no saving."""
    if not _has(body, "messages"):
        return _has(body, "input")
    return isinstance(body["messages"], list) and any(
        isinstance(message, dict) and (message.get("tool_calls") or message.get("role") in _OPENAI_ROLES)
        for message in body["messages"]
    )


def _from_log(lines: Iterable[_LogLine]) -> Iterator[Run]:
    """Each subagent has a context of its own, and a compaction starts a new one."""
    contexts: list[list[_Message]] = []
    current: dict[tuple[str | None, str | None], list[_Message]] = {}
    for line in lines:
        key = line.session_id, line.agent_id
        if line.subtype == "compact_boundary":
            current.pop(key, None)
        elif line.type in ("user", "assistant"):
            message = msgspec.convert(line.message, _Message)
            if key not in current:
                contexts.append(current.setdefault(key, []))
            # Claude Code logs its own notices as replies.
            if message.model != "<synthetic>":
                current[key].append(message)
    for number, messages in enumerate(contexts, 1):
        question, steps = _conversation(messages)
        if steps and (billed := steps[0].billed):
            tools = _tools([{"name": name} for name in _CLAUDE_CODE_TOOLS], steps)
            # The log lacks the system prompt and the definitions. Filler of the billed size stands for them.
            unknown = prompt_tokens(billed[0]) - tokens_in(dumps([tools, question]).decode())
            system = "." * (max(unknown, 0) * BYTES_PER_TOKEN)
            yield Run(f"conversation {number}", system, tools, question, steps, billed[0].model)


def _conversation(messages: Iterable[_Message]) -> tuple[list[Json], list[Step]]:
    """The opening message, and the steps after it."""
    question: list[Json] = []
    steps: list[Step] = []
    places: dict[str, tuple[Step, int]] = {}
    reply_id, is_answered = None, False
    for message in messages:
        content, is_reply = message.content, message.role == "assistant"
        blocks: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        texts = [text for block in blocks if block.get("type") == "text" and (text := _text([block]))]
        if not is_reply:
            (steps[-1].reply if steps else question).extend({"type": "text", "text": text} for text in texts)
            for block in blocks:
                if place := places.get(str(block.get("tool_use_id"))):
                    place[0].results[place[1]], is_answered = _text(block.get("content")), True
            continue
        if message.id is None or message.id != reply_id:
            steps.append(Step())
            reply_id, is_answered = message.id, False
        step = steps[-1]
        step.text += "".join(texts)
        if message.usage:
            step.billed = passes_of(message.usage, message.model or "", message.stop_reason)
        for block in blocks:
            if block.get("type") == "tool_use" and isinstance(block.get("input"), dict):
                places[str(block.get("id"))] = step, len(step.calls)
                step.calls.append({"name": str(block.get("name")), "input": block["input"]})
                step.results.append("")
    # A replay ends with a pass that only speaks.
    if is_answered:
        steps.append(Step())
    elif steps:
        steps[-1].calls, steps[-1].results = [], []
    return question, steps


def _tools(sent: list[Json], steps: list[Step]) -> list[Json]:
    """As plain tools: those that were in view, and any other that was called."""
    called = {call["name"]: None for step in steps for call in step.calls}
    known = {
        tool["name"]: tool
        for tool in sent
        if isinstance(tool.get("name"), str) and (tool["name"] in called or not tool.get("defer_loading"))
    }
    return [
        {
            "name": name,
            "description": known.get(name, {}).get("description") or "",
            "input_schema": known.get(name, {}).get("input_schema") or {"type": "object"},
        }
        for name in known | called
    ]


def _text(content: object) -> str:
    """The text of a message or a result, in either of its forms."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    return "\n".join(str(block["text"]) for block in content if isinstance(block, dict) and "text" in block)
