"""The settings, and how they are read from flags, variables and files."""

from .loading import config_path, load_config
from .models import (
    Agent,
    Approvals,
    Budget,
    Config,
    Engine,
    Limits,
    OAuth,
    Oidc,
    Operator,
    Price,
    RateLimit,
    Rule,
    SearchMode,
    Server,
    ToolOverride,
    Upstream,
)

__all__ = [
    "Agent",
    "Approvals",
    "Budget",
    "Config",
    "Engine",
    "Limits",
    "OAuth",
    "Oidc",
    "Operator",
    "Price",
    "RateLimit",
    "Rule",
    "SearchMode",
    "Server",
    "ToolOverride",
    "Upstream",
    "config_path",
    "load_config",
]
