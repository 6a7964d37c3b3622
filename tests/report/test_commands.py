import json
import re
from functools import partial

import anyio
import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from bridge.adapters.cli import main
from bridge.report.summary import money
from bridge.testing import BUDGET_TASK, Call, Say, StandIn, TaskModel, steps
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.proxy import MODEL, WEATHER, hr, kitchen, proxy_for

MANY = [WEATHER | {"name": f"weather_{n}", "description": "The weather. " * 80} for n in range(200)]


@pytest.fixture(autouse=True)
def logging_as_it_was(monkeypatch):
    """A command would point the logs of later tests at a stream that the runner has closed."""
    monkeypatch.setattr("bridge.logs.configure_logging", lambda *_, **__: None)


def command(*arguments, body=None):
    with capture_logs():
        return CliRunner().invoke(main, arguments, input=body, catch_exceptions=False)


def estimate(*arguments, **fields):
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "tools": MANY, **fields}
    return command("estimate", "-", *arguments, body=json.dumps(body)).stdout


async def test_report_has_what_upstream_billed(tmp_path):
    store = str(tmp_path / "store.db")
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, servers={"hr": hr()}, store=store, engine="container") as proxy:
            await proxy.chat().say(BUDGET_TASK.prompt)
            await proxy.chat().say("Hello")

    async def report(*arguments):
        return (
            await anyio.to_thread.run_sync(partial(command, "report", "--store", store, *arguments))
        ).stdout

    summary = json.loads(await report("--json", "--since", "1h"))
    assert summary["billed_input_tokens"] == api.input_tokens
    assert summary["billed"]["container_minutes"] == 5
    rows = {line.split("  ")[0]: line for line in (await report()).splitlines()}
    assert "saves $" in rows["hr"] and "LOSES $" in rows["(no calls)"]
    assert "no turns to report" in await report("--since", "2999-01-01")


def test_many_tools_pay_and_it_fits_one_screen():
    assert len(lines := estimate().splitlines()) <= 24
    assert lines[0] == "The bridge pays on every job here."


def test_few_tools_lose_on_small_jobs(tmp_path):
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"hr": hr()}}))
    rows = {line.split("  ")[0]: line for line in command("estimate", "--config", config).stdout.splitlines()}
    assert "LOSES $" in rows["One small lookup"] and "saves $" in rows["One result of 200 KB"]


def test_a_request_that_would_pass_untouched():
    assert "would change nothing" in estimate(tools=[WEATHER])


def test_an_unknown_model_is_estimated_in_tokens():
    assert "$" not in (text := estimate(model="other")) and "tokens only" in text


def test_no_saving_is_counted_where_the_classic_way_is_too_long():
    tools = [tool | {"description": "The weather. " * 250} for tool in MANY]
    jobs = json.loads(estimate("--json", tools=tools, model="claude-sonnet-4-5"))["jobs"]
    assert [job["cold"]["overflows"] for job in jobs] == [False, False, False, True, True]
    assert jobs[-1]["cold"]["classic"] == jobs[-1]["cold"]["bridge"]


def conversation(result):
    """Three calls, of which the last has just been answered."""
    messages = [{"role": "user", "content": "Compare the cities."}]
    for n in "abc":
        call = {"type": "tool_use", "id": n, "name": "get_weather", "input": {"city": n}}
        answer = {"type": "tool_result", "tool_use_id": n, "content": [{"type": "text", "text": result}]}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]
    return messages


HOURS = json.dumps([{"hour": n, "temperature_celsius": 20, "conditions": "sunny"} for n in range(200)])


def test_a_saved_conversation_is_replayed_however_it_was_saved():
    request = {"model": MODEL, "tools": [WEATHER], "messages": conversation(HOURS)}
    plain = json.loads(command("estimate", "-", "--json", body=json.dumps(request)).stdout)["replay"]
    assert plain["classic"]["passes"] == 4 and plain["bridge"]["dollars"] < plain["classic"]["dollars"] / 2
    windows = "\ufeff" + json.dumps(request, indent=2).replace("\n", "\r\n")
    assert json.loads(command("estimate", "-", "--json", body=windows).stdout)["replay"] == plain
    assert (
        "2 conversations would have cost"
        in command("estimate", "-", body=f"{json.dumps(request)}\n" * 2).stdout
    )
    assert "about the same as" in command("estimate", "-", body=json.dumps(conversation("sunny"))).stdout


