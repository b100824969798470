"""Look-ups, parts, standing approvals and masked secrets, through an export and a restore."""

import json
from datetime import UTC, datetime

from msgspec.structs import asdict

from supervisor_stream import BlockingWorker
from supervisor_stream.protocol import parts, topics
from supervisor_stream.tools.backup.export import ExportWriter, StateExportHeader
from tests.core.test_catchup import VAULT, restore
from tests.processor.story import send, tenant_on
from tests.support.desk import Desk, act, rules
from tests.support.kafka import read
from tests.tools.audit.ledger import KEY, SEEING
from tests.tools.backup.test_state import state

POLICY = SEEING.replace("{id: args.order}}", "{id: args.order}, timeout: 5m}")
ORDER = {"status": "delivered", "total": 10_000}
LARGE = json.dumps("x" * 500_000).encode()


def ask(desk, id, amount=5, **fields):
    return desk.send(topics.PROPOSALS, desk.proposal(act("refund", order="o-1", amount=amount), id=id, **fields))


def send_parts(desk, about):
    """Returns the outcome that is to follow them."""
    pieces = parts.split(LARGE)
    step = {"id": about.id, "tenant": about.tenant, "step": 0, "idempotency_key": desk.grants(about)[0].idempotency_key}
    for number, data in enumerate(pieces):
        desk.send(topics.OUTCOMES, step | {"part": number, "data": data})
    return step | {"status": "succeeded", "parts": asdict(parts.describe(pieces))}


def give_standing(desk, **fields):
    first = ask(desk, "first", 500, run="r", **fields)
    desk.report(first, "succeeded", fact="order", result=ORDER)
    desk.review(first, standing={"for": "30m", "calls": 5})
    assert desk.report(first, "succeeded", fact="order", result=ORDER).stands


def test_they_all_move_to_fewer_partitions(make_connection, start_processor, tmp_path):
    tenant = tenant_on(0, 4)
    at = {"tenant": tenant, "reply_to": 3}
    desk = Desk(POLICY, at=datetime.now(UTC).isoformat(), partitions=4)
    give_standing(desk, **at)
    ask(desk, "checking", **at)
    masked = desk.propose(act("pay", to="stranger", amount=5, memo=KEY), id="masked", **at)
    ended = desk.propose(act("read_file"), id="ended", **at)
    desk.report(ended, "succeeded", result="x" * 5_000)
    outcome = send_parts(desk, desk.propose(act("read_file"), id="parts", **at))
    header = StateExportHeader(
        format="supervisor-stream state", v=1, exported_at=desk.time(), prefix="old.", partitions=4
    )
    with (file := tmp_path / "state.jsonl").open("wb") as opened:
        writer = ExportWriter(opened, header)
        writer.add(0, desk.stored, None)
        writer.seal()
    assert {"part", "standing"} <= desk.kinds_stored() and b'"v":2' in file.read_bytes() and KEY not in file.read_text()

    new = make_connection(partitions=1)
    state(new, "import", file, "--unsigned")
    start_processor(new, "version: 1\n" + POLICY)
    answer = {"id": "checking", "tenant": tenant, "step": 0, "fact": "order", "status": "succeeded", "result": ORDER}
    send(new, answer, outcome, topic="outcomes")
    review = {"id": "r", "type": "review", "tenant": tenant, "by": "ana", "decision": "approve", "proposal": "masked"}
    send(new, review | {"digest": desk.escalations(masked)[0].digest}, topic="commands")

    with BlockingWorker("support-7", tenant, connection=new, unsigned=True) as worker:
        assert worker.wait("parts", timeout=60).result == json.loads(LARGE)
        assert "stayed behind" in worker.status("ended").result["omitted"]
    granted = {record.json["id"]: record.json["action"]["args"] for record in read(new, "approved", count=2)}
    assert granted == {
        "checking": {"order": "o-1", "amount": 5},
        "masked": {"to": "stranger", "amount": 5, "memo": KEY},
    }


def test_what_came_after_the_backup_goes_on_as_far_as_audit_has_it():
    desk = Desk(POLICY, vault=VAULT)
    backup = dict(desk.stored)
    give_standing(desk)
    plain, secret = ask(desk, "plain"), ask(desk, "secret", intent=f"Use {KEY}")
    plan = desk.propose(act("read_file"), act("read_file"))
    outcome = send_parts(desk, plan)
    token = desk.propose(act("read_file"))
    desk.report(token, "succeeded", result=KEY)

    catch_up = restore(desk, backup)
    assert (catch_up.doubt, catch_up.blocked) == (None, 1)
    assert desk.report(plain, "succeeded", fact="order", result=ORDER).verdict == "approve"
    assert desk.reply(secret).state == "blocked" and "could not be rebuilt" in desk.reply(secret).reason
    desk.send(topics.OUTCOMES, outcome)
    [lost] = desk.reply(plan).results
    assert (desk.reply(plan).state, lost.status) == ("blocked", "succeeded") and "is missing" in lost.result["omitted"]
    assert desk.ask("status", token).results[0].result.startswith("[api_key:")
    again = desk.report(ask(desk, "again", 500, run="r"), "succeeded", fact="order", result=ORDER)
    assert (again.verdict, rules(again)) == ("escalate", ["large"])
