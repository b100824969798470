"""`halt`, `resume`, `budgets`, `adjust`, `resolve` and `forget`, and what each says when it cannot do its work."""

from decimal import Decimal

import pytest

from supervisor_stream.protocol.keys import save
from tests.console.deployment import ConsoleDeployment, action, refund
from tests.support.kafka import free_port


def test_a_halt_lists_the_grants_that_it_recalls_and_blocks_until_it_is_resumed(deployment, ana, tenant):
    granted = deployment.api.wait_for(tenant, deployment.propose(tenant, refund(5)), "approved")["id"]

    halted = ana("halt", "--agent", "support-*", "--comment", "Refund loop", "--tenant", tenant, run="stray")
    assert (halted.status, "have started: 1" in halted.out, granted in halted.out) == (0, True, True)
    assert "Refund loop" in ana("halt", "--list").out
    deployment.api.wait_for(tenant, deployment.propose(tenant, refund(6)), "blocked")

    assert ana("resume", "--tenant", tenant).status == 1
    assert ana("resume", "--tenant", tenant, "--agent", "support-*").status == 0
    assert ana("resume", "--list", "--tenant", tenant, "--json").json["halts"] == []


def test_a_halt_key_halts_everything_with_no_console_whatever_the_shell_has_set(deployment, ana, tmp_path):
    save(deployment.keyring.issue("halt", names=("on-call",)), key := tmp_path / "halt.key")
    kafka = {"broker": deployment.connection.broker, "prefix": deployment.connection.prefix}
    try:
        halted = ana("halt", "--all", "--halt-key", key, "--json", console_url="", token="", tenant="acme", **kafka)
        assert (halted.status, list(halted.json["acknowledged"])) == (0, ["0", "1"])
        assert ana("halt", "--all", "--halt-key", key, "--by", "someone-else", **kafka).status == 1
        assert (
            "Halted by on-call" in deployment.api.wait_for("x", deployment.propose("x", refund(1)), "blocked")["reason"]
        )
    finally:
        assert ana("resume", "--all").status == 0


def test_a_glob_is_halted_listed_and_lifted_and_a_list_of_names_is_warned_of(deployment, ana, tenant):
    shop, glob = f"{tenant}-shop", f"{tenant}-*"
    deployment.api.wait_for(shop, deployment.propose(shop, refund(5)), "approved")

    assert ana("halt", "--tenant", glob).err == ""
    deployment.api.wait_for(shop, deployment.propose(shop, refund(6)), "blocked")
    listing = ana("halt", "--tenant", shop, "--agent", "a,b")
    assert (listing.status, "matches nothing that is known" in listing.out, "not a list" in listing.err) == (
        0,
        True,
        True,
    )

    assert len(ana("halt", "--list", "--tenant", glob, "--json").json["halts"]) == 2
    assert "halt of tenant `" + shop in ana("resume", "--tenant", glob).out


def test_a_run_is_restarted_without_lifting_its_halt(deployment, ana, tenant):
    ids = [deployment.propose(tenant, action("get_order"), run="loop") for _ in range(3)]
    deployment.api.wait_for(tenant, ids[-1], "blocked")
    run = ["--tenant", tenant, "--run", "loop"]
    ana("halt", *run)

    assert "restarted with fresh counters. Still blocked by ana@" in ana("resume", *run, "--only", "run").out
    assert ana("resume", *run, "--only", "halt").out == "The halt is lifted.\n"


def test_a_memory_is_emptied(deployment, ana, tenant):
    deployment.propose(tenant, action("read_file", path="secrets.txt"), run="job")
    deployment.api.wait_for(tenant, deployment.propose(tenant, action("upload"), run="job"), "blocked")

    assert "is empty. It had 1 value" in ana("forget", "files", "--tenant", tenant, "--key", "job").out
    deployment.api.wait_for(tenant, deployment.propose(tenant, action("upload"), run="job"), "approved")

    as_text = ana("forget", "by_case", "--tenant", tenant, "--key", "3")
    assert (as_text.status, "--key-json" in as_text.err) == (1, True)
    assert ana("forget", "by_case", "--tenant", tenant, "--key-json", "[3]").status == 0


