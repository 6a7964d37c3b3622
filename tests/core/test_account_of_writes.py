"""Generated jobs with faults, kills and retries, through whole turns but with no socket.

Every write that a job asks for runs once, or the model is told that it did not run or may have.
"""

import asyncio
import json
import os
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge import prompts
from bridge.config import Config
from bridge.errors import RequestError, StoreError
from bridge.formats.base import UpstreamError
from bridge.gate import identify
from bridge.history.attempts import GONE
from bridge.history.journal import RETRY_UNKNOWN
from bridge.runtime import open_bridge
from bridge.store import open_configured_store
from bridge.testing import Call, Say
from bridge.testing.openai import OpenAIStandIn
from bridge.testing.service import Service
from bridge.turn import handler_for
from bridge.upstream.api import Request, Response, UnreachableError
from tests.support.openai_chat import PATHS, WIRES, assistant_message, request_body
from tests.support.proxy import KEY, MODEL, code

EXAMPLES = int(os.environ.get("ACCOUNT_EXAMPLES", "100"))
TOLD = ("may have run", "not sent", "did not run", "not made")
SCRIPT = """
for n in {writes}:
    try:
        await app__pay({{"n": n}})
    except Exception:
        pass
print("All", "paid")
"""


@dataclass(frozen=True)
class Fault:
    # "overloaded" and "cut" strike the API's next response, and "store" the next use of the store.
    kind: str
    # At which of the attempt's steps: a use of the store, of the API or of the tool, or the reply.
    step: int
    # What the client then does to its history.
    change: str


@dataclass(frozen=True)
class Job:
    writes: int
    faults: list[Fault]


faults = st.builds(
    Fault,
    st.sampled_from(["overloaded", "cut", "store", "hang-up", "kill", "silence", "lost reply"]),
    st.integers(0, 30),
    st.sampled_from(["nothing", "nothing", "trim", "go on"]),
)
jobs = st.lists(st.builds(Job, st.integers(1, 3), st.lists(faults, max_size=3)), min_size=1, max_size=3)


class Attempt:
    """One request. It is also the store and the client, as that request's replica sees them."""

    def __init__(self, world, fault):
        self.world, self.fault = world, fault
        self.steps, self.is_dead, self.status, self.body = 0, False, None, b""
        self.went_silent = asyncio.Event()

    def is_due(self, *kinds):
        if due := self.fault is not None and self.fault.kind in kinds and self.steps > self.fault.step:
            self.fault = None
        return due

    async def step(self):
        self.steps += 1
        if self.is_due("kill"):
            self.is_dead = True
            self.task.cancel()
        elif self.is_due("hang-up"):
            self.task.cancel()
        await asyncio.sleep(0)

    def __getattr__(self, operation):
        async def use_store(*arguments, **options):
            if self.is_dead or self.is_due("store"):
                raise StoreError("The store is out of reach.")
            result = await getattr(self.world.store, operation)(*arguments, **options)
            await self.step()
            return result

        return use_store

    async def start(self, status, headers):
        self.status = status

    async def send(self, data, *, last=False):
        self.body += data
        await self.step()


class Api:
    url, platform = "http://stand-in", None

    def __init__(self, attempt):
        self.attempt = attempt

    @asynccontextmanager
    async def send(self, request):
        attempt = self.attempt
        await attempt.step()
        if attempt.is_due("silence"):
            attempt.went_silent.set()
            await attempt.world.wakes.wait()
        try:
            if request.method == "GET" or attempt.is_due("overloaded"):
                raise RequestError(529, "Overloaded")
            status, chunks = 200, await attempt.world.chunks_for(request)
        except RequestError as error:
            status, chunks = error.status, [json.dumps(error.body()).encode()]

        async def body():
            for chunk in chunks:
                yield chunk
                if status == 200 and attempt.is_due("cut"):
                    raise UnreachableError("The connection broke.")

        yield Response(status, {"x-should-retry": "false"}, body())


