"""What the steps of one turn share."""

import time

from ..catalog import Catalog
from ..gate import CallContext, Caller
from ..report.ledger import TurnLog
from ..runtime import Bridge
from ..toolbox import Toolbox
from ..upstream.api import Upstream
from .blocks import without
from .client_tools import ClientTools
from .conversation import Conversation
from .engines import required_engine
from .journal import Journal, Place
from .offer import Offer
from .output import Output
from .request import ClientRequest
from .usage import Usage
from .workspace import Tenancy


class Turn:
    # Set by `setup.prepare`, and again whenever the history is rebuilt.
    offer: Offer

    def __init__(
        self,
        bridge: Bridge,
        caller: Caller,
        request: ClientRequest,
        tools: ClientTools,
        catalog: Catalog,
        conversation: Conversation,
        upstream: Upstream,
        output: Output,
    ) -> None:
        self.bridge, self.scope, self.request, self.tools = bridge, caller.scope, request, tools
        self.conversation, self.upstream = conversation, upstream
        self.output, self.reply = output, output.reply
        scope, turn_id = caller.scope, output.headers["x-bridge-turn"]
        self.log = TurnLog(
            id=turn_id,
            conversation=conversation.record_ids[0] if conversation.record_ids else "",
            agent=scope.agent,
            user=scope.user,
            model=request.model,
            started=time.time(),
            catalog_tokens=catalog.classic_tokens,
        )
        self.tenancy = Tenancy(bridge.store, scope.id, turn_id, conversation.workspace)
        place = Place(bridge.store, scope.id, turn_id, request.own_key)
        self.journal = Journal(place, conversation, self.reply, self.tenancy)
        self.toolbox = Toolbox(bridge, CallContext(scope, turn_id, self.journal), catalog, self.log)
        self.usage = Usage()
        # The engine and the reason for it, unless the choice is free. Only a free choice can heal.
        self.required = required_engine(bridge.config, request, tools, caller, upstream)
        self.abilities = bridge.capabilities.of(upstream, caller.credential_id, request.model)
        # The client's `container` field, as the client would send it in the next round.
        self.given_container = request.body.get("container")
        # Whether the last round is a search that the bridge wrote, and the API has yet to accept.
        self.prefetched = False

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
