"""What the real Claude Code's hooks do to a script. Its notes take another form for each of the models."""

import json
import shlex

import pytest

from bridge.testing import Call, Say, StandIn, steps
from tests.clients.rig import histories, script
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.proxy import MODEL, kitchen, logged_calls

pytestmark = pytest.mark.parametrize("model", [MODEL, "claude-sonnet-4-6"])

LOAD = Call("ToolSearch", {"query": "select:mcp__k__echo,mcp__k__fail,mcp__k__write,run_python"})
# Spelled in two halves, since Claude Code's note also quotes the hook's command.
EXIT_2 = "printf '%s %s' wrong data >&2; exit 2"


def says(event, **fields):
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': {'hookEventName': event, **fields}}))}"


def hooked(tmp_path, api, model, event, matcher, command, **more):
    hooks = {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}
    allowed = "mcp__k__write" if event == "PermissionRequest" else "mcp__k"
    flags = ("--settings", json.dumps({"hooks": hooks}), f"--allowedTools={allowed}", "--mcp-config=k.json")
    more = {"run": (), "MCP_CONNECTION_NONBLOCKING": "false"} | more
    claude = ClaudeCode(tmp_path, api.url, *flags, model=model, **more)
    write_servers(claude.project / "k.json", {"k": kitchen(tmp_path / "calls")})
    return claude


def careless(*calls, engine="local"):
    """A script that goes on after any error."""
    return script(engine, "".join(f"try: await {call}\nexcept Exception: pass\n" for call in calls))


def write(entry, server="mcp__k"):
    return f'{server}__write({{"entry": {entry}}})'


def written(tmp_path):
    return [
        call["arguments"]["entry"] for call in logged_calls(tmp_path / "calls") if call["tool"] == "write"
    ]


@pytest.mark.parametrize(
    ("event", "tool", "command", "words"),
    [
        ("PostToolUse", "echo", EXIT_2, "wrong data"),
        (
            "PostToolUse",
            "echo",
            """echo '{"decision": "block", "reason": "wrong\\u0020data"}'""",
            "wrong data",
        ),
        ("PostToolUseFailure", "fail", EXIT_2, "wrong data"),
        ("PreToolUse", "echo", f": {'long ' * 80}; {EXIT_2}", "wrong data"),
        ("PreToolUse", "echo", says("PreToolUse", permissionDecision="deny"), "hook error"),
        ("PermissionRequest", "echo", says("PermissionRequest", decision={"behavior": "deny"}), "by hook"),
    ],
    ids=["after", "decision", "failure", "before", "deny", "permission"],
)
def test_after_a_block_no_script_writes_until_the_model_has_read_it(
    tmp_path, model, event, tool, command, words
):
    both = [careless(write(1), f"mcp__k__{tool}({{}})", write(2)), careless(write(3))]
    with StandIn(steps(LOAD, both, careless(write(4)), Say("Done."), Say("Again."))) as api:
        claude = hooked(tmp_path, api, model, event, f"mcp__k__{tool}", command)
        assert claude.ask("Go") == "Done."
        assert claude.ask("More", "-c") == "Again."
    assert written(tmp_path) == [1, 4]
    assert words in api.contexts[2].text and '- mcp__k__write({"entry":1})' in api.contexts[2].text
    assert set(histories(claude.home)[1:]) == {"restored"}
    assert api.refusals == api.cache_breaks == []


def test_a_block_of_a_direct_call_stops_the_script_beside_it(tmp_path, model):
    both = [Call("mcp__k__echo", {}), careless(write(1), write(2))]
    with StandIn(steps(LOAD, both, Say("Done."))) as api:
        hooked(tmp_path, api, model, "PostToolUse", "mcp__k__echo", EXIT_2).ask("Go")
    assert written(tmp_path) == [1] and "wrong data" in api.contexts[-1].text
    assert api.refusals == api.cache_breaks == []


def test_added_context_and_a_result_that_quotes_a_block_stop_nothing(tmp_path, model):
    quote = 'mcp__k__echo({"text": "PostToolUse:x hook blocking error from command"})'
    with StandIn(steps(LOAD, careless(quote, "mcp__k__fail({})", write(1), write(2)), Say("Done."))) as api:
        context = says("PostToolUse", additionalContext="from-hook")
        hooked(tmp_path, api, model, "PostToolUse", "mcp__k__.*", context).ask("Go")
    assert written(tmp_path) == [1, 2] and "from-hook" in api.contexts[-1].text


@pytest.mark.parametrize("engine", ["container", "local"])
@pytest.mark.parametrize(
    ("command", "entries"),
    [(EXIT_2, []), (says("PostToolUse", additionalContext="from-hook"), [1, 2])],
    ids=["block", "context"],
)
def test_only_a_block_holds_back_the_bridges_own_writes(tmp_path, model, engine, command, entries):
    find = Call("search_tools", {"query": "select:mcp__k__echo,mcp__k__write,own__write"})
    code = careless("mcp__k__echo({})", write(1, "own"), write(2), engine=engine)
    config = write_servers(tmp_path / "mcp.json", {"own": kitchen(tmp_path / "calls")})
    run = ["--config", config, "--allow", "*", "--engine", engine]
    with StandIn(steps(find, code, Say("Done."), Say("Done."))) as api:
        more = {"run": run, "ENABLE_TOOL_SEARCH": "false"}
        claude = hooked(tmp_path, api, model, "PostToolUse", "mcp__k__echo", command, **more)
        claude.ask("Go")
    assert claude.calls[0] == "mcp__k__echo" and written(tmp_path) == entries
