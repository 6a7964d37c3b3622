"""What the model learns of redaction, held-back tools and its own sessions, on every engine."""

import json
import sys

import pytest

from bridge.redaction_mark import REDACTED
from bridge.store import erasures
from bridge.testing import Call, Say
from tests.support.commands import cli, is_running
from tests.support.mcp_kit import HERE, eventually
from tests.support.proxy import WEATHER, calls_of, catalog_server, code, find, kitchen, results_for, text_of

TOKEN = "ghp_4bC9xQ2mZr7Lk1Tn8VwY"
ENGINES = pytest.mark.parametrize("engine", ["container", "local", "direct"])
BROWSER = {"command": sys.executable, "args": ["-S", str(HERE / "mcp_browser.py")]}
ISOLATED_BROWSER = BROWSER | {"args": [*BROWSER["args"], "--isolated"]}
LEAKY = {"k": kitchen() | {"env": {"GITHUB_TOKEN": TOKEN}}}


def use(engine, name, arguments):
    return Call(name, arguments) if engine == "direct" else code(f"print(len(await {name}({arguments!r})))")


@ENGINES
async def test_the_model_is_told_of_a_redaction_whatever_the_script_prints(rig, engine):
    rig.play(find("k__environment"), use(engine, "k__environment", {}), Say("Done."), Say("Done."))
    await (await rig.start(engine=engine, servers=LEAKY)).chat().say("Go")
    assert "replaced a secret" in rig.context and TOKEN not in repr(rig.api.requests)


@pytest.mark.parametrize("stream", [False, True])
async def test_the_mark_does_not_reach_a_tool_of_the_clients_own(rig, stream):
    marked, clean = (Call("get_weather", {"city": city}) for city in (REDACTED, "Oslo"))
    rig.play(Call("k__environment", {}), marked, clean, Say("Sunny."))
    chat = (await rig.start(engine="direct", search="off", servers=LEAKY)).chat(
        tools=[WEATHER], stream=stream
    )
    reply = await chat.say("Go")
    assert [call.input for call in calls_of(reply)] == [{"city": "Oslo"}]
    assert "stands for a secret" in rig.context
    assert text_of(await chat.say(results_for(reply))) == "Sunny."


@ENGINES
async def test_a_search_names_held_back_tools_and_failed_servers_but_nothing_denied(rig, engine):
    rig.play(find("save a ledger entry"), find("echo arguments"), Say("It is held back."))
    gone = {"command": "no-such-program"}
    servers = {"k": kitchen(), "crm": gone, "payroll": gone}
    proxy = await rig.start(
        engine=engine, servers=servers, rules=[{"effect": "deny", "tools": ["*crash", "payroll*"]}]
    )
    await proxy.chat().say("Go")
    assert "--allow 'SERVER__*': k (1)" in rig.context and "--allow 'k__write'" in rig.context
    assert "not connected: crm." in rig.context
    assert "crash" not in rig.context and "payroll" not in rig.context


async def test_a_script_that_calls_one_is_told_how_to_allow_it(rig):
    rig.play(code("await k__write({})"), Say("No."))
    await (await rig.start(engine="local", rules=[])).chat().say("Go")
    assert "--allow 'k__write'" in rig.context and "NameError" not in rig.context and rig.calls() == []


@pytest.mark.parametrize(
    ("has_reads", "search"), [(False, "bridge"), (True, "bridge"), (True, "off"), (True, "bm25")]
)
async def test_it_knows_of_them_without_the_bridges_search_or_any_other_tool(
    rig, tmp_path, has_reads, search
):
    tools = [{"name": "query_table", "inputSchema": {}}]
    tools += [{"name": "now", "inputSchema": {}, "annotations": {"readOnlyHint": True}}] * has_reads
    (path := tmp_path / "db.json").write_text(json.dumps({"tools": tools}))
    rig.play(Say("Allow it."))
    await (await rig.start(servers={"db": catalog_server(path)}, search=search)).chat().say("Go")
    assert "--allow 'SERVER__*': db (1)" in rig.context
    assert has_reads or len(json.dumps(rig.api.requests[-1].body["tools"])) < 1200


async def test_a_tool_that_the_client_has_itself_is_not_said_to_be_held_back(rig):
    rig.play(Say("Hi."))
    theirs = [{"name": f"mcp__k__{name}", "input_schema": {"type": "object"}} for name in ("write", "crash")]
    await (await rig.start(rules=[])).chat(tools=theirs).say("Go")
    assert "Held back" not in rig.context


async def test_by_default_no_user_sees_anothers_page_and_an_erased_one_leaves_none(rig, monkeypatch):
    def model(view):
        if view.results:
            return [Say(view.results[-1].text)]
        return [Call("web__navigate", {} if view.question == "Look" else {"url": view.question})]

    async def visit(user, url="Look"):
        reply = await proxy.chat(extra_headers={"x-bridge-user": user}).say(url)
        return json.loads(text_of(reply).splitlines()[0])

    monkeypatch.setattr(erasures, "POLL_SECONDS", 0.05)
    rig.api.model = model
    proxy = await rig.start(engine="direct", servers={"web": BROWSER})
    pages = {}
    for user in ("ann", "bob", "cy"):
        assert (await visit(user))["url"] is None
        pages[user] = await visit(user, f"the bank of {user}")
    for user in ("ann", "bob"):
        assert await visit(user) == pages[user]
        cli("erase", "--store", proxy.bridge.config.store, "--user", user)
        await eventually(lambda: not is_running(pages[user]["pid"]))  # noqa: B023
        assert await visit("cy") == pages["cy"]
        assert (await visit(user))["url"] is None


@pytest.mark.parametrize("edits", [False, True])
async def test_each_conversation_keeps_its_own_browser(rig, edits):
    def model(view):
        if view.results:
            return [Say(view.results[-1].text)]
        return [Call("web__navigate", {"url": "a"} if view.question == "Open" else {})]

    rig.api.model = model
    proxy = await rig.start(engine="direct", servers={"web": ISOLATED_BROWSER | {"isolate": "conversation"}})
    first, twin = proxy.chat(), proxy.chat()
    pages = [json.loads(text_of(await chat.say("Open"))) for chat in (first, twin)]
    assert pages[0]["pid"] != pages[1]["pid"]
    for _ in range(2):
        if edits:
            first.messages[-1]["content"][-1]["text"] += " (edited)"
        assert json.loads(text_of(await first.say("Look"))) == pages[0]
        del first.messages[:2]
    assert json.loads(text_of(await proxy.chat().say("Look")))["url"] is None
