"""The only process that has the tools and their credentials. Here the tools only say what they would do."""

import os

from supervisor_stream import Executor, Grant

executor = Executor(
    "payments",
    health_host=os.environ["HEALTH_HOST"],
    health_port=int(os.environ["HEALTH_PORT"]),
    # Under the pod's grace period, so that a stop can still report what it had to interrupt.
    drain_timeout=90,
)


@executor.action("refund")
async def refund(grant: Grant) -> dict[str, object]:
    print(f"Refunded {grant.args['amount']} to {grant.args['customer']}", flush=True)
    return {"refunded": grant.args["amount"]}


@executor.action("send_email")
async def send_email(grant: Grant) -> None:
    print(f"Emailed {', '.join(grant.args['to'])}", flush=True)


executor.run_blocking()
