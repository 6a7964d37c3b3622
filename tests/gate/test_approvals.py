import asyncio
import hmac
import json
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Application

from bridge.errors import RequestError
from bridge.gate import Approvals
from bridge.store import open_store
from tests.gate.rig import HR_TOKEN, open_rig, rule

ASK = rule("ask", "hr__refund")
SECRET = "webhook-secret-1"


def signed(body, secret=SECRET, age=0):
    timestamp = str(int(time.time()) - age)
    signature = hmac.new(secret.encode(), timestamp.encode() + b"." + body, "sha256").hexdigest()
    return {"x-bridge-timestamp": timestamp, "x-bridge-signature": f"v1={signature}"}


def start(rig, arguments):
    return asyncio.create_task(rig.call("hr__refund", arguments, user="ann"))


@asynccontextmanager
async def with_webhook(folder, reply, status=200, timeout=20):
    received = asyncio.Queue()

    async def hook(request):
        received.put_nowait((request.headers, await request.read()))
        return web.json_response(reply, status=status)

    app = web.Application()
    app.router.add_post("/", hook)
    async with Application(app, host="127.0.0.1") as server:
        settings = {"webhook_url": str(server.make_url("/")), "webhook_secret": SECRET, "timeout": timeout}
        async with open_rig(folder, ASK, approvals=settings) as rig:
            yield rig, received


async def test_an_approval_covers_the_arguments_shown_once(tmp_path):
    path = str(tmp_path / "store.db")
    async with open_rig(tmp_path, ASK, store=path) as rig, open_store(path) as store:
        elsewhere = Approvals(rig.gate.config.approvals, store)
        arguments = {"amount": [5], "note": HR_TOKEN}
        call = start(rig, arguments)
        question = await rig.question()
        assert (question.user, question.arguments) == (
            "ann",
            {"amount": [5], "note": "[redacted-by-ptc-bridge]"},
        )
        arguments["amount"].append(5000)
        assert [await elsewhere.answer(question.id, approve) for approve in (True, False)] == [True, False]
        assert (await call).status == "ok"

        again = start(rig, {"amount": [5], "note": HR_TOKEN})
        second = await rig.question()
        assert not await elsewhere.answer(question.id, True)
        await elsewhere.answer(second.id, False)
        assert (await again).status == "refused"
        assert rig.reached() == [["refund", {"amount": [5], "note": HR_TOKEN}]]
        assert [line["approval"] for line in rig.audited()] == ["approved", "refused"]


async def test_a_deny_that_comes_during_the_wait_wins(rig):
    rig.use(ASK)
    call = start(rig, {})
    question = await rig.question()
    rig.use(rule("deny", "*"))
    await rig.gate.approvals.answer(question.id, True)
    assert ((await call).status, rig.reached()) == ("refused", [])


async def test_a_cancelled_call_withdraws_its_question(rig):
    rig.use(ASK)
    call = start(rig, {})
    question = await rig.question()
    call.cancel()
    await asyncio.wait([call])
    assert not await rig.gate.approvals.answer(question.id, True)


async def test_a_front_door_can_ask_its_own_user(rig):
    async def ask(request):
        return request.arguments.pop("amount") < 9

    rig.use(ASK)
    assert [(await rig.call("hr__refund", {"amount": n}, ask=ask)).status for n in (1, 9)] == [
        "ok",
        "refused",
    ]
    assert rig.reached() == [["refund", {"amount": 1}]]


async def test_a_flood_of_questions_is_refused(rig):
    rig.use(ASK)
    calls = [start(rig, {}) for _ in range(101)]
    [first], waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert "100 calls are already waiting" in first.result().result.text
    for call in waiting:
        call.cancel()
    await asyncio.wait(waiting)


async def test_the_webhook_answers_in_its_response(tmp_path):
    async with with_webhook(tmp_path, {"approve": True}) as (rig, received):
        assert (await rig.call("hr__refund", {"amount": 5})).status == "ok"
        headers, body = await received.get()
        assert json.loads(body)["arguments"] == {"amount": 5}
        content = f"{headers['x-bridge-timestamp']}.".encode() + body
        assert (
            headers["x-bridge-signature"] == "v1=" + hmac.new(SECRET.encode(), content, "sha256").hexdigest()
        )


@pytest.mark.parametrize(
    ("reply", "status"), [({"approve": "yes"}, 200), ({"approve": True}, 500), ([], 200)]
)
async def test_any_other_response_approves_nothing(tmp_path, reply, status):
    async with with_webhook(tmp_path, reply, status, timeout=0.7) as (rig, received):
        outcome = await rig.call("hr__refund", {})
        assert "none came in 0.7 s" in outcome.result.text
        assert (received.qsize(), rig.reached(), await rig.gate.approvals.pending()) == (1, [], [])


async def test_a_later_answer_must_be_signed(tmp_path):
    async with with_webhook(tmp_path, {}, 202) as (rig, received):
        call = start(rig, {})
        sent_headers, sent = await received.get()
        body = json.dumps({"id": json.loads(sent)["id"], "approve": True}).encode()
        for arguments, status in [
            (({}, body), 401),
            ((signed(body, "another-secret"), body), 401),
            ((signed(body, age=400), body), 401),
            ((signed(b"{}"), body), 401),
            ((sent_headers, sent), 400),
            ((signed(body), body, "another"), 400),
        ]:
            with pytest.raises(RequestError) as refused:
                await rig.gate.approvals.answer_signed(*arguments)
            assert refused.value.status == status
        assert [await rig.gate.approvals.answer_signed(signed(body), body) for _ in range(2)] == [True, False]
        assert (await call).status == "ok"
