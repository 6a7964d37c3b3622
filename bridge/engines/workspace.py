"""A conversation's container, which a fork of the conversation must not share."""

from contextlib import suppress

from ..core.events import Workspace, WorkspaceChanged
from ..core.log import EventLog
from ..errors import StoreError
from ..store.base import Store


class WorkspaceClaim:
    """One turn's use of a workspace. The store holds the last turn that used each."""

    def __init__(self, store: Store, owner: str, turn: str, events: EventLog) -> None:
        self._store, self._owner, self._turn, self._events = store, owner, turn, events
        # The workspace that this turn may use, and how the conversation held it before the claim.
        self.id: str | None = None
        self._before: Workspace | None = None

    async def claim(self) -> None:
        """Take the conversation's workspace, unless another branch of it has run code there since."""
        before = self._events.state.workspace
        if before and await self._swap(before.id, before.last_turn_id, self._turn):
            self.id, self._before = before.id, before

    async def use(self, workspace_id: str) -> None:
        """Record that code ran in this container.

        From now on only conversations that include this turn may use it.
        """
        claimed, self.id = self.id, workspace_id
        if (workspace := Workspace(workspace_id, self._turn)) != self._events.state.workspace:
            self._events.add(WorkspaceChanged(workspace))
        if claimed != workspace_id:
            with suppress(StoreError):
                await self._store.put(self._owner, {f"workspace:{workspace_id}": self._turn.encode()})

    def abandon(self) -> None:
        self.id = None
        self._events.add(WorkspaceChanged(None))

    async def release(self) -> None:
        """Undo the claim if no code ran, so that any branch can still use the container."""
        if self.id and self._before and self._events.state.workspace is self._before:
            await self._swap(self.id, self._turn, self._before.last_turn_id)
            self.id = None

    async def _swap(self, workspace_id: str, old: str, new: str) -> bool:
        with suppress(StoreError):
            return await self._store.swap(
                self._owner, f"workspace:{workspace_id}", old.encode(), new.encode()
            )
        return False
