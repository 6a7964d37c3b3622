"""Hidden rounds come back, whatever the client or the store has done since."""

import copy

import pytest

from bridge.testing import Call, Say, Script
from tests.support.proxy import WEATHER, code, find, kitchen, results_for, text_of, turns

ENGINES = pytest.mark.parametrize("engine", ["container", "local"])
WORK = (find("k__echo"), code("await k__echo({}); print('hidden' + '-output')"), Say("First answer."))
AGAIN = code("print(await k__echo({'count': 9}))")


async def worked(rig, *later, settings=None, **params):
    rig.play(*WORK, *later)
    proxy = await rig.start(**(settings or {}))
    chat = proxy.chat(**params)
    await chat.say("Go")
    return proxy, chat


@ENGINES
async def test_a_restart_with_a_changed_catalog_changes_only_new_conversations(rig, engine):
    rig.play(*WORK, AGAIN)
    async with rig.open(engine=engine) as proxy:
        chat = proxy.chat()
        await chat.say("Go")
    changes = {
        "servers": {"k": kitchen(), "more": kitchen()},
        "tools": {"k__echo": {"returns": "A new shape"}},
    }
    proxy = await rig.start(engine=engine, **changes)
    chat.client = proxy.client
    assert '"count": 9' in text_of(await chat.say("Again"))
    assert (chat.headers["x-bridge-history"], rig.api.cache_breaks) == ("restored", [])
    assert "hidden-output" in rig.context
    assert "more (" not in rig.context
    await proxy.chat().say("Hello")
    assert "more (" in rig.context


def as_text(messages):
    messages[1]["content"] = "".join(b.get("text", "") for b in messages[1]["content"]) + "\n"


def as_blocks_with_markers_and_nulls(messages):
    messages[0]["content"] = [{"type": "text", "text": "Go", "citations": None}]
    messages[1]["content"][-1].update(cache_control={"type": "ephemeral"}, citations=None)


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-sonnet-4-6"])
@pytest.mark.parametrize("respell", [as_text, as_blocks_with_markers_and_nulls])
async def test_the_spelling_of_the_history_makes_no_difference(rig, respell, model):
    _, chat = await worked(rig, model=model)
    respell(chat.messages)
    await chat.say("Again")
    assert (chat.headers["x-bridge-history"], rig.api.cache_breaks) == ("restored", [])
    assert "hidden-output" in rig.context


def edit_question(chat):
    chat.messages[0]["content"] = "An edited question"


def edit_reply(chat):
    chat.messages[1]["content"][-1]["text"] = "An edited answer."


def edit_system(chat):
    chat.params["system"] = "An edited prompt"


def edit_tools(chat):
    chat.params["tools"] = [{**WEATHER, "description": "An edited tool"}]


@ENGINES
@pytest.mark.parametrize("edit", [edit_question, edit_reply, edit_system, edit_tools])
async def test_after_an_edit_the_work_is_kept_and_later_turns_are_exact_again(rig, edit, engine):
    _, chat = await worked(rig, AGAIN, settings={"engine": engine})
    edit(chat)
    assert '"count": 9' in text_of(await chat.say("Again"))
    assert chat.headers["x-bridge-history"] == "rebuilt"
    assert "An edited" in rig.context
    assert "hidden-output" in rig.context
    assert ("First answer." in rig.context) == (edit is not edit_reply)
    rig.api.cache_breaks.clear()
    await chat.say("Once more")
    assert (chat.headers["x-bridge-history"], rig.api.cache_breaks) == ("restored", [])


@ENGINES
async def test_after_compaction_the_found_tools_are_offered_again(rig, engine):
    _, chat = await worked(rig, Say("Second answer."), AGAIN, settings={"engine": engine})
    await chat.say("More")
    chat.messages = [{"role": "user", "content": "A summary"}, chat.messages[-1]]
    assert '"count": 9' in text_of(await chat.say("Again"))
    assert "Repeat the arguments" in rig.context
    await chat.say("Once more")
    assert chat.headers["x-bridge-history"] == "restored"


async def test_compaction_between_a_script_and_its_output_keeps_the_output(rig):
    rig.play(code("print('hidden' + '-output')", Call("get_weather")), Say("Both."))
    chat = (await rig.start()).chat(tools=[WEATHER])
    await chat.say(results_for(await chat.say("Go")))
    chat.messages = [{"role": "user", "content": "A summary"}, chat.messages[-1]]
    await chat.say("Again")
    assert "hidden-output" in rig.context


