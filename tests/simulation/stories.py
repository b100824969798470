"""Following each proposal through the committed records, and judging every grant afresh.

Nothing here calls the core or the policy: it reads inputs as they were sent, outputs as plain JSON, and the
settings of the policy in force.
"""

import math
import operator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import permutations

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.times import to_ms
from tests.simulation.facts import LookUps, Out
from tests.simulation.halts import Halts
from tests.simulation.ledger import Ledger, accounts_of, cost_of, is_cost
from tests.simulation.policies import (
    DEFAULT_ROWS,
    GRANT_TTL_MS,
    IDLE_MS,
    KEY,
    MEMORY_TTL_MS,
    REVIEW_CREDITS_OVER,
    SECRET,
    STEP_TIMEOUT_MS,
    UNDATED_MS,
)
from tests.simulation.results import Results
from tests.simulation.standing import Standing
from tests.simulation.violation import require

OPEN = ("checking", "escalated", "approved")


def time_ms(text):
    return to_ms(datetime.fromisoformat(text))


@dataclass
class Story:
    tenant: str
    id: str
    agent: str
    run: str
    plan: list
    id_free_ms: float
    """When a copy may be taken for a new proposal."""
    state: str = "new"
    step: int = -1
    """The last that was granted."""
    succeeded: int = -1
    idempotency_key: str | None = None
    granted_on: int | None = None
    """The partition of `approved`."""
    expires_ms: int = 0
    due_ms: int = 0
    cancelled: bool = False
    has_secrets: bool = False
    digest: str | None = None
    asked: set = field(default_factory=set)
    votes: dict = field(default_factory=dict)
    """Each voter's groups."""
    terms: dict | None = None
    """The `standing` of the last vote."""
    look_ups: LookUps = field(default_factory=LookUps)


