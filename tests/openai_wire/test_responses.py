"""Responses through a real bridge and the real SDK, against given upstream bytes."""

import json

import openai
import pytest

from bridge.history import checkpoints
from bridge.prompts import WORK_MISSING
from bridge.report.step import LINE_START
from tests.support.playback import (
    MODEL,
    called,
    chat_call,
    chat_round,
    error,
    playback,
    reasoning,
    response,
    said,
    streamed,
)

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
ASK = {"role": "user", "content": "How many bolts?"}
THANKS = {"role": "user", "content": "Thanks"}
both = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def stock(**fields):
    return called("app__stock", {"item": "bolts"}, **fields)


def output(call, text="7 of bolts"):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": text}


def without(item, *keys):
    return {key: value for key, value in item.items() if key not in keys}


async def turn(api, *rounds, stream=False, **params):
    """The client's response, if the upstream answers with these."""
    api.will(*(streamed(each) if stream and isinstance(each, dict) else each for each in rounds))
    if not stream:
        return (
            await api.client.responses.with_raw_response.create(model=MODEL, **params)
        ).http_response.json()
    async with api.client.responses.stream(model=MODEL, **params) as events:
        final = (await events.get_final_response()).to_dict(warnings=False)
    final["output"] = [without(item, "parsed_arguments") for item in final["output"]]
    for item in final["output"]:
        if item.get("content"):
            item["content"] = [without(part, "parsed") for part in item["content"]]
    return final


@both
@pytest.mark.parametrize(
    "kept",
    [
        pytest.param(lambda items: items, id="whole items"),
        pytest.param(lambda items: [without(item, "id") for item in items], id="no ids, as opencode"),
        pytest.param(lambda items: [{"role": "assistant", "content": "7"}], id="only the text"),
        pytest.param(
            lambda items: [{"type": "item_reference", "id": i["id"]} for i in items], id="references"
        ),
    ],
)
async def test_hidden_rounds_come_back_with_their_reasoning(stream, kept):
    first, second = response(reasoning(), stock()), response(reasoning(), said("7"))
    async with playback() as api:
        reply = await turn(api, first, second, stream=stream, input=[ASK])
        await turn(api, response(said("Welcome")), input=[ASK, *kept(reply["output"]), THANKS])
    assert (reply["id"], reply["tools"], reply["usage"]["total_tokens"]) == (first["id"], [], 220)
    assert reply["output"] == [first["output"][0], *second["output"]]
    hidden = [ASK, *first["output"], output(first["output"][1])]
    assert api.bodies[1]["input"] == hidden
    assert api.bodies[2]["input"] == [*hidden, *second["output"], THANKS]
    assert api.bodies[0]["tools"] == api.bodies[2]["tools"]


async def test_with_nothing_stored_reasoning_and_its_ids_are_dropped():
    text, call = said("Hm", "commentary"), called("weather", {})
    history = [ASK, reasoning(), text, call, output(call, "sun")]
    async with playback() as api:
        await turn(api, response(said("Sun")), input=history, tools=[WEATHER], store=False)
    *theirs, note = api.bodies[0]["input"]
    assert theirs == [ASK, without(text, "id"), without(call, "id"), history[-1]]
    assert WORK_MISSING in str(note["content"])


async def test_reasoning_that_the_api_refuses_is_dropped_and_the_hidden_work_stays():
    call, refusal = stock(), (400, error("It could not be verified.", "invalid_encrypted_content"))
    async with playback() as api:
        reply = await turn(api, response(reasoning(), call), response(said("7")), input=[ASK], store=False)
        await turn(api, refusal, response(said(".")), input=[ASK, *reply["output"], THANKS], store=False)
    assert api.bodies[3]["input"][:3] == [ASK, without(call, "id"), output(call)]


async def test_deepseek_gets_its_plain_reasoning_and_no_message_between_unanswered_calls():
    thought = {"type": "reasoning", "id": "a1b2c3", "content": [{"type": "reasoning_text", "text": "Hm"}]}
    one, two, text = called("weather", {}), called("weather", {}), without(said("And"), "id")
    results = [output(one), output(two)]
    async with playback() as api:
        await turn(api, response(said(".")), input=[ASK, thought, one, text, two, *results], tools=[WEATHER])
    *theirs, note = api.bodies[0]["input"]
    assert theirs == [ASK, thought, text, one, two, *results] and WORK_MISSING in str(note["content"])


