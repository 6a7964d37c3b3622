import json

import pytest

from bridge.config import Config
from bridge.doctor.openai import NOT_CHECKED, check_live
from bridge.testing import Call, Say
from bridge.testing.openai import OpenAIStandIn
from tests.support.commands import cli
from tests.support.proxy import KEY


def obedient(view):
    return [
        Call("probe", {"ask": "391"}) if "call probe" in view.question and not view.results else Say("ok")
    ]


async def findings(api, model="gpt-5.5", budget=1):
    report = await check_live(Config(upstream={"openai_url": api.url}), KEY, model, budget=budget)
    return {finding.name: finding for finding in report.findings}


async def test_the_stand_ins_defaults_are_what_the_bridge_assumes():
    with OpenAIStandIn(obedient) as api:
        found = await findings(api)
    assert [each for each in found.values() if each.differs or each.answer == "unclear"] == []
    assert {name for name, each in found.items() if each.answer == "not checked"} == set(NOT_CHECKED)
    assert "deleted" in str([request.response for request in api.requests])


@pytest.mark.parametrize(
    ("model", "switches", "name", "answer"),
    [
        ("gpt-5.5", {"pairs_unstored_reasoning": False}, "unstored_pairs", "no"),
        ("gpt-5.5", {"tools_beside_lite": True}, "lite_beside", "yes"),
        ("gpt-5.5", {"description_limit": 1024}, "long_description", "no"),
        ("gpt-5.6-sol", {}, "chat_tools", "no"),
        ("gpt-5.6-sol", {}, "chat_round", "yes"),
        ("deepseek-v4", {}, "chat_bare_round", "no"),
        ("gpt-4.1", {}, "unstored_pairs", "unclear"),
    ],
)
async def test_another_behaviour_is_found(model, switches, name, answer):
    with OpenAIStandIn(obedient, **switches) as api:
        assert (await findings(api, model))[name].answer == answer


async def test_no_request_is_begun_past_the_budget():
    with OpenAIStandIn(obedient) as api:
        found = await findings(api, budget=1e-9)
    assert len(api.requests) == 1
    assert "budget" in found["responses_round"].evidence


def test_the_command_sends_only_openais_key():
    with OpenAIStandIn(obedient) as api:
        env = {"BRIDGE_UPSTREAM_OPENAI_URL": api.url, "BRIDGE_LIVE_API_KEY": "for-anthropic"}
        flags = ("doctor", "--live", "--openai", "--json", "--port", 0, "--engine", "direct")
        assert "needs an API key" in cli(*flags, env=env, status=1).stdout
        assert api.requests == []
        printed = cli(*flags, env=env | {"OPENAI_API_KEY": KEY}).stdout
    assert json.loads(printed)["checks"][-1]["detail"].endswith("on Chat Completions and Responses")
    assert {request.headers["authorization"] for request in api.requests} == {f"Bearer {KEY}"}
    assert KEY not in printed
