"""Fallbacks, tool changes, compaction, system messages and the context window."""

import anthropic
import pytest

from bridge.testing import Call, Refuse, Say, Script, Stall, StandIn, steps
from tests.standin.talk import (
    CODE,
    HAIKU,
    MARK,
    NEW,
    OLD,
    accepted,
    agreeable,
    assistant,
    followed,
    refused,
    request,
    result,
    text,
    tool,
    types,
    user,
)

BETAS = [
    "server-side-fallback-2026-07-01",
    "fallback-credit-2026-07-01",
    "inline-tools-2026-09-15",
    "compact-2026-09-04",
    "mid-conversation-system-clear-at-2026-08-21",
]
BETA = {"headers": {"anthropic-beta": ",".join(BETAS)}}
SPARE = "claude-sonnet-5-5"
COUNT = "/v1/messages/count_tokens"
ASK = user(text())


def sdk(api, **options):
    return anthropic.Anthropic(base_url=api.url, api_key="key", max_retries=0, **options)


def streamed(client, body):
    with client.beta.messages.stream(**body, betas=BETAS) as stream:
        return stream.get_final_message().to_dict()


def system(*content, **fields):
    return {"role": "system", "content": list(content), **fields}


def change(kind, name=None, definition=None):
    named = {"type": "tool_reference", "name": name}
    return {
        "type": kind,
        "tool": {"type": "tool_definition", "definition": definition} if definition else named,
    }


def test_a_streamed_fallback_keeps_blocks_that_must_not_go_back():
    body = request(model=NEW, tools=[tool(), CODE], fallbacks=[{"model": SPARE}])
    with StandIn(steps([Say("So"), Call("echo"), Script("1"), Refuse()], Call("echo"))) as api:
        reply = streamed(sdk(api), body)
        assert types(reply) == [
            "thinking",
            "text",
            "tool_use",
            "server_tool_use",
            "fallback",
            "thinking",
            "tool_use",
        ]
        assert [(entry["type"], entry["model"]) for entry in reply["usage"]["iterations"]] == [
            ("message", NEW),
            ("fallback_message", SPARE),
        ]
        assert reply["model"] == api.contexts[1].model == SPARE
        assert reply["usage"]["input_tokens"] == reply["usage"]["iterations"][1]["input_tokens"]
        assert api.contexts[1].messages[-1] == assistant(text("So"))
        blocks, answer = reply["content"], result(reply["content"][-1]["id"])
        for extra in (0, 2, 3):
            kept = [block for index, block in enumerate(blocks) if index in (extra, 1) or index > 3]
            assert "must be left out" in refused(api, followed(body, {"content": kept}, answer), **BETA)
        accepted(api, followed(body, {"content": [blocks[1], *blocks[4:]]}, answer), **BETA)
        assert api.containers_created == 0


def test_without_streaming_the_declined_output_is_omitted_and_an_open_call_is_retried():
    body = request(tools=[tool()], fallbacks="default")
    declined = [Say("So"), Call("echo"), Refuse(in_call=True)]
    with StandIn(steps(declined, Say("Yes."), declined)) as api:
        assert "Extra inputs" in refused(api, body)
        assert types(accepted(api, body, **BETA)) == ["fallback", "text"]
        assert streamed(sdk(api), body)["stop_reason"] == "refusal"


def test_a_credit_token_is_bound_to_the_refused_request():
    with StandIn(steps([Say("So"), Refuse()])) as api:
        details = accepted(api, request(), **BETA)["stop_details"]
        token = details["fallback_credit_token"]
        retry = request(model=SPARE, fallback_credit_token=token)
        assert details["fallback_has_prefill_claim"]
        for messages in ([ASK], [ASK, assistant(text("So"))]):
            usage = accepted(api, retry | {"messages": messages}, **BETA)["usage"]
            assert usage["fallback_credit"] == {"status": {"type": "redeemed"}}
        other = retry | {"system": "Other."}
        assert "does not match" in refused(api, other, **BETA)
        lenient = other | {"fallback_credit_token": {"token": token, "mode": "best_effort"}}
        assert (
            accepted(api, lenient, **BETA)["usage"]["fallback_credit"]["status"]["reason"] == "body_mismatch"
        )
        assert "malformed" in refused(api, retry | {"fallback_credit_token": "x"}, **BETA)
        assert "combined" in refused(api, retry | {"fallbacks": "default"}, **BETA)


def test_the_sdks_middleware_redeems_the_token_in_a_stream():
    middleware = anthropic.BetaRefusalFallbackMiddleware([{"model": SPARE}])
    with StandIn(steps([Say("So"), Refuse()], Say(" yes."))) as api, anthropic.BetaFallbackState():
        reply = streamed(sdk(api, middleware=[middleware]), request())
    assert (types(reply), api.refusals) == (["text", "fallback", "thinking", "text"], [])
    assert api.requests[1].usage["fallback_credit"] == {"status": {"type": "redeemed"}}