def test_a_budget_is_shown_and_raised_for_a_while(deployment, ana, tenant):
    proposal = deployment.propose(tenant, refund(Decimal("12.5")), agent=tenant)
    deployment.api.wait_for(tenant, proposal, "approved")

    assert ana("adjust", "daily-refunds", "--key", tenant, "--amount", "500.25", "--for", "4h").status == 0

    (budget,) = ana("budgets", "--tenant", tenant, "--json").json["budgets"]
    assert (budget["held"], budget["limit"]) == (Decimal("12.5"), Decimal("10500.25"))
    assert "12.50  10,487.75  10,500.25  +500.25 for 3h 59m" in ana("budgets", "--tenant", tenant).out
    assert ana("adjust", "daily-refunds", "--key", "misspelt", "--amount", 1, "--for", "4h").status == 2
    assert "no budget `nope`" in ana("adjust", "nope", "--tenant", tenant, "--amount", 1, "--for", "4h").err


def test_an_unknown_step_is_listed_and_resolved(deployment, ana, tenant):
    deployment.api.wait_for(tenant, proposal := deployment.propose(tenant, refund(5)), "approved")
    deployment.report(tenant, proposal, "unknown")
    key = deployment.api.wait_for(tenant, proposal, "unknown")["idempotency_key"]
    assert key in ana("resolve", "--tenant", tenant).out

    assert ana("resolve", proposal, "--status", "failed", "--json").json["state"] == "failed"

    assert ana("resolve", "--tenant", tenant, "--json").json["unknown_steps"] == []
    assert ana("resolve", proposal, "--status", "succeeded").status == 1


def test_with_no_processor_it_exits_3_and_says_how_to_retry(connection, cli):
    with ConsoleDeployment(connection) as deployment:
        console = deployment.serve(command_timeout_s=2)
        shell = {"console_url": console.url, "token": console.token()}
        # On a busy machine the two seconds can pass before the command is sent, which is exit 2.
        ran = next(ran for _ in range(20) if (ran := cli("halt", "--all", **shell)).status != 2)

    assert (ran.status, ran.out.startswith("Not known to be done"), "--command-id" in ran.err) == (3, True, True)


@pytest.mark.parametrize(
    ("arguments", "variables", "complaint"),
    [
        ("halt", {}, "Say what to halt"),
        ("halt --tenant=", {}, "--tenant is empty"),
        ("halt --all --agent a", {}, "Both --all and --agent"),
        ("halt --all", {"console_url": ""}, "or give --halt-key"),
        ("halt --all", {"token": "sst_forged"}, "account page"),
        ("budgets", {"token": ""}, "No token is set"),
        ("budgets", {"token": "é"}, "characters that no token has"),
        ("budgets --token-file /no/such/file", {}, "cannot be read"),
        ("budgets", {"console_url": "supervisor.example.com"}, "a scheme and a host"),
        ("adjust b --amount lots --for 1h", {}, "--amount is 'lots'"),
        ("adjust b --amount 1", {}, "either --for or --until"),
        ("adjust b --amount 1 --for 4", {}, "with its unit"),
        ("adjust b --amount 1 --until 2027-01-05T18:00", {}, "with its zone"),
        ("resume --run r --only run", {}, "--tenant and --run"),
        ("forget files --tenant t --key-json 7", {}, "a JSON list"),
        ("forget files --tenant t --key a --key-json []", {}, "Both --key and --key-json"),
        ("resolve p-1", {}, "give both"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(ana, arguments, variables, complaint):
    ran = ana(*arguments.split(), **variables)
    assert (ran.status, complaint in ran.err, ran.out) == (2, True, "")


def test_a_console_that_is_down_is_named(cli):
    ran = cli("halt", "--all", console_url=f"http://127.0.0.1:{free_port()}", token="t")
    assert (ran.status, "Cannot reach the console" in ran.err) == (2, True)
