"""The real Claude Code with its own servers and tool search, under `ptc-bridge run` with no config."""

import json
import subprocess

import pytest

from benchmarks.claude_code import measure
from bridge.clients.claude_code import ClaudeCode as Profile
from bridge.result import Result
from bridge.testing import Call, Say, StandIn, steps
from tests.clients.rig import assert_clean, histories
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.commands import COMMAND
from tests.support.proxy import MODEL, catalog_server, hr, kitchen, logged_calls

LOAD = Call("ToolSearch", {"query": "select:mcp__my-k__rows,mcp__my-k__write,mcp__my-k__echo"})
MODELS = [MODEL, "claude-sonnet-4-6", "claude-haiku-4-5"]


def rows(count):
    return Call("mcp__my-k__rows", {"count": count})


def python(code):
    return Call("run_python", {"code": f"import asyncio, json\n{code}"})


def first_line(view):
    return Say(view.results[-1].text.splitlines()[0])


def started(tmp_path, api, *flags, model=MODEL, run=()):
    flags = ("--allowedTools=mcp__my-k__rows,mcp__my-k__echo,mcp__my-k__sleep", "--mcp-config=k.json", *flags)
    claude = ClaudeCode(tmp_path, api.url, *flags, run=run, model=model, MCP_CONNECTION_NONBLOCKING="false")
    write_servers(claude.project / "k.json", {"my-k": kitchen(tmp_path / "calls")})
    return claude


def offered(api):
    return [sorted(view.tools.keys() & {"run_python", "read_result"}) for view in api.contexts]


@pytest.mark.parametrize("model", MODELS)
def test_scripts_call_its_tools_under_its_permissions_and_hooks(tmp_path, model):
    code = """\
texts = await asyncio.gather(*(mcp__my_k__rows({"count": n}) for n in (7, 1500, 9000)))
try:
    await mcp__my_k__write({"entry": 1})
except ToolError as error:
    print([len(json.loads(text)) for text in texts], "haven't granted" in str(error))
"""
    hook = {"type": "command", "command": f"echo >> {tmp_path}/hooked"}
    settings = json.dumps({"hooks": {"PreToolUse": [{"matcher": "mcp__.*", "hooks": [hook]}]}})
    later = python("print(len(texts))")
    with StandIn(steps(LOAD, rows(3), rows(60), python(code), first_line, later, first_line)) as api:
        claude = started(tmp_path, api, "--settings", settings, model=model)
        # Claude Code saves the two larger results to files, and the script still gets them whole.
        assert claude.ask("Count") == "[7, 1500, 9000] True"
        assert claude.calls == ["ToolSearch", *["mcp__my-k__rows"] * 5, "mcp__my-k__write"]
        assert claude.ask("Again", "-c") == "3"
    assert len((tmp_path / "hooked").read_text()) == 6
    assert {call["tool"] for call in logged_calls(tmp_path / "calls")} == {"rows"}
    assert offered(api)[:4] == [[], [], [], ["run_python"]]
    assert set(histories(claude.home)[1:]) == {"restored"}
    assert_clean(api, "raw-row-1499")


@pytest.mark.parametrize("model", MODELS[:2])
def test_a_large_result_is_cut_and_can_be_queried_also_after_compaction(tmp_path, model):
    def query(view):
        result_id = view.text.rpartition('{"id": "')[2].partition('"')[0]
        return python(f'print(json.loads(await read_result({{"id": "{result_id}"}}))[777]["label"])')

    ask = Call("ToolSearch", {"query": "select:run_python"})
    passes = (
        LOAD,
        rows(1000),
        query,
        first_line,
        Say("<summary>Rows.</summary>"),
        ask,
        python("print(6 * 7)"),
    )
    with StandIn(steps(*passes, first_line)) as api:
        claude = started(tmp_path, api, model=model)
        assert claude.ask("Look") == "raw-row-777"
        assert_clean(api, "raw-row-778")
        claude.ask("/compact", "-c")
        assert claude.ask("Again", "-c") == "42"
    assert api.refusals == []
    assert offered(api)[2] == ["read_result", "run_python"]
    assert "run_python" in offered(api)[-2]


def test_the_model_can_ask_for_scripts_by_name(tmp_path):
    ask = Call("ToolSearch", {"query": "select:mcp__my-k__rows,run_python"})
    with StandIn(steps(ask, python('print(await mcp__my_k__rows({"count": 0}))'), first_line)) as api:
        assert started(tmp_path, api).ask("Use a script") == "[]"
    assert offered(api)[:2] == [[], ["run_python"]]
    assert_clean(api, "read_result")


