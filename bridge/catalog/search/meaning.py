"""How close in meaning a text is to each tool, and which tools supply another's arguments."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ..schema.traverse import mapping, sequence
from ..tool import Tool
from .bm25 import fields_of
from .embeddings import Embedder
from .english import in_english, is_readable
from .tokenize import words

if TYPE_CHECKING:
    from .embeddings import Vectors

# A larger catalog is searched by keyword until its embeddings are ready.
MAX_AWAITED = 1500
MAX_ARGUMENTS = 8


class Closeness(NamedTuple):
    """Cosines with a text, by the tool's number."""

    tool: "Vectors"
    # The mean over the tools of its server.
    server: "Vectors"


def _passages(tool: Tool) -> list[str]:
    """What the tool does, what it takes, and its first sentence alone."""
    name, fields = " ".join(words(tool.full_name[:200])), fields_of(tool)
    summary, arguments = fields["summary"].strip(), " ".join(words(fields["arguments"][:200]))[:100]
    does = f"{name}: {tool.description[:1000] or tool.title}"
    takes = f"{name}: {summary[:150]} {arguments} {fields['details'][:300]}"
    return list(map(in_english, (does, takes, summary[:300] if is_readable(summary[:300]) else name)))


def _required(tool: Tool) -> dict[str, str]:
    """The descriptions of the arguments that it needs, by the words of their names."""
    properties = mapping(tool.input_schema, "properties")
    names = (name for name in sequence(tool.input_schema, "required") if isinstance(name, str))
    return {
        " ".join(words(name[:100])): str(mapping(properties, name).get("description") or "")[:150]
        for name in islice(names, MAX_ARGUMENTS)
    }


class Meaning:
    def __init__(self, tools: Sequence[Tool], embedder: Embedder, base: "Meaning | None") -> None:
        """`tools` begins with those of `base`, which are not embedded again."""
        import numpy as np

        self._tools, self._embedder = tools, embedder
        self._vectors: Vectors | None = None
        self._suppliers: dict[int, dict[int, float]] = {}
        _, self._servers, self._sizes = np.unique(
            [tool.family for tool in tools], return_inverse=True, return_counts=True
        )
        ready = base._vectors if base else None
        missing = tools if ready is None else tools[len(ready) :]
        self.embedding = embedder.embed_later(map(_passages, missing), self._use, ready)
        if len(missing) <= MAX_AWAITED:
            self.embedding.join()

    def _use(self, vectors: "Vectors") -> None:
        self._vectors = vectors

    def closeness(self, english: str) -> Closeness | None:
        """None until the embeddings are ready."""
        import numpy as np

        if self._vectors is None:
            return None
        cosines = self._vectors @ self._embedder.embed(english)
        means = np.bincount(self._servers, cosines) / self._sizes
        return Closeness(cosines, means[self._servers].astype(np.float32))

    def suppliers(self, number: int) -> dict[int, float]:
        """For each argument that the tool needs, the closest sibling that does not, with its cosine.

        A tool that needs a `latitude` or a `user_id` is of little use without the one that finds it.
        """
        if number not in self._suppliers:
            assert self._vectors is not None
            siblings = (self._servers == self._servers[number]).nonzero()[0]
            found: dict[int, float] = {}
            for name, description in _required(self._tools[number]).items():
                cosines = self._vectors @ self._embedder.embed(in_english(f"{name}: {description}"))
                closest = siblings[(-cosines[siblings]).argsort()].tolist()
                other = next((n for n in closest if name not in _required(self._tools[n])), None)
                if other is not None:
                    found[other] = max(found.get(other, 0), float(cosines[other]))
            self._suppliers[number] = found
        return self._suppliers[number]
