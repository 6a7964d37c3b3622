"""The real Claude Code, under `ptc-bridge run`."""

import json

import pytest

from bridge.testing import Call, Cut, Say, StandIn, steps
from tests.clients.rig import assert_clean, bulk, histories, logged_turns, script
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.proxy import MODEL, kitchen, logged_calls, turns

BASH = Call("Bash", {"command": "echo from-bash"})
COUNT = 'import json\nprint(len(json.loads(await kitchen__rows({"count": 50}))), "rows")'
ALLOWED = "--allowedTools=Bash,WebSearch,mcp__kitchen"


def search(view):
    name = "search_tools" if "search_tools" in view.tools else "ToolSearch"
    return Call(name, {"query": "select:kitchen__rows,kitchen__write"})


def both_results(view):
    return Say(" and ".join(result.text.split("\n")[0] for result in view.results[-2:]))


def hook_settings():
    said = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "from-hook"}}
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": f"echo '{json.dumps(said)}'"}]}]}
    return json.dumps({"hooks": hooks})


def bridged(tmp_path, api, engine="local", **more):
    servers = {"kitchen": kitchen(tmp_path / "calls"), "bulk": bulk(tmp_path)}
    config = write_servers(tmp_path / "mcp.json", servers)
    flags = ["--config", config, "--allow", "*", "--engine", engine]
    return ClaudeCode(tmp_path, api.url, ALLOWED, run=flags, **more)


@pytest.mark.parametrize(
    ("engine", "model"), [("container", MODEL), ("local", MODEL), ("local", "claude-haiku-4-5")]
)
def test_mixed_turns_are_restored_when_it_is_resumed(tmp_path, engine, model):
    own_search = Call("ToolSearch", {"query": "select:WebFetch"})
    write = Call("kitchen__write", {"entry": 1})
    passes = (search, [BASH, script(engine, COUNT)], both_results, own_search, [BASH, write], both_results)
    with StandIn(steps(*passes)) as api:
        claude = bridged(tmp_path, api, engine, model=model)
        assert claude.ask("First") == "from-bash and 50 rows"
        assert claude.calls == ["Bash"]
        assert claude.ask("Second", "-c") == 'from-bash and {"saved": {"entry": 1}}'
    assert_clean(api, "raw-row")
    assert histories(claude.home) == ["new", *["restored"] * 4]
    assert len(api.contexts) == len(passes)
    assert "50 rows" in api.contexts[-1].text


@pytest.mark.parametrize("engine", ["container", "local"])
def test_a_write_is_not_made_again_after_a_cut_stream(tmp_path, engine):
    write = script(engine, 'print(await kitchen__write({"entry": 1}))')
    cuts = [Cut(12)]

    def fault(body):
        return cuts.pop() if cuts and "saved" in json.dumps(body["messages"][-1]) else None

    model = steps(search, [Say("Saving."), write], Say("Cut short. " * 40), write, Say("Saved."))
    with StandIn(model, fault=fault) as api:
        claude = bridged(tmp_path, api, engine)
        assert claude.ask("Save it") == "Saved."
    assert api.refusals == []
    assert histories(claude.home) == ["new", "resumed"]
    assert len(logged_calls(tmp_path / "calls")) == 1


@pytest.mark.parametrize("engine", ["container", "local"])
def test_found_tools_outlive_compaction(tmp_path, engine):
    count = script(engine, COUNT)
    with StandIn(steps(search, [BASH, count], Say("One."), Say("<summary>Rows.</summary>"), count)) as api:
        claude = bridged(tmp_path, api, engine)
        claude.ask("First")
        claude.ask("/compact", "-c")
        assert claude.ask("Again", "-c").endswith("50 rows\n")
    assert api.refusals == []
    assert histories(claude.home) == ["new", "restored", "restored", "rebuilt"]


