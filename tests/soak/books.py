"""What an operator does after a soak: resolves steps, adjusts budgets, and asks `spend` where the money went."""

import asyncio
import itertools
import json
import os
import sys
from datetime import UTC, datetime, timedelta

from supervisor_stream.console.local import serve_locally
from supervisor_stream.protocol import topics
from tests.soak import checker
from tests.soak.deployment import SoakDeployment


def resolve_and_adjust(deployment: SoakDeployment) -> None:
    """A quarter of the `unknown` steps are left so, and half of the adjustments are taken back."""
    sender, until = deployment.sender(), (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    statuses = itertools.cycle(("succeeded", "failed", "expired", None))
    for number, (key, entry) in enumerate(checker.stored(deployment.subject)):
        about = {"id": f"books-{number}", "tenant": entry.get("tenant"), "by": "operator"}
        if entry.get("state") == "unknown" and (status := next(statuses)):
            step = {"proposal": entry["id"], "step": entry.get("step", 0), "status": status}
            sender.send(topics.COMMANDS, {"type": "resolve", **about, **step})
        elif key.startswith(b"budget\0") and number % 5 < 2:
            about |= {"type": "adjust", "budget": entry["budget"], "key": entry["key"]}
            sender.send(topics.COMMANDS, about | {"amount": 7, "until": until})
            if number % 5:
                sender.send(topics.COMMANDS, about | {"id": f"back-{number}", "remove": about["id"]})
    sender.flush()


def compare_spend(deployment: SoakDeployment, evidence: checker.Evidence, report: checker.Report) -> None:
    printed, expected = json.loads(asyncio.run(_spend(deployment))), checker.charges(evidence)
    found = {(row["tenant"], row["budget"], row["agent"], row["action"]): row["charged"] for row in printed["rows"]}
    if not printed["complete"]:
        report.violation("spend differs", printed["warning"])
    for key in found.keys() | expected.keys():
        if found.get(key) != expected.get(key):
            report.violation("spend differs", f"{key} was charged {expected.get(key)}; `spend` says {found.get(key)}")
    report.figures["spend compared"] = sum(expected.values())
    commands = [record.input for records in evidence.audit.values() for record in records if record.input]
    for figure, kind in (("steps resolved", "resolve"), ("adjustments", "adjust")):
        report.figures[figure] = sum(command.get("type") == kind for command in commands)


async def _spend(deployment: SoakDeployment) -> bytes:
    async with serve_locally(deployment.connection, None) as console:
        await console.console.require_ledger(600)
        command = "-m", "supervisor_stream", "spend", "--period=all", "--by=tenant,agent,action", "--json"
        environment = os.environ | {"SUPERVISOR_CONSOLE_URL": console.url, "SUPERVISOR_TOKEN": console.token()}
        child = await asyncio.create_subprocess_exec(
            sys.executable, *command, env=environment, stdout=asyncio.subprocess.PIPE
        )
        return (await child.communicate())[0]
