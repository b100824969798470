import re
import sys

from supervisor_stream.protocol import topics
from tests.support.deployment import Deployment
from tests.support.kafka import read, run
from tests.support.programs import Background
from tests.support.tools import ROOT

POLICY = """
actions:
  ping: {}
  wire: {risk: high}
  shout: {}
  peek: {read_only: true}
  look: {facts: {it: {action: peek, timeout: 5m}}}
rules: [{id: quiet, action: shout, then: revise}]
"""


async def abort_a_grant(deployment):
    async with deployment.connection.producer(transactional_id=deployment.topic("crashes")) as producer:
        await producer.begin_transaction()
        grant = b'{"id": "aborted", "verdict": "approve", "reason": "Never committed."}'
        await producer.send_and_wait(deployment.topic(topics.APPROVED), grant)
        await producer.abort_transaction()


def test_the_faust_app_sees_each_committed_verdict_and_nothing_else(kafka, tmp_path):
    with Deployment.running(kafka.broker, "faust-app.", POLICY, tmp_path, partitions=1) as deployment:
        run(abort_a_grant(deployment))
        deployment.propose("acme", {"name": "ping"}, id="recalled", agent="rogue")
        read(deployment.connection, topics.APPROVED, count=1)
        halt = {"id": "h", "type": "halt", "tenant": "acme", "by": "ana", "agent": "rogue"}
        deployment.produce(topics.COMMANDS, halt)
        join = {"executor": "default", "group": "9f2c01ab77d04e13", "partitions": [0]}
        deployment.produce(topics.OUTCOMES, {"id": "j", "tenant": "acme", "step": 0, "status": "unknown", "join": join})
        _, *others = read(deployment.connection, topics.APPROVED, count=3)
        assert {"recalled", "joined"} <= {field for record in others for field in record.json}
        for name in ("look", "ping", "wire", "shout", "unheard-of"):
            deployment.propose("acme", {"name": name}, id=name)

        script = ROOT / "examples/faust-app/verdicts.py"
        with Background(sys.executable, script, "worker", env=deployment.connection.env(), cwd=tmp_path) as app:
            for id in ("ping", "wire", "shout", "unheard-of"):
                app.wait_for(f": {id}: ")
            assert sorted(re.findall(r"(\w+ #\d+: [\w-]+):", app.output)) == [
                "approve #1: recalled",
                "approve #2: ping",
                "block #1: unheard-of",
                "escalate #1: wire",
                "revise #1: shout",
            ]
            assert "Traceback" not in app.output
            app.process.kill()  # Faust can take over a minute to stop
