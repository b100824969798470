"""OpenID Connect: the code flow with PKCE for browsers, JWTs as bearer tokens, and what their claims prove."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
from joserfc import jwt
from joserfc.errors import ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from supervisor_stream.console.access import Denied
from supervisor_stream.console.sessions import Identity, person_name
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.text import shorten

Claims = dict[str, Any]

_GOOGLE = "accounts.google.com"
_GMAIL = ("@gmail.com", "@googlemail.com")
# The directory that holds every personal Microsoft account.
_MICROSOFT_CONSUMERS = "9188040d-6c67-4c5b-b112-36a304b66dad"
# Entra sends no `email_verified`. Its optional `xms_edov` says that the directory owns the address's domain.
_PROOFS = ("email_verified", "xms_edov")
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
# Never HMAC or `none`: only the provider may be able to sign.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"]
# Providers add headers of their own, which joserfc refuses by default.
_REGISTRY = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
# Its default of 512 bytes has no room for a certificate chain in `x5c`.
_REGISTRY.max_header_length = 32 * 1024
# The console's clock may be two minutes off, and the provider's a little.
_LEEWAY_S = 150
_KEYS_FRESH_S = 600
_KEYS_RETRY_S = 10
_TIMEOUT_S = 10


def is_public(issuer: str) -> bool:
    """Whether anyone in the world can get an account there."""
    return urlsplit(issuer).hostname == _GOOGLE or _MICROSOFT_CONSUMERS in issuer.lower()


@dataclass(frozen=True, slots=True)
class Naming:
    name_claim: str = "email"
    groups_claim: str = "groups"
    trust_email: bool = False
    """Take an address that the provider says nothing about as verified."""

    def lacks_something(self, claims: Claims) -> bool:
        unproven = self.name_claim == "email" and not self.trust_email and not _proofs(claims)
        return unproven or any(_claim(claims, name) is None for name in (self.name_claim, self.groups_claim))

    def identity(self, claims: Claims) -> Identity:
        name = _claim(claims, self.name_claim)
        # Falling back on another claim would give one person two names, and so two votes.
        if not isinstance(name, str) or not name.strip():
            raise Denied(401, f"The token has no `{self.name_claim}` claim, which is what names a person here.")
        name = person_name(name)
        if self.name_claim == "email":
            self._require_proof(claims, name)
        # Keycloak writes a group as its path, `/finance`.
        groups = {group.removeprefix("/") for group in _texts(_claim(claims, self.groups_claim))}
        usable = sorted(group for group in groups if 0 < len(group) <= MAX_NAME_LENGTH)
        return Identity(name, usable, int(claims["exp"]), groups_missing=self._why_no_groups(claims))

    def _require_proof(self, claims: Claims, address: str) -> None:
        proofs = _proofs(claims)
        if not proofs and not self.trust_email:
            raise Denied(
                401,
                f"The provider does not say that it has verified the address {address}. Its tokens need "
                "`email_verified` or, from Entra, the optional claim `xms_edov`. Where only administrators "
                "can set an address, the console can run with --oidc-trust-email.",
            )
        if not all(proofs):
            raise Denied(401, f"The provider has not verified the address {address}.")
        # Anyone can open a Google account under a work address, and keep it after they lose the mailbox.
        if urlsplit(claims["iss"]).hostname == _GOOGLE and not (claims.get("hd") or address.endswith(_GMAIL)):
            raise Denied(
                401,
                f"Google does not vouch for {address}: this is a personal account under an outside address. "
                "Sign in with a Google Workspace or Gmail account.",
            )

    def _why_no_groups(self, claims: Claims) -> str | None:
        if _claim(claims, self.groups_claim) is not None:
            return None
        elsewhere = claims.get("_claim_names")
        too_many = claims.get("hasgroups") and self.groups_claim == "groups"
        if too_many or (isinstance(elsewhere, dict) and self.groups_claim in elsewhere):
            return (
                "The provider left the groups out of the token, as Entra does when there are too many. "
                "Have it send only the groups that are assigned to this application."
            )
        return f"The provider sent no `{self.groups_claim}` claim, so no group counts."


def with_user_info(claims: Claims, user_info: Claims) -> Claims:
    """The ID token's claims, completed. What either says of one address proves nothing about another."""
    if user_info.get("sub") != claims["sub"]:
        return claims
    if claims.get("email") is None:
        claims = _without(claims, "email", *_PROOFS)
    elif user_info.get("email") != claims["email"]:
        user_info = _without(user_info, *_PROOFS)
    return user_info | claims


def _texts(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _proofs(claims: Claims) -> list[bool]:
    """Some providers write a boolean as text."""
    return [str(claims[name]).lower() in ("true", "1") for name in _PROOFS if claims.get(name) is not None]


def _without(claims: Claims, *names: str) -> Claims:
    return {name: value for name, value in claims.items() if name not in names}


def _claim(claims: Claims, name: str) -> Any:
    """The claim of this name, else the nested one at this dotted path."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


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
        if client not in _texts(claims.get("aud")) or claims.get("azp", client) != client:
            raise Denied(401, "The ID token is for another client.")
        if claims.get("nonce") != nonce:
            raise Denied(401, "The ID token is for another sign-in.")
        naming = self.settings.naming
        if naming.lacks_something(claims) and (url := self._metadata.get("userinfo_endpoint")):
            bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
            claims = with_user_info(claims, await _ask("GET", url, headers=bearer))
        return naming.identity(claims)

    async def identify(self, token: str, service_of: Callable[[str], str | None] = lambda _: None) -> Identity:
        """`service_of` names the service account that a subject is, if it is one."""
        claims, settings = await self._verify(token), self.settings
        audiences = _texts(claims.get("aud"))
        if settings.audience:
            ours = settings.audience in audiences
        else:  # Keycloak's access tokens name their client only in `azp`
            ours = settings.client_id in (*audiences, claims.get("azp"))
        # A logout token is signed for this client too, and is told apart by `events`.
        if not ours or "events" in claims:
            raise Denied(401, "The token was not issued for this console.")
        if service := service_of(claims["sub"]):
            return Identity(service, [], int(claims["exp"]))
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
