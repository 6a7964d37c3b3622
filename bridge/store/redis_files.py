"""Has Redis write its files anew, as they hold deleted values until then."""

from contextlib import suppress

import anyio
from redis import RedisError, ResponseError
from redis.asyncio import Redis

REWRITE_SECONDS = 120
_POLL_SECONDS = 0.05
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


async def rewrite_files(client: Redis) -> list[str]:
    """Returns a sentence for each place that may still hold the old values."""
    try:
        persistence, replication = await client.info("persistence"), await client.info("replication")
    except (RedisError, OSError) as error:
        return [f"Redis's own files may still hold the old values: it did not say if it has any ({error})."]
    left = []
    if persistence.get("aof_enabled"):
        left += await _rewrite(client, "BGREWRITEAOF", "append-only file", "aof_last_bgrewrite_status")
    if persistence.get("rdb_saves") or await _takes_snapshots(client):
        left += await _rewrite(client, "BGSAVE", "snapshot", "rdb_last_bgsave_status")
    if replication.get("connected_slaves"):
        left.append(
            "The files of Redis's replicas may still hold the old values, until each rewrites its own."
        )
    return left


async def _takes_snapshots(client: Redis) -> bool:
    with suppress(RedisError, OSError):
        return any((await client.config_get("save")).values())
    return True  # Hosted Redis often refuses CONFIG.


async def _rewrite(client: Redis, command: str, file: str, status: str) -> list[str]:
    cause = f"it took more than {REWRITE_SECONDS} s"
    try:
        with anyio.move_on_after(REWRITE_SECONDS):
            # A save or rewrite that is already running still holds the old values.
            await _idle(client)
            await client.execute_command(command)  # type: ignore[no-untyped-call]
            if (await _idle(client)).get(status) == "ok":
                return []
            raise ResponseError("the rewrite failed")
    except (RedisError, OSError) as error:
        cause = str(error)
    return [f"Redis's {file} may still hold the old values ({cause}). Run {command} on it."]


async def _idle(client: Redis) -> dict[str, object]:
    while True:
        persistence: dict[str, object] = await client.info("persistence")
        if not any(map(persistence.get, _BUSY)):
            return persistence
        await anyio.sleep(_POLL_SECONDS)
