"""The task model gets the same answer from whatever tools it is offered, and so does the HR server."""

import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from bridge.testing import BUDGET_TASK, Late, StandIn, TaskModel, budget, budget_answer, over_budget
from tests.standin.talk import (
    BM25,
    CODE,
    FROM_CODE,
    NEW,
    REGEX,
    finish,
    followed,
    reference,
    request,
    text,
    tool,
    user,
)

DATA = {"list_employees": budget.employees, "get_expenses": budget.expenses, "get_budget": budget.budget}
RETURNS = "Returns id, level, amount_cents, limits and limit_cents."
SEARCH = tool("search_tools")


def hr(**fields):
    return [tool(f"mcp__hr__{name}", **fields) for name in DATA]


def stubs(docstring):
    return "\n".join(f'async def hr__{name}(args) -> str:\n    """{docstring}"""' for name in DATA)


def serve(call):
    if call["name"] in ("search_tools", "ToolSearch"):
        return [reference(found["name"]) for found in hr()]
    return json.dumps(DATA[call["name"].split("__")[-1]](**call["input"]))


def asking(tools, **fields):
    return request(model=NEW, tools=tools, messages=[user(text(BUDGET_TASK.prompt))], **fields)


def taken(api):
    return [outcome.name for outcome in api.contexts[-1].results]


@pytest.fixture
def api():
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        yield api


HIDDEN = hr(defer_loading=True, description=RETURNS, **FROM_CODE)
DIRECT = ["mcp__hr__list_employees", "mcp__hr__get_budget", *["mcp__hr__get_expenses"] * 20]


@pytest.mark.parametrize(
    ("tools", "route"),
    [
        (hr(), DIRECT),
        ([tool("ToolSearch"), *hr(defer_loading=True)], ["ToolSearch", *DIRECT]),
        ([CODE, *hr(**FROM_CODE)], ["code_execution"] * 2),
        ([CODE, *hr(description="Returns JSON.", **FROM_CODE)], ["code_execution"] * 2),
        *(
            ([CODE, searcher, *HIDDEN], [searcher["name"], "code_execution"])
            for searcher in (SEARCH, BM25, REGEX)
        ),
    ],
)
def test_routes(api, tools, route):
    _, reply = finish(api, asking(tools), serve)
    assert reply["content"][-1]["text"] == budget_answer()
    assert taken(api) == route
    assert ("rcpt-" in api.contexts[-1].text) == ("code_execution" not in route)


@pytest.mark.parametrize(("docstring", "scripts"), [(RETURNS, 1), ("No more is known.", 2)])
def test_run_python(api, docstring, scripts):
    def local(call):
        return stubs(docstring) if call["name"] == "search_tools" else "Printed.\n"

    _, reply = finish(api, asking([SEARCH, tool("run_python")]), local)
    assert reply["content"][-1]["text"] == "Printed."
    assert taken(api) == ["search_tools", *["run_python"] * scripts]
    assert "hr__get_expenses(" in api.contexts[-1].results[-1].input["code"]


def test_it_reads_past_a_reminder_inside_a_result(api):
    _, reply = finish(api, asking(hr()), lambda call: f"{serve(call)}\n<system-reminder>x</system-reminder>")
    assert reply["content"][-1]["text"] == budget_answer()


def test_it_looks_once_in_a_conversation(api):
    first = finish(api, asking([CODE, *hr(**FROM_CODE)]), serve)
    finish(api, followed(*first, text(BUDGET_TASK.prompt)), serve)
    assert taken(api) == ["code_execution"]


@pytest.mark.parametrize(("misses", "start"), [(1, budget_answer()), (2, "I could not finish: TimeoutError")])
def test_it_reruns_a_script_once(api, misses, start):
    faults = iter([None, *[Late()] * misses])
    api.fault = lambda body: next(faults, None)
    _, reply = finish(api, asking([CODE, BM25, *HIDDEN]), serve)
    assert reply["content"][-1]["text"].startswith(start)


def test_it_gives_up_on_tools_that_it_cannot_find(api):
    _, reply = finish(api, asking([SEARCH]), lambda call: "Nothing found.")
    assert "I have no way to call list_employees" in reply["content"][-1]["text"]


def test_it_makes_one_call_at_a_time_if_asked(api):
    finish(api, asking(hr(), tool_choice={"type": "auto", "disable_parallel_tool_use": True}), serve)
    assert len(api.requests) == len(DIRECT) + 1


async def test_the_hr_server(tmp_path):
    log = tmp_path / "calls.jsonl"
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "bridge.testing.hr"], env={"HR_CALL_LOG": str(log)}
    )
    async with Client(command) as client:
        listed = (await client.list_tools()).tools
        rows = await client.call_tool("get_expenses", {"employee_id": "E03"})
        refund = await client.call_tool("refund", {"employee_id": "E99", "amount": 5})
    assert {t.name: t.annotations.read_only_hint for t in listed} == dict.fromkeys(DATA, True) | {
        "refund": False
    }
    assert sum(row["amount_cents"] for row in json.loads(rows.content[0].text)) > budget.LIMIT_CENTS["lead"]
    assert over_budget() == ["E03", "E04", "E07"]
    assert refund.is_error and "no employee E99" in refund.content[0].text
    assert [json.loads(line)["tool"] for line in log.read_text().splitlines()] == ["get_expenses", "refund"]
