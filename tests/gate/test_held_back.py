"""A tool that only the default keeps out is known as such. A denied one stays unknown."""

from bridge.config import Config
from bridge.runtime import open_bridge
from bridge.scope import Scope
from tests.support.outside import shared_data
from tests.support.proxy import catalog_server


async def test_real_servers_under_the_default_policy():
    names = ("sqlite", "filesystem", "git", "time")
    servers = {name: catalog_server(shared_data(f"catalogs-live/{name}.json")) for name in names}
    rules = [{"effect": "deny", "tools": ["git__git_reset", "sqlite__write_query"]}]
    async with open_bridge(Config(store="memory://", servers=servers, rules=rules)) as bridge:
        await bridge.ready()
        catalog = await bridge.gate.catalog(Scope())

    def held(query):
        matches = catalog.find(query)
        assert all(tool.read_only for tool in (*matches.best, *matches.others))
        return [tool.name for tool in matches.held_back]

    assert "--allow 'SERVER__*'" in catalog.overview() and "sqlite (5): table" in catalog.overview()
    assert "sqlite__read_query" in held("query the database")
    assert len(held("sqlite_*")) == 5 and "sqlite__write_query" not in held("sqlite__write_query")
    assert "git__git_reset" not in held("git reset, unstage all changes")
    assert held("current time in a timezone") == []
