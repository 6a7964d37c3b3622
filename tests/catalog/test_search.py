import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from benchmarks.search import build
from bridge.catalog import Catalog, Embedder, load_embedder
from bridge.catalog.words import terms
from bridge.config.paths import cache_dir
from tests.support.catalogs import listings, live_listings
from tests.support.outside import shared_data

SERVERS = listings(
    hr={
        "list_employees": "List all employees.",
        "get_expenses": "Get one employee's expenses for this quarter.",
        "get_budget": "Get this quarter's budget, for each level of employee.",
    },
    disk={"read_file": "Read a file.", "deleteFile": "Delete a file for good.", "search": "Find by pattern."},
    cloud={"read_file": "Read a stored object.", "keyvault_list": "Enumerate them."},
    time={"get_current_time": "Get the current time in a timezone."},
    world={
        "tianqi": "查询城市的天气预报",
        "pogoda": "Прогноз погоды",
        "meteo": "Prévisions météo",
        "m": "मौसम की जानकारी",
    },
)
CATALOG = Catalog(SERVERS)
SMALL_TALK = [
    "",
    "Hi!",
    "Thanks, see you next time.",
    "Hello, how are you today?",
    "Tell me a joke.",
    "Write a haiku about autumn.",
    "What is the capital of France?",
    "你好",
]


def names(tools):
    return [tool.name for tool in tools]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("an employee expense", "hr__get_expenses"),
        ("remove files", "disk__deleteFile"),
        ("today's date", "time__get_current_time"),
        ("key vault", "cloud__keyvault_list"),
        ("search", "disk__search"),
        ("明天的天气", "world__tianqi"),
        ("ПРОГНОЗ", "world__pogoda"),
        ("previsions", "world__meteo"),
        ("मौसम", "world__m"),
    ],
)
def test_the_best_tool_comes_first(query, first):
    assert CATALOG.search(query)[0].name == first


def test_remembering_finds_a_memory_server():
    catalog = Catalog(listings(memory={"search_nodes": "Search the graph."}, disk={"read": "Read a file."}))
    assert names(catalog.search("recall what I told you")) == ["memory__search_nodes"]


def test_names_find_just_those_tools():
    assert names(CATALOG.search("disk__read_file")) == ["disk__read_file"]
    assert names(CATALOG.search("select:get_budget,disk.read_file")) == ["hr__get_budget", "disk__read_file"]
    assert names(CATALOG.search("read_file get-budget", 2)) == ["cloud__read_file", "hr__get_budget"]
    assert CATALOG.search("employee expenses, with `deleteFile`")[0].name == "disk__deleteFile"


def test_every_real_tool_is_found_by_its_name():
    catalog = Catalog(live_listings())
    for tool in catalog.tools.values():
        assert catalog.search(tool.name)[0] is tool
        assert catalog.search(tool.full_name)[0] is tool
        assert catalog.search(tool.tool)[0].tool == tool.tool


def test_weak_hits_are_dropped():
    assert names(CATALOG.search("get the current time")) == ["time__get_current_time"]
    assert CATALOG.search("zebra") == Catalog([]).search("file") == []


@given(st.text(st.characters()), st.integers(0, 6))
def test_any_query_is_answered(query, limit):
    assert len(CATALOG.search(query, limit)) <= limit
    assert len(CATALOG.prefetch(query)) <= 6


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_text_has_the_terms_that_it_has_beside_other_text(text):
    assert terms(text) == terms(f"{text}—")


def test_the_index_is_built_once_on_demand_and_shared_with_views():
    catalog = Catalog(SERVERS)
    view = catalog.only(lambda tool: tool.server == "hr")
    assert not view.indexed
    with ThreadPoolExecutor(8) as pool:
        assert {found[0].name for found in pool.map(catalog.search, ["budget"] * 8)} == {"hr__get_budget"}
    assert view.indexed


