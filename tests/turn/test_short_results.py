"""Tables, previews and cuts, as a client and its model meet them."""

import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.results import CUT_MARK
from bridge.testing import Call, Fail, Say
from bridge.testing.tables import as_json
from tests.support.proxy import calls_of, code, results_for, text_of, turns

ROWS = [
    {
        "id": 7000 + n,
        "title": f"Crash number {n}",
        "body": f"Steps to see crash {n}. " * 80 + f"secret{n}",
        "url": f"https://example.com/issues/{n}",
    }
    for n in range(50)
]
LARGE, SMALL = (
    json.dumps(ROWS),
    json.dumps([{"number": n, "state": "open", "kind": "bug"} for n in range(20)]),
)
seeded = settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def tool(name):
    return {"name": name, "description": f"It does {name}.", "input_schema": {"type": "object"}}


TOOLS = [tool("list_issues"), tool("save")]
# It takes no tool definition in a message.
OLDER = "claude-sonnet-4-6"
CACHED = {"cache_control": {"type": "ephemeral"}}


def id_in(text):
    return re.search(r"res_\w+", text)[0]


def read_last(view):
    return Call("read_result", {"id": id_in(view.results[-1].text)})


def tools_sent(rig):
    return [each["name"] for each in turns(rig.api)[-1].body["tools"]]


def is_inline(body):
    return "tool_addition" in json.dumps(body["messages"])


async def call_and_answer(rig, chat, answer, *then, name="list_issues", arguments=None):
    """The model calls the client's tool, gets `answer`, and plays `then`."""
    rig.play(Call(name, arguments or {}), *then)
    return await chat.say(results_for(await chat.say("Go on."), answer))


async def test_small_results_pass_untouched(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await call_and_answer(rig, chat, "sunny " * 500)
    assert chat.headers["x-bridge-engine"] == "none"


async def test_a_table_costs_neither_tools_nor_thinking_nor_the_cache(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, cache_control={"type": "ephemeral"})
    for answer in ("sunny", SMALL, "rainy", SMALL):
        await call_and_answer(rig, chat, answer, Say("Seen."))
    last = turns(rig.api)[-1].body
    assert [each["name"] for each in last["tools"]] == ["list_issues", "save"]
    assert rig.context.count("[table of 20 JSON objects") == 2 and SMALL not in rig.context
    assert json.dumps(last).count('"signature"') == 7 and rig.api.cache_breaks == []


@pytest.mark.parametrize("stream", [False, True])
async def test_a_large_result_is_a_preview_that_code_can_query(rig, stream):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, stream=stream)

    def query(view):
        read = f"await read_result({{'id': '{id_in(view.results[-1].text)}'}})"
        return code(f"print(json.loads({read})[31]['body'][-8:])")(view)

    assert text_of(await call_and_answer(rig, chat, LARGE, query)).strip() == "secret31"
    assert "secret30" not in rig.context and "7049|Crash number 49" in rig.context
    rig.api.cache_breaks.clear()
    await call_and_answer(rig, chat, LARGE.replace("Crash", "Hang"), Say("Seen."))
    assert chat.headers["x-bridge-history"] == "restored" and rig.api.cache_breaks == []
    assert len(rig.context) < len(LARGE) / 2


@pytest.mark.parametrize("first", ["sunny", SMALL], ids=["untouched", "after a table"])
async def test_the_first_cut_costs_neither_thinking_nor_the_cache(rig, first):
    proxy = await rig.start(servers={})
    chat = proxy.chat(tools=TOOLS, system="A long prompt. " * 20_000, **CACHED)
    await call_and_answer(rig, chat, first, Say("Seen."))
    await call_and_answer(rig, chat, LARGE, read_last, Say("Seen."))
    await call_and_answer(rig, chat, LARGE.replace("Crash", "Hang"), Say("Seen."))
    assert rig.context.count(f"{CUT_MARK} A preview") == 2 and "secret49" in rig.context
    assert tools_sent(rig) == ["list_issues", "save"] and rig.api.cache_breaks == []
    assert json.dumps(turns(rig.api)[-1].body).count('"signature"') == 6
    assert "read_result" not in json.dumps(chat.messages, default=str)
    chat.messages.append({"role": "user", "content": "And now?"})
    counted = await chat.client.messages.count_tokens(
        model=chat.params["model"], system=chat.params["system"], tools=TOOLS, messages=chat.messages
    )
    assert 0 < counted.input_tokens - rig.api.contexts[-1].tokens < 100
    await (later := proxy.chat(tools=TOOLS)).say("Hi.")
    assert later.headers["x-bridge-engine"] == "none"


