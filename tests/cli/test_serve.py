import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from bridge.testing import Call, Say, StandIn
from tests.support.commands import cli, descendants, eventually, is_running, served, write_config
from tests.support.proxy import KEY, KITCHEN_SERVER, MODEL, kitchen, logged_calls, text_of


def caller(view):
    """Makes the call that the user spells out, and says its result."""
    return [Say(view.results[-1].text)] if view.results else [Call(*json.loads(view.question))]


def ask(bridge, *call, key=KEY):
    with anthropic.Anthropic(base_url=bridge.url, api_key=key, max_retries=0) as client:
        messages = [{"role": "user", "content": json.dumps(call)}]
        return text_of(client.messages.create(model=MODEL, max_tokens=500, messages=messages))


DIRECT = 'engine = "direct"\nsearch = "off"\n'


@pytest.fixture
def api():
    with StandIn(caller) as api:
        yield api


def test_it_is_ready_once_every_server_has_connected_or_failed(tmp_path, api, unused_port):
    go = tmp_path / "go"
    wait = f'until [ -e "{go}" ]; do sleep 0.05; done; exec "{sys.executable}" "{KITCHEN_SERVER}"'
    servers = {
        "k": {"command": "sh", "args": ["-c", wait]},
        "gone": {"url": f"http://127.0.0.1:{unused_port}/mcp"},
    }
    with served(tmp_path, api, "--config", write_config(tmp_path, servers, DIRECT)) as bridge:
        assert (bridge.get("/healthz").status_code, bridge.get("/readyz").status_code) == (200, 503)
        go.touch()
        assert bridge.event("ready")["servers"] == {"k": "ready", "gone": "failed"}
        assert bridge.get("/readyz").status_code == 200
        assert f"127.0.0.1:{unused_port}" in bridge.event("server failed")["error"]
        assert ask(bridge, "k__echo", {"count": 1}) == '{"count": 1}'
        assert all({"level", "timestamp"} <= line.keys() and "exception" not in line for line in bridge.log())


def test_sighup_reloads_the_rules_and_a_bad_file_leaves_the_old(tmp_path, api):
    rule = '[[rules]]\neffect = "deny"\ntools = ["k__echo"]\nargs = { count = { minimum = 5 } }\n'
    config = write_config(tmp_path, {"k": kitchen()}, DIRECT)
    with served(tmp_path, api, "--config", config) as bridge:
        assert ask(bridge, "k__echo", {"count": 9}) == '{"count": 9}'
        config.write_text(config.read_text() + rule + rule.replace("k__echo", "k__ecko"))
        bridge.process.send_signal(signal.SIGHUP)
        bridge.event("config reloaded")
        bridge.event("rule 2 (deny k__ecko) matches no tool")
        assert "Policy refused" in ask(bridge, "k__echo", {"count": 8})
        config.write_text(config.read_text().replace("effect", "efect"))
        bridge.process.send_signal(signal.SIGHUP)
        assert "efect" in bridge.event("the old config stays in force")["error"]
        assert "Policy refused" in ask(bridge, "k__echo", {"count": 7})
        assert ask(bridge, "k__echo", {"count": 1}) == '{"count": 1}'


@pytest.mark.parametrize(
    ("signals", "seconds", "drains"),
    [([signal.SIGTERM], 60, True), ([signal.SIGTERM], 1, False), ([signal.SIGINT, signal.SIGINT], 60, False)],
)
def test_a_turn_is_drained_until_the_limit_or_a_second_ctrl_c(tmp_path, api, signals, seconds, drains):
    calls = tmp_path / "calls"
    config = write_config(tmp_path, {"k": kitchen(calls)}, f"{DIRECT}drain_seconds = {seconds}")
    with served(tmp_path, api, "--config", config) as bridge, ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, bridge, "k__sleep", {"seconds": 1.5 if drains else 100})
        eventually(lambda: logged_calls(calls))
        children = descendants(bridge.process.pid)
        for each in signals:
            bridge.process.send_signal(each)
            assert bridge.event("stopping")["running_turns"] == 1
        assert bridge.process.wait(20) == 0
        if drains:
            assert reply.result() == '{"seconds": 1.5}'
        else:
            assert isinstance(reply.exception(), anthropic.APIError)
        assert [line for line in bridge.log() if "exception" in line] == []
        assert bridge.event("turn")["outcome"] == ("end_turn" if drains else "cancelled")
    assert children and not any(map(is_running, children))


def test_bridge_token_guards_all_but_the_probes(tmp_path, api):
    token = "agent-token-0123456789"
    env = {"BRIDGE_TOKEN": token, "BRIDGE_UPSTREAM_API_KEY": KEY}
    with served(
        tmp_path, api, "--config", write_config(tmp_path, {"k": kitchen()}, DIRECT), env=env
    ) as bridge:
        assert ask(bridge, "k__echo", {}, key=token) == "{}"
        with pytest.raises(anthropic.AuthenticationError):
            ask(bridge, "k__echo", {}, key="wrong")
        assert (bridge.get("/healthz").status_code, bridge.get("/v1/models").status_code) == (200, 401)
    assert {request.headers["x-api-key"] for request in api.requests} == {KEY}
    assert token not in str([api.requests, bridge.log()])


def test_a_taken_port_is_named_before_any_server_starts(tmp_path, api, taken_port):
    config = write_config(tmp_path, {"it": {"command": "touch", "args": [str(tmp_path / "started")]}})
    done = cli("serve", "--config", config, "--port", taken_port, "--upstream", api.url, status=1)
    assert f"127.0.0.1:{taken_port}: Address already in use" in done.stderr
    assert not (tmp_path / "started").exists()


def test_beyond_loopback_it_wants_tokens_before_it_binds(api, taken_port):
    # An attempt to bind would be reported as a taken port.
    done = cli("serve", "--host", "0.0.0.0", "--port", taken_port, "--upstream", api.url, status=1)
    assert "Set BRIDGE_TOKEN" in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "bridge.toml"),
        ("engine = ", "line 1"),
        ('[[rules]]\neffect = "allow"\ntools = ["*"]\nagents = ["nobody"]', "nobody"),
        ('[[rules]]\neffect = "allow"\ntools = ["*"]\nargs = { a = { maximum = "x" } }', "'a'"),
        ('store = "ftp://x"', "ftp://"),
    ],
)
def test_a_bad_config_gets_its_cause(tmp_path, api, text, cause):
    config = tmp_path / "bridge.toml"
    if text:
        config.write_text(f"{text}\n")
    assert cause in cli("serve", "--config", config, "--port", 0, "--upstream", api.url, status=1).stderr
