"""Who gets a sandbox, and who gives way."""

import time
from random import Random

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.config.models import MB, Limits
from bridge.result import Result
from bridge.sandbox import Finished, Job, Sandboxes, runner
from bridge.sandbox.capacity import Capacity, capacity
from bridge.sandbox.shares import Shares
from tests.support.scripts import TOOLS, Tools, follow, is_ask, until

SPIN = "await echo()\nwhile True: pass"


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/",
            "sys/fs/cgroup/memory.max": 512 * MB,
            "sys/fs/cgroup/cpu.max": "50000 100000",
        },
        {
            "proc/self/cgroup": "0::/pod/app",
            "sys/fs/cgroup/pod/app/memory.max": "max",
            "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/memory.max": 512 * MB,
            "sys/fs/cgroup/pod/cpu.max": "100000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 512 * MB,
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 100_000,
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100_000,
        },
    ],
)
def test_the_defaults_fit_the_container(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert capacity(Limits(), tmp_path) == Capacity(256 * MB, 14, 4)
    assert capacity(Limits(sandboxes=3, running_scripts=2, sandbox_memory_bytes=MB), tmp_path) == Capacity(
        MB, 3, 2
    )


@given(size=st.integers(1, 6), scopes=st.lists(st.sampled_from("abc"), max_size=20))
async def test_shares_serve_everyone_within_the_bound(size, scopes):
    shares, served = Shares(size), []

    async def use(order, scope):
        await shares.take(scope, order, time.monotonic() + 30)
        assert shares.taken <= size and shares.held[scope] <= (size + 1) // 2
        served.append((scope, order))
        await anyio.lowlevel.checkpoint()
        shares.give_back(scope)

    async with anyio.create_task_group() as tasks:
        for order, scope in enumerate(scopes):
            tasks.start_soon(use, order, scope)
    assert sorted(served) == sorted((scope, order) for order, scope in enumerate(scopes))
    assert (shares.taken, shares.held, shares.queues) == (0, {}, {})


@pytest.mark.parametrize("slow", [SPIN, "await slow(seconds=600)"])
async def test_one_users_slow_scripts_leave_room_for_another(slow):
    async with (
        Sandboxes(Limits(sandboxes=8, running_scripts=2)) as sandboxes,
        anyio.create_task_group() as tasks,
    ):
        tools = Tools()
        for _ in range(200):
            tasks.start_soon(lambda: follow(sandboxes, None, slow, tools=tools))
        await tools.called.wait()
        assert await follow(sandboxes, None, "print(await echo())", owner="bob") == Finished("{}\n")
        assert sandboxes.pool.places.queued > 150
        assert sandboxes.pool.processes <= 8
        tasks.cancel_scope.cancel()


async def test_scripts_that_only_wait_all_get_to_make_their_call_once(monkeypatch):
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 0)
    calls, outputs, everyone = [], {}, anyio.Event()

    async def call(name, arguments):
        calls.append(arguments["n"])
        if len(calls) == 12:
            everyone.set()
        await everyone.wait()
        return Result(str(arguments["n"]))

    async def converse(n):
        outputs[n] = await follow(sandboxes, None, f"print('got')\nprint(await echo(n={n}))", tools=call)

    async with Sandboxes(Limits(sandboxes=4)) as sandboxes, anyio.create_task_group() as tasks:
        for n in range(12):
            tasks.start_soon(converse, n)
    assert outputs == {n: Finished(f"got\n{n}\n") for n in range(12)}
    assert sorted(calls) == list(range(12))


@pytest.mark.parametrize("limit", ["sandboxes", "running_scripts"])
async def test_a_script_that_queues_too_long_is_refused_and_costs_no_variables(store, limit):
    async with Sandboxes(Limits(script_queue_seconds=0.2, **{limit: 2}), store) as sandboxes:
        kept, tools = await follow(sandboxes, None, "n = 1"), Tools()
        await until(lambda: not sandboxes.pool.places.taken)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: follow(sandboxes, None, SPIN, tools=tools))
            await tools.called.wait()
            refused = await follow(sandboxes, kept, "n = 2")
            tasks.cancel_scope.cancel()
        assert refused.failed and not refused.lost
        assert "busy" in refused.output and "None of it has run" in refused.output
        assert sandboxes.pool.events["refused"] == 1
        assert await follow(sandboxes, refused, "print(n)") == Finished("1\n")
        assert sandboxes.pool.events["restored"] == 0


async def test_idle_processes_give_way_to_memory_and_their_variables_come_back(store):
    async with Sandboxes(Limits(sandbox_memory_bytes=120 * MB), store) as sandboxes:
        kept = []
        for n in range(6):
            kept.append(await follow(sandboxes, None, f"text = '{n}' * 30 * 2**20"))
            await until(lambda: not sandboxes.pool.places.taken)
            assert 30 * MB < sandboxes.pool.memory_bytes <= 120 * MB
        assert await follow(sandboxes, kept[0], "print(text[-1])") == Finished("0\n")
        assert sandboxes.pool.events["restored"] == 1


