"""Results on their way into the context: each as a table, a preview or a cut where that is shorter."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import anyio
import msgspec

from .. import prompts
from ..core.blocks import blocks_of, is_note
from ..core.state import TurnState
from ..jsonio import Json, estimate_tokens
from ..planning.costs import Costs
from ..planning.cutting import ResultHabits
from ..planning.habits import USUAL_PASSES
from ..planning.store import HabitStore
from ..result import Result
from ..results import MIN_CHARS, Shortened, cut_output, may_be_file_text, shorten, words_in
from .results import Results

# Above this size the work is done in a thread, so that other streams do not wait for it.
_THREAD_CHARS = 100_000
# At most this many of a script's results, and of their characters, are looked for in its output.
_MAX_WATCHED, _MAX_WATCHED_CHARS = 200, 4_000_000
# All the results that one script prints may be this many times `context_chars` long.
_PRINTED_ROOMS = 5


class Given(NamedTuple):
    """A result that a script was given."""

    tool: str
    arguments: Json
    text: str


class Shortener(msgspec.Struct):
    results: Results
    state: TurnState
    habits: HabitStore[ResultHabits]
    # The tool that runs code, if the model has one.
    runner: str | None = None
    learns: bool = True
    # The prompt is too long, so a result is cut even if it will likely be read whole.
    must_cut: bool = False
    # For an old result: how many messages there were when it came.
    asked_until: int | None = None
    # For each tool, how many of its results the model has read: called directly, or printed whole.
    read: Counter[str] = msgspec.field(default_factory=Counter)
    _given: dict[str, list[Given]] = {}
    _given_chars: dict[str, int] = {}

    async def for_model(self, tool: str, arguments: Json, result: Result, *, may_cut: bool = True) -> str:
        """The text to show. The original of whatever is cut is kept, for `read_result`."""
        self.read[tool] += 1
        if len(result.text) < MIN_CHARS:
            return result.text
        results = self.results
        habits = await self.habits.get(results.owner)
        # Do not cut the results of a tool whose cuts the model usually reads whole: that only costs a pass.
        fits_whole = len(result.text) <= results.whole_chars and not self.must_cut
        may_cut &= not (fits_whole and habits.is_read_whole(tool))
        shown = await self._shorten(result, tool, arguments, self.advice(result) if may_cut else None)
        if shown.is_cut and fits_whole and (chance := habits.whole_read_chance(tool)):
            # In a long context, even a rare pass to read a result whole costs more than a small cut saves.
            whole = await self._shorten(result, tool, arguments, None)
            saved = estimate_tokens(whole.text) - estimate_tokens(shown.text)
            if Costs(USUAL_PASSES, self.state.context_tokens, warmth=1).saving_of_cut(saved, chance) < 0:
                return whole.text
        if shown.is_cut and not await results.keep([result], tool, is_file=may_be_file_text(tool, arguments)):
            shown = await self._shorten(result, tool, arguments, None if fits_whole else prompts.NOT_KEPT)
        elif shown.is_cut and self.learns:
            await self.habits.update(results.owner, lambda known: known.with_cut(tool))
        return shown.text

    async def _shorten(self, result: Result, tool: str, arguments: Json, advice: str | None) -> Shortened:
        limit = self.results.context_chars
        work = partial(
            shorten,
            result.text,
            tool,
            arguments,
            limit=limit,
            advice=advice,
            has_code=bool(self.runner),
            asked=self._asked,
        )
        return await anyio.to_thread.run_sync(work) if len(result.text) > _THREAD_CHARS else work()

    def advice(self, result: Result) -> str:
        return prompts.read_whole(result.id, self.results.read_name, self.runner)

    async def read_back(self, arguments: Json, result: Result) -> str:
        """The text to show of what `read_result` gave: for a whole result, what it would have been uncut.

        Each cut result counts once as read whole, and a page not at all.
        """
        results = self.results
        if result.is_error or arguments.get("offset") is not None:
            return result.text
        if tool := await results.take_source(arguments["id"]):
            await self.habits.update(results.owner, lambda known: known.with_whole_read(tool))
        if len(result.text) > results.whole_chars or not await results.is_data(arguments["id"]):
            return result.text
        return (await self._shorten(result, results.read_name, {}, None)).text

    def watch(self, script: str, given: Given) -> None:
        watched = self._given.setdefault(script, [])
        if len(watched) < _MAX_WATCHED and (chars := self._given_chars.get(script, 0)) < _MAX_WATCHED_CHARS:
            watched.append(given)
            self._given_chars[script] = chars + len(given.text)

    def note_output(self, script: str, output: str) -> None:
        """For a script in the container, whose output the model has read as it is."""
        self.read.update(part.tool for part in self._parts(script, output) if isinstance(part, Given))

    async def script_output(self, script: str, output: str) -> str:
        """A result that is printed whole is shown as a direct call's would be.

        The rest is what the model chose to print, so it is cut only past the limit.
        """
        results, limit = self.results, self.results.context_chars
        shown, own, printed = [], 0, 0
        for part in self._parts(script, output):
            if isinstance(part, str):
                shown.append(part)
                own += len(part)
            elif part.tool == results.read_name and len(part.text) <= results.whole_chars:
                shown.append(await self.read_back(part.arguments, Result(part.text)))
            else:
                shown.append(await self.for_model(part.tool, part.arguments, Result(part.text)))
                printed += len(shown[-1])
        if own <= limit and printed <= limit * _PRINTED_ROOMS:
            return "".join(shown)
        whole = Result(output)
        advice = self.advice(whole) if await results.keep([whole]) else prompts.NOT_KEPT
        return await anyio.to_thread.run_sync(cut_output, output, limit, advice)

    def _parts(self, script: str, output: str) -> list[str | Given]:
        """The output, split around the results that it holds whole."""
        given = self._given.pop(script, [])
        self._given_chars.pop(script, None)
        # The results of a client's tools may have come in earlier turns.
        if account := self.state.scripts.get(script):
            writes = account.writes[:_MAX_WATCHED]
            given += [
                Given(write.name, write.arguments, write.result.text) for write in writes if write.result
            ]
        return _split(output, given)

    def _asked(self) -> set[str]:
        """The words of the user's latest message."""
        for message in reversed(self.state.transcript.messages[: self.asked_until]):
            blocks = blocks_of(message) if message["role"] == "user" else []
            if texts := [b.get("text") or "" for b in blocks if b["type"] == "text" and not is_note(b)]:
                return words_in(" ".join(texts))
        return set()


def _split(output: str, given: Sequence[Given]) -> list[str | Given]:
    places = []
    for each in {each.text: each for each in given if each.text}.values():
        at = output.find(each.text)
        # A short text may be there by chance, unless it has a line to itself.
        is_long = len(each.text) >= MIN_CHARS
        if at >= 0 and (is_long or f"\n{each.text}\n" in f"\n{output}\n"):
            places.append((at, each))
    parts: list[str | Given] = []
    done = 0
    for at, each in sorted(places, key=lambda place: (place[0], -len(place[1].text))):
        if at >= done:
            parts += [output[done:at], each]
            done = at + len(each.text)
    return [*parts, output[done:]]
