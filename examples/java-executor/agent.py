"""Asks for a refund of 5000 and an email, and waits for the end of the story."""

from supervisor_stream import BlockingWorker

with BlockingWorker(agent="support-7") as worker:
    refund = ("refund", {"customer": "c-9", "amount": 5000})
    email = ("send_email", {"to": "c-9@example.com", "body": "Your refund is on its way."})
    reply = worker.propose([refund, email])
    print(f"{reply.id} is {reply.state}: {reply.reason}", flush=True)
    reply = worker.wait(reply.id)
    print(reply.state, [step.result for step in reply.results])
