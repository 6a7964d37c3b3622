"""`ptc-bridge init`, in a home with several clients."""

import json
import shlex
import sys

import pytest

from bridge.config import config_path, load_config
from tests.support.claude_code import write_servers
from tests.support.commands import cli, on_terminal
from tests.support.proxy import KITCHEN_SERVER, catalog_server, kitchen

SECRET = "made-up-secret-0123456789"


@pytest.fixture
def home(tmp_path, monkeypatch):
    noted = f"echo >> {tmp_path}/starts; exec {shlex.join([sys.executable, KITCHEN_SERVER])}"
    files = {
        ".cursor/mcp.json": {
            "mcpServers": {
                "kitchen": {"command": "sh", "args": ["-c", noted, "--token", SECRET]},
                "bridge": {"command": "/bin/ptc-bridge", "args": ["mcp"]},
                "broken": {"command": "${UNSET}"},
            }
        },
        ".gemini/settings.json": {"theme": "dark"},
        ".config/zed/settings.json": {
            "context_servers": {"kitchen": {"command": "other"}, "pantry": kitchen()}
        },
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(json.dumps(data))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert all(json.loads((tmp_path / name).read_text()) == data for name, data in files.items())


def policies():
    return {row["name"]: row["policy"] for row in json.loads(cli("tools", "--json").stdout)}


def test_on_a_terminal_it_asks_before_it_starts_anything(home):
    with on_terminal("init") as terminal:
        terminal.expect("Which servers?")
        terminal.type("1 2\n")
        terminal.expect("the same name")
        terminal.expect("Which servers?")
        terminal.type("1, pantry\n")
        terminal.expect("Start kitchen, pantry now")
        assert not (home / "starts").exists()
        terminal.type("y\n")
        for question, answer in (
            ("2 that may", "choose"),
            ("crash:", ""),
            ("write: Save", "allow"),
            ("2 that may", "ask"),
        ):
            terminal.expect(question)
            terminal.expect("[hide]: ")
            terminal.type(f"{answer}\n")
        terminal.expect("`ptc-bridge estimate` expects")
        terminal.expect("ptc-bridge approve")
        assert terminal.process.wait(30) == 0
    assert SECRET.encode() not in terminal.screen + (home / ".config/ptc-bridge/bridge.toml").read_bytes()
    found = policies()
    names = ("kitchen__echo", "kitchen__write", "kitchen__crash", "pantry__echo", "pantry__write")
    assert [found[name] for name in names] == ["allow", "allow", "deny", "allow", "ask"]


def test_without_a_terminal_flags_say_all_and_nothing_starts_or_is_lost(home):
    assert "Pass --yes" in cli("init", status=1).stderr
    done = cli("init", "--yes", "--allow", "kitchen__write")
    assert "'broken' is left out" in done.stderr
    assert "gemini" not in done.stdout + done.stderr
    assert not (home / "starts").exists()
    config = load_config()
    assert (list(config.servers), config.servers["kitchen"].command) == (["kitchen", "pantry"], "sh")
    assert [(rule.effect, rule.tools) for rule in config.rules] == [("allow", ["kitchen__write"])]

    path = home / ".config/ptc-bridge/bridge.toml"
    first = path.read_text()
    assert "--force" in cli("init", "--yes", status=1).stderr
    assert "no server above" in cli("init", "--yes", "--force", "--server", "nope", status=2).stderr
    assert path.read_text() == first
    done = cli("init", "--yes", "--force", "--start", "--from", ".config/zed/settings.json", "--server", "p*")
    assert "May write, so hidden: crash, write" in done.stdout
    assert (list(load_config().servers), path.with_name("bridge.toml.1.bak").read_text()) == (
        ["pantry"],
        first,
    )


def test_a_file_that_is_replaced_keeps_its_isolation(home):
    (home / "tools.json").write_text(json.dumps({"tools": []}))
    path = write_servers(home / "web.json", {"my web": catalog_server(home / "tools.json")})
    cli("init", "--yes", "--from", path)
    with config_path().open("a") as file:
        file.write('\n[servers."my web"]\nisolate = "user"\n')
    cli("init", "--yes", "--force", "--from", path)
    assert load_config().servers["my web"].isolate == "user"


def test_with_no_servers_it_says_what_to_do(home):
    assert "ptc-bridge demo" in cli("init", "--from", ".gemini/settings.json", status=1).stderr
