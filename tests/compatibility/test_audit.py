"""Today's tools read the audit export, the heads and the public keys that the release wrote."""

from tests.compatibility.samples import POLICY, SAMPLES
from tests.support.programs import COMMAND, run

EXPORT = SAMPLES / "audit-export.jsonl"
VERIFY = [*COMMAND, "audit", "verify", "--public-keys", SAMPLES / "public.json", "--heads", SAMPLES / "heads.json"]


def test_the_export_verifies_against_the_saved_heads():
    assert "vouch for all 39 records" in run(*VERIFY, "--strict", EXPORT)


def test_a_changed_export_does_not_verify(tmp_path):
    (changed := tmp_path / "changed.jsonl").write_text(EXPORT.read_text().replace("Refund loop", "Refund test"))

    run(*VERIFY, changed, code=1)


def test_explain_tells_an_escalations_story():
    story = run(*COMMAND, "explain", "secret", EXPORT)

    assert "first-reviewer reviewed (approve)" in story
    assert "Result: escalated" in story


def test_a_backtest_finds_only_what_another_policy_would_change(tmp_path):
    backtest = [*COMMAND, "backtest", EXPORT, "--fail-on-change", "--jobs", "1", "--policy"]
    assert "No verdict changes, of 19 proposals" in run(*backtest, POLICY)

    (stricter := tmp_path / "policy.yaml").write_text(POLICY.read_text().replace("amount > 200", "amount > 100"))
    assert "paid" in run(*backtest, stricter, code=1)
