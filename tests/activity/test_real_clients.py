"""Real clients hold a conversation with activity shown, and the cached prefix holds."""

import json
from pathlib import Path

import pytest

from bridge.adapters.launcher import launch
from bridge.adapters.launcher.claude_code import ClaudeCode as ClaudeCommand
from bridge.config import Config
from bridge.testing import Call, Say, StandIn, steps
from tests.activity.test_in_reply import assert_unread
from tests.clients.rig import assert_clean, histories, run, script
from tests.clients.test_claude_code import BASH, COUNT, bridged, search
from tests.clients.test_examples import python_for
from tests.clients.test_typescript import example
from tests.support.claude_code import write_servers
from tests.support.proxy import kitchen

HERE = Path(__file__).parent
WRITE = Call("kitchen__write", {"entry": 1})
MARKS = {"text": "⟦· ", "blocks": "mcptoolu_"}


@pytest.mark.parametrize(("show", "engine"), [("text", "container"), ("blocks", "local")])
@pytest.mark.parametrize("client", ["typescript", "vercel", "pydantic-ai"])
def test_three_turns(tmp_path, client, show, engine):
    if client == "pydantic-ai":
        command = (python_for(client), HERE / "chat.py")
    else:
        command = (*example(tmp_path, HERE / "chat.mjs"), client)
    count, write = script(engine, COUNT), script(engine, 'await kitchen__write({"entry": 1})')
    passes = (
        [Say("On it."), Call("search_tools", {"query": "kitchen__rows kitchen__write"})],
        count,
        Say("One."),
    )
    config = write_servers(tmp_path / "mcp.json", {"kitchen": kitchen()})
    flags = ("--config", config, "--allow", "*", "--engine", engine, "--show", show)
    with StandIn(steps(*passes, write, Say("Two."), count, Say("Three."))) as api:
        done = run(
            tmp_path, api.url, *flags, "--", *command, "First", "Second", "Third", BRIDGE_ATTACH="always"
        )
    assert done.returncode == 0, done.stderr
    for reply, answer in zip(done.stdout.splitlines(), ("One.", "Two.", "Three."), strict=True):
        assert MARKS[show] in reply and answer in reply
    assert histories(tmp_path) == ["new", "restored", "restored"]
    assert_clean(api, "raw-row")
    assert_unread(api)


@pytest.mark.parametrize("show", ["text", "blocks"])
def test_claude_code_gets_text_either_way(tmp_path, show):
    count = script("local", COUNT)
    with StandIn(steps(search, [BASH, count], Say("One."), WRITE, Say("Two."), count, Say("Three."))) as api:
        claude = bridged(tmp_path, api, BRIDGE_SHOW=show)
        for answer, flags in (("One.", ()), ("Two.", ("-c",)), ("Three.", ("-c",))):
            assert claude.ask(f"Say {answer}", *flags).endswith(answer)
            assert MARKS["text"] in json.dumps(claude.events, ensure_ascii=False)
    assert histories(claude.home) == ["new", *["restored"] * 3]
    assert_clean(api, "raw-row")
    assert_unread(api)


@pytest.mark.parametrize(
    ("command", "on_terminal", "settings", "show"),
    [
        ("claude", True, {}, "text"),
        ("opencode", True, {}, "text"),
        ("claude", True, {"show": "none"}, "none"),
        ("claude", False, {}, "none"),
        ("claude -p Hello", True, {}, "none"),
        ("python agent.py", True, {}, "none"),
    ],
)
def test_run_shows_text_only_where_a_person_reads_it(
    monkeypatch, tmp_path, command, on_terminal, settings, show
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    words = command.split()
    claude = ClaudeCommand.within(words)
    assert launch._with_defaults(Config(**settings), words, claude, is_interactive=on_terminal).show == show
