"""The command under `ptc-bridge run`: its environment, its signals and its exit status."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio

from ...config import Config
from ...errors import CannotRunError, UsageError

BASE_URL = "ANTHROPIC_BASE_URL"
# Clients do not start without a key.
HELD_KEY = "held-by-ptc-bridge"
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")


def arguments_start(command: Sequence[str], program: str, package: str) -> int | None:
    """Where this program's own arguments begin, if the command runs it or its npm package."""
    name = Path(command[0]).stem
    if name == program:
        return 1
    if name in _PACKAGE_RUNNERS:
        for end, word in enumerate(command, 1):
            if word == package or word.startswith(f"{package}@"):
                return end
    return None


def add_token_header(variables: dict[str, str], name: str, token: str) -> None:
    variables[name] = "\n".join([*variables.get(name, "").splitlines(), f"x-bridge-token: {token}"])


def agent_token(config: Config, name: str | None) -> str | None:
    if name is None and len(config.agents) <= 1:
        name = next(iter(config.agents), None)
        if name is None:
            return None
    if name not in config.agents:
        known = ", ".join(config.agents)
        raise UsageError(f"--agent should be one of: {known}" if known else "The config has no agents.")
    return config.agents[name].all_tokens[-1]


def environment_for(
    inherited: Mapping[str, str], config: Config, url: str, token: str | None
) -> dict[str, str]:
    """The command's environment: pointed at the bridge, and without the bridge's own keys and tokens.

    With one of those, the command could act as another agent, approve its own calls, or skip the bridge.
    """
    keys = filter(
        None, [config.upstream.api_key, config.upstream.openai_api_key, config.approvals.webhook_secret]
    )
    withheld = {*config.tokens, *(key.get_secret_value() for key in keys)} - {token}
    variables = {name: value for name, value in inherited.items() if value.strip() not in withheld}

    variables[BASE_URL] = url
    # LangChain reads this one first.
    if variables.get("ANTHROPIC_API_URL") in (config.upstream.url, inherited.get(BASE_URL, "")):
        variables["ANTHROPIC_API_URL"] = url
    if config.upstream.api_key:
        variables.pop("ANTHROPIC_AUTH_TOKEN", None)
        variables["ANTHROPIC_API_KEY"] = token or HELD_KEY
    elif token:
        add_token_header(variables, "ANTHROPIC_CUSTOM_HEADERS", token)

    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in variables):
        # Programs differ in which spelling they read first.
        for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            hosts = inherited.get(name) or inherited.get(other)
            variables[name] = hosts if hosts == "*" else ",".join(filter(None, [hosts, config.host]))
    return variables


async def run_child(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """The child shares our terminal and process group, so job control treats the two as one job."""
    # A signal that is ignored, as under `nohup`, stays ignored for the child.
    signals = [s for s in signal.Signals if s.name in _PASSED_ON and signal.getsignal(s) != signal.SIG_IGN]
    with anyio.open_signal_receiver(*signals) as received:
        try:
            # Our own files are not inheritable. Those left open are the shell's, as in `<(…)`.
            child = subprocess.Popen(command, env=variables, close_fds=False)
        except FileNotFoundError:
            raise CannotRunError(command[0]) from None
        except OSError as error:
            raise CannotRunError(command[0], error.strerror or str(error)) from None

        async def pass_on() -> None:
            async for number in received:
                if not (number.name in _FROM_KEYBOARD and _is_in_foreground()):
                    child.send_signal(number)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pass_on)
            status = await anyio.to_thread.run_sync(child.wait)
            tasks.cancel_scope.cancel()
    # A second Ctrl-C, meant for the child, must not cut short the stopping of the servers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return status if status >= 0 else 128 - status


def _is_in_foreground() -> bool:
    """Whether the terminal has sent Ctrl-C to the child as well. Many programs quit on a second one."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
