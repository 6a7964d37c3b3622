"""The catalog's search, in the form that a scorer of labelled queries loads.

PYTHONPATH=. python ../shared/data/score_search.py --pool --search benchmarks.search:build
PYTHONPATH=. python ../shared/data/score_search.py --pool --search benchmarks.search:build_semantic
"""

from bridge.catalog import Catalog, load_embedder
from bridge.config.paths import cache_dir
from bridge.listing import Listing


def build(tools, embedder=None):
    """Keyword search, as in the base install. `tools` are MCP tool objects with a "server" key."""
    servers = {}
    for tool in tools:
        servers.setdefault(tool["server"], []).append(tool)
    catalog = Catalog([Listing(name, tuple(listed)) for name, listed in servers.items()], embedder=embedder)
    catalog.search("build the index now")
    return lambda query, limit: [
        f"{tool.server}/{tool.original_name}" for tool in catalog.search(query, limit)
    ]


def build_semantic(tools):
    embedder = load_embedder(cache_dir())
    if embedder is None:
        raise SystemExit("This needs the `semantic` extra and its model.")
    return build(tools, embedder)
