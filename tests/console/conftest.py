import pytest

from tests.console.chromium import SCREENS, chromium, new_page
from tests.console.deployment import POLICY, ConsoleDeployment, new_tenant
from tests.console.issuer import Issuer, console_process


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    """One processor and one console for all the tests that stop neither. Each test has a tenant of its own."""
    with ConsoleDeployment.running(kafka.broker, "console.", POLICY, tmp_path_factory.mktemp("console")) as shared:
        shared.serve(trace_url="https://traces.example.com/trace/{trace_id}")
        yield shared


@pytest.fixture
def tenant():
    return new_tenant()


@pytest.fixture(scope="package")
def issuer():
    with Issuer() as provider:
        yield provider


@pytest.fixture(scope="package")
def console_url(deployment, issuer, tmp_path_factory):
    """A second replica, started by the real command, with OpenID Connect sign-in."""
    with console_process(deployment, issuer.url, tmp_path_factory.mktemp("replica")) as process:
        yield process.url


@pytest.fixture(scope="module")
def real_browser():
    with chromium() as running:
        yield running


@pytest.fixture(params=SCREENS)
def stranger(real_browser, request):
    """Whatever a test does, no script fails and no page is wider than the screen."""
    with new_page(real_browser, **SCREENS[request.param]) as page:
        page.screen, errors = request.param, []
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
        assert errors == []
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def page(stranger, deployment):
    stranger.context.request.get(deployment.console.link("ana"), max_redirects=0)
    return stranger
