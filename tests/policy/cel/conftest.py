import pytest

from supervisor_stream.policy.cel import CompileError, compile_expression
from supervisor_stream.policy.scope import ExpressionError, Scope

NOW_MS = 1_799_143_200_000  # Tuesday 2027-01-05T10:00:00Z


class Desk:
    """Evaluates expressions for one support agent."""

    def scope(self, **args):
        memories = {"seen": ["c-1", "c-2"]}
        return Scope(
            agent="support-7",
            tenant="acme",
            run="ticket-1",
            branch=None,
            intent="Refund an order",
            context={"channel": "chat"},
            scopes=["orders.read"],
            vars={"limit": 1000},
            now_ms=NOW_MS,
            memory=lambda name: memories.get(name, []),
            scopes_of=lambda agent: [f"{agent}.read"],
            action="refund",
            args=args,
        )

    def value(self, source, **args):
        return compile_expression(source).evaluate(self.scope(**args))

    def error(self, source, **args):
        with pytest.raises(ExpressionError) as caught:
            self.value(source, **args)
        return str(caught.value)

    def refusal(self, source):
        with pytest.raises(CompileError) as caught:
            compile_expression(source)
        return caught.value


@pytest.fixture
def desk():
    return Desk()
