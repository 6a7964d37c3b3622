"""The settings, as `bridge.toml` spells them."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from .globs import selects

MB = 1024 * 1024
# In a tool's `_meta`, true means that a person must confirm every call. `ask_tools` sets it too.
ALWAYS_ASKS = "anthropic/requiresUserInteraction"

Engine = Literal["container", "local", "direct"]
SearchMode = Literal["bridge", "bm25", "regex", "off"]
Show = Literal["none", "text", "blocks"]
Role = Literal["metrics", "view", "approve"]


# What a program is given as text, and people write without quotes: PORT = 8080, DEBUG = true.
Text = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, int) else value)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind in (int, float, PositiveInt | None):
            raise ValueError("should be a number")
        return value


class OAuth(Section):
    """With `client_secret` and `issuer`, client credentials. Otherwise `ptc-bridge login`."""

    client_id: str | None = None
    client_secret: SecretStr | None = None
    issuer: str | None = None
    scopes: list[str] = []
    # The address that a registered client must be sent back to. None picks a free port.
    redirect_uri: str | None = None
    # Where the authorization server's metadata is, for one that cannot be discovered.
    metadata_url: str | None = None
    resource: str | None = None


class Server(Section):
    command: str | None = None
    args: list[Text] = []
    env: dict[str, Text] = {}
    # Globs of the bridge's own variables that the program gets, beyond the basic ones.
    inherit_env: list[str] = []
    cwd: Path | None = None
    # The folders that it is told to work in, if it asks.
    roots: list[Path] = []
    url: str | None = None
    # For a URL, "auto" tries Streamable HTTP and then legacy SSE.
    transport: Literal["auto", "http", "sse"] = "auto"
    headers: dict[str, Text] = {}
    oauth: OAuth | None = None
    # "legacy" skips the version probe, which some old servers do not survive.
    protocol: Literal["auto", "legacy"] = "auto"
    per_user: bool = False
    # Give each user or conversation its own process or session, so that they share no state. If it is not
    # set, users are kept apart where the server's tools show that it keeps state.
    isolate: Literal["user", "conversation", "none"] | None = None
    max_sessions: PositiveInt = 16
    idle_timeout: PositiveFloat = 900
    trust_hints: bool = True
    include_tools: list[str] | None = None
    exclude_tools: list[str] = []
    # These need a person's approval even where a rule allows them.
    ask_tools: list[str] = []
    timeout: PositiveFloat = 900
    # The limit for a call that keeps reporting progress. It is below the hour that a local script can wait.
    max_timeout: PositiveFloat = 3000
    connect_timeout: PositiveFloat = 60
    max_concurrent_calls: PositiveInt = 64

    def inherited(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if selects(self.inherit_env, name)}


def without_version(url: str) -> str:
    """The Vercel AI SDK wants `/v1` at the end of a base URL. The bridge adds it to each request's path."""
    return re.sub(r"/v1/*$", "", url)


class Upstream(Section):
    url: Annotated[str, AfterValidator(without_version)] = "https://api.anthropic.com"
    api_key: SecretStr | None = None
    # For all that comes under `/openai`.
    openai_url: Annotated[str, AfterValidator(without_version)] = "https://api.openai.com"
    openai_api_key: SecretStr | None = None


class Agent(Section):
    token: SecretStr | None = None
    # In place of `token`, while one is rotated.
    tokens: list[SecretStr] = []
    # Globs of the servers that it sees. None is all.
    servers: list[str] | None = None
    # Globs of the models that it may use. None is all.
    models: list[str] | None = None

    @property
    def all_tokens(self) -> list[str]:
        return [token.get_secret_value() for token in (self.token, *self.tokens) if token is not None]


class Operator(Section):
    token: SecretStr
    roles: list[Role] = Field(min_length=1)


class Oidc(Section):
    issuer: str
    audience: str = Field(min_length=1)
    user_claim: str = Field(default="sub", min_length=1)
    groups_claim: str = Field(default="groups", min_length=1)
    # What MCP clients are told to ask the issuer for.
    scopes: list[str] = []
    # The agent that a signed user acts as on `/mcp`, when the request has no agent's token.
    agent: str | None = None


class Rule(Section):
    effect: Literal["allow", "ask", "deny"]
    tools: list[str] = Field(min_length=1)
    agents: list[str] | None = None
    groups: list[str] | None = Field(default=None, min_length=1)
    args: dict[str, dict[str, Any]] = {}


