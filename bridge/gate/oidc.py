"""Verifies end users' tokens from an OpenID Connect issuer."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio
import structlog

from ..config.checks import is_private_or_https
from ..config.models import Oidc
from ..errors import BridgeError, RequestError
from ..jsonio import BAD_JSON, Json, loads

if TYPE_CHECKING:
    from jwt import PyJWK

log = structlog.get_logger()

# The algorithms for each type of key. With any other, a public key could pass for a shared secret.
_ALGORITHMS = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "EC": ("ES256", "ES384", "ES512"),
    "OKP": ("EdDSA",),
}
# Keys are fetched again at this age, so that one which the issuer has withdrawn stops working.
KEY_SECONDS = 300
# A token that matches no known key makes us fetch the keys again, but no more often than this.
FETCH_GAP_SECONDS = 1
_FETCH_SECONDS = 5
_CLOCK_SKEW_SECONDS = 60
_TOKEN_CHARS = 32_768


@dataclass(frozen=True, slots=True)
class SignedUser:
    name: str
    # None if the issuer left them out because there are too many.
    groups: frozenset[str] | None


class Issuer:
    """Verifies tokens with the issuer's published keys, which it fetches when they are first needed."""

    def __init__(self, settings: Oidc) -> None:
        self.settings = settings
        # The issuer's own spelling of its name, which may differ from the config's by a trailing slash.
        self._name = settings.issuer
        self._keys: list[PyJWK] = []
        self._fetched = -math.inf
        self._failure = ""
        self._fetching = anyio.Lock()

    async def verify(self, token: str) -> SignedUser:
        """Raises a 401 for a bad token, and a 503 if the keys that could tell cannot be fetched."""
        import jwt

        arrived = time.monotonic()
        try:
            if len(token) > _TOKEN_CHARS or not token.isascii():
                raise jwt.DecodeError("it is not a JWT")
            header = jwt.get_unverified_header(token)
            if not any(header.get("alg") in names for names in _ALGORITHMS.values()):
                raise jwt.InvalidAlgorithmError("it is not signed with a public-key algorithm")
            if arrived - self._fetched > KEY_SECONDS and not self._fetching.locked():
                await self._refresh(arrived)
            if (claims := self._claims(token, header)) is None:
                await self._refresh(arrived)
                claims = self._claims(token, header)
            if claims is None and self._failure:
                raise RequestError(503, f"The user's token cannot be checked: {self._failure}")
            if claims is None:
                raise jwt.InvalidSignatureError("none of the issuer's keys signed it")
            # The clock-skew leeway is for `nbf` and `iat` only. It must not extend a token's life.
            if int(claims["exp"]) <= time.time():
                raise jwt.ExpiredSignatureError
        except jwt.ExpiredSignatureError:
            raise _invalid("it has expired") from None
        except jwt.PyJWTError as error:
            raise _invalid(str(error)[:200]) from None
        return self._user(claims)

    def _claims(self, token: str, header: Json) -> Json | None:
        """None if no key that we hold signed the token."""
        import jwt

        for key in self._keys:
            if key.algorithm_name == header["alg"] and header.get("kid") in (None, key.key_id):
                try:
                    return jwt.decode(
                        token,
                        key,
                        [key.algorithm_name],
                        options={"require": ["exp"]},
                        audience=self.settings.audience,
                        issuer=self._name,
                        leeway=_CLOCK_SKEW_SECONDS,
                    )
                except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
                    continue
        return None

    def _user(self, claims: Json) -> SignedUser:
        user_claim, groups_claim = self.settings.user_claim, self.settings.groups_claim
        name = _claim(claims, user_claim)
        if type(name) not in (str, int) or name == "":
            raise _invalid(f"it has no claim {user_claim!r} that names a user")
        if user_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise _invalid("its email address is not verified")
        groups = _claim(claims, groups_claim)
        if groups is None:
            is_elsewhere = claims.get("hasgroups") or _claim(claims, f"_claim_names.{groups_claim}")
            return SignedUser(str(name), None if is_elsewhere else frozenset())
        names = groups if isinstance(groups, list) else [groups]
        if not all(type(group) in (str, int) for group in names):
            raise _invalid(f"its claim {groups_claim!r} is not a list of names")
        return SignedUser(str(name), frozenset(map(str, names)))

    async def _refresh(self, since: float) -> None:
        """Fetch the keys, unless another request has done so since then. On a failure the old keys stay."""
        async with self._fetching:
            if self._fetched >= since:
                return
            await anyio.sleep(max(self._fetched + FETCH_GAP_SECONDS - time.monotonic(), 0))
            started = time.monotonic()
            try:
                self._name, self._keys = await fetch_keys(self.settings.issuer)
                self._fetched, self._failure = started, ""
            except BridgeError as error:
                # Take the time after the fetch, so that all the requests that waited for it share this
                # failure.
                self._fetched, self._failure = time.monotonic(), str(error)
                log.error("cannot fetch the issuer's keys", error=self._failure)


def _invalid(cause: str) -> RequestError:
    return RequestError(401, f"The user's token is not valid: {cause}.")


def _claim(claims: Json, name: str) -> object:
    """The claim of that name, or else the one at that path, as in `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: object = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


async def fetch_keys(issuer: str) -> tuple[str, "list[PyJWK]"]:
    """The issuer's own spelling of its name, and each signing key once for each algorithm that it may use."""
    import jwt

    discovery = await _get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    name, url = str(discovery.get("issuer")), str(discovery.get("jwks_uri"))
    if name.rstrip("/") != issuer.rstrip("/"):
        raise BridgeError(f"the issuer calls itself {name[:200]!r}, so oidc.issuer should say that")
    if not is_private_or_https(url):
        raise BridgeError(f"the issuer's jwks_uri, {url[:200]!r}, is not an https:// URL")
    published = (await _get(url)).get("keys")
    keys = []
    for key in published if isinstance(published, list) else ():
        if isinstance(key, dict) and key.get("use", "sig") == "sig":
            for algorithm in _ALGORITHMS.get(str(key.get("kty")), ()):
                if key.get("alg", algorithm) == algorithm:
                    try:
                        keys.append(jwt.PyJWK(key, algorithm))
                    except (jwt.PyJWTError, ValueError) as error:
                        log.debug("a key of the issuer is left out", key=key.get("kid"), error=str(error))
    return name, keys


async def _get(url: str) -> Json:
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=_FETCH_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
            session.get(url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise BridgeError(f"{url} answered with status {response.status}")
            document = loads(await response.read())
    except (aiohttp.ClientError, TimeoutError, *BAD_JSON) as error:
        raise BridgeError(f"cannot read {url}: {str(error) or type(error).__name__}") from error
    if not isinstance(document, dict):
        raise BridgeError(f"{url} is not a JSON object")
    return document
