import builtins
import keyword

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.catalog import Catalog
from bridge.catalog.search import bm25
from bridge.config.models import ToolOverride
from bridge.listing import Listing
from tests.support.catalogs import entry, listings, live_listings, one_tool

names = st.text("ab_-.1é", min_size=1, max_size=4) | st.text(min_size=1, max_size=80)
origins = st.lists(st.tuples(names, names), unique=True, max_size=12)


def named(pairs):
    catalog = Catalog([Listing(server, (entry(tool),)) for server, tool in pairs])
    return {name: (tool.server, tool.original_name) for name, tool in catalog.tools.items()}


@given(origins)
def test_every_tool_gets_an_identifier_whatever_the_order(pairs):
    found = named(pairs)
    assert sorted(found.values()) == sorted(pairs)
    assert list(found.items()) == list(named(reversed(pairs)).items())
    for name in found:
        assert name.isascii() and name.isidentifier() and len(name) <= 64
        assert not keyword.iskeyword(name) and not hasattr(builtins, name)


@given(origins)
def test_a_name_does_not_pass_to_another_tool_when_one_appears(pairs):
    before, after = named(pairs[1:]), named(pairs)
    assert all(before[name] == after[name] for name in before.keys() & after.keys())


def test_only_cut_or_colliding_names_get_a_suffix():
    assert list(named([("my-server", "get-env")])) == ["my_server__get_env"]
    assert list(named([("p" * 33, "t" * 32)])) == ["p" * 33 + "__" + "t" * 20 + "_8f39f3d2"]
    rivals = named([("s", "a-b"), ("s", "a_b")])
    assert len(rivals) == 2 and "s__a_b" not in rivals


def test_a_tool_cannot_take_the_suffixed_name_of_another():
    [victim] = named([("s", "x" * 80)])
    assert named([("s", "x" * 80), ("s", victim.removeprefix("s__"))])[victim] == ("s", "x" * 80)


def test_a_malformed_entry_spoils_only_itself():
    odd = {"name": "odd", "description": 5, "inputSchema": [], "annotations": "x", "outputSchema": 1}
    catalog = Catalog([Listing("s", (entry("good"), {"name": 3}, None, odd))])
    assert list(catalog.tools) == ["s__good", "s__odd"]
    assert catalog.tools["s__odd"].schema == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("hint", "trusted", "expected"),
    [(True, True, True), (True, False, False), (1, True, False), ("true", True, False)],
)
def test_read_only_needs_a_true_hint_from_a_trusted_server(hint, trusted, expected):
    listing = Listing("s", (entry("t", annotations={"readOnlyHint": hint}),), trust_hints=trusted)
    assert Catalog([listing]).tools["s__t"].read_only is expected


@pytest.mark.parametrize("key", ["s__a_b", "s__a-b"])
def test_an_override_is_found_by_either_name(key):
    tool = Catalog(listings(s={"a-b": ""}), {key: ToolOverride(direct=True, returns="x")}).tools["s__a_b"]
    assert (tool.direct, tool.returns) == (True, "x")


def test_tools_are_immutable():
    with pytest.raises(AttributeError):
        one_tool().read_only = True


@pytest.mark.parametrize("name", ["hr__pay", "mcp__hr__pay", "pay"])
def test_the_clients_duplicate_wins(name):
    sent = {"name": name, "input_schema": {"type": "object"}}
    catalog = Catalog(listings(hr={"pay": "", "list": ""})).adopting([sent])
    assert set(catalog.tools) == {"hr__list", name}
    tool = catalog.tools[name]
    assert (tool.adopted, tool.server, tool.full_name, tool.read_only) == (True, "client", name, False)


def test_a_bare_name_hides_no_tool_that_may_be_another():
    search = {"name": "search", "description": "Search.", "input_schema": {"type": "object"}}
    for servers in (
        {"jira": {"search": "Search."}, "wiki": {"search": "Search."}},
        {"jira": {"search": "Search the tickets."}},
    ):
        ours = Catalog(listings(**servers))
        assert ours.duplicates([search]) == {}
        assert ours.adopting([search]).tools.keys() == {"search", *ours.tools}


@pytest.mark.parametrize(
    ("server", "tool", "theirs"),
    [
        ("1password", "get", "mcp__1password__get"),
        ("1password", "get", "1password__get"),
        ("my.crm", "read-all", "mcp__my_crm__read-all"),
        ("My Notes", "a.b", "mcp__My_Notes__a_b"),
        ("s", "long_" * 14, "mcp__s__" + "long_" * 14),
    ],
)
def test_a_duplicate_is_known_however_the_two_names_were_altered(server, tool, theirs):
    ours = Catalog(listings(**{server: {tool: "", "other": ""}}))
    [name] = [each.name for each in ours.tools.values() if each.original_name == tool]
    assert ours.duplicates([{"name": theirs}, {"type": "web_search"}]) == {name: theirs}


