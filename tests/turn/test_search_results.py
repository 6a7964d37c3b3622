"""What the model reads after a search."""

import json

import pytest

from bridge.testing import Say
from tests.support.catalogs import entry
from tests.support.proxy import catalog_server, find

VERBS = ["click", "close", "drag", "hover", "navigate", "resize", "type"]
ENGINES = ["container", "local", "direct"]
CLEARING = {
    "extra_body": {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}},
    "extra_headers": {"anthropic-beta": "context-management-2025-06-27"},
}


@pytest.fixture
def servers(tmp_path):
    reads = {"annotations": {"readOnlyHint": True}}
    tools = [entry(f"browser_{verb}", f"About {verb}.", **reads) for verb in VERBS]
    tools += [entry(f"other_{n}", "Filler. " * 300, **reads) for n in range(60)]
    (path := tmp_path / "web.json").write_text(json.dumps({"tools": [*tools, entry("purge_cookies")]}))
    return {"web": catalog_server(path)}


@pytest.mark.parametrize("engine", ENGINES)
async def test_a_search_names_the_other_matches_and_repeats_no_definition(rig, servers, engine):
    searches = ["browser", "browser", "browser_click browser_type", "web__*", "purge cookies"]
    rig.play(*map(find, searches), Say("Done."))
    proxy = await rig.start(servers=servers, engine=engine)
    await proxy.chat().say("Go")
    first, again, one_new, listed, held_back = rig.api.contexts[1:]
    assert "a search by name loads: web__browser_resize, web__browser_type" in first.text
    assert "About type." not in again.text
    assert again.results[-1].text.startswith("Already loaded: web__browser_click, web__browser_close")
    assert [one_new.text.count(f"About {verb}.") for verb in ("click", "type")] == [1, 1]
    assert listed.results[-1].text.splitlines()[0].count("web__") == 67 and "Filler" not in listed.text
    assert "--allow 'web__purge_cookies'" in held_back.results[-1].text
    assert rig.api.cache_breaks == []


async def test_a_definition_is_repeated_where_the_api_may_have_cleared_it(rig, servers):
    rig.play(find("browser_click"), find("browser_click"), Say("Done."))
    proxy = await rig.start(servers=servers, engine="local")
    await proxy.chat(**CLEARING).say("Go")
    assert "About click." in rig.api.contexts[-1].results[-1].text
