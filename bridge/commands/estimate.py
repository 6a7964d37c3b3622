"""Forecasts what typical jobs cost with and without the bridge, from a config or a saved request."""

import re
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from ..catalog import Catalog
from ..clients.adoption import ClientTools
from ..clients.profile import ClientProfile
from ..config import Config
from ..config.models import Limits
from ..errors import BridgeError
from ..formats.anthropic import MESSAGES
from ..jsonio import Json, dumps, estimate_tokens
from ..report.baseline import CODE_EXECUTION_TOKENS
from ..report.forecast import TOOLS_PER_SEARCH, Job, Sizes, forecast, verdict
from ..report.prices import rates_for
from ..tools import builtin
from ..turn.plan import Situation, cheapest_engine, choose_tools, required_engine
from ..upstream.api import Request

USUAL_MODEL = "claude-opus-5-5"
USUAL_PROMPT_TOKENS = 500
# An image, a document or a signature is not billed by its length in base64.
_ENCODED = re.compile(rb'"(data|signature)":"[\w+/=-]{200,}+"')
_MEDIA_TOKENS = 1500


class Estimate(msgspec.Struct, kw_only=True):
    model: str
    # "untouched" is for a request that the bridge would only pass on.
    verdict: str
    engine: str = "none"
    tools: int = 0
    definition_tokens: int = 0
    offered_tokens: int = 0
    shared_tokens: int = 0
    jobs: list[Job] = []
    # The same jobs on the local engine, where that is not the one above.
    local_jobs: list[Job] = []


async def estimate_for(
    config: Config, body: bytes | None, model: str | None, served_tools: Callable[[], Awaitable[Catalog]]
) -> Estimate:
    """`served_tools` lists the configured servers' tools. It is called only if there are servers."""
    if body is None and not config.servers:
        raise BridgeError(
            "There are no tools to measure. Pass --config with an MCP client's JSON file, "
            "or the saved body of one of your agent's requests."
        )
    catalogs, shared = [], USUAL_PROMPT_TOKENS
    request, tools = None, None
    if body is not None:
        if len(body) > config.limits.request_bytes:
            raise BridgeError(f"The request is over {config.limits.request_bytes:,} bytes.")
        request = MESSAGES.parse_request(Request("POST", "/v1/messages", {}, body))
        tools = ClientTools(request, ClientProfile(), config.keep)
        model, shared = model or request.model, _shared_tokens(request.body, tools.kept)
        catalogs.append(Catalog([]).adopting(tools.adopted))
    if config.servers:
        catalogs.append(await served_tools())
    model = model or USUAL_MODEL
    if not (catalogs := [catalog for catalog in catalogs if catalog.tools]):
        return Estimate(model=model, verdict="untouched", shared_tokens=shared)

    rates = rates_for(model, config.prices)
    engine = (
        required_engine(config, request, tools) or cheapest_engine(catalogs[-1], request, tools, rates)
    ).engine
    whole = all(
        choose_tools(Situation(config, catalog, request, tools), engine).search == "off"
        for catalog in catalogs
    )
    sizes, local = (_sizes(catalogs, shared, each, config.limits, whole=whole) for each in (engine, "local"))
    jobs = forecast(sizes, engine, rates)
    return Estimate(
        model=model,
        verdict=verdict(jobs),
        engine=engine,
        tools=sum(len(catalog.tools) for catalog in catalogs),
        definition_tokens=sizes.catalog,
        offered_tokens=sizes.offered,
        shared_tokens=shared,
        jobs=jobs,
        local_jobs=[] if engine == "local" else forecast(local, "local", rates),
    )


def _shared_tokens(body: Json, kept: Sequence[Json]) -> int:
    loaded = [tool for tool in kept if not tool.get("defer_loading")]
    text = dumps([body.get("system"), body["messages"], loaded])
    media = _ENCODED.findall(text).count(b"data")
    return estimate_tokens(_ENCODED.sub(b"", text).decode()) + media * _MEDIA_TOKENS


def _sizes(catalogs: Sequence[Catalog], shared: int, engine: str, limits: Limits, *, whole: bool) -> Sizes:
    compact = [tool.tokens for catalog in catalogs for tool in catalog.tools.values()]
    ours = [builtin.read_result(limits)]
    if engine == "local":
        ours.append(builtin.run_python(limits=limits))
    if not whole:
        runner = {"container": "code_execution", "local": builtin.PYTHON}.get(engine)
        ours.append(builtin.search_tools("\n".join(c.overview() for c in catalogs), runner=runner))
    return Sizes(
        shared,
        catalog=sum(sum(catalog.classic_tokens.values()) for catalog in catalogs),
        offered=estimate_tokens(ours)
        + CODE_EXECUTION_TOKENS * (engine == "container")
        + sum(compact) * whole,
        found=0 if whole else sum(compact) * min(TOOLS_PER_SEARCH, len(compact)) // len(compact),
    )
