"""Who may call what, with which arguments. Plain functions of the config, without I/O."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from ..catalog.names import identifier, suffixed
from ..config.checks import check_config
from ..config.globs import matches
from ..config.models import Config, RateLimit, Rule
from ..errors import ConfigError
from ..jsonio import Json, dumps
from ..scope import Scope
from .constraints import DOUBT, YES, Check, any_accepts, check_fields, compile_check, text_limits, unambiguous
from .globs import Globs, LooseGlobs

Effect = Literal["allow", "ask", "deny"]

_CHECKED = ("agents", "operator_token", "operators", "oidc", "rules", "rate_limits", "budgets", "approvals")
_LIMITS_TOLD = 5
_BATCH = 32
_SUBJECTS_KEPT = 65536


class Principal(NamedTuple):
    """What policy knows of a caller. The user's name is passed separately, with each call."""

    agent: str | None = None
    # Those of the user's groups that a rule names. None if they are not known.
    groups: frozenset[str] | None = None


class Subject(NamedTuple):
    """All that policy knows of a tool."""

    name: str
    full_name: str
    read_only: bool = False
    adopted: bool = False
    # What its server calls it.
    own_name: str = ""
    server: str = ""
    always_asks: bool = False
    is_script: bool = False

    def spellings(self) -> set[str]:
        names = {self.name, self.full_name}
        return names | {name.removeprefix("mcp__") for name in names} if self.adopted else names

    def possible_names(self) -> set[str]:
        """Every name that a rule might use for the tool, including the suffixed one from a name clash."""
        server = self.full_name.removesuffix(f"__{self.own_name}")
        origin = (self.own_name,) if self.adopted else (server, self.own_name)
        return {*self.spellings(), identifier(self.full_name), suffixed(origin, self.full_name)}


class Decision(NamedTuple):
    effect: Effect
    # "rule 3", counted from 1 in the config's order, or "default".
    rule: str
    reason: str


class _Matches(NamedTuple):
    """The positions of the rules and the rate limits whose globs match one tool."""

    exact: frozenset[int]
    # Rules that match when case and punctuation are ignored.
    near: tuple[int, ...]
    rated: tuple[int, ...]


class CompiledRule:
    def __init__(self, number: int, rule: Rule) -> None:
        self.label = f"rule {number}"
        self.source = rule
        self.checks: dict[str, Check] = {}
        terms = []
        for name, schema in rule.args.items():
            try:
                self.checks[name] = compile_check(schema)
            except ValueError as error:
                raise ConfigError(f"{self.label}, argument {name!r}: {error}") from error
            terms.append(f"`{name}` fits {dumps(schema).decode()}")
        self.condition = " and ".join(terms)
        verb = {"allow": "allows it", "ask": "asks a person", "deny": "denies it"}[rule.effect]
        reason = f"{self.label} {verb}"
        if rule.groups:
            reason += f" for the groups {', '.join(rule.groups)}"
            reason += "" if rule.effect == "allow" else " and for users whose groups are not known"
        if terms:
            reason += f" when {self.condition}"
            reason += "" if rule.effect == "allow" else " (or is missing, or of another type)"
        self.decision = Decision(rule.effect, self.label, reason)
        # An allow applies only if the arguments surely match. A deny or an ask applies if they might.
        self.threshold = YES if rule.effect == "allow" else DOUBT


class _RuleBatches:
    """Finds the rules that a call could match, where many rules test the same string argument.

    With a rule for each repository, say, one check of the argument rules out a whole batch. Among
    1,000 such rules that saves about a fifth of a call's time.
    """

    def __init__(self, rules: Sequence[CompiledRule]) -> None:
        self._rules = rules
        limits = [{name: text_limits(schema) for name, schema in rule.source.args.items()} for rule in rules]
        counts = Counter(name for each in limits for name, limit in each.items() if limit)
        self._argument = max(counts, key=counts.__getitem__, default="")
        self._batches: list[tuple[Callable[[str], bool], Sequence[CompiledRule]]] = []
        for start in range(0, len(rules), _BATCH):
            wanted = [each.get(self._argument, {}) for each in limits[start : start + _BATCH]]
            self._batches.append((any_accepts(wanted), rules[start : start + _BATCH]))

    def candidates(self, fields: Json) -> Iterable[CompiledRule]:
        value = fields.get(self._argument)
        if type(value) is not str:
            return self._rules
        try:
            return [rule for accepts, batch in self._batches if accepts(value) for rule in batch]
        except ValueError:
            return self._rules  # Try each rule: the first that cannot be checked denies the call.


