"""What happens between the client's request and its reply."""

import gc
import json

import anthropic
import anyio
import pytest

from bridge.core.state import TurnState
from bridge.scope import Scope
from bridge.testing import Call, Cut, ErrorEvent, Fail, PauseTurn, Say, Script, Stop
from bridge.turn.turn import Turn
from tests.support.proxy import WEATHER, calls_of, code, find, results_for, text_of, turns

ENGINES = pytest.mark.parametrize("engine", ["container", "local"])
STREAMS = pytest.mark.parametrize("stream", [False, True])
ASK_WEATHER = Call("get_weather", {"city": "Oslo"})


@ENGINES
async def test_the_calls_of_a_gather_run_at_once(rig, engine):
    rig.play(
        find("k__meet"),
        code("print(len(await asyncio.gather(*(k__meet({'count': 20}) for _ in range(20)))))"),
    )
    proxy = await rig.start(engine=engine)
    assert text_of(await proxy.chat().say("Go")).strip() == "20"


@STREAMS
async def test_repeat_pauses_add_no_usage_entry(rig, stream):
    rig.play(find("k__echo"), code("for n in range(5): print(await k__echo({'count': n}))"))
    proxy = await rig.start()
    usage = (await proxy.chat(stream=stream).say("Go")).usage.to_dict()
    billed = [request.usage for request in turns(rig.api)]
    assert len(billed) == 7
    for count in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"):
        assert usage[count] == sum(each.get(count) or 0 for each in billed)


@pytest.mark.parametrize(
    ("settings", "agent", "last"),
    [({}, "x", False), ({}, "claude-cli/2", True), ({"usage": "sum"}, "claude-cli/2", False)],
)
async def test_usage_has_an_iteration_for_each_pass(rig, settings, agent, last):
    rig.play(find("k__echo"), code("await k__echo({}); await k__echo({})"))
    proxy = await rig.start(**settings)
    usage = (await proxy.chat(extra_headers={"user-agent": agent}).say("Go")).usage.to_dict()
    reads = [entry["cache_read_input_tokens"] for entry in usage["iterations"]]
    assert len(reads) == 3
    assert usage["cache_read_input_tokens"] == (reads[-1] if last else sum(reads))


@ENGINES
async def test_variables_last_for_a_conversation_and_a_fork_shares_no_container(rig, engine):
    show = code("print(globals().get('kept'))")
    rig.play(code("kept = 7"), Say("Set."), Say("Chatting."), show, lambda v: Say(v.results[-1].text), show)
    proxy = await rig.start(engine=engine)
    chat, aside, fork = proxy.chat(), proxy.chat(), proxy.chat()
    await chat.say("Set it")
    aside.messages, fork.messages = list(chat.messages), list(chat.messages)
    await aside.say("A side request that runs no code")
    assert text_of(await chat.say("Show it")).strip() == "7"
    forked = text_of(await fork.say("Show it here"))
    assert forked.strip() == ("7" if engine == "local" else "None")


@ENGINES
@STREAMS
async def test_a_mixed_turn_gives_the_client_only_its_call(rig, engine, stream):
    script = code("print(await k__echo({'count': 1}))", ASK_WEATHER, Call("k__echo", {"count": 2}))
    rig.play(find("k__echo"), script, Say("Both."), Say("Later."))
    proxy = await rig.start(engine=engine)
    chat = proxy.chat(stream=stream, tools=[WEATHER])
    reply = await chat.say("Go")
    assert (reply.stop_reason, [call.name for call in calls_of(reply)]) == ("tool_use", ["get_weather"])
    assert text_of(await chat.say(results_for(reply))) == "Both."
    assert all(part in rig.context for part in ("sunny", '{"count": 1}', '{"count": 2}'))
    await chat.say("And now?")
    assert chat.headers["x-bridge-history"] == "restored"
    assert len(rig.calls()) == 2


async def test_text_beside_results_withdraws_a_script_that_has_not_started(rig):
    rig.play(find("k__write"), code("await k__write({})", ASK_WEATHER), Say("Summary."), Say("Later."))
    proxy = await rig.start()
    chat = proxy.chat(tools=[WEATHER])
    answer = [*results_for(await chat.say("Go")), {"type": "text", "text": "Summarise instead."}]
    assert text_of(await chat.say(answer)) == "Summary."
    assert rig.api.contexts[-1].question == "Summarise instead."
    await chat.say("And now?")
    assert (rig.calls(), chat.headers["x-bridge-history"]) == ([], "restored")


