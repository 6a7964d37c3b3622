"""`/metrics`, for Prometheus."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...runtime import Bridge
from ...telemetry import Metrics
from .routes import require_operator


def metrics_route(bridge: Bridge) -> Route:
    metrics = Metrics(bridge)

    async def scrape(request: Request) -> Response:
        # The figures name every agent, and tools and servers that are hidden from some.
        if bridge.config.agents:
            require_operator(request)
        return Response(await metrics.render(), media_type="text/plain; version=0.0.4")

    return Route("/metrics", scrape)
