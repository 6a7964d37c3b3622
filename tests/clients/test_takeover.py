"""A server that the bridge takes from Claude Code keeps its limits, its environment and its roots."""

import json
import sys
from pathlib import Path

import pytest

from bridge.catalog import Tool
from bridge.config import Config
from bridge.gate import Explanation
from bridge.takeover.servers import servers_to_give_back, take_over
from bridge.takeover.session import ClaudeCodeSession
from bridge.testing import Call, Say, StandIn, steps
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.outside import program
from tests.support.proxy import catalog_server, kitchen, logged_calls

FROM_PROJECT = ["--config", ".mcp.json", "--allow", "*"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def last_result(view):
    return Say(view.results[-1].text)


def script(code):
    """The passes that load `run_python`, in either way that it is offered, run it, and repeat its output."""

    def load(view):
        search = "search_tools" if "search_tools" in view.tools else "ToolSearch"
        return Call(search, {"query": "select:run_python"})

    return steps(load, Call("run_python", {"code": code}), last_result)


def test_its_environment_roots_and_denied_tools_hold(tmp_path):
    code = """\
import json
found = json.loads(await kitchen__environment({}))
print(*(found.get(name) for name in ("EXPORTED", "IN_SETTINGS", "CLAUDE_PROJECT_DIR", "ANTHROPIC_API_KEY")))
print(await files__list_allowed_directories({}))
for name in ("kitchen__echo", "kitchen__rows", "kitchen__write"):
    try:
        await eval(name)({"count": 1})
    except Exception:
        print("no", name)
"""
    (extra := tmp_path / "extra").mkdir()
    with StandIn(script(code)) as api:
        flags = ("--disallowedTools=Bash(rm *),mcp__kitchen__rows", "--add-dir", str(extra))
        claude = ClaudeCode(tmp_path, api.url, *flags, run=FROM_PROJECT, EXPORTED="exported")
        servers = {
            "kitchen": kitchen(tmp_path / "calls"),
            "files": {"command": program("mcp-server-filesystem")},
        }
        write_servers(claude.project / ".mcp.json", servers)
        settings = {"permissions": {"deny": ["mcp__kitchen__wr*"]}, "env": {"IN_SETTINGS": "set"}}
        write(claude.home / ".claude/settings.json", settings)
        lines = claude.ask("Go").splitlines()
    assert claude.servers == []
    assert lines[0] == f"exported set {claude.project} None"
    assert lines[2:] == [str(claude.project), str(extra), "no kitchen__rows", "no kitchen__write"]
    assert [call["tool"] for call in logged_calls(tmp_path / "calls")] == ["environment", "echo"]


def test_a_server_stays_where_only_claude_code_can_keep_its_limits(tmp_path):
    calls = tmp_path / "calls"
    marked = {"name": "echo", "inputSchema": {}, "_meta": {"anthropic/requiresUserInteraction": True}}
    write(tmp_path / "marked.json", {"tools": [marked]})
    servers = dict.fromkeys(("asked", "hooked", "limited", "moved", "off"), kitchen(calls))
    servers["marked"] = catalog_server(tmp_path / "marked.json", calls)
    refuse = {"matcher": "mcp__hooked__e.*", "hooks": [{"type": "command", "command": "exit 2"}]}
    settings = {
        "permissions": {"allow": [f"mcp__{name}" for name in servers], "ask": ["mcp__asked__echo"]},
        "hooks": {"PreToolUse": [refuse]},
        "disabledMcpjsonServers": ["off"],
    }
    tried = ["mcp__asked__echo", "mcp__hooked__echo", "mcp__marked__echo", "mcp__limited__write"]
    job = {"description": "Review", "prompt": "Go", "subagent_type": "reviewer", "run_in_background": False}
    model = steps(
        Call("ToolSearch", {"query": f"select:{','.join(tried)},mcp__limited__rows"}),
        [Call(name, {"count": 1}) for name in (*tried, "mcp__limited__rows")],
        Call("Agent", job),
        [Call("mcp__limited__echo", {}), Call("limited__echo", {})],
        Say("Reviewed."),
        Say("Done."),
    )
    write(
        tmp_path / "bridge.toml",
        'import = "project/.mcp.json"\nrules = [{ effect = "deny", tools = ["*__write"] }]',
    )
    with StandIn(model) as api:
        run = ["--config", str(tmp_path / "bridge.toml"), "--allow", "*"]
        claude = ClaudeCode(tmp_path, api.url, run=run, MCP_CONNECTION_NONBLOCKING="false")
        write_servers(claude.project / ".mcp.json", servers)
        write(claude.home / ".claude/settings.json", settings)
        front = "name: reviewer\ndescription: Reviews.\ndisallowedTools: Write, mcp__limited"
        write(claude.project / ".claude/agents/reviewer.md", f"---\n{front}\n---\nReview.")
        assert claude.ask("Go") == "Done."
    assert claude.servers == ["asked", "hooked", "limited", "marked"]
    assert claude.stderr.count("It stays with Claude Code") == 4
    assert "off is left out: it is switched off in Claude Code" in claude.stderr
    assert [call["tool"] for call in logged_calls(calls)] == ["rows"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path / "project/.mcp.json", {"mcpServers": {"my.db": {"command": sys.executable}}})
    monkeypatch.chdir(tmp_path / "project")


def hook(matcher):
    return {"hooks": {"PreToolUse": [{"matcher": matcher}]}}


@pytest.mark.parametrize(
    ("path", "content", "flags", "stays"),
    [
        (".claude/settings.json", hook("Bash|Edit"), [], False),
        (".claude/settings.json", hook("mcp__other__.*"), [], False),
        (".claude/settings.json", hook(""), [], True),
        (".claude/settings.local.json", hook("Edit|mcp__my_db__drop"), [], True),
        ("../home/.claude/plugins/cache/shop/guard/1.0/hooks/hooks.json", hook("mcp__.*"), [], True),
        ("extra.json", hook("*"), ["--settings", "extra.json", "the prompt"], True),
        (".claude/agents/a.md", "---\ntools: Read, Grep\n---", [], False),
        (".claude/agents/a.md", "---\ntools: [Read, ToolSearch]\n---", [], True),
        ("../home/.claude/agents/x/a.md", "---\r\ndisallowedTools:\r\n  - mcp__*\r\n---", [], True),
        (
            ".claude/agents/a.md",
            "---\ndescription: Use: often\ndisallowedTools:\n- mcp__my_db\n---",
            [],
            True,
        ),
        (".claude/skills/a/SKILL.md", "---\ndisallowed-tools: Bash mcp__my_db__drop\n---", [], True),
        ("unused", "", ['--agents={"a": {"disallowedTools": ["mcp__my_db__*"]}}'], True),
        ("unused", "", ["--permission-mode", "plan"], True),
        ("unused", "", ["Explain --permission-mode plan", "--model", "plan"], False),
    ],
)
def test_each_place_that_may_hold_a_limit(project, path, content, flags, stays):
    write(Path(path), content)
    tools = [Explanation(Tool("my_db__drop", "my.db", "drop"), "allow", "")]
    assert bool(servers_to_give_back(tools, ClaudeCodeSession(flags))) == stays


def test_a_server_that_claude_code_never_had_gets_nothing_of_its(project):
    config = Config(servers={"my.db": {"command": "a"}, "ours": {"command": "b"}})
    servers = take_over(config, ClaudeCodeSession(["--disallowed-tools", "mcp__ours__drop"]), ()).servers
    assert (servers["my.db"].roots, "PATH" in servers["my.db"].inherited()) == ([Path.cwd()], True)
    assert (servers["ours"].roots, servers["ours"].inherited(), servers["ours"].exclude_tools) == (
        [],
        {},
        ["drop"],
    )


@pytest.mark.parametrize(
    "policy", [{"allowedMcpServers": []}, {"deniedMcpServers": [{"serverCommand": ["a"]}]}]
)
def test_a_server_under_a_policy_of_claude_codes_is_not_started(project, policy):
    config = take_over(
        Config(servers={"my.db": {"command": "a"}}), ClaudeCodeSession(["--settings", json.dumps(policy)]), ()
    )
    assert not config.servers
    assert "Claude Code decides" in config.skipped_servers["my.db"]
