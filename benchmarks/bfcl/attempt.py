"""One task, done by one agent loop: without the bridge, or through it."""

import secrets
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import anthropic

from benchmarks.bfcl.services import serving
from benchmarks.bfcl.tasks import World
from bridge.report.prices import Cost, rates_for
from bridge.report.usage import passes_of
from tests.support.proxy import proxy_for

CLASSIC, BASE_URL, SERVED = "No bridge", "Only the base URL changed", "The bridge runs the servers"
SIDES = [CLASSIC, BASE_URL, SERVED]
# BFCL's own limit on the requests of one turn.
MAX_STEPS = 20


@dataclass
class Api:
    url: str
    key: str = field(repr=False)
    model: str


@dataclass
class Attempt:
    task: str
    side: str
    mistake: str | None
    cost: Cost


async def attempt(task, side, api, engine):
    world, passes, logs = World(task), [], []
    async with AsyncExitStack() as stack:
        url = api.url
        if side != CLASSIC:
            settings = {"engine": engine}
            if side == SERVED:
                settings["servers"] = await stack.enter_async_context(serving(world))
                settings["rules"] = [{"effect": "allow", "tools": ["*"]}]
            proxy = await stack.enter_async_context(proxy_for(api, **settings))
            proxy.bridge.observers.append(lambda log, _: logs.append(log))
            url = proxy.url
        client = await stack.enter_async_context(anthropic.AsyncAnthropic(base_url=url, api_key=api.key))
        try:
            async for reply in _converse(client, api.model, world, [] if side == SERVED else task.tools):
                passes += passes_of(reply.usage.to_dict(), api.model, reply.stop_reason)
            mistake = world.mistake()
        except (anthropic.APIError, TooManyStepsError) as error:
            mistake = f"{type(error).__name__}: {error}"
    containers = sum(log.new_containers for log in logs)
    return Attempt(task.id, side, mistake, Cost.of(passes, rates_for(api.model, {}), containers))


class TooManyStepsError(Exception):
    pass


async def _converse(client, model, world, tools):
    """A plain agent with prompt caching. Yields each reply."""
    messages = []
    request = {
        "model": model,
        "max_tokens": 8000,
        # The session's number keeps one side from reading what another wrote to the prompt cache.
        "system": f"Do what the user asks, with your tools. Session {secrets.token_hex(4)}.",
        "cache_control": {"type": "ephemeral"},
        **({"tools": tools} if tools else {}),
    }
    for prompt in world.task.prompts:
        world.turns.append([])
        content = prompt
        for _ in range(MAX_STEPS):
            messages.append({"role": "user", "content": content})
            yield (reply := await client.messages.create(messages=messages, **request))
            if reply.content:
                messages.append(
                    {"role": "assistant", "content": [block.to_dict() for block in reply.content]}
                )
            content = [
                {
                    "type": "tool_result",
                    "tool_use_id": block.id,
                    "content": world.call(block.name, block.input),
                }
                for block in reply.content
                if block.type == "tool_use"
            ]
            if not content:
                break
        else:
            raise TooManyStepsError(f"over {MAX_STEPS} requests in one turn")
