import json
import os
import shlex
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.support.commands import COMMAND
from tests.support.mcp_front import run_python, stdio_client, text_of, variables, write_config
from tests.support.proxy import kitchen

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@contextmanager
def started(folder, **settings):
    command = [*COMMAND, "mcp", "--config", write_config(folder, **settings)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | variables(folder), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, method, params):
    print(
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=process.stdin
    )
    process.stdin.flush()


def ask(process, method, params):
    send(process, method, params)
    return json.loads(process.stdout.readline())


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM])
def test_it_ends_cleanly_with_a_script_running(ending, tmp_path):
    log = tmp_path / "calls"
    with started(tmp_path, servers={"kitchen": kitchen(log)}) as process:
        assert ask(process, "initialize", HELLO)["result"]["serverInfo"]["name"] == "ptc-bridge"
        code = "print('noise')\nawait kitchen__sleep({'seconds': 200})"
        send(process, "tools/call", {"name": "run_python", "arguments": {"code": code}})
        while not log.exists():
            assert ask(process, "ping", {})["result"] == {}
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending) if ending else process.stdin.close()
        assert process.wait(30) == 0
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in process.stdout)
        assert "Traceback" not in process.stderr.read()
    running = psutil.wait_procs(children, timeout=0.5)[1]
    assert [child for child in running if child.status() != psutil.STATUS_ZOMBIE] == []


def test_initialize_does_not_wait_for_servers_and_bad_lines_do_no_harm(tmp_path):
    never = {"command": "sh", "args": ["-c", "cat > /dev/null"], "connect_timeout": 1000}
    with started(tmp_path, servers={"never": never}) as process:
        assert ask(process, "initialize", HELLO)["result"]["protocolVersion"] == "2025-06-18"
        print("not json", file=process.stdin)
        send(process, "ping", {})
        assert next(reply for reply in map(json.loads, process.stdout) if reply.get("id"))["result"] == {}


def test_a_bad_config_is_reported_on_standard_error(tmp_path):
    with started(tmp_path, default="maybe") as process:
        output, errors = process.communicate()
    assert (process.returncode, output) == (1, "")
    assert "default" in errors
    assert "Traceback" not in errors


async def test_a_config_that_lists_the_bridge_does_not_recurse(tmp_path):
    log, again = tmp_path / "starts", [*COMMAND, "mcp", "--config", str(tmp_path / "bridge.toml")]
    cleared = shlex.join(["env", "-i", *(f"{k}={v}" for k, v in variables(tmp_path).items()), *again])
    servers = {
        "itself": {"command": again[0], "args": again[1:]},
        "wrapped": {"command": "sh", "args": ["-c", f"echo >> {log}; exec {cleared}"]},
        "kitchen": kitchen(),
    }
    async with stdio_client(tmp_path, {"servers": servers}) as client:
        assert (await client.list_prompts()).prompts == []
        found = text_of(await client.call_tool("search_tools", {"query": "run_python search_tools"}))
        assert "__run_python" not in found
        assert '"PTC_BRIDGE_PARENT": "1"' in await run_python(client, "print(await kitchen__environment({}))")
    assert log.read_text() == "\n"


async def test_an_agents_rules_can_be_applied(tmp_path):
    settings = {
        "servers": {"kitchen": kitchen()},
        "agents": {"a": {"token": "agent-0123456789"}, "b": {"token": "other-0123456789"}},
        "rules": [{"effect": "allow", "tools": ["kitchen__write"], "agents": ["a"]}],
    }
    async with stdio_client(tmp_path, settings, "--agent", "a") as client:
        assert "saved" in await run_python(client, "print(await kitchen__write({}))")
