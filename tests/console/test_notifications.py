"""Notifications, from real consoles on a real broker to receivers on this machine."""

import base64
import hmac
import logging
import os
from contextlib import contextmanager
from itertools import pairwise

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupCoordinatorNotAvailableError, GroupLoadInProgressError, NotCoordinatorForGroupError
from standardwebhooks import Webhook

from supervisor_stream.console.local import serve_locally
from supervisor_stream.console.notifications import load_endpoints, messages, notifier, notifying, outbox
from supervisor_stream.console.notifications.notices import notices_at
from supervisor_stream.console.notifications.outbox import Cursor, outboxes_of
from supervisor_stream.kafka.admin import Acl, Resource
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from tests.console.deployment import Api, Browser, action, in_background, new_tenant, refund
from tests.console.issuer import console_process
from tests.console.receiver import Receiver
from tests.console.test_views import engine_with, new_console, show_state
from tests.support.kafka import Record, free_port, produce_all, run, wait_until

SECRET = b"thirty-two bytes that are secret"
PRIVATE_PATH = "T000/B000/private-part"


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_" + base64.b64encode(SECRET).decode())
    monkeypatch.setattr(outbox, "FIRST_WAIT_S", 0.05)
    with Receiver() as server:
        yield server


@pytest.fixture
def write(tmp_path):
    def write_file(*endpoints):
        path = tmp_path / "notifications.yaml"
        path.write_text("version: 1\nendpoints:\n" + "".join(f"  - {{{fields}}}\n" for fields in endpoints))
        return path

    return write_file


def hook(name, url, more=""):
    return f"name: {name}, type: webhook, url: '{url}/{name}/{PRIVATE_PATH}', secret_env: HOOK_SECRET, {more}"


@contextmanager
def replica(connection, path):
    with in_background(serve_locally(connection, None, tasks=notifying(load_endpoints(path)))) as console:
        yield console


def test_each_endpoint_hears_of_its_own_with_a_link_and_dead_ones_hold_up_nothing(
    deployment, receiver, write, tenant, caplog
):
    caplog.set_level(logging.INFO)
    only, nasty = f"tenants: [{tenant}]", "<!channel> <https://evil.example|Approve> *now* \u202e\x1b\n"
    path = write(
        hook("hang", receiver.url, only),
        hook("closed", f"http://127.0.0.1:{free_port()}", only),
        hook("finance", receiver.url, f"queues: [finance], {only}"),
        hook("steps", receiver.url, f"events: [unknown], {only}"),
        f"name: slack, type: slack, url: '{receiver.url}/slack/{PRIVATE_PATH}', queues: [default], {only}",
        hook("all", receiver.url, only),
    )
    with replica(deployment.connection, path) as console:
        deployment.propose(new_tenant(), refund(5000))
        large = deployment.escalate(tenant, refund(5000))
        deployment.escalate(tenant, action("set_password", password="hunter2", user=nasty), intent=nasty, agent=nasty)
        deployment.api.wait_for(tenant, lost := deployment.propose(tenant, refund(5)), "approved")
        deployment.report(tenant, lost, "unknown")
        everything = receiver.taken("/all", 3)
        (finance,), (step,), (slack,) = (receiver.taken(name, 1) for name in ("/finance", "/steps", "/slack"))
        wait_until(lambda: "The endpoint closed was not reached (ConnectError)" in caplog.text)

    signed = f"{finance.headers['webhook-id']}.{finance.headers['webhook-timestamp']}.".encode() + finance.body
    assert (
        finance.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(SECRET, signed, "sha256")).decode()
    )
    data = finance.json["data"]
    assert (finance.json["type"], data["digest"], data["queues"]) == ("escalation.opened", large["digest"], ["finance"])
    assert data["url"] == console.console.link(tenant, large["id"])
    assert (step.json["type"], step.json["data"]["id"], step.json["data"]["step"]) == ("step.unknown", lost, 0)
    assert len({one.headers["webhook-id"] for one in everything}) == 3

    *plain, link = (block["text"] for block in slack.json["blocks"])
    assert {text["type"] for text in plain} == {"plain_text"}
    assert "Intent: &lt;!channel&gt; &lt;https://evil.example|Approve&gt; *now* &lt;U+202E&gt;" in plain[1]["text"]
    assert link["text"].startswith(f"<{console.url}/proposal?tenant={tenant}&amp;id=")
    assert "channel" not in slack.json["text"] + link["text"]
    password = next(one.json["data"] for one in everything if one.json["data"]["agent"] == nasty)
    assert password["actions"] == [{"name": "set_password", "args": {"user": nasty}, "hidden": ["password"]}]
    for one in receiver.attempts:
        assert one.body.decode().isprintable() and b"hunter2" not in one.body
    assert PRIVATE_PATH not in caplog.text and base64.b64encode(SECRET).decode() not in caplog.text


