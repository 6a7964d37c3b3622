"""`/ui`: the operator's page. `page` serves it, and the other modules answer its questions."""

from starlette.routing import Route

from . import data, tools, turns
from .page import page
from .savings import Savings


def ui_routes() -> list[Route]:
    return [
        Route("/ui", page),
        Route("/ui/status", data.status),
        Route("/ui/savings", Savings().answer),
        Route("/ui/tools", tools.search),
        Route("/ui/turns", turns.search),
        Route("/ui/turns/{id}", turns.one_turn),
        Route("/ui/approvals", data.approvals),
    ]
