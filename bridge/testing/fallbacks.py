"""Refusals, the models that take over after one, and the credit for a client's own retry."""

from ..jsonio import Json, digest
from .blocks import THINKING, invalid, output_schema

DEFAULT_FALLBACK = "claude-opus-4-8"
# A credit token is bound to these fields of the refused request.
BOUND_FIELDS = ("system", "messages", "tools", "tool_choice", "thinking", "cache_control", "output_config")
TOKEN_PREFIX = "fct_"


def check_fallbacks(body: Json, betas: str) -> None:
    for name, beta in (("fallbacks", "server-side-fallback-"), ("fallback_credit_token", "fallback-credit-")):
        if body.get(name) and beta not in betas:
            raise invalid(f"{name}: Extra inputs are not permitted")
    if body.get("fallbacks") and body.get("fallback_credit_token"):
        raise invalid("fallback_credit_token: cannot be combined with `fallbacks`")


def fallback_models(body: Json) -> list[str]:
    chain = body.get("fallbacks") or []
    return [DEFAULT_FALLBACK] if chain == "default" else [entry["model"] for entry in chain]


def fallback_block(declined: str, successor: str) -> Json:
    trigger = {"type": "refusal", "category": "cyber"}
    return {"type": "fallback", "from": {"model": declined}, "to": {"model": successor}, "trigger": trigger}


def left_out(blocks: list[Json]) -> list[int]:
    """The indexes of the blocks, before the last `fallback` block, that must not be sent back."""
    end = max((index for index, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    answered = {block.get("tool_use_id") for block in blocks[:end]}
    return [
        index
        for index, block in enumerate(blocks[:end])
        if block["type"] in (*THINKING, "connector_text", "tool_use")
        or (block["type"] == "server_tool_use" and block["id"] not in answered)
    ]


def refusal_details(body: Json, betas: str, content: list[Json]) -> Json:
    details: Json = {"type": "refusal", "category": "cyber", "explanation": None}
    if "fallback-credit-" in betas:
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        continuable = any(block["type"] == "text" for block in content) and not (
            forced or output_schema(body)
        )
        details["fallback_credit_token"] = _token(body, continuable=continuable)
        details["fallback_has_prefill_claim"] = continuable
    return details


def redeem(body: Json) -> Json | None:
    """The status of the request's credit token, if it has one. In strict mode a mismatch is a 400."""
    given = body.get("fallback_credit_token")
    if not given:
        return None
    token, mode = (given, None) if isinstance(given, str) else (given["token"], given.get("mode"))
    if not token.startswith(TOKEN_PREFIX):
        raise invalid("fallback_credit_token: the token is malformed")
    accepted = [_token(body, continuable=False), _token(body, continuable=True)]
    if body["messages"][-1]["role"] == "assistant":
        accepted.append(_token(body | {"messages": body["messages"][:-1]}, continuable=True))
    if token in accepted:
        return {"type": "redeemed"}
    if mode == "best_effort":
        return {"type": "not_applied", "reason": "body_mismatch"}
    raise invalid("fallback_credit_token: the request body does not match the refused request")


def _token(body: Json, *, continuable: bool) -> str:
    return TOKEN_PREFIX + digest(continuable, [body.get(name) for name in BOUND_FIELDS])
