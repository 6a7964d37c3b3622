"""Chat Completions through a real bridge and the real SDK, against given upstream bytes."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from bridge.prompts import WORK_MISSING
from tests.support.playback import (
    MODEL,
    chat_call,
    chat_round,
    chat_stream,
    chat_usage,
    chunk,
    error,
    events,
    playback,
)

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}, "x": 1}
ASK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "How many bolts?"}]
both = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def stock(item="bolts", **fields):
    return chat_call("app__stock", {"item": item}, **fields)


async def complete(api, stream, messages=ASK, **params):
    if not stream:
        return await api.client.chat.completions.create(model=MODEL, messages=messages, **params)
    state = ChatCompletionStreamState()
    params.setdefault("stream_options", {"include_usage": True})
    async for each in await api.client.chat.completions.create(
        model=MODEL, messages=messages, stream=True, **params
    ):
        list(state.handle_chunk(each))
    return state.current_completion_snapshot


def as_sent_back(completion):
    """As a client that keeps only the standard fields."""
    message = completion.choices[0].message
    calls = [chat_call(c.function.name, c.function.arguments, id=c.id) for c in message.tool_calls or ()]
    return {"role": "assistant", "content": message.content} | ({"tool_calls": calls} if calls else {})


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools", ())]


@both
async def test_a_mixed_turn_shows_only_the_clients_call_and_comes_back_whole(stream):
    ours, theirs = stock(), chat_call("weather", '{"city":  "Oslo"}')
    async with playback() as api:
        api.will(chat_round(stream, "Looking.", ours, theirs), chat_round(stream, "Seven, and sun."))
        first = await complete(api, stream, tools=[WEATHER])
        assert first.choices[0].finish_reason == "tool_calls"
        assert as_sent_back(first) == {"role": "assistant", "content": "Looking.", "tool_calls": [theirs]}
        history = [*ASK, as_sent_back(first), result(theirs["id"], "sun")]
        second = await complete(api, stream, history, tools=[WEATHER])
    assert second.choices[0].message.content == "Seven, and sun."
    assert api.bodies[1]["messages"] == [
        *ASK,
        {"role": "assistant", "content": "Looking.", "tool_calls": [ours, theirs]},
        result(ours["id"], "7 of bolts"),
        result(theirs["id"], "sun"),
    ]
    assert api.bodies[0]["tools"] == api.bodies[1]["tools"]
    assert api.bodies[0]["tools"][0] == WEATHER
    assert {tool["function"]["strict"] for tool in api.bodies[0]["tools"][1:]} == {False}


@both
async def test_hidden_rounds_make_one_reply_and_are_restored_exactly(stream):
    script = chat_call("run_python", {"code": "print(await app__note({'text': 'low'}))"})
    async with playback() as api:
        api.will(
            chat_round(stream, "On it.", script, usage=chat_usage(100, 10, cached_tokens=40)),
            chat_round(stream, "Noted.", usage=chat_usage(200, 5, cached_tokens=100)),
            chat_round(stream, "Welcome."),
        )
        reply = await complete(api, stream)
        await complete(api, stream, [*ASK, as_sent_back(reply), {"role": "user", "content": "Thanks"}])
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("On it.\n\nNoted.", "stop")
    usage = reply.usage
    assert (usage.prompt_tokens, usage.total_tokens, usage.prompt_tokens_details.cached_tokens) == (
        300,
        315,
        140,
    )
    assert api.notes == ["low"]
    assert api.bodies[2]["messages"][:-2] == api.bodies[1]["messages"]
    assert api.bodies[2]["messages"][-2] == {"role": "assistant", "content": "Noted."}


async def test_usage_is_always_asked_for_and_shown_as_the_client_needs_it():
    async with playback() as api:
        api.will(chat_round(True, "Hi."))
        assert (await complete(api, True, stream_options=None)).usage is None
        assert api.bodies[0]["stream_options"] == {"include_usage": True}
        for agent in ("opencode/1.19.5", "codex_exec/0.177.4"):
            api.will(chat_round(True, None, stock()), chat_round(True, "7", usage=chat_usage(150, 3)))
            reply = await complete(api, True, extra_headers={"user-agent": agent})
            assert reply.usage.total_tokens == 153


@both
@pytest.mark.parametrize(
    "fields",
    [
        pytest.param(
            {"reasoning_content": "Hm.", "timings": {"n": 1}}, id="DeepSeek, llama.cpp and older vLLM"
        ),
        pytest.param({"reasoning": "Hm."}, id="vLLM and Ollama"),
    ],
)
async def test_reasoning_goes_back_with_its_calls_even_after_a_rebuild(stream, fields):
    call = stock()
    async with playback() as api:
        api.will(chat_round(stream, None, call, **fields), chat_round(stream, "7"), chat_round(stream, "Bye"))
        reply = await complete(api, stream)
        edited = {"role": "assistant", "content": "7"}
        await complete(api, stream, [*ASK, edited, {"role": "user", "content": "Bye"}], tools=[WEATHER])
    expected = {"role": "assistant", "content": None, "tool_calls": [call], **fields}
    assert api.bodies[1]["messages"][2] == api.bodies[2]["messages"][2] == expected
    assert fields.items() <= reply.choices[0].message.model_extra.items()


async def test_gemini_has_no_index_no_ids_a_late_signature_and_stops_after_calls():
    signature = {"google": {"thought_signature": "c2ln"}}
    calls = [{"tool_calls": [stock(item, id="")]} for item in ("bolts", "nuts")]
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 150}
    async with playback() as api:
        logs = []
        api.bridge.observers.append(lambda log, _: logs.append(log))
        late = {"tool_calls": [{"extra_content": signature}]}
        api.will(chat_stream(calls[0], late, calls[1], usage=usage), chat_round(True, "7 each"))
        assert (await complete(api, True)).choices[0].message.content == "7 each"
    asked, *results = api.bodies[1]["messages"][2:]
    assert [call.get("extra_content") for call in asked["tool_calls"]] == [signature, None]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert results == [result(ids[0], "7 of bolts"), result(ids[1], "7 of nuts")]
    assert all(ids)
    assert ids[0] != ids[1]
    assert logs[0].passes[0].output_tokens == 50


@pytest.mark.parametrize("ids", [("call_a1b2c3d4", "call_e5f6a7b8"), ("call_0", "call_0"), (None, None)])
async def test_ollama_gives_every_call_index_zero(ids):
    cities = ['{"city":"Oslo"}', '{"city":"Rome"}']
    deltas = [
        {"tool_calls": [chat_call("weather", city, id=id, index=0)]}
        for city, id in zip(cities, ids, strict=True)
    ]
    async with playback() as api:
        api.will(chat_stream(*deltas))
        choice = (await complete(api, True, tools=[WEATHER])).choices[0]
    assert [call.function.arguments for call in choice.message.tool_calls] == cities
    assert len({call.id for call in choice.message.tool_calls} - {None, "call_0"}) == 2
    assert choice.finish_reason == "tool_calls"


async def test_pieces_of_calls_may_interleave_and_repeat_their_id_and_name():
    one, two = chat_call("weather", '{"city":', index=0), chat_call("weather", '{"city":', index=1)
    ends = [
        {**call, "function": {"name": "weather", "arguments": f'"{call["index"]}"}}'}} for call in (one, two)
    ]
    async with playback() as api:
        api.will(chat_stream(*({"tool_calls": [call]} for call in (one, two, *ends))))
        calls = as_sent_back(await complete(api, True, tools=[WEATHER]))["tool_calls"]
    assert calls == [chat_call("weather", f'{{"city":"{c["index"]}"}}', id=c["id"]) for c in (one, two)]


async def test_reasoning_that_vllm_leaks_into_the_content_stays_as_it_came():
    async with playback() as api:
        api.will(chat_round(True, "<think>Hm.</think>", stock()), chat_round(True, "7"))
        assert (await complete(api, True)).choices[0].message.content == "<think>Hm.</think>\n\n7"
    assert api.bodies[1]["messages"][2]["content"] == "<think>Hm.</think>"


async def test_openrouters_reasoning_details_stay_apart_across_rounds():
    def details(text, signature):
        piece = {"type": "reasoning.text", "format": "f", "index": 0}
        return [
            {"reasoning_details": [{**piece, **part}]} for part in ({"text": text}, {"signature": signature})
        ]

    async with playback() as api:
        api.will(
            chat_stream(*details("one", "s1"), {"tool_calls": [stock(index=0)]}),
            chat_stream(*details("two", "s2"), {"content": "7"}),
        )
        shown = (await complete(api, True)).choices[0].message.reasoning_details
    assert [(each["text"], each["signature"]) for each in shown] == [("one", "s1"), ("two", "s2")]
    assert api.bodies[1]["messages"][2]["reasoning_details"] == [
        {"type": "reasoning.text", "format": "f", "index": 0, "text": "one", "signature": "s1"}
    ]


@both
async def test_a_call_with_broken_arguments_is_not_run_and_the_model_is_told(stream):
    async with playback() as api:
        api.will(chat_round(stream, None, chat_call("app__note", '{"text": "lo')), chat_round(stream, "Oh."))
        await complete(api, stream)
    asked, answer = api.bodies[1]["messages"][2:]
    assert "lo" in str(json.loads(asked["tool_calls"][0]["function"]["arguments"]))
    assert "not run" in answer["content"]
    assert api.notes == []


async def test_a_call_in_a_response_that_was_cut_off_is_not_run():
    async with playback() as api:
        api.will(
            chat_stream({"tool_calls": [chat_call("app__note", {"text": "x"}, index=0)]}, finish="length")
        )
        assert (await complete(api, True)).choices[0].finish_reason == "length"
    assert api.notes == []


@both
async def test_a_structured_reply_has_only_the_last_rounds_text(stream):
    async with playback() as api:
        api.will(chat_round(stream, '{"n": 0}', stock()), chat_round(stream, '{"n": 7}'))
        reply = await complete(api, stream, response_format={"type": "json_object"})
    assert reply.choices[0].message.content == '{"n": 7}'


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"n": 2}, "n is above 1"),
        ({"functions": [{"name": "old"}]}, "functions"),
        ({"tools": [WEATHER], "tool_choice": "none"}, "tool_choice"),
        (
            {"tools": [WEATHER], "tool_choice": {"type": "function", "function": {"name": "weather"}}},
            "tool_choice",
        ),
    ],
)
async def test_what_cannot_be_bridged_passes_untouched_and_is_metered(params, reason):
    async with playback() as api:
        logs = []
        api.bridge.observers.append(lambda log, _: logs.append(log))
        api.will(chat_round(False, "Hi.", usage=chat_usage(100, 10, cached_tokens=30, cache_write_tokens=50)))
        raw = await api.client.chat.completions.with_raw_response.create(model=MODEL, messages=ASK, **params)
    assert api.bodies == [{"model": MODEL, "messages": ASK, **params}]
    assert raw.headers["x-bridge-engine"] == "none"
    assert reason in raw.headers["x-bridge-engine-reason"]
    [one] = logs[0].passes
    assert (one.input_tokens, one.cache_read_input_tokens, one.cache_creation_input_tokens) == (20, 30, 50)


async def test_a_forced_choice_gets_its_hidden_rounds_and_only_the_clients_tools():
    async with playback() as api:
        api.will(chat_round(False, None, stock()), chat_round(False, "7"), chat_round(False, "Hm"))
        reply = await complete(api, False, tools=[WEATHER])
        history = [*ASK, as_sent_back(reply), {"role": "user", "content": "And?"}]
        named = {"type": "function", "function": {"name": "weather"}}
        await complete(api, False, history, tools=[WEATHER], tool_choice=named, parallel_tool_calls=False)
    last = api.bodies[2]
    assert (last["tools"], last["tool_choice"], last["parallel_tool_calls"]) == ([WEATHER], named, False)
    assert last["messages"][:4] == api.bodies[1]["messages"]


async def test_a_model_that_refuses_function_tools_is_asked_again_without_ours():
    refusal = (
        400,
        error("Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions."),
    )
    async with playback() as api:
        api.will(refusal, chat_round(False, "Hi."), refusal, refusal)
        raw = await api.client.chat.completions.with_raw_response.create(model=MODEL, messages=ASK)
        assert api.bodies[1] == {"model": MODEL, "messages": ASK}
        assert "refused" in raw.headers["x-bridge-engine-reason"]
        with pytest.raises(openai.BadRequestError, match="Function tools"):
            await complete(api, False, tools=[WEATHER])
    assert api.bodies[-1]["tools"] == [WEATHER]


async def test_the_direct_engine_sends_a_tool_once_a_search_has_found_it():
    async with playback(engine="direct", search="bm25") as api:
        api.will(
            chat_round(False, None, chat_call("search_tools", {"query": "stock"})), chat_round(False, ".")
        )
        await complete(api, False)
    assert tool_names(api.bodies[0]) == ["search_tools", "read_result"]
    assert tool_names(api.bodies[1])[:3] == ["search_tools", "read_result", "app__stock"]
    assert api.bodies[1]["messages"][-1]["content"].startswith("Loaded: app__stock")


async def test_at_the_limit_of_rounds_the_model_must_answer():
    async with playback(limits={"rounds": 1}) as api:
        api.will(chat_round(False, None, stock()), chat_round(False, "7"))
        await complete(api, False)
    assert [body.get("tool_choice") for body in api.bodies] == [None, "none"]


async def test_a_retry_after_a_broken_stream_writes_once():
    call = chat_call("app__note", {"text": "once"})
    async with playback() as api:
        api.will(chat_round(True, None, call), events(chunk({"content": "Not"})), chat_round(True, "Noted."))
        with pytest.raises(openai.APIError, match="ended before"):
            await complete(api, True)
        assert (await complete(api, True)).choices[0].message.content == "Noted."
    assert api.notes == ["once"]
    assert api.bodies[2]["messages"] == api.bodies[1]["messages"]


async def test_the_clients_own_messages_go_upstream_as_they_came():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    text = {"type": "text", "text": "a\nb", "cache_control": {"type": "ephemeral"}}
    custom = {"id": "call_custom_a1b2", "type": "custom", "custom": {"name": "patch", "input": "x"}}
    call = chat_call("weather", '{ "city": "Oslo" }', extra_content={"a": 1})
    history = [
        {"role": "developer", "content": [text]},
        {"role": "user", "name": "ann", "content": [text, image, {"type": "text", "text": ""}]},
        {"role": "assistant", "content": None, "refusal": "No."},
        {"role": "assistant", "content": [text], "reasoning": "r", "tool_calls": [call, custom]},
        {**result(call["id"], [text, image]), "name": "weather"},
        result(custom["id"], ""),
        {"role": "system", "content": "Later."},
        {"role": "user", "content": "Go on."},
    ]
    async with playback() as api:
        api.will(chat_round(False, "."))
        await complete(api, False, history, tools=[WEATHER, {"type": "custom", "custom": {"name": "patch"}}])
    *theirs, note = api.bodies[0]["messages"]
    assert theirs == history and WORK_MISSING in note["content"]
    assert len(api.bodies[0]["tools"]) > 2


async def test_an_image_follows_its_result_and_goes_if_the_model_takes_none():
    refusal = 404, error("No endpoints found that support image input")
    async with playback() as api:
        api.will(chat_round(False, None, chat_call("app__photo", {})), refusal, chat_round(False, "Blind."))
        assert (await complete(api, False)).choices[0].message.content == "Blind."
    answer, files = api.bodies[1]["messages"][3:]
    assert (answer["role"], type(answer["content"]), files["role"]) == ("tool", str, "user")
    assert files["content"][1]["image_url"]["url"].startswith("data:image/png;base64,")
    [answer] = api.bodies[2]["messages"][3:]
    assert "read_result" in answer["content"]


async def test_hidden_rounds_are_shed_when_the_context_is_full():
    words = (
        "This model's maximum context length is 2000 tokens. However, your messages resulted in 2100 tokens."
    )
    calls = [stock("bolts " * 400), stock()]
    async with playback() as api:
        api.will(
            *(chat_round(True, None, call) for call in calls), (400, error(words)), chat_round(True, "7")
        )
        assert (await complete(api, True)).choices[0].message.content == "7"
    assert len(str(api.bodies[3]["messages"])) < len(str(api.bodies[2]["messages"])) / 3
