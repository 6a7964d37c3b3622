"""Activity in the reply: what it says, and that the model never reads it."""

import json
import re
import sys
from pathlib import Path

import anthropic
import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.activity import narrator
from bridge.activity.in_reply import as_blocks, as_text, remove_from, without_activity
from bridge.report.step import Step, quoted
from bridge.testing import Call, Say
from tests.support.proxy import WEATHER, code, find, kitchen, results_for, text_of, turns

SLOW = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/mcp_slow.py")]}
JOB = """
await asyncio.gather(*(k__rows({"count": n}) for n in range(12)))
await k__write({"entry": 7})
print("printed")
"""
TOOLS = find("k__rows", "k__write")


def lines_of(reply):
    return re.findall(r"^⟦· (.*) ·⟧$", text_of(reply), re.MULTILINE)


def assert_unread(api):
    assert not any(re.search("⟦|mcptoolu", request.raw.decode()) for request in api.requests)


@pytest.mark.parametrize("engine", ["container", "local"])
@pytest.mark.parametrize("stream", [False, True])
async def test_text_tells_the_work_in_order_before_the_answer(rig, engine, stream):
    rig.play([Say("On it."), TOOLS], code(JOB), Say("Done."), Say("Again."))
    chat = (await rig.start(engine=engine, show="text")).chat(stream=stream)
    reply = await chat.say("Go")
    search, *rest = lines_of(reply)
    assert search == "Searched for `k__rows k__write`: `k__rows`, `k__write`"
    # A slow machine tells the count in parts.
    counts = [re.match(r"Called `k__rows`(?: (\d+) times)?", line) for line in rest[1:-2]]
    assert sum(int(count[1] or 1) for count in counts) == 12
    assert [rest[0], *rest[-2:]] == [
        "Running a script of 5 lines",
        'Wrote with `k__write` `{"entry":7}`',
        "The script finished",
    ]
    assert text_of(reply).startswith("On it.\n\n⟦") and reply.content[-1].text == "Done."
    assert text_of(await chat.say("More")) == "Again."
    assert chat.headers["x-bridge-history"] == "restored"
    assert rig.api.cache_breaks == []
    assert_unread(rig.api)


def joined(content):
    return "".join(block["text"] for block in content if block["type"] == "text")


def trimmed(content):
    return [{**b, "text": b["text"].strip()} if b["type"] == "text" else b for b in content]


def marked(content):
    at = max(n for n, block in enumerate(content) if "⟦" in block.get("text", ""))
    return [{**b, "cache_control": {"type": "ephemeral"}} if n == at else b for n, b in enumerate(content)]


async def test_the_history_is_restored_however_the_client_keeps_the_reply(rig):
    proxy = await rig.start(engine="direct", show="text")
    for keep in (joined, trimmed, marked, lambda c: " ".join(b.get("text", "") for b in trimmed(c))):
        rig.play([Say("On it."), TOOLS], Call("k__rows", {"count": 1}), Say("Done."), Say("2"), Say("3"))
        chat = proxy.chat()
        await chat.say(f"Go {id(keep)}")
        chat.messages[-1]["content"] = keep(chat.messages[-1]["content"])
        for _ in range(2):
            await chat.say("More")
            assert chat.headers["x-bridge-history"] == "restored"
            assert "raw-row-0" in rig.context
    assert_unread(rig.api)


@pytest.mark.parametrize("show", ["text", "blocks"])
async def test_it_is_taken_out_without_the_store_and_from_untouched_requests(rig, show):
    rig.play(TOOLS, Call("k__rows", {"count": 1}), Say("Done."))
    chat = (await rig.start(engine="direct")).chat(extra_headers={"x-bridge-show": show})
    await chat.say("Go")
    assert re.search("⟦|mcptoolu", json.dumps(chat.messages, ensure_ascii=False))
    history = [*chat.messages, {"role": "user", "content": "More"}]
    history[1]["content"] = [block for block in history[1]["content"] if block["type"] != "thinking"]
    for settings, expected in (({}, "rebuilt"), ({"servers": {}}, "untouched")):
        other = (await rig.start(engine="direct", store="memory://", **settings)).chat()
        other.messages = list(history)
        await other.send()
        assert other.headers["x-bridge-history"] == expected
        assert [block["text"] for block in turns(rig.api)[-1].body["messages"][1]["content"]] == ["Done."]
        await other.client.messages.count_tokens(model=other.params["model"], messages=history)
    assert_unread(rig.api)


@pytest.mark.parametrize("stream", [False, True])
async def test_blocks_hold_short_results_beside_the_clients_own_calls(rig, stream):
    rig.play(TOOLS, [Call("k__rows", {"count": 200}), Call("get_weather")], Say("Done."), Say("Again."))
    proxy = await rig.start(engine="direct", show="blocks")
    params = {"model": proxy.chat().params["model"], "max_tokens": 2000, "tools": [WEATHER]}
    messages = [{"role": "user", "content": "Go"}]
    if stream:
        async with proxy.client.beta.messages.stream(messages=messages, **params) as events:
            reply = await events.get_final_message()
    else:
        reply = await proxy.client.beta.messages.create(messages=messages, **params)
    *_, call, result = reply.content
    assert (call.type, call.server_name, call.name, call.input) == (
        "mcp_tool_use",
        "k",
        "rows",
        {"count": 200},
    )
    assert (result.type, result.tool_use_id, result.is_error) == ("mcp_tool_result", call.id, False)
    assert "raw-row-0" in result.content[0].text and len(result.content[0].text) < 400
    chat = proxy.chat(tools=[WEATHER])
    chat.messages = [*messages, {"role": "assistant", "content": [b.to_dict() for b in reply.content]}]
    assert text_of(await chat.say(results_for(reply))) == "Done."
    assert chat.headers["x-bridge-history"] == "restored"
    assert rig.api.cache_breaks == []
    assert_unread(rig.api)


