"""What the model is offered unasked, which it pays for on every pass."""

import pytest

from bridge.catalog import Catalog
from bridge.catalog.overview import MAX_CHARS
from bridge.testing import StandIn, TaskModel
from tests.support.catalogs import listings
from tests.support.proxy import kitchen, proxy_for


@pytest.mark.parametrize(("large", "line"), [("mcp__acme__", "mcp__acme_*"), ("acme_", "acme_*")])
def test_a_large_adopted_family_hides_no_other(large, line):
    sent = [{"name": f"{large}get_invoice_{n}"} for n in range(500)] + [{"name": "zoo_feed"}]
    text = Catalog([]).adopting(sent).overview()
    assert text.startswith(f"{line} (500): invoice") and text.endswith("By name: zoo_feed")
    assert len(text) < MAX_CHARS


def test_prefetch_loads_the_rest_of_a_small_adopted_server():
    names = ["hr__get_budget", "hr__list_staff", *(f"other__tool_{n}" for n in range(20))]
    catalog = Catalog([]).adopting([{"name": name} for name in names])
    assert [tool.name for tool in catalog.prefetch("What is the budget?")] == names[:2]


def test_prefetch_skips_a_look_alike_on_a_server_not_in_use():
    servers = {"a": {"get_invoice": "", "ping": ""}, "b": {"get_invoice": ""}}
    catalog = Catalog(listings(**servers, c={f"tool_{n}": "" for n in range(30)}))
    assert {tool.server for tool in catalog.prefetch("Get the invoice")} == {"a", "b"}
    best = catalog.prefetch("Get the invoice")[0]
    assert {tool.server for tool in catalog.prefetch("Get the invoice", [best.name])} == {best.server}


@pytest.mark.parametrize("ttl", ["5m", "1h"])
async def test_with_automatic_caching_a_new_conversation_reads_the_tools_from_the_cache(ttl):
    with StandIn(TaskModel([])) as api:
        async with proxy_for(api, servers={"kitchen": kitchen()}) as proxy:
            for greeting in ("Hello", "Good morning"):
                reply = await proxy.chat(cache_control={"type": "ephemeral", "ttl": ttl}).say(greeting)
    assert reply.usage.cache_read_input_tokens > 0.9 * api.input_tokens / 2


async def test_read_result_gives_the_configured_size_of_a_page():
    with StandIn(TaskModel([])) as api:
        async with proxy_for(api, servers={"kitchen": kitchen()}, limits={"context_chars": 5000}) as proxy:
            await proxy.chat().say("Hello")
    assert "offset gets 5,000 characters" in api.contexts[0].tools["read_result"]["description"]
