import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from benchmarks import prefetch
from benchmarks.search import build
from bridge.catalog import Catalog, Embedder, load_embedder
from bridge.catalog.search import english
from bridge.catalog.search.english import in_english
from bridge.catalog.search.tokenize import terms
from bridge.config.paths import cache_dir
from bridge.listing import Listing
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
OTHERS = {"other": {f"tool_{n}": "" for n in range(30)}}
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
        ("quarterly expenss", "hr__get_expenses"),
        ("show me ~/budget/time.txt", "disk__read_file"),
        ("search", "disk__search"),
        ("明天的天气", "world__tianqi"),
        ("ПРОГНОЗ", "world__pogoda"),
        ("previsions", "world__meteo"),
        ("मौसम", "world__m"),
    ],
)
def test_the_best_tool_comes_first(query, first):
    assert CATALOG.search(query)[0].name == first


@pytest.mark.parametrize(
    ("query", "writer"),
    [
        ("Look up the employees' expenses and save them to ~/budget/summary.md", ["disk__write_file"]),
        ("Put the employees' expenses in `costs.docx`.", ["word__create_document"]),
        ("Compare the employees' expenses with those at example.com", []),
    ],
)
def test_a_file_to_be_saved_finds_the_tool_that_writes_it(query, writer):
    servers = listings(
        hr={f"{verb}_employee_expenses": "" for verb in ("get", "list", "sum", "approve", "reject", "sort")},
        disk={"write_file": "", "read_file": ""},
        word={"create_document": "", "protect_document": ""},
    )
    assert [name for name in names(Catalog(servers).search(query)) if "expenses" not in name][:1] == writer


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
        assert catalog.search(tool.original_name)[0].original_name == tool.original_name


BROWSER = [f"browser_{verb}" for verb in ["click", "close", "drag", "hover", "navigate", "resize", "type"]]
FINDS = Catalog(listings(**{"play-wright": dict.fromkeys(BROWSER, "")}, hr={"pay": "", "hire": "A browser."}))


@pytest.mark.parametrize(
    ("query", "loaded", "named"),
    [
        ("browser", 5, 2),
        ("play-wright", 5, 2),
        ("play_wright__*", 0, 7),
        ("server:play-wright", 0, 7),
        ("browser_*", 0, 7),
        ("*", 0, 9),
        ("hr*", 2, 0),
        ("select:pay,hire", 2, 0),
        (", ".join(BROWSER), 7, 0),
        ("hr__pay", 1, 0),
        ("zebra*", 0, 0),
    ],
)
def test_a_models_search_loads_the_best_and_names_the_rest(query, loaded, named):
    matches = FINDS.find(query)
    assert (len(matches.best), len(matches.others)) == (loaded, named)
    assert not set(names(matches.best)) & set(names(matches.others))


def test_a_listing_has_adopted_tools_and_no_hidden_ones():
    catalog = FINDS.adopting([{"name": "mcp__hr__fire"}]).only(lambda tool: tool.original_name != "pay")
    assert names(catalog.find("server:hr").best) == ["hr__hire", "mcp__hr__fire"]


def test_an_unknown_server_does_not_find_tools_by_the_word_server():
    catalog = Catalog(listings(fs={"roots": "The folders of this server.", "read": "Read from a disk."}))
    assert catalog.find("server:nope").best == []
    assert names(catalog.find("server:disk").best) == ["fs__read"]


def test_weak_hits_are_dropped():
    assert names(CATALOG.search("get the current time")) == ["time__get_current_time"]
    assert CATALOG.search("zebra") == Catalog([]).search("file") == []


@given(st.text(st.characters()), st.integers(0, 6))
def test_any_query_is_answered(query, limit):
    assert len(CATALOG.search(query, limit)) <= limit
    assert len(CATALOG.prefetch(query)) <= 6
    assert len(CATALOG.find(query).best) <= 20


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


def test_prefetch_loads_a_small_servers_other_tools_that_read():
    shop = listings(shop={"get_order": "Look up an order.", "list_parcels": "", "refund": ""}, **OTHERS)
    assert names(Catalog(shop).prefetch("Where is order A-1042?")) == [
        "shop__get_order",
        "shop__list_parcels",
    ]


@pytest.mark.parametrize(
    ("message", "loaded"),
    [
        ("Rename the function parse_header across the code base", []),
        ("Rename the first sheet to Totals", ["excel__rename_sheet"]),
        ("Which branch is the default?", []),
        ("Make a branch for the fix", ["git__create_branch"]),
    ],
)
def test_prefetch_needs_a_tools_subject_and_a_writes_verb(message, loaded):
    servers = listings(excel={"rename_sheet": "Rename a sheet."}, git={"create_branch": ""}, **OTHERS)
    assert names(Catalog(servers).prefetch(message)) == loaded


def test_prefetch_is_precise_on_real_prompts():
    for name, cases in prefetch.cases(shared_data("runs").parent, None).items():
        prompts, loaded, used, helped = prefetch.count(cases)
        assert used > loaded / 3 and helped > prompts / 5, name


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
    assert recall_gain(None) > 0.17


