"""Features of the Messages API that change the loop: fallbacks, tool changes, compaction, formats, notes."""

import anthropic
import pydantic
import pytest

from bridge.testing import Call, Refuse, Say
from tests.support.ledger import THROUGH_PROXY, payer, setups, use
from tests.support.proxy import MODEL, WEATHER, Chat, calls_of, results_for, text_of, turns

SPARE = "claude-sonnet-5-5"
FORCIBLE = "claude-sonnet-4-6"
FALLBACKS = {"betas": ["server-side-fallback-2026-07-01"], "fallbacks": [{"model": SPARE}]}
CREDIT = ["fallback-credit-2026-07-01"]
TOOL_CHANGES = ["inline-tools-2026-09-15", "compact-2026-09-04"]
SYSTEM_MESSAGES = ["mid-conversation-system-clear-at-2026-08-21", "mid-conversation-output-config-2026-07-01"]
STREAMS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
MANY_TOOLS = [{**WEATHER, "name": f"other_{n}", "description": f"Filler {n}. " * 50} for n in range(80)]
READ = use("report", n=1, chars=0)
PAY = use("pay", amount=5)


async def beta_chat(office, settings=None, **params):
    return Chat((await office.start(**settings or {})).client.beta, **params)


def then(first, *more):
    """A pass that goes on with more steps."""
    return lambda view: [*first(view), *more]


def user(content):
    return {"role": "user", "content": content}


def tool_change(kind, tool):
    return {"role": "system", "content": [{"type": kind, "tool": tool}]}


def added(definition):
    return tool_change("tool_addition", {"type": "tool_definition", "definition": definition})


def removed(name):
    return tool_change("tool_removal", {"type": "tool_reference", "name": name})


def leave_out_declined_blocks(chat):
    """What the API asks of a client after a fallback."""
    content = chat.messages[-1]["content"]
    end = max((n for n, block in enumerate(content) if block["type"] == "fallback"), default=0)
    content[:end] = [block for block in content[:end] if block["type"] not in ("thinking", "tool_use")]


@STREAMS
async def test_only_the_fallback_models_call_runs(office, stream):
    office.play(READ, then(PAY, Refuse()), PAY, Say("Paid."), Say("Welcome."))
    chat = await beta_chat(office, stream=stream, **FALLBACKS)
    reply = await chat.say("Pay")
    assert (office.paid, text_of(reply), reply.stop_reason) == (1, "Paid.", "end_turn")
    assert "fallback" in [block.type for block in reply.content]
    leave_out_declined_blocks(chat)
    await chat.say("Thanks")
    assert chat.headers["x-bridge-history"] == "restored"
    assert "receipt-1" in office.context


async def test_a_declined_call_is_forgotten_when_the_fallback_model_just_answers(office):
    office.play(then(PAY, Call("get_weather"), Refuse()), Say("I will not."), Say("Welcome."))
    chat = await beta_chat(office, stream=True, tools=[WEATHER], **FALLBACKS)
    reply = await chat.say("Pay")
    assert (reply.stop_reason, reply.model) == ("end_turn", SPARE)
    leave_out_declined_blocks(chat)
    await chat.say("Thanks")
    assert (office.paid, office.api.contexts[-1].earlier) == (0, [])


async def test_the_client_answers_only_the_call_after_the_fallback(office):
    office.play([Call("get_weather", {"city": "A"}), Refuse()], Call("get_weather", {"city": "B"}))
    chat = await beta_chat(office, stream=True, tools=[WEATHER], **FALLBACKS)
    reply = await chat.say("Weather?")
    leave_out_declined_blocks(chat)
    assert text_of(await chat.say(results_for(reply)[-1:])) == "sunny"
    assert [result.input for result in office.api.contexts[-1].results] == [{"city": "B"}]


@pytest.mark.parametrize("in_call", [False, True])
@THROUGH_PROXY
async def test_a_client_that_does_not_stream_gets_only_the_fallback_models_output(office, in_call):
    office.play(lambda view: [Say("Declined words."), *PAY(view), Refuse(in_call=in_call)], Say("An answer."))
    reply = await (await beta_chat(office, **FALLBACKS)).say("Pay")
    assert (text_of(reply), reply.stop_reason, office.paid) == ("An answer.", "end_turn", 0)


