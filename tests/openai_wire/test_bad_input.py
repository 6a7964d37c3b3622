"""Any JSON, in any place of a request or a response, is either read or refused with a clear error."""

import copy
import json
import traceback
from contextlib import suppress

import pytest

from bridge.clients import profile_for
from bridge.clients.adoption import ClientTools
from bridge.errors import RequestError
from bridge.formats.base import RoundRequest, UpstreamError
from bridge.formats.openai_chat import CHAT
from bridge.formats.openai_responses import Responses
from bridge.formats.openai_responses.parsing import parse
from bridge.history.restore import restore
from bridge.upstream.api import Request
from tests.support.playback import called, chat_call, chat_round, events, reasoning, response, said, streamed

ODD = [None, 7, "", "text", True, [], [7], [{}], {}, {"type": []}]
GONE = object()
FUNCTION = {"name": "f", "description": "d", "parameters": {"type": "object"}, "strict": False}
COMMON = {"model": "m", "tool_choice": "auto", "stream": True, "user": "u"}
CHAT_BODY = COMMON | {
    "tools": [{"type": "function", "function": FUNCTION}, {"type": "custom", "custom": {"name": "c"}}],
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "a"}]},
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "content": "a", "tool_calls": [chat_call("f", {}, id="call_a1")]},
        {
            "role": "tool",
            "tool_call_id": "call_a1",
            "content": [{"type": "image_url", "image_url": {"url": "u"}}],
        },
    ],
}
RESPONSES_BODY = COMMON | {
    "tools": [{"type": "function", **FUNCTION}, {"type": "namespace", "name": "n", "tools": [FUNCTION]}],
    "text": {"format": {"type": "text"}},
    "input": [
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", **FUNCTION}]},
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "compaction", "encrypted_content": "e"},
        reasoning(),
        said("a"),
        called("f", {}, call_id="call_a1", namespace="n"),
        {
            "type": "function_call_output",
            "call_id": "call_a1",
            "output": [{"type": "input_text", "text": "a"}],
        },
    ],
}


def variants(value):
    """The value with each part of it, in turn, replaced or left out."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        for part in (*ODD, GONE, *variants(value[key])):
            changed = copy.copy(value)
            if part is GONE:
                del changed[key]
            else:
                changed[key] = part
            yield changed


def read(body, is_chat):
    http = Request("POST", "/", {}, json.dumps(body).encode())
    wire = CHAT if is_chat else Responses(parse(http.body), None, [], {})
    return wire, wire.parse_request(http)


def crashes(work, values):
    found = {}
    for value in values:
        try:
            with suppress(RequestError, UpstreamError):
                work(value)
        except Exception as error:
            found.setdefault(f"{error!r} in {traceback.extract_tb(error.__traceback__)[-1].line}", value)
    return found


@pytest.mark.parametrize("body", [CHAT_BODY, RESPONSES_BODY], ids=["chat", "responses"])
def test_no_request_crashes_the_bridge(body):
    def bridge(changed):
        wire, request = read(changed, body is CHAT_BODY)
        tools = ClientTools(request, profile_for({}), ())
        for index, message in enumerate(request.messages):
            request.reply_keys(index, message["content"])
        state = restore(request, profile_for({}), tools.digest, {}).state
        return wire.build_request(request, RoundRequest(state.messages(), tools.kept))

    sent = json.loads(bridge(body))
    assert {key: sent[key] for key in body} == body
    assert list(crashes(bridge, variants(body))) == []


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("is_chat", [True, False], ids=["chat", "responses"])
def test_no_response_crashes_the_bridge(is_chat, stream):
    if is_chat:
        details = [{"index": 0, "text": "a"}]
        answer = chat_round(stream, "a", chat_call("f", {}), chat_call("ours", {}), reasoning_details=details)
    else:
        answer = response(reasoning(), said("a"), called("f", {}), called("ours", {}))
        answer = streamed(answer) if stream else answer
    if stream:
        answer = [json.loads(frame[6:]) for frame in answer.split(b"\n\n") if frame.startswith(b"data: {")]

    def bridge(changed):
        body = {"model": "m", "stream": stream, "messages" if is_chat else "input": [{"role": "user"}]}
        wire, request = read(body, is_chat)
        reply = wire.reply_writer(request)
        reader = wire.response_reader(request, reply, lambda b: None if b.get("name") == "ours" else b, None)
        reader.feed(events(*changed) if stream else json.dumps(changed).encode())
        reader.end()
        reader.bill("m")
        request.reply_keys(1, reply.content)
        wire.build_request(request, RoundRequest([{"role": "assistant", "content": reader.content}], []))
        return reply.finish(reader.stop, last_input=False)

    assert b"ours" not in bridge(answer)
    assert list(crashes(bridge, variants(answer))) == []
