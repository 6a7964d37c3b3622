"""`ptc-bridge run`, as a parent process."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from bridge.adapters.launcher.child import environment_for
from bridge.config import Config
from bridge.testing import StandIn, steps
from tests.clients.rig import log_path, run
from tests.support.claude_code import environment, write_servers
from tests.support.commands import COMMAND
from tests.support.proxy import KEY, MODEL, kitchen, turns

ASK = f"""\
import anthropic
print(anthropic.Anthropic().messages.with_raw_response.create(
    model="{MODEL}", max_tokens=99, messages=[{{"role": "user", "content": "Hello"}}]
).headers["x-bridge-history"])
"""
URL = "http://127.0.0.1:1234"


@pytest.fixture
def api():
    with StandIn(steps()) as api:
        yield api


def test_the_status_is_the_commands_and_the_log_is_private(tmp_path, api):
    done = run(tmp_path, api.url, "sh", "-c", "echo out; exit 7")
    assert (done.returncode, done.stdout) == (7, "out\n")
    [line] = done.stderr.splitlines()
    assert "No request came" in line
    assert log_path(tmp_path).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("./pyproject.toml", 126)])
def test_a_command_that_cannot_run(tmp_path, api, command, status):
    done = run(tmp_path, api.url, command)
    assert done.returncode == status
    assert done.stderr.startswith(f"Error: Cannot run {command}")


def test_a_bad_base_url_is_named(tmp_path):
    assert "ANTHROPIC_BASE_URL becomes the upstream" in run(tmp_path, "nonsense", "true").stderr


def test_a_request_without_tools_goes_untouched_to_the_named_upstream(tmp_path, api):
    config = write_servers(tmp_path / "mcp.json", {"kitchen": kitchen()})
    with StandIn(steps()) as other:
        flags = ("--config", config, "--upstream", api.url)
        done = run(tmp_path, other.url, *flags, "python", "-c", ASK, https_proxy=other.url)
    assert (done.stdout, len(turns(api)), other.requests) == ("untouched\n", 1, [])
    assert "passed untouched" in done.stderr


@pytest.mark.parametrize("upstream", ["", '[upstream]\napi_key = "the-bridges-key"'])
def test_the_command_gets_its_agents_token(tmp_path, api, upstream):
    agents = '[agents.a]\ntoken = "token-of-a"\n[agents.b]\ntoken = "token-of-b"\n'
    (config := tmp_path / "bridge.toml").write_text(agents + upstream)
    assert "--agent should be one of: a, b" in run(tmp_path, api.url, "--config", config, "true").stderr
    assert run(tmp_path, api.url, "--config", config, "--agent", "b", "python", "-c", ASK).returncode == 0
    headers = json.dumps(turns(api)[0].headers)
    assert ("the-bridges-key" if upstream else KEY) in headers
    assert "token-of" not in headers


def test_the_command_inherits_no_other_secret_of_the_bridge():
    agents = {"a": {"token": "token-of-a"}, "b": {"token": "token-of-b"}}
    hook = {"webhook_url": URL, "webhook_secret": "signs-approvals"}
    config = Config(
        agents=agents, operator_token="operator", upstream={"api_key": "real-key"}, approvals=hook
    )
    inherited = {"B": "token-of-b", "O": "operator", "ANTHROPIC_API_KEY": "real-key", "KEPT": "x"}
    inherited["BRIDGE_APPROVALS_WEBHOOK_SECRET"] = "signs-approvals"
    expected = {"KEPT": "x", "ANTHROPIC_API_KEY": "token-of-a", "ANTHROPIC_BASE_URL": URL}
    assert environment_for(inherited, config, URL, "token-of-a") == expected


@pytest.mark.parametrize(("given", "hosts"), [("", "127.0.0.1"), ("intra", "intra,127.0.0.1"), ("*", "*")])
def test_a_proxy_does_not_catch_the_bridges_url(given, hosts):
    variables = environment_for({"HTTP_PROXY": URL, "NO_PROXY": given}, Config(), URL, None)
    assert variables["no_proxy"] == variables["NO_PROXY"] == hosts


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_passed_on(tmp_path, api, number):
    with subprocess.Popen(
        [*COMMAND, "run", "sh", "-c", "echo ready; exec sleep 60"],
        env=environment(tmp_path, api.url),
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 128 + number


def test_ctrl_c_reaches_the_command_once_and_leaves_the_proxy_up(tmp_path, api):
    code = f"""\
import os, signal
seen = []
signal.signal(signal.SIGINT, lambda *_: (seen.append(1), os.write(1, b"interrupted\\n")))
print("ready")
typed = input()
{ASK}
print("saw", len(seen), typed)
"""
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", take_terminal, *COMMAND, "run", "python", "-c", code]
    with (
        subprocess.Popen(command, env=environment(tmp_path, api.url), stdin=terminal) as process,
        open(keyboard, "rb") as screen,
    ):
        os.close(terminal)
        assert screen.readline().strip() == b"ready"
        os.write(keyboard, b"\x03")
        while b"interrupted" not in screen.readline():
            pass
        os.write(keyboard, b"hello\n")
        assert [screen.readline().strip() for _ in range(3)] == [b"hello", b"untouched", b"saw 1 hello"]
        assert process.wait(30) == 0
