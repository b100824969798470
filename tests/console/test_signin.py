"""Sign-in, tokens and roles, against the real `console` command."""

import asyncio
import subprocess
import sys
import time

import httpx
import pytest
from joserfc.jwk import ECKey

from supervisor_stream.console.access import Access, Denied
from supervisor_stream.console.sessions import Identity, Sessions
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from tests.console.deployment import Api, Browser, action, refund
from tests.console.issuer import ACCESS, CLIENT
from tests.support.kafka import wait_until


def sign_in(url, user, address="/"):
    return Browser(url).open(address).press("Continue", {"user": user})


def page_of(url, user, escalation):
    browser = sign_in(url, user).browser
    address = escalation["url"].split("/", 3)[3]
    return wait_until(lambda: (page := browser.open(address)).status == 200 and "Why it was" in page.text and page)


def test_a_link_leads_through_sign_in_and_back(console_url):
    page = sign_in(console_url, "ana", "/decisions?q=refund")

    assert str(page.response.url) == f"{console_url}/decisions?q=refund"
    cookie = next(c for c in page.response.history[-1].headers.get_list("set-cookie") if "session" in c)
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert page.browser.open("/account").press("Sign out").browser.http.get("/", follow_redirects=False).is_redirect


@pytest.mark.parametrize("target", ["//elsewhere.example", "@elsewhere.example", "https://elsewhere.example"])
def test_sign_in_never_ends_on_another_site(console_url, target):
    browser = Browser(console_url)
    form = browser.open(f"/auth/login?next={target}")
    browser.http.follow_redirects = False

    callback = form.press("Continue", {"user": "ana"}).response.headers["location"]

    assert browser.http.get(callback).headers["location"].startswith(f"{console_url}/")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nonce": "other"}, "another sign-in"),
        ({"aud": "other"}, "another client"),
        ({"exp": 1}, "expired"),
        ({"email_verified": None}, "does not say that it has verified"),
    ],
)
def test_a_wrong_id_token_signs_nobody_in(console_url, issuer, monkeypatch, changes, complaint):
    monkeypatch.setattr(issuer, "id_token_changes", changes)
    page = sign_in(console_url, "ana")
    assert (page.status, complaint in page.text) == (401, True)


def test_a_callback_from_another_browser_signs_nobody_in(console_url):
    form = Browser(console_url).open("/")
    form.browser.http.cookies.clear()
    assert "started in another browser" in form.press("Continue", {"user": "ana"}).text


def test_someone_in_more_groups_than_a_cookie_holds_keeps_those_that_matter(console_url):
    page = sign_in(console_url, "joiner", "/account")
    assert "Groups finance Sign out" in page.text.replace("Groupsfinance", "Groups finance")


def test_groups_that_the_provider_left_out_are_named_as_the_cause(console_url, issuer, deployment, tenant, monkeypatch):
    overage = {"groups": None, "_claim_names": {"groups": "src1"}}
    monkeypatch.setattr(issuer, "id_token_changes", overage)
    escalation = deployment.escalate(tenant, refund(5000))
    cause = "when there are too many"

    assert cause in sign_in(console_url, "ana").text
    assert cause in Api(console_url, issuer.token("ana", **overage)).http.get("/me").json()["error"]
    # Root has a role by name, but the queue asks for a group.
    assert cause in Api(console_url, issuer.token("root", **overage)).review(escalation).json()["reason"]
    assert cause in page_of(console_url, "root", escalation).text


@pytest.mark.parametrize("ahead_s", [-120, 120])
def test_a_fresh_token_is_accepted_by_a_console_whose_clock_is_two_minutes_off(console_url, issuer, ahead_s):
    issued = int(time.time()) - ahead_s
    token = issuer.token("ana", iat=issued, nbf=issued, exp=issued + 60)
    assert Api(console_url, token).get("/me")["by"] == "ana@example.com"


def test_someone_with_no_role_is_told_so(console_url):
    page = sign_in(console_url, "stranger")
    assert (page.status, "stranger@example.com has no role" in page.text) == (403, True)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "missing_claim"),
        ({"iss": "https://other.example"}, "invalid_claim"),
        ({"aud": "account", "azp": "other"}, "not issued for this console"),
        ({"events": {}}, "not issued for this console"),
        ({"key": ECKey.generate_key("P-256")}, "bad_signature"),
        ({"email": None}, "no `email` claim"),
        ({"email_verified": False}, "not verified"),
        ({"email_verified": None}, "`xms_edov`"),
    ],
)
def test_a_wrong_bearer_token_is_refused_with_its_cause(console_url, issuer, changes, complaint):
    answer = Api(console_url, issuer.token("ana", **changes)).http.get("/escalations")
    assert (answer.status_code, complaint in answer.json()["error"]) == (401, True)


def test_no_token_garbage_a_cookie_and_a_local_token_are_refused(console_url, deployment):
    assert httpx.get(f"{console_url}/api/v1/escalations").status_code == 401
    assert sign_in(console_url, "ana").browser.http.get("/api/v1/escalations").status_code == 401
    for token in ("garbage", "a.b.c", "eyJhbGciOiJub25lIn0.e30.", deployment.console.token("root@example.com")):
        assert Api(console_url, token).http.get("/me").status_code == 401
    assert httpx.get(deployment.console.link().replace(deployment.console.url, console_url)).status_code == 404


def test_a_token_that_names_its_client_only_in_azp_is_accepted(console_url, issuer):
    me = Api(console_url, issuer.token("ana", aud=None, azp=CLIENT)).get("/me")
    assert (me["by"], me["groups"], me["tenants"]["operator"]) == ("ana@example.com", ["finance"], [])


