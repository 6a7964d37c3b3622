import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from bridge.adapters.cli.report_view import balance
from bridge.config.models import Price
from bridge.report.forecast import Pair
from bridge.report.prices import Cost, dollars_for, rates_for
from bridge.report.summary import money, one_line, summarise
from bridge.report.turn_log import CallLog, Pass, TurnLog
from bridge.report.usage import passes_of

OPUS = "claude-opus-5-5"


def turn(started=0, *, model=OPUS, agent=None, conversation=None, catalog=50_000, **fields):
    fields = {"passes": [Pass(4000, 0, 0, 10)], "offered_tokens": 3000, "engine": "container", **fields}
    name = conversation or str(started)
    return TurnLog(str(started), name, agent, None, model, started, catalog_tokens={"hr": catalog}, **fields)


def call(tool, started, arguments=None, *, script="s", server="hr", tokens=1000):
    return CallLog(
        tool, arguments or {}, script, "ok", server=server, started=started, seconds=1, result_tokens=tokens
    )


@pytest.mark.parametrize(
    "model",
    [
        "claude-sonnet-4-5",
        "claude-sonnet-4-5-20250929",
        "claude-sonnet-4-5@20250929",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "anthropic/claude-sonnet-4.5",
        "claude-sonnet-4-5[1m]",
    ],
)
def test_spellings_of_a_model_share_its_price_and_its_override(model):
    assert rates_for(model, {}).input == 3
    assert rates_for(model, {"claude-sonnet-4-5": Price(input=1, output=1, cache_read=1)}).input == 1


def test_a_new_version_does_not_take_an_older_ones_price():
    assert rates_for("claude-opus-5-9", {}) is None


def test_each_kind_of_token_and_a_container_has_its_price():
    million = 1_000_000
    one = Pass(million, 2 * million, million, million, cache_creation_1h_tokens=million)
    assert Cost.of([one], rates_for(OPUS, {}), 12).dollars == pytest.approx(4 + 5 + 8 + 0.2 + 20 + 0.05)


def test_a_long_prompt_costs_more_where_the_list_says_so():
    haiku = rates_for("claude-haiku-5-5", {})
    assert [haiku.dollars(Pass(size)) for size in (100_000, 200_000)] == pytest.approx([0.01, 0.1])


@pytest.mark.parametrize("server", ["hr", "client"])
def test_a_result_that_the_client_would_have_saved_to_a_file_earns_no_saving(server):
    def classic(tokens, limit):
        calls = [call("rows", 1, server=server, tokens=tokens)]
        return summarise([turn(calls=calls, max_result_tokens=limit)], {}).classic.input_tokens

    assert classic(12_500, 12_500) == classic(12_500, 0)
    assert classic(100_000, 12_500) < classic(1000, 0) < classic(100_000, 0)


def test_a_client_that_defers_its_tools_would_have_loaded_only_those_that_it_calls_and_once():
    def classic(*tools):
        calls = [replace(call(tool, n, tokens=0), definition_tokens=700) for n, tool in enumerate(tools)]
        turns = [turn(n, conversation="c", calls=[each], listed_tokens=200) for n, each in enumerate(calls)]
        return summarise(turns or [turn(listed_tokens=200)], {}).classic

    assert classic().input_tokens == 1200
    assert (classic("a").passes, classic("a", "a").passes, classic("a", "b").passes) == (3, 5, 6)
    assert classic("a").input_tokens == pytest.approx(1200 + 2 * 1900, abs=10)


@pytest.mark.parametrize("gap", [0.00004, -0.00004])
def test_a_difference_too_small_to_show_is_even(gap):
    ours, classic = Cost(input_tokens=1, dollars=0.01), Cost(input_tokens=1, dollars=0.01 + gap)
    assert str(balance(ours, classic)) == "even" and not Pair(classic, ours).loses
    assert "about $" not in one_line(
        [turn(catalog=3000, passes=[Pass(0, 4000, 0, 10)], offered_tokens=2999)], {}
    )
    assert (money(abs(gap)), money(0)) == ("<$0.0001", "$0.0000")