class Stories:
    def __init__(self):
        self.settings = None
        self.now_ms = 0
        self.ledger = Ledger()
        self.by_name = {}
        self.halts, self.results, self._standing = Halts(), Results(), Standing()
        self._commands = set()
        self._remembered = {}
        """By tenant, memory and run: which proposal last added to it, and until when that must count."""

    def change_policy(self, settings):
        if settings != self.settings:
            self._standing.end()
        self.settings = settings

    def follow(self, record, sent, outputs):
        """One audit record, the input as it was sent, and the (topic, record) pairs that it caused."""
        story = self.by_name.get((record.get("tenant"), record.get("id")))
        look_ups = [out for _, out in outputs if "fact" in out]
        verdicts = [(t, out) for t, out in outputs if "verdict" in out and not (out.get("standalone") or "fact" in out)]
        replies = [out for topic, out in outputs if topic == topics.REPLIES]
        require(len(verdicts) <= 1, "one first verdict", verdicts)
        kind, before = record["kind"], story and story.state
        if kind == "proposal" and look_ups:
            require(not replies and not verdicts, "one first verdict", record)
            require(not story or (story.id_free_ms <= self.now_ms and before not in OPEN), "one first verdict", story)
            if story:
                self.ledger.forget(story)
            story = self._begin(sent, topics.APPROVED)
        elif kind == "proposal":
            require(len(replies) == 1, "every proposal is answered", record)
            if replies[0].get("standalone"):
                no_room = record["findings"][0]["rule"] == "capacity"
                require(not verdicts and (story or no_room), "one first verdict", record)
                if no_room and (story is None or story.id_free_ms <= self.now_ms) and not replies[0].get("forgotten"):
                    self._begin(sent, topics.BLOCKED).state = "blocked"
                return
            if story and verdicts and story.id_free_ms <= self.now_ms:
                require(story.state not in OPEN, "open ids are remembered", story)
                self.ledger.forget(story)
                story = before = None
            if story and replies[0].get("forgotten"):
                require(replies[0]["state"] == "blocked", "one first verdict", record)
                require(story.state not in OPEN, "open ids are remembered", story)
                story.state = "blocked"
                return
            require(len(verdicts) == (story is None), "one first verdict", record, story)
            story = story or self._begin(sent, verdicts[0][0])
        elif kind == "cancel" and story and story.agent == sent["agent"] and story.state == "approved":
            story.cancelled = True
            self.ledger.release(story, story.step + 1)
        elif kind == "outcome":
            self._outcome(story, record, sent)
        elif kind == "timer" and story:
            # Audit has no sensitive values, so a restore gives up an escalation that needs them.
            lost = "could not be rebuilt" in record["reason"] and story.has_secrets
            dues_ms = [out.expires_ms for out in story.look_ups.out.values()] if before == "checking" else []
            require(lost or min(dues_ms or [story.due_ms]) <= self.now_ms, "no timer fires early", record)
            if story.state == "approved":
                self._settle(story, "unknown")
        elif kind == "command":
            self._command(story, record, sent, outputs)

        if verdicts:
            recalled = {key for _, out in outputs for key in out.get("recalled", ())}
            live = {key for key, out in story.look_ups.out.items() if out.expires_ms > self.now_ms}
            require(live <= recalled, "no look-up is left to start", record, live)
            story.look_ups.out = {}
        for topic, verdict in verdicts:
            self._verdict(story, topic, verdict, record)
        for grant in look_ups:
            self._look_up(story, grant)
        goes_on = story and (story.state == "checking" or (story.state == "approved" and story.step > 0))
        if story and before != story.state and not goes_on:
            require(replies, "every change is told", record)
        for reply in replies:
            require(reply.get("standalone") or reply["state"] == story.state, "replies are true", reply, story)
            self.results.compare(reply)

    def _begin(self, sent, topic):
        id_free_ms = self.now_ms + UNDATED_MS if sent.get("undated") else math.inf
        plan = [_with_default(action) for action in sent["actions"]]
        story = Story(sent["tenant"], sent["id"], sent["agent"], sent["run"], plan, id_free_ms)
        story.has_secrets = SECRET in repr(sent)
        self.by_name[story.tenant, story.id] = story
        self.results.forget(story)
        late = "decide_by" in sent and time_ms(sent["decide_by"]) < self.now_ms
        require(not late or topic == topics.BLOCKED, "nothing is decided late", sent)
        return story

    def _look_up(self, story, grant):
        asked = {"name": "get_order", "args": {"id": story.plan[grant["step"]]["args"].get("order")}}
        require(grant["action"] == asked and story.state in ("new", *OPEN), "a grant is what was asked", grant, story)
        require(not self.halts.cover(story, asked), "halts hold", story)
        out = Out(grant["step"], asked, grant["landed_on"], time_ms(grant["expires_at"]))
        story.state, story.look_ups.out[grant["idempotency_key"]] = "checking", out

    def _answer(self, story, record, sent):
        """With no key, an answer is for whichever look-up of its step is out."""
        out = story.look_ups.out if story and story.state == "checking" else {}
        keys = (key for key in out if out[key].step == sent["step"] and sent["idempotency_key"] in (None, key))
        key = next(keys, None)
        require((key is not None) == (record["result"] == "applied"), "a look-up is answered once", record, story)
        if key is not None:
            story.look_ups.answer(sent | {"idempotency_key": key})
            story.has_secrets |= SECRET in repr(sent)

    def _outcome(self, story, record, sent):
        if "fact" in sent:
            self._answer(story, record, sent)
            return
        awaited = (
            story is not None
            and story.state in ("approved", "unknown")
            and story.state != sent["status"]
            and story.step == sent["step"]
            and sent["idempotency_key"] in (None, story.idempotency_key)
        )
        if record["result"] == "applied":
            require(awaited, "the first definite outcome wins", record, story)
            self._settle(story, sent["status"], self.results.receive(story, record, sent, self.now_ms))
        else:  # an unknown step may have been forgotten, if its tenant was at the cap
            require(not awaited or (story.state == "unknown" and "state" not in record), "outcomes count", record)

    def _settle(self, story, status, result=None):
        self.ledger.settle(story, status, result, self.now_ms)
        if status != "succeeded" or story.step + 1 == len(story.plan):
            self._end(story, status)
        elif story.state == "unknown":
            self._end(story, "blocked")
        else:
            story.succeeded = story.step

    def _end(self, story, state):
        story.state = state
        self.ledger.release(story, 0)

    def _command(self, story, record, sent, outputs):
        repeated = sent["id"] in self._commands
        self._commands.add(sent["id"])
        require(repeated == record.get("repeated", False), "a command counts once", record)
        if sent["type"] == "halt" and not repeated:
            self.halts.halt(sent, self.by_name.values(), outputs, self.now_ms)  # whatever the record says
            self._standing.end(sent)
        if repeated or record["result"] != "applied":
            return
        if sent["type"] == "resume":
            self.halts.resume(sent)
        elif sent["type"] == "withdraw":
            self._standing.withdraw(sent["tenant"], sent["proposal"])
        elif sent["type"] == "forget":
            self._remembered.pop((sent["tenant"], sent["memory"], *sent["key"]), None)
        elif sent["type"] == "adjust":
            self.ledger.adjust((sent["tenant"], sent["budget"], *sent["key"]), sent["amount"], time_ms(sent["until"]))
        elif sent["type"] == "resolve":
            require((story.state, story.step) == ("unknown", sent["step"]), "the first definite outcome wins", record)
            self._settle(story, sent["status"])
        elif sent["type"] == "review":
            self._review(story, sent)

    def _review(self, story, sent):
        require((story.state, story.digest) == ("escalated", sent["digest"]), "a vote is for what was shown", sent)
        require(story.asked & set(sent["groups"]), "quorum", "an outsider's review was applied:", sent)
        require(sent["written_ms"] <= story.due_ms, "no review counts late", sent, story)
        if sent["decision"] != "approve":
            story.votes, story.plan = {}, []
            return
        if "actions" in sent and (plan := [_unhidden(action) for action in sent["actions"]]) != story.plan:
            names = iter(action["name"] for action in story.plan)
            require(all(action["name"] in names for action in plan), "an edit adds no action", sent)
            story.plan, story.votes = plan, {}
        story.votes[sent["by"]], story.terms = sent["groups"], sent.get("standing")
        story.look_ups.outdate()

    def _verdict(self, story, topic, verdict, record):
        require(story.state in ("new", *OPEN), "one ending", verdict, story)
        if topic == topics.APPROVED:
            self._grant(story, verdict, record)
        elif topic == topics.ESCALATIONS:
            due_ms = time_ms(verdict["expires_at"])
            require(story.digest is None or story.due_ms == due_ms, "the timeout never moves", verdict)
            require(story.digest != verdict["digest"], "a vote is for what was shown", verdict)
            # Votes outlast the look-ups that follow them if all that has changed is the number needed.
            kept = len(story.votes) if story.state == "checking" and not self._has_quorum(story) else 1
            story.state, story.due_ms, story.digest = "escalated", due_ms, verdict["digest"]
            story.asked |= {finding["queue"] for finding in verdict["findings"]}
            story.votes = dict(list(story.votes.items())[-kept:]) if verdict.get("reviews") else {}
        else:
            self._end(story, "revise" if topic == topics.REVISE else "blocked")

    def _grant(self, story, grant, record):
        step = grant["step"]
        in_order = step == story.step + 1 == story.succeeded + 1 and not story.cancelled
        require(in_order, "each step once, in order", grant, story)
        require([grant["action"]] == story.plan[step : step + 1], "a grant is what was asked", grant, story)
        steps = dict(enumerate(story.plan)) if step == 0 else {step: story.plan[step]}
        queues = self._queues_needed(story, steps)
        if "standing" in record:
            self._standing.use(story, record["standing"], self.now_ms)
            require("daily" not in queues, "standing approvals cover no more", story)
            queues.discard("finance")
        queues = {"finance" if queue == "daily" else queue for queue in queues}
        require(queues <= story.asked, "quorum", "nobody was asked for", queues, grant)
        require(step > 0 or self._has_quorum(story), "quorum", story)
        if record.get("stands"):
            self._standing.give(story, self.settings.approvals, self.now_ms)
        story.look_ups.outdate()

        for number, action in steps.items():
            if action["name"] == "refund":
                self.ledger.hold(story, number, cost_of(action["args"]["amount"]))
            elif action["name"] == "look":
                for memory, lasts_ms in (("customers", IDLE_MS), ("marked", MEMORY_TTL_MS)):
                    self._remembered[story.tenant, memory, story.run] = story.id, self.now_ms + lasts_ms
        story.state, story.step, story.idempotency_key = "approved", step, grant["idempotency_key"]
        story.granted_on, story.expires_ms = grant["landed_on"], self.now_ms + GRANT_TTL_MS
        story.due_ms = story.expires_ms + STEP_TIMEOUT_MS

    def _has_quorum(self, story):
        """Whether some way of seating the voters, one seat each, fills every seat."""
        seats = [queue for queue in story.asked for _ in range(self.settings.approvals if queue == "finance" else 1)]
        seatings = permutations(story.votes.values(), len(seats))
        return any(all(map(operator.contains, seating, seats)) for seating in seatings)

    def _queues_needed(self, story, steps):
        """Whose approval these steps take, with `daily` for finance's leave to overspend. Raises if none would do."""
        settings, queues, costs = self.settings, set(), []
        for step, action in steps.items():
            name, amount = action["name"], action["args"].get("amount")
            require(not self.halts.cover(story, action), "halts hold", story)
            require(name != "unlisted", "the policy holds", story)
            if name == "refund":
                allowed = story.agent != "intern" and is_cost(amount) and amount <= settings.block_over
                require(allowed, "the policy holds", story, settings)
                costs.append(cost_of(amount))
                queues |= {"finance"} if amount > settings.escalate_over else set()
            elif name == "credit":
                require(story.look_ups.allow(step, action["args"]), "verdicts rest on fresh facts", story)
                queues |= {"finance"} if amount > REVIEW_CREDITS_OVER else set()
            elif name == "set_password":
                queues.add("security")
            elif name == "look":
                require(action["args"]["rows"] <= settings.most_rows, "the policy holds", story, settings)
            elif look := self._remembered.get((story.tenant, "customers" if name == "post" else "marked", story.run)):
                require(look[0] == story.id or look[1] <= self.now_ms, "memories last", story, look)
        if costs:
            hourly, daily = accounts_of(story.tenant, story.agent)
            free = self.ledger.free(hourly, settings.hourly_limit, self.now_ms, story.id)
            require(sum(costs) <= free, "no budget is exceeded", story, "with", free, "left")
            if sum(costs) > self.ledger.free(daily, settings.daily_limit, self.now_ms, story.id):
                queues.add("daily")
        return queues


def _with_default(action):
    if action["name"] != "look" or action["args"].get("rows") is not None:
        return action
    return action | {"args": action["args"] | {"rows": DEFAULT_ROWS}}


def _unhidden(action):
    if "key" in action["args"]:
        return action | {"args": action["args"] | {"key": KEY}}
    if action["name"] != "set_password":
        return action
    return action | {"args": action["args"] | {"password": f"{SECRET}-{action['args']['user']}"}}
