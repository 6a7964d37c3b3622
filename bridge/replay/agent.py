"""A classic agent with prompt caching, which plays the client's side of a recorded conversation."""

import aiohttp

from ..errors import BridgeError
from ..jsonio import Json, dumps, loads
from .model import RecordedModel

HEADERS = {
    "x-api-key": "no-key-is-needed",
    "anthropic-version": "2023-06-01",
    "content-type": "application/json",
}
_MARKER = {"cache_control": {"type": "ephemeral"}}
_GO_ON = [{"type": "text", "text": "Go on."}]


async def converse(
    http: aiohttp.ClientSession, url: str, model_id: str, model: RecordedModel, tools: list[Json]
) -> None:
    """It marks its tools, its system prompt and its last message for the cache."""
    run = model.run
    params: Json = {"model": model_id, "max_tokens": 32_000}
    if tools:
        params["tools"] = _marked(tools)
    if run.system:
        params["system"] = _marked([{"type": "text", "text": run.system}])
    history: list[Json] = []
    content = run.question or _GO_ON
    while True:
        body = params | {"messages": [*history, {"role": "user", "content": _marked(content)}]}
        async with http.post(f"{url}/v1/messages", data=dumps(body), headers=HEADERS) as response:
            if response.status != 200:
                raise BridgeError(f"The replay of {run.id} failed: {response.status} {await response.text()}")
            reply = loads(await response.read())["content"]
        history += [{"role": "user", "content": content}, {"role": "assistant", "content": reply}]
        content = [
            {
                "type": "tool_result",
                "tool_use_id": call["id"],
                "content": model.result_for(call["name"], call["input"]),
            }
            for call in reply
            if call["type"] == "tool_use"
        ]
        if not content and model.done == len(run.steps):
            return
        content = content or model.step.reply or _GO_ON


def _marked(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | _MARKER]
