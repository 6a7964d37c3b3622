"""End users from a real OpenID Connect issuer."""

import asyncio
import hmac
import json
import time

import anyio
import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode
from mcp import Client
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp, authorize_in_browser
from mcp.client.streamable_http import streamable_http_client

from bridge.config.models import Oidc
from bridge.errors import RequestError
from bridge.gate import oidc
from bridge.testing import Say
from tests.gate.rig import read_lines, rule
from tests.support.commands import cli, write_config
from tests.support.issuer import new_key, running_issuer
from tests.support.mcp_front import http_bridge, http_client, run_python
from tests.support.proxy import KEY, code, hr

AGENTS = {"app": {"token": KEY}}
UPSTREAM = {"api_key": "bridge-key-0123456789"}
RULES = [rule("allow", "hr__refund", groups=["finance"])]
REFUND = "print(await hr__refund({'employee_id': 'E001', 'amount': 5}))"


@pytest.fixture(scope="module")
def issuer():
    with running_issuer() as running:
        yield running


@pytest.fixture(autouse=True)
def quick_fetches(monkeypatch):
    monkeypatch.setattr(oidc, "FETCH_GAP_SECONDS", 0.05)


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


def signed(claims, key, **header):
    return jwt.encode(claims, jwt.PyJWK(key).key, key["alg"], {"kid": key["kid"], **header})


def with_public_key_as_secret(claims, key):
    public = jwt.PyJWK(key).key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    parts = ({"alg": "HS256", "kid": key["kid"]}, claims)
    text = b".".join(base64url_encode(json.dumps(part).encode()) for part in parts)
    return (text + b"." + base64url_encode(hmac.digest(public, text, "sha256"))).decode()


async def test_only_the_issuers_own_token_for_the_bridge_passes(rig, issuer):
    brief, good = issuer.token("ann", "https://brief.example.com/mcp"), issuer.token("ann")
    claims, (rsa_key, ec_key) = claims_of(good), issuer.keys
    head, _, signature = good.split(".")
    bad = {
        "expired": [brief],
        "public-key algorithm": [
            jwt.encode(claims, None, "none"),
            with_public_key_as_secret(claims, rsa_key),
        ],
        "Audience": [issuer.token("ann", "https://payroll.example.com/api")],
        "Invalid issuer": [signed(claims | {"iss": "https://other.example.com"}, rsa_key)],
        "none of the issuer's keys": [
            signed(claims, ec_key, kid=rsa_key["kid"]),
            signed(claims, rsa_key | {"alg": "PS256"}),
            signed(claims, new_key(), kid=rsa_key["kid"]),
            f"{head}.{issuer.token('bob').split('.')[1]}.{signature}",
            good.removesuffix(signature),
        ],
        "not yet valid": [signed(claims | {"nbf": time.time() + 600}, rsa_key)],
        '"exp"': [signed({name: claims[name] for name in claims.keys() - {"exp"}}, rsa_key)],
        "names a user": [signed(claims | {"sub": ""}, rsa_key)],
        "list of names": [signed(claims | {"groups": [{"name": "finance"}]}, rsa_key)],
        "is not valid": ["ann", "a.b.c", "e30.e30.", "x" * 40_000],
    }
    proxy = await rig.start(agents=AGENTS, upstream=UPSTREAM, oidc=issuer.settings, servers={})
    await anyio.sleep(max(claims_of(brief)["exp"] - time.time(), 0))
    async with httpx2.AsyncClient(base_url=proxy.url, trust_env=False) as http:
        for cause, tokens in bad.items():
            for token in tokens:
                for path, headers in [
                    ("/v1/messages", {"x-api-key": KEY, "x-bridge-user-token": token}),
                    ("/mcp", {"authorization": f"Bearer {token}"}),
                ]:
                    response = await http.post(path, headers=headers)
                    assert (response.status_code, cause in response.json()["error"]["message"]) == (401, True)
        assert (await http.post("/v1/messages", headers={"x-bridge-user-token": good})).status_code == 401
    assert rig.api.requests == []
    rig.play([Say("Hello.")])
    await proxy.chat(extra_headers={"x-bridge-user-token": good}).say("Hello")
    assert good not in str(rig.api.requests[0].headers)


async def test_groups_and_names_come_from_the_token_alone(rig, issuer, tmp_path):
    rules = [rule("allow", "k__write", groups=["finance"]), rule("allow", "k__crash", who={"is_user": True})]
    audit = tmp_path / "audit"
    proxy = await rig.start(
        agents=AGENTS, upstream=UPSTREAM, oidc=issuer.settings, rules=rules, audit_log=audit, search="off"
    )
    ann, bob = ({"x-bridge-user-token": issuer.token(name)} for name in ("ann", "bob"))
    callers = [ann, bob, bob | {"x-bridge-user": "ann"}, {"x-bridge-user": "ann"}, {"x-bridge-user": "bob"}]
    scopes = [(await proxy.bridge.identify({"x-api-key": KEY} | headers)).scope for headers in callers]
    assert [scope.user for scope in scopes] == ["ann", "bob", "bob", None, None]
    assert len({scope.id for scope in scopes}) == 4
    catalogs = [await proxy.bridge.gate.catalog(scope) for scope in scopes]
    assert ["k__write" in catalog.tools for catalog in catalogs] == [True, False, False, False, False]
    for headers in callers[:4]:
        rig.play(code("print(await k__write({'text': 'hello'}))"), [Say("Done.")])
        await proxy.chat(extra_headers=headers).say("Write")
    assert rig.calls("write") == [{"text": "hello"}]
    assert [(line["user"], line["rule"]) for line in read_lines(audit) if line["sent"]] == [("ann", "rule 1")]


