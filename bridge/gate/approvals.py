"""Calls that wait for a person. They live in the store, so any process can answer them.

A question's entry holds the request until one atomic swap replaces it with the answer. So the first
answer stands, and it is used by the one call that asked. That call then notes how the question ended.
"""

import getpass
import hmac
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import anyio
import msgspec
import structlog

from ..config import models
from ..errors import BridgeError, RequestError, StoreError
from ..jsonio import BAD_JSON, Json, dumps, loads
from ..scope import Scope
from ..store.base import SHARED, Store
from .identity import same_secret

log = structlog.get_logger()

_KIND = "approval:"
_ENDED = "approval-ended:"
_ENDED_SECONDS = 3600
_NAME_CHARS = 256
_POLL_SECONDS = 0.2
_CLEANUP_SECONDS = 5
_SIGNATURE_SECONDS = 300
_ANSWER_BYTES = 65536
_WAITING_PER_SCOPE = 100


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    id: str
    agent: str | None
    user: str | None
    tool: str
    arguments: Json
    # In seconds since the epoch.
    expires: float


@dataclass(frozen=True, slots=True)
class Answer:
    """How a question ended. It is cancelled when the turn that asked ends first."""

    status: Literal["approved", "refused", "expired", "cancelled"]
    by: str | None = None


# Asks a person to approve a call. Returns their answer, or the answer and their name if they are remote. None
# means that they did not answer, and others still can.
Ask = Callable[[ApprovalRequest], Awaitable[bool | tuple[bool, str] | None]]


class _SignedAnswer(msgspec.Struct):
    id: str
    approve: bool
    by: str | None = None


