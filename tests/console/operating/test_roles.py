"""Every page and API route, as each role, narrowed by tenant and by agent.

Each person looks at everything, then others get to work, and each looks again. Nothing may differ.
"""

import re
from datetime import UTC, datetime, timedelta

from starlette.routing import Route

from supervisor_stream.console import api
from supervisor_stream.console.access import ROLES
from supervisor_stream.console.pages import routes
from supervisor_stream.console.pages.render import address, pack
from supervisor_stream.protocol import topics
from tests.console.deployment import Api, Browser, action
from tests.console.issuer import console_process
from tests.console.operating.story import spent, work
from tests.support.kafka import read, wait_until

NARROWINGS = {"tenant": "tenants: [acme]", "agent": 'tenants: [acme], agents: ["support-*"]'}
ACCESS = 'version: 1\nroles:\n  - {who: [root@example.com], role: viewer, tenants: ["*"]}\n' + "".join(
    f"  - {{who: [{role}-{by}@example.com], role: {role}, {reach}}}\n"
    for role in ROLES
    for by, reach in NARROWINGS.items()
)
OWN = "acme", "support-7"
OTHERS = {"tenant": ("foreign-tenant", "support-8"), "agent": ("acme", "foreign-agent")}
SIGN_IN = {"/auth/login", "/auth/callback", "/auth/local", "/auth/signed-out"}
POSTED = {"/api/v1/commands", "/api/v1/reviews"}
# What changes by itself between two looks.
_PASSING = re.compile(
    r'<time.*?</time>|(?<=name="nonce" value=")[^"]*|\d+[hms]( \d+[ms])? left|"(now|until)":"[^"]*"'
    r'|<svg viewBox.*?</svg>|"chart":.*|"bucket_ms":\d+|Verdicts per \w+|<div class="scale".*?</div>|(?<=nonce=)[\w-]+',
    re.DOTALL,
)


def paths():
    pages = {route.path for route in routes.ROUTES if isinstance(route, Route)} - SIGN_IN
    return sorted((pages | {f"/api/v1{route.path}" for route in api.ROUTES}) - POSTED)


def commands(tenant, agent, digest):
    until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    fields = [
        {"type": "review", "proposal": f"{agent}-waits", "digest": digest, "decision": "reject"},
        {"type": "withdraw", "proposal": f"{agent}-same"},
        {"type": "resolve", "proposal": f"{agent}-doubt", "step": 0, "status": "failed"},
        {"type": "adjust", "budget": "daily-refunds", "key": [agent], "amount": 1, "until": until},
        {"type": "forget", "memory": "customers", "key": [agent]},
        {"type": "resume", "agent": agent, "action": "gift"},
        {"type": "resume", "run": f"{agent}-run"},
        {"type": "halt", "agent": agent},
    ]
    return [{"tenant": tenant, **one} for one in fields]


def queries(tenant, agent):
    """Every route is sent each of these, and takes from it what it knows."""
    key = {"tenant": tenant, "budget": "daily-refunds", "key": [agent]}
    return [
        {"tenant": tenant, "agent": agent, "id": f"{agent}-waits", "pick": f"{tenant}/{agent}-waits", "by": "agent"}
        | {"budget": "daily-refunds", "key": f'["{agent}"]', "target": pack(key), "memory": "customers"}
        | {"command": pack({"type": "adjust", **key, "remove": "c-1"})},
        {"id": f"{agent}-doubt", "pick": f"{agent}-doubt", "q": agent, "run": f"{agent}-run"},
    ]


class Visitor:
    def __init__(self, url, issuer, name):
        self.api = Api(url, issuer.token(name))
        self.pages = Browser(url).open("/").press("Continue", {"user": name}).browser
        self.url = url

    def look(self, asked):
        seen = {}
        for path in paths():
            for query in asked:
                http = self.api.http if path.startswith("/api") else self.pages.http
                response = http.get(self.url + (where := address(path, query)))
                assert response.status_code < 500, where
                seen[where] = response.status_code, _PASSING.sub("", response.text)
        return seen


