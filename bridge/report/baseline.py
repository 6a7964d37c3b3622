"""Estimates the baseline: what the same work would have cost a classic tool loop.

Such a loop reads every result, and sends every definition unless its client defers them. The estimate starts
from the prompt that was really billed, takes out what the bridge added, and puts back what it kept out. So an
error in estimating tokens affects only the difference between the two.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..jsonio import digest, estimate_tokens
from .prices import LARGE_WINDOW, context_window, prompt_tokens
from .turn_log import UNTOUCHED, CallLog, Pass, TurnLog

# What the API adds to a prompt for any tool at all, and on top of that for code execution.
TOOL_USE_TOKENS = 500
CODE_EXECUTION_TOKENS = 2400
CACHE_SECONDS = 300
MIN_CACHED_TOKENS = 1024
# A client's notice that it has saved a result to a file, with the result's start.
_NOTICE_TOKENS = 560


@dataclass
class UserRequest:
    """One request of the client's, together with the later ones that only returned results to a script."""

    turns: list[TurnLog]
    # The classic way's passes. None where they are unknown or the same, so that nothing is saved or lost.
    classic: list[Pass] | None = None
    # The classic way would not have fitted the model's context window.
    overflows: bool = False
    # The conversation's next request came while the cache lasted.
    is_followed: bool = False

    @property
    def passes(self) -> list[Pass]:
        return [one for turn in self.turns for one in turn.passes]

    @property
    def answering_passes(self) -> list[Pass]:
        """Without advisors, compaction and declined attempts, whose prompts are not the conversation's."""
        return [one for one in self.passes if one.kind == "message"]

    @property
    def calls(self) -> list[CallLog]:
        return [call for turn in self.turns for call in turn.calls]


@dataclass
class _Thread:
    """The tokens that one conversation has accumulated, with the bridge and in the classic loop."""

    hidden_tokens: int = 0
    classic_tokens: int = 0
    last_prompt: int = 0
    ended: float = 0
    # The tools that a client which defers them would have loaded.
    loaded: set[str] = field(default_factory=set)

    def load(self, calls: Iterable[CallLog]) -> int:
        """The tokens of the definitions that these calls need first."""
        new = {call.tool: call.definition_tokens for call in calls if call.tool not in self.loaded}
        self.loaded.update(new)
        return sum(new.values())


def cached_passes(prompts: Iterable[int], cached: int = 0) -> list[Pass]:
    """Passes over a growing prompt, of which `cached` tokens are in the cache to begin with."""
    passes = []
    for prompt in prompts:
        if prompt < MIN_CACHED_TOKENS:
            passes.append(Pass(input_tokens=prompt))
        else:
            read = min(cached, prompt) if cached >= MIN_CACHED_TOKENS else 0
            passes.append(Pass(cache_creation_input_tokens=prompt - read, cache_read_input_tokens=read))
        cached = prompt
    return passes


def compare(turns: Iterable[TurnLog]) -> Iterator[UserRequest]:
    """Oldest first, each with the passes of the classic way."""
    threads: dict[str, _Thread] = {}
    catalog_used: dict[tuple[str, int], float] = {}
    for request in _user_requests(turns):
        first, last = request.turns[0], request.turns[-1]
        if request.answering_passes and first.engine != UNTOUCHED:
            if first.history in ("new", "rebuilt") or first.conversation not in threads:
                threads[first.conversation] = _Thread()
            catalog = (first.model, _catalog_tokens(first))
            is_warm = catalog in catalog_used and first.started - catalog_used[catalog] < CACHE_SECONDS
            passes = _replay(request, threads[first.conversation], warm_catalog=is_warm)
            request.overflows = prompt_tokens(passes[-1]) > _window(request)
            if not request.overflows:
                request.classic = passes + [one for one in request.passes if one.kind != "message"]
            catalog_used[catalog] = threads[first.conversation].ended = last.started + last.seconds
        yield request


def _user_requests(turns: Iterable[TurnLog]) -> list[UserRequest]:
    requests: list[UserRequest] = []
    latest: dict[str, UserRequest] = {}
    for turn in sorted(turns, key=lambda turn: turn.started):
        if turn.conversation in latest and any(c.server == "client" and c.script for c in turn.calls):
            latest[turn.conversation].turns.append(turn)
        else:
            if earlier := latest.get(turn.conversation):
                last = earlier.turns[-1]
                earlier.is_followed = turn.started - last.started - last.seconds < CACHE_SECONDS
            requests.append(UserRequest([turn]))
            latest[turn.conversation] = requests[-1]
    return requests


def _window(request: UserRequest) -> int:
    """The model's context window. A larger prompt that the API took shows that it has the large one."""
    passes = request.answering_passes
    listed = context_window(passes[-1].model or request.turns[0].model)
    return LARGE_WINDOW if prompt_tokens(passes[0]) > listed else listed


