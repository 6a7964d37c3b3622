"""Real bridge processes, on one Redis, under seeded faults. `FAULT_TURNS=1000` makes it the long run."""

import os
import re
from collections import Counter
from contextlib import ExitStack
from random import Random

import anthropic
import anyio
import httpx2
import pytest

from bridge.testing import Cut, ErrorEvent, Fail, Late, Say, StandIn, steps
from tests.support.commands import served, write_config
from tests.support.proxy import KEY, MODEL, Chat, code, find, kitchen, logged_calls, text_of
from tests.support.redis import redis_server  # noqa: F401

TURNS = int(os.environ.get("FAULT_TURNS", "80"))
TURNS_EACH = 4
WRITES = 3
SCRIPT = """
for n in {numbers}:
    entry = f"entry-{task}-{{n}}."
    try:
        await k__echo({{}})
        write = k__crash if ({task} * {writes} + n) % 97 == 5 else k__write
        outcome = await write({{"entry": entry, "seconds": 0.01}})
    except Exception as error:
        outcome = error
    print(entry, " ".join(str(outcome).split()))
"""


def entries(task):
    return [f"entry-{task}-{n}." for n in range(WRITES)]


class Bookkeeper:
    """A model that asks for each write of its task until its context says what became of it.

    Its scripts do not spell out an entry, so only their output or a note from the bridge can.
    """

    def __init__(self):
        # By entry, the lines that named it when the model last said that its task was done.
        self.told = {}

    def __call__(self, view):
        task = re.findall(r"Do task (\d+)", view.text)[-1]
        told = {entry: re.findall(f".*{re.escape(entry)}.*", view.text) for entry in entries(task)}
        if not (numbers := [n for n, lines in enumerate(told.values()) if not lines]):
            self.told |= told
            return [Say(f"Done with {task}.")]
        if "k__crash" not in view.tools and "async def k__crash" not in view.text:
            return [Say("Looking. "), find("k__echo", "k__write", "k__crash")]
        return [Say("Working. "), *code(SCRIPT.format(task=task, numbers=numbers, writes=WRITES))(view)]

    def was_misled(self, entry, runs):
        told = "\n".join(self.told[entry])
        if '"saved"' in told:
            return runs != 1
        if "may have run" in told:
            return runs > 1
        return runs > 0 or not re.search("Error|timed out|did not run|not sent", told)


class Replicas:
    def __init__(self, stack, folder, api, *flags):
        self._stack, self._folder, self._api = stack, folder, api
        config = write_config(folder, {"k": kitchen(folder / "calls")})
        self._flags = ("--config", config, "--allow", "k__*", *flags)
        self.started = 0
        self.live = [self._start(), self._start()]

    def _start(self):
        self.started += 1
        (folder := self._folder / f"replica-{self.started}").mkdir()
        return self._stack.enter_context(served(folder, self._api, *self._flags))

    def kill_and_replace(self, index):
        self.live[index].process.kill()
        self.live[index] = self._start()

    def client(self, index, http):
        return anthropic.AsyncAnthropic(
            base_url=self.live[index].url, api_key=KEY, max_retries=0, http_client=http
        )


async def attempt(client, messages, random, headers, seen):
    """The reply's content, or None after a failure, with the text that had arrived."""
    hang_up = random.randrange(25) if random.random() < 0.15 else None
    text = ""
    try:
        async with client.messages.stream(
            model=MODEL, max_tokens=999, messages=messages, extra_headers=headers
        ) as stream:
            async for event in stream:
                text += event.text if event.type == "text" else ""
                if hang_up is not None and (hang_up := hang_up - 1) < 0:
                    seen["disconnect"] += 1
                    # If the bridge had sent it all, only this header tells a retry from a new request.
                    headers["x-stainless-retry-count"] = "1"
                    return None, text
            if (reply := await stream.get_final_message()).stop_reason:
                seen[stream.response.headers["x-bridge-history"]] += 1
                return [block.to_dict() for block in reply.content], text
    except anthropic.APIStatusError as error:
        assert error.status_code in (200, 429, 500, 502, 529), error
        assert error.body["error"]["type"] != "invalid_request_error", error
        assert "ptc-bridge failed" not in str(error)
    except (anthropic.APIConnectionError, httpx2.TransportError):
        headers["x-stainless-retry-count"] = "1"
        await anyio.sleep(0.2)
    return None, text


