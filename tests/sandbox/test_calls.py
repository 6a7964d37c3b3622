"""A script's tool calls, those that we run and those that the caller answers."""

import json

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config.models import Limits
from bridge.result import Result
from bridge.sandbox import Finished, Job, Sandboxes
from tests.support.scripts import TOOLS, Tools, is_ask, run

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(values=st.lists(JSON, max_size=3), text=st.text())
async def test_arguments_results_and_output_cross_unchanged(sandboxes, values, text):
    received = []

    async def call(name, arguments):
        received.append(arguments["value"])
        return Result(text)

    code = f"import asyncio\nprint(*await asyncio.gather(*(echo(value=v) for v in {values!r})), sep='|')"
    script = await sandboxes.start("main", Job(code, TOOLS))
    assert await script.run(call) == Finished("|".join([text] * len(values)) + "\n")
    assert received == values


async def test_ways_to_pass_arguments(sandboxes):
    tools = Tools()
    code = "\n".join(
        f"await echo({way})" for way in ["", "a=1", "{'a': 1}, b=10**30", "args={'a': 1}", "args=[1]"]
    )
    assert await run(sandboxes, code, tools=tools) == Finished("")
    assert [call[1] for call in tools.calls] == [{}, {"a": 1}, {"a": 1, "b": 10**30}, {"a": 1}, {"args": [1]}]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("echo(a=float('nan'))", "ValueError: the arguments of echo() must be JSON"),
        ("echo(a={1})", "set is not JSON serializable"),
        ("echo(a='\\ud800')", "lone surrogate"),
        ("echo('text')", "takes one dict of arguments, not str"),
    ],
)
async def test_arguments_that_are_not_json_fail_in_the_script(sandboxes, call, words):
    tools = Tools()
    finished = await run(sandboxes, f"await {call}", tools=tools)
    assert finished.failed and words in finished.output
    assert tools.calls == []


async def test_a_failed_call_raises_tool_error(sandboxes):
    finished = await run(sandboxes, "try: await fail()\nexcept ToolError as e: print(e)\nawait fail()")
    assert finished.output.startswith("Error: no such order\nTraceback")
    assert finished.output.endswith("\nToolError: Error: no such order\n")


async def test_a_call_that_is_never_awaited_does_not_run(sandboxes):
    tools = Tools()
    assert "'echo' was never awaited" in (await run(sandboxes, "echo({})", tools=tools)).output
    assert tools.calls == []


async def test_calls_that_stay_in_a_variable_unawaited_are_named(sandboxes):
    code = """async def pay(): await echo({})
left = [echo({}), echo({}), {'a': pay()}, echo({})]
await left[0]
print('ok')"""
    assert (await run(sandboxes, code)).output.splitlines() == [
        "ok",
        "(Never awaited, and so not run: 2 of the calls to echo.)",
        "(Never awaited, and so not run: 1 of the calls to pay.)",
    ]


async def test_a_thousand_calls_are_in_flight_at_once(sandboxes):
    arrived, everyone = [], anyio.Event()

    async def call(name, arguments):
        arrived.append(name)
        if len(arrived) == 1000:
            everyone.set()
        await everyone.wait()
        return Result(str(arguments["n"]))

    code = "import asyncio\nprint(*await asyncio.gather(*(echo(n=n) for n in range(1000))))"
    finished = await (await sandboxes.start("main", Job(code, TOOLS))).run(call)
    assert finished.output.split() == [str(n) for n in range(1000)]


async def test_a_ten_megabyte_result_arrives_whole(sandboxes):
    text = json.dumps([{"id": n, "note": "é😀" * 10} for n in range(125_000)], ensure_ascii=False)
    assert len(text.encode()) > 10**7

    async def call(name, arguments):
        return Result(text)

    code = "import json\nrows = json.loads(await echo())\nprint(len(rows), rows[-1]['note'][:2])"
    assert await (await sandboxes.start("main", Job(code, TOOLS))).run(call) == Finished("125000 é😀\n")


