from string import Template

import anyio
import pytest

from bridge.adapters.mcp import progress as progress_module
from bridge.prompts import NO_MATCH
from bridge.report.turn_log import read_turns
from bridge.testing import BUDGET_TASK, budget_answer
from tests.support.mcp_front import DOORS, front, http_bridge, http_client, run_python, text_of
from tests.support.mcp_kitchen import PIXEL
from tests.support.proxy import hr, kitchen, logged_calls

WRITES = [{"effect": "allow", "tools": ["kitchen__write"]}]


@pytest.mark.parametrize(("transport", "mode"), DOORS)
async def test_the_task_is_answered_through_each_door(transport, mode, tmp_path):
    settings = {"servers": {"hr": hr()}}
    async with front(transport, tmp_path, settings, mode=mode) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        hints = {name: tool.annotations.read_only_hint for name, tool in tools.items()}
        assert hints == {"search_tools": True, "run_python": False, "read_result": True}
        assert "hr" in tools["search_tools"].description
        stubs = text_of(await client.call_tool("search_tools", {"query": BUDGET_TASK.query}))
        assert all(f"async def hr__{name}(" in stubs for name in BUDGET_TASK.tools)
        script = Template(BUDGET_TASK.script).substitute({name: f"hr__{name}" for name in BUDGET_TASK.tools})
        assert budget_answer() in await run_python(client, script)
        assert await run_python(client, "print(len(people))") == "20\n"
        hidden = await client.call_tool("hr__refund", {"employee_id": "E001", "amount": 1})
        assert hidden.is_error and "--allow 'hr__refund'" in text_of(hidden)


@pytest.fixture(params=["auto", "legacy"])
async def served(request, tmp_path):
    log = tmp_path / "calls"
    direct = {"kitchen__echo": {"direct": True}, "kitchen__write": {"direct": True}}
    async with (
        http_bridge(servers={"kitchen": kitchen(log)}, rules=WRITES, tools=direct) as (bridge, url),
        http_client(url, mode=request.param) as client,
    ):
        yield bridge, client, log


async def test_direct_tools_are_ordinary_tools(served):
    _, client, _ = served
    hints = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools[3:]}
    assert hints == {"kitchen__echo": True, "kitchen__write": False}
    assert text_of(await client.call_tool("kitchen__echo", {"count": 2})) == '{"count": 2}'
    found = text_of(await client.call_tool("search_tools", {"query": "kitchen__echo"}))
    assert found == "Call these as ordinary tools, not from code: kitchen__echo"
    assert text_of(await client.call_tool("search_tools", {"query": "zzzz"})) == NO_MATCH


async def test_wrong_arguments_are_named(served):
    _, client, _ = served
    for name, argument in [("search_tools", "query"), ("run_python", "code"), ("read_result", "id")]:
        for arguments in (None, {argument: 7}):
            result = await client.call_tool(name, arguments)
            assert result.is_error
            assert f"`{argument}`" in text_of(result)


async def test_parallel_scripts_take_turns(served):
    _, client, _ = served
    await run_python(client, "done = 0")
    outputs = []

    async def add():
        code = "seen = done\nawait kitchen__sleep({'seconds': 0.05})\ndone = seen + 1\nprint(done)"
        outputs.append(await run_python(client, code))

    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(add)
    assert sorted(outputs) == ["1\n", "2\n", "3\n", "4\n"]


async def test_a_failed_script_says_what_it_wrote(served):
    _, client, _ = served
    code = "await kitchen__rows({'count': 1})\nawait kitchen__write({'count': 5})\n1 / 0"
    result = await client.call_tool("run_python", {"code": code})
    assert result.is_error
    assert "ZeroDivisionError" in text_of(result)
    assert text_of(result).endswith('again:\n- kitchen__write({"count":5}): {"saved": {"count": 5}}')


