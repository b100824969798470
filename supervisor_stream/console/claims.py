"""What a provider's claims prove about a person: a name that it vouches for, and groups."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from supervisor_stream.console.access import Denied
from supervisor_stream.console.sessions import Identity, person_name
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH

Claims = dict[str, Any]

_GOOGLE = "accounts.google.com"
_GMAIL = ("@gmail.com", "@googlemail.com")
# The directory that holds every personal Microsoft account.
_MICROSOFT_CONSUMERS = "9188040d-6c67-4c5b-b112-36a304b66dad"
# Entra sends no `email_verified`. Its optional `xms_edov` says that the directory owns the address's domain.
_PROOFS = ("email_verified", "xms_edov")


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
        groups = {group.removeprefix("/") for group in texts(_claim(claims, self.groups_claim))}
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


def texts(value: Any) -> list[str]:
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