# Tools with the same rules share their batches.
_shared_batches = lru_cache(maxsize=256)(_RuleBatches)


@dataclass(frozen=True)
class Plan:
    """The rules that apply to one caller and one tool, ready to decide on a call's arguments."""

    # Rules with `args`, in the order in which they are tried.
    conditions: tuple[CompiledRule, ...]
    otherwise: Decision
    rate_limits: tuple[RateLimit, ...] = ()
    always_asks: bool = False
    # The tool is refused only by the read-only default. The model may be told that it exists.
    is_held_back: bool = False

    @property
    def visible(self) -> bool:
        return self.otherwise.effect != "deny" or any(r.source.effect != "deny" for r in self.conditions)

    @property
    def may_ask(self) -> bool:
        effects = (self.otherwise.effect, *(rule.source.effect for rule in self.conditions))
        return self.always_asks or "ask" in effects

    @cached_property
    def _batches(self) -> _RuleBatches:
        return _shared_batches(self.conditions)

    def decide(self, arguments: Json, user: str | None, doubtful: Collection[str] = ()) -> Decision:
        """The `doubtful` arguments break the tool's schema, so a deny or an ask counts them as missing."""
        if self.conditions:
            fields = unambiguous(arguments)
            sure = (
                {key: value for key, value in fields.items() if key not in doubtful} if doubtful else fields
            )
            for rule in self._batches.candidates(sure):
                try:
                    known = fields if rule.source.effect == "allow" else sure
                    if check_fields(rule.checks, known, user) >= rule.threshold:
                        return _asking(rule.decision) if self.always_asks else rule.decision
                except Exception:
                    return Decision("deny", rule.label, f"{rule.label} cannot be checked on these arguments")
        return self.otherwise