@pytest.mark.parametrize("role", ["user", "system"])
async def test_text_behind_a_started_script_arrives_before_any_further_write(rig, role):
    rig.api.mix_calls = True
    script = code("await k__echo({})\nprint(await k__write({}))", ASK_WEATHER)
    rig.play(find("k__echo", "k__write"), script, Say("Unaware."), Say("Stopped."), Say("Later."))
    proxy = await rig.start()
    chat = proxy.chat(tools=[WEATHER], stream=True)
    chat.messages.append({"role": "user", "content": results_for(await chat.say("Go"))})
    chat.messages.append({"role": role, "content": "Do not write!"})
    assert text_of(await chat.send()) == "Stopped."
    assert "Do not write!" in rig.context
    await chat.say("And now?")
    assert (rig.calls("write"), chat.headers["x-bridge-history"]) == ([], "restored")


@pytest.mark.parametrize("search", ["bm25", "regex"])
async def test_a_search_that_waits_behind_a_clients_call_finishes_in_the_next_turn(rig, search):
    look = Call(f"tool_search_tool_{search}", {"query": "photograph", "pattern": "photograph"})
    rig.play([ASK_WEATHER, look], code("print(await k__picture({}))"))
    proxy = await rig.start(search=search)
    chat = proxy.chat(tools=[WEATHER])
    reply = await chat.say("Go")
    assert [block.type for block in reply.content] == ["thinking", "tool_use"]
    assert "image/png" in text_of(await chat.say(results_for(reply)))


async def test_pause_turn_is_continued(rig):
    rig.play([Say("One."), Script("print(1)"), PauseTurn()], Say("Two."))
    proxy = await rig.start()
    reply = await proxy.chat().say("Go")
    assert (text_of(reply), reply.stop_reason) == ("One.Two.", "end_turn")


@ENGINES
async def test_the_round_limit_ends_with_an_answer(rig, engine):
    again = code("await k__echo({})")
    rig.play(
        find("k__echo"),
        *[lambda v: Say("Enough.") if v.tool_choice["type"] == "none" else again(v)] * 9,
        Say("On."),
    )
    proxy = await rig.start(engine=engine, limits={"rounds": 3})
    chat = proxy.chat()
    reply = await chat.say("Go")
    assert (text_of(reply), reply.stop_reason, len(rig.calls())) == ("Enough.", "end_turn", 2)
    await chat.say("Go on")
    assert chat.headers["x-bridge-history"] == "restored"


@pytest.mark.parametrize("reason", ["max_tokens", "schema_enforcement_failed", "refusal"])
async def test_calls_of_a_response_that_stopped_short_do_not_run(rig, reason):
    rig.play(find("k__write"), [Say("So"), Call("k__write"), Stop(reason)], Say("Fine."))
    proxy = await rig.start(engine="direct")
    chat = proxy.chat()
    assert (await chat.say("Go")).stop_reason == reason
    assert text_of(await chat.say("Go on")) == "Fine."
    assert rig.calls() == []


async def test_a_call_to_nobodys_tool_gets_an_error_and_stays_hidden(rig):
    rig.play(Call("made_up"))
    proxy = await rig.start()
    reply = await proxy.chat().say("Go")
    assert text_of(reply).startswith("Error: There is no tool named")
    assert calls_of(reply) == []


@pytest.mark.parametrize(("engine", "printed"), [("container", "JSONDecodeError"), ("local", "ToolError")])
async def test_a_failed_tool_fails_the_script_loudly(rig, engine, printed):
    rig.play(find("k__fail"), code("json.loads(await k__fail({}))"))
    proxy = await rig.start(engine=engine)
    assert printed in text_of(await proxy.chat().say("Go"))


def kept_id(view):
    return "res_" + view.results[-1].text.split("res_")[1][:16]


@ENGINES
async def test_an_image_reaches_code_as_an_id_and_the_model_as_an_image(rig, engine):
    rig.play(
        find("k__picture"),
        code("print(await k__picture({}))"),
        lambda v: Call("read_result", {"id": kept_id(v)}),
    )
    proxy = await rig.start(engine=engine)
    await proxy.chat().say("Go")
    [image] = turns(rig.api)[-1].body["messages"][-1]["content"][0]["content"]
    assert image["source"]["media_type"] == "image/png"


@ENGINES
async def test_a_large_result_is_cut_for_the_model_and_whole_for_code(rig, engine):
    def count(view):
        return code(f"print(len(json.loads(await read_result({{'id': '{kept_id(view)}'}}))))")(view)

    rig.play(find("k__rows"), Call("k__rows", {"count": 9000}), count)
    proxy = await rig.start(engine=engine)
    assert text_of(await proxy.chat().say("Go")).strip() == "9000"
    assert "id|label\n0|raw-row-0\n" in rig.context
    assert "raw-row-500" not in rig.context


