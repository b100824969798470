"""`spend`, `adjust --remove`, and warnings about budgets."""

from standardwebhooks import Webhook

from tests.console.deployment import action
from tests.console.operating.story import refund, work
from tests.console.test_notifications import SECRET, hook, receiver, replica, write  # noqa: F401
from tests.support.kafka import wait_until


def test_spend_prints_a_table_json_or_csv(ana, deployment, tenant):
    work(deployment, tenant, "=cmd")
    only = "--tenant", tenant, "--budget", "daily-refunds"

    table = ana("spend", "--by", "agent", "--by", "action", *only)
    assert [line.split() for line in table.out.splitlines()[:3]] == [
        ["AGENT", "ACTION", "BUDGET", "CHARGED", "IN-DOUBT"],
        ["=cmd", "refund", "daily-refunds", "2,905.50", "300"],
        ["(total)", "-", "daily-refunds", "2,905.50", "300"],
    ]
    assert (table.status, "Audit reaches back to 20" in table.out) == (0, True)
    assert '"\'=cmd","daily-refunds","2905.5"' in ana("spend", "--by", "agent", "--csv", *only).out
    assert ana("resolve", "=cmd-doubt", "--status", "failed", "--tenant", tenant).status == 0
    wait_until(lambda: ana("spend", "--json", *only).json["totals"][0]["charged"] == 2605.5)
    assert "Nothing was charged" in ana("spend", "--period", "last-month", *only).out
    assert "There is no period `soon`" in ana("spend", "--period", "soon").err


def test_spend_fails_and_says_why_when_audit_has_only_a_part(ana, deployment, monkeypatch):
    monkeypatch.setattr(deployment.console.console.ledger, "cut", {0})

    for form in ([], ["--csv"], ["--json"]):
        ran = ana("spend", *form)
        assert (ran.status, "Audit has every record only since" in ran.err) == (1, True)


def test_an_adjustment_is_listed_with_its_id_and_taken_back_once(ana, tenant):
    key = "gifts", "--tenant", tenant, "--key-json", "[7]"
    assert "gifts (per args.shop)" in ana("budgets", "--tenant", tenant).out
    made = ana("adjust", *key, "--amount", "1,000", "--for", "1h", "--json").json["id"]
    assert "this adds to +1,000" in ana("adjust", *key, "--amount", "5", "--for", "1h").err
    assert made in ana("budgets", "--tenant", tenant).out

    assert ana("adjust", "gifts", "--tenant", tenant, "--key", "7", "--remove", made).status == 0
    assert ana("budgets", "--tenant", tenant, "--json").json["budgets"][0]["limit"] == 55
    again = ana("adjust", *key, "--remove", made)
    assert (again.status, f"No adjustment `{made}` is in force" in again.out) == (1, True)


def test_a_key_is_warned_of_once_when_it_is_near_and_once_when_it_refuses(deployment, receiver, write, tenant):  # noqa: F811
    def gift(amount, state, shop=7):
        deployment.api.wait_for(tenant, deployment.propose(tenant, action("gift", shop=shop, amount=amount)), state)

    def counted(event):
        series = f'supervisor_budget_warnings_total{{budget="gifts",event="{event}"}} '
        return float(deployment.processor.get("/metrics")[1].partition(series)[2].split()[0])

    only, before = f"tenants: [{tenant}]", (counted("near"), counted("refused"))
    slack = f"name: slack, type: slack, url: '{receiver.url}/slack', events: [budget], {only}"
    path = write(hook("money", receiver.url, f"events: [budget], {only}"), hook("usual", receiver.url, only), slack)
    with replica(deployment.connection, path):
        for amount, state in ((39, "approved"), (1, "approved"), (2, "approved"), (20, "blocked"), (20, "blocked")):
            gift(amount, state)
        receiver.taken("/money", 2)
        receiver.taken("/slack", 2)
    gift(3, "approved")
    with replica(deployment.connection, path):
        gift(50, "approved", shop=8)
        waiting = deployment.escalate(tenant, refund(5000))
        told = [Webhook(SECRET).verify(one.body, one.headers) for one in receiver.taken("/money", 3)]
        assert receiver.ids("/usual", 1) == [waiting["id"]]

    assert [(one["type"], one["data"]["key"], one["data"]["used"], one["data"]["limit"]) for one in told] == [
        ("budget.near", [7], 40, 50),
        ("budget.refused", [7], 42, 50),
        ("budget.near", [8], 50, 50),
    ]
    assert receiver.taken("/slack")[0].json["text"] == "The budget gifts is nearly used up"
    assert (counted("near") - before[0], counted("refused") - before[1]) == (2, 1)
