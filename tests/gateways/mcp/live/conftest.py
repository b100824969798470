import uuid

import pytest

from tests.gateways.mcp.live.deployment import POLICY, TILL, McpDeployment


@pytest.fixture(scope="package")
def site(kafka, tmp_path_factory):
    with McpDeployment.running(kafka.broker, "mcp.", POLICY, tmp_path_factory.mktemp("mcp"), 1) as shared:
        yield shared


@pytest.fixture(scope="package")
def till(site):
    """The till's tool list, with its executor running."""
    options = ["--trust-read-only", "--no-effect", "decl*", "--pass-env", "TILL_SECRET"]
    with site.executor("till", *options, "--", *TILL, site.ledger, env={"TILL_SECRET": "1"}) as executor:
        tools = site.save_tools("till", "--", *TILL, site.ledger)
        executor.wait_for("is ready")
        yield tools


@pytest.fixture
def customer():
    return uuid.uuid4().hex
