import json
import re

import pytest

from bridge.config import Config
from bridge.doctor import live, probes
from bridge.doctor.assumptions import NOT_CHECKED, QUESTIONS
from bridge.errors import BridgeError
from bridge.testing import Call, Fail, Say, Script, StandIn
from tests.support.commands import cli
from tests.support.proxy import KEY, turns

MODEL = "claude-haiku-5-5"


def obedient(view):
    """Does what a probe asks for."""
    done = [outcome.name for outcome in view.results]
    if "First call search_tools" in view.question and not done:
        return [Call("search_tools", {"query": "probe"})]
    steps = [Call("ping")] if "call ping" in view.question and not done else []
    if (
        code := re.search(r"```python\n(.*)\n```", view.question, re.DOTALL)
    ) and "code_execution" not in done:
        steps.append(Script(code[1]))
    return steps or [Say("done")]


async def findings(api, model=MODEL, budget=0.05, **options):
    config = Config(upstream={"url": api.url})
    report = await live.check_live(config, KEY, model, budget=budget, **options)
    return {finding.name: finding for finding in report.findings}


def only(monkeypatch, *names):
    """The other probes are left out, and their questions too."""
    kept = {key: probe for key, probe in probes.PROBES.items() if {"code_execution", *names} & set(key)}
    asked = [*(name for key in kept for name in key), *NOT_CHECKED]
    monkeypatch.setattr(live, "PROBES", kept)
    monkeypatch.setattr(live, "QUESTIONS", {name: QUESTIONS[name] for name in asked})


async def test_the_stand_ins_defaults_are_what_the_bridge_assumes(monkeypatch):
    monkeypatch.setattr(probes, "WAIT_SECONDS", 0)
    with StandIn(obedient) as api:
        found = await findings(api, slow=True)
    assert [each for each in found.values() if each.differs or each.answer == "unclear"] == []
    assert [name for name, each in found.items() if each.answer == "not checked"] == ["container_price"]
    sent = [m["content"] for request in turns(api) for m in request.body["messages"]]
    texts = [b for blocks in sent if isinstance(blocks, list) for b in blocks if b["type"] == "text"]
    assert {tuple(sorted(block)) for block in texts} == {("text", "type")}
    assert found["parallel_calls"].answer == "100"
    assert found["odd_names"].answer == "[]"
    assert "claude-haiku-4-5" in found["models_without"].evidence
    assert "strict: true" in found["strict_code_tool"].evidence


@pytest.mark.parametrize(
    ("switch", "name", "answer"),
    [
        ({"found_tools_in_code": False}, "found_in_code", "no"),
        ({"refuse_deferred_callers": 400}, "deferred_callers", "no"),
        ({"refuse_deferred_callers": 403}, "deferred_callers", "no"),
        ({"refuse_code_execution": 400}, "code_execution", "no"),
        ({"refuse_code_execution": 403}, "code_execution", "no"),
        ({"refuse_written_search": True}, "written_search", "no"),
        ({"fault": lambda body: Fail(400) if "tool_addition" in str(body) else None}, "inline_tools", "no"),
        ({"models_without_ptc": [MODEL]}, "programmatic", "no"),
        ({"models_without_ptc": [MODEL], "unsupported_ptc": "ignore"}, "programmatic", "no"),
        ({"unsupported_ptc": "ignore"}, "old_model", "yes"),
        ({"resent_continuation": "replay"}, "resent", "yes"),
        ({"expired_container_status": 500}, "unknown_container", "500"),
        ({"is_error_raises": True}, "is_error", "raises"),
        ({"mix_calls": True}, "mixed_calls", "yes"),
        ({"strict_beside_ptc": True}, "strict_beside", "yes"),
        ({"deferrable_code_execution": True}, "deferred_code_execution", "yes"),
        ({"count_server_tools": True}, "count_server_tools", "yes"),
        ({"top_level_cache_skips_programmatic": True}, "top_level_cache", "yes"),
        ({"validate_deferred_schemas": False}, "deferred_schemas", "no"),
        ({"check_thinking_prefix": False}, "thinking_prefix", "no"),
        ({"open_call_needs_thinking": True}, "loop_thinking", "no"),
        ({"fingerprint_programmatic": False}, "dropped_pairs", "yes"),
        ({"report_iterations": True}, "iterations", "yes"),
        ({"call_deadline": 0}, "long_wait", "no"),
    ],
)
async def test_each_switch_is_reported(monkeypatch, switch, name, answer):
    monkeypatch.setattr(probes, "WAIT_SECONDS", 0)
    only(monkeypatch, name)
    with StandIn(obedient, **switch) as api:
        finding = (await findings(api, slow=name == "long_wait"))[name]
    assert (finding.answer, finding.differs) == (answer, True)


