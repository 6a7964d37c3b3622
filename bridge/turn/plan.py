"""The planner: the engine and definitions that a request gets, and why. `estimate` and `doctor` use it."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import msgspec

from ..catalog import Catalog
from ..catalog.catalog import CLIENT
from ..clients.adoption import ClientTools
from ..config.models import Config, Engine
from ..core.events import ToolPlan
from ..engines.container import CALLING_VERSIONS
from ..formats.request import ClientRequest
from ..gate.catalogs import absent_user_servers
from ..jsonio import estimate_tokens
from ..planning.costs import Costs
from ..planning.habits import USUAL_PASSES, Habits, Loadout
from ..planning.loadout import Sizes, choose_loadout
from ..report.baseline import CODE_EXECUTION_TOKENS
from ..report.prices import CONTAINER_DOLLARS_PER_HOUR, CONTAINER_MINUTES, Rates, rates_for
from ..tools.files import attachments
from ..upstream.model_support import ModelSupport

_MAX_DEFERRED = 10_000
# Under `auto`, served definitions of more tokens than this get the container.
CONTAINER_FROM_TOKENS = 10_000
# The search tool, without its overview of the catalog.
_SEARCH_TOKENS = 70
_tool_tokens: WeakKeyDictionary[Catalog, dict[str, int]] = WeakKeyDictionary()


class EngineChoice(msgspec.Struct, frozen=True):
    engine: Engine
    reason: str


_FOR_ATTACHED_TEXT = EngineChoice("local", "only local scripts can read the attached text")


class ToolChoice(msgspec.Struct, frozen=True):
    # As `ToolPlan.search`.
    search: str
    # None where the config or the client has settled how tools are found.
    loadout: Loadout | None = None
    reason: str = ""


@dataclass
class Situation:
    """All that the choice of definitions depends on. Without a request, it is for an empty prompt."""

    config: Config
    catalog: Catalog
    request: ClientRequest | None = None
    tools: ClientTools | None = None
    habits: Habits = field(default_factory=Habits)
    # The habits are those of one among an agent's users, who all share its cached prefix.
    is_one_user: bool = False

    @cached_property
    def shared_tokens(self) -> int:
        """The system prompt and the tools that the client keeps."""
        kept = [tool for tool in self.tools.kept if not tool.get("defer_loading")] if self.tools else []
        return estimate_tokens([self.request.system if self.request else [], kept])

    @cached_property
    def costs(self) -> Costs:
        rates = rates_for(self.request.model, self.config.prices) if self.request else None
        return self.habits.costs(self.shared_tokens, rates)

    def sizes(self, engine: Engine) -> Sizes:
        catalog = self.catalog
        if (tokens := _tool_tokens.get(catalog)) is None:
            tokens = _tool_tokens[catalog] = {
                name: tool.classic_tokens for name, tool in catalog.tools.items()
            }
        search = _SEARCH_TOKENS + estimate_tokens(catalog.overview())
        return Sizes(
            tokens, sum(catalog.classic_tokens.values()), search, self.shared_tokens, engine == "local"
        )


def required_engine(
    config: Config,
    request: ClientRequest | None = None,
    tools: ClientTools | None = None,
    *,
    platform: str | None = None,
    is_oauth: bool = False,
) -> EngineChoice | None:
    """The engine that the config or the request forces. None if the planner is free to choose."""
    if config.engine in ("local", "direct"):
        return EngineChoice(config.engine, "configured")
    if request and not request.has_server_tools:
        return EngineChoice("local", "this format has no container")
    # The API refuses these beside programmatic calling, whatever is configured.
    obstacles: dict[str, object] = {"zero data retention is set": config.zero_data_retention}
    if request and tools:
        obstacles |= {
            "the request disables parallel tool use": request.tool_choice.get("disable_parallel_tool_use"),
            "the request has strict tools": tools.strict,
            "the request has its own code_execution tool": "code_execution" in tools.names
            and tools.code_version not in CALLING_VERSIONS,
        }
    if config.engine == "auto":
        obstacles[f"{platform} has no programmatic tool calling"] = platform
        obstacles["the credential is an OAuth token"] = is_oauth
    if reason := next(filter(obstacles.get, obstacles), None):
        return EngineChoice("local", reason)
    return EngineChoice("container", "configured") if config.engine == "container" else None


def cheapest_engine(
    catalog: Catalog,
    request: ClientRequest | None = None,
    tools: ClientTools | None = None,
    rates: Rates | None = None,
    passes: int = USUAL_PASSES,
) -> EngineChoice:
    """The engine that `auto` would choose for a conversation of this length, if the upstream has both."""
    if request and any(block["source"]["type"] != "base64" for block in attachments(request.messages)):
        return _FOR_ATTACHED_TEXT
    served = sum(catalog.classic_tokens.values()) - catalog.classic_tokens.get(CLIENT, 0)
    if served > CONTAINER_FROM_TOKENS:
        return _for_large_catalog(served, rates, passes)
    if catalog.tools and tools and tools.code_version:
        return EngineChoice("container", "the request already pays for code execution")
    return EngineChoice("local", "local scripts cost less than the container")


@lru_cache(256)
def _for_large_catalog(served: int, rates: Rates | None, passes: int) -> EngineChoice:
    # On a cheap model or in a short conversation, a container's minimum and one search can cost more than
    # all the cached definitions.
    costs = Costs(passes, CODE_EXECUTION_TOKENS, warmth=1, rates=rates)
    saved = costs.in_prefix(served - CODE_EXECUTION_TOKENS) - costs.look
    if rates and saved * rates.input / 1e6 < CONTAINER_MINUTES / 60 * CONTAINER_DOLLARS_PER_HOUR:
        return EngineChoice("local", f"in {passes} passes of this model a container costs more than it saves")
    return EngineChoice("container", f"the served tools are over {CONTAINER_FROM_TOKENS:,} tokens")


def free_engine(
    cheapest: EngineChoice, frozen: ToolPlan | None = None, support: ModelSupport | None = None
) -> EngineChoice:
    """`frozen` is the conversation's plan so far. Without `support`, the upstream is Anthropic."""
    if support and support.no_container:
        return EngineChoice("local", support.no_container)
    # A change of engine costs a conversation its thinking and its cache. Only attached text is worth that,
    # as the model would have to retype it into a script in the container.
    if frozen and not (frozen.engine == "container" and cheapest is _FOR_ATTACHED_TEXT):
        return EngineChoice(frozen.engine, frozen.reason)
    if cheapest.engine == "container" and support and not support.has_container:
        return EngineChoice("local", "the upstream does not confirm programmatic tool calling")
    return cheapest


