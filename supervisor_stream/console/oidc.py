"""OpenID Connect: the code flow with PKCE for browsers, and the provider's JWTs as bearer tokens."""

import asyncio
import base64
import hashlib
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
from joserfc import jwt
from joserfc.errors import ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from supervisor_stream.console.access import Denied
from supervisor_stream.console.claims import Naming, texts, with_user_info
from supervisor_stream.console.sessions import Identity
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import shorten

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
# Never HMAC or `none`: only the provider may be able to sign.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]
# Providers add headers of their own, which joserfc refuses by default.
_REGISTRY = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
# The console's clock may be two minutes off, and the provider's a little.
_LEEWAY_S = 150
_KEYS_FRESH_S = 600
_KEYS_RETRY_S = 10
_TIMEOUT_S = 10


@dataclass(frozen=True, slots=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    audience: str | None = None
    """If set, a bearer token must name it in `aud`. Otherwise its `aud` or `azp` must be the client."""
    scopes: str = "openid email profile"
    naming: Naming = field(default_factory=Naming)


class Provider:
    def __init__(self, settings: OidcSettings) -> None:
        self.settings = settings
        self._metadata: dict[str, Any] = {}
        self._keys = KeySet([])
        self._keys_asked_s = float("-inf")
        self._asking = asyncio.Lock()

    async def discover(self) -> None:
        """Raises `SupervisorError`."""
        issuer = self.settings.issuer
        parts = urlsplit(issuer)
        if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in LOOPBACK_HOSTS):
            raise SupervisorError(f"The issuer {issuer} is not an https:// address.", fix="check --oidc-issuer")
        try:
            self._metadata = await _ask("GET", issuer.rstrip("/") + "/.well-known/openid-configuration")
            for name in ("issuer", "authorization_endpoint", "token_endpoint", "jwks_uri"):
                if not isinstance(self._metadata.get(name), str):
                    raise Denied(502, f"The provider's configuration has no `{name}`.")
            if "{tenantid}" in self._metadata["issuer"]:
                raise SupervisorError(
                    f"The issuer {issuer} stands for every Entra directory, and anyone can make one.",
                    fix="put your directory's id in --oidc-issuer: https://login.microsoftonline.com/ID/v2.0",
                )
            if self._metadata["issuer"].rstrip("/") != issuer.rstrip("/"):
                raise Denied(502, f"The provider calls itself {self._metadata['issuer']}, not {issuer}.")
            await self._refresh_keys(0)
        except Denied as error:
            raise SupervisorError(error.message, fix="check --oidc-issuer") from None

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": redirect_uri,
            "scope": self.settings.scopes,
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        return str(httpx.URL(self._metadata["authorization_endpoint"]).copy_merge_params(query))

    async def redeem(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> Identity:
        client, secret = self.settings.client_id, self.settings.client_secret
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
        form |= {"code_verifier": verifier, "client_id": client}
        methods = self._metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        auth = (quote(client, safe=""), quote(secret, safe="")) if secret and "client_secret_basic" in methods else None
        if secret and not auth:
            form["client_secret"] = secret
        tokens = await _ask("POST", self._metadata["token_endpoint"], data=form, auth=auth)
        claims = await self._verify(str(tokens.get("id_token")))
        if client not in texts(claims.get("aud")) or claims.get("azp", client) != client:
            raise Denied(401, "The ID token is for another client.")
        if claims.get("nonce") != nonce:
            raise Denied(401, "The ID token is for another sign-in.")
        naming = self.settings.naming
        if naming.lacks_something(claims) and (url := self._metadata.get("userinfo_endpoint")):
            bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
            claims = with_user_info(claims, await _ask("GET", url, headers=bearer))
        return naming.identity(claims)

    async def identify(self, token: str) -> Identity:
        claims, settings = await self._verify(token), self.settings
        audiences = texts(claims.get("aud"))
        if settings.audience:
            ours = settings.audience in audiences
        else:  # Keycloak's access tokens name their client only in `azp`
            ours = settings.client_id in (*audiences, claims.get("azp"))
        # A logout token is signed for this client too, and is told apart by `events`.
        if not ours or "events" in claims:
            raise Denied(401, "The token was not issued for this console.")
        return settings.naming.identity(claims)

    async def _verify(self, token: str) -> dict[str, Any]:
        try:
            await self._refresh_keys(_KEYS_FRESH_S)
            try:
                claims = jwt.decode(token, self._keys, registry=_REGISTRY).claims
            except InvalidKeyIdError:
                await self._refresh_keys(_KEYS_RETRY_S)
                claims = jwt.decode(token, self._keys, registry=_REGISTRY).claims
            jwt.JWTClaimsRegistry(
                leeway=_LEEWAY_S,
                iss={"essential": True, "value": self._metadata["issuer"]},
                exp={"essential": True},
                sub={"essential": True},
            ).validate(claims)
        except ExpiredTokenError:
            raise Denied(401, "The token has expired.") from None
        except (JoseError, ValueError, TypeError, AttributeError) as error:
            cause = error.error if isinstance(error, JoseError) else "it is not a JWT"
            raise Denied(401, f"The token is not a valid one from {self.settings.issuer} ({cause}).") from None
        return claims

    async def _refresh_keys(self, older_than_s: int) -> None:
        async with self._asking:
            if time.monotonic() - self._keys_asked_s < older_than_s:
                return
            self._keys_asked_s = time.monotonic()
            try:
                published: Any = await _ask("GET", self._metadata["jwks_uri"])
                signing = [key for key in published["keys"] if key.get("use", "sig") == "sig"]
                self._keys = KeySet.import_key_set({"keys": signing})
            except (Denied, JoseError, KeyError, ValueError) as error:
                # The keys in hand still serve while the provider is away.
                if not self._keys.keys:
                    raise Denied(502, f"The provider's keys cannot be read: {error}") from None


async def _ask(method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        async with httpx.AsyncClient(timeout=_TIMEOUT_S) as client:
            response = await client.request(method, url, **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Denied(
            502, f"The sign-in provider cannot be reached at {url}: {error or type(error).__name__}."
        ) from None
    try:
        body = response.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise Denied(502, f"The sign-in provider answered {response.status_code} at {url}, with no JSON object.")
    if response.status_code != 200:
        cause = shorten(str(body.get("error_description") or body.get("error")), 300)
        raise Denied(502, f"The sign-in provider answered {response.status_code} at {url}: {cause}")
    return body
