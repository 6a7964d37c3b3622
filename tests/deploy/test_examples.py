import json
import re
import subprocess

import kubernetes_validate
import pytest

from bridge.config import load_config
from bridge.gate import operator_of
from tests.support.deploy import EXAMPLES, SECRET, VARIABLES, Pod, compose_config, compose_services
from tests.support.outside import ROOT, program

# After draining, the bridge still has to end its servers and close its store.
SECONDS_TO_EXIT = 10


def test_the_dockerfile_passes_hadolint():
    done = subprocess.run([program("hadolint"), ROOT / "Dockerfile"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("missing", VARIABLES)
def test_compose_refuses_an_empty_secret(missing):
    done = compose_config(VARIABLES | {missing: ""})
    assert done.returncode and missing in done.stderr


def test_the_compose_agent_gets_only_its_own_token():
    services = compose_services()
    agent = services["agent"]
    assert [name for name, value in VARIABLES.items() if value in json.dumps(agent)] == ["AGENT_TOKEN"]
    assert [mount["source"] for mount in agent["volumes"]] == [str(EXAMPLES / "agent.py")]
    assert not agent["networks"].keys() & services["redis"]["networks"].keys()


def test_the_compose_config_loads_and_fits_its_container(monkeypatch):
    bridge = compose_services()["bridge"]
    for name, value in bridge["environment"].items():
        monkeypatch.setenv(name, value)
    config = load_config(EXAMPLES / "bridge.toml")
    assert config.upstream.api_key.get_secret_value() == VARIABLES["ANTHROPIC_API_KEY"]
    assert operator_of(config, VARIABLES["SCRAPE_TOKEN"]) == ("prometheus", ("metrics",))
    assert [(port["host_ip"], port["target"]) for port in bridge["ports"]] == [("127.0.0.1", config.port)]
    assert int(bridge["stop_grace_period"].removesuffix("s")) >= config.drain_seconds + SECONDS_TO_EXIT
    assert config.limits.sandboxes * config.limits.script_memory_bytes <= int(bridge["mem_limit"]) / 2


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifest_fits_the_schema(version):
    pod = Pod()
    for document in pod.documents:
        kubernetes_validate.validate(document, version, strict=True)
    pod.bridge["startupProbe"]["periodSecond"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod.documents[-1], version, strict=True)


def test_the_pod_keeps_the_agent_from_the_bridges_secrets():
    pod = Pod()
    assert [key for key, value in SECRET.items() if value in pod.environment(pod.agent).values()] == [
        "agent-token"
    ]
    assert not {"volumeMounts", "envFrom"} & pod.agent.keys()
    assert pod.agent["securityContext"]["runAsUser"] != pod.bridge["securityContext"]["runAsUser"]
    for setting in ("automountServiceAccountToken", "shareProcessNamespace", "enableServiceLinks"):
        assert pod.spec[setting] is False


def test_the_sidecars_config_loads_and_fits_its_pod(tmp_path):
    pod = Pod()
    mounts = pod.write_volumes(tmp_path)
    path = mounts["/etc/ptc-bridge"] / "bridge.toml"
    path.write_text(re.sub(r"(?<=file:)[^}]+(?=/)", lambda folder: str(mounts[folder[0]]), path.read_text()))
    config = load_config(path)
    assert config.operator_token.get_secret_value() == SECRET["operator-token"]
    assert operator_of(config, SECRET["scrape-token"]) == ("prometheus", ("metrics",))
    assert pod.environment(pod.agent)["ANTHROPIC_BASE_URL"] == f"http://{config.host}:{config.port}"
    assert pod.spec["terminationGracePeriodSeconds"] >= config.drain_seconds + SECONDS_TO_EXIT
    startup = pod.bridge["startupProbe"]
    assert startup["periodSeconds"] * startup["failureThreshold"] > config.servers["hr"].connect_timeout
    memory = int(pod.bridge["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30
    assert config.limits.sandboxes * config.limits.script_memory_bytes <= memory / 2