class World:
    def __init__(self, wire, engine, client, store, stack):
        rules = [{"effect": "allow", "tools": ["app__*"]}]
        self.config = Config.model_validate({"engine": engine, "search": "off", "rules": rules})
        self.client, self.store, self.stack = client, store, stack
        self.wire = wire
        self.service = (Service if wire == "messages" else OpenAIStandIn)(self.model)

    async def chunks_for(self, request):
        body = json.loads(request.body)
        if self.wire == "messages":
            reply = await self.service.respond(body, request.headers, late=False)
            return [b"data: %b\n\n" % json.dumps(event).encode() for event in reply.events()]
        whole = json.dumps(self.service.generate(PATHS[self.wire], body, request.headers)).encode()
        return [whole[:100], whole[100:]]

    def request_for(self, messages, headers):
        if self.wire == "messages":
            caller = identify(self.config, {"x-api-key": KEY, "anthropic-version": "2026-10-21", **headers})
            body = {"model": MODEL, "max_tokens": 99, "messages": messages}
        else:
            caller = identify(self.config, {"authorization": f"Bearer {KEY}", **headers}, provider="openai")
            body = request_body(self.wire, messages)
        return caller, Request("POST", PATHS[self.wire], caller.headers, json.dumps(body).encode())

    def model(self, view):
        """It runs its whole script again until it has seen it finish. It only never insists on a write."""
        withheld = [line for line in view.text.splitlines() if "not sent" in line]
        writes = [n for n in range(self.job.writes) if not any(f'{{"n":{n}}}' in line for line in withheld)]
        if self.config.engine != "direct":
            return [Say("Done.")] if "All paid" in view.text else code(SCRIPT.format(writes=writes))(view)
        asked = {outcome.input["n"] for outcome in (*view.earlier, *view.results)}
        return [Call("app__pay", {"n": n}) for n in range(self.job.writes) if n not in asked][:2] or [
            Say("Done.")
        ]

    async def attempt(self, messages, headers, fault):
        """Gives the attempt once it has ended or gone silent."""
        attempt, ledger = Attempt(self, None), self.ledger

        async def pay(n: int) -> str:
            """Pay a bill."""
            await attempt.step()
            ledger[n] += not attempt.is_dead
            await attempt.step()
            return "paid"

        bridge = await self.stack.enter_async_context(open_bridge(self.config, store=attempt))
        bridge.add_function(pay)
        attempt.fault, attempt.steps = fault, 0  # Faults are for the request, and not for start-up.
        caller, request = self.request_for(messages, headers)
        respond = handler_for(caller.provider, "POST", PATHS[self.wire])
        attempt.task = asyncio.create_task(respond(bridge, caller, request, Api(attempt), attempt))
        silence = asyncio.create_task(attempt.went_silent.wait())
        await asyncio.wait([attempt.task, silence], return_when=asyncio.FIRST_COMPLETED)
        silence.cancel()
        if attempt.is_dead:  # As if its lease had run out since.
            for entry in await self.store.scan("alive:"):
                await self.store.swap(*entry, None)
        if attempt.task.done():  # The next attempt would wait out the lease of an unfinished takeover.
            for entry in await self.store.scan("taken:"):
                if entry.value != GONE:
                    await self.store.swap(*entry, None)
        return attempt

    async def do(self, number, job):
        """Every job has the same words, and only its headers tell it from a retry of the one before."""
        self.job, self.ledger, self.wakes = job, Counter(), asyncio.Event()
        texts = ["Hello", "Hi.", "Are the bills right?", "They are.", "Pay them"]
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        attempts, tries = [], 0
        for fault in [*job.faults, None]:
            headers = {
                "sdk": {"x-stainless-retry-count": str(tries)},
                "keyed": {"idempotency-key": str(number)},
                "unmarked": {"x-bridge-user": str(number)},
            }[self.client]
            attempts.append(attempt := await self.attempt(messages, headers, fault))
            if (
                attempt.status == 200
                and not attempt.task.cancelled()
                and not (fault and fault.kind == "lost reply")
            ):
                break
            assert attempt.status in (None, 200, 502, 529), attempt.body
            tries += 1
            # A client changes its history only after an error that it has read, and then counts anew.
            # Beside a silent connection that would be a new job.
            may_change = self.client != "keyed" and not any(each.went_silent.is_set() for each in attempts)
            if attempt.status in (502, 529) and may_change and fault.change != "nothing":
                tries = 0
                if fault.change == "trim":
                    messages = messages[2:] if messages[0]["content"] == "Hello" else messages
                else:
                    messages = [*messages, {"role": "user", "content": "Go on"}]
        reply = json.loads(attempt.body)
        assert (reply if self.wire == "messages" else assistant_message(reply))["content"][-1][
            "text"
        ] == "Done."
        told = self.service.contexts[-1].text
        # The silent ones come back to life, and must write no more.
        self.wakes.set()
        for earlier in attempts:
            with suppress(asyncio.CancelledError):
                await earlier.task
        return told