def test_nothing_outside_a_role_is_shown_counted_or_changed(deployment, issuer, tmp_path):
    assert {f"/api/v1{route.path}" for route in api.ROUTES if "GET" not in route.methods} == POSTED
    work(deployment, *OWN)
    with console_process(deployment, issuer.url, tmp_path, access=ACCESS) as replica:
        root = Api(replica.url, issuer.token("root"))
        people = {(role, by): Visitor(replica.url, issuer, f"{role}-{by}") for role in ROLES for by in NARROWINGS}
        wait_until(lambda: spent(root, *OWN))
        for by, (tenant, agent) in OTHERS.items():
            asked = [
                {},
                {"format": "csv", "by": "agent", "rule": "foreign-rule"},
                queries(*OWN)[0],
                *queries(tenant, agent),
            ]
            before = {role: people[role, by].look(asked) for role in ROLES}
            work(deployment, tenant, agent)
            # Under the id of one that this person may see.
            deployment.propose(tenant, action("search", text=agent), agent=agent, id="support-7-waits")
            wait_until(lambda: root.get("/decisions", agent=agent, q="support-7-waits")["total"])  # noqa: B023
            wait_until(lambda: spent(root, tenant, agent) == [2905.5] * 2)  # noqa: B023
            for role in ROLES:
                after = people[role, by].look(asked)
                for where in after:
                    assert after[where] == before[role][where], f"{where} as a {role}, narrowed by {by}"
                shown = [text for where, (_, text) in after.items() if "foreign" not in where and "target" not in where]
                assert not re.search(r"foreign-(tenant|rule)|\b(1772|777[13])\b", "".join(shown))
                assert by == "tenant" or "foreign" not in "".join(shown)
                # The looks found something, so that their being equal means something.
                own = [text for where, (status, text) in after.items() if status == 200 and "support-7" in text]
                assert len(own) >= 40 and "2,905.50" in after["/spend"][1]

        sent = len(read(deployment.connection, topics.COMMANDS))
        for (role, by), person in people.items():
            tenant, agent = OTHERS[by]
            theirs = root.get("/proposal", tenant=tenant, id=f"{agent}-waits")
            forbidden = [*commands(tenant, agent, theirs["digest"]), {"type": "halt", "tenant": "*"}]
            if by == "agent":
                forbidden += [
                    {"type": "halt", "tenant": "acme"},
                    {"type": "halt", "tenant": "acme", "agent": "*t"},
                    {"type": "adjust", "tenant": "acme", "budget": "all-refunds", "remove": "c-1"},
                    {"type": "forget", "tenant": "acme", "memory": "words", "key": [f"{agent}-run"]},
                    {"type": "resume", "tenant": "acme", "agent": "support-7", "run": f"{agent}-run", "only": "run"},
                ]
            forbidden += commands(*OWN, "d")[{"viewer": 0, "reviewer": 2, "operator": 8}[role] :]
            form = {"csrf": person.pages.open("/account").field("csrf"), "nonce": "n", "do": "reject"}
            for command in forbidden:
                assert person.api.http.post("/commands", json=command).status_code == 403, (role, by, command)
                assert person.pages.http.post("/confirm", data=form | {"command": pack(command)}).status_code == 403
            vote = {"tenant": tenant, "proposal": theirs["id"], "digest": theirs["digest"]}
            answers = person.api.http.post("/reviews", json={"decision": "reject", "escalations": [vote]})
            assert answers.json()["answers"][0]["result"] == "refused"
            page = address("/proposal", tenant=tenant, id=theirs["id"])
            assert person.pages.http.post(page, data=form | {"digest": theirs["digest"]}).status_code in (403, 404)
            picked = {f"pick:{tenant}/{theirs['id']}": theirs["digest"]}
            assert "Rejected" not in person.pages.http.post("/selection", data=form | picked).text
        assert len(read(deployment.connection, topics.COMMANDS)) == sent

        # A halt of one's own agent in another's run may be lifted, and that run stays stopped.
        operator, in_run = people["operator", "agent"].api, {"agent": "support-7", "run": "foreign-agent-run"}
        assert [operator.command(kind, "acme", **in_run).status_code for kind in ("halt", "resume")] == [200, 200]
        assert root.get("/stopped-runs", q="foreign-agent-run")["total"] == 1
        for command in commands(*OWN, operator.get("/proposal", id="support-7-waits")["digest"])[2:]:
            assert operator.http.post("/commands", json=command).status_code == 200, command
