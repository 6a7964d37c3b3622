"""How many of the tools that prefetch loads for a real prompt are then used, as Markdown.

python -m benchmarks.prefetch [DATA] [--semantic]
"""

import gzip
import json
from pathlib import Path

import click

from bridge.catalog import Catalog, load_embedder
from bridge.config.paths import cache_dir
from bridge.listing import Listing

# The server of each set of recorded runs. The prompts of `mixed` are masked, so it is left out.
SERVERS = {
    "airline": "airline",
    "claude-code-browser": "chrome-devtools",
    "claude-code-github": "github",
    "github": "github",
    "notion": "notion",
    "postgres": "postgres",
}


def recorded_runs(data, embedder, beside=()):
    """Each run's opening message, with its own server's tools and the servers `beside` them."""
    for name, server in SERVERS.items():
        with gzip.open(data / "runs" / f"{name}.jsonl.gz") as lines:
            runs = [json.loads(line) for line in lines]
        prefix = f"mcp__{server}__" if name.startswith("claude-code") else ""
        tools = tuple(
            tool | {"name": tool["name"].removeprefix(prefix), "inputSchema": tool["input_schema"]}
            for tool in runs[0]["tools"]
            if tool["name"].startswith(prefix)
        )
        others = [listing for listing in beside if listing.server != server]
        catalog = Catalog([Listing(server, tools), *others], embedder=embedder)
        for run in runs:
            prompt = " ".join(block.get("text", "") for block in _blocks(run["messages"][0]))
            calls = (b for message in run["messages"] for b in _blocks(message) if b["type"] == "tool_use")
            yield catalog, prompt, [f"{server}/{call['name'].removeprefix(prefix)}" for call in calls]


def labelled_prompts(data, embedder, name):
    servers = json.loads((data / "catalogs" / f"{name.split('-')[0]}.json").read_bytes())["servers"]
    catalog = Catalog([Listing(each["name"], tuple(each["tools"])) for each in servers], embedder=embedder)
    for row in map(json.loads, (data / "queries" / f"{name}.jsonl").read_bytes().splitlines()):
        yield catalog, row["query"], row["expected"]


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def count(cases):
    """The prompts, the tools loaded, those used, and the prompts that got a tool that was used."""
    prompts = loaded = used = helped = 0
    for catalog, prompt, called in cases:
        found = {f"{tool.server}/{tool.original_name}" for tool in catalog.prefetch(prompt)}
        hits = len(found.intersection(called))
        prompts, loaded, used, helped = prompts + 1, loaded + len(found), used + hits, helped + bool(hits)
    return prompts, loaded, used, helped


def cases(data, embedder):
    live = [json.loads(path.read_bytes()) for path in sorted((data / "catalogs-live").glob("*.json"))]
    beside = [Listing(each["server"], tuple(each["tools"])) for each in live]
    return {
        "Recorded runs, with their own tools": recorded_runs(data, embedder),
        "The same, beside 13 other servers": recorded_runs(data, embedder, beside),
        "Azure MCP's test prompts": labelled_prompts(data, embedder, "azure"),
        "LiveMCPBench's tasks": labelled_prompts(data, embedder, "livemcpbench-tasks"),
    }


@click.command(help=__doc__)
@click.argument(
    "data", type=click.Path(exists=True, file_okay=False, path_type=Path), default="../shared/data"
)
@click.option("--semantic", is_flag=True)
def main(data, semantic):
    if not (embedder := load_embedder(cache_dir()) if semantic else None) and semantic:
        raise click.ClickException("This needs the `semantic` extra and its model.")
    print("| Prompts | Count | Tools loaded | Used | Precision | Prompts helped |\n|---|--:|--:|--:|--:|--:|")
    for name, each in cases(data, embedder).items():
        prompts, loaded, used, helped = count(each)
        print(f"| {name} | {prompts} | {loaded} | {used} | {used / loaded:.0%} | {helped} |")


if __name__ == "__main__":
    main()