@pytest.mark.parametrize(
    ("model", "has_models_api", "expected"),
    [
        *((f"claude-{name}", True, True) for name in ("opus-4-8", "fable-5", "haiku-5-5", "sonnet-5-6")),
        *((f"claude-{name}", True, False) for name in ("opus-4-7", "sonnet-5", "sonnet-5-20260630")),
        ("claude-opus-5-5", False, False),
    ],
)
async def test_tools_are_defined_in_a_message_only_where_that_is_known_to_work(
    rig, model, has_models_api, expected
):
    rig.api.models_api = has_models_api
    await call_and_answer(rig, (await rig.start(servers={})).chat(tools=TOOLS, model=model), LARGE, read_last)
    assert is_inline(turns(rig.api)[-1].body) == expected == ("read_result" not in tools_sent(rig))
    assert "secret49" in rig.context


async def test_definitions_that_are_refused_in_a_message_go_among_the_tools(rig):
    rig.api.fault, rig.expects_refusals = lambda body: Fail(400) if is_inline(body) else None, True
    proxy = await rig.start(servers={})
    for word in ("Hang", "Stall"):
        chat = proxy.chat(tools=TOOLS)
        await call_and_answer(rig, chat, LARGE.replace("Crash", word), Say("Seen."))
        assert "read_result" in tools_sent(rig) and CUT_MARK in rig.context
    assert sum(is_inline(each.body) for each in turns(rig.api)) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"model": OLDER},
        {
            "extra_body": {"context_management": {"edits": [{"type": "compact_20260112"}]}},
            "extra_headers": {"anthropic-beta": "compact-2026-01-12,context-management-2025-06-27"},
        },
    ],
    ids=["an older model", "compaction"],
)
async def test_definitions_leave_their_message_when_it_can_no_longer_be_sent(rig, change):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    assert is_inline(turns(rig.api)[-1].body)
    chat.params |= change
    rig.play(lambda view: Call("read_result", {"id": id_in(view.earlier[-1].text)}), Say("Read."))
    assert text_of(await chat.say("And now?")) == "Read." and "secret49" in rig.context
    assert not is_inline(turns(rig.api)[-1].body)


async def test_an_older_models_next_conversation_starts_with_the_tools_to_read_results(rig):
    proxy = await rig.start(servers={})
    await call_and_answer(rig, proxy.chat(tools=TOOLS, model=OLDER), LARGE, Say("Seen."))
    await call_and_answer(rig, chat := proxy.chat(tools=TOOLS, model=OLDER), LARGE, Say("Seen."))
    assert chat.headers["x-bridge-history"] == "restored" and CUT_MARK in rig.context
    await (other := proxy.chat(tools=[tool("other")], model=OLDER)).say("Hi.")
    assert other.headers["x-bridge-engine"] == "none"


async def test_a_cut_waits_while_it_would_cost_more_than_it_saves(rig):
    system = [{"type": "text", "text": "A long prompt. " * 20_000, "cache_control": {"type": "ephemeral"}}]
    chat = (await rig.start(servers={})).chat(tools=TOOLS, system=system, model=OLDER)
    await call_and_answer(rig, chat, "A line of the log.\n" * 1500, Say("Seen."))
    assert chat.headers["x-bridge-engine"] == "none"


