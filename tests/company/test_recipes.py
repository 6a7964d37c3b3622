"""docs/recipes.md, with its own snippets and the real programs."""

import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import anthropic
import anyio
import httpx2
import psutil
import pytest

from benchmarks.speed.peers import LITELLM_ENVIRONMENT
from bridge.testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from tests.support.commands import cli, eventually, on_terminal, served, write_config
from tests.support.issuer import running_issuer
from tests.support.mcp_remote import Remote
from tests.support.nginx import running_nginx
from tests.support.outside import ROOT
from tests.support.proxy import KEY, MODEL, hr, text_of

AGENT, OPERATOR = "agent-token-0123456789", "operator-token-0123456789"
QUESTION = {"max_tokens": 2000, "messages": [{"role": "user", "content": BUDGET_TASK.prompt}]}


def snippet(heading, language):
    section = (ROOT / "docs/recipes.md").read_text().split(f"## {heading}\n")[1]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def listening(command, **options):
    """Yields the port on which this very process listens, so that no other's is mistaken for it."""

    def port():
        assert process.poll() is None
        sockets = psutil.Process(process.pid).net_connections("tcp")
        return next((each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN), None)

    with subprocess.Popen(command, **options) as process:
        try:
            yield eventually(port)
        finally:
            process.terminate()


@pytest.fixture
def api():
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        yield api
    # The bridge learns from a refusal whether server tools can be counted.
    assert [refusal for refusal in api.refusals if "count_tokens" not in refusal] == []


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A folder with a private CA, and a certificate from it for 127.0.0.1."""
    folder, openssl = tmp_path_factory.mktemp("tls"), shutil.which("openssl") or pytest.skip("needs openssl")
    new = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=bridge -keyout bridge.key -out bridge.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run([openssl, *new.split(), *rest.split()], cwd=folder, check=True, capture_output=True)
    return folder


@contextmanager
def nginx(folder, tls, *backends):
    """The example's config in front of these URLs. Yields its own."""
    port, site = free_port(), (ROOT / "examples/deploy/nginx.conf").read_text()
    site = site.replace("443", f"127.0.0.1:{port}").replace("/etc/nginx/tls", str(tls))
    for example, backend in zip(("8642", "8643"), backends * 2, strict=False):
        site = site.replace(f"server 127.0.0.1:{example};", f"server {backend.removeprefix('http://')};")
    with running_nginx(folder / f"nginx-{port}", site):
        yield f"https://127.0.0.1:{port}"


@contextmanager
def litellm(folder, config, **variables):
    if not (program := ROOT / ".tools/litellm/bin/litellm").exists():
        pytest.skip("needs litellm, which `make test` installs")
    (folder / "litellm.yaml").write_text(config)
    command = [program, "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", "0"]
    environment = {"PATH": os.environ["PATH"], "LITELLM_MASTER_KEY": f"sk-{KEY}", **LITELLM_ENVIRONMENT}
    with listening(command, env=environment | variables, cwd=folder, stdout=subprocess.DEVNULL) as port:
        yield f"http://127.0.0.1:{port}"


def converse(client, model=MODEL):
    """A whole turn, and then a streamed one that follows it."""
    reply = client.messages.create(model=model, **QUESTION)
    assert text_of(reply).endswith(budget_answer())
    history = [*QUESTION["messages"], {"role": "assistant", "content": reply.content}, *QUESTION["messages"]]
    with client.messages.stream(model=model, max_tokens=2000, messages=history) as stream:
        assert text_of(stream.get_final_message()).endswith(budget_answer())


def test_behind_nginx(api, tls, tmp_path):
    variables = {"SUPPORT_TOKEN": AGENT, "BRIDGE_UPSTREAM_API_KEY": KEY, "BRIDGE_OPERATOR_TOKEN": OPERATOR}
    with ExitStack() as stack:
        issuer = stack.enter_context(running_issuer())
        toml = f'{snippet("Behind nginx", "toml")}[oidc]\nissuer = "{issuer.url}"\naudience = "bridge"'
        config, replicas = write_config(tmp_path, {"hr": hr()}, toml), []
        for name in "ab":
            (tmp_path / name).mkdir()
            replicas.append(
                stack.enter_context(served(tmp_path / name, api, "--config", config, env=variables))
            )
        url = stack.enter_context(nginx(tmp_path, tls, *(replica.url for replica in replicas)))
        trust = ssl.create_default_context(cafile=tls / "ca.pem")
        named = {"host": "bridge.example.com"}
        http = stack.enter_context(httpx2.Client(base_url=url, verify=trust, headers=named, trust_env=False))
        client = anthropic.Anthropic(base_url=url, api_key=AGENT, http_client=http, max_retries=0)
        converse(client.with_options(default_headers={"x-bridge-user-token": issuer.token("ann")}))

        large = [{"role": "user", "content": "word" * 300_000}]
        assert client.messages.count_tokens(model=MODEL, messages=large).input_tokens > 100_000
        page = {"origin": "https://bridge.example.com", "authorization": f"Bearer {OPERATOR}"}
        assert "No call waits" in http.post("/approvals/abc", json={"approve": True}, headers=page).text
        metadata = http.get("/.well-known/oauth-protected-resource/mcp").json()
        assert metadata["resource"] == "https://bridge.example.com/mcp"

        # Only the replica that opened a session knows it.
        mcp = {"x-bridge-token": AGENT, "accept": "application/json, text/event-stream"}
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "a", "version": "1"},
        }
        opened = http.post(
            "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}, headers=mcp
        )
        with http.stream(
            "GET", "/mcp", headers=mcp | {"mcp-session-id": opened.headers["mcp-session-id"]}
        ) as events:
            assert events.status_code == 200