@pytest.mark.parametrize("refused_pass", [0, 1])
async def test_a_strict_credit_token_goes_only_with_the_round_that_it_belongs_to(office, refused_pass):
    passes = [PAY, READ, Say("Done.")]
    passes.insert(refused_pass, Refuse())
    # In the container the script's result came with the refusal, so the retry is not the same request.
    office.expects_refusals = office.engine == "container"
    office.play(*passes)
    client = (await office.start()).client.beta
    token = (await Chat(client, betas=CREDIT).say("Pay")).stop_details.fallback_credit_token
    reply = await Chat(client, betas=CREDIT, model=SPARE, fallback_credit_token=token).say("Pay")
    assert (text_of(reply), office.paid) == ("Done.", 1)
    credits = [
        turn.usage["fallback_credit"] for turn in turns(office.api) if "fallback_credit" in (turn.usage or {})
    ]
    assert len(credits) <= 1
    assert refused_pass or credits == [{"status": {"type": "redeemed"}}]


async def test_a_tool_that_the_sdks_runner_adds_is_the_clients(office):
    @anthropic.beta_async_tool
    async def early() -> str:
        """Was there from the start."""
        return "early result"

    @anthropic.beta_async_tool
    async def late() -> str:
        """Came later."""
        return "late result"

    office.play(Call("early"), READ, Call("late"))
    runner = (await office.start()).client.beta.messages.tool_runner(
        model=MODEL, max_tokens=999, messages=[user("Go")], tools=[early], betas=TOOL_CHANGES
    )
    replies = []
    async for reply in runner:
        replies.append(reply)
        if len(replies) == 1:
            runner.add_tools(late)
    assert text_of(replies[-1]) == "late result"


async def test_an_added_tool_with_the_name_of_a_served_one_is_the_clients(office):
    office.play(Say("Hi."), Call("l__pay", {"amount": 5}))
    chat = await beta_chat(office, betas=TOOL_CHANGES)
    await chat.say("Hi")
    chat.messages += [user("Pay"), added({**WEATHER, "name": "l__pay"})]
    assert ([call.name for call in calls_of(await chat.send())], office.paid) == (["l__pay"], 0)


@setups("proxy-container", "proxy-local", "sdk-container")
async def test_an_adopted_tool_can_be_removed(office):
    office.play(Say("Hi."), Call("search_tools", {"query": "other_1"}), Call("other_1"), Say("It is gone."))
    chat = await beta_chat(office, {"search": "bridge"}, tools=MANY_TOOLS, betas=TOOL_CHANGES)
    await chat.say("Hi")
    chat.messages += [user("Use it"), removed("other_1")]
    reply = await chat.send()
    assert (text_of(reply), calls_of(reply), chat.headers["x-bridge-engine"]) == (
        "It is gone.",
        [],
        office.engine,
    )
    assert "other_1" not in office.api.contexts[-1].tools


async def compact(chat):
    aside = Chat(chat.client, stream=chat.stream, compaction={"type": "summarize"}, **chat.params)
    aside.messages = list(chat.messages)
    return await aside.send()


@STREAMS
async def test_a_summary_covers_the_hidden_rounds_and_carries_tool_changes(office, stream):
    office.play(READ, Say("Read."), Say("A summary."), READ, Call("get_weather"))
    chat = await beta_chat(office, stream=stream, betas=TOOL_CHANGES)
    chat.messages += [user("Read"), added(WEATHER)]
    await chat.send()
    summary = await compact(chat)
    assert (summary.stop_reason, [block.type for block in summary.content]) == ("compaction", ["compaction"])
    assert "Finding 1" in office.context
    chat.messages = [{"role": "assistant", "content": [summary.content[0].to_dict()]}]
    reply = await chat.say("Read again, and check the weather")
    assert [call.name for call in calls_of(reply)] == ["get_weather"]
    assert text_of(await chat.say(results_for(reply))) == "sunny"


async def test_a_summariser_that_calls_a_tool_is_not_asked_again_and_again(office):
    office.play(READ, Say("Read."))
    chat = await beta_chat(office, betas=TOOL_CHANGES)
    await chat.say("Read")
    rounds, office.api.model = len(turns(office.api)), PAY
    summary = await compact(chat)
    assert (summary.stop_reason, summary.content, office.paid) == ("tool_use", [], 0)
    assert len(turns(office.api)) - rounds <= 2


