"""The choice of definitions, by expected cost."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.planning.cutting import ResultHabits
from bridge.planning.habits import Conversation, Habits
from bridge.planning.loadout import Sizes, choose_loadout, worth_loading


def sizes_of(count, *, each=250, shared=500):
    return Sizes({f"t{n}": each for n in range(count)}, count * each, 150, shared, has_stubs=True)


def live(sizes, jobs, *, warm=True, read=2):
    """The loadout of each conversation, and the habits at the end."""
    habits, chosen = Habits(), []
    for n, tools in enumerate(jobs):
        chosen.append(choose_loadout(sizes, habits, habits.costs(sizes.shared, None)))
        turn = Conversation(str(n), dict.fromkeys(tools, read), 10, 10 * (sizes.shared + 6000), warm)
        habits = Habits(habits.with_turn(turn).conversations, chosen[-1])
    return chosen, habits


def test_a_few_tools_are_loaded_and_many_are_searched():
    [few], _ = live(sizes_of(8, each=100), [[]])
    [many], _ = live(sizes_of(200), [[]])
    assert few.whole and len(few.direct) == 8
    assert not many.whole and many.tools == ()


def test_often_used_tools_join_the_prefix_and_rare_ones_do_not():
    chosen, _ = live(sizes_of(200), [["t1", "t2", f"t{10 + n}"] for n in range(12)])
    assert chosen[-1].tools == chosen[-1].direct == ("t1", "t2")
    assert len(set(chosen)) == 2


def test_tools_whose_results_go_to_code_are_not_offered_directly():
    chosen, _ = live(sizes_of(5), [["t1"]] * 3, read=0)
    assert chosen[-1].in_code == ("t1",) and "t1" not in chosen[-1].direct


def test_a_long_cached_system_prompt_holds_the_prefix_and_tools_come_with_the_first_message():
    sizes, jobs = sizes_of(200, shared=60_000), [["t1", "t2"]] * 8
    warm, habits = live(sizes, jobs)
    assert len(set(warm)) == 1
    assert worth_loading(sizes, habits, habits.costs(sizes.shared, None)) == ["t1", "t2"]


def test_tools_that_go_together_are_loaded_together():
    sizes = sizes_of(200)
    _, habits = live(sizes, [[f"t{n % 10}", f"t{100 + n % 10}"] for n in range(30)])
    costs = habits.costs(sizes.shared, None)
    assert worth_loading(sizes, habits, costs) == []
    assert worth_loading(sizes, habits, costs, beside=["t3"]) == ["t103"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True), st.integers(10, 300))
def test_the_prefix_changes_rarely_under_steady_use(random, count):
    jobs = [[f"t{n}" for n in range(count) if random.random() < 1 / (n + 1)] for _ in range(80)]
    chosen, _ = live(sizes_of(count, shared=3000), jobs)
    assert sum(before != after for before, after in pairwise(chosen[20:])) <= 3


def test_what_a_model_reads_whole_counts_for_its_other_tools():
    habits = ResultHabits().with_savings({"a": 5000}, to_start_ready=0)
    assert habits.starts_ready(["a"]) and habits.whole_read_chance("b") == 0
    for tool in "aab":
        habits = habits.with_cut(tool).with_whole_read(tool)
    assert habits.is_read_whole("b") and not habits.starts_ready(["a"])
    assert not habits.is_read_whole("c") and habits.whole_read_chance("c") == 0.75
    for _ in range(9):
        habits = habits.with_cut("c")
    assert not habits.is_read_whole("b") and habits.whole_read_chance("c") < 0.05


def test_a_tool_that_is_mostly_read_whole_is_no_longer_cut():
    habits = ResultHabits().with_cut("a").with_whole_read("a")
    assert not habits.is_read_whole("a")
    assert habits.with_cut("a").with_whole_read("a").is_read_whole("a")
    for _ in range(5):
        habits = habits.with_cut("a")
    assert not habits.with_whole_read("a").is_read_whole("a")


def test_the_tools_to_read_results_come_early_only_while_they_pay():
    habits = ResultHabits().with_savings({"a": 600}, to_start_ready=1000)
    assert not habits.starts_ready(["a"])
    habits = habits.with_savings({"a": 600}, to_start_ready=1000)
    assert habits.starts_ready(["a"]) and not habits.starts_ready(["b"])
    assert not habits.with_start(["a"], 700).with_start(["a"], 700).starts_ready(["a"])
