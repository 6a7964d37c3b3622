"""The application's own functions as tools: whether policy lets them in, and where they run."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import anyio

from ...catalog.names import identifier
from ...config import Config
from ...errors import ConfigError
from ...gate.policy import NOT_READ_ONLY, Policy, Subject
from ...runtime import Bridge

SERVER = "app"

# The loop from which an async client began this turn.
application_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("application_loop", default=None)


def register(bridge: Bridge, function: Callable[..., Any], read_only: bool) -> None:
    if not (inspect.isroutine(function) and function.__name__.isidentifier()):
        raise ConfigError(f"{function!r} cannot be a tool: it should be a named function or a method.")
    _check_let_in(bridge.config, function.__name__, read_only)
    bridge.add_function(_run_on_callers_loop(function), server=SERVER, read_only=read_only)


def _check_let_in(config: Config, name: str, read_only: bool) -> None:
    """Raise if only the default policy hides the function. An explicit deny rule is deliberate."""
    full_name, policy = f"{SERVER}__{name}", Policy(config)
    subject = Subject(identifier(full_name), full_name, read_only, own_name=name, server=SERVER)
    agents: list[str | None] = [*config.agents] or [None]
    plans = [policy.plan(agent, subject) for agent in agents]
    if not any(plan.visible or plan.otherwise.rule != "default" for plan in plans):
        remedy = f'Let it in with allow=["{full_name}"]'
        if plans[0].otherwise is NOT_READ_ONLY:
            remedy += ", or if it changes nothing, use read_only_tools=[...] or @tool(read_only=True)"
        raise ConfigError(f"Claude could never call {name}(): {plans[0].otherwise.reason}. {remedy}.")


def _run_on_callers_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(arguments: dict[str, Any]) -> Any:
        try:
            if inspect.iscoroutinefunction(function):
                return await function(**arguments)
            # A function that hangs must hold up neither its turn nor the threads that the engine needs.
            return await anyio.to_thread.run_sync(
                partial(function, **arguments), abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        except SystemExit as error:  # It would end the event loop.
            raise RuntimeError(f"the function exited with {error.code!r}") from None

    @wraps(function)
    async def run(**arguments: Any) -> Any:
        loop = application_loop.get() if inspect.iscoroutinefunction(function) else None
        try:
            if loop is None:
                return await call(arguments)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(arguments), loop))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError("the application cancelled the call") from None

    return run