async def test_a_large_result_can_be_read_in_pages(rig):
    pages = [
        lambda v, n=n: Call("read_result", {"id": "res_" + v.text.split("res_")[1][:16], "offset": n})
        for n in (0, 2000, 4000)
    ]
    rig.play(find("k__rows"), Call("k__rows", {"count": 150}), *pages)
    proxy = await rig.start(engine="direct", limits={"context_chars": 2000})
    await proxy.chat().say("Go")
    pages = [result.text for result in rig.api.contexts[-1].results[-3:]]
    assert pages[0].endswith("Go on with offset 2000.⟧")
    assert len(json.loads("".join(page[:2000] for page in pages))) == 150


async def test_a_pause_is_answered_before_the_containers_deadline(rig, monkeypatch):
    monkeypatch.setattr("bridge.turn.calls.PAUSE_SECONDS", 0.5)
    rig.play(find("k__sleep"), code("print(await asyncio.gather(k__sleep({'seconds': 60}), k__sleep({})))"))
    proxy = await rig.start()
    printed = text_of(await proxy.chat().say("Go"))
    assert "did not finish in time" in printed
    assert "'{}'" in printed


async def test_text_streams_at_once_and_pings_go_on_while_tools_run(rig, monkeypatch):
    monkeypatch.setattr("bridge.turn.output.PING_SECONDS", 0.02)
    rig.play(find("k__meet"), [Say("Working."), Script("await k__meet({'count': 2})")], Say("Done."))
    proxy = await rig.start()
    params = {**proxy.chat().params, "messages": [{"role": "user", "content": "Go"}], "stream": True}
    seen = ""
    async with proxy.client.messages.with_streaming_response.create(**params) as response:
        async for line in response.iter_lines():
            seen += line
            # The tool returns only once a second call meets it, and that waits for what is checked here.
            if seen.partition("Working.")[2].count("event: ping") == 3 and line == "event: ping":
                await proxy.bridge._servers.call(Scope(), "k", "meet", {"count": 2})
    assert "Done." in seen
    assert seen.count("event: message_start") == 1


@STREAMS
async def test_an_upstream_error_passes_unchanged(rig, stream):
    rig.api.fault = lambda body: Fail(429, {"retry-after": "7"})
    proxy = await rig.start()
    with pytest.raises(anthropic.RateLimitError) as caught:
        await proxy.chat(stream=stream).say("Go")
    assert caught.value.response.headers["retry-after"] == "7"
    assert caught.value.body["request_id"] == caught.value.response.headers["request-id"]
    assert len(turns(rig.api)) == 1


@STREAMS
async def test_a_later_error_is_an_event_or_a_status(rig, stream):
    rig.play([Say("Looking."), find("k__echo")])
    rig.api.fault = lambda body: Fail(529, {"retry-after": "0"}) if len(body["messages"]) > 1 else None
    proxy = await rig.start()
    with pytest.raises(anthropic.APIStatusError) as caught:
        await proxy.chat(stream=stream).say("Go")
    assert caught.value.body["error"]["type"] == "overloaded_error"
    assert caught.value.status_code == (200 if stream else 529)


@pytest.mark.parametrize("fault", [Fail(529), Fail(429, {"retry-after": "0"}), Cut(1), ErrorEvent(1)])
async def test_a_passing_fault_in_a_later_round_is_not_seen(rig, fault):
    faults = iter([None, fault])
    rig.api.fault = lambda body: next(faults, None)
    rig.play(find("k__echo"), Say("Done."), Say("Done."))
    proxy = await rig.start()
    assert text_of(await proxy.chat(stream=True).say("Go")) == "Done."


async def test_a_disconnect_cancels_the_turn(rig):
    rig.play(find("k__sleep"), code("await k__sleep({'seconds': 60})"))
    proxy = await rig.start()
    ended = anyio.Event()
    proxy.bridge.observers.append(lambda turn, _: turn.outcome == "cancelled" and ended.set())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(proxy.chat().say, "Go")
        while not rig.calls():
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    with anyio.fail_after(20):
        await ended.wait()
    assert len(turns(rig.api)) == 2


@ENGINES
async def test_a_turn_is_freed_when_it_ends_without_the_collector(rig, engine):
    rig.play(find("k__write"), code("print(await k__write({'count': 1}))"))
    proxy = await rig.start(engine=engine)
    gc.collect()
    gc.disable()
    try:
        await proxy.chat(stream=True).say("Go")
        await anyio.wait_all_tasks_blocked()
        assert not any(isinstance(kept, Turn | TurnState) for kept in gc.get_objects())
    finally:
        gc.enable()
