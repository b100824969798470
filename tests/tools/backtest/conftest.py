import pytest


@pytest.fixture
def backtest(ledger, cli):
    def run(policy, *options, path=None):
        ran = cli("backtest", path or ledger.export(), "--policy", ledger.policy_file(policy), "--json", *options)
        assert ran.status == 0, ran.err
        return ran.json

    return run
