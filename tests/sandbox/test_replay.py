"""Paused scripts that go on in another process."""

import json

import pytest

from bridge.config.models import Limits
from bridge.result import Result
from bridge.sandbox import Finished, Job, Sandboxes
from tests.support.scripts import TOOLS, Tools, follow, is_ask

RESTLESS = """
import asyncio, datetime, os, random, secrets, time, uuid
def noise():
    return [time.time(), time.monotonic(), str(datetime.datetime.now()), time.strftime("%X"), random.random(),
            random.Random().random(), str(uuid.uuid4()), secrets.token_hex(), os.urandom(2).hex()]
async def step(n):
    await slow(seconds=random.random() / 50)
    await asyncio.sleep(random.random() / 50)
    return await ask(n=n, noise=noise())
for n in range(4):
    end, spins = time.time() + 0.01, 0
    while time.time() < end: spins += 1
    await echo(write=n, spins=spins)
    total.append(await asyncio.wait_for(asyncio.gather(step(n), step(-n)), 5))
    print("step", n)
print(total)
"""


async def pause(sandboxes, code, before=None, tools=None):
    script = sandboxes.begin(Job(code, TOOLS, "ann"), before and before.variables)
    calls = (await script.run(tools or Tools(), external=is_ask)).calls
    return await sandboxes.pause(script), calls


async def test_a_script_goes_on_from_replica_to_replica_and_repeats_no_call(replicas):
    tools, asked = Tools(), []
    before = await follow(replicas[1], None, "total = ['earlier']")
    pause_id, calls = await pause(replicas[0], RESTLESS, before, tools)
    for hop in range(1, 20):
        sandboxes = replicas[hop % 2]
        script = await sandboxes.resume("ann", pause_id)
        for call in calls:
            asked.append(call.arguments["n"])
            script.answer(call.id, Result(str(call.arguments["n"])))
        if isinstance(state := await script.run(tools, external=is_ask), Finished):
            break
        pause_id, calls = await sandboxes.pause(script), state.calls
    total = ["earlier", *([str(n), str(-n)] for n in range(4))]
    assert state == Finished(f"step 0\nstep 1\nstep 2\nstep 3\n{total}\n")
    assert sorted(asked) == [-3, -2, -1, 0, 0, 1, 2, 3]
    assert [arguments["write"] for name, arguments in tools.calls if name == "echo"] == [0, 1, 2, 3]
    assert sum(sandboxes.pool.events["replayed"] for sandboxes in replicas) == hop >= 4


async def test_a_script_that_keeps_its_process_is_not_replayed_but_a_second_answer_is(replicas):
    one, _ = replicas
    pause_id, [call] = await pause(one, "print(await ask())")
    for replays, answer in enumerate(["yes", "no"]):
        script = await one.resume("ann", pause_id)
        script.answer(call.id, Result(answer))
        assert await script.run(Tools()) == Finished(f"{answer}\n")
        assert one.pool.events["replayed"] == replays


async def test_another_path_stops_the_script_before_any_call(replicas):
    one, other = replicas
    tools = Tools()
    # SQLite's clock is not recorded.
    code = "import sqlite3\nnow = sqlite3.connect('').execute('select julianday()').fetchone()\n"
    code += "await ask(at=now)\nawait echo()"
    pause_id, [call] = await pause(one, code)
    script = await other.resume("ann", pause_id)
    script.answer(call.id, Result("yes"))
    finished = await script.run(tools)
    assert finished.failed and finished.lost and "asked for other calls" in finished.output
    assert tools.calls == []


async def test_answers_and_files_given_before_the_pause_are_kept(replicas):
    one, other = replicas
    code = "import asyncio\nprint(await asyncio.gather(ask(n=1), ask(n=2), return_exceptions=True))\n"
    code += "print(open('/inputs/a').read(), open('/inputs/b').read())"
    script = one.begin(Job(code, TOOLS, "ann", inputs={"a": b"A"}), None)
    first, second = (await script.run(Tools(), external=is_ask)).calls
    script.add_input("b", b"B")
    script.answer(first.id, Result.error("no"))
    script = await other.resume("ann", await one.pause(script), {"a": b"A"})
    script.answer(second.id, Result("yes"))
    assert await script.run(Tools()) == Finished("[ToolError('Error: no'), 'yes']\nA B\n")


@pytest.mark.parametrize("harm", ["other owner", "erased", "damaged"])
async def test_a_pause_that_cannot_be_read_is_gone(replicas, store, harm):
    pause_id, _ = await pause(replicas[0], "await ask()")
    if harm == "erased":
        await store.erase("ann")
    elif harm == "damaged":
        [entry] = await store.scan("pause:")
        await store.put("ann", {entry.key: entry.value[:-1]})
    assert await replicas[1].resume("bob" if harm == "other owner" else "ann", pause_id) is None


async def test_a_script_with_too_much_to_record_goes_on_only_where_it_is(store):
    limits = Limits(script_state_bytes=10_000)
    async with Sandboxes(limits, store) as one, Sandboxes(limits, store) as other:
        pause_id, [call] = await pause(one, "await echo(text='x' * 10**5)\nprint(await ask())")
        assert await other.resume("ann", pause_id) is None
        script = await one.resume("ann", pause_id)
        script.answer(call.id, Result("yes"))
        assert await script.run(Tools()) == Finished("yes\n")


async def test_each_pause_stores_only_what_is_new(replicas, store):
    one, _ = replicas
    pause_id, [call] = await pause(one, "for n in range(20): await ask()")
    for _ in range(19):
        script = await one.resume("ann", pause_id)
        script.answer(call.id, Result(json.dumps("x" * 10_000)))
        [call] = (await script.run(Tools(), external=is_ask)).calls
        pause_id = await one.pause(script)
    assert sum(len(entry.value) for entry in await store.scan("pause:")) < 250_000
