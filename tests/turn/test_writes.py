"""What ran, what did not, and what is lost: the model is told, at every door."""

import subprocess

import anthropic
import anyio
import pytest

from bridge.report.turn_log import read_turns
from bridge.testing import Call, Cut, Late, Say, StandIn, steps
from tests.support.commands import COMMAND
from tests.support.in_process import in_process
from tests.support.ledger import (
    ALLOW_ALL,
    THROUGH_PROXY,
    WITH_SCRIPTS,
    ledger,
    payer,
    running,
    setups,
    use,
)
from tests.support.mcp_front import front, run_python, write_config
from tests.support.mcp_kit import eventually
from tests.support.proxy import (
    KEY,
    WEATHER,
    Chat,
    calls_of,
    code,
    logged_calls,
    proxy_for,
    results_for,
    text_of,
)

FAILED = "failed or were refused"
UP_TO_100 = [
    {"effect": "allow", "tools": ["l__pay"], "args": {"amount": {"maximum": 100}}},
    {"effect": "allow", "tools": ["l__write_file"]},
]
REFUNDS = """
for amount in (50, 125 * 2, 450 * 2):
    try:
        await l__pay({"amount": amount})
    except Exception:
        pass
print("3 paid")
"""


class Runner:
    """Runs one script at a door, and gives all that its author then reads."""

    def __init__(self, door, folder):
        self.door, self.folder = door, folder

    async def run(self, script, rules=ALLOW_ALL):
        settings = {"servers": {"l": ledger(self.folder / "calls")}, "rules": rules}
        if self.door == "mcp":
            async with front("http", self.folder, settings) as client:
                return await run_python(client, script)
        if self.door == "exec":
            command = [*COMMAND, "exec", "-", "--config", write_config(self.folder, **settings)]
            done = await anyio.run_process(
                command, input=script.encode(), check=False, stderr=subprocess.STDOUT
            )
            return done.stdout.decode()
        door, engine = self.door.split("-")
        with StandIn(steps(code(script))) as api:
            opened = (proxy_for if door == "proxy" else in_process)(
                api, engine=engine, search="off", **settings
            )
            async with opened as bridge:
                await bridge.chat().say("Go")
        assert api.refusals == []
        return api.contexts[-1].text.removeprefix(api.contexts[0].text)

    def calls(self, tool):
        return [call["arguments"] for call in logged_calls(self.folder / "calls") if call["tool"] == tool]


@pytest.fixture(params=["proxy-container", "proxy-local", "sdk-container", "sdk-local", "mcp", "exec"])
def runner(request, tmp_path):
    return Runner(request.param, tmp_path)


async def test_writes_that_failed_or_were_refused_are_listed_whatever_the_script_printed(runner, tmp_path):
    nowhere = {"path": str(tmp_path / "missing" / "file"), "content": "x"}
    script = f"try: await l__write_file({nowhere})\nexcept Exception: pass\n{REFUNDS}"
    listed = (await runner.run(script, UP_TO_100)).partition(FAILED)[2]
    assert runner.calls("pay") == [{"amount": 50}]
    assert [word for word in ("l__write_file", "ENOENT", "l__pay", "250", "900") if word not in listed] == []


async def test_a_script_whose_writes_all_ran_gets_no_such_list(runner, tmp_path):
    missing = {"path": str(tmp_path / "missing")}
    told = await runner.run(f"try: await l__read_file({missing})\nexcept Exception: pass\n{REFUNDS}")
    assert (len(runner.calls("pay")), FAILED in told) == (3, False)


@WITH_SCRIPTS
@pytest.mark.parametrize("stream", [False, True])
async def test_the_model_learns_of_refusals_before_it_answers(office, stream):
    def model(view):
        if FAILED in view.text:
            return [Say("Two were refused.")]
        return [Say("All three were paid.")] if view.results else code(REFUNDS)(view)

    office.api.model = model
    chat = (await office.start(rules=UP_TO_100)).chat(stream=stream)
    assert text_of(await chat.say("Refund them")) == "Two were refused."
    await chat.say("Thanks")
    assert (office.paid, chat.headers["x-bridge-history"]) == (1, "restored")


async def test_a_write_whose_outcome_is_unknown_is_reported_though_the_script_hid_it(runner):
    assert "may have run" in await runner.run(
        "try: await l__crash({})\nexcept Exception: pass\nprint('paid')"
    )
    assert len(runner.calls("crash")) == 1


@pytest.mark.parametrize("content", ["text", "'# Copy\\n' + text.strip() + '\\n'"], ids=["whole", "embedded"])
async def test_an_error_text_is_never_written_as_data(runner, tmp_path, content):
    (destination := tmp_path / "copy").write_text("Precious")
    told = await runner.run(
        f"text = await l__read_file({{'path': {str(tmp_path / 'missing')!r}}})\n"
        f"await l__write_file({{'path': {str(destination)!r}, 'content': {content}}})"
    )
    assert destination.read_text() == "Precious"
    assert "ENOENT" in told