@both
async def test_the_clients_own_search_programs_and_namespaces_work_beside_ours(stream):
    tools = [{"type": "tool_search", "execution": "client"}, {"type": "programmatic_tool_calling"}]
    tools += [{"type": "namespace", "name": "crm", "description": "", "tools": [WEATHER]}]
    search = {"type": "tool_search_call", "id": "tsc_a1b2", "call_id": "call_s1a", "execution": "client"}
    found = {"type": "tool_search_output", "call_id": "call_s1a", "tools": [{**WEATHER, "name": "late"}]}
    program = {"type": "program", "id": "cm_a1b2", "call_id": "call_p1a", "code": "", "fingerprint": "f"}
    caller = {"type": "program", "caller_id": "call_p1a"}
    patch = {
        "type": "custom_tool_call",
        "id": "ctc_a1b2",
        "call_id": "call_c1a",
        "name": "patch",
        "input": "x",
    }
    ours, theirs = (
        stock(),
        [called("late", {}, caller=caller), called("run_python", {}, namespace="crm"), patch],
    )
    first, second = response(reasoning(), search, ours), response(reasoning(), program, *theirs)
    results = [{**output(theirs[0]), "caller": caller}, output(theirs[1])]
    results.append({**output(patch), "type": "custom_tool_call_output"})
    async with playback() as api:
        history = [ASK]
        for answer, new in ((first, [found]), (second, results), (response(said(".")), [])):
            history += (await turn(api, answer, stream=stream, input=history, tools=tools))["output"] + new
    assert history[:-1] == [ASK, *first["output"][:2], found, *second["output"], *results]
    assert api.bodies[2]["input"] == [ASK, *first["output"], found, output(ours), *second["output"], *results]
    assert api.bodies[0]["tools"] == api.bodies[2]["tools"]
    assert api.bodies[0]["tools"][:3] == tools


@both
async def test_a_structured_reply_has_only_the_last_rounds_text(stream):
    rounds = response(said('{"n": 0}'), stock()), response(said('{"n": 7}'))
    async with playback() as api:
        reply = await turn(api, *rounds, stream=stream, input="Hi", text={"format": {"type": "json_object"}})
    assert reply["output"] == rounds[1]["output"]


async def test_a_call_in_an_incomplete_response_is_not_run():
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    async with playback() as api:
        reply = await turn(api, response(called("app__note", {"text": "x"}), **cut), input="Hi")
    assert cut.items() <= reply.items()
    assert api.notes == []


async def test_codexs_retry_with_a_lone_reasoning_item_writes_once():
    first = response(reasoning(), called("app__note", {"text": "once"}))
    async with playback() as api:
        with pytest.raises(openai.APIError, match="Refused"):
            await turn(api, first, (403, error("Refused")), stream=True, input=[ASK], store=False)
        retried = [ASK, first["output"][0]]
        reply = await turn(api, response(said("Noted")), stream=True, input=retried, store=False)
    assert api.notes == ["once"]
    assert api.bodies[2]["input"] == api.bodies[1]["input"]
    assert reply["output"][-1]["content"][0]["text"] == "Noted"


@both
@pytest.mark.parametrize("user", [{}, {"safety_identifier": "ann"}], ids=["no user", "a user"])
async def test_a_chain_goes_on_from_the_last_round_with_the_held_results(stream, user):
    ours, theirs = stock(call_id="call_0"), called("weather", {})
    rounds = [response(reasoning(), stock()), response(ours, theirs), response(stock()), response(said("7"))]
    params = {"stream": stream, "tools": [WEATHER], **user}
    async with playback() as api:
        one = await turn(api, *rounds[:2], input="A private question", **params)
        two = await turn(
            api, *rounds[2:], input=[output(theirs, "sun")], previous_response_id=one["id"], **params
        )
        await turn(api, response(said(".")), input="Bye", previous_response_id=two["id"], **params)
        sent = [(body.get("previous_response_id"), body["input"]) for body in api.bodies[2:]]
        assert sent == [
            (rounds[1]["id"], [output(ours), output(theirs, "sun")]),
            (rounds[2]["id"], [output(rounds[2]["output"][0])]),
            (rounds[3]["id"], "Bye"),
        ]
        assert two["previous_response_id"] == one["id"] == rounds[0]["id"]
        assert "private" not in str(await api.bridge.store.scan("response:"))

        api.will({**rounds[3], "tools": api.bodies[0]["tools"]}, *[{"deleted": True}] * 2)
        stored = await api.client.responses.retrieve(two["id"])
        await api.client.responses.delete(two["id"])
    assert (stored.id, stored.output_text, [tool.name for tool in stored.tools]) == (
        two["id"],
        "7",
        ["weather"],
    )
    assert [(each.method, each.path.rpartition("/")[2]) for each in api.seen[5:]] == [
        ("GET", rounds[3]["id"]),
        ("DELETE", rounds[2]["id"]),
        ("DELETE", rounds[3]["id"]),
    ]


