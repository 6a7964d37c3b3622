"""The demo's two runs of one question: through the bridge, and as a classic tool loop."""

import os
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
from anthropic import AsyncAnthropic
from anthropic.types import Message

from ...activity.in_reply import without_lines
from ...commands import Reporter
from ...config import Config
from ...errors import BridgeError
from ...gate import CallContext
from ...report.turn_log import CallLog, ScriptLog, TurnLog
from ...runtime import Bridge
from ...scope import Scope
from ...testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from ..http.service import running_proxy

_REQUEST: dict[str, Any] = {"model": "claude-opus-5-5", "max_tokens": 2000}
_QUESTION: Any = {"role": "user", "content": BUDGET_TASK.prompt}


@dataclass(frozen=True)
class Run:
    answer: str
    # Cached or not, over all passes.
    input_tokens: int
    model_passes: int
    tool_calls: int


@dataclass(frozen=True)
class Comparison:
    question: str
    engine: str
    scripts: list[ScriptLog]
    calls: list[CallLog]
    with_bridge: Run
    without_bridge: Run
    counted_by: str = "stand-in"


async def compare(engine: str, reporter: Reporter, on_activity: Callable[[str], None] | None) -> Comparison:
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with running_proxy(_config(api.url, engine)) as (bridge, url):
            with reporter.working("Starting the MCP server"):
                await bridge.ready()
            if error := bridge.gate.server_status()[0].error:
                raise BridgeError(f"The demo's MCP server did not start: {error}")
            if engine == "local":
                with reporter.working("Preparing the sandbox. Its first build can take a minute"):
                    await bridge.sandboxes.prepare()
            bridged, turn = await _through_bridge(bridge, url, on_activity)
            with reporter.working("Asking again, without the bridge"):
                classic = await _classic_loop(bridge, api.url)
    for each in (bridged, classic):
        if each.answer != budget_answer():
            raise BridgeError(f"The demo should answer {budget_answer()!r}, but got {each.answer!r}.")
    return Comparison(BUDGET_TASK.prompt, turn.engine, turn.scripts, turn.calls, bridged, classic)


def _config(upstream: str, engine: str) -> Config:
    # With -P, a folder named `bridge` in the working directory is not taken for this package.
    server = {
        "command": sys.executable,
        "args": ["-P", "-m", "bridge.testing.hr"],
        "env": {"PYTHONPATH": os.environ.get("PYTHONPATH", "")},
    }
    return Config.model_validate(
        {
            "port": 0,
            "store": "memory://",
            "engine": engine,
            "show": "text",
            "operator_token": secrets.token_urlsafe(32),
            "upstream": {"url": upstream},
            "servers": {"hr": server},
        }
    )


async def _through_bridge(
    bridge: Bridge, url: str, on_activity: Callable[[str], None] | None
) -> tuple[Run, TurnLog]:
    send, receive = anyio.create_memory_object_stream[TurnLog](1)
    bridge.observers.append(lambda turn, _: send.send_nowait(turn))
    async with _client(url) as client, send, receive:
        async with client.messages.stream(**_REQUEST, messages=[_QUESTION]) as stream:
            async for text in stream.text_stream:
                if on_activity and without_lines(text) != text:
                    on_activity(text.strip())
            reply = await stream.get_final_message()
        turn = await receive.receive()
    calls = sum(call.server != "bridge" for call in turn.calls)
    return Run(_text(reply), _input_tokens(reply), len(turn.passes), calls), turn


async def _classic_loop(bridge: Bridge, url: str) -> Run:
    """Straight to the API, with every definition and every result in the context."""
    context = CallContext(Scope())
    tools: Any = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        for tool in (await bridge.gate.catalog(context.scope)).tools.values()
    ]
    messages, replies, made = [_QUESTION], [], 0
    async with _client(url) as client:
        while True:
            reply = await client.messages.create(**_REQUEST, tools=tools, messages=messages)
            replies.append(reply)
            results = []
            for block in reply.content:
                if block.type == "tool_use":
                    text = (await bridge.gate.call(context, block.name, block.input)).result.text
                    results.append({"type": "tool_result", "tool_use_id": block.id, "content": text})
            if not results:
                return Run(_text(reply), sum(map(_input_tokens, replies)), len(replies), made)
            made += len(results)
            content = [block.to_dict() for block in reply.content]
            messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


def _client(url: str) -> AsyncAnthropic:
    return AsyncAnthropic(base_url=url, api_key="no-key-is-needed", max_retries=0)


def _text(reply: Message) -> str:
    return without_lines("".join(block.text for block in reply.content if block.type == "text"))


def _input_tokens(reply: Message) -> int:
    usage = reply.usage
    return (
        usage.input_tokens + (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
    )
