"""Makes a result's images and PDFs fit the rules of a model API. The stored result keeps the originals."""

from .fitting import fit, split_id

__all__ = ["fit", "split_id"]
