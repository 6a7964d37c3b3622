"""A stand-in for OpenAI's Chat Completions and Responses, played by the same models and faults."""

from .server import OpenAIStandIn

__all__ = ["OpenAIStandIn"]