@pytest.mark.parametrize(
    "params", [{}, {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}]
)
async def test_a_lost_store_strands_nothing_even_with_a_call_open(rig, params):
    _, chat = await worked(rig, Call("get_weather"), Say("Sunny."), tools=[WEATHER], **params)
    reply = await chat.say("Weather?")
    chat.client = (await rig.start(store="memory://")).client
    assert text_of(await chat.say(results_for(reply))) == "Sunny."
    assert chat.headers["x-bridge-history"] == "rebuilt"
    await chat.say("Again")
    assert chat.headers["x-bridge-history"] == "restored"
    assert turns(rig.api)[-1].body.get("thinking") == params.get("thinking")


@pytest.mark.parametrize("lost", [0, 1])
async def test_one_lost_record_spoils_only_its_own_turn(rig, lost):
    proxy, chat = await worked(rig, code("print('second' + '-output')"), Say("Second answer."))
    [first] = await proxy.bridge.store.scan("record:")
    await chat.say("More")
    records = sorted(await proxy.bridge.store.scan("record:"), key=lambda entry: entry != first)
    await proxy.bridge.store.swap(*records[lost], None)
    await chat.say("Again")
    assert chat.headers["x-bridge-history"] == "rebuilt"
    assert ["hidden-output" in rig.context, "second-output" in rig.context] == [lost != 0, lost != 1]


async def test_two_turns_that_share_a_key_are_both_left_out(rig):
    rig.play(Script("print('out' + 'put-a')"), Say("Done."), Script("print('out' + 'put-b')"), Say("Done."))
    proxy = await rig.start()
    one, other = proxy.chat(model="claude-sonnet-4-6"), proxy.chat(model="claude-sonnet-4-6")
    await one.say("Go")
    await other.say("Go")
    await one.say("Again")
    assert one.headers["x-bridge-history"] == "rebuilt"
    assert "output-" not in rig.context


@pytest.mark.parametrize(
    ("before", "after"), [("container", "local"), ("local", "container"), ("container", "direct")]
)
async def test_a_change_of_engine_keeps_the_conversation(rig, before, after):
    _, chat = await worked(rig, Call("k__echo", {"count": 9}), settings={"engine": before})
    chat.client = (await rig.start(engine=after)).client
    assert '"count": 9' in text_of(await chat.say("Again"))
    assert "hidden-output" in rig.context
    assert "Repeat the arguments" in rig.context
    await chat.say("Once more")
    assert (chat.headers["x-bridge-engine"], chat.headers["x-bridge-history"]) == (after, "restored")


async def test_a_signature_error_is_retried_without_the_old_thinking(rig):
    rig.expects_refusals = True
    _, chat = await worked(rig, Call("get_weather"), tools=[WEATHER])
    reply = await chat.say("Weather?")
    await chat.say(results_for(reply))
    # A change that the bridge takes for harmless, and the API does not.
    chat.messages[0]["content"] = [{"type": "text", "text": "Go", "novel_field": 1}]
    await chat.say("Again")
    await chat.say("Once more")
    assert len(rig.api.refusals) == 1
    assert chat.headers["x-bridge-history"] == "restored"


@pytest.mark.parametrize("status", [400, 500])
async def test_an_expired_container_is_left_behind(rig, status):
    rig.expects_refusals, rig.api.expired_container_status = True, status
    _, chat = await worked(rig, AGAIN)
    rig.api.expire_containers()
    assert '"count": 9' in text_of(await chat.say("Again"))
    assert rig.api.containers_created == 2


async def test_near_the_request_limit_old_script_results_are_left_out(rig, monkeypatch):
    monkeypatch.setattr("bridge.turn.model_round.MAX_BODY_BYTES", 300_000)
    count = [code(f"print(len(json.loads(await k__rows({{'count': {n}}}))))") for n in (5000, 5001, 20000)]
    repeat = lambda view: Say(view.results[-1].text)  # noqa: E731
    rig.play(find("k__rows"), count[0], repeat, count[1], repeat, count[2], Say("Too much."))
    chat = (await rig.start()).chat()
    assert [text_of(await chat.say("Go")).strip() for _ in range(3)] == ["5000", "5001", "Too much."]
    assert "too large" in rig.context
    await chat.say("Again")
    assert max(len(request.raw) for request in rig.api.requests) < 300_000


async def test_two_users_with_the_same_conversation_share_nothing(rig):
    rig.play(
        Script("secret = 'of-alice'; print('of' + '-alice')"),
        Say("Done."),
        Script("print(globals().get('secret'))"),
    )
    proxy = await rig.start()
    alice, bob = (proxy.chat(extra_headers={"x-bridge-user": name}) for name in ("alice", "bob"))
    await alice.say("Go")
    bob.messages = copy.deepcopy(alice.messages)
    assert text_of(await bob.say("Show")).strip() == "None"
    assert "of-alice" not in rig.context
