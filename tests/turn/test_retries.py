"""When a request is a retry and when it is a new job, judged by the payments that the server got."""

import asyncio
import json
import socket
from urllib.parse import urlsplit

import anthropic
import anyio
import pytest

from bridge.testing import Fail, Refuse, Say, Stall, Stop
from tests.support.ledger import THROUGH_PROXY, WITH_SCRIPTS, payer, running, setups, use
from tests.support.mcp_kit import eventually
from tests.support.proxy import KEY, MODEL, Chat, code, text_of, turns
from tests.support.redis import redis_server  # noqa: F401

MARK = "x-stainless-retry-count"
# As an official SDK retries, and as clients without the header send every request.
MARKED = {"extra_headers": {MARK: "1"}}
UNMARKED = {"extra_headers": {MARK: anthropic.omit}}
RESENDS = pytest.mark.parametrize("resend", [MARKED, UNMARKED], ids=["marked", "unmarked"])
NAMED = {"metadata": {"user_id": "ann"}}
STREAMS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
ONE_SETUP = setups("proxy-local")
SPARE = "claude-sonnet-5-5"
MINUTE, HOUR = 60, 3600
# A retry that waited for a silent connection to end would wait for ever.
PATIENCE = 20


def keyed(key, **headers):
    return {"extra_headers": {"Idempotency-Key": key, **headers}}