class Approvals:
    def __init__(self, settings: models.Approvals, store: Store) -> None:
        self.settings = settings
        self._store = store
        self._waiting: Counter[str] = Counter()

    async def pending(self) -> list[ApprovalRequest]:
        """The open questions, oldest first."""
        entries = await self._store.scan(_KIND, owner=SHARED)
        requests = [request for entry in entries if (request := _open_request(entry.value))]
        return sorted(requests, key=lambda request: request.expires)

    async def ended(self, ids: Sequence[str]) -> dict[str, Answer]:
        """How these questions ended, for those that did so in the last hour."""
        ids = [id for id in ids if _is_id(id)]
        held = await self._store.get(SHARED, [kind + id for id in ids for kind in (_KIND, _ENDED)])
        answers = (
            _answer_in(one) or _answer_in(other) for one, other in zip(held[::2], held[1::2], strict=True)
        )
        return {id: answer for id, answer in zip(ids, answers, strict=True) if answer}

    async def why_not_waiting(self, id: str) -> str:
        if (answer := (await self.ended([id])).get(id)) is None:
            return "No call waits under that id. It may have been answered, or have expired."
        if answer.status in ("approved", "refused"):
            return f"No call waits under that id: {answer.by or 'someone'} has already {answer.status} it."
        cause = "its time ran out" if answer.status == "expired" else "the turn that asked has ended"
        return f"No call waits under that id: {cause}."

    async def answer(self, id: str, approve: bool, by: str | None = None) -> bool:
        """False if there is no such question, or it is already answered or has expired.

        Without `by`, the answer is that of this machine's account.
        """
        if not _is_id(id):
            return False
        [held] = await self._store.get(SHARED, [_KIND + id])
        if _open_request(held) is None:
            return False
        answer = Answer("approved" if approve is True else "refused", (by or _local_account())[:_NAME_CHARS])
        return await self._store.swap(SHARED, _KIND + id, held, dumps(answer), self.settings.timeout)

    async def answer_signed(self, headers: Mapping[str, str], body: bytes, id: str | None = None) -> bool:
        """Take an answer that the webhook's application sends later.

        `id` is the URL's, which is not signed.
        """
        timestamp = headers.get("x-bridge-timestamp", "")
        if not (
            self.settings.webhook_secret
            and timestamp.isascii()
            and timestamp.isdigit()
            and abs(time.time() - float(timestamp)) <= _SIGNATURE_SECONDS
            and same_secret(headers.get("x-bridge-signature", ""), self._sign(timestamp, body))
        ):
            raise RequestError(401, "The signature is missing, wrong or more than five minutes old.")
        try:
            signed = msgspec.json.decode(body, type=_SignedAnswer)
        except BAD_JSON as error:
            raise RequestError(400, f'Expected {{"id": "…", "approve": true or false}}: {error}') from error
        if id not in (None, signed.id):
            raise RequestError(400, "The id in the body is not the one in the URL.")
        return await self.answer(signed.id, signed.approve, _webhook_name(signed.by))

    async def wait(self, scope: Scope, tool: str, arguments: Json, ask: Ask | None) -> Answer:
        """Hold a call until someone answers, or its time is up."""
        if self._waiting[scope.id] >= _WAITING_PER_SCOPE:
            raise BridgeError(f"{_WAITING_PER_SCOPE} calls are already waiting for approval")
        timeout = self.settings.timeout
        request = ApprovalRequest(
            secrets.token_hex(8), scope.agent, scope.user, tool, arguments, time.time() + timeout
        )
        key, question = _KIND + request.id, dumps(request)
        held: bytes | None = question
        answer = Answer("cancelled")
        self._waiting[scope.id] += 1
        try:
            await self._store.put(SHARED, {key: question}, timeout + _CLEANUP_SECONDS)
            log.warning("waiting for approval", id=request.id, tool=tool, answer_with="ptc-bridge approve")
            async with anyio.create_task_group() as askers:
                for asker in (ask, self._call_webhook if self.settings.webhook_url else None):
                    if asker:
                        askers.start_soon(self._relay, asker, request)
                with anyio.move_on_after(timeout):
                    while held == question:
                        await anyio.sleep(min(_POLL_SECONDS, timeout / 10))
                        with suppress(StoreError):
                            [held] = await self._store.get(SHARED, [key])
                askers.cancel_scope.cancel()
            if held == question and not await self._store.swap(SHARED, key, question, None):
                [held] = await self._store.get(SHARED, [key])  # Answered at the last moment.
            answer = _answer_in(held) or Answer("expired")
        finally:
            self._waiting -= Counter([scope.id])
            with anyio.move_on_after(_CLEANUP_SECONDS, shield=True), suppress(StoreError):
                await self._store.put(SHARED, {_ENDED + request.id: dumps(answer)}, _ENDED_SECONDS)
                await self._store.swap(SHARED, key, held, None)
        return answer

    async def _relay(self, ask: Ask, request: ApprovalRequest) -> None:
        try:
            # A copy, so that nothing the asker does can change the call.
            answer = await ask(msgspec.json.decode(dumps(request), type=ApprovalRequest))
            if isinstance(answer, tuple):
                await self.answer(request.id, *answer)
            elif answer is not None:
                await self.answer(request.id, answer)
        except Exception as error:
            log.warning("could not ask for approval", id=request.id, error=f"{type(error).__name__}: {error}")

    async def _call_webhook(self, request: ApprovalRequest) -> tuple[bool, str] | None:
        import aiohttp

        body, timestamp = dumps(request), str(int(time.time()))
        headers = {
            "content-type": "application/json",
            "x-bridge-timestamp": timestamp,
            "x-bridge-signature": self._sign(timestamp, body),
        }
        url = str(self.settings.webhook_url)
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            if not 200 <= response.status < 300:
                raise BridgeError(f"the webhook answered with status {response.status}")
            reply = b""
            while chunk := await response.content.read(_ANSWER_BYTES - len(reply)):
                reply += chunk
        with suppress(*BAD_JSON):
            if isinstance(answer := loads(reply), dict) and isinstance(answer.get("approve"), bool):
                return answer["approve"], _webhook_name(answer.get("by"))
        return None

    def _sign(self, timestamp: str, body: bytes) -> str:
        assert self.settings.webhook_secret
        secret = self.settings.webhook_secret.get_secret_value().encode()
        return "v1=" + hmac.new(secret, f"{timestamp}.".encode() + body, "sha256").hexdigest()


def _is_id(id: str) -> bool:
    return id.isascii() and id.isalnum()


def _webhook_name(by: object) -> str:
    return f"webhook:{by}" if by else "webhook"


def _local_account() -> str:
    try:
        return f"local:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return "local"


def _answer_in(held: bytes | None) -> Answer | None:
    """None for an entry that still holds its question."""
    if held in (b"approved", b"refused"):  # As version 0.1 wrote an answer.
        return Answer("approved" if held == b"approved" else "refused")
    return msgspec.json.decode(held, type=Answer) if held and held.startswith(b'{"status"') else None


def _open_request(held: bytes | None) -> ApprovalRequest | None:
    if held is None or _answer_in(held):
        return None
    request = msgspec.json.decode(held, type=ApprovalRequest)
    return request if request.expires > time.time() else None
