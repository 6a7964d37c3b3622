"""A real bridge, served on loopback in front of the stand-in, and clients for it."""

import json
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anthropic

from bridge.adapters.http.server import listen, serving, url_of
from bridge.config import Config
from bridge.runtime import Bridge, open_bridge
from bridge.testing import Call, Script, StandIn
from bridge.testing.openai import OpenAIStandIn
from tests.support.openai_chat import OpenAIChat

MODEL = "claude-opus-5-5"
KEY = "test-key-0123456789"
CATALOG_SERVER = str(Path(__file__).with_name("mcp_catalog.py"))
KITCHEN_SERVER = str(Path(__file__).with_name("mcp_kitchen.py"))
WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def hr(call_log=None):
    env = {"HR_CALL_LOG": str(call_log)} if call_log else {}
    return {"command": sys.executable, "args": ["-m", "bridge.testing.hr"], "env": env}


def kitchen(call_log=None):
    """A quick server with a tool for each thing that a turn must cope with."""
    return {"command": sys.executable, "args": [KITCHEN_SERVER], "env": {"CALL_LOG": str(call_log or "")}}


def catalog_server(path, call_log=None):
    env = {"CALL_LOG": str(call_log)} if call_log else {}
    return {"command": sys.executable, "args": [CATALOG_SERVER, str(path)], "env": env}


def logged_calls(call_log):
    return [json.loads(line) for line in call_log.read_text().splitlines()] if call_log.exists() else []


@dataclass
class Proxy:
    bridge: Bridge
    url: str
    # The SDK's asynchronous client for that format.
    client: object
    wire: str = "messages"

    def chat(self, **params):
        if self.wire == "messages":
            return Chat(self.client, **params)
        return OpenAIChat(self.client, self.wire, **params)


class Chat:
    """A client's side of one conversation."""

    def __init__(self, client, *, stream=False, **params):
        self.client, self.stream = client, stream
        self.params = {"model": MODEL, "max_tokens": 2000, **params}
        self.messages = []
        self.headers = {}

    async def say(self, content):
        self.messages.append({"role": "user", "content": content})
        return await self.send()

    async def send(self):
        if self.stream:
            async with self.client.messages.stream(messages=self.messages, **self.params) as stream:
                self.headers = stream.response.headers
                reply = await stream.get_final_message()
        else:
            raw = await self.client.messages.with_raw_response.create(messages=self.messages, **self.params)
            self.headers, reply = raw.headers, await raw.parse()
        self.messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
        return reply


def text_of(reply):
    return "".join(block.text for block in reply.content if block.type == "text")


def calls_of(reply):
    return [block for block in reply.content if block.type == "tool_use"]


def results_for(reply, answer="sunny"):
    """`answer` is the text for every call, or a function of the call."""
    return [
        {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": answer(call) if callable(answer) else answer,
        }
        for call in calls_of(reply)
    ]


def turns(api):
    return [request for request in api.requests if request.path == "/v1/messages"]


def stand_in_for(wire):
    return StandIn if wire == "messages" else OpenAIStandIn


def _client(wire, url):
    if wire == "messages":
        return anthropic.AsyncAnthropic(base_url=url, api_key=KEY, max_retries=0)
    import openai  # Its import takes a second.

    return openai.AsyncOpenAI(base_url=f"{url}/openai/v1", api_key=KEY, max_retries=0)


@asynccontextmanager
async def proxy_for(api: StandIn, wire="messages", **settings):
    upstream = {"url": api.url, "openai_url": api.url, **settings.pop("upstream", {})}
    config = Config.model_validate({"store": "memory://", "port": 0, "upstream": upstream, **settings})
    with listen(config) as listener:
        url = url_of(listener)
        async with (
            open_bridge(config) as bridge,
            serving(bridge, listener),
            _client(wire, url) as client,
        ):
            await bridge.ready()
            yield Proxy(bridge, url, client, wire)


def find(*names):
    """The step of a model that searches for tools by name."""
    return Call("search_tools", {"query": " ".join(names)})


def code(source, *beside):
    """The pass of a model that runs a script with whichever tool it is offered for that."""
    source = f"import asyncio, json\n{source}"

    def run(view):
        return [
            Call("run_python", {"code": source}) if "run_python" in view.tools else Script(source),
            *beside,
        ]

    return run