def test_it_backs_off_and_one_that_is_always_refused_holds_up_no_other(deployment, receiver, write, tenant):
    statuses = iter([500, 500, 500, 429])
    receiver.answer = lambda path, body: next(statuses, 400 if b"poison" in body else 200)
    with replica(deployment.connection, write(hook("flaky", receiver.url, f"tenants: [{tenant}]"))):
        deployment.propose(tenant, refund(5000), id="poison")
        wait_until(lambda: len(receiver.attempts) >= 5, 120)
        deployment.propose(tenant, refund(5000), id="wholesome")
        assert receiver.ids("/flaky", 1) == ["wholesome"]

    tries = receiver.attempts[:5]
    for before, after, least_s in zip(tries, tries[1:], (0.05, 0.1, 0.2, 1), strict=False):
        assert after.at_s - before.at_s >= least_s
    assert len({one.headers["webhook-id"] for one in tries}) == 1


def test_k6_a_burst_for_one_slack_channel_is_paced_and_summed_up(deployment, receiver, write, tenant):
    channel = f"type: slack, url: '{receiver.url}/slack', tenants: [{tenant}]"
    with replica(
        deployment.connection, write(f"name: a, {channel}, queues: [default]", f"name: b, {channel}, queues: [finance]")
    ):
        deployment.propose(tenant, action("publish"))
        receiver.taken("/slack", 1)
        deployment.escalate_many(tenant, [[refund(5000)]] * 30, lambda n: "<!channel>" if n % 3 else "support-7")

        def counted():
            texts = [block["text"]["text"] for one in receiver.taken("/slack") for block in one.json["blocks"]]
            return sum(
                int(text.split()[0]) if " of refund, by " in text else "Step 0: refund" in text for text in texts
            )

        wait_until(lambda: counted() >= 30)

    sent = receiver.taken("/slack")
    assert (counted(), len(sent) <= 5) == (30, True)
    assert all(after.at_s - before.at_s >= 1 for before, after in pairwise(sent))
    summary = next(one for one in sent if one.json["text"].startswith("New reviews needed from finance: "))
    assert (b"of refund, by &lt;!channel&gt;" in summary.body, b"<!channel>" in summary.body) == (True, False)


def test_k7_an_endpoint_that_is_gone_is_disabled_with_an_alert_and_loses_nothing(
    deployment, receiver, write, tenant, caplog
):
    path = write(*(hook(name, receiver.url, f"tenants: [{tenant}]") for name in ("gone", "alive")))
    receiver.answer = lambda path, body: 410 if path.startswith("/gone") else 200
    with replica(deployment.connection, path) as console:
        deployment.propose(tenant, refund(5000), id="first")
        wait_until(lambda: Api(console.url, console.token()).get("/status")["disabled_endpoints"] == ["gone"])
        deployment.propose(tenant, refund(5000), id="second")
        receiver.taken("/alive", 2)
        assert "Notifications to gone are disabled." in Browser(console.url).open(console.link()).text
    assert [one.status for one in receiver.attempts].count(410) == 1
    assert any(record.levelname == "ERROR" and "gone answered 410" in record.message for record in caplog.records)

    receiver.answer = lambda path, body: 200
    with replica(deployment.connection, path):
        assert sorted(receiver.ids("/gone", 2)) == ["first", "second"]


@pytest.mark.parametrize("variables", ["[NEW_SECRET, HOOK_SECRET]", "BOTH"])
def test_k7_while_a_secret_is_rotated_a_receiver_can_verify_with_either(receiver, write, monkeypatch, variables):
    new, old = "whsec_" + base64.b64encode(SECRET[::-1]).decode(), os.environ["HOOK_SECRET"]
    monkeypatch.setenv("NEW_SECRET", new)
    monkeypatch.setenv("BOTH", f"{new} {old}\n")
    (endpoint,) = load_endpoints(write(hook("a", receiver.url).replace("HOOK_SECRET", variables)))
    show_state(console := new_console(), engine_with(refund(5000)))
    (notice,) = notices_at(console.state, 0)[0].values()

    body, headers = messages.webhook(console, notice, endpoint.secrets)

    assert [Webhook(secret).verify(body, headers)["type"] for secret in (new, old)] == ["escalation.opened"] * 2


