import ast
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bridge.catalog import Shapes, Tool
from bridge.config import Limits
from bridge.store import open_store
from tests.support.commands import (
    cli,
    descendants,
    eventually,
    is_running,
    on_terminal,
    started,
    write_config,
)
from tests.support.proxy import kitchen

AWKWARD = str(Path(__file__).parents[1] / "support" / "mcp_awkward.py")
RULES = """
[agents.finance]
token = "finance-token-0123456789"
[agents.intern]
token = "intern-token-0123456789"
[[rules]]
effect = "allow"
tools = ["k__write"]
agents = ["finance"]
args = { count = { maximum = 100 } }
[[rules]]
effect = "deny"
tools = ["k__environment"]
"""


def awkward(**settings):
    return {"command": sys.executable, "args": [AWKWARD, json.dumps(settings)]}


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path, {"k": kitchen(), "broken": {"command": "no-such-program"}}, RULES)


async def test_tools_gives_policy_cost_and_shape_and_names_a_broken_server(config):
    async with open_store(None, Limits()) as store:
        await Shapes(store).learn("someone", Tool("k__rows", "k", "rows"), '[{"id": 1, "label": "x"}]', {})
    done = cli("tools", "--config", config, "--agent", "finance", "--json")
    tools = {row["name"]: row for row in json.loads(done.stdout)}
    assert (tools["k__rows"]["server"], tools["k__rows"]["tool"]) == ("k", "rows")
    assert "label" in tools["k__rows"]["shape"] and tools["k__rows"]["tokens"] > 10
    policies = {name: tools[f"k__{name}"]["policy"] for name in ("rows", "write", "environment", "crash")}
    assert policies == {"rows": "allow", "write": "conditional", "environment": "deny", "crash": "deny"}
    assert "rule 1" in tools["k__write"]["reason"] and "rule 2" in tools["k__environment"]["reason"]
    assert "'broken' failed: cannot run 'no-such-program'" in done.stderr

    table = cli("tools", "--config", config, "--agent", "intern").stdout
    assert next(line for line in table.splitlines() if "k__write" in line).split()[1] == "deny"
    assert "34 tools on 1 server. The model can find 31" in table


def test_tools_waits_for_the_live_listing(tmp_path):
    listing = tmp_path / "tools.json"
    script = f'exec "{sys.executable}" "{AWKWARD}" "$(cat "{listing}")"'
    config = write_config(tmp_path, {"it": {"command": "sh", "args": ["-c", script]}})
    for name in ("old", "new"):
        listing.write_text(json.dumps({"delay": 0.3, "tools": [{"name": name, "inputSchema": {}}]}))
        assert [row["tool"] for row in json.loads(cli("tools", "--config", config, "--json").stdout)] == [
            name
        ]


def test_mistakes_are_named(config, tmp_path):
    assert (
        "The config has: finance, intern" in cli("tools", "--config", config, "--agent", "x", status=2).stderr
    )
    assert "--config" in cli("tools").stderr
    assert "give it once" in cli("tools", "--config", config, "--config", config, status=2).stderr
    config = write_config(tmp_path, {"broken": {"command": "no-such-program"}})
    assert "no-such-program" in cli("search", "x", "--config", config, status=1).stderr


def test_search_prints_stubs_and_tells_of_tools_that_the_default_hides(tmp_path):
    config = write_config(tmp_path, {"k": kitchen()})
    done = cli("search", "inventory", "rows", "--limit", 1, "--config", config)
    [function] = ast.parse(done.stdout).body
    assert function.name == "k__rows" and "count?: int" in ast.get_docstring(function)
    assert done.stderr == ""
    done = cli("search", "save a ledger entry", "--config", config)
    assert "k__write" in done.stderr and "--allow" in done.stderr and "k__write" not in done.stdout
    assert "async def k__write" in cli("search", "ledger entry", "--config", config, "--allow", "k__*").stdout


def test_search_heads_each_answer_with_its_query(config):
    with started("search", "-", "--config", config, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        output = process.communicate(b"photograph\nk__echo\n")[0].decode()
    order = [output.index(text) for text in ("## photograph", "def k__picture", "## k__echo", "def k__echo")]
    assert order == sorted(order)


def test_search_answers_each_line_before_it_reads_the_next(config):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    lines = {
        b"photograph\n": ["k__picture"],
        b"\n": [],
        b"  \r\n": [],
        b"\xff\x00\x1b\n": [],
        "a\u2028\x85\x0b\rphotograph\n".encode(): ["k__picture"],
        b"environment\n": [],
        b"zzz " * 100_000 + b"\n": [],
    }
    with started("search", "--json", "-", "--limit", 1, "--config", config, **pipes) as process:
        for line, names in lines.items():
            process.stdin.write(line)
            process.stdin.flush()
            assert [row["name"] for row in json.loads(process.stdout.readline())] == names, line[:30]
        assert json.loads(process.communicate(b"k__echo")[0])[0]["tool"] == "echo"
        assert process.returncode == 0


def test_text_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    config = write_config(tmp_path, {"it": awkward(tools=[{"name": "paint", "description": "画"}])})
    done = cli("search", "paint", "--config", config, "--allow", "*", env={"PYTHONIOENCODING": "latin-1"})
    assert "\\u753b" in done.stdout


def test_text_from_a_tool_cannot_steer_a_terminal(tmp_path):
    description = "[blink]paint[/blink] \x1b]0;title\x07 \x9b2J \u202e :smile:"
    config = write_config(tmp_path, {"it": awkward(tools=[{"name": "paint", "description": description}])})
    with on_terminal("search", "paint", "--config", config, "--allow", "*") as terminal:
        terminal.expect(':smile:"""')
    assert b"[blink]paint[/blink]" in terminal.screen and b"\x1b[1;36mit__paint" in terminal.screen
    assert not any(code.encode() in terminal.screen for code in ("\x1b]", "\x07", "\x9b", "\u202e"))
    printed = cli("tools", "--config", config, "--json").stdout
    assert printed.strip().isprintable() and json.loads(printed)[0]["description"] == description


@pytest.mark.parametrize("command", [["tools"], ["search", "x"], ["doctor", "--port", 0]])
def test_ctrl_c_leaves_no_child(tmp_path, command):
    slow = awkward(delay=100)
    config = write_config(tmp_path, {"slow": slow})
    with started(*command, "--config", config, stderr=subprocess.PIPE) as process:
        children = eventually(lambda: len(found := descendants(process.pid)) >= 2 and found)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].strip() == b"Aborted!"
    assert not any(map(is_running, children))
