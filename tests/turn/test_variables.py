"""A conversation's variables and paused scripts on the local engine, through two replicas of one store."""

import sys

import anyio
import pytest

from bridge.config.models import MB
from bridge.sandbox import keeper
from bridge.testing import Say
from tests.support.outside import ROOT
from tests.support.proxy import WEATHER, calls_of, code, find, results_for, text_of

TOOLS = [{**WEATHER, "name": f"tool_{n}", "description": f"Filler {n}. " * 50} for n in range(80)]
GONE = "of earlier scripts are gone: "


def script_per_question(view):
    return [Say(view.results[-1].text)] if view.results else code(view.question)(view)


async def ask(chat, proxy, script):
    chat.client = proxy.client
    return text_of(await chat.say(script))


async def saved(proxy):
    with anyio.fail_after(30):
        while proxy.bridge.sandboxes.pool.places.taken:
            await anyio.sleep(0.01)
    return await proxy.bridge.store.scan("variables:")


@pytest.fixture
async def two(rig):
    rig.api.model = script_per_question
    return await rig.start(engine="local"), await rig.start(engine="local")


async def test_variables_follow_the_conversation_and_each_branch_of_it(rig, two):
    chat = two[0].chat()
    await ask(chat, two[0], "seen = []\ndef see(n): seen.append(n); return seen")
    for n in range(1, 4):
        assert await ask(chat, two[n % 2], f"see({n})") == f"{list(range(1, n + 1))}\n"
    assert rig.api.cache_breaks == []
    del chat.messages[4:]
    assert await ask(chat, two[1], "see(9)") == "[1, 9]\n"
    assert GONE not in rig.context


async def test_variables_outlive_the_turns_that_a_client_drops(rig, two):
    chat = two[0].chat()
    await ask(chat, two[0], "n = 1")
    rig.play(Say("No script this time."))
    await chat.say("Hello")
    rig.api.model = script_per_question
    del chat.messages[:2]
    assert await ask(chat, two[1], "n") == "1\n"


async def test_the_model_is_told_of_a_loss_once_and_before_it_writes(rig, two):
    chat = two[0].chat()
    await ask(chat, two[0], "n, lines = 1, (n for n in 'ab')")
    assert await ask(chat, two[1], "n") == "1\n"
    assert f"{GONE}lines." in rig.api.contexts[-2].text
    assert await ask(chat, two[0], "n + 1") == "2\n"
    assert (rig.context.count(GONE), rig.api.cache_breaks) == (1, [])


async def test_an_older_value_never_passes_for_that_of_a_turn_that_is_lost(rig, two):
    one, _ = two
    chat = one.chat()
    await ask(chat, one, "n = 1")
    before = await one.bridge.store.scan("record:")
    await ask(chat, one, "n = 2; print('two')")
    [record] = set(await one.bridge.store.scan("record:")) - set(before)
    await one.bridge.store.swap(record.owner, record.key, record.value, None)
    assert "NameError" in await ask(chat, one, "n")
    assert f"{GONE}asyncio, json, n." in rig.api.contexts[-2].text


@pytest.mark.parametrize("harm", ["damaged", "missing"])
async def test_bad_saved_variables_cost_only_the_variables(rig, two, harm, monkeypatch):
    chat = two[0].chat()
    await ask(chat, two[0], "n = 1; print('first')")
    [(owner, key, value)] = await saved(two[0])
    monkeypatch.setattr(keeper, "SAVING_SECONDS", 0)
    await two[0].bridge.store.swap(owner, key, value, value[:-1] if harm == "damaged" else None)
    assert await ask(chat, two[1], "2") == "2\n"
    assert f"{GONE}asyncio, json, n." in rig.api.contexts[-2].text
    assert (chat.headers["x-bridge-history"], rig.api.cache_breaks) == ("restored", [])


