"""The examples on the pages about the console, its API, the terminal and notifications, run as they are written."""

import json
import sys

import httpx
import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.keys import save
from tests.console.deployment import action, refund
from tests.console.issuer import ACCESS, CLIENT, SECRET
from tests.console.receiver import Receiver
from tests.support.kafka import free_port, wait_until
from tests.support.manual import ACTIVATED, examples, shell
from tests.support.programs import Background, run
from tests.support.tools import require


@pytest.fixture
def proposal_id(tenant):
    return f"refund-of-{tenant}"


@pytest.fixture
def ours(deployment, tenant, proposal_id):
    """An example with this test's own tenant, proposal and broker, since the deployment is shared."""

    def rename(text):
        text = text.replace("acme", tenant).replace("p-1", proposal_id)
        return text.replace("kafka:9092", deployment.connection.broker)

    return rename


@pytest.fixture
def typed(deployment, ours, tmp_path):
    """Runs an example in Ana's shell, beside her halt key."""
    save(deployment.keyring.issue("halt"), tmp_path / "halt.key")
    token = deployment.console.token("ana@example.com")
    env = deployment.connection.env() | {"SUPERVISOR_CONSOLE_URL": deployment.console.url, "SUPERVISOR_TOKEN": token}
    return lambda script: shell(ours(script), env=env, cwd=tmp_path)


def serving(script, env, directory):
    """The last command takes the shell's place, so that it is the one to be stopped."""
    script = script.replace("\nsupervisor-stream ", "\nexec supervisor-stream ")
    return Background("bash", "-ec", script, env=ACTIVATED | env, cwd=directory)


@examples("docs/api.md", calls='api="', answer='"acknowledged"')
def test_an_edit_is_approved_with_curl(deployment, tenant, proposal_id, typed, calls, answer):
    require("curl")
    require("jq")
    deployment.escalate(tenant, refund(5000), id=proposal_id)

    listed, answered = typed(calls).splitlines()

    shown, got = json.loads(answer), json.loads(answered)
    assert (listed, list(got)) == (proposal_id, list(shown))
    assert got | {"id": shown["id"], "acknowledged": shown["acknowledged"]} == shown
    assert deployment.granted(tenant) == [refund(800)]


@examples("docs/api.md", first='api="', calls="/reviews")
def test_several_are_approved_with_curl(deployment, tenant, typed, first, calls):
    require("curl")
    require("jq")
    deployment.escalate_many(tenant, [[refund(2000)], [action("publish")]])

    assert typed(f"{first.splitlines()[0]}\n{calls}").splitlines() == ["e-00 applied", "e-01 refused"]


@examples("docs/terminal.md", several="--by agent")
def test_a_group_is_approved_in_a_terminal(deployment, tenant, typed, several):
    deployment.escalate_many(tenant, [[refund(2000)], [refund(1500)], [action("publish")]])

    assert "daily-refunds 3,500" in typed(several)
    assert deployment.amounts_granted(tenant) == {2000, 1500}


@examples("docs/terminal.md", standing="--standing 30m")
def test_a_standing_approval_is_given_listed_and_withdrawn(deployment, tenant, proposal_id, typed, standing):
    deployment.escalate(tenant, action("credit_note", amount=50, memo=""), id=proposal_id, run="ticket-4411")

    printed = typed(standing)

    assert ("amount up to 50, any memo" in printed, "withdrawn, after 0 of 5 calls" in printed) == (True, True)


@examples("docs/api.md", program="send_command(")
def test_a_program_halts_with_no_console(deployment, tenant, ours, tmp_path, program):
    save(deployment.keyring.issue("halt"), tmp_path / "halt.key")

    printed = run(sys.executable, "-c", ours(program), env=deployment.connection.env(), cwd=tmp_path)

    assert printed.startswith("applied ")
    blocked = deployment.api.wait_for(tenant, deployment.propose(tenant, refund(5)), "blocked")
    assert "Halted by ana@example.com" in blocked["reason"]


@examples("docs/terminal.md", first="export SUPERVISOR_TOKEN")
def test_a_reviewer_sets_up_a_shell_and_approves(deployment, tenant, proposal_id, typed, first):
    deployment.escalate(tenant, refund(5000), id=proposal_id)
    script = first.replace("https://supervisor.example.com", "$SUPERVISOR_CONSOLE_URL")

    assert "APPROVALS" in typed(script.replace("sst_…", "$SUPERVISOR_TOKEN"))
    assert deployment.granted(tenant) == [refund(800)]


@examples("docs/terminal.md", edit="--drop 2", budgets="adjust daily-refunds")
def test_a_plan_is_edited_and_its_budget_raised(deployment, tenant, proposal_id, typed, edit, budgets):
    plan = refund(5000), action("send_email", body="We refunded 5000."), action("get_order")
    deployment.escalate(tenant, *plan, id=proposal_id)

    typed(edit)
    assert "support-7" in typed(budgets)

    shown = deployment.api.get("/proposal", tenant=tenant, id=proposal_id)
    assert [step["args"] for step in shown["actions"]] == [refund(800)["args"], {"body": "We refunded 800."}]
    assert deployment.api.get("/budgets", tenant=tenant)["items"][0]["limit"] == 15_000