def test_small_jobs_cost_what_they_cost_alone(tmp_path):
    """One call is to a tool that Claude Code has named but not loaded, which it runs all the same."""
    passes = (
        LOAD,
        rows(2),
        Call("mcp__my-k__sleep", {}),
        Call("mcp__my-k__echo", {"count": 1}),
        Say("Done."),
    )
    tokens = []
    for name, run in (("a", None), ("b", ())):
        with StandIn(steps(*passes)) as api:
            claude = started(tmp_path / name, api, run=run)
            claude.env["ENABLE_TOOL_SEARCH"] = "true"
            claude.ask("Go")
        assert [call["tool"] for call in logged_calls(tmp_path / name / "calls")] == ["rows", "sleep", "echo"]
        assert_clean(api, "run_python")
        tokens.append([view.tokens for view in api.contexts])
    assert tokens[0] == tokens[1]


def test_the_classic_estimate_is_near_its_own_bill_for_a_result_that_it_saves_to_a_file(tmp_path):
    with StandIn(steps(LOAD, rows(9000), Say("Done."))) as alone:
        claude = started(tmp_path / "a", alone, run=None)
        claude.env["ENABLE_TOOL_SEARCH"] = "true"
        claude.ask("Count")
    ask = Call("ToolSearch", {"query": "select:mcp__my-k__rows,run_python"})
    script = python('print(len(await mcp__my_k__rows({"count": 9000})))')
    with StandIn(steps(ask, script, Say("Done."))) as api:
        claude = started(tmp_path / "b", api)
        claude.ask("Count")
    report = subprocess.check_output([*COMMAND, "report", "--json"], env=claude.env)
    assert json.loads(report)["classic"]["input_tokens"] == pytest.approx(alone.input_tokens, rel=0.1)


def test_with_its_servers_moved_the_classic_estimate_is_near_its_own_bill(tmp_path):
    """Alone, it defers the 200 tools that the job does not use."""
    schema = {"type": "object", "properties": {"id": {"type": "string", "description": "An id. " * 100}}}
    tools = [
        {"name": f"get_{n}", "inputSchema": schema, "annotations": {"readOnlyHint": True}} for n in range(200)
    ]
    (catalog := tmp_path / "many.json").write_text(json.dumps({"tools": tools}))

    def job(name, run, *passes):
        with StandIn(steps(*passes, Say("Done."))) as api:
            claude = started(tmp_path / name, api, run=run)
            claude.env["ENABLE_TOOL_SEARCH"] = "true"
            write_servers(claude.project / "k.json", {"my-k": kitchen(), "many": catalog_server(catalog)})
            claude.ask("Count")
        return claude, api

    _, alone = job("a", None, Call("ToolSearch", {"query": "select:mcp__my-k__rows"}), rows(3))
    claude, _ = job("b", ["--config", "k.json"], python('print(await my_k__rows({"count": 3}))'))
    report = json.loads(subprocess.check_output([*COMMAND, "report", "--json"], env=claude.env))
    assert report["calls"] == 1 and report["classic"]["passes"] == len(alone.contexts)
    assert report["classic"]["input_tokens"] == pytest.approx(alone.input_tokens, rel=0.05)


def test_a_job_of_many_calls_costs_less_than_half():
    alone, bridged = (measure({"hr": hr()}, "22 calls", way) for way in ("alone", "run, no config"))
    assert bridged.dollars < alone.dollars / 2


@pytest.mark.parametrize(
    ("name", "is_read"),
    [
        ("projects/p/s/tool-results/a.json", True),
        ("projects/p/s.json", False),
        ("projects/p/s/tool-results/../../../../tool-results/a.json", False),
    ],
)
def test_only_its_own_saved_results_are_read(tmp_path, name, is_read):
    for folder in ("projects/p/s/tool-results", "tool-results"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / name).write_text(json.dumps([{"type": "text", "text": "whole"}]))
    notice = Result(f"<persisted-output>\nOutput too large (58KB). Full output saved to: {tmp_path / name}\n")
    found = Profile().original_result(notice, tmp_path / "projects", 1000)
    assert (found.text == "whole", found.is_error) == (is_read, not is_read)
    assert Profile().original_result(notice, None, 1000).is_error
    assert Profile().original_result(notice, tmp_path / "projects", 10).is_error


@pytest.mark.parametrize("model", MODELS[:2])
def test_a_large_result_is_cut_again_when_the_store_is_lost(tmp_path, model):
    def read(view):
        return Call("read_result", {"id": view.text.rpartition('{"id": "')[2].partition('"')[0]})

    with StandIn(steps(LOAD, rows(1000), Say("Seen."), read, Say("Read."))) as api:
        claude = started(tmp_path, api, model=model, run=("--store", "memory://"))
        assert claude.ask("Look") == "Seen."
        assert claude.ask("Again", "-c") == "Read."
    assert "raw-row-777" not in api.contexts[-2].text and "raw-row-777" in api.contexts[-1].text
