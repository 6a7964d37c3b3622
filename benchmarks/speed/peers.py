"""The peers: their versions, their installation and their settings."""

import subprocess
import sys

from .processes import ROOT

PINS = {"litellm": "litellm[proxy]==1.108.22", "fastmcp": "fastmcp[code-mode]==4.2.12"}
MODEL = "claude-opus-5-5"
OPENAI_MODEL = "gpt-5.5"
KEY = "sk-benchmark-0123456789abcdef0123456789"

LITELLM_ENVIRONMENT = {
    # Its advice for production.
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_ENABLE_MCP_STDIO": "true",
    "MCP_TOOL_PREFIX_SEPARATOR": "__",
    # Nothing is downloaded or reported.
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "HF_HUB_OFFLINE": "1",
}
FASTMCP_ENVIRONMENT = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "FASTMCP_TELEMETRY_MODE": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
}


def installed(name):
    """The `bin` folder of the peer's own environment, which is made if need be."""
    folder = ROOT / ".tools" / name
    stamp, uv = folder / "pin", [sys.executable, "-m", "uv", "-q"]
    if not (stamp.exists() and stamp.read_text() == PINS[name]):
        print(f"Installing {PINS[name]}", file=sys.stderr)
        subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
        # Compiled, as pip would leave it, so that start-up is timed fairly.
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", folder, PINS[name]], check=True)
        stamp.write_text(PINS[name])
    return folder / "bin"


def litellm_config(upstream, servers):
    route = {"model": f"anthropic/{MODEL}", "api_base": upstream, "api_key": KEY}
    openai_route = {"model": f"openai/{OPENAI_MODEL}", "api_base": f"{upstream}/openai/v1", "api_key": KEY}
    return {
        "model_list": [
            {"model_name": MODEL, "litellm_params": route},
            {"model_name": OPENAI_MODEL, "litellm_params": openai_route},
        ],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"set_verbose": False, "json_logs": True},
        "mcp_servers": {
            name: server | {"transport": "http" if "url" in server else "stdio"}
            for name, server in servers.items()
        },
    }
