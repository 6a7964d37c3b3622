"""Bridges in front of the ledger server, through either door of the Messages API, and models that pay."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anthropic
import pytest

from bridge.testing import Call, Fail, Say, StandIn, steps
from tests.support.in_process import in_process
from tests.support.proxy import code, logged_calls, proxy_for

ENGINES = ("container", "local", "direct")
OVERLOADED = Fail(529, {"x-should-retry": "false"})
ALLOW_ALL = [{"effect": "allow", "tools": ["l__*"]}]


def setups(*names):
    """Runs a test for each "door-engine". Without this mark, a test that takes `office` gets them all."""
    return pytest.mark.parametrize("office", names, indirect=True)


THROUGH_PROXY = setups(*(f"proxy-{engine}" for engine in ENGINES))
WITH_SCRIPTS = setups("proxy-container", "proxy-local", "sdk-container", "sdk-local")


def ledger(call_log):
    script = str(Path(__file__).with_name("mcp_ledger.py"))
    return {"command": sys.executable, "args": ["-S", script], "env": {"CALL_LOG": str(call_log)}}


def use(tool, **arguments):
    """The pass of a model that makes one call, from a script if it can run one, and reads the outcome."""
    script = code(
        f"try:\n    print(await l__{tool}({arguments!r}))\nexcept Exception as error:\n    print(error)"
    )

    def run(view):
        if {"run_python", "code_execution"} & view.tools.keys():
            return script(view)
        return [Call(f"l__{tool}", arguments)]

    return run


def payer(**arguments):
    """A model that tries to pay once for each question, whatever notes it is shown, and says the outcome."""

    def model(view):
        return [Say(view.results[-1].text)] if view.results else use("pay", amount=5, **arguments)(view)

    return model


class Office:
    """The stand-in, and bridges of one door and engine that share a store and a ledger."""

    def __init__(self, api, stack, folder, door, engine, monkeypatch):
        self.api, self.folder, self.door, self.engine = api, folder, door, engine
        self._stack, self._monkeypatch = stack, monkeypatch
        # Set where the bridge may learn of a limit by meeting a 400.
        self.expects_refusals = False

    def play(self, *passes):
        self.api.model = steps(*passes)

    def open(self, **settings):
        defaults = {
            "servers": {"l": ledger(self.folder / "calls")},
            "store": str(self.folder / "store.db"),
            "rules": ALLOW_ALL,
            "engine": self.engine,
            "search": "off",
        }
        return (proxy_for if self.door == "proxy" else in_process)(self.api, **(defaults | settings))

    async def start(self, **settings):
        return await self._stack.enter_async_context(self.open(**settings))

    def calls(self, tool):
        return [call["arguments"] for call in logged_calls(self.folder / "calls") if call["tool"] == tool]

    @property
    def paid(self):
        return len(self.calls("pay"))

    @property
    def context(self):
        return self.api.contexts[-1].text

    def once_paid(self, fault, times=1):
        """Give this fault to the first requests that go upstream after the next payment."""
        before, faults = self.paid, [fault] * times
        self.api.fault = lambda body: faults.pop() if faults and self.paid > before else None
        return faults

    async def fail_after_paying(self, chat, question="Pay"):
        # A container that never got its results refuses the next ones.
        self.expects_refusals = True
        self.once_paid(OVERLOADED, times=10)
        with pytest.raises(anthropic.APIStatusError):
            await chat.say(question)
        self.api.fault = None

    def let_pass(self, seconds):
        clock = time.time
        self._monkeypatch.setattr(time, "time", lambda: clock() + seconds)


@pytest.fixture(params=[*(f"proxy-{engine}" for engine in ENGINES), "sdk-container", "sdk-local"])
async def office(request, tmp_path, monkeypatch):
    with StandIn(payer()) as api:
        async with AsyncExitStack() as stack:
            office = Office(api, stack, tmp_path, *request.param.split("-"), monkeypatch)
            yield office
    assert office.expects_refusals or api.refusals == []


@asynccontextmanager
async def running(request):
    """A request under way. If it has not ended with the block, its client hangs up."""
    task = asyncio.ensure_future(request)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError, Exception):
            await task
