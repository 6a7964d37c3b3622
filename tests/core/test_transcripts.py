"""The core as transcripts: events go in, commands come out."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.core import events as e
from bridge.core.accounts import Report, call_with_error_in, closing_events, script_report
from bridge.core.apply import apply
from bridge.core.blocks import assistant, blocks_of, result_of, tool_result, user
from bridge.core.calls import MOVES, CallState, IllegalMoveError
from bridge.core.decide import Add, AskModel, Finish, Rules, next_command
from bridge.core.shedding import shed, tokens_in
from bridge.core.state import TurnState
from bridge.history import records
from bridge.jsonio import dumps
from bridge.result import Result
from bridge.results import CUT_MARK
from tests.support.outside import ROOT

RULES = Rules(max_passes=3, max_pauses=3, script_tool="run_python", is_adopted=lambda name: name == "theirs")
PAID = Result("paid")
PLAN = e.ToolPlan("direct", "off", {}, [])
TEXT = {"type": "text", "text": "Done."}


def call(id, name, script=None, **arguments):
    caller = {"caller": {"type": "code_execution_20260120", "tool_id": script}} if script else {}
    return {"type": "tool_use", "id": id, "name": name, "input": arguments, **caller}


def calls(*blocks, **fields):
    return e.ModelResponded(list(blocks), fields.pop("stop_reason", "tool_use"), **fields)


def answer(id, text="ok"):
    return e.CallAnswered(id, tool_result(id, Result(text)))


def pay(id, script=None, result=PAID):
    return [e.WriteStarted(id, "pay", {"to": "a"}, 1, script), e.WriteFinished(id, result)]


def brief(command):
    """A command as its name and the ids of its calls."""
    named = getattr(command, "calls", None) or [getattr(command, "call", None)]
    return " ".join([type(command).__name__, *(each.id for each in named if each)])


def play(*lines, state=None):
    """Apply each event, and check that each command is the one that comes next."""
    if state is None:
        state = TurnState()
        state.add_messages([user("Go")])
    for line in lines:
        if isinstance(line, str):
            assert brief(next_command(state, RULES)) == line
        elif isinstance(line, AskModel | Finish | Add):
            assert next_command(state, RULES) == line
            if isinstance(line, Add):
                apply(state, line.event)
        else:
            apply(state, line)
    return state


SEND, DELIVER = Add(e.ResultsSent()), Add(e.QueueDelivered())
DONE = e.ModelResponded([TEXT], "end_turn")


def test_results_go_back_in_the_order_of_their_calls():
    state = play(
        *[AskModel(), calls(call("a", "read"), call("b", "read")), "RunCalls a b"],
        *[answer("b"), "RunCalls a", answer("a"), SEND, AskModel(), DONE, Finish("end_turn")],
    )
    assert [block["tool_use_id"] for block in state.transcript.messages[2]["content"]] == ["a", "b"]
    assert state.calls == {}


def test_a_mixed_response_runs_ours_first_and_then_waits_for_the_client():
    blocks = [call("own", "weather"), call("t", "theirs"), call("s", "run_python"), call("r", "read")]
    play(
        *[calls(*blocks, for_client=["own"]), "RunCalls r", answer("r")],
        *["RunScript s", e.ScriptStarted("s"), e.ScriptEnded("s"), answer("s"), "SendCallsToClient t"],
        *[e.CallSentToClient("t", "theirs", {}, {}, 1), Finish("tool_use")],
    )


def test_a_second_script_waits_while_the_first_is_paused():
    play(
        *[
            calls(call("one", "run_python"), call("two", "run_python")),
            "RunScript one",
            e.ScriptStarted("one"),
        ],
        *[e.CallSentToClient("t", "theirs", {}, {}, 1, "one"), e.ScriptPaused("one"), Finish("tool_use")],
        *[
            e.WriteFinished("t", PAID),
            "RunScript one",
            e.ScriptStarted("one"),
            answer("one"),
            "RunScript two",
        ],
    )


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "model_context_window_exceeded"])
def test_the_calls_of_an_unfinished_response_are_declined(reason):
    play(calls(call("a", "pay"), stop_reason=reason), "DeclineCalls a", answer("a"), Finish(reason))


def test_a_response_is_judged_by_its_blocks():
    play(calls(call("a", "read"), stop_reason="end_turn"), "RunCalls a")
    play(calls(TEXT), Finish("end_turn"))
    play(calls(), Finish("tool_use"))


def test_at_the_limit_the_model_must_answer():
    rounds = [line for n in "abc" for line in (calls(call(n, "read")), answer(n), SEND)]
    last = calls(call("d", "read"), is_last=True)
    play(*rounds, AskModel(is_last=True), last, "DeclineCalls d", answer("d"), Finish("end_turn"))


def test_a_note_waits_for_the_script_and_the_model_reads_it_before_the_turn_ends():
    script = {"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}}
    result = {"type": "code_execution_tool_result", "tool_use_id": "s", "content": {}}
    state = play(
        *[calls(script, call("a", "read", "s")), e.NoteQueued("Mind this."), answer("a"), SEND, AskModel()],
        *[e.ModelResponded([result, TEXT], "end_turn"), DELIVER, AskModel()],
    )
    assert "Mind this." in state.transcript.messages[-1]["content"][0]["text"]


def test_no_call_is_started_twice():
    state = play(calls(call("a", "pay")), *pay("a"))
    with pytest.raises(IllegalMoveError, match="from DONE to RUNNING"):
        apply(state, pay("a")[0])


def test_a_write_that_was_never_sent_is_run_by_the_attempt_that_takes_over():
    state = play(
        calls(call("a", "pay")), pay("a")[0], e.WriteFinished("a", None, was_sent=False), "RunCalls a"
    )
    assert (state.calls["a"].write, state.writes) == (None, [])
    play(*pay("a"), answer("a"), SEND, state=state)


def test_the_manual_has_the_table_of_call_states():
    rows = re.findall(r"^\| `([A-Z_]+)` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M)
    documented = {
        CallState[name]: {CallState[to] for to in re.findall(r"[A-Z_]{4,}", moves)} for name, moves in rows
    }
    assert documented == {state: set(moves) for state, moves in MOVES.items()}


def test_doubt_is_lifted_only_by_a_pass_that_follows_the_refusal():
    withheld = e.WriteSkipped("pay", {"to": "a"}, "in_doubt")
    state = play(calls(call("a", "pay")), *pay("a", result=None), answer("a"), SEND, calls(call("b", "pay")))
    assert state.guards.find("pay", {"to": "a"})[0]
    play(withheld, answer("b"), SEND, state=state)
    assert state.guards.find("pay", {"to": "a"})[0]
    play(calls(call("c", "pay")), state=state)
    assert state.guards.find("pay", {"to": "a"}) == (None, None)


def test_each_write_of_an_interrupted_script_answers_one_call():
    state = play(calls(call("s", "run_python")), e.ScriptStarted("s"), *pay("a", "s"), *pay("b", "s"))
    for event in closing_events(state, report := Report()):
        apply(state, event)
    assert report.text.count('pay({"to":"a"}): paid') == 2
    for _ in range(2):
        assert state.guards.find("pay", {"to": "a"})[1].result == PAID
        apply(state, e.WriteSkipped("pay", {"to": "a"}, "replayed", "again"))
    assert state.guards.find("pay", {"to": "a"}) == (None, None)
    assert "not run again" in script_report(state.scripts["again"], "", stopped=False).text


@pytest.mark.parametrize(("times_printed", "is_told"), [(0, True), (1, True), (2, False)])
def test_failed_writes_are_listed_unless_the_script_printed_each_error(times_printed, is_told):
    refused = e.CallFinished("", "pay", {}, "refused", "s", is_write=True, error="Error: Over the limit.")
    report = script_report(
        play(refused, refused).scripts["s"], "Over the limit.\n" * times_printed, stopped=False
    )
    assert ("failed or were refused" in report.text) == is_told


@given(st.text(min_size=1), st.text(), st.booleans())
def test_an_error_is_found_wherever_a_script_put_it(message, around, as_json):
    error = Result.error(message).text
    account = play(e.CallFinished("", "read", {}, "error", "s", error=error)).scripts["s"]
    text = dumps({"body": error}).decode() if as_json else around + error + around
    assert call_with_error_in({"files": [{"text": text}]}, account) == "read"


@given(st.lists(st.integers(0, 4000), min_size=1, max_size=30), st.integers(1, 20_000))
def test_whatever_is_shed_can_be_read_and_every_call_keeps_its_result(sizes, wanted):
    texts = {f"c{n}": f"<{n}>" + "x" * size for n, size in enumerate(sizes)}
    state = play(
        *(line for id, text in texts.items() for line in (calls(call(id, "read")), answer(id, text), SEND))
    )
    before, shedding = tokens_in(state.messages()), shed(state.messages(), {"c0"}, wanted, "read_result")
    play(shedding.event, e.ToolsOffered(PLAN), state=state)
    blocks = [block for message in state.messages() for block in blocks_of(message)]
    assert [b["id"] for b in blocks if "id" in b] == [b["tool_use_id"] for b in blocks if "tool_use_id" in b]
    reachable, kept = dumps(blocks).decode(), {result.id: result.text for result in shedding.results}
    assert texts["c0"] in reachable
    for _ in range(2):
        reachable += "".join(kept[id] for id in re.findall(r"res_\w+", reachable))
    assert all(text in reachable for text in texts.values())
    assert before - tokens_in(state.messages()) >= shedding.tokens - 40


def test_a_large_argument_is_shed_and_the_small_ones_stay():
    text, rows = "x" * 5000, list(range(1000))
    state = play(calls(call("a", "save", path="/a", text=text, rows=rows)), answer("a"), SEND)
    shedding = shed(state.messages(), (), 1000, "read_result")
    play(shedding.event, e.ToolsOffered(PLAN), state=state)
    shown, kept = state.messages()[1]["content"][0]["input"], {r.id: r.text for r in shedding.results}
    whole = {name: kept[re.search(r"res_\w+", shown[name])[0]] for name in ("text", "rows")}
    assert (shown["path"], whole["text"], json.loads(whole["rows"])) == ("/a", text, rows)


def test_of_many_small_calls_only_the_oldest_are_removed():
    ids = [f"c{n}" for n in range(40)]
    state = play(*(line for id in ids for line in (calls(call(id, "read")), answer(id), SEND)))
    play(shed(state.messages(), (), 200, "read_result").event, e.ToolsOffered(PLAN), state=state)
    left = [block["id"] for message in state.messages() for block in blocks_of(message) if "id" in block]
    assert 30 < len(left) < 40 and left == ids[-len(left) :]


def test_a_long_list_of_notes_is_cut_and_can_be_read_whole():
    notes = [f"Note {n}." for n in range(30)]
    account = play(*(e.CallFinished("", "read", {}, "ok", "s", note=note) for note in notes)).scripts["s"]
    report = script_report(account, "Note 0.", stopped=False)
    [whole] = report.cited
    assert report.parts[:-1] == notes[1:21] and whole.id in report.parts[-1]
    assert whole.text.splitlines() == notes[1:]


def shortened(id, sent, text):
    return e.ResultsShortened({id: e.ShortResult(Result(sent).id, text)})


def test_a_clients_result_is_shortened_while_it_waits_for_another_call():
    state = play(calls(call("a", "own"), call("b", "read")), answer("a", "long"))
    play(shortened("a", "long", CUT_MARK), answer("b"), SEND, state=state)
    assert [block["content"] for block in state.messages()[-1]["content"]] == [CUT_MARK, "ok"]
    assert state.has_cuts


@pytest.mark.parametrize(("sent", "shown"), [("long", "short"), ("changed by the client", "long")])
def test_a_result_in_a_rebuilt_history_is_shortened_only_if_it_is_the_same(sent, shown):
    state = play(calls(call("a", "own")), answer("a", "long"), SEND, e.ToolsOffered(PLAN))
    assert state.messages()[-1]["content"][0]["content"] == "long"
    play(shortened("a", sent, "short"), state=state)
    assert state.messages()[-1]["content"][0]["content"] == shown


def test_salvaged_work_does_not_repeat_a_call_that_the_history_has():
    state = play(calls(call("a", "read")), answer("a"), SEND)
    results = [tool_result(id, Result("ok")) for id in "ab"]
    salvaged = [assistant([call("a", "read"), call("b", "read")]), user(results)]
    play(e.MessagesAdded(salvaged, salvaged=True), state=state)
    assert state.messages()[3:] == [assistant([call("b", "read")]), user(results[1:])]


def test_a_direct_write_uses_its_recorded_result_only_once():
    state = play(e.WritesInherited(recorded=[e.Write("pay", {"to": "a"}, 1, PAID)]))
    assert state.guards.find("pay", {"to": "a"})[1].result == PAID
    play(e.WriteSkipped("pay", {"to": "a"}, "replayed"), state=state)
    assert state.guards.find("pay", {"to": "a"}) == (None, None)


def test_a_script_gets_a_clients_unknown_block_as_json():
    block = {"type": "search_result", "title": "T"}
    assert json.loads(result_of({"content": [block]}).text) == block


def test_a_stored_call_opens_with_all_its_fields():
    stored = (
        b'[{"type":"CallFinished","id":"c","name":"pay","arguments":{},"outcome":"refused","script":"s",'
        b'"is_write":true,"error":"No","note":"N","server":"k","started":1.5,"seconds":2.5,"result_tokens":3,'
        b'"context_tokens":4,"decision":"ask","rule":"rule 1","approver":"ann","head":"H"}]'
    )
    events = records.decode_events(stored)
    assert (events[0].error, events[0].approver) == ("No", "ann")
    assert json.loads(dumps(events)) == json.loads(stored)


def test_a_record_gives_the_state_that_the_turn_had():
    events = [
        *[
            e.TurnStarted("", "", ""),
            e.ToolsOffered(PLAN),
            calls(call("s", "run_python")),
            e.ScriptStarted("s", "x"),
        ],
        *[
            *pay("a", "s"),
            e.CallSentToClient("t", "theirs", {}, {}, 1, "s"),
            e.ScriptPaused("s"),
            e.TurnEnded(""),
        ],
    ]
    live, stored = play(*events), play(*records.decode_events(records.encode(events, is_open=True)[1]))
    assert (stored.messages(), stored.scripts) == (live.messages(), live.scripts)
    assert {id: each.state.name for id, each in stored.calls.items()} == {"s": "PAUSED", "t": "WITH_CLIENT"}
