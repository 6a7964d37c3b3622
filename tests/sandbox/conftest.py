import pytest

from bridge.config.models import Limits
from bridge.sandbox import Sandboxes
from bridge.store import open_store


@pytest.fixture
async def sandboxes():
    async with Sandboxes(Limits()) as sandboxes:
        yield sandboxes


@pytest.fixture
async def store():
    async with open_store("memory://", Limits()) as store:
        yield store


@pytest.fixture
async def replicas(store):
    async with Sandboxes(Limits(), store) as one, Sandboxes(Limits(), store) as other:
        yield one, other
