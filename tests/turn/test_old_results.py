"""The client's old results stay short when its history changes or the records are lost."""

import json
import re

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.results import CUT_MARK
from bridge.testing import Call, Say
from bridge.turn import old_results, result_needs
from tests.support.proxy import KEY, MODEL, Chat, results_for, text_of, turns
from tests.turn.test_short_results import (
    CACHED,
    LARGE,
    OLDER,
    SMALL,
    TOOLS,
    call_and_answer,
    is_inline,
    seeded,
)

# It takes definitions in a message, and does not bind its thinking to the history.
UNBOUND = "claude-opus-4-8"
WORDS = ("Crash", "Hang", "Stall")
# It has room for the three results as previews, and not for one of them whole beside the others.
WINDOW = 12_000
LOG = "A line of the log.\n" * 1500


def large(word):
    return LARGE.replace("Crash", word).replace("secret", f"{word}-secret")


async def three_large(rig, chat):
    await call_and_answer(rig, chat, "sunny", Say("Sunny."))
    for word in WORDS:
        await call_and_answer(rig, chat, large(word), Say(f"Seen {word}."))


def strip_thinking(chat):
    for message in chat.messages:
        if message["role"] == "assistant":
            message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
            if "as_sent" in message:  # As opencode does.
                kept = (item for item in message["as_sent"] if item.get("type") != "reasoning")
                message["as_sent"] = [{k: v for k, v in item.items() if k != "id"} for item in kept]


def previews(rig):
    return rig.context.count(f"{CUT_MARK} A preview")


def read_first(view):
    return Call("read_result", {"id": re.search(r"res_\w+", view.text)[0]})


async def new_system(rig, chat):
    if rig.wire == "messages":
        chat.params["system"] = "Today is Sunday."
    else:
        chat.messages.insert(0, {"role": "system", "content": "Today is Sunday."})


async def trim(rig, chat):
    del chat.messages[:4]


async def edit(rig, chat):
    chat.messages[0] = {"role": "user", "content": "Start over."}


async def new_key(rig, chat):
    chat.client = chat.client.with_options(api_key=f"{KEY}-new")


async def lose_store(rig, chat):
    chat.client = (await rig.start(servers={}, store="memory://")).client


CHANGES = [new_system, trim, edit, new_key, lose_store]
SPEAKERS = [
    ("messages", {"model": MODEL}),
    ("messages", {"model": UNBOUND}),
    ("messages", {"model": OLDER}),
    ("chat", {}),
    ("responses", {}),
]


@pytest.mark.parametrize(("wire", "params"), SPEAKERS, ids=[MODEL, UNBOUND, OLDER, "chat", "responses"])
@pytest.mark.parametrize("keeps_thinking", [False, True])
async def test_after_any_change_they_are_short_readable_and_stable(rig, wire, params, keeps_thinking):
    proxy = await rig.start(servers={})
    for change in CHANGES:
        chat = proxy.chat(tools=TOOLS, **params)
        chat.client = chat.client.with_options(api_key=f"{KEY}-{change.__name__}")
        await three_large(rig, chat)
        await change(rig, chat)
        if not keeps_thinking:
            strip_thinking(chat)
        rig.play(Say("Still here."))
        assert text_of(await chat.say("And now?")) == "Still here."
        assert previews(rig) == 3 and len(rig.context) < len(LARGE), change
        # Only the API can tell whether bound thinking without a record was made after the whole results.
        if keeps_thinking and params.get("model") == MODEL and change in (new_key, lose_store):
            assert all("signature" in refusal for refusal in rig.api.refusals)
            rig.api.refusals.clear()
        before = rig.context
        rig.play(read_first, Say("Read."))
        await chat.say("Read the first.")
        assert rig.context.startswith(before) and "Crash-secret49" in rig.context, change
        assert chat.headers["x-bridge-history"] == "restored" and rig.api.refusals == [], change


@pytest.mark.parametrize("model", [MODEL, OLDER])
async def test_a_sliding_window_keeps_its_tools_and_its_previews(rig, model):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, model=model, **CACHED)
    for n in range(6):
        await call_and_answer(rig, chat, large(f"Bug{n}"), Say("Seen."))
        del chat.messages[:-8]
        strip_thinking(chat)
    assert all(len(context.text) < len(LARGE) for context in rig.api.contexts)
    assert len({json.dumps(each.body["tools"]) for each in turns(rig.api)[1:]}) == 1
    assert is_inline(turns(rig.api)[-1].body) == (model == MODEL)


