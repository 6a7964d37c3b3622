"""Checks of the built images. `make image-test` builds them and runs this file."""

import json
import os
import re
import signal
import socket
import subprocess
import time
import zipfile
from pathlib import Path

import anthropic
import pytest

from bridge.testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from tests.support.deploy import EXAMPLES, SECRET, Pod, compose_services
from tests.support.image import Container, Image
from tests.support.proxy import KEY, MODEL, text_of

HR = ["python", "-m", "bridge.testing.hr"]
QUESTION = {"model": MODEL, "max_tokens": 2000, "messages": [{"role": "user", "content": BUDGET_TASK.prompt}]}


@pytest.fixture
def api():
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        yield api
    assert api.refusals == []


@pytest.fixture
def client():
    with anthropic.Anthropic(base_url="http://127.0.0.1:8642", api_key=KEY, max_retries=0) as client:
        yield client


def bridge_for(api, folder, *, image="plain", servers=None, engine="auto", user=None, mounts=()):
    commands = (servers or {"hr": HR}).items()
    entries = {name: {"command": command, "args": args} for name, (command, *args) in commands}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    mounts = {"/etc/ptc-bridge/mcp.json": folder / "mcp.json", **dict(mounts)}
    env = {"BRIDGE_UPSTREAM": api.url, "BRIDGE_ENGINE": engine}
    return Container(Image(image), folder, user=user, env=env, mounts=mounts)


def ask_as_the_example_agent(agent):
    done = agent.run("python", "-", input=(EXAMPLES / "agent.py").read_text())
    assert budget_answer() in done.stdout, done.stderr


def test_a_container_here_is_confined(tmp_path):
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"]
    container = Container(Image("plain"), tmp_path)
    assert container.run("id", "-u").stdout == "10001\n"
    assert "CapEff:\t0000000000000000" in container.run("cat", "/proc/self/status").stdout
    assert "Read-only file system" in container.run("touch", "/tmp/file").stderr


def is_up(interface):
    return "UP" in json.loads(subprocess.check_output(["ip", "-json", "link", "show", interface]))[0]["flags"]


@pytest.mark.parametrize(("engine", "user"), [("container", None), ("local", None), ("local", "54321:54321")])
def test_it_serves_the_demo_task(api, client, tmp_path, engine, user):
    container = bridge_for(api, tmp_path, engine=engine, user=user)
    assert not container.is_healthy()
    with container.serving():
        raw = client.messages.with_raw_response.create(**QUESTION)
        assert budget_answer() in text_of(raw.parse())
        assert raw.headers["x-bridge-engine"] == engine
    assert not any("rcpt-" in view.text for view in api.contexts)
    assert list(container.volume.glob(".cache/ptc-bridge/listings/*.json"))
    assert (container.volume / "ptc-bridge" / "store.db").exists()
    assert not list(container.volume.rglob("*.cwasm")) + list(container.volume.rglob("*.onnx"))
    assert [
        line for line in container.log() if line["level"] == "error" or "not cached" in line["event"]
    ] == []


def test_search_uses_the_model_inside(api, tmp_path):
    container = bridge_for(api, tmp_path, user="54321:54321")
    done = container.run("ptc-bridge", "search", "--limit", "1", "staff roster")
    assert "hr__list_employees" in done.stdout, done.stderr
    assert list(container.volume.glob(".cache/ptc-bridge/embeddings-*"))
    # Left alone, the model's runtime would keep a device id and a queue of telemetry here.
    assert os.listdir(container.volume / ".cache") == ["ptc-bridge"]


def test_sigterm_lets_a_turn_finish_and_the_next_container_remembers_it(api, client, tmp_path):
    api.event_delay = 0.1
    with bridge_for(api, tmp_path).serving() as container, client.messages.stream(**QUESTION) as stream:
        container.signal(signal.SIGTERM)
        reply = stream.get_final_message()
        container.process.wait(60)
    assert budget_answer() in text_of(reply)
    assert [line["running_turns"] for line in container.log() if line["event"] == "stopping"] == [1]

    api.event_delay = 0
    [question] = QUESTION["messages"]
    messages = [question, {"role": "assistant", "content": [b.to_dict() for b in reply.content]}, question]
    with bridge_for(api, tmp_path).serving():
        raw = client.messages.with_raw_response.create(**QUESTION | {"messages": messages})
    assert raw.headers["x-bridge-history"] == "restored"


def test_the_manuals_reload_and_backup_work(api, client, tmp_path):
    manual = Path("docs/operations.md").read_text()
    with bridge_for(api, tmp_path).serving() as container:
        turn = client.messages.with_raw_response.create(**QUESTION).headers["x-bridge-turn"]
        container.run("sh", "-c", re.search(r"^python -c .*backup.*", manual, re.M)[0], check=True)
        container.signal(signal.SIGHUP)
        while "config reloaded" not in container.log_file.read_text():
            assert container.is_healthy()
    state = container.volume / "ptc-bridge"
    for path in state.glob("store.db*"):
        path.unlink()
    (state / "backup.db").rename(state / "store.db")
    with container.serving():
        assert client.get(f"/turns/{turn}", cast_to=object)["id"] == turn


