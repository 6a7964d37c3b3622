"""The TypeScript SDK and the Vercel AI SDK, under `ptc-bridge run`."""

import shutil
from collections import Counter

import pytest

from bridge.testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from tests.clients.rig import assert_clean, bulk, histories, run
from tests.support.claude_code import write_servers
from tests.support.outside import ROOT
from tests.support.proxy import hr, logged_calls, turns


def example(folder, name):
    """The command that runs an example. Node looks for its packages beside the file."""
    node, packages = ROOT / ".tools/node22/bin/node", ROOT / ".tools/node/node_modules"
    if not (node.exists() and (packages / "ai").exists()):
        pytest.skip("needs Node 22 and the packages that `make test` installs")
    (folder / "node_modules").symlink_to(packages)
    return node, shutil.copy(ROOT / "examples" / name, folder)


@pytest.mark.parametrize("engine", ["container", "local"])
def test_the_typescript_sdk_holds_a_conversation_with_the_bridges_servers(tmp_path, engine):
    command = (*example(tmp_path, "quickstart.mjs"), BUDGET_TASK.prompt, "Good morning.")
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        flags = ("--config", "examples/mcp.json", "--engine", engine)
        done = run(tmp_path, api.url, *flags, "--", *command, BRIDGE_ATTACH="always")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0] == budget_answer()
    assert histories(tmp_path) == ["new", "restored"]
    assert_clean(api, "rcpt-")


@pytest.mark.parametrize(("engine", "version"), [("container", ""), ("local", "/v1")])
def test_a_vercel_agent_keeps_its_own_servers_and_sees_every_call(tmp_path, engine, version):
    call_log = tmp_path / "calls"
    servers = write_servers(tmp_path / "mcp.json", {"hr": hr(call_log), "bulk": bulk(tmp_path)})
    command = (*example(tmp_path, "vercel_ai_agent.mjs"), servers, BUDGET_TASK.prompt)
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        # Its users' own base URL ends in /v1.
        done = run(tmp_path, api.url + version, "--engine", engine, "--", *command)
    assert done.returncode == 0, done.stderr
    *printed, answer = done.stdout.splitlines()
    assert answer == budget_answer()
    shown = Counter(line.split()[1] for line in printed if line.startswith("call:"))
    assert shown == Counter(call["tool"] for call in logged_calls(call_log))
    assert shown["get_expenses"] >= 20
    assert all(len(request.body["tools"]) < 15 for request in turns(api))
    assert set(histories(tmp_path)[1:]) == {"restored"}
    assert_clean(api, "rcpt-")