def test_a_loss_is_called_one():
    assert "264% more than" in (line := one_line([turn(catalog=100)], {})) and "a loss of" in line
    assert "92% fewer than" in (line := one_line([turn()], {})) and "a saving of" in line


def test_an_unknown_model_shows_tokens_only():
    summary = summarise([turn(model="other")], {})
    assert (summary.saved_input_tokens, summary.saved_dollars) == (47_000, None)
    assert "$" not in one_line([turn(model="other")], {})
    mixed = summarise([turn(model="other"), turn(1)], {})
    assert (mixed.unpriced_models, mixed.billed.dollars) == (["other"], mixed.by_model[OPUS].billed.dollars)


def test_calls_through_mcp_have_no_cost_on_either_side():
    summary = summarise([turn(model="", engine="mcp", passes=[], calls=[call("a", 0)])], {})
    assert (summary.calls, summary.kept_out_tokens, summary.unpriced_models) == (1, 1000, [])
    assert summary.billed == summary.classic == Cost()


@pytest.mark.parametrize(
    ("calls", "passes"),
    [
        ([call("a", 0), call("b", 2)], 2),
        ([call("a", 0, {"n": 1}), call("a", 2, {"n": 2})], 2),
        ([call("a", 0), call("b", 0.5, {"n": 1})], 2),
        ([call("a", 0), call("b", 2, {"n": 1})], 3),
        ([call("search_tools", 0, {"query": "x"}, script=None, server="bridge")], 1),
    ],
)
def test_the_classic_way_takes_a_pass_only_for_calls_that_waited(calls, passes):
    assert summarise([turn(calls=calls)], {}).classic.passes == passes


def test_a_look_at_a_result_is_not_charged_to_the_classic_way():
    once, twice = ([turn(calls=[call("a", n, script=str(n)) for n in range(times)])] for times in (1, 2))
    assert summarise(once, {}).classic == summarise(twice, {}).classic


@pytest.mark.parametrize(("gap", "read"), [(200, 51_000), (400, 0)])
def test_the_classic_way_has_a_cache_that_expires(gap, read):
    turns = [turn(0, conversation="c"), turn(gap, conversation="c")]
    assert summarise(turns, {}).classic.cache_read_tokens == read


def attempt(type, model, input, output):
    return {"type": type, "model": model, "input_tokens": input, "output_tokens": output}


FABLE, FALLBACK = "claude-fable-5", attempt("fallback_message", "claude-opus-4-8", 100_000, 1000)
PLAIN = {"input_tokens": 100_000, "output_tokens": 1000}


@pytest.mark.parametrize(
    ("usage", "stop_reason", "dollars"),
    [
        (PLAIN, "end_turn", 1.05),
        (PLAIN | {"speed": "fast"}, "end_turn", 2.1),
        (PLAIN | {"inference_geo": "us"}, "end_turn", 1.155),
        (PLAIN, "refusal", 1.05),
        (PLAIN | {"output_tokens": 0}, "refusal", 0),
        (PLAIN | {"output_tokens": 0}, "max_tokens", 1),
        ({"iterations": [attempt("message", FABLE, 100_000, 0), FALLBACK]}, "end_turn", 0.525),
        ({"iterations": [attempt("message", FABLE, 100_000, 1000), FALLBACK]}, "end_turn", 1.575),
        ({"iterations": [attempt("message", FABLE, 9, 0), FALLBACK | {"output_tokens": 0}]}, "refusal", 0),
        ({"iterations": [PLAIN, FALLBACK | {"type": "advisor_message"}], "speed": "fast"}, "end_turn", 2.625),
        ({"iterations": [PLAIN | {"type": "compaction"}, PLAIN]}, "end_turn", 2.1),
    ],
)
def test_each_pass_is_priced_as_the_api_bills_it(usage, stop_reason, dollars):
    passes = passes_of(usage, FABLE, stop_reason)
    assert dollars_for(passes, {}) == pytest.approx(dollars)
    assert (summarise([turn(model=FABLE, passes=passes)], {}).billed.dollars or 0) == pytest.approx(dollars)


