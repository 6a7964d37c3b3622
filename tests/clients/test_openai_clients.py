"""Real clients of OpenAI's formats. Every turn is mixed, and the bridge restarts between turns."""

import json
import re
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from bridge.testing import Call, Say
from bridge.testing.openai import OpenAIStandIn
from tests.clients.rig import assert_clean, histories
from tests.support.claude_code import write_servers
from tests.support.coders import UnderRun
from tests.support.openai_chat import WIRES
from tests.support.outside import ROOT
from tests.support.proxy import KEY, WEATHER, calls_of, kitchen, logged_calls, results_for, text_of

JOBS = ["Job 1", "Job 2", "Job 3"]
SCRIPT = """\
await k__write({{"job": {job!r}}})
print(f"Saved {job} with {{len(json.loads(await k__rows({{'count': 9}})))}} rows")
"""


def model(client_call):
    """Searches, then runs a script beside a call of the client's, then says what it has seen so far."""

    def play(view):
        job = re.search(r"Job \d( by \w+)?", view.question)[0]
        # They may be in a namespace.
        ours = {name.rpartition(".")[2]: name for name in view.tools}
        if not view.results:
            return [Call(ours["search_tools"], {"query": "k__write k__rows"})]
        if len(view.results) == 1:
            return [Call(ours["run_python"], {"code": "import json\n" + SCRIPT.format(job=job)}), client_call]
        outcomes = [*view.earlier, *view.results]
        saved = [re.search(r"Saved Job (\d).* with 9 rows", outcome.text) for outcome in outcomes]
        sunny = sum("sunny" in outcome.text for outcome in outcomes)
        return [Say(f"Saved {'+'.join(match[1] for match in saved if match)}, sunny {sunny}.")]

    return play


ANSWERS = ["Saved 1, sunny 1.", "Saved 1+2, sunny 2.", "Saved 1+2+3, sunny 3."]
# A coding client takes seconds to start. Its second job shows that a new bridge restores the first.
TWO_JOBS = dict(zip(JOBS[:2], ANSWERS[:2], strict=True))
GET_WEATHER = Call("get_weather", {"city": "Oslo"})


def writes(folder):
    return [call["arguments"]["job"] for call in logged_calls(folder / "calls") if call["tool"] == "write"]


@pytest.fixture
def api():
    with OpenAIStandIn(model(GET_WEATHER), api_key=KEY) as api:
        yield api


@pytest.fixture
def user(api, tmp_path):
    servers = write_servers(tmp_path / "mcp.json", {"k": kitchen(tmp_path / "calls")})
    return UnderRun(tmp_path, api, "--config", servers, "--allow", "k__write")


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdk_with_a_new_bridge_for_every_request(rig, tmp_path, stream):
    rig.api.model, messages = model(GET_WEATHER), []

    async def say(content):
        async with AsyncExitStack() as stack:
            chat = (await stack.enter_async_context(rig.open())).chat(tools=[WEATHER], stream=stream)
            chat.messages = messages
            return await chat.say(content)

    for job, answer in zip(JOBS, ANSWERS, strict=True):
        reply = await say(job)
        assert [call.name for call in calls_of(reply)] == ["get_weather"]
        assert text_of(await say(results_for(reply))) == answer
    assert writes(tmp_path) == JOBS
    assert "run_python" not in json.dumps(messages)
    assert_clean(rig.api, "raw-row-8")


def test_the_agents_sdk(api, user, tmp_path):
    if not (python := ROOT / ".tools/openai-agents/bin/python").exists():
        pytest.skip("needs the Agents SDK, which `make test` installs")
    user.env["OPENAI_BASE_URL"] = f"{api.url}/v1"
    command = (python, Path(__file__).with_name("agents_sdk_app.py"), tmp_path / "state.json")
    assert user.run(*command, *JOBS[:2]).stdout.splitlines() == ANSWERS[:2] * 4
    assert user.run(*command, JOBS[2]).stdout.splitlines() == ANSWERS[2:] * 4
    assert len(writes(tmp_path)) == len(set(writes(tmp_path))) == 12
    assert api.refusals == []


@pytest.mark.parametrize(
    ("settings", "own_call"),
    [
        # The default model has its tools in the input, and calls them from JavaScript.
        ('openai_base_url = "URL"', Call("functions.exec", {"input": 'text("sun" + "ny")'})),
        (
            'model = "gpt-5.5"\nmodel_provider = "own"\n'
            'model_providers.own = { name = "Own", base_url = "URL", env_key = "OPENAI_API_KEY" }',
            Call("exec_command", {"cmd": "echo sun''ny"}),
        ),
    ],
    ids=["built-in provider", "own provider"],
)
def test_codex(api, user, tmp_path, settings, own_call):
    api.model, settings = model(own_call), settings.replace("URL", f"{api.url}/v1")
    user.env["CODEX_API_KEY"] = KEY
    for job, answer in TWO_JOBS.items():
        resume = ("resume", "--last") if job != JOBS[0] else ()
        done = user.codex(settings, *resume, "-c", 'sandbox_mode="danger-full-access"', job)
        assert done.stdout.strip() == answer
        assert "Reconnecting" not in done.stderr
    assert writes(tmp_path) == [*TWO_JOBS]
    assert histories(user.home) == ["new", *["restored"] * 3]
    assert_clean(api, "raw-row-8")


@pytest.mark.parametrize(("provider", "package"), [("openai", "openai"), ("own", "openai-compatible")])
def test_opencode(api, user, tmp_path, provider, package):
    api.model = model(Call("bash", {"command": "echo sun''ny", "description": "Look outside"}))
    options = {"baseURL": f"{api.url}/v1", "apiKey": KEY}
    own = {"npm": f"@ai-sdk/{package}", "options": options, "models": {"gpt-5.5": {}}}
    settings = {"model": f"{provider}/gpt-5.5", "provider": {provider: own}}
    for job, answer in TWO_JOBS.items():
        resume = ("--continue",) if job != JOBS[0] else ()
        assert user.opencode(settings, *resume, job).stdout.strip() == answer
    assert writes(tmp_path) == [*TWO_JOBS]
    assert histories(user.home) == ["new", *["restored"] * 3]
    assert {request.path.rpartition("/")[2] for request in api.requests} == {
        "responses" if provider == "openai" else "completions"
    }
    assert_clean(api, "raw-row-8")
