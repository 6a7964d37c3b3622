"""The tools as the model meets them: names, compact definitions, result shapes and search."""

from .catalog import Catalog
from .definitions import definition, stub
from .search.embeddings import Embedder, load_embedder
from .search.matches import Matches
from .shapes.infer import describe
from .shapes.store import Shapes
from .tool import Tool

__all__ = [
    "Catalog",
    "Embedder",
    "Matches",
    "Shapes",
    "Tool",
    "definition",
    "describe",
    "load_embedder",
    "stub",
]
