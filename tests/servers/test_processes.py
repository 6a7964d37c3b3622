import json
import os
import signal
import subprocess
import sys
import time

import anyio
import pytest

from bridge.config.models import Limits, Server
from bridge.errors import ServerError
from bridge.servers import Servers
from tests.support.commands import is_running
from tests.support.mcp_kit import ANYONE, awkward, connected, eventually, received
from tests.support.outside import ROOT


@pytest.fixture(scope="module", params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    """The two loops run subprocesses in quite different ways."""
    return "asyncio", {"use_uvloop": request.param}


async def test_broken_servers_say_why_and_leave_the_others_working():
    configs = {
        "crashes": Server(command="sh", args=["-c", "echo 'ImportError: hunter2' >&2; exit 3"]),
        "absent": Server(command="no-such-program"),
        "silent": Server(command="sh", args=["-c", "echo waiting >&2; exec sleep 60"], connect_timeout=0.5),
        "good": awkward(),
    }
    async with Servers(configs, Limits(), None, scrub=lambda text: text.replace("hunter2", "***")) as servers:
        await servers.ready()
        errors = {status.name: status.error for status in servers.status()}
        assert errors == {
            "crashes": "the connection closed (exit code 3). Its stderr ended with:\nImportError: ***",
            "absent": "cannot run 'no-such-program': No such file or directory",
            "silent": errors["silent"],
            "good": None,
        }
        assert "within 0.5 s" in errors["silent"]
        assert "waiting" in errors["silent"]
        assert [listing.server for listing in await servers.listings(ANYONE)] == ["good"]
        with pytest.raises(ServerError, match="ImportError") as caught:
            await servers.call(ANYONE, "crashes", "echo", {})
        assert not caught.value.may_have_run


async def test_a_server_that_failed_to_start_is_tried_again(tmp_path):
    good = awkward()
    script = f'test -e {tmp_path}/fixed && exec "$@"'
    async with connected(Server(command="sh", args=["-c", script, "sh", good.command, *good.args])) as it:
        assert it.status.state == "failed"
        (tmp_path / "fixed").touch()
        await eventually(lambda: it.status.state == "ready")
        assert it.status.error is None


@pytest.mark.parametrize("grandchild", [False, True])
async def test_a_crash_fails_the_call_once_and_the_server_is_back_for_the_next(tmp_path, grandchild):
    async with connected(awkward(log=tmp_path / "log")) as it:
        error = await it.failure("crash", **({"sleeper": str(tmp_path / "pid")} if grandchild else {}))
        assert "the connection closed (exit code 7)" in str(error)
        assert error.may_have_run
        assert await it.json("echo", a=1) == {"a": 1}
        assert it.status.restarts == 1
        assert [call["name"] for call in received(tmp_path / "log", "tools/call")] == ["crash", "echo"]
        assert not (grandchild and is_running((tmp_path / "pid").read_text()))


async def test_a_death_that_has_not_been_noticed_costs_no_call():
    async with connected(awkward()) as it:
        for _ in range(3):
            pid = await it.json("pid")
            os.kill(pid, signal.SIGKILL)
            while is_running(pid):
                time.sleep(0.01)  # Keeps the event loop from seeing it.
            assert await it.json("pid") != pid


async def test_a_flood_on_stderr_does_not_freeze_the_child():
    async with connected(awkward()) as it:
        assert await it.json("noisy") == {}


async def test_a_late_call_is_cancelled_and_the_connection_goes_on(tmp_path):
    async with connected(awkward(log=tmp_path / "log", timeout=0.5)) as it:
        error = await it.failure("sleep", seconds=30)
        assert "within 0.5 s" in str(error)
        assert error.may_have_run
        assert await it.json("echo") == {}
        messages = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
        late = next(message for message in messages if message.get("method") == "tools/call")
        [notice] = received(tmp_path / "log", "notifications/cancelled")
        assert notice["requestId"] == late["id"]
        assert it.status.restarts == 0


async def test_a_child_that_stops_reading_cannot_hold_a_call():
    async with connected(awkward(timeout=0.5)) as it:
        await it.call("deaf")
        with anyio.fail_after(4):
            await it.failure("echo", filler="x" * 1_000_000)
            assert not (await it.failure("echo")).may_have_run


async def test_a_child_that_closes_its_input_is_replaced():
    async with connected(awkward()) as it:
        pid = await it.json("pid")
        await it.call("deaf", close_input=True)
        assert await it.json("pid") != pid


async def test_a_server_that_has_hung_is_replaced():
    async with connected(awkward(timeout=0.3, connect_timeout=2)) as it:
        pid = await it.json("pid")
        await it.call("deaf")
        await it.failure("echo")
        await eventually(lambda: it.status.restarts == 1 and not is_running(pid))
        assert await it.json("echo") == {}


async def test_calls_to_one_server_are_bounded():
    overlaps = []

    async def call(it):
        overlaps.append(await it.json("overlap"))

    async with connected(awkward(max_concurrent_calls=2)) as it, anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(call, it)
    assert max(overlaps) == 2


async def test_a_call_that_only_waited_for_its_turn_did_not_run():
    server = awkward({"delay": 30}, timeout=0.2)
    async with Servers({"it": server}, Limits(), None) as servers:
        with pytest.raises(ServerError, match=r"within 0\.2 s") as caught:
            await servers.call(ANYONE, "it", "echo", {})
    assert not caught.value.may_have_run


async def test_a_child_gets_its_settings_and_none_of_the_bridges_keys(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "made-up")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("no_proxy", "localhost")
    monkeypatch.setenv("HTTPS_PROXY", "http://user:made-up@127.0.0.1:1")
    async with connected(awkward(env={"OWN": "1"})) as it:
        env = await it.json("env")
    assert (
        env.items()
        >= {"OWN": "1", "PTC_BRIDGE_PARENT": "1", "TZ": "Asia/Tokyo", "no_proxy": "localhost"}.items()
    )
    assert "made-up" not in str(env)


@pytest.mark.parametrize("stubborn", [False, True])
async def test_nothing_outlives_a_close(tmp_path, stubborn):
    with pytest.raises(KeyError):  # An error in the body comes out as itself.
        async with connected(awkward({"sleeper": str(tmp_path / "pid"), "stubborn": stubborn})) as it:
            pid = await it.json("pid")
            raise KeyError
    assert not is_running(pid)
    await eventually(lambda: not is_running((tmp_path / "pid").read_text()))
    assert "not running" in str(await it.failure("echo"))


async def test_closing_fails_a_call_that_is_under_way(tmp_path):
    errors = []

    async def call(it):
        errors.append(await it.failure("sleep", seconds=60))

    async with anyio.create_task_group() as tasks, connected(awkward(log=tmp_path / "log")) as it:
        tasks.start_soon(call, it)
        await eventually(lambda: received(tmp_path / "log", "tools/call"))
    assert errors[0].may_have_run


async def test_nothing_outlives_a_killed_bridge(tmp_path):
    script = f"""
import anyio, pathlib
from tests.support.commands import is_running
from tests.support.mcp_kit import awkward, connected

async def main():
    async with connected(awkward({{"sleeper": "{tmp_path}/sleeper", "stubborn": True}})) as it:
        print("child", await it.json("pid"), flush=True)
        await anyio.sleep(60)

anyio.run(main)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as bridge:
        child = next(line.split()[1] for line in bridge.stdout if line.startswith("child"))
        pids = [child, (tmp_path / "sleeper").read_text()]
        assert all(map(is_running, pids))
        bridge.kill()
    await eventually(lambda: not any(map(is_running, pids)))
