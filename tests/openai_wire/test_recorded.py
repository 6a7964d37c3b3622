"""Real streams, cut anywhere and merged into one reply, as the real SDK accumulates them."""

import json
from itertools import pairwise

import httpx2 as httpx
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.formats.base import UpstreamError
from bridge.formats.openai_chat import CHAT
from bridge.formats.openai_responses import Responses
from bridge.formats.openai_responses.parsing import parse
from bridge.report.openai_usage import OpenAIMeter
from bridge.upstream.api import Request
from tests.support.outside import shared_data

CHATS = ["chat-deepseek-call", "chat-openrouter-reasoning", "chat-parallel-calls"]
RESPONSES = ["deepseek-call", "program-call", "program-output", "reasoning-call", "tool-search"]
RESPONSES = [f"responses-{name}" for name in RESPONSES]
# The first of two parallel calls is among them, so the client's own would have index 1.
HIDDEN = {"get_country", "get_capital", "get_temperature"}
ASK = [{"role": "user", "content": "Hi"}]
cuttings = st.one_of(st.just("every byte"), st.lists(st.floats(0, 1), max_size=30))
line_ends = st.sampled_from([b"\n", b"\r\n"])


def recorded(name):
    return (shared_data("recorded-openai") / f"{name}.sse").read_bytes()


def pieces(data, cutting):
    cuts = range(len(data)) if cutting == "every byte" else sorted(int(at * len(data)) for at in cutting)
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


def merge(names, cutting=(), line_end=b"\n"):
    """The bytes that the client gets, if these are the rounds of one turn."""
    is_chat = names[0].startswith("chat")
    fields = {"messages": ASK, "stream_options": {"include_usage": True}} if is_chat else {"input": ASK}
    http = Request("POST", "/", {}, json.dumps({"model": "m", "stream": True, **fields}).encode())
    wire = CHAT if is_chat else Responses(parse(http.body), None, [], {})
    request = wire.parse_request(http)
    reply = wire.reply_writer(request)
    for name in names:
        reader = wire.response_reader(request, reply, lambda b: None if b.get("name") in HIDDEN else b, None)
        try:
            for piece in pieces(recorded(name).replace(b"\n", line_end), cutting):
                reader.feed(piece)
            reader.end()
        except UpstreamError as error:
            return reply.take() + reply.error_event(error)
        reader.bill("m")
        reply.ping()
    return reply.finish(reader.stop, last_input=False)


def sdk(data):
    answer = httpx.Response(200, content=data, headers={"content-type": "text/event-stream"})
    http = httpx.Client(transport=httpx.MockTransport(lambda request: answer))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1:1", http_client=http)


def completion(data):
    with sdk(data).chat.completions.stream(model="m", messages=ASK) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        return stream.get_final_completion(), chunks


def response(data):
    with sdk(data).responses.stream(model="m", input=ASK) as stream:
        seen = list(stream)
        return stream.get_final_response(), seen


def rounds(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True)


@settings(max_examples=25)
@given(rounds(CHATS), cuttings, line_ends)
def test_chat_streams_merge_into_one_completion(names, cutting, line_end):
    alone = [completion(recorded(name))[0] for name in names]
    messages = [each.choices[0].message for each in alone]
    merged, chunks = completion(merge(names, cutting, line_end))
    message = merged.choices[0].message

    def calls(*messages):
        return [(c.id, c.function.name, c.function.arguments) for m in messages for c in m.tool_calls or ()]

    assert calls(message) == [call for call in calls(*messages) if call[1] not in HIDDEN]
    assert message.content == "\n\n".join(each.content for each in messages if each.content)
    for field in ("reasoning", "reasoning_content"):
        assert (getattr(message, field, "") or "") == "".join(getattr(m, field, "") or "" for m in messages)
    assert merged.usage.total_tokens == sum(each.usage.total_tokens for each in alone)
    assert {chunk.id for chunk in chunks} == {alone[0].id}
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert sum(bool(c.delta.role) for c in choices) == sum(bool(c.finish_reason) for c in choices) == 1


@settings(max_examples=25)
@given(rounds(RESPONSES), cuttings, line_ends)
def test_responses_streams_merge_into_one_response(names, cutting, line_end):
    alone = [response(recorded(name)) for name in names]
    merged, seen = response(merge(names, cutting, line_end))

    def finished(seen):
        return [event.item.to_dict() for event in seen if event.type == "response.output_item.done"]

    shown = [item for _, each in alone for item in finished(each) if item.get("name") not in HIDDEN]
    assert finished(seen) == shown
    assert [(i.id, getattr(i, "encrypted_content", None)) for i in merged.output] == [
        (item["id"], item.get("encrypted_content")) for item in shown
    ]
    deltas = [event.delta for event in seen if event.type == "response.output_text.delta"]
    assert merged.output_text == "".join(deltas) == "".join(each.output_text for each, _ in alone)
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert [event.type for event in seen].count("response.created") == 1
    assert (merged.id, merged.tools) == (alone[0][0].id, [])
    assert merged.usage.total_tokens == sum(each.usage.total_tokens for each, _ in alone)


def test_openrouters_error_in_a_200_raises_in_the_sdk():
    with pytest.raises(openai.APIError, match="Token limit reached"):
        completion(merge(["chat-parallel-calls", "chat-openrouter-error"], "every byte"))


def test_a_failed_response_gives_both_the_sdk_and_codex_its_message():
    data = merge(["responses-reasoning-call", "responses-error"], "every byte")
    with pytest.raises(openai.APIError, match="exceeded your current quota"):
        response(data)
    last = json.loads(data.rpartition(b"data: ")[2])
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "insufficient_quota")


@pytest.mark.parametrize("name", CHATS + RESPONSES)
def test_the_meter_finds_the_usage_of_a_long_stream_that_is_only_passed_on(name):
    data, meter = recorded(name), OpenAIMeter(streams=True)
    usage = (completion if name in CHATS else response)(data)[0].usage
    # The last event of a Responses stream repeats all the tools, before and after other fields.
    data = data.replace(b'"usage":{', b'"padding":"%b","usage":{' % (b"x" * 300_000 * (name in RESPONSES)))
    for piece in pieces(b": wait\n\n" * 30_000 + data, [n / 100 for n in range(100)]):
        meter.feed(piece)
    [one], stop_reason = meter.read("m")
    assert one.input_tokens + one.cache_read_input_tokens + one.output_tokens == usage.total_tokens
    assert stop_reason in ("end_turn", "tool_use")
