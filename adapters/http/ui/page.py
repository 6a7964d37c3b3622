"""The page itself: one document with its styles and scripts inside, and no data.

The browser keeps the token for its tab and sends it as a header. A cookie would also go to every
other port of the host, and with requests that other pages start.
"""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from os.path import expanduser
from string import Template

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ....config import Config
from ....errors import RequestError
from ....gate.operators import operator_token_file
from ..routes import bridge_of, require_operator

_STYLES = ("base.css", "views.css")
_SCRIPTS = (
    "elements.js",
    "chart.js",
    "timeline.js",
    "overview.js",
    "turns.js",
    "tools.js",
    "approvals.js",
    "app.js",
)


async def page(request: Request) -> Response:
    template, style, script, policy = _parts()
    headers = {
        "content-security-policy": policy,
        "cache-control": "no-store",
        "cross-origin-opener-policy": "same-origin",
        "referrer-policy": "same-origin",
        "x-content-type-options": "nosniff",
    }
    status = 200
    try:
        require_operator(request, "view", "approve")
    except RequestError:
        status, headers["www-authenticate"] = 401, 'Bearer realm="ptc-bridge"'
    where = _where_the_token_is(bridge_of(request).config)
    return HTMLResponse(template.substitute(style=style, script=script, where=where), status, headers)


@cache
def _parts() -> tuple[Template, str, str, str]:
    def read(*names: str) -> str:
        return "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)

    def source(text: str) -> str:
        return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"

    style, script = read(*_STYLES), read(*_SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {source(script)}; style-src {source(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
    return Template(read("page.html")), style, script, policy


def _where_the_token_is(config: Config) -> str:
    if config.operators:
        return "It is your token in this bridge's <code>[operators]</code>."
    if config.operator_token:
        return "It is this bridge's <code>operator_token</code>, or <code>BRIDGE_OPERATOR_TOKEN</code>."
    path = operator_token_file()
    # Anyone may read this page, so it leaves out the account's name.
    if path.is_relative_to(home := expanduser("~")):
        path = "~" / path.relative_to(home)
    return f"It is in this file, where the bridge runs: <code>{escape(str(path))}</code>"