def test_tool_changes_need_a_known_tool_and_outlive_compaction():
    changes = system(change("tool_addition", definition=tool("late")), change("tool_removal", "echo"))
    body = request(tools=[tool(), tool("other")], messages=[ASK, changes, assistant(text("Yes."))])
    with StandIn(agreeable) as api:
        unknown = request(tools=[tool()], messages=[ASK, system(change("tool_removal", "gone"))])
        assert "'gone' not found" in refused(api, unknown, **BETA)
        bad = request(messages=[ASK, system(change("tool_addition", definition=tool("a b")))])
        assert "should match pattern" in refused(api, bad, **BETA)
        reply = streamed(sdk(api), body | {"compaction": {"type": "summarize"}})
        [block] = reply["content"]
        assert (reply["stop_reason"], block["tool_changes"]) == ("compaction", changes["content"])
        assert (reply["usage"]["input_tokens"], reply["usage"]["iterations"][0]["type"]) == (0, "compaction")
        accepted(api, body | {"messages": [assistant(block), ASK]}, **BETA)
        assert [(view.summarizing, set(view.tools)) for view in api.contexts] == [
            (True, {"late", "other"}),
            (False, {"late", "other"}),
        ]
        assert "first block" in refused(api, body | {"messages": [ASK, assistant(block), ASK]}, **BETA)
        altered = [assistant(block | {"content": "No."}), ASK]
        assert "signature" in refused(api, body | {"messages": altered}, **BETA)


def test_a_summariser_that_calls_a_tool_gives_a_billed_empty_reply():
    with StandIn(steps(Call("echo"))) as api:
        reply = streamed(sdk(api), request(tools=[tool()], compaction={"type": "summarize"}))
    assert (reply["content"], reply["stop_reason"]) == ([], "tool_use")
    assert reply["usage"]["iterations"][0]["input_tokens"] > 500


def test_counting_checks_the_prefix_of_thinking():
    body = request(model=NEW, tools=[tool()])
    with StandIn(agreeable) as api:
        body = followed(body, accepted(api, body), text("More"))
        assert accepted(api, body, path=COUNT)["input_tokens"] == accepted(api, body)["usage"]["input_tokens"]
        assert "different conversation" in refused(api, body | {"tools": []}, path=COUNT)


def test_the_model_is_given_the_output_schema_and_cannot_be_prefilled():
    schema = {"type": "object"}
    body = request(model=HAIKU, output_config={"format": {"type": "json_schema", "schema": schema}})
    with StandIn(agreeable) as api:
        accepted(api, body)
        assert api.contexts[0].output_schema == schema
        assert "pre-filling" in refused(api, body | {"messages": [ASK, assistant(text("{"))]})


def test_any_later_user_message_clears_a_turn_scoped_message():
    note = system(text("Be brief."), clear_at="next_user_message")
    body = request(model=NEW, tools=[tool()], messages=[ASK, note])
    with StandIn(steps(Call("echo"))) as api:
        assert "clear_at: Extra inputs" in refused(api, body)
        reply = accepted(api, body, **BETA)
        body = followed(body, reply, result(reply["content"][-1]["id"]))
        accepted(api, body, **BETA)
        assert ["Be brief." in view.text for view in api.contexts] == [True, False]
        without = [message for message in body["messages"] if message != note]
        assert "different conversation" in refused(api, body | {"messages": without}, **BETA)
        marked = request(messages=[ASK, note | {"content": [text(**MARK)]}])
        assert "cache_control is not permitted" in refused(api, marked, **BETA)


@pytest.mark.parametrize("content", [{}, {"content": []}, {"content": ""}])
def test_an_effort_message_needs_no_content_and_may_stand_anywhere(content):
    low = {"role": "system", "output_config": {"effort": "low"}, **content}
    with StandIn(agreeable) as api:
        for messages in ([ASK], [low, ASK], [ASK, low], [ASK, assistant(text()), low, ASK]):
            accepted(api, request(messages=messages, output_config={"effort": "high"}))
        assert [view.effort for view in api.contexts] == ["high", "low", "low", "low"]
        assert "non-empty" in refused(api, request(messages=[ASK, low | {"output_config": {}}]))


def test_the_context_window():
    long = request(messages=[user(text("word" * 200_001))])
    with StandIn(steps(Say("Yes."), Say("word" * 9000), Script("print('word' * 9000)"))) as api:
        assert refused(api, long | {"model": HAIKU}) == "prompt is too long: 200001 tokens > 200000 maximum"
        accepted(api, long)
        api.context_window = 5000
        assert sdk(api).models.retrieve(OLD).max_input_tokens == 5000
        assert accepted(api, long, path=COUNT) == {"input_tokens": 200_001}
        cut, after_script = (streamed(sdk(api), body) for body in (request(), request(tools=[CODE])))
    assert cut["stop_reason"] == after_script["stop_reason"] == "model_context_window_exceeded"
    assert cut["usage"]["input_tokens"] + cut["usage"]["output_tokens"] == 5000
    assert types(after_script) == ["server_tool_use", "code_execution_tool_result"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_stalled_response_never_ends(stream):
    with StandIn(agreeable, fault=lambda body: Stall(1)) as api, pytest.raises(Exception, match="timed out"):
        list(sdk(api, timeout=0.2).messages.create(**request(), stream=stream))
