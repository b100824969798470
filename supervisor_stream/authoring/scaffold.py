"""Writing a new policy, its cases and the editor's schema, without touching a file that exists."""

import json
import os
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from supervisor_stream.authoring.suites import cases_beside
from supervisor_stream.policy import policy_schema
from supervisor_stream.protocol.errors import SupervisorError

SCHEMA_FILE = "policy.schema.json"


class Draft(NamedTuple):
    """The text of a new policy, and of its cases if it has any."""

    policy: str
    cases: str | None = None


def starter() -> Draft:
    folder = files(__package__) / "starter"
    return Draft((folder / "policy.yaml").read_text("utf-8"), (folder / "policy.test.yaml").read_text("utf-8"))


def schema_text() -> str:
    return json.dumps(policy_schema(), indent=2) + "\n"


def write_project(path: str, draft: Draft) -> list[Path]:
    """The files written, the policy first. A `path` with no suffix is a folder. Writes all of them or none."""
    policy = Path(path)
    if policy.is_dir() or not policy.suffix or path.endswith(("/", os.sep)):
        policy /= "policy.yaml"
    texts = {policy: f"# yaml-language-server: $schema=./{SCHEMA_FILE}\n{draft.policy}"}
    if draft.cases is not None:
        texts[cases_beside(policy)] = draft.cases
    if taken := [str(file) for file in texts if os.path.lexists(file)]:
        fix = "give another name or folder, as in `supervisor-stream init other.yaml`"
        raise SupervisorError(f"Nothing was written, because it would replace {' and '.join(taken)}.", fix=fix)
    if not os.path.lexists(schema := policy.with_name(SCHEMA_FILE)):  # policies in one folder share it
        texts[schema] = schema_text()

    written: list[Path] = []
    try:
        policy.parent.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            with file.open("x", encoding="utf-8") as stream:
                written.append(file)
                stream.write(text)
    except OSError as error:
        for file in written:
            file.unlink()
        message = f"{error.filename or policy} cannot be written: {error.strerror or error}."
        raise SupervisorError(message, fix="choose a folder that you can write to") from None
    return written
