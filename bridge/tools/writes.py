"""The checks that a write passes on its way through the gate, and its entries in the journal."""

import time
from collections.abc import Callable
from typing import Protocol

from .. import prompts
from ..core.accounts import call_with_error_in, clip
from ..core.events import WriteFinished, WriteSkipped, WriteStarted
from ..core.log import EventLog
from ..errors import BridgeError, StoreError
from ..jsonio import Json
from ..result import Result
from ..results import refusal_to_write


class DurableJournal(Protocol):
    async def claim(self) -> None:
        """Make sure that no other attempt at this turn goes on writing. Raises `BridgeError`."""

    async def doubt_if_unreported(self, name: str, arguments: Json) -> None:
        """Put the call in doubt if a turn whose client got no reply has made it."""

    async def save(self, *, before_write: bool = False) -> None:
        """Store the events so far. Before a write, raises `BridgeError` if a retry has taken over."""


class WriteChecks:
    """The gate's `Journal`. Without a durable one, writes are only noted among the events."""

    def __init__(self, events: EventLog, journal: DurableJournal | None) -> None:
        self._events, self._journal = events, journal
        # Any other message that waits behind a script holds back its writes until the model has read it.
        self.is_reminder: Callable[[Json], bool] = lambda message: False

    def recall(self, name: str, arguments: Json, script: str | None) -> Result | None:
        """A recorded result to give in place of the call. Raises `BridgeError` if it must not be sent."""
        state = self._events.state
        if refusal := refusal_to_write(name, arguments, saw_table=state.has_tables):
            raise BridgeError(refusal)
        # In the container a failure is only a string, which a careless script passes on as data.
        if script in state.transcript.running and (
            failed := call_with_error_in(arguments, state.scripts.get(script or ""))
        ):
            raise BridgeError(prompts.holds_error(name, failed))
        self._withhold_if_in_doubt(name, arguments, script)
        recorded = state.guards.find(name, arguments)[1]
        if recorded is None or recorded.result is None:
            return None
        self._events.add(WriteSkipped(name, arguments, "replayed", script))
        # A script's output names all such calls at its end.
        return recorded.result if script else recorded.result.noting(prompts.not_run_again(recorded.at))

    async def begin(self, id: str, name: str, arguments: Json, script: str | None) -> None:
        if any(each.get("content") and not self.is_reminder(each) for each in self._events.state.queued):
            self.withhold_for_new_message(name, arguments, script)
        try:
            if self._journal:
                await self._journal.claim()
                await self._journal.doubt_if_unreported(name, arguments)
            # Check again: the journal, or a wait for approval, may have revealed an identical earlier write.
            self._withhold_if_in_doubt(name, arguments, script)
            self._events.add(WriteStarted(id, name, arguments, time.time(), script))
            try:
                if self._journal:
                    await self._journal.save(before_write=True)
            except BaseException:
                self._events.add(WriteFinished(id, None, was_sent=False))
                raise
        except StoreError as error:
            raise BridgeError(f"{name} did not run, since it could not be journalled: {error}") from error

    async def finish(self, id: str, result: Result | None, ran: bool) -> None:
        self._events.add(WriteFinished(id, result, ran))
        if self._journal:
            await self._journal.save()

    def withhold_for_new_message(self, name: str, arguments: Json, script: str | None) -> None:
        self._events.add(WriteSkipped(name, arguments, "new_message", script))
        raise BridgeError(prompts.NEW_MESSAGE)

    def _withhold_if_in_doubt(self, name: str, arguments: Json, script: str | None) -> None:
        if earlier := self._events.state.guards.find(name, arguments)[0]:
            self._events.add(WriteSkipped(name, arguments, "in_doubt", script))
            raise BridgeError(
                prompts.not_sent(name, earlier.at, clip(earlier.result.text) if earlier.result else None)
            )