async def test_a_background_request_passes_untouched_but_for_the_id_that_it_follows():
    ours, theirs = stock(), called("weather", {})
    rounds = response(stock()), response(ours, theirs), response(status="queued")
    async with playback() as api:
        one = await turn(api, *rounds[:2], input="Hi", tools=[WEATHER])
        await turn(api, rounds[2], input=[output(theirs)], previous_response_id=one["id"], background=True)
    assert api.bodies[2] == {
        "model": MODEL,
        "background": True,
        "previous_response_id": rounds[1]["id"],
        "input": [output(ours), output(theirs)],
    }


async def test_a_script_waits_for_an_adopted_tool_across_a_chain():
    tools = [{**WEATHER, "name": f"tool_{n}", "description": "word " * 200} for n in range(50)]
    script = called("run_python", {"code": "print(await tool_1({}) + await tool_2({}))"})
    first = response(reasoning(), script)
    async with playback() as api:
        reply = await turn(api, first, stream=True, input="Hi", tools=tools)
        for rounds, text in (([], "a"), ([response(said("ab"))], "b")):
            answer = [output(reply["output"][-1], text)]
            reply = await turn(
                api, *rounds, stream=True, input=answer, previous_response_id=reply["id"], tools=tools
            )
    assert len(api.bodies[0]["tools"]) < 10
    assert api.bodies[1]["previous_response_id"] == first["id"]
    assert [{**item, "output": item["output"].strip()} for item in api.bodies[1]["input"]] == [
        output(script, "ab")
    ]


async def test_a_conversation_gets_only_new_items_and_recovers_from_a_failed_turn():
    calls, theirs = [stock(), stock(), stock()], called("weather", {})
    params = {"conversation": "conv_1", "tools": [WEATHER]}
    async with playback() as api:
        await turn(api, response(calls[0]), response(calls[1], theirs), input=[ASK], **params)
        with pytest.raises(openai.PermissionDeniedError):
            await turn(api, response(calls[2]), (403, error("No")), input=[output(theirs)], **params)
        assert [body["input"] for body in api.bodies] == [
            [ASK],
            [output(calls[0])],
            [output(calls[1]), output(theirs)],
            [output(calls[2])],
        ]
        refusal = 400, error(f"No tool output found for function call {calls[2]['call_id']}.")
        await turn(api, refusal, response(said(".")), input=[THANKS], **params)
    closing, *rest = api.bodies[-1]["input"]
    assert (closing["call_id"], rest) == (calls[2]["call_id"], [THANKS])
    assert "may have run" in closing["output"]
    assert not any("previous_response_id" in body for body in api.bodies)


@pytest.mark.parametrize("by_trigger", [True, False], ids=["by a trigger", "by its own path"])
async def test_a_compaction_reads_the_hidden_rounds_and_neither_shows_nor_runs_them(by_trigger):
    call, summary = called("app__note", {"text": "once"}), {"type": "compaction", "encrypted_content": "s"}
    compacted = response(ASK | {"type": "message"}, call, output(call, "noted"), summary)
    async with playback() as api:
        history = [ASK, *(await turn(api, response(call), response(said("Done")), input=[ASK]))["output"]]
        if by_trigger:
            kept = (await turn(api, compacted, input=[*history, {"type": "compaction_trigger"}]))["output"]
        else:
            api.will({**compacted, "object": "response.compaction"})
            raw = await api.client.responses.with_raw_response.compact(model=MODEL, input=history)
            kept = raw.http_response.json()["output"]
        assert api.bodies[2]["input"][:4] == [ASK, call, output(call, "noted"), history[1]]
        assert "tools" not in api.bodies[2]
        assert kept == [compacted["output"][0], summary]
        after = await turn(api, response(stock()), response(said("7")), input=kept)
        await turn(api, response(said(".")), input=[*kept, *after["output"], THANKS])
    assert api.bodies[-1]["input"][:4] == api.bodies[-2]["input"]
    assert api.bodies[-1]["input"][:2] == kept
    assert api.notes == ["once"]