@pytest.mark.parametrize(
    "code",
    [
        "try: await asyncio.wait_for(slow(seconds=600), 0.05)\nexcept TimeoutError: pass",
        "asyncio.create_task(slow(seconds=600))\nawait echo()",
        "await asyncio.gather(slow(seconds=600), fail())",
    ],
)
async def test_calls_that_the_script_gives_up_are_cancelled(sandboxes, code):
    tools = Tools()
    await run(sandboxes, f"import asyncio\n{code}", tools=tools)
    assert tools.cancelled == [{"seconds": 600}]


async def test_a_call_is_cancelled_while_the_script_goes_on(sandboxes):
    tools = Tools()
    code = "import asyncio\ntry: await asyncio.wait_for(slow(seconds=600), 0.05)\nexcept OSError: await ask()"
    assert [call.name for call in (await run(sandboxes, code, tools=tools)).calls] == ["ask"]
    assert tools.cancelled == [{"seconds": 600}]


@pytest.mark.parametrize("calls", [1, 3])
@pytest.mark.parametrize("how", ["scope", "script", "next script"])
async def test_a_cancelled_script_cancels_its_calls_and_keeps_its_variables(sandboxes, how, calls):
    tools = Tools()
    code = f"import asyncio\nkept = 1\nawait asyncio.gather(*(slow(seconds=600) for _ in range({calls})))"
    script = await sandboxes.start("main", Job(code, TOOLS))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(script.run, tools)
        await tools.called.wait()
        await anyio.wait_all_tasks_blocked()
        if how == "scope":
            tasks.cancel_scope.cancel()
        elif how == "script":
            script.cancel()
        else:
            await run(sandboxes, "pass")
    assert len(tools.cancelled) == len(tools.calls) > 0
    assert await script.run(tools) == Finished("Error: The script was cancelled.\n", failed=True)
    assert await run(sandboxes, "print(kept)") == Finished("1\n")


async def test_an_exception_in_the_caller_passes_through(sandboxes):
    async def call(name, arguments):
        raise LookupError("ours")

    with pytest.raises(LookupError, match="ours"):
        await (await sandboxes.start("main", Job("await echo()", TOOLS))).run(call)
    assert await run(sandboxes, "print(1)") == Finished("1\n")


async def test_external_calls_are_handed_over_together_once_ours_are_done(sandboxes):
    code = """import asyncio
async def second():
    await slow(seconds=0.05)
    return await ask(n=2)
print(await asyncio.gather(ask(n=1), second(), return_exceptions=True))
"""
    tools = Tools()
    script = await sandboxes.start("main", Job(code, TOOLS))
    first, second = (await script.run(tools, external=is_ask)).calls
    assert (first.arguments, second.arguments) == ({"n": 1}, {"n": 2})
    script.answer(second.id, Result.error("no"))
    assert (await script.run(tools, external=is_ask)).calls == [first]
    script.answer(first.id, Result("yes"))
    assert await script.run(tools, external=is_ask) == Finished("['yes', ToolError('Error: no')]\n")
    assert [name for name, _ in tools.calls] == ["slow"]


async def test_waiting_is_not_charged_and_a_suspended_scripts_clock_stands_still():
    code = "import asyncio\nawait slow(seconds=1.1)\nprint(await asyncio.wait_for(ask(), 0.9))"
    async with Sandboxes(Limits(script_wall_seconds=1, script_cpu_seconds=1)) as sandboxes:
        script = await sandboxes.start("main", Job(code, TOOLS))
        [call] = (await script.run(Tools(), external=is_ask)).calls
        await anyio.sleep(1.1)
        script.answer(call.id, Result("yes"))
        assert await script.run(Tools()) == Finished("yes\n")


async def test_only_todays_tools_exist(sandboxes):
    catalog = {f"tool_{n}" for n in range(10_000)}

    async def output(code, tools):
        return (await (await sandboxes.start("main", Job(code, tools))).run(Tools())).output

    await output("async def later(): return await tool_7()\nalias = tool_7", catalog)
    assert await output("print(await later())", catalog) == "{}\n"
    assert await output("print(await globals()[f'tool_{4 * 2}']())", catalog) == "{}\n"
    assert "NameError" in await output("await later()", catalog - {"tool_7"})
    assert "no tool named tool_7" in await output("await alias()", catalog - {"tool_7"})