async def test_a_model_that_does_not_obey_proves_nothing():
    with StandIn(lambda view: [Say("No.")]) as api:
        found = await findings(api)
    assert not any(each.differs for each in found.values())
    assert {found[name].answer for name in ("programmatic", "found_in_code", "is_error")} == {"unclear"}


async def test_an_error_that_is_no_refusal_is_no_answer(monkeypatch):
    only(monkeypatch, "choice_none")
    overloaded = Fail(529, {"x-should-retry": "false"})
    with StandIn(obedient, fault=lambda body: overloaded if "tool_choice" in body else None) as api:
        finding = (await findings(api))["choice_none"]
    assert (finding.answer, finding.evidence) == ("unclear", "529 Overloaded")


@pytest.mark.parametrize("model", ["claude-opus-5-5", "a-model-without-a-price"])
async def test_spending_stops_at_the_budget(model):
    with StandIn(obedient) as api:
        found = await findings(api, model, budget=0.02)
    assert 1 <= len(turns(api)) <= 2
    assert "budget" in found["is_error"].evidence


async def test_a_refused_key_ends_it_at_once():
    with StandIn(obedient, api_key="another") as api, pytest.raises(BridgeError, match="refused the key"):
        await findings(api)
    assert len(api.requests) == 1


def test_the_key_is_taken_in_order(monkeypatch):
    with pytest.raises(BridgeError, match="BRIDGE_LIVE_API_KEY"):
        monkeypatch.delenv("BRIDGE_LIVE_API_KEY", raising=False)
        live.live_key(Config())
    configured = Config(upstream={"api_key": "second"})
    monkeypatch.setenv("ANTHROPIC_API_KEY", "third")
    assert (live.live_key(Config()), live.live_key(configured)) == ("third", "second")
    monkeypatch.setenv("BRIDGE_LIVE_API_KEY", "first\n")
    assert live.live_key(configured) == "first"


def test_the_table_can_be_pasted_and_holds_no_secret():
    organization = "12345678-1234-1234-1234-123456789abc"

    def model(view):
        leak = f"print({KEY!r}, {organization!r}, 'a|b`\\x1b[2J')"
        searched = "First call" in view.question and len(view.results) == 1
        return [Script(leak)] if searched else obedient(view)

    with StandIn(model, api_key=KEY) as api:
        flags = ("doctor", "--live", "--port", 0, "--upstream", api.url)
        env = {"BRIDGE_LIVE_API_KEY": KEY, "ANTHROPIC_AUTH_TOKEN": "for-another-program"}
        out = cli(*flags, "--engine", "container", env=env, status=1).stdout
        report = json.loads(cli(*flags, "--json", "--budget", 0.001, env=env).stdout)
    rows = [re.split(r"(?<!\\)\|", line) for line in out.splitlines() if line.startswith("|")]
    assert [len(row) for row in rows] == [6] * (len(QUESTIONS) + 2)
    assert "**no**" in out and "--engine local" in out and "[redacted-by-ptc-bridge] [id]" in out
    assert not any(text in out for text in (KEY, organization, api.url, "\x1b"))
    assert report["checks"][-1]["status"] == "warning"
    assert not any("for-another-program" in str(request.headers) for request in api.requests)