async def test_a_forced_call_is_forced_once_where_the_client_has_no_tool_to_end_on(office):
    office.api.model = lambda view: READ(view) if view.tool_choice["type"] == "any" else [Say("Read.")]
    reply = await (await office.start()).chat(model=FORCIBLE, tool_choice={"type": "any"}).say("Read")
    assert (text_of(reply), len(office.calls("report"))) == ("Read.", 1)


async def test_a_forced_call_stays_forced_until_the_client_gets_one(office):
    office.play(
        READ, lambda view: Call("get_weather") if view.tool_choice["type"] == "any" else Say("Unforced.")
    )
    chat = (await office.start()).chat(model=FORCIBLE, tool_choice={"type": "any"}, tools=[WEATHER])
    assert [call.name for call in calls_of(await chat.say("Read"))] == ["get_weather"]


class Order(pydantic.BaseModel):
    status: str


@STREAMS
async def test_structured_output_is_the_final_answer(office, stream):
    office.play(lambda view: [Say('{"status": "checking"}'), *READ(view)], Say('{"status": "shipped"}'))
    messages = (await office.start()).client.messages
    params = {"model": MODEL, "max_tokens": 999, "messages": [user("Where is it?")], "output_format": Order}
    if stream:
        async with messages.stream(**params) as events:
            reply = await events.get_final_message()
    else:
        reply = await messages.parse(**params)
    assert (reply.parsed_output, text_of(reply)) == (Order(status="shipped"), '{"status": "shipped"}')
    assert all(view.output_schema for view in office.api.contexts)


@pytest.mark.parametrize("search", ["off", "bridge"])
async def test_a_message_for_one_turn_is_read_in_each_of_its_passes_and_no_later(office, search):
    office.api.model = payer() if search == "off" else lambda view: [Say("Fine.")]
    tools = {} if search == "off" else {"tools": MANY_TOOLS}
    chat = await beta_chat(office, {"search": search}, betas=SYSTEM_MESSAGES, **tools)
    note = {"role": "system", "content": "Answer in French.", "clear_at": "next_user_message"}
    chat.messages += [user("Pay an amount with l__pay"), note]
    await chat.send()
    # In the container the bridge hangs up on the pass that follows a script, and asks again.
    heard = [view for view in office.api.contexts if office.engine != "container" or not view.results]
    assert all("Answer in French." in view.text for view in [*heard, office.api.contexts[-1]])
    await chat.say("Thanks")
    assert chat.headers["x-bridge-history"] == "restored"
    assert "Answer in French." not in office.context


def effort(level, **content):
    return {"role": "system", "output_config": {"effort": level}, **content}


@pytest.mark.parametrize("content", [{"content": []}, {}], ids=["empty", "absent"])
async def test_an_effort_message_after_tool_results_is_kept(office, content):
    office.play(then(READ, Call("get_weather")), READ, Say("Done."))
    chat = await beta_chat(office, tools=[WEATHER], betas=SYSTEM_MESSAGES)
    reply = await chat.say("Go")
    chat.messages += [user(results_for(reply)), effort("low", **content)]
    await chat.send()
    await chat.say("Thanks")
    assert [view.effort for view in office.api.contexts[-2:]] == ["low", "low"]
    assert chat.headers["x-bridge-history"] == "restored"


async def test_a_rebuild_invents_no_reply_after_an_effort_message(office):
    office.play(READ, Say("Read."), Say("Welcome."))
    chat = await beta_chat(office, betas=SYSTEM_MESSAGES)
    await chat.say("Read")
    chat.messages[0] = user("Read it")
    chat.messages.append(effort("low", content=[]))
    await chat.say("Thanks")
    view = office.api.contexts[-1]
    said = [
        block for message in view.messages if message["role"] == "assistant" for block in message["content"]
    ]
    assert [block["text"] for block in said if block["type"] == "text"] == ["Read."]
    assert (view.effort, chat.headers["x-bridge-history"]) == ("low", "rebuilt")


@setups("proxy-local", "sdk-local")
async def test_a_message_without_content_passes_untouched_where_there_is_nothing_to_add(office):
    office.play()
    chat = await beta_chat(office, {"servers": {}, "rules": []}, betas=SYSTEM_MESSAGES)
    chat.messages.append(effort("low"))
    await chat.say("Hi")
    assert (office.api.contexts[0].effort, chat.headers["x-bridge-history"]) == ("low", "untouched")
