"""No write runs twice, however the client comes back after a failure."""

import anthropic
import anyio
import pytest

from bridge.testing import Call, Fail, Late, Say
from tests.support.proxy import code, find, text_of
from tests.support.redis import redis_server  # noqa: F401

ENGINES = pytest.mark.parametrize("engine", ["container", "local", "direct"])
WRITE = code("print(await k__write({'count': 1}))")


def writer(view):
    """Writes until it sees that it has, and pays no heed to notes from the bridge."""
    outcomes = [*view.earlier, *view.results]
    if not outcomes:
        return [Say("On it."), find("k__write")]
    if outcomes[-1].text.startswith('{"saved"'):
        return [Say("Saved.")]
    return (
        WRITE(view)
        if {"run_python", "code_execution"} & view.tools.keys()
        else [Call("k__write", {"count": 1})]
    )


async def fail_after_write(rig, chat):
    rig.expects_refusals, rig.api.model = True, writer
    rig.api.fault = lambda body: Fail(529, {"x-should-retry": "false"}) if rig.calls() else None
    with pytest.raises(anthropic.APIStatusError):
        await chat.say("Go")
    rig.api.fault = None


@ENGINES
@pytest.mark.parametrize("stream", [False, True])
async def test_a_resent_request_resumes_and_a_later_one_runs_anew(rig, engine, stream):
    chat = (await rig.start(engine=engine)).chat(stream=stream)
    await fail_after_write(rig, chat)
    other = await rig.start(engine=engine)
    chat.client = other.client
    assert text_of(await chat.send()) == "On it.Saved."
    assert (len(rig.calls()), chat.headers["x-bridge-history"]) == (1, "resumed")
    await chat.say("Thanks")
    assert chat.headers["x-bridge-history"] == "restored"
    await other.chat().say("Go")
    assert len(rig.calls()) == 2


@ENGINES
@pytest.mark.parametrize("partial", [[{"role": "assistant", "content": "On it."}], []])
async def test_a_request_to_go_on_sees_what_ran(rig, engine, partial):
    chat = (await rig.start(engine=engine)).chat(stream=True)
    await fail_after_write(rig, chat)
    chat.messages += partial
    rig.play(lambda view: Say("Saved." if '{"saved"' in view.text else "Not saved."))
    assert text_of(await chat.say("Go on")) == "Saved."
    assert "already made" in rig.context
    await chat.say("Thanks")
    assert (len(rig.calls()), chat.headers["x-bridge-history"]) == (1, "restored")


@ENGINES
async def test_retries_that_fail_too_do_not_repeat_the_note(rig, engine):
    chat = (await rig.start(engine=engine)).chat()
    await fail_after_write(rig, chat)
    rig.api.fault = lambda body: Fail(529, {"x-should-retry": "false"})
    for words in ("Go on", "Try again"):
        with pytest.raises(anthropic.APIStatusError):
            await chat.say(words)
    rig.api.fault = None
    rig.play(Say("Saved."))
    await chat.say("Once more")
    assert rig.context.count(" UTC: ") == rig.context.count("did not reach the user") == 1
    assert len(rig.calls()) == 1


@ENGINES
async def test_identical_requests_at_once_take_turns(rig, engine):
    rig.api.model = writer
    proxy = await rig.start(engine=engine)
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(proxy.chat().say, "Go")
    assert len(rig.calls()) == 3


async def test_a_result_that_missed_the_deadline_is_given_to_the_repeated_call(rig):
    rig.expects_refusals, rig.api.model = True, writer
    faults = iter([None, None, Late()])
    rig.api.fault = lambda body: next(faults, None)
    assert "Saved." in text_of(await (await rig.start()).chat().say("Go"))
    assert "TimeoutError" in rig.context
    assert len(rig.calls()) == 1


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_a_script_may_make_the_same_write_twice_on_purpose(rig, engine):
    rig.play(find("k__write"), code("await k__write({}); await k__write({})"), code("await k__write({})"))
    await (await rig.start(engine=engine)).chat().say("Go")
    assert len(rig.calls()) == 3


async def test_a_write_with_an_unknown_outcome_is_made_again_only_when_the_model_insists(rig):
    rig.play(find("k__crash"), Call("k__crash"), [Call("k__crash"), Call("k__crash")], Call("k__crash"))
    await (await rig.start(engine="direct")).chat().say("Go")
    results = [result.text for result in rig.api.contexts[-1].results[1:]]
    assert all("may have run" in text for text in results)
    assert ["not sent" in text for text in results] == [False, True, True, False]
    assert len(rig.calls("crash")) == 2


async def test_a_failed_local_script_says_which_writes_it_had_made(rig):
    rig.play(find("k__write"), code("await k__write({'count': 4})\n1 / 0"))
    printed = text_of(await (await rig.start(engine="local")).chat().say("Go"))
    assert 'k__write({"count":4})' in printed.partition("ZeroDivisionError")[2]


async def test_without_the_store_reads_go_on_and_no_write_runs(rig, redis_server):  # noqa: F811
    rig.play(Say("Hi."), find("k__write", "k__echo"), code("print(await k__echo({}), await k__write({}))"))
    chat = (await rig.start(store=redis_server.url)).chat()
    await chat.say("Hi")
    redis_server.stop()
    assert text_of(await chat.say("Go")).startswith("{} Error: k__write did not run")
    assert rig.calls("write") == []


async def test_a_large_result_from_the_journal_is_cut_like_any_other(rig):
    large, slow = Call("k__write", {"text": "x" * 900}), Call("k__write", {"seconds": 30})
    rig.play(find("k__write"), [large, slow], Say("Done."))
    proxy = await rig.start(engine="direct", limits={"context_chars": 100})
    chat = proxy.chat(stream=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(chat.say, "Go")
        while not any(b"saved" in entry.value for entry in await proxy.bridge.store.scan("attempt:")):
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    await chat.send()
    assert chat.headers["x-bridge-history"] == "resumed"
    assert "characters are left out here" in rig.api.contexts[-1].results[-2].text


@ENGINES
async def test_a_reply_that_was_stored_after_the_next_request_looked_strands_nothing(
    rig, engine, monkeypatch
):
    async def too_early(*_):
        return {}, set()

    rig.api.model = writer
    chat = (await rig.start(engine=engine)).chat()
    # All of its text, from a client that hung up before the end.
    text = text_of(await chat.say("Go"))
    chat.messages[-1]["content"] = text
    with monkeypatch.context() as patch:
        patch.setattr("bridge.history.records.load", too_early)
        await chat.say("Go on")
    assert chat.headers["x-bridge-history"] == "resumed"
    for history in ("rebuilt", "restored"):
        await chat.say("Thanks")
        assert (len(rig.calls()), chat.headers["x-bridge-history"]) == (1, history)