def test_a_log_of_the_real_claude_code_is_priced(tmp_path):
    rows = Call("mcp__kitchen__rows", {"count": 400})
    with StandIn(steps([rows, Call("Bash", {"command": "echo hi"})], Say("Done."))) as api:
        servers = write_servers(tmp_path / "mcp.json", {"kitchen": kitchen()})
        claude = ClaudeCode(tmp_path, api.url, "--allowedTools=Bash,mcp__kitchen", f"--mcp-config={servers}")
        claude.ask("Count the rows")
    [log] = claude.home.glob(".claude/projects/*/*.jsonl")
    # Claude Code may be half way through its next line.
    result = json.loads(command("estimate", "-", "--json", body=log.read_text() + '{"type": "us').stdout)[
        "replay"
    ]
    assert (result["billed"]["input_tokens"], result["billed"]["passes"]) == (api.input_tokens, 2)
    assert result["classic"]["input_tokens"] == pytest.approx(api.input_tokens, rel=0.1)
    assert result["bridge"]["dollars"] < result["classic"]["dollars"] * 0.9


def test_a_log_that_was_made_through_the_bridge_is_not_credited_twice(tmp_path):
    load, rows = Call("ToolSearch", {"query": "select:mcp__k__rows"}), Call("mcp__k__rows", {"count": 900})
    with StandIn(steps(load, rows, Say("Done."))) as api:
        flags = (
            "--allowedTools=mcp__k",
            f"--mcp-config={write_servers(tmp_path / 'mcp.json', {'k': kitchen()})}",
        )
        claude = ClaudeCode(tmp_path, api.url, *flags, run=(), MCP_CONNECTION_NONBLOCKING="false")
        claude.ask("Count the rows")
    [log] = claude.home.glob(".claude/projects/*/*.jsonl")
    result, text = replayed(log), command("estimate", str(log)).stdout
    assert result["billed"]["input_tokens"] == api.input_tokens < result["classic"]["input_tokens"]
    sides = {money(result[side]["dollars"]) for side in ("billed", "classic", "bridge")}
    assert set(re.findall(r"\$[\d.]+\d", text)) == sides


def replayed(*files, body=None):
    return json.loads(command("estimate", "--json", *map(str, files), body=body).stdout)["replay"]


def test_a_sessions_subagents_are_priced_with_it_and_only_once(tmp_path):
    job = {"description": "Look", "prompt": "Look.", "subagent_type": "general-purpose"}
    with StandIn(steps(Call("Agent", job | {"run_in_background": False}), Say("Seen."), Say("Done."))) as api:
        claude = ClaudeCode(tmp_path, api.url)
        claude.ask("Ask a subagent")
    log, subagents = sorted(claude.home.glob(".claude/projects/**/*.jsonl"), key=lambda path: len(path.parts))
    result = replayed(log)
    assert (result["conversations"], result["billed"]["input_tokens"]) == (2, api.input_tokens)
    assert replayed(log, subagents)["billed"] == result["billed"]


def test_several_files_are_replayed_together(tmp_path):
    messages = conversation(HOURS)
    (whole := tmp_path / "whole.json").write_text(json.dumps(messages))
    (lines := tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, messages)))
    (unused := tmp_path / "unused.jsonl").write_text('{"type": "mode", "sessionId": "s"}')
    assert replayed(lines) == replayed(whole)
    result = command("estimate", str(whole), str(unused), str(lines))
    assert "2 conversations would have cost" in result.stdout and "unused.jsonl" in result.stderr
    lines.write_text("{")
    assert f"{lines}: The file is not valid JSON" in command("estimate", str(whole), str(lines)).stderr


def test_a_replay_claims_no_prices_for_an_unknown_model():
    assert "tokens only" in (text := estimate(model="other", tools=[WEATHER], messages=conversation("sunny")))
    assert "prices of" not in text


def test_an_image_is_not_counted_by_its_length():
    image = {"type": "image", "source": {"type": "base64", "data": "QUJD" * 100_000}}
    result = json.loads(estimate("--json", messages=[{"role": "user", "content": [image]}]))
    assert 1500 < result["shared_tokens"] < 1600


@pytest.mark.parametrize(
    ("arguments", "body", "cause"),
    [
        (["estimate"], None, "no tools to measure"),
        (["estimate", "-"], "{", "not valid JSON"),
        (["estimate", "-"], "", "no reply"),
        (["estimate", "-"], '[{"role": "assistant", "content": "", "tool_calls": [{}]}]', "OpenAI"),
        (["estimate", "-"], '{"messages": [{"role": "tool", "content": "7"}]}', "OpenAI"),
        (["estimate", "-"], '{"model": "gpt-5.4", "input": "Hi"}', "OpenAI"),
        (["estimate", "-"], "{}", "not a Messages request"),
        (["estimate", "-"], '{"type": "mode", "sessionId": "s"}', "no reply"),
        (["estimate", "-"], '{"messages": []}\nlost\n{"messages": []}', "Line 2"),
        (["estimate", "-"], '[{"role": "user", "content": 3}]', "$.messages[0].content"),
        (["report", "--since", "soon"], None, "neither an age"),
    ],
)
def test_a_mistake_is_named(arguments, body, cause):
    result = command(*arguments, body=body)
    assert result.exit_code and cause in result.stderr