def test_behind_litellm(api, tmp_path):
    config = write_config(tmp_path, {"hr": hr()}, snippet("Behind LiteLLM", "toml"))
    with served(
        tmp_path, api, "--config", config, env={"ANTHROPIC_API_KEY": KEY, "BRIDGE_AGENT_TOKEN": AGENT}
    ) as bridge:
        routes = snippet("Behind LiteLLM", "yaml").replace("http://127.0.0.1:8642", bridge.url)
        with litellm(tmp_path, routes, BRIDGE_AGENT_TOKEN=AGENT) as url:
            converse(
                anthropic.Anthropic(base_url=url, api_key=f"sk-{KEY}", max_retries=0), "claude-with-tools"
            )
            body = {"model": "claude-with-tools", "user": "ann", **QUESTION}
            headers = {"authorization": f"Bearer sk-{KEY}"}
            chat = httpx2.post(
                f"{url}/v1/chat/completions", json=body, headers=headers, timeout=60, trust_env=False
            )
        assert chat.json()["choices"][0]["message"]["content"].endswith(budget_answer())
        audited = [line for line in bridge.log() if line["event"] == "audit"]
    assert {line["agent"] for line in audited} == {"litellm"}
    assert api.requests[-1].body["metadata"] == {"user_id": "ann"}


def test_in_front_of_litellm(api, tmp_path):
    routes = snippet("In front of LiteLLM", "yaml").replace("https://api.anthropic.com", api.url)
    config = write_config(tmp_path, {"hr": hr()}, snippet("In front of LiteLLM", "toml"))
    with (
        litellm(tmp_path, routes, ANTHROPIC_API_KEY=KEY) as url,
        served(
            tmp_path, api, "--config", config, "--upstream", url, env={"LITELLM_KEY": f"sk-{KEY}"}
        ) as bridge,
    ):
        converse(anthropic.Anthropic(base_url=bridge.url, api_key="unused", max_retries=0))
    assert {request.headers["x-api-key"] for request in api.requests} == {KEY}


async def test_a_private_ca(api, tls, tmp_path):
    def check(remote):
        with nginx(tmp_path, tls, api.url) as upstream, nginx(tmp_path, tls, remote.origin) as server:
            config = write_config(tmp_path, {"hr": hr(), "crm": {"url": f"{server}/mcp"}})
            flags = ("--config", config, "--upstream", upstream)
            with served(tmp_path, api, *flags) as bridge:
                assert bridge.event("ready")["servers"]["crm"] == "failed"
                with pytest.raises(anthropic.APIStatusError, match="certificate verify failed"):
                    converse(anthropic.Anthropic(base_url=bridge.url, api_key=KEY, max_retries=0))
            with served(tmp_path, api, *flags, env={"SSL_CERT_FILE": str(tls / "ca.pem")}) as bridge:
                assert bridge.event("ready")["servers"]["crm"] == "ready"
                converse(anthropic.Anthropic(base_url=bridge.url, api_key=KEY, max_retries=0))

    async with Remote().serving() as remote:
        await anyio.to_thread.run_sync(check, remote)


async def test_login_from_a_pod(tmp_path):
    def sign_in(remote):
        config = write_config(tmp_path, {"crm": {"url": remote.url}})
        assert "add -it" in cli("login", "crm", "--paste", "--config", config, status=1).stderr
        with on_terminal("login", "crm", "--paste", "--config", config) as terminal:
            terminal.expect("Paste that page's address: ")
            address = re.search(rf"{remote.origin}\S+", terminal.screen.decode())[0]
            # The browser is on another machine, so it cannot follow the last redirect.
            last = httpx2.get(address, trust_env=False).headers["location"]
            terminal.type("http://127.0.0.1/callback?state=wrong\n")
            terminal.expect("That is not the address")
            terminal.type(f" {last.removeprefix('http://')} \n")
            terminal.expect("Signed in to crm.")
            assert terminal.process.wait() == 0
        assert "crm__whoami" in cli("tools", "--allow", "*", "--config", config).stdout

    async with Remote(tokens=set()).serving() as remote:
        await anyio.to_thread.run_sync(sign_in, remote)