@pytest.mark.parametrize(
    ("settings", "tools", "arguments"),
    [
        ({"keep": ["list_*"]}, TOOLS, {}),
        ({}, [*TOOLS, tool("bash"), tool("edit")], {}),
        ({}, [*TOOLS, tool("mcp__a__b")], {}),
        ({}, TOOLS, {"path": "issues.json"}),
    ],
    ids=["keep", "a coding client", "beside MCP tools", "a file"],
)
async def test_results_that_stay_as_they_are(rig, settings, tools, arguments):
    chat = (await rig.start(servers={}, **settings)).chat(tools=tools)
    await call_and_answer(rig, chat, json.dumps(ROWS[:18]), Say("Seen."), arguments=arguments)
    assert chat.headers["x-bridge-engine"] == "none"


async def test_a_result_that_the_client_clears_is_cleared(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    chat.messages[2]["content"][0]["content"] = "[cleared]"
    await chat.say("And now?")
    assert "[cleared]" in rig.context and "Crash number" not in rig.context


async def test_a_conversation_with_tables_outlives_its_store(rig):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    await call_and_answer(rig, chat, SMALL, Say("Seen."))
    chat.client, rig.expects_refusals = (await rig.start(servers={}, store="memory://")).client, True
    rig.play(Say("Still here."))
    assert text_of(await chat.say("And now?")) == "Still here." and "[table of 20" in rig.context


@pytest.mark.parametrize("stream", [False, True])
async def test_the_client_never_gets_a_call_that_holds_a_cut(rig, stream):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, stream=stream)
    reply = await call_and_answer(
        rig,
        chat,
        LARGE,
        lambda view: Call("save", {"text": view.results[-1].text}),
        Call("save", {"text": "ok"}),
    )
    assert [call.input for call in calls_of(reply)] == [{"text": "ok"}]
    assert "hold the mark of a cut result" in rig.context


async def test_a_served_write_that_holds_a_cut_is_refused(rig):
    rig.play(Call("k__write", {"text": f"start {CUT_MARK}⟧ end"}))
    assert "mark of a cut" in text_of(await (await rig.start()).chat().say("Go."))
    assert rig.calls("write") == []


def save_last(view):
    return Call("save", {"text": view.results[-1].text})


@pytest.mark.parametrize(("lines", "page"), [(5000, {"offset": 0}), (25_000, {})])
async def test_a_page_of_a_file_is_not_written_back(rig, lines, page):
    def read(view):
        return Call("read_result", {"id": id_in(view.results[-1].text), **page})

    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    text = "".join(f"line {n:05}\n" for n in range(lines))
    reply = await call_and_answer(rig, chat, text, read, save_last, arguments={"path": "a.txt"})
    assert not calls_of(reply) and "mark of a cut" in text_of(reply)


@pytest.mark.parametrize(
    ("answer", "reads"), [(SMALL, []), (LARGE, [read_last])], ids=["uncut", "read whole"]
)
async def test_a_table_is_not_written_in_place_of_its_json(rig, answer, reads):
    def save_json(view):
        assert "[table of …]" in view.results[-1].text
        return Call("save", {"text": as_json(view.results[-2].text)})

    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    [call] = calls_of(await call_and_answer(rig, chat, answer, *reads, save_last, save_json))
    assert json.loads(call.input["text"]) == json.loads(answer)


@pytest.mark.parametrize("text", [f"MARK = '{CUT_MARK}'", "See [table of 20 JSON objects] below."])
async def test_a_clients_write_that_copies_nothing_is_sent(rig, text):
    chat = (await rig.start(servers={})).chat(tools=TOOLS)
    [call] = calls_of(await call_and_answer(rig, chat, SMALL, Call("save", {"text": text})))
    assert call.input == {"text": text}


async def test_a_served_write_may_hold_a_tables_words_until_the_model_has_seen_one(rig):
    words = Call("k__write", {"text": "It opens with [table of 3 JSON objects"})
    rig.play(words, Call("k__rows", {"count": 20}), words)
    assert "was not sent" in text_of(await (await rig.start()).chat().say("Go."))
    assert len(rig.calls("write")) == 1


