"""People who share a key and name no user. One's request may repeat another's by its last words alone."""

import pytest

from bridge import prompts
from bridge.testing import Call, Say
from tests.support.ledger import THROUGH_PROXY, setups, use
from tests.support.proxy import results_for

ONE_SETUP = setups("proxy-local")
ASKED = [{"role": "user", "content": "Pay the 5 dollars"}, {"role": "assistant", "content": "Are you sure?"}]
CARD = [{"role": "user", "content": "My card is 4242"}, {"role": "assistant", "content": "Noted."}]


def calendar(owner):
    return {
        "name": "calendar",
        "description": f"The calendar of {owner}.",
        "input_schema": {"type": "object"},
    }


def chat_after(door, history, **params):
    chat = door.chat(**params)
    chat.messages = list(history)
    return chat


async def ann_fails(office, chat):
    office.play(use("pay", amount=5, memo="card 4242"))
    await office.fail_after_paying(chat, "Yes")


def assert_only_told_of_it(office):
    assert prompts.MAY_BE_ANOTHERS in office.context and 'l__pay({"amount":5}) at ' in office.context
    assert "4242" not in office.context and "receipt-1" not in office.context


@THROUGH_PROXY
@pytest.mark.parametrize(
    ("anns_history", "anns", "bobs"),
    [
        (CARD, {}, {}),
        ([], {"system": "You serve customer 4242."}, {"system": "You serve customer 7."}),
        ([], {"tools": [calendar(4242)]}, {"tools": [calendar(7)]}),
    ],
    ids=["history", "system", "tools"],
)
async def test_another_conversation_is_told_only_what_it_holds_and_neither_write_is_lost_or_repeated(
    office, anns_history, anns, bobs
):
    door = await office.start()
    ann = chat_after(door, anns_history + ASKED, **anns)
    await ann_fails(office, ann)
    office.play(use("pay", amount=5, memo="Bob"))
    await chat_after(door, ASKED, **bobs).say("Yes")
    assert_only_told_of_it(office)
    office.play(use("pay", amount=5, memo="card 4242"))
    await ann.send()
    assert "receipt-1" in office.context
    assert [call["memo"] for call in office.calls("pay")] == ["card 4242", "Bob"]


@ONE_SETUP
async def test_nor_do_its_own_retries_and_later_messages_show_more(office):
    door = await office.start()
    await ann_fails(office, chat_after(door, CARD + ASKED))
    bob = chat_after(door, ASKED)
    office.play(use("pay", amount=6))
    await office.fail_after_paying(bob, "Yes")
    office.play(use("pay", amount=7))
    await office.fail_after_paying(bob, "Go on")
    office.play(Say("Paid."), Say("Welcome."))
    await bob.send()
    assert_only_told_of_it(office)
    assert "receipt-2" in office.context and "receipt-3" in office.context
    await bob.say("Thanks")
    assert_only_told_of_it(office)


@ONE_SETUP
async def test_an_identical_write_waits_until_the_model_insists_and_gets_its_own_result(office):
    door = await office.start()
    await office.fail_after_paying(chat_after(door, CARD + ASKED), "Yes")
    office.play(use("pay", amount=5), use("pay", amount=5))
    await chat_after(door, ASKED).say("Yes")
    withheld, sent = office.api.contexts[-1].results[-2:]
    assert "not sent" in withheld.text and "It succeeded" in withheld.text and "receipt-2" in sent.text
    assert_only_told_of_it(office)


@ONE_SETUP
async def test_the_same_words_with_another_connector_token_are_not_resumed(office):
    def with_token(token):
        server = {
            "type": "url",
            "name": "mail",
            "url": "https://mail.example/mcp",
            "authorization_token": token,
        }
        return chat_after(door, ASKED, extra_body={"mcp_servers": [server]})

    door = await office.start()
    await ann_fails(office, with_token("anns-token"))
    office.play(Say("Which card?"))
    await with_token("bobs-token").say("Yes")
    assert_only_told_of_it(office)


@ONE_SETUP
@pytest.mark.parametrize(
    "named", [{"extra_headers": {"x-bridge-user": "ann"}}, {"metadata": {"user_id": "ann"}}], ids=str
)
async def test_a_named_user_is_shown_all_after_a_trim(office, named):
    door = await office.start()
    await ann_fails(office, chat_after(door, CARD + ASKED, **named))
    office.play(Say("Paid."))
    await chat_after(door, ASKED, **named).say("Yes")
    assert "card 4242" in office.context and "receipt-1" in office.context


@ONE_SETUP
@pytest.mark.parametrize("source", ["made up", "copied from a run with this key"])
async def test_a_tool_call_in_a_shared_example_does_not_make_two_people_one(office, source):
    door, tools = await office.start(), [calendar("the team")]
    example = chat_after(door, [], tools=tools)
    office.play(Call("calendar", {}))
    [result] = results_for(await example.say("What is due?"))
    if source == "made up":
        result["tool_use_id"] = example.messages[-1]["content"][-1]["id"] = "toolu_01A09q90qw90lq917835lq9"
    asked = [result, {"type": "text", "text": "Pay the 5 dollars"}]
    ann = chat_after(door, example.messages, tools=tools, system="You serve customer 4242.")
    office.play(use("pay", amount=5, memo="card 4242"))
    await office.fail_after_paying(ann, asked)
    office.play(Say("Which card?"))
    await chat_after(door, example.messages, tools=tools, system="You serve customer 7.").say(asked)
    assert_only_told_of_it(office)
    office.play(use("pay", amount=5, memo="card 4242"))
    await ann.send()
    assert "receipt-1" in office.context and len(office.calls("pay")) == 1


@ONE_SETUP
async def test_a_tool_loop_that_is_retried_with_another_history_repeats_no_write(office):
    chat = chat_after(await office.start(), CARD, tools=[calendar("Ann")], system="It is 10:00.")
    office.play(Call("calendar", {}), use("pay", amount=5))
    reply = await chat.say("Pay the 5 dollars if they are due")
    await office.fail_after_paying(chat, results_for(reply))
    chat.params["system"] = "It is 10:01."
    del chat.messages[:2]
    office.play(use("pay", amount=5))
    await chat.send()
    assert_only_told_of_it(office)
    assert "It succeeded" in office.api.contexts[-1].results[-1].text and len(office.calls("pay")) == 1
