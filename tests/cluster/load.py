"""An agent that calls each tool in `ACTIONS` without pause, through its sidecar. It runs in a pod, on plain Python."""

import itertools
import json
import os
import signal
import threading
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime

CALLERS = 2
stopping, printing = threading.Event(), threading.Lock()


def say(*words):
    with printing:
        print(*words, flush=True)


def call(body):
    """The final state. What is undetermined is asked again under the same id."""
    request = urllib.request.Request(f"{os.environ['SIDECAR']}/v1/call", body, {"Content-Type": "application/json"})
    while True:
        try:
            with urllib.request.urlopen(request, timeout=300) as answer:
                return json.load(answer)["state"]
        except OSError as error:
            if isinstance(error, urllib.error.HTTPError) and error.code != 503:
                return f"refused-{error.code}"
            time.sleep(0.5)


def keep_calling(action):
    caller = os.urandom(4).hex()
    for number in itertools.count():
        if stopping.wait(0.2):
            return
        id, began = f"load-{caller}-{number}", time.monotonic()
        say("asked", id)
        fields = {"id": id, "run": caller, "created_at": datetime.now(UTC).isoformat(), "timeout": 240}
        state = call(json.dumps(fields | {"action": action, "args": {"customer": id, "amount": 0.01}}).encode())
        say("answered", id, state, f"{time.monotonic() - began:.2f}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    callers = [threading.Thread(target=keep_calling, args=(a,)) for a in os.environ["ACTIONS"].split() * CALLERS]
    for thread in callers:
        thread.start()
    for thread in callers:
        thread.join()
