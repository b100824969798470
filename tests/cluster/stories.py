"""What is done to a deployment on real pods, and what must be true afterwards."""

import copy
import json
import re
import secrets
import shutil
import ssl
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import httpx

from supervisor_stream.kafka.admin import Admin
from supervisor_stream.policy import parse_policy
from tests.cluster.images import BASE, CURRENT, PREVIOUS, RELEASE, expect
from tests.cluster.node import ADDRESS, BROKER
from tests.console.issuer import CLIENT, Issuer
from tests.helm.chart import FLEET, Manifests
from tests.support.kafka import read, wait_until
from tests.support.manual import containing
from tests.support.tools import ROOT

PAGE = "docs/kubernetes.md"
POLICY = (FLEET / "policy.yaml").read_text()
WITH_ORDERS = POLICY.replace(
    "actions:\n", "actions:\n  credit: {executor: orders, args: {customer: string, amount: number}}\n"
)
STRICTER = WITH_ORDERS.replace("automatic_limit: 1000", "automatic_limit: 10")
ORDERS = """
import json, os, signal, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Tools(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def do_POST(self):
        args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        os.write(1, f"Credited {args['amount']} to {args['customer']}\\n".encode())
        self.do_GET()

    def log_message(self, *_):
        pass

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
ThreadingHTTPServer(("", 8000), Tools).serve_forever()
"""


