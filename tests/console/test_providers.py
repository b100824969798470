"""Whose name counts, by the claims that each provider sends."""

import pytest
from joserfc import jwt

from supervisor_stream.console import auth, oidc
from supervisor_stream.console.access import Access, Assignment, Denied
from supervisor_stream.console.oidc import Naming, with_user_info
from supervisor_stream.protocol.errors import SupervisorError
from tests.console.issuer import CLIENT, Issuer
from tests.console.test_views import new_console

ANA = {"sub": "1", "exp": 1, "email": "Ana@example.com"}
KEYCLOAK = ANA | {"iss": "https://id.example.com/realms/main"}
ENTRA = ANA | {"iss": "https://login.microsoftonline.com/d1/v2.0", "preferred_username": "ana@example.com"}
GOOGLE = ANA | {"iss": "https://accounts.google.com", "email_verified": True}


@pytest.mark.parametrize(
    ("naming", "claims"),
    [
        (Naming(), KEYCLOAK | {"email_verified": True}),
        (Naming(), KEYCLOAK | {"email_verified": "true"}),
        (Naming(), ENTRA | {"xms_edov": True}),
        (Naming("upn"), ENTRA | {"email": "boss@example.com", "upn": "ana@example.com"}),
        (Naming(), GOOGLE | {"hd": "example.com"}),
        (Naming(trust_email=True), KEYCLOAK),
    ],
)
def test_a_name_that_the_provider_vouches_for_counts(naming, claims):
    assert naming.identity(claims).by == "ana@example.com"


@pytest.mark.parametrize(
    ("naming", "claims", "complaint"),
    [
        (Naming(), ENTRA, "optional claim `xms_edov`"),
        (Naming(), ENTRA | {"xms_edov": False}, "has not verified"),
        (Naming(), KEYCLOAK | {"email_verified": "False"}, "has not verified"),
        (Naming(trust_email=True), KEYCLOAK | {"email_verified": False}, "has not verified"),
        (Naming(), GOOGLE, "personal account"),
        (Naming(trust_email=True), GOOGLE, "personal account"),
    ],
)
def test_any_other_name_is_refused_with_the_cause(naming, claims, complaint):
    with pytest.raises(Denied, match=complaint):
        naming.identity(claims)


def test_proof_of_one_address_is_no_proof_of_another():
    proven = {"sub": "1", "email": ANA["email"], "email_verified": True}
    assert Naming().identity(with_user_info(KEYCLOAK, proven)).by == "ana@example.com"

    for claims, user_info in [
        (KEYCLOAK, proven | {"email": "other@example.com"}),
        (KEYCLOAK, proven | {"sub": "2"}),
        (KEYCLOAK | {"email": None, "email_verified": True}, ANA),
    ]:
        with pytest.raises(Denied, match="does not say"):
            Naming().identity(with_user_info(claims, user_info))


def test_everyone_in_the_access_file_is_not_everyone_with_a_google_account():
    roles = [
        Assignment(who=["*"], role="operator", tenants=["*"]),
        Assignment(who=["*@Example.com", "bo@gmail.com"], role="viewer", tenants=["acme"]),
    ]
    console = new_console(access=Access(roles), oidc=oidc.OidcSettings(GOOGLE["iss"], "client"))

    def admit(address, **more):
        return auth.admit(console, Naming().identity(GOOGLE | {"email": address} | more)).tenants

    assert admit("ana@example.com", hd="example.com") == {"viewer": ["acme"], "reviewer": [], "operator": []}
    assert admit("bo@gmail.com")["viewer"] == ["acme"]
    for address, more in [("stranger@gmail.com", {}), ("ana@notexample.com", {"hd": "notexample.com"})]:
        with pytest.raises(Denied, match=r"`\*` does not count"):
            admit(address, **more)


@pytest.mark.parametrize(
    ("more", "cause"),
    [({"hasgroups": True}, "too many"), ({"_claim_names": {"groups": "src1"}}, "too many"), ({}, "no `groups` claim")],
)
def test_missing_groups_have_a_cause(more, cause):
    claims = ENTRA | {"xms_edov": True} | more
    assert cause in Naming().identity(claims).groups_missing
    assert Naming(groups_claim="roles").identity(claims | {"roles": ["finance"]}).groups_missing is None


async def test_an_issuer_that_stands_for_every_entra_directory_is_refused(monkeypatch):
    async def configuration(*_):
        endpoints = dict.fromkeys(("authorization_endpoint", "token_endpoint", "jwks_uri"), "")
        return endpoints | {"issuer": "https://login.example.com/{tenantid}/v2.0"}

    monkeypatch.setattr(oidc, "_ask", configuration)
    with pytest.raises(SupervisorError, match="every Entra directory"):
        await oidc.Provider(oidc.OidcSettings("https://login.example.com/common/v2.0", "client")).discover()


async def test_a_token_whose_header_carries_a_certificate_chain_is_accepted():
    header = {"alg": "ES256", "kid": "one", "x5c": ["A" * 2_000] * 3}
    with Issuer() as issuer:
        claims = jwt.decode(issuer.token("ana"), issuer.key).claims
        token = jwt.encode(header, claims, issuer.key)
        provider = oidc.Provider(oidc.OidcSettings(issuer.url, CLIENT))
        await provider.discover()
        assert (await provider.identify(token)).by == "ana@example.com"
