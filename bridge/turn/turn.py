"""The parts that one turn works with. What has happened in it is in `events`."""

import time
from functools import partial

import msgspec

from ..activity.narrator import Narrator
from ..catalog import Catalog
from ..clients.adoption import ClientTools
from ..clients.profile import ClientProfile
from ..core.blocks import without
from ..core.events import CallSentToClient, Event
from ..core.log import EventLog
from ..engines import Engine
from ..engines.handover import Handover
from ..engines.offer import RequestTools
from ..engines.workspace import WorkspaceClaim
from ..formats.base import Caching, ReplyWriter, WireFormat
from ..formats.request import ClientRequest
from ..gate import CallContext, Caller
from ..history.attempts import Attempts
from ..history.journal import Journal
from ..history.lookup import Job
from ..history.restore import Restored
from ..jsonio import Json
from ..report.turn_log import TurnLog
from ..runtime import Bridge
from ..tools.log_writer import LogWriter
from ..tools.session import ToolSession
from ..upstream.api import Upstream
from .output import Output
from .plan import Situation, required_engine
from .showing import base_url, form_for, show


class Exchange(msgspec.Struct):
    """One request, with its caller, its upstream, and the client to which the reply goes."""

    bridge: Bridge
    caller: Caller
    wire: WireFormat
    request: ClientRequest
    profile: ClientProfile
    upstream: Upstream
    output: Output
    turn_id: str
    # Whether it asks only for a count of tokens, which is not a turn.
    only_counts: bool = False


class Turn:
    # Both are set by `prepare`, and again whenever the history is rebuilt.
    engine: Engine
    offer: RequestTools
    # Whether it adds to the caller's habits.
    learns = True
    # Whether it gets the tools to read a cut result even if the bridge has no others for it.
    needs_reader = False
    # Whether those tools can be defined in a message.
    may_inline_reader = False
    # Whether the client's old results are shortened too, as its history could not be restored exactly.
    shortens_old = False
    # No earlier conversation started with its tools, so the cache cannot have them.
    has_new_prefix = False
    # What the planner goes by, once it has been read.
    situation: Situation | None = None

    def __init__(
        self, exchange: Exchange, tools: ClientTools, catalog: Catalog, served: Catalog, restored: Restored
    ) -> None:
        """`catalog` is what this request is offered, and `served` what the servers have for its caller."""
        bridge, request, scope = exchange.bridge, exchange.request, exchange.caller.scope
        self.bridge, self.request, self.scope, self.tools = bridge, request, scope, tools
        self.exchange = exchange
        self.wire, self.profile, self.upstream = exchange.wire, exchange.profile, exchange.upstream
        self.output, self.reply = exchange.output, exchange.output.reply
        self.job, self.restored, self.state = Job(request, tools.digest, scope), restored, restored.state
        self.log = TurnLog(
            id=exchange.turn_id,
            conversation=restored.record_ids[0] if restored.record_ids else "",
            agent=scope.agent,
            user=scope.logged_user,
            model=request.model,
            provider=exchange.caller.provider,
            started=time.time(),
            catalog_tokens=catalog.classic_tokens,
            max_result_tokens=self.profile.max_result_tokens,
        )
        write_log = LogWriter(self.log, lambda: bridge.gate.scrub.for_scope(scope))
        self.narrator = Narrator(self.log.activity, partial(bridge.gate.scrub.for_scope, scope))
        if form := form_for(request, self.profile, exchange.caller.show):
            self.narrator.listeners.append(partial(show, self.output, form))
        self.events = EventLog(self.state, [write_log, self.narrator, partial(show_handover, self.reply)])
        self.journal = Journal(
            Attempts(bridge.store, scope.id), self.job, self.log.id, self.log.started, self.events
        )
        self.session = ToolSession(
            bridge, self.narrator.hearing(CallContext(scope, self.log.id)), catalog, self.events, self.journal
        )
        self.session.writes.is_reminder = self.profile.is_reminder
        files = self.session.files
        files.messages, files.on_file = request.messages, self.narrator.file
        files.base_url = base_url(request.http.headers)
        self.workspace = WorkspaceClaim(bridge.store, scope.id, self.log.id, self.events)
        one_at_a_time = bool(request.tool_choice.get("disable_parallel_tool_use"))
        self.handover = Handover(self.session, served, tools, self.profile, one_at_a_time)
        # None under `auto`, where alone a turn may fall back from the container to the local engine.
        self.required_engine = required_engine(
            bridge.config, request, tools, platform=self.upstream.platform, is_oauth=exchange.caller.oauth
        )
        self.support = bridge.model_support.of(self.upstream, exchange.caller.credential_id, request.model)
        self.caching: Caching = "all"
        # The client's `container` field, as the client would send it in the next round.
        self.given_container: str | Json | None = request.body.get("container")

    @property
    def given_container_id(self) -> str | None:
        given = self.given_container
        return given.get("id") if isinstance(given, dict) else given

    def give_container(self, container: str | None) -> None:
        """Go on in this container, or a new one, with the skills that the client asked for."""
        skills = without(self.given_container, "id") if isinstance(self.given_container, dict) else {}
        self.given_container = skills | {"id": container} if skills and container else skills or container

    def set_history(self, history: str) -> None:
        self.log.history = self.output.headers["x-bridge-history"] = history


def show_handover(reply: ReplyWriter, event: Event) -> None:
    if isinstance(event, CallSentToClient):
        reply.add(event.block)
