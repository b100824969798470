"""Routing: the router chooses whom to hand a task to, and the policy checks the choice."""

from supervisor_stream import BlockingWorker

TASKS = [
    {"kind": "bug", "text": "The export button does nothing."},
    {"kind": "refund", "text": "I was charged twice."},
    {"kind": "bug", "text": "My card 4242 4242 4242 4242 is not accepted."},
]
CHEAPEST_FIRST = ["outsourced-support", "billing"]  # stands in for a model's ranking


def route(worker: BlockingWorker, task: dict[str, str]) -> str:
    for specialist in CHEAPEST_FIRST:
        reply = worker.call("hand_over", {"to": specialist, **task})
        if reply.state != "revise":
            break
    return reply.result if reply.ok else f"{reply.state}. {reply.reason}"


if __name__ == "__main__":
    with BlockingWorker(agent="router") as worker:
        for task in TASKS:
            print(f"{task['kind']}: {route(worker, task)}")