async def test_keys_rotate_with_no_failed_request_and_a_withdrawn_one_stops(monkeypatch):
    with running_issuer() as issuer:
        verifier = oidc.Issuer(Oidc(issuer=f"{issuer.url}/", audience="bridge"))
        old = issuer.token("ann")
        assert await verifier.verify(old) == oidc.SignedUser("ann", frozenset({"finance", "staff"}))
        issuer.use(new_key("ES256"), *issuer.keys)
        new = issuer.token("cy")
        users = await asyncio.gather(*(verifier.verify(token) for token in [new, old] * 50))
        assert {user.name for user in users} == {"ann", "cy"}

        issuer.use(issuer.keys[0])
        monkeypatch.setattr(oidc, "KEY_SECONDS", 0)
        with pytest.raises(RequestError, match="none of the issuer's keys"):
            await verifier.verify(old)

        issuer.process.kill()
        issuer.process.wait()
        assert (await verifier.verify(new)).name == "cy"
        with pytest.raises(RequestError, match="cannot be checked") as down:
            await verifier.verify(old)
        assert down.value.status == 503


@pytest.mark.parametrize(
    ("claim", "extra", "groups"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["a", "b"]}}, {"a", "b"}),
        ("https://example.com/groups", {"https://example.com/groups": "a"}, {"a"}),
        ("groups", {}, set()),
        ("groups", {"_claim_names": {"groups": "src1"}}, None),
    ],
)
async def test_groups_are_read_as_issuers_write_them(issuer, claim, extra, groups):
    token = signed(claims_of(issuer.token("cy")) | extra, issuer.keys[0])
    assert (await oidc.Issuer(Oidc(**issuer.settings, groups_claim=claim)).verify(token)).groups == groups


async def test_an_mcp_client_finds_the_issuer_and_signs_its_user_in(issuer, tmp_path):
    async def open_url(url):
        async with httpx2.AsyncClient(trust_env=False) as browser:
            (await browser.get(url, follow_redirects=True)).raise_for_status()

    async def sign_in(auth, challenge):
        await authorize_in_browser(auth, challenge, open_url=open_url, timeout=20)

    settings = issuer.settings | {"scopes": ["tools"]}
    audit = tmp_path / "audit"
    async with http_bridge(
        agents=AGENTS, oidc=settings, rules=RULES, servers={"hr": hr()}, audit_log=audit
    ) as (_, url):
        auth = OAuthApp("test", store=InMemoryOAuthStore(), authorization_handler=sign_in).auth(
            url, user_id="local"
        )
        async with (
            httpx2.AsyncClient(auth=auth, timeout=120, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            await run_python(client, REFUND)
        async with http_client(url, {"authorization": f"Bearer {issuer.token('bob')}"}) as client:
            assert "NameError" in await run_python(client, REFUND)
    assert [(line["agent"], line["user"]) for line in read_lines(audit) if line["sent"]] == [(None, "ann")]


async def test_a_user_on_mcp_acts_as_the_agent_that_is_sent_or_configured(issuer):
    agents = AGENTS | {"people": {"token": "people-0123456789"}}
    user = {"x-bridge-user-token": issuer.token("ann")}
    async with http_bridge(agents=agents, oidc=issuer.settings | {"agent": "people"}) as (bridge, url):
        for headers, agent in [(user, "people"), (user | {"x-bridge-token": KEY}, "app")]:
            assert (await bridge.identify(headers, needs_agent=False)).scope.agent == agent
        async with httpx2.AsyncClient(trust_env=False) as http:
            assert (await http.post(url, headers=user | {"x-bridge-token": "wrong"})).status_code == 401
            asked = (await http.post(url, headers={"x-forwarded-proto": "https"})).headers["www-authenticate"]
    place = url.replace("http:", "https:").replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    assert asked == f'Bearer resource_metadata="{place}"'


@pytest.mark.parametrize(("path", "status"), [("", "ok"), ("/realms/wrong", "problem")])
def test_doctor_asks_the_issuer_for_its_keys(issuer, tmp_path, path, status):
    config = write_config(
        tmp_path, {}, f'port = 0\noidc = {{ issuer = "{issuer.url}{path}", audience = "a" }}'
    )
    report = json.loads(cli("doctor", "--json", "--config", config, status=int(status != "ok")).stdout)
    assert [check["status"] for check in report["checks"] if check["name"] == "issuer"] == [status]