def short_wait(error, tries, usual=UpstreamError.wait_before_retry):
    wait = usual(error, tries)
    return wait and wait / 100


async def check_account(wire, engine, client, jobs):
    async with AsyncExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr("bridge.history.journal.STALL_SECONDS", 0.05)
        patch.setattr("bridge.history.journal.BEAT_SECONDS", 0.05)
        for module in ("attempts", "lookup"):
            patch.setattr(f"bridge.history.{module}.POLL_SECONDS", 0.01)
        patch.setattr("bridge.sandbox.keeper.SAVING_SECONDS", 0.5)
        patch.setattr(UpstreamError, "wait_before_retry", short_wait)
        store = await stack.enter_async_context(open_configured_store(Config(store="memory://")))
        world = World(wire, engine, client, store, stack)
        for number, job in enumerate(jobs):
            told = await world.do(number, job)
            # A first try that ends before the store has it cannot be told from one that never arrived.
            is_unrecorded = any(f.kind in ("hang-up", "kill", "store") for f in job.faults[:1])
            # Nor can a retry with a trimmed history be told from another conversation in the same words.
            follows_trim = any(f.change == "trim" for before in jobs[:number] for f in before.faults)
            if (
                number
                and client == "sdk"
                and (is_unrecorded or follows_trim)
                and prompts.MAY_BE_RESENT in told
            ):
                assert set(world.ledger.values()) <= {0, 1}
                continue
            if RETRY_UNKNOWN in told:
                # The attempt before it stays open, and the next job would go on from it.
                assert set(world.ledger.values()) <= {0, 1}
                break
            for n in range(job.writes):
                lines = [line for line in told.splitlines() if f'{{"n":{n}}}' in line or engine == "direct"]
                is_told = any(words in line for line in lines for words in TOLD)
                assert world.ledger[n] == 1 or (world.ledger[n] == 0 and is_told), (
                    number,
                    n,
                    world.ledger,
                    told,
                )
        world.service.expire_containers()


clients = st.sampled_from(["sdk", "unmarked", "keyed"])


@pytest.mark.parametrize(
    ("wire", "engine"), [("messages", "container"), *((wire, "direct") for wire in ("messages", *WIRES))]
)
@settings(max_examples=EXAMPLES)
@given(client=clients, jobs=jobs)
async def test_every_write_runs_once_or_the_model_is_told(wire, engine, client, jobs):
    await check_account(wire, engine, client, jobs)


# Each attempt starts a sandbox of its own, which takes far longer than its turn.
@pytest.mark.parametrize("wire", ["messages", *WIRES])
@settings(max_examples=EXAMPLES // 10)
@given(client=clients, jobs=jobs)
async def test_the_same_holds_on_the_local_engine(wire, client, jobs):
    await check_account(wire, "local", client, jobs)


async def test_the_same_job_again_after_a_trimmed_retry():
    await check_account("messages", "direct", "sdk", [Job(1, [Fault("overloaded", 6, "trim")]), Job(1, [])])