async def test_a_tool_that_is_always_read_whole_is_no_longer_cut(rig):
    chat = (proxy := await rig.start(servers={})).chat(tools=TOOLS)
    for word in ("Hang", "Stall"):
        whole = LARGE.replace("Crash", word)
        await call_and_answer(rig, chat, whole, read_last, Say("Seen."))
        assert json.loads(as_json(rig.api.contexts[-1].results[-1].text)) == json.loads(whole)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    assert "secret49" in rig.api.contexts[-1].results[-1].text
    await call_and_answer(rig, later := proxy.chat(tools=TOOLS), "sunny", Say("Seen."))
    assert later.headers["x-bridge-engine"] == "none"


@pytest.mark.parametrize(("words", "is_cut"), [(1, True), (50_000, False)])
async def test_a_small_cut_is_not_risked_in_a_long_context_after_a_whole_read(rig, words, is_cut):
    chat = (await rig.start(servers={})).chat(tools=TOOLS, system="A long prompt. " * words)
    await call_and_answer(rig, chat, LARGE, read_last, Say("Seen."))
    await call_and_answer(rig, chat, json.dumps(ROWS[:10]), Say("Seen."), name="save")
    assert (CUT_MARK in rig.api.contexts[-1].results[-1].text) == is_cut


@pytest.mark.parametrize("arguments", [{}, {"path": "rows.json"}], ids=["data", "a file"])
async def test_a_whole_read_is_a_table_unless_it_may_be_a_files_text(rig, arguments):
    rows = [{"identifier": n, "description": f"Part {n}", "warehouse": "north"} for n in range(1500)]
    chat, text = (await rig.start(servers={})).chat(tools=TOOLS), json.dumps(rows)

    def read_page(view):
        return Call("read_result", {"id": id_in(view.results[0].text), "offset": 0})

    await call_and_answer(rig, chat, text, read_last, read_page, Say("Seen."), arguments=arguments)
    _, whole, page = (each.text for each in rig.api.contexts[-1].results)
    assert json.loads(as_json(whole)) == rows and page.startswith(text[:20_000])
    assert whole == text if arguments else len(whole) < len(text) / 3


async def test_a_script_gets_the_original_and_what_it_prints_whole_is_shortened(rig):
    proxy = await rig.start(engine="local")

    def list_issues() -> str:
        """List the issues."""
        return LARGE

    proxy.bridge.add_function(list_issues, read_only=True)
    rig.play(code("text = await app__list_issues({})\nprint('size', len(text))\nprint(text)\nprint('end')"))
    shown = text_of(await proxy.chat().say("Go."))
    assert shown.startswith(f"size {len(LARGE)}\n{CUT_MARK}") and shown.rstrip().endswith("]\nend")
    rig.play(code(f"print(await read_result({{'id': '{id_in(shown)}'}}))"))
    assert text_of(await proxy.chat().say("All of it.")).strip() == LARGE


values = st.recursive(
    st.text(max_size=300) | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text("abcd", max_size=2), inner, max_size=4)
    ),
    max_leaves=8,
)


@seeded
@given(values, st.integers(30, 400), st.booleans())
async def test_whatever_is_left_out_can_be_had_in_one_step(rig, value, count, is_json):
    rows = [{"id": n, "value": value, "note": f"Note {n}. " * 100} for n in range(count)]
    whole = (json.dumps(rows, ensure_ascii=False) if is_json else "\n".join(map(repr, rows)))[:200_000]
    async with rig.open(servers={}, store="memory://") as proxy:
        await call_and_answer(rig, proxy.chat(tools=TOOLS), whole, read_last, Say("Seen."))
    preview, read = rig.api.contexts[-1].results
    assert len(preview.text) < len(whole)
    assert read.text == whole or json.loads(as_json(read.text)) == json.loads(whole)