def choose_tools(situation: Situation, engine: Engine) -> ToolChoice:
    config, catalog, tools = situation.config, situation.catalog, situation.tools
    # A user who signs in later in the conversation needs the search to reach that server's tools.
    may_grow = bool(absent_user_servers(config, catalog))
    if not catalog.tools:
        return ToolChoice("bridge" if may_grow and config.search != "off" else "off")
    whole = None if config.search == "bridge" and not may_grow else config.search == "off"
    sizes, is_shared = situation.sizes(engine), situation.is_one_user
    loadout = choose_loadout(sizes, situation.habits, situation.costs, whole=whole, is_shared=is_shared)
    if loadout.whole:
        why = "configured" if config.search == "off" else "which costs less than searching"
        return ToolChoice("off", loadout, f"all {len(catalog.tools)} tools are loaded, {why}")
    search = "shared" if tools and tools.has_search else config.search
    can_defer = engine != "local" and (not situation.request or situation.request.has_server_tools)
    if not can_defer or len(catalog.tools) + len(tools.kept if tools else ()) > _MAX_DEFERRED:
        search = "bridge"
    loaded = sum(name in catalog.tools for name in loadout.tools)
    reason = f"{loaded} often used of {len(catalog.tools)} tools are loaded, and the rest are searched"
    return ToolChoice(search, loadout, reason if loaded else f"{len(catalog.tools)} tools are searched")
