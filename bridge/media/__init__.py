"""Makes a result's images and PDFs fit the rules of a model API. The stored result keeps the originals."""

from .fitting import Place, content_of, fit, split_id

__all__ = ["Place", "content_of", "fit", "split_id"]
