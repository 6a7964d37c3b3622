import sys

import pytest

from bridge.testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from tests.support.mcp_kit import free_port, listening
from tests.support.outside import shared_data
from tests.support.proxy import catalog_server, hr, kitchen, proxy_for, text_of, turns


@pytest.fixture(scope="module")
def shared_hr():
    """One server for all cases, as it takes a second to start."""
    serve = (
        f"from bridge.testing.hr import server; server.run('streamable-http', port={(port := free_port())})"
    )
    with listening([sys.executable, "-c", serve], port) as url:
        yield {"url": f"{url}/mcp"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("engine", "search"),
    [
        ("container", "bridge"),
        ("container", "bm25"),
        ("container", "regex"),
        ("container", "off"),
        ("local", "bridge"),
        ("local", "off"),
        ("direct", "bridge"),
        ("direct", "bm25"),
    ],
)
async def test_the_task_is_answered_twice_in_one_conversation(shared_hr, engine, search, stream):
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        servers = {"hr": shared_hr, "kitchen": kitchen()}
        async with proxy_for(api, servers=servers, engine=engine, search=search) as proxy:
            chat = proxy.chat(stream=stream)
            for history in ("new", "restored"):
                reply = await chat.say(BUDGET_TASK.prompt)
                assert budget_answer() in text_of(reply)
                assert reply.stop_reason == "end_turn"
                assert {block.type for block in reply.content} <= {"thinking", "text"}
                assert (chat.headers["x-bridge-engine"], chat.headers["x-bridge-history"]) == (
                    engine,
                    history,
                )
    assert api.refusals == []
    assert api.cache_breaks == []
    assert api.containers_created == (engine == "container")
    assert ("rcpt-" in api.contexts[-1].text) == (engine == "direct")


@pytest.mark.parametrize("engine", ["container", "local"])
@pytest.mark.parametrize("prefetch", [True, False])
async def test_with_266_tools_only_found_ones_are_sent(engine, prefetch):
    servers = {path.stem: catalog_server(path) for path in shared_data("catalogs-live").glob("*.json")}
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, servers={**servers, "hr": hr()}, engine=engine, prefetch=prefetch) as proxy:
            assert budget_answer() in text_of(await proxy.chat().say(BUDGET_TASK.prompt))
    assert api.refusals == []
    assert len(turns(api)[-1].body["tools"]) < 15
    assert not any("rcpt-" in view.text or "kubectl_get" in view.text for view in api.contexts)
