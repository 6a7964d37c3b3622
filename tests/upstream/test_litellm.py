"""A real LiteLLM proxy between the bridge and the stand-in."""

import os

import pytest

from bridge.testing import Call, Say, StandIn, steps
from tests.support.ledger import ALLOW_ALL, ledger, use
from tests.support.mcp_kit import free_port, listening
from tests.support.outside import program
from tests.support.proxy import MODEL, WEATHER, calls_of, logged_calls, proxy_for, results_for, text_of

MASTER_KEY = "sk-test-key-0123456789"
# Without these it fetches its tables from the internet.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config, port = tmp_path_factory.mktemp("litellm") / "config.yaml", free_port()
    command = [program("litellm"), "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    with StandIn(steps()) as api:
        config.write_text(
            f"model_list:\n- model_name: {MODEL}\n"
            f"  litellm_params: {{model: anthropic/{MODEL}, api_base: '{api.url}', api_key: test}}\n"
        )
        with listening(command, port, os.environ | OFFLINE | {"LITELLM_MASTER_KEY": MASTER_KEY}) as url:
            yield api, url


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("engine", "chosen"), [("auto", "local"), ("container", "container"), ("direct", "direct")]
)
async def test_a_conversation_with_writes_and_a_clients_tool(gateway, tmp_path, engine, chosen, stream):
    api, url = gateway
    api.model = steps(use("pay", amount=5), Call("get_weather"), use("count"), Say("Done."), Say("Welcome."))
    settings = {"servers": {"l": ledger(tmp_path / "calls")}, "rules": ALLOW_ALL, "search": "off"}
    async with proxy_for(api, upstream={"url": url}, engine=engine, **settings) as proxy:
        chat = proxy.chat(tools=[WEATHER], stream=stream)
        chat.client = chat.client.with_options(api_key=MASTER_KEY)
        reply = await chat.say("Pay")
        assert ([call.name for call in calls_of(reply)], chat.headers["x-bridge-engine"]) == (
            ["get_weather"],
            chosen,
        )
        assert text_of(await chat.say(results_for(reply))) == "Done."
        assert text_of(await chat.say("Thanks")) == "Welcome."
        assert chat.headers["x-bridge-history"] == "restored"
    assert [call["tool"] for call in logged_calls(tmp_path / "calls")] == ["pay", "count"]
    assert "payments-1" in api.contexts[-1].text
    assert api.refusals == []
