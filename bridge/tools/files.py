"""Files on their way in and out: what scripts find under /inputs, and what the caller can fetch."""

import mimetypes
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from .. import prompts
from ..config.models import Limits
from ..core.blocks import blocks_of
from ..errors import SandboxError, StoreError
from ..jsonio import Json, digest
from ..result import Result, media_type
from ..sandbox import Script, file_name
from ..sandbox.files import MOST_OUTPUTS
from ..store.base import Store

# Told of each file that can now be fetched: its name, its bytes and its URL.
OnFile = Callable[[str, bytes, str], None]

_TYPES = mimetypes.MimeTypes()
for _kind, _extension in (
    ("image/webp", ".webp"),
    ("text/markdown", ".md"),
    ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", ".xlsx"),
    ("application/vnd.openxmlformats-officedocument.wordprocessingml.document", ".docx"),
):
    _TYPES.add_type(_kind, _extension)
_STEM_CHARS = 50


def file_key(turn: str, name: str) -> str:
    # The store does not encrypt keys, and a name can tell what a file holds.
    return f"file:{digest(turn, name)}"


def type_of(name: str) -> str:
    return _TYPES.types_map[True].get(PurePosixPath(name).suffix.lower(), "application/octet-stream")


class Files:
    """The input and output files of one turn."""

    def __init__(self, store: Store, owner: str, turn: str, limits: Limits) -> None:
        self._store, self._owner, self._turn, self._limits = store, owner, turn, limits
        # Set by the front door: the bridge's URL, the client's messages, and the callback for new files.
        self.base_url = ""
        self.messages: Sequence[Json] = ()
        self.on_file: OnFile | None = None
        # The local scripts that run now. A saved script runs under the id of the script that called it.
        self._scripts: defaultdict[str | None, list[Script]] = defaultdict(list)
        self._sizes: dict[str, int] = {}

    @cached_property
    def attached(self) -> dict[str, Json]:
        """The source of each of the user's files in the whole conversation, by title or else by number."""
        sources: dict[str, Json] = {}
        for number, block in enumerate(attachments(self.messages), 1):
            title, source = block.get("title"), block["source"]
            extension = _TYPES.guess_extension(str(source.get("media_type") or "text/plain")) or ""
            name = file_name(title) if title and isinstance(title, str) else f"{number}{extension}"
            sources[name if sources.get(name, source) == source else _tagged(name, str(number))] = source
        return sources

    @cached_property
    def inputs(self) -> dict[str, bytes]:
        inputs = {}
        for name, source in self.attached.items():
            # Malformed blocks are skipped: the API refuses them before any script runs.
            with suppress(KeyError, TypeError, ValueError, AttributeError):
                inputs[name] = _source_bytes(source)
        return inputs

    @contextmanager
    def giving_to(self, script_id: str, script: Script) -> Iterator[None]:
        """Within this block, the files that the script's calls return are put in its /inputs."""
        self._scripts[script_id].append(script)
        try:
            yield
        finally:
            self._scripts[script_id].remove(script)

    async def take_from(self, tool: str, whole: Result, given: Result, script: str | None) -> Result:
        """Offer a result's files, and give them to the local script that called. `given` says where.

        Such a script passes on what the user needs through /outputs, so of its files only images are offered.
        """
        if not whole.media:
            return given
        paths, urls = [], []
        for block in whole.media:
            if (data := _bytes_of(block)) is None:
                continue
            name = _name_for(tool, block, data)
            is_for_user = media_type(block).startswith("image/") or not self._scripts[script]
            if is_for_user and (name in self._sizes or await self.offer(name, data)):
                urls.append(self.url(name))
            for running in self._scripts[script]:
                try:
                    running.add_input(name, data)
                    paths.append(f"/inputs/{name}")
                except SandboxError as error:
                    given = given.noting(f"{name} is not in /inputs. {error}")
        where = f"[Saved as {', '.join(dict.fromkeys(paths))}]" * bool(paths)
        # Without activity in the reply, only the model can give the user a link. MCP clients get the files.
        is_linked = self.base_url.startswith("http")
        links = prompts.download_links(list(dict.fromkeys(urls))) * is_linked
        # JSON and a file's text must stay as they are, and the notes then come at the script's end.
        if given.text == whole.text:
            return given.noting(where).noting(links)
        return replace(given, text="\n".join(filter(None, (given.text, where, links)))).noting(links)

    async def offer_outputs(self, files: Mapping[str, bytes]) -> str:
        """Offer a script's output files, and return the text that tells the model their links."""
        if not files:
            return ""
        kept = {name: await self.offer(name, files[name]) for name in sorted(files)}
        urls = [self.url(name) for name in kept if kept[name]]
        return prompts.files_offered(urls, [name for name in kept if not kept[name]], self._limits.file_bytes)

    async def offer(self, name: str, data: bytes) -> bool:
        """False if it is past the turn's limits, or the store failed."""
        if self.on_file is None or len(data) > self.room(name):
            return False
        self._sizes[name] = len(data)
        try:
            await self._store.put(self._owner, {file_key(self._turn, name): data})
        except StoreError:
            self._sizes.pop(name, None)
            return False
        self.on_file(name, data, self.url(name))
        return True

    def room(self, name: str) -> int:
        """How large a file of this name may be. It is negative if there may be no more."""
        others = [size for other, size in self._sizes.items() if other != name]
        return self._limits.file_bytes - sum(others) if len(others) < 2 * MOST_OUTPUTS else -1

    def url(self, name: str) -> str:
        return f"{self.base_url}/turns/{self._turn}/files/{quote(name, safe='')}"


def attachments(messages: Sequence[Json]) -> Iterator[Json]:
    """The documents and images whose content the request itself holds."""
    for message in messages:
        if message["role"] == "user" and type(content := message.get("content")) is list:
            for block in content:
                if "source" in block and _is_attachment(block):
                    yield block


def _is_attachment(block: Json) -> bool:
    source = block["source"] if block["type"] in ("document", "image") else None
    return isinstance(source, dict) and source.get("type") in ("base64", "text", "content")


def _source_bytes(source: Json) -> bytes:
    if source["type"] == "base64":
        return b64decode(source["data"])
    if source["type"] == "content":
        return "\n".join(part["text"] for part in blocks_of(source) if part["type"] == "text").encode()
    text: str = source["data"]
    return text.encode()


def _bytes_of(block: Json) -> bytes | None:
    file = block.get("resource", block)
    with suppress(KeyError, TypeError, ValueError):
        return b64decode(file.get("data") or file["blob"])
    return None


def _name_for(tool: str, block: Json, data: bytes) -> str:
    """A name for a tool's file. It includes a digest of the content, so that it replaces no other file."""
    own = PurePosixPath(unquote(str(block.get("resource", {}).get("uri", ""))).partition("?")[0])
    extension = own.suffix if re.fullmatch(r"\.\w{1,8}", own.suffix) else ""
    stem = own.stem if extension else tool.rpartition("__")[2]
    extension = extension or _TYPES.guess_extension(media_type(block)) or ".bin"
    return _tagged(re.sub(r"[^\w.-]+", "_", stem) + extension, sha256(data).hexdigest()[:8])


def _tagged(name: str, tag: str) -> str:
    path = PurePosixPath(name)
    return file_name(f"{path.stem[:_STEM_CHARS]}-{tag}{path.suffix[:10]}")
