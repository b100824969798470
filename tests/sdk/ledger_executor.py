"""Usage: ledger_executor.py LEDGER [at-least-once] [crash] [HEALTH_PORT]"""

import os
import signal
import sys
import time

from supervisor_stream import Executor

ledger, *options = sys.argv[1:]
port = next((int(option) for option in options if option.isdigit()), None)
executor = Executor("payments", at_least_once="at-least-once" in options, health_port=port, concurrency=8)


@executor.action("refund")
def refund(grant):
    with open(ledger, "a") as file:
        file.write(f"{grant.idempotency_key}\n")
    if "crash" in options:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(float(grant.args.get("seconds", 0)))
    return {"pid": os.getpid()}


executor.run_blocking()