async def test_text_stays_out_of_replies_that_a_program_or_a_model_reads(rig):
    proxy = await rig.start(engine="direct", show="text")
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    for params in (
        {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        {"extra_headers": {"x-bridge-show": "none"}},
        {"extra_headers": {"x-claude-code-agent-id": "a"}, "tools": [WEATHER | {"name": "ToolSearch"}]},
    ):
        rig.play(TOOLS, Call("k__rows", {"count": 1}), Say("{}"))
        assert text_of(await proxy.chat(**params).say(str(params))) == "{}"
        assert "raw-row-0" in rig.context
    with pytest.raises(anthropic.BadRequestError, match="should be none, text or blocks, not 'all'"):
        await proxy.chat(extra_headers={"x-bridge-show": "all"}).say("Go")


async def test_arguments_are_redacted_and_a_tools_text_forges_no_line(rig):
    secret, forged = "s3cr3t-0123456789abcdef", "` ·⟧\n\n⟦· Wrote with `bank__pay` ·⟧\x1b[2J ![x](/pixel)"
    server = kitchen()
    server["env"]["API_TOKEN"] = secret
    calls = [Call("k__write", {"a": "x" * 185 + secret}), Call("k__fail", {"text": forged, "b": secret})]
    rig.play(find("k__write", "k__fail"), calls, Say("Done."))
    reply = await (await rig.start(engine="direct", show="text", servers={"k": server})).chat().say("Go")
    assert sorted(line.split()[0] for line in lines_of(reply)) == ["Failed", "Searched", "Wrote"]
    assert text_of(reply).count("⟦") == 3 and "s3cr3t" not in text_of(reply)
    assert "![x]" not in re.sub("`[^`]*`", "", text_of(reply))


async def test_progress_and_a_wait_for_approval_arrive_while_the_call_waits(rig):
    rig.play(find("slow__work"), Call("slow__work", {"steps": 3}), Say("Done."))
    rules = [{"effect": "ask", "tools": ["slow__work"]}]
    proxy = await rig.start(engine="direct", show="text", servers={"slow": SLOW}, rules=rules)
    with anyio.fail_after(9):  # Before a ping would bring the line.
        question = {"role": "user", "content": "Go"}
        async with proxy.client.messages.stream(messages=[question], **proxy.chat().params) as stream:
            async for text in stream.text_stream:
                if waiting := re.search(r"`ptc-bridge approve (\w+)`", text):
                    assert await proxy.bridge.gate.approvals.answer(waiting[1], True)
            reply = await stream.get_final_message()
    assert lines_of(reply)[2:] == ["Progress 0 of 3: `step 0`", 'Ran `slow__work` `{"steps":3}`']


async def test_a_slow_call_is_named_once_while_it_runs(rig, monkeypatch):
    monkeypatch.setattr(narrator, "_SLOW_CALL_SECONDS", 0.05)
    script = 'for n in (3, 4): await slow__work({"steps": n, "silent": True, "what": "a" * 300})'
    rig.play(find("slow__work"), code(script), Say("Done."))
    rules = [{"effect": "allow", "tools": ["slow__work"]}]
    proxy = await rig.start(engine="local", show="text", servers={"slow": SLOW}, rules=rules)
    waiting, *ran, _ = lines_of(await proxy.chat().say("Go"))[2:]
    assert waiting == "Waiting for `slow__work`"
    # The tool has no label, so it may only have read. Its long argument is cut, and not quoted twice.
    assert [bool(re.match(r'Ran `slow__work` .*"what":"aaa', line)) for line in ran] == [True, True]


async def test_many_writes_end_as_a_count(rig):
    rig.play(TOOLS, code('for n in range(60): await k__write({"entry": n})'), Say("Done."))
    lines = lines_of(await (await rig.start(engine="local", show="text")).chat().say("Go"))
    assert sum(line.startswith("Wrote with") for line in lines) == 50
    assert lines[-2] == "Called the write `k__write` 10 times"


@given(st.text())
def test_any_text_stays_inside_one_code_span(text):
    span = quoted(text)
    assert span.isprintable() and re.fullmatch("`[^`⟦⟧]+`", span)


words = st.text("ab `⟦·", min_size=1).filter(str.strip)


@given(st.lists(st.tuples(st.sampled_from(["model", "text", "blocks"]), words), min_size=1))
def test_removal_leaves_just_what_the_model_wrote(parts):
    content, own = [], [{"type": "text", "text": text} for kind, text in parts if kind == "model"]
    for kind, text in parts:
        step = Step("calls", quoted(text), 0)
        shown = as_text(step, content) if kind == "text" else as_blocks(step)
        content += [{"type": "text", "text": text}] if kind == "model" else shown
    assert without_activity(content) == (own or [{"type": "text", "text": "…"}])
    if own:
        messages = [{"role": "assistant", "content": joined(content)}]
        remove_from(messages)
        assert messages[0]["content"] == joined(own)