def test_of_two_tools_that_are_spelled_alike_only_the_clients_own_is_a_duplicate():
    ours = Catalog(listings(s={"a-b": "", "a_b": ""}))
    assert [ours.tools[name].original_name for name in ours.duplicates([{"name": "mcp__s__a-b"}])] == ["a-b"]


def test_a_clients_tool_that_only_looks_alike_is_kept_beside_ours():
    sent = [
        {"name": name, "input_schema": {"required": ["x"]}} for name in ("pay", "mcp__hr_pay", "print", "a-b")
    ]
    catalog = Catalog(listings(hr={"pay": ""})).adopting(sent)
    assert set(catalog.tools) == {"hr__pay", "pay", "mcp__hr_pay", "print_", "a_b"}
    assert catalog.overview().splitlines() == ["hr (1): pay", "By name: a_b, mcp__hr_pay, pay, print_"]


@given(origins, st.lists(names, max_size=6))
def test_adopting_renames_none_of_ours_and_loses_none_of_theirs(pairs, others):
    ours = Catalog([Listing(server, (entry(tool),)) for server, tool in pairs])
    sent = {*others, *(name.replace("_", "-") for name in ours.tools)} - {""}
    both = ours.adopting([{"name": name} for name in sent])
    assert {tool.original_name for tool in both.tools.values() if tool.adopted} == sent
    assert all(tool.adopted or ours.tools[name] is tool for name, tool in both.tools.items())


def test_adopting_reads_only_the_clients_tools_and_leaves_ours_as_they_were(monkeypatch):
    ours = Catalog(listings(hr={"pay": "Pay a salary.", "list": "List salaries."}))
    before, read = ours.search("salary"), []
    fields = bm25.fields_of
    monkeypatch.setattr(bm25, "fields_of", lambda tool: read.append(tool.name) or fields(tool))
    both = ours.adopting([{"name": "hr__pay", "description": "Send a wage."}, {"name": "cut_salary"}])
    assert {tool.name for tool in both.search("salary", 20)} == {"cut_salary", "hr__list"}
    assert both.search("wage") == both.search("hr.pay") == [both.tools["hr__pay"]]
    assert read == ["cut_salary", "hr__pay"]
    assert (ours.search("salary"), ours.search("wage")) == (before, [])


def test_a_huge_server_cannot_crowd_out_the_others():
    catalog = Catalog(listings(big={f"t{n}": "" for n in range(50)}, small={"a": "", "b": ""}), max_tools=10)
    assert len(catalog.tools) == 10
    assert {"small__a", "small__b"} <= catalog.tools.keys()


def test_a_view_shows_nothing_of_hidden_tools():
    hr = (entry("list_staff", "List staff."), entry("fire-staff", "Fire staff."))
    vault = Listing("vault", (entry("secrets", "Staff secrets."),), "Vault advice.")
    whole = Catalog([Listing("hr", hr, "Be brief.\nCall `fire-staff` with care."), vault])
    view = whole.only(lambda tool: tool.original_name == "list_staff")
    for query in ("hr__fire_staff", "fire-staff", "fire the staff", "staff secrets", "vault"):
        assert {tool.name for tool in view.search(query) + view.prefetch(query)} <= {"hr__list_staff"}
    assert view.overview() == "hr (1): staff"
    assert (view.instructions("hr"), view.instructions("vault")) == ("Be brief.", None)
    assert view.classic_tokens == {"hr": view.tools["hr__list_staff"].classic_tokens}
    assert "Call `hr__fire_staff` with care." in whole.instructions("hr")


def test_the_overview_and_instructions_are_bounded():
    many = [Listing(f"server{n}", (entry("do_thing"),), "Some advice. " * 5000) for n in range(2000)]
    catalog = Catalog(many).adopting([{"name": f"tool{n}"} for n in range(2000)])
    assert len(catalog.overview()) < 9000 and catalog.overview().endswith(" more")
    assert len(catalog.instructions("server1")) <= 1202
    assert catalog.instructions("server1").endswith("advice. …")


def test_only_a_small_catalog_is_tiny():
    catalog = Catalog(live_listings())
    assert not catalog.is_tiny
    assert catalog.only(lambda tool: tool.server == "time").is_tiny


def test_a_server_named_client_is_counted_apart_from_the_client():
    catalog = Catalog(listings(client={"a": ""}, bridge={"b": ""})).adopting([{"name": "c"}])
    assert catalog.classic_tokens.keys() == {"client", "client (server)", "bridge (server)"}
