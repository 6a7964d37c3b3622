import sys

import anyio
import pytest

from bridge.config.models import Server
from bridge.redaction_mark import REDACTED
from tests.gate.rig import open_rig, rule
from tests.support.mcp_kit import ANYONE, HERE, connected, free_port, listening

SLOW = [sys.executable, str(HERE / "mcp_slow.py")]


@pytest.fixture(scope="module")
def url():
    port = free_port()
    with listening([*SLOW, str(port)], port) as address:
        yield f"{address}/mcp"


def test_a_silent_call_has_over_ten_minutes():
    assert 600 < Server(command="s").timeout < Server(command="s").max_timeout


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_progress_is_passed_on_and_extends_the_deadline_up_to_a_limit(url, transport, protocol):
    place = {"url": url} if transport == "http" else {"command": SLOW[0], "args": SLOW[1:]}
    heard = []
    async with connected(Server(**place, protocol=protocol, timeout=1, max_timeout=2.5)) as it:
        result = await it.servers.call(ANYONE, "it", "work", {"steps": 12}, progress=heard.append)
        assert result.text == "done"
        assert heard[:2] == [(0, 12, "step 0"), (1, 12, "step 1")]
        endless = await it.failure("work", steps=10_000)
        assert "within 2.5 s (max_timeout)" in str(endless) and endless.may_have_run


async def test_one_calls_progress_does_not_keep_a_silent_one_alive(url):
    async with connected(Server(url=url, timeout=1)) as it, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: it.call("work", steps=10_000))
        assert "did not answer within 1 s" in str(await it.failure("work", steps=10_000, silent=True))
        tasks.cancel_scope.cancel()


async def test_the_caller_hears_of_progress_without_secrets(tmp_path):
    heard, server = [], {"command": SLOW[0], "args": SLOW[1:], "env": {"API_TOKEN": "tok-9f8e7d6c5b4a"}}
    async with open_rig(tmp_path, rule("allow", "*"), servers={"s": server}) as rig:
        await rig.call(
            "s__work", {"steps": 2, "what": "tok-9f8e7d6c5b4a"}, progress=lambda *told: heard.append(told)
        )
    assert heard == [("call-1", (step, 2, f"{REDACTED} {step}")) for step in range(2)]