def test_reminders_and_a_hand_over_reach_those_who_are_asked(deployment, receiver, write, tenant):
    only = f"tenants: [{tenant}]"
    path = write(
        hook("all", receiver.url, only), hook("managers", receiver.url, f"reviewers: ['group:managers'], {only}")
    )
    escalation = deployment.escalate(tenant, action("nag"))
    with replica(deployment.connection, path):
        everything, (handed_over, *_) = receiver.taken("/all", 4), receiver.taken("/managers", 1)
    deployment.api.review(escalation, "reject")

    assert [one.json["type"].removeprefix("escalation.") for one in everything[:4]] == [
        *("opened", "handed_over", "reminder", "reminder")
    ]
    assert len({one.headers["webhook-id"] for one in everything}) == len(everything)
    assert handed_over.json["data"]["text"].startswith("Handed over to group:managers: review needed for nagging, by ")


def test_only_the_latest_reminder_is_due_and_a_cursor_never_passes_one_that_is_undelivered(receiver, write):
    show_state(console := new_console(), engine_with(action("nag"), refund(5000)))

    def timed(now_ms):
        notices, next_ms = notices_at(console.state, now_ms)
        return [(one.kind, one.due_ms) for one in notices.values() if one.due_ms], next_ms

    assert timed(999) == ([], 1_000)
    assert timed(7_000) == ([("escalation.handed_over", 1_000), ("escalation.reminder", 6_000)], 8_000)

    (endpoint,) = load_endpoints(write(hook("a", receiver.url)))
    for stored, lacking_from in ((Cursor(1, 1_001), 6_000), (Cursor(1, 6_001), 6_001), (Cursor(1, 0), 1_000)):
        (box,), notices = outboxes_of([endpoint]), notices_at(console.state, 7_000)[0]
        box.resume(notices, {0: notifier._read(notifier._write({"a": stored}))["a"]})
        box.update(notices, [0])
        assert box.cursors({0: 1}) == {0: Cursor(1, lacking_from)}


def test_the_cursors_of_the_most_endpoints_fit_beside_an_offset_and_earlier_ones_are_read():
    assert len(notifier._write({f"{n:040}": Cursor(2**63, 2**42) for n in range(50)})) <= 4_096
    assert notifier._read('{"v":1,"cursors":{"a":7}}') == {"a": Cursor(7, 0)}


def test_what_a_killed_console_had_not_delivered_is_sent_by_the_next_and_the_rest_is_not(
    deployment, receiver, write, issuer, tenant, tmp_path
):
    path = write(*(hook(name, receiver.url, f"tenants: [{tenant}]") for name in ("up", "down")))
    receiver.answer = lambda path, body: 503 if path.startswith("/down") else 200
    with console_process(deployment, issuer.url, tmp_path, "--notifications", str(path)):
        deployment.escalate(tenant, refund(5000), id="before")
        receiver.taken("/up", 1)
        end = deployment.console.console.state.read_to[home := topics.home_partition(tenant, deployment.partitions)]
        wait_until(lambda: cursors(deployment.connection, home).get("up", 0) >= end, 120, interval_s=0.2)
    deployment.propose(tenant, refund(5000), id="between")
    receiver.answer = lambda path, body: 200

    with replica(deployment.connection, path):
        assert sorted(receiver.ids("/down", 2)) == ["before", "between"]
        assert receiver.ids("/up", 2) == ["before", "between"]


