import json
import sys

import pytest

from bridge.testing import StandIn, steps
from tests.support.commands import cli, served, write_config
from tests.support.proxy import kitchen


def checks(*flags, status, env=None):
    report = json.loads(cli("doctor", "--json", *flags, status=status, env=env).stdout)
    assert report["ok"] == (status == 0)
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}


def test_a_sound_setup_passes_also_while_it_serves(tmp_path):
    flags = ("--config", write_config(tmp_path, {"k": kitchen()}), "--allow", "k__*")
    with StandIn(steps()) as api, served(tmp_path, api, *flags) as bridge:
        found = checks(*flags, "--upstream", api.url, "--port", bridge.url.rpartition(":")[2], status=0)
    assert list(found) == ["config", "store", "server k", "policy", "sandbox", "search", "port"]
    assert {check["status"] for check in found.values()} == {"ok"}
    assert api.requests == []


def test_each_problem_is_found_whatever_the_others(tmp_path, taken_port, unused_port):
    secret = "server-secret-0123456789"
    dies = "import os, sys; sys.exit('bad token ' + os.environ['API_TOKEN'])"
    servers = {
        "dies": {"command": sys.executable, "args": ["-c", dies], "env": {"API_TOKEN": secret}},
        "remote": {"url": f"http://127.0.0.1:{unused_port}/mcp"},
        "socket": {"type": "ws", "url": f"ws://127.0.0.1:{unused_port}"},
    }
    config = write_config(tmp_path, servers, '[[rules]]\neffect = "deny"\ntools = ["typo__*"]')
    env = {"BRIDGE_CACHE_DIR": str(config / "cache"), "BRIDGE_SEMANTIC_MODEL": str(tmp_path)}
    found = checks("--config", config, "--store", config / "db", "--port", taken_port, env=env, status=1)
    assert {name: check["status"] for name, check in found.items()} == {
        "config": "ok",
        **dict.fromkeys(("store", "server dies", "server remote", "sandbox", "port"), "problem"),
        **dict.fromkeys(("server socket", "policy", "search"), "warning"),
    }
    assert "bad token [redacted-by-ptc-bridge]" in found["server dies"]["detail"]
    assert "ptc-bridge login remote" in found["server remote"]["fix"]
    assert "left out" in found["server socket"]["detail"]


@pytest.mark.parametrize(
    ("timeout", "engine", "is_warned"),
    [(600, "auto", True), (210, "container", False), (600, "local", False)],
)
def test_an_approval_that_outlasts_a_pause_is_a_warning(tmp_path, timeout, engine, is_warned):
    config = write_config(tmp_path, {}, f"[approvals]\ntimeout = {timeout}")
    found = checks("--config", config, "--engine", engine, "--port", 0, status=0)
    assert ("approvals" in found) is is_warned
    assert not is_warned or "cancelled after 210 s" in found["approvals"]["detail"]


def test_a_bad_config_is_a_problem_with_its_place(tmp_path):
    out = cli("doctor", "--config", write_config(tmp_path, {}, "engin = 1"), "--port", 0, status=1).stdout
    assert "engin" in out and "Fix:" in out and "1 problem" in out
