"""The `rig` fixture: the stand-in with bridges in front of it."""

from contextlib import AsyncExitStack

import pytest

from bridge.testing import steps
from tests.support.proxy import kitchen, logged_calls, proxy_for, stand_in_for


class Rig:
    """The stand-in, and bridges in front of it that share one store and one call log."""

    def __init__(self, api, stack, folder, wire="messages"):
        self.wire = wire
        self.api, self._stack, self._folder = api, stack, folder
        self.expects_refusals = False

    def play(self, *passes):
        self.api.model = steps(*passes)

    def open(self, **settings):
        defaults = {
            "servers": {"k": kitchen(self._folder / "calls")},
            "store": str(self._folder / "store.db"),
            "rules": [{"effect": "allow", "tools": ["k__write", "k__crash"]}],
            "prefetch": False,
        }
        return proxy_for(self.api, self.wire, **(defaults | settings))

    async def start(self, **settings):
        return await self._stack.enter_async_context(self.open(**settings))

    def calls(self, tool=None):
        return [c["arguments"] for c in logged_calls(self._folder / "calls") if tool in (None, c["tool"])]

    @property
    def context(self):
        return self.api.contexts[-1].text


@pytest.fixture
def wire():
    """The format that `rig` speaks. A test chooses others by parametrizing this."""
    return "messages"


@pytest.fixture
async def rig(tmp_path, wire):
    with stand_in_for(wire)(steps()) as api:
        async with AsyncExitStack() as stack:
            rig = Rig(api, stack, tmp_path, wire)
            yield rig
    assert rig.expects_refusals or api.refusals == []