async def test_a_cancelled_script_stops_and_the_next_says_what_it_wrote(served):
    bridge, client, log = served
    code = "await kitchen__write({'seconds': 30})\nawait kitchen__write({'count': 2})"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_python, client, code)
        while not logged_calls(log):
            await anyio.sleep(0.02)
        tasks.cancel_scope.cancel()
    told = await run_python(client, "print('next')")
    assert 'kitchen__write({"seconds":30}): may have run' in told
    assert told.endswith("next\n")
    assert await run_python(client, "print('after')") == "after\n"
    assert len(logged_calls(log)) == 1
    assert [turn.outcome async for turn in read_turns(bridge.store)][-1] == "cancelled"


async def test_images_come_back_as_images(served):
    _, client, _ = served
    code = "for _ in range(9): note = await kitchen__picture({})\nprint(note.split('\"')[1], end='')"
    result = await client.call_tool("run_python", {"code": code})
    assert [(block.mime_type, block.data) for block in result.content[1:]] == [("image/png", PIXEL)]
    [image] = (await client.call_tool("read_result", {"id": text_of(result).split()[0]})).content
    assert image.data == PIXEL


async def test_long_output_is_cut_and_can_be_read(served):
    _, client, _ = served
    cut = await run_python(client, "print('x' * 30_000 + 'end')")
    assert len(cut) < 10_000 and cut.endswith("end\n")
    result_id = cut.split('"id": "')[1][:20]
    rest = await client.call_tool("read_result", {"id": result_id, "offset": 30_000})
    assert text_of(rest) == "end\n"
    beyond = await client.call_tool("read_result", {"id": result_id, "offset": 40_000})
    assert beyond.is_error and "30,004 characters" in text_of(beyond)


async def test_each_call_is_a_turn_in_the_reports(served):
    bridge, client, _ = served
    announced = []
    bridge.observers.append(lambda turn, headers: announced.append(turn.id))
    await client.call_tool("search_tools", {"query": "rows"})
    result = await client.call_tool("run_python", {"code": "print(len(await kitchen__rows({'count': 99})))"})
    script, search = [turn async for turn in read_turns(bridge.store)]
    assert announced == [search.id, script.id] == [search.id, result.meta["ptc-bridge/turn"]]
    assert (script.engine, script.passes, script.conversation) == ("mcp", [], search.conversation)
    assert [(call.tool, call.context_tokens) for call in script.calls] == [("kitchen__rows", 0)]
    assert script.scripts[0].output == text_of(result)
    assert bridge.open_turns == 0


async def test_a_long_call_shows_progress(served, monkeypatch):
    monkeypatch.setattr(progress_module, "PROGRESS_SECONDS", 0.02)
    seen = []

    async def note(progress, total, message):
        seen.append((progress, message))

    await served[1].call_tool("kitchen__sleep", {"seconds": 0.3}, progress_callback=note)
    assert seen[:2] == [(0.001, "Still running"), (0.002, "Still running")]


async def test_variables_outlast_their_process_and_a_loss_is_named():
    async with (
        http_bridge(limits={"sandboxes": 1}) as (_, url),
        http_client(url, mode="legacy") as one,
        http_client(url, mode="legacy") as other,
    ):
        await run_python(one, "x, lines = 1, (n for n in 'ab')")
        assert "NameError" in await run_python(other, "x")
        assert (await run_python(one, "x + 1")).endswith("are gone: lines.)\n2\n")


async def test_only_the_latest_images_that_fit_are_attached():
    from mcp.server.mcpserver import Image

    def shot(number: int, size: int) -> Image:
        return Image(data=bytes([number]) * size, format="png")

    async with http_bridge() as (bridge, url), http_client(url) as client:
        bridge.add_function(shot, read_only=True)
        for size, attached in [(3, 4), (300_000, 2), (900_000, 0)]:
            code = f"for n in range(6): await app__shot({{'number': n, 'size': {size}}})"
            files = (await client.call_tool("run_python", {"code": code})).content[1:]
            images, links = files[:attached], files[attached:]
            assert [link.size for link in links] == [size] * (6 - attached)
            assert [image.data[:4] for image in images] == ["AgIC", "AwMD", "BAQE", "BQUF"][4 - attached :]