class Policy:
    """Raises `ConfigError` for rules that cannot mean what they say."""

    def __init__(self, config: Config) -> None:
        # A config that was built in code has not been through the loader's checks.
        for keys, cause in check_config(config):
            if keys[0] in _CHECKED:
                place = ".".join(str(key + 1) if isinstance(key, int) else key for key in keys)
                raise ConfigError(f"{place}: {cause}")
        self._config = config
        self.rules = [CompiledRule(number, rule) for number, rule in enumerate(config.rules, 1)]
        self._exact = Globs(rule.tools for rule in config.rules)
        self._loose = LooseGlobs(rule.tools for rule in config.rules)
        self._rated = LooseGlobs(limit.tools if limit.calls else [] for limit in config.rate_limits)
        self._groups = frozenset(group for rule in config.rules for group in rule.groups or ())
        self.plan = lru_cache(maxsize=_SUBJECTS_KEPT)(self._plan)
        self._matching = lru_cache(maxsize=_SUBJECTS_KEPT)(self._match)

    def principal(self, scope: Scope) -> Principal:
        """Users whose groups differ only in ways that no rule names share their plans and catalogs."""
        is_known = self._groups and scope.groups is not None
        return Principal(scope.agent, self._groups.intersection(scope.groups or ()) if is_known else None)

    def covering(self, subject: Subject) -> list[CompiledRule]:
        """The rules that match a tool, for any agent. An allow rule must match its name exactly."""
        exact, near, _ = self._matching(subject)
        return [self.rules[i] for i in near if i in exact or self.rules[i].source.effect != "allow"]

    def rating(self, subject: Subject) -> list[RateLimit]:
        return [self._config.rate_limits[i] for i in self._matching(subject).rated]

    def _match(self, subject: Subject) -> _Matches:
        names = subject.possible_names() if self._loose or self._rated else ()
        return _Matches(
            frozenset(self._exact.matching(subject.spellings())),
            tuple(sorted(self._loose.matching(names))) if self._loose else (),
            tuple(sorted(self._rated.matching(names))) if self._rated else (),
        )

    def _plan(self, agent: str | None, subject: Subject, groups: frozenset[str] | None = None) -> Plan:
        if agent is not None and self._config.agents and agent not in self._config.agents:
            return Plan((), Decision("deny", "agents", f"there is no agent {agent!r}"))
        if not subject.adopted and (refusal := self._outside_servers(agent, subject.server)):
            return Plan((), refusal)
        names = subject.spellings()
        exact, loose, _ = self._matching(subject)
        near = {index: self.rules[index] for index in loose}
        limit = next((r for r in near.values() if r.source.effect == "allow" and r.checks), None)
        default = self._default(subject, limit)

        def applies(index: int, rule: Rule) -> bool:
            if not _is_for(rule, Principal(agent, groups)):
                return False
            if rule.effect == "deny":
                return True
            if subject.adopted:
                return False
            if rule.effect == "ask":
                return True
            return index in exact and (limit is None or bool(rule.args) or not names.isdisjoint(rule.tools))

        mine = [rule for index, rule in near.items() if applies(index, rule.source)]
        mine.sort(key=lambda rule: ("deny", "ask", "allow").index(rule.source.effect))
        rate_limits = tuple(each for each in self.rating(subject) if _names(each.agents, agent))
        # If a rule allows the tool to other callers, it is hidden from this one on purpose, and not held
        # back.
        is_undecided = all(rule.source.effect == "deny" for rule in near.values())

        def plan(conditions: list[CompiledRule], otherwise: Decision) -> Plan:
            is_held_back = otherwise is NOT_READ_ONLY and is_undecided
            otherwise = _asking(otherwise) if subject.always_asks else otherwise
            return Plan(tuple(conditions), otherwise, rate_limits, subject.always_asks, is_held_back)

        for position, rule in enumerate(mine):
            if not rule.checks:
                return plan(mine[:position], rule.decision)
        if allows := [rule for rule in mine if rule.source.effect == "allow"]:
            told = "; or when ".join(f"{rule.condition} ({rule.label})" for rule in allows[:_LIMITS_TOLD])
            more = f"; or under {len(allows) - _LIMITS_TOLD} more rules" if allows[_LIMITS_TOLD:] else ""
            default = Decision("deny", allows[0].label, f"it is allowed only when {told}{more}")
        return plan(mine, default)

    def _outside_servers(self, agent: str | None, server: str) -> Decision | None:
        """A signed user without an agent sees only the servers that every agent sees."""
        for name in self._config.agents.keys() & {agent} or self._config.agents:
            globs = self._config.agents[name].servers
            if globs is not None and not any(matches(server, glob) for glob in globs):
                return Decision("deny", "servers", f"its server is not among those of agent {name!r}")
        return None

    def _default(self, subject: Subject, limit: CompiledRule | None) -> Decision:
        if subject.adopted:
            return Decision("allow", "default", "the client runs it, and no rule denies it")
        if limit:
            reason = f"{limit.label} limits its arguments, so neither the default nor a wildcard grants it"
            return Decision("deny", limit.label, reason)
        if subject.is_script:
            return Decision("allow", "default", "it is a saved script, and each of its calls is checked")
        if self._config.default != "read-only":
            default = self._config.default
            return Decision(default, "default", f"no rule allows it, and the default is {default}")
        if subject.read_only:
            return Decision("allow", "default", "the default allows tools that are marked read-only")
        return NOT_READ_ONLY


NOT_READ_ONLY = Decision("deny", "default", "no rule allows it, and by default only read-only tools run")


def _names(agents: list[str] | None, agent: str | None) -> bool:
    """Whether a rule or limit for these agents applies. A caller with no agent could be any of them."""
    return agents is None or agent is None or agent in agents


def _asking(decision: Decision) -> Decision:
    reason = "its server, or `ask_tools`, wants a person to confirm each call"
    return Decision("ask", "ask_tools", reason) if decision.effect == "allow" else decision


def _is_for(rule: Rule, who: Principal) -> bool:
    """Whether a rule applies to this caller.

    If the caller's agent or groups are unknown, `deny` and `ask` rules apply and `allow` rules do not, so
    that leaving out a token gains nothing.
    """
    is_in_doubt = (rule.agents and who.agent is None) or (rule.groups and who.groups is None)
    if is_in_doubt and rule.effect == "allow":
        return False
    is_in_groups = not rule.groups or who.groups is None or not who.groups.isdisjoint(rule.groups)
    return is_in_groups and _names(rule.agents, who.agent)