class RateLimit(Section):
    # Calls to tools, or else requests to the model.
    calls: PositiveInt | None = None
    requests: PositiveInt | None = None
    seconds: PositiveFloat = 60
    tools: list[str] = ["*"]
    per: Literal["agent", "user"] = "agent"
    agents: list[str] | None = None


class Budget(Section):
    dollars: NonNegativeFloat
    period: Literal["day", "month"] = "day"
    per: Literal["agent", "user"] = "agent"
    agents: list[str] | None = None


class Approvals(Section):
    timeout: PositiveFloat = 180
    webhook_url: str | None = None
    webhook_secret: SecretStr | None = None


class ToolOverride(Section):
    returns: str | None = None
    direct: bool = False
    # None leaves it to the server's hint.
    read_only: bool | None = None


class Price(Section):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat


class Limits(Section):
    request_bytes: PositiveInt = 32 * MB
    result_bytes: PositiveInt = 32 * MB
    # All the files that one turn offers its caller.
    file_bytes: PositiveInt = 64 * MB
    # The most characters of one result that enter the context.
    context_chars: PositiveInt = 20_000
    catalog_tools: PositiveInt = 20_000
    nesting: PositiveInt = 100
    rounds: PositiveInt = 250
    concurrent_turns: PositiveInt = 1000
    user_sessions: PositiveInt = 256
    script_cpu_seconds: PositiveFloat = 30
    script_wall_seconds: PositiveFloat = 90
    script_memory_bytes: PositiveInt = 512 * MB
    script_output_bytes: PositiveInt = 1 * MB
    script_calls: PositiveInt = 10_000
    script_file_bytes: PositiveInt = 32 * MB
    script_state_bytes: PositiveInt = 32 * MB
    script_queue_seconds: PositiveFloat = 60
    # If None, these three are derived from the memory and CPUs of the container or machine.
    sandboxes: PositiveInt | None = None
    sandbox_memory_bytes: PositiveInt | None = None
    running_scripts: PositiveInt | None = None
    retention_days: PositiveFloat = 30
    store_bytes: PositiveInt = 2048 * MB


class Config(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8642, ge=0, le=65535)
    allowed_hosts: list[str] = []
    drain_seconds: PositiveInt = 25
    log_level: Literal["debug", "info", "warning", "error"] | None = None
    engine: Literal["auto", Engine] = "auto"
    search: SearchMode = "bridge"
    show: Show = "none"
    # None is SQLite in the user's state folder.
    store: str | None = None
    # The first key encrypts. Any of them can decrypt.
    store_keys: list[SecretStr] = []
    attach: Literal["always", "with-tools"] = "always"
    usage: Literal["sum", "last"] | None = None
    zero_data_retention: bool = False
    prefetch: bool = True
    # Globs of the client's own tools that are never adopted, and whose results are never shortened.
    keep: list[str] = []
    # URLs in a request's `mcp_servers` that the bridge may connect to itself.
    connectors: list[str] = []
    default: Literal["read-only", "ask", "deny"] = "read-only"
    operator_token: SecretStr | None = None
    # None sends audit lines to the log.
    audit_log: Path | None = None
    # The folder of the operator's saved scripts.
    scripts: Path | None = None
    upstream: Upstream = Upstream()
    servers: dict[str, Server] = {}
    agents: dict[str, Agent] = {}
    operators: dict[str, Operator] = {}
    oidc: Oidc | None = None
    rules: list[Rule] = []
    rate_limits: list[RateLimit] = []
    budgets: list[Budget] = []
    approvals: Approvals = Approvals()
    tools: dict[str, ToolOverride] = {}
    prices: dict[str, Price] = {}
    limits: Limits = Limits()

    _skipped_servers: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def skipped_servers(self) -> dict[str, str]:
        """The entries in clients' files that the bridge cannot use, each with its place and the reason."""
        return self._skipped_servers

    @property
    def tokens(self) -> list[str]:
        """Every configured token of an agent or an operator."""
        tokens: list[str] = []
        for agent in self.agents.values():
            tokens += agent.all_tokens
        if self.operator_token is not None:
            tokens.append(self.operator_token.get_secret_value())
        for operator in self.operators.values():
            tokens.append(operator.token.get_secret_value())
        return tokens

    @property
    def store_is_in_memory(self) -> bool:
        return (self.store or "").startswith("memory://")
