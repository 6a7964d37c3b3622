"""The parser takes every framing that the SDK takes, however the bytes are cut."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.upstream.api import UnreachableError
from bridge.upstream.sse import Parser

STOP = {"type": "message_stop"}
EXTRAS = [
    "data: [DONE]",
    "event: data\ndata: [DONE]",
    ": OPENROUTER PROCESSING",
    "event: ping",
    "event: ping\ndata: ping",
    "event: ping\ndata: {}",
    "event: message_delta\ndata:",
    "id: 7\nretry: 100",
    'data: {"cost": 0.1}',
]


def parsed(stream, size=1):
    parser, data = Parser(), stream.encode()
    return [event for at in range(0, len(data), size) for event in parser.feed(data[at : at + size])]


def delta(text):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}


@given(
    st.lists(st.text().map(delta) | st.sampled_from(EXTRAS)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, 1]),
    st.sampled_from([1, 2, 7, 5000]),
)
def test_events_survive_any_line_end_and_whatever_stands_between_them(items, newline, indent, size):
    def frame(event):
        lines = json.dumps(event, ensure_ascii=False, indent=indent).split("\n")
        return "\n".join([f"event:{event['type']}", *(f"data:{line}" for line in lines)])

    stream = "".join(f"{item if isinstance(item, str) else frame(item)}\n\n" for item in items)
    assert parsed(stream.replace("\n", newline), size) == [item for item in items if isinstance(item, dict)]


def test_either_a_name_or_a_type_will_do():
    assert parsed(f"event: message_stop\ndata: {{}}\n\ndata: {json.dumps(STOP)}\n\n") == [STOP, STOP]


def test_a_character_that_is_cut_between_two_deltas_is_joined():
    pieces = ["a\ud83d", "\ude00\ud83d", "\ude00b", "\ude00"]
    events = parsed("".join(f"data: {json.dumps(delta(piece))}\n\n" for piece in pieces))
    assert [event["delta"]["text"] for event in events] == ["a", "😀", "😀b", "\ufffd"]


@pytest.mark.parametrize(
    ("frame", "kind"),
    [
        (
            'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"No."}}',
            "overloaded_error",
        ),
        ("event: error\ndata: No.", "api_error"),
        ('event: error\ndata: {"type": "server_error", "message": "No."}', "api_error"),
        ('data: {"error": "No."}', "api_error"),
        ('data: {"error": {"message": "No.", "code": "429"}}', "rate_limit_error"),
    ],
)
def test_an_error_of_any_shape_keeps_its_message(frame, kind):
    assert parsed(f"{frame}\n\n") == [{"type": "error", "error": {"type": kind, "message": "No."}}]


@pytest.mark.parametrize("data", ['{"index": 0, "delta": {"text": "cut', "[1]"])
def test_a_part_of_the_message_that_cannot_be_read_is_never_skipped(data):
    with pytest.raises(UnreachableError, match="content_block_delta"):
        parsed(f"event: content_block_delta\ndata: {data}\n\n")