def test_the_kubernetes_example_runs(api, tmp_path):
    pod, api.api_key = Pod(), SECRET["api-key"]

    def container(spec, env=(), mounts=()):
        user = "{runAsUser}:{runAsGroup}".format(**spec["securityContext"])
        env = pod.environment(spec) | dict(env)
        return Container(Image("plain"), tmp_path / spec["name"], user=user, env=env, mounts=mounts)

    bridge = container(pod.bridge, {"BRIDGE_UPSTREAM": api.url}, pod.write_volumes(tmp_path))
    probes = [pod.bridge[f"{kind}Probe"]["exec"]["command"] for kind in ("startup", "readiness", "liveness")]
    with bridge.serving():
        assert [bridge.run(*probe).returncode for probe in probes] == [0, 0, 0]
        ask_as_the_example_agent(container(pod.agent))
    assert [bridge.run(*probe).returncode for probe in probes] == [1, 1, 1]


def test_the_compose_example_runs(api, tmp_path):
    services, api.api_key = compose_services(), SECRET["api-key"]
    (tmp_path / "hosts").write_text(f"127.0.0.1 {' '.join(services)}\n")

    def container(name, env=()):
        service = services[name]
        mounts = {mount["target"]: mount["source"] for mount in service["volumes"] if mount["type"] == "bind"}
        mounts["/etc/hosts"] = tmp_path / "hosts"
        env = service["environment"] | dict(env)
        return Container(Image("plain"), tmp_path / name, env=env, mounts=mounts)

    def in_redis(*command):
        return subprocess.run(command, env=os.environ | services["redis"]["environment"], capture_output=True)

    with subprocess.Popen(services["redis"]["command"], cwd=tmp_path) as redis:
        try:
            while in_redis(*services["redis"]["healthcheck"]["test"][1:]).returncode:
                assert redis.poll() is None
                time.sleep(0.05)
            with container("bridge", {"BRIDGE_UPSTREAM": api.url}).serving():
                done = container("agent").run(*services["agent"]["entrypoint"])
            assert budget_answer() in done.stdout, done.stderr
            assert b"ptc-bridge:" in in_redis("redis-cli", "--scan").stdout
        finally:
            redis.kill()


def write_packages(folder):
    """An npm package and a wheel that each start the HR server, as there is no registry to ask."""
    (folder / "hr").mkdir(parents=True)
    (folder / "hr" / "package.json").write_text('{"name": "hr", "version": "1.0.0", "bin": "hr.js"}')
    (folder / "hr" / "hr.js").write_text(
        f'#!/usr/bin/env node\nrequire("child_process").spawn("python", {HR[1:]}, {{stdio: "inherit"}})'
    )
    subprocess.run(["tar", "-czf", "hr.tgz", "hr"], cwd=folder, check=True)
    with zipfile.ZipFile(folder / "hr-1-py3-none-any.whl", "w") as wheel:
        python = "/opt/ptc-bridge/venv/bin/python"
        wheel.writestr("hr.py", f"import os\ndef main(): os.execv({python!r}, {[python, *HR[1:]]})")
        wheel.writestr("hr-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hr\nVersion: 1\n")
        wheel.writestr("hr-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("hr-1.dist-info/entry_points.txt", "[console_scripts]\nhr = hr:main\n")
        wheel.writestr("hr-1.dist-info/RECORD", "")


@pytest.mark.parametrize(
    "command",
    [
        ["npx", "--offline", "--yes", "--package", "/srv/hr.tgz", "hr"],
        ["uvx", "--offline", "--from", "/srv/hr-1-py3-none-any.whl", "hr"],
    ],
    ids=["npx", "uvx"],
)
def test_the_node_target_installs_and_runs_a_server(api, client, tmp_path, command):
    write_packages(tmp_path / "packages")
    mounts = {"/srv": tmp_path / "packages"}
    container = bridge_for(
        api, tmp_path, image="node", servers={"hr": command}, user="54321:54321", mounts=mounts
    )
    with container.serving():
        assert budget_answer() in text_of(client.messages.create(**QUESTION))


def test_the_default_target_has_neither_node_nor_uv(tmp_path):
    found = Container(Image("plain"), tmp_path).run("bash", "-c", "type -p node npx uv uvx tini")
    assert found.stdout == "/usr/local/bin/tini\n"


@pytest.mark.parametrize("name", ["plain", "node"])
def test_nothing_of_the_building_machine_is_left(name):
    image = Image(name)
    assert image.config["User"] == "10001:10001"
    assert [key for key in image.environment if key.startswith(("SSL_", "PIP_", "UV_", "HF_"))] == []
    own = "".join(path.read_text() for path in image.root.glob("usr/share/ca-certificates/*/*.crt"))
    trusted = (image.root / "etc/ssl/certs/ca-certificates.crt").read_text()
    assert set(trusted.split()) <= set(own.split())


def test_the_libraries_are_the_pinned_ones():
    pins = {line.split()[0] for line in Path("constraints.txt").read_text().splitlines()}
    [packages] = Image("plain").root.glob("opt/ptc-bridge/venv/lib/*/site-packages")
    installed = {
        path.stem.lower().replace("-", "==").replace("_", "-") for path in packages.glob("*.dist-info")
    }
    assert [pin.partition("==")[0] for pin in installed - pins] == ["ptc-bridge"]
