import os
import re

import anyio
import pytest

from bridge.testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.commands import COMMAND
from tests.support.mcp_front import http_bridge
from tests.support.outside import ROOT, program
from tests.support.proxy import hr

# The others need tools, resources or prompts of fixed names, or features that the bridge does not declare.
SCENARIOS = {
    "2025-11-25": [
        "server-initialize",
        "server-session-lifecycle",
        "ping",
        "tools-list",
        "resources-list",
        "prompts-list",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
    ],
    "2026-07-28": [
        "server-stateless",
        "tools-list",
        "resources-list",
        "prompts-list",
        "sep-2164-resource-not-found",
        "caching",
        "http-header-validation",
        "dns-rebinding-protection",
    ],
}
# Two checks of `server-stateless` call a tool named `test_missing_capability`.
NEED_A_FIXTURE = ["sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"]


@pytest.mark.parametrize("version", SCENARIOS)
async def test_the_generic_conformance_scenarios_pass(version, desk, tmp_path):
    env = {"PATH": f"{ROOT / '.tools/node22/bin'}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)}
    suite = [program("conformance"), "server", "--spec-version", version]
    async with http_bridge(servers={"desk": desk("desk")}) as (bridge, url):
        await bridge.ready()
        for scenario in SCENARIOS[version]:
            command = [*suite, "--url", url, "--scenario", scenario]
            done = await anyio.run_process(command, env=env, cwd=tmp_path, check=False)
            report = done.stdout.decode() + done.stderr.decode()
            excused = NEED_A_FIXTURE if scenario == "server-stateless" else []
            assert re.findall(r"\[([\w-]+) *\] \S*FAILURE", report) == excused, report
            assert re.search(rf"Passed: [1-9]\d*/\d+, {len(excused)} failed", report), report


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_claude_code_answers_the_task(transport, tmp_path):
    path = str(tmp_path / "mcp.json")
    async with http_bridge(servers={"hr": hr()} if transport == "http" else {}) as (_, url):
        entry = {
            "stdio": {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp", "--config", path]},
            "http": {"type": "http", "url": url},
        }[transport]
        write_servers(tmp_path / "mcp.json", {"hr": hr(), "bridge": entry})
        flags = ["--mcp-config", write_servers(tmp_path / "claude.json", {"bridge": entry})]
        with StandIn(TaskModel([BUDGET_TASK])) as api:
            claude = ClaudeCode(tmp_path, api.url, *flags, "--allowedTools", "mcp__bridge")
            assert budget_answer() in await anyio.to_thread.run_sync(claude.ask, BUDGET_TASK.prompt)
    assert {"mcp__bridge__search_tools", "mcp__bridge__run_python"} <= set(claude.calls)
    assert not any("rcpt-" in view.text for view in api.contexts)