def test_an_advisor_costs_both_ways_the_same_under_its_own_model():
    advisor = Pass(900_000, 0, 0, 10, model=FABLE, kind="advisor")
    alone, advised = (summarise([turn(passes=[*more, Pass(4000, 0, 0, 10)])], {}) for more in ([], [advisor]))
    assert advised.saved_dollars == pytest.approx(alone.saved_dollars)
    assert advised.by_model[FABLE].billed.dollars == pytest.approx(9.0005)


@pytest.mark.parametrize(
    ("model", "tokens", "fits"),
    [
        ("claude-sonnet-4-5", 100_000, True),
        ("claude-sonnet-4-5", 500_000, False),
        (OPUS, 500_000, True),
        (OPUS, 1_500_000, False),
    ],
)
def test_a_classic_loop_that_overflows_earns_nothing_from_then_on(model, tokens, fits):
    large = turn(model=model, conversation="c", calls=[call("a", 0, tokens=tokens)])
    summary = summarise(turns := [large, turn(5, model=model, conversation="c")], {})
    assert (summary.saved_dollars > 0, summary.overflowing_turns) == (fits, 0 if fits else 2)
    assert (summary.classic == summary.billed) == ("context window" in one_line(turns, {})) != fits


def test_an_untouched_request_is_billed_and_saves_nothing():
    untouched = turn(1, engine="none")
    alone, both = summarise([turn()], {}), summarise([turn(), untouched], {})
    assert (both.billed_input_tokens, both.saved_input_tokens) == (8000, alone.saved_input_tokens)
    assert one_line([untouched], {}).startswith(
        "1 turn passed untouched, took 4,000 input tokens, and cost $"
    )


def test_what_was_cut_from_a_clients_result_is_in_every_later_classic_prompt():
    cut = CallLog("read", {}, None, "ok", server="client", result_tokens=9000, context_tokens=1000)
    whole, less = ([turn(0, conversation="c", calls=c), turn(1, conversation="c")] for c in ([], [cut]))
    assert summarise(less, {}).saved_input_tokens == summarise(whole, {}).saved_input_tokens + 2 * 8000


counts = st.integers(0, 10**6)
turns = st.builds(
    turn,
    st.integers(0, 400_000),
    model=st.sampled_from([OPUS, "other"]),
    agent=st.sampled_from([None, "a"]),
    conversation=st.sampled_from("xy"),
    engine=st.sampled_from(["local", "none"]),
    passes=st.lists(
        st.builds(
            Pass,
            *[counts] * 4,
            model=st.sampled_from(["", OPUS, "claude-haiku-4-5"]),
            kind=st.sampled_from(["message", "advisor", "declined"]),
        ),
        max_size=3,
    ),
    calls=st.lists(
        st.builds(call, st.just("t"), counts, server=st.sampled_from(["hr", "client", "bridge"])), max_size=3
    ),
)


@given(st.lists(turns, max_size=6))
def test_every_breakdown_adds_up_to_what_was_billed(turns):
    summary = summarise(turns, {})
    passes = [one for each in turns for one in each.passes]
    billed = sum(p.input_tokens + p.cache_creation_input_tokens + p.cache_read_input_tokens for p in passes)
    assert summary.billed_input_tokens == billed
    named = (summary.by_model, summary.by_agent, summary.by_user, summary.by_server)
    for rows in (summary.by_time, *(each.values() for each in named)):
        assert sum(row.billed.input_tokens for row in rows) == billed
        assert sum(row.turns for row in rows) == len(turns)
        assert sum(row.calls for row in rows) == summary.calls