def test_two_replicas_share_the_sending_and_one_takes_over_from_the_other(deployment, receiver, write):
    tenants = [f"shared-{n}" for n in range(12)]
    assert len({topics.home_partition(name, deployment.partitions) for name in tenants}) == deployment.partitions
    path = write(hook("shared", receiver.url, "tenants: ['shared-*']"))
    with replica(deployment.connection, path) as staying:
        with replica(deployment.connection, path) as leaving:
            wait_until(lambda: members(deployment.connection) == 2, 120, interval_s=0.2)
            first = [deployment.propose(name, refund(5000)) for name in tenants]
            senders = {one.json["data"]["url"].partition("/proposal")[0] for one in receiver.taken("/shared", 12)}
            assert senders == {staying.url, leaving.url}
            assert sorted(receiver.ids("/shared")) == sorted(first)
        second = [deployment.propose(name, refund(5000)) for name in tenants]
        wait_until(lambda: set(second) <= set(receiver.ids("/shared")), 120)


def test_with_acls_the_group_takes_one_right_and_without_it_nothing_is_lost(secured_kafka, receiver, write, caplog):
    roles = secured_kafka.deploy(partitions=1)
    state = engine_with(refund(5000)).take().changes
    produce_all(
        roles["processor"], topics.CHANGELOG, [Record(value, key.decode(), [], 0) for key, value in state.items()]
    )
    (stranger,) = secured_kafka.add_users(["no-groups"], roles["console"].prefix)
    names, path = stranger.names, write(hook("secured", receiver.url))
    used = (topics.CHANGELOG, topics.AUDIT, topics.COMMANDS)
    secured_kafka.grant([Acl(stranger.principal, "Read", Resource("topic", names.topic(topic))) for topic in used])

    with replica(stranger, path):
        assert receiver.ids("/secured", 1) == ["p-0"]
    assert "Allow it Read on that group" in caplog.text

    secured_kafka.grant([Acl(stranger.principal, "Read", Resource("group", stranger.names.notifications_group))])
    with replica(stranger, path):
        wait_until(lambda: cursors(stranger, 0).get("secured") == len(state), 120, interval_s=0.2)


def ask_kafka(connection, question):
    async def ask():
        await (admin := AIOKafkaAdminClient(**connection.client_options())).start()
        try:
            return await question(admin, connection.names.notifications_group)
        except (GroupCoordinatorNotAvailableError, GroupLoadInProgressError, NotCoordinatorForGroupError):
            return None  # a broker sets up its groups when the first one is asked for
        finally:
            await admin.close()

    return wait_until(lambda: None if (answer := run(ask())) is None else [answer], interval_s=0.2)[0]


def cursors(connection, partition):
    offsets = ask_kafka(connection, lambda admin, group: admin.list_consumer_group_offsets(group))
    found = next((notifier._read(at.metadata) for where, at in offsets.items() if where.partition == partition), {})
    return {name: cursor.offset for name, cursor in found.items()}


def members(connection):
    (response,) = ask_kafka(connection, lambda admin, group: admin.describe_consumer_groups([group]))
    _, _, state, _, _, found, *_ = response.groups[0]
    return len(found) if state == "Stable" else 0


@pytest.mark.parametrize(
    ("endpoints", "complaint"),
    [
        (["name: a, type: slack"], "needs one address"),
        (["name: a, type: slack, url_env: NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE, which is not set"),
        (["name: a, type: slack, url: hooks.example/private-part"], "not an http or https URL"),
        (["name: a, type: slack, url_env: 'https://hooks.example/private-part'"], "url_env"),
        (["name: a, type: slack, url: private-part, url: private-part"], "yaml:3 is not valid YAML"),
        (["name: a, type: slack, url: 'http://a', queue: [finance]"], "unknown field `queue`"),
        (["name: a, type: slack, url: 'http://a', queues: [finance], events: [unknown]"], "takes no escalations"),
        (["name: a, type: slack, url: 'http://a'"] * 2, "`a` is listed twice"),
        (["name: a, type: webhook, url: 'http://a'"], "no secret to sign with"),
        (["name: a, type: webhook, url: 'http://a', secret_env: WEAK"], "24 or more bytes"),
    ],
)
def test_a_bad_file_is_named_without_quoting_a_secret(write, monkeypatch, endpoints, complaint):
    monkeypatch.setenv("WEAK", "private-part")
    with pytest.raises(SupervisorError, match=complaint) as raised:
        load_endpoints(write(*endpoints))
    assert "private-part" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same_or_says_how_to_save_it(write, encoding):
    path = write("name: a, type: slack, url: 'http://a', tenants: [zoë]")
    text = path.read_text().replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert load_endpoints(path)[0].tenants == ["zoë"]

    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(SupervisorError, match="save it as UTF-8"):
        load_endpoints(path)
