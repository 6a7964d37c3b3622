import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.exceptions import MCPError

from bridge.adapters.mcp.resources_and_prompts import prompt_name, resource_uri, split_name, split_uri
from tests.support.mcp_front import http_bridge, http_client
from tests.support.proxy import kitchen

names = st.text("a_/%5F é\n", min_size=1)


@given(names, names)
def test_a_name_leads_back_to_its_server(server, own):
    assert split_name(prompt_name(server, own)) == (server, own)
    assert split_uri(resource_uri(server, own)) == (server, own)


async def test_resources_and_prompts_are_reached_under_the_rules(desk):
    servers = {"a": desk("a"), "b": desk("b"), "plain": kitchen(), "broken": {"command": "false"}}
    secret = {"uri": {"const": "note://days/secret"}}
    rules = [
        {"effect": "deny", "tools": ["b__prompts/*"]},
        {"effect": "deny", "tools": ["a__resources/read"], "args": secret},
    ]
    async with http_bridge(servers=servers, rules=rules) as (_, url):
        for mode in ("auto", "legacy"):
            async with http_client(url, mode=mode) as client:
                uris = [resource.uri for resource in (await client.list_resources()).resources]
                contents = [(await client.read_resource(uri)).contents[0] for uri in uris]
                assert [item.text for item in contents] == ["a: rain", "b: rain"]
                assert [item.uri for item in contents] == uris

                template = (await client.list_resource_templates()).resource_templates[0].uri_template
                assert (await client.read_resource(template.format(day="x"))).contents[0].text == "a: x"
                with pytest.raises(MCPError, match="Policy refused"):
                    await client.read_resource(template.format(day="secret"))
                with pytest.raises(MCPError, match="<server>/<uri>"):
                    await client.read_resource("note://today")

                assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["a__greet"]
                prompt = await client.get_prompt("a__greet", {"who": "Ada"})
                assert prompt.messages[0].content.text == "a greets Ada"
                with pytest.raises(MCPError, match="Policy refused"):
                    await client.get_prompt("b__greet")


async def test_a_link_in_a_result_is_read_from_the_server_that_gave_it(desk):
    rule = {"effect": "deny", "tools": ["b__resources/read"], "args": {"uri": {"const": "note://days/y"}}}
    async with (
        http_bridge(servers={"a": desk("a"), "b": desk("b")}, rules=[rule]) as (_, url),
        http_client(url) as client,
    ):
        code = "await b__link(day='y')\nprint(await b__link(day='x'))"
        assert '"note://days/x"' in (await client.call_tool("run_python", {"code": code})).content[0].text
        assert (await client.read_resource("note://days/x")).contents[0].text == "b: x"
        with pytest.raises(MCPError, match="Policy refused"):
            await client.read_resource("note://days/y")