def test_embeddings_beat_it_further(embedder):
    assert recall_gain(embedder) > 0.243


def test_embeddings_find_by_meaning_within_the_view(embedder):
    catalog = Catalog(SERVERS, embedder=embedder)
    query = "how much money did the worker spend"
    assert CATALOG.search(query) == []
    assert "hr__get_expenses" in names(catalog.search(query, 2))
    assert catalog.only(lambda tool: tool.server == "time").search(query) == []
    assert names(catalog.search("明天的天气"))[0] == "world__tianqi"
    assert not any(map(catalog.prefetch, SMALL_TALK))
    assert not catalog.indexed, "a query's embedding would run on the event loop"


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("weather forecast for a city", "world__tianqi"),
        ("列出所有员工", "hr__list_employees"),
        ("刪除檔案", "disk__deleteFile"),
        ("Прогноз", "world__pogoda"),
    ],
)
def test_chinese_and_english_find_each_other(embedder, query, first):
    assert names(Catalog(SERVERS, embedder=embedder).search(query))[0] == first


def test_japanese_is_not_read_as_chinese(embedder):
    assert "toilet paper" in in_english("手紙")
    assert not in_english("手紙を送る").strip()


@given(st.text(st.characters(min_codepoint=0x3000, max_codepoint=0x9FFF) | st.characters()))
def test_the_model_gets_latin_text_with_every_english_word(embedder, text):
    read = in_english(f"first {text} last")
    assert max(read) < "\u0250" and read.startswith("first ") and read.endswith(" last")


def test_a_search_brings_the_tool_that_supplies_an_argument(embedder):
    def tool(name, description, **needs):
        properties = {key: {"type": "string", "description": text} for key, text in needs.items()}
        schema = {"type": "object", "properties": properties, "required": list(needs)}
        return {"name": name, "description": description, "inputSchema": schema}

    place = {"latitude": "Latitude of the place", "longitude": "Longitude of the place"}
    tools = (
        *(
            tool(f"nearby_{kind}", f"Find {kind} nearby.", **place)
            for kind in ("cafes", "hotels", "schools", "parks", "banks", "museums")
        ),
        tool("geocode", "Find the latitude and longitude of an address.", address="A street address"),
    )
    found = names(Catalog([Listing("maps", tools)], embedder=embedder).search("find a cafe nearby"))
    assert found[0] == "maps__nearby_cafes" and "maps__geocode" in found

    tools = (
        tool("get_forecast", "Get the weather forecast.", **place),
        tool("lookup", "Turn a place name into latitude and longitude.", place="Name"),
    )
    catalog = Catalog([*SERVERS, Listing("sky", tools)], embedder=embedder)
    assert "sky__lookup" in names(catalog.search("get forecast"))
    assert "sky__lookup" not in names(catalog.only(lambda t: t.name != "sky__lookup").search("get forecast"))


def test_a_name_leaves_room_for_the_words_beside_it(embedder):
    for catalog in (Catalog(live_listings()), Catalog(live_listings(), embedder=embedder)):
        assert names(catalog.search("git_log timezone"))[1].startswith("time__")


def test_a_ranked_search_lists_a_server_as_the_models_search_does():
    assert CATALOG.search("server:hr") == CATALOG.find("server:hr").best != []
    assert len(CATALOG.search("hr*", 2)) == 2


def test_without_the_dictionary_english_is_still_searched_by_meaning(embedder, monkeypatch):
    monkeypatch.setattr(english, "find_spec", lambda name: None)
    monkeypatch.setattr(english, "_dictionary", cache(english._dictionary.__wrapped__))
    catalog = Catalog(SERVERS, embedder=embedder)
    with capture_logs() as logs:
        assert "hr__get_expenses" in names(catalog.search("how much money did the worker spend"))
        assert names(catalog.search("明天的天气")) == ["world__tianqi"]
    assert [line["event"] for line in logs] == ["Chinese is searched by keyword only"]


@pytest.mark.parametrize("required", [None, "id", [None, ["id"], "gone", "id"]])
def test_a_faulty_schema_does_not_stop_a_search_by_meaning(embedder, required):
    schema = {"properties": {"id": True, "gone": {"description": 5}}, "required": required}
    tools = tuple({"name": name, "inputSchema": schema} for name in ("get_order", "list_orders"))
    assert len(Catalog([Listing("shop", tools)], embedder=embedder).search("an order")) == 2


def test_prefetch_asks_the_model_only_where_words_find_nothing(embedder, monkeypatch):
    catalog = Catalog(SERVERS, embedder=embedder)
    vague = "What is the weather forecast for the city?"
    assert CATALOG.prefetch(vague) == [] and "world__tianqi" in names(catalog.prefetch(vague))
    assert "hr__list_employees" in names(catalog.prefetch("列出所有员工"))
    monkeypatch.delattr(Embedder, "embed")
    assert names(catalog.prefetch("What is the current time?")) == ["time__get_current_time"]


def test_a_large_catalog_is_embedded_in_the_background(embedder, monkeypatch):
    monkeypatch.setattr("bridge.catalog.search.meaning.MAX_AWAITED", 1)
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
