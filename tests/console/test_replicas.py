"""What `dev` cannot show. `scripts/check-keycloak` does the same with Keycloak as the provider."""

from tests.console import replicas
from tests.console.chromium import chromium_page
from tests.support.kafka import free_port


def sign_in(page):
    page.locator("[name=user]").fill("ana")
    page.keyboard.press("Enter")


def test_two_replicas_serve_one_session_behind_tls_and_no_reminder_is_lost_with_one(
    deployment, issuer, tenant, tmp_path
):
    with (
        replicas.behind_tls(deployment, issuer.url, tmp_path, free_port(), tenant) as both,
        chromium_page(ignore_https_errors=True) as page,
    ):
        replicas.review_through_both(both, deployment, tenant, page, sign_in)
        replicas.lose_a_replica(both, deployment, tenant, page)
