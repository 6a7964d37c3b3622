"""Runs the probes against an API, and reports what it does beside what the bridge assumes."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import anthropic
from pydantic import SecretStr

from ..config import Config, Upstream
from ..errors import BridgeError
from ..gate import Scrubber
from ..jsonio import Json
from ..report.prices import Rates, rates_for
from ..report.usage import passes_of
from .probes import PROBES, long_wait
from .questions import NOT_CHECKED, QUESTIONS
from .talk import Api, Unclear

_REQUEST_SECONDS = 120
_EVIDENCE_CHARS = 300
# For a model without a price, so that the budget still holds.
_DEAR = Rates(15, 75, 1.5)
# Errors can name the organization, the workspace or a container.
_IDENTIFIER = re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(wrkspc|org|container)_\w{16,}")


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
    """It holds no secret, and no address but Anthropic's."""

    version: str
    upstream: str
    model: str
    # For tokens, at list prices.
    dollars: float
    findings: list[Finding]


def live_key(config: Config) -> str:
    configured = config.upstream.api_key and config.upstream.api_key.get_secret_value()
    if key := os.environ.get("BRIDGE_LIVE_API_KEY") or configured or os.environ.get("ANTHROPIC_API_KEY"):
        if not re.fullmatch("[!-~]+", key.strip()):
            raise BridgeError("The API key has characters that no key has.")
        return key.strip()
    raise BridgeError("--live needs an API key: BRIDGE_LIVE_API_KEY, upstream.api_key or ANTHROPIC_API_KEY.")


async def check_live(
    config: Config,
    key: str,
    model: str,
    *,
    budget: float,
    slow: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> LiveReport:
    """No request is begun once `budget` dollars are spent. Raises if the API cannot be used at all."""
    upstream = config.upstream.model_copy(update={"api_key": SecretStr(key)})
    scrub_key, scrub = Scrubber(Config(upstream=upstream)), Scrubber(config)

    def clean(text: str) -> str:
        return _IDENTIFIER.sub("[id]", scrub(scrub_key(text)))[:_EVIDENCE_CHARS]

    def cost(name: str, usage: Json) -> float:
        passes = passes_of(usage, name)
        return sum((rates_for(one.model, config.prices) or _DEAR).dollars(one) for one in passes)

    probes = PROBES | ({("long_wait",): long_wait} if slow else {})
    answers = {name: ("not checked", why) for name, why in NOT_CHECKED.items()}
    async with anthropic.AsyncAnthropic(
        base_url=upstream.url, api_key=key, timeout=_REQUEST_SECONDS
    ) as client:
        api = Api(client, model, budget, cost)
        for done, (names, probe) in enumerate(probes.items()):
            progress(done, len(probes))
            found, why = {}, "it depends on an answer above"
            try:
                async for name, answer, evidence in probe(api):
                    found[name] = (answer, evidence)
            except BridgeError as error:
                raise BridgeError(clean(str(error))) from None
            except Unclear as error:
                why = str(error)
            except (anthropic.APIError, AttributeError, LookupError, TypeError, ValueError) as error:
                why = f"{type(error).__name__}: {error}"
            if not (done or found):
                raise BridgeError(f"The first request to the API failed: {clean(why)}")
            answers |= dict.fromkeys(names, ("unclear", why)) | found

    findings = []
    for name, (question, assumed) in QUESTIONS.items():
        answer, evidence = answers[name]
        differs = assumed is not None and answer not in (assumed, "unclear", "not checked")
        findings.append(Finding(name, question, clean(answer), assumed, differs, clean(evidence).strip()))
    place = upstream.url if upstream.url == Upstream().url else "a custom upstream"
    return LiveReport(version("ptc-bridge"), place, model, round(api.spent, 4), findings)