async def test_variables_too_large_for_the_store_cost_only_the_variables(rig):
    rig.api.model = script_per_question
    one, other = [await rig.start(engine="local", limits={"store_bytes": MB}) for _ in range(2)]
    chat = one.chat()
    await ask(chat, one, "import os; n, blob = 1, os.urandom(2 * 10**6)")
    assert sum(len(entry.value) for entry in await saved(one)) < MB
    assert await ask(chat, other, "n") == "1\n"
    assert f"{GONE}blob." in rig.context
    assert chat.headers["x-bridge-history"] == "restored"


@pytest.mark.parametrize("end", ["erase", "retention"])
async def test_saved_variables_and_pauses_end_with_the_rest(rig, end):
    rig.play(find("tool_0"), code("n = 1"), code("await tool_0({})"))
    limits = {"retention_days": 2 / 86_400} if end == "retention" else {}
    proxy = await rig.start(engine="local", store="memory://", limits=limits)
    store = proxy.bridge.store
    assert calls_of(await proxy.chat(tools=TOOLS).say("Go"))
    [variables], [pause] = await saved(proxy), await store.scan("pause:")
    [record] = await store.scan("record:")
    assert variables.owner == pause.owner == record.owner
    await (store.erase(record.owner) if end == "erase" else anyio.sleep(2.5))
    assert await store.get(record.owner, [variables.key, pause.key]) == [None, None]


async def test_a_paused_script_goes_on_elsewhere_with_no_pass_and_no_call_repeated(rig, two):
    script = (
        "for step in range(4):\n    await k__write({'step': step})\n    n += int(await tool_0({}))\nprint(n)"
    )
    rig.play(find("tool_0", "k__write"), code("n = 100"), code(script))
    chat = two[0].chat(tools=TOOLS)
    reply = await chat.say("Go")
    for step in range(1, 5):
        chat.client = two[step % 2].client
        reply = await chat.say(results_for(reply, str(step)))
    assert (text_of(reply), len(rig.api.contexts)) == ("110\n", 4)
    assert rig.calls() == [{"step": step} for step in range(4)]


async def test_a_script_that_cannot_go_on_leaves_the_earlier_variables_and_says_so(rig, two):
    rig.play(find("tool_0"), code("n = 1"), code("n = 2; await tool_0({})"), code("n"))
    chat = two[0].chat(tools=TOOLS)
    reply = await chat.say("Go")
    [(owner, key, value)] = await two[0].bridge.store.scan("pause:")
    await two[0].bridge.store.swap(owner, key, value, b"damaged")
    assert await ask(chat, two[1], results_for(reply)) == "1\n"
    assert "as they were before it" in rig.api.contexts[-2].text


@pytest.mark.parametrize("search", ["bridge", "off"])
async def test_an_unknown_tool_points_to_search_only_where_there_is_one(rig, search):
    rig.play(code("await k__nothing({})"))
    proxy = await rig.start(engine="local", search=search, limits={"script_cpu_seconds": 7})
    output = text_of(await proxy.chat().say("Go"))
    assert "There is no tool named k__nothing." in output
    assert ("search_tools" in output) == (search == "bridge")
    assert "7 s of CPU" in rig.api.contexts[0].tools["run_python"]["description"]


async def test_variables_last_after_a_turn_has_moved_from_the_container(rig):
    rig.api.found_tools_in_code = False

    def model(view):
        if view.question != "Move" or any(result.name == "run_python" for result in view.results):
            return script_per_question(view)
        if not view.results:
            return [find("f__get_0")]
        return code("n = 1; print('set')" if "run_python" in view.tools else "await f__get_0({})")(view)

    rig.api.model = model
    # With so large a catalog, `auto` starts in the container.
    flood = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_flood.py"), "500"]}
    chat = (await rig.start(servers={"f": flood})).chat()
    await chat.say("print(0)")
    await chat.say("Move")
    assert "The variables of earlier scripts are gone." in rig.context
    assert text_of(await chat.say("n")) == "1\n"