@pytest.mark.parametrize("message", SMALL_TALK)
def test_small_talk_prefetches_nothing(message):
    assert CATALOG.prefetch(message) == Catalog(live_listings()).prefetch(message) == []


def test_prefetch_covers_each_part_of_a_task_and_a_small_servers_other_tools():
    assert set(names(CATALOG.prefetch("Who went over budget?"))) == {
        "hr__get_budget",
        "hr__get_expenses",
        "hr__list_employees",
    }
    found = names(Catalog(live_listings()).prefetch("Create a Notion page with the git status"))
    assert {"git__git_status", "notion__API_post_page"} <= set(found)


def test_a_question_about_how_things_work_needs_more_evidence():
    catalog = Catalog(live_listings())
    assert catalog.prefetch("How does a hash table handle collisions?") == []
    assert "sqlite__describe_table" in names(catalog.prefetch("Explain the schema of the orders table."))


def test_prefetch_finds_the_request_after_a_long_paste():
    assert names(CATALOG.prefetch("lorem ipsum " * 500_000 + "What is the current time?")) == [
        "time__get_current_time"
    ]


@pytest.fixture(scope="module")
def embedder():
    """The model if `make test` has downloaded it: tests stay off the network."""
    at_hand = any(cache_dir().glob("models/*/*/tokenizer.json"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BRIDGE_SEMANTIC_MODEL")
        loaded = at_hand and load_embedder(cache_dir())
    return loaded or pytest.skip("needs the `semantic` extra and its model")


def recall_gain(embedder):
    """Mean recall@5 over the labelled sets, less that of plain BM25."""
    scorer = runpy.run_path(str(shared_data("score_search.py")))
    tools = scorer["load_tools"](sorted(shared_data("catalogs").glob("*.json")))
    sets = [scorer["load_queries"](path) for path in shared_data("queries").glob("*.jsonl")]

    def recall(search):
        return mean(
            mean(scorer["score_row"](row, search(row["query"], 10), True)[0] for row in rows) for rows in sets
        )

    return recall(build(tools, embedder)) - recall(scorer["plain_bm25"](tools))


def test_keywords_beat_plain_bm25():
    assert recall_gain(None) > 0.08


def test_embeddings_beat_it_further(embedder):
    assert recall_gain(embedder) > 0.16


def test_embeddings_find_by_meaning_within_the_view(embedder):
    catalog = Catalog(SERVERS, embedder=embedder)
    query = "how much money did the worker spend"
    assert CATALOG.search(query) == []
    assert "hr__get_expenses" in names(catalog.search(query, 2))
    assert catalog.only(lambda tool: tool.server == "time").search(query) == []
    assert names(catalog.search("明天的天气")) == ["world__tianqi"]
    assert not any(map(catalog.prefetch, SMALL_TALK))
    assert not catalog.indexed, "a query's embedding would run on the event loop"


def test_a_large_catalog_is_embedded_in_the_background(embedder, monkeypatch):
    monkeypatch.setattr("bridge.catalog.search.index.MAX_AWAITED", 1)
    catalog = Catalog(SERVERS, embedder=embedder)
    assert catalog.search("budget")[0].name == "hr__get_budget"
    for thread in threading.enumerate():
        if thread.name == "embeddings":
            thread.join()
    assert catalog.search("how much money did the worker spend")


def test_a_second_load_needs_no_download_and_no_embedding(embedder, monkeypatch):
    vectors = embedder.embed_all(["one text", "another"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    monkeypatch.delattr(Embedder, "embed")
    monkeypatch.delenv("BRIDGE_SEMANTIC_MODEL")
    assert (load_embedder(cache_dir()).embed_all(["one text", "another"]) == vectors).all()


def test_a_missing_model_is_logged_and_not_fatal(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setenv("BRIDGE_SEMANTIC_MODEL", str(tmp_path))
    with capture_logs() as logs:
        assert load_embedder(tmp_path) is None
    assert str(tmp_path) in logs[0]["reason"]