class Site:
    """A restricted namespace, and a directory in which commands act on it as Kafka's administrator."""

    def __init__(self, node, namespace, tree):
        self.node, self.namespace = node, namespace
        self.directory = node.directory / namespace
        self.directory.mkdir()
        for name in ("helm", "examples"):
            shutil.copytree(tree / name, self.directory / name)
        self.admin = replace(node.admin, prefix=f"{namespace}.")
        node.run(f"""
            kubectl create namespace {namespace}
            kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=restricted
            kubectl config set-context --current --namespace {namespace}
            kubectl wait --for=create serviceaccount/default --timeout=120s
        """)

    def run(self, script, env=None, **options):
        return self.node.run(script, env=self.admin.env() | (env or {}), cwd=self.directory, **options)

    def write(self, name, content):
        (self.directory / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def printed(self, container):
        return self.node.printed(self.namespace, container)

    def wait(self, condition, what):
        return wait_until(condition, 600, what=what, interval_s=1)

    def pods(self, component):
        pods = self.node.get(self.namespace, f"pods --selector app.kubernetes.io/component={component}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def settle(self):
        self.run("kubectl get deployments,statefulsets --output name | xargs -n 1 kubectl rollout status --timeout=15m")

    def start_load(self, actions):
        """The fleet's own worker, with a busier agent."""
        worker = copy.deepcopy(Manifests(self.run("kubectl kustomize examples/fleet")).one("StatefulSet", "support"))
        spec, name = worker["spec"], {"app.kubernetes.io/name": "support-load"}
        worker["metadata"]["name"], spec["replicas"], spec["selector"]["matchLabels"] = "support-load", 1, name
        spec["template"]["metadata"]["labels"] |= name
        spec["template"]["spec"]["terminationGracePeriodSeconds"] = 300
        [agent] = spec["template"]["spec"]["containers"]
        agent |= {"name": "load", "command": ["python3", "-c", Path(__file__).with_name("load.py").read_text()]}
        agent["env"].append({"name": "ACTIONS", "value": actions})
        self.node.apply(self.namespace, worker)
        self.go_on("the load has begun")

    def answers(self):
        return [line.split()[1:] for line in self.printed("load") if line.startswith("answered")]

    def go_on(self, claim):
        """Wait until every pod is ready, and calls have been answered since."""
        self.settle()
        before = len(self.answers())
        self.wait(lambda: len(self.answers()) >= before + 40, f"calls to flow once {claim}")
        print(f"ok: {claim}, and calls flow ({len(self.answers())} so far)", flush=True)

    def check_every_call(self, keyring):
        self.run("kubectl delete statefulset support-load --cascade=foreground --timeout=6m")
        asked = Counter(line.split()[1] for line in self.printed("load") if line.startswith("asked"))
        answers = self.answers()
        effects = Counter(
            re.findall(
                r"(?:Refunded|Credited) 0.01 to (\S+)", "\n".join(self.printed("executor") + self.printed("service"))
            )
        )
        succeeded = Counter(id for id, state, _ in answers if state == "succeeded")
        expect(
            succeeded == asked,
            f"all {len(asked)} calls succeeded",
            [a for a in answers if a[1] != "succeeded"] or asked - succeeded,
        )
        expect(effects == asked, "each ran exactly once", (effects - asked, asked - effects))
        self.run(f"supervisor-stream keys public --keyring {keyring} > public.json")
        self.run("supervisor-stream audit verify --public-keys public.json")
        records = [record.json for record in read(self.admin, "audit")]
        approved = Counter(r["id"] for r in records if r.get("verdict") == "approve" and r.get("id") in asked)
        expect(approved == asked, "audit verifies, and has one approval for each", (approved - asked, asked - approved))
        restarted = [
            file.name for file in self.node.logs.glob(f"{self.namespace}_*") if not file.name.endswith("+0.log")
        ]
        expect(not restarted, "no container had to be restarted", restarted)
        print(f"The slowest call took {max(float(seconds) for _, _, seconds in answers):.1f} s.", flush=True)

    def refund_of_50(self, id):
        plan = json.dumps({"id": id, "actions": [{"name": "refund", "args": {"customer": "c-9", "amount": 50}}]})
        asking = (
            f"kubectl exec support-0 --container agent -- curl -sS --json '{plan}' http://127.0.0.1:7400/v1/propose"
        )
        return json.loads(self.run(asking))["state"]

    def wait_for_policy(self, text):
        def has_it(pod):
            return parse_policy(text).hash in httpx.get(f"http://{pod['status']['podIP']}:9400/metrics").text

        self.wait(lambda: all(map(has_it, self.pods("processor"))), "every processor to have the policy")

    def remove(self):
        self.run(f"kubectl delete namespace {self.namespace} --timeout=10m")


def guide(node, _):
    site = Site(node, "prod", ROOT)
    # There is no registry. The node already has the image that buildah made from the same Dockerfile.
    site.run("docker() { :; }\n" + containing(PAGE, "supervisor-stream setup"), env={"image": CURRENT})
    site.wait(lambda: site.printed("agent").count("Once it has been reviewed:") == 2, "both agents' refunds")
    shown = site.run("kubectl logs support-0 --container agent")
    states = [json.loads(line)["state"] for line in shown.splitlines() if line.startswith("{")]
    expect(states == ["succeeded", "escalated"], "the guide's five commands end in a supervised call", shown)
    site.run("source deploy/admin/env; supervisor-stream doctor --policy examples/fleet/policy.yaml")
    print("ok: doctor finds no problem", flush=True)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*node.authority.issue("issuer", ADDRESS))
    with Issuer(ADDRESS, context) as issuer:
        upgrade = containing(PAGE, "--values site.yaml")
        add_a_console_and_an_http_service(site, issuer, upgrade)
        review_in_the_console(site, issuer)
        site.start_load("refund credit")
        disturb(site, upgrade)
        site.check_every_call("deploy/keyring.json")
    keep_the_agent_from_the_tool(site)
    site.remove()


def add_a_console_and_an_http_service(site, issuer, upgrade):
    service = {"image": BASE, "imagePullPolicy": "Never", "command": ["python3", "-c", ORDERS]}
    service["startupProbe"] = {
        "httpGet": {"path": "/healthz", "port": 8000},
        "periodSeconds": 2,
        "failureThreshold": 60,
    }
    kafka = {"to": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kafka"}}}]}
    values = {
        "console": {
            "enabled": True,
            # Two cores leave no room for a second beside the processors' rollout.
            "replicas": 1,
            "url": "https://supervisor.example.com",
            "oidc": {"issuer": issuer.url, "clientId": CLIENT},
            "roles": [{"who": ["group:finance"], "role": "reviewer", "tenants": ["acme"]}],
            # The provider here has the same private CA as Kafka.
            "extraEnv": [{"name": "SSL_CERT_FILE", "value": "/etc/supervisor/kafka-ca/ca.crt"}],
        },
        "executors": {"orders": {"to": "http://127.0.0.1:8000", "service": service}},
        "networkPolicy": {"kafkaEgress": [kafka], "consoleEgress": [{"to": [{"ipBlock": {"cidr": f"{ADDRESS}/32"}}]}]},
    }
    site.write("site.yaml", values)
    site.write("policy.yaml", WITH_ORDERS)
    site.run(f"supervisor-stream setup --image {CURRENT}")
    site.run("kubectl create --filename deploy/kubernetes/executor-orders.yaml\n" + upgrade)
    site.wait_for_policy(WITH_ORDERS)
    print("ok: a second `setup` and an upgrade add the console and an HTTP executor", flush=True)


def review_in_the_console(site, issuer):
    address = site.node.get(site.namespace, "service/supervisor-console")["spec"]["clusterIP"]
    headers = {"Authorization": f"Bearer {issuer.token('ana')}"}
    with httpx.Client(base_url=f"http://{address}/api/v1", headers=headers, timeout=60) as api:
        for waiting in api.get("/escalations").raise_for_status().json()["items"]:
            review = {"type": "review", "tenant": "acme", "proposal": waiting["id"], "digest": waiting["digest"]}
            api.post("/commands", json=review | {"decision": "approve"}).raise_for_status()
    site.wait(lambda: site.printed("agent").count("The ticket is closed.") == 2, "the agents to hear of the reviews")
    ran = site.printed("executor").count("Refunded 5000 to c-9")
    expect(ran == 2, "both large refunds run once they are approved through the console's Service", ran)


def disturb(site, upgrade):
    for workload in (*site.run("kubectl get deployments --output name").split(), "statefulset/support-load"):
        site.run(f"kubectl rollout restart {workload}")
        site.go_on(f"{workload} has been rolled out")
    for component in ("processor", "executor", "executor-orders"):
        site.run(f"kubectl delete pod {site.pods(component)[0]['metadata']['name']}")
        site.go_on(f"a pod of the {component} has been deleted")
    site.run(f"kubectl delete pod {site.pods('processor')[0]['metadata']['name']} --grace-period=0 --force")
    site.go_on("a processor's pod has been deleted by force")

    before = [pod["metadata"]["uid"] for pod in site.pods("processor")]
    site.write("policy.yaml", STRICTER.replace("args.amount >", "args.amout >"))
    expect(site.run(upgrade, code=None), "a policy that does not load stops `helm upgrade`")
    site.write("policy.yaml", WITH_ORDERS)
    site.run(upgrade)
    site.write("policy.yaml", STRICTER)
    site.run(upgrade)
    site.wait_for_policy(STRICTER)
    expect(site.refund_of_50("stricter") == "escalated", "a stricter policy takes effect")
    site.run("helm rollback supervisor --wait")
    site.wait_for_policy(WITH_ORDERS)
    expect(site.refund_of_50("rolled-back") == "approved", "`helm rollback` brings the earlier one back")
    expect(before == [pod["metadata"]["uid"] for pod in site.pods("processor")], "neither replaced a processor")
    site.go_on("the policy has changed twice")


def keep_the_agent_from_the_tool(site):
    if not site.node.enforces_policies:
        print("NOT CHECKED: NetworkPolicies, since `kube-router` is not on PATH", flush=True)
        return
    tool = f"http://{site.pods('executor-orders')[0]['status']['podIP']}:8000/healthz"
    saved = site.node.get(site.namespace, "networkpolicy/workers")
    saved["metadata"] = {"name": "workers"}

    def reaches():
        return site.run(f"kubectl exec support-0 --container agent -- curl -fsS --max-time 3 {tool}", code=None) == 0

    expect(not reaches(), "the agent cannot reach the tool")
    site.run("kubectl delete networkpolicy workers; sleep 10")
    expect(not reaches(), "the chart's NetworkPolicy alone keeps it out")
    site.run("kubectl delete networkpolicy supervisor-executor-orders")
    site.wait(reaches, "the tool to be open to the agent with no policy")
    site.node.apply(site.namespace, saved)
    site.wait(lambda: not reaches(), "the fleet's policy to close the way again")
    print("ok: with neither policy it gets through, and the fleet's alone stops it", flush=True)


def upgrade(node, previous):
    """Installed as that release's own guide says, and upgraded in the order of CHANGELOG.md."""
    site = Site(node, "old", previous)
    roles = ["processor", "admin", "worker", "executor-payments"]
    repository = CURRENT.rpartition(":")[0]
    kafka = {"broker": BROKER, "prefix": "old.", "caSecret": "kafka-ca", "auth": "scram-sha-512"}
    site.write("values.yaml", {"image": {"repository": repository, "tag": RELEASE}, "kafka": kafka})
    for file in (site.directory / "examples/fleet").glob("*.yaml"):
        text = re.sub("BROKER=.*", f"BROKER={BROKER}", file.read_text()).replace("prod.", "old.")
        file.write_text(text.replace("newTag: 0.1.0", f"newTag: {RELEASE}"))
    for user in (f"old.supervisor-{role}" for role in roles):
        Admin(node.admin).create_scram_user(user, "SCRAM-SHA-512", password := secrets.token_hex(16))
        site.run(f"kubectl create secret generic {user} --from-literal=password={password}")
    policy = "--set-file policy=examples/fleet/policy.yaml"
    site.run(f"""
        old() {{ PYTHONPATH={previous} {sys.executable} -m supervisor_stream "$@"; }}
        old acls --apply --role processor --role admin --role worker --role executor:payments
        old keys init
        old keys issue worker --tenants acme --names 'support-*' --out worker.key
        old keys issue executor --names payments --out executor.key
        kubectl create secret generic supervisor-keyring --from-file=keyring.json
        kubectl create secret generic support-worker-key --from-file=worker.key
        kubectl create secret generic payments-executor-key --from-file=executor.key
        kubectl create secret generic kafka-ca --from-file=ca.crt={node.admin.ca_file}
        helm install supervisor ./helm --values values.yaml {policy} --wait --timeout 10m
        kubectl apply --kustomize examples/fleet
    """)
    site.start_load("refund")
    expect(images_of(site) == {PREVIOUS}, f"{RELEASE}'s chart and image are running", images_of(site))

    told = site.run("supervisor-stream doctor --executor-key executor.key", code=1)
    expect("before grants were sealed" in told, "doctor names the key that must be issued again", told)
    site.run("""
        supervisor-stream keys issue executor --names payments --out executor.key
        kubectl create secret generic payments-executor-key --from-file=executor.key --dry-run=client --output=yaml |
          kubectl replace --filename=-
    """)
    site.run(f"kubectl set image deployment/payments executor={CURRENT}")
    site.run(f"kubectl set image statefulset/support statefulset/support-load sidecar={CURRENT}")
    site.go_on("the clients are upgraded")
    # The chart's own job runs `topics create` before it replaces the processors.
    site.run(
        f"helm upgrade supervisor {ROOT}/helm --values values.yaml --set image.tag=0.1.0 {policy} --wait --timeout 10m"
    )
    site.go_on("the processors are upgraded")
    expect(images_of(site) == {CURRENT}, "only the new image is running", images_of(site))
    site.check_every_call("keyring.json")
    site.remove()


def images_of(site):
    pods = [pod["spec"] for component in ("processor", "executor", "worker") for pod in site.pods(component)]
    containers = [container for pod in pods for container in (*pod["containers"], *pod.get("initContainers", []))]
    return {container["image"] for container in containers if "supervisor-stream" in container["image"]}


STORIES = {"guide": guide, "upgrade": upgrade}
