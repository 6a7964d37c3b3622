"""Upstream streams become one stream that the real SDK accumulates, however the bytes are cut."""

import json
from random import Random

import anthropic
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.anthropic.reply import Reply
from bridge.formats.anthropic.response import Response
from bridge.upstream import sse
from bridge.upstream.api import UnreachableError
from tests.support.outside import shared_data


def framed(events, newline="\n"):
    lines = (f"event: {e['type']}\ndata: {json.dumps(e, ensure_ascii=False)}  \n\n" for e in events)
    return "".join(lines).replace("\n", newline).encode()


def cut(data, random):
    position = 0
    while position < len(data):
        size = random.choice([1, 2, 7, 100, 5000])
        yield data[position : position + size]
        position += size


def accumulated(stream):
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=stream))
    client = anthropic.Anthropic(
        api_key="none", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport)
    )
    with client.beta.messages.stream(model="any", max_tokens=1, messages=[]) as events:
        message = events.get_final_message().to_dict(warnings=False)
    for block in message["content"]:
        block.pop("parsed_output", None)
    return message


def merged(responses, random, show=lambda block: block, *, streams=True):
    reply = Reply("any", streams=streams)
    for events in responses:
        current = Response(reply, show, lambda _: False)
        for chunk in cut(framed(events, random.choice(["\n", "\r\n"])), random):
            current.feed(chunk)
        current.end()
        current.bill("any")
    return reply.finish(current.stop, last_input=False)


def recordings():
    folder = shared_data("recorded")
    for path in sorted([*folder.glob("*/*.chunks.txt"), *folder.glob("*/*.stream.jsonl")]):
        responses = []
        for line in path.read_bytes().split(b"\n"):
            if line.strip():
                event = json.loads(line)
                event = event.get("Ok", event)
                if event["type"] == "message_start":
                    responses.append([])
                responses[-1].append(event)
        yield path.name, responses


def not_code(block):
    return None if "code_execution" in block["type"] + block.get("name", "") else block


@pytest.mark.parametrize("show", [lambda block: block, not_code, lambda block: dict(block)])
def test_real_streams_merge_into_what_the_sdk_makes_of_each(show):
    everything = list(recordings())
    assert len(everything) > 15
    for name, responses in everything:
        apart = [accumulated(framed(events)) for events in responses]
        expected = [block for message in apart for block in message["content"] if show(block)]
        for seed in range(3):
            whole = accumulated(merged(responses, Random(seed), show))
            assert whole["content"] == expected, name
            assert whole["stop_reason"] == apart[-1]["stop_reason"], name
            for count in ("input_tokens", "output_tokens"):
                assert whole["usage"][count] == sum(message["usage"][count] for message in apart), name
        assert json.loads(merged(responses, Random(0), show, streams=False))["content"] == expected, name


def response(*blocks):
    start = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "any",
        "content": [],
        "usage": {},
    }
    end = {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 1}}
    return [
        {"type": "message_start", "message": start},
        *(e for b in blocks for e in b),
        end,
        {"type": "message_stop"},
    ]


def call(index, name, pieces, **stop):
    block = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {}}
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def test_an_incomplete_block_leaves_no_gap():
    events = response(call(0, "a", ['{"x"', ": 1}"]), call(1, "b", ['{"y'], incomplete=True))
    whole = json.loads(merged([events], Random(0), streams=False))
    assert [block["input"] for block in whole["content"]] == [{"x": 1}]
    assert whole["incomplete_content"][0]["partial_json"] == '{"y'
    again = accumulated(merged([events, response(call(0, "c", []))], Random(0)))
    assert [block["name"] for block in again["content"]] == ["a", "c"]


def test_a_hidden_call_whose_input_was_cut_off_is_marked():
    current = Response(Reply("any", streams=True), lambda _: None, lambda _: False)
    for event in response(call(0, "write", ['{"amount": 1'])):
        current.take(event)
    assert [block["input"] for block in current.content] == [{"INVALID_JSON": '{"amount": 1'}]


@given(st.lists(st.text()), st.randoms(use_true_random=False))
def test_any_text_survives_any_chunking(texts, random):
    events = [{"type": "ping", "text": text} for text in texts]
    parser = sse.Parser()
    assert [event for chunk in cut(framed(events), random) for event in parser.feed(chunk)] == events


junk = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["text", "text_delta", "fallback", "tool_use", "x"]),
    lambda inner: (
        st.dictionaries(st.sampled_from(["type", "text", "content", "usage", "id"]), inner) | st.lists(inner)
    ),
    max_leaves=6,
)
kinds = st.sampled_from(
    ["message_start", "message_delta", *(f"content_block_{x}" for x in ("start", "delta", "stop"))]
)
fields = st.dictionaries(st.sampled_from(["index", "message", "delta", "content_block", "usage"]), junk)


@given(st.lists(st.builds(lambda kind, rest: framed([{"type": kind, **rest}]), kinds, fields) | st.binary()))
def test_a_garbled_stream_is_an_upstream_error_or_a_valid_stream(chunks):
    reply = Reply("any", streams=True)
    current = Response(reply, lambda block: block, lambda _: False)
    try:
        for chunk in chunks:
            current.feed(chunk)
    except UnreachableError as error:
        assert "The API sent" in str(error)
    assert sum(event["type"] == "message_start" for event in sse.Parser().feed(reply.take())) <= 1


def test_an_earlier_rounds_context_edits_reach_the_client():
    def response(edits):
        return [
            {"type": "message_start", "message": {"id": "msg_1", "model": "any"}},
            {"type": "message_delta", "delta": {}, "context_management": {"applied_edits": edits}},
            {"type": "message_stop"},
        ]

    first, second = [{"cleared_tool_uses": 1}], [{"cleared_tool_uses": 2}]
    for rounds, expected in (([first, []], first), ([first, second], second)):
        message = json.loads(merged(map(response, rounds), Random(0), streams=False))
        assert message["context_management"] == {"applied_edits": expected}
