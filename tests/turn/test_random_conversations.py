"""Seeded random conversations. `RANDOM_CONVERSATIONS=0:500` plays that range of seeds in place of a few."""

import json
import os
import re
from contextlib import AsyncExitStack
from copy import deepcopy
from itertools import count, product
from random import Random

import anthropic
import httpx2
import pytest

from bridge.core.memo import MessageMemo
from bridge.formats.anthropic import MESSAGES
from bridge.history import checkpoints
from bridge.history.checkpoints import History
from bridge.testing import Call, Cut, ErrorEvent, Fail, Late, PauseTurn, Say, Stop
from tests.support.proxy import WEATHER, code, find, turns

SEEDS = range(*map(int, os.environ.get("RANDOM_CONVERSATIONS", "0:4").split(":")))
# Scripts that are left waiting end with their container.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
ENGINES = ["auto", "container", "local", "direct"]
ADOPTED = [
    {**WEATHER, "name": "mcp__shop__pay", "description": "Pay a bill."},
    *({**WEATHER, "name": f"mcp__shop__other_{n}", "description": f"Filler {n}. " * 450} for n in range(9)),
]
CALLABLE = ["k__echo", "k__write", "k__fail", "mcp__shop__pay"]
MODELS = [
    {"model": "claude-opus-5-5"},
    {"model": "claude-opus-5-6"},
    {"model": "claude-sonnet-4-6"},
    {"model": "claude-sonnet-4-6", "thinking": {"type": "enabled", "budget_tokens": 1024}},
]
# The model is shown the start of each result when a script stops after a write.
RAW = f"{'.' * 400} raw-row"
SERVER_TOOLS = [
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": "code_execution_20260120", "name": "code_execution"},
    {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"},
]
CHOICES = [{"type": "none"}, {"type": "auto", "disable_parallel_tool_use": True}]
FAULTS = [Fail(529, {"x-should-retry": "false"}), Cut(0), Cut(4), ErrorEvent(3), ErrorEvent(99), Late()]


class Model:
    """It never makes a call twice: each has its own `n`."""

    def __init__(self, random):
        self.random, self.numbers = random, count()

    def __call__(self, view):
        random = self.random
        said = [Say(f"reply-{next(self.numbers)}")]
        if random.random() < 0.25:
            return said
        moves = [self.search, self.direct, self.client_call]
        if {"code_execution", "run_python"} & view.tools.keys():
            moves += [self.script] * 3
        steps = [random.choice(moves)(view) for _ in range(random.choice([1, 1, 2, 3]))]
        if random.random() < 0.08:
            steps.append(random.choice([PauseTurn(), Stop("max_tokens")]))
        return said * random.randrange(2) + steps

    def search(self, view):
        names = self.random.sample(CALLABLE, 3)
        if "tool_search_tool_regex" in view.tools:
            return Call("tool_search_tool_regex", {"pattern": "|".join(names)})
        if "ToolSearch" in view.tools and "search_tools" not in view.tools:
            return Call("ToolSearch", {"query": f"select:{','.join(names)}", "n": next(self.numbers)})
        return find(*names)

    def direct(self, view):
        return Call(self.random.choice([*CALLABLE, "k__picture", "nobodys"]), {"n": next(self.numbers)})

    def client_call(self, view):
        if "web_search" in view.tools and self.random.random() < 0.5:
            return Call("web_search", {"query": "news"})
        return Call("get_weather", {"n": next(self.numbers)})

    def script(self, view):
        random, lines = self.random, []
        names = [name for name in CALLABLE if name in view.tools or f"def {name}(" in view.text]
        for _ in range(random.randrange(4) if names else 0):
            calls = (
                f"{random.choice(names)}({{'n': {next(self.numbers)}, 'scripted': True}})"
                for _ in range(random.choice([1, 1, 3]))
            )
            lines.append(f"await asyncio.gather({', '.join(calls)}, return_exceptions=True)")
        return code("\n".join([*lines, random.choice(["print('ran')"] * 4 + ["1 / 0"])]))(view)[0]


class Client:
    """Its history is always one that the API would take from it. A calm one only ever adds to it."""

    def __init__(self, rig, random, engine, stack):
        self.rig, self.random, self.stack = rig, random, stack
        self.calm = random.random() < 0.2 and rig.api.found_tools_in_code
        self.settings = {
            "engine": engine,
            "search": random.choice(["bridge", "bridge", "regex", "off"]),
            "prefetch": random.random() < 0.5,
            "limits": {"rounds": random.choice([3, 20, 20])},
        }
        self.kept = [WEATHER, *(tool for tool in SERVER_TOOLS if random.random() < 0.3)]
        self.params = {"tools": [*self.kept, *ADOPTED * (random.random() < 0.7)], **random.choice(MODELS)}
        if random.random() < 0.2:
            self.params["cache_control"] = {"type": "ephemeral"}
        self.messages, self.numbers, self.past, self.asked = [], count(), [], []
        self.opening = []
        # What happened, to be shown with a failure.
        self.story = [
            self.settings.copy(),
            {**self.params, "tools": [t["name"] for t in self.params["tools"]]},
        ]

    def become_claude_code(self):
        self.kept.append({**WEATHER, "name": "ToolSearch"})
        self.params |= {"tools": self.kept, "extra_headers": {"user-agent": "claude-cli/2.1"}}
        self.settings["search"] = "bridge"
        self.opening = [
            {"type": "text", "text": "The following deferred tools are now available via ToolSearch:"}
        ]

    async def restart(self):
        await self.stack.aclose()
        self.proxy = await self.stack.enter_async_context(self.rig.open(**self.settings))

    async def step(self):
        if not self.calm and self.messages and self.random.random() < 0.4:
            upsets = [self.edit, self.edit_reply, self.compact, self.fork, self.fork, self.drop_thinking]
            upsets += [self.restart, self.change_engine, self.lose_store, self.change_tools, self.expire]
            upsets += [self.change_model, self.change_system, self.drop_call, self.drop_exchange]
            upset = self.random.choice(upsets)
            self.story.append(upset.__name__)
            await upset()
        self.speak()
        await self.send()
        self.past.append(deepcopy(self.messages))

    def words(self):
        return {"type": "text", "text": f"Repeat the arguments, said-{next(self.numbers)}."}

    def speak(self):
        random, last = self.random, self.messages[-1]["content"] if self.messages else []
        content = [
            {
                "type": "tool_result",
                "tool_use_id": call["id"],
                "content": RAW if call["input"].get("scripted") else "sunny",
                "is_error": random.random() < 0.1,
            }
            for call in last
            if call["type"] == "tool_use"
        ]
        if self.has_open_server_call():
            self.messages.append({"role": "user", "content": content})
            return
        if not content or random.random() < 0.25:
            content.append(self.words())
        self.messages.append(
            {"role": "user", "content": content if self.messages else self.opening + content}
        )
        if random.random() < 0.1:
            self.messages.append({"role": "user", "content": [self.words()]})
        if random.random() < 0.2:
            self.messages.append({"role": "system", "content": [self.words()]})

    def has_open_server_call(self):
        ended = {block.get("tool_use_id") for message in self.messages for block in message["content"]}
        return any(call["id"] not in ended for call in self.blocks("assistant", "server_tool_use"))

    async def send(self):
        api, random = self.rig.api, self.random
        self.choice = {}
        if not self.calm and random.random() < 0.1:
            self.choice = {"tool_choice": random.choice(CHOICES)}
            self.story.append(self.choice)
        if not self.calm and random.random() < 0.25:
            faults = iter([*[None] * random.randrange(4), *[random.choice(FAULTS)] * random.choice([1, 3])])
            api.fault = lambda body: next(faults, None)
            self.story.append("fault")
        try:
            reply, history = await self.request()
        except (anthropic.APIError, httpx2.RemoteProtocolError) as error:
            if not api.fault or getattr(error, "status_code", 200) not in (200, 502, 529):
                raise
            api.fault = None
            self.story.append("retry")
            if not self.has_open_server_call() and random.random() < 0.5:
                self.story.append("go on")
                if random.random() < 0.5:
                    self.messages.append({"role": "assistant", "content": [{"type": "text", "text": "rep"}]})
                if self.messages[-1]["role"] != "system":
                    self.messages.append({"role": "user", "content": [self.words()]})
            reply, history = await self.request()
        api.fault = None
        content = [block.to_dict() for block in reply.content]
        self.story.append((history, reply.stop_reason, [block["type"] for block in content]))
        self.stop_reason = reply.stop_reason
        self.check(reply, history)
        self.messages.append({"role": "assistant", "content": content or [{"type": "text", "text": "…"}]})
        self.calm &= bool(content)
        if reply.container:
            self.params["container"] = reply.container.id

    async def request(self):
        messages = deepcopy(self.messages)
        if self.random.random() < 0.5:
            messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        chat = self.proxy.chat(stream=self.random.random() < 0.5, **self.params, **self.choice)
        chat.messages = messages
        return await chat.send(), chat.headers["x-bridge-history"]

    def check(self, reply, history):
        api = self.rig.api
        assert turns(api)[-1].status == 200
        names = [tool["name"] for tool in self.params["tools"]]
        for block in reply.content:
            assert getattr(block, "name", names[0]) in names
        assert reply.stop_reason != "pause_turn"
        if reply.stop_reason == "end_turn":
            said = re.findall(r"said-\d+\.", json.dumps(self.messages))
            assert {words: self.rig.context.count(words) > 0 for words in said} == dict.fromkeys(said, True)
        if self.calm:
            # A response that is cut short for the user's message may leave a script in the container.
            assert all("pending tool uses of container" in refusal for refusal in api.refusals)
            assert history in ("new", "restored")
            assert "raw-row" not in self.rig.context
        if "fork" not in self.story:
            self.asked += [block.input["n"] for block in reply.content if block.type == "tool_use"]
            assert len(self.asked) == len(set(self.asked))
            written = [call["n"] for call in self.rig.calls("write")]
            assert len(written) == len(set(written))

    def blocks(self, role, kind):
        return [b for m in self.messages if m["role"] == role for b in m["content"] if b["type"] == kind]

    async def edit(self):
        self.random.choice(self.blocks("user", "text"))["text"] = f"Edit {next(self.numbers)}."

    async def edit_reply(self):
        if texts := self.blocks("assistant", "text"):
            self.random.choice(texts)["text"] += " Edited."

    async def compact(self):
        replies = [n for n, message in enumerate(self.messages) if message["role"] == "assistant"]
        if not self.blocks("assistant", "server_tool_use"):
            self.messages[: self.random.choice(replies)] = [{"role": "user", "content": [self.words()]}]

    async def fork(self):
        if "container" not in self.params:
            self.messages = deepcopy(self.random.choice(self.past))

    async def drop_thinking(self):
        for message in self.messages:
            message["content"] = [b for b in message["content"] if b["type"] != "thinking"] or [
                {"type": "text", "text": "…"}
            ]

    async def change_engine(self):
        self.settings["engine"] = self.random.choice(ENGINES)
        await self.restart()

    async def lose_store(self):
        self.settings["store"] = "memory://"
        await self.restart()

    async def change_tools(self):
        other = {**WEATHER, "name": f"extra_{next(self.numbers)}"}
        self.params["tools"] = [*self.kept, *self.random.choice([[], [other], ADOPTED, [other, *ADOPTED]])]

    async def change_model(self):
        # The API would refuse to start manual thinking in the middle of a tool loop.
        self.params.pop("thinking", None)
        self.params |= self.random.choice(MODELS[:3])

    async def change_system(self):
        self.params["system"] = f"It is day {next(self.numbers)}."

    async def drop_call(self):
        last = self.messages[-1]["content"]
        if last[-1]["type"] == "tool_use" and len(last) > 1 and not self.has_open_server_call():
            last.pop()

    async def drop_exchange(self):
        replies = [n for n, message in enumerate(self.messages) if message["role"] == "assistant"]
        if len(replies) > 1 and not self.blocks("assistant", "server_tool_use"):
            n = self.random.randrange(len(replies) - 1)
            del self.messages[replies[n] : replies[n + 1]]

    async def expire(self):
        if "container" not in self.params:
            self.rig.api.expire_containers()


@pytest.fixture
def checked_checkpoints(monkeypatch):
    """Every turn leaves a checkpoint, and each that is used must give the state that all the records do.

    What is reused of a message must be what the message gives now.
    """
    monkeypatch.setattr(checkpoints, "MIN_REPLIES", 1)
    monkeypatch.setattr(checkpoints, "LATEST_REPLIES", 1)
    load, reuse, pairs = History.load, MessageMemo.map, []

    def summary(restored):
        state = restored.state
        calls = [(call.id, call.state, call.write, call.answer) for call in state.calls.values()]
        rest = {name: getattr(state, name) for name in state.__struct_fields__}
        rest |= {"rebuilt": state.messages(), "memo": None}
        return deepcopy({**rest, "calls": calls, "transcript": vars(state.transcript)}), restored.record_ids

    async def checked_load(history, limits):
        await load(history, limits)
        if history._known:
            whole = History(history._store, history._scope, history._request, history._profile)
            await whole._read([n for n, m in enumerate(whole._request.messages) if m["role"] == "assistant"])
            pairs.append((summary(history.restore("", MESSAGES)), summary(whole.restore("", MESSAGES))))

    def checked_map(memo, work, messages, *name):
        pairs.append((results := reuse(memo, work, messages, *name), list(map(work, messages))))
        return results

    monkeypatch.setattr(History, "load", checked_load)
    monkeypatch.setattr(MessageMemo, "map", checked_map)
    yield
    for from_checkpoint, from_records in pairs:
        assert from_checkpoint == from_records


# The last two have a script of the client's own open when the store is lost.
@pytest.mark.parametrize(("seed", "engine"), [*product(SEEDS, ENGINES), (26, "container"), (40, "container")])
async def test_no_conversation_is_stranded(rig, checked_checkpoints, seed, engine):
    random = Random(f"{seed} {engine}")
    rig.expects_refusals, rig.api.model = True, Model(Random(random.random()))
    rig.api.mix_calls = random.random() < 0.3
    rig.api.found_tools_in_code = engine != "auto" or random.random() < 0.5
    client = Client(rig, random, engine, AsyncExitStack())
    if engine == "local" and seed % 2:
        client.become_claude_code()
    await client.restart()
    try:
        for _ in range(12):
            await client.step()
            # The API takes nothing after a server call of the client's that was cut off.
            if client.has_open_server_call() and client.stop_reason != "tool_use":
                break
    finally:
        print(*client.story, *rig.api.refusals, sep="\n")
        await client.stack.aclose()
