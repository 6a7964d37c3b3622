"""Questions for the client's user: approvals, and a server's own requests for input.

A client with a session is sent an elicitation request. A stateless client cannot be sent requests, so its
call is answered with the questions. The call goes on in the background until the client repeats it with the
answers.
"""

import json
import math
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import anyio
import mcp_types as types
from anyio.abc import TaskGroup
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...gate import ApprovalRequest, CallContext
from ...jsonio import Json, digest
from .caller import McpCaller

Work = Callable[[CallContext], Awaitable[Json]]
Ask = Callable[[types.ElicitRequestFormParams], Awaitable[Json]]

# Time for the calls of one `gather` to ask, so that their questions share a round.
_GATHER_SECONDS = 0.05
_NO_FIELDS: Json = {"type": "object", "properties": {}}


class Questions:
    def __init__(self, tasks: TaskGroup, patience: Callable[[], float]) -> None:
        """A paused call is cancelled if its client has not come back in `patience()` seconds."""
        self._tasks, self._patience = tasks, patience
        self._paused: dict[str, _Run] = {}

    async def around(self, request: ServerRequestContext, caller: McpCaller, work: Work) -> Json:
        """Run `work`, giving it a way to ask the user if the client supports one."""
        params = request.params or {}
        if request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return await work(_context(caller, partial(_send, request) if _has_forms(request) else None))
        subject = [request.method, *map(params.get, ("name", "uri")), params.get("arguments") or {}]
        key = partial(digest, caller.scope.id, caller.is_operator, caller.operator_name, subject)
        if state := params.get("requestState"):
            if (run := self._paused.pop(key(state), None)) is None:
                raise MCPError(
                    types.INVALID_PARAMS,
                    "No call waits under this requestState. It may have expired, after part of it had run.",
                )
            run.resume(params.get("inputResponses") or {})
        elif _has_forms(request):
            run = _Run()
            self._tasks.start_soon(self._run, run, partial(work, _context(caller, run.ask)))
        else:
            return await work(_context(caller, None))
        if (result := await run.advance()) is not None:
            return result
        state = secrets.token_urlsafe(24)
        run.key, run.scope.deadline = key(state), anyio.current_time() + self._patience()
        self._paused[run.key] = run
        return {"resultType": "input_required", "inputRequests": run.requests(), "requestState": state}

    async def _run(self, run: "_Run", work: Callable[[], Awaitable[Json]]) -> None:
        with run.scope:
            try:
                run.outcome = await work()
            except Exception as error:
                run.outcome = error
            run.changed.set()
            await (
                anyio.sleep_forever()
            )  # Keep the call until the client has its outcome, or the wait for the client times out.
        self._paused.pop(run.key, None)


@dataclass(slots=True)
class _Question:
    form: types.ElicitRequestFormParams
    answered: anyio.Event
    answer: Json


class _Run:
    """A stateless client's call, over all the requests that it takes."""

    def __init__(self) -> None:
        self.scope, self.changed, self.key = anyio.CancelScope(), anyio.Event(), ""
        self.outcome: Json | Exception | None = None
        self._open: dict[str, _Question] = {}
        self._numbers = count(1)

    async def ask(self, form: types.ElicitRequestFormParams) -> Json:
        name = f"question_{next(self._numbers)}"
        question = self._open[name] = _Question(form, anyio.Event(), {})
        self.changed.set()
        try:
            await question.answered.wait()
        finally:
            self._open.pop(name, None)
        return question.answer

    def requests(self) -> Json:
        return {name: _plain(types.ElicitRequest(params=asked.form)) for name, asked in self._open.items()}

    def resume(self, answers: Json) -> None:
        self.scope.deadline = math.inf
        if self.scope.cancel_called:
            self.outcome = self.outcome or MCPError(types.INVALID_PARAMS, "The answers came too late.")
        for name in answers.keys() & self._open.keys():
            question = self._open.pop(name)
            question.answer = answers[name]
            question.answered.set()

    async def advance(self) -> Json | None:
        """The result, or None once there are questions. A cancelled request cancels the call."""
        paused = False
        try:
            while self.outcome is None and not self._open:
                self.changed = anyio.Event()
                await self.changed.wait()
                if self.outcome is None:
                    await anyio.sleep(_GATHER_SECONDS)
            paused = self.outcome is None
        finally:
            if not paused:
                self.scope.cancel()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def _has_forms(request: ServerRequestContext) -> bool:
    offered = (request.session.client_capabilities or types.ClientCapabilities()).elicitation
    # A client that declares no elicitation mode supports forms.
    return offered is not None and (offered.form is not None or offered.url is None)


async def _send(request: ServerRequestContext, form: types.ElicitRequestFormParams) -> Json:
    return _plain(await request.session.elicit_form(form.message, form.requested_schema, request.request_id))


def _context(caller: McpCaller, ask: Ask | None) -> CallContext:
    if ask is None:
        return CallContext(caller.scope)
    approve = partial(_approve, ask, caller.operator_name) if caller.is_operator else None
    return CallContext(caller.scope, ask=approve, elicit=partial(_relay, ask))


async def _approve(ask: Ask, operator: str | None, call: ApprovalRequest) -> bool | tuple[bool, str]:
    # Escape to ASCII, so that invisible or right-to-left characters cannot disguise the arguments.
    message = f"Allow this call to {json.dumps(call.tool)}?\n{json.dumps(call.arguments, indent=2)}"
    answer = await ask(types.ElicitRequestFormParams(message=message, requested_schema=_NO_FIELDS))
    approve = answer.get("action") == "accept"
    return (approve, operator) if operator else approve


async def _relay(ask: Ask, question: Json) -> Json:
    answer = await ask(types.ElicitRequestFormParams.model_validate(question))
    return _plain(types.ElicitResult.model_validate(answer))


def _plain(model: types.ElicitRequest | types.ElicitResult) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)
