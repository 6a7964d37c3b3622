"""The ways in which a test can change the stand-in's behaviour."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..jsonio import Json, estimate_tokens
from .models import traits, undated


@dataclass(frozen=True)
class Fail:
    """Answer with this status. The request has no effect."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cut:
    """Serve the request, but drop the connection after this many events, and always before the last."""

    after_events: int = 0


@dataclass(frozen=True)
class ErrorEvent:
    """Like `Cut`, but end with an `overloaded_error` event. Without streaming it is a 529."""

    after_events: int = 0


@dataclass(frozen=True)
class Stall:
    """Like `Cut`, but keep the connection open and silent until the other side closes it."""

    after_events: int = 0


@dataclass(frozen=True)
class Late:
    """This continuation missed the container's deadline."""


Fault = Fail | Cut | ErrorEvent | Stall | Late


@dataclass(kw_only=True, eq=False)
class Switches:
    """Where the real API's behaviour is unconfirmed, the default is the stricter reading."""

    # Keep `requests`, `contexts` and `cache_breaks`. They grow with every request.
    record: bool = True
    # The one key that is accepted. With None, any key is.
    api_key: str | None = None
    fault: Callable[[Json], Fault | None] | None = None
    # Seconds before each streamed event.
    event_delay: float = 0.0
    # Seconds that a script waits for its results, and that it may run between two pauses.
    call_deadline: float = 240.0
    cell_limit: float = 90.0
    # Add `usage.iterations`, as some betas do.
    report_iterations: bool = False
    # As a gateway might: rewrites a response's events. Bytes among them go out as they are.
    rewrite_events: Callable[[list[Json]], Iterable[Json | bytes]] | None = None
    # False: the Models API is a 404.
    models_api: bool = True
    # In tokens, for every model. With None, each model has its own.
    context_window: int | None = None

    # False: a deferred tool is a NameError in code even after it was found.
    found_tools_in_code: bool = True
    # The status for a tool that is both deferred and callable from code.
    refuse_deferred_callers: Literal[400, 403] | None = None
    # The status for any request with code execution.
    refuse_code_execution: Literal[400, 403] | None = None
    # Refuse a call to a search tool that the model never made.
    refuse_written_search: bool = False
    # Models that lack programmatic calling, besides Haiku 4.5 and older ones.
    models_without_ptc: Collection[str] = ()
    # On such a model: a 400, or scripts that run with no tools in them.
    unsupported_ptc: Literal["refuse", "ignore"] = "refuse"
    resent_continuation: Literal["refuse", "replay"] = "refuse"
    expired_container_status: Literal[400, 500] = 400
    # A result with `is_error` raises in the script. Otherwise the script gets its text.
    is_error_raises: bool = False
    # A script starts beside a direct call, so that one response holds both kinds. Otherwise it waits.
    mix_calls: bool = False
    strict_beside_ptc: bool = False
    deferrable_code_execution: bool = False
    count_server_tools: bool = False
    # Top-level `cache_control` passes over programmatic results. Otherwise it lands on one, a 400.
    top_level_cache_skips_programmatic: bool = False
    validate_deferred_schemas: bool = True
    check_thinking_prefix: bool = True
    # False: any thinking block is taken, as by servers that sign nothing.
    check_signatures: bool = True
    # With adaptive thinking too, refuse a tool loop that comes back with all its thinking left out.
    open_call_needs_thinking: bool = False
    fingerprint_programmatic: bool = True

    # The rest are for OpenAI's formats.
    count_text: Callable[[str], int] = estimate_tokens
    # With `store: false` too, a reasoning item and the items of its response need each other.
    pairs_unstored_reasoning: bool = True
    # A request in Codex's lite form may have `tools` beside its `additional_tools` item.
    tools_beside_lite: bool = False
    # The longest description of a tool that Chat Completions takes.
    description_limit: int | None = None

    def window(self, model: str) -> int:
        return self.context_window or traits(model).context_window

    def has_ptc(self, model: str) -> bool:
        return traits(model).programmatic and undated(model) not in self.models_without_ptc
