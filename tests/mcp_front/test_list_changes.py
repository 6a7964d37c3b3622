import anyio
import pytest

from tests.support.mcp_front import front, run_python
from tests.support.mcp_kit import awkward


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_client_is_told_each_time_that_a_server_changes_its_list(transport, tmp_path):
    server = awkward()
    settings = {
        "servers": {"s": {"command": server.command, "args": server.args}},
        "rules": [{"effect": "allow", "tools": ["*"]}],
        "tools": {name: {"direct": True} for name in ("s__first", "s__second")},
    }
    notices = anyio.Semaphore(0)

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            notices.release()

    async with front(transport, tmp_path, settings, mode="legacy", message_handler=on_message) as client:
        await client.list_tools()
        for name in ("first", "second"):
            await run_python(client, f"await s__grow({{'tools': [{{'name': '{name}'}}]}})")
            with anyio.fail_after(30):
                await notices.acquire()
            assert f"s__{name}" in [tool.name for tool in (await client.list_tools()).tools]
