"""A real OpenID Connect issuer, `oidc-provider`, and a user's way of getting a token from it."""

import secrets
import shutil
import subprocess
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.outside import ROOT

_REDIRECT = "http://127.0.0.1/done"


def new_key(algorithm="RS256"):
    """A private JWK."""
    is_rsa = algorithm[:2] in ("RS", "PS")
    key = rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())
    jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True)
    jwk.pop("key_ops", None)
    return jwk | {"alg": algorithm, "kid": secrets.token_hex(4), "use": "sig"}


class Issuer:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()
        self.settings = {"issuer": self.url, "audience": "bridge"}
        self.use(new_key(), new_key("ES256"))

    def use(self, *keys):
        """Publish these keys, and sign with the first."""
        self.keys = keys
        httpx2.post(f"{self.url}/keys", json=keys, trust_env=False).raise_for_status()

    def browse(self, url):
        """Follow the issuer's redirects as a browser does, and return the first that leads elsewhere."""
        with httpx2.Client(trust_env=False) as browser:
            while str(url).startswith(f"{self.url}/"):
                response = browser.get(url)
                assert response.next_request, response.text
                url = response.next_request.url
        return url

    def token(self, user, resource="https://bridge.example.com/mcp"):
        verifier = secrets.token_urlsafe(48)
        client = {"client_id": "app", "redirect_uri": _REDIRECT}
        query = client | {
            "response_type": "code",
            "scope": "tools",
            "resource": resource,
            "login_hint": user,
            "code_challenge": urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        code = self.browse(httpx2.URL(f"{self.url}/auth", params=query)).params["code"]
        form = client | {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        return httpx2.post(f"{self.url}/token", data=form, trust_env=False).json()["access_token"]


@contextmanager
def running_issuer():
    folder = ROOT / ".tools" / "oidc"
    node = shutil.which("node", path=ROOT / ".tools/node22/bin") or shutil.which("node")
    if not (node and folder.exists()):
        pytest.skip("needs oidc-provider, which `make test` installs")
    command = [node, Path(__file__).with_name("issuer.mjs"), folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Issuer(process)
        finally:
            process.kill()
