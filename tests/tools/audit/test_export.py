import csv
import json

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.tools.audit.log import Stored
from supervisor_stream.tools.audit.tail import Filter
from tests.support.desk import act
from tests.tools.audit.ledger import POLICY, SECRET, refund


@pytest.fixture
def two_tenants(ledger):
    for number in range(6):
        ledger.succeed(refund(900))
        ledger.propose(refund(2000), tenant="bigco", agent="bigco-bot", id=f"bigco-{number}")
        ledger.propose(refund(2000))
        if number == 3:
            ledger.command("halt", tenant="*", action="refund")
        ledger.wait(hours=3)
    return ledger


def test_a_tenants_export_holds_nothing_of_another_and_still_backtests(two_tenants, cli):
    path = two_tenants.export(tenants=["acme"])
    assert "bigco" in two_tenants.export().read_text()
    assert "bigco" not in path.read_text() and "2512" not in path.read_text()

    same = cli("backtest", path, "--policy", two_tenants.policy_file(), "--json").json
    assert (same["proposals"], same["changed"]) == (12, 0)
    assert "gap" not in [assumption["kind"] for assumption in same["assumptions"]]
    lower = two_tenants.policy_file(POLICY.replace("auto_refund: 1000", "auto_refund: 100"))
    assert cli("backtest", path, "--policy", lower, "--json").json["changed"] == 4  # the rest were halted


@pytest.fixture
def halted_by_globs(ledger):
    ledger.propose(refund(1), tenant="a-rival")
    ledger.command("halt", tenant="a-rival", agent="rival-bot")
    ledger.command("halt", tenant="rival-*")
    ledger.command("halt", tenant="a*")
    assert ledger.propose(refund(1)).state == "blocked"
    for _ in range(2):
        assert "rival-bot" in ledger.command("resume", tenant="a*", id="again").reason
    join = {"executor": "rival-tools", "group": "g", "partitions": [0]}
    ledger.send(topics.OUTCOMES, {"id": "j", "tenant": "a-rival", "step": 0, "status": "unknown", "join": join})
    assert ledger.propose(refund(1)).state == "approved"
    return ledger


def test_a_halt_of_many_tenants_is_in_the_export_of_each_and_tells_nothing_of_the_others(halted_by_globs, cli):
    path, policy = halted_by_globs.export(tenants=["acme"]), halted_by_globs.policy_file()
    assert "rival" not in path.read_text()
    assert cli("backtest", path, "--policy", policy, "--fail-on-change").status == 0
    assert (
        cli("backtest", halted_by_globs.export(), "--policy", policy, "--tenant", "acme", "--fail-on-change").status
        == 0
    )


def test_following_one_tenant_shows_the_halts_that_cover_it_and_nothing_of_the_others(halted_by_globs):
    wanted = Filter(tenants=("acm?",))
    records = zip(halted_by_globs.audit, halted_by_globs.committed(), strict=True)
    shown = [wanted.narrowed(record, stored.value) for record, stored in records if wanted.admits(record)]

    assert [record.tenant for record, _ in shown] == ["a*", "acme", "a*", "a*", "acme"]
    assert not any(b"rival" in value for _, value in shown)


def test_a_tenants_own_settings_stay_in_its_export(two_tenants, cli):
    path = two_tenants.export(tenants=["bigco", "smallco"])
    assert "2512.50" in path.read_text() and "acme" not in path.read_text()
    assert cli("backtest", path, "--policy", two_tenants.policy_file(), "--fail-on-change").status == 0


def test_a_filtered_export_says_how_much_can_be_verified(two_tenants, cli):
    path, keys = two_tenants.export(tenants=["acme"]), ("--public-keys", two_tenants.keys)
    found = cli("audit", "verify", path, *keys, "--json").json
    assert found["intact"] and 0 < found["vouched"] < found["records"]
    assert "The export is filtered (the tenant acme)" in cli("audit", "verify", path, *keys).out
    assert cli("audit", "verify", path, *keys, "--strict").status == 1

    path.write_text(path.read_text().replace('"amount":900', '"amount":9'))
    assert cli("audit", "verify", path, *keys).status == 1


def test_an_export_by_time_has_the_policy_that_was_in_force(two_tenants, cli):
    since, until = two_tenants.time(hours=-12), two_tenants.time(hours=-3)
    path = two_tenants.export(since=since, until=until)
    first, *rest = [json.loads(line)["record"] for line in path.read_text().splitlines()[1:-1]]
    assert first["kind"] == "policy"
    assert [record["seq"] for record in rest] == [r.seq for r in two_tenants.audit if since <= r.at < until]
    assert cli("audit", "verify", path, "--public-keys", two_tenants.keys).status == 0


def test_bytes_that_are_not_json_survive_an_export(ledger, cli):
    ledger.succeed(refund(1))
    first, *rest = ledger.committed()
    for junk in (b"\xff\n{", b'{"a":\n1}', b" {}", b""):
        found = cli("audit", "verify", ledger.export([first, Stored(0, 77, junk), *rest]), "--json").json
        assert [(fault["kind"], fault["offset"]) for fault in found["faults"]] == [("inserted", 77)]


def test_a_csv_cell_never_starts_a_formula(ledger):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    for name in [*names, 'plain, "quoted"\n']:
        ledger.propose(refund(1), id=name, agent=name)
    with ledger.export(as_csv=True).open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.DictReader(file)
    assert [row["id"] for row in rows] == [*(f"'{name}" for name in names), 'plain, "quoted"\n']
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@\t\r"))]
    assert json.loads(rows[0]["input"])["actions"] == [refund(1)]


def test_sensitive_arguments_are_in_no_export(ledger):
    ledger.succeed(act("set_password", user="ana", password=SECRET))
    ledger.propose(act("set_password", user="ana", pasword=SECRET))
    ledger.send(topics.PROPOSALS, b'{"password": "%s' % SECRET.encode())
    for path in (ledger.export(), ledger.export(tenants=["acme"]), ledger.export(as_csv=True)):
        assert "sensitive:" in path.read_text() and SECRET not in path.read_text()
