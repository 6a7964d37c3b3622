"""Where `ptc-bridge run` sends requests in OpenAI's formats, and with which key."""

import json

import pytest

from bridge.adapters.launcher.codex import Codex
from bridge.adapters.launcher.openai_clients import OpenAIClient, Unreachable
from bridge.adapters.launcher.opencode import Opencode
from bridge.config import Config
from bridge.testing import StandIn, steps
from bridge.testing.openai import OpenAIStandIn
from tests.support.coders import UnderRun
from tests.support.proxy import KEY, MODEL

ASK_BOTH = f"""\
import anthropic, openai
hello = [{{"role": "user", "content": "Hello"}}]
for raw in (
    anthropic.Anthropic().messages.with_raw_response.create(model="{MODEL}", max_tokens=9, messages=hello),
    openai.OpenAI().chat.completions.with_raw_response.create(model="gpt-5.5", messages=hello),
):
    print(raw.headers["x-bridge-history"])
"""
AGENT = '[agents.a]\ntoken = "token-of-agent-a"\n'
OWN = "http://127.0.0.1:1234"
BRIDGE = "http://127.0.0.1:5678/openai/v1"


@pytest.fixture
def apis():
    with StandIn(steps()) as anthropic, OpenAIStandIn(steps()) as openai:
        yield anthropic, openai


def under_run(folder, apis, toml):
    (config := folder / "bridge.toml").write_text(toml.replace("URL", apis[1].url))
    return UnderRun(folder, apis[0], "--config", config, OPENAI_API_KEY="own-openai-key")


def keys_seen(api):
    sent = json.dumps([request.headers for request in api.requests])
    names = (KEY, "own-openai-key", "held-anthropic-key", "held-openai-key", "token-of-agent-a")
    return [key for key in names if key in sent]


@pytest.mark.parametrize(
    ("toml", "keys"),
    [
        (AGENT + '[upstream]\napi_key = "held-anthropic-key"', ["held-anthropic-key", "own-openai-key"]),
        ('[upstream]\nopenai_api_key = "held-openai-key"', [KEY, "held-openai-key"]),
    ],
)
def test_each_provider_gets_only_its_own_key(tmp_path, apis, toml, keys):
    user = under_run(tmp_path, apis, toml)
    user.env["OPENAI_BASE_URL"] = f"{apis[1].url}/v1/"
    assert user.run("python", "-c", ASK_BOTH).stdout.split() == ["untouched"] * 2
    assert [keys_seen(api) for api in apis] == [[key] for key in keys]


@pytest.mark.parametrize("client", ["codex", "opencode"])
@pytest.mark.parametrize("key", ["own-openai-key", "held-openai-key"])
def test_codex_and_opencode_show_their_agents_token(tmp_path, apis, client, key):
    held = f'openai_api_key = "{key}"' if key.startswith("held") else ""
    user = under_run(tmp_path, apis, f'{AGENT}[upstream]\nopenai_url = "URL"\n{held}')
    if client == "codex":
        user.env["CODEX_API_KEY"] = "own-openai-key"
        done = user.codex(f'openai_base_url = "{apis[1].url}/v1"', "Hello")
    else:
        user.env["OPENAI_BASE_URL"] = f"{apis[1].url}/v1"
        done = user.opencode({}, "-m", "openai/gpt-5.5", "Hello")
    assert [keys_seen(api) for api in apis] == [[], [key]]
    assert "passed untouched" in done.stderr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "dotenv", "words"),
    [
        ({"OPENAI_BASE_URL": f"{OWN}/v1beta/openai/"}, "", "ends in /v1"),
        ({"OPENAI_BASE_URL": "nonsense/v1"}, "", "not an HTTP URL"),
        ({"OPENAI_BASE_URL": f"{OWN}/v1", "OPENAI_API_BASE": f"{OWN}/b/v1"}, "", "differ"),
        ({}, f"OPENAI_BASE_URL={OWN}/v1", ".env sets"),
    ],
)
def test_a_base_url_that_cannot_be_the_upstream(folder, monkeypatch, variables, dotenv, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (folder / ".env").write_text(dotenv)
    with pytest.raises(Unreachable, match=words):
        OpenAIClient(["python"]).with_upstream(Config())


def test_such_a_url_stays_with_the_command(tmp_path, apis):
    user = UnderRun(tmp_path, apis[0], OPENAI_BASE_URL=f"{OWN}/openai")
    done = user.run("sh", "-c", "echo $OPENAI_BASE_URL")
    assert done.stdout.strip() == f"{OWN}/openai"
    assert "go past the bridge" in done.stderr


@pytest.mark.parametrize(
    "flags", [["-p", "work"], ["--config=model_provider=own"], ["-cmodel_provider='own'"]]
)
def test_codexs_provider_becomes_the_upstream(folder, flags):
    (folder / "config.toml").write_text(f'[model_providers.own]\nbase_url = "{OWN}/v1"')
    (folder / "work.config.toml").write_text('model_provider = "own"')
    codex = Codex(["codex", "exec", *flags, "Hello"], 1)
    assert codex.with_upstream(Config()).upstream.openai_url == OWN
    variables = {}
    assert f'model_providers.own.base_url="{BRIDGE}"' in codex.prepare(variables, Config(), BRIDGE, None)
    # OpenAI's key would follow it to that provider.
    assert "OPENAI_BASE_URL" not in variables
    with pytest.raises(Unreachable, match="goes only to"):
        codex.with_upstream(Config(upstream={"openai_api_key": "held-openai-key"}))


def test_a_chatgpt_login_is_not_sent_to_the_api(folder):
    (folder / "auth.json").write_text('{"auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": {}}')
    with pytest.raises(Unreachable, match="ChatGPT login"):
        Codex(["codex"], 1).with_upstream(Config())
    (folder / "auth.json").write_text('{"auth_mode": "apikey", "OPENAI_API_KEY": "made-up"}')
    assert Codex(["codex"], 1).with_upstream(Config()) == Config()


def test_opencode_keeps_its_other_settings_and_providers(folder, monkeypatch):
    own = {"own": {"options": {"baseURL": "{env:OWN_URL}/v1"}}}
    (folder / "opencode.jsonc").write_text("// Mine\n" + json.dumps({"model": "own/a/b", "provider": own}))
    monkeypatch.setenv("OWN_URL", OWN)
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"share": "disabled"}')
    opencode, variables = Opencode(["opencode"], 1), {}
    assert opencode.with_upstream(Config()).upstream.openai_url == OWN
    opencode.prepare(variables, Config(), BRIDGE, None)
    assert {name: json.loads(value) for name, value in variables.items()} == {
        "OPENCODE_CONFIG_CONTENT": {
            "share": "disabled",
            "provider": {"own": {"options": {"baseURL": BRIDGE}}},
        }
    }
    with pytest.raises(Unreachable, match="openrouter"):
        Opencode(["opencode", "-m", "openrouter/a"], 1).with_upstream(Config())