def test_a_wrong_role_or_tenant_is_refused_and_sees_nothing(console_url, issuer, deployment, tenant):
    escalation = deployment.escalate(tenant, refund(5000))
    viewer, reviewer, operator, far = (Api(console_url, issuer.token(name)) for name in ("vi", "ana", "op", "far"))
    wait_until(lambda: viewer.get("/escalations", tenant=tenant)["total"])

    refused = [
        viewer.review(escalation),
        far.review(escalation),
        reviewer.command("halt", tenant),
        operator.command("halt", "*"),
        reviewer.command("forget", tenant, memory="files", key=["r"]),
        far.http.get("/proposal", params={"tenant": tenant, "id": escalation["id"]}),
        far.http.get("/decisions", params={"tenant": tenant}),
    ]

    assert [answer.status_code for answer in refused] == [403] * 7
    assert deployment.records(topics.COMMANDS, tenant) == []
    for path in ("/escalations", "/decisions", "/budgets", "/unknown-steps", "/stopped-runs"):
        assert far.get(path)["total"] == 0
    assert tenant not in sign_in(console_url, "far").response.text
    assert "You can look, but not answer" in page_of(console_url, "vi", escalation).text


def test_r5_one_person_has_one_vote_by_cookie_and_by_either_token(console_url, issuer, deployment, tenant):
    escalation = deployment.escalate(tenant, action("wire", amount=1))
    page = page_of(console_url, "ana", escalation)

    assert "still needs 1 more approval" in page.press("Approve", {"by": "bo", "groups": "treasury"}).text

    own_token = page.browser.open("/account").press("Make a token").text.split("SUPERVISOR_TOKEN=")[1].split()[0]
    for token in (issuer.token("ana"), own_token):
        assert "ana@example.com has already approved" in Api(console_url, token).review(escalation).json()["reason"]
    sent = deployment.records(topics.COMMANDS, tenant)
    assert {(command["by"], *command["groups"]) for command in sent} == {("ana@example.com", "finance")}
    assert page.browser.open("/account").press("Sign out", {"do": "become", "name": "bo"}).status == 403


def test_a_cross_site_form_post_is_refused(console_url, deployment, tenant):
    page = page_of(console_url, "ana", deployment.escalate(tenant, refund(5000)))

    attempts = [
        page.press("Approve", headers={"Origin": "https://elsewhere.example"}),
        page.press("Approve", headers={"Sec-Fetch-Site": "same-site"}),
        page.press("Approve", {"csrf": ""}, headers={}),
        page.press("Approve", {"csrf": sign_in(console_url, "vi", "/account").field("csrf")}),
    ]

    assert [attempt.status for attempt in attempts] == [403] * 4
    assert deployment.records(topics.COMMANDS, tenant) == []


def test_a_form_sent_after_sign_in_ran_out_shows_what_was_typed(console_url, deployment, tenant):
    page = page_of(console_url, "ana", deployment.escalate(tenant, refund(5000)))
    page.browser.http.cookies.clear()

    after = page.press("Reject", {"comment": "A long explanation"})

    assert (after.status, "A long explanation" in after.text) == (401, True)


def test_what_the_console_signs_serves_one_purpose_until_it_expires():
    sessions, ana = Sessions(b"secret", "realm"), Identity("ana", [], int(time.time()) + 600)
    assert Sessions(b"secret", "realm").identify("session", sessions.issue("session", ana)) == ana
    with pytest.raises(Denied, match="not valid"):
        sessions.identify("token", sessions.issue("session", ana))
    with pytest.raises(Denied, match="expired"):
        sessions.identify("token", sessions.issue("token", Identity("ana", [], 1)))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "Expected `object`"),
        (ACCESS.replace("role: viewer", "role: admin"), "use one of viewer, reviewer, operator"),
        (ACCESS.replace("tenants:", "tenant:"), "unknown field `tenant`"),
        (ACCESS.replace('["*"]', "[*]"), r'(?s)access.yaml:8.*put quotes round "\*"'),
        (ACCESS + "roles: []", "duplicate key"),
    ],
)
async def test_a_bad_access_file_is_named_and_leaves_the_last_good_one(tmp_path, text, complaint, caplog, monkeypatch):
    monkeypatch.setattr("supervisor_stream.service.files.POLL_S", 0.01)
    path = tmp_path / "access.yaml"
    path.write_text(ACCESS)
    access = Access.load(path)
    path.write_text(text)

    with pytest.raises(SupervisorError, match=complaint):
        Access.load(path)
    following = asyncio.create_task(access.follow())
    await asyncio.to_thread(wait_until, lambda: "The last good access file stays in force" in caplog.text, 30)
    assert access.person("root@example.com", []).may("operator", "*")

    path.write_text(ACCESS.replace("Root", "Other"))
    await asyncio.to_thread(wait_until, lambda: not access.person("root@example.com", []).may("viewer", "acme"), 30)
    following.cancel()


def test_the_console_refuses_to_start_without_sign_in():
    done = subprocess.run([sys.executable, "-m", "supervisor_stream", "console"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "does not start without sign-in" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_access_file_saved_on_windows_reads_the_same_or_says_how_to_save_it(tmp_path, encoding):
    path, text = tmp_path / "access.yaml", f"# Zoë's team\n{ACCESS}".replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert Access.load(path).person("root@example.com", []).may("operator", "*")

    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(SupervisorError, match="save it as UTF-8"):
        Access.load(path)
