"""The files that a script made in the container. The API keeps them, and the caller fetches our copy."""

from urllib.parse import quote

import anyio
import structlog

from ..errors import BridgeError
from ..jsonio import BAD_JSON, Json, loads
from ..sandbox import file_name
from ..upstream.api import Request
from .turn import Turn

log = structlog.get_logger()

_SECONDS = 60
_METADATA_BYTES = 65_536
_BETA = "files-api-2025-04-14"


async def offer_files(turn: Turn, result: Json) -> None:
    """A client that declared code execution itself gets the files' ids, and needs no copy."""
    outputs = result["content"].get("content") if turn.offer.plan.own_code else None
    files = turn.session.files
    for file_id in [output["file_id"] for output in outputs or () if "file_id" in output]:
        try:
            with anyio.fail_after(_SECONDS):
                path = f"/v1/files/{quote(file_id, safe='')}"
                name = file_name(
                    loads(await _get(turn, path, _METADATA_BYTES))["filename"].rpartition("/")[2]
                )
                if not await files.offer(name, await _get(turn, f"{path}/content", files.room(name))):
                    raise BridgeError("the store failed")
        except (BridgeError, TimeoutError, KeyError, TypeError, AttributeError, *BAD_JSON) as error:
            why = str(error) if isinstance(error, BridgeError) else type(error).__name__
            log.warning("a container's file was not copied", turn=turn.log.id, file=file_id, error=why)
            turn.narrator.file_not_kept(file_id, why)


async def _get(turn: Turn, path: str, limit: int) -> bytes:
    given = turn.request.http.headers
    headers = {
        name: value for name, value in given.items() if name not in ("content-type", "idempotency-key")
    }
    headers["anthropic-beta"] = ",".join(filter(None, (given.get("anthropic-beta"), _BETA)))
    async with turn.upstream.send(Request("GET", path, headers)) as response:
        if response.status != 200:
            raise BridgeError(f"the Files API answered with status {response.status}")
        data = bytearray()
        async for chunk in response.chunks:
            data += chunk
            if len(data) > limit:
                raise BridgeError("it is past limits.file_bytes")
    return bytes(data)
