"""The replay on Chat Completions: the same runs, model and billing rules."""

from bridge.errors import BridgeError
from bridge.jsonio import dumps, loads
from bridge.replay.meter import MeteredApi
from bridge.replay.runs import tokens_in
from bridge.testing.cache import Usage
from bridge.testing.openai import OpenAIStandIn

# Its cache writes cost 1.25 times, as Anthropic's do. It takes tools in this format only without reasoning.
MODEL = {"model": "gpt-5.6-sol", "reasoning_effort": "none"}
HEADERS = {"authorization": "Bearer no-key-is-needed", "content-type": "application/json"}


class MeteredChatApi(MeteredApi, OpenAIStandIn):
    def __init__(self):
        super().__init__(count_text=tokens_in)

    def generate(self, path, body, headers):
        place = len(self._usages)
        reply = super().generate(path, body, headers)
        self._usages[place][0].output = reply["usage"]["completion_tokens"]
        return reply

    def _pass(self, prompt):
        chosen, usage = super()._pass(prompt)
        uncached = usage.input - usage.read - usage.written
        self._charge(prompt.tokens, Usage(uncached, usage.read, usage.written))
        return chosen, usage


async def converse(http, url, model, tools):
    """A classic agent. `url` is the part before `/v1`."""
    run = model.run
    params = MODEL | ({"tools": [*map(_function, tools)]} if tools else {})
    messages = [{"role": "system", "content": run.system}] if run.system else []
    messages.append(_user(run.question))
    while True:
        body = dumps(params | {"messages": messages})
        async with http.post(f"{url}/v1/chat/completions", data=body, headers=HEADERS) as response:
            if response.status != 200:
                raise BridgeError(f"The replay of {run.id} failed: {response.status} {await response.text()}")
            messages.append(reply := loads(await response.read())["choices"][0]["message"])
        for call in reply.get("tool_calls", ()):
            result = model.result_for(call["function"]["name"], loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if not reply.get("tool_calls"):
            if model.done == len(run.steps):
                return
            messages.append(_user(model.step.reply))


def _user(blocks):
    return {"role": "user", "content": blocks or "Go on."}


def _function(tool):
    schema = _with_items(tool["input_schema"])
    function = {"name": tool["name"], "description": tool["description"], "parameters": schema}
    return {"type": "function", "function": function}


def _with_items(schema):
    """OpenAI refuses an array without `items`, so an agent for it would have added them."""
    if isinstance(schema, list):
        return [*map(_with_items, schema)]
    if not isinstance(schema, dict):
        return schema
    added = {"items": {}} if schema.get("type") == "array" and "items" not in schema else {}
    return {key: _with_items(value) for key, value in schema.items()} | added
