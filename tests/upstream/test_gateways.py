"""Upstreams that are not Anthropic: what the SDK accepts from them, the bridge accepts."""

import json

import anthropic
import pytest

from bridge.testing import Call, Say
from tests.support.ledger import THROUGH_PROXY, setups, use
from tests.support.proxy import WEATHER, calls_of, catalog_server, results_for, text_of
from tests.upstream.dialects import DIALECTS, end_turn_after_calls, no_block_stops

# Like other makers' models, it has no signed thinking.
PLAIN = "claude-sonnet-4-6"


@setups("proxy-direct")
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_whole_conversation_works_in_each_dialect(office, dialect):
    office.api.rewrite_events = dialect
    door = await office.start()
    for stream in (False, True):
        paid = office.paid
        office.play(
            [Say("Paying. "), Call("l__pay", {"amount": 1}), Call("l__count")],
            [Call("l__pay", {"amount": 2}), Call("get_weather", {"city": "Rome"})],
            Say("Done."),
            Say("Welcome."),
        )
        chat = door.chat(model=PLAIN, tools=[WEATHER], stream=stream)
        reply = await chat.say(f"Pay, with streaming {stream}")
        assert (text_of(reply), reply.stop_reason) == ("Paying. ", "tool_use")
        assert [call.input for call in calls_of(reply)] == [{"city": "Rome"}]
        reply = await chat.say(results_for(reply))
        assert (text_of(reply), reply.stop_reason) == ("Done.", "end_turn")
        assert text_of(await chat.say("Thanks")) == "Welcome."
        assert chat.headers["x-bridge-history"] == "restored"
        assert office.calls("pay")[paid:] == [{"amount": 1}, {"amount": 2}]
        outcomes = office.api.contexts[-1].earlier
        assert [outcome.name for outcome in outcomes] == ["l__pay", "l__count", "l__pay", "get_weather"]
        assert [outcome.text for outcome in outcomes[2:]] == [f"receipt-{paid + 2}", "sunny"]


@setups("proxy-direct")
async def test_a_call_whose_arguments_were_cut_off_never_runs_whatever_the_stop_reason(office):
    def cut(events):
        last = [event for event in events if event.get("delta", {}).get("partial_json")][-1:]
        return end_turn_after_calls(no_block_stops([event for event in events if event not in last]))

    office.api.rewrite_events = cut
    office.play(Call("l__pay", {"amount": 1, "to": "a name of some length"}), Say("I see."))
    reply = await (await office.start()).chat(model=PLAIN).say("Pay")
    assert (office.paid, text_of(reply)) == (0, "I see.")
    assert "JSON" in office.api.contexts[-1].results[-1].text


@setups("proxy-direct")
async def test_a_stream_that_just_ends_is_an_error_and_its_calls_do_not_run(office):
    office.api.rewrite_events = lambda events: events[:-2]
    with pytest.raises(anthropic.InternalServerError):
        await (await office.start()).chat(model=PLAIN).say("Pay")
    assert office.paid == 0


@setups("proxy-direct")
async def test_a_gateways_own_error_reaches_the_client(office):
    failure = b'data: {"error": {"message": "Budget exceeded", "code": "429"}}\n\n'
    office.api.rewrite_events = lambda events: [events[0], failure]
    with pytest.raises(anthropic.RateLimitError, match="Budget exceeded"):
        await (await office.start()).chat(model=PLAIN).say("Pay")


@THROUGH_PROXY
@pytest.mark.parametrize("stream", [False, True])
async def test_blank_text_never_goes_back_upstream(office, stream):
    office.play(
        lambda view: [Say("\n\n"), *use("pay", amount=5)(view)],
        [Say("\n"), Say("Paid.")],
        Say(" "),
        Say("\n\n"),
    )
    chat = (await office.start()).chat(stream=stream)
    assert text_of(await chat.say("Pay")).strip() == "Paid."
    for _ in range(2):
        await chat.say("Thanks")
        assert chat.headers["x-bridge-history"] == "restored"
    chat.messages[0]["content"] = "Pay now"
    await chat.say("Thanks")
    assert (office.paid, chat.headers["x-bridge-history"]) == (1, "rebuilt")


@setups("proxy-direct")
async def test_thinking_without_a_signature_does_not_mix_up_conversations(office):
    def unsigned(events):
        for event in events:
            if "signature" in event.get("delta", {}):
                event["delta"]["signature"] = ""
        return events

    office.api.rewrite_events, office.api.check_signatures = unsigned, False
    door = await office.start()
    chats = [door.chat(), door.chat()]
    for number, chat in enumerate(chats):
        office.play(use("report", n=number, chars=0), Say("Read."))
        await chat.say(f"Read {number}")
    for number, chat in enumerate(chats):
        await chat.say("Thanks")
        assert [f"Finding {n}" in office.context for n in (0, 1)] == [number == 0, number == 1]


@pytest.mark.parametrize(("models_api", "engine"), [(True, "container"), (False, "local")])
async def test_the_container_is_used_only_where_the_models_api_confirms_it(rig, tmp_path, models_api, engine):
    tools = [
        {"name": f"tool_{n}", "description": f"Filler {n}. " * 50, "inputSchema": {"type": "object"}}
        for n in range(120)
    ]
    (catalog := tmp_path / "catalog.json").write_text(json.dumps({"tools": tools}))
    rig.api.models_api = models_api
    chat = (
        await rig.start(servers={"c": catalog_server(catalog)}, rules=[{"effect": "allow", "tools": ["*"]}])
    ).chat()
    await chat.say("Hi")
    assert chat.headers["x-bridge-engine"] == engine
