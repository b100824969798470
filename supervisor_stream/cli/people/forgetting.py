"""`forget`: emptying one memory."""

import shlex
from typing import Any

from supervisor_stream.cli.people import api, screen
from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError


def key_from(texts: list[str], as_json: str | None) -> list[Any]:
    if as_json is None:
        return list(texts)
    if texts:
        raise SupervisorError("Both --key and --key-json are given.", fix="leave one out")
    try:
        key = codec.parse(as_json.encode(errors="replace"))[0]
    except codec.Unreadable:
        key = None
    if not isinstance(key, list):
        raise SupervisorError(f"--key-json is {as_json!r}.", fix="""give a JSON list, such as '["c-9", 7]'""")
    return key


def send(console: api.Client, about: dict[str, Any], chosen_id: str | None, as_json: bool) -> None:
    command_id = api.command_id(chosen_id)
    answer = console.command({"id": command_id, "type": "forget", **about})
    if answer.result == "refused" and any(isinstance(part, str) and part.isdigit() for part in about["key"]):
        screen.say(["note: the key was sent as text; if the policy's `per` gives a number, use --key-json"], aside=True)
    screen.finish(answer, shlex.join(["--command-id", command_id]), as_json)
