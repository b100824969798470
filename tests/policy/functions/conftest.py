import pytest

from supervisor_stream.policy.functions import FUNCTIONS
from supervisor_stream.policy.scope import Scope


@pytest.fixture(scope="session")
def new_scope():
    def make():
        return Scope(
            agent="support-7",
            tenant="acme",
            run="run-1",
            branch=None,
            intent=None,
            context={},
            scopes=[],
            vars={},
            now_ms=0,
            memory=lambda name: [],
            scopes_of=lambda agent: ["refunds.write"] if agent == "billing-1" else [],
        )

    return make


@pytest.fixture(scope="session")
def call(new_scope):
    """Calls a function as an expression would, with a full allowance of steps."""
    return lambda name, *values: FUNCTIONS[name].call(new_scope(), *values)
