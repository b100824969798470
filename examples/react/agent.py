"""ReAct: think, act, observe. Every act is a proposal, and a refusal is just another observation."""

import uuid

from supervisor_stream import Action, BlockingWorker, Reply


def think(order: str, observed: list[Reply]) -> Action | str:
    """Stands in for a model: the next action, or the final answer."""
    if not observed:
        return Action(name="find_order", args={"order": order})
    last = observed[-1]
    if last.suggestion:
        return last.suggestion.actions[0]
    if not last.ok:
        return f"I could not help: {last.reason}"
    if "refunded" in last.result:
        return f"I have refunded {last.result['refunded']}."
    return Action(name="refund", args={"order": order, "amount": last.result["total"]})


def handle(worker: BlockingWorker, order: str) -> str:
    run = str(uuid.uuid4())  # stop conditions count per run, so the loop needs no limit of its own
    observed: list[Reply] = []
    while isinstance(step := think(order, observed), Action):
        observed.append(reply := worker.call(step.name, step.args, run=run))
        print(f"{step.name} {step.args}: {reply.state}. {reply.reason}")
    return step


if __name__ == "__main__":
    with BlockingWorker(agent="support") as worker:
        print(handle(worker, order=f"o-{uuid.uuid4().hex[:6]}"))
