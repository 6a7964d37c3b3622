"""`/metrics`, for Prometheus."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...errors import RequestError
from ...gate import identify
from ...runtime import Bridge
from ...telemetry import Metrics
from .routes import require_operator


def metrics_route(bridge: Bridge) -> Route:
    metrics = Metrics(bridge)

    async def scrape(request: Request) -> Response:
        try:
            agent = identify(bridge.config, request.headers).scope.agent
        except RequestError:
            require_operator(request)
            agent = None
        return Response(await metrics.render(agent), media_type="text/plain; version=0.0.4")

    return Route("/metrics", scrape)
