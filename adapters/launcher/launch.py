"""Runs a command behind a bridge of its own. The bridge logs to a file, as the terminal is the command's."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import structlog

from ...config import Config
from ...config.checks import check_config
from ...config.clients.claude_code import user_folder
from ...config.models import without_version
from ...config.paths import state_dir
from ...errors import BridgeError, CannotRunError
from ...logs import configure_logging
from ...report.summary import one_line
from ...report.turn_log import TurnLog
from ...runtime import Bridge
from ...scope import Scope
from ...takeover.servers import as_permissions, servers_to_give_back, take_over, without
from ..http.service import running_proxy
from .child import BASE_URL, agent_token, arguments_start, environment_for, run_child
from .claude_code import ClaudeCode
from .codex import Codex
from .openai_clients import OpenAIClient, Unreachable
from .opencode import Opencode

log = structlog.get_logger()

_MAX_LOG_BYTES = 10 * 1024 * 1024
# The chat clients, each with the arguments that make it answer once and exit.
_ONE_SHOT_WORDS = {"claude": {"-p", "--print"}, "codex": {"exec", "e"}, "opencode": {"run"}}


@dataclass
class _Outcome:
    status: int = 0
    requests: int = 0
    turns: list[TurnLog] = field(default_factory=list)


async def launch(
    command: Sequence[str],
    config: Config,
    agent: str | None,
    log_file: TextIO,
    say: Callable[[str], None],
    *,
    is_interactive: bool,
) -> int:
    """Run the command, and return its exit status. `say` shows the user one line."""
    if not (shutil.which(command[0]) or os.path.dirname(command[0])):
        raise CannotRunError(command[0])
    claude = ClaudeCode.within(command)
    config = _with_defaults(config, command, claude, is_interactive=is_interactive)
    config, openai = _with_openai(config, command, say)
    outcome = await _serve(config, command, claude, openai, agent_token(config, agent), log_file, say)
    if outcome.turns:
        say(one_line(outcome.turns, config.prices))
    elif outcome.requests:
        say("The API answered no request, so nothing was billed.")
    else:
        path = log_file.name
        say(f"No request came. Does the command read {BASE_URL} or OPENAI_BASE_URL? The log is in {path}.")
    return outcome.status


def _with_defaults(
    config: Config, command: Sequence[str], claude: ClaudeCode | None, *, is_interactive: bool
) -> Config:
    defaults: dict[str, Any] = {"attach": "with-tools", **(claude.defaults if claude else {})}
    if is_interactive and _is_chat(command, claude):
        defaults["show"] = "text"
    changes = {name: value for name, value in defaults.items() if name not in config.model_fields_set}
    if "url" not in config.upstream.model_fields_set and (
        url := (claude and claude.base_url())
        or os.environ.get(BASE_URL)
        or os.environ.get("ANTHROPIC_API_URL")
    ):
        changes["upstream"] = config.upstream.model_copy(update={"url": without_version(url)})
    config = config.model_copy(update=changes)
    for _, cause in check_config(config):
        raise BridgeError(f"{BASE_URL} becomes the upstream, so it {cause}")
    return config


def _with_openai(
    config: Config, command: Sequence[str], say: Callable[[str], None]
) -> tuple[Config, OpenAIClient | None]:
    """The config with OpenAI's upstream, and the client to point at the bridge, if it can be."""
    if start := arguments_start(command, "codex", "@openai/codex"):
        client: OpenAIClient = Codex(command, start)
    elif start := arguments_start(command, "opencode", "opencode-ai"):
        client = Opencode(command, start)
    else:
        client = OpenAIClient(command)
    try:
        return client.with_upstream(config), client
    except Unreachable as reason:
        # Any other command may still use the Messages API.
        if isinstance(client, Codex):
            raise BridgeError(f"Codex cannot use the bridge: {reason}.") from None
        say(f"Requests in OpenAI's formats go past the bridge: {reason}.")
        return config, None


def _is_chat(command: Sequence[str], claude: ClaudeCode | None) -> bool:
    """Whether this is a chat client, whose replies a person reads. Any other program may parse them."""
    one_shot = _ONE_SHOT_WORDS.get("claude" if claude else Path(command[0]).stem)
    return one_shot is not None and one_shot.isdisjoint(command[1:])


async def _serve(
    config: Config,
    command: Sequence[str],
    claude: ClaudeCode | None,
    openai: OpenAIClient | None,
    token: str | None,
    log_file: TextIO,
    say: Callable[[str], None],
) -> _Outcome:
    outcome = _Outcome()
    variables = dict(os.environ)
    # The first use of the search model downloads it, with a progress bar.
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    if claude:
        withheld = variables.keys() - environment_for(variables, config, "", token).keys()
        config = take_over(config, claude.session, withheld)
    async with running_proxy(config) as (bridge, url):
        configure_logging(
            lambda line: bridge.gate.scrub(line), stream=log_file, level=config.log_level or "info"
        )
        bridge.observers.append(lambda turn, _: outcome.turns.append(turn))
        variables = environment_for(variables, config, url, token)
        if openai:
            command = openai.prepare(variables, config, f"{url}/openai/v1", token)
        if claude:
            # Claude Code keeps the servers that fail in the bridge, so wait to see which those are.
            await bridge.ready()
            bridge.client_folder = user_folder() / "projects"
            permissions = await _give_back_servers(bridge, claude, token)
            served = [status.name for status in bridge.gate.server_status() if status.tools]
            command = claude.prepare(variables, served, permissions)
            await _say_what_is_missing(bridge, say)
        log.info("running", command=command[0], url=url)
        outcome.status = await run_child(command, variables)
        if not claude:
            await _say_what_is_missing(bridge, say)
    outcome.requests = bridge.requests_seen
    return outcome


async def _give_back_servers(bridge: Bridge, claude: ClaudeCode, token: str | None) -> dict[str, list[str]]:
    """Stops the servers that must stay with Claude Code, and gives the permissions that it needs for them."""
    config = bridge.config
    agent = next((name for name, each in config.agents.items() if token in each.all_tokens), None)
    tools = await bridge.gate.explain(Scope(agent))
    if reasons := servers_to_give_back(tools, claude.session):
        await bridge.reload(without(config, reasons))
        bridge.config.skipped_servers.update(reasons)
    return as_permissions(config, tools, reasons)


async def _say_what_is_missing(bridge: Bridge, say: Callable[[str], None]) -> None:
    failures = {status.name: status.error for status in bridge.gate.server_status() if status.error}
    for name, reason in (bridge.config.skipped_servers | failures).items():
        say(f"The server {name} is left out: {reason}")
    if bridge.is_ready:
        for warning in await bridge.gate.warnings():
            say(warning)


def open_log() -> TextIO:
    """Open the log of `run` for appending. One that has grown large is rotated first."""
    path = state_dir() / "run.log"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        return open(path, "a", encoding="utf-8", opener=lambda name, mode: os.open(name, mode, 0o600))
    except OSError as error:
        raise BridgeError(f"Cannot write the log to {path}: {error.strerror}") from None
