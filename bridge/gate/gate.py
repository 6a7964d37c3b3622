"""The only way to an MCP session.

Every call takes the same steps: resolve, validate, authorize, rate limit, approve, journal, call, scrub,
audit. If a check fails or cannot be made, the call is refused.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter

import anyio
import structlog

from .. import prompts
from ..catalog import Catalog, Embedder, Tool
from ..catalog.names import identifier
from ..config.models import Config
from ..errors import BridgeError, ServerError
from ..jsonio import Json, digest
from ..listing import Listing
from ..redaction_mark import holds_mark
from ..result import Result
from ..saved_scripts import SERVER, Library
from ..saved_scripts.definition import BadScriptError
from ..scope import Scope
from ..servers import Servers, ServerStatus
from ..servers.registry import METHODS
from ..servers.send_state import LISTS
from ..store.base import SHARED, Store
from . import explanations
from .approvals import Approvals, Ask
from .arguments import InvalidArguments, Review, snapshot
from .audit import Audit, printable
from .calls import CallContext, Outcome, Status
from .catalogs import Catalogs, absent_user_servers, subject_of, subject_of_request
from .explanations import Explanation
from .gate_call import GateCall, Stop
from .labels import Labels
from .policy import Plan, Policy, Subject
from .redaction import Scrubber

log = structlog.get_logger()

_JOURNAL_SECONDS = 10


class Gate:
    def __init__(self, config: Config, servers: Servers, store: Store, scrub: Scrubber | None = None) -> None:
        """Pass the same `scrub` that `servers` reports its OAuth tokens to."""
        self._servers = servers
        self._store = store
        self._embedder: Embedder | None = None
        self._labels = Labels(store)
        self.scrub = scrub or Scrubber(config)
        self.approvals = Approvals(config.approvals, store)
        self.reload(config)

    def check(self, config: Config) -> tuple[Policy, Audit, Library]:
        """Raises `ConfigError` if `reload` would."""
        return Policy(config), Audit(config.audit_log), Library(config, self._store)

    def reload(self, config: Config) -> None:
        """Take a new config. On `ConfigError` the old one stays."""
        self._policy, self._audit, self._scripts = self.check(config)
        self.config, self.approvals.settings = config, config.approvals
        self.isolates_conversations = any(each.isolate == "conversation" for each in config.servers.values())
        self.scrub.learn_config(config)
        self._catalogs = Catalogs(config, self._policy, self.scrub, self._embedder)

    def forget(self) -> None:
        """Drop what is cached of callers' own tools and scripts."""
        self._scripts.forget()
        self._catalogs.forget(self._scripts.of_operator.keys())

    @property
    def embedder(self) -> Embedder | None:
        return self._embedder

    @embedder.setter
    def embedder(self, embedder: Embedder | None) -> None:
        self._embedder = embedder
        self._catalogs = Catalogs(self.config, self._policy, self.scrub, embedder)

    async def catalog(self, scope: Scope, client_tools: Sequence[Json] = (), key: str = "") -> Catalog:
        """The tools that this agent can ever call. `key` is the caller's digest of `client_tools`."""
        await self._servers.listed()
        listings = await self._listings(scope)
        return await self._catalogs.view(listings, self._policy.principal(scope), client_tools, key)

    async def explain(self, scope: Scope) -> list[Explanation]:
        """The policy's decision on every tool, including hidden ones. Show it only to the operator."""
        await self._servers.ready()
        whole = await self.whole(scope)
        return await anyio.to_thread.run_sync(
            explanations.explain, self._policy, self._policy.principal(scope), whole
        )

    async def warnings(self, how_to_allow: str = explanations.ALLOW_FLAG) -> list[str]:
        """Likely mistakes in the config. In `how_to_allow`, `{}` stands for a glob of tools."""
        await self._servers.ready()
        whole = await self.whole(Scope())
        found = await anyio.to_thread.run_sync(
            explanations.warnings, self.config, self._policy, whole, how_to_allow
        )
        return [*self._scripts.faults, *found]

    async def accept_labels(self, globs: Sequence[str]) -> list[str]:
        """Trust the new read-only labels of the tools that match, and return their names."""
        await self._servers.ready()
        await self._listings(Scope())
        return [name for server in self.config.servers for name in await self._labels.accept(server, globs)]

    async def excluded(self) -> list[tuple[str, str, str]]:
        """The server, name and reason of each tool that is never offered. Show it only to the operator."""
        return [
            (each.server, *tool) for each in await self._servers.listings(Scope()) for tool in each.excluded
        ]

    def server_status(self) -> list[ServerStatus]:
        return [replace(status, error=self.scrub.json(status.error)) for status in self._servers.status()]

    def unlisted_servers(self, scope: Scope) -> list[str]:
        """The servers that have no tools because they did not start, of those that this caller may see."""
        names = self._servers.unlisted()
        return [name for name in names if self._plan(scope, subject_of_request(name, "tools/list")).visible]

    async def call(
        self, context: CallContext, name: str, arguments: object, *, id: str = "", script: str | None = None
    ) -> Outcome:
        """Run a tool if policy lets it. Every failure is an outcome; only cancellation is raised."""
        call = self._open(context, name, id, script)
        try:
            try:
                status, result = await self._call(call, arguments)
            except Exception as error:
                status, message = call.fail(error)
                result = Result.error(message)
            call.status = status
        finally:
            seconds = call.close(self._audit)
        if call.sent and call.note:
            result = result.noting(call.scrub(call.note))
        effect = call.decision.effect if call.decision else ""
        rule = call.scrub(call.decision.reason) if call.decision and effect != "allow" else ""
        return Outcome(result, call.tool, status, seconds, call.approval or effect, rule, call.approver or "")

    def check_adopted(
        self, context: CallContext, tool: Tool, arguments: object, script: str | None = None
    ) -> Result | None:
        """The refusal, if a deny rule matches a call that the client would run."""
        call = self._open(context, tool.name, "", script)
        call.full_name, call.status = tool.full_name, "forwarded"
        try:
            call.arguments = snapshot(arguments, self.config.limits.nesting)
            call.arguments = tool.restore(call.arguments)
            self._authorize(call, subject_of(tool), call.arguments)
        except Exception as error:
            call.status, message = call.fail(error)
            return Result.error(message)
        finally:
            call.close(self._audit)
        return None

    async def request(
        self, scope: Scope, server: str, method: str, params: Json | None = None, *, ask: Ask | None = None
    ) -> Json:
        """List or read resources and prompts, as the read-only tool `<server>__<method>`."""
        subject = subject_of_request(server, method)
        call = self._open(CallContext(scope, ask=ask), subject.name)
        try:
            if method not in METHODS:
                raise Stop("refused", f"{printable(method, call.scrub)} is not passed on to servers.")
            call.arguments = arguments = snapshot(params or {}, self.config.limits.nesting)
            plan = self._authorize(call, subject, arguments)
            await self._count(call, plan)
            # Listing needs no approval, just as listing tools needs none. Reading does.
            if method not in LISTS:
                await self._approve(call, subject, arguments)
            self._confirm(call, subject, arguments)
            call.sent = True
            answer: Json = call.scrub.json(await self._servers.request(scope, server, method, arguments))
            call.status = "ok"
            return answer
        except Exception as error:
            call.status, message = call.fail(error)
            if method in LISTS and call.status == "refused":
                return {LISTS[method]: []}
            raise BridgeError(message) from None
        finally:
            call.close(self._audit)

    async def whole(self, scope: Scope) -> Catalog:
        """Every tool, including hidden ones. Never show it to the model."""
        listings = await self._listings(scope)
        return await self._catalogs.whole(listings)

    async def _listings(self, scope: Scope) -> list[Listing]:
        listings = await self._servers.listings(scope)
        servers = self.config.servers
        if scope.connectors:
            servers = {name: server for name, server in servers.items() if name not in scope.connectors}
        checked = await self._labels.check(listings, servers)
        return [*checked, await self._scripts.listing(scope)] if self._scripts.serves(scope) else checked

    async def _call(self, call: GateCall, arguments: object) -> tuple[Status, Result]:
        tool = await self._resolve(call, arguments)
        call.arguments = written = snapshot(arguments, self.config.limits.nesting)
        call.arguments = checked = tool.restore(written)
        review = Review(tool, checked)
        call.doubtful = review.doubtful
        subject = subject_of(tool)
        plan = self._authorize(call, subject, checked)
        review.refuse_undeclared(plan.conditions)
        call.note = review.note
        # A saved script's writes are journalled one by one.
        journal = None if tool.read_only or tool.is_script else call.context.journal
        if journal and (recorded := journal.recall(call.name, written, call.script)):
            return "replayed", recorded
        await self._count(call, plan)
        await self._approve(call, subject, checked)
        if journal is None:
            return await self._send(call, tool, subject, checked)
        await journal.begin(call.id, call.name, written, call.script)
        status, result = await self._send(call, tool, subject, checked)
        try:
            # A known result is worth recording even if the client has just gone.
            with anyio.fail_after(_JOURNAL_SECONDS, shield=True):
                await journal.finish(call.id, None if status == "unknown_outcome" else result, call.sent)
        except Exception as error:
            log.warning("could not journal a result", tool=tool.name, error=call.scrub(repr(error)))
        return status, result

    async def _resolve(self, call: GateCall, arguments: object) -> Tool:
        scope = call.context.scope
        for last_try in (False, True):
            if last_try:
                await self._servers.listed()  # Its server may still be starting.
            if tool := (await self.whole(scope)).tools.get(call.name):
                call.full_name = tool.full_name
                plan = self._plan(scope, subject_of(tool))
                if plan.visible:
                    call.tool = tool
                    return tool
                call.decision = plan.otherwise
                if plan.is_held_back:
                    raise Stop("refused", prompts.held_back(tool.name))
        # The audit line shows what was tried.
        with suppress(InvalidArguments):
            call.arguments = snapshot(arguments, self.config.limits.nesting)
        cause = await self._why_unlisted(scope, call.name)
        raise Stop("unknown_tool", f"There is no tool named {printable(call.name, call.scrub)}.{cause}")

    async def _why_unlisted(self, scope: Scope, name: str) -> str:
        """Explain a missing tool whose per-user server has no working credential, as when a token expires."""
        for server in absent_user_servers(self.config, await self.whole(scope)):
            prefix = identifier(f"{server}__")
            subject = Subject(name, f"{server}__{name.removeprefix(prefix)}", read_only=True, server=server)
            if name.startswith(prefix) and self._plan(scope, subject).visible:
                if server in scope.credentials:
                    return f" Server {server!r} refused the user's credential, or cannot be reached."
                return f" Server {server!r} needs the user's own credential, and this request has none."
        return ""

    def _plan(self, scope: Scope, subject: Subject) -> Plan:
        who = self._policy.principal(scope)
        return self._policy.plan(who.agent, subject, who.groups)

    def _authorize(self, call: GateCall, subject: Subject, arguments: Json) -> Plan:
        scope = call.context.scope
        plan = self._plan(scope, subject)
        call.decision = plan.decide(arguments, scope.user, call.doubtful)
        call.policy = self._policy
        if call.decision.effect == "deny":
            raise Stop("refused", f"Policy refused this call to {subject.name}: {call.decision.reason}.")
        if holds_mark(arguments):
            raise Stop("refused", prompts.holds_redaction_mark(subject.name))
        return plan

    def _confirm(self, call: GateCall, subject: Subject, arguments: Json) -> None:
        """Authorize again if the config was reloaded while the call waited for a person or the store."""
        if call.policy is not self._policy:
            self._authorize(call, subject, arguments)
            if call.decision and call.decision.effect == "ask" and call.approval != "approved":
                raise Stop("refused", f"{subject.name} did not run: the policy just changed. Call it again.")

    async def _count(self, call: GateCall, plan: Plan) -> None:
        scope = call.context.scope
        for limit in plan.rate_limits:
            whose = scope.agent if limit.per == "agent" else [scope.user, limit.agents]
            key = f"rate:{digest(whose, limit.tools, limit.calls, limit.seconds)}"
            if limit.calls and await self._store.increment(SHARED, key, limit.seconds) > limit.calls:
                raise Stop(
                    "rate_limited",
                    f"{call.name} did not run: its rate limit is {limit.calls} calls in {limit.seconds:g} s.",
                )

    async def _approve(self, call: GateCall, subject: Subject, arguments: Json) -> None:
        if call.decision is None or call.decision.effect != "ask":
            return
        shown = call.scrub.json(arguments)
        answer = await self.approvals.wait(call.context.scope, subject.name, shown, call.context.ask)
        call.approval, call.approver = answer.status, answer.by
        if answer.status == "expired":
            seconds = self.config.approvals.timeout
            raise Stop("refused", f"{call.name} needs a person's approval, and none came in {seconds:g} s.")
        if answer.status != "approved":
            raise Stop("refused", f"A person refused this call to {call.name}. Do not try it again.")
        self._confirm(call, subject, arguments)

    async def _send(
        self, call: GateCall, tool: Tool, subject: Subject, arguments: Json
    ) -> tuple[Status, Result]:
        scope, ask_user = call.context.scope, call.context.elicit
        elicit = (lambda question: ask_user(call.scrub.json(question))) if ask_user else None
        try:
            self._confirm(call, subject, arguments)
        except Stop as stop:
            return stop.status, Result.error(call.describe(stop))
        if not tool.read_only:
            # Log the start too: the audit line is written at the end, which a killed process never reaches.
            log.info(
                "write started", turn=call.context.turn, call=call.id, tool=tool.full_name, scope=scope.id
            )
        call.sent = True
        try:
            if tool.server == SERVER and self._scripts.serves(scope):
                raw = await self._use_scripts(call, tool, arguments)
            else:
                with call.context.while_sent(tool.name):
                    raw = await self._servers.call(
                        scope, tool.server, tool.original_name, arguments, elicit=elicit, progress=call.report
                    )
            result = call.scrub.result(raw)
        except Exception as error:
            call.sent = error.may_have_run if isinstance(error, ServerError) else True
            message = call.describe(error)
            if call.sent and not tool.read_only:
                advice = "The call may have run. Check before you repeat it."
                return "unknown_outcome", Result.error(f"{message.rstrip('.')}. {advice}")
            return "error", Result.error(message)
        if result.is_error:
            return "error", replace(result, text=Result.error(result.text).text)
        return "ok", result

    async def _use_scripts(self, call: GateCall, tool: Tool, arguments: Json) -> Result:
        scope, run = call.context.scope, call.context.run_script
        if tool.is_script:
            source = await self._scripts.source(scope, tool.original_name)
            return (
                await run(tool.name, source, arguments)
                if run and source
                else Result.error(f"{tool.name} has been deleted.")
            )
        try:
            return Result(await self._scripts.save(scope, arguments.get("name"), arguments.get("code")))
        except BadScriptError as error:
            return Result.error(f"The script was not saved: {error}.")

    def _open(self, context: CallContext, name: str, id: str = "", script: str | None = None) -> GateCall:
        scrub = self.scrub.for_scope(context.scope)
        return GateCall(context, name, scrub, perf_counter(), id, script)