def _catalog_tokens(turn: TurnLog) -> int:
    """What the classic loop's first prompt has of the bridge's catalog."""
    return turn.listed_tokens or sum(turn.catalog_tokens.values())


def _replay(request: UserRequest, thread: _Thread, *, warm_catalog: bool) -> list[Pass]:
    first, billed = request.turns[0], request.answering_passes
    catalog = _catalog_tokens(first)
    added = first.offered_tokens + thread.hidden_tokens + first.original_tokens
    shared = max(prompt_tokens(billed[0]) - added, TOOL_USE_TOKENS)
    # A direct call to the client's tool is made on both sides. Its result is in the prompt, unless cut.
    answered = [call for call in request.calls if call.server == "client" and not call.script]
    thread.classic_tokens += sum(call.result_tokens - call.context_tokens for call in answered)
    prompts = [shared + catalog + thread.classic_tokens]
    calls = [call for call in request.calls if call.script or call.server != "client"]
    written = 0
    sampled = [each.started for turn in request.turns for each in turn.rounds if each.passes]
    size = before = prompts[0]
    # A client that defers its tools takes one pass to load those that are new.
    if first.listed_tokens and (definitions := thread.load(request.calls)):
        size += definitions
        prompts.append(size)
    is_last_unread = False
    for number, wave in enumerate(_waves([call for call in calls if call.server != "bridge"])):
        asked = sum(map(_call_tokens, wave))
        written += asked
        size += asked + sum(_read_tokens(call, first.max_result_tokens) for call in wave)
        # Calls that came in one response with a client's are read in the same pass as the client's result.
        if sampled and not number and wave[0].started < sampled[0]:
            prompts[-1] = size
        else:
            prompts.append(size)
        is_last_unread = bool(sampled) and wave[0].started > sampled[-1]
    if is_last_unread:
        prompts.pop()

    # Where the bridge's prompt came from the cache, so would the classic one have.
    read = billed[0].cache_read_input_tokens
    if thread.last_prompt and (first.started - thread.ended < CACHE_SECONDS or read > added + shared / 2):
        cached = thread.last_prompt
    else:
        cached = catalog + max(read - added, TOOL_USE_TOKENS) if warm_catalog or read else 0
    passes = [Pass(each) for each in prompts] if first.is_uncached_alone else cached_passes(prompts, cached)
    # A client that does not cache its messages would not have paid for a write that nothing reads.
    if first.messages_cached_by == "nobody" or (
        first.messages_cached_by == "bridge" and not request.is_followed
    ):
        passes[-1].input_tokens += passes[-1].cache_creation_input_tokens
        passes[-1].cache_creation_input_tokens = 0
    for one in passes:
        one.model, one.speed, one.region = billed[-1].model, billed[-1].speed, billed[-1].region

    scripts = [script for turn in request.turns for script in turn.scripts]
    direct = [call for call in calls if not call.script]
    ours = sum(estimate_tokens({"code": s.code}) for s in scripts if s.code) + sum(map(_call_tokens, direct))
    passes[0].output_tokens = written
    passes[-1].output_tokens += max(sum(one.output_tokens for one in billed) - ours, 1)
    thread.hidden_tokens += ours + sum(each.context_tokens for each in scripts)
    thread.hidden_tokens += sum(call.context_tokens for call in direct)
    thread.hidden_tokens += sum(turn.original_tokens for turn in request.turns if turn.originals_stay)
    thread.classic_tokens += size - before
    thread.last_prompt = 0 if first.messages_cached_by == "nobody" else prompts[-1]
    return passes


def _call_tokens(call: CallLog) -> int:
    return estimate_tokens(call.tool) + estimate_tokens(call.arguments)


def _read_tokens(call: CallLog, limit: int) -> int:
    """What a classic loop's model reads of a result. Its later looks into a saved file are not counted."""
    return _NOTICE_TOKENS if 0 < limit < call.result_tokens else call.result_tokens


def _waves(calls: Sequence[CallLog]) -> list[list[CallLog]]:
    """Group the calls by the pass in which a classic loop's model could have made them.

    A call goes in the next pass only if it has arguments, is to another tool, and began after the others
    ended. Doubtful cases share a pass, which favours the classic loop. A call that a second script repeats
    counts once.
    """
    waves: list[list[CallLog]] = []
    made_by: dict[str, str | None] = {}
    tools: set[str] = set()
    ended = 0.0
    for call in sorted(calls, key=lambda call: call.started):
        if made_by.setdefault(digest(call.tool, call.arguments), call.script) != call.script:
            continue
        if not waves or (call.arguments and call.tool not in tools and call.started >= ended):
            waves.append([])
            tools.clear()
        waves[-1].append(call)
        tools.add(call.tool)
        ended = max(ended, call.started + call.seconds)
    return waves