@pytest.mark.parametrize("engine", ["container", "local"])
@pytest.mark.parametrize("model", [MODEL, "claude-sonnet-4-6"], ids=["beside", "inside"])
def test_its_notes_on_adopted_results_reach_the_model_and_not_the_script(tmp_path, engine, model):
    code = """\
import asyncio, json
texts = await asyncio.gather(*(mcp__kitchen__rows({"count": n}) for n in (3, 4)))
print([len(json.loads(text)) for text in texts], json.loads(await mcp__kitchen__write({"entry": 1})))
"""
    servers = write_servers(tmp_path / "mcp.json", {"kitchen": kitchen(), "bulk": bulk(tmp_path)})
    flags = (ALLOWED, f"--mcp-config={servers}", "--settings", hook_settings())
    find = Call("search_tools", {"query": "mcp__kitchen__rows mcp__kitchen__write"})
    with StandIn(steps(find, script(engine, code))) as api:
        claude = ClaudeCode(
            tmp_path, api.url, *flags, run=["--engine", engine], model=model, ENABLE_TOOL_SEARCH="false"
        )
        assert claude.ask("Count") == "[3, 4] {'saved': {'entry': 1}}\n"
    assert claude.calls == ["mcp__kitchen__rows", "mcp__kitchen__rows", "mcp__kitchen__write"]
    assert "from-hook" in api.contexts[-1].text
    assert_clean(api, "raw-row")
    assert histories(claude.home) == ["new", "restored", "restored"]


@pytest.mark.parametrize("limits", [{"tools": ["Read"]}, {"disallowedTools": ["ToolSearch"]}, {}])
def test_a_subagent_with_a_list_of_tools_gets_none_of_ours(tmp_path, limits):
    agents = json.dumps({"reviewer": {"description": "Reviews.", "prompt": "Review.", **limits}})
    job = {"description": "Review", "prompt": "Go", "subagent_type": "reviewer", "run_in_background": False}
    with StandIn(steps(Call("Agent", job), Say("Fine."), Say("Done."))) as api:
        bridged(tmp_path, api).ask("Have it reviewed", "--agents", agents)
    assert ("run_python" in api.contexts[1].tools) == (not limits)


def test_its_web_search_request_gets_no_tools_of_ours(tmp_path):
    calls = (Call("ToolSearch", {"query": "select:WebSearch"}), Call("WebSearch", {"query": "tide tables"}))
    with StandIn(steps(*calls, Say("Found."), Say("Done."))) as api:
        assert bridged(tmp_path, api).ask("Look it up") == "Done."
    assert [tool["name"] for tool in turns(api)[2].body["tools"]] == ["web_search"]


@pytest.mark.parametrize("flags", [(), ("--settings", '{"deniedMcpServers": [{"serverName": "off"}]}')])
def test_it_keeps_the_servers_that_the_bridge_does_not_serve(tmp_path, flags):
    broken = {"command": str(tmp_path / "missing")}
    config = write_servers(tmp_path / "mcp.json", {"a": kitchen(), "b": kitchen(), "failed": broken})
    with StandIn(steps()) as api:
        claude = ClaudeCode(tmp_path, api.url, *flags, run=["--config", config])
        starts = tmp_path / "starts"
        counted = {"command": "sh", "args": ["-c", 'echo >> "$0"', str(starts)]}
        write_servers(claude.project / ".mcp.json", {"a": counted, "other": kitchen(), "off": kitchen()})
        write_servers(claude.home / ".claude.json", {"b": counted, "failed": kitchen()})
        claude.ask("Hello")
    assert claude.servers == ["failed", *([] if flags else ["off"]), "other"]
    assert not starts.exists()
    assert "The server failed is left out" in claude.stderr
    [view] = api.contexts
    assert "ToolSearch" in view.tools
    assert "mcp__other__echo" in view.text
    assert "mcp__a__" not in view.text


def test_a_base_url_in_its_settings_becomes_the_upstream(tmp_path):
    with StandIn(steps()) as unused, StandIn(steps()) as gateway:
        claude = bridged(tmp_path, unused)
        settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": gateway.url}})
        (claude.home / ".claude" / "settings.json").write_text(settings)
        claude.ask("Hello")
        assert (len(logged_turns(claude.home)), len(turns(gateway)), unused.requests) == (1, 1, [])

        (claude.project / ".claude").mkdir(exist_ok=True)
        (claude.project / ".claude" / "settings.json").write_text(settings)
        with pytest.raises(AssertionError, match="name the URL with --upstream"):
            claude.ask("Hello")
