"""A bridge that lasts as long as one command, and keeps off that command's terminal."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import click
import structlog

from ...config import Config
from ...config.checks import check_config
from ...config.clients.claude_code import user_folder
from ...config.models import without_version
from ...config.paths import state_dir
from ...logs import configure_logging
from ...report.summary import one_line
from ...report.turn_log import TurnLog
from ...runtime import Bridge
from ...scope import Scope
from ...takeover.servers import as_permissions, servers_to_give_back, take_over, without
from . import common
from .child import BASE_URL, NotFound, agent_token, arguments_start, environment_for, run_child
from .claude_code import ClaudeCode
from .codex import Codex
from .openai_clients import OpenAIClient, Unreachable
from .opencode import Opencode
from .service import running_proxy
from .terminal import is_interactive

log = structlog.get_logger()

_MAX_LOG_BYTES = 10 * 1024 * 1024
# The chat clients, each with the arguments that make it answer once and exit.
_ONE_SHOT_WORDS = {"claude": {"-p", "--print"}, "codex": {"exec", "e"}, "opencode": {"run"}}


@dataclass
class _Outcome:
    status: int = 0
    requests: int = 0
    turns: list[TurnLog] = field(default_factory=list)


def launch(command: Sequence[str], agent: str | None, flags: dict[str, Any]) -> int:
    """Gives the command's exit status."""
    if not (shutil.which(command[0]) or os.path.dirname(command[0])):
        raise NotFound(command[0])
    path = state_dir() / "run.log"
    with _open_log(path) as log_file:
        config = common.load({**flags, "host": "127.0.0.1", "port": 0}, log_to=log_file)
        claude = ClaudeCode.within(command)
        config = _with_defaults(config, command, claude)
        config, openai = _with_openai(config, command)
        token = agent_token(config, agent)
        outcome = common.run(lambda: _serve(config, command, claude, openai, token, log_file))
    if outcome.turns:
        _say(one_line(outcome.turns, config.prices))
    elif outcome.requests:
        _say("The API answered no request, so nothing was billed.")
    else:
        _say(f"No request came. Does the command read {BASE_URL} or OPENAI_BASE_URL? The log is in {path}.")
    return outcome.status


def _with_defaults(config: Config, command: Sequence[str], claude: ClaudeCode | None) -> Config:
    defaults: dict[str, Any] = {"attach": "with-tools", **(claude.defaults if claude else {})}
    if _is_chat(command, claude):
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
        raise click.ClickException(f"{BASE_URL} becomes the upstream, so it {cause}")
    return config


def _with_openai(config: Config, command: Sequence[str]) -> tuple[Config, OpenAIClient | None]:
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
            raise click.ClickException(f"Codex cannot use the bridge: {reason}.") from None
        _say(f"Requests in OpenAI's formats go past the bridge: {reason}.")
        return config, None


def _is_chat(command: Sequence[str], claude: ClaudeCode | None) -> bool:
    """Whether a person reads its replies. Any other program may parse them, even on a terminal."""
    one_shot = _ONE_SHOT_WORDS.get("claude" if claude else Path(command[0]).stem)
    return one_shot is not None and one_shot.isdisjoint(command[1:]) and is_interactive()


async def _serve(
    config: Config,
    command: Sequence[str],
    claude: ClaudeCode | None,
    openai: OpenAIClient | None,
    token: str | None,
    log_file: TextIO,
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
            # It gives up only the servers that work here, and its user should know first what is missing.
            await bridge.ready()
            bridge.client_folder = user_folder() / "projects"
            permissions = await _give_back_servers(bridge, claude, token)
            served = [status.name for status in bridge.gate.server_status() if status.tools]
            command = claude.prepare(variables, served, permissions)
            await _say_what_is_missing(bridge)
        log.info("running", command=command[0], url=url)
        outcome.status = await run_child(command, variables)
        if not claude:
            await _say_what_is_missing(bridge)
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


async def _say_what_is_missing(bridge: Bridge) -> None:
    failures = {status.name: status.error for status in bridge.gate.server_status() if status.error}
    for name, reason in (bridge.config.skipped_servers | failures).items():
        _say(f"The server {name} is left out: {reason}")
    if bridge.is_ready:
        for warning in await bridge.gate.warnings():
            _say(warning)


def _say(text: str) -> None:
    # A server's words must not steer the terminal.
    click.echo(f"ptc-bridge: {''.join(c if c.isprintable() else ' ' for c in text)}", err=True)


def _open_log(path: Path) -> TextIO:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        return open(path, "a", encoding="utf-8", opener=lambda name, mode: os.open(name, mode, 0o600))
    except OSError as error:
        raise click.ClickException(f"Cannot write the log to {path}: {error.strerror}") from None
