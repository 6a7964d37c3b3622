"""What is erased, or has expired, also leaves the memory of a bridge that runs in another process."""

import json
import signal
import sys
import time
from pathlib import Path

import anthropic
import anyio
import pytest

from bridge.history.checkpoints import MIN_REPLIES
from bridge.store import erasures
from bridge.testing import Call, Say, StandIn, steps
from tests.support import commands
from tests.support.commands import cli, eventually, served, write_config
from tests.support.proxy import KEY, WEATHER, Chat, calls_of, code, find, kitchen, text_of

WORD = "quillfeather"
PROBED = [sys.executable, str(Path(__file__).parents[1] / "support" / "heap.py")]
TOOLS = [{**WEATHER, "name": f"tool_{n}", "description": f"Filler {n}. " * 50} for n in range(80)]
ANNS_TOOLS = [{**TOOLS[0], "input_schema": {"type": "object", "title": WORD}}, *TOOLS[1:]]
SAVED = f'async def main():\n    "Greet {WORD}."\n'
ROWS = f"rows = await k__echo({{'rows': [{{'{WORD}': n, 'note': '{WORD} ' * 99}} for n in range(99)]}})"
CONFIG = 'engine = "local"\n[[rules]]\neffect = "allow"\ntools = ["scripts__save"]\n'


async def leave_traces(api, client):
    """Ann's word gets into messages, tools, results, a search, variables, and saved and paused scripts."""
    ann = {"system": f"You serve {WORD}.", "extra_headers": {"x-bridge-user": "ann"}}
    api.model = steps(Say("Hello."))
    await Chat(client, **ann).say("Hello")
    api.model = steps(
        find("k__echo", "tool_0", "scripts__save", WORD),
        Call("scripts__save", {"name": "greet", "code": SAVED}),
        code(f"{ROWS}\nprint(rows)"),
        *[Say(f"Yes, {WORD}.")] * (MIN_REPLIES + 1),
        code(f"await tool_0({{'city': '{WORD}'}})"),
    )
    chat = Chat(client, tools=ANNS_TOOLS, **ann)
    for _ in range(MIN_REPLIES + 1):
        await chat.say(f"I am {WORD}")
    assert calls_of(await chat.say("And the weather?"))


def held_by(bridge, file):
    file.unlink(missing_ok=True)
    bridge.process.send_signal(signal.SIGUSR1)
    eventually(file.exists)
    return json.loads(file.read_text())


@pytest.mark.parametrize("end", ["erase", "retention"])
async def test_nothing_of_the_user_stays_in_the_process(tmp_path, monkeypatch, end):
    limits = f"[limits]\nretention_days = {5 / 86_400}\n" if end == "retention" else ""
    config = write_config(tmp_path, {"k": kitchen()}, CONFIG + limits)
    monkeypatch.setattr(commands, "COMMAND", PROBED)
    env = {"HEAP_WORD": WORD[::-1], "HEAP_FILE": str(heap := tmp_path / "heap.json")}
    with (
        StandIn(steps()) as api,
        served(tmp_path, api, "--config", config, env=env) as bridge,
    ):
        async with anthropic.AsyncAnthropic(base_url=bridge.url, api_key=KEY, max_retries=0) as client:
            await leave_traces(api, client)
        assert len(held_by(bridge, heap)) > 3
        if end == "erase":
            cli("erase", "--config", config, "--user", "ann")
        deadline = time.monotonic() + 25
        while (left := held_by(bridge, heap)) and time.monotonic() < deadline:
            await anyio.sleep(1)
        assert not left, "\n".join(left)


async def test_only_the_erased_users_sandboxes_end(rig, monkeypatch):
    monkeypatch.setattr(erasures, "POLL_SECONDS", 0.05)
    rig.api.model = lambda view: [Say(view.results[-1].text)] if view.results else code(view.question)(view)
    proxy = await rig.start(engine="local")
    ann, bob = (proxy.chat(extra_headers={"x-bridge-user": name}) for name in ("ann", "bob"))
    for chat in (ann, bob):
        # A generator cannot be saved, so only its process has it.
        await chat.say("numbers = (n for n in range(7, 9))")
    pool = proxy.bridge.sandboxes.pool

    async def processes_come_to(count):
        with anyio.fail_after(10):
            while pool.processes != count or pool.places.taken:
                await anyio.sleep(0.02)

    await processes_come_to(2)
    cli("erase", "--store", proxy.bridge.config.store, "--user", "ann")
    await processes_come_to(1)
    assert text_of(await bob.say("next(numbers)")).startswith("7")
    # One erasure counts once, so what she does afterwards stays.
    await (ann := proxy.chat(extra_headers={"x-bridge-user": "ann"})).say("again = (n for n in range(3, 9))")
    await anyio.sleep(0.2)
    assert text_of(await ann.say("next(again)")).startswith("3")
