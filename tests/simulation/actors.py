"""Workers, reviewers and operators: mostly well behaved, sometimes late, wrong or out of date."""

import itertools
from decimal import Decimal

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.times import from_ms
from tests.simulation.executors import Executors
from tests.simulation.policies import HOUR_MS, KEY, MINUTE_MS, PEOPLE, SECRET, STANDING_MS

TENANTS = ["acme", "bigco", "corner-shop"]
AGENTS = ["support-1", "support-1", "support-1", "support-2", "support-2", "intern"]
_RUN = ("tenant", "run")
GARBAGE = [
    None,
    b"",
    b"\xff\xfe",
    b"[" * 100,
    b'{"id":"x","id":"y"}',
    b'{"id":"x","tenant":"acme","agent":"intern","actions":[{"name":1,"password":"%s"}]}' % SECRET.encode(),
    b'{"id":"x","tenant":"acme","step":0,"status":"maybe"}',
]


class Actors:
    def __init__(self, random, world):
        self._random, self._world = random, world
        self._numbers = itertools.count()
        self._proposals, self._escalations, self._halts, self._stopped = [], [], [], []
        self._to_lift, self._unknown = [], {}
        self._undated, self._standing, self._asked_to_stand = [], [], set()
        self._executors = Executors(random, world, self._amount)

    def act(self):
        moves = {
            self._propose: 30,
            self._review: 22,
            self._executors.start_next: 8,
            self._executors.lose_group: 0.5,
            self._call_in_new_run: 6,
            self._withdraw: 2,
            self._resend: 6,
            self._repeat_undated: 2,
            self._ask: 4,
            self._halt: 1.5,
            self._resume: 5,
            self._adjust: 1,
            self._resolve: 1,
            self._forget: 1,
            self._send_garbage: 1,
        }
        self._random.choices(list(moves), list(moves.values()))[0]()

    def hear(self, topic, record):
        if topic == topics.APPROVED:
            self._executors.hear(record)
            if record.get("id") in self._asked_to_stand and "action" in record and "fact" not in record:
                self._call_again(record)
        elif topic == topics.ESCALATIONS:
            self._escalations.append(record)
            if record["run"].startswith("again") and self._chance(0.7):
                self._review(record)
        elif topic == topics.REPLIES and "state" in record and not record.get("standalone"):
            name = record["tenant"], record["id"]
            self._unknown.pop(name, None)
            if record["state"] == "unknown" and record["results"]:  # an id past `retention` has none
                self._unknown[name] = record["results"][-1]["step"]
        elif topic == topics.BLOCKED and record["findings"][0]["rule"].startswith("stop."):
            self._stopped.append({"tenant": record["tenant"], "run": record["run"]})

    def tidy_up(self):
        """Lift every halt, and resolve every unknown step."""
        for selector in self._halts:
            self._command("resume", **selector)
        for (tenant, id), step in self._unknown.items():
            self._command("resolve", tenant=tenant, proposal=id, step=step, status="failed")

    def _chance(self, probability):
        return self._random.random() < probability

    def _recent(self, items, most):
        return self._random.choice(items[-most:])

    def _skew_ms(self):
        """Of the sender's clock."""
        return self._random.choice([20 * MINUTE_MS, 110_000, 20_000, -20_000]) if self._chance(0.08) else 0

    def _amount(self):
        random = self._random
        if self._chance(0.08):
            return random.choice([-5, 0, None, "12", True, Decimal("1E+1"), Decimal("1E-30")])
        return random.choice([random.randint(1, 30), random.randint(1, 100), Decimal(random.randint(1, 9_000)) / 100])

    def _action(self):
        weights = {"refund": 24, "credit": 10, "look": 8, "post": 4, "mail": 3, "set_password": 5, "unlisted": 1}
        name = self._random.choices(list(weights), list(weights.values()))[0]
        if name == "refund":
            return {"name": name, "args": {"amount": self._amount()}}
        if name == "credit":
            return {"name": name, "args": {"order": self._random.choice("xy"), "amount": self._random.randint(1, 40)}}
        if name == "post" and self._chance(0.5):
            return {"name": name, "args": {"customer": "a", "key": KEY}}
        if name == "set_password":
            user = f"u{next(self._numbers)}"
            return {"name": name, "args": {"user": user, "password": f"{SECRET}-{user}"}}
        rows = self._random.choice([{}, {"rows": None}, {"rows": 10}, {"rows": 10}]) if name == "look" else {}
        return {"name": name, "args": {"customer": self._random.choice("ab")} | rows}

    def _propose(self):
        random, now_ms, number = self._random, self._world.now_ms, next(self._numbers)
        proposal = {
            "id": f"p{number}",
            "tenant": f"newcomer{number}" if self._chance(0.05) else random.choice(TENANTS),
            "agent": random.choice(AGENTS),
            "run": f"r{number // 60}" if self._chance(0.6) else f"alone{number}",
            "created_at": from_ms(now_ms + self._skew_ms()),
            "actions": [self._action() for _ in range(random.choice([1, 1, 2, 3]))],
        }
        if self._chance(0.06):  # a later step that needs facts, and no person
            credit = {"name": "credit", "args": {"order": "y", "amount": 5}}
            proposal["actions"] = [{"name": "look", "args": {"customer": "a", "rows": 10}}, credit]
        elif self._proposals and self._chance(0.1):  # an agent in a loop
            proposal |= {name: self._proposals[-1][name] for name in ("tenant", "run", "actions")}
        elif self._proposals and self._chance(0.1):  # an old run goes on
            proposal |= {name: value for name, value in random.choice(self._proposals).items() if name in _RUN}
        if self._chance(0.1):
            proposal["intent"] = f"Use {KEY}"
        if self._chance(0.5):
            proposal["reply_to"] = random.randrange(4)
        if self._chance(0.15):
            proposal["undated"] = True
            self._undated.append(proposal)
        elif self._chance(0.3):
            proposal["decide_by"] = from_ms(now_ms + MINUTE_MS)
        self._proposals.append(proposal)
        self._world.send(topics.PROPOSALS, proposal)

    def _call_in_new_run(self):
        """One that a standing approval could be given on."""
        credit = {"name": "credit", "args": {"order": "x", "amount": 24}}
        action = self._random.choice([credit, credit, {"name": "refund", "args": {"amount": 35}}])
        run = {"tenant": self._random.choice(TENANTS), "agent": "support-1", "run": f"again{next(self._numbers)}"}
        self._call(run, action)

    def _call_again(self, grant):
        """After a vote with `standing`: a little more and a little less, sooner and later."""
        random, action = self._random, grant["action"]
        self._standing.append(grant)
        for change in (1, -1, -2, -3) if "amount" in action["args"] else ():
            run = {name: grant[name] for name in ("tenant", "agent", "run")}
            run |= random.choice([{"agent": "support-2"}, {"run": "other"}, *[{}] * 10])
            args = action["args"] | {"amount": action["args"]["amount"] + change}
            self._call(run, action | {"args": args}, 0 if change > 0 else random.choice([0, 30_000, 2 * MINUTE_MS]))

    def _call(self, run, action, delay_ms=0):
        proposal = {"id": f"p{next(self._numbers)}", "created_at": from_ms(self._world.now_ms + delay_ms)}
        self._world.send(topics.PROPOSALS, proposal | run | {"actions": [action]}, delay_ms)

    def _withdraw(self):
        if self._standing:
            grant = self._recent(self._standing, 2)
            self._command("withdraw", tenant=grant["tenant"], proposal=grant["id"])

    def _resend(self):
        if self._proposals:
            proposal = self._recent(self._proposals, 40)
            other = {"actions": [self._action()]} if self._chance(0.2) else {}
            self._world.send(topics.PROPOSALS, proposal | other)

    def _repeat_undated(self):
        """An agent starts again, and repeats a call under the id that it chose, however long ago."""
        if self._undated:
            proposal = self._random.choice(self._undated) | {"created_at": from_ms(self._world.now_ms)}
            self._world.send(topics.PROPOSALS, proposal)

    def _ask(self):
        if self._proposals:
            proposal = self._recent(self._proposals, 4)
            query = {name: proposal[name] for name in ("id", "tenant", "agent")}
            self._world.send(topics.PROPOSALS, query | {"op": self._random.choice(["status", "cancel", "cancel"])})

    def _command(self, type, **fields):
        command = {"id": f"c{next(self._numbers)}", "type": type, "by": "ana"} | fields
        dated = {"created_at": from_ms(self._world.now_ms)} if self._chance(0.8) else {}
        self._world.send(topics.COMMANDS, command | dated)

    def _review(self, shown=None):
        if not self._escalations:
            return
        random, shown = self._random, shown or self._recent(self._escalations, 3)
        by = random.choice(list(PEOPLE))
        review = {"tenant": shown["tenant"], "proposal": shown["id"], "digest": shown["digest"]}
        if self._chance(0.3):
            kept = [action for action in shown["actions"] if self._chance(0.8)] or [{"name": "post", "args": {}}]
            review["actions"] = [
                action | {"args": {"amount": self._amount()}} if action["name"] == "refund" else action
                for action in kept
            ]
        decision = random.choices(["approve", "reject", "revise"], [14, 1, 1])[0]
        if self._chance(0.6 if len(shown["actions"]) == 1 else 0.05):
            lasts_ms = random.choice([MINUTE_MS, STANDING_MS, STANDING_MS, STANDING_MS, STANDING_MS + 1])
            review["standing"] = {"for": f"{lasts_ms}ms", "calls": random.choice([1, 5]), "lower": ["amount"]}
            self._asked_to_stand.add(shown["id"])
        self._command("review", by=by, groups=PEOPLE[by], decision=decision, **review)

    def _halt(self):
        selector = self._random.choice(
            [{}, {"agent": "support-1"}, {"agent": "support-?"}, {"action": "re*d"}, {"run": "r?"}, {"agent": "nobody"}]
        )
        self._halts.append(selector | {"tenant": self._random.choice([*TENANTS, "*", "*c?", "??me"])})
        self._to_lift.append(self._halts[-1])
        self._command("halt", **self._halts[-1])

    def _resume(self):
        if self._to_lift:
            self._command("resume", **self._to_lift.pop())
        elif selectors := self._stopped if self._chance(0.5) else self._halts:
            self._command("resume", **self._recent(selectors, 4))

    def _adjust(self):
        random = self._random
        budget, key = random.choice([("daily", []), ("hourly", ["support-1"])])
        change = {"amount": random.choice([-50, 100]), "until": from_ms(self._world.now_ms + HOUR_MS // 2)}
        self._command("adjust", tenant=random.choice(TENANTS), budget=budget, key=key, **change)

    def _resolve(self):
        if self._unknown:
            (tenant, id), step = self._recent(list(self._unknown.items()), 5)
            status = self._random.choice(["succeeded", "failed"])
            self._command("resolve", tenant=tenant, proposal=id, step=step, status=status)

    def _forget(self):
        if self._proposals:
            proposal, memory = self._recent(self._proposals, 20), self._random.choice(["customers", "marked"])
            self._command("forget", tenant=proposal["tenant"], memory=memory, key=[proposal["run"]])

    def _send_garbage(self):
        self._world.send(self._random.choice(topics.INPUTS), self._random.choice(GARBAGE))