@both
@pytest.mark.parametrize("show", ["text", "blocks"])
async def test_activity_is_text_in_both_formats_and_never_goes_upstream(stream, show):
    async with playback(show=show) as api:
        reply = await turn(
            api, response(reasoning(), stock()), response(said("7")), stream=stream, input=[ASK]
        )
        assert LINE_START in json.dumps(reply["output"], ensure_ascii=False)
        for params in ({}, {"background": True}):
            await turn(api, response(said(".")), input=[ASK, *reply["output"], THANKS], **params)
        assert api.bodies[2]["input"][:4] == api.bodies[1]["input"]

        api.will(
            chat_round(False, "Hm", chat_call("app__stock", {"item": "x"})), *[chat_round(False, "7")] * 3
        )
        text = (
            (await api.client.chat.completions.create(model=MODEL, messages=[ASK])).choices[0].message.content
        )
        assert LINE_START in text
        for n in (1, 2):
            history = [ASK, {"role": "assistant", "content": text}, THANKS]
            await api.client.chat.completions.create(model=MODEL, messages=history, n=n)
        assert api.bodies[-2]["messages"][:3] == api.bodies[-3]["messages"]
    assert LINE_START not in json.dumps(api.bodies, ensure_ascii=False)


async def test_an_image_is_part_of_its_result():
    async with playback() as api:
        await turn(api, response(called("app__photo", {})), response(said("A dot")), input="Look")
    assert api.bodies[1]["input"][-1]["output"][-1]["image_url"].startswith("data:image/png;base64,")


async def test_a_long_chain_keeps_its_plan_and_its_links_stay_small():
    async with playback() as api:
        logs, follows = [], {}
        api.bridge.observers.append(lambda log, _: logs.append(log))
        for number in range(70):
            reply = await turn(api, response(said("Yes")), input=f"Question {number}", **follows)
            follows = {"previous_response_id": reply["id"]}
        links = [json.loads(entry.value) for entry in await api.bridge.store.scan("response:")]
    assert {(log.history, log.provider) for log in logs[1:]} == {("restored", "openai")}
    assert max(len(link.get("earlier", ())) for link in links) == 32


async def test_a_count_follows_the_last_round_and_a_lost_chain_names_the_cause():
    first, last = response(stock()), response(said("7"))
    async with playback() as api:
        reply = await turn(api, first, last, input="Hi")
        api.will({"input_tokens": 5})
        await api.client.responses.input_tokens.count(
            model=MODEL, input="And?", previous_response_id=reply["id"]
        )
        assert api.bodies[2]["previous_response_id"] == last["id"]
        api.client.api_key = "another-key"
        refusal = 400, error(f"No tool output found for function call {first['output'][0]['call_id']}.")
        with pytest.raises(openai.BadRequestError, match="no longer knows this previous_response_id"):
            await turn(api, refusal, input="And?", previous_response_id=reply["id"])


async def test_a_client_whose_tools_are_all_in_an_item_gets_ours_in_one():
    theirs = {"type": "additional_tools", "role": "developer", "tools": [{**WEATHER, "name": "read_result"}]}
    async with playback() as api:
        await turn(api, response(said("Hi")), input=[theirs, ASK], store=False)
    [body] = api.bodies
    first, ours, question = body["input"]
    assert (first, ours["type"], question, "tools" in body) == (theirs, "additional_tools", ASK, False)
    assert {"run_python", "bridge_read_result"} <= {tool["name"] for tool in ours["tools"]}


async def test_a_long_chain_goes_on_from_its_checkpoint_and_can_branch():
    async with playback() as api:
        opening = response(said("Hello."))
        replies, rounds = [await turn(api, opening, input="Hi")], [opening["id"]]

        async def follow(index):
            """A turn with a hidden round. It must name the last round of the reply that it follows."""
            call, last = stock(), response(said("Seven."))
            first, previous = response(call), replies[index]["id"]
            reply = await turn(api, first, last, input=[ASK], previous_response_id=previous)
            assert [(body.get("previous_response_id"), body["input"]) for body in api.bodies[-2:]] == [
                (rounds[index], [ASK]),
                (first["id"], [output(call)]),
            ]
            replies.append(reply)
            rounds.append(last["id"])

        for _ in range(checkpoints.MIN_REPLIES + 4):
            await follow(-1)
        assert len(checkpoints._checkpoints[api.bridge.store]) == 1
        for index in (-2, -2, checkpoints.MIN_REPLIES, -1, 1):
            await follow(index)
