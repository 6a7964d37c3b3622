"""Runs the probes against an API, and reports what it does beside what the bridge assumes."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import TypeVar

import anthropic
from pydantic import SecretStr

from ..config import Config, Upstream
from ..errors import BridgeError
from ..gate import Scrubber
from ..report.prices import Rates, rates_for
from ..report.turn_log import Pass
from .api_client import Api, Unclear
from .assumptions import NOT_CHECKED, QUESTIONS
from .probes import PROBES, Answers, long_wait

T = TypeVar("T")
# Is told how many probes are done, and of how many.
Progress = Callable[[int, int], None]

REQUEST_SECONDS = 120
_EVIDENCE_CHARS = 300
# For a model without a price, so that the budget still holds.
_DEAR = Rates(15, 75, 1.5)
# Errors can name the organization, the workspace or a container.
_IDENTIFIER = re.compile(
    r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(wrkspc|org|container|proj|conv)[_-]\w{16,}"
)


@dataclass(frozen=True)
class Finding:
    name: str
    question: str
    # Also "unclear" and "not checked".
    answer: str
    assumed: str | None
    differs: bool
    evidence: str


@dataclass(frozen=True)
class LiveReport:
    """It holds no secret, and no address but the provider's."""

    version: str
    upstream: str
    model: str
    # For tokens, at list prices.
    dollars: float
    findings: list[Finding]


class Survey:
    """The answers of one run of probes, and what they cost."""

    def __init__(self, config: Config, key: str, model: str, budget: float) -> None:
        self.model, self._budget, self._prices = model, budget, config.prices
        self._scrub_key = Scrubber(Config(upstream=Upstream(api_key=SecretStr(key))))
        self._scrub = Scrubber(config)
        self._spent = 0.0
        self._answers: dict[str, tuple[str, str]] = {}

    def check_budget(self) -> None:
        if self._spent >= self._budget:
            raise Unclear("the budget is spent; raise --budget")

    def pay(self, passes: list[Pass]) -> None:
        self._spent += sum((rates_for(one.model, self._prices) or _DEAR).dollars(one) for one in passes)

    async def run(
        self,
        api: T,
        probes: Mapping[tuple[str, ...], Callable[[T], Answers]],
        api_error: type[Exception],
        progress: Progress,
    ) -> None:
        for done, (names, probe) in enumerate(probes.items()):
            progress(done, len(probes))
            found, why = {}, "it depends on an answer above"
            try:
                async for name, answer, evidence in probe(api):
                    found[name] = (answer, evidence)
            except BridgeError as error:
                raise BridgeError(self._clean(str(error))) from None
            except Unclear as error:
                why = str(error)
            except (api_error, AttributeError, LookupError, TypeError, ValueError) as error:
                why = f"{type(error).__name__}: {error}"
            if not (done or found):
                raise BridgeError(f"The first request to the API failed: {self._clean(why)}")
            self._answers |= dict.fromkeys(names, ("unclear", why)) | found

    def report(
        self, questions: Mapping[str, tuple[str, str | None]], not_checked: Mapping[str, str], url: str | None
    ) -> LiveReport:
        """`url` is None for an upstream that is not the provider's own."""
        findings = []
        for name, (question, assumed) in questions.items():
            answer, evidence = map(self._clean, self._answers.get(name) or ("not checked", not_checked[name]))
            differs = assumed is not None and answer not in (assumed, "unclear", "not checked")
            findings.append(Finding(name, question, answer, assumed, differs, evidence.strip()))
        place = url or "a custom upstream"
        return LiveReport(version("ptc-bridge"), place, self.model, round(self._spent, 4), findings)

    def _clean(self, text: str) -> str:
        return _IDENTIFIER.sub("[id]", self._scrub(self._scrub_key(text)))[:_EVIDENCE_CHARS]


def checked_key(key: str) -> str:
    if not re.fullmatch("[!-~]+", key.strip()):
        raise BridgeError("The API key has characters that no key has.")
    return key.strip()


def live_key(config: Config) -> str:
    configured = config.upstream.api_key and config.upstream.api_key.get_secret_value()
    if key := os.environ.get("BRIDGE_LIVE_API_KEY") or configured or os.environ.get("ANTHROPIC_API_KEY"):
        return checked_key(key)
    raise BridgeError("--live needs an API key: BRIDGE_LIVE_API_KEY, upstream.api_key or ANTHROPIC_API_KEY.")


async def check_live(
    config: Config,
    key: str,
    model: str,
    *,
    budget: float,
    slow: bool = False,
    progress: Progress = lambda done, total: None,
) -> LiveReport:
    """No request is begun once `budget` dollars are spent. Raises if the API cannot be used at all."""
    url, survey = config.upstream.url, Survey(config, key, model, budget)
    probes = PROBES | ({("long_wait",): long_wait} if slow else {})
    async with anthropic.AsyncAnthropic(base_url=url, api_key=key, timeout=REQUEST_SECONDS) as client:
        api = Api(client, model, survey.check_budget, survey.pay)
        await survey.run(api, probes, anthropic.APIError, progress)
    return survey.report(QUESTIONS, NOT_CHECKED, url if url == Upstream().url else None)
