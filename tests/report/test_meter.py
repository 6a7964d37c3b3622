import json

from hypothesis import given
from hypothesis import strategies as st

from bridge.report.turn_log import Pass
from bridge.report.usage import Meter

START = {"input_tokens": 7, "cache_read_input_tokens": 900, "output_tokens": 1, "speed": "fast"}
END = {"input_tokens": None, "output_tokens": 55}


def stream(texts, newline="\n", ends=True):
    events = [
        {"type": "message_start", "message": {"usage": START}},
        *({"type": "content_block_delta", "delta": {"text": text}} for text in texts),
        *[{"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": END}] * ends,
    ]
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).replace("\n", newline)


def read(text, size=1000, streams=True):
    meter, data = Meter(streams=streams), text.encode() if isinstance(text, str) else text
    for start in range(0, len(data), size):
        meter.feed(data[start : start + size])
    return meter.read("m")


texts = st.lists(st.sampled_from(["message_delta", '"message_start"', "é", "long " * 20_000]), max_size=5)


@given(texts, st.sampled_from(["\n", "\r\n"]), st.sampled_from([7, 100, 70_000, 10**6]))
def test_a_stream_is_read_however_it_is_cut_and_whatever_it_says(texts, newline, size):
    assert read(stream(texts, newline), size) == ([Pass(7, 0, 900, 55, model="m", speed="fast")], "end_turn")


@given(texts)
def test_a_stream_that_broke_off_has_its_input(texts):
    assert read(stream(texts, ends=False)) == ([Pass(7, 0, 900, 1, model="m", speed="fast")], None)


def test_a_whole_message():
    body = json.dumps({"usage": START, "stop_reason": "tool_use", "content": [{"text": "x" * 500_000}]})
    assert read(body, streams=False) == ([Pass(7, 0, 900, 1, model="m", speed="fast")], "tool_use")


@given(
    st.binary() | st.sampled_from(['{"usage": {"input_tokens": "many"}}', '{"usage": 3}', "[]"]),
    st.booleans(),
)
def test_anything_else_has_no_passes(body, streams):
    assert read(body, streams=streams) == ([], None)