async def test_a_script_that_handles_an_error_may_still_write(runner, tmp_path):
    await runner.run(
        f"try: await l__read_file({{'path': {str(tmp_path / 'new')!r}}})\nexcept Exception: pass\n"
        f"await l__write_file({{'path': {str(tmp_path / 'new')!r}, 'content': 'Error: none so far'}})"
    )
    assert (tmp_path / "new").read_text() == "Error: none so far"


async def test_the_list_of_a_failed_scripts_writes_shows_where_it_stopped(runner):
    told = await runner.run("for n in range(120):\n    await l__pay({'to': f'payee-{n}'})\n1 / 0")
    assert len(runner.calls("pay")) == 120
    assert "payee-119" in told


COUNT_AND_PAY = "await l__count({})\nawait l__pay({'amount': 5})\n"


def counts_twice_after(first):
    def model(view):
        return [Say("Counted.")] if len(view.results) > 2 else (use("count") if view.results else first)(view)

    return model


def check_counts(office):
    """The model reads the new count, or else a mark after which it can get the new count."""
    first, second = (result.text for result in office.api.contexts[-1].results[-2:])
    assert "payments-1" in first or "not run again" in office.context or "not sent" in first
    assert "payments-1" in second


@WITH_SCRIPTS
async def test_an_old_result_is_not_passed_off_as_new_after_a_turn_was_cut_off(office):
    office.expects_refusals = True
    office.api.model = counts_twice_after(code(COUNT_AND_PAY + "await l__wait({'seconds': 30})"))
    door = await office.start()
    async with running(door.chat().say("Pay")):
        await eventually(lambda: office.calls("wait"))
    await door.chat(extra_headers={"x-stainless-retry-count": "1"}).say("Pay")
    check_counts(office)


@setups("proxy-container", "proxy-local")
async def test_an_old_result_is_not_passed_off_as_new_after_a_script_was_killed(office):
    office.expects_refusals = True
    office.once_paid(Late())
    office.api.model = counts_twice_after(code(COUNT_AND_PAY + "while True: pass"))
    await (await office.start(limits={"script_cpu_seconds": 0.5})).chat().say("Pay")
    check_counts(office)


@setups("proxy-container")
async def test_a_write_that_ran_is_reported_though_its_script_caught_a_timeout(office):
    office.once_paid(Late())
    await (await office.start()).chat().say("Pay")
    assert office.paid == 1
    assert "receipt-1" in office.context


@setups("proxy-container")
async def test_a_recorded_result_that_stands_in_for_a_call_is_marked(office):
    office.expects_refusals = True
    office.once_paid(Late())
    # The second pass is in the response that the bridge cuts short.
    office.play(*[code("print(await l__pay({'amount': 5}))")] * 3)
    await (await office.start()).chat().say("Pay")
    assert office.paid == 1
    assert "not run again" in office.context or "not sent" in office.context


def says_variables_are_gone(text):
    return "variables" in text and "are gone" in text


@WITH_SCRIPTS
async def test_the_model_is_told_when_its_variables_are_gone(office):
    office.expects_refusals = True
    office.play(
        code("kept = iter(n for n in await l__count({}))"),
        Say("Kept."),
        *[code("print(kept)"), Say("Seen.")] * 2,
    )
    chat = (await office.start()).chat()
    await chat.say("Count")
    await chat.say("Show it")
    assert not says_variables_are_gone(office.context)
    office.api.expire_containers()
    chat.client = (await office.start()).client
    await chat.say("Show it again")
    assert says_variables_are_gone(office.context)


@setups("proxy-container", "sdk-container")
async def test_the_model_is_told_when_a_container_was_lost_with_a_scripts_result(office):
    office.expects_refusals = True
    office.once_paid(Cut())
    office.play(code("kept = await l__pay({'amount': 5})"), Say("Lost on the way."), code("print(kept)"))
    await (await office.start()).chat().say("Pay")
    assert office.paid == 1
    assert says_variables_are_gone(office.context)


async def test_a_call_by_the_servers_name_goes_to_the_client_that_has_the_tool(office):
    office.play(Call("l__pay", {"amount": 5}))
    chat = (await office.start()).chat(tools=[{**WEATHER, "name": "mcp__l__pay"}])
    reply = await chat.say("Pay")
    assert [(call.name, call.input) for call in calls_of(reply)] == [("mcp__l__pay", {"amount": 5})]
    assert text_of(await chat.say(results_for(reply, "The user said no."))) == "The user said no."
    assert office.paid == 0


