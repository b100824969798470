"""`resolve`: an operator's word on a step that is `unknown`."""

import shlex

from supervisor_stream.cli.people import api, screen
from supervisor_stream.console.shapes import Detail


def send(
    console: api.Client,
    shown: Detail,
    status: str,
    step: int | None,
    comment: str | None,
    chosen_id: str | None,
    as_json: bool,
) -> None:
    command_id, step = api.command_id(chosen_id), shown.step if step is None else step
    if step is None:
        reason = f"{shown.id} has no unknown step: it is {shown.state}."
        answer = api.too_late(command_id, shown, reason)
    else:
        about = {"id": command_id, "type": "resolve", "tenant": shown.tenant, "proposal": shown.id, "step": step}
        answer = console.command(about | {"status": status, "comment": comment})
    screen.finish(answer, shlex.join(["--command-id", command_id, "--step", str(step)]), as_json)
