"""The client's results, where the Responses API holds the history and the bridge has no servers."""

import pytest

from bridge.report.summary import summarise
from bridge.testing import Call, Say
from tests.report.test_metering import logs_of
from tests.support.openai_chat import OpenAIChat
from tests.support.proxy import results_for
from tests.turn.test_old_results import LOG, large, previews, read_first
from tests.turn.test_originals import CANNOT_READ, force
from tests.turn.test_short_results import LARGE, SMALL, TOOLS, call_and_answer, tool

pytestmark = pytest.mark.parametrize("wire", ["responses"])
either_way = pytest.mark.parametrize("in_conversation", [False, True], ids=["previous id", "conversation"])


class ChainedChat(OpenAIChat):
    """It sends only what is new."""

    async def send(self):
        reply = await super().send()
        if "conversation" not in self.params:
            self.params["previous_response_id"] = self.reply_id
        self.messages.clear()
        return reply


async def start(rig, *, in_conversation=False, stream=False, tools=TOOLS, **settings):
    client = (await rig.start(servers={}, **settings)).client
    params = {"conversation": (await client.conversations.create()).id} if in_conversation else {}
    return ChainedChat(client, "responses", tools=tools, stream=stream, store=True, **params)


def retrievals(rig):
    return [each for each in rig.api.requests if each.path.startswith("/v1/responses/")]


async def answer_on_another_replica(rig, chat, answer):
    rig.play(Call("list_issues"), Say("Seen."))
    reply = await chat.say("Go on.")
    chat.client = (await rig.start(servers={})).client
    await chat.say(results_for(reply, answer))


@either_way
@pytest.mark.parametrize("stream", [False, True])
async def test_new_results_are_short_and_readable(rig, in_conversation, stream):
    chat = await start(rig, in_conversation=in_conversation, stream=stream)
    await call_and_answer(rig, chat, "sunny " * 100, Say("Sunny."))
    assert chat.headers["x-bridge-engine"] == "none"
    for answer in (SMALL, LARGE, large("Hang")):
        await call_and_answer(rig, chat, answer, Say("Seen."))
    assert "[table of 20" in rig.context and previews(rig) == 2 and len(rig.context) < len(LARGE)
    rig.play(read_first, Say("Read."))
    await chat.say("Read the first.")
    assert rig.context.count("secret49") == 1 and rig.context.count("Go on.") == 4 and not retrievals(rig)


async def test_another_replica_asks_the_api_for_the_call(rig):
    await answer_on_another_replica(rig, await start(rig), LARGE)
    assert previews(rig) == 1 and len(retrievals(rig)) == 1


async def test_the_api_is_not_asked_for_a_result_that_has_no_shorter_form(rig):
    await answer_on_another_replica(rig, chat := await start(rig), "sunny " * 100)
    assert not retrievals(rig) and "x-bridge-engine-reason" not in chat.headers


async def test_the_header_says_why_a_result_whose_call_is_unknown_stays_whole(rig):
    await answer_on_another_replica(rig, chat := await start(rig, in_conversation=True), LARGE)
    assert "secret49" in rig.context and "cannot find the calls" in chat.headers["x-bridge-engine-reason"]
    await call_and_answer(rig, chat, large("Hang"), Say("Seen."))
    assert previews(rig) == 1


async def test_kept_tools_and_the_text_of_files_are_left_alone(rig):
    chat = await start(rig, keep=["list_issues"], tools=[*TOOLS, tool("read")])
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    await call_and_answer(rig, chat, SMALL, Say("Seen."), name="read", arguments={"path": "a.json"})
    assert "secret49" in rig.context and "[table of" not in rig.context


async def test_a_small_cut_does_not_cost_the_cache_of_a_long_history(rig):
    chat = await start(rig)
    await chat.say("A long message. " * 20_000)
    await call_and_answer(rig, chat, LOG, Say("Seen."))
    await chat.say("And now?")
    assert chat.headers["x-bridge-engine"] == "none" and rig.api.cache_breaks == []


@either_way
async def test_a_forced_choice_gets_each_original_once(rig, in_conversation):
    chat = await start(rig, in_conversation=in_conversation)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    assert "secret49" not in rig.context
    for choice in ("none", {"type": "function", "name": "save"}, "none"):
        assert (await force(rig, chat, choice)).count("secret49") == 1


async def test_the_model_is_told_of_an_original_that_does_not_fit(rig):
    await call_and_answer(rig, chat := await start(rig), LARGE, Say("Seen."))
    rig.api.context_window, rig.expects_refusals = 12_000, True
    assert CANNOT_READ in await force(rig, chat, "none")


async def test_cuts_from_before_a_client_began_to_chain_stay_within_reach(rig):
    whole = (await rig.start(servers={})).chat(tools=TOOLS, store=True)
    await call_and_answer(rig, whole, LARGE, Say("Seen."))
    await call_and_answer(rig, whole, "sunny", Say("Sunny."))
    params = {"tools": TOOLS, "store": True, "previous_response_id": whole.reply_id}
    assert "secret49" in await force(rig, ChainedChat(whole.client, "responses", **params), "none")
    rig.play(read_first, Say("Read."))
    await ChainedChat(whole.client, "responses", **params).say("Read it.")
    assert "read_result" in rig.api.contexts[-2].tools and "secret49" in rig.context


async def test_the_report_credits_no_cut_whose_original_the_api_holds(rig):
    proxy = await rig.start(servers={})
    chat = ChainedChat(proxy.client, "responses", tools=TOOLS, store=True)
    await call_and_answer(rig, chat, LARGE, Say("Seen."))
    saved = summarise(await logs_of(proxy, 2), {}).saved_input_tokens
    for _ in range(3):
        await force(rig, chat, "none")
    assert 0 < summarise(await logs_of(proxy, 5), {}).saved_input_tokens < saved
