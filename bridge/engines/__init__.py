"""Engines: how tools are offered to the model, and where its scripts run."""

from ..config.models import Engine as EngineName
from .base import Engine
from .container import ContainerEngine
from .local import LocalEngine

ENGINES: dict[EngineName, type[Engine]] = {
    "direct": Engine,
    "local": LocalEngine,
    "container": ContainerEngine,
}

__all__ = ["ENGINES", "Engine"]
