"""A key or a prompt that is meant for one provider does not reach the other."""

import openai
import pytest

from bridge.config import Config
from bridge.errors import RequestError
from bridge.gate.identity import identify
from bridge.gate.provider_keys import refuse_misdirected, require_api_key
from tests.support.playback import MODEL, playback

LOCAL, GATEWAY = "http://127.0.0.1:1", "http://127.0.0.1:2"


def configured(upstream, key, provider="anthropic"):
    config = Config.model_validate({"upstream": upstream})
    return config, identify(config, {"authorization": f"Bearer {key}"}, provider=provider)


async def test_a_base_url_without_openai_is_refused_with_the_right_one():
    async with playback() as api:
        client = api.client.with_options(base_url=f"{api.url}/v1")
        with pytest.raises(openai.NotFoundError, match="under /openai/v1"):
            await client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "Hi"}])
        with pytest.raises(openai.NotFoundError, match="under /openai/v1"):
            await client.responses.create(model=MODEL, input="Hi")
    assert api.seen == []


@pytest.mark.parametrize(
    ("upstream", "key", "is_refused"),
    [
        ({}, "sk-proj-x", True),
        ({"openai_url": LOCAL}, "ollama", True),
        ({"url": GATEWAY, "openai_url": LOCAL}, "ollama", True),
        ({"api_key": "sk-ant-api03-x"}, "any", True),
        ({}, "sk-ant-api03-x", False),
        ({"url": GATEWAY}, "sk-1234", False),
        ({"url": GATEWAY, "openai_url": GATEWAY}, "sk-1234", False),
    ],
)
def test_chat_goes_to_the_messages_upstream_only_where_that_may_be_meant(upstream, key, is_refused):
    config, caller = configured(upstream, key)
    refuse_misdirected(config, caller, "/v1/messages")
    if is_refused:
        with pytest.raises(RequestError, match="under /openai/v1"):
            refuse_misdirected(config, caller, "/v1/chat/completions")
    else:
        refuse_misdirected(config, caller, "/v1/chat/completions")


@pytest.mark.parametrize(
    ("provider", "upstream", "key"),
    [
        ("anthropic", {}, "sk-0lderKeyOfOpenAI"),
        ("anthropic", {"url": "https://api.anthropic.com/"}, "sk-proj-x"),
        ("openai", {"openai_url": "https://api.openai.com/"}, "sk-ant-api03-x"),
        ("openai", {"openai_url": "https://eu.api.openai.com/v1"}, "sk-ant-api03-x"),
    ],
)
def test_the_other_providers_key_is_refused_however_it_and_the_url_are_spelled(provider, upstream, key):
    with pytest.raises(RequestError, match="other provider"):
        require_api_key(*configured(upstream, key, provider))
