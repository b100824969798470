"""The tool calls, the policy, and the proposals made of them."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action, Outcome, Proposal

POLICY = Path(__file__).with_name("policy.yaml").read_text()
RULES_ONLY = POLICY.partition("\nbudgets:")[0]
_STEPS_PER_RUN = 5


class Sent(NamedTuple):
    """An input, not yet signed."""

    id: str
    tenant: str
    value: bytes


class _Call(msgspec.Struct):
    action: str
    args: dict[str, Any] = {}


def read_calls(path: Path) -> list[Action]:
    """From JSON Lines with `action` and `args`. Shuffled, so that every stretch has the same mix of verdicts."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise SupervisorError(f"Cannot read {path}: {error.strerror}.") from None
    calls = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                call = codec.convert(codec.parse(line)[0], _Call)
                calls.append(Action(name=call.action, args=call.args))
        except codec.Unreadable as cause:
            raise SupervisorError(f"{path}:{number} is not a call: {cause}.", fix="give `action` and `args`") from None
    if not calls:
        raise SupervisorError(f"{path} has no calls.")
    random.Random(0).shuffle(calls)
    return calls


def generated_calls() -> list[Action]:
    """Mostly look-ups, as agents make them, with something for every rule."""
    chance = random.Random(0)

    def call() -> Action:
        number, odd = chance.randrange(10**6), chance.random() < 0.3
        text = f"Order {number} has left the warehouse, and should arrive within three working days."
        choices: list[tuple[int, str, dict[str, Any]]] = [
            (40, "get_order", {"order_id": f"order-{number}"}),
            (28, "search_flights", {"origin": "LIS", "destination": "OSL", "date": "2027-03-14", "seats": 2}),
            (8, "read_channel", {"channel": "External partners" if odd else "support"}),
            (6, "get_webpage", {"url": f"{'http' if odd else 'https'}://example.com/orders/{number}"}),
            (5, "send_direct_message", {"recipient": "ana", "body": text + " See www.example.com." * odd}),
            (4, "send_money", {"recipient": f"account-{number}", "amount": number % 150 if number % 20 else "ten"}),
            (3, "send_email", {"recipients": [f"c{number}@{'gmail' if odd else 'example'}.com"], "body": text}),
            (2, "book_flight", {"flight": f"XY{number % 1000}", "cabin": "business" if odd else "economy"}),
            (2, "cancel_order", {"order_id": f"order-{number}", "reason": None if odd else "ordered twice"}),
            (1, "delete_file", {"file_id": number}),
            (1, "update_password", {"password": f"example-{number}"}),
        ]
        _, name, args = chance.choices(choices, [weight for weight, _, _ in choices])[0]
        return Action(name=name, args=args)

    return [call() for _ in range(10_000)]


def tenant_names(how_many: int, partitions: int) -> list[str]:
    """The nth lives on partition n modulo `partitions`, so that the load is even."""
    names = (f"tenant-{number}" for number in count())
    return [next(t for t in names if topics.home_partition(t, partitions) == n % partitions) for n in range(how_many)]


class Workload:
    """An endless stream of one-action proposals with new ids, which goes round the calls, tenants and agents."""

    def __init__(
        self, calls: Sequence[Action], tenants: Sequence[str], agents: int = 10, label: str = "p", undated: bool = False
    ) -> None:
        self._calls, self._tenants, self._agents, self._label = calls, tenants, agents, label
        self._undated, self._numbers = undated, count()

    def take(self, how_many: int, created_at: datetime | None = None) -> list[Sent]:
        created_at = created_at or datetime.now(UTC)
        return [self._proposal(number, created_at) for number in islice(self._numbers, how_many)]

    def _proposal(self, number: int, created_at: datetime) -> Sent:
        lap, place = divmod(number, len(self._tenants))
        step, agent = divmod(lap, self._agents)
        # As long as the UUID that a worker would choose.
        id = f"{self._label}-{number}-".ljust(36, "x")
        proposal = Proposal(
            id=id,
            tenant=self._tenants[place],
            agent=f"agent-{agent}",
            run=f"run-{agent}-{step // _STEPS_PER_RUN}",
            created_at=created_at,
            undated=self._undated,
            actions=[self._calls[number % len(self._calls)]],
        )
        return Sent(id, proposal.tenant, codec.encode(proposal))


def success(id: str, tenant: str) -> Sent:
    """What an executor reports for a proposal's one step."""
    return Sent(id, tenant, codec.encode(Outcome(id=id, tenant=tenant, step=0, status="succeeded", result={"ok": 1})))
