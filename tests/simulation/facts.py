"""The observer's own account of one proposal's look-ups."""

from dataclasses import dataclass, field


@dataclass
class Out:
    step: int
    action: dict
    landed_on: int
    expires_ms: int


@dataclass
class LookUps:
    out: dict = field(default_factory=dict)
    """Those with no answer yet, by idempotency key."""
    orders: dict = field(default_factory=dict)
    """By step and id: what was answered in time, since the last vote or grant."""

    def answer(self, sent):
        look_up = self.out.pop(sent["idempotency_key"])
        if sent["status"] == "succeeded" and sent["written_ms"] <= look_up.expires_ms:
            self.orders[look_up.step, look_up.action["args"]["id"]] = sent["result"]

    def allow(self, step, args):
        order = self.orders.get((step, args["order"]))
        return type(order) is dict and order.get("delivered") is True and args["amount"] <= order["total"]

    def outdate(self):
        self.out, self.orders = {}, {}
