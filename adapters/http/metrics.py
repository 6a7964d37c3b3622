"""`/metrics`, for Prometheus."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...gate.identity import agent_of
from ...runtime import Bridge
from ...telemetry import Metrics
from .routes import require_operator


def metrics_route(bridge: Bridge) -> Route:
    metrics = Metrics(bridge)

    async def scrape(request: Request) -> Response:
        config = bridge.config
        agent = agent_of(config, request.headers)
        if agent is None and (config.agents or config.operators):
            require_operator(request, "metrics")
        return Response(await metrics.render(agent), media_type="text/plain; version=0.0.4")

    return Route("/metrics", scrape)
