"""The planner: which engine and which search a request gets, and why. `estimate` and `doctor` ask it too."""

from dataclasses import dataclass

from ..catalog import Catalog
from ..clients.adoption import ClientTools
from ..config.models import Config, Engine
from ..core.events import ToolPlan
from ..engines.container import CALLING_VERSIONS
from ..formats.request import ClientRequest
from ..gate.catalogs import absent_user_servers
from ..upstream.capabilities import Abilities

_MAX_DEFERRED = 10_000


@dataclass(frozen=True, slots=True)
class EngineChoice:
    engine: Engine
    reason: str


def required_engine(
    config: Config,
    request: ClientRequest | None = None,
    tools: ClientTools | None = None,
    *,
    platform: str | None = None,
    is_oauth: bool = False,
) -> EngineChoice | None:
    """None where the choice is free, and so depends on the conversation and the model."""
    if config.engine in ("local", "direct"):
        return EngineChoice(config.engine, "configured")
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
    if reason := next((reason for reason, applies in obstacles.items() if applies), None):
        return EngineChoice("local", reason)
    return EngineChoice("container", "configured") if config.engine == "container" else None


def free_engine(frozen: ToolPlan | None = None, abilities: Abilities | None = None) -> EngineChoice:
    """`frozen` is the conversation's plan so far. Without `abilities`, the upstream is Anthropic."""
    if abilities and abilities.no_container:
        return EngineChoice("local", abilities.no_container)
    # A change of engine costs a conversation its thinking and its cache.
    if frozen:
        return EngineChoice(frozen.engine, frozen.reason)
    if abilities and not abilities.has_container:
        return EngineChoice("local", "the upstream does not confirm programmatic tool calling")
    return EngineChoice("container", "default")


def search_mode(config: Config, engine: Engine, catalog: Catalog, tools: ClientTools | None = None) -> str:
    # A user who signs in later in the conversation needs the search to reach that server's tools.
    if config.search == "off" or (
        config.search == "bridge" and catalog.is_tiny and not absent_user_servers(config, catalog)
    ):
        return "off"
    if engine == "local" or len(catalog.tools) + len(tools.kept if tools else ()) > _MAX_DEFERRED:
        return "bridge"
    return "shared" if tools and tools.has_search else config.search
