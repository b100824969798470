"""What the console says, and keeps, when the processor, Kafka or the console itself goes away."""

from supervisor_stream.console.backend import proposal_path
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.console.deployment import POLICY, Api, Browser, ConsoleDeployment, refund
from tests.console.issuer import console_process
from tests.support.kafka import wait_until
from tests.support.processor import Processor


def test_r2_an_escalation_outlives_the_processor_and_the_console_and_is_granted_once(connection, issuer, tmp_path):
    tenant, deployment = "tenant-r2", ConsoleDeployment(connection)
    with Processor(connection, POLICY, tmp_path, keyring=deployment.keyring) as processor:
        with console_process(deployment, issuer.url, tmp_path, "--command-timeout", "2s") as first:
            api = deployment.api = Api(first.url, issuer.token("ana"))
            before = deployment.escalate(tenant, refund(5000))
            address = proposal_path(tenant, before["id"])
            page = Browser(first.url).open(address).press("Continue", {"user": "ana"})
            processor.kill()

            # With no processor there is no answer, and the page does not pretend that there was.
            unanswered = wait_until(
                lambda: (after := page.press("Approve", {"comment": "Agreed"})).status != 503 and after
            )
            assert (unanswered.status, unanswered.field("comment")) == (504, "Agreed")
            assert "not known to be done" in unanswered.text
            assert "The processor seems to be down" in unanswered.text
            assert "Done." not in unanswered.text

        port = int(first.url.rpartition(":")[2])
        with console_process(deployment, issuer.url, tmp_path, port=port):
            after = api.get("/proposal", tenant=tenant, id=before["id"])
            assert (after["digest"], after["expires_at"]) == (before["digest"], before["expires_at"])
            processor.start()

            # The old page and its session still work, and the first attempt is not counted twice.
            assert "Done. Approved by ana@example.com." in unanswered.press("Approve").text
            wait_until(lambda: api.get("/status")["processor"] is None)
    assert deployment.granted(tenant) == [refund(5000)]


def test_when_kafka_is_down_the_page_says_so_sends_nothing_and_recovers(tmp_path):
    broker = LocalKafka(tmp_path).start()
    try:
        connection = Connection(broker.broker)
        create_topics(connection, 1)
        with ConsoleDeployment(connection, 1) as deployment:
            deployment.serve()
            browser = deployment.browser_as()
            question = browser.open("/halt?check=1&tenant=acme")
            wait_until(lambda: deployment.api.get("/status")["processor"] == "No processor is running.")
            broker.kill()

            failed = question.press("Halt now", {"comment": "Refund loop"})
            assert (failed.status, failed.field("comment")) == (503, "Refund loop")
            assert "Nothing was sent. Cannot reach Kafka" in failed.text
            wait_until(lambda: "Kafka is not available" in browser.open("/").text, interval_s=0.2)
            assert deployment.api.http.get("/escalations").status_code == 503

            broker.start()
            wait_until(lambda: deployment.api.http.get("/escalations").status_code == 200, 120, interval_s=0.2)
    finally:
        broker.kill()
