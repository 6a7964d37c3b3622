"""How gateways and other servers bend a response's events. Each function rewrites one response."""

from itertools import zip_longest

START, DELTA, STOP = (f"content_block_{part}" for part in ("start", "delta", "stop"))


def _of(events, *kinds):
    return [event for event in events if event["type"] in kinds]


def _without(events, *kinds):
    return [event for event in events if event["type"] not in kinds]


def _calls(events):
    return [e["content_block"] for e in _of(events, START) if e["content_block"]["type"] == "tool_use"]


def _ending(events):
    return _of(events, "message_delta", "message_stop")


def _stop_reason(events, reason):
    _of(events, "message_delta")[0]["delta"]["stop_reason"] = reason
    return events


def done_after_the_end(events):
    """OpenRouter and vLLM."""
    return [b": PROCESSING\n\n", *events, b"data: [DONE]\n\n"]


def end_turn_after_calls(events):
    """github.com/maximhq/bifrost/issues/6123"""
    return _stop_reason(events, "end_turn")


def tool_use_without_calls(events):
    """github.com/earendil-works/pi/issues/9681"""
    return _stop_reason(events, "tool_use")


def no_stop_reason(events):
    return _stop_reason(events, None)


def no_message_stop(events):
    return _without(events, "message_stop")


def no_block_stops(events):
    return _without(events, STOP)


def stops_at_the_end_and_no_input(events):
    """llama.cpp's server."""
    for call in _calls(events):
        del call["input"]
    return [*_without(events, STOP, "message_delta", "message_stop"), *_of(events, STOP), *_ending(events)]


def interleaved_blocks(events):
    blocks = [[e for e in _of(events, DELTA) if e["index"] == start["index"]] for start in _of(events, START)]
    deltas = [event for row in zip_longest(*blocks) for event in row if event]
    return [events[0], *_of(events, START), *deltas, *_of(events, STOP), *_ending(events)]


def deltas_after_their_stop(events):
    return [*_without(events, DELTA, "message_delta", "message_stop"), *_of(events, DELTA), *_ending(events)]


def repeated_starts_and_stops(events):
    twice = ("message_start", STOP, "message_stop")
    return [each for event in events for each in [event] * (1 + (event["type"] in twice))]


def thinking_in_a_text_block(events):
    """github.com/BerriAI/litellm/issues/33224"""
    for event in events:
        yield event
        if event["type"] == START and event["content_block"]["type"] == "text":
            delta = {"type": "thinking_delta", "thinking": "Hm."}
            yield {"type": DELTA, "index": event["index"], "delta": delta}


def gaps_in_the_indexes(events):
    """github.com/jundot/omlx/issues/1353"""
    return [event | {"index": event["index"] * 2} if "index" in event else event for event in events]


def null_counts(events):
    events[0]["message"]["usage"] = {"input_tokens": None, "output_tokens": None, "cache_creation": None}
    _of(events, "message_delta")[0]["usage"] = {"output_tokens": None}
    return events


def numbered_calls(events):
    """Servers that count a response's calls from 0, so that ids come again in each response."""
    for number, call in enumerate(_calls(events)):
        call["id"] = f"call_{number}"
    return events


def calls_without_ids(events):
    for call in _calls(events):
        call["id"] = ""
    return events


DIALECTS = [
    done_after_the_end,
    end_turn_after_calls,
    tool_use_without_calls,
    no_stop_reason,
    no_message_stop,
    no_block_stops,
    stops_at_the_end_and_no_input,
    interleaved_blocks,
    deltas_after_their_stop,
    repeated_starts_and_stops,
    thinking_in_a_text_block,
    gaps_in_the_indexes,
    null_counts,
    numbered_calls,
    calls_without_ids,
]