@examples("docs/operating.md", spend="supervisor-stream spend")
def test_spend_is_printed_and_saved(deployment, tenant, typed, spend):
    deployment.report(tenant, deployment.propose(tenant, refund(70)), "succeeded")
    wait_until(lambda: deployment.api.get("/spend", tenant=tenant)["rows"])

    printed = typed(f"{spend}cat spend.csv")

    assert "support-7  daily-refunds       70" in printed
    assert f'"{tenant}","daily-refunds","70"' in printed


@examples("docs/terminal.md", halt="halt --list", direct="--halt-key halt.key")
def test_agents_are_halted_with_the_console_and_without(deployment, typed, halt, direct):
    printed = typed(halt)
    assert ("Refund loop" in printed, printed.endswith("The halt is lifted.\n")) == (True, True)

    try:
        assert typed(direct).startswith("Halted.")
    finally:
        assert deployment.api.command("resume", "*").status_code == 200


@examples("docs/terminal.md", resolve="--status failed", forget="forget payees")
def test_a_step_is_resolved_and_a_memory_emptied(deployment, tenant, proposal_id, typed, resolve, forget):
    deployment.propose(tenant, action("read_file", path="payees.csv"), run="ticket-4411")
    deployment.api.wait_for(tenant, deployment.propose(tenant, refund(5), id=proposal_id), "approved")
    deployment.report(tenant, proposal_id, "unknown")
    key = deployment.api.wait_for(tenant, proposal_id, "unknown")["idempotency_key"]

    assert key in typed(resolve)
    assert deployment.records(topics.COMMANDS, tenant)[0]["status"] == "failed"
    assert "It had 1 value" in typed(forget.replace("payees", "files"))


@examples("docs/console.md", command="supervisor-stream console", access="roles:")
def test_a_teams_console_starts_and_gives_the_roles_of_its_access_file(deployment, issuer, tmp_path, command, access):
    save(deployment.keys["console"], tmp_path / "console.key")
    (tmp_path / "access.yaml").write_text(access)
    port = free_port()
    script = command.replace("…", SECRET).replace("kafka:9092", deployment.connection.broker)
    script = script.replace("0.0.0.0", f"127.0.0.1 --port {port}")
    script = script.replace("https://id.example.com/realms/main", issuer.url)
    assert issuer.url in script and f"127.0.0.1 --port {port}" in script

    def roles(user, *groups):
        bearer = {"Authorization": f"Bearer {issuer.token(user, groups=groups)}"}
        return httpx.get(f"http://127.0.0.1:{port}/api/v1/me", headers=bearer).json()["tenants"]

    with serving(script, deployment.connection.env(), tmp_path) as console:
        console.wait_for("The console is at https://supervisor.example.com")
        assert roles("bo") == {"viewer": ["demo"], "reviewer": [], "operator": []}
        assert roles("bo", "finance")["reviewer"] == ["acme", "eu-*"]
        assert roles("ana")["operator"] == ["*"]


@examples("docs/notifications.md", file="endpoints:", command="--notifications", body="escalation.opened")
def test_slack_and_a_webhook_are_told(deployment, issuer, tenant, proposal_id, ours, tmp_path, file, command, body):
    require("openssl")
    save(deployment.keys["console"], tmp_path / "console.key")
    (tmp_path / "access.yaml").write_text(ACCESS)
    console = "console --port 0 --url https://supervisor.example.com --console-key console.key --access access.yaml"
    console += f" --oidc-issuer {issuer.url} --oidc-client-id {CLIENT} "
    shown = json.loads(ours(body))

    with Receiver() as receiver:
        file = file.replace("https://hooks.example.com", receiver.url).replace("[unknown]", "[unknown, escalation]")
        # What other tests have left waiting would be summed up with it.
        file = file.replace("[finance]", f"[finance], tenants: [{tenant}]")
        script = command.replace("https://hooks.slack.com", receiver.url).replace("…", "secret")
        assert "https://" not in file + script
        (tmp_path / "notifications.yaml").write_text(file)

        def told(path):
            found = (one.json for one in receiver.taken(path) if proposal_id.encode() in one.body)
            return next(found, None)

        with serving(script.replace("dev ", console), deployment.connection.env(), tmp_path) as program:
            program.wait_for("The console is at")
            deployment.escalate(tenant, refund(5000), id=proposal_id, run="ticket-4411", intent=shown["data"]["intent"])
            slack, webhook = wait_until(lambda: told("/services"), 120), wait_until(lambda: told("/supervisor"), 120)

    assert slack["text"].startswith("Review needed from finance")
    varying = {name: shown["data"][name] for name in ("digest", "expires_at", "text")}
    assert webhook["data"].keys() == shown["data"].keys()
    assert webhook | {"timestamp": shown["timestamp"], "data": webhook["data"] | varying} == shown
