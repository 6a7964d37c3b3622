"""The part of `WireFormat` that is the same for both."""

from ...core.state import TurnState
from ...errors import RequestError
from ...store.base import Store
from ..base import Cause, ReplyWriter, UpstreamError
from ..request import ClientRequest
from . import errors
from .request import OpenAIRequest


class OpenAIFormat:
    def upstream_error(self, status: int, headers: dict[str, str], body: bytes) -> UpstreamError:
        return errors.classify(status, headers, body)

    def own_error(self, error: RequestError) -> UpstreamError:
        return errors.own_error(error)

    def amend(self, request: ClientRequest, error: UpstreamError) -> bool:
        """If the API refused our tools, for example as too many, go on without them.

        Returns whether to retry.
        """
        assert isinstance(request, OpenAIRequest)
        if Cause.ANY_TOOLS not in error.cause or request.adds_nothing_because:
            return False
        return request.add_nothing("the API refused the bridge's tools")

    async def save_reply(self, store: Store, owner: str, reply: ReplyWriter, state: TurnState) -> None:
        """Store nothing by default, since each request brings its whole history."""
