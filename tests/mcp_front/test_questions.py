import anyio
import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from bridge.adapters.mcp import server as front_module
from tests.support.mcp_front import DOORS, front, http_bridge, http_client, run_python, text_of
from tests.support.proxy import kitchen, logged_calls

OPERATOR = {"x-bridge-operator-token": "operator-0123456789"}
AGENT = {"authorization": "Bearer agent-0123456789"}
WRITE = {"code": "print(await kitchen__write({'count': 1}))"}


class Person:
    """Accepts everything but a count of 2."""

    def __init__(self):
        self.asked = []

    async def __call__(self, context, question):
        self.asked.append(question.message)
        if '"count": 2' in question.message:
            return ElicitResult(action="decline")
        return ElicitResult(
            action="accept", content=dict.fromkeys(question.requested_schema["properties"], "red")
        )


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls"


@pytest.fixture
def settings(log):
    return {
        "servers": {"kitchen": kitchen(log)},
        "rules": [{"effect": "ask", "tools": ["kitchen__write", "desk__resources/read"]}],
        "agents": {"a": {"token": "agent-0123456789"}, "b": {"token": "other-0123456789"}},
        "operator_token": "operator-0123456789",
    }


@pytest.mark.parametrize(("transport", "mode"), DOORS)
async def test_the_user_answers_approvals_and_servers(transport, mode, tmp_path, settings, log, desk):
    settings["servers"]["desk"] = desk("desk")
    person = Person()
    options = {"headers": AGENT | OPERATOR, "mode": mode, "elicitation_callback": person}
    async with front(transport, tmp_path, settings, **options) as client:
        code = """
import asyncio
await kitchen__write({'count': 0, 'note': '\\u202e'})
print(*await asyncio.gather(*(kitchen__write({'count': n}) for n in (1, 2, 3)), return_exceptions=True))
print(await desk__colour({}))
"""
        output = await run_python(client, code)
        assert "A person refused" in output
        assert output.endswith("accept {'colour': 'red'}\n")
        assert sorted(call["arguments"]["count"] for call in logged_calls(log)) == [0, 1, 3]
        assert (
            person.asked[0]
            == 'Allow this call to "kitchen__write"?\n{\n  "count": 0,\n  "note": "\\u202e"\n}'
        )
        assert person.asked[4:] == ["Which colour?"]
        read = await client.read_resource("ptc-bridge://resources/desk/note://today")
        assert read.contents[0].text == "desk: rain"
        assert "desk__resources/read" in person.asked[5]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("agents", [True, False])
async def test_over_http_a_client_cannot_approve_its_own_call(mode, agents, settings, log):
    if not agents:
        del settings["agents"]
    person = Person()
    async with (
        http_bridge(**settings, approvals={"timeout": 0.3}) as (_, url),
        http_client(url, AGENT, mode=mode, elicitation_callback=person) as client,
    ):
        assert "needs a person's approval" in text_of(await client.call_tool("run_python", WRITE))
    assert (person.asked, logged_calls(log)) == ([], [])


async def test_without_elicitation_the_operator_answers_elsewhere(settings):
    async def approve(approvals):
        while not (waiting := await approvals.pending()):
            await anyio.sleep(0.02)
        await approvals.answer(waiting[0].id, True)

    async with (
        http_bridge(**settings) as (bridge, url),
        http_client(url, AGENT | OPERATOR) as client,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(approve, bridge.gate.approvals)
        assert "saved" in text_of(await client.call_tool("run_python", WRITE))


def answer(client, paused, arguments=WRITE):
    return client.session.call_tool(
        "run_python",
        arguments,
        input_responses=dict.fromkeys(paused.input_requests, ElicitResult(action="accept")),
        request_state=paused.request_state,
        allow_input_required=True,
    )


async def test_a_paused_call_goes_on_once_and_only_for_its_own_caller(settings, log):
    other = {"authorization": "Bearer other-0123456789"}
    async with (
        http_bridge(**settings) as (_, url),
        http_client(url, AGENT | OPERATOR, elicitation_callback=Person()) as owner,
        http_client(url, AGENT, elicitation_callback=Person()) as agent,
        http_client(url, other | OPERATOR, elicitation_callback=Person()) as stranger,
    ):
        paused = await owner.session.call_tool("run_python", WRITE, allow_input_required=True)
        for client, arguments in [(agent, WRITE), (stranger, WRITE), (owner, {"code": "1"})]:
            with pytest.raises(MCPError, match="No call waits"):
                await answer(client, paused, arguments)
        assert logged_calls(log) == []
        assert "saved" in text_of(await answer(owner, paused))
        with pytest.raises(MCPError, match="No call waits"):
            await answer(owner, paused)
    assert len(logged_calls(log)) == 1


async def test_a_paused_call_whose_client_never_returns_is_cancelled(settings, log, monkeypatch):
    monkeypatch.setattr(front_module, "_GRACE_SECONDS", -179.8)
    async with (
        http_bridge(**settings) as (bridge, url),
        http_client(url, AGENT | OPERATOR, elicitation_callback=Person()) as client,
    ):
        paused = await client.session.call_tool("run_python", WRITE, allow_input_required=True)
        assert await run_python(client, "print('next')") == "next\n"
        with pytest.raises(MCPError, match="No call waits"):
            await answer(client, paused)
        assert await bridge.gate.approvals.pending() == []
    assert logged_calls(log) == []