@WITH_SCRIPTS
async def test_a_script_cannot_get_past_the_client_that_has_the_tool(office):
    await (await office.start()).chat(tools=[{**WEATHER, "name": "mcp__l__pay"}]).say("Pay")
    assert office.paid == 0


@THROUGH_PROXY
async def test_an_approved_write_is_logged_though_the_client_left(office):
    office.api.model = payer(seconds=30)
    door = await office.start(rules=[{"effect": "ask", "tools": ["l__pay"]}])
    approvals = door.bridge.gate.approvals
    with anyio.fail_after(20):
        async with running(door.chat().say("Pay")):
            while not (pending := await approvals.pending()):
                await anyio.sleep(0.02)
            await approvals.answer(pending[0].id, True)
            await eventually(lambda: office.paid)
        while not (logs := [turn async for turn in read_turns(door.bridge.store)]):
            await anyio.sleep(0.02)
    assert [(call.tool, call.outcome) for call in logs[0].calls] == [("l__pay", "unknown_outcome")]


async def test_an_mcp_client_that_cancelled_a_write_hears_of_it_with_its_next_script(tmp_path):
    settings = {"servers": {"l": ledger(tmp_path / "calls")}, "rules": ALLOW_ALL}
    async with front("stdio", tmp_path, settings) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run_python, client, "await l__count({})\nawait l__pay({'seconds': 30})")
            await eventually(lambda: len(logged_calls(tmp_path / "calls")) == 2)
            tasks.cancel_scope.cancel()
        told = await run_python(client, "print('Now', await l__count({}))")
    assert "may have run" in told
    assert "Now payments-1" in told


@THROUGH_PROXY
async def test_a_job_of_over_a_hundred_passes_ends_by_itself(office):
    office.play(*(use("report", n=n, chars=0) for n in range(105)), Say("All read."))
    assert text_of(await (await office.start()).chat().say("Read them")) == "All read."
    assert len(office.calls("report")) == 105


async def flip_a_bit(store, kind, place):
    entries = await store.scan(kind)
    assert entries
    for owner, key, value in entries:
        damaged = bytearray(value)
        damaged[place(value)] ^= 1
        await store.put(owner, {key: bytes(damaged)})


@THROUGH_PROXY
@pytest.mark.parametrize(
    "place", [lambda value: 0, lambda value: value.find(b"Finding 7") + 8], ids=["syntax", "content"]
)
async def test_a_damaged_record_is_rebuilt_and_never_believed(office, place):
    office.play(use("report", n=7, chars=0), Say("Read."))
    door = await office.start()
    chat = door.chat()
    await chat.say("Read")
    await flip_a_bit(door.bridge.store, "record:", place)
    chat.client = (await office.start()).client
    for history in ("rebuilt", "restored"):
        await chat.say("Thanks")
        assert chat.headers["x-bridge-history"] == history
    assert "Finding 6" not in office.context


@setups("proxy-local")
async def test_a_damaged_journal_does_not_strand_its_request(office):
    door = await office.start()
    chat = door.chat()
    await office.fail_after_paying(chat)
    await flip_a_bit(door.bridge.store, "attempt:", lambda value: 0)
    office.play()
    assert (await chat.send()).stop_reason == "end_turn"
    assert "may have run" in office.context


@THROUGH_PROXY
@pytest.mark.parametrize("stream", [False, True])
async def test_a_turn_that_outlasts_the_drain_ends_in_an_error_that_clients_retry(office, stream):
    office.expects_refusals, office.api.model = True, payer(seconds=3)
    errors = []

    async def ask(chat):
        try:
            await chat.say("Pay")
        except Exception as error:
            errors.append(error)

    async with (
        anthropic.AsyncAnthropic(api_key=KEY, max_retries=0) as client,
        anyio.create_task_group() as tasks,
        office.open(drain_seconds=1) as door,
    ):
        client.base_url = door.url
        tasks.start_soon(ask, chat := Chat(client, stream=stream))
        await eventually(lambda: office.paid)
    [error] = errors
    assert isinstance(error, anthropic.APIStatusError)
    assert error.body["error"]["type"] in ("overloaded_error", "api_error")
    assert stream or (error.status_code >= 500 and error.response.headers.get("x-should-retry") != "false")
    chat.client = (await office.start()).client
    await chat.send()
    assert office.paid == 1


async def test_a_definition_tells_of_approval_and_does_not_call_an_unlabelled_tool_a_write(office):
    office.play()
    rules = [{"effect": "allow", "tools": ["l__pay"]}, {"effect": "ask", "tools": ["l__crash"]}]
    await (await office.start(rules=rules)).chat().say("Hi")
    assert [office.context.count(words) for words in ("May wait for approval.", "Writes.")] == [1, 0]