@pytest.mark.timeout(300 + TURNS)
@pytest.mark.parametrize("engine", ["container", "local"])
async def test_every_write_runs_once_or_the_model_is_told_otherwise(tmp_path, redis_server, engine):  # noqa: F811
    seen, finished, dice, model = Counter(), [], Random(0), Bookkeeper()

    def fault(body):
        if dice.random() > 0.08:
            return None
        soon, at = {"retry-after": "0"}, dice.randrange(12)
        chosen = dice.choice(
            [Fail(429, soon), Fail(529, {"x-should-retry": "false"}), Cut(at), ErrorEvent(at), Late()]
        )
        seen[type(chosen).__name__] += 1
        return chosen

    async def converse(first, limiter):
        random, messages = Random(first), []
        async with limiter:
            for task in range(first, first + TURNS_EACH):
                messages.append({"role": "user", "content": f"Do task {task}"})
                headers = {}
                for _ in range(60):
                    content, text = await attempt(
                        replicas.client(random.randrange(2), http), messages, random, headers, seen
                    )
                    if content:
                        break
                    if text.strip() and random.random() < 0.5:
                        messages += [
                            {"role": "assistant", "content": text},
                            {"role": "user", "content": "Go on"},
                        ]
                assert text.endswith(f"Done with {task}."), messages
                messages.append({"role": "assistant", "content": content})
                finished.append(task)

    async def sabotage():
        random = Random(1)
        for moment in range(20, TURNS, 40):
            while len(finished) < moment:
                await anyio.sleep(0.01)
            api.expire_containers()
            await anyio.sleep(random.random() / 10)
            await anyio.to_thread.run_sync(replicas.kill_and_replace, random.randrange(2))

    with StandIn(model, record=False, fault=fault, event_delay=0.001) as api, ExitStack() as stack:
        replicas = Replicas(stack, tmp_path, api, "--engine", engine, "--store", redis_server.url)
        limiter = anyio.CapacityLimiter(10)
        async with httpx2.AsyncClient() as http, anyio.create_task_group() as tasks:
            tasks.start_soon(sabotage)
            for first in range(0, TURNS, TURNS_EACH):
                tasks.start_soon(converse, first, limiter)
    writes = Counter(c["arguments"]["entry"] for c in logged_calls(tmp_path / "calls") if c["tool"] != "echo")
    print(f"{len(finished)} turns, {len(writes)} writes, {replicas.started - 2} kills, {dict(seen)}")
    asked = [entry for task in range(TURNS) for entry in entries(task)]
    assert {e: (writes[e], model.told[e]) for e in asked if model.was_misled(e, writes[e])} == {}
    # An honest report that nothing ran would also balance.
    assert writes
    assert all(seen[kind] for kind in ("disconnect", "resumed", "Fail", "Cut", "ErrorEvent"))


async def test_a_conversation_alternates_between_replicas_and_outlives_one(tmp_path, redis_server):  # noqa: F811
    count = code("total = globals().get('total', 0) + 1\nawait k__echo({})\nprint('count', total)")
    passes = [find("k__echo"), *[count, lambda view: Say(view.results[-1].text)] * 6]
    with StandIn(steps(*passes)) as api, ExitStack() as stack:
        replicas = Replicas(stack, tmp_path, api, "--store", redis_server.url)
        async with httpx2.AsyncClient() as http:
            chat = Chat(None)
            for turn in range(6):
                if turn == 4:
                    replicas.live[0].process.kill()
                chat.client = replicas.client(turn % 2 if turn < 4 else 1, http)
                assert text_of(await chat.say("Count")).strip() == f"count {turn + 1}"
                assert chat.headers["x-bridge-history"] == ("restored" if turn else "new")
    assert (api.refusals, api.cache_breaks) == ([], [])
