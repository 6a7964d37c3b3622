import json
import shutil
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bridge.clients.end_user import with_claimed_user
from bridge.config.browsers import needs_temporary_profile, shared_browser, with_profile
from bridge.config.models import Config, Limits, Server
from bridge.config.paths import state_dir
from bridge.gate.identity import identify
from bridge.jsonio import digest
from bridge.scope import Scope
from bridge.servers import Servers
from bridge.servers.browser_profiles import owns_profile, with_temporary_profile
from bridge.testing import Call, Say, StandIn, steps
from tests.servers.test_isolation import BROWSER
from tests.support.claude_code import ClaudeCode
from tests.support.commands import served, write_config
from tests.support.mcp_kit import eventually
from tests.support.outside import program
from tests.support.proxy import KEY

ANN, BOB = Scope(user="ann", caller="key"), Scope(user="bob", caller="key")
CHROMIUM_FLAGS = [
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
]


def caller(key, user_id=None, config=None, **headers):
    scope = identify(config or Config(), {"x-api-key": key, **headers}).scope
    return with_claimed_user(scope, {"metadata": {"user_id": user_id}})


def claude_code(key, account, **more):
    return caller(key, json.dumps({"device_id": "d1", "account_uuid": account, "session_id": key}), **more)


@pytest.fixture
def site():
    """`/login/NAME` sets a lasting cookie. `cookies` has the one that came with each path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.cookies[self.path] = self.headers["cookie"]
            self.send_response(200)
            self.send_header("content-type", "text/html")
            if self.path.startswith("/login/"):
                self.send_header("set-cookie", f"user={self.path[7:]}; Path=/; Max-Age=9999")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cookies = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def playwright(chromium, folder):
    options = {"executablePath": chromium, "headless": True, "args": CHROMIUM_FLAGS}
    (folder / "playwright.json").write_text(
        json.dumps({"browser": {"browserName": "chromium", "launchOptions": options}})
    )
    return program("playwright-mcp"), ["--config", "playwright.json"], "browser_navigate"


def devtools(chromium, folder):
    flags = ["--headless", "--no-usage-statistics", "--no-performance-crux", f"--executable-path={chromium}"]
    flags += [f"--chrome-arg={flag}" for flag in CHROMIUM_FLAGS]
    return program("chrome-devtools-mcp"), flags, "new_page"


@pytest.mark.parametrize("kind", [playwright, devtools])
async def test_in_a_real_browser_only_the_owner_has_the_saved_logins(kind, site, tmp_path):
    command, args, tool = kind(shutil.which("chromium") or pytest.skip("needs chromium"), tmp_path)
    env = {"HOME": str(tmp_path), "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"}
    configs = {"web": Server(command=command, args=args, env=env, cwd=tmp_path, protocol="legacy")}

    async def cookie(scope, path="/who"):
        url = f"http://127.0.0.1:{site.server_port}{path}"
        result = await servers.call(scope, "web", tool, {"url": url})
        assert path in site.cookies, result.text
        return site.cookies.pop(path)

    async with Servers(configs, Limits()) as servers:
        await servers.ready()
        assert await cookie(ANN, "/login/ann") is None
        assert await cookie(claude_code("key", "me"), "/login/me") is None
        assert await cookie(ANN) == "user=ann"
    async with Servers(configs, Limits()) as servers:
        await servers.ready()
        assert await cookie(BOB) is None
        assert await cookie(claude_code("another key", "me")) is None
        assert await cookie(claude_code("key", "me")) == "user=me"


@pytest.mark.parametrize(
    ("isolate", "owner_has_it", "ann_has_it"),
    [(None, True, False), ("user", True, False), ("conversation", False, False), ("none", True, True)],
)
async def test_who_gets_the_real_home_and_who_is_told(isolate, owner_has_it, ann_has_it, tmp_path):
    server = Server(
        command=BROWSER["command"], args=BROWSER["args"][:-1], env={"HOME": str(tmp_path)}, isolate=isolate
    )
    async with Servers({"web": server}, Limits()) as servers:
        await servers.ready()
        homes = []
        for scope, has_it in ((ANN, ann_has_it), (caller("key"), owner_has_it)):
            first, second = [await servers.call(scope, "web", "page", {}) for _ in range(2)]
            homes.append(Path(json.loads(first.text)["home"]))
            assert homes[-1].exists() and (homes[-1] == tmp_path) == has_it
            assert ("temporary browser profile" not in first.note) == has_it and not second.note
        servers.forget(lambda scope: scope == ANN.id)
        await eventually(lambda: ann_has_it or not homes[0].parent.exists())
    assert [home.exists() for home in homes] == [ann_has_it, owner_has_it]


def test_the_first_caller_who_names_no_end_user_owns_the_profile():
    def owns(scope, is_personal=False, claims=True):
        return owns_profile(scope, is_personal=is_personal, claims=claims)

    oidc = Config.model_validate({"oidc": {"issuer": "https://login.example.com", "audience": "bridge"}})
    named = {"x-bridge-user": "ann"}
    for end_user in (caller("a", **named), caller("a", "ann"), caller("a", config=oidc, **named)):
        assert not owns(end_user) and not owns(end_user, is_personal=True)
    assert not owns(caller("b"), claims=False)
    assert owns(caller("a")) and owns(caller("a"), claims=False)
    for other in (caller("b"), Scope(), Scope("app"), claude_code("a", "me")):
        assert not owns(other) and owns(other, is_personal=True)

    (state_dir() / "browser-owner").unlink()
    assert owns(claude_code("a", "me"))
    others = [claude_code("b", "me"), claude_code("a", "you"), caller("a", "me"), caller("a")]
    assert not any(map(owns, others))


def test_an_agents_token_keeps_the_profile_when_the_key_changes():
    config = Config.model_validate({"agents": {name: {"token": name * 40} for name in "12"}})

    def owns(key, agent):
        scope = claude_code(key, "me", config=config, **{"x-bridge-token": agent * 40})
        return owns_profile(scope, is_personal=False, claims=True)

    assert [owns("a", "1"), owns("b", "1"), owns("a", "2")] == [True, True, False]


def test_an_owner_that_was_recorded_without_a_credential_is_nobody():
    state_dir().mkdir(parents=True, exist_ok=True)
    (state_dir() / "browser-owner").write_text(digest(None, "me"))
    for scope in (claude_code("a", "me"), claude_code("", "me"), caller("a")):
        assert not owns_profile(scope, is_personal=False, claims=True)


@pytest.mark.parametrize("is_served", [True, False], ids=["serve", "run"])
def test_claude_code_with_another_key_gets_the_owners_browser_only_under_run(is_served, tmp_path):
    def look(url=None):
        api.model = steps(
            Call("web__navigate", {"url": url} if url else {}), lambda v: Say(v.results[-1].text)
        )
        return json.loads(claude.ask("Look").splitlines()[0])

    server = {**BROWSER, "args": BROWSER["args"][:-1], "env": {"HOME": str(tmp_path)}}
    flags = ["--config", str(write_config(tmp_path, {"web": server})), "--engine", "direct"]
    with StandIn(steps()) as api, served(tmp_path, api, *flags) if is_served else nullcontext(api) as base:
        claude = ClaudeCode(tmp_path, base.url, run=None if is_served else flags)
        assert look("private")["home"] == str(tmp_path)
        claude.env["ANTHROPIC_API_KEY"] = "another-key-0123456789"
        seen = look()
        assert (seen["home"] != str(tmp_path), seen["url"]) == (is_served, None)
        claude.env["ANTHROPIC_API_KEY"] = KEY
        assert look()["url"] == ("private" if is_served else None)


def test_a_temporary_home_has_the_programs_but_no_profile(tmp_path):
    kept = [".npm/_npx", ".cache/uv", ".cache/ms-playwright/chromium-1200", ".local/share/mise", ".docker"]
    profiles = [
        ".cache/ms-playwright-mcp/mcp-chrome-1a",
        ".cache/ms-playwright/mcp-chrome",
        "Library/Caches/ms-playwright/mcp-chrome-profile",
        ".cache/chrome-devtools-mcp",
        ".config/browseruse/profiles",
        ".config/google-chrome",
        ".mozilla",
    ]
    real, folder = tmp_path / "real", tmp_path / "temporary"
    for path in (folder, *(real / name for name in kept + profiles)):
        path.mkdir(parents=True)
    (real / ".profile").touch()
    given = {"HOME": str(real), "XDG_CACHE_HOME": str(real / ".cache")}
    env = with_temporary_profile(Server(), given, folder).env
    assert [name for name in kept + profiles if Path(env["HOME"], name).exists()] == kept
    assert Path(env["HOME"], ".profile").exists()
    assert {path.name for path in Path(env["XDG_CACHE_HOME"]).iterdir()} == {"uv", "ms-playwright"}


@pytest.mark.parametrize("flag", ["--user-data-dir", "--userDataDir"])
def test_a_profile_that_the_settings_name_is_replaced(flag):
    server = Server(args=[flag, "/a", "-x", f"{flag}=/a"], env={"PLAYWRIGHT_MCP_USER_DATA_DIR": "/a"})
    moved = with_profile(server, Path("/b"))
    assert needs_temporary_profile(server) and moved.args == [flag, "/b", "-x", f"{flag}=/b"]
    assert moved.env == {"PLAYWRIGHT_MCP_USER_DATA_DIR": "/b"}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"args": ["--cdp-endpoint", "http://127.0.0.1:9222"]}, "--cdp-endpoint"),
        ({"args": ["--browserUrl=http://127.0.0.1:9222"]}, "--browserUrl"),
        ({"args": ["-u", "http://127.0.0.1:9222"]}, "-u"),
        ({"args": ["--autoConnect"]}, "--autoConnect"),
        ({"args": ["-c", "npx @playwright/mcp --user-data-dir /a"]}, "--user-data-dir"),
        ({"env": {"PLAYWRIGHT_MCP_EXTENSION": "true"}}, "PLAYWRIGHT_MCP_EXTENSION"),
        ({"args": ["--config", "named.json"]}, "userDataDir in named.json"),
        ({"env": {"PLAYWRIGHT_MCP_CONFIG": "named.json"}}, "userDataDir in named.json"),
        ({"args": ["--config=plain.json", "--autoConnect=false", "--category-extensions"]}, None),
        ({"args": ["-u", "server.py", "--config", "missing.json"]}, None),
    ],
)
def test_settings_that_share_a_browser_are_found(settings, named, tmp_path):
    (tmp_path / "named.json").write_text('{"browser": {"userDataDir": "/a"}}')
    (tmp_path / "plain.json").write_text('{"extension": false}')
    assert shared_browser(Server(cwd=tmp_path, **settings)) == named