def earlier(*texts):
    """A history of plain messages, the user's first."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


# With an Idempotency-Key.


@STREAMS
async def test_a_key_that_was_answered_gets_the_same_reply_from_any_replica(office, stream):
    first = await (await office.start()).chat(stream=stream, **keyed("a")).say("Pay")
    rounds = len(turns(office.api))
    again = await (await office.start()).chat(stream=stream, **keyed("a")).say("Pay")
    assert (again.content, again.stop_reason) == (first.content, "end_turn")
    assert (office.paid, len(turns(office.api))) == (1, rounds)


async def test_a_conversation_goes_on_from_a_reply_that_was_given_again(office):
    office.play(use("report", n=1, chars=0), Say("Read."), Say("Welcome."))
    door = await office.start()
    await door.chat(**keyed("a")).say("Read")
    chat = door.chat(**keyed("a"))
    assert text_of(await chat.say("Read")) == "Read."
    chat.params |= keyed("b")
    assert text_of(await chat.say("Thanks")) == "Welcome."
    assert chat.headers["x-bridge-history"] == "restored"
    assert "Finding 1" in office.context


async def test_a_key_whose_turn_still_runs_joins_it(office):
    office.api.model = payer(seconds=0.7)
    door, other = await office.start(), await office.start()
    async with running(door.chat(**keyed("a")).say("Pay")) as first:
        await eventually(lambda: office.paid)
        replies = await asyncio.gather(first, *(each.chat(**keyed("a")).say("Pay") for each in (door, other)))
    assert ([text_of(reply).strip() for reply in replies], office.paid) == (["receipt-1"] * 3, 1)


async def test_a_key_whose_turn_failed_resumes_it_even_hours_later(office):
    door = await office.start()
    await office.fail_after_paying(door.chat(**keyed("a")))
    office.let_pass(23 * HOUR)
    assert "receipt-1" in text_of(await door.chat(**keyed("a")).say("Pay"))
    assert office.paid == 1


@THROUGH_PROXY
async def test_a_key_whose_turn_has_stalled_gets_its_reply(office, monkeypatch):
    monkeypatch.setattr("bridge.history.journal.STALL_SECONDS", 0.3)
    office.expects_refusals, left = True, office.once_paid(Stall(1))
    door = await office.start()
    async with running(door.chat(**keyed("a")).say("Pay")):
        await eventually(lambda: not left)
        with anyio.fail_after(PATIENCE):
            await door.chat(**keyed("a")).say("Pay")
    assert office.paid == 1
    assert "receipt-1" in office.context


@setups("proxy-local", "sdk-local")
async def test_a_key_with_another_body_is_refused(office):
    door = await office.start()
    await door.chat(**keyed("a")).say("Pay")
    with pytest.raises(anthropic.BadRequestError, match=r"(?i)idempotency"):
        await door.chat(**keyed("a")).say("Pay more")
    assert office.paid == 1


async def test_a_new_key_is_a_new_job_whatever_came_before(office):
    door = await office.start()
    await office.fail_after_paying(door.chat(**keyed("a")))
    assert "receipt-2" in text_of(await door.chat(**keyed("b")).say("Pay"))
    assert "receipt-3" in text_of(await door.chat(**keyed("c", **{MARK: "1"})).say("Pay"))


@ONE_SETUP
async def test_a_key_is_one_users_and_lasts_a_day(office):
    door = await office.start()
    for user, wait, receipt in (("ann", 0, 1), ("bob", 0, 2), ("ann", 23 * HOUR, 1), ("ann", 25 * HOUR, 3)):
        office.let_pass(wait)
        reply = await door.chat(**keyed("a", **{"x-bridge-user": user})).say("Pay")
        assert text_of(reply).strip() == f"receipt-{receipt}"


# The earlier turn wrote, and then failed, was refused or was cut off.


@pytest.mark.parametrize("resend", [{}, MARKED, UNMARKED], ids=["first-try", "marked", "unmarked"])
@THROUGH_PROXY
async def test_any_repeat_of_a_failed_turn_goes_on_from_it(office, resend):
    await office.fail_after_paying((await office.start()).chat())
    chat = (await office.start()).chat(**resend)
    assert "receipt-1" in text_of(await chat.say("Pay"))
    assert (office.paid, chat.headers["x-bridge-history"]) == (1, "resumed")


@STREAMS
async def test_a_repeat_with_trimmed_history_pays_once(office, stream):
    chat = (await office.start()).chat(stream=stream)
    chat.messages = earlier("Hello", "Hi.", "Is the invoice right?", "It is.")
    await office.fail_after_paying(chat)
    del chat.messages[:2]
    await chat.send()
    assert office.paid == 1
    assert "It succeeded" in office.context


async def test_a_repeat_for_another_model_with_another_system_prompt_pays_once(office):
    chat = (await office.start()).chat(system="It is 10:00.", **NAMED)
    chat.messages = earlier("Is the invoice right?", "It is.")
    await office.fail_after_paying(chat)
    chat.params |= {"model": SPARE, "system": "It is 10:01."}
    await chat.send()
    assert office.paid == 1
    assert "receipt-1" in office.context


@ONE_SETUP
async def test_the_same_words_in_another_place_are_another_job(office):
    door = await office.start()
    await office.fail_after_paying(door.chat(system="For Acme."))
    assert "receipt-2" in text_of(await door.chat(system="For Initech.").say("Pay"))
    for_bob = door.chat(system="For Acme.", extra_headers={"x-bridge-user": "bob"})
    assert "receipt-3" in text_of(await for_bob.say("Pay"))
    one, other = door.chat(), door.chat()
    one.messages, other.messages = earlier("Who is due?", "Acme."), earlier("Who is due?", "Initech.")
    await office.fail_after_paying(one)
    assert "receipt-5" in text_of(await other.say("Pay"))


GO_ON = [{"role": "assistant", "content": "On it."}, {"role": "user", "content": "Go on"}]


@ONE_SETUP
@pytest.mark.parametrize("failed_before_go_on", [True, False])
async def test_conversations_that_end_in_the_same_words_each_keep_their_own_writes(
    office, failed_before_go_on
):
    door = await office.start()
    acme, initech = door.chat(), door.chat()
    acme.messages = earlier("Pay Acme", "On it.")
    await office.fail_after_paying(acme, "Go on")
    office.play(use("pay", amount=6))
    if failed_before_go_on:
        # By its last words alone, its next request would repeat Acme's.
        await office.fail_after_paying(initech, "Pay Initech")
        initech.messages += GO_ON
        office.play(use("pay", amount=6))
    else:
        initech.messages = [*earlier("Pay Initech"), *GO_ON]
    await initech.send()
    office.api.model = payer()
    await acme.send()
    assert [call["amount"] for call in office.calls("pay")] == [5, 6]


@ONE_SETUP
@pytest.mark.parametrize(("wait", "paid"), [(HOUR - 2 * MINUTE, 1), (HOUR + MINUTE, 2)])
async def test_a_failed_turn_is_gone_on_from_for_an_hour(office, wait, paid):
    chat = (await office.start()).chat()
    await office.fail_after_paying(chat)
    office.let_pass(wait)
    await chat.send()
    assert office.paid == paid


async def test_a_turn_that_was_cut_off_in_a_write_does_not_make_it_again(office):
    office.expects_refusals, office.api.model = True, payer(seconds=30)
    door = await office.start()
    async with running(door.chat(stream=True).say("Pay")):
        await eventually(lambda: office.paid)
    with anyio.fail_after(PATIENCE):
        await door.chat(stream=True, **MARKED).say("Pay")
    assert office.paid == 1
    assert "may have run" in office.context


@pytest.mark.parametrize(
    ("stream", "partial"),
    [(False, []), (True, []), (True, [Say("I paid, and")])],
    ids=["whole", "streamed", "prefill"],
)
async def test_the_sdks_fallback_after_a_refusal_pays_once(office, stream, partial):
    def model(view):
        return [*partial, Refuse()] if view.results and view.model == MODEL else payer()(view)

    office.expects_refusals, office.api.model = True, model
    client = (await office.start()).client
    fallback = anthropic.BetaRefusalFallbackMiddleware([{"model": SPARE}])
    chat = Chat(client.copy(middleware=[fallback, *client.middleware]).beta, stream=stream)
    with anthropic.BetaFallbackState():
        reply = await chat.say("Pay")
    assert (office.paid, reply.stop_reason, office.api.contexts[-1].model) == (1, "end_turn", SPARE)
    assert "receipt-1" in office.context


# A first try, after a turn that was delivered or still runs.


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_second_job_that_meets_an_error_before_or_after_its_write_still_pays_once(office, moment):
    office.expects_refusals = True
    client = (await office.start()).client.with_options(max_retries=5)
    await Chat(client).say("Pay")
    # More than the bridge retries by itself, so that the SDK does too.
    faults = office.once_paid(Fail(529, {"retry-after-ms": "1", "retry-after": "0"}), times=4)
    if moment == "before":
        office.api.fault = lambda body: faults.pop() if faults else None
    assert "receipt-2" in text_of(await Chat(client).say("Pay"))
    assert (office.paid, faults) == (2, [])


async def test_a_first_try_does_not_wait_for_the_same_job_that_still_runs(office):
    left = office.once_paid(Stall(1))
    door = await office.start()
    async with running(door.chat().say("Pay")) as first:
        await eventually(lambda: not left)
        with anyio.fail_after(PATIENCE):
            assert "receipt-2" in text_of(await door.chat().say("Pay"))
        assert not first.done()


# The same body, while the turn still runs.


@RESENDS
@THROUGH_PROXY
async def test_a_resend_takes_over_from_a_stalled_upstream_on_another_replica(office, resend):
    office.expects_refusals, left = True, office.once_paid(Stall(1))
    door, other = await office.start(), await office.start()
    async with running(door.chat(stream=True).say("Pay")):
        await eventually(lambda: not left)
        with anyio.fail_after(PATIENCE):
            await other.chat(stream=True, **resend).say("Pay")
    assert office.paid == 1
    assert "receipt-1" in office.context


@setups("proxy-container")
async def test_a_resend_takes_over_through_redis(office, redis_server):  # noqa: F811
    office.expects_refusals, left = True, office.once_paid(Stall(1))
    door, other = [await office.start(store=redis_server.url) for _ in range(2)]
    async with running(door.chat(**UNMARKED).say("Pay")):
        await eventually(lambda: not left)
        with anyio.fail_after(PATIENCE):
            await other.chat(**UNMARKED).say("Pay")
    assert office.paid == 1


@THROUGH_PROXY
async def test_an_unmarked_resend_in_the_middle_of_a_write_pays_once(office):
    office.expects_refusals, office.api.model = True, payer(seconds=0.7)
    door = await office.start()
    async with running(door.chat(**UNMARKED).say("Pay")):
        await eventually(lambda: office.paid)
        await door.chat(**UNMARKED).say("Pay")
    assert office.paid == 1
    assert "receipt-1" in office.context or "may have run" in office.context


@THROUGH_PROXY
async def test_unmarked_copies_that_arrive_together_pay_once(office):
    office.expects_refusals, office.api.model = True, payer(seconds=0.2)
    doors = [await office.start(), await office.start()] * 2
    replies = await asyncio.gather(
        *(door.chat(**UNMARKED).say("Pay") for door in doors), return_exceptions=True
    )
    assert office.paid == 1
    assert any(isinstance(reply, anthropic.types.Message) for reply in replies)


@WITH_SCRIPTS
async def test_a_turn_that_was_taken_over_writes_no_more(office):
    script = code(
        "await l__pay({'amount': 1})\nawait l__wait({'seconds': 1})\nprint(await l__pay({'amount': 2}))"
    )
    office.expects_refusals = True
    office.api.model = lambda view: [Say("Done.")] if "receipt-2" in view.text else script(view)
    door, other = await office.start(), await office.start()
    async with running(door.chat().say("Pay")) as first:
        await eventually(lambda: office.calls("wait"))
        await other.chat(**MARKED).say("Pay")
        await asyncio.wait([first], timeout=2)
    assert office.calls("pay").count({"amount": 2}) == 1


@ONE_SETUP
async def test_a_reply_that_nobody_reads_holds_nothing(office):
    office.api.context_window = 10**7
    office.play(use("pay", amount=5), Say("More than the sockets can buffer. " * 400_000))
    door = await office.start()
    body = json.dumps({"model": MODEL, "max_tokens": 2000, "messages": earlier("Pay"), "stream": True})
    address = urlsplit(door.url)
    head = f"POST /v1/messages HTTP/1.1\r\nhost: {address.netloc}\r\nauthorization: Bearer {KEY}\r\n"
    head += f"anthropic-version: 2026-10-21\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    with socket.socket() as silent:
        silent.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        silent.connect((address.hostname, address.port))
        silent.sendall(f"{head}\r\n\r\n{body}".encode())
        await eventually(lambda: len(office.api.contexts) == 2)
        await anyio.sleep(0.5)
        office.api.model = payer()
        with anyio.fail_after(PATIENCE):
            reply = await door.chat(stream=True, **UNMARKED).say("Pay")
    assert (office.paid, reply.stop_reason) == (1, "end_turn")


# The same body, after a turn with writes was delivered. The reply may have been lost on the way.


@RESENDS
@THROUGH_PROXY
async def test_in_doubt_the_model_is_told_and_the_same_write_is_not_sent(office, resend):
    await (await office.start()).chat().say("Pay")
    passes = len(office.api.contexts)
    office.play(use("pay", amount=5))
    await (await office.start()).chat(**resend).say("Pay")
    assert office.paid == 1
    assert "receipt-1" in office.api.contexts[passes].text
    assert "not sent" in office.api.contexts[-1].results[-1].text


async def test_in_doubt_another_write_is_sent_and_the_same_one_when_the_model_insists(office):
    door = await office.start()
    await door.chat().say("Pay")
    office.play(use("pay", amount=6), use("pay", amount=5), use("pay", amount=5))
    await door.chat(**MARKED).say("Pay")
    assert [call["amount"] for call in office.calls("pay")] == [5, 6, 5]
    assert ["not sent" in result.text for result in office.api.contexts[-1].results[-3:]] == [
        False,
        True,
        False,
    ]


@WITH_SCRIPTS
async def test_in_doubt_a_scripts_own_retry_loop_is_not_the_model_insisting(office):
    door = await office.start()
    await door.chat().say("Pay")
    loop = "for _ in range(3):\n    try: await l__pay({'amount': 5})\n    except Exception: pass"
    office.play(code(loop))
    await door.chat(**MARKED).say("Pay")
    assert office.paid == 1
    assert "not sent" in office.context


@ONE_SETUP
@pytest.mark.parametrize(
    ("resend", "wait", "paid"),
    [
        (UNMARKED, 1.5 * MINUTE, 1),
        (UNMARKED, 2.5 * MINUTE, 2),
        (MARKED, 58 * MINUTE, 1),
        (MARKED, 61 * MINUTE, 2),
    ],
)
async def test_doubt_lasts_two_minutes_or_for_a_marked_retry_an_hour(office, resend, wait, paid):
    door = await office.start()
    await door.chat().say("Pay")
    office.let_pass(wait)
    await door.chat(**resend).say("Pay")
    assert office.paid == paid


@ONE_SETUP
async def test_a_resend_of_a_turn_that_only_read_runs_anew(office):
    office.play(*[use("report", n=1, chars=0), Say("Read.")] * 2)
    door = await office.start()
    for _ in range(2):
        chat = door.chat(**UNMARKED)
        await chat.say("Read")
    assert (len(office.calls("report")), chat.headers["x-bridge-history"]) == (2, "new")


# The client goes on without the reply of a turn that wrote.


def texts(*parts):
    return [{"type": "text", "text": part} for part in parts]


@THROUGH_PROXY
async def test_a_message_that_is_joined_to_the_failed_one_pays_once(office):
    door = await office.start()
    for paid, (asked, seam) in enumerate([("Pay Ann", ""), ("Pay Bob", "\n")], 1):
        office.api.model = payer()
        await office.fail_after_paying(door.chat(**NAMED), asked)
        office.play(use("pay", amount=5))
        await door.chat(**NAMED).say(texts(asked + seam, "[Interrupted]", "Try again"))
        assert office.paid == paid
        assert f"receipt-{paid}" in office.context
        assert "done before that message came" in office.context


@ONE_SETUP
async def test_messages_that_only_begin_alike_are_two_jobs(office):
    door = await office.start()
    await office.fail_after_paying(door.chat(), texts("The rules", "Pay Ann"))
    office.play(use("pay", amount=6))
    await door.chat().say(texts("The rules", "Pay Bob"))
    assert office.paid == 2
    assert "receipt-1" not in office.context


@ONE_SETUP
@pytest.mark.parametrize("history", [[], earlier("Who is due?", "Acme.")], ids=["opening", "later"])
@pytest.mark.parametrize(
    ("clock", "words"), [("09:15", "Pay, please"), ("09:16", "Pay, now"), ("10:02", "Pay")]
)
async def test_a_failed_message_in_other_words_or_under_another_clock_pays_again_only_if_the_model_insists(
    office, history, clock, words
):
    door = await office.start()
    failed, again = door.chat(system="It is 09:15."), door.chat(system=f"It is {clock}.")
    failed.messages, again.messages = list(history), list(history)
    await office.fail_after_paying(failed)
    office.play(use("pay", amount=5), use("pay", amount=5))
    await again.say(words)
    withheld, sent = office.api.contexts[-1].results[-2:]
    assert "not sent" in withheld.text and "receipt-2" in sent.text
    assert office.paid == 2


@ONE_SETUP
async def test_the_same_write_for_other_words_is_sent_if_the_first_was_reported(office):
    door = await office.start()
    await office.fail_after_paying(door.chat())
    await door.chat().say("Pay")
    assert "receipt-2" in text_of(await door.chat().say("Pay once more"))
    assert "receipt-3" in text_of(await door.chat().say("And again"))


@ONE_SETUP
async def test_a_further_message_in_place_of_a_delivered_reply_pays_once(office):
    door = await office.start()
    chat = door.chat()
    await chat.say("Pay")
    chat.messages.pop()  # As a client must, if the reply is empty.
    office.play(use("pay", amount=5))
    await chat.say("Hello?")
    assert office.paid == 1
    assert "receipt-1" in office.context


@setups("proxy-local", "sdk-container")
async def test_a_resend_with_a_higher_max_tokens_after_a_cut_reply_pays_once(office):
    door = await office.start()
    for paid in (1, 2):
        office.play(use("pay", amount=5), [Say("It went"), Stop("max_tokens")])
        assert (await door.chat(max_tokens=200).say("Pay")).stop_reason == "max_tokens"
        assert office.paid == paid
    office.play(use("pay", amount=5))
    await door.chat(max_tokens=4000).say("Pay")
    assert office.paid == 2
    assert "receipt-2" in office.context
    office.api.model = payer()
    await door.chat(max_tokens=4000).say("Pay")
    assert office.paid == 3
