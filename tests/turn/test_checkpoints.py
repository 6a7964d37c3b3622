"""A long conversation is restored from memory, with the result that its records would give."""

import json
from copy import deepcopy

import pytest

from bridge import jsonio
from bridge.history import checkpoints
from bridge.jsonio import dumps
from bridge.testing import Say
from tests.support.proxy import code, find, turns

LENGTH = checkpoints.MIN_REPLIES + 4
WORK = (find("k__echo"), code("await k__echo({}); print('hidden' + '-output')"), Say("First answer."))


async def long_chat(rig, **settings):
    rig.play(*WORK, *(Say(f"Answer {n}.") for n in range(LENGTH + 9)))
    proxy = await rig.start(**settings)
    chat = proxy.chat()
    for n in range(LENGTH):
        await chat.say(f"Question {n}")
    return proxy, chat


def note_records_read(monkeypatch, store):
    read, get = [], store.get

    async def noting(owner, keys):
        read.extend(key for key in keys if key.startswith("record:"))
        return await get(owner, keys)

    monkeypatch.setattr(store, "get", noting)
    return read


@pytest.mark.parametrize("wire", ["messages", "chat", "responses"])
async def test_only_the_last_records_are_read(rig, monkeypatch):
    proxy, chat = await long_chat(rig)
    read = note_records_read(monkeypatch, proxy.bridge.store)
    await chat.say("Again")
    assert len(read) == checkpoints.LATEST_REPLIES + 1
    assert (chat.headers["x-bridge-history"], rig.api.cache_breaks) == ("restored", [])
    assert "hidden-output" in rig.context


@pytest.mark.parametrize("wire", ["messages", "chat", "responses"])
async def test_only_the_last_messages_are_encoded(rig, monkeypatch):
    _, chat = await long_chat(rig)
    values = []
    monkeypatch.setattr(jsonio, "dumps", lambda value: values.append(value) or dumps(value))
    await chat.say("Again")
    assert "Again" in str(values)
    assert "Question 2" not in str(values)
    assert "Question 2" in rig.context


@pytest.mark.parametrize("wire", ["messages", "chat", "responses"])
async def test_a_bridge_without_the_checkpoint_sends_the_same(rig):
    _, chat = await long_chat(rig)
    twin = (await rig.start()).chat()
    twin.messages = deepcopy(chat.messages)
    await chat.say("Again")
    await twin.say("Again")
    first, second = [request for request in rig.api.requests if request.body][-2:]
    assert first.body == second.body


async def test_an_edit_of_an_old_message_is_honoured(rig):
    _, chat = await long_chat(rig)
    chat.messages[4]["content"] = "An edited question"
    await chat.say("Again")
    assert "An edited question" in rig.context
    assert "Question 2" not in rig.context


async def test_erased_rounds_do_not_come_back(rig):
    proxy, chat = await long_chat(rig)
    for owner in {entry.owner for entry in await proxy.bridge.store.scan("record:")}:
        await proxy.bridge.store.erase(owner)
    await chat.say("Again")
    assert "hidden-output" not in rig.context


async def test_another_caller_with_the_same_messages_gets_no_hidden_rounds(rig):
    proxy, chat = await long_chat(rig)
    other = proxy.chat(extra_headers={"x-bridge-user": "other"})
    other.messages = chat.messages
    await other.say("Again")
    assert "hidden-output" not in rig.context


async def test_every_record_is_read_again_in_time_to_keep_it(rig, monkeypatch):
    proxy, chat = await long_chat(rig)
    read = note_records_read(monkeypatch, proxy.bridge.store)
    cache = checkpoints._checkpoints[proxy.bridge.store]
    assert len(cache.expire(cache.timer() + 300)) == 1
    await chat.say("Again")
    assert len(read) == LENGTH


async def test_a_checkpoints_size_counts_its_plan(rig):
    proxy, _ = await long_chat(rig, search="off")
    [kept] = checkpoints._checkpoints[proxy.bridge.store].values()
    state = kept.progress.state
    assert kept.size >= len(dumps([state.plan, state.loaded_definitions, state.transcript.messages]))


async def test_an_edit_between_values_that_python_holds_equal_is_honoured(rig):
    _, chat = await long_chat(rig)
    for enabled in (1, True):
        source = {"type": "text", "media_type": "text/plain", "data": "Text"}
        chat.messages[4]["content"] = [
            {"type": "document", "source": source, "citations": {"enabled": enabled}}
        ]
        await chat.say("Again")
        assert f'"enabled": {json.dumps(enabled)}' in json.dumps(turns(rig.api)[-1].body)
