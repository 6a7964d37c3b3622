"""Sessions, the processes behind them, and the build."""

import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from bridge.config.models import Limits
from bridge.errors import SandboxError
from bridge.result import Result
from bridge.sandbox import Finished, Job, Sandboxes, build, pool
from tests.support.scripts import TOOLS, Tools, is_ask, run, until

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def descendants(pid):
    children = [
        int(n) for path in Path(f"/proc/{pid}/task").glob("*/children") for n in path.read_text().split()
    ]
    return {*children, *(n for child in children for n in descendants(child))}


def is_running(pid):
    try:
        return not re.search(r"State:\t[ZX]", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return False


async def test_variables_last_for_a_session_and_no_other(sandboxes):
    await run(sandboxes, "import json; x = 1; json.mark = 1", session="a")
    assert await run(sandboxes, "print(x)", session="a") == Finished("1\n")
    other = await run(sandboxes, "import json; print(hasattr(json, 'mark')); x", session="b")
    assert other.output.startswith("False\n") and "NameError" in other.output


async def test_the_least_recently_used_session_goes_first():
    async with Sandboxes(Limits(sandboxes=2)) as sandboxes:
        for name in "abac":
            await run(sandboxes, "n = 1", session=name)
        assert [name for name in "acb" if not (await run(sandboxes, "n", session=name)).failed] == ["a", "c"]


async def test_an_unused_process_ends_and_its_paused_script_still_goes_on(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 1)
    async with Sandboxes(Limits()) as sandboxes:
        script = await sandboxes.start("main", Job("print(await ask())", TOOLS))
        [call] = (await script.run(Tools(), external=is_ask)).calls
        await until(lambda: not sandboxes.pool.processes)
        script.answer(call.id, Result("late"))
        assert await script.run(Tools()) == Finished("late\n")
        assert sandboxes.pool.places.taken == 0


async def test_hundreds_of_conversations_queue():
    outputs = {}

    async def converse(n):
        outputs[n] = await run(sandboxes, f"print(await echo(n={n}))", session=str(n))

    async with Sandboxes(Limits(sandboxes=8)) as sandboxes, anyio.create_task_group() as tasks:
        for n in range(200):
            tasks.start_soon(converse, n)
    assert outputs == {n: Finished(f'{{"n": {n}}}\n') for n in range(200)}


async def test_an_endless_loop_stalls_nobody_and_gives_way_to_the_next_script(sandboxes):
    tools = Tools()
    endless = await sandboxes.start("a", Job("await echo()\nwhile True: pass", TOOLS))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(endless.run, tools)
        await tools.called.wait()
        assert await run(sandboxes, "print(1)", session="b") == Finished("1\n")
        assert endless.finished is None
        replacement = await run(sandboxes, "print(2)", session="a")
    assert endless.finished.lost
    assert replacement.output.endswith("changes to variables are gone.)\n2\n")


@needs_proc
async def test_a_worker_keeps_nothing_of_the_frames_that_cross(sandboxes):
    def resident_bytes():
        pages = [Path(f"/proc/{pid}/statm").read_text().split()[1] for pid in descendants(os.getpid())]
        return sum(map(int, pages)) * os.sysconf("SC_PAGESIZE")

    code = "for _ in range({}): await echo(text='x' * 10**6)"
    await run(sandboxes, code.format(3))
    await run(sandboxes, code.format(20))  # By now the spare workers are up.
    before = resident_bytes()
    assert await run(sandboxes, code.format(60)) == Finished("")
    assert resident_bytes() - before < 40 * 10**6


@needs_proc
async def test_no_process_outlives_the_context_and_a_killed_one_is_replaced():
    before = descendants(os.getpid())
    async with Sandboxes(Limits()) as sandboxes:
        assert descendants(os.getpid()) == before
        await run(sandboxes, "pass")
        killed = descendants(os.getpid()) - before
        for pid in killed:
            os.kill(pid, 9)
        await until(lambda: not any(map(is_running, killed)))
        assert (await run(sandboxes, "await ask()")).calls
        started = descendants(os.getpid()) - before
    assert started and not any(map(is_running, started))


@needs_proc
@pytest.mark.parametrize("building", [False, True])
async def test_no_process_outlives_a_killed_bridge(tmp_path, building):
    program = """
import anyio
from bridge.config.models import Limits
from bridge.sandbox import Job, Sandboxes
async def main():
    async with Sandboxes(Limits()) as sandboxes:
        await (await sandboxes.start("a", Job("while True: pass", []))).run(None)
anyio.run(main)
"""
    build()
    environment = {**os.environ, "BRIDGE_CACHE_DIR": str(tmp_path)} if building else None
    with subprocess.Popen([sys.executable, "-c", program], env=environment) as bridge:
        await until(lambda: len(descendants(bridge.pid)) >= 2)
        started = descendants(bridge.pid)
        bridge.kill()
    await until(lambda: not any(map(is_running, started)))
    assert not list(tmp_path.glob("*/*.cwasm"))


async def test_a_prebuilt_cache_is_only_read_and_must_be_private(tmp_path, monkeypatch):
    built = build()
    assert built.stat().st_mode & 0o077 == 0
    folder = tmp_path / "sandbox"
    folder.mkdir()
    (folder / built.name).symlink_to(built)
    monkeypatch.setenv("BRIDGE_CACHE_DIR", str(tmp_path))
    folder.chmod(0o555)
    async with Sandboxes(Limits()) as sandboxes:
        assert await run(sandboxes, "print(1)") == Finished("1\n")
    assert os.listdir(folder) == [built.name]
    folder.chmod(0o777)
    with pytest.raises(SandboxError, match="can be written by another user"):
        build()


async def test_a_damaged_build_is_named(tmp_path, monkeypatch):
    damaged = tmp_path / "sandbox" / build().name
    damaged.parent.mkdir(0o700)
    damaged.touch(0o600)
    monkeypatch.setenv("BRIDGE_CACHE_DIR", str(tmp_path))
    async with Sandboxes(Limits()) as sandboxes:
        with pytest.raises(SandboxError, match=f"delete {damaged}"):
            await sandboxes.prepare()


def test_the_bridge_itself_never_imports_wasmtime():
    program = "import sys, bridge.sandbox; print(sorted({'wasmtime', 'componentize_py'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