async def test_the_script_that_outgrows_the_pool_is_stopped_and_no_other():
    async with Sandboxes(Limits(sandbox_memory_bytes=100 * MB)) as sandboxes:
        tools = Tools()
        async with anyio.create_task_group() as tasks:
            small = sandboxes.begin(Job(SPIN, TOOLS, "bob"), None)
            tasks.start_soon(small.run, tools)
            await tools.called.wait()
            large = await follow(sandboxes, None, "text = 'x' * 200 * 2**20\nwhile True: pass")
            assert small.finished is None
            tasks.cancel_scope.cancel()
    assert large.lost and "ran out of memory" in large.output


async def test_variables_that_could_not_be_saved_give_way_last(store):
    async with Sandboxes(Limits(sandboxes=3), store) as sandboxes:
        precious = await follow(sandboxes, None, "lines = (n for n in 'ab')")
        for _ in range(5):
            await until(lambda: not sandboxes.pool.places.taken)
            await follow(sandboxes, None, "n = 1")
        assert await follow(sandboxes, precious, "print(next(lines))") == Finished("a\n")


@pytest.mark.parametrize("state_bytes", [MB, 1])
async def test_a_paused_script_holds_no_place(state_bytes):
    async with Sandboxes(Limits(sandboxes=1, script_state_bytes=state_bytes)) as sandboxes:
        script = sandboxes.begin(Job("print('so far')\nprint(await ask())", TOOLS), None)
        [call] = (await script.run(Tools(), external=is_ask)).calls
        assert await follow(sandboxes, None, "print(1)") == Finished("1\n")
        script.answer(call.id, Result("late"))
        finished = await script.run(Tools())
    if state_bytes == 1:
        assert finished.lost and finished.output.startswith("so far\nError: The script was dropped")
    else:
        assert finished == Finished("so far\nlate\n")


async def test_new_scripts_get_reloaded_limits(sandboxes):
    await sandboxes.prepare()
    sandboxes.use(Limits(script_memory_bytes=96 * MB, script_cpu_seconds=0.2))
    assert "memory limit" in (await follow(sandboxes, None, "bytes(100 * 2**20)")).output
    assert "0.2 s of CPU" in (await follow(sandboxes, None, SPIN)).output
    sandboxes.use(Limits(script_memory_bytes=1024 * MB))
    assert await follow(sandboxes, None, "bytes(600 * 2**20)") == Finished("")


async def test_results_that_no_sandbox_could_hold_stop_the_script_early():
    async def call(name, arguments):
        return Result(text)

    text, code = "x" * 5 * MB, "import asyncio\nawait asyncio.gather(*(echo() for _ in range(100)))"
    async with Sandboxes(Limits(script_memory_bytes=96 * MB)) as sandboxes:
        assert "larger than the sandbox's memory" in (await follow(sandboxes, None, code, tools=call)).output


async def test_under_random_faults_variables_are_right_and_every_place_comes_back(store, monkeypatch):
    monkeypatch.setattr(runner, "PATIENCE_SECONDS", 0)
    middles = [
        "pass",
        "await slow(seconds=0.15)",
        "await ask()",
        "import os; os._exit(1)",
        "while True: pass",
    ]

    async def converse(seed):
        dice, variables, expected = Random(seed), None, []
        for n in range(6):
            code = f"seen = [*globals().get('seen', []), {n}]\n{dice.choice(middles)}\nprint(seen)"
            script = sandboxes.begin(Job(code, TOOLS, str(seed % 3)), variables)
            with anyio.move_on_after(dice.choice([0.002, 0.02, 0.1, 60, 60, 60])):
                while not isinstance(state := await script.run(Tools(), external=is_ask), Finished):
                    pause_id = await sandboxes.pause(script)
                    await anyio.sleep(dice.random() / 10)
                    script = await sandboxes.resume(script.runner.owner, pause_id)
                    script.answer(state.calls[0].id, Result("yes"))
                variables = state.variables
                if not state.lost:
                    expected.append(n)
                    assert state.output == f"{expected}\n"

    async with Sandboxes(Limits(sandboxes=5, running_scripts=3, script_cpu_seconds=0.1), store) as sandboxes:
        async with anyio.create_task_group() as tasks:
            for seed in range(30):
                tasks.start_soon(converse, seed)
        pool = sandboxes.pool
        await until(lambda: not (pool.places.taken or pool.cpu_slots.taken))
        assert pool.events["replayed"] and pool.events["restored"]
        assert pool.processes <= 5
        assert not pool._busy