async def test_the_cache_holds_for_a_client_that_takes_its_reminders_out_again(rig):
    fields = ("colour", "flavour", "shape")
    rows = [{"id": n, **{name: f"{name} of row {n} " * 4 for name in fields}} for n in range(200)]
    chat, seen = (await rig.start(servers={})).chat(tools=TOOLS), set()
    await call_and_answer(rig, chat, json.dumps(rows), Say("Seen."))
    for word in fields:
        chat.messages[0] = {"role": "user", "content": "Go on, please."}
        strip_thinking(chat)
        rig.play(Say(f"The {word}."))
        await chat.say(f"What about the {word}? It is noon.")
        chat.messages[-2]["content"] = f"What about the {word}?"
        seen.add(rig.context.partition("Seen.")[0])
    assert len(seen) == 1 and previews(rig) == 1


async def test_cuts_whose_records_remain_keep_the_tools_to_read_them(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await three_large(rig, chat)
    del chat.messages[:8]  # With the reply whose turn added the tools.
    rig.play(read_first, Say("Read."))
    await chat.say("Read the first.")
    assert "Hang-secret49" in rig.context


async def test_an_original_that_has_left_the_store_is_read_from_the_clients_history(rig):
    chat = (proxy := await rig.start(servers={})).chat(tools=TOOLS)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    [entry] = await proxy.bridge.store.scan("result:")
    assert await proxy.bridge.store.swap(entry.owner, entry.key, entry.value, None)
    rig.play(read_first, Say("Read."))
    await chat.say("Read it.")
    assert chat.headers["x-bridge-history"] == "restored" and "secret49" in rig.context


async def test_tables_are_made_again_without_a_refusal(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    for _ in range(3):
        await call_and_answer(rig, chat, SMALL, Say("Seen."))
    await new_system(rig, chat)
    strip_thinking(chat)
    await chat.say("And now?")
    assert rig.context.count("[table of 20") == 3 and "read_result" not in rig.context


async def begun_elsewhere(rig, **params):
    """A conversation whose thinking was made after the whole results."""
    async with anthropic.AsyncAnthropic(base_url=rig.api.url, api_key=KEY) as direct:
        await three_large(rig, chat := Chat(direct, tools=TOOLS, **params))
    chat.client = (await rig.start(servers={})).client
    rig.play(Say("Still here."))
    return chat


async def test_valid_thinking_from_before_the_bridge_is_kept(rig):
    chat = await begun_elsewhere(rig)
    await chat.say("And now?")
    assert chat.headers["x-bridge-history"] == "untouched"
    await call_and_answer(rig, chat, large("Leak"), Say("Seen."))
    assert previews(rig) == 1 and json.dumps(turns(rig.api)[-1].body).count('"signature"') == 10


async def test_a_history_that_only_fits_shortened_loses_its_thinking(rig):
    chat = await begun_elsewhere(rig)
    rig.api.context_window, rig.expects_refusals = WINDOW, True
    assert text_of(await chat.say("And now?")) == "Still here." and previews(rig) == 3
    rig.api.refusals.clear()
    await chat.say("And then?")
    assert previews(rig) == 3 and rig.api.refusals == []


@pytest.mark.parametrize("wire", ["messages", "chat", "responses"])
@pytest.mark.parametrize("why", ["a forced choice", "no tools"])
async def test_a_request_that_would_get_no_cuts_gets_them_to_fit(rig, wire, why):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await three_large(rig, chat)
    await new_key(rig, chat)
    strip_thinking(chat)
    if why == "no tools":
        chat.tools = ()
        chat.params.pop("tools", None)
    else:
        chat.params["tool_choice"] = {"type": "none"} if wire == "messages" else "none"
    rig.api.context_window, rig.expects_refusals = WINDOW, True
    rig.play(Say("A summary."))
    assert text_of(await chat.say("Sum it up.")) == "A summary." and previews(rig) == 3


async def test_results_that_are_usually_read_whole_are_cut_to_fit(rig):
    chat = (proxy := await rig.start(servers={})).chat(tools=TOOLS)
    for word in ("Leak", "Drop"):
        await call_and_answer(rig, proxy.chat(tools=TOOLS), large(word), read_first, Say("Seen."))
    await three_large(rig, chat)
    assert previews(rig) == 0
    rig.api.context_window, rig.expects_refusals = WINDOW, True
    await chat.say("And now?")
    assert previews(rig) == 3


async def test_a_prompt_that_no_cut_can_save_gets_the_apis_error(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await three_large(rig, chat)
    rig.api.context_window, rig.expects_refusals = WINDOW, True
    with pytest.raises(anthropic.BadRequestError, match="too long"):
        await chat.say("And now? " * WINDOW)


@pytest.mark.parametrize("change", [trim, new_key])
@pytest.mark.parametrize("keeps_thinking", [False, True])
async def test_the_count_is_of_the_shortened_history(rig, change, keeps_thinking):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await three_large(rig, chat)
    await change(rig, chat)
    rig.expects_refusals = keeps_thinking
    if not keeps_thinking:
        strip_thinking(chat)
    chat.messages.append({"role": "user", "content": "And now?"})
    counted = await chat.client.messages.count_tokens(model=MODEL, tools=TOOLS, messages=chat.messages)
    await chat.send()
    assert previews(rig) == 3 and counted.input_tokens == rig.api.contexts[-1].tokens


async def test_another_user_cannot_read_what_was_cut_again(rig):
    chat = (proxy := await rig.start(servers={})).chat(tools=TOOLS, model=UNBOUND)
    await three_large(rig, chat)
    await new_key(rig, chat)
    await chat.say("And now?")
    read = read_first(rig.api.contexts[-1])
    other = proxy.chat(tools=TOOLS, metadata={"user_id": "other"})
    other.client = chat.client
    await call_and_answer(rig, other, large("Leak"), read, Say("Seen."))
    assert "no result with id" in rig.context and "Crash" not in rig.context


async def test_a_result_that_was_left_whole_stays_so_on_another_replica(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, model=OLDER, **CACHED)
    await chat.say("A long message. " * 20_000)
    await call_and_answer(rig, chat, LOG, Say("Seen."))
    chat.client = (await rig.start(servers={})).client
    old_results._examined.clear()
    await chat.say("And now?")
    assert chat.headers["x-bridge-history"] == "untouched" and rig.api.cache_breaks == []


async def test_an_untouched_conversations_results_are_examined_once(rig, monkeypatch):
    examined, measure = [], result_needs._measure
    monkeypatch.setattr(
        result_needs, "_measure", lambda results, limit: examined.extend(results) or measure(results, limit)
    )
    chat = (await rig.start(servers={})).chat(tools=TOOLS, model=OLDER)
    for n in range(4):
        await call_and_answer(rig, chat, f"sunny {n} " * 300, Say("Seen."))
    assert len(examined) == 4 and chat.headers["x-bridge-history"] == "untouched"


@pytest.mark.parametrize("change", [trim, new_key])
async def test_they_stay_short_beside_the_bridges_own_servers(rig, change):
    chat = (await rig.start()).chat(tools=TOOLS)
    await three_large(rig, chat)
    await change(rig, chat)
    strip_thinking(chat)
    rig.play(read_first, Say("Read."))
    await chat.say("Read the first.")
    assert previews(rig) == 3 and "Crash-secret49" in rig.context


async def test_manual_thinking_goes_on_under_another_key(rig):
    proxy, thinking = await rig.start(servers={}), {"type": "enabled", "budget_tokens": 1024}
    for _ in range(2):  # With manual thinking, cuts begin in the second conversation.
        await three_large(rig, chat := proxy.chat(tools=TOOLS, model=OLDER, thinking=thinking))
    await new_key(rig, chat)
    await chat.say("And now?")
    assert previews(rig) == 3 and turns(rig.api)[-1].body["thinking"] == thinking


@seeded
@given(
    st.sampled_from([MODEL, UNBOUND, OLDER]),
    st.lists(st.tuples(st.sampled_from(CHANGES[:-1]), st.booleans(), st.booleans()), min_size=2, max_size=4),
)
async def test_no_run_of_changes_brings_a_whole_result_back(rig, model, changes):
    rig.expects_refusals, seen = True, len(rig.api.contexts)
    async with rig.open(servers={}, store="memory://") as proxy:
        chat = proxy.chat(tools=TOOLS, model=model)
        await three_large(rig, chat)
        for n, (change, strips, in_loop) in enumerate(changes):
            rig.play(Call("list_issues", {}), Say("Seen."))
            reply = await chat.say(f"Question {n}.")
            answer = results_for(reply, large(f"Bug{n}"))
            if not in_loop:
                await chat.say(answer)
            await change(rig, chat)
            if strips:
                strip_thinking(chat)
            await chat.say(answer if in_loop else f"And after {n}?")
            if chat.messages[-1]["content"][-1]["type"] == "tool_use":
                del chat.messages[-2:]
        rig.play(read_first, Say("Read."))
        contexts = rig.api.contexts[seen:]
        await chat.say("Read the first.")
    assert not any("-secret49" in context.text for context in contexts) and "-secret49" in rig.context
