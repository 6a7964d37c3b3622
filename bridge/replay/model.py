"""A model that does what the recorded one did, and pays for whatever it was not shown."""

from collections.abc import Callable, Iterable, Sequence

from ..catalog.names import Origin, assign
from ..jsonio import Json, canonical, dumps
from ..testing import Call, Say, Script
from ..testing.view import View
from .runs import Run, Step, tokens_in, words_in

LOOK_TOKENS, TOKENS_PER_MISSING_WORD = 650, 10
# The model always looks into a result that was cut to less than this.
SMALLEST_USEFUL_CUT = 500
MAX_SEARCHES_PER_STEP = 2


class RecordedModel:
    def __init__(self, run: Run, origin: Callable[[str], Origin | None] = lambda name: None) -> None:
        """`origin` gives the server and the name of each recorded tool that the bridge now serves."""
        self.run, self._origin = run, origin
        self.done = 0
        self.searches = 0
        # The size of the look that the latest pass needed first, or 0.
        self.look_tokens = 0
        self._searches_for_step = 0
        self._from_results: set[str] = set()
        self._looked_up: set[str] = set()
        self._pieces: list[str] = []
        self._context: set[str] = set()
        # The recorded text of each result that the last pass asked for, by its place among the outcomes.
        self._awaited: dict[int, str] = {}

    @property
    def step(self) -> Step:
        """The recorded pass that was played last."""
        return self.run.steps[self.done - 1]

    def result_for(self, name: str, arguments: Json) -> str:
        """What a call of the last pass returned in the recording. `name` may lack its server."""
        named = [
            pair
            for pair in zip(self.step.calls, self.step.results, strict=True)
            if pair[0]["name"].endswith(name)
        ]
        same = (result for call, result in named if canonical(call["input"]) == canonical(arguments))
        return next(same, named[0][1])

    def __call__(self, view: View) -> Sequence[Say | Call | Script]:
        step = self.run.steps[self.done]
        self.look_tokens = 0
        self._read(view)
        names = [self._shown_name(call["name"], view) for call in step.calls]
        unseen = {call["name"]: None for call, name in zip(step.calls, names, strict=True) if not name}
        if unseen:
            return self._search(unseen)
        self._look(step, view)
        self.done, self._searches_for_step = self.done + 1, 0
        for result in step.results:
            self._from_results |= words_in(result)
        said = [Say(step.text)] if step.text.strip() else []
        return [*said, *self._calls(step, list(filter(None, names)), view)] or [Say("Done.")]

    def _read(self, view: View) -> None:
        known = len(self._pieces)
        if view.pieces[:known] != self._pieces:
            known, self._context = 0, set()
        self._context.update(*map(words_in, view.pieces[known:]))
        self._pieces = view.pieces

    def _exposed_name(self, name: str) -> str:
        origin = self._origin(name)
        return "__".join(origin) if origin else name

    def _shown_name(self, recorded: str, view: View) -> str | None:
        name = self._exposed_name(recorded)
        origin = self._origin(recorded) or (name,)
        identifier = assign({origin: name})[origin]
        if name in view.tools:
            return name
        stub = f"def {identifier}("
        return identifier if identifier in view.tools or any(stub in p for p in view.pieces) else None

    def _search(self, names: Iterable[str]) -> list[Call]:
        self.searches += 1
        self._searches_for_step += 1
        if self._searches_for_step > MAX_SEARCHES_PER_STEP:
            raise LookupError(f"In {self.run.id}, a search by name does not find {', '.join(names)}.")
        return [Call("search_tools", {"query": self._exposed_name(name)}) for name in names]

    def _look(self, step: Step, view: View) -> None:
        used = {word for word in words_in(step.text) if len(word) >= 7 or not word.isalpha()}
        used.update(*(words_in(dumps(call["input"]).decode()) for call in step.calls))
        missing = (used & self._from_results) - self._context - self._looked_up
        outcomes = [*view.earlier, *view.results]
        too_short = any(
            tokens_in(outcomes[place].text) < SMALLEST_USEFUL_CUT
            and not outcomes[place].is_error
            and words_in(whole) - words_in(outcomes[place].text)
            for place, whole in self._awaited.items()
        )
        if missing or too_short:
            self.look_tokens = LOOK_TOKENS + TOKENS_PER_MISSING_WORD * len(missing)
            self._looked_up |= missing

    def _calls(self, step: Step, names: list[str], view: View) -> list[Call | Script]:
        direct: list[tuple[Call | Script, str]] = []
        scripted: list[tuple[Call, str]] = []
        for name, call, result in zip(names, step.calls, step.results, strict=True):
            is_direct = name in view.tools and "direct" in view.tools[name].get("allowed_callers", ["direct"])
            add = direct.append if is_direct else scripted.append
            add((Call(name, call["input"]), result))
        if scripted:
            code = "\n".join(f"print(await {call.name}({call.input!r}))" for call, _ in scripted)
            script = Call("run_python", {"code": code}) if "run_python" in view.tools else Script(code)
            direct.append((script, "\n".join(result for _, result in scripted)))
        first = len(view.earlier) + len(view.results)
        self._awaited = {first + n: result for n, (_, result) in enumerate(direct)}
        return [call for call, _ in direct]
